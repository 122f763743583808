"""Rollouts that Codex itself wrote, against counts made without unspool."""

import json

import pytest

import unspool
from support import canonical
from unspool.branching.edits import Edits
from unspool.branching.fork import ForkRequest, plan_fork


@pytest.fixture
def samples(upstream):
    return upstream / "codex" / "samples"


def test_every_file_has_its_expected_counts(samples):
    files = json.loads((samples / "expected.json").read_text())["files"]
    assert len(files) == 5
    for name, expected in files.items():
        log = unspool.open(samples / name)
        timeline = log.timeline()
        steps = [step for step in timeline.steps() if step.file == timeline.file]
        frame = timeline.at("end")
        usage = {**frame.run.total_usage, **frame.run.metadata}
        texts = [step for step in steps if step.record["payload"].get("role") == "assistant"]
        found = {
            "thread_id": timeline.id,
            "lines": timeline.history.store.line_count(timeline.file),
            "user_prompts": sum(step.actor == "user" for step in steps),
            "assistant_messages": len(texts),
            "tool_calls": sum(step.kind == "call" for step in steps),
            "tool_outputs": sum(step.kind == "result" for step in steps),
            "compactions": sum(step.summary.startswith("compacted") for step in steps),
            "model_calls": frame.run.iteration,
            "usage": {key: usage[key] for key in expected["usage"]},
        }
        assert canonical(found) == canonical({key: expected[key] for key in found}), name
        replies = [each.content for each in frame.messages if each.role == "assistant"]
        assert list(filter(None, replies))[-1].startswith(expected["last_assistant_text_start"])
        assert all(step.kind != "unknown" for step in steps)
        assert (frame.trust, log.problems) == ("exact", [])


def test_parent_sub_agent_and_fork_add_up_to_what_the_model_served(samples):
    served = json.loads((samples / "expected.json").read_text())["scripted_model_served"]
    parent, agent, fork = unspool.open(samples / "v0.177.3-scripted").timelines.values()
    runs = [each.at("end").run for each in (parent, agent, fork)]
    assert sum(run.iteration for run in runs) == served.pop("calls")
    assert {key: sum(run.total_usage[key] for run in runs) for key in served} == served
    assert (agent.parent, agent.origin) == (parent.id, None)
    assert fork.origin.brief() == {"thread": parent.id, "step": parent.last_step, "kind": "fork"}
    assert fork.at(parent.last_step).messages == parent.at("end").messages


def test_a_fork_at_any_step_reads_back_with_edits(samples, tmp_path):
    for number, timeline in enumerate(unspool.open(samples).timelines.values()):
        for step in range(0, timeline.last_step + 1, 1 if timeline.last_step < 100 else 9):
            messages = timeline.at(step).messages
            texts = {at: f"edit {at}" for at, each in enumerate(messages) if each.role != "system"}
            edits = Edits(message_texts=texts if step % 2 else {}, new_messages=["Go on."])
            request = ForkRequest(step, edits=edits, to="codex", out=tmp_path / f"{number}-{step}")
            log = unspool.open(plan_fork(timeline, request).save())
            assert log.problems == []
            assert len(log.timeline().at("end").messages) == len(messages) + 1
