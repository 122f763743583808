"""Damage costs one event, and a file that cannot be read says why."""

import json
import pickle

import pytest

import unspool
from formats.adk.adk_files import LOGS, copied, crossing, event, exported, frames, sql, texts
from support import run_cli


@pytest.mark.parametrize(
    ("name", "column", "value", "cause"),
    [
        ("ferry.sqlite", "event_data", '{"content": ', "'event_data' is not valid JSON"),
        ("ferry.sqlite", "event_data", None, "must be an object"),
        ("ferry.sqlite", "event_data", '{"actions": {"state_delta": 3}}', "'state_delta' must be"),
        ("ferry-1.18.sqlite", "actions", pickle.dumps({"a": 1})[:-3], "not a valid pickle"),
        ("ferry-1.18.sqlite", "content", "{", "'content' is not valid JSON"),
    ],
)
def test_a_damaged_row_costs_one_event(tmp_path, name, column, value, cause):
    path = copied(tmp_path, name)
    sql(path, f"UPDATE events SET {column} = ? WHERE rowid = 4", value or "null")
    log = unspool.open(path)
    (problem,) = log.problems
    assert problem.file == str(path)
    assert "row 4 of 'events'" in problem.message and cause in problem.message
    end = log.timeline("crossing").at("end")
    assert texts(end) == [each for each in texts(crossing(name).at("end")) if "no tide" not in each]
    assert (end.state, end.trust) == (crossing(name).at("end").state, "uncertain")
    assert log.timeline("storm").at("end").trust == "exact"


def test_a_damaged_event_of_an_export_names_its_line(tmp_path):
    listed = [event(1, "i", "user", "Hi"), "torn", event(2, "i", "desk", "Hello")]
    path = exported(tmp_path / "s.json", listed, {"fare": 3})
    log = unspool.open(path)
    (problem,) = log.problems
    assert path.read_text().split("\n")[problem.line - 1].strip() == '"torn",'
    assert texts(log.timeline().at("end")) == ["Hi", "Hello"]
    # The lost event may be what wrote the fare.
    assert log.timeline().at(0).trust == "partial"


def test_an_export_that_was_cut_short_opens_up_to_there(tmp_path):
    text = (LOGS / "crossing.session.json").read_text()
    (path := tmp_path / "s.json").write_text(text := text[: text.index("And a car")])
    log = unspool.open(path)
    assert [each.line for each in log.problems] == [text.count("\n") + 1]
    assert texts(log.timeline().at("end"))[-1] == "Booked; no tide data."
    assert {each.trust for each in frames(log.timeline())} == {"partial"}


def test_unknown_events_and_parts_are_kept_and_shown(tmp_path):
    listed = [
        {"hologram": "of a whale"},
        event(1, "i", "desk", {"smell": {"of": "tar"}}),
        event(2, "i", "desk", artifact_delta={"map.png": 0}),
    ]
    log = unspool.open(exported(tmp_path / "s.json", listed))
    steps = [log.timeline().step(number) for number in (1, 2, 3)]
    assert [each.kind for each in steps] == ["unknown", "message", "event"]
    assert all(
        word in each.summary for word, each in zip(("whale", "tar", "map"), steps, strict=True)
    )
    assert [each.record for each in steps] == listed


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("DROP TABLE events", "no table 'events'"),
        ("DROP TABLE sessions", "no table 'sessions'"),
        ("DROP TABLE user_states", "no table 'user_states'"),
        ("ALTER TABLE events DROP COLUMN event_data", "no column 'event_data'"),
    ],
)
def test_a_missing_table_gets_one_line(tmp_path, statement, cause):
    sql(path := copied(tmp_path), statement)
    result = run_cli("threads", path)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2
    assert str(path) in line and cause in line and ".adk/session.db" in line


def test_tables_of_the_same_names_do_not_make_a_database_adks(tmp_path):
    path = tmp_path / "calendar.db"
    sql(path, "CREATE TABLE events (id, session_id, timestamp, event_data)")
    sql(path, "CREATE TABLE sessions (id, user_id, state)")
    with pytest.raises(unspool.UnspoolError, match="in no format that unspool knows"):
        unspool.open(path)
    with pytest.raises(unspool.UnspoolError, match="'events' has no column 'app_name'"):
        unspool.open(path, format="adk")


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("UPDATE sessions SET state = '{' WHERE id = 'storm'", "row 2 of 'sessions'"),
        ("DELETE FROM sessions WHERE id = 'storm'", "no row in 'sessions'"),
    ],
)
def test_a_session_whose_state_is_lost_shows_what_its_events_wrote(tmp_path, statement, cause):
    sql(path := copied(tmp_path), statement)
    log = unspool.open(path)
    end = log.timeline("storm").at("end")
    assert [cause in each.message for each in log.problems] == [True]
    assert (end.state["fare"], end.trust) == (40, "partial")


def test_a_pickle_in_a_database_is_never_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return type(tmp_path).mkdir, (tmp_path / "made",)

    path = copied(tmp_path, "ferry-1.18.sqlite")
    actions = pickle.dumps({"state_delta": {"odd": MakesFolder()}})
    sql(path, "UPDATE events SET actions = ? WHERE rowid = 1", actions)
    state = unspool.open(path).timeline("crossing").at(2).state
    assert "mkdir" in json.dumps(state["odd"]["$opaque"])
    assert not (tmp_path / "made").exists()
