"""Values as compact bytes, for keyframes and the index. Unpacking them runs no code."""

import sys
from collections.abc import Iterable
from enum import Enum
from typing import Any

import msgpack

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_BIG_INTEGER, _TUPLE, _NAMED = range(3)
_OPTIONS: dict[int, int] = {
    # Together, these take half the time of level 1 for a keyframe, and a quarter more room.
    zstd.CompressionParameter.compression_level: -3,
    zstd.CompressionParameter.min_match: 7,
    zstd.CompressionParameter.checksum_flag: 1,
}


class PackingError(ValueError):
    """A value cannot be packed, or bytes cannot be unpacked."""


class Packing:
    """Takes JSON and tuples, and the named tuples and enums of `types`."""

    def __init__(self, types: Iterable[type] = ()) -> None:
        self._types: dict[str, Any] = {each.__name__: each for each in types}
        # The size of the latest packed value before it was compressed.
        self.last_size = 0

    def pack(self, value: Any) -> bytes:
        try:
            data = self._encode(value)
        except (TypeError, ValueError, RecursionError) as error:
            raise PackingError(str(error)) from None
        self.last_size = len(data)
        return zstd.compress(data, options=_OPTIONS)

    def unpack(self, data: bytes) -> Any:
        try:
            return self._decode(zstd.decompress(data))
        except (zstd.ZstdError, TypeError, ValueError, LookupError, RecursionError) as error:
            raise PackingError(str(error)) from None

    def _encode(self, value: Any) -> bytes:
        data: bytes = msgpack.packb(
            value, default=self._extension, strict_types=True, unicode_errors="surrogatepass"
        )
        return data

    def _decode(self, data: bytes) -> Any:
        return msgpack.unpackb(
            data,
            ext_hook=self._from_extension,
            strict_map_key=False,
            unicode_errors="surrogatepass",
        )

    def _extension(self, value: Any) -> Any:
        kind = type(value)
        if kind is int:
            size = value.bit_length() // 8 + 1
            return msgpack.ExtType(_BIG_INTEGER, value.to_bytes(size, signed=True))
        if kind is tuple:
            return msgpack.ExtType(_TUPLE, self._encode(list(value)))
        if self._types.get(kind.__name__) is kind:
            members = [value.name] if isinstance(value, Enum) else value
            return msgpack.ExtType(_NAMED, self._encode([kind.__name__, *members]))
        raise TypeError(f"a {kind.__name__} is not JSON, a tuple or one of `hint_types`")

    def _from_extension(self, code: int, data: bytes) -> Any:
        if code == _BIG_INTEGER:
            return int.from_bytes(data, signed=True)
        members = self._decode(data)
        if code == _TUPLE:
            return tuple(members)
        kind = self._types[members[0]]
        return kind[members[1]] if issubclass(kind, Enum) else kind(*members[1:])
