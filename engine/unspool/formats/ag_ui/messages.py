"""Between the protocol's messages and ours, one to one.

Reasoning and activity become custom messages of that name. While a message's text is being
streamed, its native form has no `content`.
"""

from unspool.formats.ag_ui.events import DIALECT
from unspool.model.detached import Shared, peek
from unspool.model.message import Message, ToolCall, content_text
from unspool.values.codec import parse_embedded
from unspool.values.fields import as_object, lenient, optional, required
from unspool.values.preview import preview
from unspool.values.types import Json, JsonObject

_ROLES = {
    "developer": "system",
    "system": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
}
# An activity is rewritten at each of its patches, so its text must not grow with it.
_ACTIVITY_WIDTH = 1000


def from_protocol(data: Json, streamed: str | None = None) -> Message:
    """`streamed` is the text so far of a message whose `data` has none."""
    role = required(as_object(data, "a message"), "role", str)
    text = streamed or ""
    if role == "activity":
        text = activity_text(data)
    elif "content" in data:
        text = content_text(data["content"])
    error = optional(data, "error", str) if role == "tool" else None
    return Message(
        _ROLES.get(role, "custom"),
        text or error or "",
        [_call(each) for each in optional(data, "toolCalls", list) or []],
        required(data, "toolCallId", str) if role == "tool" else None,
        id=required(data, "id", str),
        name=lenient(data, "name", str) if role in _ROLES else role,
        is_error=bool(error),
        dialect=DIALECT,
        native=Shared(data),
    )


def native_of(message: Message) -> JsonObject:
    native: JsonObject = peek(message, "native")
    return native


def to_protocol(message: Message) -> JsonObject:
    """For a message that `from_protocol` made."""
    native = native_of(message)
    if "content" in native or (message.tool_calls and not message.content):
        return native
    return native | {"content": message.content}


def protocol_call(call_id: str, tool: str, arguments: str) -> JsonObject:
    return {"id": call_id, "type": "function", "function": {"name": tool, "arguments": arguments}}


def activity_text(activity: JsonObject) -> str:
    kind = lenient(activity, "activityType", str) or "activity"
    return f"{kind}: {preview(activity.get('content'), _ACTIVITY_WIDTH)}"


def arguments_in(text: str) -> Json:
    """None while nothing has been streamed, and the text itself until it is whole JSON."""
    return parse_embedded(text) if text else None


def _call(data: Json) -> ToolCall:
    function = required(as_object(data, "a tool call"), "function", dict)
    arguments = arguments_in(required(function, "arguments", str))
    return ToolCall(required(data, "id", str), required(function, "name", str), Shared(arguments))
