"""OpenAI's two APIs: the messages of Chat Completions, and the items of Responses."""

from collections.abc import Container, Iterable, Iterator, Sequence

from unspool.dialects.content import arguments_text, text_and_images
from unspool.model.detached import Shared, evolve, peek
from unspool.model.message import ROLES, Message, ToolCall, content_text, custom_message
from unspool.values.codec import parse_embedded
from unspool.values.fields import as_object, lenient, optional, present, required
from unspool.values.types import Json, JsonObject

# The label for messages of both APIs. An item is told from a chat message by its shape.
DIALECT = "openai"
CALLS = ("function_call", "custom_tool_call", "local_shell_call", "tool_search_call")
OUTPUTS = (
    *("function_call_output", "custom_tool_call_output"),
    *("local_shell_call_output", "tool_search_output"),
)
_ROLES = {"developer": "system", "function": "tool", "human": "user", "ai": "assistant"}
_CHAT_KEYS = ("role", "content", "name", "tool_calls", "tool_call_id", "function_call", "refusal")
_CONTENT_KEYS = ("content", "tool_calls", "function_call", "refusal", "thinking")


def _role(given: str) -> tuple[str, str | None]:
    """unspool's role, and the name of one that it does not have."""
    role = _ROLES.get(given, given)
    return (role, None) if role in ROLES else ("custom", given)


# Chat Completions


def is_chat_message(item: JsonObject) -> bool:
    return type(item.get("role")) is str and any(key in item for key in _CONTENT_KEYS)


def read_chat(item: JsonObject) -> Message:
    role, unknown_role = _role(required(item, "role", str))
    calls = [
        *(optional(item, "tool_calls", list) or ()),
    ]
    answered = lenient(item, "tool_call_id", str)
    # The older calls have no id, and are paired with their results by name.
    if legacy := lenient(item, "function_call", dict):
        calls.append({"id": legacy.get("name"), **legacy})
    if item["role"] == "function":
        answered = answered or lenient(item, "name", str)
    thoughts = (lenient(item, key, str) for key in ("thinking", "reasoning_content", "reasoning"))
    return Message(
        role,
        content_text(item.get("content")) or lenient(item, "refusal", str) or "",
        tuple(map(read_call, calls)),
        answered,
        id=lenient(item, "id", str),
        name=lenient(item, "name", str) or unknown_role,
        is_error=item.get("is_error") is True,
        thinking=next(filter(None, thoughts), None),
        dialect=DIALECT,
        native=Shared(item),
    )


def read_call(call: Json) -> ToolCall:
    """A chat message's call, also in the flat forms that frameworks give it."""
    inner = (lenient(call, key, dict) for key in ("function", "custom"))
    fields = next(filter(None, inner), as_object(call, "a tool call"))
    given = next((fields[key] for key in ("arguments", "args", "input") if key in fields), None)
    if lenient(call, "custom", dict):
        given = {"input": given}
    arguments = parse_embedded(given) if type(given) is str else given
    name = lenient(fields, "name", str) or "?"
    return ToolCall(lenient(call, "id", str) or "", name, Shared(arguments))


def write_chat(messages: Sequence[Message]) -> list[JsonObject]:
    """The `messages` of a request. The pieces of a reply are joined, so results follow calls."""
    written: list[JsonObject] = []
    # A result can hold only text, so its images follow the results, from the user.
    images_due: list[str] = []
    for message in joined_replies(each for each in messages if each.role != "custom"):
        if images_due and message.tool_call_id is None:
            written.append({"role": "user", "content": _chat_content("", images_due)})
            images_due = []
        native, (text, images) = peek(message, "native"), text_and_images(message)
        if message.dialect in (DIALECT, None) and _is_plain_chat(native):
            kept = {key: native[key] for key in _CHAT_KEYS if native.get(key) not in (None, [])}
            written.append({"content": None, **kept})
        elif message.tool_call_id is not None:
            written.append({"role": "tool", "tool_call_id": message.tool_call_id, "content": text})
            images_due += images
        elif message.tool_calls:
            calls = list(map(_chat_call, message.tool_calls))
            written.append({"role": "assistant", "content": text or None, "tool_calls": calls})
        elif text or images:
            role = "user" if message.role == "tool" or images else message.role
            written.append({"role": role, "content": _chat_content(text, images)})
    if images_due:
        written.append({"role": "user", "content": _chat_content("", images_due)})
    return written


