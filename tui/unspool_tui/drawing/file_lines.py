"""The lines of a file in colour. A lexer is chosen by the file's name alone."""

from collections.abc import Sequence

from unspool_tui.drawing.code import LONGEST_LINE_LEXED, coloured
from unspool_tui.drawing.lines import Line

# Each block is coloured by itself, when it is first seen, so a jump to the end costs little.
_BLOCK = 120
_MOST_CHARACTERS_IN_A_BLOCK = 40_000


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
        source = "\n".join(text if len(text) <= LONGEST_LINE_LEXED else "" for text in texts)
        return list(coloured(source[:_MOST_CHARACTERS_IN_A_BLOCK], path=self._name))
