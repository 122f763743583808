"""AG-UI event streams. docs/formats/ag-ui.md describes them."""

from pathlib import Path
from typing import Any

from unspool.adapter import (
    CERTAIN,
    Context,
    Description,
    Doc,
    Draft,
    Forks,
    Format,
    Reader,
    Sample,
    Written,
    lenient,
)
from unspool.formats.ag_ui.events import RunHint, fold_event, is_event
from unspool.formats.ag_ui.messages import DIALECT
from unspool.formats.ag_ui.summaries import EventHint, describe_event
from unspool.formats.ag_ui.threads import AgUiReader
from unspool.values.types import Json, JsonObject


class AgUi(Format, Forks):
    name = DIALECT
    turns_start_at_user_messages = False
    hint_types = (EventHint, RunHint)
    unanswered_call = (
        "It is sent with no result, and AG-UI leaves it to the agent whether to run it"
    )

    def detect(self, sample: Sample) -> float:
        return CERTAIN if sample.tables is None and any(map(is_event, sample.objects)) else 0

    def recognises(self, record: Json) -> bool:
        return is_event(record)

    def opens_run(self, first_record: Json) -> bool:
        starts = lenient(first_record, "type", str) == "RUN_STARTED"
        return starts or not is_event(first_record)

    def reader(self, context: Context) -> Reader:
        return AgUiReader(context)

    def fold(self, doc: Doc, record: Json, hint: Any) -> int:
        return fold_event(doc, record, hint)

    def describe(self, record: Json, hint: Any) -> Description:
        return describe_event(record, hint)

    def state_ops(self, record: Json, hint: Any) -> list[JsonObject] | None:
        return record["delta"] if record.get("type") == "STATE_DELTA" else None

    def write_fork(self, draft: Draft, path: Path) -> Written:
        from unspool.formats.ag_ui.forks import write_request

        return write_request(draft, path)


FORMAT = AgUi()
