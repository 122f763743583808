"""Against the results that tirea's own code computed."""

import json

import pytest

import unspool
from formats.tirea.builders import opened, thread, tracked
from support import canonical, replace_by_rename
from unspool import Thread
from unspool.errors import PatchError, PositionError
from unspool.model.tirea import apply_ops
from unspool.values.editor import Editor, Frozen, roll_back


@pytest.fixture
def samples(upstream):
    return upstream / "tirea" / "samples"


@pytest.fixture
def cases(samples):
    found = json.loads((samples / "ops.json").read_bytes())
    assert len(found) == 150
    return found


@pytest.fixture
def replays(samples):
    """Each thread file, with the result of `replay_to` at each of its patches."""
    found = {
        path.with_name(path.name.replace(".expected", "")): json.loads(path.read_bytes())
        for path in samples.glob("*.expected.json")
    }
    assert (len(found), sum(map(len, found.values()))) == (7, 235)
    return found


def outcome(attempt, *arguments, prefix=""):
    try:
        return {"expected": attempt(*arguments)}
    except PatchError as error:
        where = {"message": str(error).removeprefix(prefix), "op_index": error.op_index}
        return {"error": {"kind": error.kind} | ({} if error.kind == "parse" else where)}


def wanted(case):
    return canonical({key: case[key] for key in ("expected", "error") if key in case})


def test_each_op_case_in_the_editor(cases):
    def edit(editor, ops):
        apply_ops(editor, ops)
        return editor.value

    for case in cases:
        before = canonical(case)
        editor = Editor(Frozen(case["doc"]))
        assert canonical(outcome(edit, editor, case["ops"])) == wanted(case), case["name"]
        roll_back(editor.undo)
        assert canonical(editor.value) == canonical(case["doc"]), case["name"]
        assert canonical(case) == before


def test_each_op_case_in_a_thread_value(cases):
    for case in cases:
        value = Thread.with_initial_state("t", case["doc"]).with_patch(case["ops"])
        found = outcome(value.replay_to, 0, prefix="patch 0 does not apply: ")
        assert canonical(found) == wanted(case), case["name"]


def test_each_op_case_on_a_timeline(cases, tmp_path):
    for case in cases:
        timeline = opened(tmp_path, thread([], [tracked(*case["ops"])]) | {"state": case["doc"]})
        state, error = timeline.at("patch:0").state, timeline.step("patch:0").error
        assert canonical(state) == canonical(case.get("expected", case["doc"])), case["name"]
        assert (error is None) == ("expected" in case), case["name"]
        assert case.get("error", {}).get("message", "") in (error or "")


def test_replay_to_of_a_thread_value(replays):
    for path, expected in replays.items():
        value = Thread.from_json(path.read_bytes())
        for index, state in enumerate(expected):
            if "$error" not in state:
                assert canonical(value.replay_to(index)) == canonical(state), (path, index)
                continue
            with pytest.raises(PatchError) as raised:
                value.replay_to(index)
            assert raised.value.kind == state["$error"]["kind"]
            assert str(raised.value).endswith(state["$error"]["message"])
        with pytest.raises(PositionError):
            value.replay_to(len(expected))


def test_patch_positions_of_a_timeline(replays):
    for path, expected in replays.items():
        timeline = unspool.open(path).timeline()
        for index, state in enumerate(expected):
            frame = timeline.at(f"patch:{index}")
            assert frame.trust == ("uncertain" if "$error" in state else "exact"), (path, index)
            if "$error" not in state:
                assert canonical(frame.state) == canonical(state), (path, index)
        with pytest.raises(PositionError):
            timeline.at(f"patch:{len(expected)}")
        stored = json.loads(path.read_bytes())
        assert [each.native for each in timeline.at("end").messages] == stored["messages"]


def test_a_thread_value_gives_back_the_json_it_was_made_from(samples, replays):
    for path in [*replays, *samples.glob("rewrites/*.json")]:
        stored = json.loads(path.read_bytes())
        assert canonical(Thread.from_json(stored).to_json()) == canonical(stored), path


def test_the_store_folder(samples):
    log = unspool.open(samples)
    assert len(log.timelines) == 7 + 11
    assert "trip-collapsed@rewrites/03.json" in log.timelines
    children = {each.title for each in log.timelines.values() if each.parent == "checkout-incident"}
    assert children == {"log-reader", "diff-reviewer"}
    trip = log.timeline("trip-collapsed").at("end").run
    assert (trip.status, trip.total_tokens) == ("Completed", 1646 + 346 + 1604 + 264)
    assert [(each.thread, each.line) for each in log.problems] == [("refund-broken", 173)]


@pytest.mark.parametrize("seen", [range(11), (0, 3, 7, 10), (2, 10), (4, 6, 9), (1, 8)])
def test_following_keeps_every_version_that_it_saw(samples, seen, tmp_path, follow):
    versions = [(samples / "rewrites" / f"{number:02}.json").read_bytes() for number in seen]
    path = tmp_path / "trip-collapsed.json"
    path.write_bytes(versions[0])
    following = follow(path)
    timeline, ends = following.log.timeline(), []
    for data in versions:
        replace_by_rename(path, data)
        metadata = json.loads(data)["metadata"]
        following.until(lambda metadata=metadata: timeline.metadata == metadata)
        ends.append(timeline.last_step)
    for data, end in zip(versions, ends, strict=True):
        frame, value = timeline.at(end), Thread.from_json(data)
        assert (canonical(frame.state), frame.trust) == (canonical(value.rebuild_state()), "exact")
        assert [each.native for each in frame.messages] == json.loads(data)["messages"]
    if len(versions) == 11:
        assert [step.kind for step in timeline.steps()].count("snapshot") == 3
        assert not any(step.inferred for step in timeline.steps())
        assert timeline.at("end").run.total_tokens == 1646 + 346 + 1604 + 264
