"""Taking a thread back to a step, in its own file."""

import os
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from unspool.adapter import Restores
from unspool.adapter.forks import Draft, Restoration
from unspool.branching.edits import Edits, pending_calls
from unspool.branching.fork import forks_of, origin_at
from unspool.branching.preview import SIDE_EFFECTS, check_reads_back, differences
from unspool.errors import Refusal
from unspool.replay import kinds
from unspool.replay.fold import Interruption
from unspool.replay.positions import find_turn
from unspool.replay.timeline import Timeline, snapshot_of
from unspool.slices import Sliced, finish
from unspool.sources.decoding import is_plain_utf8
from unspool.sources.open_file import release_all
from unspool.sources.source import Signature, signature_of
from unspool.sources.writers import is_open_for_writing
from unspool.storage import backups, platform
from unspool.storage.folders import real
from unspool.storage.safe_write import refusing_os_errors, replace_file
from unspool.workspace.log import Log
from unspool.workspace.registry import format_named

_NO_DIFFERENCE = "(the state and messages stay as they are)"


class BeingRecorded(Refusal):
    """A recorder has the file open, so only its agent can restore it."""


@dataclass(frozen=True)
class RestorePlan:
    """A restore that has been prepared and can be previewed. Nothing is written until `commit`."""

    draft: Draft
    restoration: Restoration
    preview: list[str]
    notes: list[str]
    # What the file was when it was read; None if nothing is to be written.
    signature: Signature | None

    @property
    def is_being_recorded(self) -> bool:
        return self.restoration.path is not None and platform.is_locked(self.restoration.path)

    def commit(self) -> Path:
        return finish(self.commit_in_slices())

    def commit_in_slices(self) -> Sliced[Path]:
        """Back the file up and replace it. Returns the backup."""
        restoration, source = self.restoration, self.draft.frame.timeline
        assert restoration.path is not None, "an action is sent by the user, not written"
        path = real(restoration.path)
        with _held_for_writing(path) as old:
            _require_unchanged(path, self.signature)
            new = restoration.data
            if restoration.append:
                new = old + (b"" if old.endswith(b"\n") else b"\n") + new
            if restoration.messages is not None:
                expected = (source.source_id, restoration.state, restoration.messages)
                yield from check_reads_back(new, path.name, source.format, *expected)
            return _replace_with_backup(path, old, new, self.signature, thread=source.source_id)


def is_recorded_run(timeline: Timeline, threads: Iterable[Timeline]) -> bool:
    """Whether `unspool run` wrote its file, whose first thread is then the default one."""
    same_file = (each for each in threads if each.file == timeline.file)
    return timeline.format == "unspool" and any(each.is_default for each in same_file)


def plan_restore(log: Log, timeline: Timeline, at: int | str, edits: Edits) -> RestorePlan:
    if timeline.retired or timeline.file == "-" or not Path(timeline.file).is_file():
        raise Refusal(f"{timeline.file}: there is no file to restore; fork the thread instead")
    if is_recorded_run(timeline, log.workspace.catalog.threads()) and platform.is_locked(
        Path(timeline.file)
    ):
        raise Refusal(
            f"{timeline.file}: the proxy cannot reach a running agent's memory to restore it; "
            "run it again from this step, with `unspool rerun` or f"
        )
    frame = timeline.at(at)
    messages = (*edits.messages_from(frame.messages), *edits.added_messages())
    state = edits.state_from(snapshot_of(frame).state.value)
    source = frame.timeline
    # Several turns end at one step where they arrive together.
    form, _, name = str(at).strip().partition(":")
    turn = find_turn(source.history, name).id if form == "turn" else None
    origin = replace(origin_at(frame), turn=turn)
    draft = Draft(
        frame, source.source_id, False, origin, state, messages, edits.run_from(frame.run)
    )
    try:
        if not isinstance(format := format_named(source.format), Restores):
            raise Refusal(f"{format.name} logs cannot be restored in place; fork it instead")
        restoration = format.restore(draft)
    except Refusal as refusal:
        raise Refusal(f"{source.file}: {refusal}") from None
    if restoration.path is not None:
        _require_plain_file(restoration.path, append=restoration.append)
    if restoration.append and _has_changed_files(source):
        raise Refusal(
            f"{source.file}: the thread began in an earlier file, so its steps are not this "
            "file's; open it again, or fork"
        )
    notes = [*restoration.notes, SIDE_EFFECTS]
    if frame.trust != "exact":
        notes.append(f"The state at step {frame.step} is {frame.trust}: {frame.reason}.")
    advice = forks_of(source.format).unanswered_call
    for call in pending_calls(messages):
        notes.append(f"Tool call {call.id} ({call.name}) is left unanswered. {advice}.")
    path, is_read = restoration.path, not log.workspace.is_behind_on(source)
    signature = log.workspace.signature(path) if path and is_read else None
    # What comes of an action is the host's to decide, and the notes say what that will be.
    preview = [] if path is None else differences(source.at("end"), draft) or [_NO_DIFFERENCE]
    return RestorePlan(draft, restoration, preview, notes, signature)


