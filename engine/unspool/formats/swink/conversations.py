"""Turning whole conversations, saved one after another, into the steps between them."""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Sequence
from operator import is_
from typing import NamedTuple

from unspool.adapter import BadRecord, Context, ThreadWriter
from unspool.formats.swink.files import FileKind
from unspool.formats.swink.steps import (
    Conversation,
    ExcludedHint,
    Inserted,
    Kept,
    MessageHint,
    RewriteHint,
    SaveHint,
)
from unspool.model.problem import Severity
from unspool.model.swink import UnknownName, message_faults, open_envelope, read_message
from unspool.values.codec import dumps
from unspool.values.diff import diff_ops
from unspool.values.equality import common_prefix
from unspool.values.types import Json, JsonObject

# How many steps a reader adds before it yields.
STEPS_PER_SLICE = 50
_EMPTY_STATE: JsonObject = {}


# Stored messages


class Finding(NamedTuple):
    """A problem in a file, as the arguments of `Context.report`."""

    line: int | None
    text: str
    severity: Severity = "warning"


class StoredMessage(NamedTuple):
    """A model message or custom envelope as a file holds it, checked."""

    record: Json
    is_custom: bool
    # The same for messages that differ only in `cache_hint`, which swink moves at every turn.
    identity: int
    # Why swink would refuse it.
    faults: tuple[BadRecord, ...] = ()
    # Whether it can be shown as a message in spite of any faults.
    is_readable: bool = True
    is_reply: bool = False
    # The call that it answers.
    call_id: str | None = None

    def findings(self, line: int | None, refusal: str) -> list[Finding]:
        """The problems of a message that is still shown. `refusal` says what swink does."""
        if self.is_custom:
            text = "a restore drops this custom message: {}"
            return [Finding(line, text.format(fault)) for fault in self.faults]
        if not (self.faults and self.is_readable):
            return []
        causes = "; ".join(map(str, self.faults))
        only_new = all(isinstance(fault, UnknownName) for fault in self.faults)
        return [refused(line, (UnknownName if only_new else BadRecord)(causes), refusal)]


def refused(line: int | None, fault: BadRecord, refusal: str) -> Finding:
    """A fault that swink refuses. An unknown name only warns, as a later swink may know it."""
    if isinstance(fault, UnknownName):
        return Finding(line, f"{fault}, so swink 0.12 {refusal}")
    return Finding(line, f"{fault}, so swink {refusal}", "error")


class MessagePool:
    """Checks each distinct message once, since every checkpoint repeats the one before."""

    def __init__(self) -> None:
        self._messages: dict[tuple[bool, str], StoredMessage] = {}
        self._identities: dict[tuple[bool, str], int] = {}

    def get(self, record: Json, *, is_custom: bool) -> StoredMessage:
        key = plain = (is_custom, text_of(record))
        if key not in self._messages:
            if not is_custom and type(record) is dict and "cache_hint" in record:
                plain = (False, text_of({k: v for k, v in record.items() if k != "cache_hint"}))
            identity = self._identities.setdefault(plain, len(self._identities))
            check = _checked_envelope if is_custom else _checked_message
            self._messages[key] = check(record, identity)
        return self._messages[key]


def text_of(record: Json) -> str:
    """A key for a record: text that is equal for equal JSON."""
    try:
        return json.dumps(record, sort_keys=True, check_circular=False)
    except (ValueError, RecursionError):
        return dumps(record)


def _checked_message(record: Json, identity: int) -> StoredMessage:
    if faults := tuple(message_faults(record)):
        try:
            read_message(record)
        except BadRecord as error:
            return StoredMessage(record, False, identity, (error.with_traceback(None),), False)
    call_id = record["tool_call_id"] if record["role"] == "tool_result" else None
    is_reply = record["role"] == "assistant"
    return StoredMessage(record, False, identity, faults, is_reply=is_reply, call_id=call_id)


def _checked_envelope(record: Json, identity: int) -> StoredMessage:
    try:
        open_envelope(record)
    except BadRecord as error:
        return StoredMessage(record, True, identity, (error,))
    return StoredMessage(record, True, identity)


# Steps


class Progress(NamedTuple):
    """How far the files read so far have taken a thread."""

    last_step: int = 0
    # The conversation in the latest file.
    messages: Sequence[StoredMessage] = ()
    # The document's conversation. It lacks unreadable messages, and may have older cache hints.
    folded: Sequence[StoredMessage] = ()
    state: Json = _EMPTY_STATE
    # The identities of replies that were taken back. An undone restore brings them again.
    taken_back: frozenset[int] = frozenset()


