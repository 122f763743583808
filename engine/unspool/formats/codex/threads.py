"""Reading rollouts into threads: their own lines, and what forks and reverts inherit."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

from unspool.adapter import BadRecord, Context, Reader, ThreadWriter, chat
from unspool.adapter.reader import Ref, Work
from unspool.errors import SourceError
from unspool.formats.codex import lines, sessions
from unspool.formats.codex.ancestry import CopiedPrefix, Dependency, Prefix, prefixes_of
from unspool.formats.codex.choosing import StepWriter
from unspool.formats.codex.steps import NO_HINT, fold_header, fold_line
from unspool.model.origin import Origin
from unspool.values.fields import lenient
from unspool.values.types import Json, JsonObject

_THREAD_METADATA = ("cwd", "cli_version", "originator", "source", "git")
# A parent logs the call's result a moment after its sub-agent's first lines.
_SEARCHES_FOR_PARENT_CALL = 5


class ThreadReader(Reader):
    """Reads all the rollouts of one thread.

    The newest has the thread's id, and each earlier one, which a revert undid, is a branch.
    """

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._rollouts: dict[str, RolloutReader] = {}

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

    def save(self) -> Json:
        saved = [each.save() for each in self._rollouts.values() if each.thread]
        return None if None in saved else saved

    def resume(self, saved: Json) -> None:
        for each in saved:
            rollout = RolloutReader(self.context)
            rollout.resume(each)
            self._rollouts[self.context.place(each["first"])[0]] = rollout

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
            if thread.shared_steps != shared:
                thread.shared_steps = shared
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
            self.thread = _Thread(self.context, record if has_header else None, ref)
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

    def save(self) -> Json:
        return self.thread.save() if self.thread and self._deferred is None else None

    def resume(self, saved: Json) -> None:
        for dependency in saved["dependencies"]:
            Dependency(*dependency).check()
        ref, writer = saved["first"], self.context.threads[saved["writer"]]
        header = self.context.record(ref) if saved["has_header"] else None
        self.thread = _Thread(self.context, header, ref, writer)
        self.thread.resume(saved)


class _Thread:
    """The thread of one rollout: its header, the history it inherits, and then its own lines."""

    def __init__(
        self, context: Context, header: Json, first: Ref, writer: ThreadWriter | None = None
    ) -> None:
        """`first` names the file's first record. A thread that is resumed has its `writer`."""
        self._context = context
        self._first = first
        self._header = header
        self.meta: JsonObject = lines.read_line(header).payload if header else {}
        self.second_record: Json = None
        self._copied: CopiedPrefix | None = None
        self.inherited_steps = 0
        # For a part that a revert undid: how many of its steps the next rollout has too.
        self.shared_steps: int | None = None
        self._dependencies: list[Dependency] = []
        # A rollout that it needs is missing or cut short, and may yet turn up.
        self._lacks_history = False
        self._context_refs: list[Ref] = []
        self._searches_left = _SEARCHES_FOR_PARENT_CALL
        self.id = lenient(self.meta, "id", str) or sessions.id_in_name(context.stem)
        self.writer = writer or self._open(first if header else None)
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
            path = Path(self._context.place(self._first)[0])
            self.writer.parent_call = sessions.spawning_call(self.meta, path)

    def save(self) -> Json:
        if self._lacks_history or (self._copied and self._copied.needs_parent):
            return None
        return {
            "id": self.id,
            "writer": self.writer.id,
            "first": self._first,
            "has_header": self._header is not None,
            "dependencies": [list(each) for each in self._dependencies],
            "copying_ended": self._copied.ended if self._copied else None,
            "inherited_steps": self.inherited_steps,
            "shared_steps": self.shared_steps,
            "context": list(self._context_refs),
            "steps": self.steps.save(),
        }

    def resume(self, saved: JsonObject) -> None:
        self.id, self._context_refs = saved["id"], list(saved["context"])
        self.inherited_steps, self.shared_steps = saved["inherited_steps"], saved["shared_steps"]
        self._dependencies = [Dependency(*each) for each in saved["dependencies"]]
        if saved["copying_ended"] is not None:
            self._copied = CopiedPrefix(self._header)
            self._copied.ended = saved["copying_ended"]
        for ref in self._context_refs:
            with suppress(BadRecord):  # It was reported when it was first read.
                fold_line(self.parent_context, self._context.record(ref), NO_HINT)
        self.steps.resume(saved["steps"])
        self.find_parent_call()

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
                self._context_refs.append(ref)
                fold_line(self.parent_context, record, NO_HINT)
        except BadRecord as error:
            self._context.report(self._context.place(ref)[1], f"bad record: {error}")

    def _read_prefixes(self) -> Work:
        prefixes, trouble = prefixes_of(self.meta, Path(self._context.file))
        if trouble is not None:
            self._mark_partial(trouble)
        for prefix in prefixes:
            try:
                yield from self._read_prefix(prefix)
                self._dependencies.append(Dependency.on(prefix.path, may_grow=True))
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
        self._lacks_history = True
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
                self._dependencies.append(Dependency.on(path, may_grow=False))
                yield from copied.read_parent(self._context, path)
                return
        self._lacks_history = True
        if lenient(self.second_record, "type", str) == "session_meta":
            cause = "the parent's rollout is missing, so tokens copied from it are counted here too"
            self._context.report(self._header_line(), cause, "warning")

    def _header_line(self) -> int | None:
        return self.writer.place(0)[1]
