"""Where records wait to be read again. A step holds only a ref into this store."""

import marshal
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import IO, Any

import orjson

from unspool.errors import SourceError, describe_os_error
from unspool.sources.framing import Batch
from unspool.sources.open_file import OpenFile
from unspool.values.cache import LruCache
from unspool.values.codec import loads, quick_parser
from unspool.values.limits import MEBIBYTE
from unspool.values.pointer import lookup
from unspool.values.types import Json, KeyPath

# A ref is a block's number, then this many bits for the record's place in the block.
PLACE_BITS = 20
PLACE_MASK = (1 << PLACE_BITS) - 1
# Small logs stay in memory, so that their history outlives an overwrite of the file.
SMALL_FILE_BYTES = 8 * MEBIBYTE
_MEMORY_BYTES = 48 * MEBIBYTE
_CACHE_BYTES = 4 * MEBIBYTE
_CACHED_WHOLES = 64
_KEPT_PER_BLOCK = 4096
_KEPT_BYTES_PER_BLOCK = MEBIBYTE
# One kept record in this many is measured.
_MEASURED_EVERY = 7
# Parsed values take about this many times the bytes of their text.
_PARSED_OVERHEAD = 4

_SAVED_FIELDS = (
    *("file", "first_line", "lines", "position", "size", "data"),
    *("offset", "checksum", "places", "kept"),
)

Parser = Callable[[bytes], Json]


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
    # For a block of kept records: the file and line of each, and the records, unless spooled.
    # A part of another record stands as a tuple of that one's ref and the path inside it.
    places: list[tuple[str, int | None]] = field(default_factory=list)
    kept: list[Json] = field(default_factory=list)


class SharedSpace:
    """What the stores of one workspace have between them: a memory budget, a spool and caches."""

    def __init__(self) -> None:
        self.in_memory = 0
        self.spool: IO[bytes] | None = None
        # By a store's key and a block's number: its lines.
        self.lines = LruCache[tuple[object, int], list[Any]](_CACHE_BYTES)
        # By that key and a ref: the parsed records whose parts were read last.
        self.wholes = LruCache[tuple[object, int], Json](_CACHED_WHOLES)


