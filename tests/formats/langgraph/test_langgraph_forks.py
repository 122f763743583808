"""Forks, resumed by the real LangGraph."""

import ast
import datetime
import decimal
from typing import TypedDict

import pytest
from langchain_core.messages import HumanMessage, SystemMessage, ToolMessage
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, Send
from pydantic import SecretStr

import unspool
from formats.langgraph import bakery
from formats.langgraph.bakery import DeltaShop, Order, Shop, running, shop, take_order, thread
from formats.langgraph.databases import Saver, as_json, blamed, execute, fixture_copy, written_only
from support import header, json_rows, run_cli, write_lines
from unspool.branching.edits import Edits
from unspool.branching.fork import ForkRequest, plan_fork
from unspool.errors import Refusal

both_schemas = pytest.mark.parametrize("schema", [Shop, DeltaShop])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "source.sqlite"


@pytest.fixture
def fork(tmp_path):
    made = []

    def save(timeline, at="end", sets=(), request=None, **edits):
        out = tmp_path / f"fork-{len(made)}.sqlite"
        edited = Edits(sets=list(dict(sets).items()), **edits)
        made.append(
            plan_fork(
                timeline, ForkRequest(at, edits=edited, to="langgraph", out=out, **(request or {}))
            )
        )
        made[-1].save()
        return made[-1]

    return save


def paid_order(path, schema=Shop):
    with running(shop(schema), path) as graph:
        take_order(graph)
        graph.invoke(Command(resume="paid"), thread("order"))
    return unspool.open(path).timeline()


def step_of(timeline, words):
    return next(step.number for step in timeline.steps() if words in step.summary)


def finish(plan, schema=Shop, name="order"):
    with running(shop(schema), plan.path) as graph:
        result = graph.invoke(None, thread(name))
        if "__interrupt__" in result:
            result = graph.invoke(Command(resume="again"), thread(name))
    with unspool.open(plan.path) as log:
        assert written_only(log.timeline(name).at("end").state) == as_json(result)
        assert log.problems == []
    return result


def one_node(schema, node):
    return StateGraph(schema).add_node("only", node).add_edge(START, "only")


@both_schemas
def test_a_fork_from_every_step_runs_to_the_same_end(path, fork, schema):
    timeline = paid_order(path, schema)
    before, answered = path.read_bytes(), step_of(timeline, "/verdict")
    for step in range(timeline.last_step + 1):
        result = finish(fork(timeline, step), schema)
        verdict = "paid" if step >= answered else "again"
        assert result["messages"][-1].content == f"{verdict}: 19 for ordered, van booked, baked"
        assert (len(result["messages"]), result["boxes"]) == (6, 2)
    assert path.read_bytes() == before


@both_schemas
def test_edits_do_not_pass_through_reducers(path, fork, schema):
    timeline = paid_order(path, schema)
    sets = {"/log/1": "bike booked", "/total": 15, "/order/loaves": 8}
    plan = fork(timeline, step_of(timeline, "next: packing"), sets, message_texts={0: "Eight"})
    forked = unspool.open(plan.path).timeline()
    assert blamed(forked, "/log/1") == [("courier", "van booked"), ("edit", "bike booked")]
    assert forked.origin.brief() == plan.origin.brief()
    result = finish(plan, schema)
    assert result["messages"][-1].content == "again: 15 for ordered, bike booked, baked"
    assert (result["order"], result["boxes"]) == (Order("rye", 8), 4)
    assert result["messages"][0] == HumanMessage("Eight", id=timeline.at("end").messages[0].id)


@both_schemas
def test_a_new_message_is_answered(path, fork, schema):
    timeline = paid_order(path, schema)
    plan = fork(timeline, step_of(timeline, "next: clerk"), new_messages=["No, brioche"])
    assert [each.content for each in finish(plan, schema)["messages"][1:5]] == [
        *("No, brioche", "", "6 a loaf", "Noted: 6 a loaf")
    ]


def test_a_new_message_after_the_end_starts_the_graph_again(path, fork):
    builder = one_node(MessagesState, bakery.clerk)
    with running(builder, path) as graph:
        graph.invoke({"messages": [SystemMessage("Be kind"), HumanMessage("one")]}, thread("t"))
    plan = fork(
        unspool.open(path).timeline(), new_messages=["two"], system_prompt="Be brief", model="m"
    )
    assert plan.warnings == ["The model is chosen by the graph's code; change it there."]
    with running(builder, plan.path) as graph:
        messages = graph.invoke(None, thread("t"))["messages"]
    assert [each.content for each in messages] == [
        "Be brief",
        "one",
        "I heard: one",
        "two",
        "I heard: two",
    ]


@both_schemas
def test_messages_edited_and_removed_as_state(path, fork, schema):
    timeline = paid_order(path, schema)
    ops = [{"op": "remove", "path": "/messages/0"}]
    plan = fork(
        timeline,
        step_of(timeline, "next: till"),
        {"/messages/0/tool_calls/0/args/bread": "brioche"},
        ops=ops,
    )
    assert [each.content for each in finish(plan, schema)["messages"][:3]] == [
        "",
        "6 a loaf",
        "4 a loaf",
    ]


