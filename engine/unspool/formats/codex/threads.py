"""Reading rollouts into threads: which lines become steps, and what forks and reverts inherit."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from unspool.adapter import BadRecord, Context, Reader, ThreadWriter, chat
from unspool.adapter.files import first_records
from unspool.adapter.reader import Ref, Work
from unspool.dialects import openai
from unspool.errors import SourceError
from unspool.formats.codex import lines, sessions
from unspool.formats.codex.lines import Line
from unspool.formats.codex.steps import NO_HINT, LineHint, fold_header, fold_line, settings_of
from unspool.formats.codex.tracking import CallTracker
from unspool.model.origin import Origin
from unspool.values.codec import dumps
from unspool.values.fields import lenient
from unspool.values.preview import clip
from unspool.values.times import to_unix
from unspool.values.types import Json, JsonObject

_THREAD_METADATA = ("cwd", "cli_version", "originator", "source", "git")
# How many lines may stand between a prompt and its event.
_LINES_TO_ITS_EVENT = 8
# A parent logs the call's result a moment after its sub-agent's first lines.
_SEARCHES_FOR_PARENT_CALL = 5


# Choosing the steps


class UsageFilter:
    """Lets one line through for each model call."""

    def __init__(self, *, paginated: bool) -> None:
        self._responses: set[str] = set()
        self._has_records = False
        self._running_total: Json = None
        # A fork starts by repeating the last count of its parent, whose file may be gone.
        self._model_has_answered = not paginated

    def passes(self, line: Line) -> bool:
        if line.type == "token_usage_record":
            return self._is_new_response(line.payload)
        if line.is_event("token_count"):
            return self._is_new_count(line.payload.get("info"))
        if line.is_from_model:
            self._model_has_answered = True
        return True

    def _is_new_response(self, record: JsonObject) -> bool:
        # Some gateways give every response the same id; the running total still tells them apart.
        response_id = lenient(record, "response_id", str)
        response = response_id and f"{response_id} {record.get('thread_token_usage')}"
        is_new, self._has_records = response not in self._responses, True
        self._responses.update(filter(None, [response]))
        return is_new

    def _is_new_count(self, info: Json) -> bool:
        if info is None or self._has_records:
            return False
        total = lenient(info, "total_token_usage", dict)
        is_repeat, self._running_total = total is not None and total == self._running_total, total
        return self._model_has_answered and not is_repeat


class StepWriter:
    """Decides which lines become steps, and gives each its hint.

    A user item is held back until the event that shows it was typed, which comes just after it.
    """

    def __init__(self, thread: ThreadWriter, *, paginated: bool) -> None:
        # The first prompt, of the thread's own lines (False) and of those it inherits (True).
        self._prompts: dict[bool, str] = {}
        self._thread = thread
        self._usage = UsageFilter(paginated=paginated)
        self._skipped: list[Ref] = []
        self._settings: str | None = None
        self._calls = CallTracker()
        self._held: list[tuple[Ref, Json, LineHint]] = []
        # The user item whose event may still come, and the step that it has or will have.
        self._undecided: tuple[Line, int] | None = None
        self._announced: str | None = None
        self._has_prompt_events = False
        # The step of the latest token count, until the next message or turn.
        self._count_step: int | None = None

    @property
    def first_prompt(self) -> str | None:
        return self._prompts.get(False) or self._prompts.get(True)

    def skip(self, ref: Ref) -> None:
        self._skipped.append(ref)

    def take(self, ref: Ref, record: Json, line: Line, *, inherited: bool) -> None:
        self._check_prompt(line)
        if not self._is_step(line):
            self.skip(ref)
            return
        self._track_counts(line)
        hint = LineHint(tuple(self._skipped), inherited, commands=self._calls.take_commands())
        self._skipped.clear()
        if line.is_item(*openai.CALLS):
            self._calls.call(line, self._thread.last + len(self._held) + 1)
        elif line.is_item(*openai.OUTPUTS):
            hint, refused_plan = self._calls.output(line, hint)
            if refused_plan is not None:
                self.flush()
                self._correct(refused_plan, failed=True)
        elif line.role == "user" and self._announced is not None and self._announced in line.text:
            hint, self._announced = hint._replace(typed=True), None
        elif line.role == "user":
            self._undecided = line, self._thread.last + 1
            self._held.append((ref, record, hint))
            return
        if self._held:
            self._held.append((ref, record, hint))
        else:
            self._add(ref, record, hint)

    def mark_inherited(self, last: int) -> None:
        """Mark the steps up to `last` as inherited: another thread now counts their tokens."""
        self.flush()
        for step in range(1, last + 1):
            hint = self._thread.hint(step) or NO_HINT
            if not hint.inherited:
                self._thread.amend(step, hint._replace(inherited=True))

    def flush(self) -> None:
        """Add the held steps as they look now. A later event can still correct that."""
        held, self._held = self._held, []
        for step in held:
            self._add(*step)

    def _add(self, ref: Ref, record: Json, hint: LineHint) -> None:
        self._thread.append(ref, record, None if hint == NO_HINT else hint)
        if hint.inherited not in self._prompts:
            self._keep_if_prompt(lines.read_line(record), hint)

    def _correct(self, step: int, **changes: Json) -> LineHint:
        """Change the hint of a recent step, and return the new one."""
        hint = (self._thread.hint(step) or NO_HINT)._replace(**changes)
        self._thread.amend(step, hint)
        # Reading the head folds again now. Otherwise every later line would be parsed twice.
        _ = self._thread.head
        return hint

    def _keep_if_prompt(self, line: Line, hint: LineHint) -> None:
        if line.role == "user":
            is_typed = lines.looks_typed(line.payload) if hint.typed is None else hint.typed
            self._prompts.update({hint.inherited: line.text} if is_typed else {})

    def _track_counts(self, line: Line) -> None:
        """Supersede a token count when a file's first usage record reports the same call again."""
        if line.is_event("token_count"):
            self._count_step = self._thread.last + len(self._held) + 1
        elif line.is_from_model or line.role or line.is_event("task_started", "turn_started"):
            self._count_step = None
        elif line.type == "token_usage_record" and self._count_step is not None:
            self.flush()
            self._correct(self._count_step, superseded=True)
            self._count_step = None

    def _is_step(self, line: Line) -> bool:
        if line.type in ("session_meta", "world_state") or line.is_silent:
            return False
        if line.type == "turn_context":
            before, self._settings = self._settings, settings_of(line.payload)
            return before != self._settings
        if line.is_event(*lines.CALL_ENDINGS):
            return self._calls.ending(line)
        return self._usage.passes(line)

    def _check_prompt(self, line: Line) -> None:
        """Decide whether the latest user item was typed, if this line shows that."""
        if line.is_from_model:
            self._announced = None
        if line.announces_prompt:
            self._has_prompt_events, self._announced = True, line.text
        if self._undecided is None:
            return
        item, step = self._undecided
        lines_since = self._thread.last + len(self._held) - step
        if line.announces_prompt and (line.text in item.text or lines.looks_typed(item.payload)):
            self._announced = None
            self._mark_typed(item, step, True)
        elif line.role or line.is_from_model or lines_since > _LINES_TO_ITS_EVENT:
            # A missing event means something only if the file has others, or a prompt comes next.
            is_missed = self._has_prompt_events or line.role == "user"
            is_injected = is_missed and not lines.is_labelled(item.payload)
            self._mark_typed(item, step, False if is_injected else None)

    def _mark_typed(self, item: Line, step: int, typed: bool | None) -> None:
        """Record whether a user item was typed. None leaves that to `looks_typed`."""
        self._undecided = None
        if typed is not None and typed != lines.looks_typed(item.payload):
            if self._held:
                ref, record, hint = self._held[0]
                self._held[0] = ref, record, hint._replace(typed=typed)
            else:
                corrected = self._correct(step, typed=typed)
                if self._prompts.get(corrected.inherited) == item.text:
                    del self._prompts[corrected.inherited]
                if corrected.inherited not in self._prompts:
                    self._keep_if_prompt(item, corrected)
        self.flush()


