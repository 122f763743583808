"""Which records change a channel's state, and how far the result can be trusted."""

import json

import pytest

import unspool
from formats.ahp.script import (
    CHAT,
    ROOT,
    SESSION,
    Script,
    chat_state,
    connected,
    prompt,
    said,
    summaries,
    turn,
)
from support import FIXTURES, append_lines, as_lines, write_lines
from unspool.replay.step import description_of
from unspool.replay.turns import turns_of

CUT = "text…[70000 more chars elided]"


@pytest.fixture
def pantry():
    return unspool.open(FIXTURES / "ahp" / "ahp-pantry.jsonl")


def test_a_proposal_a_rejection_and_a_repeat_are_shown_but_not_applied(tmp_path):
    script = connected()
    script.start("t1", "Hi")
    part = script.write("t1", "one ")
    script.send(script.lines[-1]["params"])
    more = script.envelope(CHAT, "delta", turnId="t1", partId=part, content="two")
    script.line("c2s", method="dispatchAction", params={"channel": CHAT, "action": more["action"]})
    script.send({**more, "rejectionReason": "too late"})
    chat = script.open(tmp_path).timeline()
    assert chat.at().value("/activeTurn/responseParts/0/content") == "one "
    assert summaries(chat)[-3:] == [
        "already applied: one",
        "proposes: two",
        "chat/delta was rejected: too late (two)",
    ]
    assert chat.step("end").error == "chat/delta was rejected: too late"
    assert chat.at().trust == "exact"


def test_envelopes_ahead_of_the_snapshot_count_once_from_its_line(pantry):
    chat = pantry.timeline()
    assert chat.at("line:9").trust == "partial"
    assert said(chat.at("line:10"))[-1] == ("assistant", "Let me look.")
    assert chat.at("line:10").trust == "exact"


def test_a_restarted_host_counts_from_zero_again(tmp_path):
    script = Script()
    script.seq = 500
    script.exchange("old", "Before", "the restart")
    script.seq = 0
    script.initialize()
    script.subscribe(CHAT, chat_state())
    script.exchange("new", "After", "it")
    assert said(script.open(tmp_path).timeline(CHAT).at()) == [
        ("user", "After"),
        ("assistant", "it"),
    ]


def test_a_log_that_starts_inside_a_turn_shows_the_rest_as_partial(tmp_path):
    script = Script()
    script.act(CHAT, "delta", turnId="t1", partId="p", content="…the end ")
    script.act(CHAT, "delta", turnId="t1", partId="p", content="of it")
    script.finish("t1")
    script.exchange("t2", "Thanks", "Welcome")
    chat = script.open(tmp_path).timeline()
    assert said(chat.at())[:2] == [("assistant", "…the end of it"), ("user", "Thanks")]
    assert (chat.at().trust, [each.id for each in turns_of(chat.history)]) == (
        "partial",
        ["t1", "t2"],
    )


def test_snapshots_and_replays_count_when_their_request_is_gone(tmp_path):
    script = Script()
    script.answer({"snapshot": script.snapshot(CHAT, chat_state())})
    started = script.envelope(CHAT, "turnStarted", turnId="t", startedAt="x", message=prompt("Hi"))
    script.answer({"type": "replay", "actions": [started], "missing": []})
    frame = script.open(tmp_path).timeline(CHAT).at()
    assert (said(frame), frame.trust) == ([("user", "Hi")], "exact")


def test_a_cut_payload_makes_only_its_own_channel_partial_until_a_snapshot(tmp_path):
    script = connected()
    script.ask("reconnect")
    actions = [
        script.envelope(CHAT, "draftChanged", draft=prompt(CUT)),
        script.envelope(SESSION, "session/titleChanged", title="Whole"),
    ]
    script.answer({"type": "replay", "actions": actions})["_ahpLog"]["truncated"] = True
    script.subscribe(CHAT, chat_state())
    script.subscribe(CHAT, chat_state(title=CUT))["_ahpLog"]["truncated"] = True
    log = script.open(tmp_path)
    trust = [log.timeline(CHAT).at(step).trust for step in range(2, 8)]
    assert trust == ["exact", "partial", "partial", "exact", "exact", "partial"]
    assert log.timeline(SESSION).at().trust == "exact"


