"""A PostgreSQL database. All that talks to its server runs on a worker thread.

A job is a function of one transaction, which sees one committed version of the database and is
read-only unless it was started as a write. psycopg is imported by the first job.
"""

import logging
import os
import re
import socket
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from unspool.errors import SourceError
from unspool.sources.url import MALFORMED, DatabaseUrl

if TYPE_CHECKING:
    from psycopg import Connection

T = TypeVar("T")
# The server cancels a statement after this long.
STATEMENT_SECONDS = 60
# A server that says nothing for this long is taken to be gone.
SILENCE_SECONDS = 65.0
_CONNECT_SECONDS = 10
_SECONDS_PER_WAIT = 0.1
# What psycopg and libpq put before the cause of a failed connection.
_PREAMBLE = re.compile(r"connection (?:failed|is bad): |FATAL: +")
_NO_PRIVILEGE, _CANCELLED = "42501", "57014"


class CannotConnect(SourceError):
    """Trying again will not help: the password is wrong, the URL is bad or psycopg is missing."""


class CommitUnknown(SourceError):
    """The connection failed while a write was being committed, which it may have been."""


class Transaction:
    """Implements `adapter.servers.Transaction`."""

    def __init__(self, connection: "Connection[Any]") -> None:
        self._connection = connection
        # When the statement that is still unanswered was sent.
        self.asked_at: float | None = None

    def rows(self, statement: str, *values: object) -> list[Any]:
        self.asked_at = time.monotonic()
        cursor = self._connection.execute(statement, values or None, binary=True)
        self.asked_at = None
        return cursor.fetchall() if cursor.description else []

    def repeat(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        def timed(row: Sequence[object]) -> Sequence[object]:
            self.asked_at = time.monotonic()
            return row

        # psycopg also logs a failure here, which Python prints if the logger has no handler.
        logger, quiet = logging.getLogger("psycopg"), logging.NullHandler()
        logger.addHandler(quiet)
        try:
            self._connection.cursor().executemany(statement, map(timed, rows))
        finally:
            logger.removeHandler(quiet)
        self.asked_at = None


class Job(Generic[T]):
    """A call on a thread of its own. The program never waits for that thread to end."""

    def __init__(self, call: Callable[[], T], wake: Callable[[], None] | None) -> None:
        self.started_at = time.monotonic()
        self.done = threading.Event()
        self._error: Exception | None = None
        threading.Thread(target=self._run, args=(call, wake), daemon=True).start()

    def result(self) -> T:
        if self._error is not None:
            raise self._error
        return self._result

    def _run(self, call: Callable[[], T], wake: Callable[[], None] | None) -> None:
        try:
            self._result = call()
        except Exception as error:
            self._error = error
        self.done.set()
        if wake is not None:
            wake()


class Postgres:
    """One connection, made when a job needs it and made again when it is lost. One job at a time.

    Jobs fail with `SourceError`. The driver's own errors never leave this class, because some of
    them quote the URL.
    """

    def __init__(self, url: DatabaseUrl) -> None:
        self._url = url
        self._connection: Connection[Any] | None = None
        self._transaction: Transaction | None = None
        self._disconnect: Callable[[], object] = lambda: None
        # Why the running job was ended from outside, if it was.
        self._abandoned: str | None = None
        self._is_running = False
        self._lock = threading.Lock()

    def start(self, job: Callable[[Transaction], T], wake: Callable[[], None] | None) -> Job[T]:
        """Start a job that only reads. `wake` is called from the worker thread when it is done."""
        return self._start(job, wake, writes=False)

    def write(self, job: Callable[[Transaction], T]) -> T:
        """Run a job that may write, and wait for it. It is never tried twice."""
        started = self._start(job, None, writes=True)
        while not started.done.wait(_SECONDS_PER_WAIT):
            self.abandon_if_silent()
        return started.result()

    def abandon_if_silent(self) -> None:
        """Call this while waiting for a job. No timeout of the server's helps once it has hung."""
        asked_at = transaction.asked_at if (transaction := self._transaction) else None
        if asked_at is not None and time.monotonic() - asked_at > SILENCE_SECONDS:
            self.close(f"the server has not answered for {SILENCE_SECONDS:g} seconds")

    def close(self, cause: str = "the connection was closed") -> None:
        """Never waits. A job that is running fails with this cause, and is rolled back."""
        with self._lock:
            if not self._is_running:
                self._drop_connection()
                return
            self._abandoned = cause
            if self._connection is not None:
                import psycopg

                # Only the worker may touch the connection, so wake it through the socket.
                with (
                    suppress(OSError, psycopg.Error),
                    socket.socket(fileno=socket.dup(self._connection.fileno())) as copy,
                ):
                    copy.shutdown(socket.SHUT_RDWR)

    def _start(
        self, job: Callable[[Transaction], T], wake: Callable[[], None] | None, *, writes: bool
    ) -> Job[T]:
        self._abandoned, self._is_running = None, True
        return Job(lambda: self._run(job, writes), wake)

    def _run(self, job: Callable[[Transaction], T], writes: bool) -> T:
        try:
            if self._connection is not None and not writes:
                # The server may have closed a connection that was idle, and still take a new one.
                with suppress(_ConnectionLost):
                    return self._in_transaction(job, writes)
            return self._in_transaction(job, writes)
        finally:
            with self._lock:
                self._is_running, self._transaction = False, None
                if self._abandoned:
                    self._drop_connection()

    def _in_transaction(self, job: Callable[[Transaction], T], writes: bool) -> T:
        if self._connection is None:
            self._connection = _connect(self._url)
            self._disconnect = weakref.finalize(self, self._connection.close)
        if self._abandoned:
            raise SourceError(self._abandoned)
        import psycopg

        connection = self._connection
        self._transaction = transaction = Transaction(connection)
        mode = "READ WRITE" if writes else "ISOLATION LEVEL REPEATABLE READ READ ONLY"
        is_committing = False
        try:
            transaction.asked_at = time.monotonic()
            # Nothing is set for the session, which a pooler may hand on to the user's own program.
            connection.execute(
                f"BEGIN {mode}; SET LOCAL statement_timeout = '{STATEMENT_SECONDS}s'"
            )
            result = job(transaction)
            is_committing = writes
            transaction.rows("COMMIT")
            return result
        except Exception as error:
            is_lost = connection.broken
            with self._lock:
                self._drop_connection()  # Which also rolls the transaction back.
                self._transaction = None
            if not isinstance(error, psycopg.Error):
                raise
            cause = _first_line(error)
            failure = _refusal(error.sqlstate, cause, writes=writes)
            if self._abandoned:
                failure = SourceError(self._abandoned)
            elif is_lost:
                failure = _ConnectionLost(f"the connection was lost ({cause})")
        raise CommitUnknown(str(failure)) if is_committing and is_lost else failure

    def _drop_connection(self) -> None:
        self._disconnect()
        self._connection = None


class _ConnectionLost(SourceError):
    pass


def _connect(url: DatabaseUrl) -> "Connection[Any]":
    try:
        import psycopg
        from psycopg.conninfo import conninfo_to_dict
    except ImportError:
        raise CannotConnect(
            "PostgreSQL needs the psycopg package: pip install 'unspool[postgres]'"
        ) from None
    settings: dict[str, Any] | None = None
    with suppress(psycopg.Error, UnicodeError):
        settings = conninfo_to_dict(url.conninfo)
    if settings is None:
        raise CannotConnect(MALFORMED)
    if "PGCONNECT_TIMEOUT" not in os.environ:
        settings.setdefault("connect_timeout", _CONNECT_SECONDS)
    settings |= {"fallback_application_name": "unspool", "client_encoding": "UTF8"}
    try:
        return psycopg.connect(autocommit=True, prepare_threshold=None, **settings)
    except (psycopg.Error, UnicodeError) as error:
        cause = _PREAMBLE.sub("", _first_line(error))
    # Raised out here, so that the driver's error, which holds the settings, is not attached.
    if re.search("password (authentication|supplied)", cause):
        raise CannotConnect(f"{cause}; give the right one in the URL, PGPASSWORD or ~/.pgpass")
    raise SourceError(f"{cause}; check the URL, and that the server is running")


def _first_line(error: Exception) -> str:
    return " ".join(str(error).partition("\n")[0].split())


def _refusal(code: str | None, cause: str, *, writes: bool) -> SourceError:
    if code == _NO_PRIVILEGE:
        needed = "SELECT and INSERT" if writes else "SELECT"
        return SourceError(f"{cause}; connect as a user who has been granted {needed} on it")
    if code == _CANCELLED:
        return SourceError(f"{cause}; a query may take {STATEMENT_SECONDS} seconds")
    return SourceError(f"the server refused: {cause}")
