"""Each step in words."""

from typing import Any

from unspool.formats.describing import describe_message, describe_patch
from unspool.formats.swink.files import Kind
from unspool.formats.swink.notes import Aside, Cut, Noted, Said, Saved
from unspool.model.detached import peek
from unspool.model.message import Message
from unspool.replay.fold import Description
from unspool.values.fields import lenient, without_nulls
from unspool.values.preview import call_preview, counted, one_line, preview
from unspool.values.times import as_time
from unspool.values.types import Json, JsonObject

_ACTOR = "swink"
_ENDINGS = {"length": "cut off at the token limit", "aborted": "aborted", "transfer": "handed over"}
_MESSAGE_DETAILS = ("model_id", "stop_reason", "error_kind", "usage", "details", "cache_hint")
_CHECKPOINT_DETAILS = ("model_id", "turn_count", "usage", "metadata")


def describe_step(record: Json, note: Any) -> Description:
    if type(note) is Said:
        about = _message(record, note.message)
        about.summary = (
            f"repeated by the order: {about.summary}" if note.is_repeat else about.summary
        )
        return about
    if type(note) is Saved:
        return _saved(record, note)
    if type(note) is Cut:
        return _cut(note)
    if type(note) is Aside:
        about = _message(record, note.message) if note.message else _line(record)
        summary = f"{note.label}: {about.summary}"
        return Description(summary, about.time, about.actor, content=about.content)
    about = _line(record)
    if type(note) is Noted and note.moved:
        about.inferred = "placed by its time, because a rewrite puts entries after all the messages"
    return about


def _message(record: Json, message: Message) -> Description:
    about = describe_message(message, as_time(lenient(record, "timestamp", int)))
    if message.role == "custom":
        if lenient(record, "role", str) is None:
            about.summary = _data_in_words(peek(message, "native"))
        return about
    about.details = _details(record, _MESSAGE_DETAILS)
    stop = lenient(record, "stop_reason", str)
    if stop == "error":
        error = lenient(record, "error_message", str) or "the model call failed"
        about.summary, about.content = one_line(error), [*about.content, error]
    elif stop in _ENDINGS:
        about.summary = f"({_ENDINGS[stop]}) {about.summary}"
    return about


def _data_in_words(data: Json) -> str:
    if type(data) is dict and data:
        return call_preview("", data).removeprefix("(").removesuffix(")")
    return (one_line(data) if type(data) is str else "") or preview(data)


def _details(record: JsonObject, keys: tuple[str, ...]) -> JsonObject:
    return without_nulls({key.replace("_", " "): record.get(key) for key in keys})


def _cut(note: Cut) -> Description:
    dropped = counted(note.dropped, "message")
    if note.went_back:
        summary = (
            f"the last {dropped} taken back" if note.dropped > 1 else "the last message taken back"
        )
    elif note.added:
        summary = f"history rewritten: {dropped} replaced by {note.added:,}"
    else:
        summary = f"context compacted: {dropped} dropped, {len(note.messages):,} kept"
    inferred = "swink does not record this; the next save's history does not extend the last one's"
    return Description(summary, actor=_ACTOR, inferred=inferred)


def _saved(record: Json, note: Saved) -> Description:
    about = describe_patch(list(note.ops), actor=_ACTOR)
    changes = about.summary if note.ops else "state unchanged"
    if note.kind is Kind.SESSION:
        about.summary = f"state saved: {changes}"
        about.inferred = "a session does not say when its state changed"
        return about
    if note.kind is Kind.INTERRUPT:
        return _interrupt(record)
    about.summary = f"{'paused' if note.kind is Kind.LOOP else note.id}: {changes}"
    about.time = as_time(lenient(record, "created_at", int))
    about.details, about.content = _details(record, _CHECKPOINT_DETAILS), [note.id, *about.content]
    if note.ops and len(note.call_ids) == 1:
        about.call_id = note.call_ids[0]
        about.inferred = "the change is put down to the only tool that ran since the last save"
    return about


def _interrupt(record: JsonObject) -> Description:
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


def _line(record: Json) -> Description:
    """A session's line that is no message."""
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
