import json

import pytest

import unspool
from formats.swink.swink_files import (
    checkpoint,
    conversation,
    custom,
    kinds_of,
    reply,
    said,
    save,
    text,
    totals,
    turn,
    user,
)
from support import FIXTURES, as_lines, canonical, json_rows, run_cli
from unspool.adapter import ThreadView


def opened(path):
    return unspool.open(path).timeline()


def labels(timeline):
    return [label.id for label in timeline.history.index.checkpoints]


def troubles(path):
    return [(problem.severity, problem.message) for problem in unspool.open(path).problems]


def test_a_folder_reads_like_a_run(tmp_path):
    for n in range(12):
        save(tmp_path, turn(n))
    timeline = opened(tmp_path)
    assert timeline.id == "run"
    assert kinds_of(timeline) == ["message", *["call", "result", "checkpoint"] * 12]
    frame = timeline.at("checkpoint:run-turn-10")
    assert (frame.state, frame.trust) == ({"weighed": 11}, "exact")
    assert [message.native for message in frame.messages] == conversation(11)
    statuses = [timeline.at(step).run.status for step in range(4)]
    assert statuses == ["Pending", "CallingModel", "WaitingForTools", "CallingModel"]
    assert timeline.step(7).summary == "run-turn-1: /weighed = 2"
    assert timeline.step(7).inferred and timeline.step(7).file.endswith("run-turn-1.json")


def test_turn_numbers_break_ties_as_numbers(tmp_path):
    for n in (10, 2):
        save(tmp_path, checkpoint(f"run-turn-{n}", conversation(1), state={"n": n}))
    assert labels(opened(tmp_path)) == ["run-turn-2", "run-turn-10"]


def test_groups_are_by_folder_and_prefix(tmp_path):
    (tmp_path / "more").mkdir()
    for name in ("a-b-turn-0", "a-b-rolling", "turn-0", "turn-1", "saturn-1", "a-turn-x"):
        save(tmp_path, checkpoint(name, conversation(1)))
    save(tmp_path / "more", turn(1, "a-b"))
    counts = {key: len(labels(each)) for key, each in unspool.open(tmp_path).timelines.items()}
    elsewhere = "a-b@more/a-b-turn-1.json"
    assert counts == {"a-b": 2, "checkpoints": 2, "saturn-1": 1, "a-turn-x": 1, elsewhere: 1}


def test_a_second_prompt_overwrites_turn_0_and_adds_to_the_usage():
    timeline = opened(FIXTURES / "swink" / "turns")
    assert labels(timeline) == [f"greenhouse-turn-{n}" for n in (1, 2, 0)]
    run = timeline.at("end").run
    assert (run.iteration, run.total_usage["total_tokens"], run.prompt_tokens) == (4, 2351, 2280)
    assert (run.status, run.last_finish, run.cost) == ("Completed", "stop", pytest.approx(0.003168))


def test_totals_that_no_message_accounts_for_are_kept_and_zeros_are_unknown(tmp_path):
    free = reply("Done.", usage=totals(), cost=totals())
    run = opened(save(tmp_path, checkpoint("a", [user("Go."), free]))).at("end").run
    assert (run.total_usage, run.cost) == (None, None)
    spent = checkpoint("b", conversation(1), usage=totals(900, 50), cost=totals(3), turn_count=8)
    run = opened(save(tmp_path, spent)).at("end").run
    assert (run.total_tokens, run.cost, run.iteration) == (950, 3.0, 8)


def test_the_state_is_partial_where_no_checkpoint_tells_it(tmp_path):
    for n in (1, 2, 5):
        save(tmp_path, turn(n))
    timeline = opened(tmp_path)
    trust = "".join(timeline.at(step).trust[0] for step in range(timeline.last_step + 1))
    assert trust == "pppppp" + "eeee" + "eepppp" + "e"


def test_a_moved_cache_hint_is_no_new_message_and_each_checkpoint_is_exact(tmp_path):
    files = [turn(0), turn(1)]
    for data in files:
        data["messages"][-1]["cache_hint"] = {"action": "read"}
        save(tmp_path, data)
    timeline = opened(tmp_path)
    assert timeline.last_step == 7
    for data in files:
        messages = timeline.at(f"checkpoint:{data['id']}").messages
        assert [message.native for message in messages] == data["messages"]


