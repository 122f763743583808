"""Which lines two texts have in common, in a time that stays near linear."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from operator import eq

from unspool.values.equality import common_prefix

# The matcher is quadratic, so it only gets stretches with at most this many pairs of lines.
_MOST_PAIRS_MATCHED = 40_000


def split_lines(text: str) -> list[str]:
    """Lines with their endings. As in git, only a line feed ends one."""
    *ended, rest = text.split("\n")
    return [f"{line}\n" for line in ended] + ([rest] if rest else [])


def matching_lines(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """Pairs of positions of equal lines, rising on both sides."""
    return list(_matches(old, new, 0, 0, may_split=True))


def _matches(
    old: Sequence[str], new: Sequence[str], old_at: int, new_at: int, *, may_split: bool
) -> Iterator[tuple[int, int]]:
    head = common_prefix(old, new, eq)
    tail = common_prefix(reversed(old[head:]), reversed(new[head:]), eq)
    yield from zip(range(old_at, old_at + head), range(new_at, new_at + head), strict=True)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    old_at, new_at = old_at + head, new_at + head
    if 0 < len(old) * len(new) <= _MOST_PAIRS_MATCHED:
        for a, b, size in SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks():
            yield from ((old_at + a + each, new_at + b + each) for each in range(size))
    elif old and new and may_split:
        a = b = 0
        for x, y in [*_anchors(old, new), (len(old), len(new))]:
            if a < x and b < y:
                yield from _matches(old[a:x], new[b:y], old_at + a, new_at + b, may_split=False)
            if x < len(old):
                yield old_at + x, new_at + y
            a, b = x + 1, y + 1
    old_at, new_at = old_at + len(old), new_at + len(new)
    yield from zip(range(old_at, old_at + tail), range(new_at, new_at + tail), strict=True)


def _anchors(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """The longest rising chain of lines that each side has just once, as in patience diff."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: y for y, line in enumerate(new) if in_new[line] == in_old[line] == 1}
    ends: list[int] = []
    previous: dict[int, int] = {}
    old_place: dict[int, int] = {}
    for x, line in enumerate(old):
        if (y := places.get(line)) is not None:
            length = bisect_left(ends, y)
            ends[length : length + 1] = [y]
            previous[y], old_place[y] = ends[length - 1] if length else -1, x
    chain, at = [], ends[-1] if ends else -1
    while at >= 0:
        chain.append((old_place[at], at))
        at = previous[at]
    return chain[::-1]
