"""The steps of one thread: folded once as they arrive, with keyframes to come back to."""

from array import array
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any, NamedTuple

from unspool.errors import PatchError
from unspool.replay import kinds
from unspool.replay.doc import EMPTY, Doc, Snapshot
from unspool.replay.faults import explain_fault, is_bug
from unspool.replay.fold import Fold, Interruption
from unspool.replay.index import Index, TrustChange, up_to
from unspool.sources.store import RecordStore
from unspool.values.editor import Write, roll_back
from unspool.values.limits import MEBIBYTE
from unspool.values.types import Json

NO_RECORD = 2**64 - 1
_STEPS_BETWEEN_CHECKS = 20
# Large records make replay slow long before the usual number of steps has passed.
_BYTES_BETWEEN_KEYFRAMES = MEBIBYTE
# A keyframe must wait until the log has paid for the memory that it keeps alive.
_RETAINED_BYTES_PER_STEP = 400
_CACHED_SNAPSHOTS = 24
# A request this close behind the last one is taken for stepping backwards.
_STEPPING_DISTANCE = 3
_UNKNOWN = kinds.UNKNOWN
_REPLACE_THE_STATE = (kinds.SNAPSHOT, kinds.RESTORE)


class Entry(NamedTuple):
    """All that is needed to fold a step again."""

    handle: int
    note: Any = None
    # Why a record before it may be missing.
    doubt: str | None = None


