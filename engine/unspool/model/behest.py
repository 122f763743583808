"""behest's run events: their fields, checked as behest checks them, and their effect on a run."""

import re
from datetime import datetime, timedelta
from typing import NamedTuple

from unspool.errors import BadRecord
from unspool.model.usage import CACHE_KEYS, USAGE_KEYS, add_usage, prompt_tokens, token_usage
from unspool.values.equality import clone
from unspool.values.fields import as_object, present, required
from unspool.values.preview import preview
from unspool.values.schema import (
    Schema,
    checked,
    integer_in,
    nullable,
    object_of,
    one_of,
    text,
    validate,
)
from unspool.values.types import Json, JsonObject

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


# Field types

count = integer_in(range(2**64), "an unsigned 64-bit number")
run_status = one_of(*RUN_STATUSES)
usage = object_of({key: nullable(count) if key in CACHE_KEYS else count for key in USAGE_KEYS})
TOOL_CALL: Schema = {"id": text, "name": text, "arguments": present}


def time(record: Json, key: str) -> str:
    """A time as behest writes it: in UTC, with the fewest of 0, 3, 6 or 9 fraction digits."""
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


# Events

_NO_SESSION = "00000000-0000-0000-0000-000000000000"
_OWN_FIELDS: dict[str, Schema] = {
    "RunStarted": {"session_id": text, "provider": text, "model": text},
    "ContextBuilt": {"message_count": count},
    "ModelStarted": {"provider": text, "model": text, "iteration": count},
    "TextDelta": {"delta": text},
    "ToolCallStarted": {"call_id": text, "tool_name": text},
    "ToolCallDelta": {"call_id": text, "delta": text},
    "ToolCallCompleted": {"call": object_of(TOOL_CALL)},
    "ToolExecutionStarted": {"call_id": text, "tool_name": text},
    "ToolExecutionFinished": {
        "call_id": text,
        "tool_name": text,
        "result": tool_result,
        "duration_ms": count,
    },
    "AssistantMessageCommitted": {"message_id": text},
    "ToolMessageCommitted": {"message_id": text},
    "UsageRecorded": {"usage": usage},
    "CacheMetrics": dict.fromkeys(CACHE_KEYS, count),
    "RunCompleted": {"finish_reason": finish_reason, "iterations": count},
    "RunFailed": {"error": text},
    "RunCancelled": {},
    "DoomLoopDetected": {"description": text},
    "CompactionCircuitOpened": {"consecutive_failures": count},
}
VARIANTS: dict[str, Schema] = {
    variant: {"run_id": text, **own, "timestamp": time} for variant, own in _OWN_FIELDS.items()
}
_EVENT_RECORD: Schema = {"sequence": count, "run_id": text, "timestamp": time}
_ENVELOPE: Schema = {
    "event_id": text,
    "seq": count,
    "run_id": text,
    "session_id": nullable(text),
    "emitted_at": time,
}
_RUN_RECORD: Schema = {
    "id": text,
    "session_id": text,
    "status": run_status,
    "provider": text,
    "model": text,
    "metadata": present,
    "client_request_id": nullable(text),
    "created_at": time,
    "updated_at": time,
}


class RunEvent(NamedTuple):
    """An event whose fields have been checked."""

    variant: str
    fields: JsonObject


def unwrap(line: Json) -> tuple[str, Json]:
    """The variant and unchecked fields of an event, bare or inside a record or an envelope."""
    event = as_object(line, "an event")
    if "event" in event or "sequence" in event or "seq" in event:
        event = as_object(present(event, "event"), "'event'")
    if len(event) != 1:
        raise BadRecord("an event must have one key, the name of its variant")
    ((variant, fields),) = event.items()
    return variant, fields


def read_event(line: Json) -> RunEvent:
    """Check an event, and its record or envelope if it has one."""
    variant, fields = unwrap(line)
    if variant not in VARIANTS:
        raise BadRecord(f"behest has no event {preview(variant, 40)}")
    if "sequence" in line or "seq" in line:
        validate(line, _EVENT_RECORD if "sequence" in line else _ENVELOPE)
    try:
        return RunEvent(variant, checked(as_object(fields, "its value"), VARIANTS[variant]))
    except BadRecord as error:
        raise BadRecord(f"{variant}: {error}") from None


def starting_fields(record: JsonObject | None, events: list[JsonObject]) -> JsonObject:
    """The run state's fields before any event, from the run record or else the first event."""
    if record is None:
        if not events:
            raise BadRecord("a run needs a record or at least one event")
        record = _stand_in_record(read_event(events[0]))
    fields = checked(as_object(record, "a run record"), _RUN_RECORD)
    copied = ("session_id", "provider", "model", "metadata", "created_at", "updated_at")
    return {
        **{key: clone(fields[key]) for key in copied},
        "run_id": fields["id"],
        "status": "Pending",
        "total_usage": token_usage(0, 0),
        "prompt_tokens": 0,
    }


def _stand_in_record(event: RunEvent) -> JsonObject:
    started = event.fields if event.variant == "RunStarted" else {}
    return {
        "id": event.fields["run_id"],
        "session_id": started.get("session_id", _NO_SESSION),
        "status": "Pending",
        "provider": started.get("provider", ""),
        "model": started.get("model", ""),
        "metadata": None,
        "created_at": event.fields["timestamp"],
        "updated_at": event.fields["timestamp"],
    }


def changed_fields(usage_so_far: JsonObject | None, event: RunEvent) -> JsonObject:
    """The fields of the run's state that `event` sets."""
    variant, fields = event
    changes: JsonObject = {"updated_at": fields["timestamp"]}
    if variant == "RunStarted":
        changes |= {key: fields[key] for key in ("provider", "model")}
        changes["status"] = "SessionLoaded"
    elif variant == "ModelStarted":
        changes |= {"status": "CallingModel", "iteration": fields["iteration"]}
    elif variant == "UsageRecorded":
        # behest works the total out again and ignores the one that the provider reported.
        total = add_usage(usage_so_far, token_usage(**fields["usage"] | {"total_tokens": None}))
        changes |= {"total_usage": total, "prompt_tokens": prompt_tokens(total)}
    elif variant == "RunCompleted":
        changes |= {"status": "Completed", "last_finish": fields["finish_reason"]}
    elif variant == "RunFailed":
        changes |= {"status": "Failed", "last_error": fields["error"]}
    elif variant == "RunCancelled":
        changes["status"] = "Cancelled"
    return changes
