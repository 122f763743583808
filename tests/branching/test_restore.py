import gzip
import json
import resource
import shutil
import signal
import stat
import subprocess
import sys

import pytest

import unspool
from support import FIXTURES, UNSPOOL, append_lines, header, json_rows, put, run_cli, write_lines
from terminal import Terminal
from unspool.branching.edits import Edits
from unspool.branching.restore import plan_restore


@pytest.fixture
def trip(tmp_path):
    path = shutil.copy(FIXTURES / "unspool" / "trip.jsonl", tmp_path / "trip.jsonl")
    path.chmod(0o640)
    return path


def test_a_restore_appends_a_step_keeps_the_mode_and_can_be_undone(trip):
    before = trip.read_bytes()
    result = run_cli("restore", trip, "--at", "4", "--set", "/budget=1", "--yes", "--json")
    [done] = json_rows(result)
    timeline = unspool.open(trip).timeline()
    assert "~ /budget 540 → 1" in result.stderr and "not rolled back" in result.stderr
    assert (timeline.step("end").kind, timeline.at("end").state) == (
        "restore",
        {"budget": 1, "stays": []},
    )
    assert timeline.at("end").messages == timeline.at(4).messages
    assert trip.read_bytes().startswith(before) and stat.S_IMODE(trip.stat().st_mode) == 0o640
    backup = type(trip)(done["backup"])
    assert (backup.read_bytes(), stat.S_IMODE(backup.stat().st_mode)) == (before, 0o600)
    assert run_cli("restore", trip, "--undo", "--yes", "--dry-run").returncode == 0
    assert trip.read_bytes() != before
    assert run_cli("restore", trip, "--undo", "--yes").returncode == 0
    assert trip.read_bytes() == before


def test_a_restore_takes_back_settings_that_came_later(tmp_path):
    path = write_lines(
        tmp_path / "t.jsonl", [header(), put("/a", 1), {"type": "event", "model": "bad"}]
    )
    run_cli("restore", path, "--at", "1", "--yes")
    assert unspool.open(path).timeline().at("end").run.model is None


def test_undo_refuses_to_lose_what_was_written_since(trip):
    run_cli("restore", trip, "--at", "4", "--yes")
    append_lines(trip, [put("/later", 1)])
    result = run_cli("restore", trip, "--undo", "--yes")
    assert (result.returncode, "has changed since the restore" in result.stderr) == (2, True)


def test_undo_takes_back_the_named_thread_s_restores_one_by_one(tmp_path):
    a, b = (write_lines(tmp_path / f"{n}.jsonl", [header(n), put("/n", 1)]) for n in "ab")
    versions = []
    for thread, step in (("a", 0), ("a", 1), ("b", 0)):
        versions.append(a.read_bytes())
        assert (
            run_cli("restore", tmp_path, "--thread", thread, "--at", step, "--yes").returncode == 0
        )
    restored_b, undo = b.read_bytes(), ("restore", tmp_path, "--undo", "--yes")
    for unclear in ((), ("--thread", "c"), ("--thread", "a", "--at", 0)):
        assert run_cli(*undo, *unclear).returncode == 2
    for earlier in (versions[1], versions[0]):
        assert (run_cli(*undo, "--thread", "a").returncode, a.read_bytes()) == (0, earlier)
    assert "no restore to undo" in run_cli(*undo, "--thread", "a").stderr
    assert (a.read_bytes(), b.read_bytes()) == (versions[0], restored_b)


def test_undo_does_not_take_another_thread_s_restore_in_the_same_file(tmp_path):
    path = write_lines(tmp_path / "t.jsonl", [header("a"), put("/n", 1), header("b"), put("/n", 2)])
    run_cli("restore", path, "--thread", "b", "--at", 0, "--yes")
    restored = path.read_bytes()
    assert run_cli("restore", path, "--thread", "a", "--undo", "--yes").returncode == 2
    assert path.read_bytes() == restored


def test_without_a_terminal_it_needs_yes(trip):
    before, result = trip.read_bytes(), run_cli("restore", trip, "--at", "4", input="y\n")
    assert (result.returncode, "--yes" in result.stderr, trip.read_bytes()) == (2, True, before)


@pytest.mark.parametrize(("answer", "status", "steps"), [("y", 0, 15), ("n", 2, 14)])
def test_on_a_terminal_it_asks(trip, answer, status, steps):
    with Terminal([*UNSPOOL, "restore", trip, "--at", "4"]) as terminal:
        terminal.expect(r"\[y/N\]")
        terminal.send(f"{answer}\n")
        assert (terminal.wait(), unspool.open(trip).timeline().last_step) == (status, steps)


def test_it_is_refused_if_the_source_changed_after_it_was_read(trip):
    log = unspool.open(trip)
    plan = plan_restore(log, log.timeline(), 4, Edits())
    append_lines(trip, [put("/later", 1)])
    changed = trip.read_bytes()
    with pytest.raises(unspool.UnspoolError, match="changed after it was read"):
        plan.commit()
    assert trip.read_bytes() == changed


