"""Plain JSON Lines, the fallback: states, patches and text. docs/formats/jsonl.md describes it."""

from typing import Any

from unspool.formats.base import Access, Format
from unspool.formats.describing import describe_patch, write_summary
from unspool.formats.jsonl.changes import Changes, apply_changes, named_writes
from unspool.formats.jsonl.reading import TEXT, PlainReader, is_patch
from unspool.formats.reader import Context, Reader
from unspool.replay import kinds
from unspool.replay.doc import Doc
from unspool.replay.fold import Description
from unspool.sources.decoding import uncompressed_name
from unspool.sources.sample import Sample
from unspool.values.fields import lenient
from unspool.values.preview import one_line, preview
from unspool.values.rfc6902 import apply_patch
from unspool.values.times import as_time
from unspool.values.types import MISSING, Json, JsonObject

_ENDINGS = (".jsonl", ".ndjson")
_TIME_KEYS = ("time", "timestamp", "ts")
# Smaller numbers are more likely a duration or a counter than a time since 1970.
_EARLIEST_UNIX_TIME = 1e9


class PlainLines(Format):
    """A step's note is `Changes` for a state, `TEXT` for a note, and None for a patch."""

    name = "jsonl"
    is_fallback = True

    def detect(self, sample: Sample) -> Access | None:
        if not (sample.named or uncompressed_name(sample.path.name.lower()).endswith(_ENDINGS)):
            return None
        # A stray `[1, 2]` does not make a text file a log.
        sure = any(type(record) is dict or is_patch(record) for record in sample.records)
        return Access.RECORDS if sure or (sample.records and not sample.first_fault) else None

    def reader(self, context: Context) -> Reader:
        return PlainReader(context)

    def fold(self, doc: Doc, record: Json, note: Any) -> int:
        if note is None:
            apply_patch(doc.state, record)
            return kinds.PATCH
        if note == TEXT:
            return kinds.NOTE
        apply_changes(doc.state, record, note)
        doc.set_trust("exact")
        return kinds.SNAPSHOT

    def describe(self, record: Json, note: Any) -> Description:
        if note is None:
            return describe_patch(record)
        if note == TEXT:
            words = one_line(record) if type(record) is str else preview(record)
            return Description(words or "(no text)", content=[record])
        return _describe_state(record, note)

    def state_ops(self, record: Json, note: Any) -> list[JsonObject] | None:
        return record if note is None else None


def _describe_state(state: Json, changes: Changes) -> Description:
    writes = named_writes(state, changes)
    time_key, time = _time_in(state)
    # The time has a column of its own, and would otherwise lead every summary.
    told = [write for write in writes if not time or write[1] != f"/{time_key}"] or writes
    if changes.complete:
        summary = write_summary(told) if told else "(no change)"
        content = [value for _, _, value in writes if value is not MISSING]
    else:
        summary, content = f"{write_summary(told[:8])}, and many more", [state]
    return Description(summary, time, content=content)


def _time_in(state: Json) -> tuple[str | None, str | None]:
    for key in _TIME_KEYS:
        number = lenient(state, key, float) or 0
        time = as_time(number if number >= _EARLIEST_UNIX_TIME else lenient(state, key, str))
        if time:
            return key, time
    return None, None


FORMAT = PlainLines()
