"""Taking what sources read to the reader of their format."""

from collections.abc import Iterator
from contextlib import suppress

from unspool.adapter.format import Format, SpansFiles
from unspool.adapter.reader import Listing
from unspool.errors import DatabaseLocked, SourceError, UnreadableLine
from unspool.model.origin import Origin
from unspool.model.problem import Problem
from unspool.replay.faults import explain_fault, is_bug, report_bug
from unspool.replay.timeline import Timeline
from unspool.slices import Sliced, Work
from unspool.sources.appended import AppendedFile, Rotation
from unspool.sources.sample import growing_samples
from unspool.sources.source import FileSource, Gap, Records, Source, Transaction, Version
from unspool.sources.store import SMALL_FILE_BYTES
from unspool.workspace.catalog import Place
from unspool.workspace.context import TORN, Dispatcher, ReadingContext

_SMALLEST_INDEXED = SMALL_FILE_BYTES


class NewRun(Exception):
    """A followed file no longer continues what was read, so its reader must start afresh."""

    def __init__(self, appended: AppendedFile, rotation: Rotation) -> None:
        self.appended = appended
        self.rotation = rotation


class Feed:
    """One source of a group, and how reading it has gone."""

    def __init__(self, source: Source, place: Place, *, named: bool) -> None:
        self.source = source
        self.place = place
        # The user named it, as opposed to a folder that holds it.
        self.named = named
        # It may hold something that has not been read.
        self.stale = True
        # Why the last read ended early.
        self.failure: Problem | None = None
        # Why the reader could not take the current version. That stands until the next one.
        self.rejection: Problem | None = None
        # For each rotation, the step that marks it in each thread.
        self.rotations: list[dict[Timeline, int]] = []

    def problems(self) -> Iterator[Problem]:
        source = self.source
        if problem := self.failure or self.rejection:
            yield problem
        if source.unfinished_line is not None:
            yield Problem(source.name, source.unfinished_line, TORN, "warning")
        if source.warning is not None:
            yield Problem(source.name, None, source.warning, "warning")


