"""Streams shaped as Claude Code 2.1 prints them. The runs are scripted."""

import json
import os
from itertools import count

import pytest

import unspool
from support import FIXTURES, as_lines, json_rows, run_cli, write_lines

FERRY = FIXTURES / "claude-stream" / "ferry.jsonl"
SESSION, AGENT = "7e4a11c0-52d3-4b6e-9a10-3c8f0b6d2e41", "a41c09e2d7b3f5a68"
EARLY = {"input_tokens": 100, "output_tokens": 1}
_numbers = count()


def event(type, **keys):
    return {"type": type, "session_id": "s", "uuid": f"u{next(_numbers)}", **keys}


def system(subtype, **keys):
    return event("system", subtype=subtype, **keys)


def init(**keys):
    return system("init", cwd="/srv/ferry", model="claude-x", **keys)


def reply(id, block, under=None, usage=EARLY, **keys):
    block = {"type": "text", "text": block} if type(block) is str else block
    message = {"id": id, "role": "assistant", "content": [block], "usage": usage}
    return event("assistant", message=message, parent_tool_use_id=under, **keys)


def use(id, name="Bash", **given):
    return {"type": "tool_use", "id": id, "name": name, "input": given}


def user(content, under=None, **keys):
    message = {"role": "user", "content": content}
    return event("user", message=message, parent_tool_use_id=under, **keys)


def answer(id, text="ok", under=None, is_error=False, **keys):
    block = {"type": "tool_result", "tool_use_id": id, "content": text, "is_error": is_error}
    return user([block], under, **keys)


def piece(type, **keys):
    return event("stream_event", event={"type": type, **keys}, parent_tool_use_id=None)


def begin(id):
    return piece("message_start", message={"id": id, "usage": EARLY})


def delta(text):
    return piece("content_block_delta", delta={"type": "text_delta", "text": text})


def result(tokens_in=0, tokens_out=0, **keys):
    usage = {"input_tokens": tokens_in, "output_tokens": tokens_out}
    return event("result", **{"subtype": "success", "is_error": False, "usage": usage, **keys})


@pytest.fixture
def read(tmp_path):
    return lambda *events: unspool.open(write_lines(tmp_path / "run.jsonl", events))


def said(frame):
    return [(each.role, each.content, *(c.id for c in each.tool_calls)) for each in frame.messages]


def test_a_run_has_its_messages_state_tokens_and_cost():
    log = unspool.open(FERRY)
    end = log.timeline(SESSION).at("end")
    assert [each.role for each in end.messages] == ["assistant", "tool"] * 4 + ["assistant"]
    assert said(end)[0] == ("assistant", "I will write the timetable.", "toolu_1")
    assert end.state == {
        "todos": [{"content": "Move the first sailing", "status": "pending"}],
        "files": {"/srv/ferry/timetable.txt": {"last_change": "created", "edits": 1}},
        "cwd": "/srv/ferry",
        "model": "claude-sonnet-4-6",
    }
    run = end.run
    assert (run.status, run.total_tokens, run.cost, run.iteration) == ("Completed", 4820, 0.0051, 5)
    assert (run.metadata, run.provider, end.trust, log.problems) == (None, "anthropic", "exact", [])


def test_it_gives_what_the_transcript_of_the_same_run_gives(tmp_path):
    events = [json.loads(line) for line in FERRY.read_text().splitlines()]
    lines = [each for each in events if "message" in each and not each["parent_tool_use_id"]]
    for line, parent in zip(lines, [{"uuid": None}, *lines], strict=False):
        line |= {"parentUuid": parent["uuid"], "sessionId": SESSION, "cwd": "/srv/ferry"}
        line["toolUseResult"] = line.pop("tool_use_result", None)
    transcript = unspool.open(write_lines(tmp_path / "t.jsonl", lines)).timeline()
    ours, theirs = unspool.open(FERRY).timeline(SESSION).at("end"), transcript.at("end")
    assert transcript.format == "claude-code"
    assert (ours.messages, ours.state) == (theirs.messages, theirs.state)


