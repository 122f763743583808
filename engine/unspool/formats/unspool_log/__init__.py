"""unspool's own log. docs/log-format.md describes it."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unspool.formats.base import Access, Format
from unspool.formats.reader import Context, Reader
from unspool.formats.unspool_log import lines
from unspool.formats.unspool_log.describing import describe_line
from unspool.formats.unspool_log.lines import is_header
from unspool.formats.unspool_log.reading import UnspoolReader
from unspool.model.message import ROLES
from unspool.replay import kinds
from unspool.replay.doc import Doc
from unspool.replay.fold import Description
from unspool.replay.timeline import Timeline
from unspool.slices import Sliced
from unspool.sources.sample import Sample
from unspool.values.fields import lenient
from unspool.values.rfc6902 import apply_patch
from unspool.values.types import Json, JsonObject

if TYPE_CHECKING:
    from unspool.formats.writing import Draft, Restoration, Written


class UnspoolLog(Format):
    name = "unspool"
    resumes = True
    routing_keys = ("thread",)

    def detect(self, sample: Sample) -> Access | None:
        # The tail of a log has no header.
        records = sample.objects
        found = any(is_header(record) and "unspool" in record for record in records) or (
            any(map(_is_step_line, records)) and all("type" in record for record in records)
        )
        return Access.RECORDS if found else None

    def recognises(self, record: Json) -> bool:
        kind = lenient(record, "type", str)
        return is_header(record) or (
            kind in lines.REQUIRED_KEY and lines.REQUIRED_KEY[kind] in record
        )

    def opens_run(self, first_record: Json) -> bool:
        return is_header(first_record) or not self.recognises(first_record)

    def reader(self, context: Context) -> Reader:
        return UnspoolReader(context)

    def fold(self, doc: Doc, record: Json, note: Any) -> int:
        if record.get("type") == "patch" and "copied" not in record:
            apply_patch(doc.state, record.get("ops"))
            return kinds.PATCH
        return lines.fold_line(doc, record)

    def may_change_state(self, record: Json) -> bool:
        """A copied step brings its own trust."""
        return "copied" not in record and super().may_change_state(record)

    def describe(self, record: Json, note: Any) -> Description:
        return describe_line(record)

    def state_ops(self, record: Json, note: Any) -> list[JsonObject] | None:
        return record["ops"] if record.get("type") == "patch" else None

    def fork_refusal(self, source: Timeline) -> str | None:
        return None

    def fork_file_name(self, draft: Draft) -> str:
        return f"{draft.id}.jsonl"

    def write_fork_in_slices(self, draft: Draft, path: Path) -> Sliced[Written]:
        from unspool.formats.unspool_log.forking import fork_bytes
        from unspool.formats.writing import Written

        resume = (
            f"In your agent: unspool.Recorder.resume({str(path)!r})\n"
            f"To look at it: unspool {shlex.quote(str(path))}"
        )
        data = yield from fork_bytes(draft)
        return Written(data, draft.id, resume, draft.state, draft.messages)

    def restore(self, draft: Draft) -> Restoration:
        from unspool.formats.unspool_log.writing import encode_line, restore_line
        from unspool.formats.writing import Restoration

        line = {**restore_line(draft), "thread": draft.source.source_id}
        return Restoration(
            Path(draft.source.file),
            encode_line(line),
            append=True,
            state=draft.state,
            messages=draft.messages,
            notes=["A restore step is appended; the abandoned steps stay in the log."],
        )


def _is_step_line(record: JsonObject) -> bool:
    if record.get("type") == "message":
        return record.get("role") in ROLES and type(record.get("content")) is str
    return record.get("type") == "patch" and type(record.get("ops")) is list


FORMAT = UnspoolLog()
