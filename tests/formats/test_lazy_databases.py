"""A database with many threads lists them, and reads those that are asked for."""

import json
import sqlite3
import threading
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import msgpack
import pytest

import large_databases
import unspool
from formats.adk.adk_files import add_event, add_session, event
from formats.langgraph.databases import Saver, execute
from piloting import debugger
from support import canonical, json_rows, run_cli
from unspool.adapter import lazy_threads
from unspool.errors import SourceError, ThreadChoiceError
from unspool.formats.adk import stores
from unspool.formats.langgraph.database import Database
from unspool.sources.sqlite import SqliteFile
from unspool.values.times import to_unix

COPIES = 70


class Kind(NamedTuple):
    make: Any
    stem: str
    # The column of each table that names the thread.
    tables: dict[str, str]


_ADK_TABLES = {"sessions": "id", "events": "session_id"}
_SESSION_TABLES = ("agent_sessions", "agent_messages", "message_structure", "turn_usage")
KINDS = {
    "adk": Kind(large_databases.adk, "crossing", _ADK_TABLES),
    "old-adk": Kind(
        partial(large_databases.adk, fixture="ferry-1.18.sqlite"), "crossing", _ADK_TABLES
    ),
    "openai-agents": Kind(
        large_databases.openai_agents, "chain", dict.fromkeys(_SESSION_TABLES, "session_id")
    ),
    "langgraph": Kind(
        large_databases.langgraph, "order", dict.fromkeys(("checkpoints", "writes"), "thread_id")
    ),
}


@pytest.fixture(params=KINDS)
def kind(request):
    return KINDS[request.param]


@pytest.fixture
def path(kind, tmp_path):
    return kind.make(tmp_path / "many.sqlite", COPIES)


@pytest.fixture
def eagerly(monkeypatch):
    """Calls a function with laziness turned off."""

    def call(function, *arguments):
        with monkeypatch.context() as patched:
            patched.setattr(lazy_threads, "EAGER_THREADS", 10**6)
            return function(*arguments)

    return call


def shown(timeline):
    frames = map(timeline.at, range(timeline.last_step + 1))
    return (
        (timeline.parent, timeline.origin, timeline.title, timeline.owner, timeline.metadata),
        [step.to_json() for step in timeline.steps()],
        [(canonical(at.state), at.messages, at.run, at.trust, at.reason) for at in frames],
    )


def read_so_far(log):
    return {each.id: each for each in log.workspace.catalog.threads() if not each.is_unread}


def family(ids, name):
    return {id for id in ids if id == name or id.startswith((f"{name}~", f"{name}/"))}


def change(path, kind, statement, *parameters):
    with closing(sqlite3.connect(path)) as database, database:
        for table, column in kind.tables.items():
            database.execute(statement.format(table=table, id=column), parameters)


def rename(path, kind, old, new):
    change(path, kind, "UPDATE {table} SET {id} = ? WHERE {id} = ?", new, old)


def test_one_thread_is_read_with_its_branches_and_equals_the_eager_one(path, kind, eagerly):
    whole, name = read_so_far(eagerly(unspool.open, path)), f"{kind.stem}-7"
    for asked in family(whole, name):
        log = unspool.open(path)
        assert not log.workspace.catalog.timelines
        assert log.timeline(asked).id == asked
        assert set(log.workspace.catalog.timelines) == family(whole, name)
        assert all(shown(each) == shown(whole[id]) for id, each in read_so_far(log).items())


def test_all_threads_are_there_for_whoever_asks(path, kind, eagerly):
    whole = read_so_far(eagerly(unspool.open, path))
    assert list(unspool.open(path).timelines) == list(whole)
    log = unspool.open(path)
    first = log.timeline(f"{kind.stem}-70")
    with pytest.raises(ThreadChoiceError, match="there are several threads"):
        log.timeline()
    assert set(log.timelines) == set(whole)
    assert log.timelines[first.id] is first
    for id in family(whole, first.id) | family(whole, f"{kind.stem}-3"):
        assert shown(log.timelines[id]) == shown(whole[id])
    assert not log.problems


@pytest.mark.thorough
def test_commands_without_a_thread_take_them_all(path, tmp_path, eagerly):
    whole = eagerly(unspool.open, path).workspace.catalog.tree()
    rows = json_rows(run_cli("threads", path, "--json"))
    assert [(row["id"], row["steps"]) for row in rows] == [(t.id, t.last_step) for t, _ in whole]
    recorded = run_cli("record", path, "--once", "--json", "--out", tmp_path / "all.jsonl")
    assert json_rows(recorded)[0]["threads"] == len(whole)


def test_a_prefix_finds_its_thread_and_a_wrong_id_lists_the_others(path, kind):
    rename(path, kind, f"{kind.stem}-9", "zebra")
    log = unspool.open(path)
    # A branch's id with a slash makes every prefix of its session's id ambiguous.
    prefix = "zebra/at" if kind.stem == "chain" else "zeb"
    assert log.timeline(prefix).id.startswith("zebra")
    assert log.timeline(prefix).last_step > 0
    for wrong in ("yak", "\udc80", "'; DROP TABLE events; --"):
        with pytest.raises(ThreadChoiceError, match=f"the threads are .*{kind.stem}-"):
            log.timeline(wrong)


