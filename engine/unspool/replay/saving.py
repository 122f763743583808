"""Histories as plain data, for the index on disk, and back again."""

from array import array
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import fields
from functools import cache, partial
from itertools import compress, count
from operator import is_, is_not
from typing import Any, Protocol

from unspool.model.message import Message, ToolCall
from unspool.model.run_state import RunState
from unspool.replay import index as facts
from unspool.replay.doc import Snapshot
from unspool.replay.fold import Fold, Interruption
from unspool.replay.history import History, Saved, Stretch
from unspool.replay.index import Index
from unspool.replay.keyframes import PackedKeyframe, pack_keyframe
from unspool.slices import Sliced
from unspool.values.editor import Frozen
from unspool.values.packing import Packing
from unspool.values.types import Json

_ITEMS_PER_PART = 2000
_FACT_TYPES: dict[str, Any] = {
    name: getattr(facts, name)
    for name in [
        "Failure",
        "Remark",
        "Call",
        "Answer",
        "TurnEdge",
        "Label",
        "TrustChange",
        "TokenTotal",
        "Rewind",
        "Flag",
        "Spending",
    ]
}
_STEP_TABLES = ("writes", "append_steps", "append_indexes")


class Parts(Protocol):
    """The numbered parts of an index file."""

    def add(self, data: bytes) -> int: ...


def packing_for(fold: Fold) -> Packing:
    return Packing([*fold.hint_types, Interruption])


class Saver:
    """Writes the histories of one source. What they share, such as messages, is written once.

    `budget` is about how many bytes of values it may write; keyframes are left out to keep to it.
    """

    def __init__(self, parts: Parts, packing: Packing, budget: int) -> None:
        self._parts, self._packing, self._budget = parts, packing, budget
        self._spent = 0
        # By id: what has been written, which is held so that no id is used again, and its number.
        self._written: dict[int, tuple[object, Any]] = {}
        self._newest_arrays: dict[int, list[Json]] = {}
        self.stretches: list[Json] = []
        self._longest_messages: tuple[list[Message], int | None] = ([], None)
        self._messages: list[Message] = []
        self._message_numbers: dict[int, int] = {}

    def history(self, history: History, share: float) -> Sliced[Json]:
        """`share` is its part of the source's steps."""
        saved, keyframes = history.save(), []
        head = yield from self._keyframe(saved.head)
        allowance, spent_before = self._budget * share, self._spent
        # The newest first, since an older array is most often the start of a newer one.
        for step, keyframe in reversed(
            list(zip(saved.keyframe_steps, saved.keyframes, strict=True))
        ):
            is_paid_for = self._spent - spent_before <= allowance * (
                1.2 - step / (history.last or 1)
            )
            if not step or is_paid_for or id(keyframe) in self._written:
                keyframes.append([step, (yield from self._keyframe(keyframe))])
        return {
            "steps": (yield from self._stretch(saved.steps)),
            "doubts": [saved.doubt, saved.doubts],
            "keyframes": keyframes[::-1],
            "head": head,
        }

    def _stretch(self, newest: Stretch) -> Sliced[int]:
        """Its number in `stretches`. One that several threads share is written once."""
        base = None
        for stretch, _ in newest.chain():
            if id(stretch.refs) not in self._written:
                hints = [list(stretch.hints), (yield from self._list(list(stretch.hints.values())))]
                steps = [self._add(stretch.refs.tobytes()), self._add(bytes(stretch.kinds)), hints]
                index = yield from self._index(stretch.index)
                self._written[id(stretch.refs)] = (stretch.refs, len(self.stretches))
                self.stretches.append([base, stretch.first, *steps, index])
            base = self._written[id(stretch.refs)][1]
        assert base is not None
        return int(base)

    def messages(self) -> Sliced[list[int]]:
        """Call this last."""
        rows: list[Json] = []
        for at in range(0, len(self._messages), _ITEMS_PER_PART):
            rows += map(message_row, self._messages[at : at + _ITEMS_PER_PART])
            yield None
        return (yield from self._list(rows))

    def _add(self, value: Any) -> int:
        number = self._parts.add(self._packing.pack(value))
        self._spent += self._packing.last_size
        return number

    def _list(self, items: Sequence[Any]) -> Sliced[list[int]]:
        numbers = []
        for at in range(0, len(items), _ITEMS_PER_PART):
            numbers.append(self._add(items[at : at + _ITEMS_PER_PART]))
            yield None
        return numbers

    def _index(self, index: Index) -> Sliced[Json]:
        saved: dict[str, Any] = {}
        for name in (each.name for each in fields(index)):
            listed = getattr(index, name)
            if listed:
                saved[name] = [
                    type(listed[0]).__name__,
                    (yield from self._list(list(map(list, listed)))),
                ]
        for name in _STEP_TABLES:
            rows = [[pointer, steps.tobytes()] for pointer, steps in getattr(index, name).items()]
            saved[name] = yield from self._list(rows)
        return saved

    def _keyframe(self, keyframe: Snapshot | PackedKeyframe) -> Sliced[Json]:
        if id(keyframe) not in self._written:
            packed = pack_keyframe(keyframe) if isinstance(keyframe, Snapshot) else keyframe
            self._spent += packed.size
            arrays = []
            for at, items in enumerate(packed.arrays):
                arrays.append((yield from self._array(at, items())))
            messages, lengths, _ = packed.messages()
            row = [self._parts.add(packed.data()), arrays, self._message_list(messages)]
            row += [lengths[0][1] if lengths else None, vars(packed.run), packed.size]
            self._written[id(keyframe)] = (keyframe, row)
            yield None
        return self._written[id(keyframe)][1]

    def _array(self, place: int, items: list[Json]) -> Sliced[Json]:
        if id(items) not in self._written:
            newer = self._newest_arrays.get(place, [])
            if len(items) <= len(newer) and all(map(is_, items, newer)):
                self._written[id(items)] = (items, self._written[id(newer)][1])
            else:
                self._written[id(items)] = (items, (yield from self._list(items)))
                self._newest_arrays[place] = items
        return self._written[id(items)][1]

    def _message_list(self, messages: list[Message]) -> int:
        if id(messages) not in self._written:
            numbers = self._message_numbers
            # A branch's messages are mostly the start of the longest list so far.
            longest, base = self._longest_messages
            shared = next(compress(count(), map(is_not, messages, longest)), None)
            shared = min(len(messages), len(longest)) if shared is None else shared
            for message in (each for each in messages[shared:] if id(each) not in numbers):
                numbers[id(message)] = len(self._messages)
                self._messages.append(message)
            own = array("I", map(numbers.__getitem__, map(id, messages[shared:])))
            part = self._add([base if shared else None, shared, own.tobytes()])
            self._written[id(messages)] = (messages, part)
            if len(messages) > 2 * len(longest):
                self._longest_messages = (messages, part)
        number: int = self._written[id(messages)][1]
        return number


