"""The files that one reader takes together."""

from pathlib import Path

from unspool.adapter.format import Format, SpansFiles
from unspool.adapter.reader import Work
from unspool.errors import SourceError, UnreadableLine
from unspool.model.origin import Origin
from unspool.model.problem import Problem
from unspool.opening.catalog import Catalog
from unspool.opening.context import ReadingContext
from unspool.opening.delivery import TORN, Delivery
from unspool.opening.feeds import DatabaseFeed, Feed, FileFeed, NewRun, WholeFileFeed
from unspool.replay.faults import explain_fault
from unspool.replay.timeline import Timeline
from unspool.sources.store import RecordStore


class Group:
    def __init__(self, format: Format, store: RecordStore, catalog: Catalog) -> None:
        self.format = format
        self.context = ReadingContext(format, store, catalog)
        self.delivery = Delivery(format, self.context)
        self.feeds: dict[Path, Feed] = {}
        # Only listed so far: nobody has needed its steps.
        self.dormant = False
        # For a fork whose format has no place for its origin.
        self.origin: Origin | None = None
        self._last_seen: object = None

    @property
    def timelines(self) -> list[Timeline]:
        return [*self.context.timelines, *self.context.listed.values()]

    def enter(self, feed: Feed) -> None:
        self.context.file, self.context.rank = str(feed.path), feed.place

    def read(self, *, follow: bool) -> Work:
        while stale := [feed for feed in self.feeds.values() if feed.stale]:
            if any(isinstance(feed, FileFeed) and feed.source is None for feed in stale):
                # A new file may continue another, whose last records have not been noticed yet.
                stale = [
                    each for each in self.feeds.values() if each.stale or isinstance(each, FileFeed)
                ]
            for feed in sorted(stale, key=lambda each: spans_of(self.format).order(each.path)):
                feed.stale = False
                # Each version of a file or database is a fresh chance; a stream cannot skip ahead.
                if feed.failure is None or isinstance(feed, WholeFileFeed | DatabaseFeed):
                    feed.failure = None
                    self.enter(feed)
                    yield from _guarded(self.format, feed, feed.read(self.delivery, follow=follow))
            yield from _guarded(self.format, stale[-1], self._finish())

    def _finish(self) -> Work:
        yield from self.delivery.reader.caught_up()
        for thread in list(self.context.threads.values()):
            yield from thread.settle()
        self.context.drop_listed()
        if self.origin is None:
            return
        threads = self.context.threads.values()
        was_cut_below = any(
            each.parent and each.origin and each.origin.brief() == self.origin.brief()
            for each in threads
        )
        for timeline in threads:
            if timeline.parent is None and (not timeline.origin or timeline.origin.step is None):
                # A fork of a subgraph also copies the thread around it, which has its own origin.
                around = Origin(self.origin.thread.partition("~")[0], None, path=self.origin.path)
                timeline.origin = around if was_cut_below else self.origin

    def take_news(self) -> bool:
        """Whether anything has been read since the last call. Most polls find nothing."""
        histories = [each.history_so_far for each in self.timelines]
        feeds = [(each.bytes_read, each.failure) for each in self.feeds.values()]
        reported = sum(map(len, self.context.problems.values()))
        seen = (
            sum(each.last + each.revision for each in histories),
            len(histories),
            feeds,
            reported,
        )
        news, self._last_seen = seen != self._last_seen, seen
        return news

    def problems(self) -> list[Problem]:
        found = [problem for listed in self.context.problems.values() for problem in listed]
        for feed in self.feeds.values():
            if feed.failure is not None:
                found.append(feed.failure)
            if feed.unfinished_line is not None:
                found.append(Problem(str(feed.path), feed.unfinished_line, TORN, "warning"))
        return found

    def close(self) -> None:
        self.delivery.reader.close()
        for feed in self.feeds.values():
            feed.close()


def spans_of(format: Format) -> SpansFiles:
    return format if isinstance(format, SpansFiles) else SpansFiles()


def _guarded(format: Format, feed: Feed, work: Work) -> Work:
    """One unreadable file must not stop the others."""
    try:
        yield from work
    except UnreadableLine as error:
        feed.failure = Problem(str(feed.path), error.line, error.cause)
    except SourceError as error:
        feed.failure = Problem(str(feed.path), None, str(error))
    except NewRun:
        raise
    except Exception as error:
        feed.failure = Problem(str(feed.path), None, explain_fault(error, format.name))
