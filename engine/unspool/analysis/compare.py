"""Two threads side by side, of any formats."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from unspool.analysis.alignment import matching_pairs
from unspool.analysis.signatures import Signed, signed_steps, start_signature
from unspool.replay.frame import snapshot_of
from unspool.replay.timeline import Timeline
from unspool.replay.turns import turns_of
from unspool.values.diff import Change, diff
from unspool.values.types import JsonObject

_STEPS_PER_SLICE = 32


class Row(NamedTuple):
    """A step of each side that belong together; None where only the other side has one."""

    left: Signed | None
    right: Signed | None

    @property
    def same(self) -> bool:
        return bool(self.left and self.right and self.left.signature == self.right.signature)


class Comparison:
    """Drive `compute` to its end, and then read `rows` and the rest."""

    def __init__(self, left: Timeline, right: Timeline) -> None:
        self.left = left
        self.right = right
        self.rows: list[Row] = []
        self.progress = 0.0

    def compute(self) -> Iterator[None]:
        sides: list[list[Signed]] = []
        total = max(1, self.left.last_step + self.right.last_step)
        for done, timeline in ((0, self.left), (self.left.last_step, self.right)):
            sides.append([Signed(0, 0, start_signature(timeline.history), 0)])
            for count, signed in enumerate(signed_steps(timeline.history)):
                sides[-1].append(signed)
                if count % _STEPS_PER_SLICE == 0:
                    self.progress = (done + signed.last) / total
                    yield
        left, right = sides
        self.rows = [Row(left[0], right[0])]
        for count, row in enumerate(_rows(left[1:], right[1:], "signature")):
            self.rows.append(row)
            if count % _STEPS_PER_SLICE == 0:
                yield

    def run(self) -> "Comparison":
        for _ in self.compute():
            pass
        return self

    @property
    def first_difference(self) -> int | None:
        """The index of the first row that differs."""
        return next((at for at, row in enumerate(self.rows) if not row.same), None)

    def diverged_at(self) -> tuple[int, int] | None:
        """The first differing step of each side; one past its end for a side that has ended."""
        first = self.first_difference
        if first is None:
            return None
        later = self.rows[first:]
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
        states = (snapshot_of(self.left.at(left)), snapshot_of(self.right.at(right)))
        return list(diff(states[0].state.value, states[1].state.value))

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


def _totals(timeline: Timeline) -> JsonObject:
    run = timeline.history.head.run
    turns = len(turns_of(timeline.history))
    return {
        "steps": timeline.last_step,
        "turns": turns,
        "tokens": run.total_tokens,
        "cost": run.cost,
    }


def _rows(left: Sequence[Signed], right: Sequence[Signed], by: str) -> Iterator[Row]:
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