def test_a_listed_thread_has_the_time_of_its_last_activity(path, kind, follow):
    listed = follow(path).workspace.catalog.timelines[f"{kind.stem}-7"]
    assert listed.is_unread
    time = to_unix(listed.listed_time)
    assert time == pytest.approx(to_unix(listed.at().run.updated_at), abs=2)


def test_new_changed_and_deleted_threads_show_while_following(path, kind, follow, eagerly):
    following = follow(path)
    threads, name = following.workspace.catalog.timelines, f"{kind.stem}-7"
    opened = following.log.timeline(name)
    before = shown(opened)
    change(path, kind, "DELETE FROM {table} WHERE {id} = ?", f"{kind.stem}-8")
    rename(path, kind, f"{kind.stem}-9", "new")
    following.until(lambda: "new" in threads)
    assert not {f"{kind.stem}-8", f"{kind.stem}-9"} & threads.keys()
    assert shown(opened) == before
    assert set(read_so_far(following.log)) == family(threads, name)
    assert shown(threads["new"]) == shown(eagerly(unspool.open, path).timeline("new"))


def add_to_adk(path, session):
    add_event(path, event(2 * 10**8, "later", "user", "Again"), session)
    execute(path, "UPDATE sessions SET update_time = 1900000000 WHERE id = ?", session)


def add_to_openai_agents(path, session):
    item = json.dumps({"role": "user", "content": "Again"})
    columns = "agent_messages (session_id, message_data, created_at)"
    execute(path, f"INSERT INTO {columns} VALUES (?, ?, '2030-03-17 17:46:40')", session, item)


def add_to_langgraph(path, thread):
    newest = "WHERE thread_id = ? AND checkpoint_ns = '' ORDER BY checkpoint_id DESC LIMIT 1"
    id = "1f5ffeed-0000-6000-8000-000000000000"
    columns = f"thread_id, '', '{id}', checkpoint_id, type, checkpoint, metadata"
    execute(path, f"INSERT INTO checkpoints SELECT {columns} FROM checkpoints {newest}", thread)


@pytest.mark.parametrize(
    ("name", "add"),
    [("adk", add_to_adk), ("openai-agents", add_to_openai_agents), ("langgraph", add_to_langgraph)],
)
@pytest.mark.parametrize("starts_small", [False, True])
@pytest.mark.thorough
def test_new_rows_reach_open_and_listed_threads(tmp_path, follow, eagerly, name, add, starts_small):
    kind, path = KINDS[name], tmp_path / "many.sqlite"
    following = follow(kind.make(path, 3 if starts_small else COPIES))
    threads, opened = following.workspace.catalog.timelines, f"{kind.stem}-2"
    following.log.timeline(opened)
    if starts_small:
        kind.make(tmp_path / "grown", COPIES).replace(path)
    listed = following.until(lambda: threads.get(f"{kind.stem}-8"))
    time = listed.listed_time
    add(path, opened)
    add(path, listed.id)
    following.until(lambda: listed.listed_time > time)
    assert listed.is_unread
    whole = read_so_far(eagerly(unspool.open, path))
    assert all(shown(threads[id]) == shown(whole[id]) for id in family(whole, opened))


def test_a_locked_or_deleted_file_is_an_error_and_not_an_empty_thread(path, kind):
    execute(path, "PRAGMA journal_mode = DELETE")
    log = unspool.open(path)
    log.workspace.list_databases()
    listed = log.workspace.catalog.timelines[kind.stem]
    with closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        with pytest.raises(SourceError, match=r"many\.sqlite: the database is locked"):
            listed.at()
        (timer := threading.Timer(0.1, writer.rollback)).start()
        assert listed.last_step > 0
        timer.join()
    path.unlink()
    with pytest.raises(SourceError, match=r"many\.sqlite: it has been deleted"):
        log.timeline(f"{kind.stem}-7")


def test_an_id_that_is_not_utf_8_still_has_its_steps(path, kind):
    change(path, kind, "UPDATE {table} SET {id} = CAST(x'61ff' AS TEXT) WHERE {id} = ?", kind.stem)
    log = unspool.open(path)
    assert log.timeline("a\\xff").last_step == log.timeline(f"{kind.stem}-7").last_step > 0


def test_a_fork_is_made_and_compared_without_the_other_threads(path, kind, eagerly):
    name = f"{kind.stem}-7"
    assert run_cli("fork", path, "--thread", name, "--at", "3", "--id", "retry").returncode == 0
    log = unspool.open(path)
    assert log.timeline("retry").origin_thread().id == name
    whole = eagerly(unspool.open, path).timelines
    assert set(log.workspace.catalog.timelines) == {"retry", *family(whole, name)}


