"""Reading typed fields from records, with errors that name the field."""

from typing import TypeVar

from unspool.errors import BadRecord
from unspool.values.preview import preview
from unspool.values.types import Json, JsonObject

T = TypeVar("T")

_EXPECTED: dict[type, str] = {
    str: "a string",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "an array",
    dict: "an object",
}


def whole_number(value: Json) -> Json:
    """12 for 12.0, as languages with one type of number write it. Other values are unchanged."""
    return int(value) if type(value) is float and value.is_integer() else value


def as_object(value: Json, what: str = "a record") -> JsonObject:
    if type(value) is not dict:
        raise BadRecord(f"{what} must be an object, not {preview(value, 40)}")
    return value


def present(record: Json, key: str) -> Json:
    """A field that must be there and may hold anything, null included."""
    if key not in as_object(record, f"what holds '{key}'"):
        raise BadRecord(f"'{key}' is missing")
    return record[key]


def required(record: Json, key: str, kind: type[T]) -> T:
    """A field that must be there with this type. `float` also takes whole numbers."""
    value = present(record, key)
    if type(value) is kind or (kind is float and type(value) is int):
        return value  # type: ignore[return-value]
    raise BadRecord(f"'{key}' must be {_EXPECTED[kind]}, not {preview(value, 40)}")


def optional(record: Json, key: str, kind: type[T]) -> T | None:
    """A field that may be absent or null, and otherwise must have this type."""
    if as_object(record, f"what holds '{key}'").get(key) is None:
        return None
    return required(record, key, kind)


def lenient(record: Json, key: str, kind: type[T]) -> T | None:
    """A field if it has this type, else None: for facts that only label a step."""
    value = record.get(key) if type(record) is dict else None
    if type(value) is kind or (kind is float and type(value) is int):
        return value  # type: ignore[return-value]
    if kind is int and type(whole := whole_number(value)) is int:
        return whole  # type: ignore[return-value]
    return None


def without_nulls(members: JsonObject) -> JsonObject:
    return {key: value for key, value in members.items() if value is not None}
