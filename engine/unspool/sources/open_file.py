"""One file, known by its identity and not only by its name."""

import os
import weakref
from pathlib import Path
from typing import BinaryIO, Self

from unspool.errors import SourceError, describe_os_error

Identity = tuple[int, int]
SQLITE_HEADER = b"SQLite format 3\0"
_SMALLEST_PAGE_BYTES = 512


def identity_of(status: os.stat_result) -> Identity:
    return status.st_dev, status.st_ino


def is_database(path: Path, size: int) -> bool:
    """Whether this is an SQLite file, which must never get a plain descriptor; see `sqlite.py`."""
    if not size or size % _SMALLEST_PAGE_BYTES:
        return False
    from unspool.sources import sqlite

    return sqlite.is_database(path)


class OpenFile:
    """While it is held open, a file stays readable after a rename or a delete.

    An SQLite database is never opened, and reads as the few bytes that say what it is. Nor is an
    empty file, which may be a database in its first transaction, unless `is_log` says otherwise.
    """

    def __init__(self, path: Path, *, is_log: bool = False) -> None:
        self.path = path
        self._is_log = is_log
        self._file: BinaryIO | None = None
        self._stand_in = b""
        self.identity = identity_of(self.status())

    @property
    def held(self) -> bool:
        return self._file is not None

    def status(self) -> os.stat_result:
        try:
            file = self._opened()
            return self.path.stat() if file is None else os.fstat(file.fileno())
        except OSError as error:
            raise SourceError(describe_os_error(error)) from None

    def read(self, offset: int, size: int) -> bytes:
        try:
            if (file := self._opened()) is None:
                return self._stand_in[offset : offset + size]
            file.seek(offset)
            return file.read(size)
        except OSError as error:
            raise SourceError(describe_os_error(error)) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def release(self) -> None:
        """Close it, as folders hold more files than a process may; a read opens it by name."""
        if self._file is not None:
            self._close()
            self._file = None

    def _opened(self) -> BinaryIO | None:
        if self._file is None:
            size = self.path.stat().st_size
            self._stand_in = SQLITE_HEADER if is_database(self.path, size) else b""
            if self._stand_in or not (self._is_log or size):
                return None
            self._file = self.path.open("rb", buffering=0)
            _HELD.add(self)
            self._close = weakref.finalize(self, self._file.close)
        return self._file


_HELD = weakref.WeakSet[OpenFile]()


def release_all(path: Path) -> None:
    """Close every descriptor that a reader has on this file. Windows replaces no open file."""
    identity = identity_of(path.stat())
    for file in list(_HELD):
        if file.identity == identity:
            file.release()
