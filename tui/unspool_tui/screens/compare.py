"""Two threads side by side."""

from collections.abc import Callable, Sequence
from itertools import islice, permutations

from textual.app import ComposeResult

from unspool.analysis.compare import Comparison
from unspool.analysis.signatures import StepSignature
from unspool.values.diff import Change, diff
from unspool.values.types import Json
from unspool.workspace.catalog import outdated_origin
from unspool_tui.drawing.lines import Line, Span, padded, wrap, wrap_line
from unspool_tui.drawing.steps import step_spans
from unspool_tui.panes.box import Box
from unspool_tui.panes.diff import ChangesView
from unspool_tui.panes.view import View
from unspool_tui.screens.dialog import Dialog, Key
from unspool_tui.session.cursor import MOST_CHANGES, Cursor, changes_counted
from unspool_tui.session.session import Session
from unspool_tui.wording import cost_text, short_count


class _AlignedView(View):
    title = "Compare"

    def __init__(self, comparison: Comparison) -> None:
        super().__init__()
        self._comparison = comparison
        self._left, self._right = Cursor(comparison.left), Cursor(comparison.right)
        self._diverged = comparison.diverged_at()
        first = comparison.first_difference
        self.select(self.count - 1 if first is None else first)

    @property
    def count(self) -> int:
        return len(self._comparison.rows)

    def note(self) -> Line:
        if self._diverged is None:
            return [("the same steps", "good")]
        return [(f"diverges at step {self._diverged[0]}", "changed")]

    def line(self, row: int, width: int) -> Line:
        pair = self._comparison.rows[row]
        half = (width - 3) // 2
        sign: Span = (" │ ", "rule")
        if not pair.same:
            sign = (
                (" ≠ ", "changed")
                if pair.left and pair.right
                else (" < " if pair.left else " > ", "error")
            )
        left = _side(self._left, pair.left, half, faded=pair.same)
        return [
            *padded(left, half),
            sign,
            *_side(self._right, pair.right, half, faded=pair.same),
        ]

    def steps(self) -> tuple[int, int]:
        left, right = self._comparison.steps_at(self.selected)
        return min(left, self._comparison.left.last_step), min(
            right, self._comparison.right.last_step
        )


def _side(cursor: Cursor, signed: StepSignature | None, width: int, *, faded: bool) -> Line:
    cursor.keep_place()
    if signed is None or signed.last > cursor.last:
        return []
    spans = step_spans(cursor.read(signed.last), width - 4)
    number = (f"{signed.last:>{len(str(cursor.last))}} ", "dim")
    return [number, *((text, "dim") if faded else (text, role) for text, role in spans)]


class _StatesView(ChangesView):
    title = "State difference here"
    empty = "The two states are the same here."

    def __init__(self, comparison: Comparison, aligned: _AlignedView) -> None:
        super().__init__()
        self._comparison, self._aligned = comparison, aligned
        self._cached: tuple[tuple[int, int] | None, list[Change]] = (None, [])

    def changes(self) -> Sequence[Change]:
        steps = self._aligned.steps()
        if self._cached[0] != steps:
            sides = zip((self._comparison.left, self._comparison.right), steps, strict=True)
            left, right = (side.history.snapshot_at(step).state.value for side, step in sides)
            self._cached = (steps, list(islice(diff(left, right), MOST_CHANGES)))
        return self._cached[1]

    def note(self) -> Line:
        return [(f"left → right, {changes_counted(self.changes(), 'difference')}", "dim")]


class CompareDialog(Dialog):
    DEFAULT_CSS = "CompareDialog #states { height: 35%; }"

    def __init__(self, session: Session, comparison: Comparison, other: Callable[[], None]) -> None:
        self._session, self._comparison, self._choose_other = session, comparison, other
        self._aligned = _AlignedView(comparison)
        self._totals = comparison.totals()
        sides = permutations((comparison.left, comparison.right))
        self._outdated = list(filter(None, (outdated_origin(*pair) for pair in sides)))
        super().__init__(self._aligned, self._heading)
        self._boxes = (self.box, Box(_StatesView(comparison, self._aligned), id="states"))
        self._boxes[1].active = False
        self.add_class("whole")

    def contents(self) -> ComposeResult:
        yield from self._boxes

    def keys(self) -> Sequence[Key]:
        return [
            Key(("n",), "next", lambda: self._to_difference(1)),
            Key(("N",), "previous", lambda: self._to_difference(-1)),
            Key(("enter",), "go there", self._go),
            Key(("tab",), "pane", self._switch_box),
            Key(("equals_sign",), "other thread", self._compare_with_another),
            Key(("left", "h"), "", lambda: self._aligned.move(-1)),
            Key(("right", "l"), "", lambda: self._aligned.move(1)),
        ]

    def _heading(self, width: int) -> list[Line]:
        half = (width - 3) // 2
        figures: Line = []
        for name, sides in self._totals.items():
            if sides["first"] is not None or sides["second"] is not None:
                shown = [_figure(name, sides[key]) for key in ("first", "second", "difference")]
                sign = "+" if (sides["difference"] or 0) > 0 else ""
                moved = sides["difference"] and abs(sides["difference"]) >= 1e-4
                change = f" ({sign}{shown[2]})" if moved else ""
                figures += [
                    (f"{name} ", "key"),
                    (" → ".join(dict.fromkeys(shown[:2])), "text"),
                    (f"{change}  ", "changed"),
                ]
        names: Line = [*padded([(self._comparison.left.id, "strong")], half), (" │ ", "rule")]
        warnings = (line for text in self._outdated for line in wrap(f"! {text}", width, "warning"))
        return [
            *warnings,
            *wrap_line(figures, width),
            [*names, (self._comparison.right.id, "strong")],
        ]

    def _to_difference(self, direction: int) -> None:
        rows, start = self._comparison.rows, self._aligned.selected
        first = rows.shared_count
        later, earlier = range(max(first, start + 1), len(rows)), range(start - 1, first - 1, -1)
        onward = later if direction > 0 else earlier
        found = next((at for at in onward if not rows[at].same), None)
        if found is None:
            self.message = ("No more differences that way.", "dim")
        else:
            self._aligned.select(found)

    def _switch_box(self) -> None:
        self.box = self._boxes[self.box is self._boxes[0]]
        for box in self._boxes:
            box.active = box is self.box

    def _go(self) -> None:
        left, right = self._aligned.steps()
        if self._comparison.rows[self._aligned.selected].left:
            self._session.jump(left, self._comparison.left)
        else:
            self._session.jump(right, self._comparison.right)
        self.close()

    def _compare_with_another(self) -> None:
        self.close()
        self._choose_other()


def _figure(name: str, value: Json) -> str:
    return (
        "unknown" if value is None else cost_text(value) if name == "cost" else short_count(value)
    )
