"""swink's JSON for checkpoints and messages: what it accepts, and conversion to and from ours."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from unspool.errors import BadRecord
from unspool.model.detached import Shared, peek
from unspool.model.message import Message, ToolCall, arguments_value, custom_message
from unspool.model.run_state import RunState
from unspool.model.usage import USAGE_KEYS, prompt_tokens, token_usage
from unspool.values.codec import dumps, parse_embedded
from unspool.values.fields import as_object, lenient, present, required
from unspool.values.preview import preview
from unspool.values.schema import (
    Check,
    Schema,
    array,
    faults_by_key,
    integer_in,
    nullable,
    omissible,
    text,
    typed,
    validate,
)
from unspool.values.types import Json, JsonObject

DIALECT = "swink"
_ROLES = {"user": "user", "assistant": "assistant", "tool_result": "tool"}
_SAVED_ROLES = {role: saved for saved, role in _ROLES.items()}
TOTAL_KEYS = ("input", "output", "cache_read", "cache_write", "total")
_COUNT_LIMIT = 2**64


class UnknownName(BadRecord):
    """A role, block type or other name that a later swink may know."""


# Schemas


def _check_block(block: Json) -> None:
    _check_variant(block, "type", _BLOCKS, "a block")


def message_faults(data: Json) -> list[BadRecord]:
    """Each reason for which swink would refuse this message."""
    try:
        _known_name(*MESSAGES)(as_object(data, "a message"), "role")
    except BadRecord as error:
        return [error]
    return list(faults_by_key(data, MESSAGES[data["role"]]).values())


def _check_variant(data: Json, tag: str, schemas: Mapping[str, Schema], what: str) -> None:
    """Check an object against the schema that its `tag` field names."""
    _known_name(*schemas)(as_object(data, what), tag)
    validate(data, schemas[data[tag]])


def _variant(tag: str, schemas: Mapping[str, Schema]) -> Check:
    return lambda data, key: _check_variant(present(data, key), tag, schemas, f"'{key}'")


def _known_name(*names: str) -> Check:
    """Like `one_of`, but raises `UnknownName`, which readers report as a warning."""

    def check(data: JsonObject, key: str) -> None:
        if text(data, key) not in names:
            raise UnknownName(f"'{key}' is {preview(data[key], 40)}, not one of {', '.join(names)}")

    return check


def _amount(data: JsonObject, key: str) -> None:
    if not abs(required(data, key, float)) < _COUNT_LIMIT:
        raise BadRecord(f"'{key}' must be an amount of money, not {preview(data[key], 40)}")


def _totals(check: Check) -> Check:
    def check_totals(data: JsonObject, key: str) -> None:
        totals = required(data, key, dict)
        try:
            for name in TOTAL_KEYS:
                check(totals, name)
            for name in required(totals, "extra", dict) if "extra" in totals else ():
                check(totals["extra"], name)
        except BadRecord as error:
            raise BadRecord(f"in '{key}', {error}") from None

    return check_totals


def _blocks(data: JsonObject, key: str) -> None:
    for block in required(data, key, list):
        _check_block(block)


def _slots(data: JsonObject, key: str) -> None:
    for slot in required(data, key, list):
        try:
            validate(as_object(slot, "a slot"), _SLOT)
        except BadRecord as error:
            raise type(error)(f"in '{key}', {error}") from None


_count = integer_in(range(_COUNT_LIMIT), "from 0 to 2^64 - 1")
_SLOT: Schema = {"kind": _known_name("Llm", "Custom"), "index": _count}
_IMAGE_SOURCES: dict[str, Schema] = {
    "base64": {"media_type": text, "data": text},
    "url": {"media_type": text, "url": text},
    "file": {"media_type": text, "path": text},
}
_BLOCKS: dict[str, Schema] = {
    "text": {"text": text},
    "thinking": {"thinking": text, "signature": nullable(text)},
    "tool_call": {
        "id": text,
        "name": text,
        "arguments": present,
        "partial_json": nullable(text),
    },
    "image": {"source": _variant("type", _IMAGE_SOURCES)},
    "extension": {"type_name": text, "data": present},
}
_ANY_MESSAGE: Schema = {
    "content": _blocks,
    "timestamp": _count,
    "cache_hint": nullable(_variant("action", {"write": {"ttl": _count}, "read": {}})),
}
_ERROR_KINDS = (
    "throttled",
    "context_window_exceeded",
    "auth",
    "network",
    "content_filtered",
    "model_retired",
)
TOTALS: Schema = {"usage": _totals(_count), "cost": _totals(_amount)}
MESSAGES: dict[str, Schema] = {
    "user": _ANY_MESSAGE,
    "assistant": {
        **_ANY_MESSAGE,
        **TOTALS,
        "provider": text,
        "model_id": text,
        "stop_reason": _known_name("stop", "length", "tool_use", "aborted", "error", "transfer"),
        "error_message": nullable(text),
        "error_kind": nullable(_known_name(*_ERROR_KINDS)),
    },
    "tool_result": {**_ANY_MESSAGE, "tool_call_id": text, "is_error": typed(bool)},
}
_ANY_CHECKPOINT: Schema = {
    "system_prompt": text,
    "provider": text,
    "model_id": text,
    "messages": array,
    "custom_messages": omissible(array),
    "message_order": omissible(_slots),
    "created_at": _count,
    "metadata": omissible(typed(dict)),
}
CHECKPOINT: Schema = {"id": text, **_ANY_CHECKPOINT, "turn_count": _count, **TOTALS}
LOOP_CHECKPOINT: Schema = {
    **_ANY_CHECKPOINT,
    "pending_messages": array,
    "pending_custom_messages": omissible(array),
    "pending_message_order": omissible(_slots),
    "pending_steering_messages": omissible(array),
    "pending_steering_custom_messages": omissible(array),
    "pending_steering_message_order": omissible(_slots),
}


# Usage and cost


def zero_totals(key: str) -> JsonObject:
    """An empty `usage` or `cost`."""
    return dict.fromkeys(TOTAL_KEYS, 0.0 if key == "cost" else 0)


def checked_totals(key: str, given: Json) -> JsonObject:
    """A checked `usage` or `cost`. Parts left out are zero, and a total left out is their sum."""
    if key == "usage" and not as_object(given, "'usage'").keys().isdisjoint(USAGE_KEYS):
        counts = token_usage(**{name: given.get(name) for name in USAGE_KEYS})
        return _usage_of(
            {name: count or 0 for name, count in counts.items()}, prompt_tokens(counts) or 0
        )
    totals = zero_totals(key) | as_object(given, f"'{key}'")
    TOTALS[key]({key: totals}, key)
    if "total" not in given:
        totals["total"] = sum(totals[name] for name in TOTAL_KEYS)
    return totals


def totals_of(run: RunState, messages: Iterable[JsonObject]) -> JsonObject:
    """A run's `usage` and `cost`: the sums over its replies, if those match its totals."""
    replies = [message for message in messages if message["role"] == "assistant"]
    usage, cost = _summed("usage", replies), _summed("cost", replies)
    counts = {key: max(count or 0, 0) for key, count in (run.total_usage or {}).items()}
    if counts and counts["total_tokens"] != usage["total"]:
        usage = _usage_of(counts, run.prompt_tokens or 0)
    if run.cost is not None and run.cost != cost["total"]:
        cost = zero_totals("cost") | {"total": run.cost}
    return {"usage": usage, "cost": cost}


