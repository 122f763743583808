import json

import pytest

import unspool
from support import FIXTURES, append_lines, canonical, json_rows, run_cli, write_lines
from unspool.analysis.findings import findings_of
from unspool.errors import SourceError
from unspool.formats.ag_ui import events
from unspool.formats.ag_ui.messages import to_protocol
from unspool.replay.turns import turns_of

BAKERY = FIXTURES / "ag-ui" / "bakery.jsonl"
TIDES = FIXTURES / "ag-ui" / "tides-before-1.0.sse"
EVENTS = [json.loads(line) for line in BAKERY.read_bytes().splitlines()]
STATUSES = {"success": "Completed", "interrupt": "Waiting", "error": "Failed"}


def event(name, **fields):
    return {"type": name, **fields}


def start(run="r", thread="t", **fields):
    return event("RUN_STARTED", threadId=thread, runId=run, **fields)


def finish(run="r", thread="t", **fields):
    return event("RUN_FINISHED", threadId=thread, runId=run, **fields)


def put(key, value=1):
    return event("STATE_DELTA", delta=[{"op": "add", "path": f"/{key}", "value": value}])


def text(message_id, delta, **fields):
    return event("TEXT_MESSAGE_CHUNK", messageId=message_id, delta=delta, **fields)


def call(call_id, arguments="{}", **fields):
    return [
        event("TOOL_CALL_START", toolCallId=call_id, toolCallName="look", **fields),
        event("TOOL_CALL_ARGS", toolCallId=call_id, delta=arguments),
        event("TOOL_CALL_END", toolCallId=call_id),
    ]


def result(message_id, call_id, content="ok"):
    return event("TOOL_CALL_RESULT", messageId=message_id, toolCallId=call_id, content=content)


def message(message_id, role="user", **fields):
    return {"id": message_id, "role": role, "content": message_id, **fields}


def snapshot(*messages):
    return event("MESSAGES_SNAPSHOT", messages=list(messages))


def activity(content, **fields):
    return event("ACTIVITY_SNAPSHOT", messageId="bar", activityType="a", content=content, **fields)


@pytest.fixture
def opened(tmp_path):
    return lambda *lines: unspool.open(write_lines(tmp_path / "capture.jsonl", lines))


def ids(log):
    return [each.id for each in log.timeline().at("end").messages]


def said(log):
    return [(each.role, each.content) for each in log.timeline().at("end").messages]


def test_each_run_ends_as_the_reference_client_computed(upstream):
    folder = upstream / "ag-ui" / "samples"
    expected = json.loads((folder / "expected.json").read_bytes())
    expected["branching.jsonl"] = expected["branching.sse"]
    assert len(expected) == 5
    for name, sample in expected.items():
        log = unspool.open(folder / name)
        threads = log.timelines.values()
        own = [each.last_step - (each.origin.step if each.origin else 0) for each in threads]
        assert sum(own) == sample["events"]
        assert [each.step for each in log.problems] == ([38] if "branching" in name else [])
        totals = {}
        for run in sample["runs"]:
            frame = log.timeline().at(f"checkpoint:{run['runId']}")
            assert canonical(frame.state) == canonical(run["state"])
            assert canonical([each.native for each in frame.messages]) == canonical(run["messages"])
            assert len(frame.messages) == run["message_count"]
            assert sum(len(each.tool_calls) for each in frame.messages) == run["tool_call_count"]
            assert frame.run.status == STATUSES[run["end"]]
            turn = next(t for t in turns_of(frame.timeline.history) if t.id == run["runId"])
            assert (turn.last, turn.last - turn.first + 1) == (frame.step, run["events"])
            if run["usage"] is None:
                assert frame.run.total_usage is None
                continue
            for side in ("input", "output", "total"):
                spent = totals.get((run["parentRunId"], side), 0) + run["usage"][0][f"{side}Tokens"]
                totals[run["runId"], side] = spent
                assert frame.run.total_usage[f"{side}_tokens"] == spent


def test_the_fixtures_hold_every_type_of_event():
    timelines = unspool.open(FIXTURES / "ag-ui").timelines.values()
    seen = {step.record["type"] for timeline in timelines for step in timeline.steps()}
    assert seen == events.TYPES and len(seen) == 31 + 5


