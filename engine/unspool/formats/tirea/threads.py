"""Building threads from the versions of their files, and from run records."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from unspool.adapter import BadRecord, Context, Message, Reader, ThreadWriter
from unspool.adapter.reader import Ref, Work
from unspool.adapter.steps import find_step
from unspool.formats.tirea.order import Conversation, Place, place_patches
from unspool.formats.tirea.records import (
    CHILDREN_KEY,
    CLEANUP_SOURCE,
    INTERNAL,
    RUN_KEY,
    RUNS_FOLDER,
    PatchInfo,
    Run,
    embedded_threads,
    is_bookkeeping,
    is_thread,
    ops_of,
    patch_info,
    read_message,
    run_id_of,
    thread_faults,
    thread_title,
    time_in_id,
    u64_field,
)
from unspool.formats.tirea.steps import ERASED, MESSAGE_HINT, StepHint
from unspool.formats.tirea.sub_agents import messages_beside, run_of, starting_call
from unspool.formats.tirea.thread_file import Unreadable, Version
from unspool.model.detached import peek
from unspool.values.equality import common_prefix, equal, identical
from unspool.values.fields import as_object, lenient, required
from unspool.values.types import MISSING, Json, JsonObject

_STEPS_BETWEEN_YIELDS = 100
# A thread, with its parent and its agent if it was embedded in another.
_Found = tuple[Version, str | None, str | None]


class TireaReader(Reader):
    """Reads the versions of one thread file, its run records, and the threads embedded in it."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._threads: dict[str, TrackedThread] = {}
        # By thread id, then by run id.
        self._runs: dict[str, dict[str, Run]] = {}
        # By thread id: the run record that was updated last.
        self._latest_records: dict[str, JsonObject] = {}
        # Each embedded thread as it was last read.
        self._embedded: dict[str, Json] = {}

    def version(self, data: bytes) -> Work:
        version = Version.parse(data)
        yield None
        if Path(self.context.file).parent.name == RUNS_FOLDER and not is_thread(version.fields):
            self._read_run_record(version)
        else:
            yield from self._read_thread(version)

    def record(self, record: Json, ref: Ref) -> None:
        """Read one thread of several in a file: an export, or the saved versions of one thread."""
        line = self.context.place(ref)[1]
        for _ in self._read_thread(Version(as_object(record, "a thread"), line)):
            pass

    def damaged(self, text: str, line: int | None, cause: str) -> None:
        """Only report it: each record is a whole thread, so no other thread is affected."""
        self.context.report(line, cause)

    def caught_up(self) -> Work:
        for thread_id, thread in self._threads.items():
            thread.end_runs(self._runs.get(thread_id, {}))
            if record := self._latest_records.get(thread_id):
                parent = lenient(record, "parent_thread_id", str)
                _fill_in_lineage(thread.writer, parent, lenient(record, "agent_id", str))
            self._find_parent_call(thread.writer)
            yield None

    def _find_parent_call(self, writer: ThreadWriter) -> None:
        run_id = run_of(writer.id)
        if writer.parent_call or not (writer.parent and run_id):
            return
        if parent := self.context.threads.get(writer.parent):
            natives = (peek(each, "native") for each in parent.head.messages)
            writer.parent_call = starting_call(natives, run_id)
        else:
            messages = messages_beside(Path(writer.file), writer.parent)
            writer.parent_call = starting_call(messages, run_id)

    def _read_run_record(self, version: Version) -> None:
        record = version.fields
        if not version.faults:
            try:
                run, thread_id = Run.from_record(record), required(record, "thread_id", str)
            except BadRecord as error:
                version.faults.append((1, str(error)))
            else:
                runs = self._runs.setdefault(thread_id, {})
                runs[run.id] = run
                latest = u64_field(self._latest_records.get(thread_id), "updated_at")
                if (run.updated_at or 0) >= (latest or 0):
                    self._latest_records[thread_id] = record
        for line, cause in version.faults:
            self.context.report(line, f"bad run record: {cause}")

    def _read_thread(self, version: Version) -> Work:
        pending: list[_Found] = [(version, None, None)]
        seen: set[str] = set()
        while pending:
            version, parent, agent = pending.pop()
            version.check()
            for line, cause in version.faults:
                self.context.report(line, cause)
            for fault in thread_faults(version.fields):
                cause = f"tirea cannot load this thread: {fault}"
                self.context.report(version.line_of("metadata"), cause)
            thread_id = lenient(version.fields, "id", str)
            if not thread_id and (not version.fields or (version.faults and self._threads)):
                continue
            thread_id = thread_id or self.context.stem
            if thread_id in seen:
                continue
            seen.add(thread_id)
            if thread_id not in self._threads:
                writer = self.context.open_thread(thread_id, self_contained=True)
                self._threads[thread_id] = TrackedThread(self.context, writer)
            thread = self._threads[thread_id]
            yield from thread.update(version)
            _fill_in_lineage(thread.writer, parent, agent)
            pending += reversed(self._changed_children(thread.writer))

    def _changed_children(self, parent: ThreadWriter) -> list[_Found]:
        """The sub-agents in the parent's state that differ from when they were last read."""
        children: list[_Found] = []
        records = embedded_threads(parent.head.state.share((CHILDREN_KEY,)))
        written = parent.steps_that_may_write(CHILDREN_KEY) if records else []
        line = parent.place(written[-1] if written else 0)[1]
        for record in records:
            fields = record["thread"]
            if self._embedded.get(fields["id"]) is not fields:
                self._embedded[fields["id"]] = fields
                agent = lenient(record, "agent_id", str)
                children.append((Version(fields, line), parent.id, agent))
        return children


