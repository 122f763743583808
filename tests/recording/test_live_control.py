"""A real agent process, steered through its control files."""

import stat
import subprocess
import sys

import pytest

import unspool
from support import run_cli, wait_until
from unspool.recording.control import DebuggerLink

COUNTER = """
import sys, unspool
state = {"n": 0}
with unspool.Recorder(sys.argv[1], "t", state, wait_for_debugger=True) as rec:
    while state["n"] < 30:
        if restored := rec.sync():
            state = restored.state
        state["n"] += 1
        rec.state(state)
print(state)
"""
HOLDER = """
import sys, time, pathlib
from unspool.recording.control import DebuggerLink
link = DebuggerLink(pathlib.Path(sys.argv[1]), "t")
while not link.in_control:
    link.refresh()
link.step()
while not link.request_taken:
    link.refresh()
print("holding", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.jsonl"


@pytest.fixture
def agent(path):
    with subprocess.Popen([sys.executable, "-c", COUNTER, path], stdout=subprocess.PIPE) as process:
        yield process
        process.kill()


@pytest.fixture
def link(path, agent):
    link = DebuggerLink(path, "t")
    until(link, lambda: link.in_control)
    yield link
    link.close()


def until(link, condition):
    wait_until(lambda: link.refresh() or condition())


def count(path):
    return unspool.open(path).timeline().at("end").value("/n")


def test_step_and_continue(path, agent, link):
    assert (link.state, count(path)) == ("paused", 0)
    for expected in (1, 2):
        link.step()
        until(link, lambda: link.request_taken and link.state == "paused")
        assert count(path) == expected
    link.resume()
    assert agent.communicate()[0] == b"{'n': 30}\n"
    until(link, lambda: link.state == "gone")


def test_while_breakpoints_are_armed_the_agent_waits_to_be_seen(path, link):
    link.report_seen(path.stat().st_size, armed=True)
    link.resume()
    for expected in (1, 2, 3):
        until(link, lambda expected=expected: count(path) >= expected)
        link.report_seen(path.stat().st_size, armed=True, pause=expected == 3)
    until(link, lambda: link.request_taken and link.state == "paused")
    assert count(path) == 3


def test_the_control_files_are_the_owner_s_alone(link, private_home):
    files = list((private_home / "data" / "unspool").rglob("*"))
    assert len(files) > 4
    assert {stat.S_IMODE(each.stat().st_mode) for each in files} == {0o700, 0o600}


def test_if_the_debugger_dies_the_agent_goes_on(path, agent):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, path], **pipes) as debugger:
        assert debugger.stdout.readline() == b"holding\n"
        assert count(path) <= 1
        debugger.kill()
    assert agent.communicate()[0] == b"{'n': 30}\n"


def test_the_restore_command_goes_through_a_live_agent(path, agent):
    wait_until(lambda: (probe := DebuggerLink(path, "t"))._agent.is_alive and probe)
    result = run_cli("restore", path, "--at", "0", "--set", "/n=28", "--yes")
    assert (result.returncode, agent.communicate()[0]) == (0, b"{'n': 30}\n")
    kinds = [step.kind for step in unspool.open(path).timeline().steps()]
    assert kinds == ["restore", "patch", "patch", "event"]
