"""A format's view of a thread: `ThreadView` reads its steps, and `ThreadWriter` builds them."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

from unspool.model.message import Message
from unspool.model.origin import Origin
from unspool.model.run_state import RunState
from unspool.replay import kinds
from unspool.replay.doc import Doc, Snapshot, Splice
from unspool.replay.fold import Description, Interruption
from unspool.replay.history import NO_RECORD, Entry, History
from unspool.replay.index import Trust
from unspool.replay.step import describe
from unspool.replay.timeline import Timeline
from unspool.slices import Work
from unspool.values.editor import Editor
from unspool.values.preview import clip
from unspool.values.types import Json, JsonObject, KeyPath

if TYPE_CHECKING:
    from unspool.replay.branches import Trunk

# Names a record. Only the workspace knows what the number means.
Ref: TypeAlias = int
T = TypeVar("T")
_STEPS_PER_SLICE = 100
_DAMAGED_TEXT_KEPT = 100_000


class Contents(NamedTuple):
    """The document after one step. It shares parts with other steps, so do not change it."""

    state: Json
    messages: Sequence[Message]
    run: RunState
    scratch: Json


def contents_of(snapshot: Snapshot) -> Contents:
    state, messages = snapshot.state.value, snapshot.messages.value
    return Contents(state, messages, snapshot.run, snapshot.scratch.value)


class _Info(Generic[T]):
    """A fact about a thread that its timeline holds."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, thread: "ThreadView", owner: type | None = None) -> T:
        value: T = getattr(thread._timeline, self._name)
        return value

    def __set__(self, thread: "ThreadWriter", value: T) -> None:
        setattr(thread._timeline, self._name, value)


class ThreadView:
    """The steps of a thread, as a format needs them to write a fork. Step 0 is the start."""

    title = _Info[str | None]()
    owner = _Info[str | None]()
    # The id of the thread that owns this one as a sub-agent.
    parent = _Info[str | None]()
    # The id of the parent's tool call that started it.
    parent_call = _Info[str | None]()
    # The folder that the agent worked in.
    project = _Info[str | None]()
    origin = _Info[Origin | None]()
    metadata = _Info[JsonObject]()
    # What the model is told without it being part of the conversation, as in a side chat.
    context = _Info[tuple[Message, ...]]()
    # Commands take this thread when several are top-level and none is named.
    is_default = _Info[bool]()
    format = _Info[str]()
    file = _Info[str]()
    # Its source was overwritten, and a new run has taken its id.
    retired = _Info[bool]()
    # The summary of step 0.
    start_summary = _Info[str]()

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline

    @property
    def _history(self) -> History:
        return self._timeline.history

    @property
    def id(self) -> str:
        """The id in the source. Where two files use the same one, users see it with an ending."""
        return self._timeline.source_id

    @property
    def last(self) -> int:
        return self._history.last

    def ref(self, step: int) -> Ref | None:
        """None for a start that has no header."""
        ref = self._history.refs[step]
        return None if ref == NO_RECORD else ref

    def record(self, step: int) -> Json:
        ref = self.ref(step)
        return None if ref is None else self._history.store.record(ref)

    def raw(self, step: int) -> bytes | None:
        """The record's bytes, if it is a whole line of a file."""
        ref = self.ref(step)
        return None if ref is None else self._history.store.raw(ref)

    def resolve(self, ref: Ref) -> Json:
        """The record that any reference names, such as one that is kept in a hint."""
        return self._history.store.record(ref)

    def place(self, step: int) -> tuple[str, int | None]:
        ref = self.ref(step)
        return (self.file, None) if ref is None else self._history.store.place(ref)

    def hint(self, step: int) -> Any:
        """None also for a step that the format did not add: damage, or a marker."""
        hint = self._history.hints.get(step)
        return None if type(hint) is Interruption else hint

    def kind(self, step: int) -> int:
        return self._history.kinds[step]

    def is_folded(self, step: int) -> bool:
        """False for a step that changed nothing: a failed patch, damage, or a marker."""
        return self.kind(step) < kinds.FAILED_PATCH

    def describe(self, step: int) -> tuple[Json, Description]:
        """A step's record with its secrets masked, and its description."""
        return describe(self._history, step)

    def at(self, step: int) -> Contents:
        return contents_of(self._history.snapshot_at(step))

    def trust(self, step: int) -> tuple[Trust, str | None]:
        return self._history.index.trust_at(step)[1:]

    @property
    def checkpoints(self) -> Sequence[tuple[int, str]]:
        """The step and id of each."""
        return self._history.index.checkpoints

    @property
    def has_requests(self) -> bool:
        return bool(self._history.index.model_calls)

    def steps_that_may_write(self, *path: str) -> list[int]:
        return self._history.index.steps_that_may_write(path)

    def steps_behind_messages(self, last: int) -> list[list[int]]:
        """For each message at step `last`, the steps whose records it was made from."""
        history = self._history
        doc = Doc(history.snapshot_at(0))
        journal = doc.message_journal = []
        made: list[tuple[Message, list[int]]] = [(each, [0]) for each in doc.messages]
        for step in range(1, last + 1):
            history.replay(doc, step - 1, step)
            for splice in (each for each in journal if type(each) is Splice):
                removed = made[splice.start : splice.stop]
                known = {id(message): steps for message, steps in removed}
                made[splice.start : splice.stop] = [
                    (message, known.get(id(message)) or _steps_with(step, message, removed))
                    for message in splice.inserted
                ]
            journal.clear()
        return [steps for _, steps in made]

    def relatives(self) -> Iterator["ThreadView"]:
        """The other threads of the same file that hang from the same top-level thread."""
        return map(ThreadView, self._timeline.relatives())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ThreadView) and other._timeline is self._timeline

    def __hash__(self) -> int:
        return id(self._timeline)


