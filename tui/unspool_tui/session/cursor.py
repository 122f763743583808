"""The user's place in one thread. One cursor drives every pane."""

import os
from collections.abc import Sequence, Sized
from itertools import islice

from unspool.analysis.blame import ChangeList
from unspool.analysis.findings import Finding, call_findings
from unspool.analysis.search import Search
from unspool.analysis.summaries import SummaryRefiner
from unspool.replay.doc import Snapshot
from unspool.replay.step import Step, find_again, read_step
from unspool.replay.timeline import Timeline
from unspool.sources.url import is_database_url
from unspool.storage.pins import Mark, Pins
from unspool.values.cache import LruCache
from unspool.values.diff import Change, diff
from unspool.values.preview import counted
from unspool.values.times import to_unix
from unspool_tui.session.rows import Level, Rows

MOST_CHANGES = 2000
_STEPS_CACHED = 512
_CHANGE_LISTS_KEPT = 256
_STEPS_SEARCHED_FOR_A_TIME = 12


def changes_counted(changes: Sized, noun: str = "change") -> str:
    """The number of changes in words, which say so if the list was cut at MOST_CHANGES."""
    return "at least " * (len(changes) >= MOST_CHANGES) + counted(len(changes), noun)


class Cursor:
    """The current step of one thread, with its search, filter and pins."""

    def __init__(self, timeline: Timeline, level: Level = "tools") -> None:
        self.timeline = timeline
        self.history = history = timeline.history_so_far
        self.rows = Rows(history, level)
        self.step = self.rows.last_shown
        self.following = True
        # The last step that there was when the user last saw the end.
        self.seen_to = history.last
        # Its file was overwritten, and the user has been taken to the new run.
        self.succeeded = timeline.retired
        self.pinned_base: int | None = None
        self.search: Search | None = None
        self.filter: Search | None = None
        file = timeline.file
        has_name = is_database_url(file) or (file != "-" and os.path.isfile(file))
        self.pins = Pins(file if has_name else None, timeline.source_id)
        self.marks: dict[int, Mark] = {}
        self.findings: dict[int, Finding] = {}
        self._ref = history.refs[self.step]
        self._revision = history.revision
        self._steps = LruCache[int, Step](_STEPS_CACHED)
        self._refiner = SummaryRefiner(history)
        self._changes: dict[tuple[int, int], list[Change]] = {}
        self._change_lists = LruCache[tuple[str, ...], ChangeList](_CHANGE_LISTS_KEPT)
        self._findings_for: tuple[object, ...] = ()

    @property
    def last(self) -> int:
        return self.history.last

    @property
    def unseen(self) -> int:
        return max(0, self.last - self.seen_to)

    @property
    def position(self) -> tuple[object, ...]:
        """A key that differs whenever the frame under the cursor may."""
        return self.timeline, self.history.revision, self.step

    def move(self, step: int) -> None:
        self.step = max(0, min(step, self.last))
        self._ref = self.history.refs[self.step]
        self.following = self.following and self.is_at_end
        self.seen_to = self.last if self.is_at_end else max(self.seen_to, self.step)

    @property
    def is_at_end(self) -> bool:
        """Whether only hidden steps come after this one."""
        return self.step >= self.rows.last_shown

    def follow_to(self, step: int) -> None:
        """Ride on to `step`, but not into the hidden steps at the end."""
        self.move(max(min(self.step, step), min(step, self.rows.last_shown)))
        self.following = True

    def keep_place(self) -> None:
        """Stay on the same record if the history has been revised."""
        history = self.history
        if self._revision == history.revision:
            return
        self._revision = history.revision
        self._steps.clear()
        self._changes.clear()
        following = self.following
        moved = self.step > self.last or history.refs[self.step] != self._ref
        found = moved and self._ref in history.refs
        self.move(history.refs.index(self._ref) if found else self.step)
        self.following, self.seen_to = following, min(self.seen_to, self.last)
        if self.pinned_base is not None and self.pinned_base > self.last:
            self.pinned_base = None
        self.place_marks()

    def snapshot(self) -> Snapshot:
        return self.history.snapshot_at(self.step)

    def read(self, number: int) -> Step:
        if (known := self._steps.get(number)) is not None:
            return known
        step = read_step(self.history, number, self.timeline.start_summary)
        return self._steps.put(number, self._refiner.refine(step))

    def seconds_since_previous(self, number: int) -> float | None:
        origin = self.timeline.origin
        is_after_cut = origin is not None and origin.step == number - 1
        return None if is_after_cut else self._gap_before(number)

    def wait_after(self, cut: int) -> float:
        """The time that a fork's origin lay untouched, which is no part of the run."""
        steps = range(cut + 1, min(self.step, cut + _STEPS_SEARCHED_FOR_A_TIME) + 1)
        timed = next((step for step in steps if self.read(step).time), None)
        return (timed and self._gap_before(timed)) or 0.0

    def _gap_before(self, number: int) -> float | None:
        now = to_unix(self.read(number).time)
        for earlier in range(number - 1, max(0, number - _STEPS_SEARCHED_FOR_A_TIME), -1):
            if now is not None and (then := to_unix(self.read(earlier).time)) is not None:
                return now - then
        return None

    def changes(self, base: int | None = None) -> list[Change]:
        """How the state differs from `base`, by default the step before; at most MOST_CHANGES."""
        key = (max(0, self.step - 1) if base is None else base, self.step)
        if key not in self._changes:
            before, after = (self.history.snapshot_at(step).state.value for step in key)
            self._changes = dict(list(self._changes.items())[-1:])
            self._changes[key] = list(islice(diff(before, after), MOST_CHANGES))
        return self._changes[key]

    def change_list(self, path: Sequence[str]) -> ChangeList:
        key = tuple(path)
        known = self._change_lists.get(key)
        return (
            self._change_lists.put(key, ChangeList(self.history, key)) if known is None else known
        )

    def place_marks(self) -> None:
        """Find each mark's record. A mark whose record is gone is kept, but not drawn."""
        self.pins.adopt(self.timeline.metadata)
        found = ((find_again(self.history, *mark[:2]), mark) for mark in self.pins.marks)
        self.marks = {step: mark for step, mark in found if step is not None}

    def update_findings(self, *, running: bool) -> bool:
        index = self.history.index
        key = (self.history.revision, len(index.calls), len(index.answers), running)
        if key == self._findings_for:
            return False
        self._findings_for = key
        self.findings = {each.step: each for each in call_findings(self.history, running=running)}
        return True
