"""Decoding a saver's blobs with msgpack alone, without importing LangGraph or the user's code."""

import json
from contextlib import suppress
from typing import Any

import msgpack

from unspool.adapter import BadRecord
from unspool.dialects import langchain
from unspool.formats.langgraph.database import Blob
from unspool.formats.langgraph.objects import (
    MASK,
    Decoded,
    TypeTree,
    flatten,
    key_text,
    opaque,
    typed_object,
)
from unspool.values.limits import MEBIBYTE
from unspool.values.types import Json, JsonObject, Key

# msgpack extension codes. Those below NUMPY_ARRAY hold [module, class, argument, …].
PYDANTIC_MODEL = 5
NUMPY_ARRAY = 6
DELTA_SNAPSHOT = 7
TRANSCRIPT_POINTER = 8
# Not LangGraph's. It holds [encoding, bytes]: a value that PostgreSQL keeps in an encoding of its
# own, as a member of a packed checkpoint.
_OTHER_ENCODING = 127

_READABLE = ("msgpack", "json", "null", "bytes", "bytearray")
# Each level takes a large frame of the C stack, whose overflow Python could not catch.
_OBJECT_LEVELS = 64
_PARSE_ERRORS = (ValueError, RecursionError, msgpack.UnpackException)
# A changed map is decoded a member at a time, down to this depth and from this size in bytes.
_LEVELS_SHARED = 4
_WORTH_SPLITTING = 512
_CACHE_BYTES = 32 * MEBIBYTE


def why_opaque(encoding: str) -> str | None:
    """Why values in this encoding cannot be shown; None if they can."""
    if encoding in _READABLE:
        return None
    if "+" in encoding:
        return f"encrypted ({encoding.partition('+')[2]})"
    return "pickled" if encoding == "pickle" else f"in the unknown encoding '{encoding}'"


def _bad_record(error: Exception, encoding: str) -> BadRecord:
    if isinstance(error, BadRecord):
        return error
    if isinstance(error, msgpack.StackError | RecursionError):
        return BadRecord(f"nested deeper than the limit of {encoding}")
    return BadRecord(f"not valid {encoding} ({str(error) or 'unknown marker byte'})")


class Decoder:
    """Turns blobs into JSON.

    Every checkpoint repeats the objects of the last, so each object is decoded once and shared.
    """

    def __init__(self) -> None:
        self._objects: dict[tuple[int, bytes], Decoded] = {}
        self._cached_bytes = 0
        self._level = 0

    def decode(self, blob: Blob) -> Decoded:
        """The value in a blob of any encoding. Raises `BadRecord` if it is damaged."""
        if cause := why_opaque(blob.encoding):
            return Decoded(opaque(cause, blob.data), {})
        if blob.encoding == "msgpack":
            return self.unpack(blob.data)
        if blob.encoding == "json":
            try:
                return flatten(json.loads(blob.data, object_hook=_json_object))
            except _PARSE_ERRORS as error:
                raise _bad_record(error, "JSON") from None
        return flatten(None if blob.encoding == "null" else blob.data)

    def unpack(self, data: bytes) -> Decoded:
        try:
            tree = msgpack.unpackb(
                data,
                ext_hook=self._extension,
                object_pairs_hook=_with_text_keys,
                strict_map_key=False,
                unicode_errors="surrogateescape",
            )
        except _PARSE_ERRORS as error:
            raise _bad_record(error, "msgpack") from None
        return flatten(tree)

    def unpack_after(self, data: bytes, old_data: bytes, old: Json, level: int = 0) -> Decoded:
        """Like `unpack`, but shares with `old` the parts whose bytes are as in `old_data`."""
        if data == old_data:
            return Decoded(old, {})
        before, after = _array_header(old_data), _array_header(data)
        if (
            before
            and after
            and after[0] > before[0]
            and data.startswith(old_data[before[1] :], after[1])
        ):
            header = b"\xdd" + (after[0] - before[0]).to_bytes(4)
            rest = self.unpack(header + data[after[1] + len(old_data) - before[1] :])
            shifted: TypeTree = {
                at + before[0]: rest.types[at] for at in range(len(rest.value)) if at in rest.types
            }
            return Decoded(old + rest.value, shifted)
        if (
            level < _LEVELS_SHARED
            and len(data) > _WORTH_SPLITTING
            and _is_map(data)
            and _is_map(old_data)
        ):
            with suppress(BadRecord):
                return self._unpack_members(members(data), members(old_data), old, level + 1)
        return self.unpack(data)

    def _unpack_members(
        self, packed: dict[str, bytes], old_packed: dict[str, bytes], old: JsonObject, level: int
    ) -> Decoded:
        value, types = dict(zip(packed, map(old.get, packed), strict=True)), dict[Key | None, Any]()
        for key, data in packed.items() - old_packed.items():
            is_new = key not in old_packed
            part = (
                self.unpack(data)
                if is_new
                else self.unpack_after(data, old_packed[key], old[key], level)
            )
            value[key], types[key] = part.value, part.types
        return Decoded(value, {key: types[key] for key in sorted(types, key=str)})

    def _extension(self, code: int, data: bytes) -> Decoded:
        known = self._objects.get((code, data))
        if known is not None:
            return known
        if self._level >= _OBJECT_LEVELS:
            raise BadRecord(f"objects are nested deeper than the limit of {_OBJECT_LEVELS} levels")
        self._level += 1
        try:
            decoded = self._object(code, data)
        finally:
            self._level -= 1
        if code != DELTA_SNAPSHOT:
            if self._cached_bytes > _CACHE_BYTES:
                self._objects, self._cached_bytes = {}, 0
            self._objects[code, data] = decoded
            self._cached_bytes += len(data)
        return decoded

    def _object(self, code: int, data: bytes) -> Decoded:
        if code == DELTA_SNAPSHOT:
            return self.unpack(data)
        if code == _OTHER_ENCODING:
            return self.decode(_wrapped_blob(data))
        if 0 <= code < NUMPY_ARRAY:
            payload = self.unpack(data)
            match payload.value:
                case [str(module), str(name), _, *_] if code == 0 and name.startswith("Secret"):
                    return Decoded(MASK, {None: f"{module}.{name}"})
                case [str(module), str(name), _, *_]:
                    return typed_object(module, name, payload.part(2))
            raise BadRecord(f"an object (extension {code}) does not name its class")
        what = "pointer to a transcript" if code == TRANSCRIPT_POINTER else f"extension {code}"
        if code == NUMPY_ARRAY:
            match self.unpack(data).value:
                case [dtype, shape, *_]:
                    what = f"numpy array of {dtype} with shape {shape}"
                case _:
                    raise BadRecord("a numpy array does not give its type and shape")
        return Decoded(opaque(what, data), {})


