import json

import pytest

from support import canonical
from unspool import RunState
from unspool.errors import BadRecord

TIME = "2026-03-09T06:00:00Z"
RECORD = {
    "id": "run",
    "session_id": "session",
    "status": "Completed",
    "provider": "p",
    "model": "m",
    "metadata": {"desk": [1]},
    "created_at": "2026-03-09T05:00:00Z",
    "updated_at": "2026-03-09T05:30:00Z",
}
USAGE = {"input_tokens": 10, "output_tokens": 2, "total_tokens": 99}
CACHE = ("cache_creation_input_tokens", "cache_read_input_tokens", "cached_input_tokens")
CALL = {"call_id": "c", "tool_name": "t"}
FIELDS = {
    "RunStarted": {"session_id": "other", "provider": "p2", "model": "m2"},
    "ContextBuilt": {"message_count": 2},
    "ModelStarted": {"provider": "p3", "model": "m3", "iteration": 4},
    "TextDelta": {"delta": "x"},
    "ToolCallStarted": CALL,
    "ToolCallDelta": {"call_id": "c", "delta": "{"},
    "ToolCallCompleted": {"call": {"id": "c", "name": "t", "arguments": None}},
    "ToolExecutionStarted": CALL,
    "ToolExecutionFinished": {**CALL, "result": {"Failure": {"error": "e"}}, "duration_ms": 1},
    "AssistantMessageCommitted": {"message_id": "a"},
    "ToolMessageCommitted": {"message_id": "b"},
    "UsageRecorded": {"usage": USAGE},
    "CacheMetrics": dict.fromkeys(CACHE, 5),
    "RunCompleted": {"finish_reason": {"unknown": "paused"}, "iterations": 9},
    "RunFailed": {"error": "e"},
    "RunCancelled": {},
    "DoomLoopDetected": {"description": "d"},
    "CompactionCircuitOpened": {"consecutive_failures": 3},
}
EFFECTS = {
    "RunStarted": {"status": "SessionLoaded", "provider": "p2", "model": "m2"},
    "ModelStarted": {"status": "CallingModel", "iteration": 4},
    "UsageRecorded": {"total_usage": USAGE | {"total_tokens": 12} | dict.fromkeys(CACHE)},
    "RunCompleted": {"status": "Completed", "last_finish": {"unknown": "paused"}},
    "RunFailed": {"status": "Failed", "last_error": "e"},
    "RunCancelled": {"status": "Cancelled"},
}


def event(variant, **changes):
    return {variant: {"run_id": "run", **FIELDS[variant], "timestamp": TIME, **changes}}


def test_create_and_apply_give_what_behest_computed(upstream):
    variants = set()
    for path in (upstream / "behest" / "samples").glob("*.expected.json"):
        expected = json.loads(path.read_bytes())
        log = path.with_name(path.name.replace(".expected.json", ".jsonl"))
        lines = [json.loads(line) for line in log.read_bytes().splitlines()]
        for run in expected["runs"]:
            record = next((line for line in lines if line.get("id") == run["run_id"]), None)
            assert (record is not None) == run["record_in_file"]
            if record is not None:
                assert canonical(RunState.create(record).to_json()) == canonical(run["initial"])
            events, applied = [], None
            for step in expected["steps"]:
                if step["state"]["run_id"] != run["run_id"]:
                    continue
                line = lines[step["line"] - 1]
                events.append(line.get("event", line))
                variants.add(step["variant"])
                created = RunState.create(record, events)
                assert canonical(created.to_json()) == canonical(step["state"])
                applied = created if applied is None else applied.apply(line)
                assert canonical(applied.to_json()) == canonical(step["state"] | {"event_count": 1})
    assert variants == set(FIELDS)


@pytest.mark.parametrize("variant", FIELDS)
def test_each_event_changes_only_its_own_fields(variant):
    state = RunState.create(RECORD)
    expected = state.to_json() | EFFECTS.get(variant, {}) | {"updated_at": TIME}
    assert canonical(state.apply(event(variant)).to_json()) == canonical(expected)


def test_a_run_starts_pending_whatever_its_record_says_and_owns_its_metadata():
    state = RunState.create(RECORD)
    assert (state.status, state.updated_at) == ("Pending", RECORD["updated_at"])
    state.metadata["desk"].append(2)
    assert RECORD["metadata"] == {"desk": [1]}


