"""Forks from and to a real server, resumed by the real PostgresSaver and SqliteSaver."""

import math

import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import MessagesState
from langgraph.types import Command

import unspool
from formats.langgraph import bakery
from formats.langgraph.bakery import DeltaShop, Order, Shop, running, shop, take_order, thread
from formats.langgraph.databases import as_json, blamed, fixture_copy, written_only
from formats.langgraph.postgres_graphs import Anything, Reversing, chat, one_node
from formats.langgraph.postgres_server import PASSWORD
from support import header, json_rows, run_cli, write_lines
from unspool.branching.edits import Edits
from unspool.branching.fork import ForkRequest, draft_fork, plan_fork
from unspool.branching.server_fork import plan_server_fork
from unspool.errors import Refusal
from unspool.sources.url import DatabaseUrl
from unspool.workspace.server import RECENT_THREADS

both_schemas = pytest.mark.parametrize("schema", [Shop, DeltaShop])


def request(at, sets, id=None, out=None, **edits):
    edited = Edits(sets=list(dict(sets).items()), **edits)
    return ForkRequest(at, edits=edited, to="langgraph", id=id, out=out)


def fork_to(url, timeline, at="end", sets=(), id="fork", **edits):
    drafted = draft_fork(timeline, request(at, sets, id, **edits), ())
    plan = plan_server_fork(drafted, DatabaseUrl(url))
    plan.save()
    return plan


def paid_order(database, schema=Shop, **options):
    with database.running(shop(schema), **options) as graph:
        take_order(graph)
        graph.invoke(Command(resume="paid"), thread("order"))
    return unspool.open(database.url).timeline("order")


def step_of(timeline, words):
    return next(step.number for step in timeline.steps() if words in step.summary)


def finish(graph, name):
    result = graph.invoke(None, thread(name))
    return (
        graph.invoke(Command(resume="paid"), thread(name)) if "__interrupt__" in result else result
    )


@both_schemas
def test_both_savers_resume_an_edited_fork_from_every_step(database, tmp_path, schema):
    timeline = paid_order(database, schema)
    before, has_input = database.rows(), step_of(timeline, "next: clerk")
    with database.running(shop(schema)) as on_server:
        for step in range(timeline.last_step + 1):
            # A plain value, an object and a list or delta channel, once the input has brought them.
            sets = {"/boxes": 70} if step >= step_of(timeline, "next: confirm") else {}
            sets |= {"/order/bread": "spelt", "/log/0": "phoned"} if step >= has_input else {}
            sets |= {} if "slots" in timeline.at(step).state else {"/slots": {"mine": "06:00"}}
            edits = {"message_texts": {0: "Some rye"}} if step >= has_input else {}
            fork_to(database.admin_url, timeline, step, sets, f"fork-{step}", **edits)
            out = tmp_path / f"{step}.sqlite"
            plan_fork(timeline, request(step, sets, out=out, **edits)).save()
            with running(shop(schema), out) as in_file:
                results = [finish(on_server, f"fork-{step}"), finish(in_file, "order")]
            for result in results:
                assert result["boxes"] == sets.get("/boxes", 2), step
                assert result["order"] == Order(sets.get("/order/bread", "rye"), 3)
                assert result["log"] == [sets.get("/log/0", "ordered"), "van booked", "baked"]
                assert (result["messages"][0].content == "Some rye") == bool(edits)
                assert result["messages"][-1].content.startswith("paid: 19 for")
                assert "/slots" not in sets or result["slots"]["mine"] == "06:00"
            with unspool.open(database.url) as log:
                assert written_only(log.timeline(f"fork-{step}").at().state) == as_json(results[0])
                assert log.workspace.problems() == []
    assert before < database.rows()


@both_schemas
def test_an_edit_changes_neither_the_ancestors_nor_who_is_blamed(database, schema):
    timeline = paid_order(database, schema)
    at = step_of(timeline, "next: confirm")
    plan = fork_to(database.admin_url, timeline, at, {"/log/1": "bike", "/slots/van": "none"})
    assert "PostgresSaver" in plan.written.resume and "'thread_id': 'fork'" in plan.written.resume
    with database.running(shop(schema)) as graph:
        original, forked = (
            {each.metadata["step"]: each.values for each in graph.get_state_history(thread(name))}
            for name in ("order", "fork")
        )
    assert [step for step in forked if forked[step] != original[step]] == [max(forked)]
    fork = unspool.open(database.url).timeline("fork")
    assert blamed(fork, "/log/1") == [("courier", "van booked"), ("edit", "bike")]
    assert fork.origin.brief() == plan.origin.brief()


@both_schemas
def test_a_fork_inside_a_subgraph_and_one_at_an_interrupt(database, schema):
    timeline = paid_order(database, schema)
    packing = unspool.open(database.url).timeline("order~packing")
    fork_to(database.admin_url, packing, step_of(packing, "next: fill"), {"/per_box": 1}, "inner")
    fork_to(database.admin_url, timeline, step_of(timeline, "interrupt:"), id="asked")
    with database.running(shop(schema)) as graph:
        assert finish(graph, "inner")["boxes"] == 3
        assert graph.get_state(thread("asked")).interrupts[0].value["total"] == 19
        assert graph.invoke(Command(resume="no"), thread("asked"))["verdict"] == "no"


def test_a_message_after_the_end_in_tables_without_task_path(database):
    chat(database)
    database.execute("ALTER TABLE checkpoint_writes DROP COLUMN task_path")
    fork_to(database.admin_url, unspool.open(database.url).timeline(), new_messages=["two"])
    database.execute("ALTER TABLE checkpoint_writes ADD COLUMN task_path text DEFAULT ''")
    with database.running(one_node(MessagesState, bakery.clerk)) as graph:
        assert graph.invoke(None, thread("fork"))["messages"][-1].content == "I heard: two"


