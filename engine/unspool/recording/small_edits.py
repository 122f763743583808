"""The edits between two states, kept small where text grows or a list is a sliding window."""

from unspool.values.diff import diff
from unspool.values.equality import common_prefix, equal
from unspool.values.pointer import format_pointer
from unspool.values.types import MISSING, Json, JsonObject, KeyPath

APPEND_TEXT = "append_text"
# Shorter text is written whole, so that most logs stay plain RFC 6902.
_SHORTEST_TEXT_EXTENDED = 256
_SHORTEST_WINDOW = 8
_SHIFTS_TRIED = 4


def small_edits(before: Json, after: Json) -> list[JsonObject]:
    edits: list[JsonObject] = []
    pending: list[tuple[KeyPath, Json, Json]] = [((), before, after)]
    while pending:
        path, old, new = pending.pop()
        if type(old) is dict and type(new) is dict:
            keys = reversed([*new, *(key for key in old if key not in new)])
            members = (((*path, key), old.get(key, MISSING), new.get(key, MISSING)) for key in keys)
            pending += (each for each in members if each[1] is not each[2])
        elif type(old) is list and type(new) is list and (slid := _slide(path, old, new)):
            edits += slid
        else:
            edits += (_extension(*change) or change.as_op() for change in diff(old, new, path))
    return edits


def _extension(path: KeyPath, old: Json, new: Json) -> JsonObject | None:
    is_long_text = type(old) is str and type(new) is str and len(old) >= _SHORTEST_TEXT_EXTENDED
    if is_long_text and new.startswith(old):
        return {"op": APPEND_TEXT, "path": format_pointer(path), "value": new[len(old) :]}
    return None


def _slide(path: KeyPath, old: list[Json], new: list[Json]) -> list[JsonObject] | None:
    """Items have left the front, or just behind a fixed start, and others have come at the end."""
    if min(len(old), len(new)) < _SHORTEST_WINDOW:
        return None
    start = common_prefix(old, new)
    moved = range(start + 1, start + (len(old) - start) // 2 + 1) if start < len(new) else ()
    candidates = (at for at in moved if equal(old[at], new[start]))
    for _, first_kept in zip(range(_SHIFTS_TRIED), candidates, strict=False):
        end = start + len(old) - first_kept
        if end < len(new) and equal(old[first_kept:], new[start:end]):
            removal = {"op": "remove", "path": format_pointer((*path, start))}
            added = (
                {"op": "add", "path": format_pointer((*path, "-")), "value": it} for it in new[end:]
            )
            return [*(dict(removal) for _ in range(first_kept - start)), *added]
    return None
