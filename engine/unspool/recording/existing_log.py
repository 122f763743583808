"""What a recorder must know about a log that already has content."""

import contextlib
import re
from pathlib import Path
from typing import TYPE_CHECKING

from unspool.errors import BadRecord, Refusal, SourceError
from unspool.replay import kinds
from unspool.sources.open_file import SQLITE_HEADER, is_database
from unspool.values.codec import dumps, loads
from unspool.values.fields import lenient
from unspool.values.types import Json

if TYPE_CHECKING:
    from unspool.replay.timeline import Frame

_HEADER = re.compile(rb'"type"\s*:\s*"thread"')
_OUR_LINE_START = b'{"unspool":1,'
_NAMED_THREAD = re.compile(rb'"thread"\s*:\s*"([^"]*)"')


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
        if not is_database(path):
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
        self._named: set[bytes] = set()
        self._offset = 0

    def forget(self) -> None:
        self._ids, self._named, self._offset = set(), set(), 0

    def add(self, thread: str) -> None:
        self._ids.add(thread)

    def __contains__(self, thread: str) -> bool:
        if thread not in self._ids and self._path.is_file():
            with contextlib.suppress(OSError):
                is_regular = self._take_new_headers()
                has_lines = dumps(thread)[1:-1].encode() in self._named
                if not is_regular or (has_lines and thread not in self._ids):
                    found = _threads_by_reading(self._path)
                    self._ids.update(name for name, has_content in found.items() if has_content)
        return thread in self._ids

    def _take_new_headers(self) -> bool:
        """Add the threads begun since the last look.

        False if headers cannot be found line by line.
        """
        is_regular = True
        with self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                is_first = not self._offset
                self._offset += len(line) if line.endswith(b"\n") else 0
                self._named.update(_NAMED_THREAD.findall(line))
                if is_first or _HEADER.search(line):
                    record = _parsed(line)
                    if lenient(record, "type", str) == "thread":
                        self._ids.add(lenient(record, "id", str) or self._path.stem)
                    elif is_first or record is None:
                        is_regular = False
        return is_regular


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
