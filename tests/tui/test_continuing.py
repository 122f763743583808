import shlex
import shutil
import sys

import pytest

import unspool
from piloting import debugger
from support import FIXTURES, append_lines, header, put, write_lines
from unspool_tui.launch import Launch


@pytest.fixture
def trip(tmp_path):
    return shutil.copy(FIXTURES / "unspool" / "trip.jsonl", tmp_path / "trip.jsonl")


async def choose(user, label):
    await user.press("g")
    for _ in range(30):
        if user.is_on_row(label):
            return
        await user.press("down")
    pytest.fail(f"no row is called {label}:\n{user.screen}")


def forks_of(path):
    return [each for each in unspool.open(path).timelines.values() if each.origin]


async def test_a_fork_appears_under_its_origin_and_is_there_on_reopening(trip):
    async with debugger(trip, at="5") as user:
        await user.press("f", "enter")
        await user.until(lambda: "fork@5" in user.selected("threads"))
    async with debugger(trip) as user:
        assert "└ ▹ fork@5" in user.pane("threads").replace("●", "▹")


async def test_the_fork_dialog_edits_values_messages_and_settings_with_a_preview(trip):
    async with debugger(trip, at="5") as user:
        await user.press("f")
        assert "/budget" in user.screen and "/stays/0/hotel" in user.screen
        await choose(user, "/budget")
        await user.answer("enter", "lots")
        await user.sees("not valid JSON")
        await user.press(
            *["backspace"] * 4, "delete", "delete", "delete", "delete", *"600", "enter"
        )
        await user.sees("~ /budget 540 → 600")
        for label, text in (("Add a message", "Cheaper?"), ("Model", "planner-2")):
            await choose(user, label)
            await user.answer("enter", text)
        await user.press("escape")
        await user.sees("Esc again drops your edits")
        await user.press("ctrl+s")
        await user.sees("fork@5")
    end = forks_of(trip)[0].at("end")
    assert (end.value("/budget"), end.messages[-1].content, end.run.model) == (
        600,
        "Cheaper?",
        "planner-2",
    )


async def test_the_whole_state_in_an_editor_and_a_cut_before_the_step(trip, monkeypatch):
    script = "import sys, pathlib; p = pathlib.Path(sys.argv[1]); "
    script += "p.write_text(p.read_text().replace('900', '1'))"
    monkeypatch.setenv("VISUAL", shlex.join([sys.executable, "-c", script]))
    async with debugger(trip, at="5") as user:
        await user.press("f")
        for label in ("Cut", "Whole state"):
            await choose(user, label)
            await user.press("enter")
        await user.sees("~ /budget 900 → 1")
        await user.press("ctrl+s")
        await user.sees("fork@4")
    assert forks_of(trip)[0].at("end").state == {"budget": 1, "stays": []}


async def test_a_fork_keeps_the_watches_and_the_command_and_shows_why_its_agent_failed(trip):
    failing = shlex.join([sys.executable, "-c", "exit('no key')"])
    launch = Launch([trip], at="5", agent_command=f"{failing} {{}}")
    async with debugger(launch=launch) as user:
        await user.press("3", "w", "f")
        await choose(user, "Then run")
        await user.press("enter", "end", *" {}", "enter")
        await user.press("ctrl+s")
        await user.sees("ended with status 1: no key")
        await user.until(lambda: "fork@5" in user.selected("threads"))
        assert user.app.debugger.session.cursor.pins.watches == ["/budget"]
        await user.press("f")
        assert user.app.screen._command.endswith("{} {}")


async def test_an_agent_that_cannot_start_is_reported_beside_the_saved_fork(trip):
    async with debugger(launch=Launch([trip], agent_command="no-such-agent {}")) as user:
        await user.press("f", "ctrl+s")
        await user.sees("The fork is saved, but no-such-agent: cannot be started")
    assert len(forks_of(trip)) == 1


async def test_an_unanswered_call_is_named_with_a_choice(trip):
    async with debugger(trip, at="3") as user:
        await user.press("f")
        await user.sees("leaves tool call c1 (hotels) unanswered")
        await choose(user, "Unanswered call")
        await user.press("enter", "enter", "ctrl+s")
        await user.sees("fork@3")
    assert "stand-in" in forks_of(trip)[0].at("end").messages[-1].content


async def test_the_source_s_own_format_is_preselected_and_says_how_to_resume(tmp_path):
    folder = shutil.copytree(FIXTURES / "tirea", tmp_path / "threads")
    async with debugger(folder) as user:
        await user.press("f", "enter")
        await user.sees("How to go on from the fork")
    assert [each.format for each in forks_of(folder)] == ["tirea"]


async def test_a_side_chat_about_selected_text(trip):
    async with debugger(trip) as user:
        await user.press("4", "]", "s", *"Why?", "enter")
        await user.sees("side@14")
        await user.until(lambda: "user context" in user.pane("detail"))
    assert forks_of(trip)[0].origin.selection == {"text": "Three nights at Ribeira leave 540."}


