"""Read-only access to an SQLite file that another program, or this one, may be writing.

Two things would harm the writer, so neither is done. Closing a plain descriptor drops every POSIX
lock that the process has on the file, so only SQLite itself ever opens a database. And a writer
folds its `-wal` file into the database only if no other connection is open when it closes, so a
connection lasts for one read.
"""

import os
import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from unspool.errors import DatabaseLocked, SourceError, describe_os_error
from unspool.sources import writers
from unspool.sources.decoding import decode_whole
from unspool.values.preview import clip

_FIRST_TIMEOUT_SECONDS = 1.0
# Later polls run between key presses, and there is always a next one.
_POLL_TIMEOUT_SECONDS = 0.01
_JOURNAL_FLAGS = slice(18, 20)
_FIRST_RECHECK_SECONDS = 0.25

Signature = tuple[int, ...]


def uri_of(path: Path, options: str = "") -> str:
    """A read-only URI. SQLite allows no host in it, so a UNC path's server goes into the path."""
    uri = path.as_uri()
    if not uri.startswith("file:///"):
        uri = "file:////" + uri.removeprefix("file://")
    return f"{uri}?mode=ro{options}"


def _error_of_probe(path: Path, options: str) -> str | None:
    """The name of the error that reading the file's header gives, with no lock taken."""
    try:
        with closing(
            sqlite3.connect(uri_of(Path(os.path.realpath(path)), options), uri=True)
        ) as connection:
            connection.execute("PRAGMA schema_version")
    except sqlite3.Error as error:
        return getattr(error, "sqlite_errorname", None) or "SQLITE_ERROR"
    return None


def is_database(path: Path) -> bool:
    """Whether SQLite takes a file that is not empty for a database, sound or not."""
    return _error_of_probe(path, "&immutable=1") in (None, "SQLITE_CORRUPT")


def tables_of(path: Path) -> dict[str, set[str]]:
    """The columns of each table. For a locked or corrupt file: the words of its definition."""
    database = SqliteFile(path, timeout=0)
    with suppress(SourceError), database.reading():
        return {table: database.columns(table) for table in database.tables()}
    uri = uri_of(database.path, "&immutable=1")
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as connection:
        connection.text_factory = lambda text: text.decode(errors="replace")
        connection.execute("PRAGMA writable_schema = ON")  # Also reads a damaged schema.
        listed = connection.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'")
        return {str(name): set(re.findall(r"\w+", str(sql))) for name, sql in listed}
    return {}


def why_unrecognised(path: Path) -> str:
    """What to tell the user about a database that no format has claimed."""
    database = SqliteFile(path, timeout=0)
    try:
        with database.reading():
            tables = database.tables()
    except SourceError as error:
        return str(error)
    has = f"its tables are {clip(', '.join(tables))}" if tables else "it has no tables"
    return (
        f"it is an SQLite database, but in no format that unspool knows ({has}); it reads those of "
        "LangGraph, Google ADK and the OpenAI Agents SDK. For another program's, export its rows "
        "as JSON Lines and open that file, or see docs/writing-a-format.md"
    )