def _is_plain_chat(native: Json) -> bool:
    """Whether it is a message that Chat Completions would take as it is."""
    if type(native) is not dict or is_item(native):
        return False
    calls, content = lenient(native, "tool_calls", list) or [], native.get("content")
    names = [lenient(each, "type", str) for each in content] if type(content) is list else []
    return (
        native.get("role") in ("system", "developer", "user", "assistant", "tool", "function")
        and (native["role"] != "tool" or "tool_call_id" in native)
        and (type(content) in (str, list) or bool(calls or native.get("function_call")))
        and type(content) is not dict
        and all(name in ("text", "image_url", "input_audio", "file", "refusal") for name in names)
        and all(_is_plain_call(call) for call in calls)
    )


def _is_plain_call(call: Json) -> bool:
    kind, function = lenient(call, "type", str), lenient(call, "function", dict)
    return kind == "custom" or (
        kind == "function" and lenient(function, "arguments", str) is not None
    )


def _chat_content(text: str, images: Sequence[str]) -> Json:
    texts = [{"type": "text", "text": text}] if text else []
    pictures = [{"type": "image_url", "image_url": {"url": url}} for url in images]
    return [*texts, *pictures] if images else text


def _chat_call(call: ToolCall) -> JsonObject:
    function = {"name": call.name, "arguments": arguments_text(peek(call, "arguments"))}
    return {"id": call.id, "type": "function", "function": function}


# Responses


def is_item(item: JsonObject) -> bool:
    """Whether it has a shape that only an item of Responses has."""
    kind, blocks = lenient(item, "type", str) or "", lenient(item, "content", list) or []
    if "role" in item:
        names = (lenient(block, "type", str) for block in blocks)
        return any(
            name in ("input_text", "output_text", "input_image", "input_file") for name in names
        )
    if kind == "reasoning":
        return "summary" in item or "encrypted_content" in item
    is_call = kind.endswith(("_call", "_call_output")) and kind != "tool_call"
    return kind in OUTPUTS or (is_call and ("call_id" in item or "id" in item))


def read_item(item: JsonObject, *, dialect: str = DIALECT, native: Json = None) -> Message:
    """One item as a message: a custom one unless it is text, reasoning, a call or an output."""
    kind = "message" if "type" not in item else required(item, "type", str)
    own: JsonObject = {"id": lenient(item, "id", str), "dialect": dialect}
    own["native"] = Shared(item if native is None else native)
    if kind == "message":
        role, name = _role(required(item, "role", str))
        return Message(role, content_text(present(item, "content")), name=name, **own)
    if kind == "reasoning":
        parts = [*(lenient(item, "summary", list) or []), *(lenient(item, "content", list) or [])]
        thinking = "\n\n".join(filter(None, (lenient(part, "text", str) for part in parts)))
        return Message("assistant", thinking=thinking or None, **own)
    if kind.startswith("tool_search") and item.get("call_id") is None:
        # A search that the server ran has no id to pair by.
        return custom_message(kind, item)
    if kind in CALLS:
        return Message("assistant", "", [_item_call(item)], **own)
    if kind in OUTPUTS:
        output = item["tools"] if "tools" in item else present(item, "output")
        text = lenient(output, "content", str) or content_text(output)
        call_id = optional(item, "call_id", str)
        if call_id is None and kind == "local_shell_call_output":
            call_id = lenient(item, "id", str)
        # An application may hand the model an output that answers no call.
        name = None if call_id else lenient(item, "name", str)
        return Message("tool", text, name=name, tool_call_id=call_id, **own)
    return custom_message(kind, item)


