"""Sources: the places that records come from.

A source has a name, says whether it may have changed, and reads what is new as events. It knows
nothing of formats or threads. Reading never blocks for long: whatever waits, for a pipe or for a
lock, does so on a worker thread. A database server, which is asked for one thread at a time, is in
`postgres`.
"""

import os
import stat
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from unspool.errors import SourceError
from unspool.slices import on_worker_thread
from unspool.sources.appended import AppendedFile, Rotation
from unspool.sources.decoding import decode_whole
from unspool.sources.framing import Batch, is_whole_record
from unspool.sources.open_file import OpenFile
from unspool.sources.pipe import Pipe
from unspool.sources.store import SMALL_FILE_BYTES
from unspool.sources.stream import RecordStream
from unspool.sources.url import (
    DatabaseUrl,
    is_connection_string,
    is_database_url,
    is_url,
    without_secrets,
)
from unspool.sources.writers import has_writer
from unspool.values import limits
from unspool.values.types import JsonObject

if TYPE_CHECKING:
    from xxhash import xxh3_128

    from unspool.sources.sqlite import SqliteFile

STANDARD_INPUT = Path("-")
# What the user can open.
Location: TypeAlias = Path | DatabaseUrl


# Naming a source


def locate(given: str | os.PathLike[str]) -> Location:
    """What the user typed, as a path or as the URL of a database."""
    if isinstance(given, str) and is_database_url(given):
        return DatabaseUrl(given)
    return require_path(given)


def require_path(given: str | os.PathLike[str]) -> Path:
    """What the user typed, as a path. Refuses what `Path` would turn into something else."""
    if given == "":  # As an unset shell variable gives. It must not mean the current folder.
        raise SourceError("the path is empty; . names the current folder")
    if isinstance(given, str) and not os.path.lexists(given):
        if is_database_url(given):
            raise SourceError(f"{DatabaseUrl(given)}: a file is needed here, not a database")
        if is_url(given):
            cause = "unspool does not read URLs, except for postgresql://"
            advice = "save it to a file, or pipe it to `unspool -`"
            raise SourceError(f"{without_secrets(given)}: {cause}; {advice}")
        if is_connection_string(given):
            raise SourceError("give a database as a URL, postgresql://USER@HOST/DATABASE")
    return Path(given)


def shown_path(path: Path | str) -> str:
    return "standard input" if str(path) == "-" else str(path)


def short_name(file: str) -> str:
    """A source's name without its folder; for a database, without its user and parameters."""
    if is_database_url(file):
        return file.partition("?")[0].partition("://")[2].rpartition("@")[2].strip("/") or file
    return shown_path(Path(file).name)


def is_pipe(path: Path) -> bool:
    try:
        mode = os.stat(path).st_mode
    except (OSError, ValueError):
        return path == STANDARD_INPUT
    return path == STANDARD_INPUT or not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))


class Signature(NamedTuple):
    """What the file system says of a file. If this differs, the file has changed."""

    inode: int
    size: int
    modified_ns: int


def signature_of(path: Path) -> Signature | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return Signature(status.st_ino, status.st_size, status.st_mtime_ns)


# What reading gives


class Records(NamedTuple):
    batch: Batch
    # The file that the batch can be read from again, if any.
    home: OpenFile | None
    # The source is small enough so far to be kept in memory.
    small: bool


class Version(NamedTuple):
    """All of a document, as UTF-8; None once it has been deleted."""

    data: bytes | None


class Transaction(NamedTuple):
    """One committed version of a database. It is open until the next event is asked for."""

    database: "SqliteFile"


class Gap(NamedTuple):
    """Records were written that will not be shown."""

    cause: str
    # They belong after that many rotations ago; with 0, before the next record.
    rotations_ago: int = 0


# None or a number is a pause, as in sliced work.
Event: TypeAlias = Records | Version | Transaction | Rotation | Gap | float | None


