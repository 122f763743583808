"""The keys, straight from the action table, and the query language."""

from collections.abc import Iterator

from unspool_tui.actions import GROUPS, keys_label
from unspool_tui.drawing.lines import Line, wrap_line
from unspool_tui.screens.dialog import Dialog
from unspool_tui.screens.lists import TextPage
from unspool_tui.wording import GLYPHS

_KEY_WIDTH = 14
_QUERY_WIDTH = 22
_QUERY_EXAMPLES = {
    'toner "out of stock"': "words in messages, arguments, results and written values",
    "kind:patch": "also actor:NAME and tool:NAME",
    "error": "steps where something failed",
    "changed:/cart/*/price": "steps that really change a value; * is any one key",
    "/cart/total > 100": "steps at which this becomes true; also = != < <= >= ~",
    "-tool:search": "a leading - negates a term; all terms must hold",
}
_FLAGS = {"!": "finding", "⚑": "mark", "≈": "inferred", "⊞": "folded", "■": "breakpoint hit"}


def help_dialog() -> Dialog:
    dialog = Dialog(TextPage("Help", _lines))
    dialog.closing_keys = (*Dialog.closing_keys, "question_mark")
    return dialog


def _lines(width: int) -> Iterator[Line]:
    for group, actions in GROUPS.items():
        yield [(group, "strong")]
        for action in actions:
            line: Line = [
                (f"  {keys_label(action):<{_KEY_WIDTH}}", "accent"),
                (action.description, "text"),
            ]
            yield from wrap_line(line, width, _KEY_WIDTH + 2)
        yield []
    yield [("Queries, for search, filter and breakpoints", "strong")]
    for example, meaning in _QUERY_EXAMPLES.items():
        line = [(f"  {example:<{_QUERY_WIDTH}} ", "accent"), (meaning, "text")]
        yield from wrap_line(line, width, _QUERY_WIDTH + 3)
    yield []
    yield [("Marks", "strong")]
    legend = {glyph: kind for kind, glyph in GLYPHS.items()} | _FLAGS
    spans = [
        span
        for glyph, word in legend.items()
        for span in ((f"  {glyph}", "accent"), (f"\xa0{word}", "text"))
    ]
    yield from wrap_line(spans, width)
