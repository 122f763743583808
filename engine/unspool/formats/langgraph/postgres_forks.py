"""A fork as a new thread in PostgreSQL: the rows of a fork's file, split as that saver has them."""

import math
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import msgpack

from unspool.adapter import lenient
from unspool.adapter.servers import Transaction
from unspool.errors import Refusal
from unspool.formats.langgraph.blobs import as_blob, is_delta_snapshot, members
from unspool.formats.langgraph.checkpoints import FORK_KEY
from unspool.formats.langgraph.database import Blob
from unspool.formats.langgraph.postgres import SENDS_IN_A_CHANNEL, TABLES, Mirror, check_tables
from unspool.values.codec import dumps, loads
from unspool.values.types import MISSING, Json, JsonObject

# JSONB gives a float from here on back as an integer.
_LARGEST_INLINE_FLOAT = 1e16
_INSERT_BLOB = """INSERT INTO checkpoint_blobs
    (thread_id, checkpoint_ns, channel, version, type, blob) VALUES (%s, %s, %s, %s, %s, %s)"""
_INSERT_CHECKPOINT = """INSERT INTO checkpoints
    (thread_id, checkpoint_ns, checkpoint_id, parent_checkpoint_id, checkpoint, metadata)
    VALUES (%s, %s, %s, %s, %s::jsonb, %s::jsonb)"""


def insert_fork(transaction: Transaction, data: bytes) -> None:
    """`data` is an SQLite file with one thread. Only new rows are written, and never upserted."""
    has_task_path = check_tables(transaction)
    with closing(sqlite3.connect(":memory:")) as fork:
        fork.deserialize(data)
        checkpoints = fork.execute(
            "SELECT thread_id, checkpoint_ns, checkpoint_id, parent_checkpoint_id, checkpoint, "
            "metadata FROM checkpoints ORDER BY checkpoint_id"
        ).fetchall()
        thread = checkpoints[0][0]
        _claim(transaction, thread)
        splitter = _Splitter()
        rows = [
            (*row[:4], splitter.split(row[1], row[4]), _metadata(row[5])) for row in checkpoints
        ]
        transaction.repeat(_INSERT_BLOB, ((thread, *row) for row in splitter.blob_rows()))
        transaction.repeat(_INSERT_CHECKPOINT, rows)
        names = "thread_id, checkpoint_ns, checkpoint_id, task_id, idx, channel, type"
        names += ", task_path" * has_task_path
        places = ", ".join(["%s"] * (names.count(",") + 2))
        transaction.repeat(
            f"INSERT INTO checkpoint_writes ({names}, blob) VALUES ({places})",
            fork.execute(f"SELECT {names}, ifnull(value, x'') FROM writes ORDER BY rowid"),
        )
    _check_reads_back(transaction, thread, checkpoints, has_task_path)


def _claim(transaction: Transaction, thread: str) -> None:
    # Two forks with one id take turns, so that the second sees the first.
    transaction.rows("SELECT pg_advisory_xact_lock(hashtext('unspool'), hashtext(%s))", thread)
    for table in TABLES:
        if transaction.rows(f"SELECT 1 FROM {table.name} WHERE thread_id = %s LIMIT 1", thread):
            raise Refusal(f"there is a thread '{thread}' already; choose another id with --id")


class _Splitter:
    """Takes checkpoints apart, oldest first, and gathers their blobs."""

    def __init__(self) -> None:
        # By namespace, channel and version: the packed value, or None where there is no blob.
        self._blobs: dict[tuple[str, str, str], bytes | None] = {}
        # The version that an edited value was given in place of its own.
        self._new_versions: dict[tuple[str, str, str, bytes | None], str] = {}

    def split(self, namespace: str, data: bytes) -> str:
        """The checkpoint's JSON, without the values that go into blobs."""
        packed = members(data)
        values = members(packed.pop("channel_values"))
        has_sends = packed.pop("pending_sends", None) is not None
        fields: JsonObject = {name: msgpack.unpackb(value) for name, value in packed.items()}
        # The savers of older checkpoints look for every value among the blobs.
        takes_inline = (lenient(fields, "v", int) or 1) >= SENDS_IN_A_CHANNEL
        versions, inline = fields["channel_versions"], {}
        for channel in {**versions, **values}:
            value = values.get(channel)
            if value and takes_inline and (plain := _inline(value)) is not MISSING:
                inline[channel], value = plain, None
            elif value and is_delta_snapshot(value):
                inline[channel] = True
            if channel in versions:
                versions[channel] = self._version_for(namespace, channel, versions[channel], value)
        sends: JsonObject = {"pending_sends": []} if has_sends else {}
        return dumps({**fields, **sends, "channel_values": inline})

    def blob_rows(self) -> Iterator[tuple[Any, ...]]:
        for key, value in self._blobs.items():
            if value is not None:
                yield *key, *as_blob(value)

    def _version_for(
        self, namespace: str, channel: str, version: Json, value: bytes | None
    ) -> Json:
        """Checkpoints share the blob of a version, so a value that differs needs one of its own."""
        key = (namespace, channel, str(version))
        held = self._blobs.setdefault(key, value)
        # A delta channel has no value between two snapshots, and is the last one until it changes.
        if held == value or (held and value is None and is_delta_snapshot(held)):
            return version
        # LangGraph reads only the counter before the first point.
        fresh = f"{version}{'' if '.' in key[2] else '.'}{secrets.randbelow(10**9):09}"
        fresh = self._new_versions.setdefault((*key, value), fresh)
        self._blobs[namespace, channel, fresh] = value
        return fresh


def _inline(packed: bytes) -> Json:
    """The value, if it is one that JSONB gives back exactly; else MISSING."""
    try:
        value = msgpack.unpackb(packed, max_array_len=0, max_map_len=0, max_ext_len=0)
    except ValueError:
        return MISSING
    if type(value) is float:
        is_exact = abs(value) < _LARGEST_INLINE_FLOAT and (value or math.copysign(1, value) > 0)
        return value if is_exact else MISSING
    is_plain = value is None or type(value) in (bool, int)
    return value if is_plain or (type(value) is str and "\0" not in value) else MISSING


def _metadata(data: bytes) -> str:
    metadata = loads(data) if data else {}
    if (about := lenient(metadata, FORK_KEY, dict)) and type(about.get("undo")) is list:
        metadata[FORK_KEY] = {**about, "undo": dumps(about["undo"])}
    return dumps(metadata)


def _check_reads_back(
    transaction: Transaction, thread: str, checkpoints: list[Any], has_task_path: bool
) -> None:
    mirror = Mirror()
    mirror.update(transaction, [thread], has_task_path)
    found = {(row.namespace, row.id): row for row in mirror.checkpoint_rows()}
    for _, namespace, id, _, data, _ in checkpoints:
        row = found.get((namespace, id))
        meant, read = _values(data), _values(mirror.checkpoint(row)[0].data) if row else None
        # See `_version_for` for the snapshot that a later checkpoint gains.
        if read is None or meant != {
            name: value
            for name, value in read.items()
            if name in meant or not is_delta_snapshot(value.data or b"\0")
        }:
            raise Refusal(f"checkpoint {id} would not read back as it was written")


def _values(checkpoint: bytes) -> dict[str, Blob]:
    """Each channel's value, with a plain one packed in the one way that compares equal."""
    values = members(members(checkpoint)["channel_values"])
    return {
        name: as_blob(packed if (plain := _inline(packed)) is MISSING else msgpack.packb(plain))
        for name, packed in values.items()
    }
