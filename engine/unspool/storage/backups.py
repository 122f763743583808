"""Copies of files as they were before a restore."""

import contextlib
import hashlib
import os
import time
from pathlib import Path
from typing import NamedTuple

from unspool.storage.folders import data_folder, key_of, make_private_folder, real
from unspool.storage.safe_write import create_file, refusing_os_errors
from unspool.storage.stored_json import read_stored, updating_stored
from unspool.values.fields import lenient
from unspool.values.times import now
from unspool.values.types import Json


class Backup(NamedTuple):
    source: Path
    path: Path
    time: str
    # The digest of what was written in its place: undoing is safe only while that is still there.
    replaced_by: str


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _folder_for(source_folder: Path) -> Path:
    return data_folder() / "backups" / key_of(source_folder)


def save(source: Path, content: bytes, *, replaced_by: bytes) -> Path:
    folder = _folder_for(source.parent)
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    path = folder / f"{stamp}-{os.urandom(3).hex()}-{source.name[-100:]}"
    with refusing_os_errors(folder):
        make_private_folder(folder)
    create_file(path, content)
    entry = {"source": str(source), "file": path.name, "time": now()}
    with updating_stored(folder / "backups.json") as stored:
        earlier = lenient(stored, "backups", list) or []
        stored["backups"] = [*earlier, entry | {"replaced_by": digest(replaced_by)}]
    return path


def latest_for(path: Path) -> Backup | None:
    """Of this file, or of any file directly inside this folder."""
    path = real(path)
    folder = _folder_for(path if path.is_dir() else path.parent)
    entries: list[Json] = lenient(read_stored(folder / "backups.json"), "backups", list) or []
    found = []
    for entry in reversed(entries):
        keys = ("source", "file", "time", "replaced_by")
        source, file, when, replaced_by = (lenient(entry, key, str) or "" for key in keys)
        if file and path in (Path(source), Path(source).parent):
            found.append(Backup(Path(source), folder / file, when, replaced_by))
    # A backup is made first, so the newest may belong to a restore that never took place.
    with contextlib.suppress(OSError):
        current = digest(found[0].source.read_bytes()) if found else None
        found.sort(key=lambda backup: backup.replaced_by != current)
    return found[0] if found else None