async def test_part_of_a_sentence_is_selected_by_keys(trip):
    async with debugger(trip) as user:
        await user.press("4", "]", "s", "tab", *["ctrl+right"] * 3, "right", "ctrl+shift+right")
        await user.sees("About “Ribeira”")
        await user.press(*"Why there?", "enter")
        await user.sees("side@14")
    (side,) = forks_of(trip)
    assert side.origin.selection == {"text": "Ribeira"}
    assert side.at("end").messages[-1].content.endswith("Why there?")


async def test_part_of_a_sentence_is_selected_by_mouse(trip):
    async with debugger(trip) as user:
        await user.press("4", "]", "s")
        await user.pilot.mouse_down("TextArea", offset=(1, 0))
        await user.pilot.hover("TextArea", offset=(13, 0))
        await user.pilot.mouse_up("TextArea", offset=(13, 0))
        await user.sees("About “Three nights”")


async def test_a_side_chat_in_a_session_takes_a_response_part_and_working_directories():
    async with debugger(FIXTURES / "ahp", thread="ahp-chat:/main") as user:
        await user.press("s", "ctrl+o")
        for label, text in (("Selected text", "the eggs"), ("From part", "p1")):
            await choose(user, label)
            await user.answer("enter", text)
        await choose(user, "Directories")
        await user.answer("enter", "file:///x")
        await user.sees("working directories must be among the session's")
        await user.press("enter", *["backspace"] * 9, *"file:///pantry", "enter", "ctrl+s")
        await user.sees("side@")
    (side,) = (each for each in forks_of(FIXTURES / "ahp") if each.format == "unspool")
    assert side.metadata["working_directories"] == ["file:///pantry"]
    assert side.origin.selection == {"text": "the eggs", "responsePartId": "p1"}


async def test_restore_previews_confirms_and_can_be_undone(trip):
    before = trip.read_bytes()
    async with debugger(trip, at="2") as user:
        await user.press("r")
        await user.sees("not rolled back")
        assert "~ /budget 540 → 900" in user.screen
        await user.press("escape")
        assert trip.read_bytes() == before
        await user.press("r", "enter")
        await user.is_at(15)
        assert "12 steps abandoned" in user.pane("timeline") and "live" not in user.header
        await user.press("U", "enter")
        await user.sees("step 14/14")
        assert "overwritten" not in user.screen
    assert trip.read_bytes() == before


async def test_restore_is_refused_if_the_file_changes_behind_the_dialog(trip):
    async with debugger(trip, at="2") as user:
        await user.press("r")
        append_lines(trip, [put("/later", 1)])
        changed = trip.read_bytes()
        await user.press("enter")
        await user.until(lambda: "changed after it was read" in user.app.screen.message[0])
    assert trip.read_bytes() == changed


async def test_where_restore_is_impossible_it_offers_a_fork():
    async with debugger(FIXTURES / "behest") as user:
        await user.press("r")
        await user.sees("Fork here instead")
        await user.press("enter")
        await user.sees("partial")


@pytest.fixture
def long_run(tmp_path):
    return write_lines(tmp_path / "long.jsonl", [header(), *(put("/n", n) for n in range(3000))])


async def test_a_long_fork_shows_progress_and_can_be_called_off_with_its_edits_kept(long_run):
    async with debugger(long_run, at="2900") as user:
        await user.press("f")
        await choose(user, "Add a message")
        await user.answer("enter", "again")
        with user.on_a_slow_machine():
            await user.press("ctrl+s")
            await user.sees("Writing the fork 0%   Esc cancels")
            await user.press("ctrl+p")
            await user.press("escape")
        await user.sees("nothing was written")
        assert forks_of(long_run) == []
        await user.press("ctrl+s")
        await user.is_at(2901)
    (fork,) = forks_of(long_run)
    assert (fork.at("end").state, fork.at("end").messages[-1].content) == ({"n": 2899}, "again")


async def test_a_long_restore_can_be_called_off_and_refuses_a_file_that_grew(long_run):
    before = long_run.read_bytes()
    async with debugger(long_run, at="10") as user:
        await user.press("r")
        with user.on_a_slow_machine():
            await user.press("ctrl+s")
            await user.sees("Restoring 0%")
            await user.press("escape")
            assert long_run.read_bytes() == before
            await user.press("ctrl+s")
            await user.sees("Restoring 0%")
            append_lines(long_run, [put("/n", "late")])
        await user.until(lambda: "changed after it was read" in user.app.screen.message[0])
        assert unspool.open(long_run).timeline().at("end").state == {"n": "late"}
        await user.until(lambda: user.app.debugger.session.cursor.last == 3001)
        await user.press("escape", "r", "ctrl+s")
        await user.is_at(3002)
    assert unspool.open(long_run).timeline().at("end").state == {"n": 9}
