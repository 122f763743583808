"""The indexed history of one thread, and its place among other threads."""

from collections.abc import Iterable, Iterator
from typing import Protocol

from unspool.errors import PositionError
from unspool.model.message import Message
from unspool.model.origin import Origin
from unspool.model.problem import Problem, Severity
from unspool.replay.frame import Frame
from unspool.replay.history import NO_RECORD, History
from unspool.replay.positions import resolve
from unspool.replay.step import Step, read_step
from unspool.values.types import JsonObject


class TimelineHost(Protocol):
    """The workspace that a timeline was opened in."""

    def load(self, timeline: "Timeline") -> None:
        """Read the source of a thread that so far is only listed."""

    def relatives(self, timeline: "Timeline") -> Iterable["Timeline"]:
        """The branches and subgraphs that share the thread's checkpoints."""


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
        self.history_so_far = history
        # Threads that share its checkpoints, where no parent or origin link says so.
        self.siblings: list[Timeline] = []
        self._host = host

    @property
    def history(self) -> History:
        if self.is_unread:
            self.load()
        return self.history_so_far

    def load(self) -> None:
        if self.is_unread and self._host:
            self._host.load(self)

    def relatives(self) -> Iterable["Timeline"]:
        return self.siblings or (self._host.relatives(self) if self._host else ())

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

    def locate(self, at: int | str) -> tuple["Timeline", int]:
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
        handle = history.handles[step]
        file, line = (self.file, None) if handle == NO_RECORD else history.store.place(handle)
        return Problem(file, line, message, severity, self.id, step)

    def __repr__(self) -> str:
        return f"<Timeline {self.id!r} {self.format}>"
