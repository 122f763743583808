"""Sessions that the real SDK writes while they are followed, and forks that its Runner resumes."""

import importlib

import pytest

import unspool
from formats.message_list_forks import (
    CONVERSATIONS,
    forker,
    longest_conversation,
    marked_edits,
    missing,
)
from support import FIXTURES, call, header, json_rows, run_cli, say, write_lines

LOGS = FIXTURES / "openai-agents"


@pytest.fixture
def sdk():
    pytest.importorskip("agents")
    return importlib.import_module("formats.openai_agents.garage")


@pytest.fixture
def garage(sdk):
    return sdk.Garage()


@pytest.fixture
def fork(tmp_path):
    return forker(tmp_path, "openai-agents")


def texts(timeline, at="end"):
    return [each.content for each in timeline.at(at).messages]


async def resume_from_every_step(timeline, garage, fork):
    for step in range(timeline.last_step + 1):
        edits, marks = marked_edits(timeline, step)
        plan = fork(timeline, step, **edits)
        assert not missing(marks, await garage.resume(plan.written.resume)), step
        continued = unspool.open(plan.path)
        assert not continued.problems
        assert texts(continued.timeline())[-1] == "Noted."


@pytest.mark.parametrize("id", ["pedals", "chain", "chain/at-home"])
async def test_the_model_gets_the_edits_from_every_cut(garage, fork, id):
    await resume_from_every_step(unspool.open(LOGS).timelines[id], garage, fork)


@pytest.mark.parametrize("name", ["trip.db", "trip-advanced.db"])
async def test_the_model_gets_the_edits_from_every_cut_of_a_sample(garage, fork, upstream, name):
    for timeline in unspool.open(upstream / "openai-agents" / "samples" / name).timelines.values():
        await resume_from_every_step(timeline, garage, fork)


@pytest.mark.parametrize("format", [*CONVERSATIONS, "pydantic-ai"])
async def test_a_fork_from_another_format_resumes(garage, fork, format):
    timeline = longest_conversation(format)
    edits, marks = marked_edits(timeline, "end")
    plan = fork(timeline, system_prompt="edited-prompt.", **edits)
    assert not missing([*marks, "edited-prompt."], await garage.resume(plan.written.resume))


async def test_an_unedited_fork_sends_what_the_source_would(sdk, garage, fork, tmp_path):
    session = sdk.SQLiteSession("s", tmp_path / "source.db")
    await garage.repair(session)
    plan = fork(unspool.open(tmp_path / "source.db").timeline())
    await garage.turn(session, "next message")
    session.close()
    expected = garage.inputs[-1]
    assert await garage.resume(plan.written.resume) == expected
    assert "'Mechanic'" in plan.written.resume


async def test_text_for_reasoning_or_a_call_goes_beside_it(garage, fork):
    timeline = unspool.open(LOGS).timelines["pedals"]
    call_id = timeline.at(4).messages[3].tool_calls[0].id
    edits = {"message_texts": {1: "Hm.", 3: "First:"}, "arguments": {(3, call_id): {"part": "x"}}}
    sent = await garage.resume(fork(timeline, 7, **edits).written.resume)
    assert (sent[1]["type"], sent[2]["content"], sent[4]["content"]) == (
        "reasoning",
        "Hm.",
        "First:",
    )
    assert (sent[5]["call_id"], sent[5]["arguments"]) == (call_id, '{"part":"x"}')


async def test_an_unanswered_call_is_dropped_as_the_warning_says(garage, fork):
    timeline = unspool.open(LOGS).timelines["pedals"]
    plan = fork(timeline, 6)
    assert "leaves it out of what the model is sent" in plan.warnings[0]
    assert missing(['belt\\"}'], await garage.resume(plan.written.resume))
    plan = fork(timeline, 6, {"pending_calls": "stand-in"})
    assert not missing(['belt\\"}', "stand-in result"], await garage.resume(plan.written.resume))
    assert "reasoning item" in fork(timeline, 2).warnings[0]