# A fork's history: pointed at in its parent's file, or copied from there


class Prefix(NamedTuple):
    """The start of an ancestor's file. It ends at an ordinal or, in a file with none, a byte."""

    path: Path
    meta: JsonObject
    end_ordinal: int | None
    end_byte: int | None

    def records(self, context: Context) -> Iterator[tuple[Ref, Json]]:
        """The lines of the prefix. Raises `SourceError` at the end if the file is too short."""
        ordinal = -1
        for ref, record in context.records_in(self.path, self.end_byte):
            known = lenient(record, "ordinal", int)
            ordinal = ordinal + 1 if known is None else known
            if self.end_ordinal is not None and ordinal >= self.end_ordinal:
                return
            yield ref, record
        if self.end_ordinal is not None and ordinal + 1 < self.end_ordinal:
            raise SourceError(f"it ends before ordinal {self.end_ordinal - 1}")


def _prefixes_of(meta: JsonObject, path: Path) -> tuple[list[Prefix], str | None]:
    """The prefixes that a fork's `history_base` leads to, oldest first, and why any are missing."""
    prefixes: list[Prefix] = []
    seen = {path.absolute()}
    while (base := lenient(meta, "history_base", dict)) is not None:
        thread_id = lenient(base, "thread_id", str)
        end_ordinal = lenient(base, "end_ordinal_exclusive", int)
        end_byte = lenient(base, "end_byte_offset", int)
        if not thread_id or (end_ordinal is None and (end_byte is None or end_byte < 0)):
            return prefixes, "'history_base' does not say which thread and how much of it"
        found = sessions.find_rollout(thread_id, path, seen)
        if found is None:
            loops = any(sessions.header_of(each).get("id") == thread_id for each in seen)
            trouble = "leads back to this fork in a loop" if loops else "is missing"
            return prefixes, f"the rollout of parent thread {clip(thread_id, 60)} {trouble}"
        # Ordinals outlive a change of line endings or of encoding, which offsets do not.
        if end_ordinal is not None and any("ordinal" in each for each in first_records(found)):
            end_byte = None
        meta = sessions.header_of(found)
        by_ordinal = end_ordinal if end_byte is None else None
        prefixes.insert(0, Prefix(found, meta, by_ordinal, end_byte))
        seen.add(found.absolute())
    return prefixes, None


