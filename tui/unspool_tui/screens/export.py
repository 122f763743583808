"""The dialog that exports a range of steps."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from unspool.analysis.readable import call_of
from unspool.errors import Refusal, UnspoolError
from unspool.replay.turns import turns_of
from unspool.reports.export import (
    ENDINGS,
    Exported,
    ExportRequest,
    export,
    free_name,
    steps_between,
)
from unspool.sources.source import require_path
from unspool.storage.safe_write import create_file
from unspool.values.pointer import format_pointer, lookup, parse_pointer
from unspool.values.preview import counted
from unspool.values.types import MISSING
from unspool_tui.drawing.lines import Line, wrap
from unspool_tui.screens.dialog import Dialog
from unspool_tui.screens.form import Field, Form, setting
from unspool_tui.screens.lists import Choice, PageDialog, TextPage
from unspool_tui.session import tree
from unspool_tui.session.cursor import Cursor
from unspool_tui.session.jobs import Job
from unspool_tui.session.session import Session

_FORM_WORDS = {
    "markdown": "Markdown, for a bug report",
    "html": "HTML, one page that loads nothing",
    "unspool": "unspool log, to debug on another machine",
}
_STEPS_AROUND = 3
_STEPS_BEFORE_THE_CURSOR = 20
_LONGEST_TURN_OFFERED = 200
_SECONDS_WORTH_WAITING = 0.05


def ranges_on_offer(cursor: Cursor) -> dict[str, tuple[int, int]]:
    """By name, the likeliest first."""
    step, last = cursor.step, cursor.last
    ranges = {}
    if cursor.pinned_base is not None and cursor.pinned_base != step:
        ends = (cursor.pinned_base, step)
        ranges["from the pinned step"] = (min(ends), max(ends))
    if marks := cursor.marks:
        around = (max(0, min(marks) - _STEPS_AROUND), min(last, max(marks) + _STEPS_AROUND))
        call = call_of(cursor.history, cursor.read(min(marks)))
        ranges["around the marks"] = (min(around[0], call.step if call else last), around[1])
    turn = next((it for it in turns_of(cursor.history) if it.first <= step <= it.last), None)
    if turn and 0 < turn.last - turn.first < _LONGEST_TURN_OFFERED:
        ranges["this turn"] = (turn.first, turn.last)
    ranges["up to the cursor"] = (max(0, step - _STEPS_BEFORE_THE_CURSOR), step)
    ranges["the whole thread"] = (0, last)
    return ranges


class ExportDialog(Form):
    button = "Export"

    def __init__(self, session: Session, cursor: Cursor, selected: tree.Path) -> None:
        self._session, self._timeline = session, cursor.timeline
        self._revision = cursor.history.revision
        self._ranges = ranges_on_offer(cursor)
        self._range_name = next(iter(self._ranges))
        self._state = cursor.snapshot().state.value
        self._value = selected if lookup(self._state, selected) is not MISSING else ()
        self._out: Path | None = None
        # What the preview shows is what is written. None while it is being made, or if it failed.
        self._exported: Exported | None = None
        self._writes_when_ready = False
        notes = {step: mark.note for step, mark in cursor.marks.items()}
        first, last = self._ranges[self._range_name]
        self._request = ExportRequest("markdown", first, last, notes, as_of=cursor.step)
        self._making = (self, "preview")
        super().__init__(session.jobs, "Export")

    def rebuild(self) -> None:
        self._exported, self._writes_when_ready = None, False
        self._preview = [("Making the preview…", "dim")]
        self._list_rows()
        self._jobs.cancel(self._making)
        self._jobs.start(self._making, Job(self._make(), self._show_result))
        self._jobs.hurry(self._making, _SECONDS_WORTH_WAITING)

    def carry_out(self) -> None:
        if self._making in self._jobs:
            self._writes_when_ready = True
            self.message = ("It is written as soon as it is ready. Esc cancels.", "changed")
            return
        if self._exported is None:
            raise Refusal(self._preview[0][0])
        path = self._path()
        create_file(path, self._exported.text.encode())
        self.close()
        self._session.notify(f"Exported to {path.absolute()}", "good")

    def on_unmount(self) -> None:
        self._jobs.cancel(self._making)

    def _make(self) -> Iterator[None]:
        paths = [self._value] if self._value and self._request.form != "unspool" else []
        work = export(self._timeline, replace(self._request, blame=paths, why=paths))
        shown = 0
        try:
            while self._timeline.history.revision == self._revision:
                if (percent := int((next(work) or 0) * 20) * 5) > shown:
                    shown = percent
                    self._preview = [(f"Making the preview… {percent}%", "dim")]
                    self.redraw()
                yield
            raise Refusal("the thread was rewritten meanwhile; close this and press X again")
        except StopIteration as end:
            self._exported = end.value
        except UnspoolError as error:
            self._preview = [(f"✗ {error}", "error")]

    def _show_result(self) -> None:
        if exported := self._exported:
            size = counted(exported.text.count("\n"), "line")
            self._preview = [
                (exported.masking, "warning"),
                *((remark, "text") for remark in exported.remarks),
                (f"{size}. v shows all that will be written.", "dim"),
            ]
        self._list_rows()
        self.attempt(self.carry_out if self._writes_when_ready else lambda: None)

    def _show_preview(self) -> None:
        if self._exported is None:
            return
        text = self._exported.text

        def lines(width: int) -> Iterator[Line]:
            for line in text.split("\n"):
                yield from wrap(line, width, "warning" if "[masked]" in line else "text")

        page: Dialog = PageDialog(TextPage(f"Preview of {self._path().name}", lines), text)
        self.app.push_screen(page)

    def _path(self) -> Path:
        title = self._exported.title if self._exported else ""
        return self._out or free_name(title, self._request)

    def _list_rows(self) -> None:
        self.list.show(list(self._rows()))

    def _rows(self) -> Iterator[Choice]:
        request = self._request
        yield setting("Form", _FORM_WORDS[request.form], self._next_form)
        marks = sum(request.first <= step <= request.last for step in request.marks)
        held = f", with {counted(marks, 'mark')}" if marks else ""
        yield setting("Range", self._range_name + held, self._next_range)
        yield self.field_row(Field("From step", lambda: str(request.first), self._take_first))
        yield self.field_row(Field("Until step", lambda: str(request.last), self._take_last))
        if request.form != "unspool":
            if self._state not in ({}, None):
                value = Field(
                    "Blame and why", lambda: format_pointer(self._value), self._take_value
                )
                yield self.field_row(value, value.text() or "of no value; Enter takes a pointer")
            detail = "everything" if request.whole else "no bookkeeping, and long text is cut"
            yield setting("Detail", detail, partial(self._change, whole=not request.whole))
        masking = "likely secrets and home paths" if request.masks else "off"
        yield setting("Masking", masking, partial(self._change, masks=not request.masks))
        keys = Field("Also mask keys", lambda: ", ".join(request.masked_keys), self._take_keys)
        yield self.field_row(keys)
        yield self.field_row(Field("Save as", lambda: str(self._path()), self._take_place))
        yield Choice([])
        yield Choice([("  ", "text"), (f" {self.button} ", "tab")], self.carry_out)

    def _change(self, **changes: Any) -> None:
        self._request = replace(self._request, **changes)
        self.rebuild()

    def _next_form(self) -> None:
        forms, now = list(ENDINGS), self._request.form
        form = forms[(forms.index(now) + 1) % len(forms)]
        if self._out and self._out.suffix == ENDINGS[now]:
            self._out = self._out.with_suffix(ENDINGS[form])
        self._change(form=form)

    def _next_range(self) -> None:
        names = list(self._ranges)
        at = names.index(self._range_name) + 1 if self._range_name in names else 0
        self._range_name = names[at % len(names)]
        first, last = self._ranges[self._range_name]
        self._change(first=first, last=last)

    def _take_first(self, text: str) -> None:
        first = steps_between(self._timeline, text, "end")[1]
        self._range_name = "as typed"
        self._change(first=first, last=max(first, self._request.last))

    def _take_last(self, text: str) -> None:
        timeline, last = self._timeline.locate(text)
        if timeline is not self._timeline:
            raise Refusal(f"that step is on the branch '{timeline.id}'")
        self._range_name = "as typed"
        self._change(first=min(last, self._request.first), last=last)

    def _take_value(self, text: str) -> None:
        path = parse_pointer(text.strip())
        if lookup(self._state, path) is MISSING:
            raise Refusal(f"there is no value at {text} at the cursor")
        self._value = path
        self.rebuild()

    def _take_keys(self, text: str) -> None:
        self._change(masked_keys=re.findall(r"[^,\s]+", text))

    def _take_place(self, text: str) -> None:
        path = require_path(os.path.expanduser(text.strip())) if text.strip() else None
        if path and os.path.lexists(path):
            raise Refusal(f"{path}: already exists, and is never overwritten")
        self._out = path
        self._list_rows()
