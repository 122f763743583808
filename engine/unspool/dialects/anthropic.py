"""Anthropic's Messages API."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from unspool.dialects.content import split_data_url, text_and_images
from unspool.errors import BadRecord
from unspool.model.detached import Shared, peek
from unspool.model.message import Message, ToolCall, arguments_value, content_text
from unspool.model.native import block_text
from unspool.values.fields import as_object, lenient, optional, present, required
from unspool.values.preview import preview
from unspool.values.types import Json, JsonObject

DIALECT = "anthropic"
# The labels of messages whose native form is this API's.
_NATIVE = (DIALECT, "claude-code")
_OWN_BLOCKS = ("thinking", "redacted_thinking", "document")


def is_message(item: JsonObject) -> bool:
    """Whether it has a block that only this API has."""
    blocks = lenient(item, "content", list) or []
    names = [lenient(block, "type", str) or "" for block in blocks]
    is_own = any(
        name in _OWN_BLOCKS or name.endswith(("tool_use", "tool_result")) for name in names
    )
    has_image = any(lenient(block, "source", dict) for block in blocks)
    return item.get("role") in ("user", "assistant") and (is_own or has_image)


def blocks_of(message: Json) -> list[JsonObject]:
    content = present(message, "content")
    if type(content) is str:
        return [{"type": "text", "text": content}]
    if type(content) is not list:
        raise BadRecord(f"'content' must be a string or an array, not {preview(content, 40)}")
    for block in content:
        required(as_object(block, "a content block"), "type", str)
    return content


def is_result(block: JsonObject) -> bool:
    """That of the user's tool, or of one that the provider ran itself inside a reply."""
    kind: str = block["type"]
    return kind == "tool_result" or (kind.endswith("_tool_result") and "tool_use_id" in block)


def read(message: JsonObject, *, id: str | None = None, dialect: str = DIALECT) -> list[Message]:
    """A message for each tool result, and one for each stretch of other blocks."""
    blocks, found = blocks_of(message), list[Message]()
    id, role = id or lenient(message, "id", str), required(message, "role", str)
    is_whole = not any(map(is_result, blocks))
    # A user's results come first, so that each follows its call.
    ordered = blocks if role == "assistant" else sorted(blocks, key=is_result, reverse=True)
    for are_results, run in groupby(ordered, is_result) if blocks else [(False, iter(()))]:
        stretch = list(run)
        if are_results:
            found += [read_result(block, id=id, dialect=dialect) for block in stretch]
            continue
        native = message if is_whole else {"role": role, "content": stretch}
        found.append(read_blocks(role, stretch, native, id=id, dialect=dialect))
    return found


def read_blocks(
    role: str,
    blocks: Sequence[JsonObject],
    native: Json,
    *,
    id: str | None = None,
    dialect: str = DIALECT,
) -> Message:
    """One message from blocks that are not results."""
    texts, thoughts, calls = [], [], []
    for block in blocks:
        match block["type"]:
            case "text":
                texts.append(required(block, "text", str))
            case "thinking":
                thoughts.append(optional(block, "thinking", str) or "")
            case "redacted_thinking":
                thoughts.append("[redacted]")
            case kind if kind.endswith("tool_use"):
                call_id, name = required(block, "id", str), required(block, "name", str)
                calls.append(ToolCall(call_id, name, Shared(block.get("input"))))
            case _:
                texts.append(block_text(block))
    return Message(
        role,
        "\n".join(text for text in texts if role != "assistant" or text.strip()),
        tuple(calls),
        id=id,
        thinking="\n".join(filter(None, thoughts)) or None,
        dialect=dialect,
        native=Shared(native),
    )


def read_result(block: JsonObject, *, id: str | None = None, dialect: str = DIALECT) -> Message:
    content = block.get("content")
    inner = lenient(content, "type", str)
    return Message(
        "tool",
        content_text([content] if inner else content),
        tool_call_id=required(block, "tool_use_id", str),
        id=id,
        is_error=block.get("is_error") is True or (inner or "").endswith("_error"),
        dialect=dialect,
        native=Shared(block),
    )


def write(messages: Sequence[Message]) -> list[JsonObject]:
    """The API has only two roles, so a system message becomes the user's text."""
    written: list[JsonObject] = []
    for message in (each for each in messages if each.role != "custom"):
        blocks = _native_blocks(message) or list(_blocks(message))
        is_servers = any(is_result(each) and each["type"] != "tool_result" for each in blocks)
        role = "assistant" if message.role == "assistant" or is_servers else "user"
        if written and written[-1]["role"] == role:
            written[-1]["content"] += blocks
        elif blocks:
            written.append({"role": role, "content": list(blocks)})
    return written


def _native_blocks(message: Message) -> list[JsonObject] | None:
    native = peek(message, "native")
    if message.dialect not in _NATIVE or type(native) is not dict:
        return None
    return [native] if message.role == "tool" else blocks_of(native)


def _blocks(message: Message) -> Iterator[JsonObject]:
    """Another provider's thinking has no signature that this one would take, and is left out."""
    text, images = text_and_images(message)
    said = [{"type": "text", "text": text}] if text.strip() else []
    said += map(_image, images)
    if message.tool_call_id is not None:
        failed = {"is_error": True} if message.is_error else {}
        result = {"type": "tool_result", "tool_use_id": message.tool_call_id}
        yield {**result, "content": said if images else text, **failed}
        return
    yield from said
    for call in message.tool_calls:
        given = arguments_value(peek(call, "arguments"))
        arguments = given if type(given) is dict else {} if given is None else {"input": given}
        yield {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}


def _image(url: str) -> JsonObject:
    inline = split_data_url(url)
    if inline is None:
        return {"type": "image", "source": {"type": "url", "url": url}}
    source = {"type": "base64", "media_type": inline[0], "data": inline[1]}
    return {"type": "image", "source": source}
