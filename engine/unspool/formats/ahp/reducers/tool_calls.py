"""The life of a tool call. Each transition gives what the call holds next, besides its base."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from unspool.formats.ahp import conversation, versions
from unspool.formats.ahp.messages import call_in, is_over
from unspool.formats.ahp.reducers import active_turn
from unspool.formats.ahp.reducers.reduction import Reducer, Reduction
from unspool.formats.ahp.wire import PARTS, objects_in
from unspool.values.fields import lenient, optional, required, without_nulls
from unspool.values.types import JsonObject, KeyPath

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

# None leaves the call as it is.
Transition = Callable[[Reduction, JsonObject], JsonObject | None]


def _pick(source: JsonObject, keys: Iterable[str]) -> JsonObject:
    return {key: source[key] for key in keys if source.get(key) is not None}


def _calls(edit: Reduction) -> Iterator[tuple[int, KeyPath, JsonObject]]:
    call_id = edit.text("toolCallId")
    if active_turn.is_for_active_turn(edit):
        for at in active_turn.parts_named(edit, call_id):
            if edit.items(PARTS)[at].get("kind") == "toolCall":
                path = (*PARTS, at, "toolCall")
                yield at, path, edit.state.get(path)


def _start(edit: Reduction) -> None:
    edit.text("toolCallId")
    edit.text("toolName")
    if active_turn.is_for_active_turn(edit):
        call = {"status": "streaming", **_pick(edit.action, _BASE)}
        active_turn.add_part(edit, {"kind": "toolCall", "toolCall": call})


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


def _move(transition: Transition, edit: Reduction, needs: tuple[str, type] | None = None) -> None:
    if needs is not None:
        required(edit.action, *needs)
    for at, path, call in _calls(edit):
        if (following := transition(edit, call)) is not None:
            edit.rebuild(path, _pick(call, _BASE) | _pick(edit.action, ("_meta",)) | following)
            conversation.show_part(edit.doc, at)
    active_turn.refresh(edit)


def _ready(edit: Reduction, call: JsonObject) -> JsonObject | None:
    action, status = edit.action, call.get("status")
    if status not in ("streaming", "running", "pending-confirmation"):
        return None
    forgets = status == "running" and edit.version <= versions.SINGLE_DIRECTORY
    following = {} if status == "streaming" or forgets else _pick(call, ("toolInput",))
    following |= _pick(action, (*_INPUT, "intention"))
    if _may_take_over(call, action):
        following["contributor"] = action["contributor"]
    if action.get("confirmed"):
        return following | {"status": "running", "confirmed": action["confirmed"]}
    earlier = _pick(call, _CONFIRMATION) if status == "pending-confirmation" else {}
    return following | earlier | _pick(action, _CONFIRMATION) | {"status": "pending-confirmation"}


def _may_take_over(call: JsonObject, action: JsonObject) -> bool:
    """A call never passes to a client, from one, or from one client to another."""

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


def _complete(edit: Reduction, call: JsonObject) -> JsonObject | None:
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


def skip_unfinished(edit: Reduction) -> bool:
    """Cancel the calls that an ending turn leaves open. Returns whether there were any."""
    calls = enumerate(map(call_in, edit.items(PARTS)))
    unfinished = [(at, call) for at, call in calls if call and not is_over(call)]
    for at, call in unfinished:
        kept = _pick(call, _INPUT)
        if call.get("status") == "streaming":
            kept = {"invocationMessage": kept.get("invocationMessage", "")}
        skipped = {"status": "cancelled", "reason": "skipped"}
        edit.rebuild((*PARTS, at, "toolCall"), _pick(call, _BASE) | kept | skipped)
    return bool(unfinished)


REDUCERS: dict[str, Reducer] = {
    "toolCallStart": _start,
    "toolCallDelta": _stream_input,
    "toolCallContentChanged": _change_content,
    "toolCallReady": partial(_move, _ready),
    "toolCallConfirmed": partial(_move, _confirm, needs=("approved", bool)),
    "toolCallComplete": partial(_move, _complete, needs=("result", dict)),
    "toolCallResultConfirmed": partial(_move, _confirm_result, needs=("approved", bool)),
    "toolCallAuthRequired": partial(_move, _require_auth, needs=("auth", dict)),
    "toolCallAuthResolved": partial(_move, _resolve_auth),
}
