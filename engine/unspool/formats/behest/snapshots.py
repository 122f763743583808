"""Snapshots, which record where a run's loop stood. Each version seen of the file is one step."""

import re
from enum import Enum, auto

from unspool.adapter import Description, Doc, Message, ToolCall, kinds
from unspool.formats.behest.events import DIALECT, RUNTIME, change_run, unknown_result
from unspool.model import behest
from unspool.model.detached import Shared
from unspool.model.message import content_text
from unspool.model.usage import prompt_tokens
from unspool.values.codec import dumps
from unspool.values.fields import lenient, optional, present, required
from unspool.values.preview import one_line
from unspool.values.schema import Schema, checked, nullable, object_of, one_of, text
from unspool.values.times import as_time
from unspool.values.types import Json, JsonObject

# The states of the run loop, each in words.
LOOP_STATES = {
    "CheckingPolicy": "checking its limits",
    "BuildingContext": "building the context",
    "Compacting": "compacting the context",
    "CallingModel": "calling the model",
    "ProcessingResponse": "reading the reply",
    "ExecutingTools": "about to run tools",
    "Persisting": "saving the tool results",
}
_SNAPSHOT_START = re.compile(
    rb'\s*\{\s*"run_id":[^{}]*"current_state":\s*"(%b)"' % "|".join(LOOP_STATES).encode()
)
PARTIAL = "a snapshot holds no events, and of the conversation only the prompt and the last reply"
_REQUEST: Schema = {"provider": text, "model": text, "input": text, "metadata": present}
_SNAPSHOT: Schema = {
    "run_id": text,
    "session_id": text,
    "status": behest.run_status,
    "iteration": behest.count,
    "current_state": one_of(*LOOP_STATES),
    "total_usage": behest.usage,
    "assistant_msg_id": nullable(text),
    "request": object_of(_REQUEST),
    "output_recovery_count": nullable(behest.count),
    "timestamp": behest.time,
}
_BEFORE_THE_RESULTS = ("ProcessingResponse", "ExecutingTools")


class SnapshotHint(Enum):
    """Marks a step as a snapshot's, and says what happened to the file."""

    WRITTEN = auto()
    DELETED = auto()


def is_snapshot(record: Json) -> bool:
    known_state = lenient(record, "current_state", str) in LOOP_STATES
    return known_state and "run_id" in record and ("request" in record or "total_usage" in record)


def starts_a_snapshot(head: bytes) -> bool:
    """Whether a file starts like a snapshot: for one that was cut short and does not parse."""
    return _SNAPSHOT_START.match(head) is not None and b'"total_usage"' in head


def fold_snapshot(doc: Doc, snapshot: Json, hint: SnapshotHint) -> int:
    if hint is SnapshotHint.DELETED:
        change_run(doc, {"status": "Unknown"})
        doc.end_turn()
        return kinds.EVENT
    fields = checked(snapshot, _SNAPSHOT)
    finished = snapshot.get("last_finish") is not None
    _extend_conversation(doc, fields, _reply(snapshot))
    if fields["iteration"] != doc.run.iteration:
        doc.begin_turn(str(fields["iteration"]))
    changes = {key: fields[key] for key in ("session_id", "status", "iteration", "total_usage")}
    changes |= {key: fields["request"][key] for key in ("provider", "model", "metadata")}
    changes |= {
        "last_finish": behest.finish_reason(snapshot, "last_finish") if finished else None,
        "updated_at": fields["timestamp"],
        "prompt_tokens": prompt_tokens(fields["total_usage"]),
    }
    change_run(doc, changes)
    doc.mark_checkpoint(f"{fields['iteration']}-{fields['current_state']}")
    if doc.trust is not None and doc.trust[0] == "uncertain":
        # Only `exact` lifts the doubt that a damaged version left; `partial` then replaces it.
        doc.set_trust("exact")
    doc.set_trust("partial", PARTIAL)
    return kinds.CHECKPOINT


def _reply(snapshot: JsonObject) -> Message | None:
    reply = optional(snapshot, "assistant_message", dict)
    if reply is None:
        return None
    calls = (checked(call, behest.TOOL_CALL) for call in required(reply, "tool_calls", list))
    return Message(
        "assistant",
        "\n".join(map(_part_text, required(reply, "content", list))),
        [ToolCall(call["id"], call["name"], Shared(call["arguments"])) for call in calls],
        id=snapshot.get("assistant_msg_id"),
        dialect=DIALECT,
        native=Shared(reply),
    )


def _part_text(part: Json) -> str:
    is_json = lenient(part, "type", str) == "json"
    return dumps(present(part, "value")) if is_json else content_text([part])


def _extend_conversation(doc: Doc, fields: JsonObject, reply: Message | None) -> None:
    if doc.message_count == 0:
        doc.add_message(Message("user", fields["request"]["input"], dialect=DIALECT))
    latest = doc.scratch.get(("latest_reply",))
    if reply is not None and (latest is None or doc.messages[latest] != reply):
        _answer_waiting_calls(doc)
        doc.scratch.set(("latest_reply",), doc.message_count)
        doc.add_message(reply)
        doc.scratch.set(("waiting",), {call.id: call.name for call in reply.tool_calls})
    if fields["current_state"] not in _BEFORE_THE_RESULTS:
        _answer_waiting_calls(doc)


def _answer_waiting_calls(doc: Doc) -> None:
    """Add a placeholder result for each open call, since snapshots hold no results."""
    for call_id, tool in doc.scratch.value["waiting"].items():
        doc.add_message(unknown_result(call_id, tool))
    doc.scratch.set(("waiting",), {})


def describe_snapshot(snapshot: Json, hint: SnapshotHint) -> Description:
    if hint is SnapshotHint.DELETED:
        summary = "snapshot deleted: behest does so when a run ends, in success or failure"
        return Description(summary, actor=RUNTIME)
    fields, reply = checked(snapshot, _SNAPSHOT), _reply(snapshot)
    stage = fields["current_state"]
    summary = f"iteration {fields['iteration']}, {LOOP_STATES[stage]}"
    pending = reply is not None and stage in _BEFORE_THE_RESULTS
    return Description(
        one_line(f"{summary}: {reply.summary()}") if reply and pending else summary,
        as_time(fields["timestamp"]),
        RUNTIME,
        [call.name for call in reply.tool_calls] if reply and pending else (),
        content=[fields["request"]["input"], *(reply.searchable() if reply else ())],
        details={"loop state": stage, "prompt": fields["request"]["input"]},
    )
