"""Routing events, run records and snapshots to their runs."""

from unspool.errors import BadRecord
from unspool.formats.behest import shapes
from unspool.formats.behest.conversation import clue_for
from unspool.formats.behest.folding import MISSING_START, start_run
from unspool.formats.behest.snapshots import PARTIAL, SnapshotNote
from unspool.formats.reader import Context, Reader, Work
from unspool.model.run_events import VARIANTS, starting_fields, unwrap
from unspool.replay.history import NO_RECORD, History
from unspool.replay.timeline import Timeline
from unspool.sources.document import read_document
from unspool.values.fields import as_object, lenient, required
from unspool.values.preview import one_line
from unspool.values.types import Json, JsonObject

_TITLE_WIDTH = 80


class BehestReader(Reader):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._latest: Timeline | None = None
        # The runs whose step 0 is known, each with whether a run record gave it.
        self._started: dict[Timeline, bool] = {}
        self._snapshot_on_disk: Timeline | None = None

    def record(self, record: Json, handle: int) -> None:
        line = as_object(record, "a line")
        if "sequence" in line or "seq" in line or "event" in line:
            self._event(line, handle)
        elif "id" in line or ("created_at" in line and "updated_at" in line):
            self._run_record(line, handle)
        elif shapes.is_snapshot(line):
            self._snapshot(line, handle)
        else:
            self._event(line, handle)

    def version(self, data: bytes) -> Work:
        document = read_document(data)
        if document.damage is None:
            self._snapshot_on_disk = self._snapshot(
                document.value, self.context.keep(document.value, 1)
            )
        else:
            self.context.report(*document.damage)
        yield

    def removed(self) -> None:
        if (timeline := self._snapshot_on_disk) is not None:
            self._snapshot_on_disk = None
            timeline.history.add(self.context.keep(None), None, SnapshotNote.DELETED)

    def _run(self, run_id: str, *, self_contained: bool = False) -> Timeline:
        timeline = self.context.threads.get(run_id)
        if timeline is None:
            timeline = self.context.open_thread(run_id, self_contained=self_contained)
            with timeline.history.starting() as doc:
                start_run(doc, {"run_id": run_id})
        self._latest = timeline
        return timeline

    def _event(self, line: JsonObject, handle: int) -> None:
        variant, fields = unwrap(line)
        run_id = lenient(fields, "run_id", str) or lenient(line, "run_id", str)
        if run_id is not None:
            timeline = self._run(run_id)
        elif variant in VARIANTS:
            timeline = self._run(required(fields, "run_id", str))
        elif self._latest is not None:
            timeline = self._latest
        else:
            place = self.context.store.place(handle)[1]
            message = f"unknown event {one_line(variant, 60)} belongs to no run"
            self.context.report(place, message, "warning")
            return
        if timeline not in self._started:
            self._start_from_event(timeline, line)
        history = timeline.history
        clue = clue_for(history.head, variant, fields) if variant in VARIANTS else None
        history.add(handle, line, clue)

    def _start_from_event(self, timeline: Timeline, line: JsonObject) -> None:
        try:
            fields = starting_fields(None, [line])
        except BadRecord:
            return  # Its own step reports the fault, and a later event starts the run.
        self._started[timeline] = False
        doubt = None if shapes.variant_of(line) == "RunStarted" else MISSING_START
        _restart(timeline.history, fields, NO_RECORD, doubt)

    def _run_record(self, record: JsonObject, handle: int) -> None:
        try:
            fields = starting_fields(record, [])
        except BadRecord as error:
            raise BadRecord(f"run record: {error}") from None
        timeline = self._run(fields["run_id"])
        if not self._started.get(timeline):
            self._started[timeline] = True
            timeline.metadata = lenient(record, "metadata", dict) or {}
            _restart(timeline.history, fields, handle)

    def _snapshot(self, snapshot: JsonObject, handle: int) -> Timeline:
        run_id = lenient(snapshot, "run_id", str) or self.context.stem.removeprefix("snapshot_")
        timeline = self._run(run_id, self_contained=True)
        if timeline.history.last == 0:
            with timeline.history.starting() as doc:
                doc.set_trust("partial", PARTIAL)
        if prompt := lenient(snapshot.get("request"), "input", str):
            timeline.title = one_line(prompt, _TITLE_WIDTH)
        timeline.history.add(handle, snapshot, SnapshotNote.WRITTEN)
        return timeline


def _restart(history: History, fields: JsonObject, handle: int, partial: str | None = None) -> None:
    """Give the run another step 0, and fold its steps again on top of that."""
    doubts = {each.step: each.reason for each in history.index.trust if each.trust == "uncertain"}
    steps = history.revise(0)
    with history.starting(handle) as doc:
        start_run(doc, fields)
        doc.set_trust("exact" if partial is None else "partial", partial)
    for number, step in enumerate(steps, 1):
        if reason := doubts.get(number):
            history.doubt_next_step(reason)
        history.add_again(*step)
