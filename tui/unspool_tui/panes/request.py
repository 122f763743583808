"""What the model was sent for the latest answer at or before the cursor."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from unspool.model.detached import peek
from unspool.model.message import Message
from unspool.model.request import NO_REQUESTS, Request
from unspool.replay.index import up_to
from unspool.values.preview import counted, one_line
from unspool.values.types import MISSING
from unspool_tui.drawing.lines import Line, at_most, wrap, wrap_line
from unspool_tui.drawing.values import content_lines, json_lines, string_change
from unspool_tui.panes.conversation import ROLE_STYLES
from unspool_tui.panes.view import Selected, ThreadPage
from unspool_tui.wording import request_facts

if TYPE_CHECKING:
    from unspool.analysis.requests import RequestChange

_LINES_PER_PART = 12
_CHANGES_SHOWN = 12


class RequestView(ThreadPage):
    title = "Request"
    _shown: object = None

    @property
    def _step(self) -> int | None:
        calls = self.cursor.history.index.model_calls
        count = up_to(calls, self.cursor.step)
        return calls[count - 1].step if count else None

    def subject(self) -> object:
        cursor = self.cursor
        has_any = bool(cursor.history.index.model_calls)
        return cursor.timeline, cursor.history.revision, self._step, has_any

    def note(self) -> Line:
        return [] if self._step is None else [(f"for step {self._step}", "dim")]

    def selection(self) -> Selected | None:
        from unspool.analysis.requests import read_request

        if (step := self._step) is None:
            return None
        return Selected(f"Request of step {step}", read_request(self.cursor.history, step).body)

    def lay_out(self, width: int) -> Iterator[Line]:
        from unspool.analysis.requests import previous_answer, read_request, request_changes

        history, step = self.cursor.history, self._step
        if self._shown != self.subject():
            self._shown, self.top = self.subject(), 0
        if step is None:
            first = [
                f"The first request is at step {it.step}." for it in history.index.model_calls[:1]
            ]
            advice = f"{NO_REQUESTS} `unspool run -- COMMAND` records them."
            yield from wrap(first[0] if first else advice, width, "dim")
            return
        request, changes = read_request(history, step), request_changes(history, step)
        yield from wrap(request_facts(request), width, "strong")
        if (previous := previous_answer(history, step)) is not None:
            yield from _change_lines(changes, previous, width)
        yield from _request_lines(request, width)


def _change_lines(changes: "list[RequestChange]", previous: int, width: int) -> Iterator[Line]:
    added = sum(change.kind == "added" for change in changes)
    others = sorted(
        (it for it in changes if it.kind != "added"), key=lambda it: not it.loses_history
    )
    lost = [
        (f" · {count} {kind}", "error")
        for kind in ("dropped", "rewritten")
        if (count := sum(change.kind == kind for change in others))
    ]
    head: Line = [
        (f"Since step {previous}: ", "key"),
        (f"{counted(added, 'message')} added", "text"),
    ]
    yield from wrap_line([*head, *lost], width, 2)
    for change in others[:_CHANGES_SHOWN]:
        role = "removed" if change.loses_history else "warning"
        if type(change.before) is str and type(change.after) is str and change.kind != "parameter":
            label = change.summary.partition(":")[0]
            spans = [(f"  ~ {label}: ", role), *string_change(change.before, change.after)]
        else:
            mark = "-" if change.after is MISSING else "+" if change.before is MISSING else "~"
            spans = [(f"  {mark} {change.summary}", role)]
        yield from at_most(wrap_line(spans, width, 4), 4, 4)
    if others[_CHANGES_SHOWN:]:
        yield [(f"  and {len(others) - _CHANGES_SHOWN} more; `unspool request` lists them", "dim")]


def _request_lines(request: Request, width: int) -> Iterator[Line]:
    if request.system_prompt is not None:
        yield [("system prompt", ROLE_STYLES["system"])]
        yield from at_most(wrap(request.system_prompt, width, "text", 2), _LINES_PER_PART, 2)
    if request.tools:
        names = one_line(", ".join(request.tools), 2000)
        yield from wrap_line([("tools ", "strong"), (names, "key")], width, 2)
    if request.parameters:
        yield [("parameters", "strong")]
        yield from at_most(json_lines(request.parameters, width, 2), _LINES_PER_PART, 2)
    for number, message in enumerate(request.messages):
        yield from _message_lines(number, message, width)
    for name, definition in request.tools.items():
        yield [("tool ", "strong"), (name, "key")]
        yield from at_most(json_lines(definition, width, 2), _LINES_PER_PART, 2)


def _message_lines(number: int, message: Message, width: int) -> Iterator[Line]:
    about = " ".join(filter(None, (f" #{number}", message.name, message.tool_call_id)))
    yield [(message.role, ROLE_STYLES.get(message.role, "actor")), (about, "dim")]
    if message.thinking:
        yield from at_most(wrap(message.thinking, width, "guess", 2), _LINES_PER_PART, 2)
    if message.content:
        yield from at_most(content_lines(message.content, width, 2), _LINES_PER_PART, 2)
    for call in message.tool_calls:
        yield [("  ▸ ", "key"), (call.name, "key"), (f" {call.id}", "dim")]
        yield from at_most(json_lines(peek(call, "arguments"), width, 4), _LINES_PER_PART, 4)
