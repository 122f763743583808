"""Asking for one line of text."""

from collections.abc import Callable

from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Input

from unspool.errors import QueryError, UnspoolError
from unspool_tui.drawing.lines import Line, wrap
from unspool_tui.sanitise import visible
from unspool_tui.screens.dialog import TextBar


class Prompt(ModalScreen[None]):
    """`accept` gets the text. If it raises, the prompt stays open and shows why."""

    DEFAULT_CSS = """
    Prompt { align: left bottom; background: transparent; }
    Prompt > Vertical { height: auto; background: $surface; }
    Prompt Input, Prompt Input:focus {
        border: none; height: 1; padding: 0 1; background: $surface; background-tint: transparent;
    }
    """

    def __init__(
        self, label: str, accept: Callable[[str], object], *, value: str = "", hint: str = ""
    ) -> None:
        super().__init__()
        self._label, self._hint, self._accept = label, hint, accept
        self._error: UnspoolError | None = None
        self._input = Input(visible(value))
        self._input.cursor_blink = False
        self._above = TextBar(self._lines)

    def compose(self) -> ComposeResult:
        with Vertical():
            yield self._above
            yield self._input

    def on_mount(self) -> None:
        self._above.fit_height(self.app.size.width)

    def on_key(self, event: events.Key) -> None:
        if event.key in ("escape", "ctrl+c") and self.app.screen is self:
            event.stop()
            self.dismiss()
        elif event.key == "ctrl+s":
            self._input.post_message(Input.Submitted(self._input, self._input.value))

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if self.app.screen is not self:
            return
        try:
            self._accept(event.value)
        except UnspoolError as error:
            self._error = error
            if isinstance(error, QueryError):
                self._input.cursor_position = error.column - 1
            self._above.fit_height(self.app.size.width)
        else:
            self.dismiss()

    def _lines(self, width: int) -> list[Line]:
        lines: list[Line] = [[(f" {self._label}", "accent"), (f"  {self._hint}", "dim")]]
        if self._error is not None:
            lines += list(wrap(str(self._error)[:500], width - 1, "error", 1))[:4]
        if isinstance(self._error, QueryError) and self._error.column < width:
            lines.append([(" " * self._error.column + "▾", "error")])
        return lines
