"""Reading a rollout: its header, what it inherits, and then its own lines."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

from unspool.errors import BadRecord, SourceError
from unspool.formats.codex import lines, sessions
from unspool.formats.codex.ancestry import CopiedPrefix, Prefix, prefixes_of
from unspool.formats.codex.folding import PLAIN, fold_header, fold_line
from unspool.formats.codex.steps import Steps
from unspool.formats.reader import Context, Reader, Work
from unspool.model.origin import Origin
from unspool.replay.doc import EMPTY, Doc
from unspool.replay.fold import RECORD_FAULTS, explain_fault
from unspool.replay.history import NO_RECORD
from unspool.replay.timeline import Timeline
from unspool.values.fields import lenient
from unspool.values.types import Json, JsonObject

_THREAD_FACTS = ("cwd", "cli_version", "originator", "source", "git")


class ThreadReader(Reader):
    """The rollouts of one thread. The newest has its id, and what a revert undid is a branch."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._rollouts: dict[str, RolloutReader] = {}
        self._shared_steps: dict[str, int] = {}

    def record(self, record: Json, handle: int) -> None:
        self._rollout().record(record, handle)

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
            self._hang_branches(threads)

    def _rollout(self) -> "RolloutReader":
        if self.context.file not in self._rollouts:
            self._rollouts[self.context.file] = RolloutReader(self.context)
        return self._rollouts[self.context.file]

    def _hang_branches(self, threads: list["_Thread"]) -> None:
        thread_id = threads[0].id
        for thread in threads:
            rollout_id = (sessions.ids_in_name(Path(thread.timeline.file)) or ("", ""))[1]
            name = thread_id if thread is threads[-1] else f"{thread_id}~{rollout_id}"
            if thread.timeline.source_id != name and name not in self.context.threads:
                self.context.rename(thread.timeline, name)
        for thread, successor in pairwise(threads):
            shared = min(successor.inherited_steps, thread.timeline.history.last)
            thread.timeline.origin = Origin(successor.timeline.source_id, shared, "branch")
            if self._shared_steps.get(thread.timeline.file) != shared:
                self._shared_steps[thread.timeline.file] = shared
                thread.steps.disown(shared)


class RolloutReader(Reader):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.thread: _Thread | None = None
        # A fork's own lines wait here until its parent has been read.
        self._deferred: deque[Callable[[], None]] | None = None

    def record(self, record: Json, handle: int) -> None:
        line = lines.read_line(record)
        if self.thread is None:
            has_header = line.type == "session_meta"
            context = self.context
            self.thread = _Thread(context, record, handle) if has_header else _Thread(context)
            if self.thread.is_fork:
                self._deferred = deque()
            if has_header:
                return
        if self._deferred is None:
            self.thread.take_own(handle, record)
        else:
            self.thread.second_record = self.thread.second_record or record
            self._deferred.append(partial(self.thread.take_own_again, handle))

    def damaged(self, text: str, line: int | None, cause: str) -> None:
        if self._deferred is not None:
            self._deferred.append(partial(self.damaged, text, line, cause))
            return
        if self.thread is not None:
            self.thread.steps.flush()
        super().damaged(text, line, cause)

    def threads_named_in(self, text: str) -> list[Timeline]:
        return [self.thread.timeline] if self.thread else []

    def caught_up(self) -> Work:
        thread = self.thread
        if thread is None:
            return
        if self._deferred is not None and (self._deferred or "history_base" in thread.meta):
            deferred, self._deferred = self._deferred, None
            yield from thread.inherit()
            while deferred:
                deferred.popleft()()
                yield
        thread.steps.flush()
        thread.timeline.context = tuple(thread.told.messages)
        thread.timeline.title = sessions.title_of(thread.meta, thread.steps.first_prompt)