def members(data: bytes) -> dict[str, bytes]:
    """The members of a packed map, each still packed."""
    unpacker = msgpack.Unpacker(max_buffer_size=max(len(data), 1))
    unpacker.feed(data)
    found, unpack, skip, tell = {}, unpacker.unpack, unpacker.skip, unpacker.tell
    try:
        for _ in range(unpacker.read_map_header()):
            key, start = unpack(), tell()
            if type(key) is not str:
                raise BadRecord("a key is not text")
            skip()
            found[key] = data[start : tell()]
    except _PARSE_ERRORS as error:
        raise _bad_record(error, "msgpack") from None
    return found


def pack_map(packed: dict[str, bytes]) -> bytes:
    """The reverse of `members`."""
    header: bytes = msgpack.Packer().pack_map_header(len(packed))
    return header + b"".join(part for key in packed for part in (msgpack.packb(key), packed[key]))


def as_member(channel: str, blob: Blob) -> bytes:
    """A channel's blob, packed to stand among other values. Raises `BadRecord`."""
    if blob.encoding == "msgpack":
        # A value that is cut short would take its neighbour's bytes for its own.
        unpacker = msgpack.Unpacker(max_buffer_size=max(len(blob.data), 1))
        unpacker.feed(blob.data)
        with suppress(*_PARSE_ERRORS):
            unpacker.skip()
            if unpacker.tell() == len(blob.data):
                return blob.data
        raise BadRecord(f"the blob of its channel '{channel}' is not one whole msgpack value")
    plain = {"null": None, "bytes": blob.data, "bytearray": blob.data}
    if blob.encoding in plain:
        return bytes(msgpack.packb(plain[blob.encoding]))
    return bytes(msgpack.packb(msgpack.ExtType(_OTHER_ENCODING, msgpack.packb(tuple(blob)))))


def as_blob(member: bytes) -> Blob:
    """The reverse of `as_member`."""
    if _extension_code(member) == _OTHER_ENCODING:
        return _wrapped_blob(msgpack.unpackb(member).data)
    return Blob("msgpack", member)


def _wrapped_blob(data: bytes) -> Blob:
    with suppress(*_PARSE_ERRORS):
        match msgpack.unpackb(data):
            case [str(encoding), bytes(inner)]:
                return Blob(encoding, inner)
    raise BadRecord(f"extension {_OTHER_ENCODING} is unknown")


def is_delta_snapshot(data: bytes) -> bool:
    return _extension_code(data) == DELTA_SNAPSHOT


def _extension_code(data: bytes) -> int | None:
    marker = data[0]
    at = 1 if 0xD4 <= marker <= 0xD8 else {0xC7: 2, 0xC8: 3, 0xC9: 5}.get(marker)
    return None if at is None else data[at]


def _is_map(data: bytes) -> bool:
    return 0x80 <= data[0] <= 0x8F or data[0] in (0xDE, 0xDF)


def _array_header(data: bytes) -> tuple[int, int] | None:
    """The length of a packed array, and the size of its header."""
    if 0x90 <= data[0] <= 0x9F:
        return data[0] - 0x90, 1
    size = {0xDC: 3, 0xDD: 5}.get(data[0])
    return None if size is None else (int.from_bytes(data[1:size]), size)


def _with_text_keys(pairs: list[tuple[Any, Any]]) -> JsonObject:
    return {key if type(key) is str else key_text(key): value for key, value in pairs}


def _json_object(found: JsonObject) -> Any:
    """An object of the JSON encoding, which spells constructor calls out."""
    match found:
        case {"lc": 1, "type": "secret"}:
            return MASK
        case {"lc": 2, "type": "undefined"}:
            return None
        case {"lc": 1 | 2, "type": "constructor", "id": [*path, str(name)]}:
            fields, arguments = found.get("kwargs"), found.get("args") or []
            if not all(type(part) is str for part in path):
                raise BadRecord("an object does not name its class")
            if path[-1:] == ["messages"] and type(fields) is dict:
                fields.setdefault("type", langchain.type_of_class(name))
                fields.setdefault("additional_kwargs", {})
            only = arguments[0] if type(arguments) is list and len(arguments) == 1 else arguments
            return typed_object(".".join(path), name, flatten(fields or only))
    return found
