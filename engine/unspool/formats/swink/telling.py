"""Turning whole conversations, saved one after another, into the steps between them."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import is_
from typing import NamedTuple

from unspool.formats.swink.entries import Entry
from unspool.formats.swink.files import Kind
from unspool.formats.swink.notes import Cut, Said, Saved
from unspool.model.message import Message
from unspool.replay.history import History
from unspool.values.diff import diff_ops
from unspool.values.types import Json, JsonObject

_EMPTY_STATE: JsonObject = {}


class Standing(NamedTuple):
    """Where the files so far have left a thread."""

    last_step: int = 0
    entries: Sequence[Entry] = ()
    state: Json = _EMPTY_STATE
    # The replies that were taken back. An undone restore brings them again.
    taken_back: frozenset[int] = frozenset()


@dataclass
class Teller:
    """Adds the steps that take a thread from where it stands to what a file holds."""

    history: History
    file: str
    standing: Standing
    _ops: list[JsonObject] = field(default_factory=list)
    _call_ids: list[str] = field(default_factory=list)
    _replies: int = 0
    _retouched: bool = False

    def add(self, record: Json, line: int | None, note: object) -> None:
        self.history.add(self.history.store.keep(record, self.file, line), record, note)

    def add_damage(self, record: Json, line: int | None, cause: str) -> None:
        self.history.add_damage(self.history.store.keep(record, self.file, line), cause)

    def head_for(self, entries: Sequence[Entry], state: Json) -> int:
        """Cut the conversation if need be. Returns how many of `entries` it then has."""
        old, self._ops = self.standing.entries, diff_ops(self.standing.state, state)
        self.standing = self.standing._replace(entries=entries, state=state)
        if len(old) <= len(entries) and all(map(is_, old, entries)):
            return len(old)
        same = _same_start(old, entries)
        if same == len(old):
            self._retouched = True
            return same
        known, matched = _carried_over(old, entries, same)
        dropped, added = len(old) - same - matched, known - same - matched
        if known == same:
            replies = {entry.identity for entry in old[same:] if entry.is_reply}
            self.standing = self.standing._replace(taken_back=self.standing.taken_back | replies)
        record = {"messages_before": len(old), "messages_after": known}
        self.add(record, None, Cut(messages_of(entries[:known]), dropped, added, known == same))
        return known

    def say(self, entry: Entry, line: int | None, *, is_repeat: bool = False) -> None:
        if entry.message is None:
            self.add_damage(entry.record, line, f"bad record: {entry.faults[0]}")
            return
        self._replies += entry.is_reply
        if entry.message.tool_call_id is not None:
            self._call_ids.append(entry.message.tool_call_id)
        # Within the first turn after a save, the saved state still stands.
        unknown = bool(self._ops) and entry.is_reply and self._replies == 2
        is_counted = is_repeat or entry.identity in self.standing.taken_back
        self.add(entry.record, line, Said(entry.message, is_repeat, is_counted, unknown))

    @property
    def state_differs(self) -> bool:
        return bool(self._ops)

    def save(self, record: Json, line: int | None, note: Saved) -> None:
        """Add the step that sets the state, with `note` completed."""
        # A session's state line can stand before the end of its conversation.
        retouched = self._retouched and note.kind is not Kind.SESSION
        messages = messages_of(self.standing.entries) if retouched else None
        calls = tuple(self._call_ids) if self._replies == 1 else ()
        self.add(record, line, note._replace(ops=self._ops, messages=messages, call_ids=calls))
        self._ops = []

    def finish(self) -> Standing:
        return self.standing._replace(last_step=self.history.last)


def messages_of(entries: Sequence[Entry]) -> tuple[Message, ...]:
    return tuple(entry.message for entry in entries if entry.message is not None)


def opening_of(entries: Sequence[Entry]) -> int | None:
    """Compaction keeps the first message, so another first message means another run."""
    return next((entry.identity for entry in entries if not entry.is_custom), None)


def starts_with(entries: Sequence[Entry], start: Sequence[Entry]) -> bool:
    return _same_start(entries, start) == len(start)


def _same_start(old: Sequence[Entry], new: Sequence[Entry]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    differing = (at for at, (a, b) in pairs if a.identity != b.identity)
    return next(differing, min(len(old), len(new)))


def _carried_over(old: Sequence[Entry], new: Sequence[Entry], same: int) -> tuple[int, int]:
    """Where the last old message stands in `new`, plus one, and how many come after `same`."""
    places: defaultdict[int, list[int]] = defaultdict(list)
    for at in range(same, len(old)):
        places[old[at].identity].append(at)
    cursor, known, matched = same, same, 0
    for at in range(same, len(new)):
        candidates = places.get(new[at].identity, [])
        found = bisect_left(candidates, cursor)
        # Custom messages have no time and may repeat, so one counts only right where it was.
        if found < len(candidates) and (not new[at].is_custom or candidates[found] == cursor):
            if new[at].is_custom and known < at:
                continue
            cursor, known, matched = candidates[found] + 1, at + 1, matched + 1
    return known, matched
