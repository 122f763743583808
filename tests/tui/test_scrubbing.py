import os
import shutil

import pytest

from piloting import debugger
from support import FIXTURES, header, patch, put, say, write_lines
from unspool_demos import DEMOS
from unspool_tui.actions import ACTIONS
from unspool_tui.controls.groups import CONTROLS

TRIP = FIXTURES / "unspool" / "trip.jsonl"
ORDER = DEMOS["order"].bundled_path


def test_every_action_has_one_handler_and_every_key_one_action():
    keys = [key for action in ACTIONS.values() for key in action.keys]
    assert len(keys) == len(set(keys))
    assert {sum(hasattr(kind, name) for kind in CONTROLS) for name in ACTIONS} == {1}


@pytest.mark.parametrize("size", [(80, 24), (140, 40)])
async def test_all_four_panes_show_the_step_under_the_cursor(size, tmp_path):
    # A file that was checked out a moment ago would be marked as live.
    os.utime(path := shutil.copy(TRIP, tmp_path), (0, 0))
    async with debugger(path, size=size, at="5") as user:
        await user.is_at(5)
        assert "└ · trains" in user.pane("threads")
        assert "± " in user.selected("timeline") and "hotels" in user.selected("timeline")
        assert "budget 900 → 540" in user.pane("state")
        assert "because of step 4" in user.pane("detail")
        assert "✗" in user.lines[-2] and "◆" in user.lines[-2]


@pytest.mark.parametrize("pane", "1234")
async def test_time_keys_work_from_every_pane(pane):
    moves = [("home", 0), ("right", 1), ("l", 2), ("h", 1), ("t", 3), ("t", 7), ("e", 8), ("T", 7)]
    moves += [("end", 14), ("right", 14), ("left", 13), ("E", 8), ("H", 1), ("ctrl+o", 8)]
    async with debugger(TRIP) as user:
        await user.press(pane)
        for key, step in moves:
            await user.press(key)
            assert f"step {step}/14" in user.header, key


async def test_go_to_explains_a_bad_position_and_takes_a_good_one():
    async with debugger(TRIP) as user:
        await user.answer(":", "99")
        await user.sees("the steps are 0 to 14")
        await user.press("escape")
        await user.answer(":", "checkpoint:after-hotel")
        await user.is_at(6)


async def test_the_tree_keeps_its_folds_and_selection_as_time_moves(tmp_path):
    state = {"a": {"x": 1}, "b": {"y": 1, "z": 1}}
    lines = [
        header(state=state),
        put("/a/x", 2),
        patch({"op": "remove", "path": "/b/z"}),
        put("/b/w", 3),
    ]
    async with debugger(write_lines(tmp_path / "t.jsonl", lines), at="0") as user:
        await user.press("3", "enter", "down", "down", "down", "right")
        assert "▸ a {1} ~ /x 1 → 2" in user.pane("state") and "z 1" in user.selected("state")
        await user.press("right")
        assert user.selected("state").split()[:2] == ["│▌-", "z"]
        await user.press("right")
        assert "+" in next(line for line in user.pane("state").split("\n") if "w 3" in line)
        await user.press("home")
        assert "▸ a" in user.pane("state") and "z 1" in user.selected("state")


async def test_reserved_keys_can_be_hidden(tmp_path):
    thread = {"id": "t", "messages": [], "state": {"__run": {"id": "r"}, "n": 1}, "patches": []}
    async with debugger(write_lines(tmp_path / "t.json", [thread])) as user:
        assert "▸ __run" in user.pane("state")
        await user.press("x")
        assert "__run" not in user.pane("state")


async def test_diff_goes_to_the_leaves_and_from_a_pinned_base():
    async with debugger(ORDER, at="117") as user:
        await user.press("]")
        assert "/cart/total 317.95 → 5297.95" in user.pane("state") and "paper" not in user.pane(
            "state"
        )
        await user.press("d", "end")
        assert "Δ117→302" in user.pane("state") and "5297.95 → 5877.65" in user.pane("state")


