"""Forks to tirea, and restores in place."""

import json
import shutil

import pytest

import unspool
from formats.tirea.builders import message, opened, save, stored, thread, write
from support import FIXTURES, call, canonical, header, run_cli, say, write_lines
from unspool.branching.edits import Edits
from unspool.branching.fork import ForkRequest, plan_fork
from unspool.branching.restore import plan_restore
from unspool.errors import Refusal


@pytest.fixture
def store(tmp_path):
    return shutil.copytree(FIXTURES / "tirea", tmp_path / "store")


@pytest.fixture
def greenhouse(store):
    return unspool.open(store / "greenhouse.json").timeline()


def fork(timeline, out, **keys):
    plan = plan_fork(timeline, ForkRequest(to="tirea", out=out, **keys))
    return json.loads(plan.save().read_bytes()), plan.warnings


def test_a_fork_meets_the_stores_rules(greenhouse, store):
    edits = Edits([("/beds/2/litres", 6.0)], message_texts={-1: "Skip bed 3."}, new_messages=["Go"])
    written, _ = fork(greenhouse, store / "retry 1.json", at=13, edits=edits)
    assert (store / "retry 1.json").read_text() == stored(written)
    assert (written["id"], written["_version"], written["patches"]) == ("retry 1", 0, [])
    assert written["resource_id"] == "allotment-14" and "parent_thread_id" not in written
    assert canonical(written["state"]["beds"]["2"]) == canonical({"litres": 6.0, "moisture": 0.12})
    *same, edited, added = written["messages"]
    original = [each.native for each in greenhouse.at(13).messages]
    assert (same, edited) == (original[:-1], original[-1] | {"content": "Skip bed 3."})
    assert added["content"] == "Go" and added["id"]
    assert type(written["metadata"]["created_at"]) is int
    forked = unspool.open(store).timeline("retry 1")
    assert forked.origin.brief() == {"thread": "greenhouse", "step": 13, "kind": "fork"}
    assert (forked.at(1).trust, forked.at("end").trust) == ("partial", "exact")


def test_a_fork_from_another_format_says_what_it_drops(tmp_path):
    lines = [
        header(state={"n": 2**70}, model="m"),
        say("user", "go", id="same"),
        call("c", "look", at=1) | {"id": "same", "thinking": "hmm"},
        say("tool", "no", tool_call_id="c", is_error=True),
        say("custom", "aside", name="memo"),
    ]
    source = unspool.open(write_lines(tmp_path / "run.jsonl", lines)).timeline()
    written, warnings = fork(source, tmp_path / "f.json")
    assert len({each.pop("id") for each in written["messages"]}) == 3
    calls = [{"id": "c", "name": "look", "arguments": {"at": 1}}]
    assert written["messages"] == [
        message("user", "go"),
        message("assistant", "", tool_calls=calls),
        message("tool", "no", tool_call_id="c"),
    ]
    for word in ("custom", "thinking", "failed", "model", "/state/n"):
        assert any(word in each for each in warnings), word


def test_a_side_chat_holds_its_history_as_internal_messages(greenhouse, tmp_path):
    edits = Edits(new_messages=["Why?"])
    written, _ = fork(greenhouse, tmp_path / "side.json", at=2, side_chat=True, edits=edits)
    assert [each.get("visibility") for each in written["messages"]] == ["internal"] * 2 + [None]
    side = unspool.open(tmp_path / "side.json").timeline()
    assert (side.origin.kind, len(side.context), side.last_step) == ("sideChat", 2, 1)
    log = unspool.open(tmp_path / "side.json")
    plan_restore(log, log.timeline(), 0, Edits()).commit()
    assert json.loads((tmp_path / "side.json").read_bytes())["messages"] == written["messages"][:2]


@pytest.mark.parametrize(
    ("name", "keys", "rule"),
    [
        ("f.txt", {}, "must end in .json"),
        ("a..b.json", {}, "must not be blank"),
        (" .json", {}, "must not be blank"),
        ("a\\b.json", {}, "must not be blank"),
        ("a\x07.json", {}, "control characters"),
        ("f.json", {"id": "other"}, "must equal its file's name"),
        ("", {"id": "../up"}, "must not be blank or contain"),
        ("", {"id": "a/b"}, "must not be blank or contain"),
    ],
)
def test_an_id_that_tirea_would_not_take(greenhouse, store, name, keys, rule):
    with pytest.raises(Refusal, match=rule):
        fork(greenhouse, store / name, **keys)


