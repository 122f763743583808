"""Two threads side by side, of any formats."""

import re
from array import array
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate, compress, count, zip_longest
from operator import ne
from typing import NamedTuple

from unspool.analysis.amendments import amendments_of
from unspool.analysis.scope import Scope
from unspool.analysis.signatures import (
    StepSignature,
    signed_steps,
    start_signature,
    state_signature,
    streamed_text,
    without_ids,
)
from unspool.replay import kinds
from unspool.replay.history import History
from unspool.replay.timeline import Timeline, snapshot_of
from unspool.replay.turns import turns_of
from unspool.slices import Sliced, as_part, finish
from unspool.values.diff import Change, diff
from unspool.values.equality import equal, identical
from unspool.values.types import JsonObject

_STEPS_PER_SLICE = 32
_EVERYTHING = Scope()
# How much of the progress shown is given to finding the shared start.
_SHARE_OF_THE_START = 0.2


class Row(NamedTuple):
    """One row of a comparison: a step of each side, or None for a side that has none here."""

    left: StepSignature | None
    right: StepSignature | None

    @property
    def same(self) -> bool:
        return bool(self.left and self.right and self.left.signature == self.right.signature)


class Rows:
    """The rows of a comparison. Those of the shared start are made on demand."""

    def __init__(self, shared: bytes = b"") -> None:
        """The rows of two threads that start alike.

        `shared` has the kind of each step in that start.
        """
        # Of each run of deltas only the last step ends a row.
        self._ends = array("I")
        start = 0
        for run in re.finditer(re.escape(bytes([kinds.DELTA])) + b"+", shared):
            self._ends.extend(range(start, run.start()))
            start = run.end() - 1
        self._ends.extend(range(start, len(shared)))
        self.own: list[Row] = []

    @property
    def shared_count(self) -> int:
        return len(self._ends)

    def __len__(self) -> int:
        return len(self._ends) + len(self.own)

    def __getitem__(self, number: int) -> Row:
        if number >= len(self._ends):
            return self.own[number - len(self._ends)]
        both = StepSignature(self._ends[number - 1] + 1 if number else 0, self._ends[number], 0, 0)
        return Row(both, both)


class Comparison:
    """Two threads, aligned step by step. Run `compute` to its end before reading `rows`."""

    def __init__(self, left: Timeline, right: Timeline, scope: Scope = _EVERYTHING) -> None:
        self.scope = scope
        self.left = left
        self.right = right
        self.rows = Rows()
        self.progress = 0.0
        self._parting: tuple[int, int] | None = None

    def compute(self) -> Iterator[None]:
        for done in self._compute_in_slices():
            self.progress = done or self.progress
            yield

    def _compute_in_slices(self) -> Sliced[None]:
        histories = (self.left.history, self.right.history)
        shared = yield from as_part(last_shared_step(*histories), 0, _SHARE_OF_THE_START)
        amended = (amendments_of(self.left, self.right), amendments_of(self.right, self.left))
        shared = 0 if any(each.edit_steps for each in amended) else shared
        sides: list[list[StepSignature]] = []
        total = sum(history.last - shared for history in histories)
        starts = (0, histories[0].last - shared)
        for done, history, amendments in zip(starts, histories, amended, strict=True):
            sides.append([])
            signatures = signed_steps(history, shared + 1, self.scope, amendments)
            for number, signed in enumerate(signatures):
                sides[-1] += [signed] if signed else []
                if number % _STEPS_PER_SLICE == 0:
                    signed_part = (done + (signed.last - shared if signed else number)) / total
                    yield min(1, _SHARE_OF_THE_START + (1 - _SHARE_OF_THE_START) * signed_part)
        self.rows = Rows(bytes(histories[0].kinds[: shared + 1]) if shared else b"")
        if not shared:
            first_steps = (
                start_signature(h, self.scope, it) for h, it in zip(histories, amended, strict=True)
            )
            self.rows.own.append(Row(*(StepSignature(0, 0, each, 0) for each in first_steps)))
        for number, row in enumerate(_rows(sides[0], sides[1], "signature")):
            self.rows.own.append(row)
            if number % _STEPS_PER_SLICE == 0:
                yield 1.0
        if (first := self.first_difference) is not None:
            self._parting = yield from _where_streams_part(histories, self.rows[first])

    def run(self) -> "Comparison":
        finish(self._compute_in_slices())
        return self

    @property
    def first_difference(self) -> int | None:
        """The index of the first row that differs."""
        numbered = enumerate(self.rows.own, self.rows.shared_count)
        return next((at for at, row in numbered if not row.same), None)

    def diverged_at(self) -> tuple[int, int] | None:
        """The first differing step of each side; one past its end for a side that has ended."""
        first = self.first_difference
        if first is None:
            return None
        if self._parting is not None:
            return self._parting
        later = self.rows.own[first - self.rows.shared_count :]
        left = next((row.left.first for row in later if row.left), self.left.last_step + 1)
        right = next((row.right.first for row in later if row.right), self.right.last_step + 1)
        return left, right

    def steps_at(self, row_number: int) -> tuple[int, int]:
        """Where each thread stands after this row."""
        earlier = range(row_number, -1, -1)
        left = next(row.left.last for at in earlier if (row := self.rows[at]).left)
        right = next(row.right.last for at in earlier if (row := self.rows[at]).right)
        return left, right

    def differences(self, left: int | str = "end", right: int | str = "end") -> list[Change]:
        if self.scope.ignores(()):
            return []
        frames = (self.left.at(left), self.right.at(right))
        before, after = (self.scope.pruned((), snapshot_of(each).state.value) for each in frames)
        return list(diff(before, after))

    def end_alike(self) -> bool:
        """Whether the final states differ in nothing but times and generated ids."""
        histories = (self.left.history, self.right.history)
        ends = (
            state_signature(it, it.snapshot_at(it.last).state.value, self.scope) for it in histories
        )
        return len(set(ends)) == 1

    def totals(self) -> dict[str, JsonObject]:
        """Steps, turns, tokens and cost of each side, and the second minus the first."""
        left, right = _totals(self.left), _totals(self.right)
        return {
            name: {
                "first": left[name],
                "second": right[name],
                "difference": None
                if None in (left[name], right[name])
                else right[name] - left[name],
            }
            for name in left
        }


