"""Panes, tabs and the program itself."""

from unspool.storage.preferences import remember_panes
from unspool_tui import screens
from unspool_tui.controls.base import Control
from unspool_tui.screens.dialog import move_in

_RESIZE_FACTOR = 1.2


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
        self._change_thread(-1)

    def next_thread(self) -> None:
        self._change_thread(1)

    def zoom(self) -> None:
        self.screen.zoomed = not self.screen.zoomed

    def grow_pane(self) -> None:
        self._resize(_RESIZE_FACTOR)

    def shrink_pane(self) -> None:
        self._resize(1 / _RESIZE_FACTOR)

    def hide_pane(self) -> None:
        screen, name = self.screen, self.screen.pane
        others = [each for each in screen.wanted_panes() if each != name]
        if not others:
            self.session.notify("This is the only pane.", "dim")
            return
        screen.layout_choices.hidden.add(name)
        remember_panes(screen.layout_choices)
        screen.pane = "timeline" if "timeline" in others else others[-1]
        self.session.notify(f"{list(screen.boxes).index(name) + 1} brings it back.", "dim")

    def help(self) -> None:
        self.show(screens.help.HelpDialog())

    def palette(self) -> None:
        self.screen.app.action_command_palette()

    def theme(self) -> None:
        self.screen.app.action_toggle_dark()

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
        elif cursor and cursor.pinned_base is not None:
            cursor.pinned_base = None
        elif self.session.runs.are_many:
            screen.method("runs")()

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
        choices, self.screen.pane = self.screen.layout_choices, pane
        if pane in choices.hidden:
            choices.hidden.remove(pane)
            remember_panes(choices)

    def _resize(self, factor: float) -> None:
        choices, name = self.screen.layout_choices, self.screen.pane
        choices.resize(name, factor)
        remember_panes(choices)

    def _change_thread(self, offset: int) -> None:
        """Past either end of a run's own threads lies the next run."""
        view = self.screen.boxes["threads"].prepared()
        if 0 <= view.selected + offset < view.count or not self.session.runs.are_many:
            view.move(offset)
            return
        threads = [each for each, _ in self.session.catalog.tree()]
        if 0 <= (at := threads.index(self.cursor.timeline) + offset) < len(threads):
            self.session.select(threads[at])

    def _cycle_panes(self, offset: int) -> None:
        names = self.screen.wanted_panes()
        self._focus(names[(names.index(self.screen.pane) + offset) % len(names)])

    def _cycle_tabs(self, offset: int) -> None:
        box = self.screen.box
        (box if len(box.views) > 1 else self.screen.boxes["state"]).show_tab(offset)