@both_schemas
def test_a_cut_among_parallel_nodes_keeps_the_others_writes(path, fork, schema):
    timeline = paid_order(path, schema)
    plan = fork(timeline, step_of(timeline, "van booked"), {"/log/1": "bike", "/slots/van": "none"})
    assert any("also holds what oven wrote" in each for each in plan.warnings)
    result = finish(plan, schema)
    assert result["log"] == ["ordered", "bike", "baked"]
    assert result["slots"] == {"van": "none", "oven": "05:00"}


def test_a_real_result_takes_the_place_of_its_stand_in(path, fork):
    timeline = paid_order(path)
    plan = fork(timeline, step_of(timeline, "sold out"), request={"pending_calls": "stand-in"})
    assert [each.content for each in finish(plan)["messages"][2:5]] == [
        "sold out",
        "4 a loaf",
        "Noted: 4 a loaf",
    ]


def test_a_fork_at_an_interrupt_shows_the_question_and_takes_a_new_answer(path, fork):
    timeline = paid_order(path)
    plan = fork(timeline, step_of(timeline, "interrupt:"), request={"id": "second"})
    assert "Command(resume=ANSWER)" in plan.written.resume and "'second'" in plan.written.resume
    assert execute(plan.path, "SELECT DISTINCT thread_id FROM checkpoints") == [("second",)]
    with running(shop(), plan.path) as graph:
        assert graph.get_state(thread("second")).interrupts[0].value["total"] == 19
        assert graph.invoke(Command(resume="declined"), thread("second"))["verdict"] == "declined"


@both_schemas
def test_a_fork_inside_a_subgraph_goes_on_there(path, fork, schema):
    paid_order(path, schema)
    packing = unspool.open(path).timeline("order~packing")
    plan = fork(packing, step_of(packing, "next: fill"), {"/per_box": 1})
    assert finish(plan, schema)["boxes"] == 3


@both_schemas
def test_an_abandoned_branch_does_not_leak_into_a_fork(path, fork, schema):
    timeline = unspool.open(bakery.make_story(path, schema)).timeline("order")
    plan = fork(timeline)
    log = unspool.open(plan.path)
    assert [each.at("end").value("/boxes") for each in log.timelines.values()] == [5, 5]
    assert [each.summary for each in log.timeline().steps()] == [
        each.summary for each in timeline.steps()
    ]
    assert finish(plan, schema)["boxes"] == 5


def test_pending_nodes_run_again(tmp_path, fork):
    plan = fork(unspool.open(fixture_copy(tmp_path)).timeline("round"))
    assert plan.warnings == ["Pending writes are left out, so that their nodes run again."]
    with running(bakery.rounds(set()), plan.path) as graph:
        delivered = graph.invoke(None, thread("round"))["delivered"]
    assert delivered == ["Mill Lane", "Quay Street", "The Green"]


def test_a_fork_of_a_fork_of_an_old_file(path, fork):
    paid_order(path)
    execute(path, "ALTER TABLE writes DROP COLUMN task_path")
    timeline = unspool.open(path).timeline()
    first = fork(timeline, step_of(timeline, "next: packing"), {"/total": 1})
    second = fork(unspool.open(first.path).timeline(), sets={"/verdict": "unasked", "/total": 2})
    forked = unspool.open(second.path).timeline()
    assert blamed(forked, "/total") == [("courier", 7), ("oven", 19), ("edit", 2)]
    assert finish(second)["messages"][-1].content.startswith("again: 2 for")


class Ledger(TypedDict, total=False):
    entries: dict
    seen: dict


def ledger(path, entries):
    builder = one_node(Ledger, lambda state: {"seen": state["entries"]})
    with running(builder, path) as graph:
        graph.invoke({"entries": entries}, thread("t"))
    timeline = unspool.open(path).timeline()
    return builder, timeline, step_of(timeline, "next: only")


def test_edited_values_keep_their_python_types(path, fork):
    entries = {
        "day": datetime.date(2027, 1, 1),
        "price": decimal.Decimal("1.5"),
        "due": datetime.date(2027, 1, 1),
        "orders": [Order("rye", 1)],
        "by_shelf": {3: {"a"}},
        "raw": b"a",
        "key": SecretStr("kept"),
    }
    builder, timeline, step = ledger(path, entries)
    sets = {"day": "2028-02-03", "price": "2.25", "due": "soon", "by_shelf/3/0": "b"}
    sets |= {"orders/-": {"bread": "brioche", "loaves": 2}, "raw/$bytes": "Yg=="}
    plan = fork(timeline, step, {f"/entries/{key}": value for key, value in sets.items()})
    assert plan.warnings == ["/entries/due was a date, and becomes a plain value."]
    with running(builder, plan.path) as graph:
        assert graph.invoke(None, thread("t"))["seen"] == {
            "day": datetime.date(2028, 2, 3),
            "price": decimal.Decimal("2.25"),
            "due": "soon",
            "orders": [Order("rye", 1), Order("brioche", 2)],
            "by_shelf": {3: {"b"}},
            "raw": b"b",
            "key": SecretStr("kept"),
        }