def _where_streams_part(histories: Sequence[History], row: Row) -> Sliced[tuple[int, int] | None]:
    """The first delta that differs, inside a row that stands for a whole run of deltas."""
    texts, ends = [], []
    for history, side in zip(histories, row, strict=True):
        if side is None or history.kinds[side.first] != kinds.DELTA:
            return None
        pieces = []
        for step in range(side.first, side.last + 1):
            pieces.append(without_ids(streamed_text(history, step)))
            if step % _STEPS_PER_SLICE == 0:
                yield 1.0
        texts.append("".join(pieces))
        ends.append((side.first, list(accumulate(map(len, pieces)))))
    alike = next(compress(count(), map(ne, *texts)), min(map(len, texts)))
    left, right = (first + bisect_right(lengths, alike) for first, lengths in ends)
    return left, right


def _totals(timeline: Timeline) -> JsonObject:
    run = timeline.history.head.run
    turns = len(turns_of(timeline.history))
    return {
        "steps": timeline.last_step,
        "turns": turns,
        "tokens": run.total_tokens,
        "cost": run.cost,
    }


def _rows(left: Sequence[StepSignature], right: Sequence[StepSignature], by: str) -> Iterator[Row]:
    """Match equal steps; between those, steps of the same shape; and then the rest in order."""
    keys = ([getattr(each, by) for each in left], [getattr(each, by) for each in right])
    a = b = 0
    pairs = matching_pairs(*keys)
    while True:
        a_next, b_next = next(pairs, (len(left), len(right)))
        if by == "signature" and a < a_next and b < b_next:
            yield from _rows(left[a:a_next], right[b:b_next], "shape")
        else:
            yield from map(Row._make, zip_longest(left[a:a_next], right[b:b_next]))
        if a_next == len(left):
            return
        yield Row(left[a_next], right[b_next])
        a, b = a_next + 1, b_next + 1


# Lining up two sequences so that one inserted item does not displace all that follow.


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


# The steps that two threads took from the very same records, as a fork and its origin did.


_STEPS_PER_SLICE = 256


def last_shared_step(left: History, right: History) -> Sliced[int]:
    """The last step up to which both threads have identical records, and so identical frames."""
    if left.fold is not right.fold or not _start_alike(left, right):
        return 0
    shared, shorter = 0, min(left.last, right.last)
    while shared < shorter and _same_record(left, right, shared + 1):
        shared += 1
        if shared % _STEPS_PER_SLICE == 0:
            yield shared / shorter
    # A run of deltas is compared as a whole, and this one may go on.
    while left.kinds[shared] == kinds.DELTA:
        shared -= 1
    return shared


def _start_alike(left: History, right: History) -> bool:
    first, second = left.snapshot_at(0), right.snapshot_at(0)
    messages = ([each.to_json() for each in start.messages.value] for start in (first, second))
    return (
        equal(first.state.value, second.state.value)
        and equal(first.scratch.value, second.scratch.value)
        and equal(*messages)
    )


def _same_record(left: History, right: History, step: int) -> bool:
    if left.kinds[step] != right.kinds[step] or left.hints.get(step) is not right.hints.get(step):
        return False
    ours, theirs = left.refs[step], right.refs[step]
    raw = left.store.raw(ours)
    if raw is not None and raw == right.store.raw(theirs):
        return True
    records = [left.store.record(ours), right.store.record(theirs)]
    if (routing := left.fold.routing_keys) and all(type(each) is dict for each in records):
        records = [{key: each[key] for key in each if key not in routing} for each in records]
    return identical(*records)