class StepBuilder:
    """Adds the steps that take a thread from its `progress` to what one file holds."""

    def __init__(
        self, context: Context, thread: ThreadWriter, file: str, progress: Progress
    ) -> None:
        self.progress = progress
        self._context, self._thread, self._file = context, thread, file
        self._folded = list(progress.folded)
        # The patch to the file's state, until `save` has added it.
        self._ops: list[JsonObject] = []
        self._call_ids: list[str] = []
        self._replies = 0
        self._cache_hints_moved = False

    def begin(self, messages: Sequence[StoredMessage], state: Json) -> int:
        """Take the file's conversation and state. Returns how many messages the thread has already.

        If the conversation does not extend the thread's, this adds a step that rewrites it.
        """
        old, self._ops = self.progress.messages, diff_ops(self.progress.state, state)
        self.progress = self.progress._replace(messages=messages, state=state)
        if len(old) <= len(messages) and all(map(is_, old, messages)):
            return len(old)
        same = shared_length(old, messages)
        if same == len(old):
            self._cache_hints_moved = True
            return same
        known, matched = _carried_over(old, messages, same)
        dropped, added = len(old) - same - matched, known - same - matched
        if known == same:
            replies = {message.identity for message in old[same:] if message.is_reply}
            self.progress = self.progress._replace(taken_back=self.progress.taken_back | replies)
        conversation = self._change_to(messages[:known])
        hint = RewriteHint(conversation, len(self._folded), dropped, added, known == same)
        self.add({"messages_before": len(old), "messages_after": known}, None, hint)
        return known

    def add(self, record: Json, line: int | None, hint: object) -> None:
        self._thread.append(self._context.keep(record, line, self._file), record, hint)

    def add_damage(self, record: Json, line: int | None, cause: str) -> None:
        self._thread.append_damage(record, line, cause, self._file)

    def add_message(
        self, message: StoredMessage, line: int | None, *, is_repeat: bool = False
    ) -> None:
        """Add a message to the conversation, or a step of damage if it cannot be read."""
        if not message.is_readable:
            self.add_damage(message.record, line, f"bad record: {message.faults[0]}")
            return
        self._folded.append(message)
        self._replies += message.is_reply
        if message.call_id is not None:
            self._call_ids.append(message.call_id)
        # Within the first turn after a save, the saved state still holds.
        unknown = bool(self._ops) and message.is_reply and self._replies == 2
        is_counted = is_repeat or message.identity in self.progress.taken_back
        self.add(
            message.record, line, MessageHint(message.is_custom, is_repeat, is_counted, unknown)
        )

    def add_excluded(
        self, message: StoredMessage, line: int | None, label: str, *, was_paid_for: bool = False
    ) -> None:
        """Show a message that swink leaves out of the conversation."""
        counts = was_paid_for and message.is_reply
        self.add(
            message.record,
            line,
            ExcludedHint(label, message.is_readable, message.is_custom, counts),
        )

    @property
    def state_differs(self) -> bool:
        return bool(self._ops)

    def save(self, record: Json, line: int | None, hint: SaveHint) -> None:
        """Add the step that sets the state. This fills in the changes that `hint` lists."""
        # A session's state line can come before the end of its conversation.
        if self._cache_hints_moved and hint.kind is not FileKind.SESSION:
            hint = hint._replace(conversation=self._change_to(self.progress.messages))
        calls = tuple(self._call_ids) if self._replies == 1 else ()
        self.add(record, line, hint._replace(ops=self._ops, call_ids=calls))
        self._ops = []

    def finish(self) -> Progress:
        return self.progress._replace(last_step=self._thread.last, folded=self._folded)

    def _change_to(self, messages: Sequence[StoredMessage]) -> Conversation:
        """The edit that makes `messages` the document's conversation. The caller adds its step."""
        old = self._folded
        self._folded = new = [message for message in messages if message.is_readable]
        same = common_prefix(old, new, is_)
        places = {id(old[at]): at for at in range(same, len(old))}
        parts: list[Kept | Inserted] = [Kept(0, same)]
        for message in new[same:]:
            at, last = places.get(id(message)), parts[-1]
            if at is None:
                parts.append(Inserted(message.record, message.is_custom))
            elif isinstance(last, Kept) and last.stop == at:
                parts[-1] = Kept(last.start, at + 1)
            else:
                parts.append(Kept(at, at + 1))
        return parts


def shared_length(old: Sequence[StoredMessage], new: Sequence[StoredMessage]) -> int:
    """How many messages at the start of two conversations are the same, cache hints aside."""
    return common_prefix(old, new, lambda one, other: one.identity == other.identity)


def _carried_over(
    old: Sequence[StoredMessage], new: Sequence[StoredMessage], same: int
) -> tuple[int, int]:
    """Match the old messages after the first `same` with new ones, in order.

    Returns the position in `new` after the last match, and the number of matches.
    """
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


# Runs


def run_key(messages: Sequence[StoredMessage]) -> int | None:
    """What tells one run from another: its first model message, which compaction keeps."""
    return next((message.identity for message in messages if not message.is_custom), None)


class Runs:
    """The threads of one id. The newest run has the id; those that it overwrote are `ID~run-N`."""

    def __init__(self, context: Context, thread_id: str) -> None:
        self.thread_id = thread_id
        self._context = context
        self._threads: dict[Hashable, ThreadWriter] = {}
        self._numbers: dict[Hashable, int] = {}

    def arrange(self, keys: Sequence[Hashable]) -> dict[Hashable, ThreadWriter]:
        """Keep a thread for each run in `keys`, which is oldest first, and drop any other."""
        for key in self._threads.keys() - set(keys):
            self._threads.pop(key).drop()
        for key in keys:
            number = self._numbers.setdefault(key, len(self._numbers) + 1)
            retired = key != keys[-1]
            name = f"{self.thread_id}~run-{number}" if retired else self.thread_id
            if key not in self._threads:
                self._threads[key] = self._context.open_thread(name, self_contained=True)
                self._threads[key].share_checkpoints(next(iter(self._threads.values())))
                if number > 1:
                    self._threads[key].start_summary = "a new run: it has another first message"
            thread = self._threads[key]
            if thread.id != name:
                thread.rename(name)
            thread.retired = retired
        return self._threads