async def test_run_and_conversation_tabs():
    async with debugger(TRIP, at="7") as user:
        await user.press("3", "]", "]", "4", "]")
        assert all(
            text in user.pane("state")
            for text in ("120 in · 18 out · 400", "$0.0020", "book_train(at=")
        )
        conversation = [line.strip("│▌▐ ") for line in user.pane("detail").split("\n")]
        at = conversation.index("▸ hotels c1")
        assert conversation[at + 1 : at + 3] == ['{city: "Porto"}', "◂ 120 a night"]
        assert "▸ book_train c2  no result yet" in conversation


async def test_a_long_conversation_scrolls_to_its_start(tmp_path):
    lines = [header(), *(say("user", f"line {number}.") for number in range(500))]
    async with debugger(write_lines(tmp_path / "t.jsonl", lines)) as user:
        await user.press("4", "]", "g")
        assert "line 0." in user.pane("detail")
        await user.press(*["pagedown"] * 12)
        assert "line 0." not in user.pane("detail") and "line 125." in user.pane("detail")
        await user.press("G")
        assert "line 499." in user.pane("detail")


async def test_values_and_pointers_are_copied_and_opened():
    async with debugger(TRIP, at="5") as user:
        await user.press("3", "down", "down", "down", "y")
        assert user.app.clipboard == "Ribeira"
        await user.press("Y")
        assert user.app.clipboard == "/stays/0/hotel"
        await user.press("enter")
        await user.sees("─ /stays/0/hotel ─")


async def test_deltas_and_abandoned_steps_are_one_row_that_unfolds():
    async with debugger(TRIP, at="12") as user:
        assert "5 steps abandoned" in user.pane("timeline") and "sold out" not in user.pane(
            "timeline"
        )
        await user.press("up", "enter")
        assert "sold out" in user.pane("timeline") and "step 11/14" in user.header
    async with debugger(DEMOS["behest"].bundled_path, at="0") as user:
        while "⊞" not in user.selected("timeline"):
            await user.press("down")
        folded = user.app.debugger.boxes["timeline"].view.count
        await user.press("enter")
        assert user.app.debugger.boxes["timeline"].view.count > folded
        assert "delta" in user.selected("timeline")


async def test_a_folded_row_keeps_texts_that_stream_at_once_apart(tmp_path):
    events = [{"type": "RUN_STARTED", "threadId": "t", "runId": "r"}]
    events += [{"type": "TOOL_CALL_START", "toolCallId": n, "toolCallName": "f"} for n in "ab"]
    for name, piece in (("a", "[1,"), ("b", "[3,"), ("a", "2]"), ("b", "4]")):
        events.append({"type": "TOOL_CALL_ARGS", "toolCallId": name, "delta": piece})
    async with debugger(write_lines(tmp_path / "t.jsonl", events)) as user:
        assert "[1,2] · [3,4]" in user.pane("timeline")


async def test_play_runs_to_the_end_and_speeds_up():
    async with debugger(TRIP, at="2") as user:
        await user.press("+", "+", "+")
        await user.sees("32 steps a second")
        await user.press("space")
        await user.is_at(14)
        await user.until(lambda: "▶" not in user.screen)


async def test_the_mouse_scrubs_selects_and_changes_tabs():
    async with debugger(ORDER) as user:
        await user.pilot.mouse_down("#scrubber", offset=(1, 0))
        await user.is_at(0)
        await user.pilot.hover("#scrubber", offset=(139, 0))
        await user.pilot.mouse_up("#scrubber", offset=(139, 0))
        await user.is_at(302)
        boxes = user.app.debugger.boxes
        await user.pilot.click(boxes["state"], offset=(user.pane("state").index("Run"), 0))
        await user.sees("iteration")
        await user.pilot.click(boxes["threads"], offset=(5, 2))
        await user.sees("order-carriers › step 12/12")


