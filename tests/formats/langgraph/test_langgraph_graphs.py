"""Reading what the real LangGraph writes, with its own reading as the reference."""

import datetime
import decimal
import enum
import operator
import sys
import uuid
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.channels import EphemeralValue
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import Command, Overwrite, Send, interrupt
from pydantic import SecretStr

import unspool
from formats.langgraph import bakery
from formats.langgraph.bakery import DeltaShop, Shop, reply, running, shop, take_order, thread
from formats.langgraph.databases import as_json, blamed, execute, fixture_copy, written_only
from support import json_rows, run_cli


@pytest.fixture
def path(tmp_path):
    return tmp_path / "graph.sqlite"


def assert_reads_as_langgraph_does(graph, path, name):
    history = list(graph.get_state_history(thread(name)))
    with unspool.open(path) as log:
        assert history and log.problems == []
        for saved in history:
            # LangGraph adds a Command's update to the checkpoint that it came after.
            writes = graph.checkpointer.get_tuple(saved.config).pending_writes
            if any(set(task) == {"0", "-"} and channel == "log" for task, channel, _ in writes):
                continue
            frame = log.timeline(name).at(
                f"checkpoint:{saved.config['configurable']['checkpoint_id']}"
            )
            assert written_only(frame.state) == as_json(saved.values)
            contents = [each.content for each in saved.values.get("messages", [])]
            assert [each.content for each in frame.messages] == contents
        assert written_only(log.timeline(name).at("end").state) == as_json(history[0].values)


def one_node(schema, node):
    return StateGraph(schema).add_node("only", node).add_edge(START, "only")


def rows(timeline):
    return [(step.kind, step.actor, step.summary) for step in timeline.steps()]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("schema", [Shop, DeltaShop])
def test_every_checkpoint_of_a_long_story(path, schema, durability):
    with running(shop(schema), path) as graph:
        take_order(graph, durability=durability)
        waiting = graph.get_state(thread("order")).config
        graph.invoke(
            Command(resume="paid", update={"log": ["tip"]}), waiting, durability=durability
        )
        graph.update_state(thread("order"), {"log": Overwrite(["wiped"])}, "receipt")
        take_order(graph, durability=durability)
        graph.invoke(None, waiting, durability=durability)
        graph.invoke(Command(resume="declined"), thread("order"), durability=durability)
        assert_reads_as_langgraph_does(graph, path, "order")


def test_the_update_of_a_command_is_a_step_of_its_own(path):
    with running(shop(), path) as graph:
        take_order(graph)
        graph.invoke(Command(resume="paid", update={"log": ["tip"]}), thread("order"))
    assert blamed(unspool.open(path).timeline(), "/log/3") == [("Command", "tip")]


def test_the_fixture_reads_as_a_story(tmp_path):
    log = unspool.open(fixture_copy(tmp_path))
    assert rows(log.timeline("order"))[1:8] == [
        ("message", "__start__", "Three loaves of spelt or rye please"),
        ("patch", "__start__", '/log = ["ordered"], /order = Order(bread="rye", loaves=3)'),
        ("checkpoint", None, "superstep 0 · next: clerk"),
        ("call", "clerk", 'price(bread="spelt"), price(bread="rye")'),
        ("checkpoint", None, "superstep 1 · next: till"),
        ("result", "till", "price → sold out"),
        ("result", "till", "price → 4 a loaf"),
    ]
    assert log.timeline("order").step(7).error == "sold out"
    statuses = [log.timeline("order").at(step).run.status for step in (4, 5, 8, "end")]
    assert statuses == ["Pending", "WaitingForTools", "Pending", "Waiting"]
    run = log.timeline("order").at("end").run
    assert (run.model, run.iteration, run.total_tokens) == ("scripted-baker", 2, 70)


def test_a_subgraph_hangs_under_the_branch_that_ran_it(tmp_path):
    log = unspool.open(fixture_copy(tmp_path))
    calls = [each for each in log.timelines.values() if each.title == "packing"]
    assert sorted(each.at("end").value("/boxes") for each in calls) == [2, 5]
    for each in calls:
        assert log.timeline(each.parent).at("end").value("/boxes") == each.at("end").value("/boxes")


