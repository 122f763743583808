"""Streams shaped as `codex exec --json` prints them. The runs are scripted."""

import json
import os

import pytest

import unspool
from formats.codex.step_facts import blocks, file_events, flagged
from support import FIXTURES, as_lines, json_rows, run_cli, write_lines
from unspool.adapter.content import Checklist, Command, Edited, Output, Prose, Ran, Read, Task

FERRY = FIXTURES / "codex-exec" / "ferry.jsonl"
START = [{"type": "thread.started", "thread_id": "t"}, {"type": "turn.started"}]


def item(type, phase="completed", id="item_0", **keys):
    return {"type": f"item.{phase}", "item": {"id": id, "type": type, **keys}}


def command(text="ls", phase="completed", **keys):
    return item("command_execution", phase, command=text, **keys)


def ended(tokens_in, tokens_out):
    usage = {"input_tokens": tokens_in, "cached_input_tokens": 0, "output_tokens": tokens_out}
    return {"type": "turn.completed", "usage": usage}


@pytest.fixture
def read(tmp_path):
    return lambda *events: unspool.open(write_lines(tmp_path / "run.jsonl", events))


def said(frame):
    return [(each.role, each.content, *(c.id for c in each.tool_calls)) for each in frame.messages]


def failures(timeline):
    return [(each.cause, each.message) for each in timeline.history.index.failures]


def test_a_run_and_its_resumption_are_one_thread():
    log = unspool.open(FERRY)
    timeline = log.timeline()
    end = timeline.at("end")
    assert said(end) == [
        ("assistant", "", "item_2"),
        ("tool", "created /srv/ferry/timetable.txt"),
        ("assistant", "", "item_3"),
        ("tool", "low water\n"),
        ("assistant", "The first sailing leaves at low water."),
        ("assistant", "", "item_0-2"),
        ("tool", "1.4 m"),
        ("custom", "ferry draught"),
        ("assistant", "That is too shallow; leave at 09:00."),
    ]
    assert end.messages[0].thinking == "The tide decides the first sailing."
    assert end.messages[6].name == "mcp__harbour__depth"
    assert end.state == {
        "plan": [
            {"step": "Write the timetable", "status": "completed"},
            {"step": "Check the tide", "status": "pending"},
        ],
        "files": {"/srv/ferry/timetable.txt": {"last_change": "created", "edits": 1}},
    }
    assert (end.run.total_tokens, end.run.metadata) == (5540, {"reasoning_output_tokens": 25})
    assert (timeline.at("turn:1").step, timeline.at(15).run.status) == (12, "CallingModel")
    assert (end.run.status, end.trust, log.problems) == ("Completed", "exact", [])


def test_the_reported_file(upstream):
    path = upstream.parent / "faults" / "codex" / "exec-json.jsonl"
    if not path.is_file():
        pytest.skip("there is no folder of faults beside the samples")
    timeline = unspool.open(path).timeline()
    end = timeline.at("end")
    assert (len(end.messages), end.run.total_tokens) == (3, 220)
    assert failures(timeline) == [("tool", "exit code 3: dry")]


@pytest.mark.parametrize(
    ("totals", "tokens"),
    [
        ([(100, 10), (250, 30)], 280),
        ([(100, 10), (40, 5), (90, 9)], 209),
        ([(100, 10), (100, 10)], 220),
        ([(0, 0)], None),
    ],
)
def test_usage_is_a_running_total_that_may_start_again(read, totals, tokens):
    log = read(*(event for total in totals for event in (*START, ended(*total))))
    assert log.timeline().at("end").run.total_tokens == tokens


@pytest.mark.parametrize(
    ("printed", "asked"),
    [
        ("bash -lc ls", "ls"),
        ("/bin/zsh -lc 'ls -a'", "ls -a"),
        ("/bin/bash -lc \"echo 'a' \\\"b\\\" \"'$HOME\nls'", "echo 'a' \"b\" $HOME\nls"),
        ("bash -c 'ls' extra", "bash -c 'ls' extra"),
        ("bash -lc 'open", "bash -lc 'open"),
        ("pwsh -Command ls", "pwsh -Command ls"),
    ],
)
def test_a_command_is_shown_as_the_model_gave_it(read, printed, asked):
    [call] = read(*START, command(printed, "started")).timeline().at("end").messages[0].tool_calls
    assert call.arguments == {"cmd": asked}


