"""`--result` and `--arguments`: edits that name their message by the step that brought it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from unspool.branching.edits import Edits, parse_assignment, set_value
from unspool.errors import BadPointer, BadRecord, Refusal
from unspool.model.message import Message, ToolCall
from unspool.replay.index import up_to
from unspool.replay.timeline import Frame
from unspool.values.codec import loads
from unspool.values.preview import clip
from unspool.values.printed import parse_printed
from unspool.values.types import Json

# Several frameworks send a tool's objects as Python prints them, and only literals can be edited.
_LIKE_A_REPR = re.compile(r"\s*(?:[{\[]|\w+\(\w+=)")


def edited_result(old: str, given: Sequence[str]) -> str:
    """Each text replaces the result, unless it is `POINTER=JSON` and the result spells JSON."""
    for text in given:
        assignment = assignment_in(old, text)
        old = text if assignment is None else set_value(old, *assignment)
    return old


def edited_arguments(old: Json, given: Sequence[str]) -> Json:
    """Each text is all of the arguments as JSON, or `POINTER=JSON` for one of them."""
    for text in given:
        if text.startswith("/"):
            old = set_value(old, *parse_assignment(text))
            continue
        try:
            new = loads(text)
        except BadRecord as error:
            raise Refusal(f"the arguments are {error}") from None
        if type(old) is dict and type(new) is not dict:
            raise Refusal(f"the arguments must be a JSON object, not {clip(text, 60)}")
        old = new
    return old


def assignment_in(result: str, text: str) -> tuple[str, Json] | None:
    """The pointer and value that `text` sets in the result; None if it replaces the whole."""
    if not (text.startswith("/") and "=" in text):
        return None
    if parse_printed(result) is result:
        if _LIKE_A_REPR.match(result):
            raise Refusal(
                f"the result is not JSON, so {clip(text, 60)} points at nothing; give the whole "
                f"new text. It is: {clip(result, 200)}"
            )
        return None
    try:
        return parse_assignment(text)
    except BadPointer:
        return None


def result_at(frame: Frame, wanted: str | None = None) -> tuple[int, Message]:
    """The tool result that the frame's step brought, and its number among the messages."""
    results = [each for each in _latest(frame) if each[1].role == "tool"]
    if not results:
        answers = frame.timeline.history.index.answers
        raise Refusal(_not_here(frame, "a tool's result", [each.step for each in answers]))
    calls = {call.id: call.name for message in frame.messages for call in message.tool_calls}
    labels = [
        (it.tool_call_id or "", it.name or calls.get(it.tool_call_id or "", ""))
        for _, it in results
    ]
    return results[_choose(labels, wanted, f"step {frame.step} has several results")]


def call_at(frame: Frame, wanted: str | None = None) -> tuple[int, ToolCall]:
    """The tool call that the frame's step made, and the number of its message."""
    calls = [(number, call) for number, message in _latest(frame) for call in message.tool_calls]
    if not calls:
        made = frame.timeline.history.index.calls
        raise Refusal(_not_here(frame, "a tool call", [each.step for each in made]))
    labels = [(call.id, call.name) for _, call in calls]
    return calls[_choose(labels, wanted, f"step {frame.step} makes several calls")]


def with_step_edits(
    edits: Edits, frame: Frame, result: Sequence[str], arguments: Sequence[str], call: str | None
) -> Edits:
    if result:
        number, message = result_at(frame, call)
        text = edited_result(edits.message_texts.get(number, message.content), result)
        edits = replace(edits, message_texts={**edits.message_texts, number: text})
    if arguments:
        number, made = call_at(frame, call)
        value = edited_arguments(made.arguments, arguments)
        edits = replace(edits, arguments={**edits.arguments, (number, made.id): value})
    return edits


def _latest(frame: Frame) -> list[tuple[int, Message]]:
    """The messages that the step added or changed. If none, those that the thread ends with."""
    messages = list(enumerate(frame.messages))
    before = frame.timeline.at(frame.step - 1).messages if frame.step else []
    changed = [(at, it) for at, it in messages if at >= len(before) or before[at] != it]
    if changed:
        return changed
    spoken = [each for each in messages if each[1].role != "custom"]
    results = list(takewhile(lambda each: each[1].role == "tool", reversed(spoken)))
    return results[::-1] or spoken[-1:]


def _not_here(frame: Frame, what: str, steps: list[int]) -> str:
    at = up_to([(step,) for step in steps], frame.step)
    nearest = ", ".join(map(str, dict.fromkeys(steps[max(0, at - 1) : at + 1])))
    advice = f"the nearest are at step {nearest}" if nearest else "the thread has none"
    return f"step {frame.step} is not {what}; {advice}"


def _choose(calls: Sequence[tuple[str, str]], wanted: str | None, several: str) -> int:
    """The position of the call with this id or tool, or of the only one."""
    found = [at for at, (call_id, _) in enumerate(calls) if wanted in (None, call_id)]
    found = found or [at for at, (_, name) in enumerate(calls) if name == wanted]
    if len(found) == 1:
        return found[0]
    listed = ", ".join(f"{clip(call_id, 60)} ({clip(name, 60)})" for call_id, name in calls[:20])
    trouble = several if found else f"the step has no call '{clip(wanted or '', 60)}'"
    raise Refusal(f"{trouble}; choose one with --call: {listed}")
