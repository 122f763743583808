"""Asking for one line of text."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Input

from unspool.errors import QueryError, UnspoolError
from unspool.storage.preferences import past_queries, remember_query
from unspool_tui.drawing.lines import Line, wrap
from unspool_tui.sanitise import visible
from unspool_tui.screens.dialog import TextBar

# For each running app, the answers given so far, by the prompt's label.
_ANSWERS = WeakKeyDictionary[object, dict[str, list[str]]]()


class Prompt(ModalScreen[None]):
    """`accept` gets the text. If it raises, the prompt stays open and shows why.

    Up and Down recall earlier answers to the same prompt. Those of the `history` "query" are
    shared by all prompts for queries, and outlive the program.
    """

    DEFAULT_CSS = """
    Prompt { align: left bottom; background: transparent; }
    Prompt > Vertical { height: auto; background: $surface; }
    Prompt Input, Prompt Input:focus {
        border: none; height: 1; padding: 0 1; background: $surface; background-tint: transparent;
    }
    """

    def __init__(
        self,
        label: str,
        accept: Callable[[str], object],
        *,
        value: str = "",
        hint: str = "",
        history: str | None = None,
    ) -> None:
        super().__init__()
        self._label, self._hint, self._accept = label, hint, accept
        self._error: UnspoolError | None = None
        self._input = Input(visible(value))
        self._input.cursor_blink = False
        self._above = TextBar(self._lines)
        self._focused_at = float("inf")
        self._is_query = history == "query"
        # The last entry is the text that is being written.
        self._recalled = [*(past_queries() if self._is_query else self._answers()), value]
        self._at = len(self._recalled) - 1

    def _answers(self) -> list[str]:
        return _ANSWERS.setdefault(self.app, {}).setdefault(self._label, [])

    def compose(self) -> ComposeResult:
        with Vertical():
            yield self._above
            yield self._input

    def on_mount(self) -> None:
        self._above.fit_height(self.app.size.width)

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        self._focused_at = min(self._focused_at, event.time)

    def on_key(self, event: events.Key) -> None:
        if event.key in ("escape", "ctrl+c") and self.app.screen is self:
            event.stop()
            self.dismiss()
        elif event.key in ("up", "down"):
            self._recalled[self._at] = self._input.value
            step = 1 if event.key == "down" else -1
            self._at = max(0, min(self._at + step, len(self._recalled) - 1))
            self._input.value = visible(self._recalled[self._at])
            self._input.cursor_position = len(self._input.value)
        elif event.is_printable and event.character:  # It came before the input had the focus.
            self._input.replace(event.character, *self._input.selection)
        elif event.key == "ctrl+s" or (event.key == "enter" and event.time < self._focused_at):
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
            if event.value.strip():
                (remember_query if self._is_query else self._answers().append)(event.value)
            self.dismiss()

    def _lines(self, width: int) -> list[Line]:
        lines: list[Line] = [[(f" {self._label}", "accent"), (f"  {self._hint}", "dim")]]
        if self._error is not None:
            lines += list(wrap(str(self._error)[:500], width - 1, "error", 1))[:4]
        if isinstance(self._error, QueryError) and self._error.column < width:
            lines.append([(" " * self._error.column + "▾", "error")])
        return lines