def _steps_with(step: int, new: Message, removed: list[tuple[Message, list[int]]]) -> list[int]:
    grew_from_one = len(removed) == 1 and removed[0][0].role == new.role == "assistant"
    return [*removed[0][1], step] if grew_from_one else [step]


def timeline_of(thread: ThreadView) -> Timeline:
    """For the engine. A format has no use for it."""
    return thread._timeline


def move_to_timeline(thread: ThreadView, timeline: Timeline) -> None:
    """For the engine: a thread turns out to be one that was listed, and callers hold that."""
    own = thread._timeline
    vars(timeline).update(vars(own) | {"id": timeline.id, "source_id": timeline.source_id})
    own.siblings[:] = [timeline if each is own else each for each in own.siblings]
    thread._timeline = timeline


class ValueView:
    """A JSON value that later steps will change, to be read by path."""

    __slots__ = ("_editor",)

    def __init__(self, editor: Editor) -> None:
        self._editor = editor

    @property
    def value(self) -> Json:
        return self._editor.value

    def get(self, path: KeyPath, default: Json = None) -> Json:
        return self._editor.get(path, default)

    def share(self, path: KeyPath = ()) -> Json:
        """The value at `path`, to keep: from now on no step will change it."""
        return self._editor.share(path)


class Head:
    """The document after a thread's last step, to be read at once and not kept."""

    __slots__ = ("_doc", "scratch", "state")

    def __init__(self, doc: Doc) -> None:
        self._doc = doc
        self.state, self.scratch = ValueView(doc.state), ValueView(doc.scratch)

    @property
    def messages(self) -> Sequence[Message]:
        return self._doc.messages

    @property
    def message_count(self) -> int:
        return self._doc.message_count

    @property
    def run(self) -> RunState:
        return self._doc.run


class _Append(Protocol):
    def __call__(self, ref: Ref, record: Json, hint: Any = None, /) -> None: ...


class Threads(Protocol):
    """What a writer needs of the workspace."""

    file: str

    def open_thread(self, id: str, *, self_contained: bool = False) -> "ThreadWriter": ...

    def rename(self, thread: "ThreadWriter", id: str) -> None: ...

    def drop(self, thread: "ThreadWriter") -> None: ...


