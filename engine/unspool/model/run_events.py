"""behest's run events, and what each does to a run's state."""

from typing import NamedTuple

from unspool.errors import BadRecord
from unspool.model import event_fields
from unspool.model.event_fields import Check, checked, count, text, text_or_null, time
from unspool.model.usage import CACHE_KEYS, add_usage, prompt_tokens, token_usage
from unspool.values.equality import clone
from unspool.values.fields import as_object, present
from unspool.values.preview import preview
from unspool.values.types import Json, JsonObject

_NO_SESSION = "00000000-0000-0000-0000-000000000000"
_OWN_FIELDS: dict[str, dict[str, Check]] = {
    "RunStarted": {"session_id": text, "provider": text, "model": text},
    "ContextBuilt": {"message_count": count},
    "ModelStarted": {"provider": text, "model": text, "iteration": count},
    "TextDelta": {"delta": text},
    "ToolCallStarted": {"call_id": text, "tool_name": text},
    "ToolCallDelta": {"call_id": text, "delta": text},
    "ToolCallCompleted": {"call": event_fields.object_of(event_fields.TOOL_CALL)},
    "ToolExecutionStarted": {"call_id": text, "tool_name": text},
    "ToolExecutionFinished": {
        "call_id": text,
        "tool_name": text,
        "result": event_fields.tool_result,
        "duration_ms": count,
    },
    "AssistantMessageCommitted": {"message_id": text},
    "ToolMessageCommitted": {"message_id": text},
    "UsageRecorded": {"usage": event_fields.usage},
    "CacheMetrics": dict.fromkeys(CACHE_KEYS, count),
    "RunCompleted": {"finish_reason": event_fields.finish_reason, "iterations": count},
    "RunFailed": {"error": text},
    "RunCancelled": {},
    "DoomLoopDetected": {"description": text},
    "CompactionCircuitOpened": {"consecutive_failures": count},
}
VARIANTS: dict[str, dict[str, Check]] = {
    variant: {"run_id": text, **own, "timestamp": time} for variant, own in _OWN_FIELDS.items()
}
_EVENT_RECORD: dict[str, Check] = {"sequence": count, "run_id": text, "timestamp": time}
_ENVELOPE: dict[str, Check] = {
    "event_id": text,
    "seq": count,
    "run_id": text,
    "session_id": text_or_null,
    "emitted_at": time,
}
_RUN_RECORD: dict[str, Check] = {
    "id": text,
    "session_id": text,
    "status": event_fields.run_status,
    "provider": text,
    "model": text,
    "metadata": present,
    "client_request_id": text_or_null,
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
    variant, fields = unwrap(line)
    if variant not in VARIANTS:
        raise BadRecord(f"behest has no event {preview(variant, 40)}")
    if "sequence" in line or "seq" in line:
        checked(line, _EVENT_RECORD if "sequence" in line else _ENVELOPE)
    try:
        return RunEvent(variant, checked(as_object(fields, "its value"), VARIANTS[variant]))
    except BadRecord as error:
        raise BadRecord(f"{variant}: {error}") from None


def starting_fields(record: JsonObject | None, events: list[JsonObject]) -> JsonObject:
    """The state before any event. Without a run record, the first event stands in for one."""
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
