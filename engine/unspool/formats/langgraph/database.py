"""Read-only access to a saver's SQLite file, which a running graph may hold open."""

import os
import sqlite3
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from unspool.errors import SourceError
from unspool.sources.decoding import decode_whole
from unspool.sources.open_file import describe_os_error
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
_FIRST_PATIENCE_SECONDS = 1.0
# Later polls run between key presses, and there is always a next one.
_POLL_PATIENCE_MILLISECONDS = 10
_JOURNAL_FLAGS = slice(18, 20)
_GZIP_MAGIC = b"\x1f\x8b"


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


class Database:
    """All reading happens inside `reading()`, which sees one committed version of the file."""

    def __init__(self, path: Path, patience: float = _FIRST_PATIENCE_SECONDS) -> None:
        self.path = Path(os.path.realpath(path))
        self._patience = patience
        self._connection: sqlite3.Connection | None = None
        self.is_unlocked = False
        self._inode = 0
        self._connections_made = 0
        self._task_path = "''"

    def version(self) -> tuple[int, ...]:
        """Differs after every commit. Its first item differs when the file has been replaced."""
        with self._explained():
            status = self.path.stat()
            if status.st_ino != self._inode:
                self.close()
                self._inode = status.st_ino
            if self._connection is None or self.is_unlocked:
                if self._is_at_rest():
                    return status.st_ino, status.st_size, status.st_mtime_ns
                if self.is_unlocked:
                    return status.st_ino, -1
            connection = self._connection or self._connect(unlocked=False)
            (commits,) = connection.execute("PRAGMA data_version").fetchone()
            return status.st_ino, self._connections_made, commits

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._explained():
            connection = self._connection or self._connect(unlocked=self._is_at_rest())
            try:
                connection.execute("BEGIN")
                self._check_schema()
                yield
            finally:
                if self.is_unlocked:
                    self.close()
                elif self._connection is connection:
                    connection.rollback()

    def checkpoint_rows(self, first_rowid: int = LOWEST_ROWID) -> Iterator[CheckpointRow]:
        names = ", ".join(map(_as_text, COLUMNS["checkpoints"][:4]))
        query = f"SELECT rowid, {names} FROM checkpoints WHERE rowid >= ? ORDER BY rowid"
        return map(CheckpointRow._make, self._rows(query, first_rowid))

    def write_rows(self, first_rowid: int = LOWEST_ROWID) -> Iterator[WriteRow]:
        names = ", ".join(map(_as_text, (*COLUMNS["writes"][:4], self._task_path, "channel")))
        numbers = "ifnull(CAST(idx AS INTEGER), 0), ifnull(length(value), 0)"
        query = f"SELECT rowid, {names}, {numbers} FROM writes WHERE rowid >= ? ORDER BY rowid"
        return map(WriteRow._make, self._rows(query, first_rowid))

    def count(self, table: str) -> int:
        count: int = next(self._rows(f"SELECT count(*) FROM {table}"))[0]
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

    def be_impatient(self) -> None:
        self._patience = _POLL_PATIENCE_MILLISECONDS / 1000
        if self._connection is not None:
            self._connection.execute(f"PRAGMA busy_timeout = {_POLL_PATIENCE_MILLISECONDS}")

    def close(self) -> None:
        if self._connection is not None:
            self._release()
        self._connection, self.is_unlocked = None, False

    def _is_at_rest(self) -> bool:
        """Whether nothing can be writing: the file is gzipped, or in WAL mode with no log."""
        if os.path.lexists(f"{self.path}-wal"):
            return False
        header = self._header()
        return header[_JOURNAL_FLAGS] == b"\2\2" or header.startswith(_GZIP_MAGIC)

    def _header(self) -> bytes:
        with self.path.open("rb") as file:
            return file.read(_JOURNAL_FLAGS.stop)

    def _connect(self, *, unlocked: bool) -> sqlite3.Connection:
        # An ordinary connection to a file at rest would leave -wal and -shm files beside it.
        # An unlocked one does not, but cannot tell when a writer arrives: `version` does.
        uri = f"{self.path.as_uri()}?mode=ro{'&immutable=1' if unlocked else ''}"
        image = None
        if unlocked and self._header().startswith(_GZIP_MAGIC):
            uri, image = ":memory:", bytearray(decode_whole(self.path.read_bytes()))
            image[_JOURNAL_FLAGS] = b"\1\1"  # SQLite has no WAL mode in memory.
        connection = sqlite3.connect(
            uri, timeout=self._patience, isolation_level=None, check_same_thread=False, uri=True
        )
        if image is not None:
            connection.deserialize(image)
        connection.text_factory = lambda text: text.decode(errors="backslashreplace")
        self._release = weakref.finalize(self, connection.close)
        self._connection, self.is_unlocked = connection, unlocked
        self._connections_made += 1
        return connection

    def _check_schema(self) -> None:
        listed = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0"
        tables = sorted(name for (name,) in self._rows(listed))
        has = f"its tables are {clip(', '.join(tables))}" if tables else "it has no tables"
        for table, wanted in COLUMNS.items():
            if table not in tables:
                raise Unrelated(f"there is no '{table}' table ({has})", tables)
            found = {row[1] for row in self._rows(f"PRAGMA table_info({table})")}
            for name in wanted:
                if name == "task_path":
                    self._task_path = name if name in found else "''"
                elif name not in found:
                    raise Unrelated(f"its table '{table}' has no column '{name}'", tables)

    def _row(self, names: str, table: str, rowid: int) -> Any:
        assert self._connection is not None
        query = f"SELECT {names} FROM {table} WHERE rowid = ?"
        try:
            row = self._connection.execute(query, (rowid,)).fetchone()
        except sqlite3.Error as error:
            raise SourceError(_cause(error)) from None
        if row is None:
            raise SourceError(f"the database is corrupt: row {rowid} of '{table}' cannot be found")
        return row

    def _rows(self, query: str, *parameters: object) -> Iterator[Any]:
        assert self._connection is not None
        with self._explained():
            # Not `yield from`, which would close the cursor after its connection.
            for row in self._connection.execute(query, parameters):  # noqa: UP028
                yield row

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise SourceError(_cause(error)) from None
        except UnicodeDecodeError:
            raise SourceError("the database is corrupt (its schema is not text)") from None
        except OSError as error:
            raise SourceError(describe_os_error(error)) from None


def may_hold_checkpoints(path: Path, head: bytes) -> bool:
    """For a database found in a folder: whether it is worth a reader, or an error message."""
    database = Database(path, patience=0)
    try:
        with database.reading():
            return True
    except Unrelated as error:
        # A saver makes its tables in the log, so the file itself will not look any different.
        return os.path.lexists(f"{database.path}-wal") and error.tables in ([], ["checkpoints"])
    except SourceError:
        return b"checkpoint_ns" in head
    finally:
        database.close()


def _cause(error: sqlite3.Error) -> str:
    name = getattr(error, "sqlite_errorname", None) or ""
    if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
        return "the database is locked by another program"
    if name.startswith("SQLITE_NOTADB"):
        return "it is not an SQLite database, or its header is corrupt"
    if name.startswith("SQLITE_CORRUPT"):
        return f"the database is corrupt ({error})"
    if name.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY")):
        return (
            f"the database cannot be opened for reading ({error}); "
            "try a copy of it, with its -wal or -journal file, in a folder that you can write to"
        )
    return f"the database cannot be read ({error})"


def _as_text(column: str) -> str:
    return f"ifnull(CAST({column} AS TEXT), '')"


def _as_bytes(column: str) -> str:
    return f"CAST({column} AS BLOB)"
