"""What `Recorder.message` is given, as the lines of an unspool log."""

from unspool import dialects
from unspool.dialects.openai import read_chat
from unspool.errors import BadRecord
from unspool.model.detached import Shared, evolve
from unspool.model.message import ROLES, Message
from unspool.values.equality import equal
from unspool.values.fields import lenient, without_nulls
from unspool.values.types import Json, JsonObject

_PLAIN_KEYS = {
    *("role", "content", "tool_calls", "tool_call_id", "thinking", "is_error"),
    *("usage", "id", "name", "model"),
}
# By the type of a block or item.
_DEFAULTS: dict[str, JsonObject] = {
    "text": {"text": ""},
    "tool_use": {"id": "", "name": ""},
    "tool_result": {"tool_use_id": ""},
    "reasoning": {"summary": []},
    "function_call": {"call_id": "", "name": "", "arguments": None},
    "custom_tool_call": {"call_id": "", "name": "", "input": None},
    "function_call_output": {"output": None},
    "custom_tool_call_output": {"output": None},
}


def message_lines(given: Json) -> list[JsonObject]:
    """Usually one line; several for a whole response or several results; none for no message."""
    if type(given) is not dict:
        return []
    completed = _completed(given)
    try:
        lines = [_line(message) for message in _messages(completed)]
    except BadRecord:
        return []
    if len(lines) == 1 and not equal(completed, given) and not _is_plain(given):
        lines[0]["native"] = given.get("native", given)
    if lines:
        about = {"usage": dialects.usage_in(given), "model": lenient(given, "model", str)}
        lines[-1] |= without_nulls(about)
    return lines


def _messages(given: JsonObject) -> list[Message]:
    if "role" not in given or "native" not in given:
        return dialects.read_messages(given)
    # unspool's own form, as `Message.to_json` writes it.
    native, dialect = Shared(given["native"]), lenient(given, "dialect", str)
    return [evolve(read_chat(given), native=native, dialect=dialect)]


def _completed(item: Json) -> Json:
    """A hand-made message, or a part of one, with the fields that an API would insist on."""
    if type(item) is not dict:
        return {"type": "text", "text": item} if type(item) is str else item
    kind = lenient(item, "type", str) or ""
    item = item | {k: v for k, v in _DEFAULTS.get(kind, {}).items() if item.get(k) is None}
    if kind in _DEFAULTS:
        return item
    if type(item.get("tool_calls")) not in (list, type(None)):
        item["tool_calls"] = None
    for key in ("content", "output", "tool_calls"):
        if type(item.get(key)) is list and (key != "content" or _has_blocks(item[key])):
            item[key] = list(map(_completed, item[key]))
    for choice in lenient(item, "choices", list) or ():
        if reply := lenient(choice, "message", dict):
            return item | {"choices": [{"message": _completed({"role": "assistant", **reply})}]}
    has_words = any(key in item for key in ("content", "tool_calls", "thinking"))
    if has_words and dialects.dialect_of(item) is None:
        item["role"] = kind or "custom"
    if "role" in item and item.keys() <= _PLAIN_KEYS:
        item.setdefault("content", "")
    blocks = [lenient(block, "type", str) for block in lenient(item, "content", list) or ()]
    if "role" in item and ("tool_use" in blocks or "tool_result" in blocks):
        item["role"] = "assistant" if "tool_use" in blocks else "user"
    return item


def _has_blocks(content: list[Json]) -> bool:
    return any(lenient(each, "type", str) for each in content)


def _is_plain(native: Json) -> bool:
    """Whether the plain fields of a line hold all of it."""
    calls = lenient(native, "tool_calls", list) or ()
    return (
        type(native) is dict
        and without_nulls(native).keys() <= _PLAIN_KEYS
        and native.get("role") in ROLES
        and type(native.get("content")) is not list
        and type(native.get("tool_calls")) in (list, type(None))
        and all(type(call) is dict and call.keys() <= {"id", "name", "arguments"} for call in calls)
    )


def _line(message: Message) -> JsonObject:
    """A message's line. The provider's form is kept only where the rest would lose something."""
    line = message.to_json()
    dropped = ("native", "dialect") if _is_plain(line.get("native")) else ()
    return {key: value for key, value in line.items() if key not in dropped}
