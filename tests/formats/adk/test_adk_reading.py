"""Steps, state, trust and rewinds."""

import json
import random

import pytest

import unspool
from formats.adk.adk_files import (
    LOGS,
    add_event,
    add_session,
    contents,
    copied,
    crossing,
    event,
    exported,
    frames,
    sql,
    texts,
)
from support import json_rows, run_cli
from unspool.sources.folder import files_in, is_searched

FILES = ["ferry.sqlite", "ferry-1.18.sqlite", "crossing.session.json"]


@pytest.mark.parametrize("name", FILES)
def test_blame_names_each_write_and_its_tool(name):
    rows = json_rows(run_cli("blame", LOGS / name, "/fare", "--thread", "crossing", "--json"))
    steps = [crossing(name).step(row["step"]) for row in rows]
    assert [row["after"] for row in rows] == [12, 52, 12, 17]
    assert [each.kind for each in steps] == ["patch", "patch", "restore", "patch"]
    assert [each.actor for each in steps] == ["desk", "book", "user", "book"]


@pytest.mark.parametrize("name", FILES)
def test_a_rewound_turn_leaves_the_conversation_and_keeps_its_steps(name):
    timeline = crossing(name)
    (rewind,) = timeline.history.index.rewinds
    assert timeline.step(rewind.target + 1).summary == "And a car."
    assert "52 now." in texts(timeline.at(rewind.step - 1))
    assert timeline.at(rewind.step).messages == timeline.at(rewind.target).messages
    end = timeline.at("end")
    assert end.messages[-1].content == "17 in all. God tur!"
    assert (end.run.status, end.state["deckSeat"]) == ("Completed", True)
    assert not any(key.startswith("temp:") for key in end.state)
    assert timeline.at("turn:1").step == rewind.target


def test_a_key_is_unknown_until_it_is_first_written():
    timeline = crossing()
    start = timeline.at(0)
    assert start.state == {"route": "north", "app:harbour": "Skarvik", "user:language": "nb"}
    last_new_key = next(each.step for each in frames(timeline) if "farewell" in each.state)
    assert [each.trust for each in frames(timeline)] == [
        "partial" if step < last_new_key else "exact" for step in range(timeline.last_step + 1)
    ]


def test_what_later_sessions_wrote_comes_in_a_last_step():
    timeline = crossing()
    before, end = timeline.at(timeline.last_step - 1), timeline.at("end")
    assert (before.state["app:booked"], end.state["app:booked"]) == (3, 4)
    assert (timeline.step("end").kind, bool(timeline.step("end").inferred)) == ("snapshot", True)


def test_a_shared_key_is_not_shown_before_another_session_wrote_it(tmp_path):
    path = copied(tmp_path)
    for id, number in (("early", 1), ("around", 4), ("around", 6), ("late", 9)):
        add_event(path, event(number, f"i{number}", "user", "Hello"), id, "olav")
    add_event(path, event(5, "i", "desk", delta={"user:pet": "dog"}), "writer", "olav")
    for id in ("early", "around", "late", "writer"):
        add_session(path, id, {}, "olav")
    sql(path, "UPDATE app_states SET state = '{}'")
    sql(path, """INSERT INTO user_states VALUES ('ferry', 'olav', '{"pet": "dog"}', 1)""")
    log = unspool.open(path)
    for id in ("early", "around"):
        *earlier, end = frames(log.timeline(id))
        assert all((each.state, each.trust) == ({}, "partial") for each in earlier)
        assert (end.state, end.trust) == ({"user:pet": "dog"}, "exact")
    start = log.timeline("late").at(0)
    assert (start.state, start.trust) == ({"user:pet": "dog"}, "exact")


def test_a_delta_replaces_whole_keys_and_stores_null(tmp_path):
    deltas = [{"a/b": {"x": 1}, "n": 1}, {"a/b": {"camelKey": 2}, "n": None, "temp:t": 1}]
    state = {"a/b": {"camelKey": 2}, "n": None}
    listed = [event(at, "i", "desk", delta=each) for at, each in enumerate(deltas)]
    timeline = unspool.open(exported(tmp_path / "s.json", listed, state)).timeline()
    assert [each.state for each in frames(timeline)] == [{}, deltas[0], state]


def test_a_stored_state_that_the_deltas_do_not_give_wins(tmp_path):
    listed = [event(1, "i", "desk", delta={"gone": None, "n": 1})]
    timeline = unspool.open(exported(tmp_path / "s.json", listed, {"n": True})).timeline()
    assert [each.trust for each in frames(timeline)] == ["partial", "partial", "exact"]
    assert json.dumps(timeline.at("end").state) == '{"n": true}'


