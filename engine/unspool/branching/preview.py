"""Checking a fork or restore before it is written: what it changes, and that it reads back."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from unspool.adapter.forks import Draft
from unspool.errors import Refusal, SourceError, UnspoolError
from unspool.model.message import Message
from unspool.replay.doc import Snapshot
from unspool.replay.timeline import Frame, snapshot_of
from unspool.slices import Sliced
from unspool.storage.safe_write import refusing_os_errors
from unspool.values.diff import Change, diff
from unspool.values.preview import counted, one_line, preview
from unspool.values.text_diff import differing_parts
from unspool.values.types import MISSING, Json
from unspool.workspace.log import Log
from unspool.workspace.workspace import Workspace

SIDE_EFFECTS = "Files and other side effects of tools are not rolled back."
_CHANGES_LISTED = 40


def change_line(change: Change, width: int = 80) -> str:
    where = change.pointer or "(all)"
    if change.before is MISSING:
        return f"+ {where} = {preview(change.after, width)}"
    if change.after is MISSING:
        return f"- {where} (was {preview(change.before, width)})"
    return "~ {} {} → {}".format(where, *differing_parts(change.before, change.after, width))


def differences(base: Frame, draft: Draft) -> list[str]:
    """What the draft changes from `base`, a line each: state, then messages, then settings."""
    before = snapshot_of(base)
    changes = list(diff(before.state.value, draft.state))
    lines = [change_line(change) for change in changes[:_CHANGES_LISTED]]
    if len(changes) > _CHANGES_LISTED:
        lines.append(f"  and {counted(len(changes) - _CHANGES_LISTED, 'more change')}")
    had = () if draft.origin.kind == "sideChat" else before.messages.value
    lines += _message_lines(had, draft.messages)
    for name in ("system_prompt", "model"):
        old, new = getattr(before.run, name), getattr(draft.run, name)
        if old != new:
            lines.append(
                "~ {} {} → {}".format(name.replace("_", " "), *differing_parts(old, new, 60))
            )
    return lines


def _message_lines(before: Sequence[Message], after: Sequence[Message]) -> Iterator[str]:
    for number, (old, new) in enumerate(zip(before, after, strict=False)):
        for was, now in zip(old.tool_calls, new.tool_calls, strict=False):
            if was != now:
                parts = differing_parts(was.arguments, now.arguments, 60)
                yield "~ message {} {} {} → {}".format(number, now.name, *parts)
        if old.content != new.content or (old.role, old.tool_call_id) != (
            new.role,
            new.tool_call_id,
        ):
            yield "~ message {} {} → {}".format(
                number, *differing_parts(old.content, new.content, 60)
            )
    if len(after) < len(before):
        yield f"- {counted(len(before) - len(after), 'later message')}"
    for message in after[len(before) :][:_CHANGES_LISTED]:
        yield f"+ {message.role} message: {one_line(message.summary(), 80)}"


# Checking what is about to be written by reading it as any other log.


def check_reads_back(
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
