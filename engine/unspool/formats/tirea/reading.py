"""Routing a thread file's versions, its run records and the threads embedded in it."""

from pathlib import Path

from unspool.errors import BadRecord
from unspool.formats.reader import Context, Reader, Work
from unspool.formats.tirea import labels, runtime
from unspool.formats.tirea.detection import is_thread
from unspool.formats.tirea.runtime import Run
from unspool.formats.tirea.tracking import TrackedThread
from unspool.formats.tirea.version import Version
from unspool.replay.timeline import Timeline
from unspool.values.fields import as_object, lenient, required
from unspool.values.types import Json, JsonObject

# A thread, with its parent and its agent if it was embedded in another.
_Found = tuple[Version, str | None, str | None]


class TireaReader(Reader):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._threads: dict[str, TrackedThread] = {}
        # By thread id, then by run id.
        self._runs: dict[str, dict[str, Run]] = {}
        self._latest_records: dict[str, JsonObject] = {}
        # Each embedded thread as it was last taken.
        self._embedded: dict[str, Json] = {}

    def version(self, data: bytes) -> Work:
        version = Version.parse(data)
        yield
        if Path(self.context.file).parent.name == runtime.RUNS_FOLDER and not is_thread(
            version.fields
        ):
            self._take_run_record(version)
        else:
            yield from self._take_thread(version)

    def record(self, record: Json, handle: int) -> None:
        """Threads as lines or as an array: an export, or the saved versions of one thread."""
        line = self.context.store.place(handle)[1]
        for _ in self._take_thread(Version(as_object(record, "a thread"), line)):
            pass

    def damaged(self, text: str, line: int | None, cause: str) -> None:
        """Each record is a whole thread, so a lost one spoils no other."""
        self.context.report(line, cause)

    def caught_up(self) -> Work:
        for thread_id, thread in self._threads.items():
            thread.end_runs(self._runs.get(thread_id, {}))
            if record := self._latest_records.get(thread_id):
                parent = lenient(record, "parent_thread_id", str)
                _adopt(thread.timeline, parent, lenient(record, "agent_id", str))
            yield

    def _take_run_record(self, version: Version) -> None:
        record = version.fields
        if not version.faults:
            try:
                run, thread_id = Run.from_record(record), required(record, "thread_id", str)
            except BadRecord as error:
                version.faults.append((1, str(error)))
            else:
                runs = self._runs.setdefault(thread_id, {})
                runs[run.id] = run
                latest = runtime.whole(self._latest_records.get(thread_id), "updated_at")
                if (run.updated_at or 0) >= (latest or 0):
                    self._latest_records[thread_id] = record
        for line, cause in version.faults:
            self.context.report(line, f"bad run record: {cause}")

    def _take_thread(self, version: Version) -> Work:
        pending: list[_Found] = [(version, None, None)]
        taken: set[str] = set()
        while pending:
            version, parent, agent = pending.pop()
            version.check()
            for line, cause in version.faults:
                self.context.report(line, cause)
            for fault in labels.thread_faults(version.fields):
                cause = f"tirea cannot load this thread: {fault}"
                self.context.report(version.line_of("metadata"), cause)
            thread_id = lenient(version.fields, "id", str)
            if not thread_id and (not version.fields or (version.faults and self._threads)):
                continue
            thread_id = thread_id or self.context.stem
            if thread_id in taken:
                continue
            taken.add(thread_id)
            if thread_id not in self._threads:
                timeline = self.context.open_thread(thread_id, self_contained=True)
                self._threads[thread_id] = TrackedThread(self.context, timeline)
            thread = self._threads[thread_id]
            yield from thread.take(version)
            _adopt(thread.timeline, parent, agent)
            pending += reversed(self._changed_children(thread.timeline))

    def _changed_children(self, parent: Timeline) -> list[_Found]:
        history = parent.history
        children: list[_Found] = []
        records = runtime.embedded_threads(history.head.state.share((runtime.CHILDREN_KEY,)))
        written = history.index.steps_that_may_write([runtime.CHILDREN_KEY]) if records else []
        line = self.context.store.place(history.handles[written[-1] if written else 0])[1]
        for record in records:
            fields = record["thread"]
            if self._embedded.get(fields["id"]) is not fields:
                self._embedded[fields["id"]] = fields
                agent = lenient(record, "agent_id", str)
                children.append((Version(fields, line), parent.source_id, agent))
        return children


def _adopt(timeline: Timeline, parent: str | None, agent: str | None) -> None:
    """Lineage from outside the thread, whose own first version may lack it."""
    timeline.parent = timeline.parent or parent
    if timeline.parent:
        timeline.title = timeline.title or agent or None