def test_a_model_error_fails_the_run():
    run = unspool.open(LOGS / "ferry.sqlite").timeline("storm").at("end").run
    assert (run.status, run.last_error) == ("Failed", "UNAVAILABLE: scripted outage")
    assert (run.model, run.total_usage["output_tokens"]) == ("scripted", 10)


def test_any_rewinds_keep_the_events_that_adk_keeps(tmp_path):
    adk = pytest.importorskip("google.adk.events._rewind_events")
    chance = random.Random(4)
    for round in range(40):
        listed = []
        for number in range(12):
            if chance.random() < 0.3:
                target = f"i{chance.randrange(7)}"
                listed.append(
                    event(number, f"r{number}", "user", rewind_before_invocation_id=target)
                )
            else:
                listed.append(event(number, f"i{number // 2}", "user", str(number)))
        timeline = unspool.open(exported(tmp_path / f"{round}.json", listed)).timeline()
        events = [adk.Event.model_validate(each) for each in listed]
        for frame in frames(timeline):
            active = adk.get_active_events(events[: frame.step])
            assert texts(frame) == [each.content.parts[0].text for each in active]


def test_calls_without_ids_pair_with_their_results_in_order(tmp_path):
    calls = [{"function_call": {"name": "tide", "args": {"port": port}}} for port in "AB"]
    results = [{"function_response": {"name": "tide", "response": {"m": m}}} for m in (1, 2)]
    listed = [event(1, "i", "desk", *calls), event(2, "i", "desk", *results)]
    timeline = unspool.open(exported(tmp_path / "s.json", listed)).timeline()
    reply, *answers = timeline.at("end").messages
    assert [call.id for call in reply.tool_calls] == [each.tool_call_id for each in answers]
    assert [each.run.status for each in frames(timeline)[2:]] == ["WaitingForTools", "CallingModel"]


def test_sessions_of_two_users_may_have_one_id(tmp_path):
    add_session(path := copied(tmp_path), "storm", {"mine": 1}, "olav")
    log = unspool.open(path)
    assert (log.timelines["storm"].owner, log.timelines["storm~olav"].owner) == ("ines", "olav")
    assert "user:language" not in log.timelines["storm~olav"].at("end").state


@pytest.mark.parametrize(("is_v1", "expected"), [(False, "cba"), (True, "cab")])
def test_events_are_ordered_by_time_and_ties_as_each_store_has_them(tmp_path, is_v1, expected):
    add_session(path := copied(tmp_path), "s", {})
    for id, number in (("b", 2), ("a", 2), ("c", 1)):
        add_event(path, event(number, "i", "user", id) | {"id": id}, "s")
    if is_v1:
        sql(path, "CREATE TABLE adk_internal_metadata (key, value)")
    assert "".join(texts(unspool.open(path).timelines["s"].at("end"))) == expected


def test_an_export_reads_alike_however_it_was_saved(tmp_path):
    source = LOGS / "crossing.session.json"
    session, expected = json.loads(source.read_text()), contents(unspool.open(source))
    path = tmp_path / "download"
    for text in (json.dumps(session, sort_keys=True), json.dumps([session], indent=2)):
        path.write_text(text, encoding="utf-16")
        found = contents(unspool.open(path))["crossing"]
        assert [(each[0], len(each[1])) for each in found] == [
            (each[0], len(each[1])) for each in expected["crossing"]
        ]
    assert unspool.open(source, format="jsonl").timeline().format == "jsonl"


def test_a_project_folder_finds_its_hidden_sessions_and_not_its_artifacts(tmp_path):
    hidden = tmp_path / "agents/ferry/.adk"
    for other in (hidden / "artifacts/metadata.json", tmp_path / ".cache/notes.json"):
        other.parent.mkdir(parents=True)
        other.write_text("version 0")
    (artifact := hidden / "artifacts/map.json").write_text('{"version": 0}')
    database = copied(hidden).rename(hidden / "session.db")
    assert set(unspool.open(tmp_path).timelines) == {"crossing", "storm"}
    assert list(files_in(tmp_path, 2, hidden=False)) == [database]  # As the start screen looks.
    assert is_searched(tmp_path, database) and not is_searched(tmp_path, artifact)


def test_the_runners_own_events_are_bookkeeping(tmp_path):
    listed = [
        event(1, "i", "user", "Hello"),
        event(2, "i", "desk") | {"usage_metadata": {"total_token_count": 5}},
        event(3, "i", "desk", end_of_agent=True),
        event(4, "i", "desk", artifact_delta={"ticket.pdf": 0}),
        event(5, "i", "user", compaction={"compacted_content": {"parts": [{"text": "Hi"}]}}),
    ]
    index = unspool.open(exported(tmp_path / "s.json", listed)).timeline().history.index
    assert [each.step for each in index.bookkeeping] == [2, 3]
    assert [each.step for each in index.compactions] == [5]
