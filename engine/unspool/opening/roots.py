"""The paths that were opened, and noticing which files under them have changed."""

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from unspool.model.origin import Origin
from unspool.opening.catalog import Place
from unspool.sources.folder import files_in, is_searched
from unspool.storage.folders import real

Signature = tuple[int, int, int]
STANDARD_INPUT = Path("-")
# A fork that keeps its origin's id must never take that id from it.
FORK_DEPTH = 1000


def signature_of(path: Path) -> Signature | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def is_pipe(path: Path) -> bool:
    try:
        mode = os.stat(path).st_mode
    except (OSError, ValueError):
        return path == STANDARD_INPUT
    return path == STANDARD_INPUT or not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))


@dataclass
class Root:
    """A file or folder. One that the user did not name may be absent or hold no log."""

    path: Path
    named: bool
    depth: int = 0
    origin: Origin | None = None

    def __post_init__(self) -> None:
        self._real = real(self.path)

    def files(self) -> Iterator[Path]:
        return files_in(self.path) if self.path.is_dir() else iter([self.path])

    def place_of(self, file: Path) -> Place:
        if file == self.path:
            return Place(self.depth, file.name if self.depth == FORK_DEPTH else file.as_posix())
        relative = file.relative_to(self.path)
        return Place(self.depth + len(relative.parts) - 1, relative.as_posix())

    def file_for_event(self, resolved: Path) -> Path | None:
        """The file of this root that a watcher's event is about, if it is about one."""
        if resolved == self._real:
            return self.path
        if is_searched(self._real, resolved):
            return self.path / resolved.relative_to(self._real)
        return None