def test_compaction_drops_messages_and_counts_each_reply_once(tmp_path):
    ping, whole = custom("ping", 1), conversation(5)
    save(tmp_path, checkpoint("run-turn-3", [*whole[:5], ping, *whole[5:9]]))
    save(tmp_path, checkpoint("run-turn-4", [*whole[:2], *whole[7:], ping], at=1))
    timeline = opened(tmp_path)
    assert kinds_of(timeline)[-5:] == ["event", "call", "result", "message", "checkpoint"]
    assert timeline.step(12).summary == "context compacted: 6 messages dropped, 4 kept"
    end = timeline.at("end")
    assert said(end) == ["Weigh the crates.", "", "", "3 kg", "", "4 kg", "1"]
    assert (end.run.iteration, end.run.total_tokens) == (5, 550)


def test_an_unrelated_run_that_reused_the_ids_is_another_thread(tmp_path):
    save(tmp_path, turn(1))
    save(tmp_path, checkpoint("run-turn-0", conversation(1, "Count the jars."), at=9))
    log = unspool.open(tmp_path)
    assert list(log.timelines) == ["run~run-1", "run"]
    end = log.timeline().at("end")
    assert (said(end)[0], end.state, end.run.iteration) == ("Count the jars.", {}, 1)
    assert log.timeline().at("checkpoint:run-turn-1").state == {"weighed": 2}


def test_queues_and_interrupts_are_shown_outside_the_conversation():
    paused = opened(FIXTURES / "swink" / "paused.json")
    assert [step.summary for step in paused.steps()][3:] == [
        "queued steering: Skip the leeks.",
        "queued follow-up: Use the waterproof pen",
        "queued follow-up: Then print a map.",
        "paused: /trays_left = 3",
    ]
    assert (len(paused.at("end").messages), paused.at("end").run.status) == (3, "Waiting")
    log = unspool.open(FIXTURES / "swink" / "frost.jsonl")
    interrupt = log.timeline("frost.interrupt")
    assert (log.timeline().id, interrupt.origin.thread) == ("frost", "frost")
    assert interrupt.step("end").summary == 'interrupted before schedule_heaters(at="03:00")'
    assert (interrupt.at("end").trust, interrupt.at("end").run.model) == ("partial", "scripted-2")


@pytest.mark.parametrize(
    ("stop", "status", "error"),
    [
        ("error", "Failed", "no credit"),
        ("aborted", "Cancelled", None),
        ("length", "Completed", None),
    ],
)
def test_how_a_reply_ended_is_the_status(tmp_path, stop, status, error):
    ending = reply("", stop_reason=stop, error_message=error)
    timeline = opened(save(tmp_path, checkpoint("a", [user("Go."), ending])))
    run = timeline.at("end").run
    assert (run.status, run.last_finish, run.last_error) == (status, stop, error)
    assert timeline.step(2).error == error


# What a restore would drop, and bad input


def test_check_names_each_thing_that_a_restore_drops(tmp_path):
    data = checkpoint(
        "a", [user("one"), reply("two"), user("three"), {"type": "x"}, custom("y", 1)]
    )
    slots = [("Llm", 0), ("Llm", 7), ("Llm", 1), ("Llm", 1), ("Custom", 0), ("Custom", 1)]
    data["message_order"] = [{"kind": kind, "index": index} for kind, index in slots]
    path = save(tmp_path, data | {"state": [1]})
    outcome = run_cli("check", path, "--json")
    lines = path.read_text().split("\n")
    rows = {row["message"]: lines[row["line"] - 1 :][:6] for row in json_rows(outcome)}
    assert outcome.returncode == 0
    assert list(rows) == [
        "a restore drops messages[2], because message_order does not name it",
        "a restore drops this custom message: 'data' is missing",
        'a restore drops custom messages of type "y" '
        "unless the application registers a decoder for them",
        "message_order names messages[7] but there is none",
        "message_order names messages[1] a second time, so a restore repeats it",
        "a restore fails: 'state' must be an object, not [1]",
    ]
    assert '"three"' in next(iter(rows.values()))[-1]
    timeline = opened(path)
    assert said(timeline.at("end")) == ["one", "two", "two", '{"type":"x"}', "1"]
    assert timeline.step(6).summary == "dropped by a restore: three"
    assert timeline.at("end").run.total_tokens == 110


