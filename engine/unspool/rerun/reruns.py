"""What surrounds a rerun: its place beside the recording, and what the user is told first."""

import contextlib
import os
from dataclasses import replace
from pathlib import Path

from unspool.branching.fork import origin_at
from unspool.errors import Refusal, UnspoolError
from unspool.model.origin import Origin
from unspool.recording.masking import MASKED
from unspool.replay.timeline import Frame
from unspool.rerun.recording import Recording, read_recording
from unspool.storage.folders import make_private_folder
from unspool.storage.fork_list import forks_folder, remember_fork, remember_source
from unspool.values.preview import clip

_TOOLS_NAMED = 20


def origin_of(recording: Recording, frame: Frame) -> Origin:
    """A rerun's first thread comes from the recording's, wherever the edit is."""
    if frame.timeline is recording.main:
        return origin_at(frame)
    return replace(origin_at(recording.main.at(0)), step=None, fingerprint=None)


def default_path(step: int) -> Path:
    return make_private_folder(forks_folder()) / f"rerun-{step}-{os.urandom(3).hex()}.jsonl"


def remember_rerun(path: Path, origin: Origin, *, listed: bool) -> None:
    """So that `compare` finds its origin; if `listed`, it also opens whenever that does."""
    with contextlib.suppress(UnspoolError):
        if origin.path is not None:
            remember_source(path, Path(origin.path))
            if listed:
                remember_fork(Path(origin.path), path, origin)


def recorded_command(recording: Recording) -> tuple[list[str], Path]:
    """The log's command and folder. Show both, and ask, before using them."""
    if not recording.command or any(MASKED in word for word in recording.command):
        cause = "has masked values" if recording.command else "is missing"
        raise Refusal(f"{recording.path}: its command {cause}; give the command after --")
    is_here = recording.folder and "\0" not in recording.folder and os.path.isdir(recording.folder)
    return recording.command, Path(recording.folder or "") if is_here else Path.cwd()


def tools_notice(recording: Recording, *, offline: bool = False) -> str | None:
    """`offline` is a replay, in which a tool with `unspool.tool` never runs on other arguments."""
    sure, maybe = recording.tools_that_run(), [] if offline else recording.tools_that_are_replayed()
    if sure:
        also = f"; if their arguments change, also {_listed(maybe)}" if maybe else ""
        return f"these tools will really run again, with their side effects: {_listed(sure)}{also}"
    if maybe:
        return f"these tools will really run again if their arguments change: {_listed(maybe)}"
    return None


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _TOOLS_NAMED} more" if names[_TOOLS_NAMED:] else ""
    return ", ".join(clip(name, 60) for name in names[:_TOOLS_NAMED]) + more


def status_in(path: Path) -> int:
    """The agent's exit status, as its log has it; 1 if it has none."""
    with contextlib.suppress(UnspoolError):
        status = read_recording(path).exit_status
        return 1 if status is None else status
    return 1
