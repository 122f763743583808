"""Where one state differs from the last, found once so that a seek need not compare again.

Writing only those places lets frames share the rest, and keeps blame to the steps that matter.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from unspool.values.editor import Editor
from unspool.values.equality import equal
from unspool.values.identical import identical
from unspool.values.pointer import format_pointer, lookup
from unspool.values.types import MISSING, Json, KeyPath

_MOST_PATHS = 32
# Each level compares all that is below it, so very deep values are replaced from here down.
_DEEPEST_PATH = 16


class Changes(NamedTuple):
    """The paths to set or remove, in order. If they are not `complete`, replace the whole state."""

    paths: tuple[KeyPath, ...]
    complete: bool


def changes_between(before: Json, after: Json) -> Changes:
    paths = tuple(islice(_differing_paths(before, after), _MOST_PATHS + 1))
    complete = len(paths) <= _MOST_PATHS
    return Changes(paths if complete else paths[:9], complete)


def apply_changes(editor: Editor, state: Json, changes: Changes) -> None:
    for path in changes.paths if changes.complete else [()]:
        value = lookup(state, path)
        if value is MISSING:
            editor.delete(path)
        elif path and type(path[-1]) is int and path[-1] == len(editor.get(path[:-1])):
            editor.append(path[:-1], value)
        else:
            editor.set(path, value)


def named_writes(state: Json, changes: Changes) -> list[tuple[str, str, Json]]:
    values = ((format_pointer(path), lookup(state, path)) for path in changes.paths)
    return [("remove" if value is MISSING else "set", where, value) for where, value in values]


def _differing_paths(before: Json, after: Json) -> Iterator[KeyPath]:
    pending: list[tuple[KeyPath, Json, Json]] = [((), before, after)]
    while pending:
        path, old, new = pending.pop()
        if type(old) is type(new) is dict and len(path) < _DEEPEST_PATH:
            inside = [
                ((*path, key), old.get(key, MISSING), value)
                for key, value in new.items()
                if _may_differ(old.get(key, MISSING), value)
            ]
            if old.keys() - new.keys():
                inside += [((*path, key), old[key], MISSING) for key in old if key not in new]
            pending += reversed(inside)
        elif type(old) is type(new) is list and len(path) < _DEEPEST_PATH:
            pending += reversed(_differing_items(path, old, new))
        elif type(old) is not type(new) or not equal(old, new):
            yield path


def _differing_items(
    path: KeyPath, old: list[Json], new: list[Json]
) -> list[tuple[KeyPath, Json, Json]]:
    shorter = min(len(old), len(new))
    if len(old) == len(new):
        changed = (at for at in range(shorter) if _may_differ(old[at], new[at]))
        return [((*path, at), old[at], new[at]) for at in changed]
    same_start = identical(old[:shorter], new[:shorter])
    if not same_start or abs(len(old) - len(new)) > _MOST_PATHS // 4:
        # Item by item, a shift would read as many changes; it is one change of the array.
        return [(path, MISSING, new)]
    removed = [((*path, at), old[at], MISSING) for at in reversed(range(shorter, len(old)))]
    return removed + [((*path, at), MISSING, new[at]) for at in range(shorter, len(new))]


def _may_differ(old: Json, new: Json) -> bool:
    kind = type(new)
    if kind is not type(old):
        return True
    return not identical(old, new) if kind is dict or kind is list else bool(old != new)
