"""From a source's bytes to batches of records, whatever the encoding and layout."""

import json
import re
from collections.abc import Iterator

from unspool.sources.decoding import CHUNK_BYTES, Decoder
from unspool.sources.framing import (
    SKIMMER,
    Batch,
    EventFramer,
    Framer,
    LineFramer,
    ValueFramer,
    is_record_item,
    is_whole_record,
    needs_more,
)

_EVENT_FIELD = re.compile(rb"(?:data|event|id|retry|):")
_EVENT_DATA = re.compile(rb"(?:^|[\r\n]) *data: ?\s*[{\[]")
_ARRAY_OF_CONTAINERS = re.compile(rb"\[\s*[{\[]")


class RecordStream:
    def __init__(self) -> None:
        self._decoder = Decoder()
        self._framer: Framer | None = None
        self._undecided = b""
        # The start of the decoded text, for telling formats apart.
        self.head = b""

    def push(self, data: bytes) -> Iterator[Batch]:
        for piece in self._decoder.push(data):
            yield from self._frame(piece, final=False)

    def pause(self, *, final: bool) -> Iterator[Batch]:
        """No more bytes for now, or with `final` ever."""
        if self._framer is None and (final or is_whole_record(self._undecided)):
            yield from self._frame(b"", final=True)
        if self._framer:
            yield from self._placed(self._framer.pause(final=final))
        if final and (held := self._decoder.finish()):
            yield from self._frame(held, final=True)
            yield from self.pause(final=True)

    def position(self) -> tuple[int, int, bytes] | None:
        """None unless the source is UTF-8 with a record on each line."""
        if self._decoder.verbatim and isinstance(self._framer, LineFramer):
            return self._framer.position()
        return None

    def go_on_from(self, position: tuple[int, int, bytes]) -> None:
        self._framer = LineFramer(*position)
        # What follows is not a file's start, so it is no mark of an encoding or of an archive.
        list(self._decoder.push(b"{}"))

    @property
    def unfinished_line(self) -> int | None:
        return self._framer.unfinished_line if self._framer else None

    def _frame(self, data: bytes, *, final: bool) -> Iterator[Batch]:
        if len(self.head) < CHUNK_BYTES:
            self.head += data[:CHUNK_BYTES]
        if self._framer is None:
            self._undecided += data
            self._framer = _choose_framer(self._undecided, final=final)
            if self._framer is None:
                return
            data, self._undecided = self._undecided, b""
        yield from self._placed(self._framer.push(data))

    def _placed(self, batch: Batch | None) -> Iterator[Batch]:
        if batch:
            if not self._decoder.verbatim:
                batch.offset = None
            yield batch


def _choose_framer(head: bytes, *, final: bool) -> Framer | None:
    """The framer for text that starts with `head`, or None if more must be seen first."""
    text = head.lstrip()
    first_line, line_feed, _ = text.partition(b"\n")
    seen_enough = final or len(head) >= CHUNK_BYTES
    if not (line_feed or seen_enough or (b"\r" in text and _EVENT_FIELD.match(text))):
        return None
    first_line = first_line.strip()
    if _EVENT_FIELD.match(text):
        if _EVENT_DATA.search(text):
            return EventFramer()
        only_fields = all(_EVENT_FIELD.match(line) for line in text.splitlines() if line)
        return None if only_fields and not seen_enough else LineFramer()
    if text.startswith(b"HTTP/"):  # As `curl -i` saves a stream: its headers come first.
        return EventFramer() if _EVENT_DATA.search(text) else LineFramer() if seen_enough else None
    if first_line in (b"{", b"["):
        return ValueFramer()
    if _ARRAY_OF_CONTAINERS.match(text):
        return ValueFramer() if _is_array_of_records(text) else LineFramer()
    if first_line.startswith(b"{") and first_line.endswith((b",", b"{", b"[")) and line_feed:
        return _framer_for_open_object(text, seen_enough=seen_enough)
    return LineFramer()


def _is_array_of_records(text: bytes) -> bool:
    try:
        return is_record_item(SKIMMER.raw_decode(text[1:].lstrip().decode(errors="replace"))[0])
    except json.JSONDecodeError as error:
        return needs_more(error) and b'"op"' not in text[:200]
    except RecursionError:
        return False


def _framer_for_open_object(text: bytes, *, seen_enough: bool) -> Framer | None:
    """The first line stops inside an object: either it is laid out over lines, or it is torn."""
    try:
        SKIMMER.raw_decode(text.decode(errors="replace"))
    except json.JSONDecodeError as error:
        if not needs_more(error):
            return LineFramer()
        if not seen_enough:
            return None
        return ValueFramer() if len(text) >= CHUNK_BYTES // 2 else LineFramer()
    except RecursionError:
        return LineFramer()
    return ValueFramer()
