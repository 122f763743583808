"""LangGraph's PostgreSQL saver. The rows of the threads that are open are copied to a `Mirror`.

The server keeps a checkpoint in pieces: JSON with its plain values, and a blob for each other one.
The mirror puts them together as the SQLite saver stores them, so the rest of the format reads both.
"""

import sqlite3
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import msgpack

from unspool.adapter import BadRecord, Context, Listing, lenient
from unspool.adapter.reader import Work
from unspool.adapter.servers import ServerReader, Transaction
from unspool.errors import SourceError
from unspool.formats.langgraph import channels
from unspool.formats.langgraph.blobs import as_member, pack_map
from unspool.formats.langgraph.checkpoints import are_numbers
from unspool.formats.langgraph.database import SCHEMA, Blob, CheckpointRow, Database, WriteRow
from unspool.formats.langgraph.threads import LangGraphReader
from unspool.values.codec import dumps, loads
from unspool.values.fields import as_object
from unspool.values.limits import MEBIBYTE
from unspool.values.preview import clip
from unspool.values.types import Json, JsonObject

# Until this version of a checkpoint, its sends are stored only as writes to its parent.
SENDS_IN_A_CHANNEL = 4
# The transaction that last wrote a row. The saver's tables have no other sign of a change.
_XMIN = "xmin::text::bigint"
_THREADS_PER_QUERY = 200
_ROWS_PER_PAGE, _BYTES_PER_PAGE = 500, 4 * MEBIBYTE
_MIRROR_SCHEMA = f"""{SCHEMA}
CREATE TABLE blobs (
    thread_id TEXT, checkpoint_ns TEXT, channel TEXT, version TEXT, type TEXT, value BLOB,
    PRIMARY KEY (thread_id, checkpoint_ns, channel, version)
);
PRAGMA journal_mode = OFF;
"""

# A row's primary key, without its thread.
_Key = tuple[Any, ...]


class _Table(NamedTuple):
    """One of the saver's tables, and its copy in the mirror."""

    name: str
    copy: str
    key: tuple[str, ...]
    # The other columns by their names in the copy.
    others: dict[str, str]
    size: str


_BLOBS = _Table(
    "checkpoint_blobs",
    "blobs",
    ("checkpoint_ns", "channel", "version"),
    {"type": "type", "value": "blob"},
    "coalesce(octet_length(blob), 0)",
)
_WRITES = _Table(
    "checkpoint_writes",
    "writes",
    ("checkpoint_ns", "checkpoint_id", "task_id", "idx"),
    {"channel": "channel", "type": "type", "value": "blob", "task_path": "task_path"},
    "coalesce(octet_length(blob), 0)",
)
_CHECKPOINTS = _Table(
    "checkpoints",
    "checkpoints",
    ("checkpoint_ns", "checkpoint_id"),
    {name: name for name in ("parent_checkpoint_id", "checkpoint", "metadata")},
    "pg_column_size(checkpoint) + pg_column_size(metadata)",
)
# In the order of copying: should that stop half-way, no checkpoint is there without its parts.
TABLES = (_BLOBS, _WRITES, _CHECKPOINTS)


def check_tables(transaction: Transaction) -> bool:
    """Raises unless these are the saver's tables. Returns whether writes have a `task_path`."""
    query = """SELECT name, attname::text FROM unnest(%s::text[]) AS name
        JOIN pg_attribute ON attrelid = to_regclass(name) AND NOT attisdropped"""
    found = defaultdict(set)
    for name, column in transaction.rows(query, [table.name for table in TABLES]):
        found[name].add(column)
    if "checkpoint_ns" in found["checkpoints"] and "checkpoint_id" not in found["checkpoints"]:
        raise SourceError(
            "its tables are those of LangGraph's shallow saver, which keeps no history; "
            "give the graph a PostgresSaver"
        )
    for table in reversed(TABLES):
        if not found[table.name]:
            raise SourceError(f"there is no table '{table.name}'{_where_else(transaction, table)}")
        for column in ("thread_id", *table.key, *table.others.values()):
            if column not in found[table.name] and column != "task_path":
                raise SourceError(
                    f"its table '{table.name}' has no column '{column}', so it is not LangGraph's; "
                    "name the database that the graph's PostgresSaver uses"
                )
    return "task_path" in found[_WRITES.name]


