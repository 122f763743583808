"""Teaches unspool the log of a made-up help desk agent."""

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
    ToolCall,
    chat,
    kinds,
    lenient,
    optional,
    required,
)


class Helpdesk(Format):
    name = "helpdesk"

    def detect(self, sample: Sample) -> float:
        events = {lenient(record, "event", str) for record in sample.records}
        return CERTAIN if "ticket_opened" in events else 0

    def reader(self, context: Context) -> Reader:
        return TicketReader(context)

    def fold(self, doc: Doc, record: Any, hint: None) -> int:
        if message := message_in(record):
            if usage := optional(record, "usage", dict):
                chat.count_usage(doc, input_tokens=usage.get("in"), output_tokens=usage.get("out"))
            return chat.add(doc, message)
        if record["event"] == "field_set":
            doc.state.set((required(record, "field", str),), record.get("value"))
            return kinds.PATCH
        return kinds.UNKNOWN

    def describe(self, record: Any, hint: None) -> Description:
        time = lenient(record, "at", str)
        if message := message_in(record):
            return chat.describe(message, time)
        if record["event"] == "field_set":
            value = record.get("value")
            return Description(f"/{record['field']} = {value}", time, content=[value])
        return chat.describe_unknown(record["event"], record)


class TicketReader(Reader):
    """A file holds several tickets, mixed. Each is a thread."""

    def record(self, record: Any, ref: int) -> None:
        event = required(record, "event", str)
        thread = self.context.open_thread(required(record, "ticket", str))
        if event != "ticket_opened":
            thread.append(ref, record)
        elif thread.last:
            raise BadRecord("the ticket is open already")
        else:
            thread.title = optional(record, "subject", str)
            with thread.start(ref) as doc:
                doc.state.set((), optional(record, "fields", dict) or {})


def message_in(record: Any) -> Message | None:
    text = optional(record, "text", str) or ""
    match record["event"]:
        case "customer_wrote":
            return Message("user", text)
        case "agent_wrote":
            calls = [
                ToolCall(required(call, "id", str), required(call, "tool", str), call.get("args"))
                for call in optional(record, "calls", list) or []
            ]
            return Message("assistant", text, calls)
        case "tool_answered":
            failed = bool(optional(record, "failed", bool))
            return Message("tool", text, tool_call_id=required(record, "id", str), is_error=failed)
    return None
