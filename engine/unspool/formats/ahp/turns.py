"""Reducers for a chat's turns: their parts, tool calls, questions and pending messages."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from unspool.errors import BadRecord
from unspool.formats.ahp import conversation, protocol
from unspool.formats.ahp.messages import call_in, error_of, is_finished, is_open_question
from unspool.formats.ahp.protocol import (
    ACTIVITY_BITS,
    FAILED,
    IDLE,
    IN_PROGRESS,
    INPUT_NEEDED,
    PARTS,
    READ,
    objects_in,
)
from unspool.formats.ahp.reduction import Reducer, Reduction, iso_time, milliseconds_of
from unspool.values.fields import lenient, optional, required, without_nulls
from unspool.values.preview import preview
from unspool.values.types import Json, JsonObject, KeyPath

_ACTIVE = ("activeTurn",)


def _is_for_active_turn(edit: Reduction) -> bool:
    turn_id, state = edit.text("turnId"), edit.state.value
    turn = state.get("activeTurn")
    if turn is not None:
        return required(turn, "id", str) == turn_id
    if "turns" in state or edit.doc.scratch.value["has_snapshot"]:
        return False
    # The log begins inside this turn. The part of it that is there is still worth seeing.
    _set_active_turn(edit, {"id": turn_id, "responseParts": []})
    return True


def _lacks_its_start(edit: Reduction) -> bool:
    """Whether the log begins inside the active turn."""
    has_snapshot = edit.doc.scratch.value["has_snapshot"]
    return not has_snapshot and edit.doc.scratch.value["open_turn"] is None


def _set_active_turn(edit: Reduction, turn: JsonObject) -> None:
    edit.put(_ACTIVE, turn)
    conversation.show_latest_turn(edit.doc, turn)


def _parts_named(edit: Reduction, name: str) -> Sequence[int]:
    """The positions of the active turn's parts that have this part, call or request id."""
    return edit.positions(PARTS, _name_of, name)


def _name_of(part: Json) -> str | None:
    kind = lenient(part, "kind", str)
    if kind == "toolCall":
        return lenient(part.get("toolCall"), "toolCallId", str)
    return lenient(part.get("request") if kind == "inputRequest" else part, "id", str)


def _add_part(edit: Reduction, part: JsonObject) -> None:
    edit.append(PARTS, part)
    conversation.show_part(edit.doc, len(edit.items(PARTS)) - 1)


def _update_activity(edit: Reduction) -> None:
    state = edit.state.value
    if state.get("inputRequests") or edit.doc.scratch.value["waiting"]:
        activity = INPUT_NEEDED
    else:
        activity = IDLE if state.get("activeTurn") is None else IN_PROGRESS
    edit.change_status(ACTIVITY_BITS, activity)


# Starting, streaming, ending, resuming, rewinding and paging in turns

_TURNS = ("turns",)


def _start_turn(edit: Reduction) -> None:
    action = edit.action
    turn = {"id": edit.text("turnId"), "startedAt": optional(action, "startedAt", str)}
    turn |= _message_member(action)
    _set_active_turn(edit, without_nulls(turn) | {"responseParts": []})
    conversation.mark_turn_start(edit.doc, edit.text("turnId"))
    conversation.update_model(edit.doc, edit.state.get(_ACTIVE))
    _update_activity(edit)
    edit.change_status(READ)
    _set_modified_at(edit, turn["startedAt"])
    if (queued := optional(action, "queuedMessageId", str)) is not None:
        _take_pending(edit, queued)


def _set_modified_at(edit: Reduction, time: str | None) -> None:
    """Set `modifiedAt`: to the line's time, and from 0.9 on to `time`, which is the turn's."""
    edit.touch()
    if edit.version >= protocol.NO_CLOCK and time is not None:
        edit.put(edit.header("modifiedAt"), time)


