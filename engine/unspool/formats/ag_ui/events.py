"""The types of event, and what each does to the document.

Each run is a turn, and its end a checkpoint. For the request that a fork writes, the scratch has
`thread`, `finished_run`, `interrupts` and `request`: the last input without its state and messages.
It also has `steps`, the names of the open steps, and `subagents`, their names by run id.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from unspool.adapter import BadRecord, Doc, kinds
from unspool.errors import PatchError
from unspool.formats.ag_ui import streams
from unspool.formats.ag_ui.messages import (
    TABLES,
    append_message,
    from_protocol,
    is_new,
    merge_snapshot,
    native_of,
    position_of,
    replace_native,
    role_of,
    set_native,
)
from unspool.model.usage import token_usage
from unspool.values.editor import Editor, Frozen
from unspool.values.equality import equal
from unspool.values.fields import (
    as_object,
    lenient,
    optional,
    present,
    required,
    whole_number,
    without_nulls,
)
from unspool.values.preview import preview
from unspool.values.rfc6902 import apply_patch
from unspool.values.schema import Schema, array, text, validate
from unspool.values.types import Json, JsonObject

OVERLAP = "runs overlap in the log, and their events do not say which run they belong to"
_REQUEST_PARTS = ("tools", "context", "forwardedProps")
# Scratch tables that a run does not pass on to the next.
_STREAM_TABLES = ("current", "chunking", "waiting")
_STATUSES = {"success": "Completed", "cancelled": "Cancelled", "interrupt": "Waiting"}
INTERRUPT_EVENT = "on_interrupt"
_TABLES = (*TABLES, *_STREAM_TABLES, "texts", "arguments", "subagents")
_BOOKKEEPING = frozenset(
    {"STEP_STARTED", "STEP_FINISHED", "RAW"}
    | {"REASONING_START", "REASONING_END", "REASONING_ENCRYPTED_VALUE"}
)

_MESSAGE: Schema = {"messageId": text}
_CALL: Schema = {"toolCallId": text}
_ACTIVITY: Schema = {**_MESSAGE, "activityType": text}
# The fields that each type of event must have.
_REQUIRED: dict[str, Schema] = {
    "RUN_STARTED": {"threadId": text, "runId": text},
    "RUN_FINISHED": {"threadId": text, "runId": text},
    "RUN_ERROR": {"message": text},
    "STEP_STARTED": {"stepName": text},
    "STEP_FINISHED": {"stepName": text},
    "TEXT_MESSAGE_START": _MESSAGE,
    "TEXT_MESSAGE_CONTENT": {**_MESSAGE, "delta": text},
    "TEXT_MESSAGE_END": _MESSAGE,
    "TEXT_MESSAGE_CHUNK": {},
    "TOOL_CALL_START": {**_CALL, "toolCallName": text},
    "TOOL_CALL_ARGS": {**_CALL, "delta": text},
    "TOOL_CALL_END": _CALL,
    "TOOL_CALL_CHUNK": {},
    "TOOL_CALL_RESULT": {**_MESSAGE, **_CALL, "content": present},
    "STATE_SNAPSHOT": {"snapshot": present},
    # A patch of the wrong shape counts as a patch that failed.
    "STATE_DELTA": {"delta": present},
    "MESSAGES_SNAPSHOT": {"messages": array},
    "ACTIVITY_SNAPSHOT": {**_ACTIVITY, "content": present},
    "ACTIVITY_DELTA": {**_ACTIVITY, "patch": array},
    "REASONING_START": _MESSAGE,
    "REASONING_END": _MESSAGE,
    "REASONING_MESSAGE_START": _MESSAGE,
    "REASONING_MESSAGE_CONTENT": {**_MESSAGE, "delta": text},
    "REASONING_MESSAGE_END": _MESSAGE,
    "REASONING_MESSAGE_CHUNK": {},
    "REASONING_ENCRYPTED_VALUE": {"subtype": text, "entityId": text, "encryptedValue": text},
    "SUBAGENT_STARTED": {"subagentRunId": text, "name": text},
    "SUBAGENT_FINISHED": {"subagentRunId": text},
    "SUBAGENT_ERROR": {"subagentRunId": text, "message": text},
    "CUSTOM": {"name": text},
    "RAW": {"event": present},
    "THINKING_START": {},
    "THINKING_END": {},
    "THINKING_TEXT_MESSAGE_START": {},
    "THINKING_TEXT_MESSAGE_CONTENT": {"delta": text},
    "THINKING_TEXT_MESSAGE_END": {},
}
TYPES = frozenset(_REQUIRED)
# Before 1.0, reasoning went by these names, and its events had no ids.
_RENAMED = {
    "THINKING_START": "REASONING_START",
    "THINKING_END": "REASONING_END",
    "THINKING_TEXT_MESSAGE_START": "REASONING_MESSAGE_START",
    "THINKING_TEXT_MESSAGE_CONTENT": "REASONING_MESSAGE_CONTENT",
    "THINKING_TEXT_MESSAGE_END": "REASONING_MESSAGE_END",
}


def is_event(record: Json) -> bool:
    """Whether a record is an event. A type such as CUSTOM is common, so a field must match too."""
    fields = _REQUIRED.get(lenient(record, "type", str) or "")
    return fields is not None and (not fields or any(key in record for key in fields))


def checked_type(event: JsonObject) -> str:
    """Check the event's required fields, and return its type under its name in version 1.0."""
    name: str = text(event, "type")
    try:
        validate(event, _REQUIRED.get(name, {}))
        if "subagentRunId" in event and name in TYPES:
            optional(event, "subagentRunId", str)
    except BadRecord as error:
        raise BadRecord(f"{name}: {error}") from None
    return _RENAMED.get(name, name)


