"""behest's run events and snapshots. docs/formats/behest.md describes them."""

from collections.abc import Iterable
from typing import Any

from unspool.adapter import (
    CERTAIN,
    Access,
    BadRecord,
    Context,
    Description,
    Doc,
    Forks,
    Format,
    Reader,
    Sample,
    ThreadView,
    ThreadWriter,
)
from unspool.adapter.files import read_document
from unspool.adapter.forks import ForkCaveats
from unspool.adapter.reader import Ref, Work
from unspool.formats.behest.events import (
    HINTED,
    MISSING_START,
    EventHint,
    describe_event,
    fold_event,
    hint_for,
    start_run,
)
from unspool.formats.behest.snapshots import (
    PARTIAL,
    SnapshotHint,
    describe_snapshot,
    fold_snapshot,
    is_snapshot,
    starts_a_snapshot,
)
from unspool.model.behest import RUN_STATUSES, VARIANTS, starting_fields, unwrap
from unspool.values.fields import as_object, lenient, required
from unspool.values.preview import one_line
from unspool.values.types import Json, JsonObject

_RUN_RECORD_KEYS = frozenset({"id", "session_id", "provider", "model", "created_at", "updated_at"})
_TITLE_WIDTH = 80


class Behest(Format, Forks, ForkCaveats):
    name = "behest"
    turns_start_at_user_messages = False
    folds_whole_run_state = True
    hint_types = (EventHint, SnapshotHint)
    # It has `Forks` only to give the reason in `fork_refusal`.
    resumes = False

    def detect(self, sample: Sample) -> float:
        return CERTAIN if sample.tables is None and _access_for(sample) else 0

    def access(self, sample: Sample) -> Access:
        return _access_for(sample) or Access.RECORDS

    def recognises(self, record: Json) -> bool:
        return _is_event(record) or _is_run_record(record)

    def opens_run(self, first_record: Json) -> bool:
        return not _is_event(first_record) or _variant_of(first_record) == "RunStarted"

    def reader(self, context: Context) -> Reader:
        return BehestReader(context)

    def fold(self, doc: Doc, record: Json, hint: Any) -> int:
        if type(hint) is SnapshotHint:
            return fold_snapshot(doc, record, hint)
        return fold_event(doc, record, hint)

    def describe(self, record: Json, hint: Any) -> Description:
        if type(hint) is SnapshotHint:
            return describe_snapshot(record, hint)
        return describe_event(record, hint)

    def fork_refusal(self, source: ThreadView) -> str | None:
        return "behest has no file that holds a conversation, so it could not continue a fork"

    def fork_caveats(self, source: ThreadView) -> Iterable[str]:
        if any(type(source.hint(step)) is SnapshotHint for step in range(source.last + 1)):
            lacking = "a behest snapshot lacks the system prompt, earlier replies and tool results"
        else:
            lacking = "a behest log lacks the prompts, and usually the tool results"
        return [f"This fork is partial: {lacking}."]


