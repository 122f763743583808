"""Anthropic's Messages API."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from unspool.dialects.content import split_data_url, text_and_images
from unspool.errors import BadRecord
from unspool.model.detached import Shared, evolve, peek
from unspool.model.message import Message, ToolCall, arguments_value, content_text
from unspool.model.native import block_text
from unspool.values.fields import as_object, lenient, optional, present, required
from unspool.values.preview import preview
from unspool.values.types import Json, JsonObject

DIALECT = "anthropic"
# The dialects whose messages have this API's form as their native one.
_NATIVE_DIALECTS = (DIALECT, "claude-code")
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
    """A message's content as a list of blocks, each of which has a type. Raises `BadRecord`."""
    content = present(message, "content")
    if type(content) is str:
        return [{"type": "text", "text": content}]
    if type(content) is not list:
        raise BadRecord(f"'content' must be a string or an array, not {preview(content, 40)}")
    for block in content:
        required(as_object(block, "a content block"), "type", str)
    return content


def is_result(block: JsonObject) -> bool:
    return block["type"] == "tool_result" or is_server_result(block)


def is_server_result(block: JsonObject) -> bool:
    """Whether it is the result of a tool that the provider ran itself, inside a reply."""
    return block["type"].endswith("_tool_result") and "tool_use_id" in block


def read(message: JsonObject, *, id: str | None = None, dialect: str = DIALECT) -> list[Message]:
    """A message for each tool result, and one for each stretch of other blocks."""
    blocks, role = blocks_of(message), required(message, "role", str)
    id = id or lenient(message, "id", str)
    return read_content(role, blocks, message, id=id, dialect=dialect)


def read_content(
    role: str,
    blocks: list[JsonObject],
    native: Json = None,
    *,
    id: str | None = None,
    dialect: str = DIALECT,
) -> list[Message]:
    """Like `read`, for what `blocks_of` gave. `native` is kept only if no block is a result."""
    if not any(map(is_result, blocks)):
        return [read_blocks(role, blocks, native, id=id, dialect=dialect)]
    if role != "assistant" and len(blocks) > 1:
        # A user's results come first, so that each follows its call.
        blocks = sorted(blocks, key=is_result, reverse=True)
    found: list[Message] = []
    for are_results, stretch in groupby(blocks, is_result):
        if are_results:
            found += [read_result(block, id=id, dialect=dialect) for block in stretch]
        else:
            found.append(read_blocks(role, list(stretch), id=id, dialect=dialect))
    return found


def read_blocks(
    role: str,
    blocks: Sequence[JsonObject],
    native: Json = None,
    *,
    id: str | None = None,
    dialect: str = DIALECT,
) -> Message:
    """One message from blocks that are not results. Only the assistant can make calls."""
    texts, thoughts, calls = [], [], []
    for block in blocks:
        match block["type"]:
            case "text":
                texts.append(required(block, "text", str))
            case "thinking":
                thoughts.append(optional(block, "thinking", str) or "")
            case "redacted_thinking":
                thoughts.append("[redacted]")
            case kind if kind.endswith("tool_use") and role == "assistant":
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
        native=Shared({"role": role, "content": blocks} if native is None else native),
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


def joined(reply: Message, part: Message) -> Message:
    """One reply from two pieces that were read from this API, as a log of its stream has them."""
    blocks = [*blocks_of(peek(reply, "native")), *blocks_of(peek(part, "native"))]
    whole: Message = evolve(
        reply,
        content="\n".join(filter(None, [reply.content, part.content])),
        tool_calls=(*reply.tool_calls, *part.tool_calls),
        thinking="\n".join(filter(None, [reply.thinking, part.thinking])) or None,
        native=Shared({"role": "assistant", "content": blocks}),
    )
    return whole


def write(messages: Sequence[Message]) -> list[JsonObject]:
    """The `messages` of a request. The API has no system role there, so the user's is used."""
    written: list[JsonObject] = []
    for message in (each for each in messages if each.role != "custom"):
        blocks = _native_blocks(message) or list(_blocks(message))
        is_reply = message.role == "assistant" or any(map(is_server_result, blocks))
        role = "assistant" if is_reply else "user"
        if written and written[-1]["role"] == role:
            written[-1]["content"] += blocks
        elif blocks:
            written.append({"role": role, "content": list(blocks)})
    return written


def _native_blocks(message: Message) -> list[JsonObject] | None:
    native = peek(message, "native")
    if message.dialect not in _NATIVE_DIALECTS or type(native) is not dict:
        return None
    if message.role == "tool":
        return [native]
    if type(native.get("content")) is not list:
        return None
    return [each for each in native["content"] if _can_be_sent(each)]


def _can_be_sent(block: Json) -> bool:
    """The API refuses a block with no type, blank text, and thinking with no signature."""
    kind = lenient(block, "type", str)
    if kind == "thinking":
        return bool(lenient(block, "signature", str))
    return bool((lenient(block, "text", str) or "").strip() if kind == "text" else kind)


def _blocks(message: Message) -> Iterator[JsonObject]:
    """Blocks made from a message's fields. Thinking is left out, since it needs a signature."""
    text, images = text_and_images(message)
    content = [{"type": "text", "text": text}] if text.strip() else []
    content += map(_image, images)
    if message.tool_call_id is not None:
        failed = {"is_error": True} if message.is_error else {}
        result = {"type": "tool_result", "tool_use_id": message.tool_call_id}
        yield {**result, "content": content if images else text, **failed}
        return
    yield from content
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
