"""The log, or the agent, moves on while the user is in a dialog."""

import contextlib
import subprocess
import sys

import unspool
from piloting import debugger
from support import append_lines, header, put, write_lines

AGENT = """
import sys, unspool
with unspool.Recorder(sys.argv[1], "t", {"n": 0}) as rec:
    rec.sync()
    print(flush=True)
    for line in sys.stdin:
        rec.state({"n": int(line)})
"""


@contextlib.contextmanager
def agent_between_safe_points(path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", AGENT, path], **pipes) as process:
        process.stdout.readline()
        yield process


async def test_a_fork_is_refused_if_its_step_has_become_another(tmp_path):
    def line(uuid, parent, text):
        said = {"role": "user", "content": text}
        return {
            "type": "user",
            "uuid": uuid,
            "parentUuid": parent,
            "sessionId": "s",
            "message": said,
        }

    path = write_lines(tmp_path / "s.jsonl", [line("a", None, "one"), line("b", "a", "seen")])
    async with debugger(path) as user:
        await user.press("f")
        append_lines(path, [line("c", "a", "instead")])
        await user.until(lambda: len(user.app.debugger.session.catalog.timelines) == 2)
        await user.press("ctrl+s")
        assert "step 2 is not what it was" in user.screen
    assert len(unspool.open(path).timelines) == 2


async def test_undo_keeps_a_run_that_was_overwritten_earlier(tmp_path):
    path = write_lines(tmp_path / "t.jsonl", [header(), put("/old", 1)])
    async with debugger(path) as user:
        write_lines(path, [header(), put("/new", 1), put("/new", 2)])
        await user.sees("new 1 → 2")
        await user.press("left", "r", "ctrl+s")
        await user.is_at(3)
        await user.press("U", "enter")
        await user.sees("step 2/2")
        threads = user.app.debugger.session.log.timelines.values()
        assert [each.at("end").state for each in threads] == [{"old": 1}, {"new": 2}]


async def test_a_thread_that_was_followed_across_a_rotation_is_not_restored(tmp_path):
    path = write_lines(tmp_path / "t.jsonl", [header(), put("/n", 1)])
    async with debugger(path) as user:
        path.rename(tmp_path / "old")
        write_lines(path, [put("/n", 2)])
        await user.is_at(3)
        await user.press("r")
        assert "Fork here instead" in user.screen


async def test_a_restore_that_waits_for_the_agent_is_never_dropped_in_silence(tmp_path):
    with agent_between_safe_points(path := tmp_path / "t.jsonl") as agent:
        async with debugger(path) as user:
            await user.sees("agent running")
            await user.press("r")
            assert "The agent is running." in user.screen
            await user.press("ctrl+s", "r", "ctrl+s")
            assert "has not taken the previous restore" in user.screen
            await user.press("escape", "q")
            assert "q again drops it" in user.screen
            agent.kill()
            await user.sees("gone without confirming the restore")


async def test_a_breakpoint_does_not_take_a_prompt_to_its_own_thread(tmp_path):
    write_lines(tmp_path / "u.jsonl", [header("u"), put("/a", 1)])
    with agent_between_safe_points(tmp_path / "t.jsonl") as agent:
        async with debugger(tmp_path, thread="t", breakpoints=["/n > 2"]) as user:
            session = user.app.debugger.session
            await user.sees("agent running")
            await user.press(">", "&")
            agent.stdin.write(b"3\n")
            await user.until(lambda: session.notice and "hit at step 1 of t" in session.notice.text)
            await user.press("a", "enter")
            assert (session.cursor.timeline.id, bool(session.cursor.filter)) == ("u", True)