def test_the_commands_find_a_checkpoint_of_a_subgraph(tmp_path):
    path = fixture_copy(tmp_path)
    [(last,)] = execute(path, "SELECT max(checkpoint_id) FROM checkpoints WHERE checkpoint_ns > ''")
    result = run_cli("state", path, "/per_box", "--thread", "ord", "--at", f"checkpoint:{last}")
    assert json_rows(result) == [2]


@pytest.mark.parametrize("has_task_path", [True, False])
def test_blame_tells_parallel_nodes_apart(path, has_task_path):
    with running(shop(), path) as graph:
        take_order(graph)
    if not has_task_path:
        execute(path, "ALTER TABLE writes DROP COLUMN task_path")
    timeline = unspool.open(path).timeline()
    assert blamed(timeline, "/log/1") == [("courier", "van booked")]
    assert blamed(timeline, "/log/2") == [("oven", "baked")]
    assert blamed(timeline, "/slots/oven") == [("oven", "05:00")]
    assert blamed(timeline, "/total") == [("courier", 7), ("oven", 19)]
    assert blamed(timeline, "/boxes") == [("packing", 2)]


@pytest.mark.parametrize("length", [1, 8, 20, 30, 40, 60])
def test_task_ids_name_nodes_whatever_the_length_of_their_names(path, length):
    class Pair(TypedDict):
        left: int
        right: int

    builder = StateGraph(Pair)
    for letter, channel in (("a", "right"), ("b", "left")):
        builder.add_node(letter * length, lambda _, channel=channel: {channel: 1})
        builder.add_edge(START, letter * length)
    with running(builder, path) as graph:
        graph.invoke({}, thread("t"))
    execute(path, "UPDATE writes SET task_path = ''")
    timeline = unspool.open(path).timeline()
    assert blamed(timeline, "/right") == [("a" * length, 1)]
    assert blamed(timeline, "/left") == [("b" * length, 1)]


@pytest.mark.parametrize("has_task_path", [True, False])
def test_blame_through_sends_and_reducers_of_ones_own(path, has_task_path):
    class Bids(TypedDict):
        messages: Annotated[list, add_messages]
        best: Annotated[int, lambda old, new: max(old, new)]
        ranked: Annotated[list, lambda old, new: sorted(old + new)]
        product: Annotated[int, lambda old, new: (old or 1) * new]

    def bid(amount):
        said = [("assistant", f"bid {amount}")]
        return {"messages": said, "best": amount, "ranked": [amount], "product": amount}

    builder = StateGraph(Bids).add_node("low", bid).add_node("high", bid)
    builder.add_conditional_edges(START, lambda _: [Send("high", 9), Send("low", 2)])
    with running(builder, path) as graph:
        graph.invoke({}, thread("t"))
        assert_reads_as_langgraph_does(graph, path, "t")
    if not has_task_path:
        execute(path, "ALTER TABLE writes DROP COLUMN task_path")
    timeline = unspool.open(path).timeline()
    assert blamed(timeline, "/best")[-1] == ("high", 9)
    assert blamed(timeline, "/messages/0/content") == [("high", "bid 9")]
    assert blamed(timeline, "/messages/1/content") == [("low", "bid 2")]
    assert blamed(timeline, "/ranked/0") == [("low", 2)]
    assert blamed(timeline, "/product")[-1] == ("high or low", 18)
    assert "does not say" in timeline.step(timeline.last_step - 1).inferred


def test_an_error_is_open_until_a_retry_and_pending_writes_stay_out_of_the_state(path):
    closed = {"Quay Street"}
    with running(bakery.rounds(closed), path) as graph:
        with pytest.raises(RuntimeError):
            graph.invoke({"messages": [HumanMessage("Go")]}, thread("t"))
        failed = unspool.open(path).timeline()
        assert "delivered" not in failed.at("end").state or not failed.at("end").state["delivered"]
        assert rows(failed)[-1][2].startswith("pending, not in the state: delivered ← ")
        run = failed.at("end").run
        assert (run.status, run.last_error) == ("Failed", "RuntimeError('Quay Street is closed')")
        closed.clear()
        graph.invoke(None, thread("t"))
        assert_reads_as_langgraph_does(graph, path, "t")
    retried = unspool.open(path).timeline()
    assert [kind for kind, _, _ in rows(retried)[-5:]] == ["error", *["patch"] * 3, "checkpoint"]
    assert retried.at("end").run.status == "Completed"


