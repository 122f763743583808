"""The steps of one thread: folded once as they arrive, with keyframes to come back to."""

from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import eq
from typing import TYPE_CHECKING, Any, NamedTuple

from unspool.errors import PatchError
from unspool.replay import kinds
from unspool.replay.doc import EMPTY, Doc, Snapshot
from unspool.replay.faults import explain_fault, is_bug
from unspool.replay.fold import Fold, Interruption, RequestSource
from unspool.replay.index import Index, TrustChange, up_to
from unspool.replay.plain_patches import PlainPatches
from unspool.slices import collector_paused
from unspool.sources.store import RecordStore
from unspool.values.cache import LruCache
from unspool.values.editor import Write, roll_back
from unspool.values.equality import common_prefix
from unspool.values.limits import MEBIBYTE
from unspool.values.types import Json

if TYPE_CHECKING:
    from unspool.replay.keyframes import PackedKeyframe

NO_RECORD = 2**64 - 1
_STEPS_BETWEEN_CHECKS = 20
# Large records make replay slow long before the usual number of steps has passed.
_BYTES_BETWEEN_KEYFRAMES = MEBIBYTE
# A keyframe must wait until the log has paid for the memory that it keeps alive.
_RETAINED_BYTES_PER_STEP = 400
_KEYFRAMES_NEVER_PACKED = 32
_SMALLEST_KEYFRAME_PACKED = 16_384
_CACHED_SNAPSHOTS = 24
# Each snapshot has its own copy of a growing array, which every young collection then walks.
_LONG_ARRAY = 10_000
_CACHED_WITH_LONG_ARRAYS = 2
# A request this close behind the last one is taken for stepping backwards.
_STEPPING_DISTANCE = 3
_KINDS = frozenset(range(len(kinds.NAMES)))
_PLAIN_KINDS = _KINDS - {kinds.UNKNOWN}
_REPLACE_THE_STATE = (kinds.SNAPSHOT, kinds.RESTORE)


class Entry(NamedTuple):
    """All that is needed to fold a step again."""

    ref: int
    hint: Any = None
    # Why a record before it may be missing.
    doubt: str | None = None


@dataclass(eq=False)
class Stretch:
    """The steps from `first` on. The earlier ones are those of `base`."""

    base: "Stretch | None"
    first: int
    refs: "array[int]"
    kinds: bytearray
    hints: dict[int, Any]
    index: Index
    # For the stretch of a live thread: those that have it as their base, by their first step.
    dependants: list["Stretch"] = field(default_factory=list)

    def chain(self) -> Iterator[tuple["Stretch", int]]:
        """The stretches of the whole branch, from step 0, each with its last step there."""
        chain = [(self, self.first + len(self.refs) - 1)]
        while (stretch := chain[-1][0]).base is not None:
            chain.append((stretch.base, stretch.first - 1))
        return reversed(chain)


class Saved(NamedTuple):
    """All of a history but its records."""

    steps: Stretch
    doubt: str | None
    doubts: dict[int, str]
    keyframe_steps: list[int]
    keyframes: "list[Snapshot | PackedKeyframe]"
    head: Snapshot