@pytest.mark.parametrize(
    ("sets", "rule"),
    [
        ({"/entries/n": 2**70}, "cannot store the new /entries"),
        ({"/entries/n": "\ud83d"}, "cannot store the new /entries"),
        ({"/entries/key": "other"}, "is a secret"),
        ({"/branch:to:only": 1}, "one of LangGraph's own channels"),
        ({"": []}, "a LangGraph state is an object"),
    ],
)
def test_edits_that_cannot_be_kept_are_refused(path, fork, sets, rule):
    _, timeline, step = ledger(path, {"n": 1, "key": SecretStr("kept")})
    with pytest.raises(Refusal, match=rule):
        fork(timeline, step, sets)


def test_cuts_that_cannot_be_resumed_are_refused(path, tmp_path, fork):
    with running(shop(), path) as graph:
        take_order(graph, durability="exit")
    timeline = unspool.open(path).timeline()
    with pytest.raises(Refusal, match="saved no checkpoint at step 2"):
        fork(timeline, 2)
    execute(path, "DELETE FROM checkpoints")
    with pytest.raises(Refusal, match="is not in the file any more"):
        fork(timeline)
    with pytest.raises(Refusal, match="only a LangGraph thread"):
        fork(unspool.open(write_lines(tmp_path / "run.jsonl", [header()])).timeline())


def test_an_opaque_checkpoint_is_copied_but_not_edited(path, fork):
    timeline = unspool.open(Saver(path).put(0, blob=("pickle", b"?")).done()).timeline()
    assert execute(fork(timeline).path, "SELECT type, checkpoint FROM checkpoints") == [
        ("pickle", b"?")
    ]
    with pytest.raises(Refusal, match="is pickled, so it can be forked but not edited"):
        fork(timeline, sets={"/n": 1})


def test_the_command_keeps_the_thread_id_and_the_fork_is_listed_under_its_origin(path):
    step = step_of(paid_order(path), "next: packing")
    result = run_cli("fork", path, "--at", step, "--set", "/total=3", "--to", "langgraph", "--json")
    [made] = json_rows(result)
    assert (made["id"], made["origin"]) == (
        "order",
        {"thread": "order", "step": step, "kind": "fork"},
    )
    log = unspool.open(path)
    [forked] = [each for each in log.timelines.values() if each.file == made["path"]]
    assert log.workspace.catalog.origin_of(forked) is log.timeline()
    assert forked.at("end").value("/total") == 3


def test_an_edited_tool_call_reaches_the_send_that_is_due(path, fork):
    calls = [{"id": each, "name": "price", "args": {"bread": each}} for each in ("rye", "spelt")]

    def till(sent):
        call = sent["tool_call"]
        return {"messages": [ToolMessage(call["args"]["bread"], tool_call_id=call["id"])]}

    def sends(state):
        calls = state["messages"][-1].tool_calls
        return [Send("till", {"tool_call": call, "state": state}) for call in calls]

    builder = one_node(MessagesState, lambda _: {"messages": [bakery.reply("", calls)]})
    builder.add_node(till).add_conditional_edges("only", sends)
    with running(builder, path) as graph:
        graph.invoke({"messages": []}, thread("t"))
    timeline = unspool.open(path).timeline()
    edit = {"/messages/0/tool_calls/1/args/bread": "brioche"}
    plan = fork(timeline, step_of(timeline, "next: till"), edit)
    assert any("A Send has already given till its input" in each for each in plan.warnings)
    with running(builder, plan.path) as graph:
        results = graph.invoke(None, thread("t"))["messages"][1:]
    assert [each.content for each in results] == ["rye", "brioche"]


def test_the_printed_config_resumes_a_subgraph_that_remembers_its_calls(path, fork):
    inner = one_node(Shop, lambda _: {"total": 1}).compile(checkpointer=True)
    builder = one_node(Shop, lambda _: {"log": [inner.invoke({"boxes": 1})["total"]]})
    builder.add_conditional_edges("only", lambda state: END if state["log"][2:] else "only")
    with running(builder, path) as graph:
        assert graph.invoke({"boxes": 1}, thread("t"))["log"] == [1, 2, 3]
    timeline = unspool.open(path).timeline("t")
    plan = fork(timeline, step_of(timeline, "superstep 1"), {"/log/0": "edited"})
    config = ast.literal_eval(plan.written.resume.partition("invoke(None, ")[2][:-1])
    with running(builder, plan.path) as graph:
        assert graph.invoke(None, config)["log"] == ["edited", 2, 3]
