"""Writes that leave the old content or the new, whole, if the process or the disk gives out."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from unspool.errors import Refusal
from unspool.sources.open_file import describe_os_error
from unspool.storage import platform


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
