"""The steps of a swink thread: their hints, what each does to the document, and its description.

swink saves whole conversations and not events, so the readers work out the steps, and a step's
hint says which kind it is.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from unspool.adapter import Description, Doc, Message, ToolCall, chat, kinds
from unspool.adapter.patches import describe_patch
from unspool.formats.swink.files import ENTRY_TYPES, FileKind
from unspool.model.detached import peek
from unspool.model.message import unanswered_calls
from unspool.model.swink import TOTALS, read_envelope, read_message
from unspool.model.usage import prompt_tokens, token_usage
from unspool.values.fields import lenient, required, without_nulls
from unspool.values.preview import call_preview, counted, one_line, preview
from unspool.values.rfc6902 import apply_patch
from unspool.values.schema import faults_by_key
from unspool.values.times import as_time
from unspool.values.types import Json, JsonObject

STATE_NOT_SAVED = "swink did not save the state at this point"
_STATUS_BY_STOP = {"error": "Failed", "aborted": "Cancelled"}
_ACTOR = "swink"
_ENDINGS = {"length": "cut off at the token limit", "aborted": "aborted", "transfer": "handed over"}
_MESSAGE_DETAILS = ("model_id", "stop_reason", "error_kind", "usage", "details", "cache_hint")
_CHECKPOINT_DETAILS = ("model_id", "turn_count", "usage", "metadata")


# Hints


class Kept(NamedTuple):
    """`messages[start:stop]` of the conversation before the step."""

    start: int
    stop: int


class Inserted(NamedTuple):
    """A message that the conversation before the step does not have."""

    record: Json
    is_custom: bool


# A whole conversation, given as an edit of the one before so that the hint stays small.
Conversation: TypeAlias = Sequence[Kept | Inserted]


class MessageHint(NamedTuple):
    """The record is a message, which joins the conversation."""

    is_custom: bool
    # The checkpoint's `message_order` names it a second time.
    is_repeat: bool
    # The thread has had it before, so its tokens are in the totals.
    is_counted: bool
    # The state changed at some unknown step from here on.
    state_unknown: bool


class ExcludedHint(NamedTuple):
    """The record is shown, but swink leaves it out of the conversation. `label` says why."""

    label: str
    is_message: bool = False
    is_custom: bool = False
    # It is a reply whose tokens were spent all the same.
    counts_as_reply: bool = False


class RewriteHint(NamedTuple):
    """The conversation does not extend the one before, and becomes `conversation`."""

    conversation: Conversation
    length: int
    dropped: int
    added: int
    # Only its end was taken off.
    went_back: bool


class SaveHint(NamedTuple):
    """The record is a checkpoint or a session's state line."""

    kind: FileKind
    # The file has no damage that makes the frame uncertain.
    is_whole: bool
    id: str = ""
    # Its file holds other checkpoints too.
    is_joined: bool = False
    # The RFC 6902 patch from the previous state to this one.
    ops: Sequence[JsonObject] = ()
    # Given if the file holds earlier messages with another `cache_hint`.
    conversation: Conversation | None = None
    # The calls answered since the state was last saved.
    call_ids: tuple[str, ...] = ()


class EntryHint(NamedTuple):
    """The record is a session's entry, such as a model change, or a line of an unknown kind."""

    # It was placed by its time, and not where the file has it.
    moved: bool = False


HINT_TYPES = (MessageHint, ExcludedHint, RewriteHint, SaveHint, EntryHint, Kept, Inserted, FileKind)


# The fold


def message_in(record: Json, is_custom: bool) -> Message:
    return read_envelope(record) if is_custom else read_message(record)


def fold_step(doc: Doc, record: Json, hint: Any) -> int:
    if type(hint) is MessageHint:
        return _fold_message(doc, record, hint)
    if type(hint) is SaveHint:
        return _fold_save(doc, record, hint)
    if type(hint) is RewriteHint:
        return _fold_rewrite(doc, hint)
    if type(hint) is ExcludedHint:
        if hint.counts_as_reply:
            _count_reply(doc, record)
        return kinds.NOTE
    return _fold_entry(doc, record)