def test_namesakes_in_two_files_keep_their_ids(path, kind, tmp_path, eagerly):
    kind.make(tmp_path / "other.sqlite", COPIES)
    name = f"{kind.stem}-7@other.sqlite"
    assert name in eagerly(unspool.open, tmp_path).timelines
    assert unspool.open(tmp_path).timeline(name).file == str(tmp_path / "other.sqlite")


# Each format's own


def test_adk_sessions_with_one_id_are_named_as_when_all_are_read(tmp_path):
    path = large_databases.adk(tmp_path / "many.sqlite", COPIES)
    add_session(path, "crossing-7", {"own": 1}, user="omar")
    timeline = unspool.open(path).timeline("crossing-7~omar")
    assert (timeline.owner, timeline.at().value("/own")) == ("omar", 1)


def test_adk_reads_only_those_events_of_others_that_write_a_shared_key(
    tmp_path, monkeypatch, eagerly
):
    path = large_databases.adk(tmp_path / "many.sqlite", 0)
    for table in ("events", "sessions", "user_states"):
        execute(path, f"DELETE FROM {table}")
    execute(path, """UPDATE app_states SET state = '{"tide": 2}'""")
    for number in range(COPIES):
        add_session(path, f"s{number}", {})
        add_event(path, event(number, "i", "user", "Hello"), f"s{number}")
    add_event(path, event(99, "i", "desk", delta={"app:tide": 2}), "s9")
    expected, read, parse = shown(eagerly(unspool.open, path).timeline("s5")), [], stores.read_event
    monkeypatch.setattr(stores, "read_event", lambda *given: read.append(1) or parse(*given))
    timeline = unspool.open(path).timeline("s5")
    assert shown(timeline) == expected
    assert (timeline.at(1).state, timeline.at().state, len(read)) == ({}, {"app:tide": 2}, 2)


def test_old_langgraph_threads_are_read_together(tmp_path, eagerly):
    """Only the first thread shows that something follows `knead`, so the others are paused."""
    saver = Saver(path := tmp_path / "old.sqlite")
    for number in range(COPIES):
        seen = {"knead": {}} | ({} if number else {"bake": {"knead": 1}})
        body = {"v": 1, "channel_values": {"knead": "knead"}, "versions_seen": seen}
        body["channel_versions"] = {"branch:knead:decide:bake": 1}
        saver.put(0, blob=("msgpack", msgpack.packb(body)), thread=f"t{number}")
    saver.done()
    expected = shown(eagerly(unspool.open, path).timeline("t7"))
    assert shown(unspool.open(path).timeline("t7")) == expected
    execute(path, "DELETE FROM checkpoints WHERE thread_id = 't0'")
    assert shown(unspool.open(path).timeline("t7")) != expected


def test_the_work_for_one_langgraph_thread_does_not_grow_with_the_others(tmp_path, monkeypatch):
    instructions, connect = [], SqliteFile._connect

    def counting(file):
        connection = connect(file)
        connection.set_progress_handler(lambda: instructions.append(1), 20)
        return connection

    monkeypatch.setattr(SqliteFile, "_connect", counting)
    work = []
    for copies in (COPIES, 10 * COPIES):
        instructions.clear()
        path = large_databases.langgraph(tmp_path / f"{copies}.sqlite", copies)
        unspool.open(path).timeline("order-7").at()
        work.append(len(instructions))
    assert 0 < work[1] < 1.1 * work[0]


def test_deleting_a_langgraph_thread_reads_no_checkpoint_again(tmp_path, follow, monkeypatch):
    path = large_databases.langgraph(tmp_path / "many.sqlite", COPIES)
    following, read, real = follow(path), [], Database.checkpoint
    following.log.timeline("order-7")
    monkeypatch.setattr(Database, "checkpoint", lambda *given: read.append(1) or real(*given))
    change(path, KINDS["langgraph"], "DELETE FROM {table} WHERE {id} = 'order-8'")
    following.until(lambda: "order-8" not in following.workspace.catalog.timelines)
    assert not read
    following.log.timeline("order-9")
    assert read


def test_polls_that_find_nothing_do_not_list_langgraph_threads_again(tmp_path, monkeypatch):
    path = large_databases.langgraph(tmp_path / "many.sqlite", COPIES)
    lists, real = [], Database.threads
    monkeypatch.setattr(Database, "threads", lambda tables: lists.append(1) or real(tables))
    log = unspool.open(path)
    log.workspace.list_databases()
    assert log.timeline("order-7").last_step == log.timeline("order-8").last_step
    assert len(lists) == 1


async def test_the_screen_reads_only_what_it_shows(path, kind, eagerly):
    whole, name = eagerly(unspool.open, path).timelines, f"{kind.stem}-7"
    branch = max(family(whole, name))
    async with debugger(path, thread=branch) as user:
        session = user.app.debugger.session
        await user.until(lambda: session.cursor.timeline.id == branch)
        assert session.cursor.last == whole[branch].last_step
        assert set(read_so_far(session.log)) == family(whole, name)
        session.select(other := session.catalog.timelines[f"{kind.stem}-8"])
        await user.until(lambda: other.history_so_far.last == whole[other.id].last_step)
