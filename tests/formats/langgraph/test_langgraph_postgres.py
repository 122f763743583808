"""Reading what the real PostgresSaver writes to a real server."""

import io
import json
import os
import signal
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout

import msgpack
import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.types import Command, Overwrite

import unspool
from formats.langgraph import bakery
from formats.langgraph.bakery import DeltaShop, Shop, running, shop, take_order, thread
from formats.langgraph.databases import as_json, blamed, everything, ext, written_only
from formats.langgraph.postgres_graphs import Anything, Reversing, chat, one_node
from formats.langgraph.postgres_server import PASSWORD, TABLES
from support import UNSPOOL, json_rows, run_cli, wait_until
from unspool.branching.fork import ForkRequest, plan_fork
from unspool.formats.langgraph.postgres import PostgresReader
from unspool.sources import postgres as postgres_source
from unspool.sources.url import DatabaseUrl
from unspool.workspace import server as server_feed
from unspool.workspace.server import RECENT_THREADS
from unspool_tui import cli


def run_command(*arguments, **options):
    """In this process where that is harmless, since a new one spends most of its time importing."""
    if options or "-f" in arguments or "record" in arguments:
        return run_cli(*arguments, **options)
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as errors:
        status = cli.run(list(arguments))
    return subprocess.CompletedProcess(arguments, status, out.getvalue(), errors.getvalue())


def last_words(timeline):
    return [each.content for each in timeline.at("end").messages[-1:]]


def long_story(graph, **options):
    take_order(graph, **options)
    waiting = graph.get_state(thread("order")).config
    graph.invoke(Command(resume="paid"), waiting, **options)
    graph.update_state(thread("order"), {"log": Overwrite(["wiped"])}, "receipt")
    take_order(graph, **options)
    graph.invoke(None, waiting, **options)
    graph.invoke(Command(resume="declined"), thread("order"), **options)


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("schema", [Shop, DeltaShop])
def test_every_checkpoint_is_what_langgraph_reads(database, schema, durability):
    with database.running(shop(schema)) as graph:
        long_story(graph, durability=durability)
        history = list(graph.get_state_history(thread("order")))
    before = database.rows()
    with unspool.open(database.url) as log:
        assert len(history) > 4
        for saved in history:
            at = f"checkpoint:{saved.config['configurable']['checkpoint_id']}"
            assert written_only(log.timeline("order").at(at).state) == as_json(saved.values)
        assert log.problems == []
    assert database.rows() == before


def test_the_steps_are_those_of_the_same_run_in_sqlite(database, tmp_path):
    def story(place):
        with unspool.open(place) as log:
            timeline = log.timeline("order")
            steps = [(each.kind, each.actor, each.error) for each in timeline.steps()]
            statuses = [timeline.at(at).run.status for at in range(len(steps))]
            return steps, statuses, blamed(timeline, "/total"), len(log.timelines)

    with database.running(shop()) as one, running(shop(), tmp_path / "a.sqlite") as other:
        long_story(one)
        long_story(other)
    assert story(database.url) == story(tmp_path / "a.sqlite")


def test_a_channel_moves_between_inline_and_blob(database):
    values = [1, [1], "text", {"a": None}, None, b"\0", 1e22, 2.0, True]
    with database.running(one_node(Anything, lambda state: {})) as graph:
        for value in values:
            graph.invoke({"value": value}, thread("t"))
    values[5] = {"$bytes": "AA=="}
    seen = [after for _, after in blamed(unspool.open(database.url).timeline(), "/value")]
    assert repr(seen) == repr(values)


def test_an_encrypted_channel_is_opaque_and_the_frame_says_so(database):
    with database.running(shop(), serde=EncryptedSerializer(Reversing())) as graph:
        take_order(graph)
    frame = unspool.open(database.url).timeline().at("end")
    assert (frame.value("/total"), frame.value("/log/$opaque")) == (19, "encrypted (reversed)")
    assert frame.trust == "partial" and "'log' is encrypted" in frame.reason


