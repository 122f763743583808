"""The body of a request to Chat Completions, Responses or Anthropic Messages, taken apart."""

from collections.abc import Callable, Sequence
from itertools import takewhile

from unspool.dialects import read_messages
from unspool.errors import BadRecord
from unspool.model.message import Message, content_text, custom_message
from unspool.model.request import Request
from unspool.values.fields import lenient
from unspool.values.types import Json, JsonObject

HISTORY_KEYS = ("messages", "input")
_PROMPT_KEYS = ("system", "instructions")
_TOOL_KEYS = ("tools", "functions")


def history_of(body: JsonObject) -> list[Json]:
    """The items that were sent. Responses also takes one text in place of a list."""
    history = next((body[key] for key in HISTORY_KEYS if key in body), None)
    if type(history) is str:
        return [{"role": "user", "content": history}]
    return history if type(history) is list else []


def item_messages(item: Json) -> Sequence[Message]:
    """Like `read_messages`, but an item that is no message is kept, as a custom one."""
    try:
        messages = read_messages(item)
    except BadRecord:
        messages = []
    return messages or [custom_message(lenient(item, "type", str) or "item", item)]


def is_system_item(item: Json) -> bool:
    return lenient(item, "role", str) in ("system", "developer")


def system_prompt_of(body: JsonObject) -> str | None:
    """The prompt's own field, and the system messages that open the history."""
    parts = [body[key] for key in _PROMPT_KEYS if body.get(key) is not None]
    parts += [item.get("content") for item in takewhile(is_system_item, history_of(body))]
    return "\n\n".join(map(content_text, parts)) if parts else None


def tools_of(body: JsonObject) -> JsonObject:
    """The definitions of the tools on offer, by name."""
    tools: JsonObject = {}
    for tool in (tool for key in _TOOL_KEYS for tool in lenient(body, key, list) or ()):
        kind = lenient(tool, "type", str) or "tool"
        inner = lenient(tool, kind, dict) or tool
        name = lenient(inner, "name", str) or lenient(tool, "server_label", str) or kind
        tools[name if name not in tools else f"{name} ({len(tools)})"] = tool
    return tools


def read_request(
    body: JsonObject, read_item: Callable[[Json], Sequence[Message]] = item_messages
) -> Request:
    history = history_of(body)
    opening = sum(1 for _ in takewhile(is_system_item, history))
    taken = (*HISTORY_KEYS, *_PROMPT_KEYS, *_TOOL_KEYS)
    return Request(
        body,
        system_prompt_of(body),
        [message for item in history[opening:] for message in read_item(item)],
        tools_of(body),
        {key: value for key, value in body.items() if key not in taken},
    )
