"""Transcripts that Claude Code itself wrote, against counts made without unspool."""

import json

import pytest

import unspool
from support import canonical
from unspool.branching.edits import Edits
from unspool.branching.fork import ForkRequest, plan_fork


@pytest.fixture
def samples(upstream):
    return upstream / "claude-code" / "samples"


def own_steps(timeline):
    shared = timeline.origin.step if timeline.origin else 0
    return [step for step in timeline.steps() if step.number > shared]


def test_every_file_has_its_expected_counts(samples):
    files = json.loads((samples / "expected.json").read_text())["files"]
    assert len(files) == 6
    for name, expected in files.items():
        log = unspool.open(samples / name)
        threads = [each for each in log.timelines.values() if each.file == str(samples / name)]
        (live,) = (each for each in threads if each.origin is None)
        steps = [(each, step) for each in threads for step in own_steps(each)]
        seen = [message for each, step in steps for message in each.at(step.number).messages]
        replies = {message.id: message for message in seen if message.role == "assistant"}
        said = {message.id for message in seen if message.role in ("user", "system")}
        usage = live.at("end").run.total_usage
        found = {
            "lines": live.history.store.line_count(live.file),
            "assistant_messages": len(replies),
            "user_lines_without_tool_result": len(said),
            "tool_calls": sum(len(message.tool_calls) for message in replies.values()),
            "tool_results": sum(step.kind == "result" for _, step in steps),
            "tool_errors": sum(step.kind == "result" and bool(step.error) for _, step in steps),
            "compactions": sum(step.summary.startswith("compacted") for _, step in steps),
            "usage": {key: usage[key] for key in expected["usage"]},
        }
        assert canonical(found) == canonical({key: expected[key] for key in found}), name
        for kind in ("user", "assistant", "system", "attachment", "progress"):
            count = sum(step.record["type"] == kind for _, step in steps)
            assert count == expected["line_types"].get(kind, 0), (name, kind)
        newest = max((step for _, step in steps if step.actor == "assistant"), key=lambda s: s.line)
        text = replies[newest.record["message"]["id"]].content
        assert text.startswith(expected["last_assistant_text_start"]), name
        assert all(step.kind != "unknown" for _, step in steps)
        assert log.problems == []


def test_only_true_rewinds_are_branches(samples):
    threads = unspool.open(samples).timelines
    assert sorted(name[:8] + name[36:45] for name in threads if "~" in name) == [
        "03eb5929~5270777a",
        "71c9afe9~e042a3e0",
    ]
    assert {name: each.parent[:8] for name, each in threads.items() if each.parent} == {
        "a2271d1": "29ccd257",
        "a5a7d97bf4ac2ad30": "8df2ef76",
    }
    assert len(threads) == 8


def test_session_sub_agent_and_side_calls_add_up_to_what_the_model_served(samples):
    expected = json.loads((samples / "expected.json").read_text())
    served, folder = expected["scripted_model_served"], samples / "v2.1.358-scripted"
    log = unspool.open(folder)
    side_calls = unspool.open(next(folder.rglob("calls.jsonl.record"))).timeline()
    runs = [each.at("end").run for each in (*log.timelines.values(), side_calls)]
    for key in served.keys() - {"calls"}:
        assert sum(run.total_usage[key] for run in runs) == served[key]
    session = log.timeline()
    name = f"v2.1.358-scripted/{session.id}.jsonl"
    by_model = expected["files"][name]["last_cost_state_model_usage"]
    assert session.step("end").record["modelUsage"] == by_model
    assert session.at("end").run.cost == by_model["claude-sonnet-4-5"]["costUSD"]


def test_a_fork_at_any_step_reads_back_with_edits(samples, tmp_path):
    for number, timeline in enumerate(unspool.open(samples).timelines.values()):
        for step in range(timeline.last_step + 1):
            messages = timeline.at(step).messages
            texts = {at: f"edit {at}" for at, each in enumerate(messages) if each.role != "system"}
            edits = Edits(message_texts=texts if step % 2 else {}, new_messages=["Go on."])
            out = tmp_path / f"{number}-{step}.jsonl"
            request = ForkRequest(step, edits=edits, to="claude-code", out=out)
            log = unspool.open(plan_fork(timeline, request).save())
            assert (len(log.timelines), log.problems) == (1, [])
            assert len(log.timeline().at("end").messages) == len(messages) + 1