def test_a_second_question_from_one_node_is_open(path):
    def ask(state):
        return {"messages": [reply(interrupt("Which bread?") + interrupt("How many?"))]}

    with running(one_node(MessagesState, ask), path) as graph:
        graph.invoke({"messages": []}, thread("t"))
        graph.invoke(Command(resume="rye"), thread("t"))
    timeline = unspool.open(path).timeline()
    assert [row[2] for row in rows(timeline)[-2:]] == ['resumed with "rye"', "interrupt: How many?"]
    assert timeline.at("end").run.status == "Waiting"


def test_usage_counts_once_and_in_the_graph_that_made_the_call(path):
    def reword(state):
        return {"messages": [state["messages"][-1].model_copy(update={"content": "reworded"})]}

    inner = one_node(MessagesState, lambda _: {"messages": [reply("inner", prompt=100)]})
    builder = StateGraph(MessagesState).add_edge(START, "first")
    steps = [("first", lambda _: {"messages": [reply("outer")]}), ("reword", reword)]
    builder.add_sequence([*steps, ("inner", inner.compile())])
    with running(builder, path) as graph:
        graph.invoke({"messages": [SystemMessage("Be brief"), HumanMessage("Hi")]}, thread("t"))
    log = unspool.open(path)
    outer, inner = log.timeline().at("end").run, log.timeline("t~inner").at("end").run
    assert (outer.prompt_tokens, outer.iteration, outer.system_prompt) == (20, 1, "Be brief")
    assert (inner.prompt_tokens, inner.iteration) == (100, 1)
    assert rows(log.timeline("t~inner"))[1] == ("patch", "__start__", "received 3 messages")


def test_blocks_thinking_and_cached_tokens(path):
    blocks = [
        {"type": "thinking", "thinking": "Hm.", "signature": "s"},
        {"type": "text", "text": "Yes."},
    ]
    usage = {"input_tokens": 90, "output_tokens": 1, "total_tokens": 91}
    usage["input_token_details"] = {"cache_read": 60, "cache_creation": 20}
    about = {"stop_reason": "end_turn", "model_provider": "script"}
    said = AIMessage(blocks, usage_metadata=usage, response_metadata=about)
    with running(one_node(MessagesState, lambda _: {"messages": [said]}), path) as graph:
        graph.invoke({"messages": []}, thread("t"))
    frame = unspool.open(path).timeline().at("end")
    assert (frame.messages[0].content, frame.messages[0].thinking) == ("Yes.", "Hm.")
    assert frame.messages[0].native["content"] == blocks
    run = frame.run
    assert (run.prompt_tokens, run.total_usage["cached_input_tokens"]) == (90, 60)
    assert (run.provider, run.last_finish) == ("script", "end_turn")


def test_a_turn_runs_from_an_input_to_the_end_of_its_run(path):
    with running(one_node(MessagesState, bakery.clerk), path) as graph:
        for text in ("one", "two"):
            graph.invoke({"messages": [HumanMessage(text)]}, thread("t"))
    timeline = unspool.open(path).timeline()
    assert [each.content for each in timeline.at("turn:1").messages] == ["one", "I heard: one"]
    assert timeline.at("turn:1").run.status == "Completed"
    assert timeline.at("turn:2").step == timeline.last_step


def test_steps_between_checkpoints_that_were_not_saved_are_partial(path):
    with running(shop(), path) as graph:
        take_order(graph, durability="exit")
    timeline = unspool.open(path).timeline()
    assert (timeline.at(2).trust, timeline.at("end").trust) == ("partial", "exact")
    assert [kind for kind, _, _ in rows(timeline)[:4]] == ["message", "call", "result", "result"]
    assert timeline.step(2).inferred == "the file does not say which node made this change"


def test_a_delta_channel_that_is_not_messages_is_labelled_inferred(path):
    with running(shop(DeltaShop), path) as graph:
        take_order(graph)
    timeline = unspool.open(path).timeline()
    assert timeline.at(1).trust == "exact"
    assert timeline.at("end").trust == "partial"
    assert "'log' is inferred" in timeline.at("end").reason
    assert "'log' is inferred" in timeline.step(3).inferred
    assert blamed(timeline, "/log/2") == [("oven", "baked")]


