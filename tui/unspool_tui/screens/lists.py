"""Dialogs that are a list to choose from, or a page to read."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from textual.app import App

from unspool.values.codec import dumps
from unspool.values.preview import counted
from unspool.values.types import Json
from unspool_tui.drawing.lines import Line, wrap
from unspool_tui.drawing.values import json_lines
from unspool_tui.panes.view import Page, Selected, View
from unspool_tui.screens.dialog import Dialog, Key


class Choice(NamedTuple):
    """A row of a list. One with nothing to `do` is a heading or a remark, and is skipped."""

    line: Line | Callable[[int], Line]
    do: Callable[[], object] | None = None
    tag: object = None


def heading(text: str) -> Choice:
    return Choice([(text, "strong")])


class ChoicesView(View):
    def __init__(self, title: str, choices: Sequence[Choice] = (), empty: str = "") -> None:
        super().__init__()
        self.title, self.empty = title, empty
        self.choices: Sequence[Choice] = ()
        self.show(choices)

    def show(self, choices: Sequence[Choice]) -> None:
        self.choices = choices
        self._settle(min(self.selected, len(choices) - 1), 1)

    @property
    def chosen(self) -> Choice | None:
        return self.choices[self.selected] if self.has_selection else None

    @property
    def count(self) -> int:
        return len(self.choices)

    def line(self, row: int, width: int) -> Line:
        line = self.choices[row].line
        return line(width) if callable(line) else line

    def select(self, row: int) -> None:
        self._settle(max(0, min(row, self.count - 1)), 1 if row >= self.selected else -1)

    def _settle(self, row: int, direction: int) -> None:
        onward, back = range(max(row, 0), self.count), range(row, -1, -1)
        order = (onward, back) if direction > 0 else (back, onward)
        found = next((at for rows in order for at in rows if self.choices[at].do), None)
        self.has_selection, self.selected = found is not None, found or 0


class Picker(Dialog):
    """A dialog that is a list to choose from."""

    def __init__(self, title: str, choices: Sequence[Choice] = (), empty: str = "") -> None:
        self.list = ChoicesView(title, choices, empty)
        super().__init__(self.list)

    def keys(self) -> Sequence[Key]:
        return [Key(("enter",), "go", self.choose)]

    def choose(self) -> None:
        if (chosen := self.list.chosen) and chosen.do:
            self.close()
            chosen.do()


def confirmation_of(
    app: App[Any], title: str, paragraphs: Sequence[str], button: str, do: Callable[[], object]
) -> Picker:
    """A dialog that says what is about to happen. Enter does it, and Esc does not."""
    width = min(app.size.width, 86) - 6
    lines = [Choice(line) for text in paragraphs for line in (*wrap(text, width), [])]
    dialog = Picker(title, [*lines, Choice([(f" {button} ", "tab")], do)])
    dialog.fits_width = True
    return dialog


class TextPage(Page):
    def __init__(self, title: str, lines: Callable[[int], Iterable[Line]]) -> None:
        super().__init__()
        self.title = title
        self._make_lines = lines

    def lay_out(self, width: int) -> Iterable[Line]:
        return self._make_lines(width)


def copy_value(app: App[int], value: Json) -> str:
    """Text goes as it is and anything else as JSON. Returns what to tell the user."""
    text = value if type(value) is str else dumps(value, 2)
    # The clipboard takes UTF-8, which has no form for a lone surrogate.
    app.copy_to_clipboard(text.encode("utf-8", "backslashreplace").decode())
    return f"Copied {counted(len(text), 'character')}"


class PageDialog(Dialog):
    """A dialog that shows a page. `y` copies its value."""

    fits_width = True

    def __init__(self, page: Page, value: Json) -> None:
        super().__init__(page)
        self._value = value

    def keys(self) -> Sequence[Key]:
        return [Key(("y",), "copy", self._copy), Key(("enter",), "", self.close)]

    def _copy(self) -> None:
        self.message = (copy_value(self.app, self._value), "good")


def viewer(shown: Selected) -> PageDialog:
    """One value in full."""

    def lines(width: int) -> Iterable[Line]:
        value = shown.value
        return wrap(value, width) if type(value) is str else json_lines(value, width)

    return PageDialog(TextPage(shown.label[-70:], lines), shown.value)
