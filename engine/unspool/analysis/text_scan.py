"""Ruling steps out of a text search by their raw bytes, without parsing them."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence

from unspool.replay import kinds
from unspool.replay.history import History
from unspool.sources.store import PLACE_BITS, PLACE_MASK

# JSON writers escape quotes, slashes and anything beyond ASCII, each in their own way, and numbers
# have many spellings. Only a run of letters is sure to stand in the bytes as it does in the text.
_LETTERS = re.compile(r"[a-z_]+")
_SPELLED_ALIKE = re.compile(r"[a-z_][a-z0-9_-]*")
# An escaped letter or digit, and the few other letters that fold to ASCII ones.
_DISGUISES = re.compile(rb"\\u(?:00[2-7d]|01[37]|1e9|212a|fb0)")
_RAW_DISGUISES = tuple(letter.encode() for letter in "ßẞſKİﬀﬁﬂﬃﬄﬅﬆ")
_NUMBER_WORDS = "infinity nan e"
_STEPS_PER_SLICE = 2048


def needle_for(words: Sequence[str]) -> bytes | None:
    """Lower-case bytes that any record holding all the words must contain."""
    runs = [run for word in words for run in _SPELLED_ALIKE.findall(word.casefold())]
    usable = [run for run in runs if _LETTERS.findall(run)[0] not in _NUMBER_WORDS or len(run) > 8]
    return max(usable, key=len).encode() if usable else None


def candidate_steps(
    history: History, needle: bytes, first: int, last: int
) -> Iterator[tuple[Sequence[int], int]]:
    """In slices: the steps that may hold `needle`, and the last step that the slice covers."""
    handles, step = history.handles, first
    while step <= last:
        block = handles[step] >> PLACE_BITS
        limit = min(last + 1, step + _STEPS_PER_SLICE)
        stop = max(step + 1, bisect_left(handles, (block + 1) << PLACE_BITS, step, limit))
        together = handles[step:stop]
        if not min(together) >> PLACE_BITS == block == max(together) >> PLACE_BITS:
            stop = step + 1
        yield _in_block(history, needle, range(step, stop)), stop - 1
        step = stop


def _in_block(history: History, needle: bytes, steps: range) -> Sequence[int]:
    data = history.store.block_bytes(history.handles[steps.start])
    if data is None:
        return steps
    lowered = data.lower()
    if _DISGUISES.search(lowered) or (
        not data.isascii() and any(each in data for each in _RAW_DISGUISES)
    ):
        return steps
    # A note may add text of its own, and a word may be split between deltas.
    unseen = history.notes or history.kinds.find(kinds.DELTA, steps.start, steps.stop) >= 0
    if needle not in lowered and not unseen:
        return ()
    places = {place for place, line in enumerate(lowered.split(b"\n")) if needle in line}
    handles, notes, codes = history.handles, history.notes, history.kinds
    return [
        step
        for step in steps
        if handles[step] & PLACE_MASK in places or step in notes or codes[step] == kinds.DELTA
    ]
