"""The types of the fields in behest's records, checked as behest checks them."""

import re
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta

from unspool.errors import BadRecord
from unspool.model.usage import CACHE_KEYS, USAGE_KEYS
from unspool.values.fields import optional, present, required
from unspool.values.preview import preview
from unspool.values.types import Json, JsonObject

# Takes an object and a key; returns the field as behest would write it, or raises `BadRecord`.
Check = Callable[[Json, str], Json]

RUN_STATUSES = (
    "Pending",
    "SessionLoaded",
    "BuildingContext",
    "CallingModel",
    "WaitingForTools",
    "Persisting",
    "Completed",
    "Failed",
    "Cancelled",
)
_FINISH_REASONS = ("stop", "tool_calls", "length", "content_filter", "error")
_TIME = re.compile(
    r"(\d{4}-\d\d-\d\d)[Tt ](\d\d:\d\d):([0-5]\d|60)(?:\.(\d+))?"
    r"(?:[Zz]|([-+])([01]\d|2[0-3]):?([0-5]\d))",
    re.ASCII,
)


def checked(record: Json, checks: Mapping[str, Check]) -> JsonObject:
    """The fields that `checks` names. Any others are ignored."""
    return {key: check(record, key) for key, check in checks.items()}


def text(record: Json, key: str) -> str:
    return required(record, key, str)


def text_or_null(record: Json, key: str) -> str | None:
    return optional(record, key, str)


def count(record: Json, key: str) -> int:
    number = required(record, key, int)
    if not 0 <= number < 2**64:
        raise BadRecord(f"'{key}' must be an unsigned 64-bit number, not {preview(number, 40)}")
    return number


def count_or_null(record: Json, key: str) -> int | None:
    return None if record.get(key) is None else count(record, key)


def one_of(*names: str) -> Check:
    def check(record: Json, key: str) -> str:
        name = text(record, key)
        if name not in names:
            raise BadRecord(f"'{key}' must be one of {', '.join(names)}, not {preview(name, 40)}")
        return name

    return check


def object_of(checks: Mapping[str, Check]) -> Check:
    return lambda record, key: checked(required(record, key, dict), checks)


def time(record: Json, key: str) -> str:
    """In UTC, with the fewest of 0, 3, 6 or 9 fraction digits that hold its nanoseconds."""
    given = text(record, key)
    parts = _TIME.fullmatch(given)
    try:
        if parts is None:
            raise ValueError
        day, minute, second, fraction, sign, hours, minutes = parts.groups("")
        # Seconds stay text, because a datetime holds neither nanoseconds nor a leap second.
        moment = datetime.fromisoformat(f"{day}T{minute}")
        if sign:
            moment -= timedelta(hours=int(sign + hours), minutes=int(sign + minutes))
            day, minute = moment.isoformat(timespec="minutes").split("T")
    except (ValueError, OverflowError):
        wanted = "an RFC 3339 time with a zone"
        raise BadRecord(f"'{key}' must be {wanted}, not {preview(given, 60)}") from None
    digits = fraction[:9].rstrip("0")
    digits += "0" * (-len(digits) % 3)
    return f"{day}T{minute}:{second}{'.' if digits else ''}{digits}Z"


def finish_reason(record: Json, key: str) -> Json:
    reason = present(record, key)
    if type(reason) is dict and reason.keys() == {"unknown"}:
        return {"unknown": text(reason, "unknown")}
    if type(reason) is str and reason in _FINISH_REASONS:
        return reason
    wanted = f'{", ".join(_FINISH_REASONS)} or {{"unknown": TEXT}}'
    raise BadRecord(f"'{key}' must be one of {wanted}, not {preview(reason, 40)}")


def tool_result(record: Json, key: str) -> JsonObject:
    result = required(record, key, dict)
    if result.keys() == {"Success"}:
        return checked(result, {"Success": object_of({"output": present})})
    if result.keys() == {"Failure"}:
        return checked(result, {"Failure": object_of({"error": text})})
    raise BadRecord(f"'{key}' must hold either Success or Failure, not {preview(result, 40)}")


TOOL_CALL: dict[str, Check] = {"id": text, "name": text, "arguments": present}
run_status = one_of(*RUN_STATUSES)
usage = object_of({key: count_or_null if key in CACHE_KEYS else count for key in USAGE_KEYS})