def test_a_delta_channel_takes_raw_input_and_remove_all(path):
    class Chat(TypedDict):
        messages: Annotated[list, DeltaChannel(bakery.merge_messages)]

    def forget(state):
        return {"messages": [bakery.RemoveMessage("__remove_all__"), reply("Forgotten.")]}

    with running(one_node(Chat, forget), path) as graph:
        graph.invoke({"messages": [{"role": "user", "content": "Hi", "id": "1"}]}, thread("t"))
        assert_reads_as_langgraph_does(graph, path, "t")


class Crust(enum.Enum):
    DARK = "dark"


class Anything(TypedDict, total=False):
    value: object


def test_typed_values_become_json_and_name_their_types(path):
    value = {
        "day": datetime.date(2027, 3, 4),
        "at": datetime.time(5, 30),
        "proof": datetime.timedelta(hours=1),
        "id": uuid.UUID(int=1),
        "price": decimal.Decimal("4.50"),
        "crust": Crust.DARK,
        "key": SecretStr("hunter2"),
        "shelves": {(1, 2): {b"\xff"}},
    }
    with running(one_node(Anything, lambda _: {"value": value}), path) as graph:
        graph.invoke({}, thread("t"))
    timeline = unspool.open(path).timeline()
    assert timeline.at("end").value("/value") == {
        "day": "2027-03-04",
        "at": "05:30:00",
        "proof": 3600.0,
        "id": "00000000-0000-0000-0000-000000000001",
        "price": "4.50",
        "crust": "dark",
        "key": "**********",
        "shelves": {"[1,2]": [{"$bytes": "/w=="}]},
    }
    step = timeline.step(timeline.last_step - 1)
    assert step.record["types"]["/value/crust"].endswith(".Crust")
    assert step.summary.endswith("(date, time, timedelta, UUID, Decimal, Crust, SecretStr, set)")
    assert "hunter2" not in repr([each.record for each in timeline.steps()])


class Trap:
    def __reduce__(self):
        return sys.exit, ("a checkpoint was unpickled",)


def test_a_pickled_checkpoint_is_opaque_and_is_not_loaded(path):
    serde = JsonPlusSerializer(pickle_fallback=True)
    with running(one_node(Anything, lambda _: {"value": Trap()}), path, serde=serde) as graph:
        graph.invoke({"value": 1}, thread("t"))
    timeline = unspool.open(path).timeline()
    assert rows(timeline)[-2] == ("patch", "only", "/value = (opaque: pickled)")
    assert timeline.at("end").value("/value/$opaque") == "pickled"
    assert (timeline.at("end").trust, timeline.at("end").run.status) == ("partial", "Unknown")
    assert (timeline.at(3).state, timeline.at(3).trust) == ({"value": 1}, "exact")


def test_the_functional_api(path):
    @task
    def double(number):
        return 2 * number

    with SqliteSaver.from_conn_string(str(path)) as saver:

        @entrypoint(checkpointer=saver)
        def main(number):
            return double(number).result() + 1

        main.invoke(20, thread("t"))
    timeline = unspool.open(path).timeline()
    assert [row[:2] for row in rows(timeline)[1:3]] == [
        ("event", "task of main"),
        ("patch", "main"),
    ]
    assert timeline.step(2).summary == "returned 40"
    assert blamed(timeline, "/__previous__") == [("main", 41)]


def test_a_conversation_is_found_under_any_name(path):
    builder = one_node(Annotated[list, operator.add], lambda _: [reply("Hello")])
    with running(builder, path) as graph:
        graph.invoke([HumanMessage("Hi")], thread("t"))
    frame = unspool.open(path).timeline().at("end")
    assert list(frame.state) == ["__root__"]
    assert [(each.role, each.content) for each in frame.messages] == [
        ("user", "Hi"),
        ("assistant", "Hello"),
    ]


class Notes(TypedDict, total=False):
    log: Annotated[list, operator.add]
    flash: Annotated[str, EphemeralValue]


def noting(word):
    return lambda _: {"log": [word]}


