"""Channels: their reserved names, how their values change, and which task changed them.

A channel is one key of a graph's state, or one of the signals by which LangGraph schedules nodes.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator
from itertools import accumulate
from operator import is_
from typing import NamedTuple

from unspool.adapter import lenient
from unspool.dialects import langchain
from unspool.dialects.langchain import is_message, message_id
from unspool.formats.langgraph.objects import Decoded, opaque_label
from unspool.values.codec import dumps
from unspool.values.diff import Change, diff
from unspool.values.editor import Editor, Frozen
from unspool.values.equality import equal
from unspool.values.pointer import lookup
from unspool.values.rfc6902 import apply_patch
from unspool.values.types import MISSING, Json, KeyPath

START = "__start__"
SENDS = "__pregel_tasks"
ROOT = "__root__"
TRIGGER = "branch:to:"
# Until 0.3, also `branch:SOURCE:CONDITION:NODE`, `start:NODE`, and a channel named for each node.
BRANCH = "branch:"
ENTRY = "start:"
JOIN = "join:"

ERROR = "__error__"
INTERRUPT = "__interrupt__"
RESUME = "__resume__"
RETURN = "__return__"
# The channels for interrupts, answers and errors. A write to one does not finish a task.
INCIDENTS = (ERROR, INTERRUPT, RESUME, "__error_source_node__", "__scheduled__")

# The id of the task that holds what the caller sent with a `Command`.
CALLER_TASK = "00000000-0000-0000-0000-000000000000"
_OVERWRITE = "__overwrite__"


def is_state(channel: str) -> bool:
    """Whether a channel is the graph's own, and not one that LangGraph reserves."""
    reserved = channel in (START, SENDS, RETURN, "__no_writes__", *INCIDENTS)
    return not reserved and not channel.startswith((BRANCH, ENTRY, JOIN))


class RankedWrite(NamedTuple):
    """A reducer's input. `rank` is its task's place in the superstep."""

    rank: int
    value: Json


def patched(state: Json, ops: list[Json]) -> Json:
    """`state` after `ops`, sharing all that they leave alone."""
    editor = Editor(Frozen(state))
    apply_patch(editor, ops)
    return editor.value


def channel_changes(channel: str, before: Json, after: Json, *, itemised: bool) -> list[Change]:
    """The changes to a channel that is not the conversation.

    With `itemised`, a new container arrives empty and is filled an item at a time, so that each
    item can have its own author.
    """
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
    """Traces each change of one channel to one of the parallel tasks that wrote to it."""

    def __init__(self, writes: list[RankedWrite], after: Json, *, of_messages: bool) -> None:
        self._writes = writes
        self._after = after
        self._of_messages = of_messages
        self._by_key: defaultdict[str, list[RankedWrite]] = defaultdict(list)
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
        """A change with its writer; or several, if it is a sum of their writes."""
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

    def _writes_at(self, path: KeyPath) -> list[RankedWrite]:
        writes = self._by_key[str(path[0])] if path else self._writes
        found = (RankedWrite(write.rank, lookup(write.value, path)) for write in writes)
        return [write for write in found if write.value is not MISSING]

    def _writer_of_item(self, path: KeyPath, item: Json) -> int | None:
        if path not in self._items:
            ranks = self._items.setdefault(path, {})
            for rank, value in self._writes_at(path):
                for each in value if type(value) is list else [value]:
                    ranks.setdefault(next(self._keys_of(each)), deque()).append(rank)
        for key in self._keys_of(item):
            if writers := self._items[path].get(key):
                return writers.popleft() if len(writers) > 1 else writers[0]
        return None

    def _keys_of(self, item: Json) -> Iterator[Hashable]:
        """The keys to look an item up by, best first. A message may get its id after the write."""
        if self._of_messages and message_id(item):
            yield "id", message_id(item)
        yield langchain.read(item).content if self._of_messages else dumps(item)


def _running_totals(change: Change, writes: list[RankedWrite]) -> list[tuple[int | None, Change]]:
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


# Delta channels, whose checkpoints hold no value: it has to be rebuilt from the writes


class Rebuilt(NamedTuple):
    """A delta channel's value, as far as its writes tell."""

    value: Json
    # Why the value may be wrong, if it may.
    doubt: str | None
    # A superset of its message ids. Checkpoints share and extend one set, to save copying it.
    ids: set[str | None] | None = None
    # The value is the one that it was rebuilt from, with messages added at the end.
    extends_start: bool = False


def rebuild(channel: str, start: Rebuilt, writes: Iterable[Decoded]) -> Rebuilt:
    """Apply writes to a delta channel. The graph's reducer is not in the file, so it is guessed."""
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
            merged[at : at + 1] = [langchain.as_object_fields(item)]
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
