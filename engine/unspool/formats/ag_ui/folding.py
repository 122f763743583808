"""What each type of event does to the document."""

from collections.abc import Callable
from typing import Any

from unspool.errors import PatchError
from unspool.formats.ag_ui import calls, chunks, conversation, events, runs, texts
from unspool.formats.ag_ui.messages import from_protocol, native_of
from unspool.replay import kinds
from unspool.replay.doc import Doc
from unspool.values.editor import Editor, Frozen
from unspool.values.equality import equal
from unspool.values.fields import optional
from unspool.values.rfc6902 import apply_patch
from unspool.values.types import JsonObject

INTERRUPT_EVENT = "on_interrupt"
_TABLES = (*conversation.TABLES, *runs.STREAM_TABLES, "texts", "arguments", "subagents")
_RUN_FOLDS = {"RUN_STARTED": runs.start, "RUN_FINISHED": runs.finish, "RUN_ERROR": runs.fail}


def start_thread(doc: Doc) -> None:
    doc.scratch.set((), {"steps": [], **{table: {} for table in _TABLES}})


def fold_event(doc: Doc, event: JsonObject, note: Any) -> int:
    name = events.checked_type(event)
    if name in _FOLDS:
        if doc.scratch.value["chunking"] or name.endswith("_CHUNK"):
            event = chunks.attributed(doc, name, event)
            chunks.track(doc, name, event)
        return _FOLDS[name](doc, event)
    if name in _RUN_FOLDS:
        return _RUN_FOLDS[name](doc, event, note)
    return kinds.UNKNOWN


def _state_snapshot(doc: Doc, event: JsonObject) -> int:
    # Some servers send one after every node; those that change nothing must not slow blame down.
    if not equal(doc.state.value, event["snapshot"]):
        doc.state.set((), event["snapshot"])
    doc.scratch.set(("has_snapshot",), True)
    doc.set_trust("exact")
    return kinds.SNAPSHOT


def _state_delta(doc: Doc, event: JsonObject) -> int:
    apply_patch(doc.state, event["delta"])
    return kinds.PATCH


def _messages_snapshot(doc: Doc, event: JsonObject) -> int:
    # A stream that goes on afterwards opens its message again, wherever that then stands.
    texts.close_all(doc)
    calls.close_all(doc)
    conversation.merge_snapshot(doc, event["messages"])
    return kinds.MESSAGE


def _activity_snapshot(doc: Doc, event: JsonObject) -> int:
    message_id = event["messageId"]
    native = {"id": message_id, "role": "activity", "activityType": event["activityType"]}
    native |= {"content": event["content"], **calls.subagent_tag(event)}
    position = conversation.position_of(doc, "messages", message_id)
    if position is None:
        conversation.append(doc, from_protocol(native))
    elif optional(event, "replace", bool) is not False:
        texts.close(doc, message_id)
        conversation.replace(doc, position, native)
    return kinds.EVENT


def _activity_delta(doc: Doc, event: JsonObject) -> int:
    position = conversation.position_of(doc, "messages", event["messageId"])
    if position is None or conversation.role_of(doc.messages[position]) != "activity":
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
    conversation.replace(doc, position, native | changes)
    return kinds.EVENT


def _encrypted_value(doc: Doc, event: JsonObject) -> int:
    entity, value = event["entityId"], {"encryptedValue": event["encryptedValue"]}
    if event["subtype"] == "tool-call":
        if (call := calls.native_call(doc, entity)) is not None:
            calls.change_call(doc, call | value)
        return kinds.EVENT
    for table in ("messages", "results"):
        if (position := conversation.position_of(doc, table, entity)) is not None:
            conversation.relabel(doc, position, native_of(doc.messages[position]) | value)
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


def _marker(doc: Doc, event: JsonObject) -> int:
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
    "TEXT_MESSAGE_START": texts.start,
    "TEXT_MESSAGE_CONTENT": texts.content,
    "TEXT_MESSAGE_END": texts.end,
    "TEXT_MESSAGE_CHUNK": texts.chunk,
    "REASONING_START": _marker,
    "REASONING_END": _marker,
    "REASONING_MESSAGE_START": texts.start,
    "REASONING_MESSAGE_CONTENT": texts.content,
    "REASONING_MESSAGE_END": texts.end,
    "REASONING_MESSAGE_CHUNK": texts.chunk,
    "REASONING_ENCRYPTED_VALUE": _encrypted_value,
    "TOOL_CALL_START": calls.start,
    "TOOL_CALL_ARGS": calls.arguments,
    "TOOL_CALL_END": calls.end,
    "TOOL_CALL_CHUNK": calls.chunk,
    "TOOL_CALL_RESULT": calls.result,
    "STATE_SNAPSHOT": _state_snapshot,
    "STATE_DELTA": _state_delta,
    "MESSAGES_SNAPSHOT": _messages_snapshot,
    "ACTIVITY_SNAPSHOT": _activity_snapshot,
    "ACTIVITY_DELTA": _activity_delta,
    "STEP_STARTED": _step_started,
    "STEP_FINISHED": _step_finished,
    "SUBAGENT_STARTED": _subagent_started,
    "SUBAGENT_FINISHED": _marker,
    "SUBAGENT_ERROR": _subagent_error,
    "CUSTOM": _custom,
    "RAW": _marker,
}
