"""What changed in a channel between two checkpoints, and which of several writers changed it."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from itertools import accumulate
from operator import is_
from typing import NamedTuple

from unspool.formats.langgraph.messages import message_id, message_of
from unspool.values.codec import dumps
from unspool.values.diff import Change, diff
from unspool.values.editor import Editor, Frozen
from unspool.values.equality import equal
from unspool.values.pointer import lookup
from unspool.values.rfc6902 import apply_patch
from unspool.values.types import MISSING, Json, KeyPath


class Written(NamedTuple):
    """A reducer's input. `rank` is its task's place in the superstep."""

    rank: int
    value: Json


def patched(state: Json, ops: list[Json]) -> Json:
    """`state` after `ops`, sharing all that they leave alone."""
    editor = Editor(Frozen(state))
    apply_patch(editor, ops)
    return editor.value


def channel_changes(channel: str, before: Json, after: Json, *, itemised: bool) -> list[Change]:
    """With `itemised`, a new container arrives empty and is filled an item at a time."""
    if itemised and before is MISSING and type(after) in (list, dict):
        empty = type(after)()
        return [Change((channel,), MISSING, empty), *diff(empty, after, (channel,))]
    return list(diff(before, after, (channel,)))


def message_changes(
    channel: str, before: Json, after: list[Json], *, extended: bool = False
) -> list[Change]:
    """Changes of whole messages, matched by id, so that dropping an old one shifts nothing.

    Pass `extended` if `after` is known to start with `before`.
    """
    if type(before) is not list:
        return [Change((channel,), before, []), *message_changes(channel, [], after)]
    if extended or (len(after) >= len(before) and all(map(is_, before, after))):
        return [Change((channel, at), MISSING, after[at]) for at in range(len(before), len(after))]
    pairs = _same_messages(before, after)
    kept_old, kept_new = {old for old, _ in pairs}, {new for _, new in pairs}
    edited = ((old, new) for old, new in pairs if not equal(before[old], after[new]))
    gone = (at for at in reversed(range(len(before))) if at not in kept_old)
    new_ones = (at for at in range(len(after)) if at not in kept_new)
    return [
        *(Change((channel, old), before[old], after[new]) for old, new in edited),
        *(Change((channel, at), before[at], MISSING) for at in gone),
        *(Change((channel, at), MISSING, after[at]) for at in new_ones),
    ]


def _same_messages(before: list[Json], after: list[Json]) -> list[tuple[int, int]]:
    """The old and new places of the messages that stay, both rising."""
    places: defaultdict[str, deque[int]] = defaultdict(deque)
    for at, item in enumerate(before):
        places[message_id(item) or dumps(item)].append(at)
    pairs, last = [], -1
    for at, item in enumerate(after):
        candidates = places[message_id(item) or dumps(item)]
        while candidates and candidates[0] <= last:
            candidates.popleft()
        if candidates:
            last = candidates.popleft()
            pairs.append((last, at))
    return pairs


class Attribution:
    """Finds each change of one channel in the writes of the tasks that ran side by side."""

    def __init__(self, writes: list[Written], after: Json, *, of_messages: bool) -> None:
        self._writes = writes
        self._after = after
        self._of_messages = of_messages
        self._by_key: defaultdict[str, list[Written]] = defaultdict(list)
        self._items: dict[KeyPath, dict[Hashable, deque[int]]] = {}
        for write in writes:
            for key in write.value if type(write.value) is dict else ():
                self._by_key[key].append(write)

    def shares(self, changes: list[Change]) -> Iterator[tuple[int | None, Change]]:
        """Each change with its writer's rank, or None. They also apply when sorted by rank."""
        reached: dict[KeyPath, int | None] = {}
        for change in changes:
            if len(change.path) == 1 and change.after in ([], {}):
                yield self._writes[0].rank, change
                continue
            for rank, part in self._split(change):
                if type(part.path[-1]) is int:
                    # An index holds only once the earlier changes of its array are made.
                    floor = reached.get(part.path[:-1], 0)
                    in_order = floor is not None and rank is not None and rank >= floor
                    rank = reached[part.path[:-1]] = rank if in_order else None
                yield rank, part

    def _split(self, change: Change) -> list[tuple[int | None, Change]]:
        inner = change.path[1:]
        for depth, key in enumerate(inner):
            if type(key) is int:
                whole = change.before if change.after is MISSING else change.after
                item = whole if depth + 1 == len(inner) else lookup(self._after, inner[: depth + 1])
                return [(self._writer_of_item(inner[:depth], item), change)]
        writes = self._writes_at(inner)
        if len({write.rank for write in writes}) == 1:
            return [(writes[0].rank, change)]
        if steps := _running_totals(change, writes):
            return steps
        same = [write.rank for write in writes if equal(write.value, change.after)]
        return [(same[-1] if same else None, change)]

    def _writes_at(self, path: KeyPath) -> list[Written]:
        writes = self._by_key[str(path[0])] if path else self._writes
        found = (Written(write.rank, lookup(write.value, path)) for write in writes)
        return [write for write in found if write.value is not MISSING]

    def _writer_of_item(self, path: KeyPath, item: Json) -> int | None:
        if path not in self._items:
            ranks = self._items.setdefault(path, {})
            for rank, value in self._writes_at(path):
                for each in value if type(value) is list else [value]:
                    ranks.setdefault(next(self._marks(each)), deque()).append(rank)
        for mark in self._marks(item):
            if writers := self._items[path].get(mark):
                return writers.popleft() if len(writers) > 1 else writers[0]
        return None

    def _marks(self, item: Json) -> Iterator[Hashable]:
        """What to know an item by, best first. A message may get its id after it is written."""
        if self._of_messages and message_id(item):
            yield "id", message_id(item)
        yield message_of(item).content if self._of_messages else dumps(item)


def _running_totals(change: Change, writes: list[Written]) -> list[tuple[int | None, Change]]:
    """A change for each write, if adding them up gives the new value."""
    parts = [write.value for write in writes]
    kinds = {type(part) for part in [*parts, change.before] if part is not MISSING}
    if not parts or not (kinds <= {int, float} or kinds == {str}):
        return []
    totals = list(accumulate(parts if change.before is MISSING else [change.before, *parts]))
    if not equal(totals[-1], change.after):
        return []
    totals = [change.before, *totals[-len(parts) :]]
    return [
        (write.rank, Change(change.path, totals[at], totals[at + 1]))
        for at, write in enumerate(writes)
    ]
