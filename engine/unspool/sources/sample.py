"""The start of a source: enough to tell its format."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from unspool.errors import BadRecord
from unspool.sources.framing import Batch
from unspool.sources.open_file import SQLITE_HEADER, OpenFile
from unspool.sources.salvage import behind_prefix, salvage
from unspool.sources.stream import RecordStream
from unspool.values.codec import loads
from unspool.values.types import Json

ENOUGH_RECORDS = 200
_FIRST_READ = 1 << 13
_LARGEST_READ = 1 << 22
# A source that shows no record in this many lines is not a log.
_ENOUGH_LINES = 1_000_000


@dataclass
class Sample:
    """`records` holds the first objects and arrays; `head` the first bytes, as UTF-8."""

    path: Path
    # The user named this file or pipe, as opposed to a folder that holds it.
    named: bool
    head: bytes = b""
    records: list[Json] = field(default_factory=list)
    # Those that stand behind other text on their lines, and so may be no records at all.
    prefixed: list[Json] = field(default_factory=list)
    # The line and cause of the first thing that was not a record.
    first_fault: tuple[int, str] | None = None
    # There is nothing more to look at, or no point in looking further.
    complete: bool = False

    @cached_property
    def tables(self) -> dict[str, set[str]] | None:
        """The columns of each table, if this is an SQLite database. None are known of a bad one."""
        if not self.head.startswith(SQLITE_HEADER):
            return None
        from unspool.sources.sqlite import tables_of

        return tables_of(self.path)

    @property
    def objects(self) -> list[dict[str, Json]]:
        return [record for record in self.records if type(record) is dict]


class Sampler:
    """Grows a sample from a source's bytes."""

    def __init__(self, path: Path, *, named: bool) -> None:
        self.sample = Sample(path, named)
        self._stream = RecordStream()
        self._lines = 0

    def push(self, data: bytes) -> Sample:
        return self._take(self._stream.push(data))

    def pause(self, *, final: bool) -> Sample:
        self.sample.complete |= final
        return self._take(self._stream.pause(final=final))

    def _take(self, batches: Iterable[Batch]) -> Sample:
        sample = self.sample
        for batch in batches:
            for index, line in enumerate(batch.data.split(b"\n")):
                self._lines += 1
                found = len(sample.records) + len(sample.prefixed)
                if found >= ENOUGH_RECORDS or self._lines > _ENOUGH_LINES:
                    sample.complete = True
                    break
                if line.strip():
                    self._take_line(batch, index, line)
            if sample.complete:
                break
        sample.head = self._stream.head
        return sample

    def _take_line(self, batch: Batch, index: int, line: bytes) -> None:
        sample = self.sample
        if sample.first_fault and b"{" not in line:
            return
        try:
            found = [loads(line)]
        except BadRecord as error:
            number = batch.lines[index] if batch.lines else batch.first_line + index
            sample.first_fault = sample.first_fault or (number, batch.faults.get(index, str(error)))
            found = []
            if index not in batch.faults and (inner := behind_prefix(line)):
                with contextlib.suppress(BadRecord):
                    sample.prefixed.append(loads(inner))
                return
            for piece in salvage(line, lambda _: False) if index not in batch.faults else ():
                with contextlib.suppress(BadRecord):
                    found.append(loads(piece.data))
        sample.records += [record for record in found if type(record) in (dict, list)]


def growing_samples(file: OpenFile, *, named: bool) -> Iterator[Sample]:
    """Ever larger samples of a file, the last of them complete."""
    sampler = Sampler(file.path, named=named)
    offset, size = 0, _FIRST_READ
    while not sampler.sample.complete:
        data = file.read(offset, size)
        sampler.push(data)
        if len(data) < size:
            sampler.pause(final=True)
        offset, size = offset + len(data), min(size * 4, _LARGEST_READ)
        yield sampler.sample
