import json
import shlex
from pathlib import Path

import pytest

import unspool
from formats.claude_code.transcript_lines import FIXTURE, SESSION, opened, prompt, reply, texts
from support import FIXTURES, json_rows, run_cli
from unspool.branching.edits import Edits
from unspool.branching.fork import ForkRequest, plan_fork
from unspool.errors import Refusal

NEW = "11111111-2222-4333-8444-555555555555"


def forked(at="end", source=None, **request):
    source = source or unspool.open(FIXTURE).timeline()
    plan = plan_fork(source, ForkRequest(at, to="claude-code", **request))
    return plan, [json.loads(line) for line in plan.save().read_text().splitlines()]


def test_a_fork_is_the_tree_lines_of_its_path_under_a_new_id():
    plan, lines = forked()
    source = [json.loads(line) for line in FIXTURE.read_text().splitlines()]
    on_path = [line for line in source if line.get("uuid") not in (None, "u2", "a7")]
    copied = [line.pop("forkedFrom") for line in lines if line["type"] == "assistant"]
    assert {each["sessionId"] for each in copied} == {FIXTURE.stem}
    assert unspool.open(plan.path).timeline().at("end").run.total_tokens is None
    assert lines == [{**line, "sessionId": plan.written.id} for line in on_path]
    assert plan.path.name == f"{plan.written.id}.jsonl" != FIXTURE.name


def test_the_command_keeps_out_of_the_tools_folder_and_the_fork_is_found_again(private_home):
    arguments = ["--to", "claude-code", "--at", "turn:1", "--message", "Why?", "--json"]
    (row,) = json_rows(run_cli("fork", FIXTURE, *arguments))
    assert Path(row["path"]).is_relative_to(private_home / "data")
    assert not (private_home / ".claude").exists()
    fork = unspool.open(FIXTURE).timeline(row["id"])
    assert fork.origin.brief() == {"thread": SESSION, "step": 12, "kind": "fork"}
    assert texts(fork)[-2:] == ["scale() multiplies by the factor twice.", "Why?"]


def test_the_resume_command_is_quoted_and_carries_the_settings(tmp_path):
    out = tmp_path / "it's $(here)" / f"{NEW}.jsonl"
    out.parent.mkdir()
    plan, _ = forked(out=out, edits=Edits(model="haiku", system_prompt="Be 'brief'"))
    assert plan.written.id == NEW
    assert shlex.split(plan.written.resume.split("\n")[1]) == [
        *("claude", "--resume", str(out), "--system-prompt=Be 'brief'", "--model=haiku")
    ]


def test_a_new_system_prompt_replaces_the_recorded_one_that_a_resume_would_send():
    plan, lines = forked(12, edits=Edits(system_prompt="Be brief"))
    recorded = [each["attachment"].get("systemPrompt") for each in lines if "attachment" in each]
    assert [prompt for prompt in recorded if prompt] == [["Be brief"]]
    assert unspool.open(plan.path).timeline().at("end").run.system_prompt == "Be brief"


def test_edits_reach_the_lines_and_leave_thinking_alone():
    edits = Edits(message_texts={0: "Why?", 1: "Looking.", 3: "pass", 4: "Planning."})
    _, lines = forked(12, edits=edits)
    content = {line["uuid"]: line["message"]["content"] for line in lines if "message" in line}
    assert content["u1"] == "Why?"
    assert content["a1"][0]["signature"] == "c2ln"
    assert content["a2"] == [{"type": "text", "text": "Looking."}]
    assert content["r1"][0]["content"] == "pass"
    assert [block["type"] for block in content["a5"]] == ["text", "tool_use"]


def test_a_line_that_an_edit_empties_is_linked_around(tmp_path):
    lines = [prompt("u", None), reply("a", "u", id="m"), reply("b", "a", id="m"), prompt("v", "b")]
    source = opened(tmp_path, lines).timeline()
    _, lines = forked(source=source, edits=Edits(message_texts={1: "one"}))
    links = [(line["uuid"], line["parentUuid"]) for line in lines]
    assert links == [("u", None), ("a", "u"), ("v", "a")]


def test_the_summary_and_a_preserved_message_can_be_edited():
    plan, _ = forked(edits=Edits(message_texts={0: "In short.", 1: "Kept."}))
    assert texts(unspool.open(plan.path).timeline())[:2] == ["In short.", "Kept."]


def test_a_stand_in_result_comes_before_the_added_prompt():
    plan, lines = forked(8, pending_calls="stand-in", edits=Edits(new_messages=["Go on."]))
    *_, stand_in, added = lines
    assert stand_in["message"]["content"][0]["tool_use_id"] == "c1"
    assert (stand_in["parentUuid"], added["parentUuid"]) == ("r2", stand_in["uuid"])
    assert any("c1" in warning for warning in plan.warnings)


def test_a_sub_agent_and_a_side_chat_become_sessions():
    plan, lines = forked(source=unspool.open(FIXTURE).timeline("b7e21c0"))
    assert not any(line["isSidechain"] or "agentId" in line for line in lines)
    assert unspool.open(plan.path).timeline().parent is None
    plan, _ = forked(1, side_chat=True, edits=Edits(new_messages=["Aside"]))
    assert texts(unspool.open(plan.path).timeline())[1:] == ["Aside"]
    assert any("no side chats" in warning for warning in plan.warnings)


@pytest.mark.parametrize(
    ("request_keys", "rule"),
    [
        ({"edits": Edits(sets=[("/cwd", "/x")])}, "/cwd cannot be edited .* derived"),
        ({"edits": Edits(message_texts={1: " "})}, "message 1 cannot be left blank"),
        ({"id": "../mine"}, "must be a UUID"),
        ({"id": NEW, "out": Path(f"{SESSION}.jsonl")}, "the UUID in its file's name"),
        ({"at": 0}, "with no messages"),
    ],
)
def test_refusals_name_their_rule(request_keys, rule):
    with pytest.raises(Refusal, match=rule):
        forked(**request_keys)


def test_only_its_own_transcripts_can_be_forked_to_it():
    with pytest.raises(Refusal, match="copy of a claude-code transcript"):
        forked(source=unspool.open(FIXTURES / "unspool" / "trip.jsonl").timeline("trip"))
