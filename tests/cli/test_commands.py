import os
import shutil
import signal
import subprocess

import jsonpatch
import pytest

from support import (
    FIXTURES,
    UNSPOOL,
    append_lines,
    as_lines,
    header,
    json_rows,
    patch,
    put,
    run_cli,
    write_lines,
)

TRIP = FIXTURES / "unspool" / "trip.jsonl"


def rows(*arguments):
    return json_rows(run_cli(*arguments, "--json"))


def some(row, *keys):
    return tuple(row[key] for key in keys)


def test_threads():
    listed = [
        some(row, "id", "format", "steps", "parent", "origin") for row in rows("threads", TRIP)
    ]
    assert listed == [("trip", "unspool", 14, None, None), ("trains", "unspool", 2, "trip", None)]


def test_log():
    steps = rows("log", TRIP)
    assert [row["step"] for row in steps] == list(range(1, 15))
    assert some(steps[4], "kind", "time", "actor") == (
        "patch",
        "2026-05-04T09:00:02.500Z",
        "hotels",
    )
    assert run_cli("log", TRIP, "--where", "nowhere").returncode == 1
    assert run_cli("log", TRIP, "--where", "/a >").returncode == 2


def test_state():
    assert run_cli("state", TRIP, "/stays/0/hotel", "--at", "patch:0").stdout == '"Ribeira"\n'
    assert rows("state", TRIP, "--thread", "tra") == [{"options": [{"at": "08:39", "eur": 31.9}]}]
    assert [run_cli("state", TRIP, pointer).returncode for pointer in ("/nope", "nope")] == [1, 2]


def test_messages_and_status():
    said = [
        some(row, "role", "content", "tool_calls", "tool_call_id")
        for row in rows("messages", TRIP, "--at", 4)
    ]
    assert said[1:] == [
        ("assistant", "", [{"id": "c1", "name": "hotels", "arguments": {"city": "Porto"}}], None),
        ("tool", "120 a night", [], "c1"),
    ]
    [early], [late] = rows("status", TRIP, "--at", 1), rows("status", TRIP, "--at", 3)
    assert some(early, "status", "total_usage", "prompt_tokens", "cost") == (
        "Unknown",
        None,
        None,
        None,
    )
    assert some(late, "status", "prompt_tokens", "cost") == ("CallingModel", 520, 0.002)
    assert [call["id"] for call in late["open_tool_calls"]] == ["c1"]
    assert (
        "silent for"
        in run_cli("status", "-", input="".join(TRIP.read_text().splitlines(True)[:4])).stdout
    )


def test_diff_is_one_patch_that_applies():
    [ops], [before], [after] = (
        rows("diff", TRIP, "--from", 0, "--to", 10),
        *(rows("state", TRIP, "--at", at) for at in (0, 10)),
    )
    assert jsonpatch.apply_patch(before, ops) == after


def test_blame_leaves_out_a_missing_side():
    sides = [
        {key: row[key] for key in ("step", "before", "after") if key in row}
        for row in rows("blame", TRIP, "/budget")
    ]
    assert sides == [
        {"step": 5, "before": 900, "after": 540},
        {"step": 10, "before": 540},
        {"step": 12, "after": 540},
    ]
    assert run_cli("blame", TRIP, "/never").returncode == 1


def test_compare(tmp_path):
    other = write_lines(tmp_path / "other.jsonl", [header("x", {"options": []}), put("/n", 1)])
    result = run_cli("compare", other, TRIP, "--other-thread", "trains", "--json")
    [row] = json_rows(result)
    assert (result.returncode, row["diverged_at"]) == (1, 1)
    assert {each["path"] for each in row["differences"]} == {"/n", "/options/0"}
    assert some(rows("compare", TRIP, TRIP)[0], "diverged_at", "differences") == (None, [])
    assert run_cli("compare", TRIP, TRIP).returncode == 0