def _fill_in_lineage(writer: ThreadWriter, parent: str | None, agent: str | None) -> None:
    """Fill in a parent and title that are known from a run record or an enclosing thread."""
    writer.parent = writer.parent or parent
    if writer.parent:
        writer.title = writer.title or agent or None


class _NewItems(NamedTuple):
    """The messages or patches that are not steps yet, and their lines."""

    items: list[Json]
    lines: Sequence[int | None]


class TrackedThread:
    """One thread across the versions of its file. Each version adds only the steps that are new."""

    def __init__(self, context: Context, writer: ThreadWriter) -> None:
        self.writer = writer
        self._context = context
        self._reset()

    def _reset(self) -> None:
        # The version last read. Without a number, the next one starts the thread afresh.
        self._number: int | None = None
        self._base: Json = MISSING
        self._messages: list[Json] = []
        self._patches: list[Json] = []
        self._restored: JsonObject | None = None
        # For each of `_messages`, whether it could be read and so is in the conversation.
        self._readable = bytearray()
        self._run_id: str | None = None
        # The time of the latest message.
        self._message_time: int | None = None
        # By run id: its last step, and the latest time known of it.
        self._last_steps: dict[str, tuple[int, int | None]] = {}
        # By step: the run record that its hint holds.
        self._endings: dict[int, Run] = {}

    def update(self, version: Version) -> Work:
        if version.faults and self._number is not None:
            return  # Most likely a write in progress. What was seen stays.
        context, messages = _split_context(version)
        self._set_info(version, context)
        if self._number is None:
            yield from self._start(version, messages)
        else:
            yield from self._extend(version, messages, version.number - self._number - 1)
        self._number = None if version.faults else version.number
        self._restored = version.provenance.restored

    def end_runs(self, records: Mapping[str, Run]) -> None:
        """Put each finished run's record in the hint of that run's last step."""
        ended = {run.id: run for run in records.values() if run.outcome}
        wanted = {
            step: ended[run_id]
            for run_id, (step, time) in self._last_steps.items()
            if run_id in ended and not _has_resumed(ended[run_id], time)
        }
        if records and self._names_no_run():
            latest = max(records.values(), key=lambda run: run.updated_at or 0)
            wanted = {self._last_own_step: latest} if latest.outcome else {}
        for step in sorted(wanted.keys() | self._endings.keys()):
            if wanted.get(step) != self._endings.get(step):
                hint = self.writer.hint(step)
                self.writer.amend(step, hint._replace(ending=wanted.get(step)))
        self._endings = wanted

    def _names_no_run(self) -> bool:
        """Whether the thread has steps, but none that can be tied to a run record."""
        has_steps = self._last_own_step > 0
        return has_steps and not (self._run_id or self._last_steps or self._restored)

    @property
    def _last_own_step(self) -> int:
        """The last step that came from the file, and so is not one of the engine's markers."""
        steps = range(self.writer.last, 0, -1)
        return next((step for step in steps if self.writer.hint(step) is not None), 0)

    def _set_info(self, version: Version, context: list[Message]) -> None:
        writer = self.writer
        writer.metadata, writer.context = version.metadata, tuple(context)
        writer.owner = lenient(version.fields, "resource_id", str)
        writer.title = thread_title(version.metadata) or writer.title
        writer.parent = lenient(version.fields, "parent_thread_id", str) or writer.parent
        writer.origin = version.provenance.origin or writer.origin

    def _start(self, version: Version, messages: list[Json]) -> Work:
        """Build the thread from nothing."""
        self.writer.truncate(0)
        self._reset()
        self._base = version.fields.get("state", {})
        patches = version.items("patches")
        infos = [patch_info(patch) for patch in patches]
        yield None
        conversation = Conversation(messages)
        covered = max(
            self._count_covered(conversation, infos),
            min(version.provenance.messages, len(messages)),
        )
        with self.writer.start(self._keep_header(version)) as doc:
            doc.state.set((), self._base)
            doc.update_run(session_id=self.writer.id)
            doc.set_trust("exact")
            if "state" not in version.fields:
                doc.set_trust("partial", "the thread's base state is missing")
            elif covered:
                doc.set_trust("partial", ERASED)
        yield from self._add_lists(version, conversation, infos, covered, certain=False)

    def _extend(self, version: Version, messages: list[Json], missed: int) -> Work:
        """Add what a later version brings. `missed` commits since the last one were not seen."""
        patches, base = version.items("patches"), version.fields["state"]
        kept = _shared_start(self._messages, messages)
        yield None
        restored = version.provenance.restored
        is_restore = restored is not None and not equal(restored, self._restored)
        goes_back = is_restore or kept < len(self._messages)
        continues = (
            not goes_back
            and (identical(base, self._base) or equal(base, self._base))
            and _shared_start(self._patches, patches) == len(self._patches)
        )
        yield None
        hint = StepHint("snapshot", erased=len(self._patches), missed=max(missed, 0))
        if not continues:
            self._base, self._patches = base, []
        conversation = Conversation(messages[kept:])
        infos = [patch_info(patch) for patch in patches[len(self._patches) :]]
        covered = 0 if continues else self._count_covered(conversation, infos)
        if goes_back:
            self._add_restore(
                version, kept, hint._replace(takes_status=True), is_restore=is_restore
            )
            covered = max(covered, version.provenance.messages - kept if is_restore else 0)
            covered = min(covered, len(conversation.messages))
        snapshot = None if continues or goes_back else hint
        yield from self._add_lists(
            version, conversation, infos, covered, snapshot, certain=missed == 0
        )

    def _add_restore(
        self, version: Version, kept: int, hint: StepHint, *, is_restore: bool
    ) -> None:
        restored = version.provenance.restored
        step, target = lenient(restored, "step", int), None
        if is_restore and step is not None:
            target = find_step(self.writer, step, lenient(restored, "fingerprint", str))
        del self._messages[kept:], self._readable[kept:]
        self._run_id = self._message_time = None
        hint = hint._replace(part="restore", kept=sum(self._readable), target=target)
        self.writer.append(self._keep_header(version), version.header, hint)

    def _count_covered(self, conversation: Conversation, patches: Sequence[PatchInfo]) -> int:
        """How many of these messages are older than the base state."""
        count = 0
        if run := self._base_run():
            resumes = any(info.run and info.run.id == run.id for info in patches[1:])
            count = conversation.run_end(run.id, run.updated_at, resumes=resumes) or 0
        first = next((info for info in patches if info.source != CLEANUP_SOURCE), None)
        if first and first.run and not first.run.outcome:
            start = conversation.run_start(first.run.id, count)
            count = start[0] if start else count
        return count

    def _base_run(self) -> Run | None:
        return Run.from_state(lenient(self._base, RUN_KEY, dict))

    def _add_lists(
        self,
        version: Version,
        conversation: Conversation,
        infos: Sequence[PatchInfo],
        covered: int,
        snapshot: StepHint | None = None,
        *,
        certain: bool,
    ) -> Work:
        """Add the `covered` messages, which predate the base, then `snapshot`, then the rest.

        `certain` means that one commit added all of it, so no patch's place counts as a guess.
        """
        new_messages = _NewItems(
            list(conversation.messages), version.last_lines("messages", len(conversation.messages))
        )
        new_patches = _NewItems(
            version.items("patches")[len(self._patches) :],
            version.last_lines("patches", len(infos)),
        )
        run = self._base_run()
        # The first patch gives the status of the base state's run, so the base need not.
        restated = bool(run and infos and infos[0].run and infos[0].run.id == run.id)
        for at in range(covered):
            hint = MESSAGE_HINT._replace(
                starts_erased=snapshot is not None and not certain and at == 0
            )
            if at == covered - 1 and snapshot is None:
                own_run = run is not None and run_id_of(new_messages.items[at]) == run.id
                hint = hint._replace(ends_erased=True, takes_status=own_run and not restated)
            yield from self._add_message(new_messages, at, hint)
        cut_here = covered and len(self._messages) == version.provenance.messages
        if cut_here and not (run and run.outcome and run.id == self._run_id):
            # A fork or restore cut this run short, so its record describes an ending that is gone.
            self._last_steps.pop(self._run_id or "", None)
        if snapshot is not None:
            hint = snapshot._replace(takes_status=not restated)
            self.writer.append(self._keep_header(version), version.header, hint)
        added = covered
        for index, place in enumerate(place_patches(conversation, infos, covered)):
            for at in range(added, place.messages):
                yield from self._add_message(new_messages, at, MESSAGE_HINT)
            added = place.messages
            labelled = place._replace(inferred=None) if certain else place
            yield from self._add_patch(new_patches, index, infos[index], labelled)
        for at in range(added, len(new_messages.items)):
            yield from self._add_message(new_messages, at, MESSAGE_HINT)

    def _add_message(self, new: _NewItems, at: int, hint: StepHint) -> Work:
        message = new.items[at]
        self._run_id = run_id_of(message) or self._run_id
        self._messages.append(message)
        self._message_time = time_in_id(message)
        self._readable.append(self._add(new, at, hint, self._message_time))
        return self._yield_if_due()

    def _add_patch(self, new: _NewItems, at: int, info: PatchInfo, place: Place) -> Work:
        patch = new.items[at]
        if info.run:
            self._run_id = info.run.id
        self._patches.append(patch)
        hint = StepHint(
            "patch", place.inferred, call_id=place.call_id, replaced=self._replaced(patch)
        )
        # A call ends, and a run starts, a moment before the message that is committed with it.
        is_early = info.time is not None and info.time < (self._message_time or 0)
        if is_early and not u64_field(patch, "timestamp"):
            hint = hint._replace(not_before=self._message_time)
        self._add(new, at, hint, info.time, in_run=info.source != CLEANUP_SOURCE)
        return self._yield_if_due()

    def _add(
        self, new: _NewItems, at: int, hint: StepHint, time: int | None, *, in_run: bool = True
    ) -> bool:
        """Append an item as a step. Returns whether it could be folded."""
        record, writer = new.items[at], self.writer
        if type(record) is Unreadable:
            hint, record = hint._replace(unreadable=record.cause), record.text
        writer.append(self._context.keep(record, new.lines[at]), record, hint)
        step = writer.last
        folded = writer.is_folded(step)
        if folded and in_run and self._run_id:
            earlier = self._last_steps.get(self._run_id, (0, None))[1]
            self._last_steps[self._run_id] = (step, time or earlier)
        return folded

    def _yield_if_due(self) -> Work:
        return iter(() if self.writer.last % _STEPS_BETWEEN_YIELDS else (None,))

    def _replaced(self, patch: Json) -> tuple[tuple[int, Json], ...]:
        """The subtrees that a patch is about to replace, for its summary to show the change."""
        replaced = []
        for at, op in enumerate(ops_of(patch)):
            path, kind = op["path"], type(op.get("value"))
            if op.get("op") != "set" or kind not in (dict, list) or is_bookkeeping(path):
                continue
            state = self.writer.head.state
            if all(type(key) in (str, int) for key in path) and type(state.get(path)) is kind:
                replaced.append((at, state.share(path)))
        return tuple(replaced)

    def _keep_header(self, version: Version) -> Ref:
        return self._context.keep(version.header, version.line_of("state"))


def _shared_start(old: list[Json], new: list[Json]) -> int:
    """`common_prefix`, with a fast path for the usual case of a list that only grew."""
    return len(old) if identical(old, new[: len(old)]) else common_prefix(old, new)


def _has_resumed(run: Run, latest_time: int | None) -> bool:
    """Whether the thread went on after a record that says that its run is waiting."""
    return run.status == "waiting" and (latest_time or 0) > (run.updated_at or latest_time or 0)


def _split_context(version: Version) -> tuple[list[Message], list[Json]]:
    """Split the messages into a side chat's context and the thread's own."""
    messages, context = version.items("messages"), []
    with suppress(BadRecord):
        for record in messages[: version.provenance.context]:
            if lenient(record, "visibility", str) != INTERNAL:
                break
            context.append(read_message(record))
    return context, messages[len(context) :] if context else messages
