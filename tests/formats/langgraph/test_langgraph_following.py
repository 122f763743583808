import os
import subprocess
import sys

import pytest
from langgraph.types import Command

import unspool
from formats.langgraph import bakery
from formats.langgraph.bakery import DeltaShop, Order, Shop, running, shop, take_order, thread
from formats.langgraph.databases import Saver, blamed, everything, execute, fixture_copy
from support import ROOT
from unspool.formats.langgraph.database import Database


@pytest.fixture
def path(tmp_path):
    return tmp_path / "live.sqlite"


def catch_up(following, path):
    with unspool.open(path) as afresh:
        wanted = everything(afresh)
    following.until(lambda: everything(following.log) == wanted)


@pytest.mark.parametrize("schema", [Shop, DeltaShop])
def test_a_running_graph_and_a_head_that_moves(path, follow, schema):
    with running(shop(schema), path) as graph:
        take_order(graph)
        following = follow(path)
        watched = following.log.timeline()
        assert watched.at("end").run.status == "Waiting"
        for _ in graph.stream(Command(resume="paid"), thread("order"), durability="sync"):
            following.workspace.look()
            following.workspace.run()
        catch_up(following, path)
        paid = graph.get_state(thread("order")).config

        earlier = bakery.checkpoint_before(graph, "packing").config
        graph.invoke(None, graph.update_state(earlier, {"order": Order("rye", 9)}, "oven"))
        catch_up(following, path)
        assert following.log.timeline() is watched
        assert (watched.at("end").value("/boxes"), watched.at("end").run.status) == (5, "Waiting")

        graph.update_state(paid, {"verdict": "refunded"}, "receipt")
        catch_up(following, path)
        assert following.log.timeline() is watched
        assert (watched.at("end").value("/boxes"), watched.at("end").value("/verdict")) == (
            2,
            "refunded",
        )


def test_a_graph_in_another_process(tmp_path, follow):
    following = follow(tmp_path)
    program = [sys.executable, ROOT / "tests/formats/langgraph/bakery.py", tmp_path / "new.sqlite"]
    with subprocess.Popen(program, stderr=subprocess.DEVNULL) as writer:
        following.until(lambda: writer.poll() is not None)
    assert writer.returncode == 0
    catch_up(following, tmp_path / "new.sqlite")
    assert following.log.timeline("round").at("end").run.status == "Failed"


def test_writes_may_come_before_or_after_their_checkpoints(path, follow):
    saver = Saver(path).put(0)
    following = follow(path)
    timeline = following.log.timeline()
    saver.write(0, "knead", dough=1)
    following.until(lambda: timeline.step("end").summary == "pending, not in the state: dough ← 1")
    assert timeline.at("end").state == {}
    saver.put(1, {"dough": 1}).put(2, {"dough": 1}, deltas={"messages": 1})
    saver.put(3, {"dough": 2}, deltas={"messages": 1}).write(2, "prove", dough=2)
    following.until(lambda: timeline.at("end").state == {"dough": 2})
    assert timeline.at("end").reason == "writes to the delta channel 'messages' are missing"
    saver.write(1, "talk", messages=[["user", "late"]])
    following.until(lambda: timeline.at("end").trust == "exact")
    assert [each.content for each in timeline.at("end").messages] == ["late"]
    assert blamed(timeline, "/dough") == [("knead", 1), ("prove", 2)]
    catch_up(following, path)


def test_a_deleted_thread_stays_and_its_successor_takes_the_id(path, follow):
    saver = Saver(path).put(0).put(1, {"run": "old"})
    following = follow(path)
    saver.connection.execute("DELETE FROM checkpoints")
    saver.put(5, parent=None).put(6, {"run": "new"}).put(7, {"run": "newer"})
    following.until(lambda: len(following.log.timelines) == 2)
    assert following.log.timeline().at("end").state == {"run": "newer"}
    assert following.log.timeline("t~c00000").at("end").state == {"run": "old"}


def test_a_file_replaced_by_another_with_the_same_ids(path, tmp_path, follow):
    Saver(path).put(0).put(1, {"n": 1}).put(2, {"n": 2}).done()
    following = follow(path)
    os.replace(Saver(tmp_path / "other").put(0).put(1, {"n": 9}).done(), path)
    catch_up(following, path)
    assert following.log.timeline().at("end").state == {"n": 9}


def test_a_file_at_rest_gains_no_side_files_until_a_writer_comes(tmp_path, follow):
    path = fixture_copy(tmp_path)
    following = follow(path)
    following.workspace.look()
    following.workspace.run()
    unspool.open(tmp_path).close()
    assert [each.name for each in tmp_path.iterdir()] == ["bakery.sqlite"]
    with running(bakery.rounds(set()), path) as graph:
        graph.invoke(None, thread("round"))
        following.until(lambda: following.log.timeline("round").at("end").run.status == "Completed")


def test_a_lock_is_reported_only_while_it_lasts(path, follow):
    saver = Saver(path, journal="DELETE").put(0)
    following = follow(path)
    saver.connection.execute("BEGIN EXCLUSIVE")
    saver.put(1, {"n": 1})
    [problem] = following.until(lambda: following.log.problems)
    assert problem.message == "the database is locked by another program"
    saver.connection.execute("COMMIT")
    following.until(lambda: following.log.timeline().at("end").state == {"n": 1})
    assert following.log.problems == []


def test_a_poll_reads_only_what_is_new(path, follow, monkeypatch):
    saver = Saver(path)
    for number in range(200):
        saver.put(number, {"n": number})
    following, read = follow(path), []
    real = Database.checkpoint
    monkeypatch.setattr(Database, "checkpoint", lambda *given: read.append(1) or real(*given))
    timeline = following.log.timeline()
    revision = timeline.history.revision
    saver.write(199, "count", n=200).put(200, {"n": 200})
    following.until(lambda: timeline.at("end").state == {"n": 200})
    execute(path, "CREATE TABLE store (unrelated)")
    following.workspace.look()
    following.workspace.run()
    assert len(read) <= 2
    assert timeline.history.revision == revision
