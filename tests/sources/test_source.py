"""Naming a source, and waiting for one."""

import shutil
import sqlite3
from contextlib import closing

import pytest

import unspool
from support import FIXTURES, run_cli
from unspool.workspace.workspace import Workspace

DATABASE = next((FIXTURES / "langgraph").glob("*.sqlite"))


@pytest.mark.parametrize(
    "url",
    [
        "mysql://ann:s3cret@127.0.0.1/runs",
        "mysql://ann:a@b/s3cret?#@127.0.0.1/runs",
        "mysql://127.0.0.1/runs?password=s3cret",
        "mysql://127.0.0.1:3306/runs?password=a@s3cret",
    ],
)
def test_a_url_is_refused_without_its_password(url):
    with pytest.raises(unspool.UnspoolError, match="does not read URLs") as refusal:
        unspool.open(url)
    said = [str(refusal.value), run_cli("threads", url).stderr, run_cli(url).stderr]
    assert all("mysql://" in each and "s3cret" not in each for each in said), said


def test_waiting_for_a_lock_leaves_the_caller_free(tmp_path):
    path = shutil.copy(DATABASE, tmp_path / "graph.sqlite")
    workspace = Workspace()
    with closing(sqlite3.connect(path, isolation_level=None)) as writer:
        writer.execute("PRAGMA journal_mode = DELETE")
        workspace.add(path)
        while workspace.scanning:
            workspace.work()
        writer.execute("BEGIN EXCLUSIVE")
        assert all(workspace.work() for _ in range(3))
        assert not workspace.catalog.timelines
    workspace.run()
    assert workspace.catalog.timelines.keys() == unspool.open(DATABASE).timelines.keys()


def test_a_followed_database_opens_once_its_tables_are_in_its_log(tmp_path, follow):
    path = tmp_path / "graph.sqlite"
    with closing(sqlite3.connect(shutil.copy(DATABASE, tmp_path / "copy"))) as source:
        script = "\n".join(source.iterdump())
    with closing(sqlite3.connect(path, isolation_level=None)) as writer:
        writer.execute("PRAGMA journal_mode = WAL")
        following = follow(path)
        assert not following.log.timelines
        assert following.workspace.may_become_a_log(path)
        writer.executescript(script)
        following.until(lambda: following.log.timelines)
