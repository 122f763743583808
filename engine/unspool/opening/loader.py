"""Reading everything that was opened, a slice at a time, and keeping up as it changes."""

import gc
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from unspool.errors import SourceError
from unspool.formats import format_named
from unspool.formats.base import Access, Format
from unspool.formats.reader import Work
from unspool.model.origin import Origin
from unspool.model.problem import Problem
from unspool.opening.catalog import Catalog, Place
from unspool.opening.detection import Detected, NotALog, detect_file
from unspool.opening.feeds import DatabaseFeed, Feed, FileFeed, NewRun, PipeFeed, WholeFileFeed
from unspool.opening.group import Group
from unspool.opening.pipe_detection import UndetectedPipe
from unspool.opening.problems import gather_problems
from unspool.opening.roots import FORK_DEPTH, Root, Signature, is_pipe, signature_of
from unspool.replay.fold import RECORD_FAULTS
from unspool.replay.timeline import Timeline
from unspool.sources.appended import AppendedFile
from unspool.sources.open_file import OpenFile
from unspool.sources.store import RecordStore
from unspool.storage.folders import real
from unspool.storage.fork_list import ForkFinder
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


class Loader:
    """With `wake` it follows its sources, and calls that from other threads when there is work."""

    def __init__(
        self, format_name: str | None = None, wake: Callable[[], None] | None = None
    ) -> None:
        self.store = RecordStore()
        self.catalog = Catalog()
        self.roots: list[Root] = []
        self.groups: dict[Hashable, Group] = {}
        self.feeds: dict[Path, tuple[Group, Feed]] = {}
        self.signatures: dict[Path, Signature | None] = {}
        # Why files could not be opened at all.
        self.refusals: dict[Path, SourceError] = {}
        # Counts the times that a read has ended with something new.
        self.changes_read = 0
        self.standard_input = 0
        self._forced = None if format_name is None else format_named(format_name)
        self._wake = wake
        self._scans: dict[Hashable, Work] = {}
        self._reads: dict[Group, Work] = {}
        self._first: Group | None = None
        self.waiting_pipes: dict[Path, UndetectedPipe] = {}
        self._real_paths: set[Path] = set()
        self._fork_finder = ForkFinder()
        self._eager_files = self._eager_bytes = 0

    # Driving

    def add(self, path: Path, *, named: bool = True, origin: Origin | None = None) -> None:
        if named and is_pipe(path):
            self.waiting_pipes[path] = UndetectedPipe(path, self.standard_input, self._wake)
            self._scans[path] = self._detect_pipe(path)
        elif all(root.path != path for root in self.roots):
            depth = FORK_DEPTH if origin else int(not named)
            self.roots.append(root := Root(path, named, depth, origin))
            self.rescan(root)

    def ignore(self, path: Path) -> None:
        """Never open this file, as when it is the one being written."""
        self._real_paths.add(real(path))

    @property
    def busy(self) -> bool:
        return bool(self._scans or self._reads)

    @property
    def scanning(self) -> bool:
        return bool(self._scans)

    def work(self) -> bool:
        """Do a few milliseconds of work. Returns whether there was any."""
        # Scans go first, so that a reader starts with all the files of its group.
        if self._scans:
            key = next(iter(self._scans))
            if next(self._scans[key], True):
                del self._scans[key]
        elif self._reads:
            self._advance(self._first if self._first in self._reads else next(iter(self._reads)))
        else:
            return False
        return True

    def run(self) -> None:
        with collector_paused():
            while self.work():
                pass

    def want(self, timeline: Timeline) -> None:
        """Read this thread ahead of the others."""
        self._first = group = self.group_of(timeline)
        if group is not None and group.dormant:
            self._rouse(group)

    def want_all(self) -> None:
        for group in self.groups.values():
            if group.dormant:
                self._rouse(group)

    def group_of(self, timeline: Timeline) -> Group | None:
        group, _ = self.feeds.get(Path(timeline.file), (None, None))
        return None if timeline.retired else group

    def is_reading(self, timeline: Timeline) -> bool:
        return self.group_of(timeline) in self._reads

    def progress(self) -> float | None:
        """How much of what is being read has been, if that is enough to be worth showing."""
        feeds = [feed for group in self._reads for feed in group.feeds.values()]
        total = sum(feed.size for feed in feeds)
        done = sum(min(feed.bytes_read, feed.size) for feed in feeds)
        return done / total if total - done > MEBIBYTE else None

    def problems(self) -> list[Problem]:
        return gather_problems(self.refusals, self.groups.values(), self.catalog)

    def close(self) -> None:
        self._scans.clear()
        self._reads.clear()
        for group in self.groups.values():
            group.close()
        self.store.close()

    # Noticing changes

    def rescan(self, root: Root) -> None:
        self._scans.setdefault(id(root), self._scan(root))

    def look_at(self, root: Root, path: Path, *, surely_changed: bool = False) -> None:
        """Take up a file that is new, or has changed since it was last looked at."""
        signature = signature_of(path)
        unchanged = path in self.signatures and self.signatures[path] == signature
        if unchanged and not surely_changed:
            return
        self.signatures[path] = signature
        if path in self.feeds:
            self.refresh(path, grew=not unchanged)
        elif signature is None or is_pipe(path):
            if root.named and path == root.path:
                self.refusals[path] = NotALog("no such file or folder")
        elif not path.is_dir():
            self._take_up(root, path)

    def refresh(self, path: Path, *, grew: bool = False) -> None:
        group, feed = self.feeds[path]
        feed.stale = True
        feed.size = (self.signatures.get(path) or (0, 0))[1]
        if isinstance(feed, FileFeed) and feed.source is not None:
            feed.source.look_for_successor()
            if grew and not feed.hold:
                feed.hold = len(list(self._held_files())) < 2 * _FILES_HELD_OPEN
        if not group.dormant:
            self._reads.setdefault(group, group.read(follow=self._wake is not None))

    def poll_unwatched(self) -> None:
        """Look at pipes and databases, whose changes no file time shows."""
        for path in self.waiting_pipes:
            self._scans.setdefault(path, self._detect_pipe(path))
        for path, (_, feed) in self.feeds.items():
            open_pipe = isinstance(feed, PipeFeed) and not feed.pipe.ended
            if open_pipe or isinstance(feed, DatabaseFeed):
                self.refresh(path)

    # The work itself

    def _advance(self, group: Group) -> None:
        try:
            if next(self._reads[group], True):
                del self._reads[group]
                self.changes_read += group.take_news()
        except NewRun as new_run:
            self._start_new_run(group, new_run)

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

    def _scan(self, root: Root) -> Work:
        seen = set()
        for path in root.files():
            seen.add(path)
            self.look_at(root, path)
            yield
        for path in [each for each in self.feeds if each not in seen]:
            if path.is_relative_to(root.path):
                self.look_at(root, path)

    def _take_up(self, root: Root, path: Path) -> None:
        named, resolved = root.named and path == root.path, real(path)
        if resolved in self._real_paths:
            return
        try:
            file = OpenFile(path)
            try:
                if any(held.identity == file.identity for held in self._held_files()):
                    return  # A followed file under the name it was rotated to.
                detected = detect_file(file, None if root.origin else self._forced, named=named)
            finally:
                file.release()
        except SourceError as error:
            self.refusals[path] = error if named or _is_limit(error) else NotALog(str(error))
            return
        self.refusals.pop(path, None)
        self._real_paths.add(resolved)
        group = self._attach(detected, self._new_feed(detected, root.place_of(path)))
        group.origin = group.origin or root.origin
        # A file that continues a named one says where that goes on next.
        continues = path == root.path and len(group.feeds) > 1 and detected.access is Access.RECORDS
        for companion in detected.format.companions(path) if named or continues else ():
            self.add(companion, named=False)
        self._add_forks_of(resolved, whole_folder=path != root.path)

    def _held_files(self) -> Iterator[OpenFile]:
        for _, feed in self.feeds.values() if self._wake else ():
            if isinstance(feed, FileFeed) and feed.source:
                yield from feed.source.held_files()

    def _new_feed(
        self, detected: Detected, place: Place, source: AppendedFile | None = None
    ) -> Feed:
        path, named = detected.sample.path, detected.sample.named
        if detected.access is Access.RECORDS:
            feed = FileFeed(path, place, named=named, source=source)
            feed.hold = named or len(self.feeds) < _FILES_HELD_OPEN
            return feed
        kind = WholeFileFeed if detected.access is Access.WHOLE else DatabaseFeed
        return kind(path, place, named=named)

    def _attach(self, detected: Detected, feed: Feed) -> Group:
        format = detected.format
        key = (format.name, format.group(detected.sample))
        is_new = key not in self.groups
        if is_new:
            self.groups[key] = Group(format, self.store, self.catalog)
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

    def _list_without_reading(self, group: Group, feed: Feed, detected: Detected) -> None:
        try:
            listing = detected.format.listing(detected.sample)
        except RECORD_FAULTS:
            return
        if listing is not None:
            group.dormant = True
            group.enter(feed)
            timeline = group.context.list_thread(listing.id)
            timeline.title, timeline.parent = listing.title, listing.parent
            timeline.origin, timeline.load = listing.origin, partial(self._load_now, group)

    def _add_forks_of(self, source: Path, *, whole_folder: bool) -> None:
        try:
            forks = self._fork_finder.forks_of(source, whole_folder=whole_folder)
        except SourceError as error:
            self.refusals[source.parent] = SourceError(f"its forks cannot be listed: {error}")
            return
        for fork in forks:
            self.add(fork.path, named=False, origin=fork.origin or Origin("", None))

    def _start_new_run(self, old: Group, new_run: NewRun) -> None:
        del self._reads[old]
        self.groups = {key: group for key, group in self.groups.items() if group is not old}
        for timeline in old.timelines:
            self.catalog.retire(timeline)
        old.delivery.reader.close()
        for path, feed in old.feeds.items():
            source = new_run.source if path == new_run.source.path else None
            try:
                file = source.file if source else OpenFile(path)
                detected = _detect_again(file, self._forced, old.format, named=feed.named)
            except SourceError:
                del self.feeds[path]
                self._real_paths.discard(real(path))
                continue
            group = self._attach(detected, self._new_feed(detected, feed.place, source))
            group.context.start_summary = f"a new run: {new_run.turnover.value}"

    def _detect_pipe(self, path: Path) -> Work:
        try:
            found = self.waiting_pipes[path].try_to_detect(self._forced)
            if found is None:
                return
            self._attach(*found)
        except SourceError as error:
            self.refusals[path] = error
        del self.waiting_pipes[path]
        yield


def _is_limit(error: SourceError) -> bool:
    return "limit" in str(error) and not isinstance(error, NotALog)


def _detect_again(
    file: OpenFile, forced: Format | None, earlier: Format, *, named: bool
) -> Detected:
    try:
        return detect_file(file, forced, named=named)
    except NotALog:
        # Its first record is not whole yet; most likely the same writer has started again.
        return detect_file(file, earlier, named=True)
