"""What a recorder must know about a log that already has content."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from unspool.errors import BadRecord
from unspool.values.codec import loads
from unspool.values.fields import lenient

if TYPE_CHECKING:
    from unspool.replay.frame import Frame

_HEADER = re.compile(rb'"type"\s*:\s*"thread"')


def has_thread(path: Path, thread: str) -> bool:
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return any(_opens(line, thread) for line in file if _HEADER.search(line))
    except OSError:
        return False


def _opens(line: bytes, thread: str) -> bool:
    try:
        header = loads(line.removeprefix(b"\xef\xbb\xbf"))
    except BadRecord:
        return False
    return lenient(header, "type", str) == "thread" and header.get("id") == thread


def end_of_log(path: Path, thread: str | None) -> "tuple[Frame, bool]":
    """The last frame of a thread, and whether the file ends in a torn line."""
    from unspool.opening.delivery import TORN
    from unspool.opening.log import open_log

    with open_log(path, format="unspool") as log:
        torn = any(
            each.file == str(path) and each.message.startswith(TORN) for each in log.problems
        )
        frame = log.timeline(thread).at("end")
        return frame, torn
