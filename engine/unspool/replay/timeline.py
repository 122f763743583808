"""A thread as callers see it: a timeline of steps, and the frame after each one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Protocol

from unspool.errors import MissingValue, PositionError
from unspool.model.detached import Shared
from unspool.model.message import Message, count_replies
from unspool.model.origin import Origin
from unspool.model.problem import Problem, Severity
from unspool.model.run_state import RunState
from unspool.replay.doc import Snapshot
from unspool.replay.history import NO_RECORD, History
from unspool.replay.index import Trust
from unspool.replay.positions import resolve
from unspool.replay.step import Step, describe, read_step
from unspool.values.equality import clone
from unspool.values.pointer import lookup, parse_pointer
from unspool.values.preview import clip
from unspool.values.types import MISSING, Json, JsonObject


class TimelineHost(Protocol):
    """The workspace that a timeline was opened in."""

    def load(self, timeline: Timeline) -> None:
        """Read the source of a thread that so far is only listed."""

    def relatives(self, timeline: Timeline) -> Iterable[Timeline]:
        """The branches and subgraphs that share the thread's checkpoints."""


class Family(Protocol):
    """The threads that a timeline is listed with."""

    def threads(self) -> list[Timeline]: ...

    def parent_of(self, timeline: Timeline) -> Timeline | None: ...

    def origin_of(self, timeline: Timeline) -> Timeline | None: ...

    def children_of(self, timeline: Timeline) -> list[Timeline]: ...


class Timeline:
    """One thread: its steps, and the frame after each. It grows while its source does.

    `parent` is the thread that owns a sub-agent; `origin` is where a fork, side chat or branch came
    from.
    """

    def __init__(
        self, id: str, file: str, history: History, host: TimelineHost | None = None
    ) -> None:
        self.id = id
        # The id in the source; `id` differs from it where two files use the same one.
        self.source_id = id
        self.file = file
        self.format = history.fold.name
        self.title: str | None = None
        self.owner: str | None = None
        # The folder that the agent worked in.
        self.project: str | None = None
        # For a sub-agent: the id of its parent's tool call that started it.
        self.parent_call: str | None = None
        self.parent: str | None = None
        self.origin: Origin | None = None
        self.metadata: JsonObject = {}
        # What a side chat's model is told without it being part of the chat.
        self.context: tuple[Message, ...] = ()
        # Its source was overwritten, and a new run has taken its id.
        self.retired = False
        # Commands take this thread when several are top-level and none is named.
        self.is_default = False
        # What became of the source before step 0, such as an overwrite.
        self.start_summary = "start"
        # It is only listed so far; using `history` reads it.
        self.is_unread = False
        # For such a thread, the time of its last activity, if its listing has that.
        self.listed_time: str | None = None
        # See `workspace.summaries`: the latest summary, and the revision and step that it is of.
        self.summary: Summary | None = None
        self.summarised_at: tuple[int, int] | None = None
        self.history_so_far = history
        # Threads that share its checkpoints, where no parent or origin link says so.
        self.siblings: list[Timeline] = []
        self.family: Family | None = None
        self._host = host

    @property
    def history(self) -> History:
        if self.is_unread:
            self.load()
        return self.history_so_far

    def load(self) -> None:
        if self.is_unread and self._host:
            self._host.load(self)

    def relatives(self) -> Iterable[Timeline]:
        return self.siblings or (self._host.relatives(self) if self._host else ())

    def parent_thread(self) -> Timeline | None:
        return self.family.parent_of(self) if self.family else None

    def origin_thread(self) -> Timeline | None:
        return self.family.origin_of(self) if self.family else None

    def children(self) -> list[Timeline]:
        return self.family.children_of(self) if self.family else []

    @property
    def last_step(self) -> int:
        return self.history.last

    def at(self, at: int | str = "end") -> Frame:
        """The frame after a step, given by its number or as any AT."""
        return Frame(*self.locate(at))

    def step(self, at: int | str) -> Step:
        timeline, number = self.locate(at)
        return read_step(timeline.history, number, timeline.start_summary)

    def steps(self) -> Iterator[Step]:
        """Every step from 1 on."""
        history = self.history
        return (read_step(history, number) for number in range(1, history.last + 1))

    def locate(self, at: int | str) -> tuple[Timeline, int]:
        """The step that `at` names, and its timeline: a checkpoint may be on another branch."""
        try:
            return self, resolve(self.history, at, self.file)
        except PositionError as error:
            wanted = str(at).strip().removeprefix("checkpoint:")
            for relative in self.relatives() if wanted != str(at).strip() else ():
                if any(label.id == wanted for label in relative.history.index.checkpoints):
                    return relative, resolve(relative.history, at, relative.file)
            raise PositionError(f"{self.file}: thread '{self.id}': {error}") from None

    def damage(self) -> list[Problem]:
        """The problems of this thread's own steps; a branch leaves its prefix to its origin."""
        index = self.history_so_far.index
        shared = self.origin.step if self.origin and self.origin.kind == "branch" else None
        failed = (each for each in index.failures if each.cause in ("patch", "record"))
        found = [self.problem(each.step, each.message, "error") for each in failed]
        found += [self.problem(each.step, each.message, each.severity) for each in index.remarks]
        return [each for each in found if shared is None or (each.step or 0) > shared]

    def problem(self, step: int, message: str, severity: Severity) -> Problem:
        history = self.history_so_far
        ref = history.refs[step]
        file, line = (self.file, None) if ref == NO_RECORD else history.store.place(ref)
        return Problem(file, line, message, severity, self.id, step)

    def __repr__(self) -> str:
        return f"<Timeline {self.id!r} {self.format}>"


# A thread as it stood after one step.


if TYPE_CHECKING:
    from unspool.model.checkpoint import Checkpoint
    from unspool.model.summary import Summary
    from unspool.model.tirea import Thread

# How far to look for a step with a time, in logs where only some have one.
_STEPS_SEARCHED_FOR_A_TIME = 50


class Frame:
    """A thread as it stood after one step.

    Everything it hands out is the caller's to keep: no change to it reaches the timeline.

    `trust` is `exact`, `partial` (the start is missing or a payload was cut) or `uncertain` (an
    earlier patch failed or a record was damaged), and `reason` says why it is not exact.
    """

    def __init__(self, timeline: Timeline, step: int) -> None:
        self.timeline = timeline
        self.step = step
        self._snapshot = timeline.history.snapshot_at(step)
        trust = timeline.history.index.trust_at(step)
        self.trust: Trust = trust.trust
        self.reason = trust.reason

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
