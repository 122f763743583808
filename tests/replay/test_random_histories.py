import random

import pytest

import unspool
from histories import random_history, small_keyframes
from support import canonical, header, patch, put, write_lines


@pytest.mark.parametrize("seed", range(40))
def test_any_frame_by_any_route_equals_a_plain_replay(tmp_path, monkeypatch, seed):
    small_keyframes(monkeypatch, [1, 3, 7, 1000][seed % 4])
    states, failed = random_history(tmp_path / "log.jsonl", seed)
    timeline = unspool.open(tmp_path / "log.jsonl").timeline()
    assert {step.number for step in timeline.steps() if step.kind == "error"} == failed
    steps = list(range(len(states)))
    for step in [*random.Random(seed).choices(steps, k=80), *steps[::-1], *steps]:
        frame = timeline.at(step)
        assert canonical(frame.state) == canonical(states[step]), step
        frame.state.clear()


def test_a_failed_patch_takes_back_its_append_to_a_list_shared_with_keyframes(
    tmp_path, monkeypatch
):
    small_keyframes(monkeypatch, 2)
    failing = patch(
        {"op": "add", "path": "/list/-", "value": "half"},
        {"op": "replace", "path": "/list/0", "value": "half"},
        {"op": "remove", "path": "/nothing"},
    )
    appends = [put("/list/-", number) for number in range(6)]
    lines = [header(state={"list": []}), *appends, failing, *[put("/n", 1)] * 6]
    timeline = unspool.open(write_lines(tmp_path / "log.jsonl", lines)).timeline()
    assert timeline.at("end").value("/list") == list(range(6))


def test_a_failed_patch_takes_back_an_edit_to_what_it_then_copied(tmp_path):
    failing = patch(
        {"op": "add", "path": "/a/half", "value": 1},
        {"op": "copy", "from": "/a", "path": "/b"},
        {"op": "add", "path": "/a/more", "value": 1},
        {"op": "remove", "path": "/nothing"},
    )
    path = write_lines(tmp_path / "log.jsonl", [header(state={"a": {}}), put("/a/n", 1), failing])
    assert unspool.open(path).timeline().at("end").state == {"a": {"n": 1}}
