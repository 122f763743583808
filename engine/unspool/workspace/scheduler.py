"""The sources that are known to be logs, and whose turn it is to be read."""

from collections.abc import Hashable, Iterator

from unspool.adapter.format import Access, Format, Lists
from unspool.errors import BadRecord, SourceError
from unspool.model.problem import Problem
from unspool.replay.timeline import Timeline
from unspool.slices import Work, advance, collector_paused
from unspool.sources.appended import AppendedFile
from unspool.sources.open_file import OpenFile
from unspool.sources.source import DocumentSource, FileSource, Source, SqliteSource, signature_of
from unspool.sources.store import RecordStore, SharedSpace
from unspool.values.limits import MEBIBYTE
from unspool.workspace.catalog import Catalog, Place
from unspool.workspace.context import ReadingContext
from unspool.workspace.detection import Detected, NotALog, detect_file
from unspool.workspace.feed import Feed, Group, NewRun, spans_of
from unspool.workspace.registry import warn_of_bug

# A folder within both of these is read at once, so that its branches are listed from the start.
_EAGER_FILES = 64
_EAGER_BYTES = 16 * MEBIBYTE
_FILES_HELD_OPEN = 128


class Scheduler:
    """Reads each group a slice at a time, the one that the user is looking at first."""

    def __init__(self, catalog: Catalog, forced: Format | None, *, follow: bool) -> None:
        self.space = SharedSpace()
        self.groups: dict[Hashable, Group] = {}
        # By the name of the source.
        self.feeds: dict[str, tuple[Group, Feed]] = {}
        # Counts the times that a read has ended with something new.
        self.changes = 0
        # Whether large databases list their threads, and the ids that they are asked for.
        self.lists_threads = True
        self._sought: set[str] = set()
        self._catalog = catalog
        self._forced = forced
        self._follow = follow
        self._reads: dict[Group, Work] = {}
        self._first: Group | None = None
        self._eager_files = self._eager_bytes = 0
        # A folder's files whose reading has not begun: they are only listed, if it proves large.
        self._unstarted: dict[Group, tuple[Feed, Detected]] = {}

    # Reading

    @property
    def busy(self) -> bool:
        return bool(self._reads)

    def work(self) -> None:
        self._advance(self._first if self._first in self._reads else next(iter(self._reads)))

    def prioritise(self, timeline: Timeline) -> None:
        """Read this thread ahead of the others."""
        self._first = group = self._group_of(timeline)
        if group is not None:
            self._ask_for(group, timeline)

    def start_reading_all(self) -> None:
        self._unstarted.clear()
        for group in self.groups.values():
            group.is_wanted = True
            if group.is_unread or group.context.listed or group.context.is_partly_read:
                self._start_reading(group)

    def partly_read(self) -> list[Group]:
        """The databases that have threads which nobody has needed yet."""
        return [group for group in self.groups.values() if group.context.is_partly_read]

    def seek(self, thread: str) -> None:
        """Have large databases read the thread with this id, or the one that it is a branch of."""
        if thread not in self._sought:
            self._sought.add(thread)
            for group in self.partly_read():
                self._poll_again(group)

    def start_listing(self) -> None:
        self.lists_threads = True
        for group in self.partly_read():
            if not group.context.wants_list:
                group.context.wants_list = True
                self._poll_again(group)

    def start_reading_databases(self) -> None:
        for group in self.partly_read():
            self._start_reading(group)

    def finish_databases(self) -> None:
        """Do what large databases were asked to. Raises `SourceError` if one cannot be reached."""
        for group in self.partly_read():
            if any(feed.failure for feed in group.feeds):
                self._poll_again(group)
            self._finish(group)

    def load(self, timeline: Timeline) -> None:
        """Read a listed thread now, and to its end."""
        group, _ = self.feeds[timeline.file]
        self._ask_for(group, timeline)
        try:
            self._finish(group)
        except SourceError:
            timeline.is_unread = True
            raise

    def read_for_a_moment(self, group: Group) -> Work:
        """Read all of a group's threads. Afterwards, `put_away` frees what that took."""
        if group.is_unread or group.context.listed or group.context.is_partly_read:
            self._start_reading(group)
        while group in self._reads:
            self._advance(group)
            yield None

    def put_away(self, group: Group, problems: list[Problem]) -> None:
        """Leave the threads of a large folder's file only listed again, unless one is in use."""
        if group.is_wanted or group.listing is None or group in self._reads:
            return
        if not all(isinstance(feed.source, FileSource) for feed in group.feeds):
            return
        group.clear()
        group.is_unread, group.earlier_problems = True, problems
        for timeline in group.timelines:
            timeline.is_unread = True

    def relatives(self, timeline: Timeline) -> Iterator[Timeline]:
        return self._catalog.relatives(timeline)

    def is_behind_on(self, timeline: Timeline) -> bool:
        return self._group_of(timeline) in self._reads

    def progress(self) -> float | None:
        """How much of what is being read has been, if that is enough to be worth showing."""
        sources = [feed.source for group in self._reads for feed in group.feeds]
        total = sum(source.size for source in sources)
        done = sum(min(source.bytes_read, source.size) for source in sources)
        return done / total if total - done > MEBIBYTE else None

    # Sources

    def source_named(self, name: str) -> Source | None:
        return self.feeds[name][1].source if name in self.feeds else None

    def sources(self) -> Iterator[Source]:
        return (feed.source for _, feed in self.feeds.values())

    def new_source(self, detected: Detected, appended: AppendedFile | None = None) -> Source:
        path = detected.sample.path
        if detected.access is not Access.RECORDS:
            return (DocumentSource if detected.access is Access.WHOLE else SqliteSource)(path)
        source = FileSource(path, appended)
        source.hold = detected.sample.named or len(self.feeds) < _FILES_HELD_OPEN
        return source

    def attach(self, detected: Detected, source: Source, place: Place) -> Group:
        """Give a source to its group's reader, and read it, or in a large folder only list it."""
        format, feed = detected.format, Feed(source, place, named=detected.sample.named)
        key = (format.name, spans_of(format).group(detected.sample))
        is_new = key not in self.groups
        if is_new:
            context = ReadingContext(format, RecordStore(self.space), self._catalog, self)
            context.wants_list, context.sought = self.lists_threads, self._sought
            self.groups[key] = Group(format, context)
        group = self.groups[key]
        group.feeds.append(feed)
        self.feeds[source.name] = (group, feed)
        source.size = signature.size if (signature := signature_of(source.path)) else 0
        self._eager_files += 1
        self._eager_bytes += source.size
        if is_new and not feed.named:
            self._unstarted[group] = (feed, detected)
        if self._eager_files > _EAGER_FILES:
            for each in list(self._unstarted):
                self._list_without_reading(each)
        elif self._eager_bytes > _EAGER_BYTES and is_new and not feed.named:
            self._list_without_reading(group)
        self.refresh(source.name)
        return group

    def refresh(self, name: str, new_size: int | None = None) -> None:
        """Read what is new in a source. `new_size` is given if its file was seen to change."""
        group, feed = self.feeds[name]
        feed.stale, source = True, feed.source
        source.size = source.size if new_size is None else new_size
        if isinstance(source, FileSource) and source.appended is not None:
            source.appended.look_for_successor()
            if new_size is not None and not source.hold:
                source.hold = len(list(self.held_files())) < 2 * _FILES_HELD_OPEN
        if group.is_unread and new_size is not None:
            group.earlier_problems = None
        if not group.is_unread:
            self._reads.setdefault(group, group.read(follow=self._follow))

    def reopen(self, name: str) -> list[Timeline]:
        """Read a source and the rest of its group afresh. Returns the threads so retired."""
        group, _ = self.feeds[name]
        retired = group.timelines
        group.close()
        self._start_again(group, "start", None)
        return retired

    def held_files(self) -> Iterator[OpenFile]:
        for source in self.sources() if self._follow else ():
            yield from source.held_files()

    def close(self) -> None:
        self._reads.clear()
        for group in self.groups.values():
            group.close()
            group.context.store.close()

    def _group_of(self, timeline: Timeline) -> Group | None:
        group, _ = self.feeds.get(timeline.file, (None, None))
        return None if timeline.retired else group

    def _advance(self, group: Group) -> None:
        self._unstarted.pop(group, None)
        try:
            if not advance(self._reads[group]):
                del self._reads[group]
                self.changes += group.take_news()
        except NewRun as new_run:
            self._start_again(group, f"a new run: {new_run.rotation.value}", new_run.appended)

    def _finish(self, group: Group) -> None:
        with collector_paused():
            while group in self._reads:
                self._advance(group)
        # A database that is followed is tried again, and shows its problem meanwhile.
        for feed in group.feeds if group.context.is_partly_read and not self._follow else ():
            if feed.failure:
                raise SourceError(f"{feed.source.name}: {feed.failure.message}")
            if not feed.source.path.exists():
                raise SourceError(f"{feed.source.name}: it has been deleted since it was opened")

    def _ask_for(self, group: Group, timeline: Timeline) -> None:
        group.is_wanted = True
        self._unstarted.pop(group, None)
        if group.is_unread:
            self._start_reading(group)
        elif timeline.is_unread:
            timeline.is_unread = False
            self.feeds[timeline.file][1].source.read_again()
            self.refresh(timeline.file)

    def _start_reading(self, group: Group) -> None:
        group.is_unread, group.context.wants_all = False, True
        for timeline in group.timelines:
            timeline.is_unread = False
        self._poll_again(group)

    def _poll_again(self, group: Group) -> None:
        for feed in group.feeds:
            feed.source.read_again()
            self.refresh(feed.source.name)

    def _list_without_reading(self, group: Group) -> None:
        feed, detected = self._unstarted.pop(group)
        format = detected.format
        try:
            listing = format.listing(detected.sample) if isinstance(format, Lists) else None
        except BadRecord:
            return
        except Exception as error:
            warn_of_bug(error, f"the {format.name} format's listing")
            return
        if listing is not None:
            group.is_unread, group.listing = True, listing
            self._reads.pop(group, None)
            group.enter(feed)
            group.context.list_thread(listing)

    def _start_again(self, old: Group, start_summary: str, changed: AppendedFile | None) -> None:
        """Retire a group's threads, and give its sources to a new reader."""
        self._reads.pop(old, None)
        self._unstarted.pop(old, None)
        self.groups = {key: group for key, group in self.groups.items() if group is not old}
        for timeline in old.timelines:
            self._catalog.retire(timeline)
        old.close_reader()
        for feed in old.feeds:
            path = feed.source.path
            appended = changed if changed and path == changed.path else None
            try:
                file = appended.file if appended else OpenFile(path)
                detected = self._detect_again(file, old.format, named=feed.named)
                group = self.attach(detected, self.new_source(detected, appended), feed.place)
            except SourceError:
                del self.feeds[feed.source.name]
                continue
            group.context.start_summary, group.origin = start_summary, old.origin

    def _detect_again(self, file: OpenFile, earlier: Format, *, named: bool) -> Detected:
        try:
            return detect_file(file, self._forced, named=named)
        except NotALog:
            # Its first record is not whole yet; most likely the same writer has started again.
            return detect_file(file, earlier, named=True)