def test_without_an_order_custom_messages_come_last(tmp_path):
    data = checkpoint("a", [custom("x", "first"), user("second")])
    del data["message_order"]
    path = save(tmp_path, data)
    assert said(opened(path).at("end")) == ["second", "first"]
    assert "puts 1 custom message after all the others" in troubles(path)[0][1]


def test_unknown_roles_and_blocks_are_shown_with_a_warning(tmp_path):
    messages = [
        reply("Listen", {"type": "audio", "text": "hum"}),
        {"role": "critic", "content": text("Too slow")},
    ]
    path = save(tmp_path, checkpoint("a", messages))
    timeline = opened(path)
    assert said(timeline.at("end")) == ["Listen\n[audio] hum", "Too slow"]
    assert (timeline.step(2).kind, timeline.step(2).actor) == ("unknown", "critic")
    found = troubles(path)
    assert [severity for severity, _ in found] == ["warning", "warning"]
    assert found[0][1].endswith("so swink 0.12 refuses the whole file")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"turn_count": 1.0}, "'turn_count' must be a whole number"),
        ({"created_at": "today"}, "'created_at' must be a whole number"),
        ({"usage": None}, "'usage' must be an object"),
        ({"custom_messages": None}, "'custom_messages' must be an array"),
        ({"message_order": [{"kind": "Llm", "index": -1}]}, "'index' must be from 0"),
    ],
)
def test_a_mistyped_field_is_an_error_at_its_line_and_the_rest_opens(tmp_path, change, cause):
    path = save(tmp_path, turn(0) | change)
    log = unspool.open(path)
    (problem,) = log.problems
    assert problem.severity == "error" and cause in problem.message
    assert f'"{next(iter(change))}"' in path.read_text().split("\n")[problem.line - 1]
    end = log.timeline().at("end")
    assert (end.state, len(end.messages)) == ({"weighed": 1}, 3)


@pytest.mark.parametrize(
    "change",
    [{"message_order": [{"kind": "llm", "index": 0}]}, {"messages": None, "message_order": []}],
)
def test_an_unusable_order_or_list_hides_nothing_and_is_not_exact(tmp_path, change):
    save(tmp_path, turn(0))
    save(tmp_path, turn(0, at=1) | {"id": "run-turn-1"} | change)
    end = opened(tmp_path).at("end")
    assert (len(end.messages), end.trust) == (3, "uncertain")


def test_a_message_that_cannot_be_read_is_an_error_step(tmp_path):
    log = unspool.open(save(tmp_path, checkpoint("a", [user("one", content=5), user("two")])))
    end = log.timeline().at("end")
    assert (said(end), end.trust) == (["two"], "uncertain")
    assert [(each.line, each.message) for each in log.problems] == [
        (7, "bad record: 'content' must be an array, not 5")
    ]


def test_a_file_cut_at_any_point_keeps_its_whole_messages(tmp_path):
    path = save(tmp_path, turn(2))
    whole = path.read_bytes()
    for size in range(200, len(whole), 37):
        path.write_bytes(whole[:size])
        log = unspool.open(path)
        end = log.timeline().at("end")
        assert len(end.messages) == min(whole[:size].count(b"\n    }"), 7), size
        assert end.trust == "uncertain"
        assert [each.line for each in log.problems] == [whole[:size].count(b"\n") + 1]


def test_a_cut_file_in_a_folder_takes_nothing_back(tmp_path):
    paths = [save(tmp_path, turn(n)) for n in range(3)]
    paths[1].write_bytes(paths[1].read_bytes()[:400])
    timeline = opened(tmp_path)
    assert "restore" not in kinds_of(timeline) and kinds_of(timeline).count("error") == 1
    assert (timeline.at("end").state, timeline.at("end").trust) == ({"weighed": 3}, "exact")


@pytest.mark.parametrize(
    "layout",
    [
        as_lines,
        json.dumps,
        lambda files: "".join(json.dumps(f, indent=2, sort_keys=True) for f in files),
    ],
)
def test_checkpoints_joined_in_a_pipe(layout):
    outcome = run_cli("blame", "-", "/weighed", "--json", input=layout([turn(1), turn(0)]))
    assert [row["after"] for row in json_rows(outcome)] == [1, 2]


