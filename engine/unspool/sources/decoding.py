"""From a file's bytes to UTF-8: compression, byte order marks, UTF-16 and protobuf."""

import codecs
import json
import sys
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import TYPE_CHECKING, Any

from unspool.errors import OverLimit, SourceError
from unspool.values import limits

if TYPE_CHECKING:
    from unspool.sources.protobuf import SpanLines

# Also the size of a stored block: reading one record again costs reading this much.
CHUNK_BYTES = 1 << 15
COMPRESSED_ENDINGS = (".gz", ".zst", ".xz", ".bz2")
_MAGIC = {"gzip": b"\x1f\x8b", "zstd": b"\x28\xb5\x2f\xfd", "xz": b"\xfd7zXZ\0", "bzip2": b"BZh"}
_GZIP_WINDOW = 31
_BYTES_TO_DECIDE = 2


def uncompressed_name(name: str) -> str:
    """A file's name without the ending that its compressor added."""
    return name.rpartition(".")[0] if name.endswith(COMPRESSED_ENDINGS) else name


def compression_of(data: bytes) -> str | None:
    return next((name for name, magic in _MAGIC.items() if data.startswith(magic)), None)


class Decoder:
    """Takes a source's bytes in pieces. `verbatim` says that they come out unchanged."""

    def __init__(self) -> None:
        self.verbatim = True
        # How many bytes at the start come out as spaces all the same.
        self.blanked = 0
        self._head = b""
        self._inflater: _Inflater | None = None
        self._container_known = False
        self._encoding_known = False
        self._text: codecs.IncrementalDecoder | None = None
        self._spans: SpanLines | None = None

    def push(self, data: bytes) -> Iterator[bytes]:
        if not self._container_known:
            data, self._head = self._head + data, b""
            if any(magic.startswith(data) and magic != data for magic in _MAGIC.values()):
                self._head = data
                return
            self._container_known = True
            if compression := compression_of(data):
                self._inflater, self.verbatim = _Inflater(compression), False
        for piece in self._inflater.push(data) if self._inflater else (data,):
            yield self._as_utf8(piece)

    def finish(self) -> bytes:
        """What was held back. Raises if the source ended inside an archive."""
        if self._inflater and self._inflater.inside_member:
            raise SourceError(f"the {self._inflater.compression} data ends early")
        held, self._head = self._head, b""
        return self._spans.finish() if self._spans else held

    def _as_utf8(self, data: bytes) -> bytes:
        if not self._encoding_known:
            data, self._head = self._head + data, b""
            if len(data) < _BYTES_TO_DECIDE or data == codecs.BOM_UTF8[:2]:
                self._head = data
                return b""
            if data[0] <= ord("\n"):  # Protobuf starts so, and few texts do.
                from unspool.sources import protobuf

                if (is_traces := protobuf.is_traces(data)) is None:
                    self._head = data
                    return b""
                if is_traces:
                    self._spans, self.verbatim = protobuf.SpanLines(data), False
            self._encoding_known = True
            # A crash can leave zeros at the start of a file; they are damage, not UTF-32.
            is_bytes = self._spans or data.startswith(b"\0\0")
            encoding = "utf-8" if is_bytes else json.detect_encoding(data)
            if encoding == "utf-8-sig":
                # Spaces in place of the mark keep every later byte at its offset in the file.
                self.blanked = len(codecs.BOM_UTF8)
                return b"   " + data[self.blanked :]
            if encoding != "utf-8":
                self._text, self.verbatim = codecs.getincrementaldecoder(encoding)(), False
        if self._text is None:
            return self._spans.push(data) if self._spans else data
        try:
            return self._text.decode(data).encode()
        except UnicodeError:
            raise SourceError("it is binary, or UTF-16 text that is damaged") from None


class _GzipMember:
    """zlib's decompressor, with the interface that the other three share."""

    def __init__(self) -> None:
        self._zlib = zlib.decompressobj(_GZIP_WINDOW)
        self.eof, self.needs_input, self.unused_data = False, True, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        piece = self._zlib.decompress(self._zlib.unconsumed_tail + data, max_length)
        self.eof, self.unused_data = self._zlib.eof, self._zlib.unused_data
        self.needs_input = len(piece) < max_length and not self._zlib.unconsumed_tail
        return piece


def _decompressor(compression: str) -> tuple[Any, type[Exception]]:
    """A decompressor for one member of an archive, and the error that it raises."""
    if compression == "gzip":
        return _GzipMember(), zlib.error
    if compression == "bzip2":
        import bz2

        return bz2.BZ2Decompressor(), OSError
    if compression == "xz":
        import lzma

        return lzma.LZMADecompressor(memlimit=limits.RECORD_BYTES), lzma.LZMAError
    zstd = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
    return zstd.ZstdDecompressor(), zstd.ZstdError


class _Inflater:
    def __init__(self, compression: str) -> None:
        self.compression = compression
        self.inside_member = False
        self._member, self._error = _decompressor(compression)
        self._taken = self._given = 0

    @property
    def is_past_ratio(self) -> bool:
        return self._given > self._taken * limits.DECOMPRESSION_RATIO

    def push(self, data: bytes) -> Iterator[bytes]:
        self._taken += len(data)
        while data or (self.inside_member and not self._member.needs_input):
            if not self.inside_member:
                if not (data := data.lstrip(b"\0")):
                    return
                self._member, self._error = _decompressor(self.compression)
            try:
                piece = self._member.decompress(data, CHUNK_BYTES)
            except self._error as error:
                raise SourceError(f"the {self.compression} data is damaged ({error})") from None
            self.inside_member = not self._member.eof
            data = b"" if self.inside_member else self._member.unused_data
            self._count(len(piece))
            yield piece

    def _count(self, size: int) -> None:
        self._given += size
        if self._given > limits.DECOMPRESSED_BYTES:
            limit = limits.in_mebibytes(limits.DECOMPRESSED_BYTES)
            raise OverLimit(f"it decompresses to more than the limit of {limit}")
        if self._given > limits.DECOMPRESSED_FREE_BYTES and self.is_past_ratio:
            ratio = limits.DECOMPRESSION_RATIO
            raise OverLimit(f"it decompresses to more than the limit of {ratio} times its size")


def check_expansion(read: Callable[[int, int], bytes]) -> None:
    """Refuse an archive that expands past the limits from its start, before any of it is parsed."""
    offset, data = 0, read(0, CHUNK_BYTES)
    if compression := compression_of(data):
        inflater = _Inflater(compression)
        while data:
            try:
                deque(inflater.push(data), maxlen=0)
            except OverLimit:
                raise
            except SourceError:
                return  # What comes before the damage is still worth reading.
            offset += len(data)
            data = read(offset, CHUNK_BYTES) if inflater.is_past_ratio else b""


def decode_whole(data: bytes) -> bytes:
    """A whole document as UTF-8."""
    decoder = Decoder()
    text = bytearray()
    for piece in decoder.push(data):
        text += piece
        if len(text) > limits.RECORD_BYTES:
            limit = limits.in_mebibytes(limits.RECORD_BYTES)
            raise OverLimit(f"the document is larger than the limit of {limit}")
    return bytes(text) + decoder.finish()


def is_plain_utf8(data: bytes) -> bool:
    """Whether `data` is neither compressed nor in a wider encoding."""
    return not compression_of(data) and json.detect_encoding(data).startswith("utf-8")
