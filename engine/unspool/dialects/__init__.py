"""The messages of model providers, read into `Message` and written out again."""

import re
from collections import defaultdict
from collections.abc import Iterable
from operator import is_not
from typing import Literal

from unspool.dialects import anthropic, gemini, langchain, openai
from unspool.errors import UnspoolError
from unspool.model.detached import evolve
from unspool.model.message import Message
from unspool.model.usage import CACHE_KEYS
from unspool.values.equality import clone
from unspool.values.fields import lenient, without_nulls
from unspool.values.types import Json, JsonObject

__all__ = ["dialect_of", "read_messages", "read_usage", "to_provider", "usage_in"]

Provider = Literal["openai", "responses", "anthropic"]
_CHAT_FIELDS = ("tool_calls", "tool_call_id", "thinking", "name", "is_error")


def dialect_of(item: Json) -> str | None:
    """`openai`, `responses`, `anthropic`, `gemini` or `langchain`; None if it is no message.

    A message of plain text is the same in several, and counts as `openai`.
    """
    if type(item) is not dict:
        return None
    if parts := _parts_of_response(item):
        return "responses" if "output" in item else dialect_of(parts[0])
    tests = {
        "langchain": langchain.is_serialised,
        "gemini": gemini.is_content,
        "responses": openai.is_item,
        "anthropic": anthropic.is_message,
        "openai": openai.is_chat_message,
    }
    return next((name for name, test in tests.items() if test(item)), None)


def read_messages(item: Json) -> list[Message]:
    """The messages that one item of any dialect stands for; none if it is no message.

    Anthropic and Gemini put several tool results in one, and a whole response of OpenAI's holds
    its own items. Raises `BadRecord`.
    """
    if parts := _parts_of_response(item):
        return [message for part in parts for message in read_messages(part)]
    match dialect_of(item):
        case "langchain":
            return [langchain.read(item)]
        case "gemini":
            return gemini.read(item)
        case "responses":
            return _with_chat_fields(item, [openai.read_item(item)])
        case "anthropic":
            return _with_chat_fields(item, anthropic.read(item))
        case "openai":
            return [openai.read_chat(item)]
    return []


def _with_chat_fields(item: JsonObject, messages: list[Message]) -> list[Message]:
    """Gateways put OpenAI's `tool_calls` and the like beside another API's content blocks."""
    if "role" not in item or item.keys().isdisjoint(_CHAT_FIELDS):
        return messages
    last, chat = messages[-1], openai.read_chat(item)
    merged = {key: getattr(last, key) or getattr(chat, key) for key in _CHAT_FIELDS}
    # Its native form is then one that no API takes back.
    dialect = last.dialect if merged["tool_calls"] == last.tool_calls else None
    return [*messages[:-1], evolve(last, **merged, dialect=dialect)]


def _parts_of_response(item: Json) -> list[JsonObject]:
    choice = next(iter(lenient(item, "choices", list) or []), None)
    items = lenient(item, "output", list) if lenient(item, "object", str) == "response" else None
    return [each for each in items or [lenient(choice, "message", dict)] if type(each) is dict]


def usage_in(item: Json) -> JsonObject | None:
    """The token counts that a message or a response carries."""
    holders = (item, lenient(item, "kwargs", dict), lenient(item, "data", dict))
    keys = ("usage", "usage_metadata", "usageMetadata")
    found = (lenient(holder, key, dict) for holder in holders for key in keys)
    return read_usage(next(filter(None, found), None))


def read_usage(usage: Json) -> JsonObject | None:
    """Any provider's token counts under unspool's keys, without those that it does not give."""

    def count(holder: Json, *keys: str) -> int | None:
        found = (lenient(holder, key, int) for key in keys)
        return next((each for each in found if each is not None and abs(each) < 2**63), None)

    if type(usage) is not dict:
        return None
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
    cached = count(details or usage.get("input_token_details"), "cached_tokens", "cache_read")
    counts = {
        "input_tokens": count(usage, "input_tokens", "prompt_tokens"),
        "output_tokens": count(usage, "output_tokens", "completion_tokens"),
        "total_tokens": count(usage, "total_tokens"),
        "cached_input_tokens": cached,
    }
    cache = {key: count(usage, key) for key in CACHE_KEYS}
    return without_nulls(counts) | without_nulls(cache) or gemini.read_usage(usage)


def to_provider(messages: Iterable[Message], provider: Provider) -> list[JsonObject]:
    """The messages as that API takes them: `messages` for `openai` and `anthropic`, `input` for
    `responses`. Call ids and images are kept, and signatures where they came from the same API.
    """
    writers = {
        "openai": openai.write_chat,
        "responses": openai.write_items,
        "anthropic": anthropic.write,
    }
    if provider not in writers:
        raise UnspoolError(f"there is no provider '{provider}': use one of {', '.join(writers)}")
    written: list[JsonObject] = clone(
        writers[provider](with_usable_ids(messages, strict=provider == "anthropic"))
    )
    return written


def with_usable_ids(messages: Iterable[Message], *, strict: bool) -> list[Message]:
    """Rename the calls whose ids an API would refuse, and their results, which pair in order.

    An id must not be empty or that of another open call. With `strict`, it must be unique in the
    whole list, and hold only letters, digits, `_` and `-`.
    """
    found, used = [], set[str]()
    waiting: defaultdict[str, list[str]] = defaultdict(list)
    for message in messages:
        if message.role == "user":
            waiting.clear()
        calls, answered = [], message.tool_call_id
        if answered is not None and waiting[answered]:
            answered = waiting[answered].pop(0)
        for call in message.tool_calls:
            id = (re.sub(r"[^A-Za-z0-9_-]", "_", call.id) if strict else call.id) or "call"
            while id in used and (strict or waiting[call.id] or not call.id):
                id = f"{id}_{len(used)}"
            used.add(id)
            waiting[call.id].append(id)
            calls.append(call if id == call.id else evolve(call, id=id))
        if answered != message.tool_call_id or any(map(is_not, calls, message.tool_calls)):
            # The native form has the old ids, so no writer may take it for its own.
            message = evolve(message, tool_calls=tuple(calls), tool_call_id=answered, dialect="")
        found.append(message)
    return found
