"""The edits of a rerun: made from what the user asked, and applied to requests and answers.

An edit to requests is JSON, and is kept in the new log, which must apply it to repeat itself.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from unspool.branching.edits import set_value
from unspool.branching.step_edits import (
    assignment_in,
    call_at,
    edited_arguments,
    edited_result,
    result_at,
)
from unspool.dialects.requests import history_of, item_messages, system_prompt_of, tools_of
from unspool.errors import BadPointer, Refusal
from unspool.model.native import with_arguments
from unspool.recording.masking import MASKED
from unspool.replay.timeline import Frame
from unspool.rerun.apis import APIS
from unspool.rerun.apis.base import Api
from unspool.rerun.digests import Digested, shape_of
from unspool.rerun.recording import TOOL, Call, Recording
from unspool.rerun.secrets import Secrets
from unspool.rerun.volatile import blanked
from unspool.values.fields import lenient
from unspool.values.pointer import parse_pointer
from unspool.values.preview import clip
from unspool.values.printed import parse_printed, value_at
from unspool.values.types import MISSING, Json, JsonObject

RESULT, SYSTEM_PROMPT, MODEL = "result", "system_prompt", "model"


@dataclass(frozen=True)
class RerunEdits:
    """What the user asked for. `result` and `arguments` are as on the command line."""

    result: Sequence[str] = ()
    answer: str | None = None
    arguments: Sequence[str] = ()
    # Which call of the step is meant: its id, or its tool.
    call: str | None = None
    live: bool = False
    system_prompt: str | None = None
    model: str | None = None

    def as_options(self) -> list[str]:
        """The same edits for the command line of `unspool rerun`."""
        options = ["--live"] * self.live
        for name, given in vars(self).items():
            values = [given] if type(given) is str else given if name != "live" else ()
            options += [f"--{name.replace('_', '-')}={each}" for each in values or ()]
        return options


@dataclass
class Plan:
    """What a run may be served from a recording, and how that is edited."""

    calls: list[Call] = field(default_factory=list)
    # The edits to requests, oldest first, and how many of them the recording had already.
    request_edits: list[JsonObject] = field(default_factory=list)
    inherited: int = 0
    edited_answers: dict[Call, JsonObject] = field(default_factory=dict)
    # The times and UUIDs in the new edit, which must not be taken for the recording's.
    typed_tokens: Sequence[str] = ()
    # Whether recorded calls were left out, for the model to answer again.
    replaces_calls: bool = False
    # The pointers of the new edit that the recorded result lacks: most likely they are mistyped.
    added_pointers: Sequence[str] = ()


def unedited(recording: Recording) -> Plan:
    edits = [each for each in recording.edits if lenient(each, "text", str) is not None]
    return Plan(list(recording.calls), edits, len(edits))


def plan_edits(recording: Recording, frame: Frame, edits: RerunEdits) -> Plan:
    """`frame` is the step that the edits are at. Raises `Refusal` if one does not fit it."""
    plan = unedited(recording)
    cut = (frame.timeline.step(frame.step).line or 0) if frame.step else 0
    later = [call for call in recording.calls if call.line > cut and call.kind != TOOL]
    plan.typed_tokens = blanked(" ".join([*edits.result, *edits.arguments, edits.answer or ""]))[1]
    if edits.result:
        plan.request_edits.append(edit := _result_edit(recording, frame, edits))
        recorded = result_at(frame, edits.call)[1].content
        pointers = (pointer for pointer, _ in _assignments(edit))
        plan.added_pointers = [
            it for it in pointers if value_at(recorded, parse_pointer(it)) is MISSING
        ]
    if edits.answer is not None or edits.arguments:
        call, response = _answer_edit(recording, frame, edits)
        plan.edited_answers[call] = response
    settings = {SYSTEM_PROMPT: edits.system_prompt, MODEL: edits.model}
    replaced = set(later) if edits.live else set()
    for kind, text in settings.items():
        if text is not None:
            plan.request_edits.append(edit := _setting_edit(recording, frame, later, kind, text))
            changed = (call for call in later if _changes(edit, APIS[call.kind], call.request))
            replaced.update(changed)
    plan.calls = [call for call in plan.calls if call not in replaced]
    plan.replaces_calls = bool(replaced)
    return plan


def _result_edit(recording: Recording, frame: Frame, edits: RerunEdits) -> JsonObject:
    number, message = result_at(frame, edits.call)
    call_id = message.tool_call_id
    text = edited_result(message.content, edits.result)
    edit: JsonObject = {"edit": RESULT, "call": call_id, "text": text}
    assignments = [assignment_in(message.content, each) for each in edits.result]
    # A result that `unspool.tool` has edited is edited again in the request, so none may append.
    if all(each and not each[0].endswith("/-") for each in assignments):
        edit["set"] = [list(each or ()) for each in assignments]
    namesakes = (it for each in recording.threads for it in each.history.index.calls)
    if sum(call.id == call_id for call in namesakes) > 1:
        # Some servers give every call the same id, so its name and arguments must tell it.
        earlier = [call for it in frame.messages[:number] for call in it.tool_calls]
        asked = [_asked(call.name, call.arguments) for call in earlier if call.id == call_id]
        edit |= {"asked": asked[-1], "nth": asked.count(asked[-1]) - 1} if asked else {}
    return edit


def _asked(name: str, arguments: Json) -> str:
    return f"{shape_of([name, arguments])[0]:x}"


def _answer_edit(recording: Recording, frame: Frame, edits: RerunEdits) -> tuple[Call, JsonObject]:
    own = [call for call in recording.answers if call.timeline is frame.timeline]
    call = next((call for call in own if call.step == frame.step), None)
    if call is None:
        nearest = sorted(own, key=lambda call: abs(call.step - frame.step))[:1]
        advice = "".join(f"; the nearest is at step {each.step}" for each in nearest)
        raise Refusal(f"step {frame.step} is not a reply of the model{advice}")
    api, response = APIS[call.kind], call.response
    if edits.answer is not None:
        response = api.with_text(response, edits.answer)
    else:
        if call.is_masked:
            raise Refusal(
                f"the reply at step {frame.step} has masked values, so it cannot be served"
            )
        made = call_at(frame, edits.call)[1]
        arguments = edited_arguments(made.arguments, edits.arguments)
        response = with_arguments(response, made.id, arguments, depth=8)
    # A request may cite the answer by its id alone, and must not then match the old one's.
    new_id = f"{lenient(response, 'id', str) or 'edit'}"[:-8] + os.urandom(4).hex()
    return call, response | {"id": new_id}


def _setting_edit(
    recording: Recording, frame: Frame, later: list[Call], kind: str, text: str
) -> JsonObject:
    target = next((call for call in later if call.timeline is frame.timeline), None)
    if target is None:
        what = kind.replace("_", " ")
        raise Refusal(
            f"no model call follows step {frame.step}, so the {what} would change nothing"
        )
    was = _setting(kind, target.request)
    # Other agents of the run keep their own prompts and models.
    tools = sorted(tools_of(target.request))
    others = {
        _setting(kind, call.request)
        for call in recording.answers
        if kind == MODEL
        or call.timeline is not frame.timeline
        or sorted(tools_of(call.request)) != tools
    }
    return {"edit": kind, "text": text, "except": sorted(others - {was})}


def _setting(kind: str, body: JsonObject) -> str:
    if kind == MODEL:
        return str(body.get("model"))
    return f"{shape_of(system_prompt_of(body))[0]:x}"


def _changes(edit: JsonObject, api: Api, body: JsonObject) -> bool:
    edited = with_setting(edit, api, body, None)
    return edited is not None and edited != body


def describe_edit(edit: JsonObject) -> str:
    if edit.get("edit") == RESULT:
        return f"the result of call {clip(str(edit.get('call')), 60)}"
    return f"the {str(edit.get('edit')).replace('_', ' ')}"


def stored_edit(edit: JsonObject, secrets: Secrets) -> JsonObject:
    """An edit as the new log may hold it."""
    stored = edit | {"text": secrets.text(edit["text"])}
    pairs = []
    for pointer, value in _assignments(edit):
        is_hidden = any(map(secrets.mask.hides, parse_pointer(pointer)))
        pairs.append([pointer, MASKED if is_hidden else secrets.value(secrets.mask.value(value))])
    return stored | {"set": pairs} if "set" in edit else stored


def _assignments(edit: JsonObject) -> list[tuple[str, Json]]:
    """The pointers that a result's edit sets, and their values. Empty if any is damaged."""
    pairs = lenient(edit, "set", list) or []
    with suppress(BadPointer):
        if all(type(it) is list and len(it) == 2 and type(it[0]) is str for it in pairs):
            return [(pointer, value) for pointer, value in pairs if parse_pointer(pointer)]
    return []