class RecordStore:
    """The records of one reader.

    It rereads large appended files in place, and holds everything else in memory or a spool file.
    """

    def __init__(self, space: SharedSpace | None = None) -> None:
        self._space = space or SharedSpace()
        self._in_memory = 0
        self.clear()

    def clear(self) -> None:
        self._hold(-self._in_memory)
        self._key = object()
        self._blocks: list[_Block] = []
        self._position = 0
        self._keeping = -1
        self._line_counts: dict[str, int] = {}

    def save(self) -> Json:
        """None if records are in the spool, which lasts no longer than this process."""
        if any(not (it.home or it.kept or it.data is not None) for it in self._blocks):
            return None
        blocks = [
            [*(getattr(block, name) for name in _SAVED_FIELDS), block.parse is orjson.loads]
            for block in self._blocks
        ]
        return [blocks, self._position, self._keeping, self._line_counts]

    def restore(self, saved: Json, homes: Mapping[str, OpenFile]) -> None:
        """`homes` are the files that hold the blocks, by name."""
        self.clear()
        blocks, self._position, self._keeping, self._line_counts = saved
        for *values, is_quick in blocks:
            block = _Block(**dict(zip(_SAVED_FIELDS, values, strict=True)))
            block.parse = orjson.loads if is_quick else loads
            if block.data is None and not block.kept:
                block.home = homes[block.file]
            self._hold(0 if block.home else block.size)
            self._blocks.append(block)

    def add(
        self, batch: Batch, file: str, home: OpenFile | None = None, *, small: bool = True
    ) -> tuple[int, Parser]:
        """Store a batch. Returns its first record's ref, and the parser for its records."""
        data = batch.data
        block = _Block(file, batch.first_line, batch.lines, self._position, len(data))
        block.parse = quick_parser(data)
        if small and self._space.in_memory + len(data) <= _MEMORY_BYTES:
            block.data = data
            self._hold(len(data))
        elif home is not None and batch.offset is not None:
            block.home, block.offset, block.checksum = home, batch.offset, zlib.crc32(data)
        else:
            block.offset = self._write_spool(data)
        self._position += len(data)
        self._blocks.append(block)
        return (len(self._blocks) - 1) << PLACE_BITS, block.parse

    def keep(self, record: Json, file: str, line: int | None = None) -> int:
        """Store a record that is not a line of any file, as it is. It must never change."""
        if self._keeping < 0:
            self._keeping = len(self._blocks)
            self._blocks.append(_Block("", 0, None, self._position))
        block = self._blocks[self._keeping]
        ref = self._keeping << PLACE_BITS | len(block.kept)
        if len(block.kept) % _MEASURED_EVERY == 0:
            block.size += len(_marshalled(record)) * _MEASURED_EVERY
        block.kept.append(record)
        block.places.append((file, line))
        if len(block.kept) >= _KEPT_PER_BLOCK or block.size >= _KEPT_BYTES_PER_BLOCK:
            self._close_kept(block)
        return ref

    def part(self, ref: int, path: KeyPath) -> int:
        """A ref for the value at `path` inside a stored record. The value is not held."""
        return self.keep((ref, path), *self.place(ref))

    def record(self, ref: int) -> Json:
        return next(self.records((ref,)))

    def records(self, refs: Iterable[int]) -> Iterator[Json]:
        number = -1
        lines: list[Any] = []
        for ref in refs:
            if ref >> PLACE_BITS != number:
                number = ref >> PLACE_BITS
                block = self._blocks[number]
                kept, parse = bool(block.places), block.parse
                lines = block.kept or self._lines(number)
            if kept:
                record = lines[ref & PLACE_MASK]
                yield self._resolve(*record) if type(record) is tuple else record
                continue
            try:
                record = parse(lines[ref & PLACE_MASK])
            except ValueError:
                record = loads(lines[ref & PLACE_MASK])
            yield record

    def raw(self, ref: int) -> bytes | None:
        """The record's bytes; None for a kept record."""
        number = ref >> PLACE_BITS
        return None if self._blocks[number].places else self._lines(number)[ref & PLACE_MASK]

    def block_bytes(self, ref: int) -> bytes | None:
        """All the records stored with this one, a line each; None for a kept record."""
        block = self._blocks[ref >> PLACE_BITS]
        return None if block.places else self._read(block)

    def place(self, ref: int) -> tuple[str, int | None]:
        """The file and line that a record came from."""
        block, index = self._blocks[ref >> PLACE_BITS], ref & PLACE_MASK
        if block.places:
            return block.places[index]
        return block.file, block.lines[index] if block.lines else block.first_line + index

    def first_line_stored_with(self, ref: int) -> int:
        """A line at or before those of all the records in this one's block."""
        return self._blocks[ref >> PLACE_BITS].first_line

    def count_lines(self, file: str, last_line: int) -> None:
        self._line_counts[file] = max(last_line, self._line_counts.get(file, 0))

    def line_count(self, file: str) -> int:
        return self._line_counts.get(file, 0)

    def position(self, ref: int) -> int:
        """About how many bytes were stored before this record."""
        return self._blocks[ref >> PLACE_BITS].position

    def close(self) -> None:
        for block in self._blocks:
            if block.home:
                block.home.release()

    def _close_kept(self, block: _Block) -> None:
        """Count a full block of kept records against the budget, or move it to the spool."""
        self._keeping, cost = -1, block.size * _PARSED_OVERHEAD
        if self._space.in_memory + cost > _MEMORY_BYTES and (data := _marshalled(block.kept)):
            block.offset, block.size, block.kept = self._write_spool(data), len(data), []
        else:
            self._hold(cost)

    def _hold(self, size: int) -> None:
        self._in_memory += size
        self._space.in_memory += size

    def _resolve(self, ref: int, path: KeyPath) -> Json:
        whole = self._space.wholes.get(key := (self._key, ref))
        return lookup(
            self._space.wholes.put(key, self.record(ref)) if whole is None else whole, path
        )

    def _lines(self, number: int) -> list[Any]:
        """A block's lines, or its spooled kept records."""
        lines = self._space.lines.get(key := (self._key, number))
        if lines is None:
            block = self._blocks[number]
            data = self._read(block)
            lines = marshal.loads(data) if block.places else data.split(b"\n")
            self._space.lines.put(key, lines, block.size)
        return lines

    def _read(self, block: _Block) -> bytes:
        if block.data is not None:
            return block.data
        if block.home is None:
            spool = self._space.spool
            assert spool is not None
            spool.seek(block.offset)
            return spool.read(block.size)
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

        space = self._space
        try:
            if space.spool is None:
                space.spool = tempfile.TemporaryFile(prefix="unspool-")  # noqa: SIM115
                weakref.finalize(space, space.spool.close)
            offset = space.spool.seek(0, 2)
            space.spool.write(data)
        except OSError as error:
            cause = describe_os_error(error)
            raise SourceError(f"cannot write to the temporary folder: {cause}") from None
        return offset


def _marshalled(value: Json) -> bytes:
    """Empty for the rare value that `marshal` does not take, which then stays in memory."""
    try:
        return marshal.dumps(value)
    except ValueError:
        return b""