def nested(levels):
    return json.loads("[" * levels + "]" * levels)


@pytest.mark.parametrize(
    ("state", "rule"),
    [
        ([], "must be an object"),
        ({"x": float("inf")}, "NaN or Infinity, as at /state/x"),
        ({"x": {"\ud83d": 1}}, "lone surrogate"),
        ({"x": 10**400}, "beyond the range"),
        ({"x": nested(126)}, "deeper than 127"),
    ],
)
def test_a_state_that_tirea_could_not_load(tmp_path, state, rule):
    with pytest.raises(Refusal, match=rule):
        fork(opened(tmp_path, thread(state=state)), tmp_path / "f.json")
    assert not (tmp_path / "f.json").exists()


def test_the_deepest_state_that_tirea_loads(tmp_path):
    state = {"x": nested(125)}
    assert fork(opened(tmp_path, thread(state=state)), tmp_path / "f.json")[0]["state"] == state


def test_a_restore_raises_the_version_and_keeps_the_threads_identity(store):
    path = store / "sub-agent-rain.json"
    before = json.loads(path.read_bytes())
    assert run_cli("restore", path, "--at", 1, "--set", "/cloud=1", "--yes").returncode == 0
    after = json.loads(path.read_bytes())
    assert (after["_version"], after["patches"], after["state"]["cloud"]) == (4, [], 1)
    assert (after["id"], after["parent_thread_id"]) == ("sub-agent-rain", "greenhouse")
    assert after["messages"] == before["messages"][:1]
    assert after["metadata"]["created_at"] == before["metadata"]["created_at"]


def test_a_restore_into_a_run_does_not_inherit_that_runs_ending(store):
    record = store / "_runs" / "noon.json"
    record.write_text(record.read_text().replace('"running"', '"done"'))
    log = unspool.open(store / "greenhouse.json")
    assert log.timeline().at("end").run.status == "Completed"
    plan_restore(log, log.timeline(), 3, Edits()).commit()
    assert unspool.open(store / "greenhouse.json").timeline().at("end").run.status == "CallingModel"


def test_a_follower_sees_a_restore_as_a_step_back(store, follow):
    following = follow(store / "greenhouse.json")
    timeline = following.log.timeline()
    plan_restore(following.log, timeline, 12, Edits()).commit()
    following.until(lambda: timeline.last_step == 20)
    then, now = timeline.at(12), timeline.at(20)
    assert (now.state, now.messages, now.run.status) == (then.state, then.messages, then.run.status)
    assert (timeline.step(20).kind, timeline.history.index.rewinds) == ("restore", [(20, 12)])


def test_an_embedded_child_is_not_restored_in_place(store):
    log = unspool.open(store / "bakery.json")
    with pytest.raises(Refusal, match="the file of thread 'bakery'"):
        plan_restore(log, log.timeline("agent-run-7"), 1, Edits())


def test_a_damaged_file_is_not_restored_in_place(tmp_path):
    path = save(tmp_path, thread([message("user", "hi")]))
    path.write_text(path.read_text()[:-12])
    log = unspool.open(path)
    with pytest.raises(Refusal, match="not one whole thread"):
        plan_restore(log, log.timeline(), 1, Edits())


def test_a_restore_leaves_out_metadata_that_tirea_would_refuse(tmp_path):
    path = save(tmp_path, thread(patches=[write("n")], metadata={"version": "two", "team": "a"}))
    log = unspool.open(path)
    assert run_cli("restore", path, "--at", "0", "--yes").returncode == 0
    assert json.loads(path.read_text())["metadata"].keys() == {"team", "updated_at", "unspool"}
    assert (len(log.problems), unspool.open(path).problems) == (1, [])


@pytest.mark.parametrize(("name", "is_named"), [("t.json", False), ("copy.json", True)])
def test_a_restore_of_a_copy_says_what_the_file_must_be_called(tmp_path, name, is_named):
    path = save(tmp_path, thread(patches=[write("n")]), name)
    outcome = run_cli("restore", path, "--at", "0", "--yes")
    assert ("in the store as t.json" in outcome.stdout + outcome.stderr) == is_named