class Source(ABC):
    # Whether each read sees all of it afresh, so that a failed one is worth trying again.
    is_versioned = False

    def __init__(self, path: Path) -> None:
        self.path = path
        # Its identity: what threads and problems give as their file. It never holds a password.
        self.name = str(path)
        self.size = 0
        self.bytes_read = 0
        # The line of a record that is still being written, or was left torn.
        self.unfinished_line: int | None = None
        # Something that the user should know about the source as it stands.
        self.warning: str | None = None

    @abstractmethod
    def read(self, *, follow: bool) -> Iterator[Event]:
        """Whatever is new since the last read. Raises `SourceError`."""

    def needs_polling(self, *, is_gone: bool) -> bool:
        """Whether it can change unseen by the signature of its path, which may be gone."""
        return False

    def has_writer(self) -> bool:
        return has_writer(self.path)

    def held_files(self) -> list[OpenFile]:
        return []

    def read_again(self) -> None:
        """The last version could not be taken for now, so give it again even if it is unchanged."""
        return

    def close(self) -> None:
        for file in self.held_files():
            file.release()


class FileSource(Source):
    """A file that records are appended to. `appended` continues one that has just started over."""

    def __init__(self, path: Path, appended: AppendedFile | None = None) -> None:
        super().__init__(path)
        self.appended = appended
        # Keep it open between reads, so that it can be drained after a rotation.
        self.hold = False
        self._stream = RecordStream()
        # What was read cannot be gone on from: the file was rotated, or ended in a torn record.
        self._is_broken = False

    def position(self) -> JsonObject | None:
        """How far it has been read, for `go_on_from`; None if it cannot be taken up again."""
        if self._is_broken or not self.appended or (stream := self._stream.position()) is None:
            return None
        return self.appended.position() | {"stream": stream}

    def go_on_from(self, position: JsonObject, hashed: "xxh3_128") -> OpenFile:
        """`hashed` has taken the file's bytes up to there. Returns the file."""
        self.rewind()
        self.appended = AppendedFile(self.path)
        self.appended.go_on_from(position, hashed)
        self._stream.go_on_from(position["stream"])
        self.bytes_read = self.appended.offset
        return self.appended.file

    def rewind(self) -> None:
        self.close()
        self.appended, self._stream, self._is_broken = None, RecordStream(), False
        self.bytes_read, self.unfinished_line = 0, None

    def read(self, *, follow: bool) -> Iterator[Event]:
        appended = self.appended = self.appended or AppendedFile(self.path)
        if not appended.file.held and not self.path.exists():
            return
        while chunk := appended.read():
            if isinstance(chunk, Rotation):
                yield from self._rotate(appended, chunk)
            else:
                self.bytes_read = appended.offset
                yield from self._records(self._stream.push(chunk), appended.file)
        yield from self._records(self._stream.pause(final=not follow), appended.file)
        self.unfinished_line = self._stream.unfinished_line
        for rotations_ago, missed in appended.take_late_writes():
            cause = f"{missed:,} bytes were written to the old file after it was rotated"
            yield Gap(cause, rotations_ago)
        if not (follow and self.hold) and appended.offset <= SMALL_FILE_BYTES:
            appended.file.release()

    def needs_polling(self, *, is_gone: bool) -> bool:
        """A file that has been renamed can still grow."""
        if not (self.appended and self.appended.file.held):
            return False
        return self.appended.has_successor or is_gone

    def held_files(self) -> list[OpenFile]:
        return self.appended.held_files() if self.appended else []

    def _records(self, batches: Iterable[Batch], home: OpenFile | None) -> Iterator[Event]:
        for batch in batches:
            self._is_broken |= batch.torn
            yield Records(batch, home, max(self.size, self.bytes_read) <= SMALL_FILE_BYTES)

    def _rotate(self, appended: AppendedFile, rotation: Rotation) -> Iterator[Event]:
        for batch in self._stream.pause(final=True):
            # Steps may follow a record that is torn here, so it is damage like any other.
            batch.torn = False
            yield from self._records([batch], None)
        self._stream, self.size, self._is_broken = RecordStream(), 0, True
        yield rotation
        if skipped := appended.skipped_file():
            yield Gap(f"{skipped.name} seems to have been written and rotated between two looks")


