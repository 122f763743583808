"""Keeping a loader up to date: file events as hints, and polling for where they never arrive."""

import queue
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from unspool.opening.feeds import DatabaseFeed, PipeFeed
from unspool.opening.loader import Loader
from unspool.opening.roots import Root, Signature
from unspool.replay.timeline import Timeline
from unspool.sources.watching import Watcher
from unspool.sources.writers import has_writer

POLL_SECONDS = 0.25
# Each file of a folder puts its next full search off by this long, to keep idle CPU low.
_SECONDS_PER_FILE_SEARCHED = 0.01
_LIVE_SECONDS = 10


class _Sighting(NamedTuple):
    steps: int | None
    grew_at: float
    caught_up: bool


class Follower:
    """`wake` is called from other threads; answer it by calling `look` and working the loader."""

    def __init__(self, format_name: str | None, wake: Callable[[], None] | None = None) -> None:
        self._woken = threading.Event()
        self._wake = wake or self._woken.set
        self.loader = Loader(format_name, self._wake)
        self._roots_watched = 0
        self._events: queue.SimpleQueue[set[str]] = queue.SimpleQueue()
        self._watcher = Watcher(self._note_events)
        self._polled_at = self._searched_at = time.monotonic()
        # The files as they were when the first search was over.
        self._first_seen: dict[Path, Signature | None] | None = None
        self._sightings: dict[Timeline, _Sighting] = {}

    def look(self, watched: Timeline | None = None, *, thorough: bool = False) -> None:
        """Queue work for whatever has changed. `watched` is polled even in a huge folder."""
        loader, now = self.loader, time.monotonic()
        for root in loader.roots[self._roots_watched :]:
            self._watch(root)
        self._roots_watched = len(loader.roots)
        if self._first_seen is None and not loader.scanning:
            self._first_seen = dict(loader.reading.signatures)
        while not self._events.empty():
            for changed in self._events.get():
                self._look_at_event(Path(changed))
        loader.poll_unwatched()
        if now - self._polled_at < POLL_SECONDS * 0.9 and not thorough:
            return
        self._polled_at = now
        pause = len(loader.reading.signatures) * _SECONDS_PER_FILE_SEARCHED
        search = thorough or now - self._searched_at >= pause
        self._searched_at = now if search else self._searched_at
        for root in list(loader.roots):
            if not root.path.is_dir():
                loader.look_at(root, root.path)
            elif search:
                self._watch(root)
                loader.rescan(root)
            elif watched is not None and Path(watched.file).is_relative_to(root.path):
                loader.look_at(root, Path(watched.file))

    def wait(self) -> None:
        """For callers with no loop of their own: block until it is time to `look` again."""
        self._woken.wait(POLL_SECONDS)
        self._woken.clear()

    def is_live(self, timeline: Timeline) -> bool:
        """Whether the thread's pipe is open, or its file was seen to grow a moment ago."""
        path = Path(timeline.file)
        if timeline.retired or path not in self.loader.reading.feeds:
            return False
        feed = self.loader.reading.feeds[path][1]
        if isinstance(feed, PipeFeed):
            return not feed.pipe.ended
        if self.is_gone(timeline):
            return False
        return abs(time.time() - self._grew_at(timeline)) < _LIVE_SECONDS

    def _grew_at(self, timeline: Timeline) -> float:
        reading, steps = self.loader.reading, timeline.history_so_far.last
        seen = self._sightings.get(timeline, _Sighting(None, 0.0, caught_up=False))
        grew_at = seen.grew_at
        if steps != seen.steps:
            # A fresh file may be only a fresh copy, so steps that were waiting to be read count
            # only while it has a writer. For the others our own clock counts, since a database or
            # a network mount keeps no useful time.
            written_at = (reading.signatures.get(Path(timeline.file)) or (0, 0, 0))[2] / 1e9
            if seen.caught_up:
                grew_at = time.time()
            elif time.time() - written_at < _LIVE_SECONDS and self._is_being_written(timeline):
                grew_at = max(grew_at, written_at)
        caught_up = timeline.load is None and not reading.is_behind_on(timeline)
        self._sightings[timeline] = _Sighting(steps, grew_at, caught_up)
        return grew_at

    def _is_being_written(self, timeline: Timeline) -> bool:
        path = Path(timeline.file)
        if self._first_seen is not None:
            first, now = self._first_seen.get(path), self.loader.reading.signatures.get(path)
            if first != now:
                return True
        is_database = isinstance(self.loader.reading.feeds[path][1], DatabaseFeed)
        return has_writer(Path(f"{path}-wal") if is_database else path)

    def is_gone(self, timeline: Timeline) -> bool:
        """Whether the thread's file has been deleted, or renamed with no successor."""
        return self.loader.reading.signatures.get(Path(timeline.file), True) is None

    @property
    def only_ended_pipes(self) -> bool:
        """Whether nothing more can ever arrive."""
        return not (self.loader.roots or self.has_open_pipe)

    @property
    def has_open_pipe(self) -> bool:
        loader = self.loader
        feeds = (feed for _, feed in loader.reading.feeds.values())
        open_pipes = any(isinstance(feed, PipeFeed) and not feed.pipe.ended for feed in feeds)
        return open_pipes or bool(loader.waiting_pipes)

    def close(self) -> None:
        self._watcher.close()
        self.loader.close()

    def _watch(self, root: Root) -> None:
        if root.path.is_dir():
            self._watcher.watch_folder(root.path)
        else:
            self._watcher.watch_file(root.path)

    def _note_events(self, paths: set[str]) -> None:
        self._events.put(paths)
        self._wake()

    def _look_at_event(self, resolved: Path) -> None:
        for root in list(self.loader.roots):
            if (path := root.file_for_event(resolved)) is None:
                continue
            if path.is_dir():
                self.loader.rescan(root)
            else:
                # A file time can miss a rewrite that an event does not.
                self.loader.look_at(root, path, surely_changed=True)
