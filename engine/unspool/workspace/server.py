"""Reading a database server: its threads are listed, and only those that are opened are read."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from unspool.adapter.format import Format
from unspool.adapter.reader import Listing
from unspool.adapter.servers import OnServers
from unspool.errors import SourceError, ThreadChoiceError
from unspool.model.problem import Problem
from unspool.replay.faults import explain_fault
from unspool.replay.timeline import Timeline
from unspool.slices import Sliced, Work, advance, collector_paused
from unspool.sources.postgres import CannotConnect, Job, Postgres, Transaction
from unspool.sources.store import RecordStore
from unspool.sources.url import DatabaseUrl
from unspool.workspace.catalog import Catalog, Place
from unspool.workspace.context import ReadingContext
from unspool.workspace.registry import all_formats

T = TypeVar("T")
RECENT_THREADS = 200
_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.2, 5.0
# Listing scans a whole table, so it is done rarely.
_LISTING_SECONDS, _LONGEST_LISTING_SECONDS = 3.0, 600.0
# Within those bounds, the pause after a poll or a listing is this many times what it took.
_POLL_SPACING, _LISTING_SPACING = 5, 100
_LONGEST_RETRY_SECONDS = 5.0
# Failed logins may lock an account.
_DENIED_RETRY_SECONDS = 60.0
_SLOW_SECONDS = 2.0
_LIVE_SECONDS = 10
_SECONDS_PER_WAIT = 0.002


class ServerFeed:
    """One database, its reader, and what is to be asked of the server next.

    Requests are noted, and served in rounds. A round waits for the worker thread between its
    slices, and is not `busy` meanwhile. With `wake`, the database is followed, and what a failed
    round left undone is tried again. With `may_block`, using a listed thread waits for its steps.
    """

    def __init__(
        self,
        url: DatabaseUrl,
        forced: Format | None,
        store: RecordStore,
        catalog: Catalog,
        wake: Callable[[], None] | None,
        *,
        may_block: bool,
    ) -> None:
        format = forced or next(each for each in all_formats() if isinstance(each, OnServers))
        if not isinstance(format, OnServers):
            raise SourceError(f"{url}: the {format.name} format is not read from a server")
        self.name = str(url)
        # Counts the times that a round has ended with something new.
        self.changes = 0
        # Why the last round ended early.
        self.failure: SourceError | None = None
        # None until the server has answered.
        self.has_threads: bool | None = None
        # The last listing left older threads out.
        self.has_unlisted = False
        self._format = format
        self._catalog = catalog
        self._wake = wake
        self._may_block = may_block
        self._database = Postgres(url)
        self._context = context = ReadingContext(format, store, catalog, self)
        context.file, context.rank = self.name, Place(0, self.name)
        self._reader = context.reader = format.server_reader(context)
        self._round: Work | None = None
        self._job: Job[Any] | None = None
        # Requests: to check the tables, look up names (each with whether to read it), list, read.
        self._must_check = True
        self._names: dict[str, bool] = {}
        self._must_list = self._must_poll = self._must_finish = False
        self._wanted: dict[str, Timeline] = {}
        # How many threads a listing takes, with None for all; and how many the last one took.
        self._limit: int | None = 0
        self._listed_up_to: int | None = 0
        self._names_not_found: dict[str, bool] = {}
        self._opened: list[str] = []
        self._is_taking = False
        self._grew_at: dict[Timeline, float] = {}
        # No round starts while it is paused after a failure.
        self._is_paused = False
        self._retry_seconds = self._retry_at = self._poll_at = self._list_at = 0.0

    # Requests

    def find(self, name: str, *, read: bool = True) -> None:
        """List the thread with this id or prefix, however old it is."""
        if name not in self._context.threads and name not in self._context.listed:
            self._names[name] = read or self._names.get(name, False)

    def list_threads(self, *, only_recent: bool) -> None:
        limit = None if self._may_block and not only_recent else RECENT_THREADS
        if self._listed_up_to is not None and (limit is None or limit > self._listed_up_to):
            self._limit, self._must_list = limit, True

    def prioritise(self, timeline: Timeline) -> None:
        if self._context.listed.get(timeline.source_id) is timeline:
            self._wanted[timeline.source_id] = timeline
            # Where nothing follows, a thread that fails to load must not pass for an empty one.
            timeline.is_unread = self._wake is None

    def start_reading_all(self) -> None:
        for timeline in self._context.listed.values():
            self.prioritise(timeline)

    def look(self, *, thorough: bool) -> None:
        """Ask for what is new, if it is time to. With `thorough`, ask now, and `waiting` is set."""
        now = time.monotonic()
        self._database.abandon_if_silent()
        self._is_paused &= now < self._retry_at
        if self._round is None or thorough:
            self._must_poll |= bool(self._opened) and (thorough or now >= self._poll_at)
            self._must_finish |= thorough and self._must_poll and self.failure is None
            if self.has_threads is not None and now >= self._list_at:
                self._must_list |= self._limit != 0
                self._names |= self._names_not_found

    # The host of its timelines

    def load(self, timeline: Timeline) -> None:
        self.prioritise(timeline)
        self.finish()
        if self._wake is None and timeline not in self._catalog:
            raise SourceError(f"{self.name}: the thread '{timeline.id}' has been deleted")

    def relatives(self, timeline: Timeline) -> Iterator[Timeline]:
        return self._catalog.relatives(timeline)

    # Working

    @property
    def busy(self) -> bool:
        """Whether there is work that needs no waiting."""
        if self._round is not None:
            return self._job is None or self._job.done.is_set()
        return not self._is_paused and (self._is_awaited or self._must_list or self._must_poll)

    @property
    def waiting(self) -> bool:
        """Whether the server has yet to send something that was asked for. Polls do not count."""
        return self._job is not None and self._is_awaited

    @property
    def _is_awaited(self) -> bool:
        is_first_listing = self._must_list and self._limit != self._listed_up_to
        has_no_thread = not (self._context.threads or self._context.listed)
        names = self._names.keys() - self._names_not_found.keys()
        return bool(self._must_check or names or self._wanted or self._must_finish) or (
            is_first_listing and (self._may_block or has_no_thread)
        )

    def work(self) -> None:
        if self._job is not None and not self._job.done.wait(_SECONDS_PER_WAIT):
            self._database.abandon_if_silent()
            return
        self._round = self._round or self._guarded(self._serve())
        if not advance(self._round):
            self._round = None

    def finish(self) -> None:
        """Wait for all that has been asked for. Raises if that fails, unless it is followed."""
        self._is_paused &= self._wake is not None
        with collector_paused():
            while self._may_block and (self.busy or self.waiting):
                self.work()
        if self.failure and self._wake is None:
            # The caller is told, so no later call need fail for the sake of this one's requests.
            failure, self.failure, self._is_paused = self.failure, None, False
            self._names, self._wanted, self._must_list = {}, {}, False
            raise SourceError(f"{self.name}: {failure}")

    def close(self) -> None:
        self._round, self._is_paused, self._retry_at = None, True, float("inf")
        self._database.close()
        self._job = None

    # Its state

    def is_behind_on(self, timeline: Timeline) -> bool:
        return self._is_taking or self.is_yet_to_read(timeline)

    def is_yet_to_read(self, timeline: Timeline) -> bool:
        return timeline.source_id in self._wanted

    def is_live(self, timeline: Timeline) -> bool:
        return time.monotonic() - self._grew_at.get(timeline, float("-inf")) < _LIVE_SECONDS

    def notice(self, timeline: Timeline | None) -> str | None:
        """A few words for a status line. With no thread to show, there is room for a cause."""
        if self.failure:
            return "reconnecting" if timeline else str(self.failure)
        if self._job and time.monotonic() - self._job.started_at > _SLOW_SECONDS:
            return "waiting for the server"
        if timeline:
            return "reading" if self.is_yet_to_read(timeline) else None
        return "connecting" if self.waiting else None

    def report(self, message: str) -> None:
        self._context.report(None, message)

    @property
    def is_hopeless(self) -> bool:
        return isinstance(self.failure, CannotConnect)

    def problems(self) -> Iterator[Problem]:
        for reported in self._context.problems.values():
            yield from reported
        if self.failure:
            yield Problem(self.name, None, str(self.failure))

    def why_no_thread(self) -> str | None:
        if self.failure:
            return str(self.failure)
        if self.has_threads is False and not (self._context.threads or self._context.listed):
            return f"it has the tables of {self._format.name}, with no thread in them"
        return None

    # A round

    def _guarded(self, round: Work) -> Work:
        earlier = str(self.failure)
        try:
            yield from round
            self.failure, self._retry_seconds = None, 0.0
        except Exception as error:
            is_ours = isinstance(error, SourceError)
            text = str(error) if is_ours else explain_fault(error, self._format.name)
            self.failure = (CannotConnect if isinstance(error, CannotConnect) else SourceError)(
                text
            )
            doubled = min(max(2 * self._retry_seconds, _POLL_SECONDS), _LONGEST_RETRY_SECONDS)
            self._retry_seconds = _DENIED_RETRY_SECONDS if self.is_hopeless else doubled
            self._retry_at = time.monotonic() + self._retry_seconds
            self._is_paused = self._must_check = True
            self._is_taking = self._must_finish = False
        self.changes += str(self.failure) != earlier

    def _serve(self) -> Work:
        if self._must_check:
            self.has_threads = yield from self._ask(self._reader.check)
            self._must_check = False
        for name in list(self._names):
            yield from self._find(name)
        if self._wanted:
            yield from self._read(list(self._wanted))
        elif self._must_poll:
            yield from self._poll()
        elif self._must_list:
            yield from self._list()

    def _ask(self, job: Callable[[Transaction], T]) -> Sliced[T]:
        self._job = started = self._database.start(job, self._wake)
        yield None  # `work` comes back only once it is done.
        self._job = None
        return started.result()

    def _find(self, name: str) -> Work:
        started = time.monotonic()
        found = yield from self._ask(partial(self._reader.find, name=name, limit=RECENT_THREADS))
        self._add(found)
        read = self._names.pop(name)
        self._names_not_found.pop(name, None)
        if read and not found:
            # It may be written later; until then, the others are what there is to choose from.
            self._names_not_found[name] = read
            self._put_off_listing(started)
            self.list_threads(only_recent=True)
        for each in found if read else ():
            if name.startswith(f"{each.id}~") and each.id in self._context.listed:
                self.prioritise(self._context.listed[each.id])
        with suppress(ThreadChoiceError):
            if read:
                self.prioritise(self._catalog.choose(name))

    def _list(self) -> Work:
        started, limit = time.monotonic(), self._limit
        try:
            found = yield from self._ask(partial(self._reader.recent, limit=limit and limit + 1))
        except SourceError:
            # A table that is too large to list must not keep its open threads from being polled.
            self._must_list = not self._opened
            raise
        finally:
            self._put_off_listing(started)
        self.has_unlisted = limit is not None and len(found) > limit
        self._add(found[:limit])
        self._must_list, self._listed_up_to = self._limit != limit, limit

    def _put_off_listing(self, started: float) -> None:
        now = time.monotonic()
        pause = min((now - started) * _LISTING_SPACING, _LONGEST_LISTING_SECONDS)
        self._list_at = now + max(_LISTING_SECONDS, pause)

    def _add(self, listings: Iterable[Listing]) -> None:
        context = self._context
        for listing in listings:
            if listing.id not in context.threads and listing.id not in context.listed:
                context.list_thread(listing)

    def _read(self, threads: list[str]) -> Work:
        if (yield from self._ask(partial(self._reader.fetch, threads=threads))):
            yield from self._take()
        for id in threads:
            self._wanted.pop(id).is_unread = False
            if deleted := self._context.listed.pop(id, None):
                self._catalog.remove(deleted)
            else:
                self._opened.append(id)

    def _poll(self) -> Work:
        started, must_finish = time.monotonic(), self._must_finish
        has_news = yield from self._ask(partial(self._reader.fetch, threads=list(self._opened)))
        now = time.monotonic()
        pause = min((now - started) * _POLL_SPACING, _LONGEST_POLL_SECONDS)
        self._poll_at = now + max(_POLL_SECONDS, pause)
        if has_news:
            steps = {each: each.history_so_far.last for each in self._context.timelines}
            yield from self._take()
            for timeline in self._context.timelines:
                if timeline.history_so_far.last != steps.get(timeline):
                    self._grew_at[timeline] = now
        self._must_poll = self._must_finish = self._must_finish and not must_finish

    def _take(self) -> Work:
        self._is_taking = True
        yield from self._reader.take()
        for thread in list(self._context.threads.values()):
            yield from thread.settle()
        self._is_taking = False
        self.changes += 1