class PipeSource(Source):
    """`head` is what detection has already taken from the pipe. With `whole`, it is a document."""

    def __init__(self, path: Path, pipe: Pipe, head: bytes, *, whole: bool) -> None:
        super().__init__(path)
        self._pipe = pipe
        self._held = bytearray(head)
        self._whole = whole
        self._stream = RecordStream()

    def read(self, *, follow: bool) -> Iterator[Event]:
        return self._read_whole() if self._whole else self._read_records()

    def needs_polling(self, *, is_gone: bool) -> bool:
        return self.has_writer()

    def has_writer(self) -> bool:
        return not self._pipe.ended

    def _read_records(self) -> Iterator[Event]:
        while chunk := bytes(self._held) or self._pipe.read():
            self._held.clear()
            self.bytes_read += len(chunk)
            for batch in self._stream.push(chunk):
                yield Records(batch, None, self.bytes_read <= SMALL_FILE_BYTES)
        for batch in self._stream.pause(final=self._pipe.ended):
            yield Records(batch, None, small=True)

    def _read_whole(self) -> Iterator[Event]:
        while chunk := self._pipe.read():
            self._held += chunk
            _check_size(len(self._held))
            yield None
        last_line = self._held[self._held.rstrip().rfind(b"\n") + 1 :]
        if len(self._held) > self.bytes_read and (self._pipe.ended or is_whole_record(last_line)):
            self.bytes_read = len(self._held)
            yield Version(decode_whole(bytes(self._held)))


class DocumentSource(Source):
    """A file that is rewritten whole."""

    is_versioned = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._checksum: int | None = None

    def read(self, *, follow: bool) -> Iterator[Event]:
        try:
            file = OpenFile(self.path)
        except SourceError:
            if self.path.exists():
                raise
            yield Version(None)
            return
        with file:
            size = file.status().st_size
            _check_size(size)
            data = file.read(0, size)
        checksum = zlib.crc32(data)
        # A file that is rewritten in place is empty for a moment.
        if checksum != self._checksum and (data or self._checksum is None):
            text, self._checksum = decode_whole(data), checksum
            yield Version(text)
        self.bytes_read = size


class SqliteSource(Source):
    is_versioned = True

    def __init__(self, path: Path) -> None:
        from unspool.sources.sqlite import SqliteFile  # Only a database pays for importing SQLite.

        super().__init__(path)
        self._database = SqliteFile(path)
        self._version: tuple[int, ...] | None = None
        self._inode: int | None = None

    def read(self, *, follow: bool) -> Iterator[Event]:
        database = self._database
        if not self.path.exists():
            self._version = self._inode = None
            return
        advice = f"the latest rows are in {self.path.name}-wal, so copy or move that file with it"
        self.warning = f"its writer has gone, and {advice}" if database.wal_was_left() else None
        if (version := database.version()) != self._version:
            self._version = None
            with ExitStack() as transaction:
                yield from on_worker_thread(lambda: self._begin(transaction, follow))
                database.was_replaced, self._inode = self._inode != version[0], version[0]
                self._version = version
                yield Transaction(database)
            # Without locks, a writer that came and went may have changed pages under the reading.
            if database.read_unlocked and database.signature() != version[:-1]:
                self._version = self._inode = None
        self.bytes_read = self.size

    def _begin(self, transaction: ExitStack, follow: bool) -> None:
        transaction.enter_context(self._database.reading(will_repeat=follow))
        self._database.tables()  # The first query is the one that waits for the lock.

    def needs_polling(self, *, is_gone: bool) -> bool:
        return True

    def has_writer(self) -> bool:
        return has_writer(Path(f"{self.path}-wal"))

    def read_again(self) -> None:
        self._version = None


def _check_size(size: int) -> None:
    if size > limits.RECORD_BYTES:
        limit = limits.in_mebibytes(limits.RECORD_BYTES)
        raise SourceError(f"it is larger than the limit of {limit} for one document")