def test_only_damage_or_a_failed_patch_sets_the_status_of_check(tmp_path):
    assert (run_cli("check", TRIP).returncode, rows("check", TRIP)[0]["severity"]) == (0, "finding")
    path = write_lines(
        tmp_path / "t.jsonl", [header(), patch({"op": "remove", "path": "/x"}), put("/a", 1)]
    )
    assert [some(row, "file", "line", "severity") for row in rows("check", path)] == [
        (str(path), 2, "error")
    ]
    assert run_cli("check", path).returncode == 1
    result = run_cli("state", path, "/a")
    assert (result.returncode, result.stdout, "uncertain" in result.stderr) == (0, "1\n", True)


def test_with_several_top_level_threads_it_lists_them_and_stops(tmp_path):
    result = run_cli("state", write_lines(tmp_path / "t.jsonl", [header("one"), header("two")]))
    assert (result.returncode, result.stdout, "one, two" in result.stderr) == (2, "", True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no such file"),
        (b"", "empty"),
        (bytes(range(256)) * 9, "binary"),
        (b"\xfd7zXZ\0" + b"no archive" * 9, "xz data is damaged"),
        (b"just words\n", "no JSON records"),
        (b'{"id": "x", "tor', "no whole record"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("command", [[], ["log"], ["check"]], ids=str)
def test_a_file_that_is_no_log_gets_one_line(tmp_path, command, content, cause):
    path = tmp_path / "input.jsonl"
    if content is not None:
        path.write_bytes(content)
    result = run_cli(*command, path)
    [line] = result.stderr.splitlines()
    assert (result.returncode, result.stdout, str(path) in line, cause in line) == (
        2,
        "",
        True,
        True,
    )


def test_mistakes_get_advice(tmp_path):
    assert "did you mean the command 'blame'" in run_cli("blam", TRIP, "/x").stderr
    assert "its format is unspool, not tirea" in run_cli("log", TRIP, "--format", "tirea").stderr
    assert "the folder holds no logs" in run_cli("threads", tmp_path).stderr
    assert "needs a terminal" in run_cli(TRIP).stderr


def test_help_has_examples_and_version_a_number():
    assert all(
        "Examples:" in run_cli(*command, "--help").stdout for command in ([], ["fork"], ["demo"])
    )
    assert run_cli("--version").stdout.startswith("unspool 0.")


def test_commands_do_not_load_the_screen():
    imported = run_cli("state", TRIP, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "unspool.replay" in imported and "textual" not in imported and "rich" not in imported


def test_log_follows_a_file_that_is_not_there_yet_through_an_overwrite(tmp_path):
    path = tmp_path / "run.jsonl"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*UNSPOOL, "log", path, "-f"], **pipes) as process:
        assert "waiting" in process.stderr.readline()
        write_lines(path, [header(), put("/a", 1)])
        assert "/a = 1" in process.stdout.readline()
        append_lines(path, [put("/b", 2)])
        assert "/b = 2" in process.stdout.readline()
        write_lines(path, [header(), put("/c", 3)])
        assert "a new run" in process.stdout.readline()
        assert "/c = 3" in process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stdout.read(), process.stderr.read()) == (0, "", "")


def test_log_shows_a_pipe_s_steps_before_it_ends():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*UNSPOOL, "log", "-", "-f", "--json"], **pipes) as process:
        for number in (1, 2):
            process.stdin.write(as_lines([{"i": number}]))
            process.stdin.flush()
            assert f'"step":{number}' in process.stdout.readline()
    assert process.returncode == 0


def test_process_substitution_and_a_closed_pipe(tmp_path):
    path = write_lines(tmp_path / "t.jsonl", [header(), *(put("/n", n) for n in range(5000))])
    script = 'set -o pipefail; "$@" state <(cat t.jsonl) /n'
    script += ' && "$@" log t.jsonl | head -1 && "$@" log -f t.jsonl | head -1'
    result = subprocess.run(
        ["bash", "-c", script, "-", *UNSPOOL], cwd=path.parent, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr, len(result.stdout.splitlines())) == (0, "", 3)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("bl", "blame"),
        ("fork x --pen", "--pending"),
        ("log x --format ti", "tirea"),
        (f"log {TRIP} --thread tra", "trains"),
    ],
)
def test_shell_completion(words, expected):
    asked = {"COMP_WORDS": f"unspool {words}", "COMP_CWORD": str(len(words.split()))}
    result = run_cli(env={**os.environ, "_UNSPOOL_COMPLETE": "bash_complete", **asked})
    assert f"plain,{expected}" in result.stdout.splitlines()


