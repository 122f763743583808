import shutil

import pytest

from piloting import debugger
from support import header, say, write_lines
from unspool_demos import DEMOS


@pytest.fixture
def order(tmp_path):
    return shutil.copy(DEMOS["order"].bundled_path, tmp_path / "order.jsonl")


async def test_blame_of_a_value_that_is_rewritten_unchanged(order):
    async with debugger(order) as user:
        await user.press("3")
        await user.answer("/", "toner")
        await user.press("enter", "down", "down", "b")
        await user.sees("Blame /cart/items/toner/unit_price")
        assert (
            "1 change, rewritten unchanged 37 times" in user.screen
            and "(missing) → 2490" in user.screen
        )
        await user.press("enter")
        await user.is_at(117)
        await user.press("o", "o")
        await user.is_at(115)


async def test_changes_authors_and_watches(order):
    async with debugger(order, at="110") as user:
        await user.press("3", "down", "w", "a", "c")
        assert "step 117/" in user.header and "add_to_cart @117" in user.selected("state")
        await user.press("C", "]", "]")
        assert "◉ /cart/total 313.45 → 317.95" in user.pane("state")
    async with debugger(order) as user:
        await user.sees("◉ /cart/total 5877.65")


async def test_search_and_filter(order):
    async with debugger(order) as user:
        await user.answer("/", "toner kind:call")
        assert "step 112/" in user.header and "Match 1 of 2" in user.screen
        await user.press("n")
        await user.is_at(115)
        await user.answer("&", "kind:checkpoint")
        assert user.pane("timeline").count("◆") == 4 and "check_stock" not in user.pane("timeline")
        await user.press("right")
        await user.is_at(127)
        await user.press("escape", "escape", "right")
        await user.is_at(128)


async def test_a_bad_query_is_explained_where_it_was_typed(order):
    async with debugger(order) as user:
        await user.answer("/", "/cart/total > ")
        await user.sees("bad query at column 15")
        await user.press(*"1000", "enter")
        await user.is_at(117)


async def test_a_long_search_shows_progress_and_escape_cancels_it(tmp_path):
    path = write_lines(tmp_path / "t.jsonl", [header(), *[say("user", "x")] * 10_000])
    async with debugger(path) as user:
        with user.on_a_slow_machine():
            await user.press("/", *"actor:z", "enter")
            await user.sees("Esc cancels")
            await user.press("escape")
        await user.sees("Cancelled.")


async def test_breakpoints_stop_running_and_playing(order):
    async with debugger(order, at="0") as user:
        await user.answer("B", "/cart/total > 1000")
        await user.press("B")
        await user.answer("a", "error")
        await user.press("escape")
        for key, step in ((".", 40), (".", 117), (",", 40)):
            await user.press(key)
            assert f"step {step}/" in user.header
        await user.press(*"++++++", "space")
        await user.sees("Breakpoint hit at step 117")
        await user.is_at(117)
        await user.press("B", "d", "escape", ".")
        await user.sees("No later breakpoint hit")


async def test_a_mark_keeps_its_note_and_follows_its_record(tmp_path):
    lines = [header(), say("user", "one"), say("user", "two")]
    path = write_lines(tmp_path / "t.jsonl", lines)
    async with debugger(path) as user:
        await user.answer("m", "look here")
        assert "⚑" in user.selected("timeline")
    write_lines(path, [lines[0], say("user", "zero"), *lines[1:], say("user", "three")])
    async with debugger(path) as user:
        await user.press("M")
        await user.sees("look here")
        await user.press("enter")
        await user.is_at(3)


async def test_compare_with_another_file(order, tmp_path):
    lines = order.read_text().splitlines(keepends=True)
    inserted = '{"type":"message","role":"user","content":"Hurry up"}\n'
    (tmp_path / "b").write_text("".join([*lines[:20], inserted, *lines[20:]]))
    async with debugger(order) as user:
        await user.press("=", "G")
        await user.answer("enter", str(tmp_path / "b"))
        await user.sees("diverges at step 20")
        assert (
            user.screen.count(" > ") == 1
            and "≠" not in user.screen
            and "turns 1 → 2 (+1)" in user.screen
        )
        await user.press("n")
        await user.sees("No more differences")


async def test_a_mistyped_pointer_is_named_when_nothing_hits(order):
    async with debugger(order, at="0") as user:
        await user.answer("B", "/cart/totl > 1000")
        await user.press(".")
        await user.sees("there has been no value at /cart/totl")
        await user.answer("/", "changed:/crat")
        await user.sees("there has been no value at /crat")
