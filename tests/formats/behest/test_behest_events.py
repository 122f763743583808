import json

import pytest

import unspool
from support import FIXTURES, ROOT, append_lines, canonical, write_lines
from unspool.adapter import ThreadView
from unspool.formats.behest.events import UNKNOWN_RESULT
from unspool.model.message import unanswered_calls
from unspool.replay.turns import turns_of
from unspool.workspace.registry import format_named

TIME = "2026-03-09T06:00:00.000000001Z"


def event(variant, run="r", **fields):
    return {variant: {"run_id": run, **fields, "timestamp": TIME}}


def started(run="r"):
    return event("RunStarted", run, session_id="s", provider="p", model="m")


def calling(iteration=1):
    return event("ModelStarted", provider="p", model="m", iteration=iteration)


def text(*pieces):
    return [event("TextDelta", delta=piece) for piece in pieces]


def call_started(call_id):
    return event("ToolCallStarted", call_id=call_id, tool_name="look")


def call(call_id):
    return event("ToolCallCompleted", call={"id": call_id, "name": "look", "arguments": {}})


def finished(call_id, output):
    result = {"Success": {"output": output}}
    names = {"call_id": call_id, "tool_name": "look"}
    return event("ToolExecutionFinished", **names, result=result, duration_ms=5)


def envelope(seq, inner):
    return {"event_id": "e", "seq": seq, "run_id": "r", "event": inner, "emitted_at": TIME}


def record(**changes):
    times = dict.fromkeys(("created_at", "updated_at"), "2026-03-09T05:00:00Z")
    names = {"id": "r", "session_id": "recorded", "provider": "p", "model": "m"}
    return {**names, "status": "Completed", "metadata": {"n": 1}, **times, **changes}


REPLIED = event("AssistantMessageCommitted", message_id="a")
SAVED = event("ToolMessageCommitted", message_id="t")


@pytest.fixture
def opened(tmp_path):
    return lambda *lines: unspool.open(write_lines(tmp_path / "run.jsonl", lines))


def said(frame):
    return [(each.role, each.content, each.tool_call_id) for each in frame.messages]


def test_the_state_after_every_line_is_what_behest_computed(upstream):
    paths = list((upstream / "behest" / "samples").glob("*.expected.json"))
    assert len(paths) == 6
    for path in paths:
        expected = json.loads(path.read_bytes())
        log = unspool.open(str(path).replace(".expected.json", ".jsonl"))
        assert (list(log.timelines), log.problems) == ([r["run_id"] for r in expected["runs"]], [])
        assert sum(each.last_step for each in log.timelines.values()) == len(expected["steps"])
        states = [(0, run["initial"]) for run in expected["runs"]]
        states += [(f"line:{step['line']}", step["state"]) for step in expected["steps"]]
        for at, state in states:
            frame = log.timeline(state["run_id"]).at(at)
            assert canonical(frame.state) == canonical(frame.run.to_json()) == canonical(state)
            assert frame.trust == "exact"
            assert not any(
                step.inferred for step in frame.timeline.steps() if step.kind != "result"
            )


def test_a_stock_log_has_replies_calls_and_results_labelled_unknown():
    timeline = unspool.open(FIXTURES / "behest" / "greenhouse.jsonl").timeline()
    assert said(timeline.at("end")) == [
        ("assistant", "I'll read the soil probes and today's forecast.", None),
        ("tool", UNKNOWN_RESULT, "call_1a"),
        ("tool", UNKNOWN_RESULT, "call_1b"),
        ("assistant", "The bed is dry and no rain is due, so I'm watering it.", None),
        ("tool", UNKNOWN_RESULT, "call_2a"),
        ("assistant", "Watered for 8 minutes. Next check at 18:00 ☀", None),
    ]
    assert unanswered_calls(timeline.at("end").messages) == []
    results = [step for step in timeline.steps() if step.kind == "result"]
    assert [step.actor for step in results] == ["soil_moisture", "forecast", "open_valve"]
    assert all(step.inferred for step in results)
    assert [turn.completed for turn in turns_of(timeline.history)] == [True] * 3
    assert len(timeline.at("turn:1").messages) == 3
    assert timeline.at("end").run.prompt_tokens == 410 + 520 + 590 + 3 * 256
    assert "partial" in format_named("behest").fork_caveats(ThreadView(timeline))[0]


def test_tool_failures_doom_loops_and_failed_runs_are_marked():
    log = unspool.open(ROOT / "fixtures" / "unspool_demos" / "runs" / "behest.jsonl")
    causes = [failure.cause for failure in log.timeline().history.index.failures]
    assert (causes, log.problems) == (["tool", "tool", "run", "run"], [])
    assert log.timeline().at("end").run.status == "Failed"


@pytest.mark.parametrize(
    ("pieces", "reply"),
    [
        (["It is ", "rai", "It is raining."], "It is raining."),
        (["It is raining.", "It is raining."], "It is raining."),
        (["It is ", "raining."], "It is raining."),
        (["ha", "ha"], "haha"),
        (["\n", "\nNext paragraph"], "\n\nNext paragraph"),
        (["over and ", "over and ", "over"], "over and over and over"),
    ],
)
def test_a_retried_stream_is_said_once_and_labelled(opened, pieces, reply):
    timeline = opened(started(), calling(), *text(*pieces), REPLIED).timeline()
    assert said(timeline.at("end")) == [("assistant", reply, None)]
    assert timeline.step("end").summary == " ".join(reply.split())
    assert bool(timeline.step("end").inferred) == (reply != "".join(pieces))


