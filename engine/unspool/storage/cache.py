"""The cache folder: files that only save time, so that any fault in one is a miss and no error."""

import contextlib
import os
import struct
import time
import weakref
from collections.abc import Generator, Iterator
from pathlib import Path
from types import TracebackType
from typing import BinaryIO, Self

from xxhash import xxh3_64

from unspool.errors import UnspoolError
from unspool.storage import platform
from unspool.storage.folders import OWNER_ONLY_FILE, OWNER_ONLY_FOLDER
from unspool.values.limits import MEBIBYTE

SIZE_VARIABLE = "UNSPOOL_CACHE_MB"
_DEFAULT_MEBIBYTES = 2048
# A file is this, its parts, the end of each part, their number, and a checksum of all that.
_MAGIC = b"unspool cache 1\n"
_NUMBER = struct.Struct("<Q")
_ENDING = ".cache"
_SECONDS_UNTIL_ABANDONED = 3600


def cache_folder() -> Path:
    import platformdirs  # Slow to import.

    return platformdirs.user_cache_path("unspool", appauthor=False)


def size_limit() -> int:
    """In bytes. With 0, nothing is read from the cache or written to it."""
    given = os.environ.get(SIZE_VARIABLE, "").strip() or str(_DEFAULT_MEBIBYTES)
    if not (given.isascii() and given.isdecimal() and len(given) < 12):
        raise UnspoolError(
            f"{SIZE_VARIABLE} must be a whole number of megabytes; 0 turns the cache off"
        )
    return int(given) * MEBIBYTE


def cached_files() -> list[tuple[Path, os.stat_result]]:
    """The least recently used first. Those still being written are among them."""
    found = []
    with contextlib.suppress(OSError), os.scandir(cache_folder()) as entries:
        for entry in (each for each in entries if _ENDING in each.name):
            with contextlib.suppress(OSError):
                found.append((Path(entry.path), entry.stat(follow_symlinks=False)))
    return sorted(found, key=lambda each: each[1].st_mtime_ns)


def trim(limit: int) -> None:
    """Drop the least recently used files until the rest fit, and any that a killed process left."""
    files = cached_files()
    total = sum(status.st_size for _, status in files)
    for path, status in files:
        is_abandoned = time.time() - status.st_mtime > _SECONDS_UNTIL_ABANDONED
        if total > limit or not limit or (is_abandoned and path.suffix != _ENDING):
            with contextlib.suppress(OSError):
                path.unlink()
                total -= status.st_size


class CacheWriter:
    """Writes a file under a name of its own, and renames it at `commit`. Raises `OSError`."""

    def __init__(self, folder: Path, key: str, limit: int) -> None:
        folder.mkdir(OWNER_ONLY_FOLDER, parents=True, exist_ok=True)
        self._path, self._limit = folder / f"{key}{_ENDING}", limit
        self._staged = folder / f"{key}{_ENDING}.{os.urandom(4).hex()}"
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
        self._file = open(os.open(self._staged, flags, OWNER_ONLY_FILE), "wb")  # noqa: SIM115
        self._checksum, self._size, self._ends = xxh3_64(), 0, list[int]()
        self._write(_MAGIC)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        with contextlib.suppress(OSError):
            self._file.close()
        self._staged.unlink(missing_ok=True)

    def add(self, data: bytes) -> int:
        """Returns the part's number."""
        self._write(data)
        self._ends.append(self._size)
        return len(self._ends) - 1

    def commit(self) -> None:
        # It is not synced: a file that a power cut has torn fails its checksum.
        self._write(b"".join(map(_NUMBER.pack, (*self._ends, len(self._ends)))))
        self._file.write(self._checksum.digest())
        self._file.close()
        self._staged.replace(self._path)

    def _write(self, data: bytes) -> None:
        self._size += len(data)
        if self._size > self._limit:
            raise OSError("it would not fit in the cache")
        self._checksum.update(data)
        self._file.write(data)


class CacheReader:
    """A file that has been checked whole. It stays readable if another process replaces it."""

    def __init__(self, file: BinaryIO, ends: list[int]) -> None:
        self._file, self._starts = file, [len(_MAGIC), *ends]
        self.close = weakref.finalize(self, file.close)

    def part(self, number: int) -> bytes:
        """-1 is the last. Empty if it can no longer be read."""
        start, end = self._starts[number - (number < 0)], self._starts[number + (number >= 0)]
        try:
            return platform.read_at(self._file.fileno(), end - start, start)
        except (OSError, ValueError):
            return b""


def open_cached(folder: Path, key: str) -> Generator[None, None, CacheReader | None]:
    """None unless the file is there, is the user's alone, and is whole."""
    path = folder / f"{key}{_ENDING}"
    with contextlib.suppress(OSError, struct.error), contextlib.ExitStack() as stack:
        file = stack.enter_context(path.open("rb", buffering=0)) if path.is_file() else None
        if file is None or not platform.is_ours_alone(status := os.fstat(file.fileno())):
            return None
        checksum, size = xxh3_64(), status.st_size - _NUMBER.size
        for chunk in chunks_of(file, size):
            checksum.update(chunk)
            yield None
        if (
            file.read() != checksum.digest()
            or platform.read_at(file.fileno(), len(_MAGIC), 0) != _MAGIC
        ):
            return None
        (count,) = _NUMBER.unpack(
            platform.read_at(file.fileno(), _NUMBER.size, size - _NUMBER.size)
        )
        table = min(count * _NUMBER.size, size)
        ends = platform.read_at(file.fileno(), table, size - _NUMBER.size - table)
        with contextlib.suppress(OSError):
            os.utime(path)
        stack.pop_all()
        return CacheReader(file, [end for (end,) in _NUMBER.iter_unpack(ends)]) if count else None
    return None


def chunks_of(file: BinaryIO, size: int) -> Iterator[bytes]:
    while size > 0 and (chunk := file.read(min(size, MEBIBYTE))):
        size -= len(chunk)
        yield chunk
