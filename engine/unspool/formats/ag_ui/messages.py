"""The protocol's messages, and the conversation in which events find them by id.

Each becomes one `Message`; reasoning and activity become custom messages of that name. While a
message's text is being streamed, its native form has no `content`.

The scratch has three tables of positions by id: `messages`; `results`, kept apart because some
servers give a result the id of its caller; and `callers`, the message that holds each tool call.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from unspool.adapter import Doc, Message, ToolCall
from unspool.adapter.threads import Head
from unspool.model.detached import Shared, evolve, peek
from unspool.model.message import content_text
from unspool.values.codec import parse_embedded
from unspool.values.fields import as_object, lenient, optional, required
from unspool.values.preview import preview
from unspool.values.types import Json, JsonObject

# A document that is only read: the fold's, or the head of a thread in the reader.
DocView: TypeAlias = Doc | Head

DIALECT = "ag-ui"
TABLES = ("messages", "results", "callers")
# Servers seldom keep these, so a snapshot without any says nothing about them.
_CLIENT_ROLES = ("reasoning", "activity")
_ROLES = {
    "developer": "system",
    "system": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
}
# An activity is rewritten at each of its patches, so its text must not grow with it.
_ACTIVITY_WIDTH = 1000


def from_protocol(data: Json, streamed: str | None = None) -> Message:
    """Read one of the protocol's messages. `streamed` is its text so far, if `data` has none."""
    role = required(as_object(data, "a message"), "role", str)
    text = streamed or ""
    if role == "activity":
        text = activity_text(data)
    elif "content" in data:
        text = content_text(data["content"])
    error = optional(data, "error", str) if role == "tool" else None
    return Message(
        _ROLES.get(role, "custom"),
        text or error or "",
        [_call(each) for each in optional(data, "toolCalls", list) or []],
        required(data, "toolCallId", str) if role == "tool" else None,
        id=required(data, "id", str),
        name=lenient(data, "name", str) if role in _ROLES else role,
        is_error=bool(error),
        dialect=DIALECT,
        native=Shared(data),
    )


def native_of(message: Message) -> JsonObject:
    native: JsonObject = peek(message, "native")
    return native


def to_protocol(message: Message) -> JsonObject:
    """The protocol's form of a message that `from_protocol` made."""
    native = native_of(message)
    if "content" in native or (message.tool_calls and not message.content):
        return native
    return native | {"content": message.content}


def protocol_call(call_id: str, tool: str, arguments: str) -> JsonObject:
    return {"id": call_id, "type": "function", "function": {"name": tool, "arguments": arguments}}


def activity_text(activity: JsonObject) -> str:
    kind = lenient(activity, "activityType", str) or "activity"
    return f"{kind}: {preview(activity.get('content'), _ACTIVITY_WIDTH)}"


def arguments_in(text: str) -> Json:
    """Streamed arguments as a value: None if empty, and the text itself until it is whole JSON."""
    return parse_embedded(text) if text else None


def _call(data: Json) -> ToolCall:
    function = required(as_object(data, "a tool call"), "function", dict)
    arguments = arguments_in(required(function, "arguments", str))
    return ToolCall(required(data, "id", str), required(function, "name", str), Shared(arguments))


# The conversation


def position_of(doc: DocView, table: str, key: str | None) -> int | None:
    position: int | None = doc.scratch.value[table].get(key)
    return position


def is_new(doc: DocView, message: Message) -> bool:
    """Whether the thread has no message with this id yet."""
    return position_of(doc, _table_of(message), message.id) is None


def role_of(message: Message) -> str:
    """The message's role as the protocol names it."""
    role: str = native_of(message)["role"]
    return role


def append_message(doc: Doc, message: Message) -> int:
    """Add a message at the end, and return its position."""
    position = doc.message_count
    doc.add_message(message)
    _index_message(doc, position, message)
    return position


