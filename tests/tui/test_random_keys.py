import os
import random
import shutil

import pytest

from piloting import debugger
from support import FIXTURES, append_lines, call, patch, put, say
from unspool.formats import FORMAT_NAMES
from unspool_tui.actions import ACTIONS
from unspool_tui.screens.runs import RunsScreen

KEYS = [key for action in ACTIONS.values() if action.name != "quit" for key in action.keys]
GROWTH = [
    put("/n", 1),
    say("user", "[/x] \x1b[2J 日本"),
    call("c", "f", a=[1]),
    patch({"op": "remove", "path": "/x"}),
]


@pytest.mark.parametrize("name", FORMAT_NAMES)
@pytest.mark.thorough
async def test_random_keys_at_random_sizes_while_a_log_grows(name, tmp_path, monkeypatch):
    chance = random.Random(name)
    monkeypatch.setenv("VISUAL", "true")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(FIXTURES / name, tmp_path / "logs")
    growing = shutil.copy(FIXTURES / "unspool" / "trip.jsonl", tmp_path / "logs" / "zz.jsonl")
    async with debugger("logs", size=(40, 10)) as user:
        # A longer run also presses keys while work goes on, which no seed can repeat.
        press = user.pilot.press if "UNSPOOL_FUZZ_ROUNDS" in os.environ else user.press
        for number in range(int(os.environ.get("UNSPOOL_FUZZ_ROUNDS", "35"))):
            if number % 15 == 14:
                await user.pilot.resize_terminal(chance.randint(40, 170), chance.randint(10, 50))
            append_lines(growing, [chance.choice(GROWTH)])
            in_dialog = user.app.screen is not user.app.debugger
            leaving = in_dialog and chance.random() < 0.3
            await press(chance.choice(["escape", "enter"] if leaving else KEYS))
            assert "\x1b" not in user.screen
        for _ in range(10):
            if isinstance(user.app.screen, RunsScreen):  # Only opening a run leaves the table.
                await user.press("ctrl+u", "enter")
            elif user.app.screen is not user.app.debugger:
                await user.press("escape")
        await user.pilot.resize_terminal(140, 40)
        await user.press("left", "home")  # A step stops play, if that is on.
        await user.is_at(0)
