"""Forks, resumed by the real Pydantic AI with the code that their advice gives."""

import importlib
import json

import pytest

import unspool
from formats.message_list_forks import (
    CONVERSATIONS,
    forker,
    longest_conversation,
    marked_edits,
    missing,
)
from support import FIXTURES, json_rows, run_cli

LOGS = FIXTURES / "pydantic-ai"


@pytest.fixture
def scripts():
    pytest.importorskip("pydantic_ai")
    return importlib.import_module("formats.pydantic_ai.library")


@pytest.fixture
def library(scripts):
    return scripts.Library()


@pytest.fixture
def fork(tmp_path):
    return forker(tmp_path, "pydantic-ai")


@pytest.fixture
def loan():
    return unspool.open(LOGS / "loan.json").timeline()


def sent_after(library, plan):
    """What the model gets first. A pending final output ends its run, so another run follows."""
    if (sent := library.resume(plan.written.resume)) is not None:
        return sent
    assert plan.written.messages[-1].tool_calls[0].name == "final_result"
    library.run("Go on.", history=library.result.all_messages())
    return library.sent[0]


def resume_from_every_step(timeline, library, fork):
    for step in range(timeline.last_step + 1):
        edits, marks = marked_edits(timeline, step)
        assert not missing(marks, sent_after(library, fork(timeline, step, **edits))), step


@pytest.mark.parametrize("name", ["loan.json", "old.json"])
def test_the_model_gets_the_edits_from_every_cut(library, fork, name):
    resume_from_every_step(unspool.open(LOGS / name).timeline(), library, fork)


@pytest.mark.parametrize("name", ["trip.json", "trip-old.json", "approval.json", "failed.json"])
def test_the_model_gets_the_edits_from_every_cut_of_a_sample(library, fork, upstream, name):
    timeline = unspool.open(upstream / "pydantic-ai" / "samples" / name).timeline()
    resume_from_every_step(timeline, library, fork)


@pytest.mark.parametrize("format", [*CONVERSATIONS, "openai-agents"])
def test_a_fork_from_another_format_resumes(library, fork, format):
    timeline = longest_conversation(format)
    edits, marks = marked_edits(timeline, "end")
    plan = fork(timeline, system_prompt="edited-prompt.", **edits)
    assert not missing([*marks, "edited-prompt."], sent_after(library, plan))


def test_an_unedited_fork_is_the_history_up_to_the_cut(loan, fork):
    history = json.loads((LOGS / "loan.json").read_text())
    for step in range(1, loan.last_step + 1):
        assert json.loads(fork(loan, step).path.read_text()) == history[:step]


@pytest.mark.parametrize(
    ("step", "words", "has_prompt"),
    [
        (0, "has not begun", True),
        (2, "tool calls", False),
        (3, "a request", False),
        (4, "a reply", True),
        (9, "final output", True),
    ],
)
def test_the_advice_fits_the_ending(library, loan, fork, step, words, has_prompt):
    advice = fork(loan, step).written.resume
    sent = library.resume(advice)
    assert words in advice
    assert (sent[-1]["parts"][-1]["content"] == "next message") == has_prompt
    assert sent[0]["parts"][0]["content"] == "You lend books."


@pytest.mark.parametrize(("name", "step"), [("loan.json", 2), ("fine.json", 2), ("fine.json", 3)])
def test_a_prompt_is_refused_where_the_advice_says_so(scripts, library, fork, name, step):
    from pydantic_ai import UserError

    plan = fork(unspool.open(LOGS / name).timeline(), step)
    assert "UserError" in plan.written.resume
    history = scripts.ModelMessagesTypeAdapter.validate_json(plan.path.read_bytes())
    with pytest.raises(UserError, match="unprocessed tool calls"):
        library.run("More", history=history)
    library.resume(plan.written.resume)
    if name == "fine.json":
        assert [call.tool_name for call in library.result.output.approvals] == ["waive_fine"]


def test_pending_calls_run_with_their_edited_arguments(library, loan, fork):
    first, second = (call.id for call in loan.at(2).messages[3].tool_calls)
    arguments = {(3, first): {"title": "Ulysses"}, (3, second): {"title": "Kim"}}
    library.resume(fork(loan, 2, arguments=arguments).written.resume)
    assert sorted(library.looked_up) == ["Kim", "Ulysses"]


def test_pending_calls_do_not_run_after_a_message_or_a_stand_in(library, loan, fork):
    sent = library.resume(fork(loan, 2, new_messages=["Never mind."]).written.resume)
    assert not library.looked_up and not missing(["Never mind.", "interrupted"], sent)
    sent = library.resume(fork(loan, 2, {"pending_calls": "stand-in"}).written.resume)
    assert not library.looked_up and not missing(["stand-in result"], sent)


def test_an_edited_result_that_was_data_stays_data(library, loan, fork):
    sent = library.resume(fork(loan, 3, message_texts={4: '{"shelf": 9}'}).written.resume)
    assert sent[2]["parts"][0]["content"] == {"shelf": 9}


def test_an_image_survives_an_edit_and_another_format(scripts, library, loan, fork, tmp_path):
    elsewhere = unspool.open(forker(tmp_path, "openai-agents")(loan, 5).path).timeline()
    for timeline in (loan, elsewhere):
        at = 5 if timeline is loan else "end"
        plan = fork(timeline, at, message_texts={-1: "This?\n" + last_line(timeline.at(at))})
        library.resume(plan.written.resume)
        text, image = library.result.all_messages()[-2].parts[-1].content
        assert (text, image.data) == ("This?", scripts.COVER)


def last_line(frame):
    return frame.messages[-1].content.split("\n")[-1]


def test_a_new_system_prompt_outlasts_a_dynamic_one(scripts, library, fork, tmp_path):
    library.agent.system_prompt(dynamic=True)(lambda: "Computed.")
    path = tmp_path / "run.json"
    path.write_bytes(scripts.ModelMessagesTypeAdapter.dump_json(library.run("Hi")))
    sent = library.resume(fork(unspool.open(path).timeline(), system_prompt="Mine.").written.resume)
    assert missing(["Computed.", "Mine."], sent) == ["Computed."]


def test_a_history_with_only_instructions_gains_the_new_system_prompt(scripts, tmp_path):
    library, path = scripts.Library(instructions="Whisper."), tmp_path / "run.json"
    path.write_bytes(scripts.ModelMessagesTypeAdapter.dump_json(library.run("Hi")))
    flags = ["--to", "pydantic-ai", "--system-prompt", "Shout.", "--json"]
    (row,) = json_rows(run_cli("fork", path, *flags))
    assert library.resume(row["resume"])[0]["parts"][0]["content"] == "Shout."
    assert "Instructions come from the running agent" in row["warnings"][0]


def test_a_side_chat_has_the_history(library, loan, fork):
    plan = fork(loan, 4, {"side_chat": True}, new_messages=["Why?"])
    assert not missing(["Emma is on shelf 4.", "Why?"], library.resume(plan.written.resume))