def test_a_response_is_paired_with_the_request_from_the_other_side(tmp_path):
    script = Script()
    script.ask("ping")
    script.line("s2c", id=1, method="resourceRead", params={"channel": ROOT, "uri": "file:///a"})
    script.wait(100)
    script.line("c2s", id=1, result={"data": "text"})
    script.line("s2c", id=1, error={"code": -32603, "message": "Busy"})
    root = script.open(tmp_path).timeline()
    assert summaries(root)[2:] == [
        'resourceRead (110ms) → data="text"',
        "ping failed: Busy (code -32603, 130ms)",
    ]
    assert description_of(root.step(2)).details == {
        "response": '{"data": "text"}',
        "latency": "110ms",
    }


def test_turns_keep_their_ids_and_order_however_they_arrive(pantry):
    chat = pantry.timeline()
    turns = turns_of(chat.history)
    assert [(each.id, each.message_count) for each in turns] == [
        ("t1", 2),
        ("t2", 2),
        ("t3", 11),
        ("t4", 15),
    ]
    assert chat.step("turn:t3").summary == "turn complete after 4.0s"
    assert chat.history.index.rewinds == [(chat.last_step, turns[2].last)]


def test_earlier_turns_survive_a_fork_to_an_unspool_log(pantry, tmp_path):
    from unspool.branching.fork import ForkRequest, plan_fork

    path = plan_fork(pantry.timeline(), ForkRequest(out=tmp_path / "fork.jsonl")).save()
    assert turns_of(unspool.open(path).timeline().history) == turns_of(pantry.timeline().history)


def test_each_result_follows_its_call_whatever_order_they_end_in(pantry):
    messages = pantry.timeline().at().messages[5:9]
    calls = [(call.id, call.arguments) for message in messages for call in message.tool_calls]
    assert calls == [("a", {"name": "top"}), ("b", {"name": "fridge"})]
    results = [(each.tool_call_id, each.content, each.is_error) for each in messages[1::2]]
    assert results == [("a", "The shelf is locked", True), ("b", "yoghurt", False)]


def test_the_run_state_follows_the_chat(pantry):
    chat = pantry.timeline()
    statuses = [chat.at(step).run.status for step in range(4, chat.last_step + 1)]
    changes = [new for old, new in zip([None, *statuses], statuses, strict=False) if new != old]
    assert changes == [
        *("CallingModel", "WaitingForTools", "Waiting", "WaitingForTools", "CallingModel"),
        *("Waiting", "CallingModel", "Completed", "CallingModel", "WaitingForTools", "Failed"),
        "Completed",
    ]
    run = chat.at().run
    assert (run.provider, run.model, run.session_id) == ("demo", "scripted-model", SESSION)
    assert (run.total_usage["input_tokens"], run.prompt_tokens, run.total_tokens) == (340, 440, 469)
    assert (run.iteration, run.last_error) == (3, "The shop does not answer.")


def test_usage_is_replaced_within_a_turn_and_not_counted_again_by_a_snapshot(tmp_path):
    script = connected()
    script.start("t1", "Hi")
    for output in (5, 9):
        script.act(CHAT, "usage", turnId="t1", usage={"inputTokens": 100, "outputTokens": output})
    done = turn("t1", "Hi", "Hello", usage={"inputTokens": 100, "outputTokens": 9})
    script.subscribe(CHAT, chat_state(turns=[done]))
    chat = script.open(tmp_path).timeline()
    assert chat.at().run.total_tokens == 109
    assert [(each.id, each.completed) for each in turns_of(chat.history)] == [("t1", True)]


def test_long_lists_are_searched_as_short_ones_are(tmp_path):
    script = connected()
    script.start("t", "Go")
    for number in range(50):
        script.call("t", f"c{number}", "tool")
        script.act(CHAT, "pendingMessageSet", kind="queued", id=f"q{number}", message=prompt("a"))
    script.act(CHAT, "pendingMessageRemoved", kind="queued", id="q3")
    script.act(CHAT, "pendingMessageSet", kind="queued", id="q40", message=prompt("b"))
    for number in range(50):
        script.result("t", f"c{number}", str(number))
    frame = script.open(tmp_path).timeline().at()
    assert [each.content for each in frame.messages[2::2]] == [str(number) for number in range(50)]
    assert frame.value("/queuedMessages/39") == {"id": "q40", "message": prompt("b")}
    assert len(frame.value("/queuedMessages")) == 49


# Rotation


def rotated(folder, name="ahp-log", files=3):
    script, paths = connected(), []
    for number in range(files):
        script.exchange(f"t{number}", f"Question {number}", "Answer")
        path = folder / (f"{name}.{number}.jsonl" if number else f"{name}.jsonl")
        paths.append(write_lines(path, script.lines))
        script.lines = []
    return script, paths


def turn_ids(timeline):
    return [each["id"] for each in timeline.at().state["turns"]]


