"""Finding runs among many, and reading their steps, with real keys."""

import shutil

import pytest

from piloting import debugger
from support import FIXTURES, call, header, json_rows, put, run_cli, say, write_lines

FAILED = (7, 58, 123, 200, 261, 333, 404, 470, 499)
CLAUDE = FIXTURES / "claude-code"


def line(number, kind, content, **keys):
    message = {"role": kind, "content": content}
    if kind == "assistant":
        usage = {"input_tokens": 1000, "output_tokens": 100}
        stop = "end_turn" if content[0]["type"] == "text" else "tool_use"
        message |= {"id": f"m{number}", "model": "claude-sonnet-4-5", "usage": usage}
        message["stop_reason"] = stop
    return {
        "type": kind,
        "uuid": f"u{number}",
        "parentUuid": f"u{number - 1}" if number > 1 else None,
        "sessionId": "s",
        "cwd": "/srv/bakery",
        "timestamp": f"2026-03-01T10:00:{number * 2:02}Z",
        "message": message,
        **keys,
    }


def text(words):
    return [{"type": "text", "text": words}]


def use(name, **arguments):
    return [{"type": "tool_use", "id": f"t-{name}", "name": name, "input": arguments}]


def result(name, content, **keys):
    return [{"type": "tool_result", "tool_use_id": f"t-{name}", "content": content, **keys}]


@pytest.fixture
def session(tmp_path):
    todos = [
        {"content": "Read", "status": "completed", "activeForm": "Reading"},
        {"content": "Mend", "status": "pending", "activeForm": "Mending"},
    ]
    reminder = {"attachment": {"type": "task_reminder", "content": []}}
    lines = [
        line(1, "user", "Mend the oven"),
        line(2, "attachment", "", **reminder),
        line(3, "assistant", use("Bash", command="pytest oven.py")),
        line(4, "user", result("Bash", "Exit code 1\n1 failed", is_error=True)),
        line(5, "assistant", use("Edit", file_path="/o.py", old_string="a=1", new_string="a=2")),
        line(6, "user", result("Edit", "updated")),
        line(7, "assistant", use("TodoWrite", todos=todos)),
        line(8, "user", result("TodoWrite", "ok")),
        line(9, "assistant", text("Mended.")),
        line(10, "user", "Explain"),
        line(
            11,
            "assistant",
            text("# Cause\n\nThe **timer** was `off`.\n\n- see [it](http://x.test)"),
        ),
        line(12, "attachment", "", **reminder),
    ]
    return write_lines(tmp_path / "s.jsonl", lines)


def write_runs(folder, count):
    folder.mkdir()
    for number in range(count):
        lines = [
            line(1, "user", f"Bake batch {number}"),
            line(2, "assistant", use("Bash", command="bake")),
            line(3, "user", result("Bash", "the oven is cold" if number == 3 else "baked")),
            line(4, "assistant", text("Done.")),
        ]
        if number in FAILED:
            lines[-1] = line(4, "assistant", text("API Error: 500"), isApiErrorMessage=True)
        day = f"2026-{1 + number // 300:02}-{1 + number // 20 % 15:02}T{number % 20:02}"
        for each in lines:
            each |= {"sessionId": f"run-{number:04}", "timestamp": day + each["timestamp"][13:]}
        write_lines(folder / f"run-{number:04}.jsonl", lines)
    return folder


async def test_find_the_failed_runs_among_500(tmp_path):
    async with debugger(write_runs(tmp_path / "runs", 500), size=(120, 35)) as user:
        await user.sees("500 runs · 9 failed · ≈")
        assert "Bake batch 499" in user.lines[3]
        await user.press(*"failed")
        await user.sees("9 of 500 runs")
        shown = [int(each.split("batch ")[1].split()[0]) for each in user.lines if "batch" in each]
        assert shown == sorted(FAILED, reverse=True)
        await user.press("down", "enter")
        await user.until(lambda: "failed" in user.header and "Bake batch 470" in user.screen)
        await user.press("escape")
        await user.until(lambda: any("▌" in it and "batch 470" in it for it in user.lines))
        await user.press("escape", *["left"] * 3)
        await user.until(lambda: "Status▴" in user.screen and user.screen.count("✗ failed") == 9)


async def test_a_query_runs_in_every_thread_and_comes_back_to_its_hits(tmp_path):
    folder = write_runs(tmp_path / "runs", 80)
    async with debugger(folder) as user:
        await user.sees("80 runs")
        await user.press(*"cold", "enter")
        await user.sees("1 hit · 80 threads searched")
        assert "Bake batch 3" in user.lines[1] and "the oven is cold" in user.lines[1]
        await user.press("enter")
        await user.is_at(3)
        assert "$ bake" in user.pane("detail")
        await user.press("ctrl+o")
        await user.sees("Steps that match cold")