def _add_response_part(edit: Reduction) -> None:
    part = required(edit.action, "part", dict)
    is_ignored = part.get("kind") == "error" and edit.version >= protocol.NO_CLOCK
    if _is_for_active_turn(edit) and not is_ignored:
        _add_part(edit, part)


def _stream_text(kind: str, edit: Reduction) -> None:
    part_id, text = edit.text("partId"), edit.text("content")
    if not _is_for_active_turn(edit):
        return
    for at in _parts_named(edit, part_id):
        part = edit.items(PARTS)[at]
        found = part.get("kind")
        if found == kind:
            edit.append_text(part, (*PARTS, at, "content"), text)
            conversation.show_text(edit.doc, at, kind, text)
            if kind == "reasoning" and edit.version >= protocol.STEERING_IN_QUEUE:
                times = {key: edit.action.get(key) for key in ("startedAt", "duration")}
                edit.merge((*PARTS, at), without_nulls(times))
        if found != "inputRequest":
            return
    if _lacks_its_start(edit):
        _add_part(edit, {"kind": kind, "id": part_id, "content": text})


def _set_usage(edit: Reduction) -> None:
    usage = required(edit.action, "usage", dict)
    if _is_for_active_turn(edit):
        edit.put((*_ACTIVE, "usage"), usage)
        conversation.count_usage(edit.doc, edit.state.get(_ACTIVE), is_report=True)
        conversation.update_model(edit.doc, edit.state.get(_ACTIVE))


def _end_turn(outcome: str, edit: Reduction) -> None:
    action, doc = edit.action, edit.doc
    duration = optional(action, "duration", float)
    part = optional(action, "part", dict) if outcome == "error" else None
    error = required(action, "error", dict) if outcome == "error" and part is None else None
    if not _is_for_active_turn(edit):
        return
    was_cut_short = _skip_unfinished_calls(edit)
    if part is not None:
        edit.append(PARTS, part)
    duration = None if duration is None else max(duration, 0)
    ending = without_nulls({"duration": duration, "state": outcome, "error": error})
    turn = edit.state.share(_ACTIVE) | ending
    edit.append(_TURNS, turn)
    edit.put(_ACTIVE, None)
    edit.put(("inputRequests",), None)
    if was_cut_short or outcome == "error":
        conversation.show_latest_turn(doc, turn)
    conversation.close_turn(doc)
    conversation.mark_turn_end(doc, turn["id"])
    conversation.update_outcome(doc, turn)
    _update_activity(edit)
    if outcome == "error":
        edit.change_status(ACTIVITY_BITS, FAILED)
        doc.mark_failed(error_of(turn) or "the turn failed")
    _set_modified_at(edit, _end_time(turn) if edit.version >= protocol.NO_CLOCK else None)


def _end_time(turn: JsonObject) -> str | None:
    started = milliseconds_of(lenient(turn, "startedAt", str))
    duration = lenient(turn, "duration", float) or 0
    try:
        return None if started is None else iso_time(started + int(duration))
    except (OverflowError, ValueError):
        cause = f"'startedAt' plus a 'duration' of {preview(duration, 40)} is not a time"
        raise BadRecord(cause) from None


def _resume_turn(edit: Reduction) -> None:
    turn_id, turns = edit.text("turnId"), edit.items(_TURNS)
    if edit.state.get(_ACTIVE) is not None or not turns or lenient(turns[-1], "id", str) != turn_id:
        return
    last_part = (lenient(turns[-1], "responseParts", list) or [None])[-1]
    is_resumable = lenient(last_part, "kind", str) == "error" and last_part.get("resumable") is True
    if turns[-1].get("state") != "error" or not is_resumable:
        return
    path = (*_TURNS, len(turns) - 1)
    turn = edit.state.share(path)
    edit.remove_at(path)
    conversation.reopen_turns(edit.doc, [turn])
    ending = ("duration", "state", "error")
    if turn.get("startedAt") is None and (modified := edit.state.get(("modifiedAt",))):
        turn = {**turn, "startedAt": modified}
    _set_active_turn(edit, {key: turn[key] for key in turn if key not in ending})
    conversation.mark_turn_start(edit.doc, turn_id)
    _update_activity(edit)
    edit.change_status(READ)


