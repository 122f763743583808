"""Cutting UTF-8 into records that are pretty-printed, or are the items of one array."""

import codecs
import json
import re

from unspool.sources.framing import TOO_LONG, Batch, Framer
from unspool.values import limits
from unspool.values.codec import TOO_DEEP
from unspool.values.rfc6902 import looks_like_op
from unspool.values.types import Json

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