def test_earlier_answers_come_before_the_last_question(path):
    def ask(state):
        return {"log": [interrupt(each) for each in ("Bread?", "Loaves?", "When?")]}

    with running(one_node(Notes, ask), path) as graph:
        graph.invoke({"log": []}, thread("t"), durability="sync")
        for answer in ("rye", "3", "noon"):
            graph.invoke(Command(resume=answer), thread("t"), durability="sync")
    assert rows(unspool.open(path).timeline())[-6:-2] == [
        ("event", "only", 'resumed with "rye"'),
        ("event", "only", 'resumed with "3"'),
        ("request", "only", "interrupt: When?"),
        ("event", "only", 'resumed with "noon"'),
    ]


def test_a_deferred_node_is_due_only_after_the_others(path):
    builder = StateGraph(Notes).add_sequence([(each, noting(each)) for each in "abc"])
    builder.add_node("late", noting("late"), defer=True).add_edge(START, "a").add_edge("a", "late")
    builder.add_node("joined", noting("joined"), defer=True).add_edge(["a", "b"], "joined")
    with running(builder, path) as graph:
        graph.invoke({"log": []}, thread("t"), durability="sync")
    summaries = [summary for _, _, summary in rows(unspool.open(path).timeline())]
    due = [set(each.partition("next: ")[2].split(", ")) for each in summaries if "next" in each]
    assert due == [{"a"}, {"b"}, {"c"}, {"late", "joined"}]


@pytest.mark.parametrize("by_send", [False, True])
def test_an_error_handler_is_named_after_its_node(path, by_send):
    def oven(state):
        raise ValueError("cold")

    builder = StateGraph(Notes).add_node(oven, error_handler=noting("relit"))
    builder.add_conditional_edges(START, lambda _: [Send("oven", {}) if by_send else "oven"])
    with running(builder, path) as graph:
        graph.invoke({}, thread("t"))
    assert blamed(unspool.open(path).timeline(), "/log/0") == [("error handler of oven", "relit")]


def test_a_channel_that_empties_itself_is_part_of_the_only_nodes_step(path):
    nodes = [("light", lambda _: {"flash": "on"}), ("rest", lambda _: {})]
    with running(StateGraph(Notes).add_sequence(nodes).add_edge(START, "light"), path) as graph:
        graph.invoke({}, thread("t"))
    of_rest = [row for row in rows(unspool.open(path).timeline()) if row[1] == "rest"]
    assert of_rest == [("patch", "rest", "remove /flash")]


def test_a_second_call_of_a_subgraph_by_one_node_is_titled_so(path):
    inner = one_node(Notes, noting("inner")).compile()
    with running(one_node(Notes, lambda _: inner.invoke(inner.invoke({}))), path) as graph:
        graph.invoke({}, thread("t"))
    titles = {each.title for each in unspool.open(path).timelines.values()}
    assert titles == {None, "only", "only (call 2)"}


def test_a_subgraph_that_ran_as_a_tool_names_its_call(tmp_path):
    inner = StateGraph(MessagesState).add_node("weigh", lambda _: {"messages": [AIMessage("2 kg")]})
    scales = inner.add_edge(START, "weigh").compile()

    def tool(call):
        answer = scales.invoke({"messages": [HumanMessage(call["id"])]})["messages"][-1]
        return {"messages": [ToolMessage(answer.content, tool_call_id=call["id"])]}

    calls = [{"id": id, "name": "weigh", "args": {}} for id in ("rye", "spelt")]
    outer = StateGraph(MessagesState).add_node("tool", tool).add_node("plain", scales)
    outer.add_node("ask", lambda _: {"messages": [AIMessage("", tool_calls=calls)]})
    outer.add_edge(START, "ask").add_edge("tool", "plain")
    outer.add_conditional_edges("ask", lambda _: [Send("tool", call) for call in calls])
    with running(outer, path := tmp_path / "tools.sqlite") as graph:
        graph.invoke({"messages": [HumanMessage("Weigh them")]}, thread("t"))
    children = unspool.open(path).timeline("t").children()
    found = {each.at().messages[0].content: each.parent_call for each in children}
    assert found == {"rye": "rye", "spelt": "spelt", "Weigh them": None}