def _truncate(edit: Reduction) -> None:
    turn_id, kept = optional(edit.action, "turnId", str), 0
    if turn_id is None:
        edit.put(("turnsNextCursor",), None)
    elif found := edit.find(_TURNS, "id", turn_id):
        kept = int(found[-1]) + 1
    else:
        return
    conversation.reopen_turns(edit.doc, edit.items(_TURNS)[kept:])
    conversation.show_latest_turn(edit.doc, None)
    for at in reversed(range(kept, len(edit.items(_TURNS)))):
        edit.remove_at((*_TURNS, at))
    edit.merge((), {"turns": edit.state.get(_TURNS, []), "activeTurn": None, "inputRequests": None})
    conversation.mark_rewind(edit.doc, turn_id)
    _update_activity(edit)
    edit.touch()


def _load_turns(edit: Reduction) -> None:
    required(edit.action, "turns", list)
    loaded = objects_in(edit.action, "turns")
    older = [turn for turn in loaded if not edit.find(_TURNS, "id", required(turn, "id", str))]
    if older:
        edit.put(_TURNS, [*older, *(edit.state.share(_TURNS) if edit.items(_TURNS) else ())])
        conversation.mark_earlier_turns(
            edit.doc, older, conversation.show_older_turns(edit.doc, older)
        )
        for turn in older:
            conversation.count_usage(edit.doc, turn, is_copy=conversation.is_fork(edit.state.value))
    edit.put(("turnsNextCursor",), edit.action.get("turnsNextCursor"))


_TURN_REDUCERS: dict[str, Reducer] = {
    "turnStarted": _start_turn,
    "responsePart": _add_response_part,
    "delta": partial(_stream_text, "markdown"),
    "reasoning": partial(_stream_text, "reasoning"),
    "usage": _set_usage,
    "turnComplete": partial(_end_turn, "complete"),
    "turnCancelled": partial(_end_turn, "cancelled"),
    "error": partial(_end_turn, "error"),
    "turnResume": _resume_turn,
    "truncated": _truncate,
    "turnsLoaded": _load_turns,
}


# Tool calls. A transition returns the fields that the call has next, besides those in `_BASE`.

_BASE = (
    "toolCallId",
    "toolName",
    "displayName",
    "intention",
    "contributor",
    "toolClientId",
    "_meta",
)
_INPUT = ("invocationMessage", "toolInput")
_DECIDED = (*_INPUT, "confirmed", "selectedOption")
_CONFIRMATION = ("confirmationTitle", "riskAssessment", "edits", "editable", "options")
_RESULT = ("success", "pastTenseMessage", "content", "structuredContent", "resultMetadata", "error")

# From a call to its next fields; None leaves the call as it is.
Transition = Callable[[Reduction, JsonObject], JsonObject | None]


def _pick(source: JsonObject, keys: Iterable[str]) -> JsonObject:
    return {key: source[key] for key in keys if source.get(key) is not None}


def _calls(edit: Reduction) -> Iterator[tuple[int, KeyPath, JsonObject]]:
    call_id = edit.text("toolCallId")
    if _is_for_active_turn(edit):
        for at in _parts_named(edit, call_id):
            if edit.items(PARTS)[at].get("kind") == "toolCall":
                path = (*PARTS, at, "toolCall")
                yield at, path, edit.state.get(path)


def _start_call(edit: Reduction) -> None:
    edit.text("toolCallId")
    edit.text("toolName")
    if _is_for_active_turn(edit):
        call = {"status": "streaming", **_pick(edit.action, _BASE)}
        _add_part(edit, {"kind": "toolCall", "toolCall": call})