def test_parallel_calls_join_their_reply_and_each_gets_its_result(read):
    timeline = read(
        *START,
        item("agent_message", text="Both"),
        *(command(phase="started", id=id) for id in "ab"),
        command(phase="updated", id="a", aggregated_output="so far"),
        *(command(id=id, aggregated_output=id) for id in "ba"),
    ).timeline()
    assert said(timeline.at("end")) == [
        ("assistant", "Both", "a", "b"),
        ("tool", "b"),
        ("tool", "a"),
    ]
    assert [timeline.at(step).run.status for step in (7, 8)] == ["WaitingForTools", "CallingModel"]


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        (command(status="declined"), "declined"),
        (command(exit_code=1), "exit code 1"),
        (
            item("file_change", changes=[{"path": "/f", "kind": "add"}], status="failed"),
            "the patch was not applied",
        ),
        (item("mcp_tool_call", server="s", tool="t", error={"message": "No gauge"}), "No gauge"),
        (item("collab_tool_call", tool="wait", status="failed"), "the call failed"),
    ],
)
def test_a_call_that_fails_with_no_start_is_a_call_and_a_tool_error(read, event, cause):
    timeline = read(*START, event).timeline()
    end = timeline.at("end")
    assert (said(end)[0], end.state["files"]) == (("assistant", "", "item_0"), {})
    assert failures(timeline) == [("tool", cause)]


def test_an_image_from_an_mcp_tool_reaches_a_provider(read):
    image = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
    call = item("mcp_tool_call", server="s", tool="t", arguments={}, result={"content": [image]})
    sent = unspool.to_provider(read(*START, call).timeline().at("end").messages, "anthropic")
    assert sent[1]["content"][0]["content"][0]["source"]["data"] == "AAAA"


def test_a_failed_turn_reports_the_providers_error_once(read):
    error = {"message": json.dumps({"error": {"message": "No such model"}})}
    log = read(*START, {"type": "error", **error}, {"type": "turn.failed", "error": error})
    run = log.timeline().at("end").run
    assert (run.status, run.last_error) == ("Failed", "No such model")
    assert failures(log.timeline()) == [("run", "No such model")]


def test_runs_of_other_threads_in_one_file_stay_apart(read):
    other = {"type": "thread.started", "thread_id": "u"}
    log = read(ended(5, 5), *START, ended(100, 10), other, START[1], ended(200, 20))
    ends = {id: each.at("end") for id, each in log.timelines.items()}
    assert {id: (end.run.total_tokens, end.trust) for id, end in ends.items()} == {
        "run": (10, "partial"),
        "t": (110, "exact"),
        "u": (220, "exact"),
    }


def test_a_fork_carries_an_edited_result(tmp_path):
    out = tmp_path / "fork.json"
    options = ["--at", 17, "--edit-message", "6=5 m", "--to", "chat", "--out", out]
    assert run_cli("fork", FERRY, *options).returncode == 0
    *_, reply, result = unspool.open(out).timeline().at("end").messages
    assert reply.tool_calls[0].arguments == {"pier": "north"}
    assert (result.tool_call_id, result.content) == ("item_0-2", "5 m")


