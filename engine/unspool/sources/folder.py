"""The files of a folder that might be logs."""

import os
from collections.abc import Iterator
from pathlib import Path

_SKIPPED_FOLDERS = frozenset(
    {".git", ".hg", ".venv", "venv", "node_modules", "__pycache__", ".mypy_cache", ".tox"}
)
# ADK keeps an agent's sessions in this folder, and beside them the files that its tools saved.
_ADK_FOLDER, _ADK_ARTIFACTS = ".adk", "artifacts"
# Runtimes write a temporary file and rename it; the half-written one is no log.
_SKIPPED_ENDINGS = (".tmp", ".swp", "~", "-wal", "-shm", "-journal")


def might_be_log(name: str) -> bool:
    return not name.endswith(_SKIPPED_ENDINGS) and not name.startswith(".tmp")


def _is_skipped(parent: str, name: str) -> bool:
    return name in _SKIPPED_FOLDERS or (parent, name) == (_ADK_FOLDER, _ADK_ARTIFACTS)


def is_searched(folder: Path, path: Path) -> bool:
    """Whether a search of `folder` would come to `path`."""
    parts = path.relative_to(folder).parts if path.is_relative_to(folder) else ()
    skipped = map(_is_skipped, (folder.name, *parts), parts[:-1])
    return bool(parts) and might_be_log(parts[-1]) and not any(skipped)


def files_in(folder: Path, depth: int | None = None, *, hidden: bool = True) -> Iterator[Path]:
    """Regular files, shallowest first and then by name. Links to folders are not followed.

    Without `hidden`, the only hidden folder searched is `.adk`, which then adds no depth.
    """
    level = [folder]
    while level and (depth is None or depth >= 0):
        below: list[Path] = []
        for current in level:
            for entry in _entries(current):
                if not entry.is_dir(follow_symlinks=False):
                    if might_be_log(entry.name) and _is_file(entry):
                        yield current / entry.name
                elif not hidden and entry.name == _ADK_FOLDER:
                    yield from files_in(current / entry.name, 0)
                elif not _is_skipped(current.name, entry.name) and (hidden or entry.name[0] != "."):
                    below.append(current / entry.name)
        level, depth = below, None if depth is None else depth - 1


def _is_file(entry: os.DirEntry[str]) -> bool:
    """Only a link takes a system call."""
    return entry.is_file(follow_symlinks=False) or os.path.isfile(entry)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except OSError:
        return []  # It vanished or is not ours to read, so it holds no logs for us.
