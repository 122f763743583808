"""What `claude -p --output-format stream-json` prints. docs/formats/claude-stream.md has more."""

from typing import Any

from unspool.adapter import CERTAIN, Context, Description, Doc, Format, Reader, Sample, kinds
from unspool.adapter.program_output import PRINTED, Json, describe_printed
from unspool.formats.claude_code.steps import LineHint, UsageTotals
from unspool.formats.claude_stream.steps import (
    NO_HINT,
    EventHint,
    describe_event,
    fold_event,
    is_event,
)


class ClaudeStream(Format):
    name = "claude-stream"
    turns_start_at_user_messages = False
    hint_types = (EventHint, LineHint, UsageTotals)

    def detect(self, sample: Sample) -> float:
        return CERTAIN if any(map(is_event, sample.objects)) else 0

    def recognises(self, record: Json) -> bool:
        return is_event(record)

    def reader(self, context: Context) -> Reader:
        from unspool.formats.claude_stream.threads import StreamReader

        return StreamReader(context)

    def fold(self, doc: Doc, record: Json, hint: Any) -> int:
        return kinds.NOTE if hint == PRINTED else fold_event(doc, record, hint or NO_HINT)

    def describe(self, record: Json, hint: Any) -> Description:
        if hint == PRINTED:
            return describe_printed(record)
        return describe_event(record, hint or NO_HINT)


FORMAT = ClaudeStream()
