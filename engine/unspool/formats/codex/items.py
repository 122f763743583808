"""Response items, which are what the model sees, as messages."""

import re
from collections.abc import Iterable

from unspool.formats.codex import lines
from unspool.model.detached import Shared, evolve, peek
from unspool.model.message import Message, ToolCall, content_text, custom_message
from unspool.values.codec import parse_embedded
from unspool.values.fields import as_object, lenient, optional, present, required
from unspool.values.preview import one_line
from unspool.values.types import Json, JsonObject

DIALECT = "codex"
_INJECTED = re.compile(r"\s*(# AGENTS\.md|<[a-z]+[_ ][a-z_ ]+>|<skill>)")
_EXIT_CODE = re.compile(r"^(?:Exit code:|Process exited with code) (-?\d{1,9})$", re.MULTILINE)
_OUTPUT_HEADING = re.compile(r"^Output:\n?", re.MULTILINE)
_HEADING_STARTS = ("Exit code:", "Chunk ID:", "Wall time:", "Process exited", "Script ")
_OWN_NAMESPACES = ("functions", "multi_agent", "collaboration")
_FAILURE_STARTS = (
    "apply_patch verification failed",
    "patch rejected",
    "failed to parse function",
    "unsupported call: ",
    "Script failed",
)


def looks_typed(item: JsonObject) -> bool:
    """A guess at whether a person wrote a user item, for when no event says so."""
    if kinds := _content_kinds(item):
        return any(str(kind).startswith("user.") for kind in kinds)
    return not _INJECTED.match(content_text(item.get("content")))


def is_labelled(item: JsonObject) -> bool:
    """Newer versions say in the item itself where its text came from."""
    return bool(_content_kinds(item))


def message_of(item: JsonObject, *, typed: bool | None = None) -> Message:
    """`native` is a list of items, since one reply is made of several."""
    kind = required(as_object(item, "a response item"), "type", str)
    own: JsonObject = {"id": lenient(item, "id", str), "dialect": DIALECT, "native": Shared([item])}
    if kind == "message":
        role, name = _role(item, typed)
        return Message(role, content_text(present(item, "content")), name=name, **own)
    if kind == "reasoning":
        parts = [*(lenient(item, "summary", list) or []), *(lenient(item, "content", list) or [])]
        thinking = "\n\n".join(filter(None, (lenient(part, "text", str) for part in parts)))
        return Message("assistant", thinking=thinking or None, **own)
    if kind.startswith("tool_search") and item.get("call_id") is None:
        # A search that the server ran has no id to pair by.
        return custom_message(kind, item)
    if kind in lines.CALLS:
        return Message("assistant", "", [_call(item)], **own)
    if kind in lines.OUTPUTS:
        text = output_text(item)
        failed = bool(exit_code_and_output(text)[0]) or text.startswith(_FAILURE_STARTS)
        call_id = optional(item, "call_id", str)
        # An application may hand the model an output that answers no call.
        name = None if call_id else lenient(item, "name", str)
        return Message("tool", text, name=name, tool_call_id=call_id, is_error=failed, **own)
    if kind == "agent_message":
        text = f"{item.get('author')}: {content_text(item.get('content'))}"
        return Message("custom", text, name=kind, native=Shared(item))
    return custom_message(kind, item)


def continues(reply: Message, part: Message) -> bool:
    """A reply is its reasoning, then at most one text, then its calls."""
    if not reply.role == part.role == "assistant":
        return False
    return bool(part.tool_calls) or not (reply.content or reply.tool_calls)


def joined(reply: Message, part: Message) -> Message:
    whole: Message = evolve(
        reply,
        content=reply.content or part.content,
        tool_calls=(*reply.tool_calls, *part.tool_calls),
        thinking="\n\n".join(filter(None, [reply.thinking, part.thinking])) or None,
        native=Shared([*peek(reply, "native"), *peek(part, "native")]),
    )
    return whole


def messages_of(items: Iterable[Json]) -> list[Message]:
    messages: list[Message] = []
    for message in map(message_of, items):
        if messages and continues(messages[-1], message):
            message = joined(messages.pop(), message)
        messages.append(message)
    return messages


def output_text(item: JsonObject) -> str:
    output = item["tools"] if "tools" in item else present(item, "output")
    return lenient(output, "content", str) or content_text(output)


def exit_code_and_output(text: str) -> tuple[int | None, str]:
    """A command's result without its wrapping, which each version writes in its own way."""
    if text.startswith("{") and '"exit_code"' in text:
        wrapped = parse_embedded(text)
        code = lenient(lenient(wrapped, "metadata", dict), "exit_code", int)
        if code is not None:
            return code, content_text(wrapped.get("output"))
    code = None
    # A patch sent through the shell is wrapped twice, with the code in the inner heading.
    for _ in range(2):
        if code is None and text.startswith(_HEADING_STARTS):
            heading, *body = _OUTPUT_HEADING.split(text, maxsplit=1)
            found = _EXIT_CODE.search(heading)
            code, text = int(found[1]) if found else None, "".join(body)
    return code, text


def output_words(text: str) -> str:
    code, output = exit_code_and_output(text)
    return (f"exit code {code}: " if code else "") + (one_line(output) or "(no output)")


def _content_kinds(item: JsonObject) -> list[Json] | None:
    facts = item.get("internal_chat_message_metadata_passthrough")
    return lenient(facts, "content_item_kinds", list)


def _role(item: JsonObject, typed: bool | None) -> tuple[str, str | None]:
    match role := required(item, "role", str):
        case "assistant":
            return role, None
        case "user":
            is_typed = looks_typed(item) if typed is None else typed
            return ("user", None) if is_typed else ("system", "context")
        case "developer" | "system":
            return "system", role
    return "custom", role


def _call(item: JsonObject) -> ToolCall:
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
    namespace = lenient(item, "namespace", str)
    if namespace and not namespace.startswith(_OWN_NAMESPACES):
        name = f"{namespace.removesuffix('__')}__{name}"
    return ToolCall(call_id, name, Shared(arguments))