def test_without_a_record_the_first_event_stands_in():
    state = RunState.create(None, [event("TextDelta"), event("RunStarted")])
    assert state.session_id == "00000000-0000-0000-0000-000000000000"
    assert (state.created_at, state.event_count, state.model) == (TIME, 2, "m2")
    with pytest.raises(BadRecord, match="a record or at least one event"):
        RunState.create(None, [])


def test_cache_counts_are_null_only_while_none_is_reported():
    cached = event("UsageRecorded", usage=USAGE | {"cache_read_input_tokens": 0})
    state = RunState.create(RECORD, [cached, event("UsageRecorded"), event("CacheMetrics")])
    assert [state.total_usage[key] for key in CACHE] == [None, 0, None]


@pytest.mark.parametrize("variant", FIELDS)
def test_every_missing_or_mistyped_field_is_named_and_changes_nothing(variant):
    state, whole = RunState.create(RECORD), event(variant)[variant]
    for key in whole:
        without = {name: value for name, value in whole.items() if name != key}
        for fields in (without, whole | {key: None}, whole | {key: 2.0}, whole | {key: True}):
            with pytest.raises(BadRecord, match=f"{variant}: '{key}'"):
                state.apply({variant: fields})
    assert state == RunState.create(RECORD)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (event("ContextBuilt", message_count=-1), "'message_count' must be an unsigned"),
        (event("ContextBuilt", message_count=2**64), "'message_count' must be an unsigned"),
        (event("UsageRecorded", usage={"input_tokens": 1, "output_tokens": 1}), "'total_tokens'"),
        (event("UsageRecorded", usage=USAGE | {CACHE[0]: "1"}), CACHE[0]),
        (event("ToolCallCompleted", call={"id": "c", "name": "t"}), "'arguments' is missing"),
        (event("ToolExecutionFinished", result={"Success": {}}), "'output' is missing"),
        (event("ToolExecutionFinished", result={"Fine": {}}), "either Success or Failure"),
        (event("RunCompleted", finish_reason="unknown"), "'finish_reason' must be one of"),
        ({"Paused": {}}, 'no event "Paused"'),
        ({"sequence": 1.0, "event": event("RunCancelled")}, "'sequence' must be a whole number"),
        ({"seq": 1, "event": event("RunCancelled")}, "'event_id' is missing"),
        ([], "must be an object"),
    ],
)
def test_what_behest_refuses_is_refused(line, cause):
    with pytest.raises(BadRecord, match=cause):
        RunState.create(RECORD).apply(line)


@pytest.mark.parametrize("key", RECORD)
def test_a_record_needs_all_its_fields(key):
    with pytest.raises(BadRecord, match=f"'{key}' is missing"):
        RunState.create({name: value for name, value in RECORD.items() if name != key})


@pytest.mark.parametrize(
    ("given", "written"),
    [
        ("2026-03-09T06:00:00.000000001Z", "2026-03-09T06:00:00.000000001Z"),
        ("2026-03-09T06:00:00.000000000Z", "2026-03-09T06:00:00Z"),
        ("2026-03-09T06:00:00.5Z", "2026-03-09T06:00:00.500Z"),
        ("2026-03-09T06:00:00.120400000Z", "2026-03-09T06:00:00.120400Z"),
        ("2026-03-09T06:00:00.1234567899Z", "2026-03-09T06:00:00.123456789Z"),
        ("2026-01-01T00:15:07.1234567+05:30", "2025-12-31T18:45:07.123456700Z"),
        ("2026-02-28 23:45:00-00:30", "2026-03-01T00:15:00Z"),
        ("2016-12-31t23:59:60z", "2016-12-31T23:59:60Z"),
    ],
)
def test_times_come_out_in_utc_with_their_nanoseconds(given, written):
    state = RunState.create(RECORD | {"created_at": given}, [event("TextDelta", timestamp=given)])
    assert (state.created_at, state.updated_at) == (written, written)


@pytest.mark.parametrize(
    "given",
    ["2026-03-09T06:00:00", "2026-02-30T06:00:00Z", "2026-03-09", "0001-01-01T00:00:00+01:00"],
)
def test_a_time_needs_a_zone_and_a_real_date(given):
    with pytest.raises(BadRecord, match="'timestamp' must be an RFC 3339 time with a zone"):
        RunState.create(RECORD, [event("TextDelta", timestamp=given)])
