"""The quick way through plain patches, and packed keyframes, against a step-by-step fold."""

import copy
import random

import jsonpatch
import pytest

import unspool
from histories import paths_in, pointer, random_history, random_op, random_value, value_at
from indexing import everything_in, pack_small_keyframes
from support import canonical, header, patch, put, say, write_lines
from unspool.replay.doc import Snapshot
from unspool.replay.history import History

MALFORMED = [
    None,
    [],
    {"op": "replace", "path": "/a"},
    {"op": "add", "path": "/b/c/-"},
    {"op": "add", "path": 5, "value": 1},
    {"op": "add", "path": ["a"], "value": 1},
    {"op": "add", "path": "no slash", "value": 1},
    {"op": "add", "path": "/~2", "value": 1},
    {"op": ["add"], "path": "/a", "value": 1},
    {"path": "/a", "value": 1},
    {"op": "replace", "path": "/b/c/-", "value": 1},
    {"op": "replace", "path": "/never", "value": 1},
]


def mostly_plain_op(chance, state, oddness):
    if chance.random() < oddness:
        return chance.choice([random_op(chance, state), chance.choice(MALFORMED)])
    path = chance.choice([each for each in paths_in(state) if not {"0", "1", "2"} & set(each[:1])])
    while any(isinstance(value_at(state, path[:at]), list) for at in range(len(path))):
        path = path[:-1]
    value, new = value_at(state, path), random_value(chance)
    if isinstance(value, list | dict) and (not path or chance.random() < 0.9):
        key = "-" if isinstance(value, list) else chance.choice("pq-")
        return {"op": "add", "path": pointer((*path, key)), "value": new}
    return {"op": chance.choice(["add", "replace"]), "path": pointer(path), "value": new}


def mostly_plain_log(path, seed):
    chance, state = random.Random(seed), {"a": 1, "b": {"c": [], "d": {"e": 1}}, "list": [1, 2]}
    lines, oddness = [header(state=state)], [0, 0.02, 0.2][seed // 2 % 3]
    for _ in range(150):
        ops, trial = [], state
        for _ in range(chance.randint(1, 3)):
            ops.append(mostly_plain_op(chance, trial or state, oddness))
            try:
                trial = trial and jsonpatch.apply_patch(trial, copy.deepcopy(ops[-1:]))
            except Exception:
                trial = None
        state = trial or state
        lines.append(patch(*ops))
    return write_lines(path, lines)


def steps_added_singly(monkeypatch):
    added, add = [], History.add
    monkeypatch.setattr(History, "add", lambda it, *step: added.append(step) or add(it, *step))
    return added


@pytest.mark.parametrize("seed", range(18))
def test_the_quick_way_gives_what_the_slow_one_does(tmp_path, monkeypatch, seed):
    asked = (mostly_plain_log(tmp_path / "log.jsonl", seed), ["", "/b", "/list"], ["changed:/b/*"])
    with monkeypatch.context() as slow:
        slow.setattr(History, "add_patches", lambda _, ref, patches, start: start)
        expected = everything_in(*asked)
    if seed % 2:
        pack_small_keyframes(monkeypatch, [2, 3, 5, 9, 20][seed % 5])
    added = steps_added_singly(monkeypatch)
    assert everything_in(*asked) == expected
    assert len(added) < 120


@pytest.mark.parametrize("seed", range(9))
def test_packed_keyframes_give_every_frame(tmp_path, monkeypatch, seed):
    pack_small_keyframes(monkeypatch, [2, 3, 7][seed % 3])
    states, _ = random_history(tmp_path / "log.jsonl", seed)
    timeline = unspool.open(tmp_path / "log.jsonl").timeline()
    assert sum(not isinstance(each, Snapshot) for each in timeline.history._keyframes) > 5
    for step in random.Random(seed).sample(range(len(states)), len(states)):
        assert canonical(timeline.at(step).state) == canonical(states[step]), step


def test_plain_patches_are_not_dispatched_one_by_one(tmp_path, monkeypatch):
    lines = [put("/list/-" if step % 10 else f"/k{step % 7}", step) for step in range(5000)]
    lines[2000] = say("user", "in between")
    path = write_lines(tmp_path / "log.jsonl", [header(state={"list": []}), *lines])
    added = steps_added_singly(monkeypatch)
    assert unspool.open(path).timeline().last_step == 5000
    assert len(added) < 5


def test_the_keyframes_of_a_long_thread_with_a_wide_state_are_packed(tmp_path):
    state = {"cells": {f"k{at}": {"v": 0} for at in range(1000)}}
    lines = (put(f"/cells/k{step % 1000}/v", step) for step in range(60_000))
    history = unspool.open(write_lines(tmp_path / "log.jsonl", [header(state=state), *lines]))
    keyframes = history.timeline().history._keyframes
    assert len(keyframes) > 50
    assert sum(isinstance(each, Snapshot) for each in keyframes) < 40


@pytest.mark.parametrize(
    "odd", [float("nan"), None, 2**64 - 1, 2**64, -(2**63) - 1, 1e16, -0.0, 1.0, "\ud800"]
)
def test_a_packed_keyframe_keeps_odd_values(tmp_path, monkeypatch, odd):
    pack_small_keyframes(monkeypatch, 2)
    lines = [header(state={"odd": odd}), *(put("/n", step) for step in range(12))]
    timeline = unspool.open(write_lines(tmp_path / "log.jsonl", lines)).timeline()
    assert not isinstance(timeline.history._keyframes[-1], Snapshot)
    assert canonical(timeline.at("end").value("/odd")) == canonical(odd)


def test_jumps_keep_few_copies_of_a_long_list(tmp_path):
    lines = [header(state={"list": []}), *(put("/list/-", step) for step in range(30_000))]
    timeline = unspool.open(write_lines(tmp_path / "log.jsonl", lines)).timeline()
    for step in range(12_500, 30_000, 1500):
        assert timeline.at(step).value(f"/list/{step - 1}") == step - 1
    assert len(timeline.history._cache) <= 3
