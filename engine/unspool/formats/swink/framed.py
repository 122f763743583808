"""The records of a whole file, however they are laid out."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from unspool.errors import BadRecord
from unspool.sources.decoding import CHUNK_BYTES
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
    pushed = (stream.push(data[at : at + CHUNK_BYTES]) for at in range(0, len(data), CHUNK_BYTES))
    for batch in chain(chain.from_iterable(pushed), stream.pause(final=True)):
        for index, record in enumerate(batch.data.split(b"\n")):
            if record.strip():
                line = batch.lines[index] if batch.lines else batch.first_line + index
                yield Framed(line, record, batch.faults.get(index))
