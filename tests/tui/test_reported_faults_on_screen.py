"""What the screen once got wrong."""

import shutil

import pytest

import unspool
from piloting import debugger
from support import FIXTURES, append_lines, call, header, put, say, write_lines


async def test_keys_pressed_before_there_is_a_thread_take_effect(tmp_path):
    path = tmp_path / "run.jsonl"
    async with debugger(path, follow=True) as user:
        await user.press("left", "left")
        write_lines(path, [header(), *(put("/n", n) for n in range(5))])
        await user.is_at(3)


async def test_a_fresh_copy_is_not_live_until_it_grows(tmp_path):
    path = write_lines(tmp_path / "run.jsonl", [header(), put("/n", 1)])
    async with debugger(path) as user:
        assert "live" not in user.header
        append_lines(path, [put("/n", 2)])
        await user.sees("● live")


async def test_a_file_that_has_a_writer_is_live(tmp_path):
    path = write_lines(tmp_path / "run.jsonl", [header(), put("/n", 1)])
    with path.open("a"):
        async with debugger(path) as user:
            assert "● live" in user.header


async def test_a_fork_s_elapsed_time_leaves_out_the_wait(tmp_path):
    steps = [put("/n", 1, time=1e9), put("/n", 2, time=1e9 + 3), put("/n", 3, time=2e9)]
    origin = {"thread": "old", "step": 2}
    lines = [header(origin=origin), *steps, put("/n", 4, time=2e9 + 4)]
    async with debugger(write_lines(tmp_path / "fork.jsonl", lines)) as user:
        assert "4/4 +7.0s" in user.screen


async def test_the_row_of_a_call_edits_its_arguments(tmp_path):
    path = write_lines(tmp_path / "run.jsonl", [header(), say("user", "Go"), call("c", "pay", n=1)])
    async with debugger(path) as user:
        await user.press("f")
        await user.choose("pay(…)")
        await user.press("ctrl+u", *'{"n":2}', "enter", "ctrl+s")
        await user.sees("Saved")
    [fork] = [each for each in unspool.open(path).timelines.values() if each.origin]
    reply = fork.at("end").messages[1]
    assert (reply.content, reply.tool_calls[0].arguments) == ("", {"n": 2})


async def test_only_what_applies_is_offered():
    async with debugger(next((FIXTURES / "claude-code").glob("*.jsonl"))) as user:
        await user.press("f")
        assert "Add a message" in user.screen and "Whole state" not in user.screen
        await user.press("escape", "p")
        assert "cannot be paused" in user.screen and "sync" not in user.screen


@pytest.mark.parametrize("source", ["tirea/greenhouse.json", "swink/turns", "unspool/trip.jsonl"])
async def test_an_undone_restore_looks_as_a_fresh_open_does(tmp_path, source):
    path = shutil.copytree(FIXTURES, tmp_path / "logs") / source
    fresh = unspool.open(path)
    last, count = fresh.timeline().last_step, len(fresh.timelines)
    async with debugger(path, at="3") as user:
        await user.press("r", "ctrl+s")
        await user.sees("Restored")
        await user.press("U", "enter")
        await user.until(lambda: f"/{last} " in user.header and "step 3/" not in user.header)
        assert user.app.debugger.session.cursor.is_at_end
        assert len(user.app.debugger.session.catalog.timelines) == count


async def test_a_fork_inside_a_subgraph_is_compared_with_that_subgraph(tmp_path):
    path = shutil.copy(FIXTURES / "langgraph" / "bakery.sqlite", tmp_path)
    inner = next(each for each in unspool.open(path).timelines.values() if each.parent)
    async with debugger(path, thread=inner.id) as user:
        await user.press("f", "ctrl+s")
        await user.sees("How to go on")
        await user.press("escape", "equals_sign")
        await user.sees("the same steps")


async def test_plain_json_says_so(tmp_path):
    async with debugger(write_lines(tmp_path / "odd.jsonl", [{"a": 1}])) as user:
        assert "plain JSON" in user.header and "no format that unspool knows" in user.screen