def test_plain_states_with_messages_are_not_claimed(tmp_path):
    path = tmp_path / "states.jsonl"
    state = {"id": "a", "system_prompt": "", "provider": "p", "messages": [], "created_at": 1}
    path.write_text(as_lines([state, state]))
    assert opened(path).format == "jsonl"


# Following


def test_overwritten_and_pruned_files_stay_on_the_timeline(tmp_path, follow):
    first = save(tmp_path, turn(0))
    following = follow(tmp_path)
    timeline = following.log.timeline()
    second = save(tmp_path, turn(1))
    following.until(lambda: timeline.last_step == 7)
    second.unlink()
    again = [*conversation(2), user("Again.", 5), reply("Done.", at=6)]
    assert save(tmp_path, checkpoint("run-turn-0", again, at=6, state={"weighed": 0})) == first
    following.until(lambda: timeline.last_step == 10)
    assert labels(timeline) == ["run-turn-0", "run-turn-1", "run-turn-0"]
    assert [timeline.at(step).state["weighed"] for step in (4, 7, "checkpoint:run-turn-0")] == [
        1,
        2,
        0,
    ]
    assert following.log.problems == []


def test_files_that_appear_out_of_order_give_what_opening_gives(tmp_path, follow):
    save(tmp_path, turn(2))
    following = follow(tmp_path)
    timeline = following.log.timeline()
    for count, n in enumerate((0, 3, 1), 2):
        save(tmp_path, turn(n))
        following.until(lambda count=count: len(labels(timeline)) == count)

    def frames(timeline):
        found = (timeline.at(step) for step in range(timeline.last_step + 1))
        return canonical([[each.state, said(each), each.trust, vars(each.run)] for each in found])

    assert frames(timeline) == frames(opened(tmp_path))


def test_a_rolling_file_is_followed_through_a_compaction_and_a_new_run(tmp_path, follow):
    whole = conversation(4)
    path = save(tmp_path, checkpoint("run-rolling", whole[:7], state={"n": 1}))
    following = follow(path)
    timeline = following.log.timeline()
    save(tmp_path, checkpoint("run-rolling", [whole[0], *whole[5:]], state={"n": 2}))
    following.until(lambda: len(labels(timeline)) == 2)
    assert (timeline.at("end").state, len(timeline.at("end").messages)) == ({"n": 2}, 5)
    save(tmp_path, checkpoint("run-rolling", [user("Something else.")], state={"m": 1}))
    following.until(lambda: timeline.retired)
    assert (timeline.id, timeline.at("end").state) == ("run~run-1", {"n": 2})
    assert following.log.timeline().at("end").state == {"m": 1}


def test_a_file_seen_half_written_leaves_no_trace(tmp_path, follow):
    path = save(tmp_path, turn(1))
    whole = path.read_bytes()
    path.write_bytes(whole[:900])
    following = follow(path)
    assert following.log.problems
    save(tmp_path, turn(1))
    following.until(lambda: not following.log.problems)
    assert kinds_of(following.log.timeline()) == kinds_of(opened(path))


def test_a_large_folder_is_listed_before_it_is_read(tmp_path):
    for n in range(70):
        save(tmp_path, turn(0, f"run{n:02}"))
        save(tmp_path, turn(1, f"run{n:02}"))
    timeline = unspool.open(tmp_path).timeline("run69")
    assert timeline.history_so_far.last == 0
    assert labels(timeline) == ["run69-turn-0", "run69-turn-1"]


def test_the_hint_of_a_moved_cache_hint_holds_only_the_messages_that_changed(tmp_path):
    for turns in (40, 41):
        messages = conversation(turns)
        messages[-3] = messages[-3] | {"cache_hint": {"action": "read"}}
        save(tmp_path, checkpoint(f"run-turn-{turns}", messages))
    timeline = opened(tmp_path)
    assert [message.native for message in timeline.at("end").messages] == messages
    hint = ThreadView(timeline).hint(timeline.last_step)
    assert json.dumps(hint, default=str).count('"role"') == 2