def test_a_second_run_from_one_parent_is_a_branch():
    log = unspool.open(BAKERY)
    main, branch = log.timeline(), log.timeline("bakery~fewer")
    assert (list(log.timelines), log.problems) == (["bakery", "bakery~fewer"], [])
    assert (branch.origin.thread, branch.origin.step) == ("bakery", main.at("turn:plan").step)
    assert branch.at("end").state == {"loaves": 22, "flour_kg": {"rye": 12.5}, "orders": []}
    assert main.at("end").value("/orders/0/placed") is True
    assert [each.id for each in branch.at("end").messages[-2:]] == ["ask-2", "say-4"]
    assert (branch.at("end").run.status, branch.at("end").run.last_error) == (
        "Failed",
        "the model is overloaded",
    )
    assert [each.kind for each in findings_of(branch.history)] == ["run error"] * 2


def test_the_run_state_follows_the_events():
    timeline = unspool.open(BAKERY).timeline()
    statuses = [timeline.at(step).run.status for step in range(timeline.last_step + 1)]
    changes = [
        now for before, now in zip([None, *statuses], statuses, strict=False) if now != before
    ]
    assert changes == [
        *("Unknown", "CallingModel", "WaitingForTools", "CallingModel", "Waiting"),
        *("CallingModel", "Completed"),
    ]
    run = timeline.at("end").run
    assert (run.prompt_tokens, run.total_usage["cached_input_tokens"]) == (1900, 600)
    assert (run.model, timeline.at(5).run.total_usage) == ("scripted-1", None)


def test_steps_name_the_sub_agent_or_node_behind_them():
    steps = list(unspool.open(BAKERY).timeline().steps())
    assert [step.actor for step in steps if step.kind == "patch"] == ["stocktake", "buyer"]
    rows = [(step.kind, step.actor, step.summary) for step in steps]
    assert ("message", "buyer", "Västra can deliver by five.") in rows
    assert ("call", "assistant", 'weigh_bin(bin="rye")') in rows
    assert ("result", "place_order", "accepted") in rows


def test_thinking_events_and_a_custom_interrupt_from_before_1_0():
    timeline = unspool.open(TIDES).timeline()
    frame = timeline.at("end")
    assert [(each.role, each.name, each.content) for each in frame.messages] == [
        ("user", None, "When is high tide?"),
        ("custom", "reasoning", "No harbour was named."),
        ("assistant", None, "Which harbour?"),
    ]
    assert frame.run.status == "Waiting"
    snapshots = [step.summary for step in timeline.steps() if step.kind == "snapshot"]
    assert snapshots == ["/harbour = null", "state unchanged"]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(EVENTS),
        "\ufeff" + json.dumps(EVENTS, indent=2),
        "".join(f"event: x\r\nid: 1\r\ndata:{json.dumps(each)}\r\n\r\n" for each in EVENTS),
        "".join(
            "data: " + json.dumps(each, indent=1).replace("\n", "\ndata: ") + "\n\n"
            for each in EVENTS
        ),
    ],
    ids=["array", "indented array", "sse", "sse on several lines"],
)
def test_every_container_reads_the_same_from_a_pipe(content):
    piped = run_cli("messages", "-", "--json", input=content)
    assert [row["content"] for row in json_rows(piped)] == [
        each.content for each in unspool.open(BAKERY).timeline().at("end").messages
    ]


def test_following_event_by_event_gives_what_opening_gives(tmp_path, follow):
    path = write_lines(tmp_path / "live.jsonl", EVENTS[:1])
    following = follow(path)

    def lines_read():
        return max(each.step("end").line for each in following.log.timelines.values())

    for count in range(1, len(EVENTS), 7):
        append_lines(path, EVENTS[count : count + 7])
        following.until(lambda count=count: lines_read() == min(count + 7, len(EVENTS)))
    for key, timeline in unspool.open(BAKERY).timelines.items():
        ours, theirs = following.log.timeline(key).at("end"), timeline.at("end")
        assert (ours.state, ours.messages, ours.run) == (theirs.state, theirs.messages, theirs.run)


def test_a_run_with_no_parent_continues_the_latest_branch(opened):
    runs = [("a", None), ("b", "a"), ("c", "a"), ("d", None), ("e", "b"), ("c", "a")]
    lines = [(start(run, parentRunId=parent), put(run), finish(run)) for run, parent in runs]
    log = opened(*(line for run in lines for line in run))
    states = {key: "".join(each.at("end").state) for key, each in log.timelines.items()}
    assert states == {"t": "abe", "t~c": "acd", "t~c-2": "ac"}


def test_a_parent_in_another_thread_is_a_spawner(opened):
    inner = [start("in", "child", parentRunId="r"), put("inner"), finish("in", "child")]
    log = opened(start(), *inner, put("outer"), finish())
    assert log.timeline("child").parent == "t"
    assert [each.at("end").state for each in log.timelines.values()] == [{"outer": 1}, {"inner": 1}]


