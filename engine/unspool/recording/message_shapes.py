"""Messages and usage as OpenAI's and Anthropic's APIs shape them, as unspool log lines."""

from unspool.model.message import content_text
from unspool.model.usage import CACHE_KEYS
from unspool.values.codec import parse_embedded
from unspool.values.fields import lenient, without_nulls
from unspool.values.types import Json, JsonObject

_ROLES = {"developer": "system", "function": "tool", "human": "user", "ai": "assistant"}
_OWN_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking")
_PLAIN_KEYS = {
    *("role", "content", "tool_calls", "tool_call_id", "thinking", "is_error"),
    *("usage", "id", "name", "model"),
}


def is_known_shape(given: Json) -> bool:
    """Whether `message_lines` would find what the message says."""
    if type(given) is not dict:
        return False
    has_words = any(key in given for key in ("content", "tool_calls", "thinking"))
    is_bare = "role" in given and given.keys() <= _PLAIN_KEYS
    return has_words or is_bare or bool(_parts_of_response(given) or _in_common_shape(given))


def message_lines(given: JsonObject) -> list[JsonObject]:
    """Usually one line; Anthropic puts several tool results in one user message."""
    if parts := _parts_of_response(given):
        lines = [line for part in parts for line in message_lines(part)]
        about = {"usage": usage_counts(given.get("usage")), "model": lenient(given, "model", str)}
        return [*lines[:-1], lines[-1] | without_nulls(about)]
    if (common := _in_common_shape(given)) is not None:
        return message_lines(common | {"native": given, "dialect": "openai"})
    blocks = lenient(given, "content", list) or []
    results = [_result_line(block) for block in blocks if _is(block, "tool_result")]
    rest = [block for block in blocks if not _is(block, "tool_result")]
    if results:
        return results + (message_lines(given | {"content": rest}) if rest else [])
    role = lenient(given, "role", str) or lenient(given, "type", str) or "custom"
    calls = [_call(each) for each in lenient(given, "tool_calls", list) or []]
    calls += [_call(block) for block in blocks if _is(block, "tool_use")]
    shown = [block for block in blocks if lenient(block, "type", str) not in _OWN_BLOCKS]
    thoughts = [lenient(block, "thinking", str) for block in blocks if _is(block, "thinking")]
    line = {
        "type": "message",
        "role": _ROLES.get(role, role),
        "content": content_text(shown if blocks else given.get("content")),
        "tool_calls": calls or None,
        "thinking": "\n".join(filter(None, thoughts)) or lenient(given, "thinking", str),
        "is_error": given.get("is_error") is True or None,
        "usage": usage_counts(given.get("usage")),
        **{key: lenient(given, key, str) for key in ("id", "tool_call_id", "name", "model")},
    }
    return [without_nulls(line | _native_form(given, blocks))]


def _parts_of_response(given: JsonObject) -> list[JsonObject]:
    """The messages in a whole response of either of OpenAI's APIs."""
    choice = next(iter(lenient(given, "choices", list) or []), None)
    items = lenient(given, "output", list) if given.get("object") == "response" else None
    return [each for each in items or [lenient(choice, "message", dict)] if type(each) is dict]


def _in_common_shape(given: JsonObject) -> JsonObject | None:
    """OpenAI's other shapes as a chat message: the items of a response, and the older call."""
    kind, call_id = given.get("type"), given.get("call_id")
    if kind in ("function_call", "custom_tool_call"):
        return {"role": "assistant", "tool_calls": [given | {"id": call_id}]}
    if kind in ("function_call_output", "custom_tool_call_output"):
        return {"role": "tool", "tool_call_id": call_id, "content": given.get("output")}
    if kind == "reasoning":
        texts = (lenient(part, "text", str) for part in lenient(given, "summary", list) or [])
        return {"role": "assistant", "thinking": "\n".join(filter(None, texts))}
    rest = {key: given[key] for key in given if key not in ("function_call", "refusal")}
    if call := lenient(given, "function_call", dict):
        return rest | {"tool_calls": [*(lenient(given, "tool_calls", list) or []), call]}
    if refusal := lenient(given, "refusal", str):
        return rest | {"content": given.get("content") or refusal}
    return None


def _native_form(given: JsonObject, blocks: list[Json]) -> JsonObject:
    """Kept where the plain fields would lose something, such as a signature or an image."""
    if "native" in given:
        return {"native": given["native"], "dialect": lenient(given, "dialect", str)}
    if any(lenient(block, "type", str) in _OWN_BLOCKS for block in blocks):
        return {"native": given, "dialect": "anthropic"}
    calls = lenient(given, "tool_calls", list) or []
    if any(lenient(call, "function", dict) for call in calls):
        return {"native": given, "dialect": "openai"}
    has_more = any(key not in _PLAIN_KEYS and value is not None for key, value in given.items())
    return {"native": given} if blocks or has_more else {}


def _is(block: Json, kind: str) -> bool:
    return lenient(block, "type", str) == kind


def _call(call: Json) -> JsonObject:
    fields = lenient(call, "function", dict) or (call if type(call) is dict else {})
    arguments = next((fields[key] for key in ("arguments", "input", "args") if key in fields), None)
    return {
        "id": lenient(call, "id", str) or "",
        "name": lenient(fields, "name", str) or "",
        "arguments": parse_embedded(arguments) if type(arguments) is str else arguments,
    }


def _result_line(block: JsonObject) -> JsonObject:
    line = {
        "type": "message",
        "role": "tool",
        "tool_call_id": lenient(block, "tool_use_id", str),
        "content": content_text(block.get("content")),
        "is_error": block.get("is_error") is True or None,
    }
    return without_nulls(line | {"native": block, "dialect": "anthropic"})


def usage_counts(usage: Json) -> JsonObject | None:
    if type(usage) is not dict:
        return None

    def count(*keys: str) -> int | None:
        return next(filter(_is_count, (lenient(usage, key, int) for key in keys)), None)

    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
    counts = {
        "input_tokens": count("input_tokens", "prompt_tokens"),
        "output_tokens": count("output_tokens", "completion_tokens"),
        "total_tokens": count("total_tokens"),
        "cached_input_tokens": lenient(details, "cached_tokens", int),
    }
    return without_nulls(counts) | without_nulls({key: count(key) for key in CACHE_KEYS}) or None


def _is_count(value: Json) -> bool:
    return type(value) is int and abs(value) < 2**63
