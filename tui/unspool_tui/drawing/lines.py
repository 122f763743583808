"""Lines of styled text. They are never markup, and are made safe as they are measured."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style
from textual.strip import Strip

from unspool_tui.sanitise import visible

# Text and its role, one of those in `themes`.
Span = tuple[str, str]
Line = list[Span]

# Joiners and combining marks take no cell, so a cell may stand for several characters.
_CHARACTERS_PER_CELL = 8


def _cells(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def width_of(line: Line) -> int:
    return sum(_cells(text) for text, _ in line)


def fit(line: Iterable[Span], width: int) -> Line:
    """Safe text of at most `width` cells, cut between graphemes and ending in … if it was cut."""
    fitted: Line = []
    left = width
    for text, role in line:
        shown, cells = _fitted(text[: (max(left, 0) + 1) * _CHARACTERS_PER_CELL], left)
        if cells > left:
            if left > 0:
                return [*fitted, (shown, role)]
            return _ending_in_dots(fitted)
        if shown:
            fitted.append((shown, role))
        left -= cells
    return fitted


@lru_cache(maxsize=4096)  # Most of the screen's rows are the same from one key to the next.
def _fitted(text: str, room: int) -> tuple[str, int]:
    """The text as it is shown in that many cells, and the cells that all of it would take."""
    shown = visible(text)
    cells = _cells(shown)
    return (set_cell_size(shown, room - 1) + "…" if cells > room > 0 else shown), cells


def _ending_in_dots(line: Line) -> Line:
    if not line:
        return line
    text, role = line[-1]
    return [*line[:-1], (set_cell_size(text, max(0, _cells(text) - 1)) + "…", role)]


def clipped_start(text: str, length: int) -> str:
    """Text cut at its start, for pointers and paths, whose end says most."""
    return text if len(text) <= length else "…" + text[len(text) - length + 1 :]


def clipped_middle(text: str, length: int) -> str:
    """Text cut in the middle, for keys, which often differ only at one end."""
    tail = length // 2
    return text if len(text) <= length else f"{text[: length - tail - 1]}…{text[-tail:]}"


def padded(line: Iterable[Span], width: int, filler: Span = (" ", "text")) -> Line:
    fitted = fit(line, width)
    return [*fitted, (filler[0] * (width - width_of(fitted)), filler[1])]


def spread(left: Line, right: Line, width: int, filler: Span = (" ", "text")) -> Line:
    """`right` against the right edge, and as much of `left` as then fits."""
    right = fit(right, width)
    return [*padded(left, width - width_of(right), filler), *right]


def to_strip(line: Line, width: int, styles: Mapping[str, Style]) -> Strip:
    return Strip([Segment(text, styles[role]) for text, role in padded(line, width)], width)


def highlighted(line: Line, words: Sequence[str]) -> Line:
    if not words:
        return line
    pattern = re.compile(f"({'|'.join(map(re.escape, words))})", re.IGNORECASE)
    return [
        (piece, "match" if position % 2 else role)
        for text, role in line
        for position, piece in enumerate(pattern.split(text[:2000]))
    ]


def wrap_line(line: Iterable[Span], width: int, indent: int = 0) -> Iterator[Line]:
    """As many rows as the spans need, made only as they are asked for. Line feeds break rows."""
    width = max(width, 8)
    indent = min(indent, width // 2)
    row: Line = []
    used = 0
    for text, role in line:
        at = 0
        while at < len(text):
            end, breaks = _next_piece(text, at, width - used, alone=used <= indent)
            piece = visible(text[at:end].rstrip("\r\n").replace("\t", " "))
            row.append((piece, role))
            used, at = used + _cells(piece), end
            if breaks:
                yield row
                row, used = [(" " * indent, "text")], indent
    if len(row) > 1 or used != indent or not row:
        yield row


def _next_piece(text: str, at: int, room: int, *, alone: bool) -> tuple[int, bool]:
    """Where the piece that starts at `at` ends, and whether the row ends with it."""
    window = text[at : at + room + 1]
    if not (window.isascii() and window.isprintable()):
        window = text[at : at + (room + 1) * _CHARACTERS_PER_CELL]
    line, line_feed, _ = window.partition("\n")
    count = _characters_that_fit(line.removesuffix("\r") if line_feed else line, room)
    if line_feed and count >= len(line.removesuffix("\r")):
        return at + len(line) + 1, True
    if at + count == len(text):
        return len(text), False
    space = line.rfind(" ", 0, count)
    if space >= 0 and (space > count // 3 or not alone):
        return at + space + 1, True
    return at + (max(count, 1) if alone or room > 24 else 0), True


def _characters_that_fit(text: str, room: int) -> int:
    if text.isascii() and text.isprintable():
        return min(len(text), max(room, 0))
    low, high = 0, len(text)
    while low < high:
        middle = (low + high + 1) // 2
        fits = _cells(visible(text[:middle].replace("\t", " "))) <= room
        low, high = (middle, high) if fits else (low, middle - 1)
    return low


def wrap(text: str, width: int, role: str = "text", indent: int = 0) -> Iterator[Line]:
    lead: Line = [(" " * indent, "text")] if indent else []
    return wrap_line([*lead, (text, role)], width, indent)


def at_most(lines: Iterable[Line], count: int, indent: int = 0) -> Iterator[Line]:
    for number, line in enumerate(lines):
        if number == count:
            yield [(" " * indent + "… Enter opens it in full", "dim")]
            return
        yield line
