"""One thread of a LangGraph database with 1,000, and following it while threads are deleted."""

import os
import resource
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from measuring import HERE, against_target, cpu_seconds, in_own_process, ms, targets_heading

sys.path.append(str(HERE.parent))
from terminal import Terminal

THREADS = 1000
OPENED = "t0500"
_FIXTURE = HERE.parents[1] / "fixtures/logs/langgraph/bakery.sqlite"
_TABLES = ("checkpoints", "writes")
_SECONDS_FOLLOWED = 10
_UNSPOOL = (sys.executable, "-m", "unspool_tui")


def database_rows(folder):
    many = _write(Path(folder) / "many.sqlite", [f"t{number:04}" for number in range(THREADS)])
    alone = _write(Path(folder) / "alone.sqlite", [OPENED])
    api = in_own_process("databases", "open_times", str(many), str(alone))
    command = _best_in_turn(_command_seconds, (many, alone), 5)
    against_target(
        f"One thread of a LangGraph database with {THREADS:,}, against that thread alone",
        f"{ms(api[0])} against {ms(api[1])} in Python; "
        f"{ms(command[0])} against {ms(command[1])} for `unspool state`",
        max(api[0] / api[1], command[0] / command[1]),
        1.5,
        "×",
    )
    seconds, share = _follow_cost(many)
    against_target(
        "Following that database on the screen while a thread is deleted each second",
        f"{ms(seconds)} in {_SECONDS_FOLLOWED} s",
        100 * share,
        10,
        "% of a core",
    )


def open_times(*paths):
    import unspool

    def seconds(path):
        return cpu_seconds(lambda: unspool.open(path).timeline(OPENED).at())

    return _best_in_turn(seconds, paths, 20)


def _follow_cost(path):
    """The debugger's CPU time with one thread open, and its share of the time that passed."""
    with Terminal([*_UNSPOOL, path, "--thread", OPENED]) as terminal:
        terminal.expect(OPENED)
        terminal.drain(3)
        started, before = time.monotonic(), _cpu_seconds_of(terminal.process.pid)
        with closing(sqlite3.connect(path)) as database:
            for number in range(_SECONDS_FOLLOWED):
                with database:
                    for table in _TABLES:
                        delete = f"DELETE FROM {table} WHERE thread_id = ?"
                        database.execute(delete, [f"t{number:04}"])
                terminal.drain(1)
        seconds = _cpu_seconds_of(terminal.process.pid) - before
        share = seconds / (time.monotonic() - started)
        # The count of runs shows that it kept up.
        terminal.send("\x1b")
        terminal.expect(f"{THREADS - _SECONDS_FOLLOWED} runs")
    return seconds, share


def _cpu_seconds_of(process):
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _write(path, threads):
    """Each thread copies the fixture's `order`: 19 checkpoints, a branch and two subgraphs."""
    shutil.copy(_FIXTURE, path)
    with closing(sqlite3.connect(path)) as database, database:
        for table in _TABLES:
            rows = database.execute(
                f"SELECT * FROM {table} WHERE thread_id = 'order' ORDER BY rowid"
            ).fetchall()
            database.execute(f"DELETE FROM {table}")
            insert = f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})"
            database.executemany(insert, ((id, *row[1:]) for id in threads for row in rows))
    return path


def _best_in_turn(seconds, paths, rounds):
    times = [[seconds(path) for path in paths] for _ in range(rounds)]
    return [min(each) for each in zip(*times, strict=True)]


def _command_seconds(path):
    def used():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = used()
    command = [*_UNSPOOL, "state", path, "--thread", OPENED]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return used() - before


if __name__ == "__main__":
    targets_heading()
    with tempfile.TemporaryDirectory() as scratch:
        database_rows(scratch)
