"""What the debugger is asked to open, and the checks made before it takes the terminal."""

import os
import shlex
import shutil
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import unspool_demos
from unspool.analysis.query import parse_query
from unspool.errors import SourceError
from unspool.model.origin import Origin
from unspool.sources.source import Location, is_pipe
from unspool.sources.url import DatabaseUrl
from unspool.storage.folders import data_folder, make_private_folder
from unspool.version import __version__
from unspool.workspace.detection import format_of

_SECONDS_BETWEEN_LIVE_STEPS = 0.12


@dataclass(frozen=True)
class Launch:
    """The paths and options that the debugger starts with."""

    paths: Sequence[Location]
    at: str | None = None
    thread: str | None = None
    format_name: str | None = None
    # Wait for sources that are missing or empty.
    follow: bool = False
    breakpoints: Sequence[str] = ()
    # A fork to show beside its origin, and a process to run while the debugger is open.
    fork: tuple[Path, Origin] | None = None
    command: Sequence[str] | None = None
    command_folder: Path | None = None
    # The file whose thread is to be shown first, once it has one.
    first_file: Path | None = None
    # For a demo: what to try, and the command that the fork dialog offers to run.
    hint: str | None = None
    agent_command: str = ""
    # The descriptor that `-` reads, once standard input has been given over to keys.
    standard_input: int = 0


def check_sources(launch: Launch) -> None:
    """Refuse what plainly cannot be opened, in one line and before the screen starts.

    A server is not asked here, where waiting for it would hold up the screen.
    """
    for query in launch.breakpoints:
        parse_query(query)
    for path in () if launch.follow else launch.paths:
        if isinstance(path, DatabaseUrl) or is_pipe(path) or path.is_dir():
            continue
        if not os.path.lexists(path):
            raise SourceError(f"{path}: no such file or folder")
        try:
            format_of(path, launch.format_name)
        except SourceError as error:
            raise SourceError(f"{path}: {error}") from None


def demo_launch(name: str, *, live: bool = False) -> Launch:
    """Demos open as copies in the data folder, so that a restore never touches the package."""
    demo = unspool_demos.DEMOS[name]
    folder = make_private_folder(data_folder() / "demos" / __version__)
    agent = [sys.executable, "-m", "unspool_demos.agent"]
    resume = ""
    if name == unspool_demos.DEFAULT:
        resume = f"{shlex.join(agent)} --resume {{}}"
    if name == unspool_demos.RERUN:
        resume = shlex.join([sys.executable, "-m", "unspool_demos.refund"])
    if live:
        path = folder / f"live-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.jsonl"
        command = [*agent, str(path), "--delay", str(_SECONDS_BETWEEN_LIVE_STEPS)]
        hint = unspool_demos.LIVE_HINT
        return Launch([path], follow=True, command=command, hint=hint, agent_command=resume)
    path = folder / demo.file
    if not path.exists():
        if demo.bundled_path.is_dir():
            shutil.copytree(demo.bundled_path, path, copy_function=shutil.copyfile)
        else:
            shutil.copyfile(demo.bundled_path, path)
    return Launch([path], hint=demo.hint, agent_command=resume)