async def test_calls_that_share_an_id_all_reach_the_model(garage, fork, tmp_path):
    lines = [header(), say("user", "Go")]
    for word in ("first", "second"):
        lines += [call("c", "stock", part=word), say("tool", f"{word} result", tool_call_id="c")]
    timeline = unspool.open(write_lines(tmp_path / "run.jsonl", lines)).timeline()
    sent = await garage.resume(fork(timeline).written.resume)
    assert not missing(["first result", "second result"], sent)


async def test_a_side_chat_has_the_history(garage, fork):
    timeline = unspool.open(LOGS).timelines["bell"]
    plan = fork(timeline, 2, {"side_chat": True}, new_messages=["Why brass?"])
    sent = await garage.resume(plan.written.resume)
    assert len(sent) == 3 and not missing(["Brass ones.", "Why brass?"], sent)


async def test_the_command_keeps_renamed_tables_and_the_sdk_can_branch_the_fork(
    sdk, garage, tmp_path
):
    options = {"sessions_table": "chats", "messages_table": "items", "create_tables": True}
    source, out = tmp_path / "source.db", tmp_path / "fork.db"
    session = sdk.AdvancedSQLiteSession(session_id="s", db_path=source, **options)
    await garage.repair(session)
    session.close()
    flags = ["--to", "openai-agents", "--id", "it's", "--edit-message", "0=Squeak.", "--json"]
    (row,) = json_rows(run_cli("fork", source, "--out", out, *flags))
    assert (await garage.resume(row["resume"]))[0]["content"] == "Squeak."
    session = sdk.AdvancedSQLiteSession(session_id="it's", db_path=out, **options)
    await session.create_branch_from_turn(2, "other")
    assert len(await session.get_items()) == 8
    session.close()


async def test_a_plain_session_is_followed_through_pops_and_a_clear(sdk, garage, tmp_path, follow):
    session = sdk.SQLiteSession("s", path := tmp_path / "live.db")
    following = follow(path)
    await garage.turn(session, "One")
    thread = following.until(lambda: following.log.timelines.get("s"))
    await garage.turn(session, "Two")
    following.until(lambda: thread.last_step == 4)
    # Between two looks, so that the number of rows stays the same.
    await session.pop_item()
    await session.pop_item()
    await garage.turn(session, "Three")
    following.until(lambda: texts(thread) == ["One", "Noted.", "Three", "Noted."])
    assert (thread.step(5).kind, texts(thread, 4)[2]) == ("restore", "Two")
    assert [tuple(each) for each in thread.history.index.rewinds] == [(5, 2)]
    plan = forker(tmp_path, "openai-agents")(thread)
    assert missing(["Two"], await garage.resume(plan.written.resume))
    await session.clear_session()
    following.until(lambda: texts(thread) == [])
    await garage.turn(session, "Four")
    following.until(lambda: texts(thread) == ["Four", "Noted."])
    session.close()
    assert not following.log.problems


async def test_branches_and_usage_are_followed(sdk, garage, tmp_path, follow):
    path = tmp_path / "live.db"
    session = sdk.AdvancedSQLiteSession(session_id="s", db_path=path, create_tables=True)
    await garage.turn(session, "One")
    following = follow(path)
    main = following.log.timelines["s"]
    result = await sdk.Runner.run(garage.desk, "Two", session=session)
    following.until(lambda: main.last_step == 4)
    await session.store_run_usage(result)
    following.until(lambda: main.at("end").run.total_tokens == 220)
    for name, turn in ("b", 2), ("c", 3):
        await session.create_branch_from_turn(turn, name)
        await garage.turn(session, f"On {name}")
        await garage.turn(session, f"More on {name}")
    last = following.until(lambda: following.log.timelines.get("s/c"))
    assert (last.origin.thread, last.origin.step) == ("s/b", 4)
    assert texts(last)[::2] == ["One", "On b", "On c", "More on c"]
    await session.switch_to_branch("main")
    await session.delete_branch("c")
    following.until(lambda: texts(last) == [])
    for left in (3, 2):
        await session.pop_item()
        following.until(lambda left=left: len(texts(main)) == left)
        usage = await session.get_session_usage("main")
        assert main.at("end").run.total_tokens == usage["total_tokens"]
    session.close()
