"""Bookkeeping, compactions and links to calls, in the formats of agent frameworks."""

import random

import pytest

import unspool
from formats.ahp import script
from formats.codex.step_facts import blocks, flagged
from formats.otel import otel_spans
from formats.tirea import builders
from support import FIXTURES, write_lines
from unspool.adapter.content import Command, Output, Prose


def summaries(timeline, name):
    return [timeline.step(step).summary for step in flagged(timeline, name)]


@pytest.mark.parametrize(
    ("name", "example"),
    [
        ("ahp", "title: Overdue books"),
        ("ag-ui", "state unchanged"),
        ("otel", "invoke_agent librarian"),
        ("swink", "model scripted/"),
        ("behest", "result saved"),
        ("tirea", "run started"),
    ],
)
def test_bookkeeping_is_never_a_message_call_result_or_error(name, example):
    timelines = unspool.open(FIXTURES / name).timelines.values()
    marked = [each.step(step) for each in timelines for step in flagged(each, "bookkeeping")]
    assert any(step.summary.startswith(example) for step in marked)
    assert {step.kind for step in marked} <= {"event", "request", "patch", "snapshot", "checkpoint"}
    assert not any(step.error for step in marked)


@pytest.mark.parametrize(
    ("path", "start"),
    [
        ("swink/frost.jsonl", "context compacted"),
        ("otel/bakery-openinference.jsonl", "the model was sent another history"),
    ],
)
def test_a_compaction_is_marked(path, start):
    timelines = unspool.open(FIXTURES / path).timelines.values()
    [summary] = [text for each in timelines for text in summaries(each, "compactions")]
    assert summary.startswith(start)


def test_a_tirea_patch_that_adds_a_boundary_is_a_compaction_and_a_runs_end_is_shown(tmp_path):
    patches = [
        builders.write("__context", {"boundaries": []}),
        builders.write("__context", {"boundaries": [{"summary": "So far"}]}),
        builders.write("own"),
        builders.run_patch("r", "done"),
    ]
    path = write_lines(tmp_path / "t.json", [builders.thread(patches=patches)])
    timeline = unspool.open(path).timeline()
    assert (flagged(timeline, "bookkeeping"), flagged(timeline, "compactions")) == ([1], [2])


def test_a_tirea_sub_agent_has_its_call_whether_embedded_or_in_its_own_file():
    timelines = unspool.open(FIXTURES / "tirea").timelines
    calls = {id: each.parent_call for id, each in timelines.items() if each.parent_call}
    assert calls == {"agent-run-7": "b1", "sub-agent-rain": "c3"}


@pytest.mark.parametrize("dialect", otel_spans.DIALECTS)
@pytest.mark.parametrize("seed", range(3))
def test_an_agent_inside_a_tools_span_has_that_call(tmp_path, dialect, seed):
    spans = otel_spans.bakery(dialect)
    random.Random(seed).shuffle(spans)
    timelines = otel_spans.open_spans(tmp_path, spans).timelines.values()
    assert {(bool(each.parent), each.parent_call) for each in timelines} == {
        (False, None),
        (True, None if dialect == "openllmetry" else "c3"),  # That one has no spans of tools.
    }


def test_an_ahp_chat_has_its_project_and_the_call_that_started_it(tmp_path):
    log = script.connected(workingDirectories=["file:///srv/my%20ferry"])
    origin = {"kind": "tool", "chat": script.CHAT, "toolCallId": "c"}
    log.subscribe("ahp-chat:/sub", script.chat_state("ahp-chat:/sub", origin=origin))
    timelines = log.open(tmp_path).timelines
    assert timelines[script.CHAT].project == "/srv/my ferry"
    assert timelines["ahp-chat:/sub"].parent_call == "c"


def test_an_ahp_terminal_call_is_a_command_and_its_output(tmp_path):
    log = script.connected()
    log.start("t", "Build")
    given = '{"command": "make", "description": "To build"}'
    log.call("t", "other", "notes", given)
    log.call("t", "c", "bash", given, _meta={"toolKind": "terminal"})
    content = [{"type": "terminal", "result": {"exitCode": 2}}, {"type": "text", "text": "no rule"}]
    log.result("t", "c", "", content=content)
    timeline = log.open(tmp_path).timeline(script.CHAT)
    last = timeline.last_step
    assert blocks(timeline, last - 3) == []
    assert blocks(timeline, last - 1) == [Prose("To build"), Command("make")]
    assert blocks(timeline, last) == [Output("no rule", 2)]