class SqliteFile:
    """A database file, opened read-only.

    Queries run only inside `reading()`, which sees one committed version of the file. Failures are
    raised as `SourceError`, or as `DatabaseLocked` where trying again may help.
    """

    def __init__(self, path: Path, timeout: float = _FIRST_TIMEOUT_SECONDS) -> None:
        self.path = Path(os.path.realpath(path))
        self._wal = Path(f"{self.path}-wal")
        self._timeout = timeout
        self._connection: sqlite3.Connection | None = None
        self._had_writer = False
        # Whether the last read took no lock. If so, it is valid only while `signature` is the same.
        self.read_unlocked = False
        # Set by the caller if the path may name another file than at the last read.
        self.was_replaced = False

    @property
    def has_wal(self) -> bool:
        return os.path.lexists(self._wal)

    def signature(self) -> Signature:
        """The inode, then the time and size of the database and of its `-wal` file."""
        with self._as_source_errors():
            status = self.path.stat()
        try:
            wal = self._wal.stat()
        except OSError:
            return status.st_ino, status.st_mtime_ns, status.st_size, 0, 0
        return status.st_ino, status.st_mtime_ns, status.st_size, wal.st_mtime_ns, wal.st_size

    def version(self) -> Signature:
        """A value that changes whenever the file should be read again: `signature` and an age.

        A commit becomes visible some time after its last write, and two writes can share a file
        time. So the version also changes at doubling intervals after each write.
        """
        signature = self.signature()
        age = abs(time.time() - max(signature[1], signature[3]) / 1e9)
        return *signature, int(age / _FIRST_RECHECK_SECONDS).bit_length()

    def wal_was_left(self) -> bool:
        """Whether a writer that an earlier call saw has gone, and left rows in its `-wal` file."""
        has_writer = writers.has_writer(self._wal)
        self._had_writer |= has_writer
        return self._had_writer and not has_writer and self.signature()[4] > 0

    @contextmanager
    def reading(self, *, will_repeat: bool = True) -> Iterator[None]:
        """With `will_repeat`, later reads hardly wait for a lock."""
        try:
            with self._as_source_errors(), closing(self._connect()) as self._connection:
                self._connection.execute("BEGIN")
                yield
        finally:
            self._connection = None
            if will_repeat:
                self._timeout = min(self._timeout, _POLL_TIMEOUT_SECONDS)

    def tables(self) -> list[str]:
        listed = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0"
        return sorted(name for (name,) in self.rows(listed))

    def columns(self, table: str) -> set[str]:
        return {name for (name,) in self.rows("SELECT name FROM pragma_table_info(?)", table)}

    def row(self, query: str, *parameters: object) -> Any:
        """The first row of a query, or None."""
        assert self._connection is not None
        try:
            return self._connection.execute(query, parameters).fetchone()
        except sqlite3.Error as error:
            raise _source_error(error) from None

    def rows(self, query: str, *parameters: object) -> Iterator[Any]:
        assert self._connection is not None
        with self._as_source_errors():
            # Not `yield from`, which would close the cursor after its connection.
            for row in self._connection.execute(query, parameters):  # noqa: UP028
                yield row

    def _connect(self) -> sqlite3.Connection:
        # SQLite opens a database in WAL mode only with locks. With no -wal file it has no writer,
        # and an ordinary connection would leave -wal and -shm files beside it.
        probed = None if self.has_wal else _error_of_probe(self.path, "&nolock=1")
        self.read_unlocked = probed == "SQLITE_CANTOPEN"
        uri, image = uri_of(self.path, "&immutable=1" if self.read_unlocked else ""), None
        if probed == "SQLITE_NOTADB":
            uri, image = ":memory:", bytearray(decode_whole(self.path.read_bytes()))
            image[_JOURNAL_FLAGS] = b"\1\1"  # A compressed copy; SQLite has no WAL mode in memory.
        connection = sqlite3.connect(
            uri, timeout=self._timeout, isolation_level=None, check_same_thread=False, uri=True
        )
        if image is not None:
            connection.deserialize(image)
        connection.text_factory = lambda text: text.decode(errors="backslashreplace")
        return connection

    @contextmanager
    def _as_source_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise _source_error(error) from None
        except UnicodeDecodeError:
            raise SourceError("the database is corrupt (its schema is not text)") from None
        except OSError as error:
            raise SourceError(describe_os_error(error)) from None


def _source_error(error: sqlite3.Error) -> SourceError:
    name = getattr(error, "sqlite_errorname", None) or ""
    if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
        return DatabaseLocked("the database is locked by another program")
    if name.startswith("SQLITE_NOTADB"):
        return SourceError("it is not an SQLite database, or its header is corrupt")
    if name.startswith("SQLITE_CORRUPT"):
        return SourceError(f"the database is corrupt ({error})")
    if name.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY")):
        return SourceError(
            f"the database cannot be opened for reading ({error}); "
            "try a copy of it, with its -wal or -journal file, in a folder that you can write to"
        )
    return SourceError(f"the database cannot be read ({error})")
