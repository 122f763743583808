"""Gemini's contents, with keys in snake_case or in camelCase."""

from unspool.model.detached import Shared
from unspool.model.message import Message, ToolCall, content_text
from unspool.model.native import block_text
from unspool.model.usage import add_known
from unspool.values.fields import as_object, lenient, required, without_nulls
from unspool.values.types import Json, JsonObject

DIALECT = "gemini"
_ROLES = {"model": "assistant", "system": "system"}


def _field(holder: Json, name: str) -> Json:
    first, *rest = name.split("_")
    found = holder.get(name) if type(holder) is dict else None
    camel = first + "".join(map(str.capitalize, rest))
    return holder.get(camel) if found is None and type(holder) is dict else found


def is_content(item: JsonObject) -> bool:
    parts = lenient(item, "parts", list)
    is_typed = any(
        lenient(part, "type", str) or lenient(part, "part_kind", str) for part in parts or ()
    )
    return parts is not None and "role" in item and "content" not in item and not is_typed


def read(content: JsonObject) -> list[Message]:
    """A message for each tool result, then one for the other parts.

    Early calls have no id, and are then paired with their results by their tool's name.
    """
    texts: list[str] = []
    thoughts: list[str] = []
    calls, found, others = [], [], []
    for part in required(content, "parts", list):
        part = {"text": part} if type(part) is str else as_object(part, "a part")
        if (result := _field(part, "function_response")) is not None:
            found.append(_result(result, part))
            continue
        others.append(part)
        if (call := _field(part, "function_call")) is not None:
            name = required(call, "name", str)
            calls.append(ToolCall(lenient(call, "id", str) or name, name, Shared(call.get("args"))))
        elif (text := lenient(part, "text", str)) is not None:
            (thoughts if part.get("thought") else texts).append(text)
        elif kinds := [key for key in without_nulls(part) if not key.startswith("thought")]:
            texts.append(block_text({**part, "type": kinds[0]}))
    if others or not found:
        role = _ROLES.get(lenient(content, "role", str) or "", "user")
        thinking = "\n".join(filter(None, thoughts)) or None
        native = Shared({**content, "parts": others})
        said = "\n".join(texts)
        found.append(Message(role, said, calls, thinking=thinking, dialect=DIALECT, native=native))
    return found


def _result(result: Json, part: JsonObject) -> Message:
    name, response = required(result, "name", str), result.get("response")
    return Message(
        "tool",
        content_text(response),
        tool_call_id=lenient(result, "id", str) or name,
        name=name,
        is_error=type(response) is dict and bool(response.get("error")),
        dialect=DIALECT,
        native=Shared(part),
    )


def read_usage(usage: JsonObject) -> JsonObject | None:
    """Thinking is counted apart from the answer, and is output too."""

    def count(name: str) -> int | None:
        return lenient({name: _field(usage, f"{name}_token_count")}, name, int)

    counts = {
        "input_tokens": count("prompt"),
        "output_tokens": add_known(count("candidates"), count("thoughts")),
        "cached_input_tokens": count("cached_content"),
    }
    return without_nulls(counts) or None
