"""Cutting UTF-8 into records: JSON Lines, or server-sent events."""

import codecs
import json
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from unspool.errors import BadRecord
from unspool.values import limits
from unspool.values.codec import TOO_DEEP, loads
from unspool.values.rfc6902 import looks_like_op
from unspool.values.types import Json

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

    def __init__(self, line: int = 1, offset: int = 0, pending: bytes = b"") -> None:
        self._pending = bytearray(pending)
        self._line = line
        self._offset = offset
        self._skipping = False

    def position(self) -> tuple[int, int, bytes] | None:
        """The arguments for a framer that goes on from here."""
        return None if self._skipping else (self._line, self._offset, bytes(self._pending))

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
        batch = self._take(b"".join((self._pending, whole)))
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


# Cutting UTF-8 into records that are pretty-printed, or are the items of one array.


# Only the extent of each value is wanted here; records are parsed later.
SKIMMER = json.JSONDecoder(parse_int=len, parse_float=len)
_BETWEEN_RECORDS = re.compile(r"[ \t\r\n,\ufeff]*")
# The longest unfinished token that the parser reports at its start: a pair of \u escapes.
_LONGEST_TOKEN = 12


def needs_more(error: json.JSONDecodeError) -> bool:
    """Whether parsing failed only because the text ran out."""
    rest = error.doc[error.pos : error.pos + _LONGEST_TOKEN + 1]
    ran_out = len(rest) <= _LONGEST_TOKEN and "\n" not in rest
    return ran_out or error.msg.startswith("Unterminated string")


class ValueFramer(Framer):
    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._pieces: list[str] = []
        self._size = 0
        self._retry_at = 0
        self._line = 1
        self._indent = ""
        self._in_array = False
        self._refused = False

    def push(self, data: bytes) -> Batch | None:
        if self._refused:
            return None
        self._pieces.append(self._decoder.decode(data))
        self._size += len(self._pieces[-1])
        # Waiting for twice the text keeps one huge record from being skimmed once per chunk.
        return self.pause(final=False) if self._size >= self._retry_at else None

    def pause(self, *, final: bool) -> Batch | None:
        text = "".join(self._pieces)
        records: list[tuple[int, bytes]] = []
        faults: dict[int, str] = {}
        at, torn = 0, False
        while (at := self._skip_between(text, at)) < len(text):
            try:
                end = self._record_end(text, at, final=final)
                line = self._line
            except (json.JSONDecodeError, RecursionError) as error:
                end = self._damage_end(text, at, error, final=final)
                if end is None:
                    break
                line = self._line + text.count("\n", at, min(getattr(error, "pos", at), end - 1))
                torn = isinstance(error, json.JSONDecodeError) and needs_more(error)
                faults[len(records)] = _cause(error)
            if end is None:
                break
            if end > at + 1 or text[at] not in "[]" or len(records) in faults:
                flat = text[at:end].replace("\n", " ")
                records.append((line, flat.encode("utf-8", "surrogateescape")))
            self._line += text.count("\n", at, end)
            at = end
        self._pieces, self._size = [text[at:]], len(text) - at
        self._retry_at = min(2 * self._size, limits.RECORD_BYTES + 1)
        if self._size > limits.RECORD_BYTES:
            faults[len(records)] = f"{TOO_LONG}; the rest of the file is not read"
            records.append((self._line, b"{"))
            self._pieces, self._size, self._refused = [], 0, True
        elif final and self._in_array and not torn and not faults:
            faults[len(records)] = "the array is never closed"
            records.append((self._line, b"["))
            torn, self._in_array = True, False
        batch = Batch.of(records, faults)
        if batch:
            batch.torn = torn
        return batch

    @property
    def unfinished_line(self) -> int | None:
        return self._line if self._size else None

    def _skip_between(self, text: str, at: int) -> int:
        gap = _BETWEEN_RECORDS.match(text, at)
        assert gap is not None
        if "\n" in gap[0]:
            self._line += gap[0].count("\n")
            self._indent = gap[0].rpartition("\n")[2]
        elif at == 0 and self._line > 1 and gap[0].isspace():
            self._indent += gap[0]
        return gap.end()

    def _record_end(self, text: str, at: int, *, final: bool) -> int | None:
        """Where the record at `at` ends; a bracket of the enclosing array counts as one."""
        if text[at] == "]" and self._in_array:
            self._in_array = False
            return at + 1
        if text[at] == "[" and not self._in_array and _opens_array_of_records(text, at):
            self._in_array = True
            return at + 1
        if text[at] in "{[" or self._in_array:
            return SKIMMER.raw_decode(text, at)[1]
        line_end = text.find("\n", at)
        return line_end if line_end >= 0 else len(text) if final else None

    def _damage_end(self, text: str, at: int, error: Exception, *, final: bool) -> int | None:
        if isinstance(error, json.JSONDecodeError) and needs_more(error) and not final:
            return None
        next_record = re.compile(f"\n{re.escape(self._indent)}[{{\\[]").search(text, at)
        return next_record.start() if next_record else len(text) if final else None


def _opens_array_of_records(text: str, at: int) -> bool:
    gap = _BETWEEN_RECORDS.match(text, at + 1)
    assert gap is not None
    if text[gap.end() : gap.end() + 1] == "]":
        return False
    return is_record_item(SKIMMER.raw_decode(text, gap.end())[0])


def is_record_item(first_item: Json) -> bool:
    """Whether an array that starts with this holds records, and is not itself one patch."""
    return type(first_item) in (dict, list) and not looks_like_op(first_item)


def _cause(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON ({error.msg.removesuffix(' at').removesuffix(' starting').lower()})"
    return TOO_DEEP