class Group:
    """One reader, and the sources that it takes together. Most groups have a single source."""

    def __init__(self, format: Format, context: ReadingContext) -> None:
        self.format = format
        self.context = context
        self.feeds: list[Feed] = []
        # Only listed so far: nobody has needed its steps.
        self.is_unread = False
        # What it was listed as, if it ever was.
        self.listing: Listing | None = None
        # For a fork whose format has no place for its origin.
        self.origin: Origin | None = None
        self._dispatcher = Dispatcher(format, context)
        self._reader = self._dispatcher.reader
        # For one that was read only for a moment: what was then found wrong. None until it is.
        self.earlier_problems: list[Problem] | None = None
        # The user has asked for one of its threads, so it stays read.
        self.is_wanted = False
        self._last_seen: object = None
        # How much of the sources the index on disk covers. None until it has been looked for.
        self._indexed_bytes: int | None = None

    @property
    def timelines(self) -> list[Timeline]:
        return [*self.context.timelines, *self.context.listed.values()]

    def enter(self, feed: Feed) -> None:
        """Make it the source that new threads and problems belong to."""
        self.context.file, self.context.rank = feed.source.name, feed.place

    def read(self, *, follow: bool) -> Work:
        """Read until no source is stale. One that fails does not stop the others."""
        if self._indexed_bytes is None:
            yield from self._take_up_index(follow=follow)
        while stale := [feed for feed in self.feeds if feed.stale]:
            files = {each: s for each in self.feeds if isinstance(s := each.source, FileSource)}
            if any(feed.stale and source.appended is None for feed, source in files.items()):
                # A new file may continue another, whose last records have not been noticed yet.
                stale = [each for each in self.feeds if each.stale or each in files]
            if len(stale) > 1:
                stale.sort(key=lambda each: spans_of(self.format).order(each.source.path))
            for feed in stale:
                feed.stale = False
                # A stream cannot skip past a failure, but each version is a fresh chance.
                if feed.failure is None or feed.source.is_versioned:
                    feed.failure = None
                    self.enter(feed)
                    feed.failure = yield from self._guarded(feed, self._read(feed, follow))
            failure = yield from self._guarded(stale[-1], self._finish())
            stale[-1].failure = failure or stale[-1].failure
            yield from self._guarded(stale[-1], self._write_index())

    def clear(self) -> None:
        """Forget all that was read of its files, so that they are read from their starts."""
        self.close_reader()
        self.context.clear()
        self._dispatcher = Dispatcher(self.format, self.context)
        self._reader, self._indexed_bytes = self._dispatcher.reader, None
        for feed in self.feeds:
            assert isinstance(feed.source, FileSource)
            feed.source.rewind()
            feed.stale, feed.failure = True, None

    def _indexable(self) -> list[Feed]:
        """Its feeds in the order of their names, if they are files that are worth an index."""
        files = [feed for feed in self.feeds if isinstance(feed.source, FileSource)]
        is_large = (
            sum(max(it.source.size, it.source.bytes_read) for it in files) > _SMALLEST_INDEXED
        )
        if not is_large or len(files) < len(self.feeds) or self.origin is not None:
            return []
        from unspool.storage.cache import size_limit

        return sorted(files, key=lambda feed: feed.source.name) if size_limit() else []

    def _take_up_index(self, *, follow: bool) -> Work:
        self._indexed_bytes = 0
        if not (feeds := self._indexable()):
            return
        sources = [feed.source for feed in feeds if isinstance(feed.source, FileSource)]
        if follow and len(feeds) == 1:
            # The screen has something to show while the index is checked.
            self.enter(feeds[0])
            with suppress(SourceError):
                first = next(sources[0].read(follow=True), None)
                if isinstance(first, Records):
                    self._dispatcher.dispatch(*first)
            yield None
        from unspool.workspace import disk_index

        if (found := (yield from disk_index.find_index(self.format, sources))) is None:
            return
        self.clear()
        try:
            disk_index.put_in_place(found, sources, [feed.place for feed in feeds], self.context)
            self._reader.resume(found.table["reader"])
        except Exception as error:
            if is_bug(error):
                report_bug(error, f"the {self.format.name} format's `resume`")
            self.clear()
        self._indexed_bytes = sum(source.bytes_read for source in sources)

    def _write_index(self) -> Work:
        """Once a tenth of the sources is new: until then, reading that takes less than writing."""
        read, indexed = sum(feed.source.bytes_read for feed in self.feeds), self._indexed_bytes or 0
        if read <= indexed * 1.1 or not (feeds := self._indexable()):
            return
        self._indexed_bytes = read
        if not (any(feed.failure for feed in feeds) or self.context.start_summary != "start"):
            from unspool.workspace.disk_index import write_index

            sources = [feed.source for feed in feeds if isinstance(feed.source, FileSource)]
            yield from write_index(self.format, sources, self.context, self._reader)

    def take_news(self) -> bool:
        """Whether anything has been read since the last call. Most polls find nothing."""
        histories = [each.history_so_far for each in self.context.timelines]
        feeds = [(each.source.bytes_read, *each.problems()) for each in self.feeds]
        reported = sum(map(len, self.context.problems.values()))
        steps = sum(each.last + each.revision for each in histories)
        listed = [(id, each.listed_time) for id, each in self.context.listed.items()]
        seen = (steps, len(histories), feeds, reported, listed)
        news, self._last_seen = seen != self._last_seen, seen
        return news

    def problems(self) -> list[Problem]:
        if self.is_unread:
            return list(self.earlier_problems or ())
        reported = [problem for listed in self.context.problems.values() for problem in listed]
        return reported + [problem for feed in self.feeds for problem in feed.problems()]

    def close_reader(self) -> None:
        try:
            self._reader.close()
        except Exception as error:
            report_bug(error, f"the {self.format.name} format")

    def close(self) -> None:
        self.close_reader()
        for feed in self.feeds:
            feed.source.close()

    def _read(self, feed: Feed, follow: bool) -> Work:
        for event in feed.source.read(follow=follow):
            if isinstance(event, Records):
                self._dispatcher.dispatch(*event)
            elif isinstance(event, Version) and event.data is None:
                self._reader.removed()
            elif isinstance(event, Version | Transaction):
                self.context.problems.pop(self.context.file, None)
                feed.rejection = yield from self._guarded(feed, self._take_version(event))
            elif isinstance(event, Rotation):
                self._rotate(feed, event)
            elif isinstance(event, Gap):
                self._doubt(feed, event)
            yield None

    def _take_version(self, event: Version | Transaction) -> Work:
        if isinstance(event, Transaction):
            yield from self._reader.poll(event.database)
        elif event.data is not None:
            lines = event.data.rstrip().count(b"\n") + 1
            self.context.store.count_lines(self.context.file, lines)
            yield from self._reader.version(event.data)

    def _rotate(self, feed: Feed, rotation: Rotation) -> None:
        assert isinstance(feed.source, FileSource) and feed.source.appended
        appended = feed.source.appended
        if rotation in (Rotation.OVERWRITTEN, Rotation.REWRITTEN) or (
            rotation is Rotation.REPLACED and self._opens_run(appended)
        ):
            raise NewRun(appended, rotation)
        ref, timelines = self.context.keep(None), self.context.timelines
        for timeline in timelines:
            timeline.history.add_marker(ref, rotation.value)
        if rotation is Rotation.ROTATED:
            feed.rotations.append({each: each.last_step for each in timelines})

    def _opens_run(self, appended: AppendedFile) -> bool:
        samples = growing_samples(appended.file, named=True)
        sample = next(each for each in samples if each.records or each.complete)
        return not sample.records or self.format.opens_run(sample.records[0])

    def _doubt(self, feed: Feed, gap: Gap) -> None:
        verb = "are" if gap.rotations_ago else "is"
        self.context.report(None, f"{gap.cause}, and {verb} not shown")
        for timeline in self.context.timelines:
            if gap.rotations_ago:
                marker = feed.rotations[-gap.rotations_ago].get(timeline, 0)
                timeline.history.doubt_steps_after(marker, gap.cause)
            else:
                timeline.history.doubt_next_step(gap.cause)

    def _finish(self) -> Work:
        yield from self._reader.caught_up()
        for thread in list(self.context.threads.values()):
            yield from thread.settle()
        self.context.drop_listed()
        if self.origin is not None:
            self._give_origin(self.origin)

    def _give_origin(self, origin: Origin) -> None:
        threads = self.context.threads.values()
        was_cut_below = any(
            each.parent and each.origin and each.origin.brief() == origin.brief()
            for each in threads
        )
        for thread in threads:
            if thread.parent is None and (not thread.origin or thread.origin.step is None):
                # A fork of a subgraph also copies the thread around it, which has its own origin.
                around = Origin(origin.thread.partition("~")[0], None, path=origin.path)
                thread.origin = around if was_cut_below else origin

    def _guarded(self, feed: Feed, work: Work) -> Sliced[Problem | None]:
        """Do the work, and return what stopped it, if anything did."""
        name = feed.source.name
        try:
            yield from work
        except NewRun:
            raise
        except UnreadableLine as error:
            return Problem(name, error.line, error.cause)
        except SourceError as error:
            if isinstance(error, DatabaseLocked):
                feed.source.read_again()
            return Problem(name, None, str(error))
        except Exception as error:
            return Problem(name, None, explain_fault(error, self.format.name))
        return None


def spans_of(format: Format) -> SpansFiles:
    return format if isinstance(format, SpansFiles) else SpansFiles()