def replace_native(doc: Doc, position: int, native: JsonObject) -> None:
    """Replace a message with the one that `native` gives. Streamed text is kept."""
    message = from_protocol(native, doc.messages[position].content)
    doc.replace_message(position, message)
    _index_message(doc, position, message)


def set_native(doc: Doc, position: int, native: JsonObject) -> None:
    """Change a message's native form, but not its role, text or calls."""
    doc.replace_message(position, evolve(doc.messages[position], native=Shared(native)))


def add_result(doc: Doc, result: Message) -> None:
    """Put a result after its call's other results, or in place of its earlier copy."""
    messages = doc.messages
    sent_before = position_of(doc, "results", result.id)
    if sent_before is not None and messages[sent_before].tool_call_id == result.tool_call_id:
        doc.replace_message(sent_before, result)
        return
    caller = position_of(doc, "callers", result.tool_call_id)
    position = len(messages) if caller is None else caller + 1
    while position < len(messages) and role_of(messages[position]) in ("tool", "activity"):
        position += 1
    doc.splice_messages(position, position, (result,))
    for moved, message in enumerate(doc.messages[position:], position):
        _index_message(doc, moved, message)


def merge_snapshot(doc: Doc, snapshot: list[Json]) -> None:
    """Apply a snapshot: replace known messages in place, append new ones, and drop the rest."""
    given = list(map(from_protocol, snapshot))
    kept = [old if new == old else new for old, new in replacements(doc, given) if new is not None]
    known = set(map(_identity, kept))
    added = {_identity(each): each for each in given if _identity(each) not in known}
    merged = _with_results_by_their_calls([*kept, *added.values()])
    doc.set_messages(merged)
    for table in TABLES:
        doc.scratch.set((table,), {})
    for position, message in enumerate(merged):
        _index_message(doc, position, message)


def replacements(doc: DocView, snapshot: list[Message]) -> Iterator[tuple[Message, Message | None]]:
    """Each message of the thread, with what the snapshot puts in its place."""
    given = {_identity(message): message for message in snapshot}
    kept_roles = set(_CLIENT_ROLES).difference(map(role_of, snapshot))
    for message in doc.messages:
        unmentioned = message if role_of(message) in kept_roles else None
        yield message, given.pop(_identity(message), unmentioned)


def _with_results_by_their_calls(messages: Sequence[Message]) -> list[Message]:
    """Move each result that other messages separate from its call to the end of that call's
    results.
    """
    # Ids are used again, so a result belongs to the latest call before it, or else the first after.
    callers = {call.id: at for at, each in [*enumerate(messages)][::-1] for call in each.tool_calls}
    blocks: list[tuple[int, list[Message]]] = [(-1, [])]
    strays: defaultdict[int, list[Message]] = defaultdict(list)
    for position, message in enumerate(messages):
        callers.update((call.id, position) for call in message.tool_calls)
        if role_of(message) not in ("tool", *_CLIENT_ROLES):
            blocks.append((position, []))
        head, block = blocks[-1]
        caller = callers.get(message.tool_call_id or "", head)
        (block if caller == head else strays[caller]).append(message)
    ordered: list[Message] = []
    for head, block in blocks:
        end = len(block)
        while end and role_of(block[end - 1]) in _CLIENT_ROLES:
            end -= 1
        # Reasoning leads up to the next message, so it stays behind the results.
        while end < len(block) and role_of(block[end]) == "activity":
            end += 1
        ordered += [*block[:end], *strays.pop(head, ()), *block[end:]]
    return [*ordered, *(message for rest in strays.values() for message in rest)]


def _identity(message: Message) -> tuple[str | None, str | None]:
    return message.id, message.tool_call_id


def _table_of(message: Message) -> str:
    return "results" if message.role == "tool" else "messages"


def _index_message(doc: Doc, position: int, message: Message) -> None:
    doc.scratch.set((_table_of(message), message.id or ""), position)
    for call in message.tool_calls:
        doc.scratch.set(("callers", call.id), position)
