"""How a snapshot, an envelope or any other message edits its channel's document."""

from unspool.formats.ahp import conversation, progress, turn_marks, wire
from unspool.formats.ahp.messages import failure_text, rejection_text
from unspool.formats.ahp.reducers import reducer_for
from unspool.formats.ahp.reducers.reduction import Reduction
from unspool.formats.ahp.wire import Note, Version
from unspool.replay import kinds
from unspool.replay.doc import Doc
from unspool.values.fields import lenient, optional, required, without_nulls
from unspool.values.types import JsonObject

# By the action's name without its channel. Any other known action is a patch.
_KINDS = {
    **dict.fromkeys(("delta", "reasoning", "toolCallDelta", "data"), kinds.DELTA),
    **dict.fromkeys(("turnStarted", "responsePart", "inputRequested"), kinds.MESSAGE),
    **dict.fromkeys(("turnComplete", "turnCancelled", "turnResume", "usage"), kinds.EVENT),
    **dict.fromkeys(("toolCallStart", "toolCallConfirmed", "toolCallResultConfirmed"), kinds.EVENT),
    **dict.fromkeys(("toolCallAuthRequired", "toolCallAuthResolved", "input"), kinds.EVENT),
    **dict.fromkeys(("error", "creationFailed"), kinds.ERROR),
    "toolCallReady": kinds.CALL,
    "toolCallComplete": kinds.RESULT,
    "truncated": kinds.RESTORE,
}


def fold_start(doc: Doc, version: Version) -> None:
    """Step 0 of every channel: nothing is known of it yet."""
    memory = {
        "version": version,
        "has_snapshot": False,
        "indexes": {},
        "marked_turn": None,
        "counted": {},
        "busy_chats": progress.no_busy_chats(),
    }
    doc.scratch.set((), memory)
    conversation.close_turn(doc)
    doc.set_trust("partial", "the log has no snapshot of this channel up to here")


def fold(doc: Doc, record: JsonObject, note: Note | None) -> int:
    if note is not None:
        if note.doubt is not None:
            doc.set_trust(*note.doubt)
        if note.is_snapshot:
            return _fold_snapshot(doc, record, note)
        if note.unapplied is not None:
            return kinds.NOTE
        if note.is_stateless and not doc.state.value:
            doc.set_trust("exact")
    if record.get("method") == "action":
        return _fold_envelope(doc, record)
    if record.get("method") == "channel/frame":
        doc.set_trust("partial", f"the logger redacted the frame at step {doc.step}")
    if record.get("error") is not None:
        doc.mark_failed(failure_text(note and note.method, record["error"]))
        return kinds.ERROR
    is_call = wire.expects_answer(record) or wire.is_response(record)
    is_call |= record.get("method") == "dispatchAction"
    return kinds.REQUEST if is_call else kinds.EVENT


def _fold_envelope(doc: Doc, record: JsonObject) -> int:
    envelope = record["params"]
    action = envelope["action"]
    if envelope.get("rejectionReason") is not None:
        doc.mark_failed(rejection_text(envelope))
        return kinds.NOTE
    edit = Reduction(doc, action, record)
    reducer = reducer_for(action["type"], edit)
    if reducer is None:
        return kinds.UNKNOWN
    reducer(edit)
    _note_cut(doc, record)
    kind = _KINDS.get(action["type"].partition("/")[2], kinds.PATCH)
    if kind != kinds.DELTA or not doc.scratch.value["has_snapshot"]:
        progress.update_status(doc)
    # An empty part only opens the stream of deltas that fills it.
    opens_stream = kind == kinds.MESSAGE and lenient(action.get("part"), "content", str) == ""
    return kinds.DELTA if opens_stream else kind


def _fold_snapshot(doc: Doc, record: JsonObject, note: Note) -> int:
    state = required(wire.snapshot_of(record), "state", dict)
    turns, active = optional(state, "turns", list) or [], optional(state, "activeTurn", dict)
    doc.state.set((), state)
    doc.scratch.set(("has_snapshot",), True)
    doc.scratch.set(("indexes",), {})
    if note.version is not None:
        doc.scratch.set(("version",), note.version)
    turn_marks.mark_snapshot(doc, turns, conversation.show_snapshot(doc, turns, active), active)
    doc.update_run(**without_nulls({"session_id": note.session, "provider": note.provider}))
    progress.note_snapshot(doc, turns, active, note.copied_turns)
    progress.update_status(doc)
    doc.set_trust("exact")
    _note_cut(doc, record)
    return kinds.SNAPSHOT


def _note_cut(doc: Doc, record: JsonObject) -> None:
    if wire.is_cut(record):
        doc.set_trust("partial", f"the logger cut long text in the record at step {doc.step}")
