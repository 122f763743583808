"""The JSON that swink accepts in a checkpoint, as tables of checks by key."""

from collections.abc import Callable, Mapping

from unspool.errors import BadRecord
from unspool.values.fields import as_object, present, required
from unspool.values.preview import preview
from unspool.values.types import Json, JsonObject

Check = Callable[[JsonObject, str], object]
Shape = Mapping[str, Check]

TOTAL_KEYS = ("input", "output", "cache_read", "cache_write", "total")
_COUNT_LIMIT = 2**64


class UnknownName(BadRecord):
    """A role, block type or other name that a later swink may know."""


def faults_by_key(data: JsonObject, shape: Shape) -> dict[str, BadRecord]:
    faults = {}
    for key, check in shape.items():
        try:
            check(data, key)
        except BadRecord as error:
            faults[key] = error
    return faults


def check_shape(data: Json, shape: Shape, what: str) -> None:
    as_object(data, what)
    for key, check in shape.items():
        check(data, key)


def check_block(block: Json) -> None:
    _check_variant(block, "type", _BLOCKS, "a block")


def message_faults(data: Json) -> list[BadRecord]:
    """Each reason for which swink would refuse this message."""
    try:
        _one_of(*MESSAGES)(as_object(data, "a message"), "role")
    except BadRecord as error:
        return [error]
    return list(faults_by_key(data, MESSAGES[data["role"]]).values())


def _check_variant(data: Json, tag: str, shapes: Mapping[str, Shape], what: str) -> None:
    _one_of(*shapes)(as_object(data, what), tag)
    check_shape(data, shapes[data[tag]], what)


def _typed(kind: type) -> Check:
    return lambda data, key: required(data, key, kind)


def _nullable(check: Check) -> Check:
    return lambda data, key: data.get(key) is None or check(data, key)


def _omissible(check: Check) -> Check:
    return lambda data, key: key not in data or check(data, key)


def _variant(tag: str, shapes: Mapping[str, Shape]) -> Check:
    return lambda data, key: _check_variant(present(data, key), tag, shapes, f"'{key}'")


def _one_of(*names: str) -> Check:
    def check(data: JsonObject, key: str) -> None:
        if required(data, key, str) not in names:
            raise UnknownName(f"'{key}' is {preview(data[key], 40)}, not one of {', '.join(names)}")

    return check


def _count(data: JsonObject, key: str) -> None:
    if not 0 <= required(data, key, int) < _COUNT_LIMIT:
        raise BadRecord(f"'{key}' must be from 0 to 2^64 - 1, not {preview(data[key], 40)}")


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
        check_block(block)


def _slots(data: JsonObject, key: str) -> None:
    for slot in required(data, key, list):
        try:
            check_shape(slot, _SLOT, "a slot")
        except BadRecord as error:
            raise type(error)(f"in '{key}', {error}") from None


_TEXT, _LIST = _typed(str), _typed(list)
_SLOT: Shape = {"kind": _one_of("Llm", "Custom"), "index": _count}
_IMAGE_SOURCES: dict[str, Shape] = {
    "base64": {"media_type": _TEXT, "data": _TEXT},
    "url": {"media_type": _TEXT, "url": _TEXT},
    "file": {"media_type": _TEXT, "path": _TEXT},
}
_BLOCKS: dict[str, Shape] = {
    "text": {"text": _TEXT},
    "thinking": {"thinking": _TEXT, "signature": _nullable(_TEXT)},
    "tool_call": {
        "id": _TEXT,
        "name": _TEXT,
        "arguments": present,
        "partial_json": _nullable(_TEXT),
    },
    "image": {"source": _variant("type", _IMAGE_SOURCES)},
    "extension": {"type_name": _TEXT, "data": present},
}
_ANY_MESSAGE: Shape = {
    "content": _blocks,
    "timestamp": _count,
    "cache_hint": _nullable(_variant("action", {"write": {"ttl": _count}, "read": {}})),
}
_ERROR_KINDS = (
    "throttled",
    "context_window_exceeded",
    "auth",
    "network",
    "content_filtered",
    "model_retired",
)
TOTALS: Shape = {"usage": _totals(_count), "cost": _totals(_amount)}
MESSAGES: dict[str, Shape] = {
    "user": _ANY_MESSAGE,
    "assistant": {
        **_ANY_MESSAGE,
        **TOTALS,
        "provider": _TEXT,
        "model_id": _TEXT,
        "stop_reason": _one_of("stop", "length", "tool_use", "aborted", "error", "transfer"),
        "error_message": _nullable(_TEXT),
        "error_kind": _nullable(_one_of(*_ERROR_KINDS)),
    },
    "tool_result": {**_ANY_MESSAGE, "tool_call_id": _TEXT, "is_error": _typed(bool)},
}
_ANY_CHECKPOINT: Shape = {
    "system_prompt": _TEXT,
    "provider": _TEXT,
    "model_id": _TEXT,
    "messages": _LIST,
    "custom_messages": _omissible(_LIST),
    "message_order": _omissible(_slots),
    "created_at": _count,
    "metadata": _omissible(_typed(dict)),
}
CHECKPOINT: Shape = {"id": _TEXT, **_ANY_CHECKPOINT, "turn_count": _count, **TOTALS}
LOOP_CHECKPOINT: Shape = {
    **_ANY_CHECKPOINT,
    "pending_messages": _LIST,
    "pending_custom_messages": _omissible(_LIST),
    "pending_message_order": _omissible(_slots),
    "pending_steering_messages": _omissible(_LIST),
    "pending_steering_custom_messages": _omissible(_LIST),
    "pending_steering_message_order": _omissible(_slots),
}
