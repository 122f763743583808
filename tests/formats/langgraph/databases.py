"""Databases written row by row, for what LangGraph would not write on request."""

import dataclasses
import json
import shutil
import sqlite3
from contextlib import closing

import msgpack

from support import FIXTURES, canonical
from unspool.analysis.blame import changes_of
from unspool.values.pointer import parse_pointer

TABLES = """
CREATE TABLE checkpoints (thread_id, checkpoint_ns, checkpoint_id, parent_checkpoint_id, type,
    checkpoint, metadata, PRIMARY KEY (thread_id, checkpoint_ns, checkpoint_id));
CREATE TABLE writes (thread_id, checkpoint_ns, checkpoint_id, task_id, idx, channel, type, value,
    task_path, PRIMARY KEY (thread_id, checkpoint_ns, checkpoint_id, task_id, idx));
"""


def ext(code, *payload):
    return msgpack.ExtType(code, msgpack.packb(payload))


def said(kind, content, identity, **fields):
    fields = {"content": content, "additional_kwargs": {}, "type": kind, "id": identity, **fields}
    return ext(5, f"langchain_core.messages.{kind}", "Message", fields, "model_validate_json")


class Saver:
    """Checkpoint N is called `cN`, has step N, and by default follows checkpoint N - 1."""

    def __init__(self, path, journal="WAL"):
        self.path = path
        self.connection = sqlite3.connect(path, isolation_level=None)
        self.connection.executescript(
            f"PRAGMA journal_mode = {journal}; PRAGMA synchronous = OFF; {TABLES}"
        )

    def put(self, number, values=None, *, parent=..., blob=None, thread="t", deltas=None, **about):
        parent = (number - 1 if number else None) if parent is ... else parent
        body = {"v": 4, "channel_values": values or {}, "channel_versions": deltas or {}}
        metadata = {"source": "loop" if number else "input", "step": number, **about}
        metadata["counters_since_delta_snapshot"] = {name: [1, 1] for name in deltas or ()}
        row = (thread, "", f"c{number:05}", None if parent is None else f"c{parent:05}")
        self.connection.execute(
            "INSERT OR REPLACE INTO checkpoints VALUES (?, ?, ?, ?, ?, ?, ?)",
            (*row, *(blob or ("msgpack", msgpack.packb(body))), json.dumps(metadata).encode()),
        )
        return self

    def write(self, number, node, blob=None, **values):
        for position, (channel, value) in enumerate(values.items()):
            row = ("t", "", f"c{number:05}", f"task-{node}", position, channel)
            self.connection.execute(
                "INSERT OR REPLACE INTO writes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (*row, *(blob or ("msgpack", msgpack.packb(value))), f"~__pregel_pull, {node}"),
            )
        return self

    def done(self):
        self.connection.close()
        return self.path


def execute(path, statement, *parameters):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement, parameters).fetchall()


def fixture_copy(folder):
    return shutil.copy(FIXTURES / "langgraph" / "bakery.sqlite", folder / "bakery.sqlite")


def blamed(timeline, pointer):
    """Who changed a value, and to what."""
    changes = changes_of(timeline.history, parse_pointer(pointer))
    return [(timeline.step(change.step).actor, change.after) for change in changes]


def everything(log):
    """All that a user can see of a log, for comparing two readings."""
    return {
        name: (
            timeline.parent,
            timeline.origin,
            [step.to_json() for step in timeline.steps()],
            [
                (canonical(frame.state), frame.messages, frame.run, frame.trust)
                for frame in map(timeline.at, range(timeline.last_step + 1))
            ],
        )
        for name, timeline in log.timelines.items()
    }


def as_json(values):
    """LangGraph's own values as JSON. It reports a channel that was never written as empty."""

    def fields(value):
        return dataclasses.asdict(value) if dataclasses.is_dataclass(value) else value.model_dump()

    return written_only(json.loads(json.dumps(values, default=fields)))


def written_only(state):
    return canonical({key: value for key, value in state.items() if value not in ([], {}, 0)})
