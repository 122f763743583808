"""What tirea writes: run records, messages, patches and threads, and its keys in the state."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

from unspool.adapter import BadRecord, Message, ToolCall
from unspool.model.detached import Shared
from unspool.model.origin import Origin
from unspool.values.codec import parse_embedded
from unspool.values.fields import as_object, lenient, optional, present, required, without_nulls
from unspool.values.pointer import lookup
from unspool.values.preview import one_line, preview
from unspool.values.types import Json, JsonObject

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

DIALECT = "tirea"
ROLES = ("system", "user", "assistant", "tool")
INTERNAL = "internal"
TOOL_SOURCE = "tool:"
CLEANUP_SOURCE = "prepare_run:scope_cleanup"
_CALLS_KEY_0_2 = "__tool_call_states"
_THREAD_KEYS = frozenset({"id", "messages", "state", "patches", "_version"})
PROVENANCE_KEY = "unspool"


# Runs


class Run(NamedTuple):
    """A run's status, from its record or from the state's `__run`. Times are Unix milliseconds."""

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
        return cls(
            run_id, status, u64_field(value, "updated_at"), code or None, detail.strip() or None
        )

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


def u64_field(holder: Json, key: str) -> int | None:
    value = lenient(holder, key, int)
    return value if is_u64(value) else None


def counter_total(counter: Json) -> int | None:
    """The value of a grow-only counter, which holds one count for each writer."""
    counts = list(counter.values()) if type(counter) is dict else [counter]
    total = sum(counts) if all(map(is_u64, counts)) else None
    return total if is_u64(total) else None


def tokens_in(state: Json) -> tuple[int, int] | None:
    """The input and output tokens of the current run. Only runs with stop conditions count them."""
    used, made = (counter_total(lookup(state, (*COUNTERS, key))) for key in COUNTER_KEYS)
    return None if used is None and made is None else (used or 0, made or 0)


def run_id_of(message: Json) -> str | None:
    return lenient(lenient(message, "metadata", dict), "run_id", str)


def time_in_id(message: Json) -> int | None:
    """The Unix milliseconds in a message's id, if that is a version 7 UUID."""
    found = _UUID_7.fullmatch((lenient(message, "id", str) or "").lower())
    return int(found[1] + found[2], 16) if found else None


def embedded_threads(children: Json) -> list[Json]:
    """The records that hold a sub-agent's whole thread, in tirea 0.2's `agent_runs`."""
    records = lenient(children, "runs", dict) or children
    listed = records.values() if type(records) is dict else ()
    return [each for each in listed if lenient(lenient(each, "thread", dict), "id", str)]


# Messages


def read_message(record: Json) -> Message:
    role = required(as_object(record, "a message"), "role", str)
    content = required(record, "content", str)
    visibility = record.get("visibility", "all")
    if visibility not in ("all", INTERNAL):
        raise BadRecord(f"'visibility' must be all or internal, not {preview(visibility, 40)}")
    extra = {"visibility": record.get("visibility"), "metadata": optional(record, "metadata", dict)}
    result = envelope_of(content) if role == "tool" and '"error"' in content else None
    return Message(
        role if role in ROLES else "custom",
        content,
        tuple(map(_read_call, optional(record, "tool_calls", list) or [])),
        optional(record, "tool_call_id", str),
        id=optional(record, "id", str),
        name=None if role in ROLES else role,
        is_error=result is not None and result["status"] == "error",
        dialect=DIALECT,
        native=Shared(record),
        extra=Shared(without_nulls(extra)),
    )


def envelope_of(content: str) -> JsonObject | None:
    """A tool result's wrapper of `tool_name`, `status`, `data` and `message`; None for text."""
    result = parse_embedded(content)
    wrapped = type(result) is dict and "tool_name" in result and type(result.get("status")) is str
    return result if wrapped else None


def result_text(result: JsonObject) -> str:
    """The message and data of an envelope, on one line."""
    data, text = result.get("data"), one_line(lenient(result, "message", str) or "")
    shown = "" if data is None else one_line(data) if type(data) is str else preview(data)
    return " ".join(filter(None, [text, shown]))


def _read_call(call: Json) -> ToolCall:
    call_id = required(as_object(call, "a tool call"), "id", str)
    return ToolCall(call_id, required(call, "name", str), Shared(present(call, "arguments")))


# Patches


class PatchInfo(NamedTuple):
    """When and why a patch was written, as far as its labels and ops show."""

    source: str | None
    # Unix milliseconds.
    time: int | None
    # The run that the patch starts, pauses or ends.
    run: Run | None
    # The call whose progress the patch records, and that record.
    call_id: str | None
    call: JsonObject | None
    counts_tokens: bool

    @property
    def tool(self) -> str | None:
        source = self.source or ""
        return source.removeprefix(TOOL_SOURCE) if source.startswith(TOOL_SOURCE) else None