def test_a_default_chat_does_not_stand_for_the_threads_of_other_formats(tmp_path):
    shutil.copy(FIXTURES / "ahp" / "ahp-garden.jsonl", tmp_path)
    assert run_cli("status", tmp_path).returncode == 0
    shutil.copy(TRIP, tmp_path)
    result = run_cli("status", tmp_path)
    assert result.returncode == 2
    assert result.stderr.endswith("choose one with --thread: ahp-chat:/garden, trip\n")


def test_a_dry_run_prints_its_preview_as_json_and_writes_nothing(tmp_path):
    path = write_lines(tmp_path / "t.jsonl", [header(), put("/a", 1), put("/a", 2)])
    before, out = path.read_bytes(), tmp_path / "fork.jsonl"
    (fork,) = rows("fork", path, "--set", "/a=5", "--out", out, "--dry-run")
    (restore,) = rows("restore", path, "--at", 1, "--dry-run")
    assert (fork["preview"], restore["preview"]) == (["~ /a 2 → 5"], ["~ /a 2 → 1"])
    assert (fork["written"], out.exists(), path.read_bytes()) == (False, False, before)
    (made,), (done,) = rows("fork", path), rows("restore", path, "--at", 1, "--yes")
    for would, did in ((fork, made), (restore, done)):
        assert set(would) == {*did, "preview", "written"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["restore", "", "--at", "0", "--yes"], "the path is empty"),
        (["restore", "", "--undo", "--yes"], "the path is empty"),
        (["restore", "t.jsonl", "--at", "0", "--edits", "", "--yes"], "the path is empty"),
        (["record", "t.jsonl", "--once", "--out", "-"], "cannot go to -"),
        (["fork", "t.jsonl", "--out", ""], "the path is empty"),
        (["fork", "t.jsonl", "--out", "new/"], "new/: no such folder"),
        (["record", "t.jsonl", "--once", "--out", "new/"], "new/: no such folder"),
    ],
)
def test_a_path_is_not_taken_for_another(tmp_path, arguments, cause):
    path = write_lines(tmp_path / "t.jsonl", [header(), put("/a", 1)])
    before, result = path.read_bytes(), run_cli(*arguments, cwd=tmp_path)
    assert (result.returncode, result.stderr.count("\n"), cause in result.stderr) == (2, 1, True)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


def test_a_fork_is_never_a_file_named_dash(tmp_path):
    result = run_cli("fork", TRIP, "--out", "-", cwd=tmp_path)
    assert (result.returncode, list(tmp_path.iterdir())) == (2, [])


def test_a_fork_of_an_earlier_run_at_the_same_path_says_so(tmp_path):
    path = write_lines(tmp_path / "t.jsonl", [header(), put("/a", 1)])
    (fork,) = rows("fork", path)
    assert run_cli("compare", fork["path"]).stderr == ""
    write_lines(path, [header(), put("/b", 1)])
    assert "step 1 of 't' is no longer the one" in run_cli("compare", fork["path"]).stderr
    assert "fork of an earlier t at step 1" in run_cli("threads", path).stdout


def test_compare_marks_the_differences_that_it_does_not_count(tmp_path):
    first, second = (
        write_lines(tmp_path / f"{n}.jsonl", [header(), put("/updated_at", 1777885200 + n)])
        for n in (1, 2)
    )
    result = run_cli("compare", first, second)
    assert result.returncode == 0 and "1 in ids or times alone" in result.stdout


def test_an_option_before_a_command_is_told_where_the_command_goes():
    assert "'state' must come first" in run_cli("--thread", "trip", "state", TRIP).stderr
