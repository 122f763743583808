"""Databases with many threads, made by copying the threads of a fixture."""

import shutil
import sqlite3
from contextlib import closing

from support import FIXTURES


def langgraph(path, copies):
    """`order-N` has branches and subgraphs, and `round-N` has neither."""
    return _multiplied("langgraph/bakery.sqlite", path, copies, _LANGGRAPH)


def adk(path, copies, fixture="ferry.sqlite"):
    return _multiplied(f"adk/{fixture}", path, copies, _ADK)


def openai_agents(path, copies):
    return _multiplied("openai-agents/branches.sqlite", path, copies, _OPENAI_AGENTS)


# By table, the SQL for each column that differs in copy number `:n`.
_THREAD, _SESSION = "thread_id || '-' || :n", "session_id || '-' || :n"
_NEW_ID = "id + 1000 * :n"
_LANGGRAPH = {"checkpoints": {"thread_id": _THREAD}, "writes": {"thread_id": _THREAD}}
_ADK = {"sessions": {"id": "id || '-' || :n"}, "events": {"session_id": _SESSION}}
_OPENAI_AGENTS = {
    "agent_sessions": {"session_id": _SESSION},
    "agent_messages": {"id": _NEW_ID, "session_id": _SESSION},
    "message_structure": {
        "id": _NEW_ID,
        "session_id": _SESSION,
        "message_id": "message_id + 1000 * :n",
    },
    "turn_usage": {"id": _NEW_ID, "session_id": _SESSION},
}


def _multiplied(fixture, path, copies, changes):
    shutil.copy(FIXTURES / fixture, path)
    with closing(sqlite3.connect(path)) as database, database:
        for table, changed in changes.items():
            names = [each[1] for each in database.execute(f"PRAGMA table_info({table})")]
            columns = ", ".join(changed.get(name, name) for name in names)
            (last,) = database.execute(f"SELECT max(rowid) FROM {table}").fetchone()
            insert = f"INSERT INTO {table} SELECT {columns} FROM {table} WHERE rowid <= :last"
            database.executemany(insert, ({"n": n, "last": last} for n in range(1, copies + 1)))
    return path