def take_settings(doc: Doc, record: Json) -> None:
    """Set the model and system prompt from a reply, a checkpoint or an interrupt file."""
    model = lenient(record, "model", dict) or record
    settings = {
        "provider": lenient(model, "provider", str),
        "model": lenient(model, "model_id", str),
    }
    changes = {key: value for key, value in settings.items() if value}
    if (prompt := lenient(record, "system_prompt", str)) is not None:
        changes["system_prompt"] = prompt
    doc.update_run(**changes)


def _fold_message(doc: Doc, record: Json, hint: MessageHint) -> int:
    message = message_in(record, hint.is_custom)
    kind = doc.add_message(message)
    if hint.state_unknown:
        doc.set_trust("partial", STATE_NOT_SAVED)
    if message.role == "custom":
        if lenient(record, "role", str) is not None:
            return kinds.UNKNOWN
        _warn_of_decoder(doc, message)
    elif message.role == "assistant":
        if not hint.is_counted:
            _count_reply(doc, record)
        return _fold_reply(doc, record, message) or kind
    elif message.role == "tool":
        chat.close_call(doc, message.tool_call_id or "")
        chat.set_status(doc, "WaitingForTools" if chat.open_calls(doc) else "CallingModel")
    else:
        chat.set_status(doc, "CallingModel")
    return kind


def _warn_of_decoder(doc: Doc, message: Message) -> None:
    """Warn, once for each type, that restoring a custom message needs a decoder."""
    seen = (f"custom {message.name}",)
    if message.dialect is None and not doc.scratch.get(seen):
        doc.scratch.set(seen, True)
        doc.remark(
            f"a restore drops custom messages of type {preview(message.name, 60)} "
            "unless the application registers a decoder for them"
        )


def _fold_reply(doc: Doc, record: JsonObject, message: Message) -> int | None:
    """Update the run for a reply. Returns the step's kind only if the model call failed."""
    stop = lenient(record, "stop_reason", str)
    take_settings(doc, record)
    _wait_for(doc, message.tool_calls)
    status = "WaitingForTools" if message.tool_calls else "Completed"
    doc.update_run(status=_STATUS_BY_STOP.get(stop or "", status), last_finish=stop)
    if stop != "error":
        return None
    error = lenient(record, "error_message", str) or "the model call failed"
    doc.update_run(last_error=error)
    doc.mark_failed(error)
    return kinds.ERROR


def _wait_for(doc: Doc, calls: Iterable[ToolCall]) -> None:
    """Make these the only open calls."""
    chat.forget_open_calls(doc)
    for call in calls:
        chat.open_call(doc, call.id, call.name)


def _set_conversation(doc: Doc, parts: Conversation) -> None:
    old, new = doc.messages, list[Message]()
    for part in parts:
        new += old[part.start : part.stop] if isinstance(part, Kept) else [message_in(*part)]
    doc.set_messages(new)


def _count_reply(doc: Doc, reply: JsonObject) -> None:
    doc.update_run(iteration=doc.run.iteration + 1)
    usage, cost = _totals(reply)
    if usage or cost:
        doc.add_usage(usage, cost=cost)


def _totals(record: JsonObject) -> tuple[JsonObject | None, float | None]:
    """The usage and cost of a reply or checkpoint. swink writes zeros for what it does not know."""
    faults = faults_by_key(record, TOTALS)
    cost = None if "cost" in faults else record["cost"]["total"] or None
    if "usage" in faults or not any(record["usage"].values()):
        return None, cost
    counts = record["usage"]
    usage = token_usage(
        counts["input"],
        counts["output"],
        counts["total"],
        cache_creation_input_tokens=counts["cache_write"],
        cache_read_input_tokens=counts["cache_read"],
    )
    return usage, cost


