"""A scripted bakery agent on the real LangGraph. Run this file to remake the fixture database."""

import operator
import sqlite3
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph, add_messages
from langgraph.types import Command, Send, interrupt

PRICES = {"rye": 4, "brioche": 6}


@dataclass
class Order:
    bread: str
    loaves: int


def merge_messages(messages, batches):
    for batch in batches:
        messages = add_messages(messages, batch)
    return messages


def concatenate(items, batches):
    return [*items, *(item for batch in batches for item in batch)]


class Shop(TypedDict, total=False):
    messages: Annotated[list, add_messages]
    log: Annotated[list, operator.add]
    total: Annotated[int, operator.add]
    slots: Annotated[dict, operator.or_]
    order: Order
    boxes: int
    verdict: str


class DeltaShop(Shop, total=False):
    messages: Annotated[list, DeltaChannel(merge_messages, snapshot_frequency=4)]
    log: Annotated[list, DeltaChannel(concatenate)]


class Packing(TypedDict, total=False):
    order: Order
    per_box: int
    boxes: int


def reply(text, calls=(), prompt=20):
    usage = {"input_tokens": prompt, "output_tokens": 5, "total_tokens": prompt + 5}
    about = {"model_name": "scripted-baker"}
    return AIMessage(text, tool_calls=list(calls), usage_metadata=usage, response_metadata=about)


def clerk(state):
    """The scripted model."""
    last = state["messages"][-1]
    if last.type != "human":
        return {"messages": [reply(f"Noted: {last.content}", prompt=40)]}
    breads = [word for word in last.content.split() if word in ("rye", "brioche", "spelt")]
    turn = len(state["messages"])
    calls = [{"id": f"{b}-{turn}", "name": "price", "args": {"bread": b}} for b in breads]
    return {"messages": [reply("" if calls else f"I heard: {last.content}", calls)]}


def till(state):
    results = []
    for call in state["messages"][-1].tool_calls:
        price = PRICES.get(call["args"]["bread"])
        status, text = ("success", f"{price} a loaf") if price else ("error", "sold out")
        results.append(ToolMessage(text, tool_call_id=call["id"], name="price", status=status))
    return {"messages": results}


def oven(state):
    cost = 4 * state["order"].loaves
    return {"log": ["baked"], "total": cost, "slots": {"oven": "05:00"}}


def courier(state):
    return {"log": ["van booked"], "total": 7, "slots": {"van": "07:30"}}


def confirm(state):
    return {"verdict": interrupt({"question": "Charge the card?", "total": state["total"]})}


def receipt(state):
    text = f"{state['verdict']}: {state['total']} for {', '.join(state['log'])}"
    return {"messages": [reply(text, prompt=60)]}


def after_clerk(state):
    return "till" if state["messages"][-1].tool_calls else ["courier", "oven"]


def packing():
    graph = StateGraph(Packing)
    graph.add_node("measure", lambda state: {"per_box": 2})
    graph.add_node("fill", lambda state: {"boxes": -(-state["order"].loaves // state["per_box"])})
    graph.add_edge(START, "measure").add_edge("measure", "fill")
    return graph.compile()


def shop(schema=Shop):
    graph = StateGraph(schema)
    for node in (clerk, till, oven, courier, confirm, receipt):
        graph.add_node(node)
    graph.add_node("packing", packing())
    graph.add_edge(START, "clerk").add_edge("till", "clerk")
    graph.add_conditional_edges("clerk", after_clerk)
    graph.add_edge(["courier", "oven"], "packing")
    graph.add_edge("packing", "confirm").add_edge("confirm", "receipt").add_edge("receipt", END)
    return graph


class Rounds(TypedDict, total=False):
    messages: Annotated[list, DeltaChannel(merge_messages, snapshot_frequency=3)]
    delivered: Annotated[list, operator.add]


def rounds(closed_streets):
    """Fans out with `Send`. A van fails for as long as its street is in `closed_streets`."""

    def plan(state):
        return {"messages": [reply("Three streets today.")]}

    def tidy(state):
        return {"messages": [RemoveMessage(state["messages"][0].id), reply("Vans are out.")]}

    def van(street):
        if street in closed_streets:
            raise RuntimeError(f"{street} is closed")
        return {"delivered": [street]}

    graph = StateGraph(Rounds).add_sequence([plan, tidy]).add_node(van).add_edge(START, "plan")
    streets = ("Mill Lane", "Quay Street", "The Green")
    return graph.add_conditional_edges("tidy", lambda _: [Send("van", each) for each in streets])


def thread(name):
    return {"configurable": {"thread_id": name}}


@contextmanager
def running(builder, path, **options):
    connection = sqlite3.connect(path, check_same_thread=False)
    connection.execute("PRAGMA synchronous = OFF")
    try:
        yield builder.compile(checkpointer=SqliteSaver(connection, **options))
    finally:
        connection.close()


def take_order(graph, name="order", **options):
    """Runs as far as the interrupt."""
    first = HumanMessage("Three loaves of spelt or rye please")
    given = {"messages": [first], "order": Order("rye", 3), "log": ["ordered"]}
    return graph.invoke(given, thread(name), **options)


def checkpoint_before(graph, node, name="order"):
    """The oldest checkpoint at which `node` is due."""
    return [each for each in graph.get_state_history(thread(name)) if node in each.next][-1]


def make_story(path, schema=Shop):
    """An order that is paid, a branch with more loaves that waits, and a round that fails."""
    with running(shop(schema), path) as graph:
        take_order(graph)
        graph.invoke(Command(resume="paid"), thread("order"))
        before_packing = checkpoint_before(graph, "packing").config
        graph.invoke(None, graph.update_state(before_packing, {"order": Order("rye", 9)}, "oven"))
    with running(rounds({"Quay Street"}), path) as graph:
        try:
            graph.invoke({"messages": [HumanMessage("Send the vans")]}, thread("round"))
        except RuntimeError:
            return path
    raise AssertionError("the van should have failed")


if __name__ == "__main__":
    target = Path(sys.argv[1])
    target.unlink(missing_ok=True)
    with sqlite3.connect(make_story(target)) as made:
        made.execute("VACUUM")
    made.close()
