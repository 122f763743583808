"""Plain JSON Lines: states, patches and notes."""

import gzip
import json
import random

import pytest

import unspool
from support import FIXTURES, append_lines, as_lines, canonical, json_rows, run_cli, write_lines
from unspool.adapter.testing import FormatContract
from unspool.errors import SourceError


def opened(tmp_path, text, name="run.log"):
    (tmp_path / name).write_bytes(text if type(text) is bytes else text.encode())
    return unspool.open(tmp_path / name)


def kinds_of(log):
    return [step.kind for step in log.timeline().steps()]


def test_states_are_summarised_by_what_changed():
    timeline = unspool.open(FIXTURES / "jsonl" / "kiln.jsonl").timeline("kiln")
    assert [timeline.step(at).summary for at in (3, 5, 8)] == [
        '/shelves/0 = "bowls"',
        "thermocouple 2 is slow to answer",
        '/phase = "cooling", /celsius = 610, remove /alarm',
    ]
    assert timeline.step(3).time == "2026-05-02T06:20:00Z"
    assert timeline.history.index.steps_that_may_write(["door", "open"]) == [2, 4, 9]


def test_patches_start_from_an_empty_object_and_a_state_ends_the_doubt():
    log = unspool.open(FIXTURES / "jsonl" / "seating.ndjson")
    timeline = log.timeline()
    assert timeline.at("patch:1").state == {"tables": {"1": ["Ines"], "2": []}, "waiting": ["Olu"]}
    assert timeline.at(4).state == timeline.at(3).state
    assert [timeline.at(step).trust for step in (3, 4, 5)] == ["exact", "uncertain", "exact"]
    assert [each.line for each in log.problems] == [4]


def test_every_frame_is_the_state_that_was_printed(tmp_path):
    chance = random.Random(3)

    def value(depth):
        shape = chance.randrange(4) if depth else 0
        if shape == 2:
            return [value(depth - 1) for _ in range(chance.choice([0, 1, 2, 2, 12]))]
        if shape == 3:
            return {key: value(depth - 1) for key in chance.sample(["0", "a/b", "~", ""], 2)}
        return chance.choice([1, 1.0, True, None, "1", float("nan"), 10**30])

    states = [{"k": value(3), "grows": list(range(chance.randrange(4)))} for _ in range(400)]
    states += [{str(key): key + shift for key in range(100)} for shift in (0, 1)]
    states += [json.loads('{"a":' * 300 + leaf + "}" * 300) for leaf in ("1", "true")]
    timeline = unspool.open(write_lines(tmp_path / "s.jsonl", states)).timeline()
    for step in chance.sample(range(1, len(states) + 1), len(states)):
        assert canonical(timeline.at(step).state) == canonical(states[step - 1]), step
    assert timeline.step(402).summary.endswith("and many more")


def test_a_repeated_state_is_no_change_even_with_nan(tmp_path):
    log = opened(tmp_path, '{"x":NaN,"y":[-Infinity]}\n{"y":[-Infinity],"x":NaN}\n')
    assert log.timeline().step(2).summary == "(no change)"


def test_frames_share_what_did_not_change(tmp_path):
    states = [{"n": n, "bulk": {"words": ["word"] * 50}} for n in range(3000)]
    history = unspool.open(write_lines(tmp_path / "s.jsonl", states)).timeline().history
    early, late = (history.snapshot_at(step).state.value for step in (1500, 2900))
    assert early["bulk"] is late["bulk"]
    assert history.replayed_records <= 2000
    assert len(set(map(id, history.hints.values()))) == 2


@pytest.mark.parametrize(
    "line", ["ready", "[INFO] up", "{'a': 1}", 'sent {"a": 1}', "42", '"quoted"', "null", "[1, 2]"]
)
def test_text_and_bare_values_are_notes(tmp_path, line):
    log = opened(tmp_path, f'{{"i":1}}\n{line}\n')
    assert (kinds_of(log), log.problems) == (["snapshot", "note"], [])
    end = log.timeline().at("end")
    assert (end.state, end.trust) == ({"i": 1}, "exact")


@pytest.mark.parametrize(
    "line",
    ['{"i":', '[{"op":"add","pa', 'x":2,"b":{"c":3}}', "\0\0\0", "[" * 100_000, '{"i":nope}'],
)
def test_a_broken_record_is_damage(tmp_path, line):
    log = opened(tmp_path, f'{{"i":1}}\n{line}\n{{"i":3}}\n')
    assert [(each.line, each.severity) for each in log.problems] == [(2, "error")]
    assert [log.timeline().at(step).trust for step in (1, 2, 3)] == ["exact", "uncertain", "exact"]


def test_a_record_written_after_a_torn_one_is_saved(tmp_path):
    log = opened(tmp_path, '{"i":1}\n{"i":2,"t":"ca{"i":3}\n{"i":4,"t')
    assert log.timeline().at("end").state == {"i": 3}
    assert [each.line for each in log.problems] == [2, 3]


def test_a_patch_with_a_malformed_op_fails_whole(tmp_path):
    log = opened(tmp_path, '[]\n[7, {"op":"add","path":"/a","value":1}]\n')
    assert (kinds_of(log), log.timeline().at("patch:1").state) == (["patch", "error"], {})


@pytest.mark.parametrize("document", [{"a": {"b": [1, 2]}}, [1, 2, 3]])
def test_one_pretty_printed_document_is_one_record(tmp_path, document):
    timeline = opened(tmp_path, json.dumps(document, indent=2), "settings.json").timeline()
    assert (timeline.last_step, timeline.at("end").state) == (1, document)


@pytest.mark.parametrize("text", ["only words\n", "1\n2\n", "see\n[1]\n"])
def test_a_file_with_no_record_is_refused(tmp_path, text):
    with pytest.raises(SourceError, match=r"run\.log"):
        opened(tmp_path, text)


def test_in_a_folder_only_the_usual_endings_count(tmp_path):
    data = as_lines([{"i": 1}]).encode()
    for name in ("a.jsonl", "b.ndjson", "package.json", "c.log"):
        (tmp_path / name).write_bytes(data)
    (tmp_path / "d.jsonl.gz").write_bytes(gzip.compress(data))
    assert list(unspool.open(tmp_path).timelines) == ["a", "b", "d"]


def test_from_a_pipe():
    done = run_cli("log", "-", "--json", input='starting\n{"i":1}\n{"i":2}\n')
    assert [row["summary"] for row in json_rows(done)] == ["starting", "/i = 1", "/i = 2"]


def test_following_through_a_rotation(tmp_path, follow):
    path = write_lines(tmp_path / "s.jsonl", [{"i": 1}])
    following = follow(path)
    append_lines(path, [{"i": 2}])
    path.rename(tmp_path / "s.jsonl.1")
    write_lines(path, [{"i": 3}])
    following.until(lambda: following.log.timeline().at("end").state == {"i": 3})
    assert kinds_of(following.log) == ["snapshot", "snapshot", "marker", "snapshot"]


class TestResumingAfterAState:
    """A resumed reader must remember that it has seen a state, or the array would become one."""

    format = "jsonl"
    _format = FormatContract._format
    test_resumes = FormatContract.test_a_reader_that_saves_goes_on_from_there

    @pytest.fixture
    def folder(self, tmp_path):
        return write_lines(tmp_path / "log.jsonl", [{"a": 1}, [1, 2], {"a": 2}])