def ops_of(patch: Json) -> list[JsonObject]:
    """The ops that have a path, even in a patch that cannot be loaded."""
    ops = lenient(lenient(patch, "patch", dict), "ops", list) or []
    return [op for op in ops if lenient(op, "path", list) is not None]


def patch_info(patch: Json) -> PatchInfo:
    run, call_id, call, counts_tokens = None, None, None, False
    for op in ops_of(patch):
        path, value = op["path"], op.get("value")
        if not path or value is None:
            continue
        if path == [RUN_KEY]:
            run = Run.from_state(value)
        elif path[0] == CALLS_KEY and path[2:] == ["tool_call_state"] and type(path[1]) is str:
            call_id, call = path[1], value if type(value) is dict else None
        elif path[0] == _CALLS_KEY_0_2 and lenient(value, "call_id", str):
            call_id, call = value["call_id"], value
        elif tuple(path[:2]) == COUNTERS:
            counts_tokens = True
    time = (
        u64_field(patch, "timestamp") or u64_field(call, "updated_at") or (run and run.updated_at)
    )
    return PatchInfo(lenient(patch, "source", str), time or None, run, call_id, call, counts_tokens)


def is_bookkeeping(path: list[Json]) -> bool:
    """Whether a path leads into one of the runtime's own `__` keys."""
    return bool(path) and type(path[0]) is str and path[0].startswith("__")


# Threads


def is_thread(record: Json) -> bool:
    """Whether this is a thread. One missing or mistyped field is allowed, and reported later."""
    if type(record) is not dict or len(_THREAD_KEYS & record.keys()) < 4:
        return False
    patches, messages = (lenient(record, key, list) for key in ("patches", "messages"))
    if lenient(record, "_version", int) is not None:
        return patches is not None or messages is not None
    if patches is not None and messages is not None:
        return True
    return patches == [] or any(lenient(each, "patch", dict) for each in patches or [])


def thread_title(metadata: Json) -> str | None:
    is_task = lenient(metadata, "__thread_kind", str) == "background_task"
    return lenient(metadata, "title", str) or ("background task" if is_task else None)


class Provenance(NamedTuple):
    """What unspool stores in a thread's metadata, the one place where tirea keeps unknown keys."""

    origin: Origin | None = None
    # How many messages at the start are a side chat's context.
    context: int = 0
    # How many further messages were already there when the base state was written.
    messages: int = 0
    # The latest restore: its `step`, that step's `fingerprint`, and the `version` it wrote.
    restored: JsonObject | None = None

    @classmethod
    def of(cls, metadata: Json) -> Self:
        stored = lenient(metadata, PROVENANCE_KEY, dict)
        return cls(
            Origin.from_json(lenient(stored, "origin", dict)),
            max(lenient(stored, "context", int) or 0, 0),
            max(lenient(stored, "messages", int) or 0, 0),
            lenient(stored, "restored", dict),
        )

    def to_json(self) -> JsonObject:
        origin = self.origin.to_json() if self.origin else None
        return without_nulls(self._asdict() | {"origin": origin, "context": self.context or None})


# Labels: ids, times and the like. unspool reads past a bad one, but tirea refuses the file.

# Each key holds text, or else an unsigned number of this many bits.
_TEXT = 0
_PATCH = {"id": _TEXT, "timestamp": 64, "source": _TEXT, "description": _TEXT}
_MESSAGE_METADATA = {"run_id": _TEXT, "step_index": 32}
_THREAD_METADATA = dict.fromkeys(("created_at", "updated_at", "version", "version_timestamp"), 64)


def patch_faults(patch: JsonObject) -> Iterator[str]:
    return _faults(patch, _PATCH)


def message_faults(message: JsonObject) -> Iterator[str]:
    return _metadata_faults(message, _MESSAGE_METADATA)


def thread_faults(thread: JsonObject) -> Iterator[str]:
    if thread.get("metadata", {}) is None:
        yield "'metadata' may be absent, but not null"
    yield from _metadata_faults(thread, _THREAD_METADATA)


def loadable_metadata(metadata: JsonObject) -> JsonObject:
    """A thread's metadata, less the keys that tirea would refuse."""
    return {
        key: value
        for key, value in metadata.items()
        if not any(_faults({key: value}, _THREAD_METADATA))
    }


def _metadata_faults(holder: JsonObject, sizes: Mapping[str, int]) -> Iterator[str]:
    faults = _faults(lenient(holder, "metadata", dict) or {}, sizes)
    return (f"in 'metadata', {fault}" for fault in faults)


def _faults(holder: JsonObject, sizes: Mapping[str, int]) -> Iterator[str]:
    for key, bits in sizes.items():
        if holder.get(key) is None:
            continue
        try:
            value: Json = required(holder, key, int if bits else str)
        except BadRecord as error:
            yield str(error)
        else:
            if bits and not 0 <= value < 2**bits:
                yield f"'{key}' must be from 0 to 2^{bits} - 1, not {preview(value, 40)}"
