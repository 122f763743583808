"""Type-strict equality and deep copies, at any depth."""

import marshal
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from unspool.values.types import Json, KeyPath

T = TypeVar("T")


def equal(first: Json, second: Json, *, numbers_by_value: bool = False) -> bool:
    """Whether two values are the same JSON: 1, 1.0 and true differ, and NaN equals NaN."""
    pending = [(first, second)]
    while pending:
        left, right = pending.pop()
        if left is right:
            continue
        kind = type(left)
        if kind is not type(right):
            if not (numbers_by_value and {kind, type(right)} == {int, float} and left == right):
                return False
        elif kind is dict:
            if left.keys() != right.keys():
                return False
            pending.extend([(value, right[key]) for key, value in left.items()])
        elif kind is list:
            if len(left) != len(right):
                return False
            pending.extend(zip(left, right, strict=True))
        elif left != right and (left == left or right == right):
            return False
    return True


def clone(value: Json) -> Json:
    """A copy that shares no container with `value`. Tuples become lists."""
    if not isinstance(value, dict | list | tuple):
        return value
    box = [value]
    pending: list[Json] = [box]
    while pending:
        container = pending.pop()
        for key, child in container.items() if type(container) is dict else enumerate(container):
            if isinstance(child, (dict, list, tuple)):
                container[key] = copied = dict(child) if isinstance(child, dict) else list(child)
                pending.append(copied)
    return box[0]


def leaves(value: Json, *, keys: bool = False) -> Iterator[Json]:
    """Every scalar inside `value`, and with `keys` every object key too, in no set order."""
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            if keys:
                yield from item
            pending.extend(item.values())
        elif isinstance(item, list | tuple):
            pending.extend(item)
        else:
            yield item


def walk(value: Json, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Json]]:
    """Every scalar and empty container inside `value` with its path, in the order written."""
    pending: list[Iterator[tuple[KeyPath, Json]]] = [iter([(path, value)])]
    while pending:
        if (entry := next(pending[-1], None)) is None:
            pending.pop()
        elif type(entry[1]) in (dict, list) and entry[1]:
            pending.append(_members(*entry))
        else:
            yield entry


def _members(path: KeyPath, container: Json) -> Iterator[tuple[KeyPath, Json]]:
    members = container.items() if type(container) is dict else enumerate(container)
    return (((*path, key), item) for key, item in members)


def common_prefix(
    first: Iterable[T], second: Iterable[T], same: Callable[[T, T], object] = equal
) -> int:
    """How many items at the start of two sequences are the same."""
    count = 0
    for one, other in zip(first, second, strict=False):
        if one is not other and not same(one, other):
            break
        count += 1
    return count


# Comparing large values that share no object, such as two readings of one file.


# Later versions also record which objects are shared or interned.
_PLAIN_MARSHAL = 2


def identical(first: Json, second: Json) -> bool:
    """A quick test of equality for large values. It is type-strict, but key order counts too."""
    try:
        return marshal.dumps(first, _PLAIN_MARSHAL) == marshal.dumps(second, _PLAIN_MARSHAL)
    except ValueError:
        return False
