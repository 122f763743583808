"""Edits to a message's native form that leave the rest of it alone: signatures, images and ids."""

from unspool.values.codec import dumps
from unspool.values.fields import lenient
from unspool.values.types import Json, JsonObject

_TEXTS = ("text", "input_text", "output_text")
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning")
_CALLS = ("tool_use", "tool_call", "function_call")
_ARGUMENT_KEYS = ("input", "arguments", "args", "action")
# What a block that is not text holds for machines: too long, or meaningless, to show.
_NOT_SHOWN = ("type", "data", "signature", "cache_control", "detail", "media_type", "mime_type")
_LONGEST_WORD_SHOWN = 2000


def block_text(block: JsonObject) -> str:
    """A block's text. One of any other type shows that type, and the words and names in it."""
    if (text := lenient(block, "text", str)) is not None:
        return text
    words: list[str] = []
    pending: list[Json] = [block]
    while pending:
        item = pending.pop()
        if type(item) is dict:
            shown = (key for key in item if key not in _NOT_SHOWN and "encrypted" not in key)
            pending += reversed([item[key] for key in shown if not key.endswith("_id")])
        elif type(item) is list:
            pending += reversed(item)
        elif type(item) is str and item and not _is_encoded(item):
            words.append(item)
    return " ".join([f"[{block['type']}]", *words])


def _is_encoded(text: str) -> bool:
    return text.startswith("data:") or (len(text) > _LONGEST_WORD_SHOWN and " " not in text)


def own_text(text: str, native: Json) -> str:
    """`text` without the lines that only stand for the blocks of `native` that are not text."""
    holders = native if type(native) is list else [native]
    lists = (lenient(each, key, list) or () for each in holders for key in ("content", "output"))
    for block in (block for blocks in lists for block in blocks):
        if lenient(block, "type", str) and not _is_text(block):
            labels = (block_text(block), f"[{block['type']}]")
            padded = f"\n{text}\n"
            label = next((each for each in labels if f"\n{each}\n" in padded), None)
            text = text if label is None else padded.replace(f"\n{label}\n", "\n", 1)[1:-1]
    return text


def with_text(native: Json, text: str) -> Json:
    """`native` with other text; None if it has no place for text that is known."""
    if type(native) is list:
        places = [at for at, item in enumerate(native) if _text_key(item)]
        if not places:
            return None
        return [*native[: places[0]], with_text(native[places[0]], text), *native[places[0] + 1 :]]
    if (key := _text_key(native)) is None:
        return None
    blocks = native.get(key)
    if type(blocks) is list and all(type(each) is str or _has_type(each) for each in blocks):
        return {**native, key: blocks_with_text(blocks, own_text(text, native))}
    return {**native, key: text}


def blocks_with_text(blocks: list[Json], text: str) -> list[Json]:
    """The text takes the place of the first old one, or else goes after any thinking."""
    others = [block for block in blocks if not _is_text(block)]
    first = next((at for at, block in enumerate(blocks) if _is_text(block)), None)
    if first is None:
        spoken = (at for at, block in enumerate(blocks) if block["type"] not in _THOUGHTS)
        first = next(spoken, len(blocks))
        is_input = any(block["type"].startswith("input_") for block in blocks)
        new: JsonObject = {"type": "input_text" if is_input else "text", "text": text}
    else:
        old = blocks[first]
        new = {"type": "text", "text": text} if type(old) is str else {**old, "text": text}
        # They point into the old text.
        new |= {key: [] for key in ("annotations", "citations", "logprobs") if new.get(key)}
    return [*others[:first], *([new] if text else ()), *others[first:]]


def with_arguments(native: Json, call_id: str, arguments: Json, depth: int = 6) -> Json:
    """`native` with new arguments in each copy of a call, as text where the old ones were."""
    if type(native) is list and depth:
        return [with_arguments(item, call_id, arguments, depth - 1) for item in native]
    if type(native) is not dict or not depth:
        return native
    if call_id in (native.get("call_id"), native.get("id")):
        function = lenient(native, "function", dict)
        holder = function or native
        if key := next((key for key in _ARGUMENT_KEYS if key in holder), None):
            edited = {**holder, key: _spelled_like(holder[key], key, arguments)}
            return {**native, "function": edited} if function else edited
    return {
        key: with_arguments(each, call_id, arguments, depth - 1) for key, each in native.items()
    }


def _spelled_like(old: Json, key: str, arguments: Json) -> Json:
    if type(old) is not str or type(arguments) is str:
        return arguments
    # The free text that a custom tool takes is shown as {"input": TEXT}.
    free_text = lenient(arguments, "input", str) if key == "input" else None
    return dumps(arguments) if free_text is None else free_text


def _text_key(item: Json) -> str | None:
    kind = lenient(item, "type", str) or ""
    if type(item) is not dict or kind in (*_THOUGHTS, *_CALLS):
        return None
    if kind.endswith("_output") and "output" in item:
        return "output"
    return "content" if "content" in item or "tool_calls" in item or "toolCalls" in item else None


def _has_type(block: Json) -> bool:
    return lenient(block, "type", str) is not None


def _is_text(block: Json) -> bool:
    return type(block) is str or lenient(block, "type", str) in _TEXTS