def _summed(key: str, replies: list[JsonObject]) -> JsonObject:
    total = zero_totals(key)
    extra: JsonObject = {}
    for reply in replies:
        for name in TOTAL_KEYS:
            total[name] += reply[key][name]
        for name, count in reply[key].get("extra", {}).items():
            extra[name] = extra.get(name, 0) + count
    return total | {"extra": extra} if extra else total


def _usage_of(counts: dict[str, int], prompt: int) -> JsonObject:
    """A run's counts as swink's `usage`, in which cached tokens are not part of the input."""
    read = counts["cache_read_input_tokens"] or counts["cached_input_tokens"]
    written, output = counts["cache_creation_input_tokens"], counts["output_tokens"]
    return {
        "input": max(prompt - read - written, 0),
        "output": output,
        "cache_read": read,
        "cache_write": written,
        "total": max(counts["total_tokens"], prompt + output),
    }


# Reading messages


class Slot(NamedTuple):
    """An entry of `message_order`: a place in `messages`, or in `custom_messages`."""

    is_custom: bool
    position: int

    def to_json(self) -> JsonObject:
        return {"kind": "Custom" if self.is_custom else "Llm", "index": self.position}


class MessageDefaults(NamedTuple):
    """Values for the fields that swink requires, for a message that lacks them."""

    provider: str
    model_id: str
    timestamp: int


def read_message(data: Json) -> Message:
    """Read a model message; `data` is kept uncopied. An unknown role gives a custom message."""
    role = required(as_object(data, "a message"), "role", str)
    if role not in _ROLES:
        return Message("custom", _text_of_unknown(data), name=role, native=Shared(data))
    texts, thoughts, calls = [], [], []
    for block in required(data, "content", list):
        kind = required(as_object(block, "a block"), "type", str)
        if kind == "tool_call":
            name, arguments = required(block, "name", str), Shared(block.get("arguments"))
            calls.append(ToolCall(required(block, "id", str), name, arguments))
        elif kind == "thinking":
            thoughts.append(required(block, "thinking", str))
        elif kind == "text":
            texts.append(required(block, "text", str))
        else:
            label, words = lenient(block, "type_name", str) or kind, lenient(block, "text", str)
            texts.append(f"[{label}] {words}" if words else f"[{label}]")
    is_result = role == "tool_result"
    return Message(
        _ROLES[role],
        "\n".join(texts),
        tuple(calls),
        required(data, "tool_call_id", str) if is_result else None,
        is_error=is_result and data.get("is_error") is True,
        thinking="\n".join(thoughts) if thoughts else None,
        dialect=DIALECT,
        native=Shared(data),
    )


