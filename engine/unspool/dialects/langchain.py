"""LangChain's messages, and the looser forms that a graph takes as input."""

from unspool.dialects.openai import read_call
from unspool.model.detached import Shared, peek
from unspool.model.message import Message, ToolCall, content_text
from unspool.values.fields import lenient
from unspool.values.types import Json, JsonObject

DIALECT = "langgraph"
TYPE_OF_ROLE = {"user": "human", "assistant": "ai", "tool": "tool", "system": "system"}
_ROLE_OF = {
    **{kind: role for role, kind in TYPE_OF_ROLE.items()},
    **{role: role for role in TYPE_OF_ROLE},
    "developer": "system",
    "function": "tool",
    "AIMessageChunk": "assistant",
    "HumanMessageChunk": "user",
    "ToolMessageChunk": "tool",
    "SystemMessageChunk": "system",
}
_THOUGHTS = ("thinking", "reasoning", "redacted_thinking")
_NOT_TEXT = (*_THOUGHTS, "tool_use", "tool_call", "function_call")


def is_message(item: Json) -> bool:
    """Whether this is the fields of a LangChain message object."""
    return (
        lenient(item, "type", str) is not None and "content" in item and "additional_kwargs" in item
    )


def is_serialised(item: JsonObject) -> bool:
    """Whether this is a message in any of the forms in which LangChain saves one."""
    fields = _fields(item)
    is_typed = lenient(fields, "type", str) in ("human", "ai") and "content" in fields
    return is_message(fields) or is_typed


def type_of_class(name: str) -> str:
    """The `type` for a message class: `ai` for `AIMessage`. LangChain.js saves only the class."""
    return name.removesuffix("Chunk").removesuffix("Message").lower()


def message_id(item: Json) -> str | None:
    return lenient(item, "id", str)


def read(item: Json) -> Message:
    """The message for any value. One that is in no known form gets the role `custom`."""
    fields = _fields(item)
    kind = lenient(fields, "role", str) or lenient(fields, "type", str) or "value"
    role = _ROLE_OF.get(kind, "custom")
    content = fields.get("content", item if role == "custom" else "")
    blocks = content if type(content) is list else []
    return Message(
        role,
        _text(content),
        tuple(_calls(fields)) if role == "assistant" else (),
        lenient(fields, "tool_call_id", str),
        id=message_id(fields),
        name=kind if role == "custom" else lenient(fields, "name", str),
        is_error=role == "tool"
        and (fields.get("status") == "error" or fields.get("is_error") is True),
        thinking="\n".join(filter(None, map(_thought, blocks))) or None,
        dialect=DIALECT,
        native=Shared(item),
    )


def _fields(item: Json) -> JsonObject:
    match item:
        case str():
            return {"type": "human", "content": item}
        case [str(role), content] if role in _ROLE_OF:
            return {"role": role, "content": content}
        case {"lc": 1, "id": [*_, "messages", str(name)], "kwargs": dict(fields)}:
            return {"type": type_of_class(name), "additional_kwargs": {}, **fields}
        case {"type": str(kind), "data": {"content": _} as fields} if kind in _ROLE_OF:
            return {"additional_kwargs": {}, **fields, "type": kind}
    return item if type(item) is dict else {}


def _text(content: Json) -> str:
    if type(content) is not list:
        return content_text(content)
    blocks = ({"type": "text", "text": each} if type(each) is str else each for each in content)
    return content_text([each for each in blocks if lenient(each, "type", str) not in _NOT_TEXT])


def _thought(block: Json) -> str | None:
    kind = lenient(block, "type", str)
    if kind is None or kind not in _THOUGHTS:
        return None
    return lenient(block, kind, str) or content_text(lenient(block, "summary", list))


def _calls(fields: JsonObject) -> list[ToolCall]:
    blocks = lenient(fields, "content", list) or []
    in_content = [each for each in blocks if lenient(each, "type", str) == "tool_use"]
    listed = (lenient(fields, "tool_calls", list) or []) if "tool_calls" in fields else in_content
    return [read_call(each) for each in listed if type(each) is dict]


def fields_of(message: Message) -> JsonObject:
    """The fields of the LangChain object that is equivalent to `message`."""
    kind = TYPE_OF_ROLE.get(message.role, "chat")
    fields: JsonObject = {"content": message.content, "additional_kwargs": {}}
    fields |= {"response_metadata": {}, "type": kind, "name": message.name, "id": message.id}
    if kind == "ai":
        calls = [
            {"name": call.name, "args": peek(call, "arguments"), "id": call.id, "type": "tool_call"}
            for call in message.tool_calls
        ]
        fields |= {"tool_calls": calls, "invalid_tool_calls": [], "usage_metadata": None}
    elif kind == "tool":
        status = "error" if message.is_error else "success"
        fields |= {"tool_call_id": message.tool_call_id, "artifact": None, "status": status}
    elif kind == "chat":
        fields |= {"role": message.name or "custom", "name": None}
    return fields


def as_object_fields(item: Json) -> Json:
    """A message in any input form, as it stands in the state once a reducer has converted it."""
    message = None if is_message(item) else read(item)
    if message is None or message.role == "custom":
        return item
    return {**fields_of(message), "content": _fields(item).get("content") or ""}
