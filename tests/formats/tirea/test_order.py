"""Where patches stand among messages."""

import random

from formats.tirea.builders import (
    EPOCH,
    call_finished,
    calling,
    counters,
    id_at,
    message,
    opened,
    outline,
    result,
    run_patch,
    run_value,
    thread,
    write,
)
from support import canonical
from unspool import Thread
from unspool.replay.step import description_of
from unspool.values.times import from_unix


def inferred(timeline):
    return [step.inferred is not None for step in timeline.steps() if step.kind == "patch"]


def test_a_run_of_the_runtime(tmp_path):
    messages = [
        message("system", "rules", "r"),
        message("user", "go", "r"),
        calling("a", "b", run="r", step=0),
        result("a", run="r", step=0),
        result("b", run="r", step=0),
        message("assistant", "done", "r", 1),
    ]
    cleanup = write("gone", source="prepare_run:scope_cleanup")
    patches = [cleanup, run_patch("r"), counters(1, 1), call_finished("a"), call_finished("b")]
    patches += [write("x", source="agent_loop"), counters(2, 2), run_patch("r", "done")]
    timeline = opened(tmp_path, thread(messages, patches))
    assert outline(timeline) == [
        *("rules", "go", "p0", "p1", "call a b", "p2"),
        *("result a", "p3", "result b", "p4", "p5", "done", "p6", "p7"),
    ]
    assert inferred(timeline) == [False, False, True, False, False, True, True, False]
    assert description_of(timeline.step("patch:4")).call_id == "b"


def test_parallel_calls_that_finish_out_of_order(tmp_path):
    messages = [calling("a", "b"), result("a"), result("b"), message("assistant", "done")]
    timeline = opened(tmp_path, thread(messages, [call_finished("b"), call_finished("a")]))
    assert outline(timeline) == ["call a b", "result a", "result b", "p0", "p1", "done"]


def test_a_call_id_that_is_used_again(tmp_path):
    messages = [calling("a"), result("a"), calling("a"), result("a"), calling("a")]
    patches = [call_finished("a"), call_finished("a"), call_finished("a", "suspended")]
    assert outline(opened(tmp_path, thread(messages, patches))) == [
        *("call a", "result a", "p0", "call a", "result a", "p1", "call a", "p2")
    ]


def test_times_in_ids_with_one_that_a_client_made_up(tmp_path):
    times = {"one": 10, "odd": 10**9, "two": 20, "three": 30}
    messages = [message("user", text, id=id_at(time)) for text, time in times.items()]
    patches = [write("x", timestamp=EPOCH + time) for time in (5, 25, 35)]
    timeline = opened(tmp_path, thread(messages, patches))
    assert outline(timeline) == ["p0", "one", "odd", "two", "p1", "three", "p2"]
    assert all(inferred(timeline))


def test_tool_names_alone(tmp_path):
    messages = [calling("a"), result("a"), calling("b", tool="pay"), result("b")]
    messages += [calling("c", tool="pay"), result("c"), calling("d"), result("d")]
    patches = [write("x", source=f"tool:{name}") for name in ("look", "look", "pay", "pay", "look")]
    timeline = opened(tmp_path, thread(messages, patches))
    assert outline(timeline) == [
        *("call a", "result a", "p0", "p1", "call b", "result b", "p2"),
        *("call c", "result c", "p3", "call d", "result d", "p4"),
    ]
    assert all(inferred(timeline))


def test_no_clue_at_all(tmp_path):
    timeline = opened(tmp_path, thread([message("user", "hi")], [write("x"), write("y")]))
    assert (outline(timeline), inferred(timeline)) == (["hi", "p0", "p1"], [True, True])


def test_messages_older_than_the_base_have_a_partial_state(tmp_path):
    messages = [message("user", "old", "a"), message("assistant", "older", "a", 0)]
    messages.append(message("user", "new", "b"))
    for base in ({"__run": run_value("a", "done")}, {"brought": "by the request"}):
        timeline = opened(tmp_path, thread(messages, [run_patch("b")], base))
        assert outline(timeline) == ["old", "older", "new", "p0"]
        assert [timeline.at(step).trust for step in range(5)] == ["partial"] * 2 + ["exact"] * 3


def test_a_run_that_paused_and_went_on(tmp_path):
    messages = [
        calling("a", run="r", step=0, id=id_at(10)),
        result("a", run="r", step=0, id=id_at(50)),
        message("assistant", "done", "r", 1, id=id_at(60)),
    ]
    paused = {"updated_at": EPOCH + 20}
    patches = [run_patch("r", "waiting", **paused), run_patch("r"), call_finished("a")]
    base = {"__run": run_value("r", "waiting", **paused)}
    timeline = opened(tmp_path, thread(messages, patches, base))
    assert outline(timeline) == ["call a", "p0", "p1", "result a", "p2", "done"]
    assert timeline.at("patch:0").run.status == "Waiting"


def test_whatever_the_clues_both_lists_keep_their_order(tmp_path):
    chance = random.Random(7)

    def some_message():
        keys = {"run": chance.choice([None, "r", "s"]), "step": chance.choice([None, 0])}
        keys["id"], call = id_at(chance.randrange(50)), chance.choice("ab")
        made = [calling(call, **keys), result(call, **keys), message("user", "hi", **keys)]
        return chance.choice(made)

    def some_patch(index):
        run = run_patch(chance.choice("rs"), chance.choice(["running", "waiting", "done"]))
        source = chance.choice(["tool:look", "prepare_run:scope_cleanup"])
        made = [run, call_finished(chance.choice("ab")), counters(index, 0)]
        made += [write("x", index, source=source), write("x", timestamp=EPOCH + index * 5)]
        return chance.choice(made)

    for _ in range(200):
        messages = [some_message() for _ in range(chance.randrange(10))]
        patches = [some_patch(index) for index in range(chance.randrange(10))]
        stored = thread(messages, patches, chance.choice([{}, {"__run": run_value("r", "done")}]))
        timeline, value = opened(tmp_path, stored), Thread.from_json(stored)
        assert [each.native for each in timeline.at("end").messages] == messages
        assert (timeline.last_step, timeline.at("end").trust) == (len(messages + patches), "exact")
        for index in range(len(patches)):
            frame = timeline.at(f"patch:{index}")
            assert (canonical(frame.state), frame.trust) == (
                canonical(value.replay_to(index)),
                "exact",
            )


def test_a_tools_timed_patches_stand_where_their_times_put_them(tmp_path):
    said = [calling("c", id=id_at(0)), result("c", id=id_at(500))]
    patches = [write("k", at, source="tool:look", timestamp=EPOCH + at) for at in (200, 700)]
    timeline = opened(tmp_path, thread(said, patches))
    assert outline(timeline) == ["call c", "p0", "result c", "p1"]
    assert [description_of(timeline.step(at)).call_id for at in (2, 4)] == ["c", "c"]


def test_a_patch_is_not_older_than_the_result_committed_with_it(tmp_path):
    finished = call_finished("c")
    finished["patch"]["ops"][0]["value"]["updated_at"] = EPOCH + 200
    said = [calling("c", id=id_at(0)), result("c", id=id_at(500))]
    _, answer, patch = opened(tmp_path, thread(said, [finished])).steps()
    assert patch.time == answer.time == from_unix((EPOCH + 500) / 1000)
    assert description_of(patch).details["time in the state"] == from_unix((EPOCH + 200) / 1000)
