"""What the folds of conversations have in common: open calls, usage, turns and descriptions."""

from collections.abc import Sequence

from unspool.model.detached import evolve
from unspool.model.message import Message
from unspool.model.usage import USAGE_KEYS, add_known, token_usage
from unspool.replay.doc import EMPTY, Doc, kind_of_message
from unspool.replay.fold import Description
from unspool.values.preview import one_line, preview
from unspool.values.types import Json, JsonObject

__all__ = [
    "add",
    "count_usage",
    "describe",
    "describe_unknown",
    "end_turn",
    "kind_of_message",
    "put",
    "read_messages",
]

# Keys of the scratch.
_OPEN_CALLS, _COUNTED, _POSITIONS = "chat.open_calls", "chat.counted", "chat.positions"


def add(doc: Doc, message: Message) -> int:
    """Append a message, keep the run's status in step with it, and return the step's kind.

    A result is given its tool's name, and a reply with no calls completes the run.
    """
    if message.tool_call_id is not None:
        tool = close_call(doc, message.tool_call_id)[0]
        message = message if message.name or not tool else evolve(message, name=tool)
    elif message.role == "user":
        forget_open_calls(doc)
        set_status(doc, "CallingModel")
    elif message.role == "assistant" and message.content and not open_calls(doc):
        set_status(doc, "Completed")
    for call in message.tool_calls:
        open_call(doc, call.id, call.name)
    return doc.add_message(message)


def put(doc: Doc, message: Message) -> int:
    """Like `add`, but in place of the message that was put earlier with the same id, if any."""
    at = doc.scratch.get((_POSITIONS, message.id)) if message.id is not None else None
    if at is None or at >= doc.message_count or (old := doc.messages[at]).id != message.id:
        if message.id is not None:
            _remember(doc, _POSITIONS, message.id, doc.message_count)
        return add(doc, message)
    doc.replace_message(at, evolve(message, name=message.name or old.name))
    for call in message.tool_calls:
        if all(call.id != known.id for known in old.tool_calls):
            open_call(doc, call.id, call.name)
    is_last_reply = message.role == "assistant" and at == doc.message_count - 1
    if is_last_reply and message.content and not open_calls(doc):
        set_status(doc, "Completed")
    return kind_of_message(message)


def read_messages(item: Json) -> list[Message]:
    """The messages that one item of any provider's dialect stands for; none if it is no message."""
    from unspool import dialects  # Formats that have no use for the dialects do not load them.

    return dialects.read_messages(item)


def blank_doc() -> Doc:
    """A document that belongs to no thread, for folding records that make no steps."""
    return Doc(EMPTY)


def set_status(doc: Doc, status: str) -> None:
    if status != doc.run.status:
        doc.update_run(status=status)


def end_turn(doc: Doc, status: str = "Completed") -> None:
    doc.end_turn()
    set_status(doc, status)


# Open calls


def open_calls(doc: Doc) -> JsonObject:
    """The calls that wait for their results: `[tool, data]` by id."""
    calls: JsonObject = doc.scratch.get((_OPEN_CALLS,), {})
    return calls


def open_call(doc: Doc, call_id: str, tool: str, data: Json = None) -> None:
    """`data` is whatever the format will need when the result comes."""
    _remember(doc, _OPEN_CALLS, call_id, [tool, data])
    set_status(doc, "WaitingForTools")


def close_call(doc: Doc, call_id: str) -> tuple[str | None, Json]:
    """The tool and data of a call that has got its result; no tool if it was not open."""
    tool, data = open_calls(doc).get(call_id, (None, None))
    if tool is not None:
        doc.scratch.delete((_OPEN_CALLS, call_id))
        set_status(doc, "WaitingForTools" if open_calls(doc) else "CallingModel")
    return tool, data


def forget_open_calls(doc: Doc) -> None:
    if open_calls(doc):
        doc.scratch.set((_OPEN_CALLS,), {})


# Usage


def count_usage(
    doc: Doc, call_id: str | None = None, *, input_includes_cache: bool = False, **counts: Json
) -> None:
    """Count the tokens of one model call. A later report with the same id replaces the earlier.

    The counts are `input_tokens`, `output_tokens` and `total_tokens`; `cached_input_tokens`, a part
    of the input; and `cache_read_input_tokens` and `cache_creation_input_tokens`, on top of it.
    Pass `input_includes_cache` for a log that counts those two within the input as well.
    """
    usage = token_usage(**counts)
    earlier = None if call_id is None else doc.scratch.get((_COUNTED, call_id))
    if earlier is not None:
        known = {key: earlier[key] if usage[key] is None else usage[key] for key in USAGE_KEYS}
        if counts.get("total_tokens") is None:
            known["total_tokens"] = add_known(known["input_tokens"], known["output_tokens"])
        usage = known
    if usage == earlier:
        return
    if call_id is not None:
        _remember(doc, _COUNTED, call_id, usage)
    if earlier is not None:
        usage = {key: None if n is None else n - (earlier[key] or 0) for key, n in usage.items()}
    doc.add_usage(usage, prompt=usage["input_tokens"] if input_includes_cache else None)


def _remember(doc: Doc, table: str, key: str, value: Json) -> None:
    if doc.scratch.get((table,)) is None:
        doc.scratch.set((table,), {})
    doc.scratch.set((table, key), value)


# Descriptions


def describe(message: Message | Sequence[Message], time: str | None = None) -> Description:
    """Describe the step of one message, or of several that came in one record."""
    if not isinstance(message, Message):
        first, *others = (describe(each, time) for each in message)
        first.tools = [name for each in (first, *others) for name in each.tools]
        first.content = [value for each in (first, *others) for value in each.content]
        return first
    named = message.name if message.role in ("tool", "custom") else None
    tools = [call.name for call in message.tool_calls]
    return Description(
        message.summary(),
        time,
        named or message.role,
        tools or ([named] if named and message.role == "tool" else ()),
        message.tool_call_id,
        message.searchable(),
    )


def describe_unknown(name: str | None, data: Json) -> Description:
    """For a record of a kind that the format does not know: it is shown, and searched, whole."""
    summary = f"{name}: {preview(data)}" if name else preview(data)
    return Description(one_line(summary), content=[data])
