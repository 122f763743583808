"""A dialog of fields to edit, with a preview and a button."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from unspool.branching.edits import parse_assignment
from unspool.values.codec import dumps, loads
from unspool.values.equality import walk
from unspool.values.pointer import format_pointer
from unspool.values.preview import counted, one_line
from unspool.values.printed import opened
from unspool.values.types import Json
from unspool_tui.drawing.lines import Line, padded, wrap
from unspool_tui.sanitise import safe_json, visible
from unspool_tui.screens.dialog import Dialog, Key
from unspool_tui.screens.external_editor import edit_externally
from unspool_tui.screens.lists import Choice, ChoicesView, TextPage
from unspool_tui.screens.prompt import Prompt
from unspool_tui.session.jobs import Jobs

LABEL_WIDTH = 18
_LONGEST_INLINE_EDIT = 2000
_PREVIEW_LINES = 8
_LEAVES_OFFERED = 12


class Field(NamedTuple):
    """Something to edit as text. `take` may raise to refuse it."""

    label: str
    text: Callable[[], str]
    take: Callable[[str], None]
    is_json: bool = False


def setting(label: str, value: str, do: Callable[[], object], tag: object = None) -> Choice:
    shown = (one_line(value), "text") if value else ("—", "dim")
    return Choice([*padded([(f"  {label}", "key")], LABEL_WIDTH), (" ", "text"), shown], do, tag)


def member_fields(value: Json, take: Callable[[str], None]) -> list[Field]:
    """Fields for the values inside JSON, or text that spells it. `take` gets `POINTER=JSON`."""
    value = opened(value)
    if type(value) not in (dict, list):
        return []
    found = list(islice(walk(value), _LEAVES_OFFERED + 1))
    fields = [_member_field(format_pointer(path), leaf, take) for path, leaf in found if path]
    if len(fields) > _LEAVES_OFFERED:
        fields[_LEAVES_OFFERED:] = [Field("POINTER=JSON", str, partial(_take_assignment, take))]
    return fields


def _member_field(pointer: str, value: Json, take: Callable[[str], None]) -> Field:
    return Field(
        pointer,
        partial(safe_json, value),
        lambda text: take(f"{pointer}={dumps(loads(text))}"),
        True,
    )


def _take_assignment(take: Callable[[str], None], text: str) -> None:
    parse_assignment(text)
    take(text)


class Form(Dialog):
    closing_keys = ("escape",)
    button = ""
    # Whatever holds the user's changes. It is replaced, never changed.
    edits: object = None

    def __init__(self, jobs: Jobs, title: str) -> None:
        self._jobs = jobs
        self.list = ChoicesView(title)
        super().__init__(self.list, self._preview_lines)
        self._warned_about = self.edits
        self._refused: dict[str, str] = {}
        # Each line of the preview, with its role.
        self._preview: list[tuple[str, str]] = []

    def rebuild(self) -> None:
        raise NotImplementedError

    def carry_out(self) -> None:
        raise NotImplementedError

    def _cancel(self) -> None:
        self._jobs.cancel(self)
        self.message = ("Cancelled; nothing was written.", "warning")

    def keys(self) -> Sequence[Key]:
        if self in self._jobs:
            return [Key(("escape",), "", self._cancel)]
        return [
            Key(("enter", "space"), "edit or choose", self._activate),
            Key(("e",), "edit in $EDITOR", self._edit_chosen_externally),
            Key(("ctrl+s",), self.button.split()[0].lower(), self.carry_out),
            Key(("escape",), "", self._leave),
            Key(("v",), "", self._show_preview),
            Key(("tab",), "", lambda: self.list.move(1)),
            Key(("shift+tab",), "", lambda: self.list.move(-1)),
        ]

    def on_mount(self) -> None:
        self.rebuild()

    def field_row(self, field: Field, shown: str | None = None) -> Choice:
        value = field.text() if shown is None else shown
        return setting(field.label, value, partial(self._ask, field), field)

    def _preview_lines(self, width: int) -> list[Line]:
        entries = self._preview or [("No edits so far.", "dim")]
        lines = [line for text, role in entries[:20] for line in wrap(text, width, role)]
        most = max(3, min(_PREVIEW_LINES, self.app.size.height // 2 - 4))
        if len(lines) > most:
            lines[most - 1 :] = [
                [(f"… {counted(len(entries), 'line')} in all; v shows them", "dim")]
            ]
        return lines

    def _leave(self) -> None:
        if self.edits is self._warned_about:
            self.close()
        else:
            self._warned_about = self.edits
            self.message = (
                f"Esc again drops your edits. Ctrl+S: {self.button.lower()}.",
                "warning",
            )

    def _show_preview(self) -> None:
        def lines(width: int) -> Iterator[Line]:
            return (line for text, role in self._preview for line in wrap(text, width, role))

        self.app.push_screen(Dialog(TextPage("Preview", lines)))

    def _activate(self) -> None:
        if (chosen := self.list.chosen) and chosen.do:
            chosen.do()

    def _ask(self, field: Field) -> None:
        text = field.text()
        if len(text) > _LONGEST_INLINE_EDIT or visible(text) != text:
            self._edit_externally(field)
            return
        hint = 'as JSON, so a string needs "quotes"' if field.is_json else ""
        self.app.push_screen(Prompt(field.label[-60:], field.take, value=text, hint=hint))

    def _edit_chosen_externally(self) -> None:
        if (chosen := self.list.chosen) and isinstance(chosen.tag, Field):
            self._edit_externally(chosen.tag)

    def _edit_externally(self, field: Field) -> None:
        # Text that was refused is offered again, so that a typo does not lose the work.
        text = self._refused.pop(field.label, None) or field.text()
        edited = edit_externally(self.app, text, ".json" if field.is_json else ".txt")
        self._refused[field.label] = edited
        field.take(edited)
        del self._refused[field.label]
