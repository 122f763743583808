"""Small versioned JSON files in the data folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from unspool.errors import BadRecord, SourceError
from unspool.sources.open_file import describe_os_error
from unspool.storage import platform
from unspool.storage.folders import OWNER_ONLY_FILE, make_private_folder
from unspool.storage.safe_write import refusing_os_errors, replace_file
from unspool.values.codec import dumps, loads
from unspool.values.fields import required
from unspool.values.types import JsonObject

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