class CopiedPrefix:
    """Tells the lines that a fork copied from its parent from its own."""

    def __init__(self, header: JsonObject) -> None:
        self._meta = meta = lines.read_line(header).payload
        made = lenient(meta, "timestamp", str) or lenient(header, "timestamp", str)
        self._made_at = to_unix(made)
        self._parent_lines: set[int] = set()
        self._ended = False
        # A sub-agent may have copied nothing, and still write lines just like its parent's.
        self._may_be_fresh = "forked_from_id" not in meta

    def predates_fork(self, record: Json) -> bool:
        written_at = to_unix(lenient(record, "timestamp", str))
        return written_at is not None and self._made_at is not None and written_at < self._made_at

    def read_parent(self, context: Context, path: Path) -> Work:
        """Learn the parent's lines, which shows the copies even where they were given new times."""
        for _, record in context.records_in(path):
            try:
                self._parent_lines.add(_fingerprint(lines.read_line(record)))
            except BadRecord:
                continue
            yield None

    def holds(self, record: Json, line: Line) -> bool:
        """Whether the line is a copy. Call it once for each line, in order."""
        if line.type == "token_usage_record" and "thread_id" in line.payload:
            return bool(line.payload["thread_id"] != self._meta.get("id"))
        if self._ended:
            return False
        known = self._parent_lines
        if self.predates_fork(record) or (known and _fingerprint(line) in known):
            return True
        # A copy may have been edited, or have lines added, without the copying being over.
        self._ended = line.is_event("token_count") and line.payload.get("info") is not None
        is_own_turn = line.is_event("task_started", "turn_started") or line.announces_prompt
        self._ended |= self._may_be_fresh and (is_own_turn or line.is_from_model)
        return False


def _fingerprint(line: Line) -> int:
    return hash(dumps(line.payload))


# Readers