def test_the_reported_file(upstream):
    path = upstream.parent / "faults" / "claude-code" / "stream-json.jsonl"
    if not path.is_file():
        pytest.skip("there is no folder of faults beside the samples")
    end = unspool.open(path).timeline().at("end")
    assert (len(end.messages), end.run.total_tokens, end.run.cost) == (3, 220, 0.01)


# Partial messages


def test_streamed_text_grows_and_then_counts_once(read):
    events = [begin("m"), delta("Cast "), delta("off"), reply("m", "Cast off"), delta("Now")]
    timeline = read(init(), *events, reply("m", "Now")).timeline()
    assert [said(timeline.at(step)) for step in (3, 4, 5, 7)] == [
        [("assistant", "Cast ")],
        [("assistant", "Cast off")],
        [("assistant", "Cast off")],
        [("assistant", "Cast off\nNow")],
    ]


def test_a_result_may_come_while_its_reply_still_streams(read):
    events = [begin("m"), reply("m", use("a")), delta("An"), answer("a"), delta("d then")]
    timeline = read(init(), *events, reply("m", "And then")).timeline()
    assert said(timeline.at(6))[1] == ("assistant", "And then")
    assert said(timeline.at("end")) == [("assistant", "And then", "a"), ("tool", "ok")]


def test_text_from_a_broken_stream_is_dropped_and_its_tokens_stay(read):
    broken = [begin("m1"), delta("Half a"), {**piece("message_stop"), "abandoned_blocks": {}}]
    timeline = read(init(), *broken, begin("m2"), reply("m2", "Whole")).timeline()
    assert (said(timeline.at(4)), said(timeline.at("end"))) == ([], [("assistant", "Whole")])
    assert timeline.at("end").run.total_tokens == 202


# Tokens and results


@pytest.mark.parametrize("order", [1, -1])
def test_a_reply_counts_once_with_its_final_output(read, order):
    final = piece("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": 9})
    log = read(init(), begin("m"), reply("m", "a"), *[reply("m", "b"), final][::order])
    run = log.timeline().at("end").run
    assert (run.total_tokens, run.metadata) == (109, None)


def test_output_is_a_lower_bound_until_the_result_of_its_turn(read):
    turns = [init(), reply("m1", "a"), result(100, 10, total_cost_usd=0.1)]
    turns += [init(), reply("m2", "b"), result(100, 20, total_cost_usd=0.3)]
    timeline = read(*turns).timeline()
    runs = [timeline.at(step).run for step in (2, 3, 5, 6)]
    assert [(run.total_tokens, bool(run.metadata), run.cost) for run in runs] == [
        (101, True, None),
        (110, False, 0.1),
        (211, True, 0.1),
        (230, False, 0.3),
    ]
    assert timeline.at("turn:1").step == 3


def test_results_that_are_held_back_do_not_count_a_turn_twice(read):
    turns = [init(), reply("m1", "a"), init(), reply("m2", "b"), result(100, 10), result(100, 20)]
    run = read(*turns).timeline().at("end").run
    assert (run.total_tokens, run.metadata) == (230, None)


def test_replies_that_share_an_id_are_two(read):
    log = read(init(), reply("m", use("a")), answer("a"), reply("m", "Done"))
    end = log.timeline().at("end")
    assert (len(end.messages), end.run.total_tokens) == (3, 202)


def test_a_line_that_is_printed_again_counts_once(read):
    turn = [reply("m", "a"), result(100, 10)]
    end = read(init(), *turn, *turn).timeline().at("end")
    assert (said(end), end.run.total_tokens) == ([("assistant", "a")], 110)


def test_a_crash_keeps_the_tokens_and_cost_so_far(read):
    crash = result(subtype="error_during_execution", total_cost_usd=0)
    log = read(init(), result(50, 5, total_cost_usd=0.2), init(), reply("m", "a"), crash)
    run = log.timeline().at("end").run
    assert (run.total_tokens, run.cost, run.last_error) == (156, 0.2, "error during execution")
    assert run.metadata == {"output_tokens_is_lower_bound": True}


