import json
import shlex

import pytest

import unspool
from support import FIXTURES, call, header, json_rows, run_cli, say, write_lines
from unspool.branching.edits import Edits
from unspool.branching.fork import ForkRequest, plan_fork
from unspool.formats import FORMAT_NAMES

BAKERY = FIXTURES / "ag-ui" / "bakery.jsonl"


def request_for(timeline, **options):
    plan = plan_fork(timeline, ForkRequest(to="ag-ui", **options))
    return json.loads(plan.save().read_bytes()), plan


def test_the_command_writes_the_next_request_with_its_edits(tmp_path):
    out = tmp_path / "next run.json"
    edits = ["--set", "/loaves=30", "--message", "Make it 30."]
    done = run_cli(
        "fork", BAKERY, "--at", "turn:plan", "--to", "ag-ui", "--out", out, *edits, "--json"
    )
    body, frame = json.loads(out.read_bytes()), unspool.open(BAKERY).timeline().at("turn:plan")
    assert body.pop("runId") == json_rows(done)[0]["id"]
    *history, added = body.pop("messages")
    assert history == [message.native for message in frame.messages]
    assert (added["role"], added["content"]) == ("user", "Make it 30.")
    sent = frame.timeline.step(1).record["input"]
    assert body == {
        "threadId": "bakery",
        "parentRunId": "plan",
        "state": frame.state | {"loaves": 30},
        **{key: sent[key] for key in ("tools", "context", "forwardedProps")},
        "resume": [{"interruptId": "approve", "status": "cancelled"}],
    }


def test_a_cut_inside_a_run_carries_the_text_so_far_and_names_the_last_whole_run(tmp_path):
    branch = unspool.open(BAKERY).timeline("bakery~fewer")
    body, plan = request_for(branch, at=branch.last_step - 1, out=tmp_path / "a b.json")
    assert (body["threadId"], body["parentRunId"], "resume" in body) == ("bakery", "plan", False)
    assert body["messages"][-1]["content"] == "That makes 22 loaves, and"
    assert f"@{tmp_path / 'a b.json'}" in shlex.split(plan.written.resume.splitlines()[0])
    assert "parentRunId" not in request_for(branch, at=3)[0]


def test_a_chosen_id_or_a_side_chat_is_a_new_thread():
    timeline = unspool.open(BAKERY).timeline()
    body, _ = request_for(timeline, at="turn:plan", id="mine")
    assert body["threadId"] == "mine" and body.keys().isdisjoint({"parentRunId", "resume"})
    body, _ = request_for(timeline, at="turn:plan", side_chat=True)
    assert (body["threadId"], body["messages"]) == (body["runId"], [])
    assert 'calls weigh_bin({"bin":"rye"})' in body["context"][-1]["value"]


def test_other_formats_messages_are_converted_and_losses_named(tmp_path):
    lines = [
        header(system_prompt="Be brief.", model="m"),
        say("user", "Hi", id="same"),
        call("c", "look", up="é") | {"thinking": "Look first.", "id": "same"},
        say("tool", "closed", tool_call_id="c", is_error=True),
        {"type": "custom", "name": "note", "data": 1},
    ]
    body, plan = request_for(unspool.open(write_lines(tmp_path / "a.jsonl", lines)).timeline())
    assert len({message.pop("id") for message in body["messages"]}) == 5
    function = {"name": "look", "arguments": '{"up":"é"}'}
    calls = [{"id": "c", "type": "function", "function": function}]
    assert body["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Hi"},
        {"role": "reasoning", "content": "Look first."},
        {"role": "assistant", "content": "", "toolCalls": calls},
        {"role": "tool", "content": "closed", "toolCallId": "c", "error": "closed"},
    ]
    losses = " ".join(plan.written.losses)
    assert "custom messages: 1 left out" in losses and "cannot name the model (m)" in losses


@pytest.mark.parametrize("name", FORMAT_NAMES)
def test_a_request_from_any_format_starts_a_run_with_the_same_talk(name, tmp_path):
    def talk(frame):
        spoken = (each for each in frame.messages if each.role in ("user", "assistant"))
        return [(each.content, [call.name for call in each.tool_calls]) for each in spoken]

    for timeline in unspool.open(FIXTURES / name).timelines.values():
        body, _ = request_for(timeline)
        echo = {"type": "RUN_STARTED", "threadId": "t", "runId": "r", "input": body}
        log = unspool.open(write_lines(tmp_path / "echo.jsonl", [echo]))
        assert log.problems == []
        assert talk(log.timeline().at("end")) == talk(timeline.at("end"))
        assert body["state"] == timeline.at("end").state


def run_with(tmp_path, messages, *events, **given):
    first = {"type": "RUN_STARTED", "threadId": "t", "runId": "r"}
    lines = [first | {"input": {"messages": messages, **given}}, *events]
    return unspool.open(write_lines(tmp_path / "run.jsonl", lines)).timeline()


def test_what_the_schema_of_a_request_refuses_is_not_sent_back(tmp_path):
    called = {"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    caller = {"id": "a", "role": "assistant", "toolCalls": [called]}
    tool = {"name": "look", "description": "", "parameters": {"default": None}}
    timeline = run_with(
        tmp_path,
        [caller | {"content": None, "toolCalls": [called | {"encryptedValue": None}]}],
        {"type": "TOOL_CALL_RESULT", "messageId": "m", "toolCallId": "c", "content": [{"n": 1}]},
        tools=[tool | {"metadata": None}],
    )
    body, _ = request_for(timeline)
    answer = {"id": "m", "role": "tool", "toolCallId": "c", "content": '[{"n":1}]'}
    assert (body["messages"], body["tools"]) == ([caller, answer], [tool])


def test_a_new_system_prompt_replaces_the_old_one(tmp_path):
    messages = [{"id": role, "role": role, "content": "old"} for role in ("system", "user")]
    body, _ = request_for(run_with(tmp_path, messages), edits=Edits(system_prompt="new"))
    assert body["messages"] == [messages[0] | {"content": "new"}, messages[1]]
