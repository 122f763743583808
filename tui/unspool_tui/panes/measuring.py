"""Keeping the current thread's profile up to date, for as long as a tab shows it."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from unspool.errors import UnspoolError
from unspool.replay.timeline import Timeline
from unspool.slices import Sliced, on_worker_thread
from unspool.values.cache import LruCache
from unspool_tui.session.jobs import Job
from unspool_tui.session.session import Session
from unspool_tui.wording import UNKNOWN, cost_text, short_count

if TYPE_CHECKING:
    from unspool.analysis.profile import Profile
    from unspool.replay.spending import Spent
    from unspool.storage.prices import Prices

_PROFILES_KEPT = 8
# A job ends after this long. The paint that follows starts the next, unless the tab is hidden.
_SECONDS_PER_JOB = 0.25
# The few new steps of a live log are measured within the paint, which saves a second one.
_SECONDS_WITHIN_A_PAINT = 0.002


class Measurer:
    """Nothing is measured, and no price is loaded, until `current` is first called."""

    def __init__(self, session: Session, *, only_spending: bool = False) -> None:
        self._session, self._only_spending = session, only_spending
        self._profiles: LruCache[Timeline, Profile] = LruCache(_PROFILES_KEPT)
        self._prices: Prices | None = None
        self._has_prices = False
        # Why the user's prices cannot be used. No cost is then estimated.
        self.price_error: str | None = None
        # Goes up whenever the figures may have changed.
        self.changes = 0
        # From 0 to 1, until the thread has been measured to its end once.
        self.progress: float | None = 0.0
        self._timeline: Timeline | None = None
        self._work: Sliced[None] | None = None
        self._started_for: object = None

    def current(self, timeline: Timeline) -> "Profile | None":
        """The figures so far; None if there are none that hold. It sees to it that more come."""
        workspace, history = self._session.workspace, timeline.history_so_far
        if timeline is not self._timeline:
            self._timeline, self._work, self._started_for, self.progress = timeline, None, None, 0.0
        version = (history.revision, history.last, workspace.changes, self._session.catalog.changes)
        if self._work is None and version != self._started_for:
            self._work, self._started_for = self._measure(timeline), version
            if self.progress is None:
                for _ in self._advance(_SECONDS_WITHIN_A_PAINT):
                    pass
        if self._work is not None and self not in self._session.jobs:
            self._session.jobs.start(self, Job(self._advance(_SECONDS_PER_JOB), lambda: None))
        profile = self._profiles.get(timeline)
        return profile if profile and profile.revision == history.revision else None

    def _advance(self, seconds: float) -> Iterator[None]:
        deadline = time.perf_counter() + seconds
        try:
            while self._work is not None and time.perf_counter() < deadline:
                done = next(self._work, StopIteration)
                if done is StopIteration:
                    self._work = None
                elif self.progress is not None and isinstance(done, float):
                    self.progress = done
                yield None
        finally:
            self.changes += 1

    def _measure(self, timeline: Timeline) -> Sliced[None]:
        from unspool.analysis.profile import Profile

        # A large log is read first: its steps are what the user is waiting for.
        workspace = self._session.workspace
        while workspace.is_behind_on(timeline) and workspace.progress() is not None:
            yield None
        if not self._has_prices:
            yield from on_worker_thread(self._load_prices)
        profile = self._profiles.get(timeline) or self._profiles.put(
            timeline,
            Profile(timeline, self._prices, only_spending=self._only_spending, read=self._read),
        )
        if profile.revision != profile.history.revision:
            self.progress = 0.0
        yield from profile.update()
        self.progress = None

    def _load_prices(self) -> None:
        from unspool.storage.prices import Prices

        try:
            self._prices = Prices()
        except UnspoolError as error:
            self.price_error = str(error)
        self._has_prices = True

    def _read(self, child: Timeline) -> Iterator[None]:
        workspace = self._session.workspace
        if child.is_unread:
            workspace.prioritise(child)
            while workspace.is_behind_on(child):
                yield None

    def why_no_cost(self, profile: "Profile", *, children: bool = False) -> str:
        family = (each for each, depth in profile.family() if children or not depth)
        models = {model: None for each in family for model in each.ledger.unpriced}
        if self.price_error:
            return self.price_error
        if named := ", ".join(filter(None, models)):
            return f"no price for {named}; add one to prices.json"
        return "the log names no model" if models else "the log gives too few token counts"


def tokens_of(spent: "Spent", unknown: str = UNKNOWN) -> str:
    return unknown if spent.tokens is None else "≥" * spent.partial + short_count(spent.tokens)


def estimate_of(spent: "Spent", unknown: str = UNKNOWN) -> str:
    return unknown if spent.cost is None else f"{'≥' * spent.partial}≈{cost_text(spent.cost)}"
