"""What every dialog shares: a framed view, movement keys, and a line of its own keys."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.screen import ModalScreen

from unspool.errors import UnspoolError
from unspool_tui.actions import ACTIONS, key_label
from unspool_tui.drawing.lines import Line, wrap
from unspool_tui.panes.bars import key_hints
from unspool_tui.panes.box import Box
from unspool_tui.panes.canvas import Canvas, Painted
from unspool_tui.panes.view import View

_FAR = 10**9


class Key(NamedTuple):
    """One of a dialog's own keys."""

    keys: tuple[str, ...]
    word: str
    do: Callable[[], object]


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
        width: 100%; max-width: 112; height: 100%; max-height: 36;
        border: round $primary; background: $background;
    }
    Dialog.whole > Vertical { max-width: 100%; max-height: 100%; border: none; }
    Dialog Box { height: 1fr; }
    """
    closing_keys: tuple[str, ...] = ("escape", "q")

    def __init__(
        self, view: View, pinned: Callable[[int], Sequence[Line]] = lambda width: ()
    ) -> None:
        super().__init__()
        self.box = Box(view, pinned=pinned)
        self.message: tuple[str, str] | None = None
        self._bar = TextBar(self._bar_lines)

    def keys(self) -> Sequence[Key]:
        return ()

    def compose(self) -> ComposeResult:
        with Vertical():
            yield from self.contents()
            yield self._bar

    def contents(self) -> ComposeResult:
        yield self.box

    def close(self) -> None:
        if self.app.screen is self:
            self.dismiss()

    def redraw(self) -> None:
        self._bar.fit_height(self._bar.size.width or 76)
        for canvas in self.query(Canvas):
            canvas.redraw()

    def on_key(self, event: events.Key) -> None:
        event.stop()
        event.prevent_default()
        if self.app.screen is self:
            self.press(event.key)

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
        hints = [(key_label(each.keys[0]), each.word) for each in self.keys() if each.word]
        return [key_hints([*hints, ("Esc", "close")])]