def _item_call(item: JsonObject) -> ToolCall:
    is_local = item["type"] == "local_shell_call" and item.get("call_id") is None
    call_id = (lenient(item, "id", str) or "") if is_local else required(item, "call_id", str)
    match kind := item["type"]:
        case "function_call":
            name, given = required(item, "name", str), present(item, "arguments")
            arguments = parse_embedded(given) if type(given) is str else given
        case "custom_tool_call":
            # Most runtimes take only objects as arguments.
            name, arguments = required(item, "name", str), {"input": present(item, "input")}
        case _:
            name, arguments = kind.removesuffix("_call"), item.get("action", item.get("arguments"))
    return ToolCall(call_id, name, Shared(arguments))


def continues(reply: Message, part: Message) -> bool:
    """Whether `part` belongs to `reply`, which is reasoning, then at most one text, then calls."""
    if not reply.role == part.role == "assistant":
        return False
    return bool(part.tool_calls) or not (reply.content or reply.tool_calls)


def joined(reply: Message, part: Message) -> Message:
    """One message of two pieces. Its native form is the list of their items, if both have any."""
    items = [_native_items(reply), _native_items(part)]
    whole: Message = evolve(
        reply,
        content="\n".join(filter(None, [reply.content, part.content])),
        tool_calls=(*reply.tool_calls, *part.tool_calls),
        thinking="\n\n".join(filter(None, [reply.thinking, part.thinking])) or None,
        native=Shared([*items[0], *items[1]] if all(items) else None),
    )
    return whole


def joined_replies(messages: Iterable[Message]) -> list[Message]:
    """Each reply as one message. Text after its calls joins it, so that results can follow them."""
    found: list[Message] = []
    for message in messages:
        follows_calls = bool(found and found[-1].tool_calls) and message.role == "assistant"
        is_part = follows_calls or (bool(found) and continues(found[-1], message))
        found.append(joined(found.pop(), message) if is_part else message)
    return found


def write_items(messages: Sequence[Message]) -> list[JsonObject]:
    """The `input` of a request."""
    written: list[JsonObject] = []
    custom_calls: set[str | None] = set()
    for message in messages:
        items = _native_items(message) or list(_items(message, custom_calls))
        custom = (each for each in items if each.get("type") == "custom_tool_call")
        custom_calls.update(lenient(each, "call_id", str) for each in custom)
        written += items
    return written


def message_item(role: str, text: str) -> JsonObject:
    """A text message in its full form, as the API itself writes it."""
    block = {"type": "output_text" if role == "assistant" else "input_text", "text": text}
    return {"type": "message", "role": role, "content": [block]}


def output_item(call_id: str | None, output: Json, *, custom: bool = False) -> JsonObject:
    """The item that answers a function's call, or with `custom`, a custom tool's."""
    kind = "custom_tool_call_output" if custom else "function_call_output"
    return {"type": kind, "call_id": call_id, "output": output}


def _native_items(message: Message) -> list[JsonObject]:
    native = peek(message, "native")
    items = native if type(native) is list else [native]
    is_own = message.dialect in (DIALECT, "codex") or message.role == "custom"
    are_items = all(
        type(each) is dict and (message.dialect == "codex" or is_item(each)) for each in items
    )
    return items if is_own and are_items else []


def _items(message: Message, custom_calls: Container[str | None]) -> Iterator[JsonObject]:
    text, images = text_and_images(message)
    texts = [{"type": "input_text", "text": text}] if text else []
    pictures = [{"type": "input_image", "image_url": url, "detail": "auto"} for url in images]
    content = [*texts, *pictures] if images else text
    if message.tool_call_id is not None:
        yield output_item(
            message.tool_call_id, content, custom=message.tool_call_id in custom_calls
        )
    elif content and message.role != "custom":
        yield {
            "role": "user" if message.role == "tool" or images else message.role,
            "content": content,
        }
    for call in message.tool_calls:
        arguments = arguments_text(peek(call, "arguments"))
        yield {
            "type": "function_call",
            "call_id": call.id,
            "name": call.name,
            "arguments": arguments,
        }
