import dataclasses

import pytest

from unspool import Message, Thread, ToolCall, TrackedPatch, UnspoolError

SET = TrackedPatch([{"op": "add", "path": "/n", "value": 1}], source="one", id="p1", timestamp=5)
INCREMENT = TrackedPatch([{"op": "increment", "path": ["n"], "amount": 2}])
BROKEN = TrackedPatch([{"op": "remove", "path": "/nothing"}])


def test_replay_in_both_dialects():
    thread = Thread("t").with_patches([SET, INCREMENT])
    assert [thread.replay_to(0), thread.replay_to(1)] == [{"n": 1}, {"n": 3}]
    assert (thread.state, thread.rebuild_state()) == ({}, {"n": 3})
    assert (thread.needs_snapshot(2), thread.needs_snapshot(3)) == (True, False)
    assert (thread.snapshot().state, thread.snapshot().patch_count()) == ({"n": 3}, 0)


@pytest.mark.parametrize("index", [-1, 1])
def test_an_index_out_of_range_gives_the_range(index):
    with pytest.raises(UnspoolError, match="patches 0 to 0"):
        Thread("t").with_patch(SET).replay_to(index)


def test_a_failing_patch_raises_from_there_on():
    thread = Thread("t").with_patches([SET, BROKEN, INCREMENT])
    assert thread.replay_to(0) == {"n": 1}
    for call in (thread.rebuild_state, thread.snapshot, lambda: thread.replay_to(2)):
        with pytest.raises(UnspoolError, match="patch 1 does not apply"):
            call()


def test_new_threads_share_messages_and_leave_the_old_alone():
    first = Thread("t").with_message(Message("user", "hi"))
    second = first.with_message(Message("assistant", "ho")).with_resource_id("me")
    assert second.messages[0] is first.messages[0]
    assert (first.message_count(), first.resource_id, second.message_count()) == (1, None, 2)
    with pytest.raises(dataclasses.FrozenInstanceError):
        first.id = "other"


def test_nothing_given_or_returned_can_change_a_thread():
    state, arguments, ops = {"a": []}, {"q": [1]}, [{"op": "add", "path": "/b", "value": []}]
    thread = Thread.with_initial_state("t", state).with_patch(TrackedPatch(ops))
    thread = thread.with_message(Message("assistant", "", [ToolCall("c", "f", arguments)]))
    before = thread.to_json()
    handed_out = [thread.state, thread.rebuild_state(), thread.patches[0].ops[0]["value"]]
    for value in (state, arguments, ops, *handed_out, thread.messages[0].tool_calls[0].arguments):
        value.clear()
    thread.rebuild_state()["b"].append(1)
    assert thread.to_json() == before
    assert thread.rebuild_state() == {"a": [], "b": []}


def test_json_round_trip():
    said = Message("assistant", "x", [ToolCall("c", "f", {"n": 1.0})], thinking="hm", native=[1])
    thread = Thread("t", metadata={"k": 2**70}).with_parent_thread_id("p").with_message(said)
    thread = thread.with_patches([SET, INCREMENT])
    assert Thread.from_json(thread.to_json()) == thread
    assert Thread("t", state={"n": 1}) != Thread("t", state={"n": True})
