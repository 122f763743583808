"""The steps of the thread, a line each. Its selection is the cursor."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from unspool.analysis.readable import call_line, call_of, seconds_taken
from unspool.replay.index import facts_at
from unspool.replay.step import Step, description_of
from unspool.values.preview import counted, one_line
from unspool.values.times import duration_text
from unspool_tui.drawing.lines import Line, Span, highlighted, spread
from unspool_tui.drawing.steps import step_spans
from unspool_tui.panes.step import step_as_shown, step_record
from unspool_tui.panes.view import CursorView, Selected
from unspool_tui.session.rows import FoldedSteps, TurnStart
from unspool_tui.session.session import Session
from unspool_tui.wording import gap_text

_WIDTH_FOR_TIMES = 36
_DELTAS_JOINED = 60


class TimelineView(CursorView):
    title = "Timeline"
    empty = "No step matches the filter. Esc clears it."
    opens_with = "open_step"
    hints = (
        ("←→", "step"),
        ("Enter", "read"),
        ("3 ]", "more tabs"),
        ("/", "search"),
        ("i", "level"),
        ("e", "error"),
    )

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        # The turns whose first step has a row of its own, each of which gets a heading.
        self._headed: list[TurnStart] = []
        self._headed_for: object = None

    def prepare(self, width: int) -> None:
        cursor = self.cursor
        cursor.keep_place()
        cursor.rows.update()
        if cursor.filter:
            self.selected = max(0, bisect_right(cursor.filter.hits, cursor.step) - 1)
        else:
            self._find_headings()
            row = cursor.rows.row_of(cursor.step)
            self.selected = row + bisect_right(self._headed, row, key=self._row_of_turn)

    @property
    def count(self) -> int:
        cursor = self.cursor
        if cursor.filter:
            return bisect_right(cursor.filter.hits, cursor.last)
        return cursor.rows.count + len(self._headed)

    def line(self, row: int, width: int) -> Line:
        cursor, shown = self.cursor, self._at(row)
        if isinstance(shown, TurnStart):
            return self._heading(shown, width)
        number = _step_of(shown)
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
        if isinstance(shown, FoldedSteps) and shown.kind != "quiet":
            return [*head, *self._folded(shown)]
        step = cursor.read(number)
        body = step_spans(self._in_words(step), width - digits, self._call_named(step))
        if cursor.rows.is_abandoned(number):
            body = [(text, "guess") for text, _ in body]
        elif cursor.search:
            body = highlighted(body, cursor.search.query.words)
        right: Line = [(" ≈", "guess")] if step.inferred else []
        right += [(" ↳", "actor")] if self.session.child_at(cursor, number) else []
        right += self._timing(step) if width >= _WIDTH_FOR_TIMES else []
        return spread(head + body, right, width)

    def note(self) -> Line:
        query = self.cursor.filter
        if query is None:
            rows, folded = self.cursor.rows, len(self.cursor.history.index.bookkeeping)
            if rows.level == "prompts":
                return [("prompts only (i)", "changed")]
            return [(f"{folded:,} folded (i)", "dim")] if folded and rows.level == "tools" else []
        return [(f"& {one_line(query.query.source, 24)} ({len(query.hits):,})", "changed")]

    def select(self, row: int) -> None:
        if self.count:
            row = max(0, min(row, self.count - 1))
            if isinstance(self._at(row), TurnStart):
                row += 1 if row >= self.selected or not row else -1
            self.cursor.move(_step_of(self._at(row)))

    def activate(self) -> bool:
        return not self.cursor.filter and self.cursor.rows.toggle(self.cursor.step)

    def selection(self) -> Selected:
        return step_record(self.cursor)

    def copied(self) -> Selected:
        return step_as_shown(self.cursor)

    def _at(self, row: int) -> int | FoldedSteps | TurnStart:
        if self.cursor.filter:
            return self.cursor.filter.hits[row]
        headed = self._headed
        above = bisect_right(
            range(len(headed)), row, key=lambda at: self._row_of_turn(headed[at]) + at
        )
        if above and self._row_of_turn(headed[above - 1]) + above - 1 == row:
            return headed[above - 1]
        return self.cursor.rows.at(row - above)

    def _row_of_turn(self, turn: TurnStart) -> int:
        return self.cursor.rows.row_of(turn.step)

    def _find_headings(self) -> None:
        rows, history = self.cursor.rows, self.cursor.history
        if len(rows.turns) < 2 or rows.level == "prompts":
            self._headed, self._headed_for = [], None
        elif not history.index.rewinds:
            self._headed, self._headed_for = rows.turns, None
        elif self._headed_for != (key := (rows, rows.level, rows.count, history.revision)):
            self._headed_for = key
            starts = ((turn, rows.at(rows.row_of(turn.step))) for turn in rows.turns)
            self._headed = [turn for turn, shown in starts if _step_of(shown) == turn.step]

    def _heading(self, turn: TurnStart, width: int) -> Line:
        time = self.cursor.read(turn.step).time
        clock: Line = [(f" {time[:10]} {time[11:16]} ─", "dim")] if time and width > 40 else []
        title: Line = [("── ", "rule"), (f"Turn {turn.number} ", "accent")]
        return spread(title, clock, width, ("─", "rule"))

    def _in_words(self, step: Step) -> Step:
        """A lone call is known by its command or file, and not by its arguments as JSON."""
        calls = facts_at(self.cursor.history.index.calls, step.number)
        if len(calls) != 1 or not description_of(step).blocks or step.kind != "call":
            return step
        return replace(step, summary=call_line(self.cursor.history, calls[0]))

    def _call_named(self, step: Step) -> str | None:
        """A result's call, unless that is no command and stands in the row above."""
        cursor = self.cursor
        if (call := call_of(cursor.history, step)) is None:
            return None
        line = call_line(cursor.history, call)
        is_above = not cursor.filter and cursor.rows.shown_after(step.number, -1) == call.step
        is_alone = len(facts_at(cursor.history.index.calls, call.step)) == 1
        return None if is_above and is_alone and not line.startswith("$") else line

    def _timing(self, step: Step) -> Line:
        if (took := seconds_taken(self.cursor.history, step)) is not None:
            return [(f" {duration_text(took)}", "number")]
        gap = self.cursor.seconds_since_previous(step.number)
        return [] if gap is None else [(f" {gap_text(gap)}", "dim")]

    def _folded(self, fold: FoldedSteps) -> Line:
        count = fold.last - fold.first + 1
        if fold.kind == "abandoned":
            return [("⊞ ", "dim"), (f"{counted(count, 'step')} abandoned by a restore", "guess")]
        steps = [self.cursor.read(at) for at in range(fold.first, fold.last + 1)[:_DELTAS_JOINED]]
        text = " · ".join(_texts_streamed([each for each in steps if each.kind == "delta"]))
        label = f"{steps[0].actor or 'stream'} ×{count:,} "
        return [("⊞ ", "dim"), (label, "actor"), (one_line(text) or steps[0].summary, "text")]


def _step_of(shown: int | FoldedSteps | TurnStart) -> int:
    """The step that choosing a row goes to."""
    if isinstance(shown, FoldedSteps):
        return shown.first if shown.kind == "quiet" else shown.last
    return shown.step if isinstance(shown, TurnStart) else shown


def _texts_streamed(deltas: Sequence[Step]) -> list[str]:
    texts: defaultdict[str | None, str] = defaultdict(str)
    stream = None
    for about in map(description_of, deltas):
        stream = about.stream or stream
        texts[stream] += "".join(piece for piece in about.content if type(piece) is str)
    return [text for text in texts.values() if text]
