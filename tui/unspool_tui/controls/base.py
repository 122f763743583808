"""What all controls can reach."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from textual.screen import Screen

from unspool_tui.panes.view import Selected
from unspool_tui.session.cursor import Cursor
from unspool_tui.session.jobs import Job
from unspool_tui.session.tree import Path

if TYPE_CHECKING:
    from unspool_tui.screens.debugger import DebuggerScreen

_AWAITED = "awaited"
# Work that ends this soon is done within the key press, so that the next key sees its result.
_SECONDS_WORTH_WAITING = 0.05


class Control:
    def __init__(self, screen: "DebuggerScreen") -> None:
        self.screen = screen
        self.session = screen.session

    @property
    def cursor(self) -> Cursor:
        assert self.session.cursor is not None
        return self.session.cursor

    def show(self, dialog: Screen[Any]) -> None:
        self.screen.app.push_screen(dialog)

    def state_selection(self) -> Selected:
        """The selected value of the Diff tab while that is showing, else of the State tab."""
        box, state = self.screen.boxes["state"], self.screen.state_view
        in_diff = box.prepared().selection() if box.view is self.screen.diff_view else None
        state.prepare(0)
        return in_diff or state.selection()

    def selected_path(self) -> Path:
        return self.state_selection().path or ()

    def wait_for(
        self,
        label: str,
        work: Iterator[object],
        done: Callable[[], None],
        progress: Callable[[], float] | None = None,
    ) -> None:
        """Do `work` with progress on show, where Esc can cancel it, and then call `done`."""
        self.session.jobs.start(_AWAITED, Job(work, done, label, progress))
        self.session.jobs.hurry(_AWAITED, _SECONDS_WORTH_WAITING)

    def go_or_say(self, step: int | None, what: str, direction: int) -> None:
        if step is None:
            self.session.say(f"No {'later' if direction > 0 else 'earlier'} {what}.", "dim")
        else:
            self.session.jump(step)
