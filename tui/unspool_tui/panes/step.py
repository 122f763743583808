"""Everything about the step under the cursor."""

import time
from collections.abc import Iterable, Iterator

from unspool.analysis.readable import Piece, as_text, call_line, call_of, pieces_of, seconds_taken
from unspool.analysis.why.causes import Cause, find_cause
from unspool.model.content import Code, Command, Diff, Output, Prose
from unspool.replay.index import facts_at
from unspool.replay.step import Step, description_of, record_of
from unspool.slices import Sliced
from unspool.sources.source import shown_path
from unspool.values.preview import one_line, preview
from unspool.values.times import duration_text
from unspool_tui.drawing.lines import Line, at_most, clipped_start, wrap, wrap_line
from unspool_tui.drawing.pieces import piece_lines
from unspool_tui.drawing.steps import glyph_of
from unspool_tui.drawing.values import change_line, json_lines
from unspool_tui.panes.view import Selected, ThreadPage
from unspool_tui.session.cursor import Cursor, changes_counted
from unspool_tui.session.jobs import Job
from unspool_tui.session.session import Session
from unspool_tui.wording import gap_text, thread_label

_CHANGES_SHOWN = 8
_LINES_PER_PART = 60
_RECORD_LINES = 400
_SECONDS_FOR_A_CAUSE = 0.002


def step_as_shown(cursor: Cursor) -> Selected:
    """The step's readable text; its record if it has none."""
    step = cursor.read(cursor.step)
    pieces = pieces_of(cursor.history, step)
    return Selected(f"Step {step.number}", as_text(pieces)) if pieces else step_record(cursor)


def step_record(cursor: Cursor) -> Selected:
    return Selected(f"Record of step {cursor.step}", record_of(cursor.read(cursor.step)))


