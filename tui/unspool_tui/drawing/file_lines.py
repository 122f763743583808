"""The lines of a file in colour. A lexer is chosen by the file's name alone."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from pygments.lexers import get_all_lexers, get_lexer_by_name
from pygments.token import Comment, Generic, Keyword, Name, Number, String

from unspool_tui.drawing.lines import Line

# Each block is coloured by itself, when it is first seen, so a jump to the end costs little.
_BLOCK = 400
_MOST_CHARACTERS_IN_A_BLOCK = 40_000
_LONGEST_LINE = 1000
_ROLES = (
    (Comment, "guess"),
    (String, "string"),
    (Number, "number"),
    (Keyword, "constant"),
    (Name.Function, "key"),
    (Name.Class, "key"),
    (Name.Tag, "key"),
    (Name.Decorator, "warning"),
    (Name.Builtin, "number"),
    (Generic.Heading, "accent"),
    (Generic.Subheading, "accent"),
)


@lru_cache(64)
def _lexer_for(name: str) -> Any:
    ending = name.rpartition(".")[2]
    found = [
        aliases
        for _, aliases, patterns, _ in get_all_lexers(plugins=False)
        if aliases
        and any(each[-1] in (name[-1:], "]", "*") and fnmatchcase(name, each) for each in patterns)
    ]
    best = max(found, key=lambda aliases: ending in aliases, default=None)
    return get_lexer_by_name(best[0], stripnl=False) if best else None


@lru_cache(256)
def _role_of(token: Any) -> str:
    return next((role for kind, role in _ROLES if token in kind), "text")


class ColouredLines:
    """`texts` must already be safe to print, with no line endings."""

    def __init__(self, path: str, texts: Sequence[str]) -> None:
        self._name, self._texts = path.rpartition("/")[2], texts
        self._blocks: dict[int, list[Line]] = {}

    def line(self, position: int) -> Line:
        block, offset = divmod(position, _BLOCK)
        if block not in self._blocks:
            self._blocks[block] = self._coloured(self._texts[block * _BLOCK :][:_BLOCK])
        line, text = self._blocks[block][offset : offset + 1], self._texts[position]
        is_whole = line and "".join(piece for piece, _ in line[0]) == text
        return line[0] if is_whole else [(text, "text")]

    def _coloured(self, texts: Sequence[str]) -> list[Line]:
        source = "\n".join(text if len(text) <= _LONGEST_LINE else "" for text in texts)
        if (lexer := _lexer_for(self._name)) is None:
            return []
        lines: list[Line] = [[]]
        for token, text in lexer.get_tokens(source[:_MOST_CHARACTERS_IN_A_BLOCK]):
            first, *others = text.split("\n")
            lines[-1].append((first, _role_of(token)))
            lines += [[(other, _role_of(token))] for other in others]
        return lines
