"""The keys, straight from the action table, and the query language."""

from collections.abc import Iterator, Sequence

from textual import events

from unspool_tui.actions import GROUPS, keys_label
from unspool_tui.drawing.lines import Line, highlighted, wrap_line
from unspool_tui.panes.view import Page
from unspool_tui.screens.dialog import Dialog, Key
from unspool_tui.wording import GLYPHS

_KEY_WIDTH = 14
_QUERY_WIDTH = 22
_QUERY_EXAMPLES = {
    'toner "out of stock"': "words in messages, arguments, results and written values",
    "kind:patch": "also actor:NAME and tool:NAME",
    "error": "steps where something failed",
    "changed:/cart/*/price": "steps that really change a value; * is any one key",
    "/cart/total > 100": "steps at which this becomes true; also = != < <= >= ~",
    "arg:/amount > 100": "a call's arguments; also result:/total = 5",
    "re:PATTERN": "a regular expression; sent:WORD looks in what the model was sent",
    "status:failed": "for runs; also model:NAME, format:NAME and since:2d",
    "-tool:search": "a leading - negates a term; all terms must hold",
}
_FLAGS = {
    "!": "finding",
    "⚑": "mark",
    "≈": "inferred",
    "⊞": "folded",
    "■": "breakpoint hit",
    "↳": "sub-agent",
}


class _HelpPage(Page):
    title = "Help"
    empty = "No key or term matches."
    # What is being searched for; None until / is pressed.
    typed: str | None = None
    table_keys: Sequence[tuple[str, str]] = ()

    def subject(self) -> object:
        return self.typed

    def note(self) -> Line:
        return [] if self.typed is None else [("/ ", "accent"), (f"{self.typed}▏", "text")]

    def lay_out(self, width: int) -> Iterator[Line]:
        words = (self.typed or "").lower().split()
        sections = [
            (group, _KEY_WIDTH, [(keys_label(each), each.description) for each in actions])
            for group, actions in GROUPS.items()
        ]
        sections.insert(0, ("The table of runs", _KEY_WIDTH, list(self.table_keys)))
        queries = list(_QUERY_EXAMPLES.items())
        sections.append(("Queries, for search, filter and breakpoints", _QUERY_WIDTH, queries))
        for title, indent, entries in sections:
            found = [
                it for it in entries if all(w in " ".join((title, *it)).lower() for w in words)
            ]
            yield from [[(title, "strong")]] if found else ()
            for name, meaning in found:
                line: Line = [(f"  {name:<{indent}} ", "accent"), (meaning, "text")]
                yield from wrap_line(highlighted(line, words), width, indent + 3)
            yield from [[]] if found else ()
        yield from () if words else _legend(width)


class HelpDialog(Dialog):
    closing_keys = (*Dialog.closing_keys, "question_mark")

    def __init__(self, table_keys: Sequence[tuple[str, str]] = ()) -> None:
        self._page = _HelpPage()
        self._page.table_keys = table_keys
        super().__init__(self._page)

    def keys(self) -> Sequence[Key]:
        typed = self._page.typed
        if typed is None:
            return [Key(("slash",), "search", lambda: self._type(""))]
        return [
            Key(("backspace",), "", lambda: self._type(typed[:-1] if typed else None)),
            Key(("escape",), "", lambda: self._type(None)),
        ]

    def take(self, event: events.Key) -> None:
        if self._page.typed is not None and event.is_printable:
            self.attempt(lambda: self._type(f"{self._page.typed}{event.character}"))
        else:
            super().take(event)

    def _type(self, text: str | None) -> None:
        self._page.typed, self._page.top = text, 0


def _legend(width: int) -> Iterator[Line]:
    yield [("Marks", "strong")]
    legend = {glyph: kind for kind, glyph in GLYPHS.items()} | _FLAGS
    spans = [
        span
        for glyph, word in legend.items()
        for span in ((f"  {glyph}", "accent"), (f"\xa0{word}", "text"))
    ]
    yield from wrap_line(spans, width)
