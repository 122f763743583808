import json

import pytest

import unspool
from support import FIXTURES, canonical, replace_by_rename, write_lines
from unspool.errors import SourceError
from unspool.formats.behest.events import UNKNOWN_RESULT
from unspool.model.message import unanswered_calls

(PATH,) = (FIXTURES / "behest").glob("snapshot_*.json")
SNAPSHOT = json.loads(PATH.read_bytes())


def test_behest_s_own_snapshot_agrees_with_the_events_of_its_run(upstream):
    log = unspool.open(upstream / "behest" / "samples")
    (saved,) = (each for key, each in log.timelines.items() if "@snapshots/" in key)
    ours, events = saved.at("end"), log.timeline(saved.source_id).at("turn:2")
    for key in ("run_id", "session_id", "provider", "model", "iteration", "total_usage"):
        assert canonical(ours.state[key]) == canonical(events.state[key])
    assert ours.messages[-1].says_the_same(events.messages[-2])


def test_a_snapshot_is_a_checkpoint_with_the_prompt_and_the_pending_call():
    timeline = unspool.open(PATH).timeline()
    frame = timeline.at("checkpoint:2-ExecutingTools")
    assert (timeline.id, frame.trust) == (SNAPSHOT["run_id"], "partial")
    assert frame.state == frame.run.to_json()
    assert (frame.run.status, frame.run.last_finish) == ("WaitingForTools", "tool_calls")
    assert (frame.run.metadata, frame.run.prompt_tokens) == ({"studio": "north"}, 930 + 128)
    assert frame.messages[0].content == "Book a glaze firing this week."
    assert [call.name for call in unanswered_calls(frame.messages)] == ["book_kiln"]


def test_every_version_and_the_deletion_stay_on_a_followed_timeline(tmp_path, follow):
    path = tmp_path / PATH.name
    path.write_bytes(PATH.read_bytes())
    following = follow(tmp_path)
    timeline = following.log.timeline()
    persisting = SNAPSHOT | {"current_state": "Persisting", "status": "Persisting"}
    for count, version in enumerate([persisting | {"iteration": "2"}, persisting], 2):
        replace_by_rename(path, json.dumps(version, indent=2))
        following.until(lambda count=count: timeline.last_step == count)
    path.unlink()
    following.until(lambda: timeline.last_step == 4)
    frames = [timeline.at(step) for step in range(1, 5)]
    assert [(frame.run.status, frame.trust) for frame in frames] == [
        ("WaitingForTools", "partial"),
        ("WaitingForTools", "uncertain"),
        ("Persisting", "partial"),
        ("Unknown", "partial"),
    ]
    assert [each.content for each in frames[-1].messages[2:]] == [UNKNOWN_RESULT]
    assert "deleted" in timeline.step(4).summary


def test_a_snapshot_being_written_is_passed_over(tmp_path):
    for name in (PATH.name, f"{PATH.name}.tmp"):
        (tmp_path / name).write_bytes(PATH.read_bytes())
    assert list(unspool.open(tmp_path).timelines) == [SNAPSHOT["run_id"]]


def test_snapshots_collected_in_one_file_are_its_steps(tmp_path):
    later = SNAPSHOT | {"iteration": 3, "current_state": "CallingModel", "assistant_message": None}
    timeline = unspool.open(write_lines(tmp_path / "kept.jsonl", [SNAPSHOT, later])).timeline()
    assert [timeline.at(step).run.iteration for step in (1, 2)] == [2, 3]
    assert unanswered_calls(timeline.at("end").messages) == []


def test_a_cut_snapshot_names_the_line(tmp_path):
    path = tmp_path / PATH.name
    path.write_bytes(b"".join(PATH.read_bytes().splitlines(keepends=True)[:20]))
    with pytest.raises(SourceError, match=r"snapshot_.*line 21: not valid JSON"):
        unspool.open(path)