def _stream_input(edit: Reduction) -> None:
    text = optional(edit.action, "content", str)
    for _, path, call in _calls(edit):
        if call.get("status") != "streaming":
            continue
        if text is not None and call.get("partialInput") is None:
            edit.put((*path, "partialInput"), text)
        elif text is not None:
            edit.state.append_text((*path, "partialInput"), text)
        edit.merge(path, _pick(edit.action, ("invocationMessage", "_meta")))


def _change_content(edit: Reduction) -> None:
    content = required(edit.action, "content", list)
    for _, path, call in _calls(edit):
        if call.get("status") == "running":
            edit.merge(path, {"content": content, **_pick(edit.action, ("_meta",))})


def _apply_transition(
    transition: Transition, edit: Reduction, needs: tuple[str, type] | None = None
) -> None:
    if needs is not None:
        required(edit.action, *needs)
    for at, path, call in _calls(edit):
        if (following := transition(edit, call)) is not None:
            edit.rebuild(path, _pick(call, _BASE) | _pick(edit.action, ("_meta",)) | following)
            conversation.show_part(edit.doc, at)
    _update_activity(edit)


def _ready(edit: Reduction, call: JsonObject) -> JsonObject | None:
    action, status = edit.action, call.get("status")
    if status not in ("streaming", "running", "pending-confirmation"):
        return None
    forgets = status == "running" and edit.version <= protocol.SINGLE_DIRECTORY
    following = {} if status == "streaming" or forgets else _pick(call, ("toolInput",))
    following |= _pick(action, (*_INPUT, "intention"))
    if _may_take_over(call, action):
        following["contributor"] = action["contributor"]
    if action.get("confirmed"):
        return following | {"status": "running", "confirmed": action["confirmed"]}
    earlier = _pick(call, _CONFIRMATION) if status == "pending-confirmation" else {}
    return following | earlier | _pick(action, _CONFIRMATION) | {"status": "pending-confirmation"}


def _may_take_over(call: JsonObject, action: JsonObject) -> bool:
    """Whether the action may change the call's contributor: not to, from or between clients."""

    def client_of(holder: JsonObject) -> list[str | None]:
        contributor = holder.get("contributor")
        is_client = lenient(contributor, "kind", str) == "client"
        return [lenient(contributor, "clientId", str)] if is_client else []

    return action.get("contributor") is not None and client_of(call) == client_of(action)


def _confirm(edit: Reduction, call: JsonObject) -> JsonObject | None:
    action = edit.action
    if call.get("status") != "pending-confirmation":
        return None
    chosen = action.get("selectedOptionId")
    options = (each for each in objects_in(call, "options") if chosen and each.get("id") == chosen)
    following = _pick(call, _INPUT) | {"selectedOption": next(options, None)}
    if not action["approved"]:
        why = _pick(action, ("reason", "reasonMessage", "userSuggestion"))
        return following | why | {"status": "cancelled"}
    if action.get("editedToolInput") is not None and type(call.get("toolInput")) is str:
        following["toolInput"] = action["editedToolInput"]
    return following | {"status": "running", "confirmed": action.get("confirmed")}


def _complete_call(edit: Reduction, call: JsonObject) -> JsonObject | None:
    status, result = call.get("status"), without_nulls(edit.action["result"])
    if status == "auth-required" and not result.get("success"):
        return _pick(call, (*_DECIDED, "content")) | {"status": "completed"} | result
    if status == "running":
        following = _pick(call, _DECIDED)
    elif status == "pending-confirmation":
        following = _pick(call, _INPUT) | {"confirmed": "not-needed"}
    else:
        return None
    asks = edit.action.get("requiresResultConfirmation")
    return following | {"status": "pending-result-confirmation" if asks else "completed"} | result


