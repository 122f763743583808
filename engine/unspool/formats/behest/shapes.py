"""Telling behest's kinds of record apart."""

import re

from unspool.errors import BadRecord
from unspool.model.event_fields import RUN_STATUSES
from unspool.model.run_events import VARIANTS, unwrap
from unspool.values.fields import lenient
from unspool.values.types import Json

# Where the run loop stands, and what that means.
LOOP_STATES = {
    "CheckingPolicy": "checking its limits",
    "BuildingContext": "building the context",
    "Compacting": "compacting the context",
    "CallingModel": "calling the model",
    "ProcessingResponse": "reading the reply",
    "ExecutingTools": "about to run tools",
    "Persisting": "saving the tool results",
}
_RUN_RECORD_KEYS = frozenset({"id", "session_id", "provider", "model", "created_at", "updated_at"})
_SNAPSHOT_START = re.compile(
    rb'\s*\{\s*"run_id":[^{}]*"current_state":\s*"(%b)"' % "|".join(LOOP_STATES).encode()
)


def variant_of(record: Json) -> str | None:
    try:
        return unwrap(record)[0]
    except BadRecord:
        return None


def is_event(record: Json) -> bool:
    if variant_of(record) not in VARIANTS:
        return False
    return lenient(unwrap(record)[1], "run_id", str) is not None


def is_run_record(record: Json) -> bool:
    return lenient(record, "status", str) in RUN_STATUSES and record.keys() >= _RUN_RECORD_KEYS


def is_snapshot(record: Json) -> bool:
    known_state = lenient(record, "current_state", str) in LOOP_STATES
    return known_state and "run_id" in record and ("request" in record or "total_usage" in record)


def starts_a_snapshot(head: bytes) -> bool:
    """For a file that was cut short, and so holds no whole record."""
    return _SNAPSHOT_START.match(head) is not None and b'"total_usage"' in head