def test_it_is_refused_while_something_is_writing_the_file(tmp_path):
    with unspool.Recorder(path := tmp_path / "run.jsonl", state={}) as rec:
        rec.state({"a": 1})
        assert "a recorder is writing it" in run_cli("restore", path, "--at", "0", "--yes").stderr
    if sys.platform == "linux":
        with path.open("a"):
            assert "open for writing" in run_cli("restore", path, "--at", "0", "--yes").stderr
    assert run_cli("restore", path, "--at", "0", "--yes").returncode == 0


@pytest.mark.parametrize(
    "content",
    [gzip.compress(json.dumps(header()).encode()), json.dumps([header()]).encode(), b'{"i": 1}\n'],
    ids=["gzip", "array", "jsonl"],
)
def test_what_cannot_be_restored_is_left_alone_and_offered_a_fork(tmp_path, content):
    (tmp_path / "log").write_bytes(content)
    result = run_cli("restore", tmp_path / "log", "--at", "0", "--yes")
    assert (result.returncode, "fork" in result.stderr) == (2, True)
    assert (tmp_path / "log").read_bytes() == content


# Runs the real command, and kills it just before its Nth call that touches a file.
KILLED_AT_CALL = """
import os, signal, sys
from unspool_tui.cli import run
import unspool.branching.restore as restore

left, commit = [int(sys.argv[1])], restore.RestorePlan.commit
touching = {"open", "write", "flush", "fsync", "link", "fchmod", "unlink"}
def count(frame, event, function):
    if event == "c_call" and (function.__name__ in touching or function is os.replace):
        left[0] -= 1
        if not left[0]:
            os.kill(os.getpid(), signal.SIGKILL)
def watched(self):
    sys.setprofile(count)
    return commit(self)
restore.RestorePlan.commit = watched
sys.exit(run(sys.argv[2:]))
"""


@pytest.fixture(params=["unspool", "tirea"])
def restorable(request, tmp_path):
    path = tmp_path / "t.json"
    if request.param == "unspool":
        return write_lines(path, [header(state={"pad": "x" * 9000}), put("/n", 1), put("/n", 2)])
    patches = [{"patch": {"ops": [{"op": "set", "path": ["n"], "value": n}]}} for n in (1, 2)]
    path.write_text(
        json.dumps({"id": "t", "messages": [], "state": {"pad": "x" * 9000}, "patches": patches})
    )
    return path


def outcome(path, before):
    log = unspool.open(path.parent)
    assert (log.problems, len(log.timelines)) == ([], 1)
    value = log.timeline().at("end").value("/n")
    assert (value == 2) == (path.read_bytes() == before)
    path.write_bytes(before)
    return {2: "old", 1: "new"}[value]


@pytest.mark.thorough
def test_a_kill_at_any_moment_leaves_the_old_content_or_the_new(restorable):
    before, outcomes = restorable.read_bytes(), []
    for call in range(1, 200, 2):
        command = [sys.executable, "-c", KILLED_AT_CALL, str(call), "restore", restorable]
        status = subprocess.run([*command, "--at", "1", "--yes"], capture_output=True).returncode
        outcomes.append((status, outcome(restorable, before)))
        if status == 0:
            break
    assert set(outcomes) == {(-signal.SIGKILL, "old"), (-signal.SIGKILL, "new"), (0, "new")}


def test_a_full_disk_at_any_size_leaves_the_old_content_or_the_new(restorable, monkeypatch):
    # Under the limit Python would cut its own compiled files short, and later imports would fail.
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    before, outcomes = restorable.read_bytes(), set()
    for room in (0, 100, len(before) - 1, len(before), len(before) + 50, 10**6):
        result = run_cli(
            *("restore", restorable, "--at", "1", "--yes"),
            preexec_fn=lambda room=room: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        )
        assert "Traceback" not in result.stderr
        outcomes.add((result.returncode, outcome(restorable, before)))
    assert outcomes == {(2, "old"), (0, "new")}
    assert [path.name for path in restorable.parent.iterdir()] == ["t.json"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of other writers")
def test_a_writer_that_comes_during_the_read_back_is_not_cut_off(trip):
    log = unspool.open(trip)
    work = plan_restore(log, log.timeline(), 4, Edits()).commit_in_slices()
    next(work)
    with trip.open("a") as late:
        with pytest.raises(unspool.UnspoolError, match="open for writing"):
            list(work)
        late.write(json.dumps(put("/late", 1, thread="trip")) + "\n")
    assert unspool.open(trip).timeline().at("end").value("/late") == 1


def test_a_terminated_restore_leaves_no_copy_behind(trip, tmp_path, monkeypatch):
    stopping = (
        "import os, signal, unspool.branching.preview as back, unspool_tui.__main__ as cli\n"
        "back._end_of = lambda *_: os.kill(os.getpid(), signal.SIGTERM)\n"
        "cli.main()"
    )
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    before, arguments = trip.read_bytes(), ["restore", trip, "--at", "4", "--yes"]
    status = subprocess.run([sys.executable, "-c", stopping, *arguments]).returncode
    assert (status, list(scratch.iterdir()), trip.read_bytes()) == (143, [], before)
