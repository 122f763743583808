"""What was opened, and the threads found in it."""

import os
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Self

from unspool.errors import SourceError, ThreadChoiceError
from unspool.model.problem import Problem
from unspool.opening.loader import Loader
from unspool.opening.roots import STANDARD_INPUT
from unspool.replay.timeline import Timeline


class Log:
    def __init__(self, loader: Loader, paths: list[Path]) -> None:
        self.loader = loader
        self.paths = paths

    @property
    def timelines(self) -> Mapping[str, Timeline]:
        """By id. In a large folder, a transcript is read when its timeline is first used."""
        return MappingProxyType(dict(self.loader.catalog.timelines))

    @property
    def problems(self) -> list[Problem]:
        """The damage and failed patches found while reading. Asking reads every thread."""
        self.read_all()
        return self.loader.problems()

    def timeline(self, thread_id: str | None = None) -> Timeline:
        """The thread with this id or unique prefix; by default, the only top-level one."""
        catalog = self.loader.catalog
        if thread_id is not None and thread_id not in catalog.timelines:
            # A branch is found only by reading the thread that it leaves.
            for timeline in list(catalog.timelines.values()):
                if thread_id.startswith(f"{timeline.id}~") and timeline.load:
                    timeline.load()
        try:
            return catalog.choose(thread_id)
        except ThreadChoiceError as error:
            raise ThreadChoiceError(f"{self.name}: {error}") from None

    @property
    def name(self) -> str:
        return ", ".join(map(shown_path, self.paths))

    def read_all(self) -> None:
        self.loader.reading.want_all()
        self.loader.run()

    def close(self) -> None:
        self.loader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def open_log(
    path: str | os.PathLike[str], *more_paths: str | os.PathLike[str], format: str | None = None
) -> Log:
    """Read what is in these files, folders or pipes now; `-` is standard input."""
    paths = [require_path(each) for each in (path, *more_paths)]
    loader = Loader(format)
    for each in paths:
        loader.add(each)
    loader.run()
    for each in paths:
        if cause := why_nothing_opened(loader, each):
            loader.close()
            raise SourceError(f"{shown_path(each)}: {cause}")
    return Log(loader, paths)


def require_path(given: str | os.PathLike[str]) -> Path:
    """An unset shell variable gives an empty path, which must not mean the current folder."""
    if given == "":
        raise SourceError("the path is empty; . names the current folder")
    return Path(given)


def shown_path(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


def why_nothing_opened(loader: Loader, path: Path) -> str | None:
    """Why a path that the user named gave no thread; None if it gave one, or still may."""
    if path in loader.refusals and not path.is_dir():
        return str(loader.refusals[path])
    inside = [
        (group, feed) for file, (group, feed) in loader.reading.feeds.items() if _holds(path, file)
    ]
    if any(group.timelines for group, _ in inside) or loader.busy:
        return None
    if path.is_dir():
        causes = [f" ({problem})" for problem in loader.problems()[:1]]
        return "the folder holds no logs" + "".join(causes)
    for group, _ in inside:
        for problem in group.problems():
            line = f"line {problem.line}: " if problem.line else ""
            return f"{line}{problem.message}"
        return f"it is a {group.format.name} log with no thread in it"
    return None


def _holds(path: Path, file: Path) -> bool:
    return file == path or file.is_relative_to(path)
