"""unspool's own log. docs/log-format.md describes it."""

import shlex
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
    Restoration,
    Restores,
    Sample,
    ThreadView,
    Written,
    kinds,
    lenient,
)
from unspool.adapter.forks import ForkCaveats, Sliced
from unspool.formats.unspool_log.lines import REQUIRED_KEY, describe_line, fold_line, is_header
from unspool.formats.unspool_log.threads import UnspoolReader
from unspool.model.message import ROLES
from unspool.values.rfc6902 import apply_patch
from unspool.values.types import Json, JsonObject


class UnspoolLog(Format, Forks, Restores, ForkCaveats):
    name = "unspool"
    routing_keys = ("thread",)

    def detect(self, sample: Sample) -> float:
        # The tail of a log has no header.
        records = sample.objects
        found = any(is_header(record) and "unspool" in record for record in records) or (
            any(map(_is_step_line, records)) and all("type" in record for record in records)
        )
        return CERTAIN if found else 0

    def recognises(self, record: Json) -> bool:
        kind = lenient(record, "type", str)
        return is_header(record) or (kind in REQUIRED_KEY and REQUIRED_KEY[kind] in record)

    def opens_run(self, first_record: Json) -> bool:
        return is_header(first_record) or not self.recognises(first_record)

    def reader(self, context: Context) -> Reader:
        return UnspoolReader(context)

    def fold(self, doc: Doc, record: Json, hint: Any) -> int:
        # Patch lines are most of a long log, so they take a short cut.
        if record.get("type") == "patch" and "copied" not in record:
            apply_patch(doc.state, record.get("ops"))
            return kinds.PATCH
        return fold_line(doc, record)

    def may_change_state(self, record: Json) -> bool:
        """Never for a copied step, which states its own trust."""
        return "copied" not in record and super().may_change_state(record)

    def describe(self, record: Json, hint: Any) -> Description:
        return describe_line(record)

    def state_ops(self, record: Json, hint: Any) -> list[JsonObject] | None:
        return lenient(record, "ops", list) if record.get("type") == "patch" else None

    def fork_caveats(self, source: ThreadView) -> list[str]:
        caveat = (
            "A fork keeps the conversation's text and calls, but not the requests; "
            "`unspool rerun` continues the agent itself."
        )
        return [caveat] if source.has_requests else []

    def fork_file_name(self, draft: Draft) -> str:
        return f"{draft.id}.jsonl"

    def write_fork_in_slices(self, draft: Draft, path: Path) -> Sliced[Written]:
        from unspool.formats.unspool_log.copies import fork_bytes

        resume = (
            f"In your agent: unspool.Recorder.resume({str(path)!r})\n"
            f"To look at it: unspool {shlex.quote(str(path))}"
        )
        data = yield from fork_bytes(draft)
        return Written(data, draft.id, resume, draft.state, draft.messages)

    def restore(self, draft: Draft) -> Restoration:
        from unspool.formats.unspool_log.copies import encode_line, restore_line

        line = {**restore_line(draft), "thread": draft.source.id}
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