def insert_checkpoint(database, number, version, blobs, **fields):
    body = {"channel_versions": dict.fromkeys(blobs, version), **fields}
    database.execute(
        "INSERT INTO checkpoints VALUES ('t', '', %s, %s, NULL, %s, %s)",
        *(f"c{number}", f"c{number - 1}" if number else None, json.dumps(body), '{"step": 0}'),
    )
    for channel, blob in blobs.items():
        row = (channel, str(version), *blob)
        database.execute("INSERT INTO checkpoint_blobs VALUES ('t', '', %s, %s, %s, %s)", *row)


def test_rows_as_langgraph_js_writes_them(database, tmp_path):
    blobs = {"n": ("json", b"[2]"), "gone": ("empty", None), "branch:to:van": ("json", b"null")}
    insert_checkpoint(database, 0, 1.25, blobs, v=4)
    timeline = unspool.open(database.url).timeline()
    assert timeline.at("end").state == {"n": [2]} and "next: van" in timeline.step("end").summary
    plan = plan_fork(timeline, ForkRequest(to="langgraph", out=tmp_path / "fork.sqlite"))
    assert "SqliteSaver.fromConnString" in plan.written.resume


def test_an_old_checkpoint_has_its_sends_among_its_parents_writes(database):
    for number in (0, 1):
        insert_checkpoint(database, number, f"{number}.5", {"n": ("msgpack", b"\1")}, v=1)
    database.execute(
        "INSERT INTO checkpoint_writes VALUES ('t', '', 'c0', 'a', 0, '__pregel_tasks', %s, %s)",
        *("msgpack", msgpack.packb(ext(1, "langgraph.types", "Send", ["van", "Mill Lane"]))),
    )
    assert "next: van" in unspool.open(database.url).timeline().step("end").summary


def test_tables_without_task_path_in_a_schema_of_their_own(database):
    with database.running(shop()) as graph:
        take_order(graph)
    database.execute("ALTER TABLE checkpoint_writes DROP COLUMN task_path")
    database.execute("CREATE SCHEMA agents; GRANT USAGE ON SCHEMA agents TO reader")
    for table in TABLES:
        database.execute(f"ALTER TABLE {table} SET SCHEMA agents")
    option = "options=-csearch_path%3Dagents"
    with pytest.raises(unspool.UnspoolError, match=f"no table 'checkpoints'.*{option}"):
        unspool.open(database.url)
    timeline = unspool.open(f"{database.url}&{option}").timeline()
    assert blamed(timeline, "/total") == [("courier", 7), ("oven", 19)]
    assert timeline.file == f"{database.shown}&{option}"


def test_every_reading_command(database, tmp_path):
    with database.running(shop()) as graph:
        take_order(graph)
    url, said = database.url, []
    for expected, *command in [
        ("order", "threads", url),
        ("19", "state", url, "/total"),
        ("sold out", "messages", url),
        ("Waiting", "status", url, "--thread", "ord"),
        ("/boxes", "diff", url),
        ("next: fill", "log", url, "--thread", "order~packing"),
        ("courier", "blame", url, "/total"),
        ("Three loaves", "why", url, "/messages/0/content"),
        ("0 errors", "check", url, "--thread", "order"),
        ("same steps", "compare", url, url),
        ("2 threads", "record", url, "--once", "--out", tmp_path / "copy.jsonl"),
    ]:
        result = run_command(*command)
        assert (result.returncode, expected in result.stdout) == (0, True), result
        said += [result.stdout, result.stderr]
    said += [run_command("blame", url, "/nothing").stderr, (tmp_path / "copy.jsonl").read_text()]
    assert database.shown in said[-2] and "s3cret" not in "".join(said)


def test_libpq_variables_complete_the_url_and_its_name(database, monkeypatch):
    chat(database)
    variables = {"HOST": database.server.folder, "DATABASE": database.name, "USER": "reader"}
    for name, value in {**variables, "PASSWORD": PASSWORD}.items():
        monkeypatch.setenv(f"PG{name}", str(value))
    timeline = unspool.open("postgres://").timeline()
    assert last_words(timeline) == ["I heard: hello"]
    assert timeline.file == f"postgresql://?host={database.server.folder}&dbname={database.name}"


