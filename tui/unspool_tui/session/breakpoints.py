"""One thread's breakpoints, and the live agent that they can stop."""

from collections.abc import Iterator
from pathlib import Path

from unspool.analysis.blame import neighbour
from unspool.analysis.query import parse_query
from unspool.analysis.search import Search
from unspool.errors import QueryError
from unspool.recording.control import DebuggerLink
from unspool_tui.session.cursor import Cursor


class Breakpoints:
    """Searches a thread for its breakpoints, and pauses the live agent at a hit."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self.searches: dict[str, Search] = {}
        # Hits up to here are history, and stop nothing that is live. None while first reading.
        self.checked_to: int | None = None
        timeline = cursor.timeline
        self.link = DebuggerLink(Path(timeline.file), timeline.source_id)
        # The agent has been paused for a hit that it has not been told of yet.
        self._must_pause = False

    @property
    def complete(self) -> bool:
        return all(search.complete for search in self.searches.values())

    @property
    def searched_to(self) -> int:
        return min((each.done for each in self.searches.values()), default=self._cursor.last)

    def sync(self) -> None:
        """Match the searches to the enabled breakpoints of the thread's pins."""
        earlier, self.searches = self.searches, {}
        for query, enabled in self._cursor.pins.breakpoints:
            try:
                if enabled:
                    search = earlier.get(query) or Search(self._cursor.history, parse_query(query))
                    self.searches[query] = search
            except QueryError:
                continue  # Stored by a later version, with a term that this one lacks.

    def update(self) -> Iterator[None]:
        for search in list(self.searches.values()):
            yield from search.update()

    def hit(self, step: int, direction: int) -> tuple[int, str] | None:
        """The nearest hit found so far beyond `step`, with its query."""
        hits = [
            (found, query)
            for query, search in self.searches.items()
            if (found := neighbour(search.hits, step, direction)) is not None
        ]
        return (min if direction > 0 else max)(hits) if hits else None

    def new_hit(self) -> tuple[int, str] | None:
        """The first hit among the steps that arrived since the last call."""
        if self.checked_to is None:
            return None
        hit, reached = self.hit(self.checked_to, 1), self.searched_to
        self.checked_to = reached if self.complete else max(self.checked_to, reached)
        if hit is None or hit[0] > reached:
            return None
        self._must_pause = True
        return hit

    def update_agent(self, offset: int | None) -> None:
        """Tell the live agent how far its log has been checked. `offset` is None while reading."""
        link = self.link
        link.refresh()
        if link.in_control and offset is not None and self.complete:
            link.report_seen(offset, armed=bool(self.searches), pause=self._must_pause)
        if offset is not None and self.complete:
            self._must_pause = False