async def test_another_log_opens_without_quitting(session):
    async with debugger(session) as user:
        await user.answer("ctrl+e", "nowhere")
        await user.sees("nowhere: no such file")
        user.app.screen.query_one("Input").value = str(FIXTURES / "unspool" / "trip.jsonl")
        await user.press("enter")
        await user.sees("trip › step 14/14")


def test_threads_and_log_take_queries_over_every_thread(tmp_path):
    folder = write_runs(tmp_path / "runs", 130)
    shutil.copytree(CLAUDE, folder / "more")

    def ids(*arguments):
        return [row["id"] for row in json_rows(run_cli("threads", folder, "--json", *arguments))]

    failed = ["run-0123", "run-0058", "run-0007"]
    assert ids("--where", "status:failed model:sonnet", "--sort", "activity") == failed
    assert ids("--where", "format:claude cold") == ["run-0003"]
    assert ids("--where", "since:2026-01-07T05:00 batch")[0] == "run-0125"
    assert run_cli("threads", folder, "--where", "format:codex").returncode == 1
    (hit,) = json_rows(run_cli("log", folder, "--all", "--where", "cold", "--json"))
    assert (hit["thread"], hit["step"], hit["snippet"]) == ("run-0003", 3, "the oven is cold")
    every = json_rows(run_cli("log", folder, "--all", "--json"))
    rows = json_rows(run_cli("threads", folder, "--json"))
    assert len(every) == sum(row["steps"] for row in rows) and any(row["parent"] for row in rows)
    assert next(row for row in rows if row["id"] == "run-0000")["estimated_cost"] == 0.009


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["threads", "--where", "status:broken"], "'broken' is not a status"),
        (["threads", "--where", "since:lately"], "since: takes an age"),
        (["log", "--where", "status:failed"], "'status:' is for the table of runs"),
        (["log", "--all", "--follow"], "--all cannot be used"),
    ],
)
def test_a_bad_query_over_threads_says_why(session, arguments, cause):
    done = run_cli(arguments[0], session, *arguments[1:])
    assert done.returncode == 2 and cause in done.stderr


async def test_steps_read_as_they_did_in_the_agent(session):
    async with debugger(session) as user:
        shown = user.pane("detail")
        assert "The timer was off." in shown and "• see it (http://x.test)" in shown
        await user.answer(":", "4")
        assert "error $ pytest oven.py" in user.pane("detail")
        assert "$ pytest oven.py → " in user.selected("timeline")
        assert "2.0s" in user.selected("timeline") and "+2.0s" not in user.selected("timeline")
        await user.press("y")
        assert user.app.clipboard == "$ pytest oven.py\n1 failed"
        await user.press("enter", "right")
        assert "-a=1 +a=2" in user.prose and "old_string" not in user.prose
        await user.press("v")
        assert "old_string" in user.prose
        await user.press("v", "right", "right")
        assert "✓ Read ☐ Mend" in user.prose


async def test_bookkeeping_is_folded_with_no_renumbering(session):
    def numbers():
        rows = (each[1:].split() for each in user.pane("timeline").split("\n")[1:])
        return [int(row[0].rstrip("!")) for row in rows if row and row[0][0].isdigit()]

    async with debugger(session) as user:
        await user.is_at(11)
        assert numbers() == [0, 1, *range(3, 12)] and "── Turn 2" in user.pane("timeline")
        await user.press("home", "right", "right")
        await user.is_at(3)
        await user.answer(":", "2")
        assert numbers()[:3] == [0, 2, 3]
        await user.press("i")
        assert numbers() == list(range(13))
        await user.press("i", "home")
        assert numbers() == [0, 1, 10]
        await user.press("i", "end", "up", "up")
        await user.is_at(9)


async def test_enter_steps_into_a_sub_agent_and_back():
    async with debugger(CLAUDE) as user:
        parent = user.app.debugger.session.cursor
        (child,) = parent.timeline.children()
        step = parent.history.index.calls_by_id[child.parent_call].step
        await user.answer(":", str(step))
        await user.press("enter")
        assert user.app.debugger.session.cursor.timeline is child
        await user.press("ctrl+o")
        assert (user.app.debugger.session.cursor, parent.step) == (parent, step)


