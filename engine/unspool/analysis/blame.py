"""The steps at which a value really changed, and the calls that the log links to them."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

from unspool.analysis.tracking import Tracker
from unspool.replay import kinds
from unspool.replay.history import History
from unspool.replay.index import Call, up_to
from unspool.replay.step import describe
from unspool.values.diff import Change
from unspool.values.equality import equal
from unspool.values.pointer import lookup
from unspool.values.types import MISSING, Json

CONVERSATION_KINDS = (kinds.MESSAGE, kinds.CALL, kinds.RESULT)
_WRITING_KINDS = (kinds.PATCH, kinds.FAILED_PATCH, kinds.SNAPSHOT, kinds.CHECKPOINT)
_STEPS_SEARCHED_FOR_A_CAUSE = 200
_WRITES_TRIED = 500
# Up to this many steps are replayed to reach a write, to save copying the value that it edits.
_SHORT_GAP = 50


class ValueChange(NamedTuple):
    """One change of a value at a step. A side where there was no value is MISSING."""

    step: int
    before: Json
    after: Json


def writes_to(history: History, path: Sequence[str], first: int = 1) -> Iterator[ValueChange]:
    """Every step from `first` on that may have changed the value, whether or not it did."""
    steps = history.index.steps_that_may_write(path, first)
    if steps:
        tracker = Tracker(history, path, steps[0] - 1)
        for step in steps:
            before = tracker.value
            yield ValueChange(step, before, tracker.after_next_write(step))


def changes_of(history: History, path: Sequence[str]) -> Iterator[ValueChange]:
    return (each for each in writes_to(history, path) if not equal(each.before, each.after))


def parts_changed(history: History, path: Sequence[str]) -> Iterator[tuple[int, list[Change]]]:
    """The steps of `writes_to`, each with the parts of the value that it wrote and changed.

    A step costs what it wrote, however large the value has grown.
    """
    written = sorted(history.index.parts_written(path).items())
    if not written:
        return
    previous = written[0][0] - 1
    tracker, is_behind = Tracker(history, path, previous), False
    for step, listed in written:
        known = dict.fromkeys(listed)
        parts = [it for it in known if not any(it[:depth] in known for depth in range(len(it)))]
        if parts != [()] and step - previous <= _SHORT_GAP:
            olds, news = tracker.parts_at(step - 1, parts), tracker.parts_at(step, parts)
            is_behind = True
        else:
            before = tracker.skip_to(step - 1) if is_behind else tracker.value
            sides = (before, tracker.after_next_write(step))
            olds, news = ([lookup(side, part) for part in parts] for side in sides)
            is_behind = False
        changes = map(Change, ((*path, *part) for part in parts), olds, news)
        yield step, [each for each in changes if not equal(each.before, each.after)]
        previous = step


def never_had_value(history: History, path: Sequence[str]) -> bool:
    """Whether the path is known never to have held a value.

    False if only a long replay could tell.
    """
    writes = list(islice(writes_to(history, path), _WRITES_TRIED + 1))
    start = lookup(history.snapshot_at(0).state.value, path)
    values = (start, *(each.after for each in writes))
    return len(writes) <= _WRITES_TRIED and all(value is MISSING for value in values)


def change_steps(history: History, path: Sequence[str], first: int) -> Iterator[tuple[int, bool]]:
    """Candidate steps, with whether each changed the value. Skips the values where it can."""
    index = history.index
    # An append always changes what holds the array, so a growing list is never compared.
    appends = index.steps_that_append_inside(path, first)
    if not appends:
        for each in writes_to(history, path, first):
            yield each.step, not equal(each.before, each.after)
        return
    doubtful = set(index.steps_that_may_write(path, first, appends_inside=False))
    tracker: Tracker | None = None
    for step in sorted({*appends, *doubtful}):
        if step in doubtful:
            tracker = tracker or Tracker(history, path, step - 1)
            before = tracker.skip_to(step - 1)
            yield step, not equal(before, tracker.skip_to(step))
        else:
            yield step, True


class ChangeList:
    """The steps that changed one value, brought up to date a slice at a time."""

    def __init__(self, history: History, path: Sequence[str]) -> None:
        self._history = history
        self._path = path
        self._revision = history.revision
        self._done = 0
        self.steps: list[int] = []

    def covers(self, step: int) -> bool:
        return self._revision == self._history.revision and self._done >= step

    def update(self) -> Iterator[None]:
        history = self._history
        while not self.covers(history.last):
            if self._revision != history.revision:
                self._revision, self._done, self.steps = history.revision, 0, []
            revision, last = history.revision, history.last
            for step, changed in change_steps(history, self._path, self._done + 1):
                if changed and step > self._done:
                    self.steps.append(step)
                self._done = max(self._done, step)
                yield
                if revision != history.revision:
                    break
            else:
                self._done = max(self._done, last)
                return

    def latest(self, step: int) -> int | None:
        """The last change at or before `step`."""
        count = bisect_right(self.steps, step)
        return self.steps[count - 1] if count else None


def neighbour(steps: Sequence[int], step: int, direction: int) -> int | None:
    """The next of the sorted `steps` after `step`, or the previous if `direction` is negative."""
    position = bisect_right(steps, step) if direction > 0 else bisect_left(steps, step) - 1
    return steps[position] if 0 <= position < len(steps) else None


def linked_step(history: History, step: int) -> int | None:
    """The result, or else the call, that the log names as the cause of a step's writes."""
    if history.kinds[step] in (kinds.START, kinds.RESTORE, *CONVERSATION_KINDS):
        return None
    call_id = describe(history, step)[1].call_id
    return None if call_id is None else _step_of_call(history, call_id, step)


def result_of_the_writer(history: History, step: int) -> int | None:
    """Among the results just before a write, that of the tool which made it."""
    if history.kinds[step] not in _WRITING_KINDS:
        return None
    about, oldest = describe(history, step)[1], max(0, step - _STEPS_SEARCHED_FOR_A_CAUSE)
    # What was said before a restore may have been abandoned by it.
    earlier = range(step - 1, max(oldest, history.kinds.rfind(kinds.RESTORE, oldest, step)), -1)
    spoken = (at for at in earlier if history.kinds[at] in CONVERSATION_KINDS)
    results = takewhile(lambda at: history.kinds[at] == kinds.RESULT, spoken)
    names = {*about.tools, about.actor}
    return next(
        (at for at in results if not names.isdisjoint(describe(history, at)[1].tools)), None
    )


def call_step(history: History, result: int) -> int | None:
    """The step that made the call which the step `result` answers."""
    call_id = (
        describe(history, result)[1].call_id if history.kinds[result] == kinds.RESULT else None
    )
    call = None if call_id is None else _call_near(history, call_id, result)
    return call.step if call and call.step < result else None


def _call_near(history: History, call_id: str, step: int) -> Call | None:
    index = history.index
    end = up_to(index.calls, step)
    made = reversed(index.calls[max(0, end - _STEPS_SEARCHED_FOR_A_CAUSE) : end])
    return next((each for each in made if each.id == call_id), index.calls_by_id.get(call_id))


def _step_of_call(history: History, call_id: str, near: int) -> int | None:
    """The call's result if the log has one, else the call itself."""
    index, call = history.index, _call_near(history, call_id, near)
    if call is None:
        return None
    start = up_to(index.answers, call.step - 1)
    later = index.answers[start : start + _STEPS_SEARCHED_FOR_A_CAUSE]
    results = [each.step for each in later if each.call_id == call_id]
    # A result may have been edited since, and the agent went on from the edit.
    return max((step for step in results if step <= near), default=min(results, default=call.step))