def test_a_thread_of_a_file_goes_on_in_a_database(database, tmp_path):
    fork_to(database.admin_url, unspool.open(fixture_copy(tmp_path)).timeline("round"))
    with database.running(bakery.rounds(set())) as graph:
        result = graph.invoke(None, thread("fork"))
    assert result["delivered"] == ["Mill Lane", "Quay Street", "The Green"]
    assert result["messages"][-1].content == "Vans are out."


def test_values_that_jsonb_would_change_or_refuse(database):
    builder = one_node(Anything, lambda state: {})
    with database.running(builder) as graph:
        graph.invoke({"value": ["a\0b", math.nan]}, thread("t"))
        timeline = unspool.open(database.url).timeline()
        for number, value in enumerate(["a\0b", math.inf, 1e17, -0.0, 1.5, "", None]):
            fork_to(database.admin_url, timeline, sets={"/value": value}, id=f"fork-{number}")
            assert repr(graph.get_state(thread(f"fork-{number}")).values["value"]) == repr(value)
        fork_to(database.admin_url, timeline, ops=[{"op": "remove", "path": "/value"}])
        assert graph.get_state(thread("fork")).values == {}


def test_encrypted_channels_go_to_a_database_as_they_are_and_to_no_file(database, tmp_path):
    serde = EncryptedSerializer(Reversing())
    timeline = paid_order(database, serde=serde)
    at = step_of(timeline, "superstep 5")
    with pytest.raises(Refusal, match=r"is encrypted .* --out postgresql://"):
        plan_fork(timeline, request(at, (), out=tmp_path / "fork.sqlite"))
    fork_to(database.admin_url, timeline, at, {"/total": 5})
    with database.running(shop(), serde=serde) as graph:
        assert finish(graph, "fork")["messages"][-1].content.startswith("paid: 5 for ordered")


def test_a_local_fork_needs_no_connection(database, relay, tmp_path):
    chat(database)
    timeline = unspool.open(database.url_at(relay.folder)).timeline("t")
    relay.go_down()
    plan_fork(timeline, request("end", (), out=tmp_path / "fork.sqlite")).save()
    assert unspool.open(tmp_path / "fork.sqlite").timeline().last_step == timeline.last_step


def test_the_command_writes_to_a_database_only_when_confirmed(database, tmp_path):
    chat(database)
    before, writer = database.rows(), database.server.url(database.name, "admin:s3cret")
    command = ("fork", database.url, "--message", "two", "--id", "second", "--out")
    refused = [
        ("pass --yes", run_cli(*command, writer)),
        ("the fork would be", run_cli(*command, writer, "--yes", "--dry-run")),
        ("permission denied", run_cli(*command, database.url, "--yes")),
        (
            "only a LangGraph",
            run_cli("fork", write_lines(tmp_path / "a", [header()]), "--out", writer),
        ),
    ]
    for cause, result in refused:
        assert cause in result.stderr.splitlines()[-1] and "s3cret" not in result.stderr, result
    assert refused[2][1].stderr.count("\n") == 1 and database.rows() == before
    result = run_cli(*command, writer, "--yes", "--json")
    (row,) = json_rows(result)
    assert (row["path"], row["id"]) == (database.admin_url, "second")
    assert "s3cret" not in result.stdout + repr(database.rows())
    log = unspool.open(database.url)
    assert log.timeline("second").at().messages[-1].content == "two"
    with pytest.raises(unspool.UnspoolError, match="a file is needed") as refusal:
        unspool.fork(log.timeline("t"), out=writer)
    assert "s3cret" not in str(refusal.value)


def test_a_local_fork_is_listed_under_its_thread_however_old(database, private_home, monkeypatch):
    chat(database)
    database.copy_thread("t", RECENT_THREADS + 1)
    (row,) = json_rows(run_cli("fork", database.url, "--thread", "t", "--set", "/n=1", "--json"))
    assert row["path"].endswith(".sqlite")
    stored = [each.read_bytes() for each in private_home.rglob("*") if each.is_file()]
    assert sum(database.shown.encode() in each for each in stored) == 3
    assert b"s3cret" not in b"".join(stored)
    catalog = (log := unspool.open(database.url)).workspace.catalog
    (fork,) = (each for each in catalog.timelines.values() if each.file == row["path"])
    assert catalog.origin_of(fork) is log.timeline("t")
    assert log.timeline("t").file == database.shown
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    (compared,) = json_rows(run_cli("compare", row["path"], "--json"))
    assert [each["path"] for each in compared["differences"]] == ["/n"]


def test_a_fork_that_fails_leaves_no_row(database, relay):
    timeline = paid_order(database)
    before = database.rows()
    with pytest.raises(Refusal, match="nothing was written: there is a thread 'order' already"):
        fork_to(database.admin_url, timeline, id="order")
    with pytest.raises(Refusal, match=r"nothing was written: permission denied.* INSERT"):
        fork_to(database.url, timeline)
    through_relay = database.server.url(database.name, folder=relay.folder)
    relay.fails_at = b"INSERT INTO checkpoint_writes"
    with pytest.raises(Refusal, match="nothing was written: the connection was lost"):
        fork_to(through_relay, timeline)
    relay.fails_at, relay.is_down = b"COMMIT", False
    with pytest.raises(Refusal, match="either there in full or not at all"):
        fork_to(through_relay, timeline)
    database.execute("CREATE RULE lossy AS ON INSERT TO checkpoint_blobs DO INSTEAD NOTHING")
    with pytest.raises(Refusal, match="would not read back"):
        fork_to(database.admin_url, timeline)
    assert database.rows() == before
