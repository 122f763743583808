"""Checking JSON objects against a schema: a table with a check for each key.

A check takes an object and a key. It returns the field's value, possibly normalised, or raises
`BadRecord` with a message that names the key. `fields.present` is the check for any value.
"""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from unspool.errors import BadRecord
from unspool.values.fields import required
from unspool.values.preview import preview
from unspool.values.types import Json, JsonObject

Check: TypeAlias = Callable[[Json, str], Json]
Schema: TypeAlias = Mapping[str, Check]


def checked(record: Json, schema: Schema) -> JsonObject:
    """The checked fields that `schema` names, without any others. Raises at the first fault."""
    return {key: check(record, key) for key, check in schema.items()}


def validate(record: Json, schema: Schema) -> None:
    """Like `checked`, for a caller that does not need the values."""
    for key, check in schema.items():
        check(record, key)


def faults_by_key(record: JsonObject, schema: Schema) -> dict[str, BadRecord]:
    """The fault of every field that has one."""
    faults = {}
    for key, check in schema.items():
        try:
            check(record, key)
        except BadRecord as error:
            faults[key] = error
    return faults


def typed(kind: type) -> Check:
    """A required field of one JSON type."""

    def check(record: Json, key: str) -> Json:
        # A sound field is by far the usual case, and this runs for every field of every record.
        if type(record) is dict and type(value := record.get(key)) is kind:
            return value
        return required(record, key, kind)

    return check


text, array, integer = typed(str), typed(list), typed(int)


def integer_in(allowed: range, wanted: str) -> Check:
    """A whole number in a range, which `wanted` puts in words for the error message."""

    def check(record: Json, key: str) -> Json:
        if (number := integer(record, key)) not in allowed:
            raise BadRecord(f"'{key}' must be {wanted}, not {preview(number, 40)}")
        return number

    return check


def one_of(*names: str) -> Check:
    def check(record: Json, key: str) -> Json:
        if (name := text(record, key)) not in names:
            raise BadRecord(f"'{key}' must be one of {', '.join(names)}, not {preview(name, 40)}")
        return name

    return check


def object_of(schema: Schema) -> Check:
    return lambda record, key: checked(required(record, key, dict), schema)


def nullable(check: Check) -> Check:
    """A field that may be null or absent; either gives None."""
    return lambda record, key: (
        None if type(record) is dict and record.get(key) is None else check(record, key)
    )


def omissible(check: Check) -> Check:
    """A field that may be absent, which gives None. A null is checked like any other value."""
    return lambda record, key: (
        None if type(record) is dict and key not in record else check(record, key)
    )
