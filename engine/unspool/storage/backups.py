"""Copies of files as they were before a restore."""

import hashlib
import os
import time
from collections.abc import Collection
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from unspool.storage.folders import data_folder, key_of, make_private_folder, real
from unspool.storage.safe_write import create_file, read_stored, refusing_os_errors, updating_stored
from unspool.values.fields import lenient
from unspool.values.times import now
from unspool.values.types import Json


class Backup(NamedTuple):
    """One saved copy of a file, and the restore that it was made for."""

    source: Path
    path: Path
    time: str
    # The digest of what was written in its place: undoing is safe only while that is still there.
    replaced_by: str


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _folder_for(source_folder: Path) -> Path:
    return data_folder() / "backups" / key_of(source_folder)


def save(source: Path, content: bytes, replaced_by: bytes, **purpose: str) -> Path:
    """Back a file up. `purpose` names the restored `thread`, or the backup that this `undoes`."""
    folder = _folder_for(source.parent)
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    path = folder / f"{stamp}-{os.urandom(3).hex()}-{source.name[-100:]}"
    with refusing_os_errors(folder):
        make_private_folder(folder)
    create_file(path, content)
    entry = {"source": str(source), "file": path.name, "time": now(), **purpose}
    with updating_stored(folder / "backups.json") as stored:
        earlier = lenient(stored, "backups", list) or []
        stored["backups"] = [*earlier, entry | {"replaced_by": digest(replaced_by)}]
    return path


def latest_for(files: Collection[Path], thread: str | None) -> Backup | None:
    """Of the restores of these files, the newest that has not been undone."""
    sources = {real(file) for file in files}
    found: list[Backup] = []
    undone: set[str] = set()
    for folder in {_folder_for(source.parent) for source in sources}:
        entries: list[Json] = lenient(read_stored(folder / "backups.json"), "backups", list) or []
        for entry in reversed(entries):
            keys = ("source", "file", "time", "replaced_by", "thread", "undoes")
            source, file, when, replaced_by, of, undoes = (
                lenient(entry, key, str) or "" for key in keys
            )
            undone.add(undoes)
            is_wanted = Path(source) in sources and (thread is None or of in (thread, ""))
            if file and is_wanted and not undoes:
                found.append(Backup(Path(source), folder / file, when, replaced_by))
    found.sort(key=lambda backup: backup.time, reverse=True)
    waiting = [each for each in found if each.path.name not in undone]
    if not found:
        return None
    # A backup is made first, so its restore or undo may never have taken place.
    newest = (waiting or found)[0].source
    as_now = (newest, digest_of(newest))
    in_effect = (each for each in (*waiting, *found) if (each.source, each.replaced_by) == as_now)
    return next(chain(in_effect, waiting), None)


def digest_of(file: Path) -> str | None:
    try:
        return digest(file.read_bytes())
    except OSError:
        return None
