"""OpenTelemetry traces of agents. docs/formats/otel.md describes them."""

from typing import Any

from unspool.adapter import (
    CERTAIN,
    BadRecord,
    Context,
    Description,
    Doc,
    Format,
    Message,
    Reader,
    Sample,
    chat,
    kinds,
    otlp,
)
from unspool.formats.otel.hints import Hint


class Otel(Format):
    name = "otel"
    folds_records = False
    hint_types = (Hint,)

    def detect(self, sample: Sample) -> float:
        batches = sum(otlp.is_batch(each) or otlp.DAMAGE_KEY in each for each in sample.objects)
        return CERTAIN if batches and 2 * batches >= len(sample.records) else 0

    def reader(self, context: Context) -> Reader:
        from unspool.formats.otel.traces import TraceReader

        return TraceReader(context)

    def recognises(self, record: Any) -> bool:
        return otlp.is_batch(record)

    def may_change_state(self, record: Any) -> bool:
        return False

    def fold(self, doc: Doc, record: Any, hint: Hint) -> int:
        if hint.kind == kinds.DAMAGED:
            raise BadRecord(hint.summary)
        if hint.splice:
            start, stop, inserted = hint.splice
            doc.splice_messages(start, stop, [Message.from_json(each) for each in inserted])
            if hint.message is None and hint.request is None and len(inserted) < stop - start:
                doc.mark_compaction()
        if hint.is_bookkeeping:
            doc.mark_bookkeeping()
        if hint.request is not None:
            doc.mark_request()
            chat.forget_open_calls(doc)
        if hint.run:
            doc.update_run(**hint.run)
        if hint.usage:
            chat.count_usage(doc, **hint.usage)
        if hint.error:
            doc.mark_failed(hint.error, "tool" if hint.tool else "run")
        if hint.doubt or hint.gap:
            doc.set_trust("uncertain" if hint.doubt else "partial", hint.doubt or hint.gap)
        elif hint.gap == "" and doc.trust and doc.trust[0] == "partial":
            doc.set_trust("exact")
        return chat.add(doc, Message.from_json(hint.message)) if hint.message else hint.kind

    def describe(self, record: Any, hint: Hint) -> Description:
        if hint.kind == kinds.DAMAGED or not otlp.is_span(record):
            about = chat.describe_unknown(None, record)
            about.summary = hint.summary or about.summary
            return about
        span, events = otlp.envelope_of(record), otlp.events_of(record)
        if hint.message:
            about = chat.describe(Message.from_json(hint.message))
        else:
            summary = otlp.one_line(hint.summary or span.name) or "(a span with no name)"
            about = Description(summary, tools=[hint.tool] if hint.tool else (), actor=hint.tool)
            about.content = [span.name, *(list(each) for each in events)]
            if hint.request is None and not hint.splice:
                about.content = [*about.content, attributes := otlp.span_attributes(record)]
                about.details = {"attributes": attributes} if attributes else {}
        about.time, about.seconds = otlp.time_text(hint.time), hint.seconds
        about.inferred = hint.inferred
        about.details = {"span": f"{span.name} ({span.id})", **about.details}
        if events and hint.seconds is not None:
            about.details["events"] = [{"name": name, **each} for name, each in events]
        return about


FORMAT = Otel()
