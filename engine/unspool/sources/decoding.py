"""From a file's bytes to UTF-8: gzip, byte order marks and UTF-16."""

import codecs
import json
import zlib
from collections.abc import Iterator

from unspool.errors import SourceError
from unspool.values import limits

# Also the size of a stored block: reading one record again costs reading this much.
CHUNK_BYTES = 1 << 15
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_WINDOW = 31
_BYTES_TO_DECIDE = 2


class Decoder:
    """Takes a source's bytes in pieces. `verbatim` says that they come out unchanged."""

    def __init__(self) -> None:
        self.verbatim = True
        self._head = b""
        self._inflater: _Inflater | None = None
        self._container_known = False
        self._encoding_known = False
        self._text: codecs.IncrementalDecoder | None = None

    def push(self, data: bytes) -> Iterator[bytes]:
        if not self._container_known:
            data, self._head = self._head + data, b""
            if len(data) < _BYTES_TO_DECIDE:
                self._head = data
                return
            self._container_known = True
            if data.startswith(_GZIP_MAGIC):
                self._inflater, self.verbatim = _Inflater(), False
        for piece in self._inflater.push(data) if self._inflater else (data,):
            yield self._as_utf8(piece)

    def finish(self) -> bytes:
        """What was held back. Raises if the source ended inside an archive."""
        if self._inflater and self._inflater.inside_member:
            raise SourceError("the gzip data ends early")
        held, self._head = self._head, b""
        return held

    def _as_utf8(self, data: bytes) -> bytes:
        if not self._encoding_known:
            data, self._head = self._head + data, b""
            if len(data) < _BYTES_TO_DECIDE or data == codecs.BOM_UTF8[:2]:
                self._head = data
                return b""
            self._encoding_known = True
            # A crash can leave zeros at the start of a file; they are damage, not UTF-32.
            encoding = "utf-8" if data.startswith(b"\0\0") else json.detect_encoding(data)
            if encoding == "utf-8-sig":
                # Spaces in place of the mark keep every later byte at its offset in the file.
                return b"   " + data[3:]
            if encoding != "utf-8":
                self._text, self.verbatim = codecs.getincrementaldecoder(encoding)(), False
        if self._text is None:
            return data
        try:
            return self._text.decode(data).encode()
        except UnicodeError:
            raise SourceError("it is binary, or UTF-16 text that is damaged") from None


class _Inflater:
    def __init__(self) -> None:
        self.inside_member = False
        self._member = zlib.decompressobj(_GZIP_WINDOW)
        self._taken = self._given = 0

    def push(self, data: bytes) -> Iterator[bytes]:
        self._taken += len(data)
        piece = b""
        while data or len(piece) == CHUNK_BYTES:
            if not self.inside_member and not (data := data.lstrip(b"\0")):
                return
            try:
                piece = self._member.decompress(data, CHUNK_BYTES)
            except zlib.error as error:
                raise SourceError(f"the gzip data is damaged ({error})") from None
            self.inside_member = not self._member.eof
            if self._member.eof:
                data, self._member = self._member.unused_data, zlib.decompressobj(_GZIP_WINDOW)
            else:
                data = self._member.unconsumed_tail
            self._count(len(piece))
            yield piece

    def _count(self, size: int) -> None:
        self._given += size
        if self._given > limits.DECOMPRESSED_BYTES:
            limit = limits.in_mebibytes(limits.DECOMPRESSED_BYTES)
            raise SourceError(f"it decompresses to more than the limit of {limit}")
        ratio = limits.DECOMPRESSION_RATIO
        if self._given > max(limits.DECOMPRESSED_FREE_BYTES, self._taken * ratio):
            raise SourceError(f"it decompresses to more than the limit of {ratio} times its size")


def decode_whole(data: bytes) -> bytes:
    """A whole document as UTF-8."""
    decoder = Decoder()
    text = bytearray()
    for piece in decoder.push(data):
        text += piece
        if len(text) > limits.RECORD_BYTES:
            limit = limits.in_mebibytes(limits.RECORD_BYTES)
            raise SourceError(f"the document is larger than the limit of {limit}")
    return bytes(text) + decoder.finish()


def is_plain_utf8(data: bytes) -> bool:
    """Whether `data` is neither compressed nor in a wider encoding."""
    return not data.startswith(_GZIP_MAGIC) and json.detect_encoding(data).startswith("utf-8")
