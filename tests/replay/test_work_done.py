"""The design's speed, guarded by counting work and not by timing it."""

import gc
import random

import pytest

import unspool
from indexing import pack_small_keyframes
from support import header, put, say, write_lines
from unspool.analysis.blame import changes_of
from unspool.analysis.compare import Comparison
from unspool.analysis.query import parse_query
from unspool.analysis.search import Search
from unspool.branching.edits import Edits
from unspool.branching.fork import ForkRequest, plan_fork
from unspool.replay import history
from unspool.replay.keyframes import PackedKeyframe

STEPS = 20_000


@pytest.fixture(scope="module")
def long_log(tmp_path_factory):
    def line(step):
        if step == 15_000:
            return say("user", "a needle")
        return put("/list/-", {"n": step}) if step % 2 else put(f"/k{step % 200}", step)

    lines = [header(state={"list": []}), *map(line, range(1, STEPS + 1))]
    return write_lines(tmp_path_factory.mktemp("long") / "long.jsonl", lines)


@pytest.fixture
def timeline(long_log):
    return unspool.open(long_log).timeline()


def replayed_by(timeline, work):
    before = timeline.history.replayed_records
    work()
    return timeline.history.replayed_records - before


def test_a_jump_replays_at_most_one_keyframe_interval(timeline):
    for step in random.Random(1).sample(range(STEPS), 30):
        assert replayed_by(timeline, lambda step=step: timeline.at(step)) <= 1000


def test_stepping_back_replays_a_few_records_a_step(timeline):
    back = range(17_990, 15_990, -1)
    assert replayed_by(timeline, lambda: [timeline.at(step) for step in back]) < 8 * len(back)


def test_keyframes_share_a_growing_list(timeline):
    lists = {id(keyframe.state.value["list"]) for keyframe in timeline.history._keyframes[3:]}
    assert len(timeline.history._keyframes) > 15
    assert len(lists) == 1


def test_blame_replays_only_the_affected_path(timeline):
    changes = []
    assert replayed_by(timeline, lambda: changes.extend(changes_of(timeline.history, ["k4"]))) < 10
    assert [change.after for change in changes] == list(range(4, STEPS, 200))


def test_a_text_search_parses_only_lines_that_hold_the_word(timeline, monkeypatch):
    parsed, record = [], timeline.history.store.record
    monkeypatch.setattr(timeline.history.store, "record", lambda h: parsed.append(h) or record(h))
    assert Search(timeline.history, parse_query("needle")).run() == [15_000]
    assert len(parsed) == 1


def test_changes_to_a_growing_list_are_found_without_a_replay(timeline):
    search = Search(timeline.history, parse_query("changed:/list"))
    assert replayed_by(timeline, search.run) == 0
    assert len(search.hits) == STEPS // 2


@pytest.mark.parametrize("enabled", [True, False])
def test_the_library_leaves_the_collector_as_it_found_it(long_log, enabled):
    before = (gc.get_threshold(), gc.get_freeze_count())
    gc.enable() if enabled else gc.disable()
    try:
        unspool.open(long_log).timeline().at("end")
        assert (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()) == (enabled, *before)
    finally:
        gc.enable()


@pytest.mark.parametrize("routing", [{}, {"thread": "t"}])
def test_a_fork_is_written_and_compared_without_replaying_what_it_shares(tmp_path, routing):
    lines = [header("t"), *(put("/n", step) | routing for step in range(STEPS))]
    origin = unspool.open(write_lines(tmp_path / "t.jsonl", lines)).timeline()
    request = ForkRequest(STEPS - 100, edits=Edits(sets=[("/n", "fixed")]))
    fork = unspool.open(plan_fork(origin, request).save()).timeline()
    assert Comparison(origin, fork).run().diverged_at() == (STEPS - 99, STEPS - 99)
    assert origin.history.replayed_records + fork.history.replayed_records < 5000


def test_no_seek_parses_a_long_message_again(tmp_path):
    lines = [header(), *(put("/n", n) for n in range(5)), say("user", "x" * 300_000), put("/n", 9)]
    timeline = unspool.open(write_lines(tmp_path / "log.jsonl", lines)).timeline()
    assert (len(timeline.at(6).messages), timeline.at(7).state) == (1, {"n": 9})
    assert timeline.history.replayed_records == 1


def test_a_jump_beside_a_long_list_keeps_no_unpacked_keyframe(tmp_path, monkeypatch):
    pack_small_keyframes(monkeypatch, 50)
    monkeypatch.setattr(history, "_LONG_ARRAY", 512)
    cells = {f"k{number}": {"v": 0} for number in range(100)}
    steps = (put(f"/cells/k{n % 100}/v", n) if n % 2 else put("/list/-", n) for n in range(3000))
    lines = [header(state={"cells": cells, "list": []}), *steps]
    timeline = unspool.open(write_lines(tmp_path / "log.jsonl", lines)).timeline()
    kept = timeline.history.save()
    packed = zip(kept.keyframe_steps, kept.keyframes, strict=True)
    at = max(step for step, each in packed if step < 2900 and isinstance(each, PackedKeyframe))
    keyframe = timeline.history.nearest_snapshot(at)[1]
    assert len(timeline.at(at + 20).value("/list")) == (at + 21) // 2
    # The cells that the jump has copied would otherwise be held twice, and set off collections.
    assert timeline.history.nearest_snapshot(at)[1] is not keyframe
