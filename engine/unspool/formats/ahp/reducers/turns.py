"""Actions that start, stream, end, resume, rewind and page in turns."""

from functools import partial

from unspool.errors import BadRecord
from unspool.formats.ahp import conversation, progress, turn_marks, versions
from unspool.formats.ahp.messages import error_of
from unspool.formats.ahp.reducers import active_turn, pending_messages, tool_calls
from unspool.formats.ahp.reducers.active_turn import ACTIVE, is_for_active_turn
from unspool.formats.ahp.reducers.reduction import (
    ACTIVITY_BITS,
    FAILED,
    READ,
    Reducer,
    Reduction,
    iso_time,
    milliseconds_of,
)
from unspool.formats.ahp.wire import PARTS, objects_in
from unspool.values.fields import lenient, optional, required, without_nulls
from unspool.values.preview import preview
from unspool.values.types import JsonObject

TURNS = ("turns",)


def _start(edit: Reduction) -> None:
    action = edit.action
    turn = {"id": edit.text("turnId"), "startedAt": optional(action, "startedAt", str)}
    turn |= pending_messages.message_member(action)
    active_turn.set_active_turn(edit, without_nulls(turn) | {"responseParts": []})
    turn_marks.begin(edit.doc, edit.text("turnId"))
    progress.note_model(edit.doc, edit.state.get(ACTIVE))
    active_turn.refresh(edit)
    edit.change_status(READ)
    _stamp(edit, turn["startedAt"])
    if (queued := optional(action, "queuedMessageId", str)) is not None:
        pending_messages.take(edit, queued)


def _stamp(edit: Reduction, time: str | None) -> None:
    """From 0.9 on, `modifiedAt` comes from the turn's own times."""
    edit.touch()
    if edit.version >= versions.NO_CLOCK and time is not None:
        edit.put(edit.header("modifiedAt"), time)


def _add_response_part(edit: Reduction) -> None:
    part = required(edit.action, "part", dict)
    is_ignored = part.get("kind") == "error" and edit.version >= versions.NO_CLOCK
    if is_for_active_turn(edit) and not is_ignored:
        active_turn.add_part(edit, part)


def _stream(kind: str, edit: Reduction) -> None:
    part_id, text = edit.text("partId"), edit.text("content")
    if not is_for_active_turn(edit):
        return
    for at in active_turn.parts_named(edit, part_id):
        found = edit.items(PARTS)[at].get("kind")
        if found == kind:
            edit.state.append_text((*PARTS, at, "content"), text)
            conversation.show_text(edit.doc, at, kind, text)
            if kind == "reasoning" and edit.version >= versions.STEERING_IN_QUEUE:
                times = {key: edit.action.get(key) for key in ("startedAt", "duration")}
                edit.merge((*PARTS, at), without_nulls(times))
        if found != "inputRequest":
            return
    if active_turn.lacks_its_start(edit):
        active_turn.add_part(edit, {"kind": kind, "id": part_id, "content": text})


def _set_usage(edit: Reduction) -> None:
    usage = required(edit.action, "usage", dict)
    if is_for_active_turn(edit):
        edit.put((*ACTIVE, "usage"), usage)
        progress.count_usage(edit.doc, edit.state.get(ACTIVE), is_report=True)
        progress.note_model(edit.doc, edit.state.get(ACTIVE))


def _end(outcome: str, edit: Reduction) -> None:
    action, doc = edit.action, edit.doc
    duration = optional(action, "duration", float)
    part = optional(action, "part", dict) if outcome == "error" else None
    error = required(action, "error", dict) if outcome == "error" and part is None else None
    if not is_for_active_turn(edit):
        return
    was_cut_short = tool_calls.skip_unfinished(edit)
    if part is not None:
        edit.append(PARTS, part)
    duration = None if duration is None else max(duration, 0)
    ending = without_nulls({"duration": duration, "state": outcome, "error": error})
    turn = edit.state.share(ACTIVE) | ending
    edit.append(TURNS, turn)
    edit.put(ACTIVE, None)
    edit.put(("inputRequests",), None)
    if was_cut_short or outcome == "error":
        conversation.show_latest_turn(doc, turn)
    conversation.close_turn(doc)
    turn_marks.end(doc, turn["id"])
    progress.note_outcome(doc, turn)
    active_turn.refresh(edit)
    if outcome == "error":
        edit.change_status(ACTIVITY_BITS, FAILED)
        doc.mark_failed(error_of(turn) or "the turn failed")
    _stamp(edit, _end_time(turn) if edit.version >= versions.NO_CLOCK else None)