def _confirm_result(edit: Reduction, call: JsonObject) -> JsonObject | None:
    if call.get("status") != "pending-result-confirmation":
        return None
    if edit.action["approved"]:
        return _pick(call, (*_DECIDED, *_RESULT)) | {"status": "completed"}
    refused = {"status": "cancelled", "reason": "result-denied"}
    return _pick(call, (*_INPUT, "selectedOption")) | refused


def _require_auth(edit: Reduction, call: JsonObject) -> JsonObject | None:
    if call.get("status") != "running" or lenient(call.get("contributor"), "kind", str) != "mcp":
        return None
    waiting = {"status": "auth-required", "auth": edit.action["auth"]}
    return _pick(call, (*_DECIDED, "content")) | waiting


def _resolve_auth(edit: Reduction, call: JsonObject) -> JsonObject | None:
    if call.get("status") != "auth-required":
        return None
    return _pick(call, (*_DECIDED, "content")) | {"status": "running"}


def _skip_unfinished_calls(edit: Reduction) -> bool:
    """Cancel the calls that an ending turn leaves open. Returns whether there were any."""
    calls = enumerate(map(call_in, edit.items(PARTS)))
    unfinished = [(at, call) for at, call in calls if call and not is_finished(call)]
    for at, call in unfinished:
        kept = _pick(call, _INPUT)
        if call.get("status") == "streaming":
            kept = {"invocationMessage": kept.get("invocationMessage", "")}
        skipped = {"status": "cancelled", "reason": "skipped"}
        edit.rebuild((*PARTS, at, "toolCall"), _pick(call, _BASE) | kept | skipped)
    return bool(unfinished)


_CALL_REDUCERS: dict[str, Reducer] = {
    "toolCallStart": _start_call,
    "toolCallDelta": _stream_input,
    "toolCallContentChanged": _change_content,
    "toolCallReady": partial(_apply_transition, _ready),
    "toolCallConfirmed": partial(_apply_transition, _confirm, needs=("approved", bool)),
    "toolCallComplete": partial(_apply_transition, _complete_call, needs=("result", dict)),
    "toolCallResultConfirmed": partial(
        _apply_transition, _confirm_result, needs=("approved", bool)
    ),
    "toolCallAuthRequired": partial(_apply_transition, _require_auth, needs=("auth", dict)),
    "toolCallAuthResolved": partial(_apply_transition, _resolve_auth),
}


# Questions to the user. They are parts of the active turn; until 0.5, a list in the state.

_QUESTIONS = ("inputRequests",)


def _are_questions_in_state(edit: Reduction) -> bool:
    return edit.version <= protocol.QUESTIONS_IN_STATE or bool(edit.items(_QUESTIONS))


def _open_question(edit: Reduction, request_id: str) -> KeyPath | None:
    if _are_questions_in_state(edit):
        return edit.find(_QUESTIONS, "id", request_id)
    named = _parts_named(edit, request_id)
    still_open = (at for at in named if is_open_question(edit.items(PARTS)[at]))
    return next(((*PARTS, at, "request") for at in still_open), None)


def _answers(edit: Reduction, request: KeyPath) -> JsonObject:
    return lenient(edit.state.get(request), "answers", dict) or {}


def _show_question(edit: Reduction, request: KeyPath) -> None:
    if request[:2] == PARTS:
        conversation.show_part(edit.doc, int(request[2]))


def _ask(edit: Reduction) -> None:
    request = required(edit.action, "request", dict)
    if found := _open_question(edit, required(request, "id", str)):
        earlier = without_nulls({"answers": edit.state.get((*found, "answers"))})
        edit.state.set(found, earlier | without_nulls(request))
        _show_question(edit, found)
    elif _are_questions_in_state(edit):
        edit.append(_QUESTIONS, request)
    elif edit.state.get(_ACTIVE) is not None:
        _add_part(edit, {"kind": "inputRequest", "request": request})
    else:
        return
    _update_activity(edit)
    edit.change_status(READ)
    edit.touch()