def test_a_retry_drops_the_calls_of_the_broken_stream(opened):
    broken = [*text("One way"), call_started("a"), call("a"), call_started("b")]
    log = opened(started(), calling(), *broken, *text("Another"), call("c"), REPLIED, SAVED)
    frame = log.timeline().at("end")
    assert said(frame) == [("assistant", "Another", None), ("tool", UNKNOWN_RESULT, "c")]
    assert [each.id for each in frame.messages[0].tool_calls] == ["c"]


@pytest.mark.parametrize(
    ("ending", "results"),
    [
        ([finished("b", [1]), SAVED, SAVED], [("[1]", "b"), (UNKNOWN_RESULT, "a")]),
        ([SAVED, finished("a", "late"), SAVED], [("late", "a"), (UNKNOWN_RESULT, "b")]),
        ([calling(2), SAVED], []),
    ],
)
def test_results_find_their_calls(opened, ending, results):
    log = opened(started(), calling(), call("a"), call("b"), REPLIED, *ending)
    assert [each[1:] for each in said(log.timeline().at("end"))[1:]] == results


def test_the_shapes_mix_and_the_run_id_inside_the_event_counts(opened):
    stored = {"sequence": 7, "run_id": "q", "event": calling(), "timestamp": TIME}
    log = opened(envelope(1, started()), started("q"), stored, record(), envelope(3, REPLIED))
    assert {key: each.last_step for key, each in log.timelines.items()} == {"r": 3, "q": 1}
    assert (log.timeline("r").at("end").trust, log.problems) == ("exact", [])


def test_a_late_record_revises_a_followed_run_and_only_the_first_counts(tmp_path, follow):
    path = write_lines(tmp_path / "run.jsonl", [started(), calling(), *text("Hi")])
    following = follow(path)
    timeline = following.log.timeline()
    assert timeline.at(1).state["session_id"] == "s"
    append_lines(path, [record(), record(session_id="second"), *text("!")])
    following.until(lambda: timeline.last_step == 4)
    fresh = unspool.open(path).timeline()
    for step in range(5):
        assert timeline.at(step).state == fresh.at(step).state
        assert timeline.at(step).state["session_id"] == "recorded"
    assert said(timeline.at("end")) == [("assistant", "Hi!", None)]


def test_a_late_record_keeps_earlier_doubts(tmp_path):
    path = write_lines(tmp_path / "run.jsonl", [started(), started("q")])
    with path.open("a") as file:
        file.write("lost\n")
    append_lines(path, [calling(), record()])
    timeline = unspool.open(path).timeline("r")
    assert [timeline.at(step).trust for step in (1, 2)] == ["exact", "uncertain"]


def test_a_late_record_does_not_put_off_a_doubt_that_no_step_has_taken_yet(tmp_path):
    path = write_lines(tmp_path / "run.jsonl", [started(), started("q")])
    with path.open("a") as file:
        file.write("lost\n")
    append_lines(path, [record(), calling()])
    assert unspool.open(path).timeline("r").at("end").trust == "uncertain"


def test_a_record_alone_is_a_run_with_no_steps(opened):
    timeline = opened(record()).timeline()
    assert (timeline.last_step, timeline.at(0).run.status) == (0, "Pending")


def test_a_missing_start_and_lost_envelopes_are_partial(opened):
    assert opened(*text("…ing")).timeline().at("end").trust == "partial"
    log = opened(envelope(1, started()), envelope(4, calling()))
    assert [log.timeline().at(step).trust for step in (1, 2)] == ["exact", "partial"]
    assert [(each.line, each.severity, each.message) for each in log.problems] == [
        (2, "warning", "2 events missing or out of order before seq 4")
    ]


def test_unknown_events_are_shown_and_change_nothing(opened):
    log = opened(event("Warming"), started(), {"Heartbeat": None}, calling())
    timeline = log.timeline()
    assert [step.kind for step in timeline.steps()] == ["unknown", "event", "unknown", "event"]
    frame = timeline.at("end")
    assert (frame.state["event_count"], frame.state["session_id"]) == (2, "s")
    assert (frame.trust, log.problems) == ("exact", [])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (calling(2.0), "ModelStarted: 'iteration' must be a whole number"),
        ({"TextDelta": {"delta": "x"}}, "'run_id' is missing"),
        ({"seq": 2, "run_id": "r"}, "'event' is missing"),
        (record(status="Done"), "run record: 'status' must be one of"),
        ({"a": 1, "b": 2}, "one key"),
        (3, "must be an object"),
    ],
)
@pytest.mark.parametrize("place", [0, 1])
def test_a_bad_line_is_named_and_the_rest_opens(opened, line, cause, place):
    lines = [started(), calling(5)]
    lines.insert(place, line)
    log = opened(*lines)
    (problem,) = log.problems
    assert problem.line == place + 1 and cause in problem.message
    frame = log.timeline().at("end")
    assert (frame.state["iteration"], frame.state["event_count"]) == (5, 2)
    assert (frame.state["session_id"], frame.trust) == ("s", "uncertain")
