"""One thread across the versions of its file: each version adds only what is new."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from unspool.errors import BadRecord
from unspool.formats.reader import Context, Work
from unspool.formats.tirea import runtime
from unspool.formats.tirea.clues import CLEANUP_SOURCE, Clues, clues_in, ops_of
from unspool.formats.tirea.describing import is_bookkeeping
from unspool.formats.tirea.detection import title_of
from unspool.formats.tirea.folding import ERASED
from unspool.formats.tirea.messages import INTERNAL, read_message
from unspool.formats.tirea.notes import MESSAGE, Note
from unspool.formats.tirea.order import Conversation, Place, place_patches
from unspool.formats.tirea.runtime import Run
from unspool.formats.tirea.version import Unreadable, Version
from unspool.model.message import Message
from unspool.replay import kinds
from unspool.replay.step import find_again
from unspool.replay.timeline import Timeline
from unspool.values.equality import equal
from unspool.values.fields import lenient
from unspool.values.identical import common_prefix, identical
from unspool.values.types import MISSING, Json, JsonObject

_STEPS_BETWEEN_YIELDS = 100


class _News(NamedTuple):
    """The items of a list that are not yet on the timeline."""

    items: list[Json]
    lines: Sequence[int | None]


class TrackedThread:
    def __init__(self, context: Context, timeline: Timeline) -> None:
        self.timeline = timeline
        self._context = context
        self._forget()

    def _forget(self) -> None:
        # The version last taken. Without a number, the next one starts the timeline afresh.
        self._number: int | None = None
        self._base: Json = MISSING
        self._messages: list[Json] = []
        self._patches: list[Json] = []
        self._restored: JsonObject | None = None
        # For each of `_messages`, whether it could be read and so is in the conversation.
        self._readable = bytearray()
        self._run_id: str | None = None
        self._said_at: int | None = None
        self._last_steps: dict[str, tuple[int, int | None]] = {}
        self._endings: dict[int, Run] = {}

    def take(self, version: Version) -> Work:
        if version.faults and self._number is not None:
            return  # Most likely a write in progress. What was seen stays.
        context, messages = _split_context(version)
        self._label(version, context)
        if self._number is None:
            yield from self._start(version, messages)
        else:
            yield from self._go_on(version, messages, version.number - self._number - 1)
        self._number = None if version.faults else version.number
        self._restored = version.provenance.restored

    def end_runs(self, records: Mapping[str, Run]) -> None:
        """Put each finished run's record on that run's last step. Records come after steps."""
        history = self.timeline.history
        ended = {run.id: run for run in records.values() if run.outcome}
        wanted = {
            step: ended[run_id]
            for run_id, (step, time) in self._last_steps.items()
            if run_id in ended and not _has_resumed(ended[run_id], time)
        }
        if records and self._names_no_run():
            latest = max(records.values(), key=lambda run: run.updated_at or 0)
            wanted = {history.last: latest} if latest.outcome else {}
        steps = wanted.keys() | self._endings.keys()
        changed = [step for step in steps if wanted.get(step) != self._endings.get(step)]
        first, self._endings = min(changed, default=history.last + 1), wanted
        for step, (handle, note) in enumerate(history.revise(first - 1), first):
            history.add_again(handle, note._replace(ending=wanted.get(step)))

    def _names_no_run(self) -> bool:
        has_steps = self.timeline.history.last > 0
        return has_steps and not (self._run_id or self._last_steps or self._restored)

    def _label(self, version: Version, context: list[Message]) -> None:
        timeline = self.timeline
        timeline.metadata, timeline.context = version.metadata, tuple(context)
        timeline.owner = lenient(version.fields, "resource_id", str)
        timeline.title = title_of(version.metadata) or timeline.title
        timeline.parent = lenient(version.fields, "parent_thread_id", str) or timeline.parent
        timeline.origin = version.provenance.origin or timeline.origin

    def _start(self, version: Version, messages: list[Json]) -> Work:
        history = self.timeline.history
        history.revise(0)
        self._forget()
        self._base = version.fields.get("state", {})
        patches = version.items("patches")
        clues = [clues_in(patch) for patch in patches]
        yield
        talk = Conversation(messages)
        covered = max(self._covered(talk, clues), min(version.provenance.messages, len(messages)))
        with history.starting(self._keep_header(version)) as doc:
            doc.state.set((), self._base)
            doc.update_run(session_id=self.timeline.source_id)
            doc.set_trust("exact")
            if "state" not in version.fields:
                doc.set_trust("partial", "the thread's base state is missing")
            elif covered:
                doc.set_trust("partial", ERASED)
        yield from self._add_lists(version, talk, clues, covered, certain=False)

    def _go_on(self, version: Version, messages: list[Json], missed: int) -> Work:
        patches, base = version.items("patches"), version.fields["state"]
        kept = common_prefix(self._messages, messages)
        yield
        restored = version.provenance.restored
        is_restore = restored is not None and not equal(restored, self._restored)
        goes_back = is_restore or kept < len(self._messages)
        continues = (
            not goes_back
            and (identical(base, self._base) or equal(base, self._base))
            and common_prefix(self._patches, patches) == len(self._patches)
        )
        yield
        note = Note("snapshot", erased=len(self._patches), missed=max(missed, 0))
        if not continues:
            self._base, self._patches = base, []
        talk = Conversation(messages[kept:])
        clues = [clues_in(patch) for patch in patches[len(self._patches) :]]
        covered = 0 if continues else self._covered(talk, clues)
        if goes_back:
            self._go_back(version, kept, note._replace(reads_status=True), is_restore=is_restore)
            covered = max(covered, version.provenance.messages - kept if is_restore else 0)
            covered = min(covered, len(talk.messages))
        snapshot = None if continues or goes_back else note
        yield from self._add_lists(version, talk, clues, covered, snapshot, certain=missed == 0)

    def _go_back(self, version: Version, kept: int, note: Note, *, is_restore: bool) -> None:
        history, restored = self.timeline.history, version.provenance.restored
        step, mark = lenient(restored, "step", int), lenient(restored, "fingerprint", str)
        target = find_again(history, step, mark) if is_restore and step is not None else None
        del self._messages[kept:], self._readable[kept:]
        self._run_id = self._said_at = None
        note = note._replace(part="restore", kept=sum(self._readable), target=target)
        history.add(self._keep_header(version), version.header, note)

    def _covered(self, talk: Conversation, patches: Sequence[Clues]) -> int:
        """How many of these messages are older than the base state."""
        count = 0
        if run := self._base_run():
            goes_on = any(clues.run and clues.run.id == run.id for clues in patches[1:])
            count = talk.run_end(run.id, run.updated_at, goes_on=goes_on) or 0
        first = next((clues for clues in patches if clues.source != CLEANUP_SOURCE), None)
        if first and first.run and not first.run.outcome:
            start = talk.run_start(first.run.id, count)
            count = start[0] if start else count
        return count

    def _base_run(self) -> Run | None:
        return Run.from_state(lenient(self._base, runtime.RUN_KEY, dict))

    def _add_lists(
        self,
        version: Version,
        talk: Conversation,
        clues: Sequence[Clues],
        covered: int,
        snapshot: Note | None = None,
        *,
        certain: bool,
    ) -> Work:
        """Add the messages that the base covers, then `snapshot`, then the rest interleaved.

        What a single commit added is `certain` to belong together.
        """
        said = _News(list(talk.messages), version.last_lines("messages", len(talk.messages)))
        written = _News(
            version.items("patches")[len(self._patches) :],
            version.last_lines("patches", len(clues)),
        )
        run = self._base_run()
        restated = bool(run and clues and clues[0].run and clues[0].run.id == run.id)
        for at in range(covered):
            note = MESSAGE._replace(loses_state=snapshot is not None and not certain and at == 0)
            if at == covered - 1 and snapshot is None:
                own_run = run is not None and runtime.run_id_of(said.items[at]) == run.id
                note = note._replace(reaches_base=True, reads_status=own_run and not restated)
            yield from self._add_message(said, at, note)
        cut_here = covered and len(self._messages) == version.provenance.messages
        if cut_here and not (run and run.outcome and run.id == self._run_id):
            # A fork or restore cut this run short, so its record tells of another ending.
            self._last_steps.pop(self._run_id or "", None)
        if snapshot is not None:
            note = snapshot._replace(reads_status=not restated)
            self.timeline.history.add(self._keep_header(version), version.header, note)
        added = covered
        for index, place in enumerate(place_patches(talk, clues, covered)):
            for at in range(added, place.messages):
                yield from self._add_message(said, at, MESSAGE)
            added = place.messages
            labelled = place._replace(inferred=None) if certain else place
            yield from self._add_patch(written, index, clues[index], labelled)
        for at in range(added, len(said.items)):
            yield from self._add_message(said, at, MESSAGE)

    def _add_message(self, news: _News, at: int, note: Note) -> Work:
        message = news.items[at]
        self._run_id = runtime.run_id_of(message) or self._run_id
        self._messages.append(message)
        self._said_at = runtime.time_in_id(message)
        self._readable.append(self._add(news, at, note, self._said_at))
        return self._pause()

    def _add_patch(self, news: _News, at: int, clues: Clues, place: Place) -> Work:
        patch = news.items[at]
        if clues.run:
            self._run_id = clues.run.id
        self._patches.append(patch)
        note = Note("patch", place.inferred, call_id=place.call_id, replaced=self._replaced(patch))
        # A call ends, and a run starts, a moment before the message that is committed with it.
        is_early = clues.time is not None and clues.time < (self._said_at or 0)
        if is_early and not runtime.whole(patch, "timestamp"):
            note = note._replace(not_before=self._said_at)
        self._add(news, at, note, clues.time, in_run=clues.source != CLEANUP_SOURCE)
        return self._pause()

    def _add(
        self, news: _News, at: int, note: Note, time: int | None, *, in_run: bool = True
    ) -> bool:
        """Returns whether the step could be folded."""
        record, history = news.items[at], self.timeline.history
        if type(record) is Unreadable:
            note, record = note._replace(unreadable=record.cause), record.text
        history.add(self._context.keep(record, news.lines[at]), record, note)
        folded = history.kinds[-1] < kinds.FAILED_PATCH
        if folded and in_run and self._run_id:
            earlier = self._last_steps.get(self._run_id, (0, None))[1]
            self._last_steps[self._run_id] = (history.last, time or earlier)
        return folded

    def _pause(self) -> Work:
        return iter(() if self.timeline.history.last % _STEPS_BETWEEN_YIELDS else (None,))

    def _replaced(self, patch: Json) -> tuple[tuple[int, Json], ...]:
        """The runtime sets whole subtrees, so only what stood there before shows what changed."""
        state, replaced = self.timeline.history.head.state, []
        for at, op in enumerate(ops_of(patch)):
            path, kind = op["path"], type(op.get("value"))
            if op.get("op") != "set" or kind not in (dict, list) or is_bookkeeping(path):
                continue
            if all(type(key) in (str, int) for key in path) and type(state.get(path)) is kind:
                replaced.append((at, state.share(path)))
        return tuple(replaced)

    def _keep_header(self, version: Version) -> int:
        return self._context.keep(version.header, version.line_of("state"))


def _has_resumed(run: Run, latest_time: int | None) -> bool:
    """Whether the thread went on after a record that says that its run is waiting."""
    return run.status == "waiting" and (latest_time or 0) > (run.updated_at or latest_time or 0)


def _split_context(version: Version) -> tuple[list[Message], list[Json]]:
    """The history that a side chat's model is told, and the chat's own messages."""
    messages, context = version.items("messages"), []
    with suppress(BadRecord):
        for record in messages[: version.provenance.context]:
            if lenient(record, "visibility", str) != INTERNAL:
                break
            context.append(read_message(record))
    return context, messages[len(context) :] if context else messages