def _has_changed_files(timeline: Timeline) -> bool:
    hints = timeline.history.hints.values()
    return any(type(hint) is Interruption and hint.kind == kinds.MARKER for hint in hints)


def _require_plain_file(path: Path, *, append: bool) -> None:
    with refusing_os_errors(path), path.open("rb") as file:
        start = file.read(4096)
    if not is_plain_utf8(start):
        raise Refusal(f"{path}: only plain UTF-8 files are restored; fork it instead")
    if append and start.removeprefix(BOM_UTF8).lstrip().startswith(b"["):
        raise Refusal(f"{path}: a step cannot be appended to an array; fork it instead")


@dataclass(frozen=True)
class UndoPlan:
    """A backup that is ready to be put back."""

    backup: backups.Backup
    signature: Signature | None

    def commit(self) -> None:
        path = self.backup.source
        with _held_for_writing(path) as current:
            _require_as_restored(self.backup, backups.digest(current))
            with refusing_os_errors(self.backup.path):
                earlier = self.backup.path.read_bytes()
            _replace_with_backup(
                path, current, earlier, self.signature, undoes=self.backup.path.name
            )


def plan_undo(log: Log, timeline: Timeline) -> UndoPlan:
    """Put back what the latest restore of this thread replaced."""
    backup = backups.latest_for(log.workspace.files_of(timeline), timeline.source_id)
    return _undoing(backup, f"{log.name}: thread '{timeline.id}'")


def plan_undo_of_file(path: Path) -> UndoPlan:
    """The same for whichever of its threads was restored last. The file need not open."""
    return _undoing(backups.latest_for([path], None), f"{path}: it")


def _undoing(backup: backups.Backup | None, subject: str) -> UndoPlan:
    if backup is None:
        raise Refusal(
            f"{subject} has no restore to undo; one that a live agent took needs no backup, "
            "so restore to the step before it"
        )
    _require_as_restored(backup, backups.digest_of(backup.source))
    return UndoPlan(backup, signature_of(backup.source))


def _require_as_restored(backup: backups.Backup, digest: str | None) -> None:
    if digest != backup.replaced_by:
        raise Refusal(
            f"{backup.source}: it has changed since the restore, and undoing would lose that; "
            f"the earlier content is in {backup.path}"
        )


@contextmanager
def _held_for_writing(path: Path) -> Iterator[bytes]:
    """The file's content, with recorders locked out."""
    with refusing_os_errors(path), path.open("rb") as file:
        if not platform.lock(file.fileno()):
            raise BeingRecorded(
                f"{path}: a recorder is writing it, and no agent takes requests for this thread "
                "from here, as one that calls sync() would; stop the agent first, or fork"
            )
        _require_no_writer(path, file)
        if not os.access(path, os.W_OK) or not path.stat().st_mode & 0o222:
            raise Refusal(f"{path}: it is read-only; fork it instead")
        content = file.read()
        if not platform.CAN_REPLACE_OPEN_FILES:
            file.close()
        yield content


def _require_no_writer(path: Path, file: BinaryIO) -> None:
    if is_open_for_writing(file.fileno()):
        raise Refusal(
            f"{path}: another process has it open for writing, and would lose what it writes "
            "next; stop that first, or fork"
        )


def _require_unchanged(path: Path, signature: Signature | None) -> None:
    if signature is None or signature_of(path) != signature:
        raise Refusal(f"{path}: it changed after it was read, so nothing was written")


def _replace_with_backup(
    path: Path, old: bytes, new: bytes, signature: Signature | None, **purpose: str
) -> Path:
    def last_check() -> None:
        _require_unchanged(path, signature)
        with path.open("rb") as file:
            if file.read() != old:
                _require_unchanged(path, None)
            _require_no_writer(path, file)
        if not platform.CAN_REPLACE_OPEN_FILES:
            release_all(path)

    backup = backups.save(path, old, new, **purpose)
    replace_file(path, new, last_check)
    return backup