class History:
    """One thread's steps.

    Step N's record, hint and kind are at index N of `refs`, `hints` and `kinds`.
    """

    def __init__(self, fold: Fold, store: RecordStore) -> None:
        self.fold = fold
        self.request_source: RequestSource | None = None
        self.store = store
        self.refs = array("Q", [NO_RECORD])
        self.kinds = bytearray([kinds.START])
        self.hints: dict[int, Any] = {}
        self.index = Index()
        # Counts the times that steps were taken back, so that views know to start again.
        self.revision = 0
        self.replayed_records = 0
        self._fold_record = fold.fold
        self._keyframe_steps = [0]
        self._keyframes: list[Snapshot | PackedKeyframe] = [EMPTY]
        # The keyframe that was last unpacked, with what that gave.
        self._unpacked: tuple[object, Snapshot] = (None, EMPTY)
        # How many more bytes of records it takes to pay for packing a keyframe.
        self._packing_debt = 0
        self._cache = LruCache[int, Snapshot](_CACHED_SNAPSHOTS)
        self._last_sought = 0
        self._doubt: str | None = None
        # By step: why a record before it may be missing.
        self._doubts: dict[int, str] = {}
        self._resume_from(EMPTY)

    @property
    def last(self) -> int:
        return len(self.refs) - 1

    # Building

    @contextmanager
    def starting(self, ref: int = NO_RECORD) -> Iterator[Doc]:
        """Edit step 0, before any step is added. `ref` is the header to show for it."""
        assert self.last == 0, "revise(0) must come before a new start"
        self.head.step, self.refs[0] = 0, ref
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

    def add(self, ref: int, record: Json, hint: Any = None) -> None:
        """Append a step. `hint` is extra data from the reader, passed to `fold` on every replay."""
        doc = self.head
        step = doc.step = len(self.refs)
        if hint is not None:
            self.hints[step] = hint
        try:
            kind = self._fold_record(doc, record, hint)
            if kind not in _PLAIN_KINDS:
                self._check_unusual(kind, record)
        except Exception as error:
            kind = self._fail(error)
        self.refs.append(ref)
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
        if step >= self._next_check or doc.has_long_message:
            self._after_step()

    def add_patches(self, first_ref: int, patches: Sequence[Json], start: int) -> int:
        """Add steps for consecutive records that are each nothing but an RFC 6902 patch.

        It goes from `patches[start]`, whose ref is `first_ref + start`, up to the first that needs
        `add`, and returns the position of that.
        """
        while self._doubt is None and start < len(patches):
            step = len(self.refs)
            due = max(self._next_check, self._keyframe_steps[-1] + self.fold.keyframe_interval)
            run = patches[start : start + max(1, due - step + 1)]
            count = self._plain.apply(run, step)
            self.refs.extend(range(first_ref + start, first_ref + start + count))
            self.kinds += bytes([kinds.PATCH]) * count
            self.head.step, start = self.last, start + count
            if count and self.last >= self._next_check:
                self._after_step()
            if count < len(run):
                break
        return start

    def add_damage(self, ref: int, cause: str) -> None:
        """Append a step for a record that could not be read."""
        self._add_interruption(ref, Interruption(kinds.DAMAGED, cause))
        self._mark_failure("record", cause)

    def add_marker(self, ref: int, text: str) -> None:
        """Append a step that changes nothing and says what happened to the source."""
        self._add_interruption(ref, Interruption(kinds.MARKER, text))

    def doubt_next_step(self, reason: str) -> None:
        """A record that may have been this thread's was lost: later frames are uncertain."""
        self._doubt, self._next_check = reason, 0

    def take_doubt(self) -> str | None:
        """Withdraw the doubt that awaits the next step, for a caller that will add that later."""
        doubt, self._doubt = self._doubt, None
        return doubt

    def first_doubt_after(self, step: int) -> str | None:
        return next((reason for at, reason in self._doubts.items() if at > step), None)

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

    def revise(self, step: int) -> None:
        """Take back every step after `step`."""
        if step < self.last:
            self.copy_from(self, step)

    def entry(self, step: int) -> Entry:
        return Entry(self.refs[step], self.hints.get(step), self._doubts.get(step))

    def add_entry(self, entry: Entry) -> None:
        """Append a step whose record is no longer at hand. A doubt of what follows still stands."""
        pending, self._doubt = self._doubt, entry.doubt
        if entry.doubt is not None:
            self._next_check = 0
        if type(entry.hint) is not Interruption:
            self.add(entry.ref, self.store.record(entry.ref), entry.hint)
        elif entry.hint.kind == kinds.DAMAGED:
            self.add_damage(entry.ref, entry.hint.text)
        else:
            self.add_marker(entry.ref, entry.hint.text)
        if pending is not None:
            self.doubt_next_step(pending)

    def keep_snapshot(self) -> None:
        """Cache the document as it is now, so that a return to this step replays nothing."""
        self._cache.put(self.last, self.head.freeze())

    def _take_keyframes(self, source: "History", step: int) -> None:
        """Have the keyframes and the doubts of `source` up to `step`."""
        kept = bisect_right(source._keyframe_steps, step)
        self._keyframe_steps = source._keyframe_steps[:kept]
        self._keyframes = source._keyframes[:kept]
        self._doubts = {at: reason for at, reason in source._doubts.items() if at <= step}

    def copy_from(self, source: "History", step: int) -> None:
        """Become steps 0 to `step` of `source`, under the same numbers."""
        snapshot = source.snapshot_at(step)
        self._take_keyframes(source, step)
        self.hints = _hints_up_to(source, step)
        self.refs, self.kinds = source.refs[: step + 1], source.kinds[: step + 1]
        self.index = source.index.cut(step)
        for cached in [at for at in self._cache if at > step or source is not self]:
            self._cache.discard(cached)
        self.revision += 1
        self._resume_from(snapshot)

    def stretch(self) -> Stretch:
        """Its steps, with whatever is added to them until some are next taken back."""
        return Stretch(None, 0, self.refs, self.kinds, self.hints, self.index)

    def save(self) -> Saved:
        head = self.head.freeze(keep_growing=True)
        doubts, keyframes = (self._doubt, self._doubts), (self._keyframe_steps, self._keyframes)
        return Saved(self.stretch(), *doubts, *keyframes, head)

    def restore(self, saved: Saved) -> None:
        """Steps that have a base are for a `BranchHistory`, which was made with them."""
        if (steps := saved.steps).base is None:
            self.refs, self.kinds = steps.refs, steps.kinds
            self.hints, self.index = steps.hints, steps.index
            self.revision += 1
        self._doubt, self._doubts = saved.doubt, saved.doubts
        self._keyframe_steps, self._keyframes = saved.keyframe_steps, saved.keyframes
        self._cache.clear()
        self._unpacked = (None, EMPTY)
        self._resume_from(saved.head)

    def clear(self) -> None:
        start = Stretch(None, 0, array("Q", [NO_RECORD]), bytearray([kinds.START]), {}, Index())
        self.restore(Saved(start, None, {}, [0], [EMPTY], EMPTY))

    # Reading

    def snapshot_at(self, step: int) -> Snapshot:
        """The document after `step`. It never changes, and shares parts with its neighbours."""
        stepping_back = 0 < self._last_sought - step <= _STEPPING_DISTANCE
        self._last_sought = step
        if (known := self._cache.get(step)) is not None:
            return known
        # Replay frees as much as it makes, but meanwhile it would set off several collections.
        with collector_paused():
            return self._seek(step, stepping_back=stepping_back)

    def _seek(self, step: int, *, stepping_back: bool) -> Snapshot:
        at, start = self.nearest_snapshot(step)
        doc = Doc(start)
        while True:
            # Snapshots at halving distances make the next steps back cheap as well.
            stop = step - (step - at) // 2 if stepping_back else step
            self.replay(doc, at, stop)
            if stepping_back and len(self._cache) >= _CACHED_SNAPSHOTS:
                # Going backwards, the oldest snapshots are the ones that will be needed next.
                passed = max(self._cache, default=step)
                if passed > step:
                    self._cache.discard(passed)
            snapshot = self._cache.put(stop, doc.freeze())
            if stop == step:
                break
            at = stop
        if not stepping_back and any(length > _LONG_ARRAY for _, length in start.state.lengths):
            for old in list(self._cache)[:-_CACHED_WITH_LONG_ARRAYS]:
                self._cache.discard(old)
            # Then a jump frees as many objects as it keeps, and sets off no collection.
            self._unpacked = (None, EMPTY)
        return snapshot

    def nearest_snapshot(self, step: int) -> tuple[int, Snapshot]:
        """The latest step at or before `step` that replay can start from."""
        position = bisect_right(self._keyframe_steps, step) - 1
        at, keyframe = self._keyframe_steps[position], self._keyframes[position]
        cached = max((each for each in self._cache if at <= each <= step), default=None)
        if cached is not None:
            return cached, self._cache.peek(cached)
        if isinstance(keyframe, Snapshot):
            return at, keyframe
        if self._unpacked[0] is not keyframe:
            try:
                self._unpacked = (keyframe, keyframe.unpack())
            except ValueError:  # The index that held it has been damaged since it was opened.
                del self._keyframe_steps[position], self._keyframes[position]
                return self.nearest_snapshot(step)
        return at, self._unpacked[1]

    def replay(self, doc: Doc, after: int, to: int) -> None:
        """Take `doc` from step `after` to step `to`."""
        fold, hints, undo = self._fold_record, self.hints, doc.undo
        self.replayed_records += to - after
        refs = self.refs[after + 1 : to + 1]
        records = self.store.records(refs) if self.fold.folds_records else [None] * len(refs)
        for step, record in enumerate(records, after + 1):
            hint = hints.get(step)
            if type(hint) is not Interruption:
                doc.step = step
                try:
                    if fold(doc, record, hint) not in _KINDS:
                        roll_back(undo)
                except Exception:  # It was reported when the step was first folded.
                    roll_back(undo)
                undo.clear()

    def _resume_from(self, snapshot: Snapshot) -> None:
        # The document after the last step. Readers may look at it; only `add` changes it.
        self.head = Doc(snapshot, self.index, user_turns=self.fold.turns_start_at_user_messages)
        self._writes: list[Write] = []
        self.head.state.writes = self._writes
        self._plain = PlainPatches(self.head.state, self.index)
        # Putting this off at each revision would leave a thread that is often revised no keyframes.
        self._next_check = 0

    def _check_unusual(self, kind: object, record: Json) -> None:
        if kind != kinds.UNKNOWN:
            raise TypeError(f"`fold` must return one of `kinds`, not {kind!r}")
        if self.fold.may_change_state(record):
            cause = "is of a kind that is not known, and may have changed the state"
            self.head.set_trust("partial", f"the record at step {self.head.step} {cause}")

    def _add_interruption(self, ref: int, hint: Interruption) -> None:
        self.head.step = len(self.refs)
        self.hints[self.head.step] = hint
        self.refs.append(ref)
        self.kinds.append(hint.kind)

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
        read = position(self.refs[step]) - position(self.refs[previous + 1])
        # The head holds that message anyway, so a keyframe spares every later seek its record.
        is_due, self.head.has_long_message = self.head.has_long_message, False
        if not is_due and step - previous < interval and read < _BYTES_BETWEEN_KEYFRAMES:
            return
        if self.head.retained_bytes <= max(step - previous, 100) * _RETAINED_BYTES_PER_STEP + read:
            self._keyframes.append(self._new_keyframe(read))
            self._keyframe_steps.append(step)

    def _new_keyframe(self, read: int) -> "Snapshot | PackedKeyframe":
        state = self.head.state
        is_large = state.retained_bytes >= _SMALLEST_KEYFRAME_PACKED
        if not is_large or len(self._keyframes) < _KEYFRAMES_NEVER_PACKED:
            return self.head.freeze(keep_growing=True)
        # Bytes need no protection from later edits, which then need not copy what they change.
        # Only the growing arrays are shared, and a plain patch never writes inside one.
        is_plain = self._plain.has_applied(self._keyframe_steps[-1] + 1, self.last)
        lends = is_plain and not state.owns_a_growing_array
        packed = self._packed(self.head.freeze(keep_growing=True, lend_state=lends), read)
        return packed or self.head.freeze(keep_growing=True)

    def _packed(self, snapshot: Snapshot, read: int) -> "PackedKeyframe | None":
        """Packing may take no longer than reading did, so a huge state is seldom packed."""
        from unspool.replay.keyframes import pack_keyframe

        self._packing_debt = max(0, self._packing_debt - read)
        if self._packing_debt:
            return None
        try:
            packed = pack_keyframe(snapshot)
        except ValueError:  # It is nested too deeply.
            self._packing_debt = _BYTES_BETWEEN_KEYFRAMES * 64
            return None
        self._packing_debt = packed.size
        return packed if packed.size <= 2 * read else None


def _hints_up_to(history: History, step: int) -> dict[int, Any]:
    if step < history.last // 2:
        return {at: hint for at, hint in history.hints.items() if at <= step}
    hints = history.hints.copy()
    for later in range(step + 1, history.last + 1):
        hints.pop(later, None)
    return hints


def shared_steps(history: History, earlier_refs: "array[int]") -> int:
    """The last step up to which a history is still what it was when it had those refs."""
    return common_prefix(history.refs[1:], earlier_refs[1:], eq)