def _change_answer(edit: Reduction) -> None:
    question, answer = edit.text("questionId"), edit.action.get("answer")
    if found := _open_question(edit, edit.text("requestId")):
        answers = without_nulls(_answers(edit, found) | {question: answer})
        edit.put((*found, "answers"), answers or None)
        _show_question(edit, found)
        edit.touch()


def _complete_question(edit: Reduction) -> None:
    request_id, response = edit.text("requestId"), edit.text("response")
    final = optional(edit.action, "answers", dict) or {}
    found = _open_question(edit, request_id)
    if found is None:
        return
    if _are_questions_in_state(edit):
        edit.remove(_QUESTIONS, "id", request_id, keep_empty=False)
    else:
        edit.put((*found, "answers"), _answers(edit, found) | final or None)
        edit.put((*found[:-1], "response"), response)
        _show_question(edit, found)
    _update_activity(edit)
    edit.touch()


_QUESTION_REDUCERS: dict[str, Reducer] = {
    "inputRequested": _ask,
    "inputAnswerChanged": _change_answer,
    "inputCompleted": _complete_question,
}


# Pending messages: one that steers the active turn, and a queue for later turns

_STEERING = ("steeringMessage",)
_QUEUE = ("queuedMessages",)


def _message_member(action: JsonObject) -> JsonObject:
    """The action's message under its own key, which in the earliest logs is `userMessage`."""
    key = "userMessage" if "userMessage" in action and "message" not in action else "message"
    required(required(action, key, dict), "text", str)
    return {key: action[key]}


def _take_pending(edit: Reduction, message_id: str) -> None:
    """Remove the message that a turn starts from. This also drops a queue that was empty before."""
    _remove_steering(edit, message_id)
    _remove_queued(edit, message_id)
    if not edit.items(_QUEUE):
        edit.put(_QUEUE, None)


def _remove_steering(edit: Reduction, message_id: str) -> None:
    if edit.state.get((*_STEERING, "id")) == message_id:
        edit.put(_STEERING, None)


def _remove_queued(edit: Reduction, message_id: str) -> None:
    edit.remove(_QUEUE, "id", message_id, keep_empty=False)


def _set_pending(edit: Reduction) -> None:
    entry = {"id": edit.text("id"), **_message_member(edit.action)}
    if edit.version >= protocol.STEERING_IN_QUEUE:
        entry = {"id": entry["id"], "kind": edit.text("kind"), **entry}
        edit.upsert(_QUEUE, "id", entry)
        if entry["kind"] == "steering":
            edit.put(_STEERING, entry)
        else:
            _remove_steering(edit, entry["id"])
    elif edit.text("kind") == "steering":
        edit.put(_STEERING, entry)
    else:
        edit.upsert(_QUEUE, "id", entry)


def _remove_pending(edit: Reduction) -> None:
    kind, message_id = edit.text("kind"), edit.text("id")
    if kind == "steering":
        _remove_steering(edit, message_id)
    queued = edit.find(_QUEUE, "id", message_id)
    if queued and (edit.state.get((*queued, "kind")) or "queued") == kind:
        _remove_queued(edit, message_id)


def _reorder_queue(edit: Reduction) -> None:
    order = dict.fromkeys(edit.texts("order"))
    ranks: dict[str | None, int] = {each: rank for rank, each in enumerate(order)}
    if edit.items(_QUEUE):
        queue = edit.state.share(_QUEUE)
        ranked = sorted(queue, key=lambda each: ranks.get(lenient(each, "id", str), len(ranks)))
        edit.put(_QUEUE, ranked)


_PENDING_REDUCERS: dict[str, Reducer] = {
    "pendingMessageSet": _set_pending,
    "pendingMessageRemoved": _remove_pending,
    "queuedMessagesReordered": _reorder_queue,
}


REDUCERS = _TURN_REDUCERS | _CALL_REDUCERS | _QUESTION_REDUCERS | _PENDING_REDUCERS
