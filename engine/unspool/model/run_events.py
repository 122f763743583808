"""behest's run events, and what each does to a run's state."""

from unspool.errors import BadRecord
from unspool.model.usage import CACHE_KEYS, add_usage, prompt_tokens, token_usage
from unspool.values.equality import clone
from unspool.values.fields import as_object, present, required
from unspool.values.types import Json, JsonObject

_NO_SESSION = "00000000-0000-0000-0000-000000000000"


def unwrap(event: Json) -> tuple[str, JsonObject]:
    """The variant and fields of an event, bare or inside a record or an envelope."""
    if "event" in as_object(event, "an event"):
        event = as_object(event["event"], "'event'")
    if len(event) != 1:
        raise BadRecord("an event must have one key, the name of its variant")
    ((variant, fields),) = event.items()
    return variant, as_object(fields, f"'{variant}'")


def starting_fields(record: JsonObject | None, events: list[JsonObject]) -> JsonObject:
    """The state before any event. Without a run record, the first event stands in for one."""
    if record is None:
        if not events:
            raise BadRecord("a run needs a record or at least one event")
        record = _stand_in_record(*unwrap(events[0]))
    copied = ("session_id", "provider", "model", "created_at", "updated_at")
    return {
        **{key: required(record, key, str) for key in copied},
        "run_id": required(record, "id", str),
        "metadata": clone(present(record, "metadata")),
        "status": "Pending",
        "total_usage": token_usage(0, 0),
        "prompt_tokens": 0,
    }


def _stand_in_record(variant: str, fields: JsonObject) -> JsonObject:
    started = fields if variant == "RunStarted" else {}
    time = required(fields, "timestamp", str)
    return {
        "id": required(fields, "run_id", str),
        "session_id": started.get("session_id", _NO_SESSION),
        "provider": started.get("provider", ""),
        "model": started.get("model", ""),
        "metadata": None,
        "created_at": time,
        "updated_at": time,
    }


def changed_fields(state: JsonObject, event: Json) -> JsonObject:
    """The fields of `state` that `event` sets."""
    variant, fields = unwrap(event)
    changes: JsonObject = {"updated_at": required(fields, "timestamp", str)}
    if variant == "RunStarted":
        changes |= {key: required(fields, key, str) for key in ("provider", "model")}
        changes["status"] = "SessionLoaded"
    elif variant == "ModelStarted":
        changes |= {"status": "CallingModel", "iteration": required(fields, "iteration", int)}
    elif variant == "UsageRecorded":
        usage = required(fields, "usage", dict)
        counts = (required(usage, key, int) for key in ("input_tokens", "output_tokens"))
        cache = {key: usage.get(key) for key in CACHE_KEYS}
        total = add_usage(state["total_usage"], token_usage(*counts, **cache))
        changes |= {"total_usage": total, "prompt_tokens": prompt_tokens(total)}
    elif variant == "RunCompleted":
        changes |= {"status": "Completed", "last_finish": clone(present(fields, "finish_reason"))}
    elif variant == "RunFailed":
        changes |= {"status": "Failed", "last_error": required(fields, "error", str)}
    elif variant == "RunCancelled":
        changes["status"] = "Cancelled"
    return changes
