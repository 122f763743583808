"""Keyframes as bytes. In a long thread they take a fraction of the memory that live ones would."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import orjson

from unspool.model.run_state import RunState
from unspool.replay.doc import Snapshot
from unspool.values.editor import Frozen
from unspool.values.packing import Packing
from unspool.values.pointer import lookup
from unspool.values.types import Json, KeyPath


@dataclass(frozen=True, slots=True)
class PackedKeyframe:
    """Each part is a call, since it may have to be read from an index."""

    # The state and the scratch, without their growing arrays, which keyframes go on sharing.
    data: Callable[[], bytes]
    arrays: Sequence[Callable[[], list[Json]]]
    messages: Callable[[], Frozen]
    run: RunState
    # Of `data` before it was compressed.
    size: int

    def unpack(self) -> Snapshot:
        """Raises `PackingError`."""
        arrays, values = iter(self.arrays), []
        for value, paths, lengths, copied in Packing().unpack(self.data()):
            value = orjson.loads(value) if type(value) is bytes else value
            for path in paths:
                value = _with(value, path, next(arrays)())
            values.append(Frozen(value, tuple((tuple(at), size) for at, size in lengths), copied))
        return Snapshot(values[0], self.messages(), values[1], self.run)


def pack_keyframe(snapshot: Snapshot) -> PackedKeyframe:
    """Raises `PackingError`."""
    parts, arrays, packing = [], [], Packing()
    for value, lengths, copied in (snapshot.state, snapshot.scratch):
        paths: list[KeyPath] = []
        # They are sorted by depth, so an array inside another is left where it is.
        for path, _ in lengths:
            if not any(path[: len(outer)] == outer for outer in paths):
                paths.append(path)
                arrays.append(partial(_itself, lookup(value, path)))
                value = _with(value, path, 0)
        listed = [[list(path), length] for path, length in lengths]
        parts.append([value, list(map(list, paths)), listed, copied])
    parts[0][0] = _as_text_if_exact(parts[0][0])
    data, messages = partial(_itself, packing.pack(parts)), partial(_itself, snapshot.messages)
    return PackedKeyframe(data, arrays, messages, snapshot.run, packing.last_size)


def _as_text_if_exact(state: Json) -> Json:
    """orjson is several times quicker than msgpack, but it writes NaN and infinity as null."""
    try:
        text = orjson.dumps(state)
    except TypeError:
        return state
    return state if b"null" in text else text


def _itself(value: Any) -> Any:
    return value


def _with(holder: Json, path: KeyPath, value: Json) -> Json:
    """A copy with `value` at `path`, which shares the rest."""
    if not path:
        return value
    copy = holder.copy()
    copy[path[0]] = _with(holder[path[0]], path[1:], value)
    return copy