# Applying edits to a request


def result_after(edit: JsonObject, actual: str) -> str:
    """Pointers are set in this run's result, whose ids, times and masked values the log lacks."""
    if (assignments := _assignments(edit)) and parse_printed(actual) is not actual:
        with suppress(Refusal):
            for pointer, value in assignments:
                actual = set_value(actual, pointer, value)
            return actual
    return str(edit["text"])


def with_setting(
    edit: JsonObject, api: Api, body: JsonObject, secrets: Secrets | None
) -> JsonObject | None:
    """The request with another system prompt or model; None if the edit is not meant for it."""
    kind = edit.get("edit")
    if kind not in (SYSTEM_PROMPT, MODEL):
        return None
    opening = {key: it[:8] if type(it) is list else it for key, it in body.items()}
    stored = secrets.value(opening) if secrets else body
    if _setting(kind, stored) in (lenient(edit, "except", list) or ()):
        return None
    if kind == MODEL:
        return body | {"model": edit["text"]}
    return api.with_system_prompt(body, edit["text"])


def with_result(
    edit: JsonObject, api: Api, request: Digested, secrets: Secrets
) -> JsonObject | None:
    """The request with the edited result; None if it does not hold that result."""
    call_id, history = edit.get("call"), history_of(request.body)
    places = [at for at, item in enumerate(request.items) if call_id in item.answered]
    if "asked" in edit:
        fitting = [at for at in places if _asked_before(history, at, edit, secrets)]
        nth = lenient(edit, "nth", int) or 0
        places = fitting[nth : nth + 1]
    if edit.get("edit") != RESULT or not places:
        return None
    edited = list(history)
    for at in places:
        results = (it.content for it in item_messages(history[at]) if it.tool_call_id == call_id)
        text = result_after(edit, next(results, ""))
        edited[at] = api.with_result(history[at], str(call_id), text)
    return request.body | {api.history_key: edited}


def _asked_before(history: list[Json], at: int, edit: JsonObject, secrets: Secrets) -> bool:
    """Whether the result at `at` answers the edit's call, as far as the request shows."""
    for item in reversed(history[:at]):
        calls = (call for it in item_messages(secrets.value(item)) for call in it.tool_calls)
        if call := next((call for call in calls if call.id == edit["call"]), None):
            return bool(_asked(call.name, call.arguments) == edit["asked"])
    return True