async def test_help_palette_zoom_and_theme():
    async with debugger(TRIP) as user:
        await user.press("?")
        await user.sees("Step back")
        await user.press("escape", "z")
        assert "State" not in user.screen
        await user.press("escape", "ctrl+p", *"first step")
        await user.until(lambda: "First step" in user.screen and "Last step" not in user.screen)
        await user.press("enter")
        await user.is_at(0)
        await user.press("ctrl+t")
    async with debugger(TRIP) as user:
        assert not user.app.current_theme.dark


async def test_without_colour_the_selection_still_shows(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with debugger(TRIP) as user:
        box = user.app.debugger.boxes["timeline"]
        styles = [each.style for y in range(box.size.height) for each in box.render_line(y)]
        assert not any(style.color or style.bgcolor for style in styles)
        assert any(style.reverse for style in styles)


async def test_a_bad_line_is_a_visible_problem_with_its_number(tmp_path):
    path = tmp_path / "t.jsonl"
    path.write_text(TRIP.read_text().replace('{"type":"checkpoint"', '{"type":checkpoint"'))
    async with debugger(path, at="7") as user:
        await user.sees("1 problem")
        assert "uncertain" in user.header
        await user.press("!")
        await user.sees("line 7 not valid JSON")
        await user.press("enter")
        await user.is_at(6)


async def test_only_rows_in_view_are_drawn_and_a_burst_of_keys_paints_once(tmp_path):
    lines = [
        header(state={f"k{n}": n for n in range(20_000)}),
        *(put("/k5", n) for n in range(20_000)),
    ]
    async with debugger(write_lines(tmp_path / "t.jsonl", lines)) as user:
        await user.is_at(20_000)
        screen = user.app.debugger
        before = sum(box.rows_drawn for box in screen.boxes.values())
        for _ in range(500):
            screen.action_do("step_back")
        await user.is_at(19_500)
        assert sum(box.rows_drawn for box in screen.boxes.values()) - before <= 2 * 3 * 40


async def test_with_no_argument_it_offers_this_folder_recent_logs_and_demos(
    tmp_path, monkeypatch, private_home
):
    from unspool.storage.preferences import remember_opened

    (private_home / ".claude" / "projects").mkdir(parents=True)
    write_lines(tmp_path / "here.jsonl", [header("found"), put("/a", 1)])
    remember_opened(TRIP)
    monkeypatch.chdir(tmp_path)
    async with debugger() as user:
        await user.sees("here.jsonl")
        assert all(
            text in user.screen for text in ("trip.jsonl", "~/.claude/projects", "office supplies")
        )
        await user.press("enter")
        await user.sees("found › step 1/1")


async def test_a_narrow_state_pane_gives_up_the_key_and_the_old_value_before_the_value(tmp_path):
    key = "amount_outstanding_in_cents_after_all_discounts_and_refunds"
    lines = [header(state={key: 18000}), put(f"/{key}", 424242, source="settle_the_account")]
    async with debugger(write_lines(tmp_path / "t.jsonl", lines), size=(80, 24)) as user:
        assert "424242" in user.pane("state") and "amount_" in user.pane("state")
        await user.press("a")
        await user.sees("@1")
        assert "424242" in user.pane("state")


async def test_the_timeline_shows_what_changed_inside_an_overwritten_object():
    async with debugger(ORDER, at="117") as user:
        assert "/cart/total = 5297.95" in user.selected("timeline")
        assert "/audited = 14" in user.pane("timeline")


async def test_more_changes_than_are_listed_do_not_pass_for_all_of_them(tmp_path):
    old, new = ({f"k{n}": value for n in range(2500)} for value in (0, 1))
    lines = [header(state={"all": old}), put("/all", new)]
    async with debugger(write_lines(tmp_path / "t.jsonl", lines)) as user:
        assert "not all marked" in user.pane("state")
        await user.press("3", "]")
        await user.sees("at least 2,000 changes")
