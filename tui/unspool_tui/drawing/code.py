"""Source code as coloured lines, lexed only as far as it is read."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any

from unspool_tui.drawing.lines import Line, wrap_line

if TYPE_CHECKING:
    from pygments.lexer import Lexer

_LINES_LEXED_AT_ONCE = 120
# Lexers are regular expressions, and some take very long on minified text.
LONGEST_LINE_LEXED = 1000
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_ROLES = {
    "Token.Comment": "guess",
    "Token.Keyword": "constant",
    "Token.Operator.Word": "constant",
    "Token.Literal.String": "string",
    "Token.Literal.Number": "number",
    "Token.Name.Builtin": "number",
    "Token.Name.Attribute": "number",
    "Token.Name.Function": "key",
    "Token.Name.Class": "key",
    "Token.Name.Tag": "key",
    "Token.Name.Decorator": "warning",
    "Token.Generic.Heading": "accent",
    "Token.Generic.Subheading": "key",
    "Token.Generic.Inserted": "good",
    "Token.Generic.Deleted": "removed",
}


def text_lines(text: str) -> Iterator[str]:
    """Each line without its ending, and with tabs as spaces."""
    return (line[0].rstrip("\r\n").expandtabs(4) for line in _LINE.finditer(text))


def coloured(text: str, language: str | None = None, path: str | None = None) -> Iterator[Line]:
    """One line of spans for each line of the text."""
    lexer, lines = _lexer((language or "")[:40], (path or "")[-80:]), text_lines(text)
    while batch := list(islice(lines, _LINES_LEXED_AT_ONCE)):
        if lexer is None or max(map(len, batch)) > LONGEST_LINE_LEXED:
            yield from ([(line, "text")] for line in batch)
            continue
        line: Line = []
        for _, kind, value in lexer.get_tokens_unprocessed("\n".join(batch) + "\n"):
            *ended, rest = value.split("\n")
            for piece in ended:
                yield [*line, (piece, _role(kind))]
                line = []
            line.append((rest, _role(kind)))


def code_lines(lines: Iterator[Line], width: int, first_number: int | None) -> Iterator[Line]:
    for number, line in enumerate(lines, first_number or 0):
        gutter = "" if first_number is None else f"{number:>4} "
        yield from wrap_line([(gutter, "dim"), *line], width, len(gutter) + 2)


@lru_cache(maxsize=64)
def _lexer(language: str, path: str) -> "Lexer | None":
    """From Pygments' own table: its lookups by name load every plug-in when they miss."""

    from pygments.lexers import find_lexer_class, get_all_lexers

    file = path.replace("\\", "/").rpartition("/")[2]
    known = list(get_all_lexers(plugins=False))
    found = [name for name, aliases, _, _ in known if language.lower() in aliases]
    if not found and file:
        ending = "*." + file.rpartition(".")[2]
        listed = [each for each in known if ending in each[2] or file in each[2]]
        # Of several for one ending, that which is named after it, or else the most general.
        listed.sort(key=lambda each: (ending[2:] not in each[1], -len(each[2])))
        found = [each[0] for each in listed]
    kind = find_lexer_class(found[0]) if found else None
    return kind() if kind else None


@lru_cache(maxsize=512)
def _role(kind: Any) -> str:
    return "text" if kind is None else _ROLES.get(str(kind)) or _role(kind.parent)
