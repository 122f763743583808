"""tirea's messages, and the envelope that its tool results come in."""

from unspool.errors import BadRecord
from unspool.model.detached import Shared
from unspool.model.message import Message, ToolCall
from unspool.values.codec import parse_embedded
from unspool.values.fields import as_object, lenient, optional, present, required, without_nulls
from unspool.values.preview import one_line, preview
from unspool.values.types import Json, JsonObject

DIALECT = "tirea"
ROLES = ("system", "user", "assistant", "tool")
INTERNAL = "internal"


def read_message(record: Json) -> Message:
    role = required(as_object(record, "a message"), "role", str)
    content = required(record, "content", str)
    visibility = record.get("visibility", "all")
    if visibility not in ("all", INTERNAL):
        raise BadRecord(f"'visibility' must be all or internal, not {preview(visibility, 40)}")
    extra = {"visibility": record.get("visibility"), "metadata": optional(record, "metadata", dict)}
    result = envelope_of(content) if role == "tool" and '"error"' in content else None
    return Message(
        role if role in ROLES else "custom",
        content,
        tuple(map(_read_call, optional(record, "tool_calls", list) or [])),
        optional(record, "tool_call_id", str),
        id=optional(record, "id", str),
        name=None if role in ROLES else role,
        is_error=result is not None and result["status"] == "error",
        dialect=DIALECT,
        native=Shared(record),
        extra=Shared(without_nulls(extra)),
    )


def envelope_of(content: str) -> JsonObject | None:
    """A result's `tool_name`, `status`, `data` and `message`, unless it is plain text."""
    result = parse_embedded(content)
    wrapped = type(result) is dict and "tool_name" in result and type(result.get("status")) is str
    return result if wrapped else None


def result_words(result: JsonObject) -> str:
    """What an envelope says, without its status."""
    data, said = result.get("data"), one_line(lenient(result, "message", str) or "")
    shown = "" if data is None else one_line(data) if type(data) is str else preview(data)
    return " ".join(filter(None, [said, shown]))


def _read_call(call: Json) -> ToolCall:
    call_id = required(as_object(call, "a tool call"), "id", str)
    return ToolCall(call_id, required(call, "name", str), Shared(present(call, "arguments")))
