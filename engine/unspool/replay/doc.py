"""The document that a format's records edit: state, messages, run and scratch."""

from collections.abc import Sequence
from operator import sub
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from unspool.errors import BadRecord
from unspool.model.detached import evolve, peek
from unspool.model.message import Message
from unspool.model.problem import Severity
from unspool.model.run_state import RunState
from unspool.model.usage import add_known, add_usage, checked_cost, prompt_tokens
from unspool.replay import index as facts
from unspool.replay import kinds
from unspool.values.editor import Editor, Frozen, UndoLog
from unspool.values.preview import one_line, preview
from unspool.values.types import MISSING, JsonObject

if TYPE_CHECKING:
    from unspool.model.files import FileEvent

TextField = Literal["content", "thinking"]
_LONG_MESSAGE = 250_000


class Snapshot(NamedTuple):
    """An unchanging copy of a document, which shares its unchanged parts with others."""

    state: Frozen
    messages: Frozen
    scratch: Frozen
    run: RunState


class Splice(NamedTuple):
    """`messages[start:stop]` became `inserted`."""

    start: int
    stop: int
    inserted: Sequence[Message]


class TextAppended(NamedTuple):
    """A streamed piece was added to a message."""

    position: int
    field: TextField
    text: str


EMPTY = Snapshot(Frozen({}), Frozen([]), Frozen({}), RunState())


def kind_of_message(message: Message) -> int:
    if message.tool_calls:
        return kinds.CALL
    return kinds.RESULT if message.role == "tool" else kinds.MESSAGE