def test_a_run_spawned_inside_an_open_one_is_part_of_its_turn(opened):
    log = opened(start(), start("in", parentRunId="r"), finish("in"), put("x"), finish())
    timeline = log.timeline()
    assert "spawned by r" in timeline.step(2).summary
    assert [timeline.at(step).run.status for step in (3, 5)] == ["CallingModel", "Completed"]
    assert timeline.at("turn:r").step == 5


def test_runs_that_overlap_are_uncertain(opened):
    log = opened(start(), start("s", "u"), put("whose"), finish(), finish("s", "u"))
    assert [each.at("end").trust for each in log.timelines.values()] == ["uncertain"] * 2


def test_a_missing_parent_or_start_is_partial(opened):
    log = opened(start(parentRunId="gone"))
    assert log.timeline().at("end").trust == "partial"
    assert [each.severity for each in log.problems] == ["warning"]
    log = opened(put("x"), finish(), start("next", parentRunId="r"))
    assert (list(log.timelines), log.timeline().at("end").trust) == (["t"], "partial")


def test_the_input_state_is_the_base_only_until_a_snapshot(opened):
    first = [start(input={"state": {"a": 1}}), put("b"), event("STATE_SNAPSHOT", snapshot=[1])]
    timeline = opened(*first, finish(), start("s", input={"state": {}})).timeline()
    assert (timeline.at(2).state, timeline.at("end").state) == ({"a": 1, "b": 1}, [1])


def test_a_failed_delta_changes_nothing_and_casts_doubt_until_a_snapshot(opened):
    ops = [{"op": "add", "path": "/ok", "value": 1}, {"op": "remove", "path": "/plan"}]
    log = opened(start(), event("STATE_DELTA", delta=ops), event("STATE_SNAPSHOT", snapshot={}))
    frame = log.timeline().at("patch:0")
    assert (frame.state, frame.trust, log.timeline().at(3).trust) == ({}, "uncertain", "exact")
    assert [each.line for each in log.problems] == [2]


@pytest.mark.parametrize(
    ("parent", "expected"),
    [("a", ["u", "a"]), ("new", ["u", "a", "new"]), ("", ["u", "a", "c"]), ("u", ["u", "a", "c"])],
)
def test_a_call_joins_its_parent_or_makes_a_message(opened, parent, expected):
    log = opened(
        start(), text("u", "?", role="user"), text("a", "!"), *call("c", parentMessageId=parent)
    )
    assert ids(log) == expected
    assert log.timeline().at("end").messages[-1].tool_calls[0].arguments == {}


def test_a_result_goes_next_to_its_call_while_later_text_streams_on(opened):
    lines = [*call("c"), text("a", "one "), result("c", "c"), text("a", "two"), result("z", "none")]
    log = opened(start(), *lines)
    assert ids(log) == ["c", "c", "a", "z"]
    assert said(log)[1:3] == [("tool", "ok"), ("assistant", "one two")]


def test_a_call_and_result_sent_again_are_restated(opened):
    again = [*call("c", '{"n":2}'), result("m", "c", "second")]
    log = opened(start(), *call("c", '{"n":1}'), result("m", "c"), *again)
    caller, answer = log.timeline().at("end").messages
    assert ([each.arguments for each in caller.tool_calls], answer.content) == (
        [{"n": 2}],
        "second",
    )


def test_an_error_keeps_partial_text_and_arguments(opened):
    log = opened(
        start(), text("a", "Half"), *call("c", '{"n"')[:2], event("RUN_ERROR", message="x")
    )
    spoken, caller = log.timeline().at("end").messages
    assert (spoken.native["content"], caller.tool_calls[0].arguments) == ("Half", '{"n"')


def test_sub_agents_continue_their_own_chunks(opened):
    pieces = [text("a", "1"), text("b", "x", subagentRunId="s"), text(None, "2")]
    log = opened(start(), *pieces, text(None, "y", subagentRunId="s"))
    assert said(log) == [("assistant", "12"), ("assistant", "xy")]


def test_a_snapshot_merges_by_id(opened):
    think = event("REASONING_MESSAGE_CHUNK", messageId="why", delta="hm")
    before = [start(), text("gone", "x"), think, activity({}), text("a", "streamed")]
    log = opened(*before, snapshot(message("u"), message("a", "assistant")), text("a", " more"))
    assert ids(log) == ["why", "bar", "a", "u"]
    assert said(log)[2] == ("assistant", "a more")
    assert ids(opened(*before, snapshot(message("other", "reasoning")))) == ["bar", "other"]


