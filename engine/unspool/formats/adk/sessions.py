"""A session's thread: its steps, the state that it began with, and how much of that is known."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from math import inf
from typing import Any, NamedTuple

from unspool.adapter import Context, lenient
from unspool.adapter.deltas import Origin, as_object, delta_between, one_line
from unspool.adapter.reader import Ref, Work
from unspool.adapter.step_plans import Conversation, Planned, PlannedThread
from unspool.formats.adk import events
from unspool.formats.adk.events import Hint

SHARED = ("app:", "user:")
_UNWRITTEN = "ADK stores only the latest state, so a key is unknown until its first write"
_OUTSIDE = "ADK stores only the latest state, and some keys may have changed outside these events"
_EVENTS_PER_SLICE = 500
# When any session of the database wrote an `app:` or `user:` key, in order.
WriteTimes = Callable[[str], Sequence[float]]


class Event(NamedTuple):
    """What is remembered of an event. One that has a `fault` could not be read."""

    ref: Ref
    time: float = 0.0
    parts: Sequence[int | str] = ()
    keys: Sequence[str] = ()
    invocation: str | None = None
    rewinds_to: str | None = None
    note: dict[str, Any] | None = None
    fault: str | None = None


def read_event(context: Context, record: Any, line: int | None) -> Event:
    """Raises `BadRecord`."""
    parts = events.parts_of(as_object(record, "an event"))
    time = lenient(record, "timestamp", float) or 0.0
    invocation = events.member(record, "invocation_id", str)
    target = events.action(record, "rewind_before_invocation_id", str)
    keys, note = list(events.delta_of(record)), events.fork_note(record) or None
    return Event(context.keep(record, line), time, parts, keys, invocation, target, note)


class Session(PlannedThread):
    """Its thread depends only on the events and the stored state, however these arrived."""

    def update(
        self, listed: Sequence[Event], stored: Any, times: WriteTimes | None, gap: str | None
    ) -> Work:
        """`stored` is the latest state, or None if that is lost. `gap` says what is missing."""
        steps: list[Planned] = []
        conversation = Conversation(self.context, events.messages_of)
        turns, written, settled = set(), set[str](), 0
        for number, event in enumerate(listed, 1):
            conversation.mark(event.invocation, len(steps))
            rewind = conversation.rewind(event.rewinds_to) if event.rewinds_to else None
            if begins := 0 in event.parts and event.invocation not in turns:
                turns.add(event.invocation)
            if event.fault:
                steps.append(Planned(event.ref, fault=event.fault))
                gap = gap or "an event is damaged, so the keys that it wrote are not known"
            for at, part in enumerate(event.parts):
                steps.append(Planned(event.ref, Hint(part, not at, begins and not at, rewind)))
                if type(part) is int:
                    conversation.add(event.ref, part)
                elif part in (events.PATCH, events.REWIND) and not written.issuperset(event.keys):
                    written.update(event.keys)
                    settled = len(steps)
            if number % _EVENTS_PER_SLICE == 0:
                yield None
        start, closing, outside = self._states(listed, stored, times)
        if closing["set"] or closing["removed"]:
            steps.append(Planned(self.keep(closing), Hint(events.STORED)))
        if (settled := len(steps) if outside else settled) and not gap:
            ref, hint, _ = steps[settled - 1]
            steps[settled - 1] = Planned(ref, hint._replace(settles=True))
            gap = _OUTSIDE if outside else _UNWRITTEN
        yield from self.write(start, gap, steps)
        notes = (each.note.get("origin") for each in reversed(listed) if each.note)
        self.thread.origin = next(filter(None, map(Origin.from_json, notes)), None)
        said = (each.content for each in self.thread.head.messages if each.role == "user")
        self.thread.title = one_line(next(said, ""), 80) or None

    def _states(
        self, listed: Sequence[Event], stored: Any, times: WriteTimes | None
    ) -> tuple[Any, Any, bool]:
        """The known start; the record that leads from the last event to the stored state; and
        whether a key may have changed among the events in a way that they do not show.
        """
        writes = Counter(key for each in listed for key in each.keys)
        last_refs = {key: each.ref for each in listed for key in each.keys}
        deltas = {ref: events.delta_of(self.context.record(ref)) for ref in {*last_refs.values()}}
        written = {key: deltas[ref][key] for key, ref in last_refs.items()}
        stored = written if stored is None else stored
        span = sorted(each.time for each in listed if not each.fault) or [inf]
        # The shared keys that other sessions wrote during this one, and after it.
        meanwhile, later, outside = set(), set(), False
        for key in (key for key in stored if key.startswith(SHARED)):
            outside |= times is None and key not in writes
            known = times(key) if times else ()
            if bisect_right(known, span[-1]) - bisect_left(known, span[0]) > writes[key]:
                meanwhile.add(key)
            if known and known[-1] > span[-1]:
                later.add(key)
        unknown = {*writes, *meanwhile, *later}
        start = {key: value for key, value in stored.items() if key not in unknown}
        for event in reversed(listed):  # The values that a fork's edits replaced.
            start |= lenient(event.note, "initial", dict) or {}
        delta, removed = delta_between(start | written, stored)
        unexplained = {*delta, *removed} - (later & writes.keys())
        return start, {"set": delta, "removed": removed}, outside or bool(meanwhile | unexplained)
