"""For readers that work out a thread's steps afresh each time that its source changes."""

from collections.abc import Callable, Hashable, Sequence
from operator import eq
from typing import Any, NamedTuple

from unspool.adapter import chat
from unspool.adapter.reader import Context
from unspool.adapter.threads import Ref, ThreadWriter
from unspool.model.message import Message
from unspool.replay.doc import Doc
from unspool.slices import Work
from unspool.values.equality import common_prefix, equal
from unspool.values.types import Json, JsonObject

_STEPS_PER_SLICE = 100


class Planned(NamedTuple):
    """A step to be. One with a `fault` is a record that could not be read."""

    ref: Ref
    hint: Any = None
    fault: str | None = None


class PlannedThread:
    """Brings a thread up to date with each new plan, and folds only from where that differs."""

    def __init__(self, context: Context, thread: ThreadWriter) -> None:
        self.context = context
        self.thread = thread
        self._start: Json = None
        self._steps: Sequence[Planned] = ()
        self._made: tuple[Ref, Json] | None = None

    def keep(self, record: Json) -> Ref:
        """Like `context.keep`, but the same ref for as long as the record stays the same."""
        if self._made is None or not equal(self._made[1], record):
            self._made = (self.context.keep(record), record)
        return self._made[0]

    def write(self, state: Json, doubt: str | None, steps: Sequence[Planned]) -> Work:
        """`state` is that of step 0, and `doubt` says why it is partial, if it is."""
        thread, is_same = self.thread, equal(self._start, [state, doubt])
        thread.truncate(kept := common_prefix(self._steps, steps, eq) if is_same else 0)
        yield from thread.settle()
        if not is_same:
            with thread.start() as doc:
                doc.state.set((), state)
                doc.set_trust("exact")
                doc.set_trust("partial" if doubt else "exact", doubt)
        self._start, self._steps = [state, doubt], steps
        for number, (ref, hint, fault) in enumerate(steps[kept:], 1):
            if fault is None:
                thread.append(ref, self.context.record(ref), hint)
            else:
                thread.append_damage(self.context.record(ref), self.context.place(ref)[1], fault)
            if number % _STEPS_PER_SLICE == 0:
                yield None


class Rewind(NamedTuple):
    """A hint: the first `kept` messages stand, and then any that an earlier rewind took."""

    target: int
    kept: int
    revived: list[JsonObject]

    def apply(self, doc: Doc) -> None:
        doc.mark_rewind(self.target)
        doc.splice_messages(self.kept, doc.message_count, [*map(Message.from_json, self.revived)])
        chat.forget_open_calls(doc)
        doc.update_run(status="Completed" if doc.message_count else "Pending", last_error=None)


class Conversation:
    """Which messages stand, in a log that can go back to any named point, even an abandoned one.

    A message is a record's ref and its position among those that `read` finds in the record.
    """

    def __init__(self, context: Context, read: Callable[[Json], Sequence[Message]]) -> None:
        self._context = context
        self._read = read
        # It only grows or is replaced, so the list and a length recall an earlier conversation.
        self._said: list[tuple[Ref, int]] = []
        self._points: dict[Hashable, tuple[int, list[tuple[Ref, int]], int]] = {}

    def add(self, ref: Ref, position: int) -> None:
        self._said.append((ref, position))

    def mark(self, name: Hashable, step: int) -> None:
        """Name the point after `step`, unless an earlier point has that name."""
        self._points.setdefault(name, (step, self._said, len(self._said)))

    def rewind(self, name: Hashable) -> Rewind | None:
        """Go back to a point. None if there is no such point."""
        if name not in self._points:
            return None
        target, earlier, length = self._points[name]
        kept = common_prefix(self._said, wanted := earlier[:length], eq)
        self._said = wanted
        revived = (self._read(self._context.record(ref))[at] for ref, at in wanted[kept:])
        return Rewind(target, kept, [each.to_json() for each in revived])