def _fold_rewrite(doc: Doc, hint: RewriteHint) -> int:
    _set_conversation(doc, hint.conversation)
    if not hint.went_back:
        if hint.added < hint.dropped:
            doc.mark_compaction()
        return kinds.EVENT
    _wait_for(doc, unanswered_calls(doc.messages))
    doc.update_run(status="Waiting")
    return kinds.RESTORE


def _fold_save(doc: Doc, record: Json, hint: SaveHint) -> int:
    apply_patch(doc.state, list(hint.ops))
    if hint.conversation is not None:
        _set_conversation(doc, hint.conversation)
    if not hint.is_whole:
        doc.set_trust("uncertain", "part of the file is damaged")
    elif hint.kind is not FileKind.INTERRUPT:
        doc.set_trust("exact")
    if hint.is_whole and not hint.ops and hint.kind in (FileKind.SESSION, FileKind.CHECKPOINT):
        doc.mark_bookkeeping()
    if hint.kind is FileKind.SESSION:
        return kinds.SNAPSHOT
    take_settings(doc, record)
    doc.mark_checkpoint(hint.id)
    if hint.kind is FileKind.CHECKPOINT:
        _raise_to_totals(doc, record)
    else:
        doc.update_run(status="Waiting")
    return kinds.CHECKPOINT


def _raise_to_totals(doc: Doc, record: JsonObject) -> None:
    """Raise the run's totals to the checkpoint's, where those are higher.

    A checkpoint's totals cover one prompt at most, so higher ones mean replies that were never
    seen.
    """
    run, (usage, cost) = doc.run, _totals(record)
    if usage and usage["total_tokens"] > (run.total_usage or {}).get("total_tokens", 0):
        doc.update_run(total_usage=usage, prompt_tokens=prompt_tokens(usage))
    # Sums of floats differ in their last digits with the order of adding.
    if cost and cost > (run.cost or 0) * (1 + 1e-9):
        doc.update_run(cost=float(cost))
    doc.update_run(iteration=max(run.iteration, lenient(record, "turn_count", int) or 0))


def _fold_entry(doc: Doc, record: JsonObject) -> int:
    entry_type = record.get("entry_type")
    if entry_type not in ENTRY_TYPES:
        return kinds.UNKNOWN
    data = record["data"]
    if entry_type == "model_change":
        required(required(data, "to", dict), "model_id", str)
        take_settings(doc, data["to"])
    if entry_type in ("model_change", "thinking_level_change"):
        doc.mark_bookkeeping()
    elif entry_type == "compaction":
        doc.mark_compaction()
    return kinds.NOTE if entry_type in ("label", "custom") else kinds.EVENT


# Descriptions


def describe_step(record: Json, hint: Any) -> Description:
    if type(hint) is MessageHint:
        description = _describe_message(record, hint.is_custom)
        if hint.is_repeat:
            description.summary = f"repeated by the order: {description.summary}"
        return description
    if type(hint) is SaveHint:
        return _describe_save(record, hint)
    if type(hint) is RewriteHint:
        return _describe_rewrite(hint)
    if type(hint) is ExcludedHint:
        description = (
            _describe_message(record, hint.is_custom) if hint.is_message else _describe_line(record)
        )
        summary = f"{hint.label}: {description.summary}"
        return Description(
            summary, description.time, description.actor, content=description.content
        )
    description = _describe_line(record)
    if type(hint) is EntryHint and hint.moved:
        description.inferred = (
            "placed by its time, because a rewrite puts entries after all the messages"
        )
    return description


def _describe_message(record: Json, is_custom: bool) -> Description:
    message = message_in(record, is_custom)
    description = chat.describe(message, as_time(lenient(record, "timestamp", int)))
    if message.role == "custom":
        if lenient(record, "role", str) is None:
            description.summary = _data_in_words(peek(message, "native"))
        return description
    description.details = _details(record, _MESSAGE_DETAILS)
    stop = lenient(record, "stop_reason", str)
    if stop == "error":
        error = lenient(record, "error_message", str) or "the model call failed"
        description.summary, description.content = one_line(error), [*description.content, error]
    elif stop in _ENDINGS:
        description.summary = f"({_ENDINGS[stop]}) {description.summary}"
    return description


