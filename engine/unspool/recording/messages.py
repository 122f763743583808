"""What `Recorder.message` is given, as the lines of an unspool log."""

from unspool import dialects
from unspool.errors import BadRecord
from unspool.model.message import Message
from unspool.values.fields import lenient, without_nulls
from unspool.values.types import Json, JsonObject

_PLAIN_KEYS = {
    *("role", "content", "tool_calls", "tool_call_id", "thinking", "is_error"),
    *("usage", "id", "name", "model"),
}


def message_lines(given: Json) -> list[JsonObject]:
    """Usually one line; several for a whole response or several results; none for no message."""
    try:
        lines = [_line(message) for message in _messages(given)]
    except BadRecord:
        return []
    if lines:
        about = {"usage": dialects.usage_in(given), "model": lenient(given, "model", str)}
        lines[-1] |= without_nulls(about)
    return lines


def _messages(given: Json) -> list[Message]:
    if type(given) is dict and "role" in given:
        if "native" in given:  # unspool's own form, as `Message.to_json` writes it.
            return [Message.from_json(given)]
        if given.keys() <= _PLAIN_KEYS:
            given = {"content": "", **given}
    return dialects.read_messages(given)


def _line(message: Message) -> JsonObject:
    """The provider's form is kept only where the plain fields would lose something."""
    line = message.to_json()
    native = line.get("native")
    is_plain = (
        type(native) is dict
        and without_nulls(native).keys() <= _PLAIN_KEYS
        and type(native.get("content")) is not list
        and not any("type" in call for call in lenient(native, "tool_calls", list) or ())
    )
    return {k: v for k, v in line.items() if not (is_plain and k in ("native", "dialect"))}
