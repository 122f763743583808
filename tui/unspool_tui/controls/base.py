"""The base of the controls, and the part of the screen that they work on."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from textual.screen import Screen
from textual.timer import Timer

from unspool.errors import UnspoolError
from unspool.storage.preferences import PaneChoices
from unspool_tui.panes.box import Box
from unspool_tui.panes.conversation import ConversationView
from unspool_tui.panes.diff import DiffView
from unspool_tui.panes.state import StateView
from unspool_tui.panes.view import Selected
from unspool_tui.session.cursor import Cursor
from unspool_tui.session.jobs import Job
from unspool_tui.session.player import Player
from unspool_tui.session.session import Session
from unspool_tui.session.tree import Path

_AWAITED = "awaited"
# Work that ends this soon is done within the key press, so that the next key sees its result.
_SECONDS_WORTH_WAITING = 0.05


class MainScreen(Screen[None], inherit_bindings=False):
    """What controls may use of the debugger's screen."""

    session: Session
    boxes: dict[str, Box]
    state_view: StateView
    diff_view: DiffView
    conversation_view: ConversationView
    player: Player
    play_timer: Timer | None
    # The name of the box that has the focus, and whether it fills the screen.
    pane: str
    zoomed: bool
    layout_choices: PaneChoices

    @property
    def box(self) -> Box:
        return self.boxes[self.pane]

    def attempt(self, act: Callable[[], object]) -> None:
        """Do something that the user asked for, and show an expected error as a notice."""
        try:
            if self.session.cursor is not None:
                self.session.cursor.keep_place()
            act()
        except (UnspoolError, OSError) as error:
            self.session.fail(str(error))
        self.redraw()

    @cached_property
    def controls(self) -> list["Control"]:
        raise NotImplementedError

    def wanted_panes(self) -> list[str]:
        """The focused pane, and those that have something to show and are not hidden."""
        has_thread = self.session.cursor is not None
        return [
            name
            for name, box in self.boxes.items()
            if name == self.pane
            or not (name in self.layout_choices.hidden or (has_thread and box.is_needless()))
        ]

    def method(self, name: str) -> Callable[[], object]:
        """The method of that name, on whichever control has it."""
        found: Callable[[], object] = next(
            getattr(each, name) for each in self.controls if hasattr(each, name)
        )
        return found

    def redraw(self) -> None:
        """Bring the panes up to date. `DebuggerScreen` has the layout to do that with."""


class Control:
    """A group of actions, with the helpers that they share."""

    def __init__(self, screen: MainScreen) -> None:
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

    def go_or_notify(self, step: int | None, what: str, direction: int) -> None:
        if step is None:
            self.session.notify(f"No {'later' if direction > 0 else 'earlier'} {what}.", "dim")
        else:
            self.session.jump(step)
