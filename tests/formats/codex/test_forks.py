import json
import os
import shlex
import subprocess

import pytest

import unspool
from formats.codex.rollout_lines import (
    CHILD,
    FORK,
    LEGACY,
    PARENT,
    conversation,
    fixture,
    meta,
    name_of,
    opened,
    said,
    typed,
)
from support import json_rows, run_cli, write_lines
from unspool.branching.edits import Edits
from unspool.branching.fork import ForkRequest, plan_fork
from unspool.errors import Refusal

NEW = "11111111-2222-4333-8444-555555555555"


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def forked(source=PARENT, at="end", **request):
    source = unspool.open(fixture(source)).timeline() if type(source) is str else source
    plan = plan_fork(source, ForkRequest(at, to="codex", **request))
    return plan, lines_of(plan.save())


def test_a_fork_is_the_lines_up_to_the_cut_under_a_new_id():
    plan, (header, *lines) = forked(at="turn:t1")
    assert lines == lines_of(fixture(PARENT))[1:24]
    assert lines[-1]["payload"]["type"] == "task_complete"
    facts = header["payload"]
    assert facts["id"] == facts["session_id"] == plan.written.id != PARENT
    assert facts["forked_from_id"] == PARENT
    assert plan.path.name.startswith("rollout-20")
    assert plan.path.name.endswith(f"-{plan.written.id}.jsonl")


def test_a_fork_of_a_native_fork_stands_alone():
    plan, lines = forked(FORK)
    assert [line["ordinal"] for line in lines] == list(range(24 + 8))
    assert [line["type"] for line in lines].count("session_meta") == 1
    assert not {"history_base", "forked_from_ordinal_exclusive"} & lines[0]["payload"].keys()
    frame = unspool.open(plan.path).timeline().at("end")
    assert frame.messages == unspool.open(fixture(FORK)).timeline().at("end").messages
    assert (frame.trust, frame.run.total_usage) == ("exact", None)


@pytest.mark.parametrize("at", [0, "end"])
def test_a_sub_agents_fork_keeps_what_it_inherited(at):
    plan, _ = forked(CHILD, at, edits=Edits(new_messages=["Go on."]))
    timeline = unspool.open(plan.path).timeline()
    assert (len(timeline.context), conversation(timeline)[-1]) == (1, ("user", "Go on."))


@pytest.mark.parametrize(("source", "last"), [(PARENT, 18), (LEGACY, 8)])
def test_an_edit_leaves_no_trace_of_the_old_text(source, last):
    before = unspool.open(fixture(source)).timeline().at(last).messages
    edits = Edits(message_texts={1: "Asked", 2: "Before the call", 3: "Got", -1: "Answered"})
    plan, lines = forked(source, last, edits=edits)
    for old in (before[1], before[-1]):
        assert old.content not in plan.path.read_text()
    after = unspool.open(plan.path).timeline().at("end").messages
    assert [each.content for each in after[1:4]] == ["Asked", "Before the call", "Got"]
    assert (after[2].tool_calls, after[2].thinking) == (before[2].tool_calls, before[2].thinking)
    ordinals = [line.get("ordinal") for line in lines]
    assert ordinals == (list(range(len(lines))) if source == PARENT else [None] * len(lines))


def test_messages_of_a_compaction_can_be_edited():
    plan, _ = forked(edits=Edits(message_texts={0: "Asked", 1: "In short"}))
    timeline = unspool.open(plan.path).timeline()
    assert conversation(timeline)[:2] == [("user", "Asked"), ("system", "In short")]


def test_a_cut_after_a_prompt_keeps_it_typed(tmp_path):
    lines = [meta(), *typed("<my_tag> is mine"), said("assistant", "a")]
    plan, _ = forked(opened(tmp_path, lines).timeline(), 1, edits=Edits(new_messages=["More"]))
    timeline = unspool.open(plan.path).timeline()
    assert conversation(timeline) == [("user", "<my_tag> is mine"), ("user", "More")]


def test_a_stand_in_has_the_output_type_of_its_call():
    _, lines = forked(at=11, pending_calls="stand-in")
    added = lines[-1]["payload"]
    assert (added["type"], added["call_id"]) == ("custom_tool_call_output", "c3")


def test_the_earliest_form_is_written_in_todays(tmp_path):
    header = {"id": PARENT, "timestamp": "2025-07-01T00:00:00Z"}
    records = [header, {"record_type": "state"}, said("user", "Go")["payload"]]
    _, lines = forked(unspool.open(write_lines(tmp_path / "old.jsonl", records)).timeline())
    assert [line["type"] for line in lines] == ["session_meta", "response_item", "event_msg"]


def test_the_printed_copy_puts_the_fork_where_codex_looks(tmp_path):
    edits = Edits(model="it's small", system_prompt="Be brief.")
    plan, lines = forked(out=tmp_path / "my $fork.jsonl", edits=edits)
    _, copy, _, command = plan.written.resume.split("\n")
    home = tmp_path / "codex home"
    subprocess.run(["sh", "-c", copy], check=True, env={**os.environ, "CODEX_HOME": str(home)})
    (placed,) = home.glob(f"sessions/*/*/*/rollout-*-{plan.written.id}.jsonl")
    assert lines_of(placed) == lines
    assert shlex.split(command)[:5] == [
        *("codex", "exec", "--model=it's small", "resume", plan.written.id)
    ]
    assert unspool.open(placed).timeline().at(0).run.system_prompt == "Be brief."


def test_a_fork_saved_where_codex_looks_takes_its_id_from_the_name(tmp_path):
    folder = tmp_path / "sessions/2026/03/02"
    folder.mkdir(parents=True)
    plan, lines = forked(out=folder / name_of(NEW))
    assert lines[0]["payload"]["id"] == NEW
    assert "cp " not in plan.written.resume


def test_the_command_keeps_out_of_the_tools_folder_and_the_fork_is_found_again(private_home):
    arguments = ["--to", "codex", "--at", "8", "--message", "Why?", "--json"]
    (row,) = json_rows(run_cli("fork", fixture(LEGACY), *arguments))
    assert not (private_home / ".codex").exists()
    fork = unspool.open(fixture(LEGACY)).timeline(row["id"])
    assert fork.origin.brief() == {"thread": LEGACY, "step": 8, "kind": "fork"}
    assert conversation(fork)[-2:] == [("assistant", "At 06:40."), ("user", "Why?")]


def test_refusals_name_their_rule(tmp_path):
    with pytest.raises(Refusal, match=r"/plan/0 cannot be edited .* derived"):
        forked(LEGACY, edits=Edits(sets=[("/plan/0", "sail")]))
    with pytest.raises(Refusal, match="message 3 is not text"):
        forked(edits=Edits(message_texts={3: "a search"}))
    with pytest.raises(Refusal, match="session_meta line is missing"):
        forked(unspool.open(write_lines(tmp_path / "tail.jsonl", typed("Go"))).timeline())
