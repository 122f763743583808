"""Cutting UTF-8 into records: JSON Lines, or server-sent events."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from unspool.errors import BadRecord
from unspool.values import limits
from unspool.values.codec import loads

TOO_LONG = f"longer than the limit of {limits.in_mebibytes(limits.RECORD_BYTES)} for one record"


@dataclass
class Batch:
    """Records, one to a line of `data`, whatever their layout in the source."""

    data: bytes
    first_line: int
    # The source line of each record, where they are not simply consecutive.
    lines: list[int] | None = None
    # Where `data` stands in the stream, if it is there byte for byte.
    offset: int | None = None
    # Why the framer already knows a record to be unreadable, by its place in the batch.
    faults: dict[int, str] = field(default_factory=dict)
    # The source ended inside the batch's last record.
    torn: bool = False

    @classmethod
    def of(cls, records: list[tuple[int, bytes]], faults: dict[int, str]) -> "Batch | None":
        if not records:
            return None
        lines = [line for line, _ in records]
        return cls(b"\n".join(data for _, data in records), lines[0], lines, None, faults)


class Framer(ABC):
    @abstractmethod
    def push(self, data: bytes) -> Batch | None:
        """The records that `data` completes."""

    @abstractmethod
    def pause(self, *, final: bool) -> Batch | None:
        """No more data for now: what is whole already, and when `final` the rest as well."""

    @property
    @abstractmethod
    def unfinished_line(self) -> int | None:
        """The line of a record that has begun but not ended."""


class LineFramer(Framer):
    """Records end at line feeds, and at nothing else."""

    def __init__(self) -> None:
        self._pending = bytearray()
        self._line = 1
        self._offset = 0
        self._skipping = False

    def push(self, data: bytes) -> Batch | None:
        if self._skipping:
            skipped = data.find(b"\n") if b"\n" in data else len(data)
            self._skipping = skipped == len(data)
            self._offset += skipped
            data = data[skipped:]
        whole, line_feed, rest = data.rpartition(b"\n")
        if not line_feed:
            self._pending += rest
            return self._refuse_line() if len(self._pending) > limits.RECORD_BYTES else None
        batch = self._take(bytes(self._pending) + whole)
        self._pending = bytearray(rest)
        self._offset += 1
        self._line += whole.count(b"\n") + 1
        return batch

    def pause(self, *, final: bool) -> Batch | None:
        if self.unfinished_line is None:
            return None
        whole = is_whole_record(self._pending)
        if not (whole or final):
            return None
        batch = self._take(bytes(self._pending))
        batch.torn = not whole
        self._pending.clear()
        return batch

    @property
    def unfinished_line(self) -> int | None:
        return self._line if self._pending and not self._pending.isspace() else None

    def _take(self, data: bytes) -> Batch:
        batch = Batch(data, self._line, offset=self._offset)
        self._offset += len(data)
        return batch

    def _refuse_line(self) -> Batch:
        batch = Batch(bytes(self._pending[:200]), self._line, faults={0: TOO_LONG})
        self._offset += len(self._pending)
        self._pending, self._skipping = bytearray(), True
        return batch


def is_whole_record(data: bytes | bytearray) -> bool:
    """Whether `data` is an object or array, which no later byte could extend."""
    if not data[-64:].rstrip().endswith((b"}", b"]")):
        return False
    try:
        loads(bytes(data))
    except BadRecord:
        return False
    return True


class EventFramer(Framer):
    """Server-sent events: the `data:` lines before each blank line make one record."""

    def __init__(self) -> None:
        self._lines = LineFramer()
        self._data: list[bytes] = []
        self._size = 0
        self._first_line = 0
        # A line may end with either of CR and LF, or with both, which two reads can part.
        self._after_return = False

    def push(self, data: bytes) -> Batch | None:
        joined = self._after_return and data.startswith(b"\n")
        self._after_return = data.endswith(b"\r")
        data = data[joined:].replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        return self._batch(self._lines.push(data), flush=False)

    def pause(self, *, final: bool) -> Batch | None:
        batch = self._batch(self._lines.pause(final=True) if final else None, flush=final)
        if batch and final:
            batch.torn = not is_whole_record(batch.data)
        return batch

    @property
    def unfinished_line(self) -> int | None:
        return self._first_line if self._data else self._lines.unfinished_line

    def _batch(self, lines: Batch | None, *, flush: bool) -> Batch | None:
        if lines and lines.faults:
            return lines
        records: list[tuple[int, bytes]] = []
        for number, line in enumerate(lines.data.split(b"\n"), lines.first_line) if lines else ():
            name, _, value = line.strip().partition(b":")
            if name == b"data":
                self._first_line = self._first_line if self._data else number
                self._data.append(value.strip())
                self._size += len(value)
            # Most events are one whole line; taking it now does not depend on the blank line.
            ended = not line.strip() or (len(self._data) == 1 and is_whole_record(self._data[0]))
            if ended or self._size > limits.RECORD_BYTES:
                self._end_event(records)
        if flush:
            self._end_event(records)
        return Batch.of(records, {})

    def _end_event(self, records: list[tuple[int, bytes]]) -> None:
        if self._data and self._data != [b"[DONE]"]:
            records.append((self._first_line, b" ".join(self._data)))
        self._data, self._size = [], 0
