"""Facts about each step, collected when it is first folded, so that few questions need a replay."""

from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from itertools import compress
from typing import Any, Literal, NamedTuple, TypeVar

from unspool.model.problem import Severity
from unspool.values.pointer import as_index, format_pointer, parse_pointer
from unspool.values.types import Json

Trust = Literal["exact", "partial", "uncertain"]
Steps = Sequence[int]
Fact = TypeVar("Fact", bound=tuple[Any, ...])


class Failure(NamedTuple):
    """Something failed at a step: a patch, a record, a tool or the run."""

    step: int
    cause: Literal["patch", "record", "tool", "run"]
    message: str


class Remark(NamedTuple):
    """A problem with a record that was folded all the same."""

    step: int
    severity: Severity
    message: str


class Call(NamedTuple):
    """A tool call, at the step that made it."""

    step: int
    id: str
    name: str
    arguments: Json


class Answer(NamedTuple):
    """A tool's result, at the step that gave it."""

    step: int
    call_id: str


class Flag(NamedTuple):
    """A step that is of some sort. The list that holds the flag says which."""

    step: int


class TurnEdge(NamedTuple):
    """The start of a turn, or with `message_count` its end. With both, a whole earlier turn."""

    step: int
    id: str | None
    message_count: int | None = None


class Label(NamedTuple):
    """A checkpoint's id, or a model's name, at its step."""

    step: int
    id: str


class TrustChange(NamedTuple):
    """The trust of frames from this step on."""

    step: int
    trust: Trust
    reason: str | None


class TokenTotal(NamedTuple):
    """The tokens counted up to a step."""

    step: int
    tokens: int


class Spending(NamedTuple):
    """The tokens that a step added to the totals. `prompt` has the two cached parts in it."""

    step: int
    prompt: int
    cache_read: int
    cache_written: int
    output: int


class Rewind(NamedTuple):
    """At `step` the thread went back to `target`, abandoning the steps between."""

    step: int
    target: int


def up_to(facts: list[Fact], step: int) -> int:
    """How many of `facts` are at or before `step`."""
    return bisect_right(facts, step, key=lambda fact: fact[0])


def facts_at(facts: list[Fact], step: int) -> list[Fact]:
    return facts[up_to(facts, step - 1) : up_to(facts, step)]


def _step_lists() -> "defaultdict[str, array[int]]":
    return defaultdict(partial(array, "I"))


@dataclass
class Index:
    """The facts of one thread. Every list is in step order."""

    failures: list[Failure] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    answers: list[Answer] = field(default_factory=list)
    turn_edges: list[TurnEdge] = field(default_factory=list)
    checkpoints: list[Label] = field(default_factory=list)
    trust: list[TrustChange] = field(default_factory=list)
    tokens: list[TokenTotal] = field(default_factory=list)
    rewinds: list[Rewind] = field(default_factory=list)
    # The steps whose request to the model is in the log.
    model_calls: list[Flag] = field(default_factory=list)
    bookkeeping: list[Flag] = field(default_factory=list)
    compactions: list[Flag] = field(default_factory=list)
    file_events: list[Flag] = field(default_factory=list)
    spending: list[Spending] = field(default_factory=list)
    models: list[Label] = field(default_factory=list)

    def __post_init__(self) -> None:
        # By exact pointer only: indexing each prefix too would cost half as much again.
        self.writes = _step_lists()
        # Appends are listed by their array, with the index of each, to save a key per item.
        self.append_steps = _step_lists()
        self.append_indexes = _step_lists()
        # The latest call of each id.
        self.calls_by_id: dict[str, Call] = {}

    def cut(self, step: int) -> "Index":
        """A copy that knows nothing after `step`."""
        return self.between(0, step)

    def between(self, first: int, last: int) -> "Index":
        """A copy that knows only of steps `first` to `last`."""
        lists = (getattr(self, each.name) for each in fields(self))
        index = Index(*(facts[up_to(facts, first - 1) : up_to(facts, last)] for facts in lists))
        index.calls_by_id = {call.id: call for call in index.calls}
        index.take_writes(self, first, last)
        return index

    def take_writes(self, source: "Index", first: int, last: int) -> None:
        """Add what `source` has for steps `first` to `last`, which come after all that is here."""
        for pointer, steps in source.writes.items():
            if within := steps[bisect_right(steps, first - 1) : bisect_right(steps, last)]:
                self.writes[pointer] += within
        for pointer, steps in source.append_steps.items():
            part = slice(bisect_right(steps, first - 1), bisect_right(steps, last))
            if part.start < part.stop:
                self.append_steps[pointer] += steps[part]
                self.append_indexes[pointer] += source.append_indexes[pointer][part]

    def trust_at(self, step: int) -> TrustChange:
        count = up_to(self.trust, step)
        return self.trust[count - 1] if count else TrustChange(0, "exact", None)

    def steps_that_may_write(
        self, path: Sequence[str], first: int = 1, *, appends_inside: bool = True
    ) -> list[int]:
        """Every step from `first` on that wrote at, above or below `path`."""
        lists = [*self._writes_above(path), *_at_or_below(self.writes, path)]
        lists += _at_or_below(self.append_steps, path) if appends_inside else ()
        return _merged(lists, first)

    def steps_that_append_inside(self, path: Sequence[str], first: int = 1) -> list[int]:
        return _merged(_at_or_below(self.append_steps, path), first)

    def members_written(self, path: Sequence[str], first: int) -> dict[int, set[str] | None]:
        """For each step near `path`, the members of it that were written; None if it may be all."""
        pointer = format_pointer(path)
        found: defaultdict[int, set[str]] = defaultdict(set)
        for lists in (self.writes, self.append_steps):
            for written, steps in lists.items():
                if written.startswith(pointer + "/"):
                    key = parse_pointer(written)[len(path)]
                    for step in steps[bisect_right(steps, first - 1) :]:
                        found[step].add(key)
        if pointer in self.append_steps:
            start = bisect_right(self.append_steps[pointer], first - 1)
            appends = (self.append_steps[pointer][start:], self.append_indexes[pointer][start:])
            for step, index in zip(*appends, strict=True):
                found[step].add(str(index))
        broad = _merged([*self._writes_above(path), self.writes.get(pointer, ())], first)
        return {**found, **dict.fromkeys(broad)}

    def _writes_above(self, path: Sequence[str]) -> Iterable[Steps]:
        for depth, key in enumerate(path):
            above = format_pointer(path[:depth])
            yield self.writes.get(above, ())
            if above in self.append_steps and (index := as_index(key)) is not None:
                indexes = self.append_indexes[above]
                yield list(compress(self.append_steps[above], map(index.__eq__, indexes)))


def _at_or_below(lists: "Mapping[str, array[int]]", path: Sequence[str]) -> list[Steps]:
    pointer = format_pointer(path)
    below = pointer + "/"
    found: list[Steps] = [steps for written, steps in lists.items() if written.startswith(below)]
    return [lists.get(pointer, ()), *found]


def _merged(lists: Iterable[Steps], first: int) -> list[int]:
    found: set[int] = set()
    for steps in lists:
        found.update(steps[bisect_right(steps, first - 1) :])
    return sorted(found)
