"""A pane: a title bar with tabs, and the visible rows of one view."""

from collections.abc import Callable, Sequence

from textual import events
from textual.message import Message
from textual.strip import Strip

from unspool.errors import UnspoolError
from unspool_tui.drawing.lines import Line, fit, padded, spread, width_of, wrap
from unspool_tui.panes.canvas import Canvas, Painted
from unspool_tui.panes.view import View

_WHEEL_ROWS = 3


class Box(Canvas):
    """One pane of the screen. It shows one of its views, a tab each."""

    class Used(Message):
        """The mouse has moved the selection or changed the tab; `twice` for a double click."""

        def __init__(self, box: "Box", *, twice: bool = False) -> None:
            super().__init__()
            self.box = box
            self.twice = twice

    def __init__(
        self,
        *views: View,
        number: str = "",
        id: str | None = None,
        pinned: Callable[[int], Sequence[Line]] = lambda width: (),
        ready: Callable[[], bool] = lambda: True,
    ) -> None:
        super().__init__(id)
        self.views = views
        self._chosen = views[0]
        # The title's last words: where to find a pane that takes no room.
        self.signpost = ""
        self.active = not number
        # Its corner and its side, where another pane stands to the left.
        self.left_edge = ""
        self.rows_drawn = 0
        self._number = number
        self.pinned = pinned
        self._ready = ready
        self._first_row_at = 1
        self._tabs_shown: list[View] = []
        self._tab_ends: list[int] = []

    def prepared(self) -> View:
        """The view, up to date: keys can arrive faster than the screen is painted."""
        self.view.prepare(self._inner_width(self.size.width or 80))
        return self.view

    def tabs(self) -> list[View]:
        """The views that have something to show for this thread."""
        is_choosy = len(self.views) > 1 and self._ready()
        return [view for view in self.views if not (is_choosy and view.is_blank())]

    def is_needless(self) -> bool:
        """Whether its chosen tab is blank. Once the user chooses another, it stays on screen."""
        return self._chosen.is_blank()

    def show_tab(self, offset: int) -> None:
        tabs = self.tabs()
        self.view = tabs[(tabs.index(self.view) + offset) % len(tabs)]

    @property
    def view(self) -> View:
        """The chosen tab, or the first while this thread has nothing for that one."""
        if len(self.views) > 1 and self._ready() and self._chosen.is_blank():
            return self.tabs()[0]
        return self._chosen

    @view.setter
    def view(self, view: View) -> None:
        self._chosen = view

    def paint(self, width: int, height: int) -> list[Painted]:
        inner = self._inner_width(width)
        body: list[Painted] = []
        note: Line = []
        try:
            if self._ready():
                body, note = self._body(inner, height - 1), self.view.note()
        except UnspoolError as error:
            body = [
                ([(" ", "text"), *line], "background") for line in wrap(str(error), inner, "error")
            ]
        body += [([], "background")] * (height - 1 - len(body))
        return [(self._title(note, width - bool(self.left_edge)), "background"), *body]

    def strips(self, width: int, height: int) -> list[Strip]:
        if not self.left_edge:
            return super().strips(width, height)
        painted = self.paint(width, height)
        corner, edge = (self.strip([(mark, "rule")], "background", 1) for mark in self.left_edge)
        return [
            (edge if y else corner) + self.strip(line, ground, width - 1)
            for y, (line, ground) in enumerate(painted)
        ]

    def _inner_width(self, width: int) -> int:
        # One cell marks the selection, and one is the scroll bar.
        return max(1, width - bool(self.left_edge) - 2)

    def _body(self, width: int, height: int) -> list[Painted]:
        view = self.view
        pinned = list(self.pinned(width))[: height // 2]
        self._first_row_at = 1 + len(pinned)
        view.height = max(1, height - len(pinned))
        view.prepare(width)
        view.scroll_into_view()
        body: list[Painted] = [([(" ", "text"), *line], "bar") for line in pinned]
        if not view.count:
            return body + [
                ([(" ", "text"), *each], "background") for each in wrap(view.empty, width, "dim")
            ]
        thumb = self._thumb()
        for y, row in enumerate(range(view.top, min(view.count, view.top + view.height))):
            chosen = view.has_selection and row == view.selected
            gutter = ("▌" if self.active else "▏", "accent") if chosen else (" ", "text")
            line = [
                gutter,
                *padded(view.line(row, width), width),
                ("▐" if y in thumb else " ", "rule"),
            ]
            body.append(
                (line, ("selected_elsewhere", "selected")[self.active] if chosen else "background")
            )
        self.rows_drawn += len(body)
        return body

    def _thumb(self) -> range:
        view = self.view
        if view.count <= view.height:
            return range(0)
        size = max(1, view.height * view.height // view.count)
        start = round(view.top * (view.height - size) / (view.count - view.height))
        return range(start, start + size)

    def _title(self, note: Line, width: int) -> Line:
        line: Line = [("─", "rule")]
        line += [(f" {self._number}", "accent" if self.active else "dim")] if self._number else []
        self._tab_ends = []
        tabs, shown_view = self.tabs(), self.view
        left = width - sum(len(view.title) + 2 for view in tabs) - 3
        # A note that warns, or says what the tab is showing, matters more than the other tabs.
        if sum(len(text) for text, role in note if role != "dim") + 4 > max(left, 4):
            tabs, left = [shown_view], width
        is_tight, self._tabs_shown = left < 0, tabs
        for view in tabs:
            current = "tab" if self.active and self._number else "strong"
            if view is shown_view:
                line += [(f" {view.title} ", current)]
            else:
                line += [(f" {view.title}" + " " * (not is_tight), "dim")]
            self._tab_ends.append(width_of(line) + bool(self.left_edge))
        line += [("─", "rule"), (f" {self.signpost} ", "dim")] if self.signpost else []
        room = width - width_of(line) - 4
        shown = fit(note, room) if room >= 5 else []
        right: Line = [(" ", "text"), *shown, (" ─", "rule")] if shown else []
        return spread(line, right, width, ("─", "rule"))

    def on_click(self, event: events.Click) -> None:
        if not self._ready():
            return
        row = self.view.top + event.y - self._first_row_at
        on_row = event.y >= self._first_row_at and row < self.prepared().count
        if event.y == 0:
            tabs = zip(self._tabs_shown, self._tab_ends, strict=False)
            self.view = next((view for view, end in tabs if event.x < end), self.view)
        elif on_row and self.view.has_selection and event.chain == 1:
            self.view.select(row)
        self.post_message(self.Used(self, twice=on_row and event.chain == 2))

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self._wheel(_WHEEL_ROWS)

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self._wheel(-_WHEEL_ROWS)

    def _wheel(self, rows: int) -> None:
        if self._ready():
            self.prepared().move(rows)
            self.post_message(self.Used(self))