@pytest.mark.parametrize("name", ["ahp-log", "ahp-10.0.0.7"])
@pytest.mark.parametrize("opened", [0, 10, None])
def test_numbered_files_are_one_log_with_the_highest_last(tmp_path, name, opened):
    _, paths = rotated(tmp_path, name, files=12)
    log = unspool.open(tmp_path if opened is None else paths[opened])
    assert turn_ids(log.timeline()) == [f"t{number}" for number in range(12)]
    assert (log.timeline().at().trust, log.problems) == ("exact", [])


@pytest.mark.parametrize(("deleted", "left"), [(0, ["t1", "t2"]), (1, ["t0", "t2"])])
def test_a_deleted_file_leaves_partial_state(tmp_path, deleted, left):
    _, paths = rotated(tmp_path)
    paths[deleted].unlink()
    chat = unspool.open(paths[2]).timeline()
    assert (turn_ids(chat), chat.at().trust) == (left, "partial")


def test_following_goes_through_every_rotation(tmp_path, follow):
    script, [path] = rotated(tmp_path, files=1)
    following = follow(path)
    chat = following.log.timeline()
    for number in range(1, 5):
        script.exchange(f"t{number}", "More", "Yes")
        append_lines(path, script.lines[:2])
        path = write_lines(tmp_path / f"ahp-log.{number}.jsonl", script.lines[2:])
        script.lines = []
        following.until(lambda number=number: len(turn_ids(chat)) == number + 1)
    assert summaries(chat) == summaries(unspool.open(tmp_path).timeline())


def test_a_new_file_waits_for_the_unnoticed_end_of_the_one_before(tmp_path, follow):
    script, [path] = rotated(tmp_path, files=1)
    following = follow(tmp_path)
    script.exchange("t1", "More", "Yes")
    append_lines(path, script.lines[:2])
    newer = write_lines(tmp_path / "ahp-log.1.jsonl", script.lines[2:])
    workspace = following.log.workspace
    workspace._discovery.look_at(workspace._discovery.roots[0], newer)
    workspace.run()
    assert said(following.log.timeline().at())[-2:] == [("user", "More"), ("assistant", "Yes")]


# Bad input


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda envelope: envelope.pop("serverSeq"), "'serverSeq' is missing"),
        (lambda envelope: envelope.update(action=[]), "'action' must be an object"),
        (lambda envelope: envelope["action"].update(content=7), "'content' must be a string"),
        (lambda envelope: envelope["action"].pop("turnId"), "'turnId' is missing"),
    ],
)
def test_a_bad_envelope_costs_only_itself(tmp_path, change, cause):
    script = connected()
    script.start("t", "Hi")
    script.write("t", "a", "b", "c")
    change(script.lines[-2]["params"])
    log = script.open(tmp_path)
    [problem] = log.problems
    assert (problem.line, cause in problem.message) == (len(script.lines) - 1, True)
    assert (said(log.timeline().at())[-1][1], log.timeline().at().trust) == ("ac", "uncertain")
    assert log.timeline(SESSION).at().trust == "exact"


def test_a_bad_envelope_in_a_replay_spares_the_others(tmp_path):
    script = connected()
    script.ask("reconnect")
    good = script.envelope(CHAT, "activityChanged", activity="Thinking")
    script.answer({"type": "replay", "actions": [{"channel": CHAT}, good]})
    log = script.open(tmp_path)
    assert [(each.line, each.message) for each in log.problems] == [
        (8, "bad record: 'action' is missing")
    ]
    assert log.timeline().at().value("/activity") == "Thinking"


def test_damage_that_names_no_channel_casts_doubt_on_all(tmp_path):
    script = connected()
    script.act(SESSION, "session/titleChanged", title="Later")
    path = tmp_path / "log.jsonl"
    path.write_text(as_lines(script.lines[:-1]) + '{"jsonrpc":"2.\n' + as_lines(script.lines[-1:]))
    log = unspool.open(path)
    assert [each.line for each in log.problems] == [7]
    assert {log.timeline(uri).at().trust for uri in (SESSION, CHAT)} == {"uncertain"}


def test_unknown_actions_parts_and_methods_are_kept(tmp_path):
    script = connected()
    script.start("t", "Hi")
    script.act(CHAT, "responsePart", turnId="t", part={"kind": "hologram", "depth": 3})
    script.act(CHAT, "x-sparkle", level=2)
    script.line("s2c", method="x-beat", params={"channel": CHAT, "rate": 60})
    log = script.open(tmp_path)
    custom = log.timeline().at().messages[-1]
    assert (custom.name, json.loads(custom.content)) == (
        "hologram",
        {"kind": "hologram", "depth": 3},
    )
    assert summaries(log.timeline())[-2:] == [
        "unknown action chat/x-sparkle level=2",
        "x-beat rate=60",
    ]
    assert log.problems == []


