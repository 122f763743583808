"""One channel's thread, and the rules for which of its envelopes count."""

from collections.abc import Iterator
from typing import Any

from unspool.formats.ahp.folding import fold_start
from unspool.formats.ahp.wire import NO_NOTE, Note, Version
from unspool.formats.reader import Context
from unspool.replay.index import Trust
from unspool.replay.timeline import Timeline
from unspool.values.types import JsonObject

_STEPS_BETWEEN_PAUSES = 100
_REPEATED = Note(unapplied="already applied")
_HELD = "held until the snapshot"


class Channel:
    def __init__(self, context: Context, timeline: Timeline, version: Version) -> None:
        self.timeline = timeline
        self.history = timeline.history
        self.has_snapshot = False
        # The highest `serverSeq` that the state holds.
        self.mark: int | None = None
        # For the next step to carry.
        self.doubt: tuple[Trust, str] | None = None
        # The tools of the calls that have started, by call id.
        self.tools: dict[str, str] = {}
        self._context = context
        # The `serverSeq` and step of each envelope that came before the first snapshot.
        self._early: list[tuple[int, int]] = []
        self._start(version)

    def add(self, handle: int, record: JsonObject, note: Note | None = None) -> int:
        """Returns the new step's number."""
        if self.doubt is not None:
            note, self.doubt = (note or NO_NOTE)._replace(doubt=self.doubt), None
        self.history.add(handle, record, note)
        return self.history.last

    def add_envelope(self, handle: int, record: JsonObject, seq: int, note: Note | None) -> bool:
        """Returns whether it is new. With no snapshot yet it is applied to what little is known."""
        if self.mark is not None and seq <= self.mark:
            self.add(
                handle, record, note._replace(unapplied=_REPEATED.unapplied) if note else _REPEATED
            )
            return False
        self.mark = seq
        step = self.add(handle, record, note)
        if not self.has_snapshot:
            self._early.append((seq, step))
        return True

    def add_snapshot(
        self, handle: int, record: JsonObject, seq: int, note: Note
    ) -> list[JsonObject]:
        """Returns the envelopes that were ahead of it, which must now be added again."""
        ahead = [step for early_seq, step in self._early if early_seq > seq]
        held = [self._context.store.record(self.history.handles[step]) for step in ahead]
        for step in ahead:
            self.amend(step, unapplied=_HELD)
        for earlier_handle, earlier_note in self.history.revise(ahead[0] - 1) if ahead else ():
            self.history.add_again(earlier_handle, earlier_note)
        self.has_snapshot, self.mark, self._early = True, seq, []
        self.add(handle, record, note)
        return held

    def forget_early_envelopes(self) -> None:
        """After a new `initialize` the host may count from 0, and any snapshot will hold them."""
        if not self.has_snapshot:
            self.mark, self._early = None, []

    def amend(self, step: int, **facts: Any) -> None:
        self.history.notes[step] = self.history.notes.get(step, NO_NOTE)._replace(**facts)

    def read_again(self, version: Version) -> Iterator[None]:
        steps = self.history.revise(0)
        self._start(version)
        for count, (handle, note) in enumerate(steps, 1):
            self.history.add_again(handle, note)
            if count % _STEPS_BETWEEN_PAUSES == 0:
                yield

    def _start(self, version: Version) -> None:
        with self.history.starting() as doc:
            fold_start(doc, version)
