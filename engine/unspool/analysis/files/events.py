"""A thread's file events in order, with those of the threads that share its disk."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import Literal, NamedTuple

from unspool.model.files import FileEvent, Ran
from unspool.replay.doc import Doc
from unspool.replay.history import shared_steps
from unspool.replay.step import describe
from unspool.replay.timeline import Timeline
from unspool.slices import Sliced
from unspool.values.equality import walk
from unspool.values.times import to_unix

_STEPS_IN_A_SLICE = 40
_STEPS_SEARCHED_FOR_A_TIME = 20
# The tool of an MCP server, as in `mcp__filesystem__write_file`, whose name speaks of a change.
_CHANGING_TOOL = re.compile(
    r"(?:__|\.)(?!.*(?:__|\.))(?:\w*?[_-])?"
    r"(?:write|edit|create|replace|insert|append|update|patch|move|rename|delete|remove)(?!or)",
    re.I,
)
_NAMES_A_FILE = re.compile("path|file|source|destination", re.I)

Relation = Literal["sub-agent", "rewound", "other"]


class Placed(NamedTuple):
    """An event of step `source_step` of `source`, at the thread's own `step`."""

    step: int
    source: Timeline
    source_step: int
    # None where a record was lost, which may have changed any file.
    event: FileEvent | None
    # Why a file that it changes is not known afterwards.
    doubt: str | None = None
    # If not, it only casts that doubt.
    applies: bool = True


class _Journal:
    """One thread's own events, as far as they have been replayed."""

    def __init__(self, timeline: Timeline) -> None:
        self.timeline, self.revision = timeline, timeline.history.revision
        self.events: list[Placed] = []
        self._flags_read = 0
        self._times: dict[int, float | None] = {}

    def update(self) -> Sliced[None]:
        history = self.timeline.history
        doc, at = None, -1
        while history.revision == self.revision and self._flags_read < len(
            flags := history.index.file_events
        ):
            step = flags[self._flags_read].step
            start, snapshot = history.nearest_snapshot(max(0, step - 1))
            if doc is None or at < start:
                doc, at = Doc(snapshot), start
            if at < step - 1:
                stop, doc.file_journal = min(step - 1, at + _STEPS_IN_A_SLICE), None
                history.replay(doc, at, stop)
                at = stop
            else:
                doc.file_journal = journal = list[FileEvent]()
                history.replay(doc, at, step)
                self.events += [Placed(step, self.timeline, step, event) for event in journal]
                at, self._flags_read = step, self._flags_read + 1
            yield None

    def doubts(self) -> list[Placed]:
        return [*self._losses(), *self._outside_changes()]

    def _outside_changes(self) -> Iterator[Placed]:
        """The log does not say what such a tool did, so it counts as a command that names files."""
        for call in self.timeline.history.index.calls:
            if _CHANGING_TOOL.search(call.name[:200]):
                texts = (each for each in walk(call.arguments) if type(each[1]) is str)
                paths = [text for at, text in texts if _NAMES_A_FILE.search(str(at[-2:]))]
                command = " ".join([call.name, *(each for each in paths if "\n" not in each)])
                yield Placed(call.step, self.timeline, call.step, Ran(command))

    def _losses(self) -> list[Placed]:
        index = self.timeline.history.index
        steps = {each.step for each in index.failures if each.cause == "record"}
        steps |= {each.step for each in index.trust if each.trust == "uncertain"}
        return [Placed(step, self.timeline, step, None) for step in sorted(steps)]

    def time_of(self, step: int) -> float | None:
        """The step's time, or that of the nearest one before it that has a time."""
        history = self.timeline.history
        if step not in self._times and step <= history.last:
            steps = range(step, 0, -1)[:_STEPS_SEARCHED_FOR_A_TIME]
            times = (to_unix(describe(history, each)[1].time) for each in steps)
            self._times[step] = next((time for time in times if time is not None), None)
        return self._times.get(step)


