"""A database or export that changes while it is open."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

import unspool
from formats.adk.adk_files import (
    add_event,
    add_session,
    contents,
    copied,
    event,
    exported,
    sql,
    texts,
)
from unspool.formats.adk import events, stores


@pytest.mark.parametrize("store", ["sqlite", "v1"])
def test_following_the_real_runner_gives_what_opening_gives(tmp_path, follow, store):
    pytest.importorskip("google.adk")
    pytest.importorskip("sqlalchemy")
    from formats.adk import ferry_desk

    following, seen = follow(tmp_path), []
    (path := tmp_path / "ferry/.adk/session.db").parent.mkdir(parents=True)

    def catch_up():
        seen.append(expected := contents(unspool.open(path)))
        following.until(lambda: contents(following.log) == expected)

    async def run():
        async with ferry_desk.service_for(path, store) as service:
            await ferry_desk.play(service, catch_up)

    asyncio.run(run())
    assert [len(each) for each in seen] == [1, 1, 1, 2]
    assert not following.log.problems


def test_a_new_event_is_the_only_one_that_is_read_and_folded(tmp_path, follow, monkeypatch):
    add_session(path := copied(tmp_path), "s", {})
    for table in ("app_states", "user_states"):
        sql(path, f"DELETE FROM {table}")
    for number in range(30):
        add_event(path, event(number, "i", "user", "Hello"), "s")
    following, read, folded = follow(path), [], []
    parse, fold = stores.read_event, events.fold
    monkeypatch.setattr(stores, "read_event", lambda *given: read.append(1) or parse(*given))
    monkeypatch.setattr(events, "fold", lambda *given: folded.append(1) or fold(*given))
    timeline = following.log.timelines["s"]
    before = timeline.last_step
    add_event(path, event(30, "i", "desk", "Hi"), "s")
    following.until(lambda: timeline.last_step > before)
    assert (len(read), len(folded)) == (1, 1)


def test_the_writer_is_not_blocked_while_events_are_parsed(tmp_path, monkeypatch):
    path, parse, locked = copied(tmp_path), stores.read_event, []

    def lock_and_parse(*given):
        with closing(sqlite3.connect(path, timeout=0)) as writer:
            locked.append(writer.execute("BEGIN EXCLUSIVE"))
        return parse(*given)

    monkeypatch.setattr(stores, "read_event", lock_and_parse)
    assert not unspool.open(path).problems
    assert len(locked) == sql(path, "SELECT count(*) FROM events")[0][0]


def test_a_deleted_session_stays_and_its_rowids_may_be_used_again(tmp_path, follow):
    following = follow(path := copied(tmp_path))
    storm = contents(following.log)["storm"]
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("DELETE FROM sessions WHERE id = 'storm'")
        database.execute("DELETE FROM events WHERE session_id = 'storm'")
    add_session(path, "s", {})
    for number in range(6):
        add_event(path, event(number, "i", "user", str(number)), "s")
    expected = contents(unspool.open(path)) | {"storm": storm}
    following.until(lambda: contents(following.log) == expected)
    assert texts(following.log.timelines["s"].at("end")) == list("012345")


def test_an_export_is_followed_as_it_is_saved_again(tmp_path, follow):
    listed = [event(1, "i", "user", "Hi"), event(2, "i", "desk", "Hello", delta={"fare": 5})]
    following = follow(path := exported(tmp_path / "s.json", listed[:1], {"fare": 0}))
    expected = contents(unspool.open(exported(path, listed, {"fare": 5})))
    following.until(lambda: contents(following.log) == expected)
    assert following.log.timeline().at("end").state == {"fare": 5}
