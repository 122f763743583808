"""The edits that the protocol's reducers are made of."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta

from unspool.adapter import Doc
from unspool.errors import BadRecord
from unspool.formats.ahp import protocol
from unspool.formats.ahp.protocol import PARTS, Version, time_of
from unspool.values.fields import lenient, required
from unspool.values.pointer import format_pointer
from unspool.values.preview import preview
from unspool.values.times import to_unix
from unspool.values.types import Json, JsonObject, KeyPath

# Shorter lists are searched; longer ones get an index in the scratch.
_INDEXED_LENGTH = 32
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEARS_1_TO_9999 = range(-62_135_596_800_000, 253_402_300_800_000)

KeyOf = Callable[[Json], str | None]


def iso_time(milliseconds: int) -> str:
    moment = _EPOCH + timedelta(milliseconds=milliseconds)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def milliseconds_of(time: str | None) -> int | None:
    """None for anything but a time that `iso_time` can write."""
    seconds = to_unix(time)
    milliseconds = None if seconds is None else round(seconds * 1000)
    return milliseconds if milliseconds is not None and milliseconds in _YEARS_1_TO_9999 else None


def by(key: str) -> KeyOf:
    return lambda entry: lenient(entry, key, str)


class Reduction:
    """One action being applied to a document, with the edits that a reducer can make.

    A null member and an absent one are the same, as they are in the protocol.
    """

    __slots__ = ("action", "doc", "record", "state")

    def __init__(self, doc: Doc, action: JsonObject, record: JsonObject) -> None:
        self.doc = doc
        self.state = doc.state
        self.action = action
        self.record = record

    @property
    def version(self) -> Version:
        version: Version = self.doc.scratch.value["version"]
        return version

    def text(self, key: str) -> str:
        """A string field that the action must have."""
        value = self.action.get(key)
        return value if type(value) is str else required(self.action, key, str)

    def texts(self, key: str) -> list[str]:
        """A field that the action must have, with an array of strings."""
        values = required(self.action, key, list)
        if any(type(value) is not str for value in values):
            raise BadRecord(f"'{key}' must be an array of strings, not {preview(values, 40)}")
        return values

    # Members

    def set(self, path: KeyPath, value: Json) -> None:
        """Set a member of an object, to null as well."""
        if type(self.state.get(path[:-1])) is not dict:
            raise BadRecord(f"the state's {format_pointer(path[:-1])} is not an object")
        self.state.set(path, value)

    def append_text(self, holder: JsonObject, path: KeyPath, text: str) -> None:
        """Extend the string at `path`, which is a member of `holder`."""
        if path[-1] not in holder:
            raise BadRecord(f"the state has no text at {format_pointer(path)} to add to")
        self.state.append_text(path, text)

    def put(self, path: KeyPath, value: Json) -> None:
        """Set a member, or with None remove it."""
        old = self.state.get(path)
        if value is old or (type(value) is type(old) and type(old) in (str, int) and value == old):
            return
        if len(path) == 1:
            self._forget_index(path)
        if value is None:
            self.state.delete(path)
        else:
            self.set(path, value)

    def merge(self, path: KeyPath, members: JsonObject) -> None:
        for key, value in members.items():
            self.put((*path, key), value)

    def rebuild(self, path: KeyPath, members: JsonObject) -> None:
        """Make the object hold just `members`, writing only those that differ."""
        self.merge(path, dict.fromkeys(self.state.get(path)) | members)

    # Lists

    def items(self, path: KeyPath) -> Sequence[Json]:
        items = self.state.get(path)
        if items is not None and type(items) is not list:
            raise BadRecord(f"the state's {format_pointer(path)} is not an array")
        return items or ()

    def append(self, path: KeyPath, entry: Json) -> None:
        if not self.items(path) and self.state.get(path) is None:
            self.set(path, [entry])
        else:
            self.state.append(path, entry)

    def positions(self, path: KeyPath, key_of: KeyOf, wanted: str) -> Sequence[int]:
        """The positions of a list's entries whose key is `wanted`.

        A long list is indexed, so every search of one list must use the same `key_of`.
        """
        items = self.items(path)
        if len(items) <= _INDEXED_LENGTH or not (len(path) == 1 or path == PARTS):
            return [at for at, item in enumerate(items) if key_of(item) == wanted]
        scratch, index = self.doc.scratch, ("indexes", path[0])
        if scratch.get(index) is None:
            scratch.set(index, {"length": 0, "positions": {}})
        for at in range(scratch.get((*index, "length")), len(items)):
            if (key := key_of(items[at])) is not None:
                place = (*index, "positions", key)
                scratch.set(place, (*scratch.get(place, ()), at))
            scratch.set((*index, "length"), at + 1)
        found: Sequence[int] = scratch.get((*index, "positions", wanted), ())
        return found

    def find(self, path: KeyPath, key: str, wanted: str) -> KeyPath | None:
        positions = self.positions(path, by(key), wanted)
        return (*path, positions[0]) if positions else None

    def upsert(self, path: KeyPath, key: str, entry: JsonObject) -> None:
        if found := self.find(path, key, required(entry, key, str)):
            self.state.set(found, entry)
        else:
            self.append(path, entry)

    def remove_at(self, entry: KeyPath) -> None:
        self.state.delete(entry)
        if len(entry) == 2:
            self._forget_index(entry)

    def remove(self, path: KeyPath, key: str, wanted: str, *, keep_empty: bool = True) -> bool:
        """Remove the entry whose `key` is `wanted`, and return whether there was one."""
        found = self.find(path, key, wanted)
        if found and not keep_empty and len(self.items(path)) == 1:
            self.put(path, None)
        elif found:
            self.remove_at(found)
        return found is not None

    def _forget_index(self, path: KeyPath) -> None:
        if path[0] in self.doc.scratch.value["indexes"]:
            self.doc.scratch.delete(("indexes", path[0]))

    # Status and time

    def header(self, key: str) -> KeyPath:
        """Where `title`, `status` and the like are: until 0.4, under a session's `summary`."""
        return ("summary", key) if type(self.state.value.get("summary")) is dict else (key,)

    def change_status(self, clear: int, add: int = 0) -> None:
        path = self.header("status")
        status = self.state.get(path)
        self.put(path, (status if type(status) is int else 0) & ~clear | add)

    def touch(self) -> None:
        """Set `modifiedAt` to the time of the line, in the versions whose reducers read a clock."""
        if self.version >= protocol.NO_CLOCK:
            return
        now, path = milliseconds_of(time_of(self.record)), self.header("modifiedAt")
        if now is None:
            self.doc.remark("'_ahpLog.ts' is missing or is not a time", "error")
            self.doc.set_trust("partial", "a line has no time to set 'modifiedAt' from")
            return
        old = self.state.get(path)
        is_old_version = self.version <= protocol.TURNS_IN_SESSIONS
        is_number = is_old_version if old is None else type(old) is not str
        self.put(path, now if is_number else iso_time(now))


Reducer = Callable[[Reduction], None]


def setter(*fields: str) -> Reducer:
    """A reducer that copies these fields of the action, and removes those that it lacks."""
    return lambda edit: edit.merge((), {field: edit.action.get(field) for field in fields})


def upserter(name: str, field: str, key: str = "id") -> Reducer:
    return lambda edit: edit.upsert((name,), key, required(edit.action, field, dict))


def remover(name: str, field: str = "id", key: str = "id") -> Reducer:
    def remove(edit: Reduction) -> None:
        edit.remove((name,), key, edit.text(field))

    return remove


def no_change(edit: Reduction) -> None:
    """The reducer of a known action that leaves the state as it is."""
