"""Writes that leave the old content or the new, whole, if the process or the disk gives out."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from unspool.errors import BadRecord, Refusal, SourceError, describe_os_error
from unspool.storage import platform
from unspool.storage.folders import OWNER_ONLY_FILE, make_private_folder
from unspool.values.codec import dumps, loads
from unspool.values.fields import required
from unspool.values.types import JsonObject


@contextmanager
def refusing_os_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refusal(f"{path}: cannot be written: {describe_os_error(error)}") from None


@contextmanager
def _staged(path: Path, data: bytes, like: os.stat_result | None) -> Iterator[Path]:
    """`data`, synced to an owner-only file beside `path` under a name that runtimes pass over."""
    import tempfile

    descriptor, name = tempfile.mkstemp(prefix=".unspool-", suffix=".tmp", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            if like is not None:
                platform.copy_access(descriptor, like)
            os.fsync(descriptor)
        yield Path(name)
        platform.sync_folder(path.parent)
    finally:
        Path(name).unlink(missing_ok=True)


def create_file(path: Path, data: bytes) -> None:
    """Write a new owner-only file. Never overwrites."""
    with refusing_os_errors(path), _staged(path, data, None) as staged:
        try:
            _link_or_claim(staged, path)
        except FileExistsError:
            raise Refusal(f"{path}: already exists, and is never overwritten") from None


def _link_or_claim(staged: Path, path: Path) -> None:
    try:
        os.link(staged, path)
    except FileExistsError:
        raise
    except OSError:
        # The file system has no hard links: claim the name first, then fill it.
        path.touch(exist_ok=False)
        staged.replace(path)


def replace_file(path: Path, data: bytes, last_check: Callable[[], None] = lambda: None) -> None:
    """Give `path` new content, keeping its mode. `last_check` may raise to call it off."""
    with refusing_os_errors(path):
        like = path.stat() if path.exists() else None
        with _staged(path, data, like) as staged:
            last_check()
            staged.replace(path)


# Small versioned JSON files in the data folder.


VERSION = 1


def read_stored(path: Path) -> JsonObject:
    """The file's members; none if it is absent. One that cannot be understood is an error."""
    try:
        stored = loads(path.read_bytes())
        version = required(stored, "version", int)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise SourceError(f"{path}: {describe_os_error(error)}") from None
    except BadRecord as error:
        raise SourceError(f"{path}: {error}") from None
    if version > VERSION:
        raise SourceError(f"{path}: version {version} needs a newer unspool")
    return dict(stored)


@contextmanager
def updating_stored(path: Path) -> Iterator[JsonObject]:
    """Change the file's members, one process at a time. A file not understood is left alone."""
    with refusing_os_errors(path):
        make_private_folder(path.parent)
        guard = os.open(path.parent / ".lock", os.O_CREAT | os.O_RDWR, OWNER_ONLY_FILE)
    try:
        platform.lock(guard, wait=True)
        stored = read_stored(path)
        yield stored
        replace_file(path, (dumps({**stored, "version": VERSION}, indent=1) + "\n").encode())
    finally:
        os.close(guard)