class ThreadReader(Reader):
    """Reads all the rollouts of one thread.

    The newest has the thread's id, and each earlier one, which a revert undid, is a branch.
    """

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._rollouts: dict[str, RolloutReader] = {}
        self._shared_steps: dict[str, int] = {}

    def record(self, record: Json, ref: Ref) -> None:
        self._rollout().record(record, ref)

    def damaged(self, text: str, line: int | None, cause: str) -> None:
        self._rollout().damaged(text, line, cause)

    def caught_up(self) -> Work:
        current = self.context.file
        for file, rollout in self._rollouts.items():
            self.context.file = file
            yield from rollout.caught_up()
        self.context.file = current
        files = sorted(self._rollouts, key=lambda file: sessions.order_of(Path(file)))
        threads = [thread for file in files if (thread := self._rollouts[file].thread)]
        if len(threads) > 1:
            self._link_branches(threads)

    def _rollout(self) -> "RolloutReader":
        if self.context.file not in self._rollouts:
            self._rollouts[self.context.file] = RolloutReader(self.context)
        return self._rollouts[self.context.file]

    def _link_branches(self, threads: list["_Thread"]) -> None:
        """Name the rollouts, given oldest first, and make each a branch of the next."""
        thread_id = threads[0].id
        for thread in threads:
            rollout_id = (sessions.ids_in_name(Path(thread.writer.file)) or ("", ""))[1]
            name = thread_id if thread is threads[-1] else f"{thread_id}~{rollout_id}"
            if thread.writer.id != name and name not in self.context.threads:
                thread.writer.rename(name)
        for thread, successor in pairwise(threads):
            shared = min(successor.inherited_steps, thread.writer.last)
            thread.writer.origin = Origin(successor.writer.id, shared, "branch")
            if self._shared_steps.get(thread.writer.file) != shared:
                self._shared_steps[thread.writer.file] = shared
                thread.steps.mark_inherited(shared)


