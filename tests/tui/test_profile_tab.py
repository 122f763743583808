"""The Profile and Run tabs, with real keys."""

import pytest

from piloting import debugger
from spending import MODEL, claude_lines, prompt, reply, session, write_prices
from support import append_lines, call, header, say, write_lines
from unspool_tui.panes import measuring


async def open_tab(user, title):
    await user.press("3")
    for _ in range(6):
        if user.app.debugger.box.view.title != title:
            await user.press("]")
    assert user.app.debugger.box.view.title == title


def words(user):
    return " ".join(user.pane("state").replace("│", " ").replace("▐", " ").split())


@pytest.mark.parametrize("size", [(80, 24), (200, 50)])
async def test_find_the_costliest_turn(tmp_path, size):
    write_prices({MODEL: {"input": 10, "output": 10}})
    async with debugger(session(tmp_path), size=size) as user:
        await open_tab(user, "Profile")
        assert "★ turn 2 · ≈$0.90" in user.screen
        await user.choose("costliest")
        await user.is_at(3)

        await user.press("g", "enter")
        assert "[x] include 1 sub-agent" in user.screen
        assert "★ turn 3 · ≈$1.57" in user.screen
        assert "est. cost ≈$2.49" in words(user)
        await user.choose("costliest")
        await user.is_at(7)
        await user.press("ctrl+o")
        await user.is_at(3)


async def test_enter_goes_to_a_result_the_peak_and_a_sub_agent(tmp_path):
    async with debugger(session(tmp_path), size=(200, 50)) as user:
        await open_tab(user, "Profile")
        await user.choose("peak")
        await user.is_at(6)
        await user.choose("Largest results")
        await user.choose("45.0k")
        await user.is_at(5)
        await user.press("g")
        await user.choose("56.0s")
        assert user.app.debugger.session.cursor.timeline.id == "r1"


async def test_a_compaction_is_shown_with_the_context_around_it(tmp_path):
    done = [{"type": "text", "text": "Done."}]
    lines = list(claude_lines([(0, "a"), (1, done, 90_000), (2, ""), (3, "b"), (4, done, 4000)]))
    del lines[2]["message"]
    lines[2] |= {"type": "system", "subtype": "compact_boundary", "parentUuid": None}
    lines[2]["logicalParentUuid"] = lines[1]["uuid"]
    async with debugger(write_lines(tmp_path / "s1.jsonl", lines), size=(200, 50)) as user:
        await open_tab(user, "Profile")
        await user.choose("90.0k→4.0k")
        await user.is_at(3)


async def test_it_follows_a_live_log_and_folds_many_turns(tmp_path):
    def turns(numbers):
        for n in numbers:
            yield from (prompt(n * 10, f"ask {n}."), reply(n * 10 + 1, n * 1000, 1))

    path = write_lines(tmp_path / "live.jsonl", [header(), *turns(range(1, 4))])
    async with debugger(path, size=(200, 50)) as user:
        await open_tab(user, "Profile")
        assert "★ turn 3" in user.screen
        append_lines(path, turns(range(4, 31)))
        await user.sees("★ turn 30")
        assert "ask 2." not in user.pane("state")
        await user.choose("the costliest 10 of 30")
        assert "ask 2." in user.pane("state")


async def test_a_hidden_tab_measures_nothing(tmp_path, monkeypatch):
    measured, measure = [], measuring.Measurer._measure
    monkeypatch.setattr(
        measuring.Measurer, "_measure", lambda *given: measured.append(1) or measure(*given)
    )
    lines = [header(state={"a": 1}), prompt(0, "a"), reply(1, 10, 1)]
    async with debugger(write_lines(tmp_path / "run.jsonl", lines)) as user:
        assert not measured
        await open_tab(user, "Profile")
        assert measured


async def test_the_run_tab_tells_context_from_tokens_as_of_the_cursor(tmp_path):
    write_prices({MODEL: {"input": 10, "output": 10}})
    async with debugger(session(tmp_path), size=(200, 50)) as user:
        await open_tab(user, "Run")
        shown = words(user)
        assert "context 4,000 at last call" in shown
        assert "tokens 98,500 over all calls" in shown
        assert "est. cost ≈$0.98" in shown
        assert "248.6k tokens · ≈$2.49" in shown
        await user.press("home", *["right"] * 4)
        await user.is_at(4)
        shown = words(user)
        assert "CallingTools" not in shown
        assert "context 2,000" in shown
        assert "est. cost ≈$0.0320" in shown
        assert "sub-agent" not in shown


@pytest.mark.parametrize("tab", ["Run", "Profile"])
async def test_a_bad_prices_file_is_shown_in_place_of_a_cost(tmp_path, tab):
    write_prices({MODEL: {"input": 1}})
    async with debugger(session(tmp_path), size=(200, 50)) as user:
        await open_tab(user, tab)
        assert f"prices.json:thepricesof'{MODEL}'" in words(user).replace(" ", "")
        assert "≈$" not in user.pane("state")


async def test_the_run_tab_counts_a_tools_failure_as_an_error(tmp_path):
    lines = [header(), call("a", "get"), say("tool", "no route", tool_call_id="a", is_error=True)]
    async with debugger(write_lines(tmp_path / "t.jsonl", lines), size=(200, 50)) as user:
        await open_tab(user, "Run")
        assert "last error step 2: no route" in words(user)
        await user.press("left")
        assert "last error none" in words(user)


async def test_the_run_tab_says_how_far_back_it_looked_in_a_long_conversation(tmp_path):
    lines = [line for n in range(1100) for line in (prompt(n, "a"), reply(n, 10, 1))]
    lines.append(reply(1100, 10, 1, calls={"c": "wait"}))
    async with debugger(write_lines(tmp_path / "run.jsonl", [header(), *lines])) as user:
        await open_tab(user, "Run")
        assert "open calls wait() in the last 2,000 messages" in words(user)
        assert "iteration" not in words(user)