class ThreadWriter(ThreadView):
    """Builds one thread. Its `title`, `parent`, `origin` and the like are set by assignment.

    A change to earlier steps does not fold the later ones again at once. That is done for a whole
    batch of changes: after the reader's `caught_up`, or when something is read that depends on it.
    """

    # Add a step at the end. `hint` is extra data from the reader: it is stored with the step, and
    # passed to `fold` and `describe` each time. An attribute, since it is called for every record.
    append: _Append
    _trunk: "Trunk | None" = None

    def __init__(self, timeline: Timeline, threads: Threads) -> None:
        super().__init__(timeline)
        self._threads = threads
        self._folded = timeline.history_so_far
        # While changes wait: the last folded step that still stands, and the steps after it.
        self._kept: int | None = None
        self._waiting: list[Entry] = []
        # The order key of each step from 1 on, as far as `insert` has needed them.
        self.order_keys: list[Any] = []
        self._late: list[tuple[Any, Entry]] = []
        # The greatest key among the late steps.
        self._last_key: Any = None
        self._head = Head(self._folded.head)
        self.append = self._folded.add

    @property
    def _history(self) -> History:
        if self._kept is not None:
            for _ in self.settle():
                pass
        return self._folded

    @property
    def last(self) -> int:
        if self._kept is None:
            return self._folded.last
        return self._kept + len(self._waiting) + len(self._late)

    @property
    def head(self) -> Head:
        doc = self._history.head
        if self._head._doc is not doc:
            self._head = Head(doc)
        return self._head

    def ref(self, step: int) -> Ref | None:
        ref = self._entry(step).ref
        return None if ref == NO_RECORD else ref

    def hint(self, step: int) -> Any:
        hint = self._entry(step).hint
        return None if type(hint) is Interruption else hint

    @contextmanager
    def start(self, ref: Ref | None = None) -> Iterator[Doc]:
        """Edit the document of step 0. `ref` names the header to show for it."""
        if self._folded.last:
            self._take_back(0)
            self._folded.revise(0)
        with self._folded.starting(self._folded.refs[0] if ref is None else ref) as doc:
            yield doc

    def append_patches(self, first_ref: Ref, patches: Sequence[Json], start: int) -> int:
        """`append` for many records whose fold only applies a patch. See `History.add_patches`."""
        return self._folded.add_patches(first_ref, patches, start) if self._kept is None else start

    def insert(self, key: Any, ref: Ref, record: Json, hint: Any = None) -> None:
        """Add a step in the order of `key`, after any with an equal key."""
        keys = self.order_keys
        # A step that was appended stays behind the one before it.
        keys += [keys[-1] if keys else key] * (self.last - len(self._late) - len(keys))
        if self._late or (keys and key < keys[-1]):
            self._take_back(self._folded.last)
            self._last_key = max(self._last_key, key) if self._late else key
            self._late.append((key, Entry(ref, hint, self._folded.take_doubt())))
        else:
            keys.append(key)
            self.append(ref, record, hint)

    def amend(self, step: int, hint: Any, *, refold: bool = True) -> None:
        """Give a step another hint. Without `refold`, only its description may depend on that."""
        if type(self._entry(step).hint) is Interruption:
            return
        if refold:
            self._take_back(step - 1)
        if self._kept is not None and step > self._kept:
            at = step - self._kept - 1
            self._waiting[at] = self._waiting[at]._replace(hint=hint)
        elif hint is None:
            self._folded.hints.pop(step, None)
        else:
            self._folded.hints[step] = hint

    def truncate(self, step: int) -> None:
        """Take back every step after `step`."""
        self._sort_late()
        if step < self.last:
            kept = self._folded.last if self._kept is None else self._kept
            self._kept, self.append = min(kept, step), self._append_later
            # A record that was lost before a dropped step is still lost.
            doubts = [each.doubt for each in self._waiting[step - self._kept :]]
            doubts.append(self._folded.first_doubt_after(step) if step < kept else None)
            if doubt := next(filter(None, doubts), None):
                self._folded.doubt_next_step(doubt)
            del self._waiting[step - self._kept :], self.order_keys[step:]

    def branch(self, step: int, id: str) -> "ThreadWriter":
        """A new thread that has this one's steps up to `step`, and this one as its origin."""
        branch = self._threads.open_thread(id, self_contained=True)
        branch.rebase(self, step)
        branch.owner, branch.origin = self.owner, Origin(self.id, step, "branch")
        return branch

    def rebase(self, source: ThreadView, step: int) -> None:
        """Have just the steps of `source` up to `step`, under the same numbers."""
        history = source._history
        self._kept, self._waiting, self.order_keys, self._late = None, [], [], []
        self.append = self._folded.add
        self._folded.copy_from(history, step)

    def abandon(self, step: int, id: str, last: int | None = None) -> "ThreadWriter":
        """Go back to `step`. A new thread has what this one had, or with `last` only up to there.

        Unlike `branch` and then `rebase`, this keeps no second copy of the steps that they share.
        It is for threads whose steps are appended, and not inserted.
        """
        from unspool.replay.branches import Trunk

        history = self._history
        last = history.last if last is None else last
        doubt = history.first_doubt_after(last)
        self._trunk = self._trunk or Trunk(history)
        branch = self._threads.open_thread(id, self_contained=True)
        put_history(branch, self._trunk.split(step, last))
        branch.owner, branch.origin = self.owner, Origin(self.id, step, "branch")
        if doubt is not None:
            branch.doubt(doubt)
        return branch

    def expect_return(self) -> None:
        """The thread may soon go back to its last step. That will then fold nothing again."""
        self._history.keep_snapshot()

    def append_damage(
        self, record: Json, line: int | None, cause: str, file: str | None = None
    ) -> None:
        """Add a step for a record that cannot be read, or for the text of its line."""
        kept = clip(record, _DAMAGED_TEXT_KEPT) if type(record) is str else record
        ref = self._folded.store.keep(kept, file or self._threads.file, line)
        self._add(Entry(ref, Interruption(kinds.DAMAGED, cause)))

    def doubt(self, reason: str) -> None:
        """A record was lost that may have been this thread's: later frames are uncertain."""
        self._history.doubt_next_step(reason)

    def share_checkpoints(self, other: ThreadView) -> None:
        """Let each thread find the other's checkpoints, though no origin links the two."""
        family = other._timeline.siblings
        family += [each for each in (other._timeline, self._timeline) if each not in family]
        self._timeline.siblings = family

    def rename(self, id: str) -> None:
        self._threads.rename(self, id)

    def drop(self) -> None:
        self._threads.drop(self)

    def settle(self) -> Work:
        """Fold the steps that are waiting. The workspace calls this after `caught_up`."""
        self._sort_late()
        while self._kept is not None:
            self._folded.revise(self._kept)
            entries, self._waiting = self._waiting, []
            for entry in entries[:_STEPS_PER_SLICE]:
                self._folded.add_entry(entry)
            if len(entries) <= _STEPS_PER_SLICE:
                self._kept, self.append = None, self._folded.add
                return
            del entries[:_STEPS_PER_SLICE]
            self._kept, self._waiting = self._folded.last, entries
            yield None

    def _add(self, entry: Entry) -> None:
        entry = entry._replace(doubt=self._folded.take_doubt())
        if self._late:
            # It goes behind every step so far, whichever of them has the greatest key.
            self._last_key = (
                max(self._last_key, self.order_keys[-1]) if self.order_keys else self._last_key
            )
            self._late.append((self._last_key, entry))
        elif self._kept is None:
            self._folded.add_entry(entry)
        else:
            self._waiting.append(entry)

    def _append_later(self, ref: Ref, record: Json, hint: Any = None, /) -> None:
        self._add(Entry(ref, hint))

    def _entry(self, step: int) -> Entry:
        self._sort_late()
        if self._kept is not None and step > self._kept:
            return self._waiting[step - self._kept - 1]
        return self._folded.entry(step)

    def _take_back(self, step: int) -> None:
        """Make every step after `step` wait to be folded again."""
        kept = self._folded.last if self._kept is None else self._kept
        self._waiting[:0] = map(self._folded.entry, range(step + 1, kept + 1))
        self._kept, self.append = min(kept, step), self._append_later

    def _sort_late(self) -> None:
        if not self._late:
            return
        late, self._late = self._late, []
        first = bisect_right(self.order_keys, min(key for key, _ in late))
        self._take_back(first)
        assert self._kept is not None
        at = first - self._kept
        known = zip(self.order_keys[first:], self._waiting[at:], strict=True)
        merged = sorted([*known, *late], key=itemgetter(0))
        self.order_keys[first:] = [key for key, _ in merged]
        self._waiting[at:] = [entry for _, entry in merged]


def put_history(thread: ThreadWriter, history: History) -> None:
    """For the engine: give a thread that has no steps yet another history."""
    thread._folded = thread._timeline.history_so_far = history
    thread.append = history.add
