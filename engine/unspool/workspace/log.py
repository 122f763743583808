"""What was opened, and the threads found in it."""

import os
from collections.abc import Mapping
from types import MappingProxyType
from typing import Self

from unspool.errors import SourceError, ThreadChoiceError
from unspool.model.problem import Problem
from unspool.replay.timeline import Timeline
from unspool.sources.source import Location, locate, shown_path
from unspool.workspace.workspace import Workspace


class Log:
    """What `unspool.open` returns: the public face of a workspace."""

    def __init__(self, workspace: Workspace, paths: list[Location]) -> None:
        self.workspace = workspace
        self.paths = paths
        # Of a server's threads, `timelines` and `problems` then take only the recent ones.
        self.only_recent = False

    @property
    def timelines(self) -> Mapping[str, Timeline]:
        """By id. A thread of a server or a large folder is read when it is first used.

        Asking reads all of an SQLite file, since only that shows its branches.
        """
        self.workspace.read_databases()
        self.workspace.list_threads(only_recent=self.only_recent)
        return MappingProxyType(dict(self.workspace.catalog.timelines))

    @property
    def problems(self) -> list[Problem]:
        """The damage and failed patches found while reading. Asking reads every thread."""
        self.read_all()
        return self.workspace.problems()

    def timeline(self, thread_id: str | None = None) -> Timeline:
        """The thread with this id or unique prefix; by default, the only top-level one."""
        catalog = self.workspace.catalog
        if thread_id is None:
            self.workspace.list_threads(only_recent=True)
        else:
            self.workspace.find(thread_id)
            self.workspace.seek(thread_id)
        if thread_id not in catalog.timelines:
            self.workspace.list_databases()
        if thread_id is not None and thread_id not in catalog.timelines:
            # A branch is found only by reading the thread that it leaves.
            for timeline in list(catalog.timelines.values()):
                if thread_id.startswith(f"{timeline.id}~"):
                    timeline.load()
        try:
            self._seek_with_origins(catalog.choose(thread_id))
            return catalog.choose(thread_id)
        except ThreadChoiceError as error:
            more = ", besides older ones" if self.workspace.has_unlisted_threads else ""
            raise ThreadChoiceError(f"{self.name}: {error}{more}") from None

    def _seek_with_origins(self, timeline: Timeline) -> None:
        """In a large SQLite file, read the thread and those that it was forked from."""
        seen: set[Timeline] = set()
        each: Timeline | None = timeline
        while each is not None and each not in seen:
            seen.add(each)
            self.workspace.seek(each.source_id)
            if each.origin is not None:
                self.workspace.seek(each.origin.thread)
            each = self.workspace.catalog.above(each)

    @property
    def name(self) -> str:
        return ", ".join(map(shown_path, self.paths))

    def read_all(self) -> None:
        self.workspace.list_threads(only_recent=self.only_recent)
        self.workspace.run(everything=True)

    def close(self) -> None:
        self.workspace.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def open_log(
    path: str | os.PathLike[str], *more_paths: str | os.PathLike[str], format: str | None = None
) -> Log:
    """Read what is in these files, folders, pipes or databases now; `-` is standard input.

    The threads of a large folder or database are read only when they are asked for.
    """
    paths = [locate(each) for each in (path, *more_paths)]
    workspace = Workspace(format, lists_threads=False)
    for each in paths:
        workspace.add(each)
    workspace.run()
    for each in paths:
        if cause := workspace.why_nothing_opened(each):
            workspace.close()
            raise SourceError(f"{shown_path(each)}: {cause}")
    return Log(workspace, paths)
