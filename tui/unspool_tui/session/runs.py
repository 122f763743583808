"""The runs of a folder or database, summarised and searched in the background."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from unspool.analysis.query import Query
from unspool.replay.step import read_step
from unspool.replay.timeline import Timeline
from unspool.workspace.workspace import Workspace
from unspool_tui.session.jobs import Job, Jobs

if TYPE_CHECKING:
    from unspool.storage.prices import Prices

# From this many runs on, the debugger opens on their table.
_MANY = 5
MOST_HITS = 10_000


class Hit(NamedTuple):
    timeline: Timeline
    step: int
    snippet: str
    failed: bool


class Runs:
    """A run is a thread that is listed under no other. One job at a time visits them all."""

    def __init__(self, workspace: Workspace, jobs: Jobs) -> None:
        self._workspace, self._jobs = workspace, jobs
        self._listed: list[Timeline] = []
        self._listed_for: object = None
        self.hits: list[Hit] = []
        self.threads_searched = 0

    @cached_property
    def prices(self) -> "Prices":
        from unspool.storage.prices import Prices

        return Prices()

    def listed(self) -> list[Timeline]:
        catalog = self._workspace.catalog
        if self._listed_for != (key := (catalog.changes, self._workspace.changes)):
            self._listed_for = key
            self._listed = [each for each in catalog.threads() if catalog.above(each) is None]
        return self._listed

    @property
    def are_many(self) -> bool:
        return len(self._workspace.catalog.timelines) >= _MANY and len(self.listed()) >= _MANY

    @property
    def is_working(self) -> bool:
        return self in self._jobs

    def summarise(self, in_view: Sequence[Timeline]) -> None:
        """Bring the summaries up to date, unless the runs are being visited already.

        Of a large database, only the threads `in_view` are read.
        """
        if not self.is_working:
            self._jobs.start(self, Job(self._summarise(in_view), lambda: None))

    def search(self, query: Query) -> None:
        self.stop()
        self.hits, self.threads_searched = [], 0
        self._jobs.start(self, Job(self._search(query), lambda: None))

    def stop(self) -> None:
        self._jobs.cancel(self)

    def _summarise(self, in_view: Sequence[Timeline]) -> Iterator[object]:
        workspace = self._workspace
        yield from workspace.visit(self.prices, only_to_summarise=True)
        # A server is not asked for a thread just because its row is in view.
        on_servers = set(workspace.threads_on_servers())
        for timeline in in_view:
            is_listed = timeline.is_unread and timeline in workspace.catalog
            if is_listed and timeline.summary is None and timeline not in on_servers:
                workspace.prioritise(timeline)
                while workspace.is_behind_on(timeline) and workspace.work():
                    yield None
        yield from self._summarised(workspace.catalog.threads())

    def _summarised(self, timelines: list[Timeline]) -> Iterator[Timeline]:
        """Those that have been read."""
        from unspool.workspace.summaries import summary_of

        for timeline in timelines:
            if not (timeline.is_unread or self._workspace.is_behind_on(timeline)):
                summary_of(timeline, self.prices)
                yield timeline

    def _from_servers(self) -> Iterator[Timeline | None]:
        """Each thread that a server has listed, once it has come; None is a moment to pause."""
        workspace = self._workspace
        workspace.start_reading_servers()
        for timeline in workspace.threads_on_servers():
            while workspace.is_behind_on(timeline) and workspace.work():
                yield None
        yield from self._summarised(workspace.threads_on_servers())

    def _search(self, query: Query) -> Iterator[None]:
        from unspool.analysis.runs import searches, snippet

        def counted() -> Iterator[Timeline | None]:
            for timeline in chain(self._workspace.visit(self.prices), self._from_servers()):
                self.threads_searched += timeline is not None
                yield timeline

        for found in searches(counted(), query):
            yield
            timeline, numbers = found or (None, [])
            for number in numbers:
                assert timeline is not None
                if len(self.hits) == MOST_HITS:
                    return
                if number <= timeline.last_step:
                    step = read_step(timeline.history, number)
                    self.hits.append(Hit(timeline, number, snippet(step, query), bool(step.error)))
                yield
