"""Read-only access to a saver's SQLite file, which a running graph may hold open."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from unspool.errors import SourceError
from unspool.sources.sqlite import SqliteFile, tables_of
from unspool.values.preview import clip

COLUMNS = {
    "checkpoints": (
        *("thread_id", "checkpoint_ns", "checkpoint_id"),
        *("parent_checkpoint_id", "type", "checkpoint", "metadata"),
    ),
    "writes": (
        *("thread_id", "checkpoint_ns", "checkpoint_id"),
        *("task_id", "task_path", "idx", "channel", "type", "value"),
    ),
}
LOWEST_ROWID = -(2**63)


class CheckpointRow(NamedTuple):
    rowid: int
    thread: str
    namespace: str
    id: str
    parent: str


class WriteRow(NamedTuple):
    rowid: int
    thread: str
    namespace: str
    checkpoint: str
    task: str
    path: str
    channel: str
    position: int
    size: int


class Blob(NamedTuple):
    encoding: str
    data: bytes


class Unrelated(SourceError):
    """A sound database that is not a saver's."""

    def __init__(self, cause: str, tables: list[str]) -> None:
        super().__init__(f"it is an SQLite database, but not LangGraph's: {cause}")
        self.tables = tables


class Database(SqliteFile):
    _task_path = "''"

    @contextmanager
    def reading(self) -> Iterator[None]:
        with super().reading():
            self._check_schema()
            yield

    def checkpoint_rows(self, first_rowid: int = LOWEST_ROWID) -> Iterator[CheckpointRow]:
        names = ", ".join(map(_as_text, COLUMNS["checkpoints"][:4]))
        query = f"SELECT rowid, {names} FROM checkpoints WHERE rowid >= ? ORDER BY rowid"
        return map(CheckpointRow._make, self.rows(query, first_rowid))

    def write_rows(self, first_rowid: int = LOWEST_ROWID) -> Iterator[WriteRow]:
        names = ", ".join(map(_as_text, (*COLUMNS["writes"][:4], self._task_path, "channel")))
        numbers = "ifnull(CAST(idx AS INTEGER), 0), ifnull(length(value), 0)"
        query = f"SELECT rowid, {names}, {numbers} FROM writes WHERE rowid >= ? ORDER BY rowid"
        return map(WriteRow._make, self.rows(query, first_rowid))

    def count(self, table: str) -> int:
        count: int = next(self.rows(f"SELECT count(*) FROM {table}"))[0]
        return count

    def checkpoint(self, rowid: int) -> tuple[Blob, bytes]:
        """A checkpoint and its metadata."""
        names = f"{_as_text('type')}, {_as_bytes('checkpoint')}, {_as_bytes('metadata')}"
        encoding, data, metadata = self._row(names, "checkpoints", rowid)
        return Blob(encoding, data or b""), metadata or b""

    def metadata(self, rowid: int) -> bytes:
        return self._row(_as_bytes("metadata"), "checkpoints", rowid)[0] or b""

    def written(self, rowid: int) -> Blob:
        encoding, data = self._row(f"{_as_text('type')}, {_as_bytes('value')}", "writes", rowid)
        return Blob(encoding, data or b"")

    def whole_row(self, table: str, rowid: int) -> dict[str, Any]:
        columns = COLUMNS[table]
        names = (self._task_path if name == "task_path" else name for name in columns)
        return dict(zip(columns, self._row(", ".join(names), table, rowid), strict=True))

    def _check_schema(self) -> None:
        tables = self.tables()
        has = f"its tables are {clip(', '.join(tables))}" if tables else "it has no tables"
        for table, wanted in COLUMNS.items():
            if table not in tables:
                raise Unrelated(f"there is no '{table}' table ({has})", tables)
            found = self.columns(table)
            for name in wanted:
                if name == "task_path":
                    self._task_path = name if name in found else "''"
                elif name not in found:
                    raise Unrelated(f"its table '{table}' has no column '{name}'", tables)

    def _row(self, names: str, table: str, rowid: int) -> Any:
        row = self.row(f"SELECT {names} FROM {table} WHERE rowid = ?", rowid)
        if row is None:
            raise SourceError(f"the database is corrupt: row {rowid} of '{table}' cannot be found")
        return row


def may_hold_checkpoints(path: Path) -> bool:
    """For a database found in a folder: whether it is worth a reader, or an error message."""
    database = Database(path, timeout=0)
    try:
        with database.reading():
            return True
    except Unrelated as error:
        # A saver makes its tables in the log, so the file itself will not look any different.
        return database.has_wal and error.tables in ([], ["checkpoints"])
    except SourceError:
        return "checkpoint_ns" in tables_of(path).get("checkpoints", ())


def _as_text(column: str) -> str:
    return f"ifnull(CAST({column} AS TEXT), '')"


def _as_bytes(column: str) -> str:
    return f"CAST({column} AS BLOB)"