# Many threads


def test_threads_are_listed_newest_first_and_read_only_when_used(database):
    for name in ("b", "a'; --%s", "c", "b"):
        chat(database, name, name)
    log = unspool.open(database.url)
    assert list(log.timelines) == ["b", "c", "a'; --%s"]
    assert last_words(log.timeline("a'")) == ["I heard: a'; --%s"]
    assert [each.is_unread for each in log.timelines.values()] == [True, True, False]
    database.execute("DELETE FROM checkpoints WHERE thread_id = 'c'")
    with pytest.raises(unspool.UnspoolError, match="'c' has been deleted"):
        log.timeline("c").at("end")
    with pytest.raises(unspool.UnspoolError, match="there is no thread"):
        log.timeline("\0\ud800")


def test_the_table_of_threads_has_the_recent_ones_and_json_has_all(database):
    chat(database, "old")
    database.copy_thread("old", RECENT_THREADS + 5)
    table = run_command("threads", database.url)
    assert len(table.stdout.splitlines()) == 1 + RECENT_THREADS and "old " not in table.stdout
    assert "older threads are left out" in table.stderr
    rows = json_rows(run_command("threads", database.url, "--json"))
    assert (len(rows), rows[-1]["id"]) == (RECENT_THREADS + 6, "old")
    assert {row["steps"] for row in rows} == {5}
    assert "choose one with --thread" in run_command("state", database.url).stderr
    # Its recent namesakes alone must not settle a prefix.
    assert (
        "several threads start with" in run_command("state", database.url, "--thread", "co").stderr
    )


def work_to_open(database, monkeypatch):
    """The queries made, the rows and index entries that the server read, and the threads made."""

    def read_so_far():
        others = "SELECT FROM pg_stat_activity WHERE datname = %s AND pid <> pg_backend_pid()"
        wait_until(lambda: not database.execute(others, database.name))  # They report as they end.
        return database.execute(
            "SELECT ((SELECT sum(seq_tup_read) FROM pg_stat_user_tables)"
            " + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes))::int"
        )[0][0]

    rows, received = postgres_source.Transaction.rows, []
    before = read_so_far()
    with monkeypatch.context() as patch:
        patch.setattr(
            postgres_source.Transaction,
            "rows",
            lambda *given: received.append(rows(*given)) or received[-1],
        )
        with unspool.open(database.url) as log:
            assert last_words(log.timeline("old")) == ["I heard: hello"]
            threads = len(log.workspace.catalog.timelines)
    return (len(received), sum(map(len, received)), threads), read_so_far() - before


def test_one_thread_of_ten_thousand_takes_the_work_of_one_alone(database, monkeypatch):
    chat(database, "old")
    ours, servers = work_to_open(database, monkeypatch)
    database.copy_thread("old", 9_999)
    ours_among_many, servers_among_many = work_to_open(database, monkeypatch)
    assert ours_among_many == ours
    assert 0 < servers_among_many <= 1.5 * servers


# Following


def test_following_a_run_gives_what_opening_it_afterwards_does(database, follow):
    with database.running(shop(DeltaShop)) as graph:
        take_order(graph)
        followed = follow(DatabaseUrl(database.url))
        timeline = followed.log.timeline("order")
        assert timeline.at("end").run.status == "Waiting"
        assert not followed.workspace.is_live(timeline)
        for _ in graph.stream(Command(resume="paid"), thread("order")):
            followed.workspace.look(thorough=True)
            followed.workspace.run()
        for _ in graph.stream(None, bakery.checkpoint_before(graph, "packing").config):
            followed.workspace.look(thorough=True)
            followed.workspace.run()
    afterwards = unspool.open(database.url)
    afterwards.read_all()
    followed.until(lambda: everything(followed.log) == everything(afterwards))
    assert followed.workspace.is_live(timeline) and followed.log.problems == []


