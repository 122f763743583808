"""The records of a whole file, however they are laid out."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from unspool.errors import BadRecord
from unspool.sources.decoding import CHUNK_BYTES
from unspool.sources.framing import Batch, LineFramer
from unspool.sources.stream import RecordStream
from unspool.values.codec import loads
from unspool.values.types import Json


class Framed(NamedTuple):
    line: int
    data: bytes
    fault: str | None

    def parse(self) -> Json:
        if self.fault is not None:
            raise BadRecord(self.fault)
        return loads(self.data)


def framed(data: bytes) -> Iterator[Framed]:
    stream = RecordStream()
    for chunk in _chunks(data):
        yield from _records(stream.push(chunk))
    yield from _records(stream.pause(final=True))


def framed_lines(data: bytes, lines_before: int) -> Iterator[Framed]:
    """The rest of a file that is known to hold a record a line."""
    framer = LineFramer()
    for chunk in _chunks(data):
        yield from _records([framer.push(chunk)], lines_before)
    yield from _records([framer.pause(final=True)], lines_before)


def _chunks(data: bytes) -> Iterator[bytes]:
    return (data[at : at + CHUNK_BYTES] for at in range(0, len(data), CHUNK_BYTES))


def _records(batches: Iterable[Batch | None], lines_before: int = 0) -> Iterator[Framed]:
    for batch in filter(None, batches):
        for index, record in enumerate(batch.data.split(b"\n")):
            if record.strip():
                line = batch.lines[index] if batch.lines else batch.first_line + index
                yield Framed(lines_before + line, record, batch.faults.get(index))
