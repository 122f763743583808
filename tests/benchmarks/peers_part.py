"""Other ways to the same answers, on the same data, in CPU time."""

import gc
import json
import os
import shutil
import sqlite3
import subprocess
from typing import Annotated, TypedDict

import jsonpatch
from measuring import cpu_seconds, heading, ms, row
from workload import main_log

import unspool

CHECKPOINTS = 1000
# Tuned to this workload: the general form, with setpath, copies the 3,000 keys at every op.
JQ_REPLAY = """
input.state as $start
| reduce (inputs | .ops[]) as $op ($start.values + {list: []};
    if $op.op == "add" then .list += [$op.value] else .[$op.path[8:]] = $op.value end)
| {list, values: del(.list)}
"""


def by_jsonpatch(path):
    with path.open() as file:
        state = json.loads(next(file))["state"]
        for line in file:
            jsonpatch.apply_patch(state, json.loads(line)["ops"], in_place=True)
    return state


def compared(name, theirs, ours):
    row(name, ms(theirs), ms(ours), f"{theirs / ours:,.1f}×")


def timed(work):
    results = []
    return cpu_seconds(lambda: results.append(work())), results[0]


def run(folder, steps, seed):
    # Every opening is a first one: each log is opened once, and the part's cache starts empty.
    heading("Task", "The alternative", "unspool", "Ratio")
    path = main_log(folder, steps, seed)
    theirs, expected = timed(lambda: by_jsonpatch(path))
    opening, timeline = timed(lambda: unspool.open(path).timeline())
    jump, frame = timed(lambda: timeline.at("end"))
    assert frame.state == expected
    compared(f"jsonpatch replay of {steps:,} steps, against opening", theirs, opening + jump)
    compared("The same, against a jump once open", theirs, jump)
    _against_jq(main_log(folder, steps // 10, seed), steps // 10)
    for name, with_messages in (("growing messages", True), ("one counter", False)):
        _against_langgraph(folder / f"graph-{with_messages}.sqlite", name, with_messages)


def _against_jq(path, steps):
    if not shutil.which("jq"):
        row("jq is not installed", "", "", "")
        return
    before = os.times()
    done = subprocess.run(["jq", "-nc", JQ_REPLAY, path], stdout=subprocess.PIPE, check=True)
    after = os.times()
    theirs = (
        after.children_user + after.children_system - before.children_user - before.children_system
    )
    ours, state = timed(lambda: unspool.open(path).timeline().at("end").state)
    assert state == json.loads(done.stdout)
    compared(f"`jq` with a tuned `reduce`, {steps:,} steps", theirs, ours)


def _against_langgraph(path, name, with_messages):
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import END, START, StateGraph
    from langgraph.graph.message import add_messages

    class State(TypedDict):
        n: int
        messages: Annotated[list, add_messages]

    def work(state):
        said = {"messages": [("assistant", f"reply {state['n']}")]} if with_messages else {}
        return {"n": state["n"] + 1, **said}

    builder = StateGraph(State).add_node("work", work).add_edge(START, "work")
    builder.add_conditional_edges(
        "work", lambda state: "work" if state["n"] < CHECKPOINTS - 2 else END
    )
    is_new, connection = not path.exists(), sqlite3.connect(path, check_same_thread=False)
    graph = builder.compile(SqliteSaver(connection))
    config = {"configurable": {"thread_id": "t"}, "recursion_limit": 2 * CHECKPOINTS}
    if is_new:
        graph.invoke({"n": 0}, config)
    theirs, states = timed(lambda: list(graph.get_state_history(config)))
    connection.close()
    expected = (len(states), states[0].values["n"])
    # Or a collection that walks LangGraph's results may fall into our time.
    del states
    gc.collect()
    ours, state = timed(lambda: unspool.open(path).timeline().at("end").state)
    assert (CHECKPOINTS, state["n"]) == expected
    compared(f"`get_state_history`, {CHECKPOINTS:,} checkpoints, {name}", theirs, ours)