def _end_time(turn: JsonObject) -> str | None:
    started, duration = milliseconds_of(lenient(turn, "startedAt", str)), turn.get("duration", 0)
    try:
        return None if started is None else iso_time(started + int(duration))
    except (OverflowError, ValueError):
        cause = f"'startedAt' plus a 'duration' of {preview(duration, 40)} is not a time"
        raise BadRecord(cause) from None


def _resume(edit: Reduction) -> None:
    turn_id, turns = edit.text("turnId"), edit.items(TURNS)
    if edit.state.get(ACTIVE) is not None or not turns or turns[-1].get("id") != turn_id:
        return
    last_part = lenient(turns[-1], "responseParts", list) or [{}]
    is_resumable = last_part[-1].get("kind") == "error" and last_part[-1].get("resumable") is True
    if turns[-1].get("state") != "error" or not is_resumable:
        return
    path = (*TURNS, len(turns) - 1)
    turn = edit.state.share(path)
    edit.remove_at(path)
    conversation.reopen_turns(edit.doc, [turn])
    ending = ("duration", "state", "error")
    if turn.get("startedAt") is None and (modified := edit.state.get(("modifiedAt",))):
        turn = {**turn, "startedAt": modified}
    active_turn.set_active_turn(edit, {key: turn[key] for key in turn if key not in ending})
    turn_marks.begin(edit.doc, turn_id)
    active_turn.refresh(edit)
    edit.change_status(READ)


def _truncate(edit: Reduction) -> None:
    turn_id, kept = optional(edit.action, "turnId", str), 0
    if turn_id is None:
        edit.put(("turnsNextCursor",), None)
    elif found := edit.find(TURNS, "id", turn_id):
        kept = int(found[-1]) + 1
    else:
        return
    conversation.reopen_turns(edit.doc, edit.items(TURNS)[kept:])
    conversation.show_latest_turn(edit.doc, None)
    for at in reversed(range(kept, len(edit.items(TURNS)))):
        edit.remove_at((*TURNS, at))
    edit.merge((), {"turns": edit.state.get(TURNS, []), "activeTurn": None, "inputRequests": None})
    turn_marks.rewind(edit.doc, turn_id)
    active_turn.refresh(edit)
    edit.touch()


def _load(edit: Reduction) -> None:
    required(edit.action, "turns", list)
    loaded = objects_in(edit.action, "turns")
    older = [turn for turn in loaded if not edit.find(TURNS, "id", required(turn, "id", str))]
    if older:
        edit.put(TURNS, [*older, *(edit.state.share(TURNS) if edit.items(TURNS) else ())])
        turn_marks.mark_earlier(edit.doc, older, conversation.show_older_turns(edit.doc, older))
        for turn in older:
            progress.count_usage(edit.doc, turn, is_copy=progress.is_fork(edit.state.value))
    edit.put(("turnsNextCursor",), edit.action.get("turnsNextCursor"))


REDUCERS: dict[str, Reducer] = {
    "turnStarted": _start,
    "responsePart": _add_response_part,
    "delta": partial(_stream, "markdown"),
    "reasoning": partial(_stream, "reasoning"),
    "usage": _set_usage,
    "turnComplete": partial(_end, "complete"),
    "turnCancelled": partial(_end, "cancelled"),
    "error": partial(_end, "error"),
    "turnResume": _resume,
    "truncated": _truncate,
    "turnsLoaded": _load,
}
