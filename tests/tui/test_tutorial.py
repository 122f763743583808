"""The tutorial's walks on the order demo, key for key, at 80 by 24 and with real agents."""

from dataclasses import replace

import unspool
from piloting import debugger
from unspool_tui.launch import demo_launch

SIZE = (80, 24)
TO_THE_GUILTY_RESULT = ["3", "down", "b", "o"]
FIX_THE_PRICE = ["down", "down", "down", "enter", *"24.9", "enter", "ctrl+s"]


async def test_from_the_wrong_total_to_the_guilty_result_then_fork_fix_and_compare():
    async with debugger(launch=demo_launch("order"), size=SIZE) as user:
        assert "total 5877.65" in user.screen and "Scripted run" in user.screen
        await user.press(*TO_THE_GUILTY_RESULT)
        await user.is_at(116)
        assert len(TO_THE_GUILTY_RESULT) <= 12 and '"cents"' in user.pane("detail")
        await user.press("right", "f", *FIX_THE_PRICE)
        await user.until(lambda: "total 947.45" in user.screen and "completed" in user.header)
        await user.press("=")
        await user.sees("diverges at step 118")
        assert "/cart/items/toner/unit_price 2490 → 24.9" in user.screen


async def test_stop_the_live_agent_at_a_breakpoint_and_restore_it_with_the_fix():
    launch = demo_launch("order", live=True)
    # Starting paused stands in for the time that the real demo leaves a person to press p.
    launch = replace(launch, command=[*launch.command[:-2], "--wait"])
    async with debugger(launch=launch, size=SIZE) as user:
        await user.sees("agent paused")
        await user.press("P")
        await user.is_at(3)
        await user.answer("B", "/cart/total > 1000")
        await user.press("p")
        await user.sees("Breakpoint hit at step 117")
        await user.until(lambda: "agent paused" in user.header and "waiting" not in user.header)
        assert unspool.open(launch.paths[0]).timeline().last_step == 117
        await user.press("r", *FIX_THE_PRICE)
        await user.is_at(118)
        await user.press("p")
        await user.sees("agent gone")
        await user.sees("total 947.45")
    timeline = unspool.open(launch.paths[0]).timeline()
    assert (timeline.step(118).kind, timeline.at("end").value("/status")) == ("restore", "ordered")
