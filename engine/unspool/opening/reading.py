"""The files that are known to be logs, and whose turn it is to be read."""

import gc
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from unspool.adapter import Lists
from unspool.adapter.format import Access, Format
from unspool.adapter.reader import Work
from unspool.errors import SourceError
from unspool.opening.catalog import Catalog, Place
from unspool.opening.detection import Detected, NotALog, detect_file
from unspool.opening.feeds import DatabaseFeed, Feed, FileFeed, NewRun, WholeFileFeed
from unspool.opening.group import Group, spans_of
from unspool.opening.roots import Signature
from unspool.replay.timeline import Timeline
from unspool.slices import advance
from unspool.sources.appended import AppendedFile
from unspool.sources.open_file import OpenFile
from unspool.sources.store import RecordStore
from unspool.storage.folders import real
from unspool.values.limits import MEBIBYTE

# A folder within both of these is read at once, so that its branches are listed from the start.
_EAGER_FILES = 64
_EAGER_BYTES = 16 * MEBIBYTE
_FILES_HELD_OPEN = 128


@contextmanager
def collector_paused() -> Iterator[None]:
    """Indexing makes no cycles, yet each full collection would walk every keyframe."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class Reading:
    def __init__(self, catalog: Catalog, forced: Format | None, *, follow: bool) -> None:
        self.store = RecordStore()
        self.groups: dict[Hashable, Group] = {}
        self.feeds: dict[Path, tuple[Group, Feed]] = {}
        self.signatures: dict[Path, Signature | None] = {}
        # A file with several names is read under one of them.
        self.real_paths: set[Path] = set()
        # Counts the times that a read has ended with something new.
        self.changes = 0
        self._catalog = catalog
        self._forced = forced
        self._follow = follow
        self._reads: dict[Group, Work] = {}
        self._first: Group | None = None
        self._eager_files = self._eager_bytes = 0

    @property
    def busy(self) -> bool:
        return bool(self._reads)

    def work(self) -> None:
        self._advance(self._first if self._first in self._reads else next(iter(self._reads)))

    def want(self, timeline: Timeline) -> None:
        """Read this thread ahead of the others."""
        self._first = group = self._group_of(timeline)
        if group is not None and group.dormant:
            self._rouse(group)

    def want_all(self) -> None:
        for group in self.groups.values():
            if group.dormant:
                self._rouse(group)

    def is_behind_on(self, timeline: Timeline) -> bool:
        return self._group_of(timeline) in self._reads

    def progress(self) -> float | None:
        """How much of what is being read has been, if that is enough to be worth showing."""
        feeds = [feed for group in self._reads for feed in group.feeds.values()]
        total = sum(feed.size for feed in feeds)
        done = sum(min(feed.bytes_read, feed.size) for feed in feeds)
        return done / total if total - done > MEBIBYTE else None

    def attach(self, detected: Detected, feed: Feed) -> Group:
        format = detected.format
        key = (format.name, spans_of(format).group(detected.sample))
        is_new = key not in self.groups
        if is_new:
            self.groups[key] = Group(format, self.store, self._catalog)
        group = self.groups[key]
        group.feeds[feed.path] = feed
        self.feeds[feed.path] = (group, feed)
        self._eager_files += 1
        self._eager_bytes += (self.signatures.get(feed.path) or (0, 0))[1]
        crowded = self._eager_files > _EAGER_FILES or self._eager_bytes > _EAGER_BYTES
        if is_new and crowded and not feed.named:
            self._list_without_reading(group, feed, detected)
        self.refresh(feed.path)
        return group

    def new_feed(
        self, detected: Detected, place: Place, source: AppendedFile | None = None
    ) -> Feed:
        path, named = detected.sample.path, detected.sample.named
        if detected.access is Access.RECORDS:
            feed = FileFeed(path, place, named=named, source=source)
            feed.hold = named or len(self.feeds) < _FILES_HELD_OPEN
            return feed
        kind = WholeFileFeed if detected.access is Access.WHOLE else DatabaseFeed
        return kind(path, place, named=named)

    def refresh(self, path: Path, *, grew: bool = False) -> None:
        group, feed = self.feeds[path]
        feed.stale = True
        feed.size = (self.signatures.get(path) or (0, 0))[1]
        if isinstance(feed, FileFeed) and feed.source is not None:
            feed.source.look_for_successor()
            if grew and not feed.hold:
                feed.hold = len(list(self.held_files())) < 2 * _FILES_HELD_OPEN
        if not group.dormant:
            self._reads.setdefault(group, group.read(follow=self._follow))

    def reopen(self, path: Path) -> list[Timeline]:
        """Read a file and those that belong with it afresh. Returns the threads so retired."""
        group, _ = self.feeds[path]
        retired = group.timelines
        group.close()
        self._start_again(group, "start", None)
        return retired

    def held_files(self) -> Iterator[OpenFile]:
        for _, feed in self.feeds.values() if self._follow else ():
            if isinstance(feed, FileFeed) and feed.source:
                yield from feed.source.held_files()

    def close(self) -> None:
        self._reads.clear()
        for group in self.groups.values():
            group.close()
        self.store.close()

    def _group_of(self, timeline: Timeline) -> Group | None:
        group, _ = self.feeds.get(Path(timeline.file), (None, None))
        return None if timeline.retired else group

    def _advance(self, group: Group) -> None:
        try:
            if not advance(self._reads[group]):
                del self._reads[group]
                self.changes += group.take_news()
        except NewRun as new_run:
            self._start_again(group, f"a new run: {new_run.turnover.value}", new_run.source)

    def _rouse(self, group: Group) -> None:
        group.dormant = False
        for timeline in group.timelines:
            timeline.load = None
        for path in group.feeds:
            self.refresh(path)

    def _load_now(self, group: Group) -> None:
        self._rouse(group)
        with collector_paused():
            while group in self._reads:
                self._advance(group)

    def _list_without_reading(self, group: Group, feed: Feed, detected: Detected) -> None:
        try:
            format = detected.format
            listing = format.listing(detected.sample) if isinstance(format, Lists) else None
        except Exception:
            return
        if listing is not None:
            group.dormant = True
            group.enter(feed)
            timeline = group.context.list_thread(listing.id)
            timeline.title, timeline.parent = listing.title, listing.parent
            timeline.origin, timeline.load = listing.origin, partial(self._load_now, group)

    def _start_again(self, old: Group, start_summary: str, changed: AppendedFile | None) -> None:
        self._reads.pop(old, None)
        self.groups = {key: group for key, group in self.groups.items() if group is not old}
        for timeline in old.timelines:
            self._catalog.retire(timeline)
        old.delivery.reader.close()
        for path, feed in old.feeds.items():
            source = changed if changed and path == changed.path else None
            try:
                file = source.file if source else OpenFile(path)
                detected = _detect_again(file, self._forced, old.format, named=feed.named)
            except SourceError:
                del self.feeds[path]
                self.real_paths.discard(real(path))
                continue
            group = self.attach(detected, self.new_feed(detected, feed.place, source))
            group.context.start_summary, group.origin = start_summary, old.origin


def _detect_again(
    file: OpenFile, forced: Format | None, earlier: Format, *, named: bool
) -> Detected:
    try:
        return detect_file(file, forced, named=named)
    except NotALog:
        # Its first record is not whole yet; most likely the same writer has started again.
        return detect_file(file, earlier, named=True)
