"""A thread as it stood after one step."""

from __future__ import annotations

from typing import TYPE_CHECKING

from unspool.errors import MissingValue
from unspool.model.detached import Shared
from unspool.model.message import Message, count_replies
from unspool.model.run_state import RunState
from unspool.replay.doc import Snapshot
from unspool.replay.index import Trust
from unspool.replay.step import describe
from unspool.values.equality import clone
from unspool.values.pointer import lookup, parse_pointer
from unspool.values.preview import clip
from unspool.values.types import MISSING, Json

if TYPE_CHECKING:
    from unspool.model.checkpoint import Checkpoint
    from unspool.model.tirea import Thread
    from unspool.replay.timeline import Timeline

# How far to look for a step with a time, in logs where only some have one.
_STEPS_SEARCHED_FOR_A_TIME = 50


class Frame:
    """Everything it hands out is the caller's to keep: no change to it reaches the timeline.

    `trust` is `exact`, `partial` (the start is missing or a payload was cut) or `uncertain` (an
    earlier patch failed or a record was damaged), and `reason` says why it is not exact.
    """

    def __init__(self, timeline: Timeline, step: int) -> None:
        self.timeline = timeline
        self.step = step
        self._snapshot = timeline.history.snapshot_at(step)
        standing = timeline.history.index.trust_at(step)
        self.trust: Trust = standing.trust
        self.reason = standing.reason

    @property
    def state(self) -> Json:
        return clone(self._snapshot.state.value)

    def value(self, pointer: str) -> Json:
        """The value at an RFC 6901 pointer into the state. Raises if there is none."""
        found = lookup(self._snapshot.state.value, parse_pointer(pointer))
        if found is MISSING:
            raise MissingValue(f"there is no value at {clip(pointer)} at step {self.step}")
        return clone(found)

    @property
    def messages(self) -> list[Message]:
        return list(self._snapshot.messages.value)

    @property
    def run(self) -> RunState:
        run = RunState(**clone(vars(self._snapshot.run)))
        if not self.timeline.history.fold.folds_whole_run_state:
            steps = range(1, min(self.step, self.timeline.history.last) + 1)
            run.run_id = run.run_id or self.timeline.id
            run.event_count = self.step
            run.iteration = run.iteration or count_replies(self._snapshot.messages.value)
            run.created_at = run.created_at or self._first_time(steps)
            run.updated_at = self._first_time(steps[::-1]) or run.updated_at or run.created_at
        return run

    def thread(self) -> Thread:
        """This frame as a thread value, with its state as the base."""
        from unspool.model.tirea import Thread

        parent = self.timeline.parent
        return Thread(
            self.timeline.id,
            resource_id=self.timeline.owner,
            parent_thread_id=parent,
            messages=tuple(self._snapshot.messages.value),
            state=Shared(self._snapshot.state.value),
            metadata=self.timeline.metadata,
        )

    def checkpoint(self, id: str | None = None) -> Checkpoint:
        """All that is needed to resume from here."""
        from unspool.model.checkpoint import checkpoint_of

        name = id or f"{self.timeline.id}-step-{self.step}"
        return checkpoint_of(name, self.state, self.messages, self.run)

    def _first_time(self, steps: range) -> str | None:
        history = self.timeline.history
        times = (describe(history, step)[1].time for step in steps[:_STEPS_SEARCHED_FOR_A_TIME])
        return next(filter(None, times), None)

    def __repr__(self) -> str:
        return f"<Frame {self.timeline.id!r} step {self.step} {self.trust}>"


def snapshot_of(frame: Frame) -> Snapshot:
    """A frame's values without the copies, for code that will not change them."""
    return frame._snapshot
