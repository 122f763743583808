"""Snapshots: where a run's loop stood. Each version that is seen of the file is one step."""

from enum import Enum, auto

from unspool.formats.behest.conversation import DIALECT, unknown_result
from unspool.formats.behest.describing import RUNTIME
from unspool.formats.behest.folding import change_run
from unspool.formats.behest.shapes import LOOP_STATES
from unspool.model import event_fields
from unspool.model.detached import Shared
from unspool.model.event_fields import Check, checked, count, text, text_or_null
from unspool.model.message import Message, ToolCall, content_text
from unspool.model.usage import prompt_tokens
from unspool.replay import kinds
from unspool.replay.doc import Doc
from unspool.replay.fold import Description
from unspool.values.codec import dumps
from unspool.values.fields import lenient, optional, present, required
from unspool.values.preview import one_line
from unspool.values.times import as_time
from unspool.values.types import Json, JsonObject

PARTIAL = "a snapshot holds no events, and of the conversation only the prompt and the last reply"
_REQUEST: dict[str, Check] = {"provider": text, "model": text, "input": text, "metadata": present}
_SNAPSHOT: dict[str, Check] = {
    "run_id": text,
    "session_id": text,
    "status": event_fields.run_status,
    "iteration": count,
    "current_state": event_fields.one_of(*LOOP_STATES),
    "total_usage": event_fields.usage,
    "assistant_msg_id": text_or_null,
    "request": event_fields.object_of(_REQUEST),
    "output_recovery_count": event_fields.count_or_null,
    "timestamp": event_fields.time,
}
_BEFORE_THE_RESULTS = ("ProcessingResponse", "ExecutingTools")


class SnapshotNote(Enum):
    WRITTEN = auto()
    DELETED = auto()


def fold_snapshot(doc: Doc, snapshot: Json, note: SnapshotNote) -> int:
    if note is SnapshotNote.DELETED:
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
        "last_finish": event_fields.finish_reason(snapshot, "last_finish") if finished else None,
        "updated_at": fields["timestamp"],
        "prompt_tokens": prompt_tokens(fields["total_usage"]),
    }
    change_run(doc, changes)
    doc.mark_checkpoint(f"{fields['iteration']}-{fields['current_state']}")
    if doc.index is not None and doc.index.trust_at(doc.step).trust == "uncertain":
        # It lifts the doubt that a damaged version left, though it is never the whole run.
        doc.set_trust("exact")
    doc.set_trust("partial", PARTIAL)
    return kinds.CHECKPOINT


def _reply(snapshot: JsonObject) -> Message | None:
    reply = optional(snapshot, "assistant_message", dict)
    if reply is None:
        return None
    calls = (checked(call, event_fields.TOOL_CALL) for call in required(reply, "tool_calls", list))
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
    for call_id, tool in doc.scratch.value["waiting"].items():
        doc.add_message(unknown_result(call_id, tool))
    doc.scratch.set(("waiting",), {})


def describe_snapshot(snapshot: Json, note: SnapshotNote) -> Description:
    if note is SnapshotNote.DELETED:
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
