"""The list of messages, in which events find their message by id.

The scratch memory holds positions by id: `messages`, `results` (apart, because some servers give a
result the id of its caller) and `callers`, the message that holds each tool call.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from unspool.formats.ag_ui.messages import from_protocol, native_of
from unspool.model.detached import Shared, evolve
from unspool.model.message import Message
from unspool.replay.doc import Doc
from unspool.values.types import Json, JsonObject

TABLES = ("messages", "results", "callers")
# Servers seldom keep these, so a snapshot without any says nothing about them.
_CLIENT_ROLES = ("reasoning", "activity")


def position_of(doc: Doc, table: str, key: str | None) -> int | None:
    position: int | None = doc.scratch.value[table].get(key)
    return position


def is_new(doc: Doc, message: Message) -> bool:
    return position_of(doc, _table_of(message), message.id) is None


def role_of(message: Message) -> str:
    """In the protocol's words."""
    role: str = native_of(message)["role"]
    return role


def append(doc: Doc, message: Message) -> int:
    """Returns the message's position."""
    position = doc.message_count
    doc.add_message(message)
    _enter(doc, position, message)
    return position


def replace(doc: Doc, position: int, native: JsonObject) -> None:
    message = from_protocol(native, doc.messages[position].content)
    doc.replace_message(position, message)
    _enter(doc, position, message)


def relabel(doc: Doc, position: int, native: JsonObject) -> None:
    """Give a message another native form that says the same."""
    doc.replace_message(position, evolve(doc.messages[position], native=Shared(native)))


def add_result(doc: Doc, result: Message) -> None:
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
        _enter(doc, moved, message)


def merge_snapshot(doc: Doc, snapshot: list[Json]) -> None:
    """Known messages are replaced where they stand, new ones appended, and the rest dropped."""
    given = list(map(from_protocol, snapshot))
    kept = [old if new == old else new for old, new in fates(doc, given) if new is not None]
    known = set(map(_identity, kept))
    added = {_identity(each): each for each in given if _identity(each) not in known}
    merged = _with_results_by_their_calls([*kept, *added.values()])
    doc.set_messages(merged)
    for table in TABLES:
        doc.scratch.set((table,), {})
    for position, message in enumerate(merged):
        _enter(doc, position, message)


def fates(doc: Doc, snapshot: list[Message]) -> Iterator[tuple[Message, Message | None]]:
    """Each message of the thread, with what the snapshot puts in its place."""
    given = {_identity(message): message for message in snapshot}
    kept_roles = set(_CLIENT_ROLES).difference(map(role_of, snapshot))
    for message in doc.messages:
        unmentioned = message if role_of(message) in kept_roles else None
        yield message, given.pop(_identity(message), unmentioned)


def _with_results_by_their_calls(messages: Sequence[Message]) -> list[Message]:
    """A result that other talk parts from its call moves to the end of that call's results."""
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


def _enter(doc: Doc, position: int, message: Message) -> None:
    doc.scratch.set((_table_of(message), message.id or ""), position)
    for call in message.tool_calls:
        doc.scratch.set(("callers", call.id), position)
