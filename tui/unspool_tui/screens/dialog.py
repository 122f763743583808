"""What every dialog shares: a framed view, movement keys, and a line of its own keys."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.screen import ModalScreen

from unspool.errors import UnspoolError
from unspool_tui.actions import ACTIONS, key_label
from unspool_tui.drawing.lines import Line, width_of, wrap
from unspool_tui.panes.bars import key_hints
from unspool_tui.panes.box import Box
from unspool_tui.panes.canvas import Canvas, Painted
from unspool_tui.panes.view import View

_FAR = 10**9
WIDEST = 112
_NARROWEST = 40
_FEWEST_ROWS = 2
_FRAME_AND_GUTTERS = 4


class Key(NamedTuple):
    """One of a dialog's own keys."""

    keys: tuple[str, ...]
    word: str
    do: Callable[[], object]
    # What stands for the key in the bar, if not its name.
    label: str = ""


def move_in(view: View, action: str) -> None:
    """Carry out one of the table's movement actions."""
    page = max(1, view.height - 1)
    rows = {"up": -1, "down": 1, "page_up": -page, "page_down": page, "top": -_FAR, "bottom": _FAR}
    view.move(rows[action])


MOVEMENTS = {
    key: name
    for name in ("up", "down", "page_up", "page_down", "top", "bottom")
    for key in ACTIONS[name].keys
} | {"home": "top", "end": "bottom"}


class TextBar(Canvas):
    DEFAULT_CSS = "TextBar { height: 1; }"

    def __init__(self, text: Callable[[int], Sequence[Line]], ground: str = "bar") -> None:
        super().__init__()
        self._text = text
        self._ground = ground

    def paint(self, width: int, height: int) -> list[Painted]:
        return [(line, self._ground) for line in self._text(width)]

    def fit_height(self, width: int) -> None:
        self.styles.height = len(self._text(width))
        self.redraw()


class Dialog(ModalScreen[None], inherit_bindings=False):
    """The base of every dialog."""

    DEFAULT_CSS = """
    Dialog { align: center middle; background: $background 55%; }
    Dialog > Vertical {
        width: 100%; max-width: 112; height: 100%; max-height: 100%;
        border: round $primary; background: $background;
    }
    Dialog.whole { background: $background; }
    Dialog.whole > Vertical { max-width: 100%; max-height: 100%; border: none; }
    Dialog Box { height: 1fr; }
    """
    closing_keys: tuple[str, ...] = ("escape", "q")
    # Whether its lines keep their length at any width, so that it can be as narrow as they are.
    fits_width = False

    def __init__(
        self, view: View, pinned: Callable[[int], Sequence[Line]] = lambda width: ()
    ) -> None:
        super().__init__()
        self.box = Box(view, pinned=pinned)
        self.message: tuple[str, str] | None = None
        self._bar = TextBar(self._bar_lines)
        self._border = Vertical()
        self._fitted = (0, 0)

    def keys(self) -> Sequence[Key]:
        return ()

    def compose(self) -> ComposeResult:
        with self._border:
            yield from self.contents()
            yield self._bar

    def contents(self) -> ComposeResult:
        yield self.box

    def close(self) -> None:
        if self.app.screen is self:
            self.dismiss()

    def redraw(self) -> None:
        if not self.has_class("whole"):
            self._fit_to_contents()
        self._bar.fit_height(self._bar.size.width or 76)
        for canvas in self.query(Canvas):
            canvas.redraw()

    def on_key(self, event: events.Key) -> None:
        event.stop()
        event.prevent_default()
        if self.app.screen is self:
            self.take(event)

    def take(self, event: events.Key) -> None:
        self.press(event.key)

    def _fit_to_contents(self) -> None:
        """It grows with what it holds, and never shrinks, so that its rows do not jump about."""
        view, room = self.box.view, self.app.size
        width = min(room.width, WIDEST) - _FRAME_AND_GUTTERS
        view.height = room.height
        try:
            view.prepare(width)
            pinned = list(self.box.pinned(width))
            rows = range(view.count if self.fits_width and view.count < room.height else 0)
            lines = [view.line(row, width) for row in rows]
        except UnspoolError:
            return
        bar = self._bar_lines(width)
        others = (it.styles.height for it in self.query(TextBar) if it is not self._bar)
        height = len(pinned) + max(view.count, len(pinned), _FEWEST_ROWS) + len(bar) + 3
        height += sum(int(each.value) for each in others if each)
        if lines:
            title: Line = [(view.title + " " * 6, "text"), *view.note()]
            width = min(width, max(_NARROWEST, *map(width_of, (*lines, *pinned, *bar, title))))
        self._fitted = (max(self._fitted[0], width), max(self._fitted[1], height))
        self._border.styles.max_width = self._fitted[0] + _FRAME_AND_GUTTERS
        self._border.styles.height = self._fitted[1]

    def press(self, key: str) -> None:
        self.message = None
        self.attempt(lambda: self._take_key(key))

    def attempt(self, act: Callable[[], object]) -> None:
        """Do something that the user asked for, and show an expected error in the bar."""
        try:
            act()
        except UnspoolError as error:
            self.message = (str(error), "error")
        if self.is_attached:
            self.redraw()

    def _take_key(self, key: str) -> None:
        view = self.box.prepared()
        if own := next((each for each in self.keys() if key in each.keys), None):
            own.do()
        elif key in MOVEMENTS:
            move_in(view, MOVEMENTS[key])
        elif key in self.closing_keys:
            self.close()
        elif key == "ctrl+c":
            self.app.exit()

    def on_box_used(self, event: Box.Used) -> None:
        event.stop()
        self.press("enter" if event.twice else "")

    def on_screen_resume(self) -> None:
        self.redraw()

    def _bar_lines(self, width: int) -> list[Line]:
        if self.message:
            return list(wrap(self.message[0][:600], width - 1, self.message[1], 1))[:4]
        hints = [(it.label or key_label(it.keys[0]), it.word) for it in self.keys() if it.word]
        closing = [("Esc", "close")] if self.closing_keys else []
        return [key_hints([*hints, *closing])]
