"""What the model was sent, on the command line and on the screen; and steering a proxied run."""

import json
import subprocess
from dataclasses import replace

import pytest

import unspool
from indexing import index_small_logs
from piloting import debugger
from scripted_provider import KEY, Reply
from support import FIXTURES, UNSPOOL, json_rows, run_cli
from unspool.analysis.requests import read_request, request_changes
from unspool.model.request import NO_REQUESTS
from unspool_tui.launch import Launch, demo_launch

FORGETFUL = """
    def sent(messages):
        if len(messages) < 6:
            return messages
        cut = messages[3] | {"content": '{"total": 4999}'}
        return [system("Be brief. Mention parrots."), messages[2], cut, *messages[4:]]
    loop([system("Be brief."), user("Refund order A-1.")], sent=sent)
"""


@pytest.fixture
def forgetful(bench):
    bench.write_agent(FORGETFUL)
    bench.run()
    return bench.log


def test_dropped_and_rewritten_messages_are_called_out(forgetful):
    (row,) = json_rows(run_cli("request", forgetful, "--json"))
    assert [(each["kind"], each.get("message")) for each in row["changes"]] == [
        ("system_prompt", None),
        ("dropped", 0),
        ("rewritten", 1),
        ("added", 3),
    ]
    assert row["changes"][1]["before"] == "Refund order A-1."
    assert (row["step"], row["retries"], row["seconds"] > 0) == (6, 0, True)
    plain = run_cli("request", forgetful, "--at", 5)
    assert len(json.loads(plain.stdout)["messages"]) == 4
    assert "The request of step 4" in plain.stderr
    assert len(unspool.open(forgetful).timeline().at().messages) == 6


def test_where_there_is_no_request_it_says_so(forgetful):
    early = run_cli("request", forgetful, "--at", 1)
    assert (early.returncode, "the first is at step 2" in early.stderr) == (1, True)
    other = run_cli("request", FIXTURES / "chat" / "openai.json")
    assert (other.returncode, NO_REQUESTS in other.stderr) == (1, True)


@pytest.mark.parametrize(
    ("query", "steps"),
    [
        ("parrots", [6]),
        ('sent:"refund order"', [2, 4]),
        ('actor:assistant -sent:"refund order"', [6]),
    ],
)
def test_requests_are_searchable(forgetful, query, steps):
    rows = json_rows(run_cli("log", forgetful, "--where", query, "--json"))
    assert [row["step"] for row in rows] == steps


def test_logs_joined_end_to_end_keep_their_own_requests(bench, forgetful):
    other = bench.rerun("--system-prompt", "Be loud.").log
    joined = bench.folder / "joined.jsonl"
    joined.write_text(forgetful.read_text() + other.read_text())
    for thread, prompt in (("run", "Be brief."), ("rerun1", "Be loud.")):
        body = json.loads(run_cli("request", joined, "--thread", thread, "--at", 2).stdout)
        assert body["messages"][0]["content"] == prompt


def test_requests_come_back_from_the_index_of_a_log_that_has_grown(forgetful, monkeypatch):
    def requests():
        history = unspool.open(forgetful).timeline().history
        return [read_request(history, each.step) for each in history.index.model_calls]

    expected, lines = requests(), forgetful.read_bytes().splitlines(keepends=True)
    folded = index_small_logs(monkeypatch)
    forgetful.write_bytes(b"".join(lines[:5]))
    assert requests() == expected[:2]
    forgetful.write_bytes(b"".join(lines))
    folded.clear()
    assert (requests(), requests()) == (expected, expected)
    assert sum(folded) <= len(b"".join(lines[5:]))


def test_a_fork_keeps_the_conversation_and_claims_no_requests(bench, forgetful):
    out = bench.folder / "fork.jsonl"
    forked = run_cli("fork", forgetful, "--at", 3, "--result", "/total=49.99", "--out", out)
    assert "but not the requests" in forked.stderr
    end = unspool.open(out).timeline().at()
    assert end.messages[-1].content == '{"order": "A-1", "total": 49.99}'
    assert (end.run.system_prompt, run_cli("request", out).returncode) == ("Be brief.", 1)