class _Thread:
    def __init__(self, context: Context, header: Json = None, handle: int = NO_RECORD) -> None:
        self._context = context
        self._header = header
        self.meta: JsonObject = lines.read_line(header).payload if header else {}
        self.second_record: Json = None
        self._copied: CopiedPrefix | None = None
        self.inherited_steps = 0
        self.id = lenient(self.meta, "id", str) or sessions.id_in_name(context.stem)
        self.timeline = self._open(handle)
        self.steps = Steps(self.timeline.history, paginated="ordinal" in (header or ()))
        # What a sub-agent was told of its parent's conversation, which makes no steps.
        self.told = Doc(EMPTY)
        fold_header(self.told, self.meta)

    @property
    def is_fork(self) -> bool:
        """Whether it may start with another thread's history."""
        is_paginated = "ordinal" in (self._header or ())
        may_have_copied = sessions.parent_of(self.meta) and not is_paginated
        return bool(
            self.meta.get("history_base") or self.meta.get("forked_from_id") or may_have_copied
        )

    def take_own(self, handle: int, record: Json) -> None:
        self._take(handle, record, self.meta, inherited=False)

    def take_own_again(self, handle: int) -> None:
        self.take_own(handle, self._context.store.record(handle))

    def inherit(self) -> Work:
        if self.meta.get("history_base"):
            yield from self._read_prefixes()
        elif "subagent_history_start_ordinal" not in self.meta:
            yield from self._find_copies()

    def _open(self, handle: int) -> Timeline:
        meta = self.meta
        thread_id = self.id
        while thread_id in self._context.threads:
            thread_id += "~"
        timeline = self._context.open_thread(thread_id, self_contained=bool(meta))
        timeline.parent = sessions.parent_of(meta)
        timeline.origin = sessions.origin_of(meta, Path(self._context.file))
        timeline.metadata = {key: meta[key] for key in _THREAD_FACTS if key in meta}
        with timeline.history.starting(handle) as doc:
            fold_header(doc, meta)
            if self._header is None:
                doc.set_trust("partial", "the rollout's session_meta line is missing")
        return timeline

    def _take(self, handle: int, record: Json, meta: JsonObject, *, inherited: bool) -> None:
        line = lines.read_line(record)
        ordinal = lenient(record, "ordinal", int)
        own_from = lenient(meta, "subagent_history_start_ordinal", int)
        if ordinal is not None and own_from is not None and ordinal < own_from:
            self.steps.pass_over(handle)
            self._tell(handle, record)
            return
        if self._copied is not None:
            inherited = self._copied.holds(record, line)
        self.steps.take(handle, record, line, inherited=inherited)

    def _tell(self, handle: int, record: Json) -> None:
        try:
            if lines.read_line(record).type in ("response_item", "compacted"):
                fold_line(self.told, record, PLAIN)
        except RECORD_FAULTS as error:
            self._context.report(self._context.store.place(handle)[1], explain_fault(error))

    def _read_prefixes(self) -> Work:
        prefixes, trouble = prefixes_of(self.meta, Path(self._context.file))
        if trouble is not None:
            self._lacks_history(trouble)
        for prefix in prefixes:
            try:
                yield from self._read_prefix(prefix)
            except SourceError as error:
                self._lacks_history(trouble := f"{prefix.path.name}: {error}")
        self.steps.flush()
        self.inherited_steps = self.timeline.history.last
        if self.timeline.origin is not None and trouble is None:
            self.timeline.origin = replace(self.timeline.origin, step=self.inherited_steps)

    def _read_prefix(self, prefix: Prefix) -> Work:
        for handle, record in prefix.records(self._context):
            try:
                if isinstance(record, BadRecord):
                    raise record
                if lines.read_line(record).type != "session_meta":
                    self._take(
                        handle, record, prefix.meta, inherited=prefix.meta.get("id") != self.id
                    )
            except BadRecord as error:
                self.steps.flush()
                store = self._context.store
                text = (store.raw(handle) or b"").decode(errors="backslashreplace")
                self.timeline.history.add_damage(store.keep(text, *store.place(handle)), str(error))
            yield

    def _lacks_history(self, cause: str) -> None:
        reason = f"the history before the fork is not whole: {cause}"
        self._context.report(self._header_line(), reason, "warning")
        history = self.timeline.history
        taken = history.revise(0)
        with history.starting(history.handles[0]) as doc:
            doc.set_trust("partial", reason)
        for handle, note in taken:
            history.add_again(handle, note)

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
        return self._context.store.place(self.timeline.history.handles[0])[1]
