"""The tables of LangGraph's SQLite saver, which are the form in which all rows are read."""

import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from copy import copy as shallow_copy
from pathlib import Path
from typing import Any, NamedTuple, NewType, Protocol, Self

from unspool.adapter.sqlite import SqliteFile
from unspool.errors import SourceError
from unspool.values.preview import clip
from unspool.values.times import from_unix

# Where a row is stored. Other modules may only compare positions, which rise in the order of
# writing, and hand them back. Here it is the rowid.
Position = NewType("Position", int)

_KEY = ("thread_id", "checkpoint_ns", "checkpoint_id")
_COLUMNS = {
    "checkpoints": (*_KEY, "parent_checkpoint_id", "type", "checkpoint", "metadata"),
    "writes": (*_KEY, "task_id", "task_path", "idx", "channel", "type", "value"),
}
_UUID_6 = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-6([0-9a-f]{3})-[0-9a-f-]{17}")
# A UUID counts tenths of a microsecond from the year 1582. This is the count for 1970.
_UUID_TICKS_AT_EPOCH = 0x01B21DD213814000
# Goes from each thread to the next in the index, without passing through their checkpoints.
_THREADS = """WITH RECURSIVE threads(id) AS (
    SELECT min(thread_id) FROM checkpoints UNION ALL
    SELECT (SELECT min(thread_id) FROM checkpoints WHERE thread_id > id)
    FROM threads WHERE id NOT NULL LIMIT ?
)"""
SCHEMA = """
CREATE TABLE checkpoints (
    thread_id TEXT NOT NULL, checkpoint_ns TEXT NOT NULL DEFAULT '', checkpoint_id TEXT NOT NULL,
    parent_checkpoint_id TEXT, type TEXT, checkpoint BLOB, metadata BLOB,
    PRIMARY KEY (thread_id, checkpoint_ns, checkpoint_id)
);
CREATE TABLE writes (
    thread_id TEXT NOT NULL, checkpoint_ns TEXT NOT NULL DEFAULT '', checkpoint_id TEXT NOT NULL,
    task_id TEXT NOT NULL, task_path TEXT NOT NULL DEFAULT '', idx INTEGER NOT NULL,
    channel TEXT NOT NULL, type TEXT, value BLOB,
    PRIMARY KEY (thread_id, checkpoint_ns, checkpoint_id, task_id, idx)
);
"""


class CheckpointRow(NamedTuple):
    """A row of `checkpoints`, without its blobs."""

    position: Position
    thread: str
    namespace: str
    id: str
    parent: str

    @property
    def label(self) -> str:
        """Names the row in an error message."""
        return f"checkpoint {self.id} (row {self.position} of 'checkpoints')"


class WriteRow(NamedTuple):
    """A row of `writes`, without its value: one task's write to one channel."""

    position: Position
    thread: str
    namespace: str
    checkpoint: str
    task: str
    path: str
    channel: str
    # Its number among the task's writes; negative for an interrupt, an answer or an error.
    idx: int
    # Of the value, in bytes.
    size: int

    @property
    def label(self) -> str:
        """Names the row in an error message."""
        return f"row {self.position} of 'writes' (channel '{self.channel}')"


class Blob(NamedTuple):
    """A serialised value."""

    encoding: str
    data: bytes


class Replacement(NamedTuple):
    """New content for one checkpoint of a copy."""

    row: CheckpointRow
    metadata: bytes
    # None keeps the checkpoint itself as it is stored.
    data: bytes | None


class _Queries(Protocol):
    def row(self, query: str, *parameters: object) -> Any: ...

    def rows(self, query: str, *parameters: object) -> Iterator[Any]: ...