async def test_the_request_tab_and_the_system_prompt(forgetful):
    async with debugger(forgetful) as user:
        await user.press("4", "z", "right_square_bracket")
        assert "system prompt" in user.screen
        assert "may not be what" not in user.screen
        await user.press("right_square_bracket")
        assert "Since step 4: 1 message added · 1 dropped · 1 rewritten" in user.screen
        assert "- dropped user message 0: Refund order A-1." in user.screen
        assert "tools get_order, refund" in user.screen
        await user.press("home")
        assert "The first request is at step 2." in user.screen
    async with debugger(FIXTURES / "chat" / "openai.json") as user:
        await user.press("4", "z", "right_square_bracket", "g")
        assert NO_REQUESTS in user.screen


async def test_the_demo_is_edited_and_rerun_with_no_key():
    async with debugger(launch=demo_launch("refund")) as user:
        await user.answer("colon", "3")
        await user.press("f", "down", "down", "down", "down", "enter", "ctrl+u", *"49.99", "enter")
        await user.press("ctrl+s")
        assert "unspool_demos.refund" in user.screen
        assert "side effects: get_order, get_policy, refund" in user.prose
        await user.press("enter")
        await user.sees("1 replayed, 1 edited, 3 live")
        await user.sees("46.49 EUR are on their way")
        assert "rerun-3-" in user.header
        assert "refund" in user.pane("threads")


async def test_a_breakpoint_stops_an_unmodified_agent_before_its_tool_runs(bench, monkeypatch):
    for name, value in bench.provider.environment.items():
        monkeypatch.setenv(name, value)
    command = [*UNSPOOL, "run", f"--out={bench.log}", "--await-debugger", "--", *bench.command]
    launch = Launch([bench.log], follow=True, breakpoints=["kind:call tool:get_order"])
    launch = replace(launch, command=command, command_folder=bench.folder, first_file=bench.log)
    async with debugger(launch=launch) as user:
        await user.sees("Breakpoint hit at step 2")
        await user.until(lambda: "paused" in user.header)
        assert unspool.open(bench.log).timeline().last_step == 2
        await user.press("P")
        await user.is_at(3)
        await user.until(lambda: "paused" in user.header)
        assert len(bench.provider.seen) == 1
        await user.press("r")
        assert "cannot reach a running agent's memory" in user.prose
        await user.press("escape", "P")
        await user.is_at(5)
        assert len(bench.provider.seen) == 2
        await user.press("p")
        await user.sees("run ended")


async def test_requests_that_time_out_during_a_pause_are_not_paid_for(bench):
    bench.write_agent("""
        import socket
        socket.setdefaulttimeout(0.2)
        for attempt in range(10_000):
            try:
                print(complete([user("Go.")])["content"])
                break
            except OSError:
                open(f"gave-up-{attempt}", "w").close()
                socket.setdefaulttimeout(0.2 if attempt < 2 else None)
    """)
    bench.provider.script = lambda seen: Reply("ok")
    words = [*UNSPOOL, "run", f"--out={bench.log}", "--await-debugger", "--", *bench.command]
    options = {"cwd": bench.folder, "env": bench.environment(), "stdout": subprocess.PIPE}
    with subprocess.Popen(words, **options) as process:
        async with debugger(bench.log, follow=True, breakpoints=["Go."]) as user:
            await user.until((bench.folder / "gave-up-2").exists)
            await user.sees("Breakpoint hit at step 1")
            await user.press("p")
            await user.sees("run ended")
        assert process.stdout.read() == b"ok\n"
    steps = unspool.open(bench.log).timeline().steps()
    assert ([step.kind for step in steps], len(bench.provider.seen)) == (
        ["message", "message", "event"],
        1,
    )


# Side chats


def ask(bench, path, *options, **more):
    bench.provider.script = lambda seen: Reply("Because of the cents.")
    question = ("--side-chat", "--ask", "--message", "Why so much?", "--selection", "four 999")
    return bench.cli("fork", path, *question, *options, **more)


@pytest.mark.parametrize("unset", ["OPENAI", "ANTHROPIC"])
def test_a_side_chat_gets_its_answer(bench, unset):
    env = {f"{unset}_API_KEY": None, f"{unset}_BASE_URL": None, "UNSPOOL_MODEL": "helper"}
    source = FIXTURES / "unspool" / "trip.jsonl"
    result = ask(bench, source, "--yes", "--out", "side.jsonl", env=env)
    assert (result.returncode, result.stdout) == (0, "Because of the cents.\n")
    assert bench.provider.url.removeprefix("http://") in result.stderr
    (seen,) = bench.provider.seen
    first = unspool.open(source).timeline().at().messages[0].content
    assert all(part in seen.asked[0] for part in (first, "four 999", "Why so much?"))
    end = unspool.open(bench.folder / "side.jsonl").timeline().at()
    assert [it.content for it in end.messages] == ["Why so much?", "Because of the cents."]
    assert (end.run.model, end.run.total_tokens) == ("helper", 110)


