"""Plug-ins, installed where only the test's own processes find them."""

import os
import subprocess
import sys

import pytest

from support import FIXTURES, ROOT, json_rows, run_cli, write_lines

EXAMPLE = ROOT / "docs" / "example-plugin"
TICKS = """
from unspool.adapter import *

class Ticks(Format, Forks):
    name = "ticks"

    def detect(self, sample):
        return LIKELY if "tick" in sample.objects[0] else 0

    def fold(self, doc, record, hint):
        doc.state.set(("tick",), required(record, "tick", int))
        return kinds.PATCH

    def describe(self, record, hint):
        return Description("tick")

{body}
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    site = tmp_path / "site"
    monkeypatch.setenv("PYTHONPATH", str(site))

    def install(body="", name="ticks", source=None):
        info = site / f"{name}-1.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[unspool.formats]\n{name} = {name}:Ticks\n")
        (site / f"{name}.py").write_text(source or TICKS.format(body=body))

    return install


@pytest.fixture
def ticks(tmp_path):
    return write_lines(tmp_path / "ticks.jsonl", [{"tick": n} for n in (1, 2, 3)])


def run_suite(test_file):
    command = [sys.executable, "-m", "pytest", "-q", "-c", os.devnull, "-p", "no:cacheprovider"]
    return subprocess.run([*command, test_file], capture_output=True, text=True)


def test_the_example_installs_and_keeps_the_contract(tmp_path, monkeypatch):
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--target", tmp_path / "site", EXAMPLE], check=True)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    done = run_suite(EXAMPLE / "test_helpdesk.py")
    assert done.returncode == 0, done.stdout
    log = EXAMPLE / "logs" / "desk.jsonl"
    rows = json_rows(run_cli("threads", log, "--json"))
    assert [(row["id"], row["format"], row["steps"], row["tokens"]) for row in rows] == [
        ("t-1", "helpdesk", 5, 307),
        ("t-2", "helpdesk", 1, None),
    ]
    [change] = json_rows(run_cli("blame", log, "/refund", "--thread", "t-1", "--json"))
    assert (change["step"], change["after"], change["line"]) == (4, 24.9, 7)


def test_the_guide_shows_the_example_as_it_is():
    guide = (ROOT / "docs" / "writing-a-format.md").read_text(encoding="utf-8")
    for name in ("unspool_helpdesk.py", "pyproject.toml", "test_helpdesk.py"):
        assert (EXAMPLE / name).read_text() in guide
    assert (EXAMPLE / "unspool_helpdesk.py").read_text().count("\n") < 100


def test_plain_json_points_to_plug_ins(ticks, install):
    assert "plug-in" in run_cli("threads", ticks).stderr
    install()
    for extra in ([], ["--format", "ticks"]):
        done = run_cli("threads", ticks, "--json", *extra)
        assert (json_rows(done)[0]["format"], done.stderr) == ("ticks", "")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import not_there", "No module named 'not_there'"),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("Ticks = 5", "not an unspool.adapter.Format"),
        (TICKS.format(body="    name = 'codex'"), "there is a format 'codex' already"),
    ],
)
def test_one_that_cannot_load_is_named_and_harms_nothing(ticks, install, source, cause):
    install(name="broken", source=source)
    install()
    for log, format in ((ticks, "ticks"), (FIXTURES / "unspool" / "trip.jsonl", "unspool")):
        done = run_cli("threads", log, "--json")
        assert (done.returncode, json_rows(done)[0]["format"]) == (0, format)
        [warning] = done.stderr.splitlines()
        assert warning.startswith("unspool: warning: a bug in the plug-in broken")
        assert cause in warning
    assert "Traceback" in run_cli("threads", ticks, "--debug").stderr


def test_one_that_raises_in_detection_is_named_once(ticks, install, tmp_path):
    install("    def detect(self, sample): return 1 / 0")
    write_lines(tmp_path / "more.jsonl", [{"tick": 1}])
    done = run_cli("threads", tmp_path, "--json")
    assert [row["format"] for row in json_rows(done)] == ["jsonl", "jsonl"]
    assert done.stderr.count("a bug in the ticks format") == 1


FAILS_AT_TWO = """
    def fold(self, doc, record, hint):
        doc.state.set(("tick",), record["tick"])
        return record.no_such_thing if record["tick"] == 2 else kinds.PATCH
"""


@pytest.mark.parametrize(
    "body", [FAILS_AT_TWO, FAILS_AT_TWO.replace("record.no_such_thing", "None")]
)
def test_a_bug_in_a_fold_costs_one_record_and_is_not_blamed_on_the_log(ticks, install, body):
    install(body)
    done = run_cli("log", ticks, "--json")
    errors = [row["error"] for row in json_rows(done)]
    assert errors[0] is errors[2] is None
    assert errors[1].startswith("a bug in the ticks format, not in the log")
    assert "Traceback" not in done.stderr
    state = run_cli("state", ticks, "/tick", "--at", "2")
    assert state.stdout == "1\n"
    assert "the ticks format failed at step 2" in state.stderr
    for arguments in (["log", ticks, "--debug"], ["--debug", "log", ticks]):
        assert run_cli(*arguments).stderr.count("Traceback") == 1


@pytest.mark.parametrize("method", ["reader", "describe", "write_fork", "fork_refusal", "access"])
def test_a_bug_anywhere_else_is_named_and_ends_in_no_traceback(ticks, install, method):
    install(f"    def {method}(self, *arguments): raise KeyError('oops')")
    runs = [run_cli("log", ticks), run_cli("fork", ticks, "--to", "ticks", "--dry-run")]
    said = "".join(each.stdout + each.stderr for each in runs)
    assert "a bug in the ticks format" in said
    assert "Traceback" not in said


@pytest.mark.parametrize(
    ("body", "failing"),
    [
        (FAILS_AT_TWO, "no_such_thing"),
        (FAILS_AT_TWO.replace("record.no_such_thing", "kinds.PATCH"), "test_odd_values"),
    ],
)
def test_the_contract_suite_fails_a_format_with_a_bug(ticks, install, tmp_path, body, failing):
    install(body)
    (tmp_path / "test_ticks.py").write_text(
        "from unspool.adapter.testing import FormatContract\n"
        f"class TestTicks(FormatContract):\n    format, logs = 'ticks', {str(ticks)!r}\n"
    )
    done = run_suite(tmp_path / "test_ticks.py")
    assert done.returncode == 1
    assert failing in done.stdout