async def test_enter_steps_into_the_subgraph_that_a_node_ran():
    async with debugger(FIXTURES / "langgraph" / "bakery.sqlite") as user:
        session = user.app.debugger.session
        order = session.catalog.choose("order")
        session.jump(next(it.number for it in order.steps() if it.actor == "packing"), order)
        await user.until(lambda: "↳" in user.selected("timeline"))
        await user.press("enter")
        assert session.cursor.timeline.id.startswith("order~packing:")
        assert session.cursor.timeline.parent == "order"


async def test_a_sub_agent_with_no_link_is_known_by_its_prompt(tmp_path):
    lines = [header(), call("a", "ask", task="Count the eggs"), call("b", "ask", task="Other")]
    lines += [header("kid", parent="t"), say("user", "Count the eggs", thread="kid")]
    async with debugger(write_lines(tmp_path / "t.jsonl", lines)) as user:
        assert "↳" not in user.selected("timeline")
        await user.press("left", "enter")
        assert "kid › step 1/1" in user.header


async def test_the_layout_follows_content_and_is_remembered(tmp_path):
    chat = write_lines(tmp_path / "chat.jsonl", [header(), say("user", "hi"), call("c", "look")])
    async with debugger(chat, size=(160, 40)) as user:
        boxes = user.app.debugger.boxes
        assert [name for name, box in boxes.items() if box.display] == ["timeline", "detail"]
        assert boxes["timeline"].region.y == boxes["detail"].region.y
        assert "Enter read" in user.lines[-1]
        before = boxes["timeline"].size.width
        await user.press(")", ")")
        assert (grown := boxes["timeline"].size.width) > before
        await user.press("4")
        assert "v raw" in user.lines[-1]
    async with debugger(chat, size=(160, 40)) as user:
        assert user.app.debugger.boxes["timeline"].size.width == grown
        await user.press("4", "_")
    state = write_lines(tmp_path / "state.jsonl", [header(), put("/a", 1)])
    async with debugger(state, size=(160, 40)) as user:
        assert "3 State" in user.screen and "4 Step" not in user.screen
        await user.press("4")
        assert "4 Step" in user.screen


async def test_prompts_have_history_and_help_is_searchable(session):
    async with debugger(session) as user:
        await user.answer("/", "oven")
        await user.answer("/", "timer")
        await user.press("?", "/", *"blame")
        assert "Blame: the steps" in user.prose and "Step back" not in user.prose
    async with debugger(session) as user:
        await user.press("&", "up", "up", "enter")
        await user.sees("& oven")


@pytest.mark.parametrize(
    "piece", ["## Part\n\nSome *text* here.\n\n", "- item\n", "x = 1\n", "ab "]
)
async def test_a_huge_message_is_parsed_only_as_far_as_it_is_read(tmp_path, monkeypatch, piece):
    from unspool_tui.drawing import markdown

    parsed, parse = [], markdown._parse
    monkeypatch.setattr(markdown, "_parse", lambda chunk: parsed.append(len(chunk)) or parse(chunk))
    content = ("```python\n" if "=" in piece else "# Top\n") + piece * (2_000_000 // len(piece))
    log = write_lines(tmp_path / "t.jsonl", [header(), say("assistant", content)])
    async with debugger(log) as user:
        await user.press("enter", "pagedown", "pagedown")
        assert piece.split()[1 if piece[0] in "#-" else 0] in user.prose
    assert sum(parsed) < 50_000


def test_markdown_loses_no_word_and_sends_no_control_character():
    from unspool_tui.drawing.markdown import markdown_lines

    source = (
        "<script>one</script> \x1b[2Jtwo __init__.py\n\n[three]: http://four.test\n\n"
        "![five](six.png)\n\n| seven | eight |\n|-|-|\n| nine | ten |\n\n3. eleven\n\n> twelve\n"
    )
    shown = "\n".join("".join(it for it, _ in row) for row in markdown_lines(source, 60))
    words = "<script>one two __init__.py three four five six.png seven eight nine ten twelve"
    assert [word for word in (*words.split(), "3. eleven") if word not in shown] == []
    assert "\x1b" not in shown


async def test_a_large_folder_of_documents_and_databases_fills_in_too(tmp_path):
    folder = write_runs(tmp_path / "runs", 70)
    shutil.copytree(FIXTURES, folder / "stores")
    async with debugger(folder) as user:
        await user.until(lambda: " runs · " in user.header and "not read" not in user.header)


def test_an_early_codex_result_says_how_long_it_took():
    from unspool.formats.codex.lines import stated_seconds

    assert stated_seconds('{"output":"","metadata":{"exit_code":0,"duration_seconds":2.5}}') == 2.5
    assert stated_seconds('{"output":"","metadata":{"exit_code":0}}') is None
