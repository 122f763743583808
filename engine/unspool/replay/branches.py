"""Abandoned branches, which hold only their own steps until something asks for all of them."""

from dataclasses import fields
from typing import Any

from unspool.replay.fold import Fold
from unspool.replay.history import History, Stretch
from unspool.replay.index import Index, up_to
from unspool.sources.store import RecordStore

_FACT_LISTS = frozenset(each.name for each in fields(Index))
_STEP_TABLES = ("writes", "append_steps", "append_indexes")


class BranchIndex(Index):
    """Each of its lists is put together when it is first used."""

    def __init__(self, own: Stretch) -> None:
        self._own = own

    def __getattr__(self, name: str) -> Any:
        if name in _FACT_LISTS:
            parts = ((getattr(each.index, name), last) for each, last in self._own.chain())
            setattr(
                self, name, [fact for facts, last in parts for fact in facts[: up_to(facts, last)]]
            )
        elif name == "calls_by_id":
            self.calls_by_id = {call.id: call for call in self.calls}
        elif name in _STEP_TABLES:
            joined = Index()
            for each, last in self._own.chain():
                joined.take_writes(each.index, each.first, last)
            vars(self).update({table: getattr(joined, table) for table in _STEP_TABLES})
        return object.__getattribute__(self, name)


class BranchHistory(History):
    """`refs`, `kinds` and `hints` are each put together when first used, with no folding."""

    def __init__(self, fold: Fold, store: RecordStore, own: Stretch) -> None:
        super().__init__(fold, store)
        del self.refs, self.kinds, self.hints
        self.own, self.index = own, BranchIndex(own)

    @classmethod
    def split_from(cls, source: History, own: Stretch) -> "BranchHistory":
        """`own` must end at a step of `source`, and have the same steps up to there."""
        branch = cls(source.fold, source.store, own)
        branch.request_source = source.request_source
        snapshot = source.snapshot_at(branch.last)
        branch._take_keyframes(source, branch.last)
        branch._cache.put(branch.last, snapshot)
        branch._resume_from(snapshot)
        return branch

    def stretch(self) -> Stretch:
        is_as_split = not self.revision and self.last == self.own.first + len(self.own.refs) - 1
        return self.own if is_as_split else super().stretch()

    @property
    def last(self) -> int:
        if "refs" in vars(self):
            return len(self.refs) - 1
        return self.own.first + len(self.own.refs) - 1

    def __getattr__(self, name: str) -> Any:
        if name in ("refs", "kinds"):
            joined = getattr(self.own, name)[:0]
            for each, last in self.own.chain():
                joined += getattr(each, name)[: last + 1 - each.first]
            setattr(self, name, joined)
        elif name == "hints":
            parts = ((each.hints.items(), last) for each, last in self.own.chain())
            self.hints = {at: hint for hints, last in parts for at, hint in hints if at <= last}
        return object.__getattribute__(self, name)


class Trunk:
    """A live history, and what the branches that it abandoned share with it."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._shared = History.stretch(history)

    def split(self, step: int, last: int) -> BranchHistory:
        """Go back to `step`, and return what was there up to `last`."""
        history, shared = self._history, self._shared
        if shared.refs is not history.refs:
            # Steps were taken back in some other way. The earlier branches keep what they had.
            shared = self._shared = History.stretch(history)
        history.keep_snapshot()
        own = self._stretch(step + 1, last)
        branch = BranchHistory.split_from(history, own)
        if last < history.last and any(each.first > last + 1 for each in shared.dependants):
            # The new branch lacks some steps that the earlier ones share.
            holder = self._stretch(step + 1, history.last)
        else:
            holder = own
        while shared.dependants and shared.dependants[-1].first > own.first:
            shared.dependants.pop().base = holder
        shared.dependants += dict.fromkeys([holder, own])
        history.revise(step)
        shared.refs, shared.kinds = history.refs, history.kinds
        shared.hints, shared.index = history.hints, history.index
        return branch

    def _stretch(self, first: int, last: int) -> Stretch:
        history, steps = self._history, slice(first, last + 1)
        hints = {at: history.hints[at] for at in range(first, last + 1) if at in history.hints}
        index = history.index.between(first, last)
        return Stretch(self._shared, first, history.refs[steps], history.kinds[steps], hints, index)
