"""What a recorder must know about a log that already has content."""

import contextlib
import json
import os
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from unspool.errors import BadPointer, BadRecord, Refusal, SourceError
from unspool.replay import kinds
from unspool.sources.open_file import SQLITE_HEADER, is_database
from unspool.values.codec import dumps, loads
from unspool.values.equality import equal
from unspool.values.fields import lenient, required
from unspool.values.limits import MEBIBYTE
from unspool.values.pointer import lookup, parse_pointer
from unspool.values.types import Json

if TYPE_CHECKING:
    from unspool.replay.timeline import Frame

_TAIL_BYTES = 1 << 16
_OUR_LINE_START = b'{"unspool":1,'


def _parsed(line: bytes) -> Json:
    try:
        return loads(line.removeprefix(b"\xef\xbb\xbf"))
    except BadRecord:
        return None


def _is_our_step(record: Json) -> bool:
    """Whether a record is a step of an unspool log, and not a model API's `message`."""
    kind = lenient(record, "type", str)
    is_message = kind == "message" and type(record.get("content", "")) is str
    is_recorders = kind in ("snapshot", "event", "checkpoint") and "thread" in record
    is_step = is_message or is_recorders or (kind == "patch" and "ops" in record)
    return is_step and "unspool" not in record


def require_log_or_nothing(path: Path) -> None:
    """Refuse a file that is neither empty nor an unspool log, since appending would harm it."""
    if not path.is_file():
        return
    try:
        first = SQLITE_HEADER
        if not is_database(path, path.stat().st_size):
            with path.open("rb") as file:
                first = next((line.strip() for line in file if line.strip()), b"")
    except OSError:
        return  # Writing will fail too, and warn.
    record = _parsed(first)
    torn_header = record is None and _OUR_LINE_START.startswith(first[: len(_OUR_LINE_START)])
    is_ours = lenient(record, "unspool", int) == 1 or _is_our_step(record)
    if first == b"{" and path.stat().st_size > len(b"{\r\n"):
        # Any pretty-printed JSON starts like that.
        torn_header, is_ours = False, bool(_threads_by_reading(path))
    if not (torn_header or is_ours):
        raise Refusal(f"{path}: it is not a plain unspool log of version 1, so it is left alone")


def _threads_by_reading(path: Path) -> dict[str, bool]:
    """Each thread of an unspool log in any form, and whether it has a state or messages."""
    from unspool.workspace.log import open_log

    try:
        with open_log(path) as log:
            own = (each for each in log.timelines.values() if each.file == str(path))
            heads = {each.source_id: each.history.head for each in own if each.format == "unspool"}
    except SourceError:
        return {}
    return {name: bool(end.state.value or end.messages) for name, end in heads.items()}


class ThreadList:
    """The ids of the threads in a file. Writing a header for one of them would start it anew."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._ids: set[str] = set()

    def forget(self) -> None:
        self._ids = set()

    def add(self, thread: str) -> None:
        self._ids.add(thread)

    def __contains__(self, thread: str) -> bool:
        if thread not in self._ids and self._path.is_file():
            with contextlib.suppress(OSError):
                found = self._search(thread)
                if found or (found is None and _threads_by_reading(self._path).get(thread)):
                    self._ids.add(thread)
        return thread in self._ids

    def _search(self, thread: str) -> bool | None:
        """Whether the thread has a header, by its bytes alone; None if only reading can tell."""
        with self._path.open("rb") as file:
            first = _parsed(file.readline())
        if lenient(first, "type", str) != "thread":
            return None if self._path.stat().st_size else False
        needles = {dumps(thread).encode(), json.dumps(thread).encode()}
        # A header with no id is that of the file's stem.
        needles |= {b'"unspool"'} if thread == self._path.stem else set()
        has_lines = False
        for line in _lines_with(self._path, needles):
            record = _parsed(line)
            if lenient(record, "type", str) == "thread":
                if (lenient(record, "id", str) or self._path.stem) == thread:
                    return True
            elif record is None or lenient(record, "thread", str) == thread:
                has_lines = True
        return None if has_lines else False


def _lines_with(path: Path, needles: Collection[bytes]) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(MEBIBYTE):
            rest = file.readline()
            for data in (chunk, chunk[chunk.rfind(b"\n") + 1 :] + rest):
                for needle in needles:
                    at = data.find(needle)
                    while at >= 0 and ((end := data.find(b"\n", at)) >= 0 or data is not chunk):
                        end = len(data) if end < 0 else end
                        yield data[data.rfind(b"\n", 0, at) + 1 : end]
                        at = data.find(needle, end)


def surely_ends_otherwise(path: Path, thread: str, state: Json) -> bool:
    """Whether the thread's last lines show that it does not end in `state`, without a replay."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            lines = file.read().split(b"\n")[1:]
        for record in map(_parsed, filter(None, reversed(lines))):
            if lenient(record, "type", str) in ("message", "event", "checkpoint"):
                continue
            owner = lenient(record, "thread", str)
            if owner is not None and owner != thread:
                continue
            last = (lenient(record, "ops", list) or [None])[-1]
            if lenient(last, "op", str) not in ("add", "replace") or record.get("type") != "patch":
                return False
            tokens = parse_pointer(required(last, "path", str))
            is_append = tokens[-1:] == ("-",) and type(lookup(state, tokens[:-1])) is list
            found = lookup(state, (*tokens[:-1], -1) if is_append else tokens)
            return not equal(found, last.get("value")) and (
                owner is not None or _has_one_thread(path)
            )
    except (OSError, BadRecord, BadPointer):
        return False
    return False


def _has_one_thread(path: Path) -> bool:
    headers = (_parsed(line) for line in _lines_with(path, [b'"thread"']))
    return len(list(islice(headers, 2))) == 1


def end_of_log(path: Path, thread: str | None) -> "tuple[Frame, bool]":
    """The last frame of a thread, and whether the file ends in a torn line."""
    from unspool.workspace.context import TORN
    from unspool.workspace.log import open_log

    with open_log(path, format="unspool") as log:
        timeline = log.timeline(thread)
        own = (each for each in log.problems if each.file == timeline.file)
        return timeline.at("end"), any(each.message.startswith(TORN) for each in own)


def start_of_run(end: "Frame") -> tuple[Json, str | None]:
    """The state that the thread's latest snapshot or its header gave it, and the reason."""
    timeline = end.timeline
    step = max(0, timeline.history.kinds.rfind(kinds.SNAPSHOT))
    return timeline.at(step).state, lenient(timeline.step(step).record, "reason", str)