def test_a_snapshot_keeps_results_next_to_their_calls_and_marks_errors(opened):
    function = {"name": "look", "arguments": "{}"}
    caller = message("c", "assistant", toolCalls=[{"id": "c", "function": function}])
    answer = message("c", "tool", toolCallId="c", error="no")
    listed = snapshot(caller, answer, message("a", "assistant"))
    log = opened(start(), *call("c"), text("a", "x"), listed, listed)
    assert said(log) == [("assistant", "c"), ("tool", "c"), ("assistant", "a")]
    assert [each.kind for each in findings_of(log.timeline().history)] == ["tool error"]


def test_activities_are_replaced_and_patched_whole_or_not_at_all(opened):
    def patch(*paths, message_id="bar"):
        ops = [{"op": "replace", "path": path, "value": 2} for path in paths]
        return event("ACTIVITY_DELTA", messageId=message_id, activityType="a", patch=ops)

    kept = [activity({"n": 9}, replace=False), patch("/n", message_id="x"), patch("/n", "/none")]
    log = opened(start(), activity({"n": 1}), *kept, patch("/n"), activity({"m": 3}))
    contents = [log.timeline().at(step).messages[0].native["content"] for step in range(2, 8)]
    assert contents == [{"n": 1}] * 4 + [{"n": 2}, {"m": 3}]
    assert [(each.line, each.severity) for each in log.problems] == [(5, "error")]


def test_an_encrypted_value_reaches_a_call(opened):
    sealed = event(
        "REASONING_ENCRYPTED_VALUE", subtype="tool-call", entityId="c", encryptedValue="v"
    )
    (caller,) = opened(start(), *call("c"), sealed).timeline().at("end").messages
    assert to_protocol(caller)["toolCalls"][0]["encryptedValue"] == "v"


def test_content_without_a_start_is_kept_and_flagged(opened):
    orphan = event("TEXT_MESSAGE_CONTENT", messageId="a", delta="…ing")
    log = opened(start(), orphan, orphan, *call("c")[1:])
    assert said(log) == [("assistant", "…ing…ing"), ("assistant", "")]
    assert [(each.line, each.severity) for each in log.problems] == [(2, "warning"), (4, "warning")]


def test_unknown_events_roles_and_parts_are_shown(opened):
    parts = [{"type": "text", "text": "see"}, {"type": "hologram"}]
    log = opened(
        start(), event("PING"), snapshot(message("m", "critic"), message("u", content=parts))
    )
    assert (log.timeline().step(2).kind, log.problems) == ("unknown", [])
    assert said(log) == [("custom", "m"), ("user", "see\n[hologram]")]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (event("TEXT_MESSAGE_CONTENT", messageId="a", delta=1), "'delta' must be a string"),
        (event("TEXT_MESSAGE_CHUNK", messageId=[]), "'messageId' must be a string"),
        (event("TOOL_CALL_START", toolCallId="c"), "TOOL_CALL_START: 'toolCallName' is missing"),
        (event("TOOL_CALL_CHUNK", delta="{"), "no call is open"),
        (event("STATE_SNAPSHOT"), "'snapshot' is missing"),
        (event("STATE_DELTA", delta={}), "must be an array"),
        (event("RUN_STARTED", runId="s"), "'threadId' is missing"),
        (start("s", input={"messages": [{"role": "user"}]}), "'id' is missing"),
        (finish(outcome={"type": 1}), "'type' must be a string"),
        (snapshot(message("m", "tool")), "'toolCallId' is missing"),
        ({"delta": "x"}, "'type' is missing"),
        ("text", "must be an object"),
    ],
)
def test_a_bad_event_is_named_and_the_rest_opens(opened, line, cause):
    log = opened(start(), line, put("x"))
    (problem,) = log.problems
    assert problem.line == 2 and cause in problem.message
    frame = log.timeline().at("end")
    assert (frame.state, frame.messages, frame.trust) == ({"x": 1}, [], "uncertain")


def test_usage_that_cannot_be_counted_does_not_cost_the_end_of_the_run(opened):
    spoiled = finish("s", usage=[{"inputTokens": 5}, {"inputTokens": "1"}])
    log = opened(start(), finish(usage=[{"inputTokens": 900.0}]), start("s"), spoiled)
    run = log.timeline().at("end").run
    assert (run.status, canonical(run.total_usage["input_tokens"])) == ("Completed", "900")
    (problem,) = log.problems
    assert problem.line == 4 and "'inputTokens' must be a whole number" in problem.message