class Database:
    """A saver's rows, as one read transaction sees them. Every method may raise `SourceError`."""

    checkpoint_type = CheckpointRow
    write_type = WriteRow

    def __init__(self, file: _Queries, *, has_task_path: bool) -> None:
        self._file = file
        self._task_path = "task_path" if has_task_path else "''"
        # The condition that limits this view to one thread, and its parameters.
        self._scope, self._scope_values = "1", tuple[str, ...]()

    @classmethod
    def of_file(cls, file: SqliteFile) -> Self:
        _check_schema(file)
        return cls(file, has_task_path="task_path" in file.columns("writes"))

    @classmethod
    @contextmanager
    def open(cls, path: Path) -> Iterator[Self]:
        file = SqliteFile(path)
        with file.reading():
            yield cls.of_file(file)

    def of_thread(self, thread: str) -> Self:
        """A view that lists and counts only this thread's rows."""
        view = shallow_copy(self)
        view._scope, view._scope_values = "thread_id = ?", (thread,)
        return view

    def count_threads(self, limit: int) -> int:
        """Stops at `limit`."""
        return int(self._file.row(f"{_THREADS} SELECT count(id) FROM threads", limit)[0])

    def has_thread(self, thread: str) -> bool:
        query = "SELECT 1 FROM checkpoints WHERE thread_id = ?"
        try:
            return self._file.row(query, thread) is not None
        except UnicodeEncodeError:
            return False

    def threads(self) -> dict[Any, Any]:
        """Each thread's id as it is stored, oldest first, with the id of its newest checkpoint."""
        own = "FROM checkpoints WHERE thread_id = id AND checkpoint_ns = ''"
        query = f"""{_THREADS} SELECT id, (SELECT max(checkpoint_id) {own}) FROM threads
            WHERE id NOT NULL ORDER BY (SELECT min(checkpoint_id) {own}), id"""
        return dict(self._file.rows(query, -1))

    def extent(self) -> Any:
        """How many checkpoints there are, and which was stored last."""
        last = "FROM checkpoints ORDER BY rowid DESC LIMIT 1"
        return self._file.row(f"SELECT (SELECT count(*) FROM checkpoints), checkpoint_id {last}")

    def checkpoint_rows(self, after: Position | None = None) -> Iterator[CheckpointRow]:
        """In the order of their positions."""
        return self._checkpoint_rows(">", after)

    def write_rows(self, after: Position | None = None) -> Iterator[WriteRow]:
        """In the order of their positions."""
        return self._write_rows(">", after)

    def still_has(self, row: CheckpointRow | WriteRow) -> bool:
        """Whether a row from an earlier transaction is unchanged, and at the same position."""
        rows = self._checkpoint_rows if isinstance(row, CheckpointRow) else self._write_rows
        return next(rows("=", row.position), None) == row

    def row_counts(self) -> tuple[int, int]:
        """How many checkpoints there are, and how many writes."""
        where = f" WHERE {self._scope}" if self._scope_values else ""
        counts = ", ".join(f"(SELECT count(*) FROM {table}{where})" for table in _COLUMNS)
        checkpoints, writes = self._file.row(f"SELECT {counts}", *self._scope_values * 2)
        return checkpoints, writes

    def checkpoint(self, row: CheckpointRow) -> tuple[Blob, bytes]:
        """A checkpoint and its metadata."""
        columns = f"{_as_text('type')}, {_as_bytes('checkpoint')}, {_as_bytes('metadata')}"
        encoding, data, metadata = self._fetch(columns, "checkpoints", row.position)
        return Blob(encoding, data or b""), metadata or b""

    def metadata(self, row: CheckpointRow) -> bytes:
        return self._fetch(_as_bytes("metadata"), "checkpoints", row.position)[0] or b""

    def value(self, row: WriteRow) -> Blob:
        columns = f"{_as_text('type')}, {_as_bytes('value')}"
        encoding, data = self._fetch(columns, "writes", row.position)
        return Blob(encoding, data or b"")

    def copy(
        self,
        checkpoints: Iterable[CheckpointRow],
        writes: Iterable[WriteRow],
        thread: str,
        replacement: Replacement,
    ) -> bytes:
        """A new SQLite file that holds these rows, in their order here, under the id `thread`."""
        try:
            with closing(sqlite3.connect(":memory:")) as copy:
                copy.executescript(SCHEMA)
                for row in sorted(checkpoints):
                    values = self._checkpoint_columns(row)
                    if row == replacement.row:
                        values["metadata"] = replacement.metadata
                        values["checkpoint"] = replacement.data or values["checkpoint"]
                    _insert(copy, "checkpoints", values | {"thread_id": thread})
                for write in sorted(writes):
                    values = self._all_columns("writes", write.position)
                    _insert(copy, "writes", values | {"thread_id": thread, "task_path": write.path})
                copy.commit()
                return copy.serialize()
        except (sqlite3.Error, UnicodeEncodeError) as error:
            raise SourceError(str(error)) from None

    def _checkpoint_rows(self, operator: str, position: Position | None) -> Iterator[CheckpointRow]:
        columns = map(_as_text, (*_KEY, "parent_checkpoint_id"))
        rows = self._select(columns, "checkpoints", operator, position)
        return map(self.checkpoint_type._make, rows)

    def _write_rows(self, operator: str, position: Position | None) -> Iterator[WriteRow]:
        texts = map(_as_text, (*_KEY, "task_id", self._task_path, "channel"))
        columns = (*texts, "ifnull(CAST(idx AS INTEGER), 0)", "ifnull(length(value), 0)")
        return map(self.write_type._make, self._select(columns, "writes", operator, position))

    def _select(
        self, columns: Iterable[str], table: str, operator: str, position: Position | None
    ) -> Iterator[Any]:
        query = f"SELECT rowid, {', '.join(columns)} FROM {table} WHERE {self._scope}"
        # The plus keeps SQLite from walking other threads' rows, for the sake of their order.
        rowid = "+rowid" if self._scope_values and operator != "=" else "rowid"
        if position is None:
            return self._file.rows(f"{query} ORDER BY {rowid}", *self._scope_values)
        query += f" AND {rowid} {operator} ? ORDER BY {rowid}"
        return self._file.rows(query, *self._scope_values, position)

    def _checkpoint_columns(self, row: CheckpointRow) -> dict[str, Any]:
        return self._all_columns("checkpoints", row.position)

    def _all_columns(self, table: str, position: Position) -> dict[str, Any]:
        names = _COLUMNS[table]
        columns = ", ".join(self._task_path if name == "task_path" else name for name in names)
        return dict(zip(names, self._fetch(columns, table, position), strict=True))

    def _fetch(self, columns: str, table: str, position: Position) -> Any:
        row = self._file.row(f"SELECT {columns} FROM {table} WHERE rowid = ?", position)
        if row is None:
            cause = f"row {position} of '{table}' cannot be found"
            raise SourceError(f"the database is corrupt: {cause}")
        return row


