"""AG-UI event streams. docs/formats/ag-ui.md describes them."""

from pathlib import Path
from typing import Any

from unspool.formats.ag_ui import events
from unspool.formats.ag_ui.describing import describe_event
from unspool.formats.ag_ui.folding import fold_event
from unspool.formats.ag_ui.reading import AgUiReader
from unspool.formats.base import Access, Format
from unspool.formats.reader import Context, Reader
from unspool.formats.writing import Draft, Written
from unspool.replay.doc import Doc
from unspool.replay.fold import Description
from unspool.replay.timeline import Timeline
from unspool.sources.sample import Sample
from unspool.values.fields import lenient
from unspool.values.types import Json, JsonObject


class AgUi(Format):
    name = events.DIALECT
    turns_start_at_user_messages = False
    resumes = True

    unanswered_call = (
        "It is sent with no result, and AG-UI leaves it to the agent whether to run it"
    )

    def detect(self, sample: Sample) -> Access | None:
        return Access.RECORDS if any(map(events.is_event, sample.objects)) else None

    def recognises(self, record: Json) -> bool:
        return events.is_event(record)

    def opens_run(self, first_record: Json) -> bool:
        starts = lenient(first_record, "type", str) == "RUN_STARTED"
        return starts or not events.is_event(first_record)

    def reader(self, context: Context) -> Reader:
        return AgUiReader(context)

    def fold(self, doc: Doc, record: Json, note: Any) -> int:
        return fold_event(doc, record, note)

    def describe(self, record: Json, note: Any) -> Description:
        return describe_event(record, note)

    def state_ops(self, record: Json, note: Any) -> list[JsonObject] | None:
        return record["delta"] if record.get("type") == "STATE_DELTA" else None

    def fork_refusal(self, source: Timeline) -> str | None:
        return None

    def write_fork(self, draft: Draft, path: Path) -> Written:
        from unspool.formats.ag_ui.request import write_request

        return write_request(draft, path)


FORMAT = AgUi()
