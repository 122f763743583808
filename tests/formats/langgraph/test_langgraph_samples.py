"""Databases that LangGraph wrote, against what its own `get_state_history` returned for them."""

import json
import shutil

import pytest

import unspool
from formats.langgraph.databases import blamed, written_only
from support import canonical

pytestmark = pytest.mark.parametrize("name", ["trip.sqlite", "trip-0.3.sqlite", "delta.sqlite"])


@pytest.fixture
def log(upstream, name, tmp_path):
    with unspool.open(shutil.copy(upstream / "langgraph" / "samples" / name, tmp_path)) as log:
        yield log


@pytest.fixture
def expected(upstream, name):
    return json.loads((upstream / "langgraph" / "samples" / "expected.json").read_bytes())[name]


def records(timeline, first=1):
    return [timeline.step(step).record for step in range(first, timeline.last_step + 1)]


def test_every_checkpoint(log, expected):
    assert log.problems == []
    for saved in expected["checkpoints"]:
        frame = log.timeline(saved["thread_id"]).at(f"checkpoint:{saved['checkpoint_id']}")
        timeline, record = frame.timeline, frame.timeline.step(frame.step).record
        assert written_only(frame.state) == written_only(saved["values"])
        assert frame.trust == "exact"
        assert len(frame.messages) == len(saved["values"].get("messages", []))
        assert timeline.metadata["checkpoint_ns"] == saved["checkpoint_ns"]
        assert (record["step"], record["source"]) == (saved["step"], saved["source"])
        assert record["next"] == [task["name"] for task in saved["tasks"]] == saved["next"]
        earlier = [None, *(each.id for each in timeline.history.index.checkpoints)]
        assert earlier[earlier.index(record["id"]) - 1] == saved["parent_checkpoint_id"]


def test_every_task_has_its_node_error_and_interrupts(log, expected):
    found = {
        (record["task"], record["type"]): record
        for timeline in log.timelines.values()
        for record in records(timeline)
        if "task" in record
    }
    tasks = {task["id"]: task for saved in expected["checkpoints"] for task in saved["tasks"]}
    for (task_id, _), record in found.items():
        assert record["node"] == tasks[task_id]["name"]
    for task_id, task in tasks.items():
        assert found.get((task_id, "error"), {}).get("value") == task["error"]
        asked = [found[task_id, "interrupt"]["value"]] if (task_id, "interrupt") in found else []
        assert canonical(asked) == canonical(task["interrupts"])


def test_every_thread(log, expected):
    assert {each.id for each in log.workspace.catalog.top_level()} == set(expected["threads"])
    for name, counts in expected["threads"].items():
        family = [each for each in log.timelines.values() if each.metadata["thread_id"] == name]
        roots = [each for each in family if each.parent is None]
        head = log.timeline(name).at("end")
        labels = head.timeline.history.index.checkpoints
        after_head = records(head.timeline, labels[-1].step)

        def checkpoints(timelines):
            return {label.id for each in timelines for label in each.history.index.checkpoints}

        assert canonical(counts) == canonical(
            {
                "root_checkpoints": len(checkpoints(roots)),
                "all_checkpoints": len(checkpoints(family)),
                "leaves": len(roots),
                "head": labels[-1].id,
                "head_message_count": len(head.messages),
                "head_tool_call_count": sum(len(each.tool_calls) for each in head.messages),
                "head_tokens": {key: head.run.total_usage[key] for key in counts["head_tokens"]},
                "head_interrupts": [r["value"] for r in after_head if r["type"] == "interrupt"],
            }
        )


def test_blame_names_the_node(log, name):
    if name == "delta.sqlite":
        branch = next(each for each in log.timelines.values() if each.origin)
        assert blamed(branch, "/parts") == [("worker", ["a"]), ("worker", ["a", "b"])]
    else:
        assert blamed(log.timeline(), "/budget") == [("__start__", 500), ("update_state", 900)]
        assert blamed(log.timeline(), "/itinerary/nights") == [("planner", 7)]
