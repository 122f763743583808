"""Everything about the step under the cursor."""

from collections.abc import Iterator

from unspool.analysis.why.causes import cause_of
from unspool.replay import kinds
from unspool.replay.index import facts_at
from unspool.replay.step import Step, description_of, record_of
from unspool.sources.source import shown_path
from unspool.values.preview import preview
from unspool_tui.drawing.lines import Line, at_most, clipped_start, wrap, wrap_line
from unspool_tui.drawing.values import change_line, content_lines, json_lines, unified_diff_lines
from unspool_tui.panes.timeline import glyph_of
from unspool_tui.panes.view import Selected, ThreadPage
from unspool_tui.session.cursor import changes_counted
from unspool_tui.wording import gap_text

_CHANGES_SHOWN = 8
_LINES_PER_PART = 60
_RECORD_LINES = 400
_SPOKEN = (kinds.MESSAGE, kinds.CALL, kinds.RESULT, kinds.DELTA, kinds.NOTE)


class StepView(ThreadPage):
    title = "Step"
    _shown_step: object = None

    def subject(self) -> object:
        cursor = self.cursor
        return cursor.position, cursor.marks.get(cursor.step), cursor.findings.get(cursor.step)

    def lay_out(self, width: int) -> Iterator[Line]:
        if self._shown_step != self.cursor.position:
            self._shown_step, self.top = self.cursor.position, 0
        return self._lines_of(self.cursor.read(self.cursor.step), width)

    def selection(self) -> Selected:
        return Selected(
            f"Record of step {self.cursor.step}", record_of(self.cursor.read(self.cursor.step))
        )

    def _lines_of(self, step: Step, width: int) -> Iterator[Line]:
        yield from wrap_line(self._headline(step), width, 2)
        for label, text, role in self._remarks(step):
            yield from at_most(wrap_line([(f"{label} ", "strong"), (text, role)], width, 2), 8, 2)
        yield from self._content(step, width)
        changes = self.cursor.changes()
        yield from (change_line(change, width) for change in changes[:_CHANGES_SHOWN])
        if len(changes) > _CHANGES_SHOWN:
            yield [(f"… {changes_counted(changes)} in the Diff tab", "dim")]
        yield from self._details(step, width)
        if step.file is not None and record_of(step) is not None:
            line = "" if step.line is None else f":{step.line}"
            place = clipped_start(f"{shown_path(step.file)}{line}", width - 7)
            yield [("record ", "strong"), (place, "dim")]
            yield from at_most(json_lines(record_of(step), width), _RECORD_LINES)

    def _headline(self, step: Step) -> Line:
        line: Line = [glyph_of(step), (f" {step.number} {step.kind}", "strong")]
        line += [(" by ", "dim"), (step.actor, "actor")] if step.actor else []
        if step.time:
            gap = self.cursor.seconds_since_previous(step.number)
            line += [(f" · {step.time}" + ("" if gap is None else f" · {gap_text(gap)}"), "dim")]
        return line

    def _remarks(self, step: Step) -> Iterator[tuple[str, str, str]]:
        cursor, number = self.cursor, step.number
        index = cursor.history.index
        trust = index.trust_at(number)
        if step.error:
            yield "error", step.error, "removed"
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
        cause = cause_of(cursor.timeline, number) if cursor.changes() else None
        if cause and cause.step != number:
            text = f"step {cause.step} (o goes there): {cursor.read(cause.step).summary}"
            yield "because of" if cause.exact else "probable cause", text, "text"

    def _content(self, step: Step, width: int) -> Iterator[Line]:
        content = description_of(step).content
        if self.cursor.history.kinds[step.number] not in _SPOKEN or not any(content):
            if not (step.kind == "patch" and self.cursor.changes()):
                yield from at_most(wrap(step.summary, width), 4)
            if step.kind == "patch" and not self.cursor.changes():
                yield [("It leaves the state as it was.", "dim")]
            return
        for part in content:
            # A call is listed as its name and its arguments.
            if type(part) is list and len(part) == 2 and part[0] in description_of(step).tools:
                yield [("▸ ", "key"), (part[0], "key")]
                yield from at_most(content_lines(part[1], width, 2), _LINES_PER_PART, 2)
            elif part not in ("", None):
                yield from at_most(content_lines(part, width), _LINES_PER_PART)

    def _details(self, step: Step, width: int) -> Iterator[Line]:
        for label, value in description_of(step).details.items():
            if label == "diff" and type(value) is str:
                yield from at_most(
                    unified_diff_lines(value, width, _RECORD_LINES + 1), _RECORD_LINES
                )
            elif type(value) in (dict, list):
                yield [(label, "strong")]
                yield from at_most(json_lines(value, width, 2), _LINES_PER_PART, 2)
            elif value is not None:
                line: Line = [
                    (f"{label} ", "strong"),
                    (value if type(value) is str else preview(value), "text"),
                ]
                yield from at_most(wrap_line(line, width, 2), _LINES_PER_PART, 2)