def start_thread(doc: Doc) -> None:
    doc.scratch.set((), {"steps": [], **{table: {} for table in _TABLES}})


def fold_event(doc: Doc, event: JsonObject, hint: Any) -> int:
    name = checked_type(event)
    if name in _FOLDS:
        if doc.scratch.value["chunking"] or name.endswith("_CHUNK"):
            event = streams.with_subagent(doc, name, event)
            streams.track_chunks(doc, name, event)
        if name in _BOOKKEEPING:
            doc.mark_bookkeeping()
        return _FOLDS[name](doc, event)
    if name in _RUN_FOLDS:
        return _RUN_FOLDS[name](doc, event, hint)
    return kinds.UNKNOWN


# Runs


class RunHint(NamedTuple):
    """For the start or end of a run: how the run relates to the others in the log."""

    run_id: str | None
    # Spawned by a run of the same thread that is still open, and so a part of that one's turn.
    nested: bool = False
    # At a start: its relation to its parent run in words, and whether the log lacks that run.
    link: str | None = None
    parent_missing: bool = False
    # At a start: the newest message of its input, as "ROLE: SUMMARY".
    prompt: str | None = None
    # At an end: another run's events may have been taken for this one's, or the reverse.
    overlapped: bool = False


def _run_started(doc: Doc, event: JsonObject, hint: RunHint) -> int:
    given = optional(event, "input", dict) or {}
    parent = optional(event, "parentRunId", str)
    if not hint.nested:
        _reset_streams(doc)
        doc.begin_turn(event["runId"])
        doc.scratch.set(("thread",), event["threadId"])
        doc.scratch.set(("interrupts",), [])
        doc.update_run(status="CallingModel", run_id=event["runId"], session_id=event["threadId"])
    if given:
        doc.scratch.set(
            ("request",), without_nulls({key: given.get(key) for key in _REQUEST_PARTS})
        )
    if hint.parent_missing:
        doc.remark(f"its parent run {preview(parent, 60)} is not in the log")
        doc.set_trust(
            "partial", f"run {preview(parent, 60)}, which it continues, is not in the log"
        )
    # A client holds the state that it sent, so until a snapshot comes the deltas are based on that.
    if given.get("state") is not None and not doc.scratch.get(("has_snapshot",)):
        if not equal(doc.state.value, given["state"]):
            doc.state.set((), given["state"])
        doc.set_trust("exact")
    count = doc.message_count
    for message in map(from_protocol, optional(given, "messages", list) or []):
        if is_new(doc, message):
            append_message(doc, message)
    return kinds.MESSAGE if doc.message_count > count else kinds.EVENT


