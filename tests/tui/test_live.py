import json

from piloting import debugger
from support import append_lines, call, header, put, replace_by_rename, say, write_lines


async def test_follow_mode_lets_go_when_the_user_moves_back_and_counts_new_steps(tmp_path):
    path = write_lines(tmp_path / "t.jsonl", [header(), put("/n", 1)])
    async with debugger(path) as user:
        append_lines(path, [put("/n", 2)])
        await user.sees("n 1 → 2")
        assert "● live" in user.header
        await user.press("left")
        append_lines(path, [put("/n", 3), put("/n", 4)])
        await user.sees("+2 new")
        assert "step 1/4" in user.header
        await user.press("F")
        append_lines(path, [put("/n", 5)])
        await user.is_at(5)


async def test_follow_mode_stops_at_a_breakpoint_but_not_at_an_old_hit(tmp_path):
    path = write_lines(tmp_path / "t.jsonl", [header(), put("/n", 9), put("/n", 0)])
    async with debugger(path, breakpoints=["/n > 5"]) as user:
        append_lines(path, [put("/n", 1)])
        await user.is_at(3)
        append_lines(path, [put("/n", 2), put("/n", 6), put("/n", 7)])
        await user.sees("Breakpoint hit at step 5")
        await user.sees("step 5/6")


async def test_a_file_that_is_not_there_yet_and_is_then_overwritten_and_deleted(tmp_path):
    path = tmp_path / "t.jsonl"
    async with debugger(path, follow=True) as user:
        await user.sees("waiting for a first record")
        await user.press("right", "b", "f")
        write_lines(path, [header(), put("/old", 1)])
        await user.sees("old 1")
        write_lines(path, [header(), put("/new", 2)])
        await user.sees("new 2")
        assert "t~overwritten" in user.pane("threads") and "old" not in user.pane("state")
        path.unlink()
        await user.sees("file gone")


async def test_a_sub_agent_appears_in_a_followed_folder(tmp_path):
    write_lines(tmp_path / "a.jsonl", [header("main")])
    async with debugger(tmp_path) as user:
        write_lines(tmp_path / "b.jsonl", [header("helper", parent="main"), put("/a", 1)])
        await user.sees("└ ● helper")
        await user.press(">")
        await user.sees("helper › step 1/1")


async def test_patches_that_a_runtime_erases_stay_on_the_timeline(tmp_path):
    def version(number, state, values):
        patches = [{"patch": {"ops": [{"op": "set", "path": ["n"], "value": n}]}} for n in values]
        thread = {"id": "t", "messages": [], "state": state, "patches": patches, "_version": number}
        replace_by_rename(tmp_path / "t.json", json.dumps(thread))

    version(1, {}, [11])
    async with debugger(tmp_path / "t.json") as user:
        version(2, {}, [11, 22])
        await user.is_at(2)
        version(3, {"n": 33}, [])
        await user.sees("n 22 → 33")
        await user.press("left")
        assert "n 11 → 22" in user.pane("state")


async def test_the_cursor_stays_on_its_record_when_history_is_revised(tmp_path):
    def line(uuid, parent, role, text):
        said = {
            "role": role,
            "content": text if role == "user" else [{"type": "text", "text": text}],
        }
        return {"type": role, "uuid": uuid, "parentUuid": parent, "sessionId": "s", "message": said}

    start = [line("a", None, "user", "one"), line("b", "a", "assistant", "two")]
    path = write_lines(tmp_path / "s.jsonl", [*start, line("c", "b", "user", "abandoned")])
    async with debugger(path, at="2") as user:
        append_lines(path, [line("d", "b", "user", "instead")])
        await user.until(lambda: "instead" in user.pane("timeline"))
        assert "two" in user.selected("timeline") and "abandoned" not in user.pane("timeline")
        assert "branch@2" in user.pane("threads")


async def test_the_error_keys_reach_a_finding_that_has_only_just_arrived(tmp_path, monkeypatch):
    monkeypatch.setattr("unspool_tui.session.session._RECOUNT_SPACING", 10**9)
    path = write_lines(tmp_path / "t.jsonl", [header()])
    async with debugger(path) as user:
        for name in "abc":
            append_lines(path, [call(name, "poll"), say("tool", "no", tool_call_id=name)])
        await user.is_at(6)
        await user.press("E")
        assert "step 5/6" in user.header