def _where_else(transaction: Transaction, table: _Table) -> str:
    query = "SELECT schemaname::text FROM pg_tables WHERE tablename = %s ORDER BY 1 LIMIT 1"
    for (schema,) in transaction.rows(query, table.name):
        return (
            f" that this user sees, but the schema '{clip(schema)}' has one; add "
            f"options=-csearch_path%3D{clip(schema)} to the URL's query, or grant USAGE on it"
        )
    return "; name the database that LangGraph's PostgresSaver uses, after its setup() has run"


class PostgresReader(LangGraphReader, ServerReader):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.mirror = Mirror()
        self._has_task_path = True

    def check(self, transaction: Transaction) -> bool:
        self._has_task_path = check_tables(transaction)
        # Asking all three shows at once if one of them may not be read.
        tests = ", ".join(f"EXISTS (SELECT FROM {table.name})" for table in reversed(TABLES))
        return bool(transaction.rows(f"SELECT {tests}")[0][0])

    def recent(self, transaction: Transaction, limit: int | None) -> list[Listing]:
        return _threads_where(transaction, "true", limit)

    def find(self, transaction: Transaction, name: str, limit: int) -> list[Listing]:
        if any(each == "\0" or "\ud800" <= each <= "\udfff" for each in name):
            return []
        ids = [name, *(name[:at] for at, each in enumerate(name) if each == "~")]
        return _threads_where(transaction, "thread_id = ANY(%s)", limit, ids) or _threads_where(
            transaction, "starts_with(thread_id, %s)", limit, name
        )

    def fetch(self, transaction: Transaction, threads: Sequence[str]) -> bool:
        self.mirror.update(transaction, threads, has_task_path=self._has_task_path)
        return self.mirror.has_news

    def take(self) -> Work:
        yield from self.read(self.mirror, rescan=self.mirror.was_revised)
        self.mirror.has_news = self.mirror.was_revised = False


def _threads_where(
    transaction: Transaction, condition: str, limit: int | None, *values: object
) -> list[Listing]:
    # A checkpoint's id rises with the time at which it was made.
    query = f"""SELECT thread_id FROM checkpoints WHERE checkpoint_ns = '' AND {condition}
        GROUP BY thread_id ORDER BY max(checkpoint_id COLLATE "C") DESC, thread_id LIMIT %s"""
    return [Listing(id) for (id,) in transaction.rows(query, *values, limit)]


