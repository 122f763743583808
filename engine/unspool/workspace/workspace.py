"""The one object through which the rest of unspool opens, reads and follows logs."""

import gc
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from unspool.errors import SourceError
from unspool.model.origin import Origin
from unspool.model.problem import Problem
from unspool.replay.timeline import Timeline
from unspool.slices import collector_paused
from unspool.sources.source import Location, PipeSource, Signature, is_pipe
from unspool.sources.store import RecordStore
from unspool.sources.url import DatabaseUrl
from unspool.storage.folders import real
from unspool.workspace.catalog import Catalog
from unspool.workspace.detection import NotALog
from unspool.workspace.discovery import Discovery
from unspool.workspace.registry import format_named, load_plug_ins_if_any
from unspool.workspace.scheduler import Scheduler

if TYPE_CHECKING:
    from unspool.storage.prices import Prices
    from unspool.workspace.feed import Group
    from unspool.workspace.follower import Follower
    from unspool.workspace.server import ServerFeed

POLL_SECONDS = 0.25
_VISITS_BETWEEN_COLLECTIONS = 250


class Workspace:
    """The open sources, and the threads found in them. Nothing is read until `work` or `run`.

    With `follow`, call `look` now and then to take up changes. `wake` is called from other threads
    when there is reason to; a caller with no loop of its own can `wait` instead. One that
    gives `wake` is never kept waiting for a server. Without `lists_threads`, a large database
    shows no thread until `seek`, `list_databases` or `read_databases` is called.
    """

    def __init__(
        self,
        format_name: str | None = None,
        *,
        follow: bool = False,
        wake: Callable[[], None] | None = None,
        standard_input: int = 0,
        lists_threads: bool = True,
    ) -> None:
        load_plug_ins_if_any()
        self.catalog = Catalog()
        self._woken = threading.Event()
        self._standard_input = standard_input
        self._may_block = wake is None or not follow
        self._wake = wake = (wake or self._woken.set) if follow else None
        # By name, the databases that were opened by their URLs.
        self._servers: dict[str, ServerFeed] = {}
        self._servers_without_forks: list[ServerFeed] = []
        self._forced = forced = None if format_name is None else format_named(format_name)
        self._scheduler = Scheduler(self.catalog, forced, follow=follow)
        self._scheduler.lists_threads = lists_threads
        self._discovery = Discovery(self._scheduler, forced, wake)
        self._follower: Follower | None = None
        if wake is not None:
            from unspool.workspace import follower  # The file watcher is slow to import.

            self._follower = follower.Follower(self._discovery, self._scheduler, wake, POLL_SECONDS)

    # Opening

    def add(
        self, path: Location, *, origin: Origin | None = None, thread: str | None = None
    ) -> None:
        """Open a file, folder, pipe or database; with `origin`, a fork that was made there.

        `thread` is the one that the caller will choose, which a database may have to be asked for.
        """
        if thread is not None:
            self._scheduler.seek(thread)
        if isinstance(path, DatabaseUrl):
            self._add_server(path, thread)
        elif origin is None and is_pipe(path):
            self._discovery.add_pipe(path, self._standard_input)
        else:
            self._discovery.add_root(path, named=origin is None, origin=origin)

    def _add_server(self, url: DatabaseUrl, thread: str | None) -> None:
        from unspool.workspace.server import ServerFeed

        if url not in self._servers:
            store = RecordStore(self._scheduler.space)
            self._servers[str(url)] = added = ServerFeed(
                url, self._forced, store, self.catalog, self._wake, may_block=self._may_block
            )
            self._servers_without_forks.append(added)
        server = self._servers[url]
        if thread is not None:
            server.find(thread)
        if not self._may_block or (self._wake and thread is None):
            server.list_threads(only_recent=True)

    def ignore(self, path: Path) -> None:
        """Never open this file, as when it is the one being written."""
        self._discovery.ignored.add(real(path))

    def reopen(self, path: Path) -> list[Timeline]:
        """Read a file and those that belong with it afresh. Returns the threads so retired."""
        return self._scheduler.reopen(str(path))

    def close(self) -> None:
        if self._follower:
            self._follower.close()
        for server in self._servers.values():
            server.close()
        self._discovery.stop()
        self._scheduler.close()

    # Reading

    @property
    def busy(self) -> bool:
        """Whether there is work that needs no waiting."""
        on_servers = any(each.busy for each in self._servers.values())
        return self._discovery.busy or self._scheduler.busy or on_servers

    @property
    def waiting(self) -> bool:
        """Whether a server has yet to send a thread, or a list of them, that was asked for."""
        return any(each.waiting for each in self._servers.values())

    @property
    def scanning(self) -> bool:
        """Whether files are still being found."""
        return self._discovery.busy

    @property
    def changes(self) -> int:
        """Goes up whenever reading has ended with new steps or problems."""
        return self._scheduler.changes + sum(each.changes for each in self._servers.values())

    def work(self) -> bool:
        """Do a few milliseconds of work, or of waiting. Returns whether there was any."""
        # Scans go first, so that a reader starts with all the files of its group.
        for part in (self._discovery, self._scheduler):
            if part.busy:
                part.work()
                return True
        active = [each for each in self._servers.values() if each.busy or each.waiting]
        if active:
            max(active, key=lambda each: each.busy).work()
            self._add_forks_of_servers()
        return bool(active)

    def _add_forks_of_servers(self) -> None:
        """Only once a server has answered: its forks must not hide that it cannot be opened."""
        for server in [each for each in self._servers_without_forks if each.has_threads]:
            self._servers_without_forks.remove(server)
            try:
                forks = self._discovery.add_forks_of_database(server.name)
            except SourceError as error:
                server.report(f"its forks cannot be listed: {error}")
                continue
            for origin in filter(None, (fork.origin for fork in forks)):
                server.find(origin.thread, read=False)

    def run(self, *, everything: bool = False) -> None:
        """Do all the work there is; with `everything`, also read the threads only listed."""
        if everything:
            self._scheduler.start_reading_all()
            self._scheduler.finish_databases()
        with collector_paused():
            while self.work():
                pass
        if everything:
            self.read_servers()

    def start_reading_servers(self) -> None:
        """From now on, `work` reads each thread that a server has listed so far."""
        for server in self._servers.values():
            server.start_reading_all()

    def read_servers(self) -> list[Timeline]:
        """Read each thread that a server has listed, and wait. Returns them."""
        self.start_reading_servers()
        for server in self._servers.values():
            server.finish()
        return self.threads_on_servers()

    def threads_on_servers(self) -> list[Timeline]:
        return [each for each in self.catalog.threads() if each.file in self._servers]

    def visit(
        self, prices: "Prices", *, only_to_summarise: bool = False
    ) -> Iterator[Timeline | None]:
        """Each thread of the files, once it has been read; None is a moment to pause.

        A file that was only listed is read for its visit, summarised, and put away again, so that
        a large folder takes little memory. With `only_to_summarise`, one whose summaries are in
        the cache is not read, and its threads are not given.
        """
        from unspool.workspace.summaries import SummaryCache, summary_of

        scheduler, cache = self._scheduler, SummaryCache(prices)
        for number, group in enumerate(sorted(scheduler.groups.values(), key=self._age), 1):
            if only_to_summarise and self._follower and group.context.is_partly_read:
                continue  # Following a large database is cheap only while it is not read whole.
            is_known = group.is_unread and group.earlier_problems is not None
            if (
                only_to_summarise
                and group.is_unread
                and (is_known or (yield from cache.recall(group)))
            ):
                continue
            was_unread = group.is_unread
            yield from (None for _ in scheduler.read_for_a_moment(group))
            # Branches are found in another order where reading has gone on from an index.
            for timeline in sorted(group.timelines, key=_id_if_a_branch):
                summary_of(timeline, prices)
                yield timeline
            if was_unread:
                problems = [
                    *group.problems(),
                    *(it for each in group.timelines for it in each.damage()),
                ]
                if not is_known:
                    cache.keep(group, problems)
                scheduler.put_away(group, problems)
                if number % _VISITS_BETWEEN_COLLECTIONS == 0:
                    gc.collect()  # A reader has cycles, and the commands seldom collect.
        cache.close()

    def _age(self, group: "Group") -> int:
        signature = self._discovery.signatures.get(group.feeds[0].source.path)
        return -signature.modified_ns if signature else 0

    def find(self, thread: str) -> None:
        """Ask each server for the thread with this id or prefix, and wait. Raises `SourceError`."""
        for server in self._servers.values():
            server.find(thread)
            server.finish()

    def seek(self, thread: str) -> None:
        """Read the thread with this id from each large SQLite file. Raises `SourceError`."""
        self._scheduler.seek(thread)
        self._scheduler.finish_databases()

    def list_databases(self) -> None:
        """Have each large SQLite file list its threads. Raises `SourceError`."""
        self._scheduler.start_listing()
        self._scheduler.finish_databases()

    def start_reading_databases(self) -> None:
        """From now on, `work` reads every thread of each large SQLite file."""
        self._scheduler.start_reading_databases()

    def read_databases(self) -> None:
        """The same, and wait for it. Raises `SourceError`."""
        self.start_reading_databases()
        self._scheduler.finish_databases()

    def list_threads(self, *, only_recent: bool) -> None:
        """Have each server list its threads, and wait. Raises `SourceError`."""
        for server in self._servers.values():
            server.list_threads(only_recent=only_recent)
            server.finish()

    @property
    def has_unlisted_threads(self) -> bool:
        """Whether a server has older threads than those that were listed."""
        return any(each.has_unlisted for each in self._servers.values())

    def prioritise(self, timeline: Timeline) -> None:
        """Read this thread ahead of the others."""
        self._servers.get(timeline.file, self._scheduler).prioritise(timeline)
        if timeline.origin and not self.catalog.origin_of(timeline):
            self._scheduler.seek(timeline.origin.thread)  # It may be a branch of a listed thread.

    def is_behind_on(self, timeline: Timeline) -> bool:
        return self._servers.get(timeline.file, self._scheduler).is_behind_on(timeline)

    def is_on_its_way(self, timeline: Timeline) -> bool:
        """Whether the thread looks empty or short only because its server has yet to send it."""
        server = self._servers.get(timeline.file)
        return server is not None and server.is_yet_to_read(timeline)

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
        for group in self._scheduler.groups.values():
            yield from group.problems()
        for server in self._servers.values():
            yield from server.problems()

    def why_nothing_opened(self, path: Location) -> str | None:
        """Why a path that the user named gave no thread; None if it gave one, or still may."""
        if isinstance(path, DatabaseUrl):
            return self._servers[path].why_no_thread()
        if path in self._discovery.refusals and not path.is_dir():
            return str(self._discovery.refusals[path])
        feeds = self._scheduler.feeds.values()
        groups = [group for group, feed in feeds if feed.source.path.is_relative_to(path)]
        if any(group.timelines or group.context.is_partly_read for group in groups) or self.busy:
            return None
        if path.is_dir():
            causes = [f" ({problem})" for problem in self.problems()[:1]]
            return "the folder holds no logs" + "".join(causes)
        for group in groups:
            for problem in group.problems():
                line = f"line {problem.line}: " if problem.line else ""
                return f"{line}{problem.message}"
            return f"it is in the {group.format.name} format, but has no thread in it"
        return None

    def may_become_a_log(self, path: Location) -> bool:
        """For a path that gave no thread: whether it is worth waiting for more to be written."""
        if isinstance(path, DatabaseUrl):
            return not self._servers[path].is_hopeless
        if (refusal := self._discovery.refusals.get(path)) is not None:
            return isinstance(refusal, NotALog) and not refusal.hopeless
        _, feed = self._scheduler.feeds.get(str(path), (None, None))
        return feed is None or not (feed.failure or feed.rejection)

    # Following

    def look(self, watched: Timeline | None = None, *, thorough: bool = False) -> None:
        """Queue work for whatever has changed. `watched` is polled even in a huge folder."""
        if self._follower:
            self._follower.look(watched, thorough=thorough)
            for server in self._servers.values():
                server.look(thorough=thorough)

    def wait(self) -> None:
        """Block until it is time to `look` again."""
        self._woken.wait(POLL_SECONDS)
        self._woken.clear()

    def is_live(self, timeline: Timeline) -> bool:
        """Whether the thread's pipe is open, or its file was seen to grow a moment ago."""
        if server := self._servers.get(timeline.file):
            return server.is_live(timeline)
        source = self._scheduler.source_named(timeline.file)
        if self._follower is None or source is None or timeline.retired:
            return False
        if isinstance(source, PipeSource):
            return source.has_writer()
        return not self.is_gone(timeline) and self._follower.grew_lately(timeline, source)

    def is_gone(self, timeline: Timeline) -> bool:
        """Whether the thread's file has been deleted, or renamed with no successor."""
        return self._discovery.signatures.get(Path(timeline.file), True) is None

    def connection_notice(self, timeline: Timeline | None) -> str | None:
        """What keeps a thread's server, or with None any server, from being up to date."""
        servers = (
            each for each in self._servers.values() if not timeline or each.name == timeline.file
        )
        return next(filter(None, (each.notice(timeline) for each in servers)), None)

    @property
    def has_open_pipe(self) -> bool:
        pipes = (each for each in self._scheduler.sources() if isinstance(each, PipeSource))
        return bool(self._discovery.waiting_pipes) or any(each.has_writer() for each in pipes)

    @property
    def has_ended(self) -> bool:
        """Whether nothing more can ever arrive: only pipes were opened, and they have ended."""
        return not (self._discovery.roots or self._servers or self.has_open_pipe)


def _id_if_a_branch(timeline: Timeline) -> str:
    return timeline.id if timeline.origin and timeline.origin.kind == "branch" else ""
