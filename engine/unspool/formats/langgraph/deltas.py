"""Rebuilding a delta channel from its writes. The real reducer is the graph's, and is not here."""

from collections.abc import Iterable
from typing import NamedTuple

from unspool.formats.langgraph.messages import as_object_fields, is_message, message_id
from unspool.formats.langgraph.typed import Decoded, opaque_label
from unspool.values.fields import lenient
from unspool.values.types import MISSING, Json

_OVERWRITE = "__overwrite__"


class Rebuilt(NamedTuple):
    value: Json
    # Why the value may be wrong, if it may.
    doubt: str | None
    # At least the ids of its messages. One set grows along a chain, so that no link lists them.
    ids: set[str | None] | None = None
    # The value is the one that it was rebuilt from, with messages added at the end.
    extends_start: bool = False


def rebuild(channel: str, start: Rebuilt, writes: Iterable[Decoded]) -> Rebuilt:
    value, doubt, ids, _ = start
    batch: list[Json] = []
    for write in writes:
        if (replacement := overwriting(write)) is not MISSING:
            value, doubt, batch = MISSING if replacement is None else replacement, None, []
            ids = None
        elif label := opaque_label(write.value):
            doubt = f"a write to the delta channel '{channel}' is {label}"
        else:
            batch.append(write.value)
    if not batch:
        return Rebuilt(value, doubt, ids)
    items = [item for write in batch for item in (write if type(write) is list else [write])]
    known = value if type(value) is list else []
    if channel == "messages" or any(map(is_message, [*known[:1], *items])):
        ids = set(map(message_id, known)) if ids is None else ids
        named = set(map(message_id, items)) - {None}
        only_adds = ids.isdisjoint(named) and "__remove_all__" not in named
        ids |= named
        extends_start = only_adds and value is start.value
        value, is_sure = _with_messages(known, items, only_adds=only_adds)
    else:
        value, is_sure, ids, extends_start = _guessed(value, batch, items), False, None, False
    guess = f"the delta channel '{channel}' is inferred from its writes, without its reducer"
    return Rebuilt(value, doubt or (None if is_sure else guess), ids, extends_start)


def overwriting(write: Decoded) -> Json:
    """The value that a write sets in spite of the reducer, or MISSING."""
    match write.value:
        case {"value": value} if write.value.get("type") == _OVERWRITE:
            return value
        case {"value": value} if write.class_name == "Overwrite":
            return value
        case {"__overwrite__": value} if len(write.value) == 1:
            return value
    return MISSING


def _with_messages(
    known: list[Json], items: list[Json], *, only_adds: bool
) -> tuple[list[Json], bool]:
    """The merged messages, and whether every write was one that a messages reducer explains."""
    merged = known.copy()
    listed = () if only_adds else enumerate(known)
    places = {message_id(item): at for at, item in listed if message_id(item)}
    removed, is_sure = False, str not in map(type, items)
    for item in items:
        identity = message_id(item)
        if lenient(item, "type", str) != "remove":
            at = len(merged) if identity is None else places.setdefault(identity, len(merged))
            merged[at : at + 1] = [as_object_fields(item)]
        elif identity == "__remove_all__":
            merged, places = [], {}
        elif identity in places:
            merged[places.pop(identity)], removed = MISSING, True
        else:
            is_sure = False  # The reducer gave the message an id that the file does not have.
    return ([item for item in merged if item is not MISSING] if removed else merged), is_sure


def _guessed(value: Json, batch: list[Json], items: list[Json]) -> Json:
    """What the usual reducer for this type would give."""
    parts = batch if value is MISSING else [value, *batch]
    kinds = set(map(type, parts))
    if kinds == {dict}:
        return {key: member for part in parts for key, member in part.items()}
    if kinds <= {int, float}:
        return sum(parts)
    if value is MISSING or type(value) is list:
        return items if value is MISSING else value + items
    return "".join(parts) if kinds == {str} else batch[-1]