@pytest.mark.parametrize(
    ("events", "status", "errors"),
    [
        ([result(subtype="error_max_turns", errors=["Out of turns"])], "Failed", ["Out of turns"]),
        ([result(is_error=True, result="No credit")], "Failed", ["No credit"]),
        (
            [reply("e", "API Error", error="unknown"), result(is_error=True, result="API Error")],
            "Failed",
            ["API Error"],
        ),
        ([result(is_error=True, terminal_reason="aborted_tools")], "Cancelled", []),
        (
            [system("api_retry", attempt=1, error_status=529, error="overloaded"), result()],
            "Completed",
            ["API error 529 (overloaded), retry 1"],
        ),
    ],
)
def test_how_a_turn_ends(read, events, status, errors):
    timeline = read(init(), *events).timeline()
    assert timeline.at("end").run.status == status
    assert [each.message for each in timeline.history.index.failures] == errors


def test_a_result_alone_is_the_reply_of_a_partial_run(read):
    end = read(result(7, 3, result="At nine")).timeline().at("end")
    assert (said(end), end.run.total_tokens) == ([("assistant", "At nine")], 10)
    assert end.trust == "partial"


# Sub-agents


def test_a_sub_agent_takes_its_last_reply_from_the_result_of_its_call():
    child = unspool.open(FERRY).timeline(AGENT)
    end = child.at("end")
    assert (child.parent, child.title, end.run.status) == (SESSION, "Count sailings", "Completed")
    assert [each.role for each in end.messages] == ["user", "assistant", "tool", "assistant"]
    assert (end.messages[-1].content, end.run.total_tokens) == ("There is one.", 941 + 946)
    assert child.at(1).trust == "partial" and "--forward-subagent-text" in end.reason


def test_a_forwarded_last_reply_is_not_added_or_counted_again(read):
    details = {"status": "completed", "agentId": "x", "content": [], "usage": {"output_tokens": 8}}
    events = [reply("m", use("t", "Agent")), user("Count", "t"), reply("n", "One", "t")]
    log = read(init(), *events, answer("t", tool_use_result=details))
    end = log.timeline("t").at("end")
    assert said(end) == [("user", "Count"), ("assistant", "One")]
    assert (end.run.total_tokens, end.trust) == (108, "exact")
    assert log.timeline("s").at("end").run.total_tokens == 101


def test_sub_agents_interleave_and_nest(read):
    log = read(
        init(),
        *(reply("m", use(id, "Task", prompt=f"Do {id}")) for id in "ab"),
        reply("a1", use("c", "Task", prompt="Do c"), "a"),
        reply("b1", use("w", "Write", file_path="/f"), "b"),
        reply("c1", "Deep", "c"),
        answer("w", "File created successfully at: /f", "b"),
        answer("c", "Deep", "a"),
        answer("b", "It broke", is_error=True),
    )
    parents = {id: each.parent for id, each in log.timelines.items()}
    assert parents == {"s": None, "a": "s", "b": "s", "c": "a"}
    assert said(log.timeline("c").at("end")) == [("user", "Do c"), ("assistant", "Deep")]
    failed = log.timeline("b").at("end")
    assert (failed.run.status, failed.value("/files/~1f/last_change")) == ("Failed", "created")


def test_a_sub_agent_in_the_background_ends_with_its_notification(read):
    log = read(
        init(),
        reply("m", use("t", "Agent", prompt="Count")),
        system("task_started", task_id="x", tool_use_id="t"),
        reply("n", "Counting", "t"),
        answer("t", tool_use_result={"status": "async_launched", "agentId": "x"}),
        system("task_notification", tool_use_id="t", status="stopped"),
    )
    child = log.timeline("x")
    assert (child.last_step, child.at("end").run.status) == (3, "Cancelled")