class EventCollector:
    """Collects a thread's events. Asked again, it replays only the steps that are new."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._journals: dict[Timeline, _Journal] = {}

    def collect(self) -> Sliced[list[Placed]]:
        own = yield from self._journal(self._timeline)
        placed: list[tuple[float, Placed]] = []
        for other, relation, call_id in self._relatives():
            journal = yield from self._journal(other)
            for each in self._place(own, journal, relation, call_id):
                placed.append((journal.time_of(each.source_step) or 0, each))
                yield None
        others = [each for _, each in sorted(placed, key=lambda pair: pair[0])]
        return sorted([*others, *own.doubts(), *own.events], key=lambda each: each.step)

    def _journal(self, timeline: Timeline) -> Sliced[_Journal]:
        journal = self._journals.get(timeline)
        while True:
            if journal is None or journal.revision != timeline.history.revision:
                journal = self._journals[timeline] = _Journal(timeline)
            yield from journal.update()
            if journal.revision == timeline.history.revision:
                return journal

    def _relatives(self) -> Iterator[tuple[Timeline, Relation, str | None]]:
        """Each thread of the same session, with this thread's call that led to it, if any."""
        timeline = self._timeline
        calls = timeline.history.index.calls_by_id
        branches = _branches(timeline)
        seen = set(branches)
        yield from ((each, "rewound", None) for each in branches if each is not timeline)
        for branch in branches:
            for child in branch.children():
                call = child.parent_call
                is_own = call in calls if call else branch is timeline
                for each in _with_descendants(child, seen):
                    yield each, "sub-agent" if is_own else "rewound", call if is_own else None
        above, climbed = timeline.parent_thread(), {timeline}
        while above is not None and above not in climbed:
            climbed.add(above)
            yield from ((each, "other", None) for each in _with_descendants(above, seen))
            above = above.parent_thread()

    def _place(
        self, own: _Journal, other: _Journal, relation: Relation, call_id: str | None
    ) -> Iterator[Placed]:
        """Each of another thread's events, at the first own step that is not earlier than it."""
        history, theirs = self._timeline.history, other.timeline.history
        last = history.last
        is_branch = relation == "rewound" and theirs.store is history.store
        shared = shared_steps(history, theirs.refs) if is_branch else 0
        call = history.index.calls_by_id.get(call_id or "")
        first = min(last, 1 + (call.step if call else shared))
        answers = (each.step for each in history.index.answers if each.call_id == call_id)
        answered = max(answers, default=last)
        start, end = own.time_of(1), own.time_of(last)
        for each in sorted([*other.doubts(), *other.events], key=lambda each: each.step):
            if each.step <= shared:
                continue
            time = other.time_of(each.step)
            if time is None or end is None:
                if relation == "sub-agent":
                    doubt = "a sub-agent changed it, and the log does not say when"
                    yield each._replace(step=first, doubt=doubt)
                    yield each._replace(step=answered, doubt=doubt, applies=False)
                elif relation == "rewound" and other.timeline.origin and shared < last:
                    yield each._replace(step=first, doubt=_rewound(first))
                continue
            step = bisect_left(range(last), time, first, key=lambda at: own.time_of(at) or 0)
            if relation == "sub-agent":
                yield each._replace(step=step)
            elif relation == "rewound" and time <= end and shared < last:
                yield each._replace(step=step, doubt=_rewound(step))
            elif relation == "other" and (start or 0) < time < end:
                doubt = f"another agent of the session changed it before step {step}"
                yield each._replace(step=step, doubt=doubt, applies=False)


def _rewound(step: int) -> str:
    return f"work that was rewound before step {step} changed it, and may not have been undone"


def _branches(timeline: Timeline) -> list[Timeline]:
    """The thread, and those that rewinds have split from it."""
    threads = timeline.family.threads() if timeline.family else []
    links = [
        (each, origin)
        for each in threads
        if each.origin and each.origin.kind == "branch" and (origin := each.origin_thread())
    ]
    found = {timeline: None}
    while more := [pair for pair in links if (pair[0] in found) != (pair[1] in found)]:
        found |= {each: None for pair in more for each in pair}
    return list(found)


def _with_descendants(timeline: Timeline, seen: set[Timeline]) -> Iterator[Timeline]:
    waiting = [timeline]
    while waiting:
        if (each := waiting.pop()) not in seen:
            seen.add(each)
            yield each
            waiting += each.children()
