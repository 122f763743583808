"""Questions to the user. They are parts of the active turn; until 0.5, a list in the state."""

from unspool.formats.ahp import conversation, versions
from unspool.formats.ahp.messages import is_open_question
from unspool.formats.ahp.reducers import active_turn
from unspool.formats.ahp.reducers.reduction import READ, Reducer, Reduction
from unspool.formats.ahp.wire import PARTS
from unspool.values.fields import lenient, optional, required, without_nulls
from unspool.values.types import JsonObject, KeyPath

_LISTED = ("inputRequests",)


def _are_listed(edit: Reduction) -> bool:
    return edit.version <= versions.QUESTIONS_IN_STATE or bool(edit.items(_LISTED))


def _open_request(edit: Reduction, request_id: str) -> KeyPath | None:
    if _are_listed(edit):
        return edit.find(_LISTED, "id", request_id)
    named = active_turn.parts_named(edit, request_id)
    still_open = (at for at in named if is_open_question(edit.items(PARTS)[at]))
    return next(((*PARTS, at, "request") for at in still_open), None)


def _answers(edit: Reduction, request: KeyPath) -> JsonObject:
    return lenient(edit.state.get(request), "answers", dict) or {}


def _show(edit: Reduction, request: KeyPath) -> None:
    if request[:2] == PARTS:
        conversation.show_part(edit.doc, int(request[2]))


def _ask(edit: Reduction) -> None:
    request = required(edit.action, "request", dict)
    if found := _open_request(edit, required(request, "id", str)):
        earlier = without_nulls({"answers": edit.state.get((*found, "answers"))})
        edit.state.set(found, earlier | without_nulls(request))
        _show(edit, found)
    elif _are_listed(edit):
        edit.append(_LISTED, request)
    elif edit.state.get(active_turn.ACTIVE) is not None:
        active_turn.add_part(edit, {"kind": "inputRequest", "request": request})
    else:
        return
    active_turn.refresh(edit)
    edit.change_status(READ)
    edit.touch()


def _change_answer(edit: Reduction) -> None:
    question, answer = edit.text("questionId"), edit.action.get("answer")
    if found := _open_request(edit, edit.text("requestId")):
        answers = without_nulls(_answers(edit, found) | {question: answer})
        edit.put((*found, "answers"), answers or None)
        _show(edit, found)
        edit.touch()


def _complete(edit: Reduction) -> None:
    request_id, response = edit.text("requestId"), edit.text("response")
    final = optional(edit.action, "answers", dict) or {}
    found = _open_request(edit, request_id)
    if found is None:
        return
    if _are_listed(edit):
        edit.remove(_LISTED, "id", request_id, keep_empty=False)
    else:
        edit.put((*found, "answers"), _answers(edit, found) | final or None)
        edit.put((*found[:-1], "response"), response)
        _show(edit, found)
    active_turn.refresh(edit)
    edit.touch()


REDUCERS: dict[str, Reducer] = {
    "inputRequested": _ask,
    "inputAnswerChanged": _change_answer,
    "inputCompleted": _complete,
}
