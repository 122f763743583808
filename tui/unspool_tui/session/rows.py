"""Which row of the timeline shows which steps. Folding rows never renumbers steps."""

import re
from bisect import bisect_left, bisect_right
from typing import Literal, NamedTuple

from unspool.replay import kinds
from unspool.replay.history import History
from unspool.replay.index import up_to

# What is shown: the step that starts each turn, all but the bookkeeping, or every step.
Level = Literal["prompts", "tools", "everything"]
_HIDDEN = 255
_DELTA, _GAP = re.escape(bytes([kinds.DELTA])), re.escape(bytes([_HIDDEN]))
_STREAMS_AND_GAPS = re.compile(b"(%b(?:%b*+%b)++%b*+)|%b++" % (_DELTA, _GAP, _DELTA, _GAP, _GAP))


class FoldedSteps(NamedTuple):
    """A range of steps that is drawn as one row. "quiet" is a step and those hidden after it."""

    first: int
    last: int
    kind: Literal["stream", "abandoned", "quiet"]


class TurnStart(NamedTuple):
    """The first step of a turn that is not hidden, and the turn's number from 1."""

    step: int
    number: int


class Rows:
    """The timeline's rows.

    Runs of deltas, and steps that a restore abandoned, start as one row each. A hidden step
    belongs to the row before it.
    """

    _rewinds: int

    def __init__(self, history: History, level: Level = "tools") -> None:
        self._history = history
        self.level = level
        self._unfolded: set[tuple[int, str]] = set()
        self._reset()

    @property
    def count(self) -> int:
        return self._history.last + 1 - self._folded_away[-1]

    @property
    def last_shown(self) -> int:
        self.update()
        return self._last_shown

    def set_level(self, level: Level) -> None:
        if level != self.level:
            self.level = level
            self._reset()

    def row_of(self, step: int) -> int:
        position = bisect_right(self._folds, step, key=lambda fold: fold.first)
        if position and step <= self._folds[position - 1].last:
            return self._rows[position - 1]
        return step - self._folded_away[position]

    def at(self, row: int) -> int | FoldedSteps:
        position = bisect_right(self._rows, row)
        if position and self._rows[position - 1] == row:
            return self._folds[position - 1]
        return row + self._folded_away[position]

    def shown_after(self, step: int, direction: int) -> int:
        """The next step in that direction that is not hidden; `step` if there is none."""
        self.update()
        found = self._hidden.find(0, step + 1) if direction > 0 else self._hidden.rfind(0, 0, step)
        return step if found < 0 else found

    def is_abandoned(self, step: int) -> bool:
        return any(each.target < step < each.step for each in self._history.index.rewinds[-200:])

    def toggle(self, step: int) -> bool:
        """Unfold the row of `step`, or fold again what it was unfolded from."""
        shown = self.at(self.row_of(step))
        if isinstance(shown, FoldedSteps) and shown.kind != "quiet":
            self._unfolded.add((shown.first, shown.kind))
        else:
            around = (it for it in (*self._runs, *self._abandoned()) if it.kind != "quiet")
            fold = next((fold for fold in around if fold.first <= step <= fold.last), None)
            if fold is None:
                return False
            self._unfolded.discard((fold.first, fold.kind))
        self._refold(0)
        return True

    def update(self) -> None:
        history = self._history
        if self._revision != history.revision:
            self._reset()
        if len(self._hidden) > history.last:
            return
        start = max(0, len(self._hidden) - 1)
        self._hide_from(len(self._hidden))
        if self._runs and self._runs[-1].last == start:
            start = self._runs.pop().first
        self._find_runs(start)
        rewound = len(history.index.rewinds) != self._rewinds
        self._rewinds = len(history.index.rewinds)
        self._refold(0 if rewound else start)

    def _reset(self) -> None:
        self._revision, self._rewinds = self._history.revision, 0
        # For each step seen so far, 1 if the level hides it.
        self._hidden = bytearray()
        self._last_shown = 0
        self._edges_seen = 0
        self._is_awaiting_a_turn = False
        self._turn_count = 0
        self.turns: list[TurnStart] = []
        self._runs: list[FoldedSteps] = []
        self._folds: list[FoldedSteps] = []
        # For each fold its row, and how many steps the folds before it take out.
        self._rows: list[int] = []
        self._folded_away = [0]

    def _hide_from(self, first: int) -> None:
        index, hidden = self._history.index, self._hidden
        hidden += bytes(self._history.last + 1 - first)
        if self.level != "everything":
            for flag in index.bookkeeping[up_to(index.bookkeeping, max(0, first - 1)) :]:
                hidden[flag.step] = 1
            for failure in index.failures[up_to(index.failures, first - 1) :]:
                hidden[failure.step] = 0
        known = len(self.turns)
        self._find_turns(first)
        if self.level == "prompts":
            hidden[max(1, first) :] = b"\1" * (len(hidden) - max(1, first))
            for turn in self.turns[known:]:
                hidden[turn.step] = 0
        self._last_shown = max(self._last_shown, hidden.rfind(0, first))

    def _find_turns(self, first: int) -> None:
        edges = self._history.index.turn_edges
        starts = [each.step for each in edges[self._edges_seen :] if each.message_count is None]
        self._edges_seen = len(edges)
        # A turn may have begun with steps that were all hidden.
        if self._is_awaiting_a_turn:
            starts, self._turn_count = [first, *starts], self._turn_count - 1
        for step in starts:
            self._turn_count += 1
            shown = self._hidden.find(0, max(step, first))
            self._is_awaiting_a_turn = shown < 0
            if self.turns and self.turns[-1].step == shown:
                self.turns.pop()
            if shown >= 0:
                self.turns.append(TurnStart(shown, self._turn_count))

    def _find_runs(self, start: int) -> None:
        codes = self._history.kinds[start:]
        codes = bytearray(len(codes)) if self.level == "prompts" else codes
        # Each hidden step becomes _HIDDEN, by one operation on the bytes as whole numbers.
        mask = int.from_bytes(self._hidden[start:]) * _HIDDEN
        marked = (int.from_bytes(codes) | mask).to_bytes(len(codes))
        for run in _STREAMS_AND_GAPS.finditer(marked):
            first, last = start + run.start(), start + run.end() - 1
            self._runs.append(
                FoldedSteps(first, last, "stream")
                if run[1]
                else FoldedSteps(first - 1, last, "quiet")
            )

    def _abandoned(self) -> list[FoldedSteps]:
        rewinds = () if self.level == "prompts" else self._history.index.rewinds
        found = (
            FoldedSteps(self._hidden.find(0, each.target + 1), each.step - 1, "abandoned")
            for each in rewinds
        )
        return [fold for fold in found if 0 < fold.first < fold.last]

    def _refold(self, start: int) -> None:
        folds, away = self._folds, self._folded_away
        kept = bisect_left(folds, start, key=lambda fold: fold.first)
        del folds[kept:], self._rows[kept:], away[kept + 1 :]
        runs = self._runs[bisect_left(self._runs, start, key=lambda fold: fold.first) :]
        candidates = [*runs, *(fold for fold in self._abandoned() if fold.first >= start)]
        for fold in sorted(candidates, key=lambda fold: (fold.first, -fold.last)):
            inside_another = folds and fold.first <= folds[-1].last
            if not inside_another and (fold.first, fold.kind) not in self._unfolded:
                folds.append(fold)
                self._rows.append(fold.first - away[-1])
                away.append(away[-1] + fold.last - fold.first)