def time_of(checkpoint_id: object) -> str | None:
    """When a checkpoint was made, if its id is a UUID of version 6, as LangGraph's are."""
    if not (found := _UUID_6.fullmatch(str(checkpoint_id))):
        return None
    return from_unix((int("".join(found.groups()), 16) - _UUID_TICKS_AT_EPOCH) / 1e7)


def _check_schema(file: SqliteFile) -> None:
    unrelated, tables = "it is an SQLite database, but not LangGraph's", file.tables()
    for table, wanted in _COLUMNS.items():
        if table not in tables:
            has = f"its tables are {clip(', '.join(tables))}" if tables else "it has no tables"
            raise SourceError(f"{unrelated}: there is no '{table}' table ({has})")
        found = file.columns(table)
        for name in wanted:
            # Older savers, and that of LangGraph.js, have no `task_path`.
            if name not in found and name != "task_path":
                raise SourceError(f"{unrelated}: its table '{table}' has no column '{name}'")


def _insert(connection: sqlite3.Connection, table: str, values: dict[str, Any]) -> None:
    names, places = ", ".join(values), ", ".join(f":{name}" for name in values)
    connection.execute(f"INSERT OR REPLACE INTO {table} ({names}) VALUES ({places})", values)


def _as_text(column: str) -> str:
    return f"ifnull(CAST({column} AS TEXT), '')"


def _as_bytes(column: str) -> str:
    return f"CAST({column} AS BLOB)"