def open_envelope(envelope: Json) -> tuple[str, Json]:
    """A custom message's type and data."""
    return required(as_object(envelope, "an envelope"), "type", str), present(envelope, "data")


def read_envelope(envelope: Json) -> Message:
    """Read a custom message. A malformed envelope is kept whole as the message's `native`."""
    try:
        return custom_message(*open_envelope(envelope))
    except BadRecord:
        name = lenient(envelope, "type", str)
        return Message(
            "custom", dumps(envelope), name=name, dialect=DIALECT, native=Shared(envelope)
        )


def plain_order(message_count: int, custom_count: int) -> Iterator[Slot]:
    """The order of a file that gives none: the model's messages, then the custom ones."""
    yield from (Slot(False, position) for position in range(message_count))
    yield from (Slot(True, position) for position in range(custom_count))


def _text_of_unknown(data: JsonObject) -> str:
    texts = [lenient(block, "text", str) for block in lenient(data, "content", list) or []]
    return lenient(data, "content", str) or "\n".join(filter(None, texts)) or dumps(data)


# Writing messages


def is_for_model(message: Message) -> bool:
    """Whether swink has a role for the message. Any other goes into a custom envelope."""
    return message.role in ("user", "assistant") or (
        message.role == "tool" and message.tool_call_id is not None
    )


def write_messages(messages: Iterable[Message], defaults: MessageDefaults) -> JsonObject:
    """A checkpoint's `messages`, and unless empty its `custom_messages` and `message_order`."""
    for_model: list[Json] = []
    custom: list[Json] = []
    order = []
    for message in messages:
        if is_for_model(message):
            order.append(Slot(False, len(for_model)).to_json())
            for_model.append(_write_message(message, defaults))
        else:
            order.append(Slot(True, len(custom)).to_json())
            custom.append(_write_envelope(message))
    omissible = {"custom_messages": custom, "message_order": order}
    return {"messages": for_model, **{key: items for key, items in omissible.items() if items}}


def original_json(message: Message) -> JsonObject | None:
    """The JSON that a model message was read from, unless it has been edited since."""
    native: JsonObject = peek(message, "native")
    try:
        current = message.dialect == DIALECT and read_message(native).says_the_same(message)
    except BadRecord:
        return None
    return native if current else None


def _write_message(message: Message, defaults: MessageDefaults) -> JsonObject:
    native = original_json(message)
    if native is None:
        return _converted(message, defaults)
    faults = faults_by_key(native, MESSAGES[native["role"]])
    if not faults:
        return native
    # One bad key would make swink refuse the whole checkpoint.
    sound = {key: value for key, value in native.items() if key not in faults}
    blocks = [_repaired_block(block) for block in native["content"]]
    return _converted(message, defaults) | sound | {"content": blocks}


def _repaired_block(block: JsonObject) -> JsonObject:
    """The block, changed if need be so that swink accepts it."""
    try:
        _check_block(block)
    except BadRecord:
        if block["type"] == "tool_call":
            return {"arguments": {}} | block | {"partial_json": None}
        if block["type"] == "thinking":
            return block | {"signature": None}
        return {"type": "extension", "type_name": block["type"], "data": block}
    return block


def _converted(message: Message, defaults: MessageDefaults) -> JsonObject:
    data: JsonObject = {"role": _SAVED_ROLES[message.role], "content": list(_blocks_of(message))}
    if message.role == "assistant":
        ending = "tool_use" if message.tool_calls else "stop"
        data |= {
            "provider": defaults.provider,
            "model_id": defaults.model_id,
            "usage": zero_totals("usage"),
            "cost": zero_totals("cost"),
            "stop_reason": "error" if message.is_error else ending,
            "error_message": message.content if message.is_error else None,
        }
    elif message.role == "tool":
        data |= {"tool_call_id": message.tool_call_id, "is_error": message.is_error}
        data["details"] = None
    return data | {"timestamp": defaults.timestamp}


def _blocks_of(message: Message) -> Iterator[JsonObject]:
    if message.thinking:
        yield {"type": "thinking", "thinking": message.thinking, "signature": None}
    if message.content:
        yield {"type": "text", "text": message.content}
    for call in message.tool_calls:
        arguments = arguments_value(peek(call, "arguments"))
        yield {
            "type": "tool_call",
            "id": call.id,
            "name": call.name,
            "arguments": {} if arguments is None else arguments,
            "partial_json": None,
        }


def _write_envelope(message: Message) -> Json:
    if message.role != "custom":
        return {"type": message.role, "data": message.content}
    data = peek(message, "native")
    if message.dialect == DIALECT:
        return data
    if data is None and message.content != "null":
        data = parse_embedded(message.content)
    return {"type": message.name or "custom", "data": data}
