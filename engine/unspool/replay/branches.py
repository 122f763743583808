"""Abandoned branches, which hold only their own steps until something asks for all of them."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any

from unspool.replay.history import History
from unspool.replay.index import Index, up_to

_FACT_LISTS = frozenset(each.name for each in fields(Index))
_STEP_TABLES = ("writes", "append_steps", "append_indexes")


@dataclass(eq=False)
class Stretch:
    """The steps from `first` on. The earlier ones are those of `base`."""

    base: "Stretch | None"
    first: int
    refs: "array[int]"
    kinds: bytearray
    hints: dict[int, Any]
    index: Index
    # For the stretch of a live thread: those that have it as their base, by their first step.
    dependants: list["Stretch"] = field(default_factory=list)

    @classmethod
    def of(cls, history: History) -> "Stretch":
        """All of a history, with whatever is added to it until its steps are next taken back."""
        return cls(None, 0, history.refs, history.kinds, history.hints, history.index)

    def chain(self) -> Iterator[tuple["Stretch", int]]:
        """The stretches of the whole branch, from step 0, each with its last step there."""
        chain = [(self, self.first + len(self.refs) - 1)]
        while (stretch := chain[-1][0]).base is not None:
            chain.append((stretch.base, stretch.first - 1))
        return reversed(chain)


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

    def __init__(self, source: History, own: Stretch) -> None:
        """`own` must end at a step of `source`, and have the same steps up to there."""
        super().__init__(source.fold, source.store)
        del self.refs, self.kinds, self.hints
        self.own, self.index = own, BranchIndex(own)
        self.request_source = source.request_source
        snapshot = source.snapshot_at(self.last)
        self._take_keyframes(source, self.last)
        self._cache.put(self.last, snapshot)
        self._resume_from(snapshot)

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
        self._shared = Stretch.of(history)

    def split(self, step: int, last: int) -> BranchHistory:
        """Go back to `step`, and return what was there up to `last`."""
        history, shared = self._history, self._shared
        if shared.refs is not history.refs:
            # Steps were taken back in some other way. The earlier branches keep what they had.
            shared = self._shared = Stretch.of(history)
        history.keep_snapshot()
        own = self._stretch(step + 1, last)
        branch = BranchHistory(history, own)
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