class RolloutReader(Reader):
    """Reads one file. The lines of a fork wait until what it inherits has been read."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.thread: _Thread | None = None
        # A fork's own lines wait here until its parent has been read.
        self._deferred: deque[Callable[[], None]] | None = None

    def record(self, record: Json, ref: Ref) -> None:
        line = lines.read_line(record)
        if self.thread is None:
            has_header = line.type == "session_meta"
            context = self.context
            self.thread = _Thread(context, record, ref) if has_header else _Thread(context)
            if self.thread.is_fork:
                self._deferred = deque()
            if has_header:
                return
        if self._deferred is None:
            self.thread.take_own(ref, record)
        else:
            self.thread.second_record = self.thread.second_record or record
            self._deferred.append(partial(self.thread.take_own_again, ref))

    def damaged(self, text: str, line: int | None, cause: str) -> None:
        if self._deferred is not None:
            self._deferred.append(partial(self.damaged, text, line, cause))
            return
        if self.thread is not None:
            self.thread.steps.flush()
        super().damaged(text, line, cause)

    def threads_named_in(self, text: str) -> list[ThreadWriter]:
        return [self.thread.writer] if self.thread else []

    def caught_up(self) -> Work:
        thread = self.thread
        if thread is None:
            return
        if self._deferred is not None and (self._deferred or "history_base" in thread.meta):
            deferred, self._deferred = self._deferred, None
            yield from thread.inherit()
            while deferred:
                deferred.popleft()()
                yield None
        thread.steps.flush()
        thread.find_parent_call()
        thread.writer.context = tuple(thread.parent_context.messages)
        thread.writer.title = sessions.title_of(thread.meta, thread.steps.first_prompt)


class _Thread:
    """The thread of one rollout: its header, the history it inherits, and then its own lines."""

    def __init__(self, context: Context, header: Json = None, ref: Ref | None = None) -> None:
        self._context = context
        self._header = header
        self.meta: JsonObject = lines.read_line(header).payload if header else {}
        self.second_record: Json = None
        self._copied: CopiedPrefix | None = None
        self.inherited_steps = 0
        self._searches_left = _SEARCHES_FOR_PARENT_CALL
        self.id = lenient(self.meta, "id", str) or sessions.id_in_name(context.stem)
        self.writer = self._open(ref)
        self.steps = StepWriter(self.writer, paginated="ordinal" in (header or ()))
        # The part of its parent's conversation that a sub-agent was given. It makes no steps.
        self.parent_context = chat.blank_doc()
        fold_header(self.parent_context, self.meta)

    @property
    def is_fork(self) -> bool:
        """Whether it may start with another thread's history."""
        is_paginated = "ordinal" in (self._header or ())
        may_have_copied = sessions.parent_of(self.meta) and not is_paginated
        return bool(
            self.meta.get("history_base") or self.meta.get("forked_from_id") or may_have_copied
        )

    def take_own(self, ref: Ref, record: Json) -> None:
        self._take(ref, record, self.meta, inherited=False)

    def take_own_again(self, ref: Ref) -> None:
        self.take_own(ref, self._context.record(ref))

    def inherit(self) -> Work:
        """Read the history that the header points to, or find out which lines are copies of it."""
        if self.meta.get("history_base"):
            yield from self._read_prefixes()
        elif "subagent_history_start_ordinal" not in self.meta:
            yield from self._find_copies()

    def find_parent_call(self) -> None:
        if self.writer.parent_call is None and self._searches_left:
            self._searches_left -= 1
            self.writer.parent_call = sessions.spawning_call(self.meta, Path(self._context.file))

    def _open(self, ref: Ref | None) -> ThreadWriter:
        meta = self.meta
        thread_id = self._context.free_id(self.id)
        writer = self._context.open_thread(thread_id, self_contained=bool(meta))
        writer.parent = sessions.parent_of(meta)
        writer.project = lenient(meta, "cwd", str)
        writer.origin = sessions.origin_of(meta, Path(self._context.file))
        writer.metadata = {key: meta[key] for key in _THREAD_METADATA if key in meta}
        with writer.start(ref) as doc:
            fold_header(doc, meta)
            if self._header is None:
                doc.set_trust("partial", "the rollout's session_meta line is missing")
        return writer

    def _take(self, ref: Ref, record: Json, meta: JsonObject, *, inherited: bool) -> None:
        line = lines.read_line(record)
        ordinal = lenient(record, "ordinal", int)
        own_from = lenient(meta, "subagent_history_start_ordinal", int)
        if ordinal is not None and own_from is not None and ordinal < own_from:
            self.steps.skip(ref)
            self._add_to_context(ref, record)
            return
        if self._copied is not None:
            inherited = self._copied.holds(record, line)
        self.steps.take(ref, record, line, inherited=inherited)

    def _add_to_context(self, ref: Ref, record: Json) -> None:
        try:
            if lines.read_line(record).type in ("response_item", "compacted"):
                fold_line(self.parent_context, record, NO_HINT)
        except BadRecord as error:
            self._context.report(self._context.place(ref)[1], f"bad record: {error}")

    def _read_prefixes(self) -> Work:
        prefixes, trouble = _prefixes_of(self.meta, Path(self._context.file))
        if trouble is not None:
            self._mark_partial(trouble)
        for prefix in prefixes:
            try:
                yield from self._read_prefix(prefix)
            except SourceError as error:
                self._mark_partial(trouble := f"{prefix.path.name}: {error}")
        self.steps.flush()
        self.inherited_steps = self.writer.last
        if self.writer.origin is not None and trouble is None:
            self.writer.origin = replace(self.writer.origin, step=self.inherited_steps)

    def _read_prefix(self, prefix: Prefix) -> Work:
        for ref, record in prefix.records(self._context):
            try:
                if isinstance(record, BadRecord):
                    raise record
                if lines.read_line(record).type != "session_meta":
                    self._take(ref, record, prefix.meta, inherited=prefix.meta.get("id") != self.id)
            except BadRecord as error:
                self.steps.flush()
                text = (self._context.raw(ref) or b"").decode(errors="backslashreplace")
                file, line = self._context.place(ref)
                self.writer.append_damage(text, line, str(error), file)
            yield None

    def _mark_partial(self, cause: str) -> None:
        reason = f"the history before the fork is not whole: {cause}"
        self._context.report(self._header_line(), reason, "warning")
        with self.writer.start() as doc:
            doc.set_trust("partial", reason)

    def _find_copies(self) -> Work:
        self._copied = copied = CopiedPrefix(self._header)
        if copied.predates_fork(self.second_record):
            return
        parent_id = str(self.meta.get("forked_from_id") or sessions.parent_of(self.meta))
        own = Path(self._context.file).absolute()
        if path := sessions.find_rollout(parent_id, own, {own}):
            with suppress(SourceError):
                yield from copied.read_parent(self._context, path)
                return
        if lenient(self.second_record, "type", str) == "session_meta":
            cause = "the parent's rollout is missing, so tokens copied from it are counted here too"
            self._context.report(self._header_line(), cause, "warning")

    def _header_line(self) -> int | None:
        return self.writer.place(0)[1]
