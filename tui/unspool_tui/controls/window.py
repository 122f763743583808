"""Panes, tabs and the program itself."""

from unspool.storage.preferences import remember_theme
from unspool_tui import screens
from unspool_tui.controls.base import Control
from unspool_tui.drawing.themes import DARK_THEME, LIGHT_THEME
from unspool_tui.screens.dialog import move_in


class WindowControls(Control):
    _has_warned_of_restore = False

    def up(self) -> None:
        move_in(self.screen.box.prepared(), "up")

    def down(self) -> None:
        move_in(self.screen.box.prepared(), "down")

    def page_up(self) -> None:
        move_in(self.screen.box.prepared(), "page_up")

    def page_down(self) -> None:
        move_in(self.screen.box.prepared(), "page_down")

    def top(self) -> None:
        move_in(self.screen.box.prepared(), "top")

    def bottom(self) -> None:
        move_in(self.screen.box.prepared(), "bottom")

    def activate(self) -> None:
        view = self.screen.box.prepared()
        if not view.activate():
            self.screen.method(view.opens_with)()

    def focus_threads(self) -> None:
        self._focus("threads")

    def focus_timeline(self) -> None:
        self._focus("timeline")

    def focus_state(self) -> None:
        self._focus("state")

    def focus_detail(self) -> None:
        self._focus("detail")

    def next_pane(self) -> None:
        self._cycle_panes(1)

    def previous_pane(self) -> None:
        self._cycle_panes(-1)

    def previous_tab(self) -> None:
        self._cycle_tabs(-1)

    def next_tab(self) -> None:
        self._cycle_tabs(1)

    def previous_thread(self) -> None:
        self.screen.boxes["threads"].prepared().move(-1)

    def next_thread(self) -> None:
        self.screen.boxes["threads"].prepared().move(1)

    def zoom(self) -> None:
        self.screen.zoomed = not self.screen.zoomed

    def help(self) -> None:
        self.show(screens.help.help_dialog())

    def palette(self) -> None:
        self.screen.app.action_command_palette()

    def theme(self) -> None:
        app = self.screen.app
        light = app.current_theme.dark
        app.theme = (LIGHT_THEME if light else DARK_THEME).name
        remember_theme(light=light)

    def back(self) -> None:
        """Esc: cancel or clear one thing for each press, the most recent kind first."""
        screen, cursor, jobs = self.screen, self.session.cursor, self.session.jobs
        if jobs.cancel_awaited():
            self.session.notify("Cancelled.", "dim")
            if cursor and cursor.search and not cursor.search.complete:
                cursor.search = None
        elif screen.zoomed:
            screen.zoomed = False
        elif screen.state_view.searched:
            screen.state_view.searched = None
        elif cursor and cursor.search:
            jobs.cancel((cursor, "search"))
            cursor.search = None
        elif cursor and cursor.filter:
            jobs.cancel((cursor, "filter"))
            cursor.filter = None
        elif cursor:
            cursor.pinned_base = None

    def quit(self) -> None:
        links = (breakpoints.link for breakpoints in self.session.breakpoints.values())
        if self._has_warned_of_restore or all(link.restore_taken for link in links):
            self.screen.app.exit(0)
        else:
            self._has_warned_of_restore = True
            self.session.notify(
                "The agent has not taken the restore yet. q again drops it.", "warning"
            )

    def _focus(self, pane: str) -> None:
        self.screen.pane = pane

    def _cycle_panes(self, offset: int) -> None:
        names = list(self.screen.boxes)
        self._focus(names[(names.index(self.screen.pane) + offset) % len(names)])

    def _cycle_tabs(self, offset: int) -> None:
        box = self.screen.box
        (box if len(box.views) > 1 else self.screen.boxes["state"]).show_tab(offset)