def test_other_json_with_a_type_is_not_claimed(tmp_path):
    write_lines(tmp_path / "shapes.json", [{"type": "CUSTOM", "sides": 5}])
    with pytest.raises(SourceError, match="holds no logs"):
        unspool.open(tmp_path)


@pytest.mark.parametrize("kind", ["TOOL_CALL_ARGS", "TOOL_CALL_CHUNK"])
def test_whole_arguments_show_though_the_stream_breaks_off(tmp_path, kind):
    events = [{"type": "TOOL_CALL_START", "toolCallId": "c", "toolCallName": "sow"}]
    events += [{"type": kind, "toolCallId": "c", "delta": each} for each in ('{"a":[1]', "}\n")]
    timeline = unspool.open(write_lines(tmp_path / "cut.jsonl", events)).timeline()
    arguments = [timeline.at(step).messages[0].tool_calls[0].arguments for step in (2, 3)]
    assert arguments == [None, {"a": [1]}]


def test_long_chunked_arguments_show_once_the_next_call_starts(tmp_path):
    chunk = {"type": "TOOL_CALL_CHUNK", "toolCallName": "sow"}
    events = [chunk | {"toolCallId": each, "delta": f'{{"a":"{each * 5000}"}}'} for each in "cd"]
    frame = unspool.open(write_lines(tmp_path / "long.jsonl", events)).timeline().at("end")
    assert frame.messages[0].tool_calls[0].arguments == {"a": "c" * 5000}


def helper():
    return event("SUBAGENT_STARTED", subagentRunId="s") | {"name": "helper"}


def test_only_the_first_chunk_has_to_name_its_sub_agent(opened):
    own = [text("a", "1"), put("ends the agent's own chunks")]
    words = [text("b", "x", subagentRunId="s"), text(None, "y"), text("b", "z"), text(None, "!")]
    piece = event("TOOL_CALL_CHUNK", delta='{"n":')
    first = piece | {"toolCallId": "c", "toolCallName": "look", "subagentRunId": "s"}
    log = opened(start(), *own, helper(), *words, first, piece | {"delta": "1}"})
    timeline = log.timeline()
    assert log.problems == []
    assert said(log) == [("assistant", "1"), ("assistant", "xyz!"), ("assistant", "")]
    assert timeline.at("end").messages[-1].tool_calls[0].arguments == {"n": 1}
    assert {step.actor for step in timeline.steps() if step.number > 3} == {"helper"}


def test_a_sub_agent_is_the_actor_to_the_end_of_what_it_starts(opened):
    words = [
        event("TEXT_MESSAGE_START", messageId="m", subagentRunId="s"),
        event("TEXT_MESSAGE_CONTENT", messageId="m", delta="hi"),
        event("TEXT_MESSAGE_END", messageId="m"),
    ]
    log = opened(start(), helper(), *words, *call("c", subagentRunId="s"), *call("own"))
    assert [step.actor for step in log.timeline().steps()][2:] == 6 * ["helper"] + 3 * ["assistant"]


def named_chunks(*pieces):
    chunk = event("TOOL_CALL_CHUNK", toolCallId="c", toolCallName="look")
    return [chunk | {"delta": piece} for piece in pieces]


@pytest.mark.parametrize("again", [call("c", '{"n":[{},{}]}'), named_chunks('{"n":[{},', "{}]}")])
def test_a_chunked_call_that_is_sent_again_is_restated(opened, again):
    (caller,) = opened(start(), *named_chunks('{"n":1}'), *again).timeline().at("end").messages
    assert [each.arguments for each in caller.tool_calls] == [{"n": [{}, {}]}]


def test_a_snapshot_of_messages_says_what_it_changes(opened):
    before = snapshot(message("a"), message("b"), message("c"))
    after = snapshot(message("a", content="other"), message("d"))
    steps = list(opened(start(), before, after, after).timeline().steps())
    assert [step.summary for step in steps[-2:]] == [
        "snapshot of 2 messages, drops 2, rewrites 1, new from user: d",
        "snapshot of 2 messages, nothing new",
    ]


@pytest.mark.parametrize("subagent", [[], {}, 7])
def test_an_unknown_event_is_kept_whatever_it_gives_as_its_sub_agent(tmp_path, subagent):
    records = [start(), event("WEATHER", subagentRunId=subagent), finish()]
    log = unspool.open(write_lines(tmp_path / "run.jsonl", records))
    step = log.timeline().step(2)
    assert (step.kind, step.summary, step.actor) == ("unknown", "unknown event WEATHER", "agent")
    assert log.timeline().at("end").trust == "exact"
