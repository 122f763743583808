"""How one state differs from another, down to the leaves."""

from collections.abc import Iterator, Sequence
from itertools import islice

from unspool.values.diff import Change
from unspool.values.types import MISSING
from unspool_tui.drawing.lines import Line
from unspool_tui.drawing.values import change_lines
from unspool_tui.panes.state import has_state
from unspool_tui.panes.view import CursorView, Selected, View
from unspool_tui.session.cursor import MOST_CHANGES, changes_counted
from unspool_tui.session.tree import text_path

_LOOK_AHEAD = 50


class ChangesView(View):
    """A list of changes, laid out only as far as it has been scrolled. Subclasses supply them."""

    def __init__(self) -> None:
        super().__init__()
        self._rows: list[tuple[Line, Change | None]] = []
        self._rest: Iterator[tuple[Line, Change | None]] = iter(())
        self._shown: Sequence[Change] | None = None
        self._width = 0

    def changes(self) -> Sequence[Change]:
        return ()

    def prepare(self, width: int) -> None:
        changes = self.changes()
        if changes is not self._shown or width != self._width:
            self.selected = self.selected if changes is self._shown else 0
            self._shown, self._width = changes, width
            self._rows, self._rest = [], self._lay_out(changes, width)
        self.select(self.selected)

    @property
    def count(self) -> int:
        return len(self._rows)

    def line(self, row: int, width: int) -> Line:
        return self._rows[row][0]

    def select(self, row: int) -> None:
        self._rows += islice(self._rest, max(0, row + self.height + _LOOK_AHEAD - len(self._rows)))
        super().select(row)

    def selection(self) -> Selected | None:
        change = self._rows[self.selected][1] if self._rows else None
        if change is None:
            return None
        value = change.before if change.after is MISSING else change.after
        return Selected(change.pointer or "State", value, text_path(change.path))

    def _lay_out(
        self, changes: Sequence[Change], width: int
    ) -> Iterator[tuple[Line, Change | None]]:
        for change in changes:
            yield from ((line, change) for line in change_lines(change, width))
        if len(changes) >= MOST_CHANGES:
            yield [("… and more; `unspool diff` lists them all", "dim")], None


class DiffView(CursorView, ChangesView):
    """The Diff tab: what the step under the cursor changed in the state."""

    title = "Diff"
    hints = (("←→", "step"), ("b", "blame"), ("d", "pin a base"), ("]", "tab"))
    empty = "The state does not change here. d pins a step to compare others with."

    def is_blank(self) -> bool:
        return not has_state(self.cursor)

    def changes(self) -> Sequence[Change]:
        return self.cursor.changes(self.cursor.pinned_base)

    def note(self) -> Line:
        base = self.cursor.pinned_base
        if base is not None:
            return [(f"Δ{base}→{self.cursor.step}", "accent")]
        return [(changes_counted(self.changes()), "dim")] if self.changes() else []
