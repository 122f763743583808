"""Routing events to threads and their branches.

Only a run's first and last events name its thread. The others go to the innermost open run.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from unspool.adapter import BadRecord, Context, Reader, ThreadWriter
from unspool.adapter.reader import Ref
from unspool.formats.ag_ui.events import OVERLAP, RunHint, checked_type, start_thread
from unspool.formats.ag_ui.messages import from_protocol
from unspool.formats.ag_ui.summaries import hint_for, newest_message
from unspool.values.fields import as_object, lenient
from unspool.values.preview import one_line
from unspool.values.types import Json, JsonObject

_TITLE_WIDTH = 80


@dataclass(eq=False)
class _Run:
    thread_id: str
    id: str
    # The branch of the thread that it is on.
    thread: ThreadWriter
    spawner: "_Run | None" = None
    # The step of its last event, once it has ended.
    end: int | None = None

    @property
    def nested(self) -> bool:
        """Whether it was spawned by a run on the same branch that is still open."""
        spawner = self.spawner
        return spawner is not None and spawner.end is None and spawner.thread is self.thread


class AgUiReader(Reader):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._current: ThreadWriter | None = None
        # Holds the events before any that names a thread.
        self._nameless: ThreadWriter | None = None
        # The runs that have not ended, in the order in which they started.
        self._open: dict[_Run, None] = {}
        self._open_in_thread: dict[str, list[_Run]] = {}
        self._runs: dict[tuple[str, str], _Run] = {}
        self._runs_by_id: dict[str, _Run] = {}
        self._latest_in_thread: dict[str, ThreadWriter] = {}
        # The last top-level run on each branch.
        self._last_run: dict[ThreadWriter, _Run] = {}

    def record(self, record: Json, ref: Ref) -> None:
        event = as_object(record, "an event")
        name = event.get("type")
        if name == "RUN_STARTED":
            self._start(event, ref)
        elif name in ("RUN_FINISHED", "RUN_ERROR"):
            self._end(event, ref)
        else:
            thread = self._current or self._start_nameless()
            try:
                hint = hint_for(thread.head, checked_type(event), event)
            except BadRecord:
                hint = None  # The fold reports it.
            thread.append(ref, event, hint)

    def likeliest_owner(self, candidates: Sequence[ThreadWriter]) -> ThreadWriter:
        return self._current or super().likeliest_owner(candidates)

    def _new_thread(self, id: str) -> ThreadWriter:
        thread = self.context.open_thread(self.context.free_id(id))
        with thread.start() as doc:
            start_thread(doc)
        return thread

    def _start_nameless(self) -> ThreadWriter:
        self._current = self._nameless = thread = self._new_thread(self.context.stem)
        with thread.start() as doc:
            doc.set_trust("partial", "the log begins after the start of a run")
        return thread

    def _latest_branch(self, thread_id: str) -> ThreadWriter:
        """The branch that the thread's latest run is on."""
        if thread_id not in self._latest_in_thread:
            thread, self._nameless = self._nameless, None
            if thread is not None:
                thread.rename(thread_id)
            self._latest_in_thread[thread_id] = thread or self._new_thread(thread_id)
        return self._latest_in_thread[thread_id]

    def _start(self, event: JsonObject, ref: Ref) -> None:
        fallback = next(reversed(self._latest_in_thread), self.context.stem)
        thread_id = lenient(event, "threadId", str) or fallback
        run = _Run(thread_id, lenient(event, "runId", str) or "", self._latest_branch(thread_id))
        parent_id = lenient(event, "parentRunId", str) or ""
        parent = self._runs.get((thread_id, parent_id)) or self._runs_by_id.get(parent_id)
        link = None if parent is None else self._link_to_parent(run, parent)
        if not run.nested:
            # The runs that the thread still had open were abandoned.
            for abandoned in self._open_in_thread.pop(thread_id, ()):
                self._open.pop(abandoned, None)
            self._last_run[run.thread] = run
        self._open[run] = None
        self._open_in_thread.setdefault(thread_id, []).append(run)
        self._runs[thread_id, run.id] = self._runs_by_id[run.id] = run
        self._current = self._latest_in_thread[thread_id] = thread = run.thread
        try:
            given = lenient(event.get("input"), "messages", list) or []
            prompt = newest_message(thread.head, map(from_protocol, given))
        except BadRecord:
            prompt = None  # The fold reports it.
        if prompt and prompt.startswith("user: ") and thread.title is None:
            thread.title = one_line(prompt.removeprefix("user: "), _TITLE_WIDTH)
        missing = bool(parent_id) and parent is None
        thread.append(ref, event, RunHint(run.id, run.nested, link, missing, prompt))

    def _link_to_parent(self, run: _Run, parent: _Run) -> str:
        """Put a run on the right branch, and return its relation to its parent in words.

        A run continues a finished parent of the same thread. Any other parent has spawned it.
        """
        if parent.thread_id != run.thread_id:
            run.spawner = parent
            if run.thread.last == 0:
                run.thread.parent = parent.thread.id
            return f"spawned by {parent.id} of thread {parent.thread_id}"
        if parent.end is None:
            if parent in self._open:
                run.spawner, run.thread = parent, parent.thread
            return f"spawned by {parent.id}"
        run.thread = parent.thread
        if self._last_run.get(parent.thread) is parent:
            return f"after {parent.id}"
        branch_id = self.context.free_id(f"{run.thread_id}~{run.id}")
        run.thread = parent.thread.branch(parent.end, branch_id)
        return f"as a branch from {parent.id}"

    def _end(self, event: JsonObject, ref: Ref) -> None:
        innermost = next(reversed(self._open), None)
        thread_id, run_id = lenient(event, "threadId", str), lenient(event, "runId", str)
        run = innermost
        if thread_id is not None and (waiting := self._open_in_thread.get(thread_id)):
            # Some servers end a run under another id than they started it.
            named = self._runs.get((thread_id, run_id or ""))
            run = named if named in self._open else waiting[-1]
        elif thread_id in self._latest_in_thread:
            run = None
        if run is None:
            self._end_unstarted(event, ref, thread_id, run_id)
            return
        hint = RunHint(run.id, run.nested, overlapped=run is not innermost)
        if innermost is not None and hint.overlapped and innermost.thread is not run.thread:
            innermost.thread.doubt(OVERLAP)
        run.thread.append(ref, event, hint)
        run.end = run.thread.last
        del self._open[run]
        self._open_in_thread[run.thread_id].remove(run)
        self._current = next(reversed(self._open), run).thread

    def _end_unstarted(
        self, event: JsonObject, ref: Ref, thread_id: str | None, run_id: str | None
    ) -> None:
        """Add the end of a run whose start is not in the log."""
        thread = self._current or self._start_nameless()
        if thread_id is not None:
            thread = self._latest_branch(thread_id)
        if not self._open:
            self._current = thread
        thread.append(ref, event, RunHint(run_id))
        if thread_id is not None and run_id is not None:
            run = _Run(thread_id, run_id, thread, end=thread.last)
            self._runs[thread_id, run_id] = self._runs_by_id[run_id] = self._last_run[thread] = run
