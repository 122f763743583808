"""One file, known by its identity and not only by its name."""

import os
import weakref
from pathlib import Path
from typing import BinaryIO

from unspool.errors import SourceError

Identity = tuple[int, int]


def identity_of(status: os.stat_result) -> Identity:
    return status.st_dev, status.st_ino


def describe_os_error(error: OSError) -> str:
    cause = error.strerror or str(error)
    return cause[0].lower() + cause[1:]


class OpenFile:
    """While it is held open, a file stays readable after a rename or a delete."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file: BinaryIO | None = None
        self.identity = identity_of(self.status())

    @property
    def held(self) -> bool:
        return self._file is not None

    def status(self) -> os.stat_result:
        return os.fstat(self._opened().fileno())

    def read(self, offset: int, size: int) -> bytes:
        try:
            file = self._opened()
            file.seek(offset)
            return file.read(size)
        except OSError as error:
            raise SourceError(describe_os_error(error)) from None

    def release(self) -> None:
        """Close it, as folders hold more files than a process may; a read opens it by name."""
        if self._file is not None:
            self._close()
            self._file = None

    def _opened(self) -> BinaryIO:
        if self._file is None:
            try:
                self._file = self.path.open("rb", buffering=0)
            except OSError as error:
                raise SourceError(describe_os_error(error)) from None
            self._close = weakref.finalize(self, self._file.close)
        return self._file
