"""Which row of the timeline shows which steps. Folding rows never renumbers steps."""

import re
from bisect import bisect_left, bisect_right
from typing import Literal, NamedTuple

from unspool.replay import kinds
from unspool.replay.history import History

_DELTA_RUNS = re.compile(b"%b{2,}" % re.escape(bytes([kinds.DELTA])))


class FoldedSteps(NamedTuple):
    """A range of steps that is drawn as one row."""

    first: int
    last: int
    kind: Literal["stream", "abandoned"]


class Rows:
    """The timeline's rows.

    Runs of deltas, and steps that a restore abandoned, start as one row each.
    """

    _scanned: int
    _rewinds: int

    def __init__(self, history: History) -> None:
        self._history = history
        self._unfolded: set[tuple[int, str]] = set()
        self._reset()

    @property
    def count(self) -> int:
        return self._history.last + 1 - self._hidden[-1]

    def row_of(self, step: int) -> int:
        position = bisect_right(self._folds, step, key=lambda fold: fold.first)
        if position and step <= self._folds[position - 1].last:
            return self._rows[position - 1]
        return step - self._hidden[position]

    def at(self, row: int) -> int | FoldedSteps:
        position = bisect_right(self._rows, row)
        if position and self._rows[position - 1] == row:
            return self._folds[position - 1]
        return row + self._hidden[position]

    def is_abandoned(self, step: int) -> bool:
        return any(each.target < step < each.step for each in self._history.index.rewinds[-200:])

    def toggle(self, step: int) -> bool:
        """Unfold the row of `step`, or fold again what it was unfolded from."""
        shown = self.at(self.row_of(step))
        if isinstance(shown, FoldedSteps):
            self._unfolded.add((shown.first, shown.kind))
        else:
            around = (fold for fold in (*self._streams, *self._abandoned()) if fold.first <= step)
            fold = next((fold for fold in around if step <= fold.last), None)
            if fold is None:
                return False
            self._unfolded.discard((fold.first, fold.kind))
        self._refold(0)
        return True

    def update(self) -> None:
        history = self._history
        if self._revision != history.revision:
            self._reset()
        if self._scanned == history.last:
            return
        start = self._scanned
        if self._streams and self._streams[-1].last == self._scanned:
            start = self._streams.pop().first
        runs = _DELTA_RUNS.finditer(bytes(history.kinds[start:]))
        self._streams += [
            FoldedSteps(start + run.start(), start + run.end() - 1, "stream") for run in runs
        ]
        rewound = len(history.index.rewinds) != self._rewinds
        self._scanned, self._rewinds = history.last, len(history.index.rewinds)
        self._refold(0 if rewound else start)

    def _reset(self) -> None:
        self._revision, self._scanned, self._rewinds = self._history.revision, 0, 0
        self._streams: list[FoldedSteps] = []
        self._folds: list[FoldedSteps] = []
        # For each fold its row, and how many steps the folds before it hide.
        self._rows: list[int] = []
        self._hidden = [0]

    def _abandoned(self) -> list[FoldedSteps]:
        rewinds = self._history.index.rewinds
        found = (FoldedSteps(each.target + 1, each.step - 1, "abandoned") for each in rewinds)
        return [fold for fold in found if fold.first < fold.last]

    def _refold(self, start: int) -> None:
        kept = bisect_left(self._folds, start, key=lambda fold: fold.first)
        del self._folds[kept:], self._rows[kept:], self._hidden[kept + 1 :]
        streams = self._streams[bisect_left(self._streams, start, key=lambda fold: fold.first) :]
        candidates = [*streams, *(fold for fold in self._abandoned() if fold.first >= start)]
        for fold in sorted(candidates, key=lambda fold: (fold.first, -fold.last)):
            inside_another = self._folds and fold.first <= self._folds[-1].last
            if not inside_another and (fold.first, fold.kind) not in self._unfolded:
                self._folds.append(fold)
                self._rows.append(fold.first - self._hidden[-1])
                self._hidden.append(self._hidden[-1] + fold.last - fold.first)