def _data_in_words(data: Json) -> str:
    if type(data) is dict and data:
        return call_preview("", data).removeprefix("(").removesuffix(")")
    return (one_line(data) if type(data) is str else "") or preview(data)


def _details(record: JsonObject, keys: tuple[str, ...]) -> JsonObject:
    return without_nulls({key.replace("_", " "): record.get(key) for key in keys})


def _describe_rewrite(hint: RewriteHint) -> Description:
    dropped = counted(hint.dropped, "message")
    if hint.went_back:
        summary = (
            f"the last {dropped} taken back" if hint.dropped > 1 else "the last message taken back"
        )
    elif hint.added:
        summary = f"history rewritten: {dropped} replaced by {hint.added:,}"
    else:
        summary = f"context compacted: {dropped} dropped, {hint.length:,} kept"
    inferred = "swink does not record this; the next save's history does not extend the last one's"
    return Description(summary, actor=_ACTOR, inferred=inferred)


def _describe_save(record: Json, hint: SaveHint) -> Description:
    description = describe_patch(list(hint.ops), actor=_ACTOR)
    changes = description.summary if hint.ops else "state unchanged"
    if hint.kind is FileKind.SESSION:
        description.summary = f"state saved: {changes}"
        description.inferred = "a session does not say when its state changed"
        return description
    if hint.kind is FileKind.INTERRUPT:
        return _describe_interrupt(record)
    description.summary = f"{'paused' if hint.kind is FileKind.LOOP else hint.id}: {changes}"
    description.time = as_time(lenient(record, "created_at", int))
    description.details, description.content = (
        _details(record, _CHECKPOINT_DETAILS),
        [hint.id, *description.content],
    )
    if hint.ops and len(hint.call_ids) == 1:
        description.call_id = hint.call_ids[0]
        description.inferred = (
            "the change is put down to the only tool that ran since the last save"
        )
    return description


def _describe_interrupt(record: JsonObject) -> Description:
    calls = [
        call for call in lenient(record, "pending_tool_calls", list) or [] if type(call) is dict
    ]
    names = [lenient(call, "tool_name", str) or "?" for call in calls]
    shown = (
        call_preview(name, call.get("arguments"))
        for name, call in zip(names[:8], calls, strict=False)
    )
    summary = one_line(f"interrupted before {', '.join(shown)}") if calls else "interrupted"
    return Description(summary, as_time(record.get("interrupted_at")), _ACTOR, names, content=calls)


def _describe_line(record: Json) -> Description:
    """For a line of a session that is not a message."""
    data, entry_type = lenient(record, "data", dict) or {}, lenient(record, "entry_type", str)
    actor = _ACTOR
    if entry_type == "model_change":
        summary = f"model {_model(data.get('from'))} → {_model(data.get('to'))}"
    elif entry_type == "thinking_level_change":
        summary = f"thinking level {data.get('from')} → {data.get('to')}"
    elif entry_type == "compaction":
        dropped = counted(lenient(data, "dropped_count", int) or 0, "message")
        before, after = (preview(data.get(f"tokens_{side}"), 20) for side in ("before", "after"))
        summary = f"context compacted: {dropped} dropped, {before} → {after} tokens"
    elif entry_type == "label":
        summary = f"label on message {preview(data.get('message_index'), 20)}: {data.get('text')}"
    elif entry_type == "custom":
        summary, actor = _data_in_words(data.get("data")), lenient(data, "type_name", str) or actor
    elif lenient(record, "_state", bool):
        summary = _data_in_words(record.get("data"))
    else:
        summary = f"{entry_type}: {_data_in_words(data)}" if entry_type else _data_in_words(record)
    time = as_time(lenient(data, "timestamp", int))
    return Description(one_line(summary), time, actor, content=[record])


def _model(spec: Json) -> str:
    return "/".join(lenient(spec, key, str) or "?" for key in ("provider", "model_id"))
