"""Lining up two sequences so that one inserted item does not displace all that follow."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

# The matcher is quadratic, so it only ever sees this many items of each side.
_WINDOW = 200


def matching_pairs(left: Sequence[int], right: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Indexes of equal items, rising on both sides."""
    start, shorter = 0, min(len(left), len(right))
    while start < shorter and left[start] == right[start]:
        yield start, start
        start += 1
    at_left = at_right = start
    for anchor in [*_anchors(left, right, start), (len(left), len(right))]:
        yield from _match_in_windows(left, right, (at_left, at_right), anchor)
        if anchor[0] < len(left):
            yield anchor
        at_left, at_right = anchor[0] + 1, anchor[1] + 1


def _anchors(left: Sequence[int], right: Sequence[int], start: int) -> list[tuple[int, int]]:
    """The longest rising chain of items that occur once on each side."""
    if max(len(left), len(right)) - start <= _WINDOW:
        return []
    in_left, in_right = Counter(left[start:]), Counter(right[start:])
    place = {item: at for at, item in enumerate(right[start:], start) if in_right[item] == 1}
    pairs = [
        (at, place[item])
        for at, item in enumerate(left[start:], start)
        if in_left[item] == 1 and item in place
    ]
    ends: list[int] = []
    end_pairs: list[int] = []
    previous: list[int] = []
    for number, (_, at_right) in enumerate(pairs):
        length = bisect_left(ends, at_right)
        previous.append(end_pairs[length - 1] if length else -1)
        ends[length : length + 1], end_pairs[length : length + 1] = [at_right], [number]
    chain, number = [], end_pairs[-1] if end_pairs else -1
    while number >= 0:
        chain.append(pairs[number])
        number = previous[number]
    return chain[::-1]


def _match_in_windows(
    left: Sequence[int], right: Sequence[int], start: tuple[int, int], stop: tuple[int, int]
) -> Iterator[tuple[int, int]]:
    (a, b), (a_stop, b_stop) = start, stop
    while a < a_stop and b < b_stop:
        if left[a] == right[b]:
            yield a, b
            a, b = a + 1, b + 1
            continue
        ours, theirs = left[a : min(a + _WINDOW, a_stop)], right[b : min(b + _WINDOW, b_stop)]
        blocks = SequenceMatcher(None, ours, theirs, autojunk=False).get_matching_blocks()[:-1]
        for block in blocks:
            yield from ((a + block.a + at, b + block.b + at) for at in range(block.size))
        last = blocks[-1] if blocks else None
        a += last.a + last.size if last else len(ours)
        b += last.b + last.size if last else len(theirs)
