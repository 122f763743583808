"""Routing events to threads. Only a run's first and last event name it; the rest follow those."""

from dataclasses import dataclass

from unspool.errors import BadRecord
from unspool.formats.ag_ui import events
from unspool.formats.ag_ui.clues import clue_for, latest_news
from unspool.formats.ag_ui.folding import start_thread
from unspool.formats.ag_ui.messages import from_protocol
from unspool.formats.ag_ui.runs import OVERLAP, RunNote
from unspool.formats.reader import Context, Reader
from unspool.replay.timeline import Timeline
from unspool.values.fields import as_object, lenient
from unspool.values.preview import one_line
from unspool.values.types import Json, JsonObject

_TITLE_WIDTH = 80


@dataclass(eq=False)
class _Run:
    thread: str
    id: str
    timeline: Timeline
    spawner: "_Run | None" = None
    # The step of its last event, once it has ended.
    end: int | None = None

    @property
    def nested(self) -> bool:
        spawner = self.spawner
        return spawner is not None and spawner.end is None and spawner.timeline is self.timeline


class AgUiReader(Reader):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._current: Timeline | None = None
        # Holds the events before any that names a thread.
        self._nameless: Timeline | None = None
        # In the order in which they started.
        self._open: dict[_Run, None] = {}
        self._open_in_thread: dict[str, list[_Run]] = {}
        self._runs: dict[tuple[str, str], _Run] = {}
        self._runs_by_id: dict[str, _Run] = {}
        self._latest_in_thread: dict[str, Timeline] = {}
        self._tips: dict[Timeline, _Run] = {}

    def record(self, record: Json, handle: int) -> None:
        event = as_object(record, "an event")
        name = event.get("type")
        if name == "RUN_STARTED":
            self._start(event, handle)
        elif name in ("RUN_FINISHED", "RUN_ERROR"):
            self._end(event, handle)
        else:
            history = (self._current or self._start_nameless()).history
            try:
                clue = clue_for(history.head, events.checked_type(event), event)
            except BadRecord:
                clue = None  # The fold reports it.
            history.add(handle, event, clue)

    def likeliest_owner(self, candidates: list[Timeline]) -> Timeline:
        return self._current or super().likeliest_owner(candidates)

    def _new_thread(self, id: str) -> Timeline:
        timeline = self.context.open_thread(self._unused(id))
        with timeline.history.starting() as doc:
            start_thread(doc)
        return timeline

    def _start_nameless(self) -> Timeline:
        self._current = self._nameless = timeline = self._new_thread(self.context.stem)
        with timeline.history.starting() as doc:
            doc.set_trust("partial", "the log begins after the start of a run")
        return timeline

    def _unused(self, wanted: str) -> str:
        id, number = wanted, 1
        while id in self.context.threads:
            number += 1
            id = f"{wanted}-{number}"
        return id

    def _thread(self, thread: str) -> Timeline:
        """The branch that the thread's latest run is on."""
        if thread not in self._latest_in_thread:
            timeline, self._nameless = self._nameless, None
            if timeline is not None:
                self.context.rename(timeline, thread)
            self._latest_in_thread[thread] = timeline or self._new_thread(thread)
        return self._latest_in_thread[thread]

    def _start(self, event: JsonObject, handle: int) -> None:
        fallback = next(reversed(self._latest_in_thread), self.context.stem)
        thread = lenient(event, "threadId", str) or fallback
        run = _Run(thread, lenient(event, "runId", str) or "", self._thread(thread))
        parent_id = lenient(event, "parentRunId", str) or ""
        parent = self._runs.get((thread, parent_id)) or self._runs_by_id.get(parent_id)
        link = None if parent is None else self._tie(run, parent)
        if not run.nested:
            # Whatever the thread had open will never end.
            for abandoned in self._open_in_thread.pop(thread, ()):
                self._open.pop(abandoned, None)
            self._tips[run.timeline] = run
        self._open[run] = None
        self._open_in_thread.setdefault(thread, []).append(run)
        self._runs[thread, run.id] = self._runs_by_id[run.id] = run
        self._current = self._latest_in_thread[thread] = timeline = run.timeline
        try:
            given = lenient(event.get("input"), "messages", list) or []
            prompt = latest_news(timeline.history.head, map(from_protocol, given))
        except BadRecord:
            prompt = None  # The fold reports it.
        if prompt and prompt.startswith("user: ") and timeline.title is None:
            timeline.title = one_line(prompt.removeprefix("user: "), _TITLE_WIDTH)
        missing = bool(parent_id) and parent is None
        timeline.history.add(handle, event, RunNote(run.id, run.nested, link, missing, prompt))

    def _tie(self, run: _Run, parent: _Run) -> str:
        """A finished run of the same thread is continued. Any other parent has spawned the run."""
        if parent.thread != run.thread:
            run.spawner = parent
            if run.timeline.history.last == 0:
                run.timeline.parent = parent.timeline.source_id
            return f"spawned by {parent.id} of thread {parent.thread}"
        if parent.end is None:
            if parent in self._open:
                run.spawner, run.timeline = parent, parent.timeline
            return f"spawned by {parent.id}"
        run.timeline = parent.timeline
        if self._tips.get(parent.timeline) is parent:
            return f"after {parent.id}"
        branch_id = self._unused(f"{run.thread}~{run.id}")
        run.timeline = self.context.branch(parent.timeline, parent.end, branch_id)
        return f"as a branch from {parent.id}"

    def _end(self, event: JsonObject, handle: int) -> None:
        innermost = next(reversed(self._open), None)
        thread, run_id = lenient(event, "threadId", str), lenient(event, "runId", str)
        run = innermost
        if thread is not None and (waiting := self._open_in_thread.get(thread)):
            # Some servers end a run under another id than they started it.
            named = self._runs.get((thread, run_id or ""))
            run = named if named in self._open else waiting[-1]
        elif thread in self._latest_in_thread:
            run = None
        if run is None:
            self._end_unstarted(event, handle, thread, run_id)
            return
        note = RunNote(run.id, run.nested, overlapped=run is not innermost)
        if innermost is not None and note.overlapped and innermost.timeline is not run.timeline:
            innermost.timeline.history.doubt_next_step(OVERLAP)
        run.timeline.history.add(handle, event, note)
        run.end = run.timeline.history.last
        del self._open[run]
        self._open_in_thread[run.thread].remove(run)
        self._current = next(reversed(self._open), run).timeline

    def _end_unstarted(
        self, event: JsonObject, handle: int, thread: str | None, run_id: str | None
    ) -> None:
        timeline = self._current or self._start_nameless()
        if thread is not None:
            timeline = self._thread(thread)
        if not self._open:
            self._current = timeline
        timeline.history.add(handle, event, RunNote(run_id))
        if thread is not None and run_id is not None:
            run = _Run(thread, run_id, timeline, end=timeline.history.last)
            self._runs[thread, run_id] = self._runs_by_id[run_id] = self._tips[timeline] = run
