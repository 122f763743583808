"""What differs between two values, down to the leaves."""

from collections.abc import Iterable, Iterator
from itertools import compress, count
from operator import is_not
from typing import NamedTuple

from unspool.values.equality import equal
from unspool.values.pointer import format_pointer
from unspool.values.types import MISSING, Json, JsonObject, KeyPath


class Change(NamedTuple):
    """One difference. A side that has no value there is MISSING."""

    path: KeyPath
    before: Json
    after: Json

    @property
    def pointer(self) -> str:
        return format_pointer(self.path)

    def as_op(self) -> JsonObject:
        if self.after is MISSING:
            return {"op": "remove", "path": self.pointer}
        name = "add" if self.before is MISSING else "replace"
        return {"op": name, "path": self.pointer, "value": self.after}

    def sides(self) -> JsonObject:
        """`before` and `after` as JSON keys; a missing side has no key."""
        both = {"before": self.before, "after": self.after}
        return {name: value for name, value in both.items() if value is not MISSING}


def diff(before: Json, after: Json, path: KeyPath = ()) -> Iterator[Change]:
    """The changes from `before` to `after`, in an order in which they apply as a patch.

    Frames share what a step left alone, so identical objects are skipped without a look inside.
    """
    pending = [Change(path, before, after)]
    while pending:
        change = pending.pop()
        kind = type(change.before)
        if kind is type(change.after) and kind in (dict, list):
            if change.before is not change.after:
                members = _object_members(change) if kind is dict else _array_members(change)
                pending.extend(reversed(members))
        elif not equal(change.before, change.after):
            yield change


def diff_ops(before: Json, after: Json) -> list[JsonObject]:
    """The RFC 6902 patch from `before` to `after`."""
    return [change.as_op() for change in diff(before, after)]


def _object_members(change: Change) -> list[Change]:
    path, before, after = change
    old_values = map(before.get, after, [MISSING] * len(after))
    members = [
        Change((*path, key), before.get(key, MISSING), after[key])
        for key in compress(after, map(is_not, old_values, after.values()))
    ]
    if len(after) - sum(member.before is MISSING for member in members) < len(before):
        members += [
            Change((*path, key), value, MISSING)
            for key, value in before.items()
            if key not in after
        ]
    return members


def _array_members(change: Change) -> list[Change]:
    path, before, after = change
    shorter = min(len(before), len(after))
    start = end = 0
    if len(before) != len(after):
        # Matching both ends shows one inserted item as one change, not as a shift of the rest.
        start = _matching_run(before, after, _unshared(before, after), shorter, 1)
        if start < shorter:
            tails = _unshared(reversed(before), reversed(after))
            end = _matching_run(before, after, tails, shorter - start, -1)
    paired = shorter - end
    members = [
        Change((*path, start + at), before[start + at], after[start + at])
        for at in _unshared(before[start:paired], after[start:paired])
    ]
    for index in reversed(range(paired, len(before) - end)):
        members.append(Change((*path, index), before[index], MISSING))
    for index in range(paired, len(after) - end):
        members.append(Change((*path, index), MISSING, after[index]))
    return members


def _unshared(before: Iterable[Json], after: Iterable[Json]) -> Iterator[int]:
    return compress(count(), map(is_not, before, after))


def _matching_run(
    before: list[Json], after: list[Json], suspects: Iterator[int], most: int, direction: int
) -> int:
    for offset in suspects:
        index = offset if direction > 0 else -1 - offset
        if offset >= most or not equal(before[index], after[index]):
            return min(offset, most)
    return most