@pytest.mark.parametrize("folder", sorted(FIXTURES.iterdir()), ids=lambda path: path.name)
@pytest.mark.thorough
def test_a_side_chat_can_be_asked_of_every_format(bench, folder):
    threads = unspool.open(folder).timelines.values()
    can_chat = (each for each in threads if folder.name != "ahp" or "garden" in each.file)
    thread = max(can_chat, key=lambda each: len(each.at().messages))
    (row,) = json_rows(ask(bench, folder, "--thread", thread.id, "--yes", "--json"))
    assert row["answer"] == "Because of the cents."


def test_nothing_is_sent_without_a_provider_or_a_confirmation(bench):
    source = FIXTURES / "unspool" / "trip.jsonl"
    unset = ask(bench, source, "--yes", env=dict.fromkeys(bench.provider.environment))
    assert (unset.returncode, "set OPENAI_API_KEY or" in unset.stderr) == (2, True)
    unconfirmed = ask(bench, source)
    assert (unconfirmed.returncode, unconfirmed.paid) == (2, 0)
    wrong = ask(bench, source, "--yes", "--out", "side.jsonl", env={"OPENAI_API_KEY": KEY + "x"})
    assert "answered 401: Incorrect API key: Bearer [masked]" in wrong.stderr
    assert KEY not in (bench.folder / "side.jsonl").read_text()


async def test_the_dialog_asks_and_takes_a_follow_up(bench, monkeypatch):
    for name, value in bench.provider.environment.items():
        monkeypatch.setenv(name, value)
    bench.provider.script = lambda seen: Reply(f"Answer number {len(seen.asked)}.")
    async with debugger(FIXTURES / "unspool" / "trip.jsonl") as user:
        await user.press("s")
        await user.press(*"Why?", "enter")
        assert bench.provider.url.removeprefix("http://") in user.screen
        assert bench.provider.seen == []
        await user.press("enter")
        await user.sees("answered")
        await user.answer("s", "And then?")
        await user.until(lambda: user.pane("timeline").count("answered") == 2)
    assert bench.provider.seen[1].turns[1:] == [
        ("assistant", "Answer number 1."),
        ("user", "And then?"),
    ]


def lost_messages(log):
    history = unspool.open(log).timeline().history
    changes = (
        it for call in history.index.model_calls for it in request_changes(history, call.step)
    )
    return [each.summary for each in changes if each.loses_history]


def test_arguments_that_come_back_spelled_otherwise_are_not_rewritten(bench):
    bench.provider.script = lambda seen: Reply("Adding.", [("add", {"b": 1.0, "a": 2})])
    bench.write_agent("""
        history = [user("Add.")]
        history.append(reply := complete(history))
        reply["tool_calls"][0]["function"]["arguments"] = '{"a":2,"b":1}'
        added = {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": "3"}
        complete([*history, added])
    """)
    bench.run()
    assert lost_messages(bench.log) == []


def test_a_reply_after_an_assistants_message_is_not_rewritten(bench):
    bench.provider.script = lambda seen: Reply("Adding.", [("add", {})])
    bench.write_agent("""
        history = [user("Add."), {"role": "assistant", "content": "So far: nothing."}]
        history += json.load(post({"input": history}, "/responses"))["output"]
        call_id = history[-1]["call_id"]
        history.append({"type": "function_call_output", "call_id": call_id, "output": "3"})
        post({"input": history}, "/responses").read()
    """)
    bench.run()
    assert lost_messages(bench.log) == []


def test_a_reply_that_comes_back_as_a_reference_is_not_dropped(bench):
    bench.provider.script = lambda seen: Reply("Hello.")
    read = bench.provider._read_responses
    bench.provider._read_responses = lambda body: read(body | {"input": body["input"][-1:]})
    bench.write_agent("""
        said = json.load(post({"input": [user("Hi.")]}, "/responses"))["output"][-1]
        again = [user("Hi."), {"type": "item_reference", "id": said["id"]}, user("Bye.")]
        post({"input": again}, "/responses").read()
    """)
    bench.run()
    assert (lost_messages(bench.log), len(unspool.open(bench.log).timelines)) == ([], 1)