class History:
    """Step N's record, note and kind stand at index N of `handles`, `notes` and `kinds`."""

    def __init__(self, fold: Fold, store: RecordStore) -> None:
        self.fold = fold
        self.store = store
        self.handles = array("Q", [NO_RECORD])
        self.kinds = bytearray([kinds.START])
        self.notes: dict[int, Any] = {}
        self.index = Index()
        # Counts the times that steps were taken back, so that views know to start again.
        self.revision = 0
        self.replayed_records = 0
        self._fold_record = fold.fold
        self._keyframe_steps = [0]
        self._keyframes = [EMPTY]
        self._cache: OrderedDict[int, Snapshot] = OrderedDict()
        self._last_sought = 0
        self._doubt: str | None = None
        # By step: why a record before it may be missing.
        self._doubts: dict[int, str] = {}
        self._resume_from(EMPTY)

    @property
    def last(self) -> int:
        return len(self.handles) - 1

    # Building

    @contextmanager
    def starting(self, handle: int = NO_RECORD) -> Iterator[Doc]:
        """Edit step 0, before any step is added. `handle` is the header to show for it."""
        assert self.last == 0, "revise(0) must come before a new start"
        self.head.step, self.handles[0] = 0, handle
        try:
            yield self.head
        except Exception:
            roll_back(self.head.undo)
            raise
        finally:
            self._writes.clear()
            self._keyframes[0] = self.head.freeze()
            self._cache.clear()
            self.revision += 1

    def add(self, handle: int, record: Json, note: Any = None) -> None:
        """Append a step. `note` is the reader's word to the fold, kept with the step."""
        doc = self.head
        step = doc.step = len(self.handles)
        if note is not None:
            self.notes[step] = note
        try:
            kind = self._fold_record(doc, record, note)
            if kind == _UNKNOWN and self.fold.may_change_state(record):
                cause = "is of a kind that is not known, and may have changed the state"
                doc.set_trust("partial", f"the record at step {step} {cause}")
        except Exception as error:
            kind = self._fail(error)
        self.handles.append(handle)
        self.kinds.append(kind)
        doc.undo.clear()
        if self._writes:
            index = self.index
            for write in self._writes:
                if type(write) is str:
                    index.writes[write].append(step)
                else:
                    index.append_steps[write[0]].append(step)
                    index.append_indexes[write[0]].append(write[1])  # type: ignore[arg-type]
            self._writes.clear()
        if step >= self._next_check:
            self._after_step()

    def add_damage(self, handle: int, cause: str) -> None:
        """Append a step for a record that could not be read."""
        self._add_interruption(handle, Interruption(kinds.DAMAGED, cause))
        self._mark_failure("record", cause)

    def add_marker(self, handle: int, text: str) -> None:
        """Append a step that changes nothing and says what happened to the source."""
        self._add_interruption(handle, Interruption(kinds.MARKER, text))

    def doubt_next_step(self, reason: str) -> None:
        """A record that may have been this thread's was lost: later frames are uncertain."""
        self._doubt, self._next_check = reason, 0

    def doubt_steps_after(self, step: int, reason: str) -> None:
        """A record was lost that may belong anywhere after `step`. Only snapshots stay exact."""
        index = self.index
        changes = index.trust[: up_to(index.trust, step)]
        for later in range(step + 1, self.last + 1):
            known = index.trust_at(later)
            if known.trust != "uncertain" and self.kinds[later] not in _REPLACE_THE_STATE:
                known, self._doubts[later] = TrustChange(later, "uncertain", reason), reason
            if known[1:] != (changes[-1][1:] if changes else ("exact", None)):
                changes.append(known._replace(step=later))
        index.trust[:] = changes
        self.revision += 1
        self.doubt_next_step(reason)

    def revise(self, step: int) -> list[tuple[int, Any]]:
        """Take back every step after `step`. Returns their handles and notes, for `add_again`."""
        later = range(step + 1, self.last + 1)
        taken = [(self.handles[at], self.notes.get(at)) for at in later]
        if taken:
            self.copy_from(self, step)
        return taken

    def entry(self, step: int) -> Entry:
        return Entry(self.handles[step], self.notes.get(step), self._doubts.get(step))

    def add_entry(self, entry: Entry) -> None:
        """Append a step whose record is no longer at hand. A doubt of what follows still stands."""
        pending, self._doubt = self._doubt, entry.doubt
        if entry.doubt is not None:
            self._next_check = 0
        self.add_again(entry.handle, entry.note)
        if pending is not None:
            self.doubt_next_step(pending)

    def add_again(self, handle: int, note: Any = None) -> None:
        """Append a step whose record is no longer at hand."""
        if type(note) is not Interruption:
            self.add(handle, self.store.record(handle), note)
        elif note.kind == kinds.DAMAGED:
            self.add_damage(handle, note.text)
        else:
            self.add_marker(handle, note.text)

    def copy_from(self, source: "History", step: int) -> None:
        """Become steps 0 to `step` of `source`, under the same numbers."""
        snapshot = source.snapshot_at(step)
        kept = bisect_right(source._keyframe_steps, step)
        self._keyframe_steps = source._keyframe_steps[:kept]
        self._keyframes = source._keyframes[:kept]
        self.handles, self.kinds = source.handles[: step + 1], source.kinds[: step + 1]
        self.notes = {at: note for at, note in source.notes.items() if at <= step}
        self._doubts = {at: reason for at, reason in source._doubts.items() if at <= step}
        self.index = source.index.cut(step)
        self._cache.clear()
        self.revision += 1
        self._resume_from(snapshot)

    # Reading

    def snapshot_at(self, step: int) -> Snapshot:
        """The document after `step`. It never changes, and shares parts with its neighbours."""
        stepping_back = 0 < self._last_sought - step <= _STEPPING_DISTANCE
        self._last_sought = step
        if step in self._cache:
            self._cache.move_to_end(step)
            return self._cache[step]
        at, start = self.nearest_snapshot(step)
        doc = Doc(start)
        while True:
            # Snapshots at halving distances make the next steps back cheap as well.
            stop = step - (step - at) // 2 if stepping_back else step
            self.replay(doc, at, stop)
            self._cache[stop] = snapshot = doc.freeze()
            if len(self._cache) > _CACHED_SNAPSHOTS:
                # Going backwards, the oldest snapshots are the ones that will be needed next.
                passed = max(self._cache)
                del self._cache[
                    passed if stepping_back and passed > step else next(iter(self._cache))
                ]
            if stop == step:
                return snapshot
            at = stop

    def nearest_snapshot(self, step: int) -> tuple[int, Snapshot]:
        """The latest step at or before `step` that replay can start from."""
        position = bisect_right(self._keyframe_steps, step) - 1
        at, snapshot = self._keyframe_steps[position], self._keyframes[position]
        cached = max((each for each in self._cache if at <= each <= step), default=None)
        return (at, snapshot) if cached is None else (cached, self._cache[cached])

    def replay(self, doc: Doc, after: int, to: int) -> None:
        """Take `doc` from step `after` to step `to`."""
        fold, notes, undo = self._fold_record, self.notes, doc.undo
        self.replayed_records += to - after
        records = self.store.records(self.handles[after + 1 : to + 1])
        for step, record in enumerate(records, after + 1):
            note = notes.get(step)
            if type(note) is not Interruption:
                doc.step = step
                try:
                    fold(doc, record, note)
                except Exception:  # It was reported when the step was first folded.
                    roll_back(undo)
                undo.clear()

    def _resume_from(self, snapshot: Snapshot) -> None:
        # The document after the last step. Readers may look at it; only `add` changes it.
        self.head = Doc(snapshot, self.index, user_turns=self.fold.turns_start_at_user_messages)
        self._writes: list[Write] = []
        self.head.state.writes = self._writes
        # Putting this off at each revision would leave a thread that is often revised no keyframes.
        self._next_check = 0

    def _add_interruption(self, handle: int, note: Interruption) -> None:
        self.head.step = len(self.handles)
        self.notes[self.head.step] = note
        self.handles.append(handle)
        self.kinds.append(note.kind)

    def _fail(self, error: Exception) -> int:
        roll_back(self.head.undo)
        self._writes.clear()
        is_patch = isinstance(error, PatchError)
        self._mark_failure(
            "patch" if is_patch else "record", explain_fault(error, self.fold.name), is_bug(error)
        )
        return kinds.FAILED_PATCH if is_patch else kinds.DAMAGED

    def _mark_failure(self, cause: Any, message: str, by_bug: bool = False) -> None:
        doc = self.head
        doc.mark_failed(message, cause)
        what = "patch at step {} failed" if cause == "patch" else "record at step {} is damaged"
        what = f"{self.fold.name} format failed at step {{}}" if by_bug else what
        doc.set_trust("uncertain", "the " + what.format(doc.step))
        doc.undo.clear()

    def _after_step(self) -> None:
        step, interval = self.last, self.fold.keyframe_interval
        self._next_check = step + min(_STEPS_BETWEEN_CHECKS, interval)
        if self._doubt is not None:
            if self.kinds[step] not in _REPLACE_THE_STATE:
                self.head.set_trust("uncertain", self._doubt)
                self.head.undo.clear()
            self._doubts[step], self._doubt = self._doubt, None
        previous = self._keyframe_steps[-1]
        position = self.store.position
        read = position(self.handles[step]) - position(self.handles[previous + 1])
        if step - previous < interval and read < _BYTES_BETWEEN_KEYFRAMES:
            return
        if self.head.retained_bytes <= max(step - previous, 100) * _RETAINED_BYTES_PER_STEP + read:
            self._keyframe_steps.append(step)
            self._keyframes.append(self.head.freeze(keep_growing=True))


def shared_steps(history: History, earlier_handles: "array[int]") -> int:
    """The last step up to which a history is still what it was when it had those handles."""
    pairs = zip(history.handles[1:], earlier_handles[1:], strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