class BehestReader(Reader):
    """Routes events, run records and snapshots to a thread for each run."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._latest: ThreadWriter | None = None
        # By run id, once its step 0 is known: whether that came from a run record.
        self._started: dict[str, bool] = {}
        self._snapshot_on_disk: ThreadWriter | None = None

    def record(self, record: Json, ref: Ref) -> None:
        line = as_object(record, "a line")
        if "sequence" in line or "seq" in line or "event" in line:
            self._event(line, ref)
        elif "id" in line or ("created_at" in line and "updated_at" in line):
            self._run_record(line, ref)
        elif is_snapshot(line):
            self._snapshot(line, ref)
        else:
            self._event(line, ref)

    def version(self, data: bytes) -> Work:
        document = read_document(data)
        if document.damage is None:
            self._snapshot_on_disk = self._snapshot(
                document.value, self.context.keep(document.value, 1)
            )
        else:
            self.context.report(*document.damage)
        yield None

    def removed(self) -> None:
        if (thread := self._snapshot_on_disk) is not None:
            self._snapshot_on_disk = None
            thread.append(self.context.keep(None), None, SnapshotHint.DELETED)

    def _run(self, run_id: str, *, self_contained: bool = False) -> ThreadWriter:
        thread = self.context.threads.get(run_id)
        if thread is None:
            thread = self.context.open_thread(run_id, self_contained=self_contained)
            with thread.start() as doc:
                start_run(doc, {"run_id": run_id})
        self._latest = thread
        return thread

    def _event(self, line: JsonObject, ref: Ref) -> None:
        variant, fields = unwrap(line)
        run_id = lenient(fields, "run_id", str) or lenient(line, "run_id", str)
        if run_id is not None:
            thread = self._run(run_id)
        elif variant in VARIANTS:
            thread = self._run(required(fields, "run_id", str))
        elif self._latest is not None:
            thread = self._latest
        else:
            number = self.context.place(ref)[1]
            message = f"unknown event {one_line(variant, 60)} belongs to no run"
            self.context.report(number, message, "warning")
            return
        if thread.id not in self._started:
            self._start_from_event(thread, line)
        hint = hint_for(thread.head, variant, fields) if variant in HINTED else None
        thread.append(ref, line, hint)

    def _start_from_event(self, thread: ThreadWriter, line: JsonObject) -> None:
        """Make step 0 from a run's first sound event, until a run record gives a better one."""
        try:
            fields = starting_fields(None, [line])
        except BadRecord:
            return  # Its own step reports the fault, and a later event starts the run.
        self._started[thread.id] = False
        doubt = None if _variant_of(line) == "RunStarted" else MISSING_START
        _restart(thread, fields, partial=doubt)

    def _run_record(self, record: JsonObject, ref: Ref) -> None:
        try:
            fields = starting_fields(record, [])
        except BadRecord as error:
            raise BadRecord(f"run record: {error}") from None
        thread = self._run(fields["run_id"])
        if not self._started.get(thread.id):
            self._started[thread.id] = True
            thread.metadata = lenient(record, "metadata", dict) or {}
            _restart(thread, fields, ref)

    def _snapshot(self, snapshot: JsonObject, ref: Ref) -> ThreadWriter:
        run_id = lenient(snapshot, "run_id", str) or self.context.stem.removeprefix("snapshot_")
        thread = self._run(run_id, self_contained=True)
        if thread.last == 0:
            with thread.start() as doc:
                doc.set_trust("partial", PARTIAL)
        if prompt := lenient(snapshot.get("request"), "input", str):
            thread.title = one_line(prompt, _TITLE_WIDTH)
        thread.append(ref, snapshot, SnapshotHint.WRITTEN)
        return thread


def _restart(
    thread: ThreadWriter, fields: JsonObject, ref: Ref | None = None, partial: str | None = None
) -> None:
    """Replace the run's step 0. `partial` is the reason, if its real start is missing."""
    with thread.start(ref) as doc:
        start_run(doc, fields)
        doc.set_trust("exact" if partial is None else "partial", partial)


def _access_for(sample: Sample) -> Access | None:
    """How to read the sample's file; None if it is not behest's."""
    records = sample.objects
    if any(_is_event(each) or _is_run_record(each) for each in records):
        return Access.RECORDS
    # The snapshot store writes under this name for a moment, then renames.
    if sample.path.name.endswith(".json.tmp") and not sample.named:
        return None
    if records and is_snapshot(records[0]):
        return Access.WHOLE if len(records) == 1 else Access.RECORDS
    return Access.WHOLE if sample.complete and starts_a_snapshot(sample.head) else None


def _variant_of(record: Json) -> str | None:
    try:
        return unwrap(record)[0]
    except BadRecord:
        return None


def _is_event(record: Json) -> bool:
    if _variant_of(record) not in VARIANTS:
        return False
    return lenient(unwrap(record)[1], "run_id", str) is not None


def _is_run_record(record: Json) -> bool:
    return lenient(record, "status", str) in RUN_STATUSES and record.keys() >= _RUN_RECORD_KEYS


FORMAT = Behest()