def test_a_poll_that_finds_nothing_copies_nothing(database, follow, monkeypatch):
    chat(database)
    followed = follow(DatabaseUrl(database.url))
    followed.log.timeline().load()
    rows, asked = postgres_source.Transaction.rows, []
    monkeypatch.setattr(
        postgres_source.Transaction, "rows", lambda *given: asked.append(given[1]) or rows(*given)
    )
    changes = followed.workspace.changes
    followed.until(lambda: sum("count(*)" in each for each in asked) >= 2)
    assert followed.workspace.changes == changes and not any("ctid" in each for each in asked)


def test_a_row_that_commits_late_is_not_missed(database, follow):
    import psycopg

    chat(database)
    followed = follow(DatabaseUrl(database.url))
    timeline = followed.log.timeline("t")
    timeline.load()
    with psycopg.connect(database.admin_url) as slow:
        slow.execute(
            "INSERT INTO checkpoint_writes SELECT 't', '', min(checkpoint_id), 'slow', -1, "
            "'__error__', 'msgpack', '\\xa46c617465', '' FROM checkpoints"
        )
        chat(database, text="again")
        followed.until(lambda: last_words(timeline) == ["I heard: again"])
    followed.until(lambda: any("late" in each.summary for each in timeline.steps()))


def test_new_threads_appear_and_pruned_history_stays(database, follow, monkeypatch):
    monkeypatch.setattr(server_feed, "_LISTING_SECONDS", 0)
    followed = follow(DatabaseUrl(database.url))
    assert "no thread in them" in followed.workspace.why_nothing_opened(DatabaseUrl(database.url))
    chat(database)
    timeline = followed.until(lambda: followed.workspace.catalog.timelines.get("t"))
    timeline.load()
    with database.running(shop()) as graph:
        graph.checkpointer.prune(["t"])
    assert len(database.execute("SELECT FROM checkpoints")) == 1
    chat(database, text="again")
    followed.until(lambda: last_words(timeline) == ["I heard: again"])
    assert len(timeline.at("end").messages) == 4
    # Pruning takes the parent from the checkpoint that it keeps, so the rest becomes a branch.
    (pruned,) = timeline.relatives()
    assert last_words(pruned) == ["hello"] and followed.log.problems == []


def test_a_listing_that_fails_does_not_stop_an_open_thread(database, follow, monkeypatch):
    monkeypatch.setattr(server_feed, "_LISTING_SECONDS", 0)
    chat(database)
    followed = follow(DatabaseUrl(database.url))
    timeline = followed.log.timeline()
    timeline.load()
    monkeypatch.setattr(
        PostgresReader, "recent", lambda _, transaction, limit: transaction.rows("SELECT 1 / 0")
    )
    assert "division by zero" in followed.until(followed.workspace.problems)[0].message
    chat(database, text="again")
    followed.until(lambda: last_words(timeline) == ["I heard: again"])


def test_following_goes_on_after_the_server_restarts(database, follow):
    chat(database)
    followed = follow(DatabaseUrl(database.url))
    timeline = followed.log.timeline("t")
    timeline.load()
    database.server.stop()
    try:
        (problem,) = followed.until(followed.workspace.problems)
    finally:
        database.server.start()
    assert problem.file == database.shown and "that the server is running" in problem.message
    assert last_words(timeline) == ["I heard: hello"]
    chat(database, text="again")
    followed.until(lambda: last_words(timeline) == ["I heard: again"])
    assert followed.workspace.problems() == []


def test_log_follows_a_thread_that_is_yet_to_be_written(database):
    chat(database, "other")
    command = [*UNSPOOL, "log", database.url, "-f", "--thread", "t"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            wait_until(
                lambda: database.execute(
                    "SELECT FROM pg_stat_activity WHERE usename = 'reader' AND query = 'COMMIT'"
                )
            )
            for text in ("one", "two"):
                chat(database, text=text)
                assert any(f"I heard: {text}" in line for line in process.stdout)
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0


# Bad input


def refusal(*arguments, **options):
    result = run_command(*arguments, "--debug", **options)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1), result
    assert "s3cret" not in result.stderr
    return result.stderr


@pytest.mark.parametrize("command", [["open"], ["threads"], ["log", "-f"]])
def test_a_wrong_password(database, command):
    said = refusal(*command, database.url_at(None, "not-s3cret"))
    assert said.startswith(f"unspool: {database.shown}: ")
    assert 'password authentication failed for user "reader"' in said and "PGPASSWORD" in said


