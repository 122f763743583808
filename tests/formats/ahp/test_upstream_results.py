"""The results that upstream's own reducers give."""

import json
from datetime import UTC, datetime

import pytest

import unspool
from formats.ahp.script import Script
from support import FIXTURES, ROOT, canonical
from unspool.formats.ahp.messages import turn_messages

SAMPLES = ["fork-and-side-chat", "reconnects", "legacy-0.3-local"]
TEN_MS_BEFORE_THE_CASES_CLOCK = datetime(1970, 1, 1, 0, 0, 9, 989000, tzinfo=UTC)


def load(path):
    return json.loads(path.read_text(encoding="utf-8"))


def drop_nulls(value):
    if isinstance(value, dict):
        return {key: drop_nulls(item) for key, item in value.items() if item is not None}
    return [drop_nulls(item) for item in value] if isinstance(value, list) else value


def assert_messages_are_those_of_the_state(timeline):
    for step in range(timeline.last_step + 1):
        frame = timeline.at(step)
        turns = [*frame.state.get("turns", []), frame.state.get("activeTurn")]
        assert frame.messages == [each for turn in turns for each in turn_messages(turn)[0]], step


@pytest.mark.parametrize("version", ["0.8.0", None])
@pytest.mark.parametrize("prepare", [drop_nulls, lambda value: value], ids=["absent", "null"])
def test_every_reducer_case(upstream, tmp_path, version, prepare):
    cases = load(upstream / "ahp" / "reducer-cases.json")
    assert len(cases) == 198
    for case in cases:
        script = Script()
        if version:
            script.initialize(version)
        script.subscribe("case:/", prepare(case["initial"]))
        for action in prepare(case["actions"]):
            script.now = TEN_MS_BEFORE_THE_CASES_CLOCK
            script.send({**script.envelope("case:/", ""), "action": action})
        with script.open(tmp_path) as log:
            frame = log.timeline("case:/").at()
            trust = "partial" if "unknown" in [s.kind for s in frame.timeline.steps()] else "exact"
            assert (frame.trust, log.problems) == (trust, []), case["name"]
            got, expected = drop_nulls(frame.state), drop_nulls(case["expected"])
            assert canonical(got) == canonical(expected), case["name"]
            assert_messages_are_those_of_the_state(frame.timeline)
            assert all(step.summary for step in frame.timeline.steps())


def is_whole(frame):
    """Upstream's reducers pass over an action that they do not know."""
    return frame.trust == "exact" or "not known" in frame.reason


@pytest.mark.parametrize("name", SAMPLES)
def test_final_states_and_checkpoints(upstream, name):
    samples = upstream / "ahp" / "samples"
    log = unspool.open(samples / f"{name}.jsonl")
    expected = {"end": load(samples / f"{name}.expected.json")}
    for checkpoint in load(samples / f"{name}.checkpoints.json"):
        expected[f"line:{checkpoint['afterLine']}"] = checkpoint["state"]
    assert len(expected) > 1 and log.problems == []
    for at, states in expected.items():
        frames = {uri: timeline.at(at) for uri, timeline in log.timelines.items()}
        exact = {uri: frame.state for uri, frame in frames.items() if is_whole(frame)}
        assert canonical(exact) == canonical(states), at
    for timeline in log.timelines.values():
        assert_messages_are_those_of_the_state(timeline)


def test_the_sample_folder_holds_three_logs_and_nothing_else(upstream):
    threads = unspool.open(upstream / "ahp" / "samples").timelines.values()
    assert {(each.format, each.file.rpartition("/")[2]) for each in threads} == {
        ("ahp", f"{name}.jsonl") for name in SAMPLES
    }


@pytest.mark.parametrize(
    "path", [FIXTURES / "ahp", ROOT / "fixtures" / "unspool_demos" / "runs" / "ahp.jsonl"]
)
def test_the_conversation_keeps_in_step_in_our_own_logs(path):
    log = unspool.open(path)
    assert log.problems == []
    for timeline in log.timelines.values():
        assert_messages_are_those_of_the_state(timeline)