class Doc:
    """The document that a fold edits.

    `state` is what users see, and `scratch` the format's own memory; both are JSON editors.

    Every change goes through these methods and editors, so that a failed step can be undone. The
    methods that only note a fact do nothing when a step is folded again.
    """

    def __init__(
        self, start: Snapshot, index: facts.Index | None = None, *, user_turns: bool = False
    ) -> None:
        self.undo: UndoLog = []
        self.state = Editor(start.state, self.undo)
        self.scratch = Editor(start.scratch, self.undo)
        self.step = 0
        self.index = index
        self.message_journal: list[Splice | TextAppended] | None = None
        self.file_journal: list[FileEvent] | None = None
        self._messages = Editor(start.messages, self.undo)
        self._run = [start.run]
        self.user_turns = user_turns
        # A message has come whose record takes long to parse. The history resets it.
        self.has_long_message = False
        # Streamed text waits here in pieces, because joining at each delta would be quadratic.
        self._streams: dict[tuple[int, TextField], list[str]] = {}
        self._streamed_bytes = 0

    # Messages

    @property
    def messages(self) -> Sequence[Message]:
        """The conversation. Reading it joins streamed text, so avoid that for each delta."""
        self._join_streams()
        messages: list[Message] = self._messages.value
        return messages

    @property
    def message_count(self) -> int:
        return len(self._messages.value)

    def add_message(self, message: Message, error: str | None = None) -> int:
        """Append a message, and return the kind of step that this makes.

        For a failed one, `error` says why, where its content is an envelope around that.
        """
        if self.message_journal is not None:
            count = self.message_count
            self.message_journal.append(Splice(count, count, (message,)))
        self._messages.append((), message)
        self.has_long_message |= len(message.content) > _LONG_MESSAGE
        self._note_message(message, error=error)
        return kind_of_message(message)

    def replace_message(self, position: int, message: Message) -> None:
        self.splice_messages(position, position + 1, (message,))

    def set_messages(self, messages: Sequence[Message]) -> None:
        """Make the conversation `messages`. Those that were there already do not count as new."""
        old, start, end = self.messages, 0, 0
        shorter = min(len(old), len(messages))
        while start < shorter and (old[start] is messages[start] or old[start] == messages[start]):
            start += 1
        while end < shorter - start and old[-1 - end] == messages[-1 - end]:
            end += 1
        self.splice_messages(start, len(old) - end, messages[start : len(messages) - end])

    def splice_messages(self, start: int, stop: int, inserted: Sequence[Message] = ()) -> None:
        """Replace `messages[start:stop]`."""
        if not 0 <= start <= stop <= self.message_count:
            raise BadRecord(f"the thread has no messages {start} to {stop}")
        if start == stop and not inserted:
            return
        removed = self.messages[start:stop]
        if self.message_journal is not None:
            self.message_journal.append(Splice(start, stop, tuple(inserted)))
        if start == self.message_count:
            for message in inserted:
                self._messages.append((), message)
        else:
            items = self._messages.own(self._messages.box, 0)
            items[start:stop] = inserted
            self.undo.append((items, slice(start, start + len(inserted)), removed))
        if self.index is not None:
            known = {_identity(message) for message in removed}
            old_calls = {call for message in removed for call in message.tool_calls}
            for message in inserted:
                self._note_message(message, new=_identity(message) not in known, known=old_calls)

    def append_text(self, position: int, text: str, field: TextField = "content") -> None:
        """Extend a message's text by one streamed piece."""
        if type(text) is not str:
            raise BadRecord(f"streamed text must be a string, not {preview(text, 40)}")
        if not 0 <= position < self.message_count:
            raise BadRecord(f"the thread has no message {position}")
        key = (position, field)
        if key not in self._streams:
            so_far = getattr(self._messages.value[position], field) or ""
            self._streams[key] = [so_far]
            self._streamed_bytes = max(self._streamed_bytes, len(so_far))
            self.undo.append((self._streams, key, MISSING))
        self._streams[key].append(text)
        self.undo.append((self._streams[key], -1, MISSING))
        if self.message_journal is not None:
            self.message_journal.append(TextAppended(position, field, text))

    # The run

    @property
    def run(self) -> RunState:
        """The run state. Change it only with `update_run` and `add_usage`."""
        return self._run[0]

    def update_run(self, **changes: Any) -> None:
        before = self._run[0]
        self.undo.append((self._run, 0, before))
        self._run[0] = after = evolve(before, **changes)
        if self.index is not None and "total_usage" in changes:
            tokens = after.total_tokens
            if tokens is not None and tokens != before.total_tokens:
                self._add_fact(self.index.tokens, facts.TokenTotal(self.step, tokens))
                added = map(sub, _spent(after), _spent(before))
                self._add_fact(self.index.spending, facts.Spending(self.step, *added))
        if self.index is not None and after.model != before.model and type(after.model) is str:
            self._add_fact(self.index.models, facts.Label(self.step, after.model))

    def add_usage(
        self, usage: JsonObject | None, *, prompt: int | None = None, cost: float | None = None
    ) -> None:
        """Count one model call. `usage` comes from `token_usage` and may be a correction.

        Pass `prompt`, the input with its cache, where cache reads are not counted on top of input.
        """
        run = self.run
        changes: JsonObject = {"cost": add_known(run.cost, checked_cost(cost))}
        if usage is not None:
            whole_prompt = prompt_tokens(usage) if prompt is None else prompt
            changes["total_usage"] = add_usage(run.total_usage, usage)
            changes["prompt_tokens"] = add_known(run.prompt_tokens, whole_prompt)
        self.update_run(**changes)

    # Facts about this step

    def begin_turn(self, turn_id: str | None = None) -> None:
        if self.index is not None:
            self._add_fact(self.index.turn_edges, facts.TurnEdge(self.step, turn_id))

    def end_turn(self, message_count: int | None = None) -> None:
        """The latest turn ends here. Pass `message_count` if later messages are already present."""
        if self.index is not None:
            count = self.message_count if message_count is None else message_count
            self._add_fact(self.index.turn_edges, facts.TurnEdge(self.step, None, count))

    def add_earlier_turn(self, turn_id: str, message_count: int) -> None:
        """A finished turn arrives here that came before all the known ones, as by paging."""
        if self.index is not None:
            self._add_fact(self.index.turn_edges, facts.TurnEdge(self.step, turn_id, message_count))

    def mark_checkpoint(self, checkpoint_id: str) -> None:
        if self.index is not None:
            self._add_fact(self.index.checkpoints, facts.Label(self.step, checkpoint_id))

    def mark_request(self) -> None:
        """This step is a model's answer, or its failure, and `Reader.request` has what was sent."""
        if self.index is not None:
            self._flag(self.index.model_calls)

    def mark_bookkeeping(self) -> None:
        """This step is the runtime's own business, which the timeline folds away at first."""
        if self.index is not None:
            self._flag(self.index.bookkeeping)

    def mark_compaction(self) -> None:
        """Here the history that the model is sent was replaced by a shorter one."""
        if self.index is not None:
            self._flag(self.index.compactions)

    @property
    def wants_files(self) -> bool:
        """False while an event would only mark its step, so that any cheap one will do."""
        return self.file_journal is not None

    def touch_file(self, event: "FileEvent") -> None:
        """Tell what this step did to a file, or read in one. A relative path is in the project."""
        if self.file_journal is not None:
            self.file_journal.append(event)
        if self.index is not None:
            self._flag(self.index.file_events)

    def mark_rewind(self, target: int) -> None:
        """The thread went back to step `target`; the steps since are abandoned."""
        if self.index is not None and 0 <= target < self.step:
            self._add_fact(self.index.rewinds, facts.Rewind(self.step, target))

    def mark_failed(
        self, message: str, cause: Literal["patch", "record", "tool", "run"] = "run"
    ) -> None:
        """The run reports an error here. A result with `is_error` is marked without this."""
        if self.index is not None:
            self._add_fact(
                self.index.failures, facts.Failure(self.step, cause, one_line(message, 400))
            )

    def remark(self, message: str, severity: Severity = "warning") -> None:
        """Report a problem with this record that does not stop it from being folded."""
        if self.index is not None:
            self._add_fact(self.index.remarks, facts.Remark(self.step, severity, message))

    def set_trust(self, trust: facts.Trust, reason: str | None = None) -> None:
        """Set the trust of frames from this step on. Only `exact` lifts an earlier doubt."""
        if self.index is None:
            return
        current = self.index.trust[-1].trust if self.index.trust else "exact"
        if trust != current and (trust, current) != ("partial", "uncertain"):
            self._add_fact(self.index.trust, facts.TrustChange(self.step, trust, reason))

    @property
    def trust(self) -> tuple[facts.Trust, str | None] | None:
        """The trust so far, with its reason. None during a replay, when nothing is indexed."""
        return None if self.index is None else self.index.trust_at(self.step)[1:]

    # For the engine

    @property
    def retained_bytes(self) -> int:
        """About how much memory a snapshot taken now would keep alive."""
        editors = (self.state, self.scratch, self._messages)
        return self._streamed_bytes + sum(editor.retained_bytes for editor in editors)

    def freeze(self, *, keep_growing: bool = False, lend_state: bool = False) -> Snapshot:
        """With `lend_state`, the snapshot's state holds only until the next edit."""
        self._join_streams()
        self.undo.clear()
        self._streamed_bytes = 0
        state = (self.state.view if lend_state else self.state.freeze)(keep_growing=keep_growing)
        editors = (self._messages, self.scratch)
        messages, scratch = (each.freeze(keep_growing=keep_growing) for each in editors)
        return Snapshot(state, messages, scratch, self.run)

    def _join_streams(self) -> None:
        for key in list(self._streams):
            position, field = key
            pieces = self._streams.pop(key)
            self.undo.append((self._streams, key, pieces))
            message = evolve(self._messages.value[position], **{field: "".join(pieces)})
            self._messages.set((position,), message)

    def _flag(self, listed: list[facts.Flag]) -> None:
        if not listed or listed[-1].step != self.step:
            self._add_fact(listed, facts.Flag(self.step))

    def _add_fact(self, listed: list[Any], fact: object) -> None:
        listed.append(fact)
        self.undo.append((listed, -1, MISSING))

    def _note_message(
        self,
        message: Message,
        *,
        new: bool = True,
        known: set[Any] | None = None,
        error: str | None = None,
    ) -> None:
        index = self.index
        if index is None:
            return
        for call in message.tool_calls:
            if not known or call not in known:
                fact = facts.Call(self.step, call.id, call.name, peek(call, "arguments"))
                self._add_fact(index.calls, fact)
                earlier = index.calls_by_id.get(call.id, MISSING)
                self.undo.append((index.calls_by_id, call.id, earlier))
                index.calls_by_id[call.id] = fact
        if not new:
            return
        if message.tool_call_id is not None:
            self._add_fact(index.answers, facts.Answer(self.step, message.tool_call_id))
        if message.is_error:
            self.mark_failed(error or message.content, "tool" if message.role == "tool" else "run")
        if message.role == "user" and self.user_turns:
            self.begin_turn()


def _spent(run: RunState) -> tuple[int, int, int, int]:
    count = (run.total_usage or {}).get
    cached = (count("cache_read_input_tokens") or 0) + (count("cached_input_tokens") or 0)
    written = count("cache_creation_input_tokens") or 0
    return run.prompt_tokens or 0, cached, written, count("output_tokens") or 0


def _identity(message: Message) -> tuple[object, ...]:
    return message.role, message.id or message.content, message.tool_call_id, message.is_error
