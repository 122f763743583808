"""Checking what is about to be written by reading it as any other log."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from unspool.errors import Refusal, SourceError, UnspoolError
from unspool.model.message import Message
from unspool.replay.doc import Snapshot
from unspool.replay.frame import snapshot_of
from unspool.slices import Sliced
from unspool.storage.safe_write import refusing_os_errors
from unspool.values.diff import diff
from unspool.values.types import MISSING, Json
from unspool.workspace.log import Log
from unspool.workspace.workspace import Workspace


def checking_it_reads_back(
    data: bytes,
    file_name: str,
    format_name: str,
    thread_id: str | None,
    state: Json,
    messages: Sequence[Message],
) -> Sliced[None]:
    """Raises `Refusal` unless `data` opens as a thread that ends with this state and messages."""
    with (
        refusing_os_errors(Path(tempfile.gettempdir())),
        tempfile.TemporaryDirectory(prefix="unspool-") as folder,
    ):
        path = Path(folder, file_name)
        path.write_bytes(data)
        try:
            found = yield from _end_of(path, format_name, thread_id)
        except UnspoolError as error:
            raise _mismatch(str(error).removeprefix(f"{path}: ")) from None
    for change in diff(state, found.state.value) if state is not MISSING else ():
        raise _mismatch(f"the state differs at '{change.pointer}'")
    if len(messages) != len(found.messages.value):
        raise _mismatch(f"it has {len(found.messages.value)} messages, not {len(messages)}")
    for number, (meant, read) in enumerate(zip(messages, found.messages.value, strict=True)):
        if not meant.says_the_same(read):
            raise _mismatch(f"message {number} differs")


def _end_of(path: Path, format_name: str, thread_id: str | None) -> Sliced[Snapshot]:
    with Log(Workspace(format_name), [path]) as log:
        log.workspace.add(path)
        done = 0.0
        while log.workspace.work():
            yield (done := log.workspace.progress() or done)
        if cause := log.workspace.why_nothing_opened(path):
            raise SourceError(cause)
        timeline = log.timeline(thread_id if thread_id in log.timelines else None)
        return snapshot_of(timeline.at("end"))


def _mismatch(cause: str) -> Refusal:
    return Refusal(f"nothing was written, because it would not read back as previewed: {cause}")
