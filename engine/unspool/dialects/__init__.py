"""The messages of model providers, read into `Message` and written out again."""

from collections.abc import Iterable
from typing import Literal

from unspool.dialects import anthropic, gemini, langchain, openai
from unspool.errors import UnspoolError
from unspool.model.message import Message
from unspool.model.usage import CACHE_KEYS
from unspool.values.equality import clone
from unspool.values.fields import lenient, without_nulls
from unspool.values.types import Json, JsonObject

__all__ = ["dialect_of", "read_messages", "read_usage", "to_provider", "usage_in"]

Provider = Literal["openai", "responses", "anthropic"]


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
            return [openai.read_item(item)]
        case "anthropic":
            return anthropic.read(item)
        case "openai":
            return [openai.read_chat(item)]
    return []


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
    written: list[JsonObject] = clone(writers[provider](list(messages)))
    return written
