"""For a built-in format that is kept on a database server, with too many threads to read them all.

Nothing here is particular to PostgreSQL, so a large database file could be read this way too.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from unspool.adapter.forks import Draft, Written
from unspool.adapter.reader import Context, Listing, Reader, Work
from unspool.adapter.threads import ThreadView, timeline_of


class Transaction(Protocol):
    """One committed version of a database. A statement's values are sent apart from its text."""

    def rows(self, statement: str, *values: object) -> list[Any]: ...

    def repeat(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        """Run a statement once for each row of values."""


class ServerReader(Reader, ABC):
    """Lists threads, and reads those that are asked for. No two of its methods run at once.

    Those that take a transaction run on a worker thread, so they must not touch `context`. Any of
    them may raise `SourceError`, and be called again later.
    """

    @abstractmethod
    def check(self, transaction: Transaction) -> bool:
        """Raise unless the database has the format's tables. Returns whether they hold a thread."""

    @abstractmethod
    def recent(self, transaction: Transaction, limit: int | None) -> list[Listing]:
        """Threads, the one that was written to last first."""

    @abstractmethod
    def find(self, transaction: Transaction, name: str, limit: int) -> list[Listing]:
        """The threads that have this id or may hold a branch with it; else those it is a prefix of.

        The cost of finding a whole id must not grow with the number of threads.
        """

    @abstractmethod
    def fetch(self, transaction: Transaction, threads: Sequence[str]) -> bool:
        """Copy what is new in these threads. Returns whether there is anything for `take`."""

    @abstractmethod
    def take(self) -> Work:
        """Make steps of what has been fetched."""


class OnServers(ABC):
    """A format that can be read from a database's URL, and forked to a new thread there."""

    @abstractmethod
    def server_reader(self, context: Context) -> ServerReader: ...

    @abstractmethod
    def write_server_fork(self, draft: Draft, name: str) -> Written:
        """A fork for the database of this name, as a log that can be read back. Writes nothing."""

    @abstractmethod
    def insert_fork(self, transaction: Transaction, written: Written) -> None:
        """Add the fork as a new thread, and change no row. Raising rolls it all back."""


def server_reader_of(thread: ThreadView) -> ServerReader | None:
    """None for a thread that was read from a file."""
    reader = timeline_of(thread).history_so_far.request_source
    return reader if isinstance(reader, ServerReader) else None
