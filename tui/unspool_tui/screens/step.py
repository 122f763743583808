"""One step in full, as it should be read."""

from collections.abc import Callable, Sequence

from unspool_tui.panes.step import StepView
from unspool_tui.screens.dialog import Dialog, Key
from unspool_tui.screens.lists import copy_value
from unspool_tui.session.session import Session


class StepDialog(Dialog):
    def __init__(self, session: Session, move: Callable[[int], None]) -> None:
        self._view = StepView(session, in_full=True)
        super().__init__(self._view)
        self._move = move

    def keys(self) -> Sequence[Key]:
        return [
            Key(("right", "l"), "step", lambda: self._move(1), "←→"),
            Key(("left", "h"), "", lambda: self._move(-1)),
            Key(("y",), "copy", self._copy),
            Key(("v",), "readable" if self._view.is_raw else "raw record", self._toggle_raw),
            Key(("enter",), "", self.close),
        ]

    def _toggle_raw(self) -> None:
        self._view.is_raw, self._view.top = not self._view.is_raw, 0

    def _copy(self) -> None:
        self.message = (copy_value(self.app, self._view.copied().value), "good")