def test_a_line_with_no_time_cannot_set_the_modified_time(tmp_path):
    script = connected()
    script.start("t", "Hi")
    del script.lines[-1]["_ahpLog"]["ts"]
    log = script.open(tmp_path)
    assert [each.line for each in log.problems] == [7]
    assert (said(log.timeline().at()), log.timeline().at().trust) == ([("user", "Hi")], "partial")


def test_a_failed_requests_summary_holds_its_error(tmp_path):
    script = connected()
    script.ask("fetchTurns", CHAT)
    script.line("s2c", id=script.request_id, error={"code": -32008, "message": "no such page"})
    step = script.open(tmp_path).timeline().step("end")
    assert step.error == "fetchTurns failed: no such page"
    assert step.summary.startswith(step.error)


@pytest.mark.parametrize(("named", "left"), [({"queuedMessageId": "q"}, None), ({}, [])])
def test_a_turn_that_starts_from_the_queue_drops_an_empty_one(tmp_path, named, left):
    script = connected(chat=chat_state(queuedMessages=[]))
    script.act(CHAT, "pendingMessageRemoved", kind="queued", id="q")
    script.act(CHAT, "turnStarted", turnId="t", startedAt=script.time, message=prompt("a"), **named)
    assert script.open(tmp_path).timeline().at("end").state.get("queuedMessages") == left


def test_a_changed_file_with_no_edit_is_not_called_deleted(tmp_path):
    script = connected()
    script.act("ahp-changeset:/c", "changeset/fileSet", file={"id": "notes.md"})
    assert summaries(script.open(tmp_path).timeline("ahp-changeset:/c")) == ["file notes.md"]


def active(*parts):
    return {"activeTurn": {"id": "t", "message": prompt("Go"), "responseParts": list(parts)}}


@pytest.mark.parametrize(
    ("state", "kind", "fields", "cause"),
    [
        (
            active({"kind": "markdown", "id": "p"}),
            "delta",
            {"turnId": "t", "partId": "p", "content": "x"},
            "no text at /activeTurn/responseParts/0/content",
        ),
        (
            {"content": [{"type": "unclassified"}]},
            "terminal/data",
            {"data": "x"},
            "no text at /content/0/value",
        ),
        ({"config": []}, "configChanged", {"config": {"a": 1}}, "/config is not an object"),
        (
            {"config": {"values": []}},
            "configChanged",
            {"config": {"a": 1}},
            "/config/values is not an object",
        ),
        ({}, "queuedMessagesReordered", {"order": [[]]}, "'order' must be an array of strings"),
        ({}, "session/chatsReordered", {"chats": [{}]}, "'chats' must be an array of strings"),
        (
            {},
            "changeset/filesReviewChanged",
            {"files": [[]], "reviewed": True},
            "'files' must be an array of strings",
        ),
    ],
)
def test_an_action_that_does_not_fit_is_bad_data_and_changes_nothing(
    tmp_path, state, kind, fields, cause
):
    script = connected(chat=chat_state(**state))
    script.act(CHAT, kind, **fields)
    log = script.open(tmp_path)
    [problem] = log.problems
    assert problem.line == len(script.lines)
    assert problem.message.startswith("bad record: ") and cause in problem.message
    assert log.timeline(CHAT).at().state == chat_state(**state)


@pytest.mark.parametrize("last", [7, turn("t", "Go", "", state="error", responseParts=[7])])
def test_resuming_a_turn_that_is_not_one_does_nothing(tmp_path, last):
    script = connected("0.9.0", chat=chat_state(turns=[last]))
    script.act(CHAT, "turnResume", turnId="t")
    log = script.open(tmp_path)
    assert (log.problems, log.timeline(CHAT).at().state) == ([], chat_state(turns=[last]))


def test_a_time_outside_the_calendar_is_reported_and_the_action_applied(tmp_path):
    script = connected()
    script.start("t", "Go")
    script.lines[-1]["_ahpLog"]["ts"] = "9999-12-31T23:59:59-01:00"
    log = script.open(tmp_path)
    assert [each.message for each in log.problems] == ["'_ahpLog.ts' is missing or is not a time"]
    assert said(log.timeline(CHAT).at()) == [("user", "Go")]