def test_unknown_events_and_items_are_shown(read):
    log = read(*START, {"type": "gull", "height": 3}, item("buoy", colour="red"))
    steps = list(log.timeline().steps())[2:]
    assert [(step.kind, step.summary[:4]) for step in steps] == [
        ("unknown", "gull"),
        ("unknown", "buoy"),
    ]
    assert log.problems == []


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"type":"item.completed","item":{"id"', "JSON"),
        ('ted_output":"x"}}', "JSON"),
        (json.dumps(command(7)), "'command' must be a string"),
        (json.dumps(ended("many", 1)), "'input_tokens' must be"),
        ('{"thread_id":"t"}', "'type' is missing"),
    ],
)
def test_a_bad_line_is_named_and_the_rest_is_read(tmp_path, line, cause):
    path = tmp_path / "run.jsonl"
    path.write_text(f"{as_lines(START)}{line}\n{as_lines([item('agent_message', text='After')])}")
    log = unspool.open(path)
    [problem] = log.problems
    assert (problem.file, problem.line, problem.severity) == (str(path), 3, "error")
    assert cause in problem.message
    end = log.timeline().at("end")
    assert (said(end), end.trust) == ([("assistant", "After")], "uncertain")


def test_standard_error_in_the_stream_is_kept_as_notes(tmp_path):
    path = tmp_path / "run.jsonl"
    logged = '2026-04-07T06:30:00.000001Z ERROR router: bad call {"cmd": 1}'
    path.write_text(f"Waiting for input\n{as_lines(START)}{logged}\n{as_lines([ended(1, 1)])}")
    log = unspool.open(path)
    timeline = log.timeline("t")
    assert [step.kind for step in timeline.steps()] == ["note", "event", "event", "note", "event"]
    assert [(each.line, each.severity) for each in log.problems] == [(1, "warning")]
    assert timeline.at("end").trust == "exact"


def test_events_behind_a_prefix_are_read(tmp_path):
    path = tmp_path / "job.log"
    path.write_text("".join(f"agent-1  | {line}" for line in FERRY.read_text().splitlines(True)))
    log, clean = unspool.open(path), unspool.open(FERRY).timeline()
    assert (log.problems, log.timeline().last_step) == ([], clean.last_step)
    assert log.timeline().at("end").messages == clean.at("end").messages


def test_a_live_pipe_shows_a_command_while_it_runs(tmp_path, follow):
    os.mkfifo(path := tmp_path / "pipe")
    with open(os.open(path, os.O_RDWR), "w", buffering=1) as pipe:
        pipe.write(as_lines([*START, command(phase="started")]))
        live = follow(path)
        live.until(lambda: live.log.timelines and live.log.timeline().last_step == 3)
        assert live.log.timeline().at("end").run.status == "WaitingForTools"
        pipe.write(as_lines([command(aggregated_output="tides"), ended(1, 1)]))
        live.until(lambda: live.log.timeline().at("end").run.status == "Completed")
        assert said(live.log.timeline().at("end"))[-1] == ("tool", "tides")


def test_the_commands_read_standard_input():
    done = run_cli("messages", "-", "--json", input=FERRY.read_text())
    assert (len(json_rows(done)), done.stderr) == (9, "")


def test_steps_are_readable_and_tell_of_files():
    timeline = unspool.open(FERRY).timeline()
    assert blocks(timeline, 3) == [Prose("The tide decides the first sailing.", is_thinking=True)]
    tasks = [Task("Write the timetable", "done"), Task("Check the tide")]
    assert blocks(timeline, 7) == [Checklist(tasks)]
    assert blocks(timeline, 8) == [Command("./tides --at 07:10")]
    assert blocks(timeline, 9) == [Output("low water\n", 2)]
    assert file_events(timeline) == {
        6: [Edited("/srv/ferry/timetable.txt")],
        9: [Ran("./tides --at 07:10")],
    }
    assert flagged(timeline, "bookkeeping") == [1, 2, 11, 12, 13, 14, 20]


def test_a_plain_read_is_a_read_and_a_declined_command_did_not_run(read):
    timeline = read(
        *START,
        command("bash -lc 'cat /a'", aggregated_output="x\n", exit_code=0),
        command("cat /b", aggregated_output="no such file\n", exit_code=1),
        command("rm /a", status="declined"),
    ).timeline()
    assert file_events(timeline) == {3: [Read("/a", "x\n", 1, True)], 4: [Ran("cat /b")]}