def test_no_error_or_object_holds_the_password(database):
    with pytest.raises(unspool.UnspoolError) as caught:
        unspool.open(database.url_at(None, "not-s3cret"))
    assert (caught.value.__cause__, caught.value.__context__) == (None, None)
    chat(database)
    log = unspool.open(f"{database.shown}&password={database.url.split(':')[2].split('@')[0]}")
    assert "s3cret" not in repr((caught.value, vars(log), log.name, vars(log.timeline())))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("DROP TABLE checkpoint_blobs", "no table 'checkpoint_blobs'; name the database"),
        ("ALTER TABLE checkpoints DROP COLUMN checkpoint_id", "shallow saver"),
        ("ALTER TABLE checkpoints DROP COLUMN checkpoint_ns", "no column 'checkpoint_ns'"),
        ("REVOKE SELECT ON checkpoint_writes FROM reader", "checkpoint_writes; connect as a user"),
        ("SELECT", "with no thread in them"),
    ],
)
def test_tables_that_cannot_be_read(database, change, cause):
    database.execute(change)
    assert cause in refusal("threads", database.url)


def test_a_database_or_a_server_that_is_not_there(database, tmp_path):
    assert 'database "typo" does not exist' in refusal("state", database.server.url("typo"))
    assert "that the server is running" in refusal("state", database.url_at(tmp_path))
    assert "not read from a server" in refusal("state", database.url, "--format", "chat")


def test_without_psycopg_the_message_has_the_command_that_installs_it(tmp_path):
    (tmp_path / "psycopg.py").write_text("raise ImportError")
    paths = os.pathsep.join([str(tmp_path), *sys.path])
    url = f"postgresql://ann:s3cret@/runs?host={tmp_path}"
    said = refusal("threads", url, env={**os.environ, "PYTHONPATH": paths})
    assert "pip install 'unspool[postgres]'" in said


def test_a_password_with_a_bad_escape_is_not_quoted(database):
    for url in (database.server.url("x", "ann:s3cret%zz"), f"{database.shown}&password=a&s3cret=b"):
        assert "not a valid URL" in refusal("threads", url)


def test_a_connection_that_is_lost_while_reading(database, relay):
    chat(database)
    log = unspool.open(database.url_at(relay.folder))
    timeline = log.timelines["t"]
    relay.fails_at = b"FROM checkpoints WHERE ctid"
    with pytest.raises(unspool.UnspoolError, match=r"runs.*connection"):
        timeline.at("end")
    relay.fails_at, relay.is_down = None, False
    assert last_words(timeline) == ["I heard: hello"] and log.problems == []


def test_a_server_that_stops_answering_is_given_up(database, relay, monkeypatch):
    chat(database)
    log = unspool.open(database.url_at(relay.folder))
    relay.flowing.clear()
    with monkeypatch.context() as patch, pytest.raises(unspool.UnspoolError, match="not answered"):
        patch.setattr(postgres_source, "SILENCE_SECONDS", 0.05)
        log.timeline("t")
    relay.flowing.set()
    assert last_words(log.timeline("t")) == ["I heard: hello"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            "checkpoint_blobs SET blob = substr(blob, 1, 9) WHERE version = "
            "(SELECT min(version) FROM checkpoint_blobs WHERE channel = 'messages')",
            "channel 'messages'",
        ),
        ("checkpoints SET checkpoint = '[]' WHERE metadata->>'step' = '0'", "must be an object"),
    ],
)
def test_damage_costs_one_checkpoint(database, change, cause):
    chat(database)
    database.execute(f"UPDATE {change}")
    log = unspool.open(database.url)
    (problem,) = log.problems
    ((damaged,),) = database.execute(
        "SELECT checkpoint_id FROM checkpoints WHERE metadata->>'step' = '0'"
    )
    assert (
        problem.file == database.shown and damaged in problem.message and cause in problem.message
    )
    assert log.timeline().at("end").trust == "exact"
    assert last_words(log.timeline()) == ["I heard: hello"]