def _run_finished(doc: Doc, event: JsonObject, hint: RunHint) -> int:
    outcome = optional(event, "outcome", dict) or {"type": "success"}
    ending = required(outcome, "type", str)
    interrupts = optional(outcome, "interrupts", list) or []
    for interrupt in interrupts:
        required(as_object(interrupt, "an interrupt"), "id", str)
    if not hint.nested:
        # An interrupt that came as a custom event is followed by an ordinary end.
        ending = "interrupt" if ending == "success" and doc.run.status == "Waiting" else ending
        doc.update_run(status=_STATUSES.get(ending, "Unknown"), last_finish=ending)
        doc.scratch.set(("interrupts",), interrupts)
    _end_run(doc, event, hint)
    return kinds.CHECKPOINT


def _run_failed(doc: Doc, event: JsonObject, hint: RunHint) -> int:
    doc.update_run(last_error=event["message"])
    if not hint.nested:
        doc.update_run(status="Failed", last_finish="error")
    doc.mark_failed(event["message"])
    _end_run(doc, event, hint)
    return kinds.ERROR


def _end_run(doc: Doc, event: JsonObject, hint: RunHint) -> None:
    _count_usage(doc, event)
    if hint.overlapped:
        doc.remark(OVERLAP)
        doc.set_trust("uncertain", OVERLAP)
    if hint.run_id is not None:
        doc.mark_checkpoint(hint.run_id)
    if not hint.nested:
        _reset_streams(doc)
        doc.scratch.set(("finished_run",), hint.run_id)
        doc.end_turn()


def _reset_streams(doc: Doc) -> None:
    streams.close_all(doc)
    for key in _STREAM_TABLES:
        doc.scratch.set((key,), {})
    doc.scratch.set(("steps",), [])


def _count_usage(doc: Doc, event: JsonObject) -> None:
    try:
        entries = optional(event, "usage", list) or []
        usages = [_usage(as_object(entry, "an entry of 'usage'")) for entry in entries]
    except BadRecord as error:
        # The run has ended all the same.
        doc.remark(f"this run's usage is not counted: {error}", "error")
        return
    for usage in usages:
        # The input count has the cache in it already.
        doc.add_usage(usage, prompt=usage["input_tokens"])
    if entries:
        names = {key: lenient(entries[0], key, str) for key in ("provider", "model")}
        doc.update_run(**without_nulls(names))


def _usage(entry: JsonObject) -> JsonObject:
    def count(key: str) -> int | None:
        # The protocol's numbers are JavaScript's, in which 900.0 is 900.
        return optional({key: whole_number(entry.get(key))}, key, int)

    return token_usage(
        *(count(f"{side}Tokens") for side in ("input", "output", "total")),
        cache_creation_input_tokens=count("cacheWriteInputTokens"),
        cached_input_tokens=count("cachedInputTokens"),
    )


_RUN_FOLDS = {"RUN_STARTED": _run_started, "RUN_FINISHED": _run_finished, "RUN_ERROR": _run_failed}


# Other events


def _state_snapshot(doc: Doc, event: JsonObject) -> int:
    # Some servers send one after every node; those that change nothing must not slow blame down.
    if equal(doc.state.value, event["snapshot"]):
        doc.mark_bookkeeping()
    else:
        doc.state.set((), event["snapshot"])
    doc.scratch.set(("has_snapshot",), True)
    doc.set_trust("exact")
    return kinds.SNAPSHOT


def _state_delta(doc: Doc, event: JsonObject) -> int:
    apply_patch(doc.state, event["delta"])
    return kinds.PATCH


def _messages_snapshot(doc: Doc, event: JsonObject) -> int:
    # A stream that goes on afterwards opens its message again, wherever that then stands.
    streams.close_all(doc)
    merge_snapshot(doc, event["messages"])
    return kinds.MESSAGE


def _activity_snapshot(doc: Doc, event: JsonObject) -> int:
    message_id = event["messageId"]
    native = {"id": message_id, "role": "activity", "activityType": event["activityType"]}
    native |= {"content": event["content"], **streams.subagent_tag(event)}
    position = position_of(doc, "messages", message_id)
    if position is None:
        append_message(doc, from_protocol(native))
    elif optional(event, "replace", bool) is not False:
        streams.close_text(doc, message_id)
        replace_native(doc, position, native)
    return kinds.EVENT


