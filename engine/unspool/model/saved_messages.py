"""Between `Message` and the JSON of a checkpoint's model messages and custom envelopes."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from unspool.errors import BadRecord
from unspool.model.detached import Shared, peek
from unspool.model.message import Message, ToolCall, arguments_value, custom_message
from unspool.model.saved_shapes import MESSAGES, check_block, faults_by_key
from unspool.model.saved_totals import zero
from unspool.values.codec import dumps, parse_embedded
from unspool.values.fields import as_object, lenient, present, required
from unspool.values.types import Json, JsonObject

DIALECT = "swink"
_ROLES = {"user": "user", "assistant": "assistant", "tool_result": "tool"}
_SAVED_ROLES = {role: saved for saved, role in _ROLES.items()}


class Slot(NamedTuple):
    """An entry of `message_order`: a place in `messages`, or in `custom_messages`."""

    is_custom: bool
    position: int

    def to_json(self) -> JsonObject:
        return {"kind": "Custom" if self.is_custom else "Llm", "index": self.position}


class Stamp(NamedTuple):
    """What swink requires on a message, for one that does not bring its own."""

    provider: str
    model_id: str
    timestamp: int


# Reading


def read_message(data: Json) -> Message:
    """A model message, which keeps `data` uncopied. An unknown role gives a custom message."""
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
            label, text = lenient(block, "type_name", str) or kind, lenient(block, "text", str)
            texts.append(f"[{label}] {text}" if text else f"[{label}]")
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
    """A custom message. One that no decoder could take keeps its whole envelope as `native`."""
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


# Writing


def is_for_model(message: Message) -> bool:
    """Whether swink has a role for it. Any other message goes into an envelope."""
    return message.role in ("user", "assistant") or (
        message.role == "tool" and message.tool_call_id is not None
    )


def write_messages(messages: Iterable[Message], stamp: Stamp) -> JsonObject:
    """The keys `messages`, `custom_messages` and `message_order`, less the empty ones."""
    spoken: list[Json] = []
    custom: list[Json] = []
    order = []
    for message in messages:
        if is_for_model(message):
            order.append(Slot(False, len(spoken)).to_json())
            spoken.append(_write_message(message, stamp))
        else:
            order.append(Slot(True, len(custom)).to_json())
            custom.append(_write_envelope(message))
    omissible = {"custom_messages": custom, "message_order": order}
    return {"messages": spoken, **{key: items for key, items in omissible.items() if items}}


def own_json(message: Message) -> JsonObject | None:
    """The JSON that a model message was read from, unless it has been edited since."""
    native: JsonObject = peek(message, "native")
    try:
        current = message.dialect == DIALECT and read_message(native).says_the_same(message)
    except BadRecord:
        return None
    return native if current else None


def _write_message(message: Message, stamp: Stamp) -> JsonObject:
    native = own_json(message)
    if native is None:
        return _converted(message, stamp)
    faults = faults_by_key(native, MESSAGES[native["role"]])
    if not faults:
        return native
    # One bad key would make swink refuse the whole checkpoint.
    sound = {key: value for key, value in native.items() if key not in faults}
    blocks = [_acceptable(block) for block in native["content"]]
    return _converted(message, stamp) | sound | {"content": blocks}


def _acceptable(block: JsonObject) -> JsonObject:
    try:
        check_block(block)
    except BadRecord:
        if block["type"] == "tool_call":
            return {"arguments": {}} | block | {"partial_json": None}
        if block["type"] == "thinking":
            return block | {"signature": None}
        return {"type": "extension", "type_name": block["type"], "data": block}
    return block


def _converted(message: Message, stamp: Stamp) -> JsonObject:
    data: JsonObject = {"role": _SAVED_ROLES[message.role], "content": list(_blocks_of(message))}
    if message.role == "assistant":
        ending = "tool_use" if message.tool_calls else "stop"
        data |= {
            "provider": stamp.provider,
            "model_id": stamp.model_id,
            "usage": zero("usage"),
            "cost": zero("cost"),
            "stop_reason": "error" if message.is_error else ending,
            "error_message": message.content if message.is_error else None,
        }
    elif message.role == "tool":
        data |= {"tool_call_id": message.tool_call_id, "is_error": message.is_error}
        data["details"] = None
    return data | {"timestamp": stamp.timestamp}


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