class Loader:
    """Reads what a `Saver` wrote. A keyframe is read only when replay needs it."""

    def __init__(self, part: Callable[[int], bytes], packing: Packing) -> None:
        self._part, self._packing = part, packing
        self._messages: list[Message] = []
        self._stretches: list[Stretch] = []
        self._array = cache(self._whole_list)
        self._message_list: Callable[[int], list[Message]] = cache(self._messages_in)

    def read_messages(self, parts: Sequence[int]) -> Iterator[None]:
        """Call this first."""
        for number in parts:
            self._messages += map(message_from_row, self._value(number))
            yield

    def read_stretches(self, rows: Sequence[Json]) -> Iterator[None]:
        for base, first, refs, kinds, (steps, hints), index in rows:
            self._stretches.append(
                Stretch(
                    None if base is None else self._stretches[base],
                    first,
                    array("Q", self._value(refs)),
                    bytearray(self._value(kinds)),
                    dict(zip(steps, self._whole_list(hints), strict=True)),
                    (yield from self._index(index)),
                )
            )

    def _index(self, stored: Json) -> Generator[None, None, Index]:
        index = Index()
        for name, entry in stored.items():
            if name in _STEP_TABLES:
                rows = (row for number in entry for row in self._value(number))
                getattr(index, name).update((pointer, array("I", data)) for pointer, data in rows)
            else:
                getattr(index, name).extend(
                    map(_FACT_TYPES[entry[0]]._make, self._whole_list(entry[1]))
                )
            yield None
        index.calls_by_id = {call.id: call for call in index.calls}
        return index

    def history(self, stored: Json) -> Saved:
        keyframes: list[Snapshot | PackedKeyframe] = [
            self._keyframe(*it) for _, it in stored["keyframes"]
        ]
        # The start is what replay falls back on, so it must never fail to be read later.
        keyframes[0] = self._keyframe(*stored["keyframes"][0][1]).unpack()
        return Saved(
            self._stretches[stored["steps"]],
            stored["doubts"][0],
            stored["doubts"][1],
            [step for step, _ in stored["keyframes"]],
            keyframes,
            self._keyframe(*stored["head"]).unpack(),
        )

    def _value(self, number: int) -> Any:
        return self._packing.unpack(self._part(number))

    def _whole_list(self, parts: Sequence[int]) -> list[Any]:
        return [item for number in parts for item in self._value(number)]

    def _messages_in(self, part: int) -> list[Message]:
        base, shared, own = self._value(part)
        start: list[Message] = [] if base is None else self._message_list(base)[:shared]
        return start + list(map(self._messages.__getitem__, array("I", own)))

    def _keyframe(
        self, data: int, arrays: Json, messages: int, count: int | None, run: Json, size: int
    ) -> PackedKeyframe:
        def frozen_messages() -> Frozen:
            return Frozen(self._message_list(messages), () if count is None else (((), count),))

        shared = [partial(self._array, tuple(parts)) for parts in arrays]
        return PackedKeyframe(
            partial(self._part, data), shared, frozen_messages, RunState(**run), size
        )


def message_row(message: Message) -> Json:
    return vars(message) | {"tool_calls": [vars(call) for call in message.tool_calls]}


def message_from_row(row: Json) -> Message:
    row["tool_calls"] = tuple(_instance(ToolCall, call) for call in row["tool_calls"])
    message: Message = _instance(Message, row)
    return message


def _instance(kind: type, members: Json) -> Any:
    """As `evolve` does: the values were checked when it was first made."""
    instance: object = object.__new__(kind)
    vars(instance).update(members)
    return instance