def _activity_delta(doc: Doc, event: JsonObject) -> int:
    position = position_of(doc, "messages", event["messageId"])
    if position is None or role_of(doc.messages[position]) != "activity":
        return kinds.EVENT
    native = native_of(doc.messages[position])
    content = Editor(Frozen(native.get("content", {})))
    try:
        apply_patch(content, event["patch"])
    except PatchError as error:
        # Not raised, because `patch:I` counts only the patches of the state.
        doc.mark_failed(f"the patch of an activity does not apply: {error}", "patch")
        doc.set_trust("uncertain", f"the patch of an activity at step {doc.step} failed")
        return kinds.ERROR
    changes = {"activityType": event["activityType"], "content": content.value}
    replace_native(doc, position, native | changes)
    return kinds.EVENT


def _encrypted_value(doc: Doc, event: JsonObject) -> int:
    entity, value = event["entityId"], {"encryptedValue": event["encryptedValue"]}
    if event["subtype"] == "tool-call":
        if (call := streams.native_call(doc, entity)) is not None:
            streams.change_call(doc, call | value)
        return kinds.EVENT
    for table in ("messages", "results"):
        if (position := position_of(doc, table, entity)) is not None:
            set_native(doc, position, native_of(doc.messages[position]) | value)
            break
    return kinds.EVENT


def _step_started(doc: Doc, event: JsonObject) -> int:
    doc.scratch.append(("steps",), event["stepName"])
    return kinds.EVENT


def _step_finished(doc: Doc, event: JsonObject) -> int:
    steps = doc.scratch.value["steps"]
    for at in reversed(range(len(steps))):
        if steps[at] == event["stepName"]:
            doc.scratch.delete(("steps", at))
            break
    return kinds.EVENT


def _subagent_started(doc: Doc, event: JsonObject) -> int:
    doc.scratch.set(("subagents", event["subagentRunId"]), event["name"])
    return kinds.EVENT


def _no_change(doc: Doc, event: JsonObject) -> int:
    return kinds.EVENT


def _subagent_error(doc: Doc, event: JsonObject) -> int:
    doc.update_run(last_error=event["message"])
    doc.mark_failed(event["message"])
    return kinds.ERROR


def _custom(doc: Doc, event: JsonObject) -> int:
    if event["name"] == INTERRUPT_EVENT:
        doc.update_run(status="Waiting")
    return kinds.EVENT


_FOLDS: dict[str, Callable[[Doc, JsonObject], int]] = {
    "TEXT_MESSAGE_START": streams.start_text,
    "TEXT_MESSAGE_CONTENT": streams.continue_text,
    "TEXT_MESSAGE_END": streams.end_text,
    "TEXT_MESSAGE_CHUNK": streams.text_chunk,
    "REASONING_START": _no_change,
    "REASONING_END": _no_change,
    "REASONING_MESSAGE_START": streams.start_text,
    "REASONING_MESSAGE_CONTENT": streams.continue_text,
    "REASONING_MESSAGE_END": streams.end_text,
    "REASONING_MESSAGE_CHUNK": streams.text_chunk,
    "REASONING_ENCRYPTED_VALUE": _encrypted_value,
    "TOOL_CALL_START": streams.start_call,
    "TOOL_CALL_ARGS": streams.continue_call,
    "TOOL_CALL_END": streams.end_call,
    "TOOL_CALL_CHUNK": streams.call_chunk,
    "TOOL_CALL_RESULT": streams.call_result,
    "STATE_SNAPSHOT": _state_snapshot,
    "STATE_DELTA": _state_delta,
    "MESSAGES_SNAPSHOT": _messages_snapshot,
    "ACTIVITY_SNAPSHOT": _activity_snapshot,
    "ACTIVITY_DELTA": _activity_delta,
    "STEP_STARTED": _step_started,
    "STEP_FINISHED": _step_finished,
    "SUBAGENT_STARTED": _subagent_started,
    "SUBAGENT_FINISHED": _no_change,
    "SUBAGENT_ERROR": _subagent_error,
    "CUSTOM": _custom,
    "RAW": _no_change,
}