class StepView(ThreadPage):
    """In its pane each part is cut short; `in_full`, none is."""

    title = "Step"
    opens_with = "open_step"
    hints = (("↑↓", "scroll"), ("Enter", "in full"), ("v", "raw"), ("y", "copy"), ("]", "tab"))
    _shown_step: object = None

    def __init__(self, session: Session, *, in_full: bool = False) -> None:
        super().__init__(session)
        self._in_full = in_full
        self.is_raw = False
        self._cause: Cause | None = None
        self._cause_sought_at: object = None

    def subject(self) -> object:
        cursor, step = self.cursor, self.cursor.step
        self._seek_cause()
        remarks = (cursor.marks.get(step), cursor.findings.get(step), self._cause)
        manner = (self.is_raw, self.session.has_painted)
        return cursor.position, remarks, self.session.child_at(cursor, step), manner

    def lay_out(self, width: int) -> Iterator[Line]:
        if self._shown_step != self.cursor.position:
            self._shown_step, self.top = self.cursor.position, 0
        return self._lines_of(self.cursor.read(self.cursor.step), width)

    def selection(self) -> Selected:
        return step_record(self.cursor)

    def copied(self) -> Selected:
        return step_record(self.cursor) if self.is_raw else step_as_shown(self.cursor)

    def _seek_cause(self) -> None:
        """In a long log this can take a while, and then goes on between keys."""
        cursor, jobs = self.cursor, self.session.jobs
        if self._cause_sought_at == (position := cursor.position):
            return
        self._cause, self._cause_sought_at = None, position
        jobs.cancel(self)

        def seek() -> Sliced[None]:
            self._cause = yield from find_cause(cursor.timeline, cursor.step)

        def while_in_place(work: Iterator[object]) -> Iterator[None]:
            while cursor.position == position and next(work, StopIteration) is not StopIteration:
                yield

        work = while_in_place(seek() if cursor.changes() else iter(()))
        deadline = time.perf_counter() + _SECONDS_FOR_A_CAUSE
        if any(time.perf_counter() > deadline for _ in work):
            jobs.start(self, Job(work, lambda: None))

    def _cut(self, lines: Iterable[Line], count: int, indent: int = 0) -> Iterable[Line]:
        return lines if self._in_full else at_most(lines, count, indent)

    def _lines_of(self, step: Step, width: int) -> Iterator[Line]:
        yield from wrap_line(self._headline(step), width, 2)
        pieces = [] if self.is_raw else pieces_of(self.cursor.history, step)
        if not self.is_raw:
            yield from self._readable(step, pieces, width)
        if step.file is not None and record_of(step) is not None:
            line = "" if step.line is None else f":{step.line}"
            key = " (v)" if pieces else ""
            place = clipped_start(f"{shown_path(step.file)}{line}", width - 7 - len(key))
            yield [(f"record{key} ", "dim" if pieces else "strong"), (place, "dim")]
            if not pieces:
                yield from self._cut(json_lines(record_of(step), width), _RECORD_LINES)

    def _readable(self, step: Step, pieces: list[Piece], width: int) -> Iterator[Line]:
        for label, text, role in self._remarks(step, pieces):
            yield from self._cut(wrap_line([(f"{label} ", "strong"), (text, role)], width, 2), 8, 2)
        for piece in pieces:
            # The parsers for Markdown and code are slow to import, so the first frame does without.
            is_plain = not self.session.has_painted and isinstance(piece, Prose | Code | Command)
            lines = wrap(as_text([piece]), width) if is_plain else piece_lines(piece, width)
            yield from self._cut(lines, _LINES_PER_PART)
        changes = self.cursor.changes()
        if not pieces and not (step.kind == "patch" and changes):
            yield from self._cut(wrap(step.summary, width), 4)
        if step.kind == "patch" and not changes:
            yield [("It leaves the state as it was.", "dim")]
        yield from [[]] if pieces else ()
        yield from (change_line(change, width) for change in changes[:_CHANGES_SHOWN])
        if len(changes) > _CHANGES_SHOWN:
            yield [(f"… {changes_counted(changes)} in the Diff tab", "dim")]
        yield from self._details(step, width)

    def _headline(self, step: Step) -> Line:
        line: Line = [glyph_of(step), (f" {step.number} {step.kind}", "strong")]
        line += [(" by ", "dim"), (step.actor, "actor")] if step.actor else []
        if (took := seconds_taken(self.cursor.history, step)) is not None:
            line += [(f" · took {duration_text(took)}", "text")]
        if step.time:
            gap = self.cursor.seconds_since_previous(step.number) if took is None else None
            line += [(f" · {step.time}" + ("" if gap is None else f" · {gap_text(gap)}"), "dim")]
        return line

    def _remarks(self, step: Step, pieces: list[Piece]) -> Iterator[tuple[str, str, str]]:
        cursor, number = self.cursor, step.number
        index = cursor.history.index
        trust = index.trust_at(number)
        if step.error:
            call = call_of(cursor.history, step)
            what = f"{one_line(call_line(cursor.history, call), 60)}: " if call else ""
            is_below = any(isinstance(piece, Output) for piece in pieces)
            yield "error", what + (one_line(step.error) if is_below else step.error), "removed"
        if child := self.session.child_at(cursor, number):
            yield "sub-agent", f"{thread_label(child)} (Enter in the timeline steps in)", "actor"
        if trust.trust != "exact":
            yield trust.trust, trust.reason or "", "warning"
        for remark in facts_at(index.remarks, number):
            yield remark.severity, remark.message, "warning"
        if number in cursor.findings:
            yield "finding", cursor.findings[number].message, "warning"
        if step.inferred:
            yield "inferred", step.inferred, "guess"
        if number in cursor.marks:
            yield "mark", cursor.marks[number].note or "(no note)", "accent"
        if (cause := self._cause) and cause.step != number:
            text = f"step {cause.step} (o goes there): {cursor.read(cause.step).summary}"
            yield "because of" if cause.exact else "probable cause", text, "text"

    def _details(self, step: Step, width: int) -> Iterator[Line]:
        for label, value in description_of(step).details.items():
            if label == "diff" and type(value) is str:
                yield from self._cut(piece_lines(Diff("diff", value), width), _RECORD_LINES)
            elif type(value) in (dict, list):
                yield [(label, "strong")]
                yield from self._cut(json_lines(value, width, 2), _LINES_PER_PART, 2)
            elif value is not None:
                line: Line = [
                    (f"{label} ", "strong"),
                    (value if type(value) is str else preview(value), "text"),
                ]
                yield from self._cut(wrap_line(line, width, 2), _LINES_PER_PART, 2)
