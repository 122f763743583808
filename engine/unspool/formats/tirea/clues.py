"""What a patch says about when and why it was written."""

from typing import NamedTuple

from unspool.formats.tirea.runtime import CALLS_KEY, COUNTERS, RUN_KEY, Run, whole
from unspool.values.fields import lenient
from unspool.values.types import Json, JsonObject

TOOL_SOURCE = "tool:"
CLEANUP_SOURCE = "prepare_run:scope_cleanup"
_CALLS_KEY_0_2 = "__tool_call_states"


class Clues(NamedTuple):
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


def clues_in(patch: Json) -> Clues:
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
    time = whole(patch, "timestamp") or whole(call, "updated_at") or (run and run.updated_at)
    return Clues(lenient(patch, "source", str), time or None, run, call_id, call, counts_tokens)