class _Scratch:
    """A private SQLite database. What does not fit its cache goes to a file that has no name."""

    def __init__(self) -> None:
        self._connection = sqlite3.connect("", check_same_thread=False, isolation_level=None)
        weakref.finalize(self, self._connection.close)
        self._connection.executescript(_MIRROR_SCHEMA)

    def row(self, query: str, *parameters: object) -> Any:
        return next(self.rows(query, *parameters), None)

    def rows(self, query: str, *parameters: object) -> Iterator[Any]:
        return self._connection.execute(query, parameters)

    def change(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        try:
            self._connection.executemany(statement, rows)
        except sqlite3.Error as error:
            raise SourceError(f"cannot write to the temporary folder: {error}") from None


class _ServerCheckpoint(CheckpointRow):
    @property
    def label(self) -> str:
        return f"checkpoint {self.id}"


class _ServerWrite(WriteRow):
    @property
    def label(self) -> str:
        return f"the write of task {self.task} to '{self.channel}' at checkpoint {self.checkpoint}"


class Mirror(Database):
    """A copy of some of a server's threads, so that reading and forking never wait for it."""

    checkpoint_type = _ServerCheckpoint
    write_type = _ServerWrite

    def __init__(self) -> None:
        self._scratch = _Scratch()
        super().__init__(self._scratch, has_task_path=True)
        # Hold it to read while `update` may be running. That never holds it across a query.
        self.lock = threading.Lock()
        self.has_news = False
        # Rows were deleted, or a blob changed: more than the new rows must be read again.
        self.was_revised = False
        # By table and thread, the `xmin` of each row that has been copied.
        self._known: defaultdict[tuple[str, str], dict[_Key, int]] = defaultdict(dict)

    # Copying

    def update(self, transaction: Transaction, threads: Sequence[str], has_task_path: bool) -> None:
        for start in range(0, len(threads), _THREADS_PER_QUERY):
            some = list(threads[start : start + _THREADS_PER_QUERY])
            tallies = _tallies(transaction, some)
            gone: list[tuple[_Table, str, _Key]] = []
            for table in TABLES:
                # New rows are nearly always from later transactions than all the known ones.
                if behind := self._behind(table, some, tallies):
                    known = (self._known[table.name, thread].values() for thread in behind)
                    after = min(max(each, default=-1) for each in known)
                    self._copy(transaction, table, behind, after, has_task_path)
                if behind := self._behind(table, behind, tallies):
                    there = self._copy(transaction, table, behind, -1, has_task_path)
                    held = ((each, key) for each in behind for key in self._known[table.name, each])
                    gone += [(table, *row) for row in held if row not in there]
            self._delete(gone)

    def _behind(
        self, table: _Table, threads: list[str], tallies: dict[tuple[str, str], tuple[int, int]]
    ) -> list[str]:
        """The threads whose rows in this table differ from the server's."""
        copied = ((thread, self._known[table.name, thread]) for thread in threads)
        return [
            thread
            for thread, rows in copied
            if (len(rows), sum(rows.values())) != tallies.get((table.name, thread), (0, 0))
        ]

    def _copy(
        self,
        transaction: Transaction,
        table: _Table,
        threads: list[str],
        after: int,
        has_task_path: bool,
    ) -> set[tuple[str, _Key]]:
        """Copy the changed rows among those written after a transaction. Returns all of those."""
        key = ", ".join(table.key)
        listed = transaction.rows(
            f"SELECT ctid::text, {table.size}, {_XMIN}, thread_id, {key} FROM {table.name} "
            f"WHERE thread_id = ANY(%s) AND {_XMIN} > %s ORDER BY {_XMIN}, ctid",
            threads,
            after,
        )
        changed = [row for row in listed if self._known[table.name, row[3]].get(row[4:]) != row[2]]
        others = ", ".join(_selected(each, has_task_path) for each in table.others.values())
        query = f"SELECT thread_id, {key}, {others} FROM {table.name} WHERE ctid = ANY(%s::tid[])"
        names = ("thread_id", *table.key, *table.others)
        places = ", ".join("?" * len(names))
        insert = f"INSERT OR REPLACE INTO {table.copy} ({', '.join(names)}) VALUES ({places})"
        for page in _pages(changed):
            rows = transaction.rows(query, [row[0] for row in page])
            by_key = {row[: 1 + len(table.key)]: row for row in rows}
            with self.lock:
                self.has_news = True
                self._scratch.change(insert, [by_key[row[3:]] for row in page])
                for row in page:
                    known = self._known[table.name, row[3]]
                    self.was_revised |= table is _BLOBS and row[4:] in known
                    known[row[4:]] = row[2]
        return {(row[3], row[4:]) for row in listed}

    def _delete(self, gone: list[tuple[_Table, str, _Key]]) -> None:
        with self.lock:
            for table, thread, key in gone:
                self.has_news = self.was_revised = True
                match = " AND ".join(f"{name} = ?" for name in ("thread_id", *table.key))
                self._scratch.change(f"DELETE FROM {table.copy} WHERE {match}", [(thread, *key)])
                del self._known[table.name, thread][key]

    # Putting a checkpoint together

    def checkpoint(self, row: CheckpointRow) -> tuple[Blob, bytes]:
        stored, metadata = super().checkpoint(row)
        fields = as_object(loads(stored.data), "it")
        inline = lenient(fields, "channel_values", dict) or {}
        versions = lenient(fields, "channel_versions", dict)
        if versions is None:
            raise BadRecord("'channel_versions' is missing")
        blobs = dict(self._blobs(row, versions))
        is_old = (lenient(fields, "v", int) or 1) < SENDS_IN_A_CHANNEL
        sends = self._sends(row) if is_old else None
        encodings = {blob.encoding for blob in (*blobs.values(), *(sends or ()))}
        if encodings <= {"json"} and are_numbers(versions):
            return _as_javascript(fields, inline, blobs, sends), metadata
        values = {name: _packed(value) for name, value in inline.items()}
        values |= {name: as_member(name, blob) for name, blob in blobs.items()}
        members = {name: _packed(value) for name, value in fields.items()}
        members["channel_values"] = pack_map(values)
        if sends is not None:
            header = msgpack.Packer().pack_array_header(len(sends))
            members["pending_sends"] = header + b"".join(
                as_member(channels.SENDS, each) for each in sends
            )
        return Blob("msgpack", pack_map(members)), metadata

    def _checkpoint_columns(self, row: CheckpointRow) -> dict[str, Any]:
        blob, metadata = self.checkpoint(row)
        whole = {"type": blob.encoding, "checkpoint": blob.data, "metadata": metadata}
        return super()._checkpoint_columns(row) | whole

    def _blobs(self, row: CheckpointRow, versions: JsonObject) -> Iterator[tuple[str, Blob]]:
        query = """SELECT type, value FROM blobs
            WHERE thread_id = ? AND checkpoint_ns = ? AND channel = ? AND version = ?"""
        known = self._known[_BLOBS.name, row.thread]
        for channel, version in versions.items():
            if (key := (row.namespace, channel, str(version))) in known:
                encoding, data = self._scratch.row(query, row.thread, *key)
                if encoding != "empty":
                    yield channel, Blob(encoding, data or b"")

    def _sends(self, row: CheckpointRow) -> list[Blob]:
        query = """SELECT ifnull(type, ''), value FROM writes
            WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ? AND channel = ?
            ORDER BY task_path, task_id, idx"""
        rows = self._scratch.rows(query, row.thread, row.namespace, row.parent, channels.SENDS)
        return [Blob(*each) for each in rows]


def _tallies(
    transaction: Transaction, threads: list[str]
) -> dict[tuple[str, str], tuple[int, int]]:
    """By table and thread, figures that change whenever a row is added, replaced or deleted."""
    query = " UNION ALL ".join(
        f"SELECT '{table.name}', thread_id, count(*), sum({_XMIN})::bigint FROM {table.name} "
        "WHERE thread_id = ANY(%s) GROUP BY thread_id"
        for table in TABLES
    )
    return {row[:2]: row[2:] for row in transaction.rows(query, *[threads] * len(TABLES))}


def _selected(column: str, has_task_path: bool) -> str:
    if column == "task_path" and not has_task_path:
        return "''::text"
    return f"{column}::text" if column in ("checkpoint", "metadata") else column


def _pages(listed: list[Any]) -> Iterator[list[Any]]:
    """Rows, each with its size second, in runs that are worth one query."""
    start = size = 0
    for end, row in enumerate(listed, 1):
        size += row[1]
        if size >= _BYTES_PER_PAGE or end - start >= _ROWS_PER_PAGE or end == len(listed):
            yield listed[start:end]
            start, size = end, 0


def _packed(value: Json) -> bytes:
    try:
        data: bytes = msgpack.packb(value)
    except (OverflowError, ValueError):
        # JSONB spells a float such as 1e22 out as an integer, too large for any saver to have had.
        if type(value) is int and Decimal(repr(near := float(Decimal(value)))) == value:
            return _packed(near)
        return as_member("", Blob("json", dumps(value).encode()))
    return data


def _as_javascript(
    fields: JsonObject, inline: JsonObject, blobs: dict[str, Blob], sends: list[Blob] | None
) -> Blob:
    """LangGraph.js writes every value as JSON."""
    whole = {**fields, "channel_values": inline | {name: loads(blobs[name].data) for name in blobs}}
    if sends is not None:
        whole["pending_sends"] = [loads(each.data) for each in sends]
    return Blob("json", dumps(whole).encode())
