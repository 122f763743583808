"""Every step that changed one value, with what lay behind it."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from textual.app import ComposeResult

from unspool.analysis.blame import call_step, writes_to
from unspool.analysis.why.causes import cause_of
from unspool.values.diff import diff
from unspool.values.equality import equal
from unspool.values.pointer import format_pointer, lookup
from unspool.values.preview import counted, preview
from unspool.values.types import Json
from unspool_tui.drawing.lines import Line, padded, spread
from unspool_tui.drawing.steps import step_spans
from unspool_tui.drawing.values import change_line, transition
from unspool_tui.panes.view import View
from unspool_tui.screens.dialog import Dialog, Key, TextBar
from unspool_tui.session.cursor import Cursor
from unspool_tui.session.session import Session
from unspool_tui.wording import sparkline

# A move this many times the usual size is pointed out, and selected first.
_STANDS_OUT = 8


class _Entry(NamedTuple):
    step: int
    # Containers are not kept: every version of a long list would not fit in memory.
    sides: tuple[Json, Json] | None


def _as_number(value: Json) -> float | None:
    is_number = type(value) in (int, float) and abs(value) < 1e300
    return float(value) if is_number and math.isfinite(value) else None


class Blame:
    """The changes of one value, collected for the dialog."""

    def __init__(self, cursor: Cursor, path: Sequence[str]) -> None:
        self.cursor, self.path = cursor, path
        self.entries: list[_Entry] = []
        self.rewrites = 0
        self.progress = 0.0
        self.start = lookup(cursor.history.snapshot_at(0).state.value, path)

    def compute(self) -> Iterator[None]:
        history = self.cursor.history
        revision = history.revision
        for step, before, after in writes_to(history, self.path):
            if not equal(before, after):
                plain = {type(before), type(after)}.isdisjoint((dict, list))
                self.entries.append(_Entry(step, (before, after) if plain else None))
            elif self.entries:
                self.rewrites += 1
            self.progress = step / history.last
            yield
            if history.revision != revision:
                return

    def numbers(self) -> list[float]:
        values = [self.start, *(entry.sides[1] for entry in self.entries if entry.sides)]
        return [number for value in values if (number := _as_number(value)) is not None]

    def outlier(self) -> int | None:
        """The entry with the largest jump, if that is far beyond the usual."""
        jumps = []
        for position, entry in enumerate(self.entries):
            before, after = map(_as_number, entry.sides or (None, None))
            if before is not None and after is not None:
                jumps.append((abs(after - before), position))
        jumps.sort()
        if len(jumps) > 3 and jumps[-1][0] > _STANDS_OUT * jumps[len(jumps) // 2][0]:
            return jumps[-1][1]
        return None


class _BlameView(View):
    def __init__(self, blame: Blame) -> None:
        super().__init__()
        self._blame, self._outlier = blame, blame.outlier()
        self.title = f"Blame {format_pointer(blame.path)[-60:] or 'the state'}"
        self.empty = f"No step changes it. From the start it is {preview(blame.start)}."
        latest = bisect_right(blame.entries, blame.cursor.step, key=lambda entry: entry.step) - 1
        self.select(latest if self._outlier is None else self._outlier)

    @property
    def count(self) -> int:
        return len(self._blame.entries)

    def note(self) -> Line:
        rewrites = self._blame.rewrites
        again = f", rewritten unchanged {counted(rewrites, 'time')}" if rewrites else ""
        return [(counted(self.count, "change") + again, "dim")]

    def line(self, row: int, width: int) -> Line:
        cursor, entry = self._blame.cursor, self._blame.entries[row]
        if entry.step > cursor.last:
            return [("(the history has been revised)", "dim")]
        step = cursor.read(entry.step)
        head: Line = [(f"{entry.step:>{len(str(cursor.last))}} ", "dim")]
        head += [*padded([(step.actor or step.kind, "actor")], min(16, width // 4)), (" ", "text")]
        right: Line = (
            [(" ▲ largest jump" if width > 50 else " ▲", "error")] if row == self._outlier else []
        )
        trust = cursor.history.index.trust_at(entry.step).trust
        right += [(f" {trust}", "warning")] if trust != "exact" else []
        change = transition(*entry.sides, width - 24) if entry.sides else [(step.summary, "text")]
        return spread(head + change, right, width)


class BlameDialog(Dialog):
    def __init__(self, session: Session, blame: Blame, why: Callable[[int], None]) -> None:
        self._why = why
        self._session, self._blame = session, blame
        self._view = _BlameView(blame)
        super().__init__(self._view, self._chart)
        self._behind = TextBar(self._cause_lines, "background")
        self._behind.styles.height = 5

    def contents(self) -> ComposeResult:
        yield self.box
        yield self._behind

    def keys(self) -> Sequence[Key]:
        if not self._blame.entries:
            return [Key(("enter", "b"), "", self.close)]
        return [
            Key(("enter",), "go to the step", lambda: self._go(to_cause=False)),
            Key(("o",), "go to what caused it", lambda: self._go(to_cause=True)),
            Key(("W",), "why", self._ask_why),
            Key(("b",), "", self.close),
        ]

    def _chart(self, width: int) -> list[Line]:
        numbers = self._blame.numbers()
        if len(numbers) < 2:
            return []
        span = f"  {min(numbers):g} to {max(numbers):g}"
        return [[(sparkline(numbers, width - len(span)), "number"), (span, "dim")]]

    def _cause_lines(self, width: int) -> list[Line]:
        blame, cursor = self._blame, self._blame.cursor
        if not blame.entries or (number := blame.entries[self._view.selected].step) > cursor.last:
            return []
        cause = cause_of(cursor.timeline, number, tuple(blame.path))
        label = "behind it" if cause is None or cause.exact else "probably behind it"
        lines: list[Line] = [
            spread([("─ ", "rule"), (f"{label} ", "strong")], [], width, ("─", "rule"))
        ]
        if cause is None:
            lines.append([(" The log shows no call or message behind this step.", "dim")])
        else:
            asked = [at for at in [call_step(cursor.history, cause.step)] if at is not None]
            for at in (*asked, cause.step):
                lines.append([(f" {at} ", "dim"), *step_spans(cursor.read(at), 0)])
        before, after = (cursor.history.snapshot_at(at).state.value for at in (number - 1, number))
        sides = (lookup(before, blame.path), lookup(after, blame.path))
        if blame.entries[self._view.selected].sides is None:
            changes = islice(diff(*sides, tuple(blame.path)), 5 - len(lines))
            lines += [[(" ", "text"), *change_line(change, width - 1)] for change in changes]
        return lines

    def _ask_why(self) -> None:
        self.close()
        self._why(min(self._blame.entries[self._view.selected].step, self._blame.cursor.last))

    def _go(self, *, to_cause: bool) -> None:
        cursor = self._blame.cursor
        step = min(self._blame.entries[self._view.selected].step, cursor.last)
        cause = cause_of(cursor.timeline, step, tuple(self._blame.path)) if to_cause else None
        self._session.jump(step)
        if cause is not None:
            self._session.jump(cause.step)
        self.close()
