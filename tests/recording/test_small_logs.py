"""The Recorder writes little where a state grows, and reads little of a log that it goes on in."""

import json
import random

import jsonpatch
import jsonschema
import pytest

import unspool
from histories import random_value
from indexing import index_small_logs
from support import ROOT, append_lines, canonical, header, json_rows, put, run_cli, write_lines
from unspool import Recorder
from unspool.recording import existing_log


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.jsonl"


def next_state(chance, state):
    text, window = state["a/b"]["text"], list(state["window"])
    text = chance.choice([text + "é\n more", text + "x" * 300, text[:-3], text, "y" + text])
    for _ in range(chance.randrange(4)):
        at = chance.choice([0, 0, 0, 1, len(window) // 2])
        del window[at : at + 1]
    window += [random_value(chance, 1) for _ in range(chance.randrange(5))]
    extra = {"extra": random_value(chance)} if chance.random() < 0.3 else {}
    return {"a/b": {"text": text}, "window": window, "texts": [1, text], **extra}


def record_states(path, seed):
    chance = random.Random(seed)
    states = [{"a/b": {"text": "start " * 50}, "window": list(range(20))}]
    with Recorder(path, state=states[0]) as recorder:
        while len(states) < 60:
            if canonical(state := next_state(chance, states[-1])) != canonical(states[-1]):
                recorder.state(state, source="agent")
                states.append(state)
    return states


@pytest.mark.parametrize("seed", range(20))
def test_small_edits_replay_to_the_recorded_states(path, seed):
    states = record_states(path, seed)
    log = unspool.open(path)
    timeline = log.timeline()
    assert log.problems == [] and "append_text" in path.read_text()
    for step, state in enumerate(states):
        assert canonical(timeline.at(step).state) == canonical(state), step
    assert {(each.kind, each.actor) for each in list(timeline.steps())[:59]} == {("patch", "agent")}
    texts = [each["a/b"]["text"] for each in states]
    changed = [step for step in range(1, 60) if texts[step] != texts[step - 1]]
    assert [each.step for each in unspool.blame(timeline, "/a~1b/text")] == changed


def test_they_are_in_the_schema_and_diff_stays_rfc_6902(path):
    states = record_states(path, 1)
    schema = json.loads((ROOT / "docs" / "log-format.schema.json").read_text())
    lines = list(map(json.loads, path.read_text().splitlines()))
    for line in lines:
        jsonschema.Draft202012Validator(schema).validate(line)
    step = next(at for at, line in enumerate(lines) if line["type"] == "step")
    [ops] = json_rows(run_cli("diff", path, "--from", step - 1, "--to", step, "--json"))
    assert canonical(jsonpatch.apply_patch(states[step - 1], ops)) == canonical(states[step])


def test_growing_text_and_a_sliding_window_cost_only_what_is_new(path):
    state = {"text": "", "window": []}
    with Recorder(path, state=state) as recorder:
        for step in range(600):
            state["text"] += f"word {step} "
            state["window"] = [*state["window"][-199:], {"n": step}]
            recorder.state(state)
    assert path.stat().st_size < 600 * 350
    assert unspool.open(path).timeline().at("end").state == state


def test_such_a_step_is_described_and_found_like_a_patch(path):
    with Recorder(path, state={"notes": "x" * 300}) as recorder:
        recorder.state({"notes": "x" * 300 + " a needle"})
    timeline = unspool.open(path).timeline()
    assert "/notes" in timeline.step(1).summary
    for query in ("needle", "changed:/notes"):
        assert [each.step for each in unspool.search(timeline, query)] == [1]


@pytest.mark.parametrize("cut", [6, 9, 10, 13])
def test_a_secret_that_arrives_in_pieces_stays_masked(path, cut):
    start, secret = "x " * 200, "api_key=hunter2222 and on"
    with Recorder(path, state={"log": start}, mask=["api_key"]) as recorder:
        for text in (secret[:cut], secret, secret + " api_key=hunter2222"):
            recorder.state({"log": start + text})
    assert "2222" not in path.read_text()
    masked = unspool.open(path).timeline().at("end").value("/log")
    assert masked == start + 'api_key="[masked]" and on api_key="[masked]"'


@pytest.mark.parametrize(
    ("thread", "state", "steps"),
    [("new", {"n": 0}, 1), ("t", None, 3002), ("t", {"n": "another"}, 3003)],
)
@pytest.mark.parametrize("routing", [{}, {"thread": "t"}])
def test_a_recorder_does_not_fold_the_log_that_it_opens(
    path, monkeypatch, thread, state, steps, routing
):
    write_lines(path, [header(), *(put("/n", step, **routing) for step in range(3000))])
    folded, parsed, parse = index_small_logs(monkeypatch), [], existing_log._parsed
    monkeypatch.setattr(existing_log, "_parsed", lambda line: parsed.append(line) or parse(line))
    with Recorder(path, thread, state):
        assert (folded, len(parsed) < 10) == ([], True)
    timeline = unspool.open(path).timeline(thread)
    assert (timeline.last_step, timeline.at("end").state) == (steps, state or {"n": 2999})


@pytest.mark.parametrize(
    "ending",
    [
        [put("/n", 1)],
        [put("/n", 1), header("other"), put("/n", 2)],
        [put("/n", 1), put("/no/such", 2), {"type": "snapshot", "state": {"n": 1}}],
        [put("/n", 1), header("other"), put("/n", 2, thread="other")],
    ],
)
def test_a_recorder_with_the_thread_s_own_state_goes_on_in_it(path, ending):
    write_lines(path, [header(), put("/n", 0)])
    append_lines(path, ending)
    Recorder(path, "t", {"n": 1}).close()
    assert "a new run" not in path.read_text()


@pytest.mark.parametrize("thread", ["plain", 'é "quoted"'])
@pytest.mark.parametrize("offset", range(-60, 10, 23))
def test_a_header_is_found_where_two_reads_meet(path, thread, offset):
    write_lines(path, [header()])
    padding = 2**20 + offset - path.stat().st_size - len(json.dumps(put("/n", ""))) - 1
    append_lines(path, [put("/n", "x" * padding), header(thread, {"kept": 1})])
    Recorder(path, thread).close()
    assert unspool.open(path).timeline(thread).at("end").state == {"kept": 1}
