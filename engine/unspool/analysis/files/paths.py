"""The paths in a log. They are names only, and are never looked up on this machine."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable

_WINDOWS = re.compile(r"[A-Za-z]:[\\/]|\\\\")


def full_path(project: str | None, path: str) -> str:
    """One name for a file, with forward slashes, however the log spelled it."""
    project = project or ""
    if _WINDOWS.match(path):
        return posixpath.normpath(path[0].upper() + path[1:].replace("\\", "/"))
    if _WINDOWS.match(project):
        project, path = full_path(None, project), path.replace("\\", "/")
    return posixpath.normpath(posixpath.join(project, path))


def in_project(project: str | None, path: str) -> str | None:
    """A full path relative to the project; None if it is outside."""
    if project:
        folder = full_path(None, project).rstrip("/") + "/"
        if not path.startswith(folder):
            return None
        path = path.removeprefix(folder)
    is_outside = _WINDOWS.match(path) or path.split("/")[0] in ("", ".", "..")
    return None if is_outside else path


def short_names(paths: Iterable[str]) -> dict[str, str]:
    """For each path, the fewest last parts that no other path ends with."""
    endings = {path: _endings(path) for path in paths}
    counts = Counter(ending for each in endings.values() for ending in each)
    return {
        path: next((ending for ending in each if counts[ending] == 1), path)
        for path, each in endings.items()
    }


def _endings(path: str) -> list[str]:
    parts = path.rsplit("/", 32)
    return ["/".join(parts[start:]) for start in reversed(range(len(parts)))]
