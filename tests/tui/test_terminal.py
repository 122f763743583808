"""The real program on a pseudo-terminal: pipes, and every way of ending."""

import contextlib
import os
import signal
import sys
import termios
from pathlib import Path

import pytest

from support import FIXTURES, UNSPOOL, as_lines, header, put, say, wait_until, write_lines
from terminal import Terminal

TRIP = FIXTURES / "unspool" / "trip.jsonl"
BREAKING_A_PANE = """
from unspool_tui.__main__ import main
from unspool_tui.controls.window import WindowControls
WindowControls.zoom = lambda self: 1 / 0
main()
"""


def children_of(process):
    def parent(stat):
        with contextlib.suppress(OSError):
            return int(stat.read_text().rpartition(")")[2].split()[1])

    return [
        stat.parent for stat in Path("/proc").glob("[0-9]*/stat") if parent(stat) == process.pid
    ]


def is_sane(terminal):
    output = bytes(terminal.everything)
    left_alternate_screen = output.rfind(b"\x1b[?1049l") > output.rfind(b"\x1b[?1049h")
    shows_cursor = output.rfind(b"\x1b[?25h") > output.rfind(b"\x1b[?25l")
    return (
        left_alternate_screen
        and shows_cursor
        and termios.tcgetattr(terminal.device) == terminal.mode_before
    )


@pytest.mark.skipif(sys.platform != "linux", reason="children are found through /proc")
@pytest.mark.parametrize(
    ("ending", "status"), [("q", 0), ("\x03", 0), (signal.SIGTERM, 143), ("z", 2)]
)
def test_every_ending_leaves_the_terminal_sane_and_no_child(ending, status):
    with Terminal([sys.executable, "-c", BREAKING_A_PANE, "demo", "--live"]) as terminal:
        terminal.expect("agent running")
        [agent] = children_of(terminal.process)
        terminal.send(ending) if isinstance(ending, str) else terminal.process.send_signal(ending)
        assert (terminal.wait(), is_sane(terminal)) == (status, True)
        assert ("internal error" in terminal.fresh_text()) == (ending == "z")
    assert not agent.exists()


def test_a_signal_to_continue_does_not_leave_the_terminal_raw():
    with Terminal([*UNSPOOL, TRIP]) as terminal:
        terminal.expect("step 14/14")
        terminal.process.send_signal(signal.SIGCONT)
        terminal.send("h")
        terminal.expect("step 13/14")
        terminal.send("q")
        assert (terminal.wait(), is_sane(terminal)) == (0, True)


def test_keys_typed_right_behind_a_prompt_s_key_reach_the_prompt():
    with Terminal([*UNSPOOL, TRIP]) as terminal:
        terminal.expect("step 14/14")
        terminal.send(":12\r")
        terminal.expect("step 12/14")


def test_it_takes_keys_again_after_a_shell_has_reset_the_terminal():
    with Terminal([*UNSPOOL, TRIP]) as terminal:
        terminal.expect("step 14/14")
        terminal.process.send_signal(signal.SIGSTOP)
        termios.tcsetattr(terminal.device, termios.TCSANOW, terminal.mode_before)
        terminal.process.send_signal(signal.SIGCONT)
        wait_until(lambda: terminal.drain(0.01) or terminal.everything.count(b"[?1004h") == 2)
        terminal.send("q")
        assert (terminal.wait(), is_sane(terminal)) == (0, True)


def test_a_hang_up_ends_it():
    with Terminal([*UNSPOOL, TRIP]) as terminal:
        terminal.expect("step 14/14")
        terminal.process.send_signal(signal.SIGHUP)
        assert wait_until(lambda: terminal.process.poll()) == 129


def test_a_pipe_is_shown_before_it_ends_and_keys_come_from_the_terminal():
    reading, writing = os.pipe()
    with Terminal([*UNSPOOL, "-"], stdin=reading) as terminal:
        os.close(reading)
        os.write(writing, as_lines([{"i": 1}]).encode())
        terminal.expect("step 1/1")
        os.write(writing, as_lines([{"i": 2}]).encode())
        os.close(writing)
        terminal.expect("step 2/2")
        terminal.send("h")
        terminal.expect("step 1/2")
        terminal.send("q")
        assert (terminal.wait(), is_sane(terminal)) == (0, True)


@pytest.mark.parametrize(
    ("flags", "cause"), [(["--at", "99"], "0 to 14"), (["--thread", "x"], "no thread 'x'")]
)
def test_a_bad_position_or_thread_ends_it_with_one_line(flags, cause):
    with Terminal([*UNSPOOL, TRIP, *flags]) as terminal:
        assert (terminal.wait(), is_sane(terminal), cause in terminal.fresh_text()) == (
            2,
            True,
            True,
        )


def test_escapes_in_a_log_never_reach_the_terminal(tmp_path):
    hostile = "\x1b]0;hi\x07\x1b[2J\x9b2J\u202e"
    lines = [header(hostile), put(f"/{hostile}", hostile, source=hostile), say("user", hostile)]
    with Terminal([*UNSPOOL, write_lines(tmp_path / f"{hostile}.jsonl", lines)]) as terminal:
        terminal.expect("␛]0;hi␇")
        for keys, shown in (
            ("b", "Blame"),
            ("\r", "step 1/"),
            ("f", "Create the fork"),
            ("\r", "fork@1"),
        ):
            terminal.send(keys)
            terminal.expect(shown)
        terminal.send("q")
        terminal.wait()
        assert not [
            raw
            for raw in ("\x1b]0;hi", "hi\x07", "\x9b", "\u202e")
            if raw.encode() in terminal.everything
        ]


# However fast the machine, half of the file is still to be read.
NEVER_DONE_READING = """
from unspool.workspace.workspace import Workspace
from unspool_tui.__main__ import main
work = Workspace.work
Workspace.work = lambda self: 0.5 < (self.progress() or 0) or work(self)
main()
"""


def test_a_large_file_shows_progress_and_takes_keys_while_it_is_read(tmp_path):
    path = tmp_path / "big.jsonl"
    path.write_text(as_lines([header()]) + as_lines([put("/n", 1)]) * 600_000)
    with Terminal([sys.executable, "-c", NEVER_DONE_READING, path]) as terminal:
        terminal.expect(r"reading \d+%")
        terminal.send("\x1b[H")
        terminal.expect(r"step 0/[\d,]+ .*reading \d+%")
