"""behest's run events and snapshots. docs/formats/behest.md describes them."""

from collections.abc import Iterable
from typing import Any

from unspool.formats.base import Access, Format
from unspool.formats.behest import shapes
from unspool.formats.behest.describing import describe_event
from unspool.formats.behest.folding import fold_event
from unspool.formats.behest.reading import BehestReader
from unspool.formats.behest.snapshots import SnapshotNote, describe_snapshot, fold_snapshot
from unspool.formats.reader import Context, Reader
from unspool.replay.doc import Doc
from unspool.replay.fold import Description
from unspool.replay.timeline import Timeline
from unspool.sources.sample import Sample
from unspool.values.types import Json


class Behest(Format):
    name = "behest"
    turns_start_at_user_messages = False
    folds_whole_run_state = True

    def detect(self, sample: Sample) -> Access | None:
        records = sample.objects
        if any(shapes.is_event(each) or shapes.is_run_record(each) for each in records):
            return Access.RECORDS
        # The snapshot store writes under this name for a moment, then renames.
        if sample.path.name.endswith(".json.tmp") and not sample.named:
            return None
        if records and shapes.is_snapshot(records[0]):
            return Access.WHOLE if len(records) == 1 else Access.RECORDS
        return Access.WHOLE if sample.complete and shapes.starts_a_snapshot(sample.head) else None

    def recognises(self, record: Json) -> bool:
        return shapes.is_event(record) or shapes.is_run_record(record)

    def opens_run(self, first_record: Json) -> bool:
        return not shapes.is_event(first_record) or shapes.variant_of(first_record) == "RunStarted"

    def reader(self, context: Context) -> Reader:
        return BehestReader(context)

    def fold(self, doc: Doc, record: Json, note: Any) -> int:
        if type(note) is SnapshotNote:
            return fold_snapshot(doc, record, note)
        return fold_event(doc, record, note)

    def describe(self, record: Json, note: Any) -> Description:
        if type(note) is SnapshotNote:
            return describe_snapshot(record, note)
        return describe_event(record, note)

    def fork_refusal(self, source: Timeline) -> str | None:
        return "behest has no file that holds a conversation, so it could not continue a fork"

    def fork_caveats(self, source: Timeline) -> Iterable[str]:
        if any(type(note) is SnapshotNote for note in source.history.notes.values()):
            lacking = "a behest snapshot lacks the system prompt, earlier replies and tool results"
        else:
            lacking = "a behest log lacks the prompts, and usually the tool results"
        return [f"This fork is partial: {lacking}."]


FORMAT = Behest()
