"""The steps of the thread, a line each. Its selection is the cursor."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence

from unspool.replay.step import Step, description_of, record_of
from unspool.values.preview import counted, one_line
from unspool_tui.drawing.lines import Line, Span, highlighted, padded, spread
from unspool_tui.panes.view import CursorView, Selected
from unspool_tui.session.rows import FoldedSteps
from unspool_tui.wording import GLYPHS, gap_text

_KIND_ROLES = {
    "call": "key",
    "result": "number",
    "patch": "warning",
    "snapshot": "warning",
    "checkpoint": "added",
    "restore": "changed",
    "message": "strong",
    "marker": "changed",
}
_QUIET_KINDS = ("event", "request", "note", "unknown", "start", "delta")
_WIDTH_FOR_KIND_WORDS = 62
_WIDTH_FOR_TIMES = 36
_DELTAS_JOINED = 60
# A row has no room for the quotes around JSON keys.
_QUOTED_KEY = re.compile(r'(?<=[{, ])"(\w+)":')


def glyph_of(step: Step) -> Span:
    if step.error:
        return GLYPHS["error"], "error"
    return GLYPHS[step.kind], _KIND_ROLES.get(step.kind, "dim")


def step_spans(step: Step, width: int) -> Line:
    """Glyph, actor and what happened. A narrow row leaves out what the glyph already says."""
    wide = width >= _WIDTH_FOR_KIND_WORDS
    line: Line = [glyph_of(step), (" ", "text")]
    if wide:
        line += padded([("ckpt" if step.kind == "checkpoint" else step.kind, "dim")], 9)
        line += [*padded([(step.actor or "", "actor")], 12), (" ", "text")]
    elif step.actor and not (step.kind == "call" and step.actor == "assistant"):
        line += [(one_line(step.actor, 13) + " ", "actor")]
    quiet = step.kind in _QUIET_KINDS or step.summary.startswith("(no change)")
    role = "removed" if step.error else "added" if step.kind == "checkpoint" else "text"
    text = step.summary
    if step.error and step.error[:40] not in text:
        text = step.error if step.kind == "error" else f"{text} — {step.error}"
    text = _QUOTED_KEY.sub(r"\1:", text)
    return [*line, (text, "dim" if quiet and not step.error else role)]


class TimelineView(CursorView):
    title = "Timeline"
    empty = "No step matches the filter. Esc clears it."

    def prepare(self, width: int) -> None:
        cursor = self.cursor
        cursor.keep_place()
        cursor.rows.update()
        if cursor.filter:
            self.selected = max(0, bisect_right(cursor.filter.hits, cursor.step) - 1)
        else:
            self.selected = cursor.rows.row_of(cursor.step)

    @property
    def count(self) -> int:
        cursor = self.cursor
        if cursor.filter:
            return bisect_right(cursor.filter.hits, cursor.last)
        return cursor.rows.count

    def line(self, row: int, width: int) -> Line:
        cursor, shown = self.cursor, self._at(row)
        number = shown.last if isinstance(shown, FoldedSteps) else shown
        if isinstance(shown, FoldedSteps) and shown.first <= cursor.step <= shown.last:
            number = cursor.step
        digits = len(str(cursor.last))
        flag: Span = (" ", "text")
        if number in cursor.marks:
            flag = ("⚑", "accent")
        elif number in cursor.findings:
            flag = ("!", "changed")
        elif number == cursor.pinned_base:
            flag = ("Δ", "accent")
        hits = cursor.search.hits if cursor.search else []
        is_hit = bool(hits) and hits[bisect_right(hits, number) - 1] == number
        head: Line = [(f"{number:>{digits}}", "match" if is_hit else "dim"), flag]
        if isinstance(shown, FoldedSteps):
            return [*head, *self._folded(shown)]
        step = cursor.read(number)
        body = step_spans(step, width - digits)
        if cursor.rows.is_abandoned(number):
            body = [(text, "guess") for text, _ in body]
        elif cursor.search:
            body = highlighted(body, cursor.search.query.words)
        right: Line = [(" ≈", "guess")] if step.inferred else []
        if width >= _WIDTH_FOR_TIMES and (gap := cursor.seconds_since_previous(number)) is not None:
            right += [(f" {gap_text(gap)}", "dim")]
        return spread(head + body, right, width)

    def note(self) -> Line:
        query = self.cursor.filter
        if query is None:
            return []
        return [(f"& {one_line(query.query.source, 24)} ({len(query.hits):,})", "changed")]

    def select(self, row: int) -> None:
        if self.count:
            shown = self._at(max(0, min(row, self.count - 1)))
            self.cursor.move(shown.last if isinstance(shown, FoldedSteps) else shown)

    def activate(self) -> bool:
        return not self.cursor.filter and self.cursor.rows.toggle(self.cursor.step)

    def selection(self) -> Selected:
        step = self.cursor.read(self.cursor.step)
        return Selected(f"Record of step {step.number}", record_of(step))

    def _at(self, row: int) -> int | FoldedSteps:
        return self.cursor.filter.hits[row] if self.cursor.filter else self.cursor.rows.at(row)

    def _folded(self, fold: FoldedSteps) -> Line:
        count = fold.last - fold.first + 1
        if fold.kind == "abandoned":
            return [("⊞ ", "dim"), (f"{counted(count, 'step')} abandoned by a restore", "guess")]
        steps = [self.cursor.read(at) for at in range(fold.first, fold.last + 1)[:_DELTAS_JOINED]]
        text = " · ".join(_texts_streamed(steps))
        label = f"{steps[0].actor or 'stream'} ×{count:,} "
        return [("⊞ ", "dim"), (label, "actor"), (one_line(text) or steps[0].summary, "text")]


def _texts_streamed(deltas: Sequence[Step]) -> list[str]:
    texts: defaultdict[str | None, str] = defaultdict(str)
    stream = None
    for about in map(description_of, deltas):
        stream = about.stream or stream
        texts[stream] += "".join(piece for piece in about.content if type(piece) is str)
    return [text for text in texts.values() if text]
