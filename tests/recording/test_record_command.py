import json
import resource
import signal
import subprocess

import unspool
from support import UNSPOOL, as_lines, header, patch, put, replace_by_rename, run_cli, wait_until


def tirea_version(version, state, values):
    patches = [{"patch": {"ops": [{"op": "set", "path": ["n"], "value": n}]}} for n in values]
    return json.dumps(
        {"id": "t", "messages": [], "state": state, "patches": patches, "_version": version}
    )


def counts_in(path):
    if not path.exists() or not path.read_bytes().endswith(b"\n"):
        return None
    timeline = unspool.open(path).timeline()
    return [timeline.at(step).state.get("n") for step in range(timeline.last_step + 1)]


def test_history_that_the_runtime_erases_survives(tmp_path):
    out = tmp_path / "kept.jsonl"
    replace_by_rename(tmp_path / "t.json", tirea_version(1, {}, [1]))
    with subprocess.Popen([*UNSPOOL, "record", tmp_path, "--out", out]) as recorder:
        wait_until(lambda: counts_in(out) == [None, 1])
        replace_by_rename(tmp_path / "t.json", tirea_version(2, {}, [1, 2]))
        wait_until(lambda: counts_in(out) == [None, 1, 2])
        replace_by_rename(tmp_path / "t.json", tirea_version(3, {"n": 3}, []))
        recorder.send_signal(signal.SIGTERM)
    assert (recorder.returncode, counts_in(out)) == (0, [None, 1, 2, 3])
    assert list(unspool.open(out).timelines) == ["t"]


def test_a_pipe_is_recorded_to_its_end_with_its_threads_and_its_damage(tmp_path):
    failing = patch({"op": "remove", "path": "/gone"})
    text = as_lines([header("a"), put("/n", 1), failing, header("ab", parent="a")]) + "{torn\n"
    assert run_cli("record", "-", "--out", tmp_path / "all.jsonl", input=text).returncode == 0
    log = unspool.open(tmp_path / "all.jsonl")
    assert [(each.thread, each.step) for each in log.problems] == [("a", 2), ("ab", 1)]
    assert (log.timeline("ab").parent, log.timeline("a").step(2).record["copied"]["record"]) == (
        "a",
        failing,
    )
    run_cli("record", "-", "--thread", "a", "--out", tmp_path / "one.jsonl", input=text)
    assert list(unspool.open(tmp_path / "one.jsonl").timelines) == ["a"]
    assert run_cli("record", "-", "--out", tmp_path / "one.jsonl", input=text).returncode == 2


def test_a_large_folder_is_recorded_with_its_branches_and_what_is_left_out_is_named(tmp_path):
    def line(session, uuid, parent):
        said = {"role": "user", "content": uuid}
        ids = {"uuid": f"{session}{uuid}", "parentUuid": parent and f"{session}{parent}"}
        return {"type": "user", **ids, "sessionId": session, "message": said}

    (folder := tmp_path / "logs").mkdir()
    for name in (f"s{number:02}" for number in range(70)):
        lines = [line(name, "a", None), line(name, "b", "a"), line(name, "c", "a")]
        (folder / f"{name}.jsonl").write_text(as_lines(lines))
    (folder / "later.jsonl").write_text(as_lines([{**header(), "unspool": 2}]))
    result = run_cli("record", folder, "--once", "--out", tmp_path / "kept.jsonl")
    assert "of 140 threads" in result.stdout and "later.jsonl:1" in result.stderr


def test_a_recording_that_could_write_nothing_leaves_no_file(tmp_path):
    def full_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    (source := tmp_path / "t.jsonl").write_text(as_lines([header(), put("/n", 1)]))
    result = run_cli("record", source, "--once", "--out", tmp_path / "out", preexec_fn=full_disk)
    assert (result.returncode, list(tmp_path.iterdir())) == (2, [source])
