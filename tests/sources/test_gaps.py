"""Records that are hidden behind text, compressed, or lost to a rotation."""

import bz2
import gzip
import json
import lzma
from importlib import import_module
from importlib.util import find_spec

import pytest

import unspool
from support import FIXTURES, append_lines, as_lines, header, put, run_cli, say, write_lines

zstd = import_module("compression.zstd" if find_spec("compression") else "backports.zstd")
PACKERS = {"gz": gzip, "zst": zstd, "xz": lzma, "bz2": bz2}


def opened(tmp_path, text, name="run.log"):
    (tmp_path / name).write_bytes(text.encode())
    log = unspool.open(tmp_path / name)
    return log.timeline().at("end"), log.problems


@pytest.mark.parametrize("prefix", ["Calling...", "INFO:root:", "[09:00] ", "\x1b[32m", "a-1  | "])
def test_a_record_behind_text_is_read(tmp_path, prefix):
    patch = json.dumps([{"op": "add", "path": "/m", "value": 1}])
    end, problems = opened(tmp_path, f'{{"n":1}}\n{prefix}{{"n":2}}\x1b[0m\n{prefix}{patch}\n')
    assert (end.state, end.trust, problems) == ({"n": 2, "m": 1}, "exact", [])


@pytest.mark.parametrize(
    "file",
    [
        "unspool/trip.jsonl",
        "behest/greenhouse.jsonl",
        "ahp/ahp-garden.jsonl",
        "ag-ui/bakery.jsonl",
        "claude-code/5b1e7c52-90aa-4d3b-8c11-2f6e0d4a7b93.jsonl",
        "codex/rollout-2026-03-02T09-00-00-0c0de000-0000-7000-8000-00000000000a.jsonl",
    ],
)
def test_a_container_s_name_before_every_line_changes_nothing(tmp_path, file):
    def ends(prefix):
        (folder := tmp_path / str(len(prefix))).mkdir()
        lines = (FIXTURES / file).read_text().splitlines(keepends=True)
        (path := folder / file.partition("/")[2]).write_text(prefix + prefix.join(lines))
        threads = unspool.open(path).timelines.values()
        return [(t.id, t.last_step, t.at("end").state, t.at("end").messages) for t in threads]

    assert ends("agent-1  | ") == ends("")


def test_an_object_among_text_is_a_note_and_one_that_may_be_the_state_a_warning(tmp_path):
    end, problems = opened(tmp_path, '{"n":1,"m":1}\nsent {"a": 1}\n')
    assert (end.state, end.trust, problems) == ({"n": 1, "m": 1}, "exact", [])
    end, [problem] = opened(tmp_path, '{"n":1,"m":1}\nnow {"n": 2}\n')
    assert (end.state["n"], end.trust, problem.line, problem.severity) == (
        *(1, "uncertain"),
        *(2, "warning"),
    )


def test_events_may_end_their_lines_with_a_carriage_return(tmp_path):
    events = [
        {"type": "RUN_STARTED", "threadId": "t", "runId": "r"},
        {"type": "STATE_SNAPSHOT", "snapshot": {"beds": 3}},
    ]
    end, problems = opened(tmp_path, "".join(f"data: {json.dumps(each)}\r\r" for each in events))
    assert (end.state, problems) == ({"beds": 3}, [])


def test_a_count_may_be_a_float_and_a_bad_one_costs_no_message(tmp_path):
    replies = [say("assistant", "hi", usage={"input_tokens": n}) for n in (12.0, "many")]
    end, [problem] = opened(tmp_path, as_lines([header(), *replies]))
    assert (len(end.messages), end.run.total_tokens, problem.line) == (2, 12, 3)


@pytest.mark.parametrize("ending", PACKERS)
def test_a_compressed_log_opens_in_a_folder_and_a_cut_one_says_so(tmp_path, ending):
    members = [as_lines([{"n": n} for n in range(start, start + 9000)]) for start in (0, 9000)]
    data = b"".join(PACKERS[ending].compress(each.encode()) for each in members)
    (path := tmp_path / f"run.jsonl.{ending}").write_bytes(data)
    assert unspool.open(tmp_path).timeline("run").at("end").state == {"n": 17_999}
    path.write_bytes(data[:-9])
    assert any("data ends early" in each.message for each in unspool.open(path).problems)


@pytest.mark.parametrize("ending", ["gz", "zst"])
def test_an_archive_of_blank_lines_is_refused_before_any_is_parsed(tmp_path, ending):
    with PACKERS[ending].open(path := tmp_path / f"run.jsonl.{ending}", "wb") as file:
        file.write(as_lines([header()]).encode())
        for _ in range(140):
            file.write(b"\n" * 2**20)
    result = run_cli("threads", path)
    assert (result.returncode, result.stdout) == (2, "")
    assert "500 times its size" in result.stderr


def trusts(timeline):
    return [timeline.at(step).trust for step in range(timeline.last_step + 1)]


def test_a_late_write_to_a_rotated_file_casts_doubt_from_the_rotation_on(tmp_path, follow):
    path = write_lines(tmp_path / "run.jsonl", [header(), put("/a", 1)])
    following = follow(path)
    timeline, old = following.log.timeline(), path.rename(tmp_path / "run.jsonl.1")
    write_lines(path, [put("/c", 3), {"type": "snapshot", "state": {}}, put("/d", 4)])
    following.until(lambda: timeline.last_step == 5)
    append_lines(old, [put("/b", 2)])
    append_lines(path, [put("/e", 5)])
    following.until(lambda: timeline.last_step == 6 and following.log.problems)
    assert trusts(timeline) == [*["exact"] * 3, "uncertain", "exact", "uncertain", "uncertain"]


def test_a_file_that_came_and_went_between_two_looks_casts_doubt(tmp_path, follow):
    path = write_lines(tmp_path / "run.jsonl", [header(), put("/a", 1)])
    following = follow(path)
    path.rename(tmp_path / "run.jsonl.2")
    write_lines(path, [put("/b", 2)]).rename(tmp_path / "run.jsonl.1")
    write_lines(path, [put("/c", 3)])
    timeline = following.log.timeline()
    following.until(lambda: timeline.last_step == 3)
    assert trusts(timeline) == ["exact", "exact", "exact", "uncertain"]
    assert "run.jsonl.1" in timeline.at("end").reason


@pytest.mark.parametrize(
    ("record", "trust"),
    [
        ({"type": "telemetry", "note": "radishes"}, "exact"),
        ({"type": "merge", "state": {"a": "radishes"}}, "partial"),
        ({"type": "rollback", "why": "radishes"}, "partial"),
    ],
)
def test_an_unknown_record_is_searched_and_casts_doubt_if_it_may_change_things(
    tmp_path, record, trust
):
    end, _ = opened(tmp_path, as_lines([header(), record]))
    assert end.trust == trust
    assert run_cli("log", tmp_path / "run.log", "--where", "radishes").returncode == 0
