"""Noticing changes in followed files: by file events, and by polling where none arrive."""

import queue
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from unspool.replay.timeline import Timeline
from unspool.sources.source import Signature, Source
from unspool.sources.watching import Watcher
from unspool.workspace.discovery import Discovery, Root
from unspool.workspace.scheduler import Scheduler

# Each file of a folder puts its next full search off by this long, to keep idle CPU low.
_SECONDS_PER_FILE_SEARCHED = 0.01
_LIVE_SECONDS = 10


class _Growth(NamedTuple):
    """What was last seen of a thread."""

    steps: int | None
    grew_at: float
    caught_up: bool


class Follower:
    """Watches the roots, and tells discovery which files to look at."""

    def __init__(
        self,
        discovery: Discovery,
        scheduler: Scheduler,
        wake: Callable[[], None],
        poll_seconds: float,
    ) -> None:
        self._discovery = discovery
        self._scheduler = scheduler
        self._wake = wake
        self._poll_seconds = poll_seconds
        self._roots_watched = 0
        self._events: queue.SimpleQueue[set[str]] = queue.SimpleQueue()
        self._watcher = Watcher(self._queue_events)
        self._polled_at = self._searched_at = time.monotonic()
        # The files as they were when the first search was over.
        self._first_seen: dict[Path, Signature | None] | None = None
        self._growth: dict[Timeline, _Growth] = {}

    def look(self, watched: Timeline | None = None, *, thorough: bool = False) -> None:
        discovery, now = self._discovery, time.monotonic()
        for root in discovery.roots[self._roots_watched :]:
            self._watch(root)
        self._roots_watched = len(discovery.roots)
        if self._first_seen is None and not discovery.busy:
            self._first_seen = dict(discovery.signatures)
        while not self._events.empty():
            for changed in self._events.get():
                self._look_at_event(Path(changed))
        discovery.poll()
        if now - self._polled_at < self._poll_seconds * 0.9 and not thorough:
            return
        self._polled_at = now
        pause = len(discovery.signatures) * _SECONDS_PER_FILE_SEARCHED
        search = thorough or now - self._searched_at >= pause
        self._searched_at = now if search else self._searched_at
        for root in list(discovery.roots):
            if not root.path.is_dir():
                discovery.look_at(root, root.path)
            elif search:
                self._watch(root)
                discovery.rescan(root)
            elif watched is not None and Path(watched.file).is_relative_to(root.path):
                discovery.look_at(root, Path(watched.file))

    def grew_lately(self, timeline: Timeline, source: Source) -> bool:
        steps = timeline.history_so_far.last
        seen = self._growth.get(timeline, _Growth(None, 0.0, caught_up=False))
        grew_at = seen.grew_at
        if steps != seen.steps:
            # Steps that arrive after we caught up are timed by our own clock, since a database or
            # a network mount keeps no useful time. Those that were waiting are timed by the file,
            # but only while it has a writer: a fresh file may be just a fresh copy.
            signature = self._discovery.signatures.get(source.path)
            written_at = signature.modified_ns / 1e9 if signature else 0
            if seen.caught_up:
                grew_at = time.time()
            elif time.time() - written_at < _LIVE_SECONDS and self._is_being_written(source):
                grew_at = max(grew_at, written_at)
        caught_up = not (timeline.is_unread or self._scheduler.is_behind_on(timeline))
        self._growth[timeline] = _Growth(steps, grew_at, caught_up)
        return abs(time.time() - grew_at) < _LIVE_SECONDS

    def close(self) -> None:
        self._watcher.close()

    def _is_being_written(self, source: Source) -> bool:
        first, now = self._first_seen, self._discovery.signatures
        has_changed = first is not None and first.get(source.path) != now.get(source.path)
        return has_changed or source.has_writer()

    def _watch(self, root: Root) -> None:
        if root.path.is_dir():
            self._watcher.watch_folder(root.path)
        else:
            self._watcher.watch_file(root.path)

    def _queue_events(self, paths: set[str]) -> None:
        self._events.put(paths)
        self._wake()

    def _look_at_event(self, resolved: Path) -> None:
        for root in list(self._discovery.roots):
            if (path := root.file_for_event(resolved)) is None:
                continue
            if path.is_dir():
                self._discovery.rescan(root)
            else:
                # A file time can miss a rewrite that an event does not.
                self._discovery.look_at(root, path, surely_changed=True)
