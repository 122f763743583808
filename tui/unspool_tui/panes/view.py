"""What a pane shows: rows, a selection and what can be done with it. No widget is needed."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from unspool.model.message import Message
from unspool.values.types import Json
from unspool_tui.drawing.lines import Line
from unspool_tui.session.cursor import Cursor
from unspool_tui.session.session import Session

_LOOK_AHEAD = 100


class Selected(NamedTuple):
    """A value that can be opened and copied; with a `path`, also blamed and watched."""

    label: str
    value: Json
    path: tuple[str, ...] | None = None
    # The message that it is a part of.
    message: Message | None = None


class View:
    """The content of a pane or dialog: rows, and a selection among them."""

    title = ""
    empty = ""
    # If not, the keys scroll it as a page.
    has_selection = True
    # The control's method that Enter calls where `activate` does nothing.
    opens_with = "view"
    # Keys for the footer while it has the focus, each with its word.
    hints: tuple[tuple[str, str], ...] = ()

    def __init__(self) -> None:
        self.selected = 0
        self.top = 0
        self.height = 20

    def prepare(self, width: int) -> None:
        """Called before rows are asked for. Must be cheap when nothing has changed."""

    @property
    def count(self) -> int:
        return 0

    def line(self, row: int, width: int) -> Line:
        return []

    def note(self) -> Line:
        """A few words for the right of the title bar."""
        return []

    def select(self, row: int) -> None:
        self.selected = max(0, min(row, self.count - 1))

    def move(self, rows: int) -> None:
        if self.has_selection:
            self.select(self.selected + rows)
        else:
            self.top = max(0, min(self.top + rows, self.count - self.height))

    def activate(self) -> bool:
        """Enter. Returns whether that did something; if not, `opens_with` is called."""
        return False

    def is_blank(self) -> bool:
        """Whether the thread has nothing for it to show at any step, so that it needs no room."""
        return False

    def selection(self) -> Selected | None:
        return None

    def copied(self) -> Selected | None:
        """What `y` copies."""
        return self.selection()

    def scroll_into_view(self) -> None:
        if self.has_selection:
            margin = min(2, (self.height - 1) // 3)
            if not self.top - 3 <= self.selected <= self.top + self.height + 3:
                self.top = self.selected - self.height // 2
            self.top = min(self.top, self.selected - margin)
            self.top = max(self.top, self.selected + margin + 1 - self.height)
        self.top = max(0, min(self.top, self.count - self.height))


class CursorView(View):
    """A view of the session's current thread. It is drawn only while there is one."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session

    @property
    def cursor(self) -> Cursor:
        assert self.session.cursor is not None
        return self.session.cursor


class Page(View):
    """Text that is laid out only as far as it has been scrolled."""

    has_selection = False

    def __init__(self) -> None:
        super().__init__()
        self._lines: list[Line] = []
        self._rest: Iterator[Line] = iter(())
        self._laid_out_for: object = None

    def subject(self) -> object:
        """A key that differs whenever the page's text does, so that its layout can be cached."""
        return None

    def lay_out(self, width: int) -> Iterable[Line]:
        return ()

    def prepare(self, width: int) -> None:
        if self._laid_out_for != (key := (self.subject(), width)):
            self._laid_out_for, self._lines = key, []
            self._rest = iter(self.lay_out(width))
        self._reach(self.top)

    @property
    def count(self) -> int:
        return len(self._lines)

    def line(self, row: int, width: int) -> Line:
        return self._lines[row]

    def move(self, rows: int) -> None:
        self._reach(self.top + rows)
        super().move(rows)

    def _reach(self, top: int) -> None:
        wanted = top + self.height + (_LOOK_AHEAD if top else 1)
        self._lines += islice(self._rest, max(0, wanted - len(self._lines)))


class ThreadPage(CursorView, Page):
    """A page about the session's current thread."""

    def subject(self) -> object:
        return self.cursor.position
