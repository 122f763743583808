"""What tirea's agent runtime writes: its keys in the state, its run records, its ids."""

import re
from typing import NamedTuple, Self

from unspool.values.fields import lenient, optional, required
from unspool.values.pointer import lookup
from unspool.values.types import Json

RUNS_FOLDER = "_runs"
RUN_KEY = "__run"
CALLS_KEY = "__tool_call_scope"
COUNTERS = ("__kernel", "stop_policy_runtime")
COUNTER_KEYS = ("total_input_tokens", "total_output_tokens")
# These two are from tirea 0.2.
CHILDREN_KEY = "agent_runs"
ERROR_KEY = "__inference_error"
RESERVED_KEYS = (
    "__*",
    "sub_agents",
    "skills",
    "permission_policy",
    "permission_overrides",
    "agent_handoff",
    CHILDREN_KEY,
    "permissions",
    "reminders",
)

_UUID_7 = re.compile(r"([0-9a-f]{8})-?([0-9a-f]{4})-?7[0-9a-f]{3}-?[89ab][0-9a-f-]{15,16}")
_STATUS_BY_CODE = {"error": "Failed", "cancelled": "Cancelled", "input_required": "Waiting"}


class Run(NamedTuple):
    """How a run stands, by its record or by the state's `__run`. Times are Unix milliseconds."""

    id: str
    status: str
    updated_at: int | None = None
    code: str | None = None
    detail: str | None = None
    # Input and output tokens. A record says 0 for what was not counted.
    tokens: tuple[int, int] | None = None

    @classmethod
    def from_state(cls, value: Json) -> Self | None:
        run_id, status = lenient(value, "id", str), lenient(value, "status", str)
        if run_id is None or status is None:
            return None
        code, _, detail = (lenient(value, "done_reason", str) or "").partition(":")
        return cls(run_id, status, whole(value, "updated_at"), code or None, detail.strip() or None)

    @classmethod
    def from_record(cls, record: Json) -> Self:
        used, made = (optional(record, key, int) or 0 for key in ("input_tokens", "output_tokens"))
        return cls(
            required(record, "run_id", str),
            required(record, "status", str),
            optional(record, "updated_at", int),
            optional(record, "termination_code", str),
            optional(record, "termination_detail", str),
            (used, made) if (used or made) and is_u64(used) and is_u64(made) else None,
        )

    @property
    def outcome(self) -> str | None:
        """The status of a run that has ended or paused."""
        if self.status == "done":
            return _STATUS_BY_CODE.get(self.code or "", "Completed")
        return "Waiting" if self.status == "waiting" else None


def is_u64(value: Json) -> bool:
    return type(value) is int and 0 <= value < 2**64


def whole(holder: Json, key: str) -> int | None:
    value = lenient(holder, key, int)
    return value if is_u64(value) else None


def counter_total(counter: Json) -> int | None:
    """A grow-only counter holds one count for each writer."""
    counts = list(counter.values()) if type(counter) is dict else [counter]
    total = sum(counts) if all(map(is_u64, counts)) else None
    return total if is_u64(total) else None


def tokens_in(state: Json) -> tuple[int, int] | None:
    """What the current run has used, if it has stop conditions and so keeps count."""
    used, made = (counter_total(lookup(state, (*COUNTERS, key))) for key in COUNTER_KEYS)
    return None if used is None and made is None else (used or 0, made or 0)


def run_id_of(message: Json) -> str | None:
    return lenient(lenient(message, "metadata", dict), "run_id", str)


def time_in_id(message: Json) -> int | None:
    found = _UUID_7.fullmatch((lenient(message, "id", str) or "").lower())
    return int(found[1] + found[2], 16) if found else None


def embedded_threads(children: Json) -> list[Json]:
    """The records that hold a sub-agent's whole thread, in tirea 0.2's `agent_runs`."""
    records = lenient(children, "runs", dict) or children
    listed = records.values() if type(records) is dict else ()
    return [each for each in listed if lenient(lenient(each, "thread", dict), "id", str)]
