"""Where records wait to be read again. A step holds only a handle into this store."""

import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO, NamedTuple

from unspool.errors import SourceError
from unspool.sources.framing import Batch
from unspool.sources.open_file import OpenFile, describe_os_error
from unspool.values.cache import LruCache
from unspool.values.codec import loads, quick_parser
from unspool.values.limits import MEBIBYTE
from unspool.values.pointer import lookup
from unspool.values.types import Json, KeyPath

# A handle is a block's number, then this many bits for the record's place in the block.
PLACE_BITS = 20
PLACE_MASK = (1 << PLACE_BITS) - 1
# Small logs stay in memory, so that their history outlives an overwrite of the file.
SMALL_FILE_BYTES = 8 * MEBIBYTE
_MEMORY_BYTES = 48 * MEBIBYTE
_CACHE_BYTES = 4 * MEBIBYTE
_CACHED_WHOLES = 64
_KEPT_PER_BLOCK = 4096

Parser = Callable[[bytes], Json]


class _Part(NamedTuple):
    handle: int
    path: KeyPath


@dataclass(slots=True)
class _Block:
    file: str
    first_line: int
    lines: list[int] | None
    # How many bytes the store had taken before this block.
    position: int
    size: int = 0
    data: bytes | None = None
    home: OpenFile | None = None
    offset: int = 0
    checksum: int = 0
    parse: Parser = loads
    kept: list[tuple[Json, str, int | None]] = field(default_factory=list)


class RecordStore:
    """Rereads large appended files in place; holds everything else in memory or a spool file."""

    def __init__(self) -> None:
        self._blocks: list[_Block] = []
        self._position = 0
        self._in_memory = 0
        self._spool: IO[bytes] | None = None
        self._keeping = -1
        self._line_counts: dict[str, int] = {}
        self._cache = LruCache[int, list[bytes]](_CACHE_BYTES)
        # The parsed records whose parts were read last.
        self._wholes = LruCache[int, Json](_CACHED_WHOLES)

    def add(
        self, batch: Batch, file: str, home: OpenFile | None = None, *, small: bool = True
    ) -> tuple[int, Parser]:
        """Store a batch. Returns its first record's handle, and the parser for its records."""
        data = batch.data
        block = _Block(file, batch.first_line, batch.lines, self._position, len(data))
        block.parse = quick_parser(data)
        if small and self._in_memory + len(data) <= _MEMORY_BYTES:
            block.data = data
            self._in_memory += len(data)
        elif home is not None and batch.offset is not None:
            block.home, block.offset, block.checksum = home, batch.offset, zlib.crc32(data)
        else:
            block.offset = self._write_spool(data)
        self._position += len(data)
        self._blocks.append(block)
        return (len(self._blocks) - 1) << PLACE_BITS, block.parse

    def keep(self, record: Json, file: str, line: int | None = None) -> int:
        """Store a record that is not a line of any file, as it is. It must never change."""
        if self._keeping < 0 or len(self._blocks[self._keeping].kept) >= _KEPT_PER_BLOCK:
            self._keeping = len(self._blocks)
            self._blocks.append(_Block("", 0, None, self._position))
        kept = self._blocks[self._keeping].kept
        kept.append((record, file, line))
        return self._keeping << PLACE_BITS | len(kept) - 1

    def part(self, handle: int, path: KeyPath) -> int:
        """A handle for the value at `path` inside a stored record. The value is not held."""
        return self.keep(_Part(handle, path), *self.place(handle))

    def record(self, handle: int) -> Json:
        return next(self.records((handle,)))

    def records(self, handles: Iterable[int]) -> Iterator[Json]:
        number = -1
        lines: list[bytes] = []
        for handle in handles:
            if handle >> PLACE_BITS != number:
                number = handle >> PLACE_BITS
                block = self._blocks[number]
                kept, parse = block.kept, block.parse
                lines = [] if kept else self._lines(number)
            if kept:
                record = kept[handle & PLACE_MASK][0]
                yield self._resolve(record) if type(record) is _Part else record
                continue
            try:
                record = parse(lines[handle & PLACE_MASK])
            except ValueError:
                record = loads(lines[handle & PLACE_MASK])
            yield record

    def raw(self, handle: int) -> bytes | None:
        """The record's bytes; None for a kept record."""
        number = handle >> PLACE_BITS
        return None if self._blocks[number].kept else self._lines(number)[handle & PLACE_MASK]

    def block_bytes(self, handle: int) -> bytes | None:
        """All the records stored with this one, a line each; None for a kept record."""
        block = self._blocks[handle >> PLACE_BITS]
        return None if block.kept else self._read(block)

    def place(self, handle: int) -> tuple[str, int | None]:
        """The file and line that a record came from."""
        block, index = self._blocks[handle >> PLACE_BITS], handle & PLACE_MASK
        if block.kept:
            return block.kept[index][1:]
        return block.file, block.lines[index] if block.lines else block.first_line + index

    def first_line_stored_with(self, handle: int) -> int:
        """A line at or before those of all the records in this one's block."""
        return self._blocks[handle >> PLACE_BITS].first_line

    def count_lines(self, file: str, last_line: int) -> None:
        self._line_counts[file] = max(last_line, self._line_counts.get(file, 0))

    def line_count(self, file: str) -> int:
        return self._line_counts.get(file, 0)

    def position(self, handle: int) -> int:
        """About how many bytes were stored before this record."""
        return self._blocks[handle >> PLACE_BITS].position

    def close(self) -> None:
        for block in self._blocks:
            if block.home:
                block.home.release()

    def _resolve(self, part: _Part) -> Json:
        whole = self._wholes.get(part.handle)
        if whole is None:
            whole = self._wholes.put(part.handle, self.record(part.handle))
        return lookup(whole, part.path)

    def _lines(self, number: int) -> list[bytes]:
        lines = self._cache.get(number)
        if lines is None:
            block = self._blocks[number]
            lines = self._cache.put(number, self._read(block).split(b"\n"), block.size)
        return lines

    def _read(self, block: _Block) -> bytes:
        if block.data is not None:
            return block.data
        if block.home is None:
            assert self._spool is not None
            self._spool.seek(block.offset)
            return self._spool.read(block.size)
        was_held = block.home.held
        try:
            data = block.home.read(block.offset, block.size)
        except SourceError as error:
            raise SourceError(f"{block.file}: cannot be read again: {error}") from None
        finally:
            if not was_held:
                block.home.release()
        if zlib.crc32(data) != block.checksum:
            where = f"{block.file}:{block.first_line}"
            raise SourceError(f"{where}: the file changed after it was read; open it again")
        return data

    def _write_spool(self, data: bytes) -> int:
        import tempfile

        try:
            if self._spool is None:
                self._spool = tempfile.TemporaryFile(prefix="unspool-")  # noqa: SIM115
                weakref.finalize(self, self._spool.close)
            offset = self._spool.seek(0, 2)
            self._spool.write(data)
        except OSError as error:
            cause = describe_os_error(error)
            raise SourceError(f"cannot write to the temporary folder: {cause}") from None
        return offset
