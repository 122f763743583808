"""Reading a database costs its writer nothing."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import PureWindowsPath

import pytest

import unspool
from support import FIXTURES
from unspool.sources.sqlite import uri_of

WRITER = """
import os, sqlite3, subprocess, sys, unspool
path, look = sys.argv[1:]
db = sqlite3.connect(path, isolation_level=None)
db.execute("PRAGMA journal_mode=WAL")
db.execute("CREATE TABLE mine (n)")
try:
    eval(look)
except unspool.UnspoolError:
    pass
other = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.execute('SELECT * FROM mine'); c.close()"
subprocess.run([sys.executable, "-c", other, path], check=True)
for n in range(6):
    db.execute("INSERT INTO mine VALUES (?)", (n,))
os._exit(0)
"""  # noqa: E501


@pytest.fixture
def database(tmp_path):
    return shutil.copy(FIXTURES / "langgraph" / "bakery.sqlite", tmp_path / "runs.sqlite")


def count(path, table):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


@pytest.mark.parametrize(
    "look",
    [
        "unspool.open(path).close()",
        "unspool.open(os.path.dirname(path)).close()",
        "unspool.open(path, format='jsonl')",
        "unspool.Recorder(path)",
    ],
)
def test_a_writer_in_the_same_process_keeps_its_locks(database, look):
    subprocess.run([sys.executable, "-c", WRITER, database, look], check=True)
    assert count(database, "mine") == 6


def write_a_thread(database):
    writer = sqlite3.connect(database, isolation_level=None)
    writer.execute("PRAGMA journal_mode=WAL")
    writer.execute("UPDATE checkpoints SET thread_id = 'moved'")
    return writer


def test_a_followed_writer_folds_its_log_in_when_it_ends(database, follow, tmp_path):
    following, writer = follow(database), write_a_thread(database)
    following.until(lambda: "moved" in following.log.timelines)
    writer.close()
    assert [path.name for path in tmp_path.iterdir()] == ["runs.sqlite"]
    assert "moved" in unspool.open(database).timelines


def test_a_log_that_is_left_all_the_same_is_named(database, follow):
    following, writer = follow(database), write_a_thread(database)
    following.until(lambda: "moved" in following.log.timelines)
    with closing(sqlite3.connect(uri_of(database), uri=True)) as reader:
        reader.execute("SELECT * FROM writes").fetchall()
        writer.close()
    following.until(lambda: any("runs.sqlite-wal" in p.message for p in following.log.problems))


def test_the_server_of_a_unc_path_is_not_the_uri_s_host():
    assert uri_of(PureWindowsPath(r"\\nas\logs\a b.db")) == "file:////nas/logs/a%20b.db?mode=ro"
