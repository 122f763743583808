"""Finding things in a file by its indentation, as tirea's store lays it out.

JSON strings hold no raw line breaks, so in such a file a line's indentation gives its depth. That
yields line numbers without a second parse, and a way to go on after a damaged item.
"""

import re
from itertools import pairwise
from typing import NamedTuple

_START = re.compile(rb'\{\r?\n  "')
_MEMBER = re.compile(rb'\n  "([^"\\\n]*)": ?')
_ITEM = re.compile(rb"\n    [^ }\]\r\n]")
_OBJECT_ITEM = b"\n    {"
_SEPARATORS = b", \t\r\n"


class Span(NamedTuple):
    start: int
    end: int
    line: int


def members_of(data: bytes) -> dict[str, Span] | None:
    """Where the value of each top-level member is; None if the file is laid out another way."""
    if not _START.match(data):
        return None
    found = list(_MEMBER.finditer(data))
    closer = data.rfind(b"\n}", found[-1].end()) if found else -1
    ends = [each.start() for each in found[1:]] + [len(data) if closer < 0 else closer]
    members, line, counted_to = {}, 1, 0
    for member, end in zip(found, ends, strict=False):
        line += data.count(b"\n", counted_to, member.end())
        counted_to = member.end()
        members[member[1].decode(errors="replace")] = Span(member.end(), end, line)
    return members


def text_of(data: bytes, span: Span) -> bytes:
    return data[span.start : span.end].rstrip(_SEPARATORS)


def last_item_lines(data: bytes, array: Span, length: int, count: int) -> list[int] | None:
    """The lines of the last `count` items of an array of `length` objects, if it has that many."""
    if data.count(_OBJECT_ITEM, array.start, array.end) != length:
        return None
    lines, at = [], array.end
    line = array.line + data.count(b"\n", array.start, array.end)
    for _ in range(count):
        start = data.rfind(_OBJECT_ITEM, array.start, at)
        line -= data.count(b"\n", start, at)
        lines.append(line + 1)
        at = start
    return lines[::-1]


def items_of(data: bytes, array: Span) -> list[Span]:
    """The items of an array, whole or not."""
    starts = [each.end() - 1 for each in _ITEM.finditer(data, array.start, array.end)]
    closer = data.rfind(b"\n  ]", starts[-1], array.end) if starts else -1
    items, line, counted_to = [], array.line, array.start
    for start, end in pairwise([*starts, array.end if closer < 0 else closer]):
        line += data.count(b"\n", counted_to, start)
        counted_to = start
        items.append(Span(start, end, line))
    return items
