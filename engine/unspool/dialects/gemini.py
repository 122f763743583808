"""Gemini's contents, with keys in snake_case or in camelCase."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache

from unspool.errors import Refusal
from unspool.model.detached import Shared, evolve
from unspool.model.message import Message, ToolCall, content_text
from unspool.model.native import block_text
from unspool.model.usage import add_known
from unspool.values.codec import parse_embedded
from unspool.values.fields import as_object, lenient, required, without_nulls
from unspool.values.types import Json, JsonObject

DIALECT = "gemini"
_ROLES = {"model": "assistant", "system": "system"}


@cache
def camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(map(str.capitalize, rest))


def key_of(holder: Json, name: str) -> str:
    """The spelling that `holder` has of a snake_case name."""
    is_camel = type(holder) is dict and holder.get(name) is None and camel_case(name) in holder
    return camel_case(name) if is_camel else name


def field(holder: Json, name: str) -> Json:
    """A member in either spelling, or None."""
    return holder.get(key_of(holder, name)) if type(holder) is dict else None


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
        if (result := field(part, "function_response")) is not None:
            found.append(_result(result, part))
            continue
        others.append(part)
        if (call := field(part, "function_call")) is not None:
            name = required(call, "name", str)
            calls.append(ToolCall(lenient(call, "id", str) or name, name, Shared(call.get("args"))))
        elif (text := lenient(part, "text", str)) is not None:
            (thoughts if part.get("thought") else texts).append(text)
        elif label := _label(part):
            texts.append(label)
    if others or not found:
        role = _ROLES.get(lenient(content, "role", str) or "", "user")
        thinking = "\n".join(filter(None, thoughts)) or None
        native = Shared({**content, "parts": others})
        said = "\n".join(texts)
        found.append(Message(role, said, calls, thinking=thinking, dialect=DIALECT, native=native))
    return found


def _label(part: JsonObject) -> str | None:
    """The line that stands for a part that is no text, call or result."""
    kinds = [key for key in without_nulls(part) if not key.startswith("thought")]
    return block_text({**part, "type": kinds[0]}) if kinds else None


def read_turn(content: JsonObject, role: str, id: str) -> list[Message]:
    """Like `read`, for a store that knows who spoke, and keeps the results of one reply together.

    Adjacent texts run on, as the pieces of a streamed reply do. Each message has an id made from
    `id`, and calls that have only their tool's name for an id are numbered from the second on.
    """
    parts: list[Json] = []
    for part in required(content, "parts", list):
        if parts and _is_text(part) and _is_text(parts[-1]):
            part = {"text": parts.pop()["text"] + part["text"]}
        parts.append(part)
    seen = Counter[str]()

    def distinct(call_id: str) -> str:
        seen[call_id] += 1
        return call_id if seen[call_id] == 1 else f"{call_id}#{seen[call_id]}"

    found = []
    for at, message in enumerate(read({**content, "parts": parts}) if parts else ()):
        if message.tool_call_id is not None:
            changes: JsonObject = {"tool_call_id": distinct(message.tool_call_id)}
        else:
            seen.clear()
            calls = tuple(evolve(call, id=distinct(call.id)) for call in message.tool_calls)
            others = [part for part in content["parts"] if not _is_result(part)]
            native = Shared({**content, "parts": others})
            changes = {"role": role, "tool_calls": calls, "native": native}
        found.append(evolve(message, id=f"{id}/{at}" if at else id, **changes))
    return found


def _is_text(part: Json) -> bool:
    return lenient(part, "text", str) is not None and not part.get("thought")


def _is_result(part: Json) -> bool:
    return field(part, "function_response") is not None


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
        found = lenient(usage, key_of(usage, f"{name}_token_count"), int)
        return found if found is not None and abs(found) < 2**62 else None

    counts = {
        "input_tokens": count("prompt"),
        "output_tokens": add_known(count("candidates"), count("thoughts")),
        "cached_input_tokens": count("cached_content"),
    }
    return without_nulls(counts) or None


def edited_parts(
    content: JsonObject, old: Sequence[Message], new: Mapping[int, Message]
) -> list[Json]:
    """The parts of a content that was read as `old`, changed to say `new`, which is by position.

    A message that `new` lacks is left out. Thinking, signatures and files stay as they are.
    """
    edited: list[Json] = []
    last, results = len(old) - 1, iter(range(len(old)))
    calls = iter(zip(old[last].tool_calls, new.get(last, old[last]).tool_calls, strict=True))
    for part in content["parts"]:
        if (at := next(results) if _is_result(part) else last) not in new:
            continue
        if _is_result(part):
            if new[at].content != old[at].content:
                part = _with(part, "function_response", response=_response(new[at].content))
        elif field(part, "function_call") is not None:
            before, call = next(calls)
            part = part if call == before else _with(part, "function_call", args=_arguments(call))
        edited.append({"text": part} if type(part) is str else part)
    if last in new and old[last].role != "tool" and new[last].content != old[last].content:
        return _with_text(edited, new[last].content)
    return edited


def _with_text(parts: list[Json], text: str) -> list[Json]:
    """The text takes the place of the first old one, or else goes after any thinking."""
    others = [part for part in parts if not _is_text(part)]
    for label in filter(None, map(_label, others)):
        text = f"\n{text}\n".replace(f"\n{label}\n", "\n", 1)[1:-1]
    first = next((at for at, part in enumerate(parts) if _is_text(part)), None)
    at = sum(bool(part.get("thought")) for part in parts) if first is None else first
    said = {**({} if first is None else parts[first]), "text": text}
    return [*others[:at], *([said] if text or not others else ()), *others[at:]]


def result_part(message: Message) -> JsonObject:
    """A tool's result. An id that was only made from the tool's name is left out."""
    call_id = message.tool_call_id or ""
    result = {"id": call_id} if call_id.partition("#")[0] != message.name else {}
    return {
        "function_response": {
            **result,
            "name": message.name,
            "response": _response(message.content),
        }
    }


def _with(part: JsonObject, name: str, **members: Json) -> JsonObject:
    return {**part, key_of(part, name): {**field(part, name), **members}}


def _response(text: str) -> JsonObject:
    """Gemini takes only an object, so anything else goes under `result`."""
    value = parse_embedded(text)
    return value if type(value) is dict else {"result": value}


def _arguments(call: ToolCall) -> JsonObject:
    if type(arguments := call.arguments) is not dict:
        raise Refusal(f"the arguments of {call.name} must be an object: Gemini takes no others")
    return arguments