def test_the_progress_of_a_command_is_no_sub_agent(read):
    progress = event("tool_progress", tool_use_id="p", parent_tool_use_id="t", tool_name="Bash")
    assert list(read(init(), reply("m", use("t")), progress).timelines) == ["s"]


# The conversation


@pytest.mark.parametrize("form", ["messages", "segment"])
def test_a_compaction_leaves_its_summary_and_what_it_preserved(read, form):
    kept = reply("m2", "Kept")
    names = {"uuids": [kept["uuid"]], "head_uuid": kept["uuid"], "tail_uuid": kept["uuid"]}
    boundary = system("compact_boundary", compact_metadata={f"preserved_{form}": names})
    log = read(init(), reply("m1", "Gone"), kept, boundary, user("In short", isSynthetic=True))
    assert said(log.timeline().at("end")) == [("system", "In short"), ("assistant", "Kept")]


def test_superseded_messages_leave_the_conversation(read):
    old = [reply("m1", use("a")), answer("a")]
    new = reply("m2", "Instead", supersedes=[each["uuid"] for each in old])
    end = read(init(), user("Go"), *old, new).timeline().at("end")
    assert (said(end), end.trust) == ([("user", "Go"), ("assistant", "Instead")], "exact")


def test_each_session_is_a_thread_but_an_early_hook_is_not(read):
    hook = system("hook_started", hook_name="SessionStart", session_id="before")
    log = read(hook, init(), reply("m", "a"), event("conversation_reset"), init(session_id="next"))
    assert {id: each.last_step for id, each in log.timelines.items()} == {"s": 4, "next": 1}


def test_a_fork_carries_edits_to_a_provider(tmp_path):
    out = tmp_path / "fork.json"
    options = ["--at", 11, "--edit-message", "1=Disk full", "--to", "chat", "--out", out]
    assert run_cli("fork", FERRY, "--thread", SESSION, *options).returncode == 0
    assert said(unspool.open(out).timeline().at("end"))[1:] == [("tool", "Disk full")]


# Bad input, and pipes


def test_unknown_events_are_shown_and_may_make_frames_partial(read):
    timeline = read(init(), event("gull", height=3), system("rewind_files")).timeline()
    assert [step.kind for step in timeline.steps()] == ["event", "unknown", "unknown"]
    assert [timeline.at(step).trust for step in (2, 3)] == ["exact", "partial"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"type":"assistant","message":{"id"', "JSON"),
        (json.dumps(event("assistant", message={"content": 5})), "'content' must be"),
        (json.dumps(result(total_cost_usd="free")), "a cost must be a number"),
        (json.dumps(reply("b", "x", usage={"input_tokens": "many"})), "'input_tokens' must be"),
        ("[1]", "an event must be an object"),
    ],
)
def test_a_bad_line_is_named_and_the_rest_is_read(tmp_path, line, cause):
    path = tmp_path / "run.jsonl"
    path.write_text(f"{as_lines([init()])}{line}\n{as_lines([reply('m', 'After')])}")
    log = unspool.open(path)
    [problem] = log.problems
    assert (problem.file, problem.line, problem.severity) == (str(path), 2, "error")
    assert cause in problem.message
    assert said(log.timeline().at("end"))[-1] == ("assistant", "After")


def test_a_live_pipe_shows_text_before_its_reply_is_whole(tmp_path, follow):
    os.mkfifo(path := tmp_path / "pipe")
    with open(os.open(path, os.O_RDWR), "w", buffering=1) as pipe:
        pipe.write(as_lines([system("hook_started", session_id="before")]))
        live = follow(path)
        live.until(lambda: live.log.timelines)
        pipe.write(as_lines([init(), begin("m"), delta("Cast ")]))
        live.until(lambda: "s" in live.log.timelines and live.log.timeline("s").last_step == 4)
        assert said(live.log.timeline().at("end")) == [("assistant", "Cast ")]


def test_the_commands_read_standard_input():
    done = run_cli("threads", "-", "--json", input=FERRY.read_text())
    assert ([row["id"] for row in json_rows(done)], done.stderr) == ([SESSION, AGENT], "")
