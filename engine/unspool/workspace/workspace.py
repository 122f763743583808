"""The one object through which the rest of unspool opens, reads and follows logs."""

import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from unspool.model.origin import Origin
from unspool.model.problem import Problem
from unspool.replay.timeline import Timeline
from unspool.sources.source import PipeSource, Signature, is_pipe
from unspool.storage.folders import real
from unspool.workspace.catalog import Catalog
from unspool.workspace.detection import NotALog
from unspool.workspace.discovery import Discovery
from unspool.workspace.registry import format_named, load_plug_ins_if_any
from unspool.workspace.scheduler import Scheduler, collector_paused

if TYPE_CHECKING:
    from unspool.workspace.follower import Follower

POLL_SECONDS = 0.25


class Workspace:
    """The open sources, and the threads found in them. Nothing is read until `work` or `run`.

    With `follow`, call `look` now and then to take up changes. `wake` is called from other threads
    when there is reason to; a caller with no loop of its own can `wait` instead.
    """

    def __init__(
        self,
        format_name: str | None = None,
        *,
        follow: bool = False,
        wake: Callable[[], None] | None = None,
        standard_input: int = 0,
    ) -> None:
        load_plug_ins_if_any()
        self.catalog = Catalog()
        self._woken = threading.Event()
        self._standard_input = standard_input
        wake = (wake or self._woken.set) if follow else None
        forced = None if format_name is None else format_named(format_name)
        self._scheduler = Scheduler(self.catalog, forced, follow=follow)
        self._discovery = Discovery(self._scheduler, forced, wake)
        self._follower: Follower | None = None
        if wake is not None:
            from unspool.workspace import follower  # The file watcher is slow to import.

            self._follower = follower.Follower(self._discovery, self._scheduler, wake, POLL_SECONDS)

    # Opening

    def add(self, path: Path, *, origin: Origin | None = None) -> None:
        """Open a file, folder or pipe; with `origin`, a fork that was made there."""
        if origin is None and is_pipe(path):
            self._discovery.add_pipe(path, self._standard_input)
        else:
            self._discovery.add_root(path, named=origin is None, origin=origin)

    def ignore(self, path: Path) -> None:
        """Never open this file, as when it is the one being written."""
        self._discovery.ignored.add(real(path))

    def reopen(self, path: Path) -> list[Timeline]:
        """Read a file and those that belong with it afresh. Returns the threads so retired."""
        return self._scheduler.reopen(str(path))

    def close(self) -> None:
        if self._follower:
            self._follower.close()
        self._discovery.stop()
        self._scheduler.close()

    # Reading

    @property
    def busy(self) -> bool:
        return self._discovery.busy or self._scheduler.busy

    @property
    def scanning(self) -> bool:
        """Whether files are still being found."""
        return self._discovery.busy

    @property
    def changes(self) -> int:
        """Goes up whenever reading has ended with new steps or problems."""
        return self._scheduler.changes

    def work(self) -> bool:
        """Do a few milliseconds of work. Returns whether there was any."""
        # Scans go first, so that a reader starts with all the files of its group.
        for part in (self._discovery, self._scheduler):
            if part.busy:
                part.work()
                return True
        return False

    def run(self, *, everything: bool = False) -> None:
        """Do all the work there is; with `everything`, also read the threads only listed."""
        if everything:
            self._scheduler.start_reading_all()
        with collector_paused():
            while self.work():
                pass

    def prioritise(self, timeline: Timeline) -> None:
        """Read this thread ahead of the others."""
        self._scheduler.prioritise(timeline)

    def is_behind_on(self, timeline: Timeline) -> bool:
        return self._scheduler.is_behind_on(timeline)

    def progress(self) -> float | None:
        """From 0 to 1, while enough is left to read that it is worth showing."""
        return self._scheduler.progress()

    # Sources

    def bytes_read(self, timeline: Timeline) -> int | None:
        source = self._scheduler.source_named(timeline.file)
        return source.bytes_read if source else None

    def signature(self, path: Path) -> Signature | None:
        """The file as it was when it was last looked at."""
        return self._discovery.signatures.get(path)

    def files_of(self, timeline: Timeline) -> list[Path]:
        """The thread's file, and those that are read together with it."""
        group, _ = self._scheduler.feeds.get(timeline.file, (None, None))
        return [feed.source.path for feed in group.feeds] if group else [Path(timeline.file)]

    # Problems

    def problems(self) -> list[Problem]:
        """Everything found wrong so far, in the order of files and lines."""
        refusals = self._discovery.refusals.items()
        found = [Problem(str(p), None, str(e)) for p, e in refusals if not isinstance(e, NotALog)]
        found += [*self.source_problems(), *self.catalog.problems()]
        return sorted(found, key=lambda problem: (problem.file, problem.line or 0))

    def source_problems(self) -> Iterator[Problem]:
        """The problems of sources that belong to no step."""
        return (each for group in self._scheduler.groups.values() for each in group.problems())

    def why_nothing_opened(self, path: Path) -> str | None:
        """Why a path that the user named gave no thread; None if it gave one, or still may."""
        if path in self._discovery.refusals and not path.is_dir():
            return str(self._discovery.refusals[path])
        feeds = self._scheduler.feeds.values()
        groups = [group for group, feed in feeds if feed.source.path.is_relative_to(path)]
        if any(group.timelines for group in groups) or self.busy:
            return None
        if path.is_dir():
            causes = [f" ({problem})" for problem in self.problems()[:1]]
            return "the folder holds no logs" + "".join(causes)
        for group in groups:
            for problem in group.problems():
                line = f"line {problem.line}: " if problem.line else ""
                return f"{line}{problem.message}"
            return f"it is a {group.format.name} log with no thread in it"
        return None

    def may_become_a_log(self, path: Path) -> bool:
        """For a path that gave no thread: whether it is worth waiting for more to be written."""
        if (refusal := self._discovery.refusals.get(path)) is not None:
            return isinstance(refusal, NotALog) and not refusal.hopeless
        _, feed = self._scheduler.feeds.get(str(path), (None, None))
        return feed is None or not (feed.failure or feed.rejection)

    # Following

    def look(self, watched: Timeline | None = None, *, thorough: bool = False) -> None:
        """Queue work for whatever has changed. `watched` is polled even in a huge folder."""
        if self._follower:
            self._follower.look(watched, thorough=thorough)

    def wait(self) -> None:
        """Block until it is time to `look` again."""
        self._woken.wait(POLL_SECONDS)
        self._woken.clear()

    def is_live(self, timeline: Timeline) -> bool:
        """Whether the thread's pipe is open, or its file was seen to grow a moment ago."""
        source = self._scheduler.source_named(timeline.file)
        if self._follower is None or source is None or timeline.retired:
            return False
        if isinstance(source, PipeSource):
            return source.has_writer()
        return not self.is_gone(timeline) and self._follower.grew_lately(timeline, source)

    def is_gone(self, timeline: Timeline) -> bool:
        """Whether the thread's file has been deleted, or renamed with no successor."""
        return self._discovery.signatures.get(Path(timeline.file), True) is None

    @property
    def has_open_pipe(self) -> bool:
        pipes = (each for each in self._scheduler.sources() if isinstance(each, PipeSource))
        return bool(self._discovery.waiting_pipes) or any(each.has_writer() for each in pipes)

    @property
    def has_ended(self) -> bool:
        """Whether nothing more can ever arrive: only pipes were opened, and they have ended."""
        return not (self._discovery.roots or self.has_open_pipe)
