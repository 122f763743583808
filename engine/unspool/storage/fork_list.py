"""Which forks were made from which sources, so that opening a source finds its forks again."""

import os
from pathlib import Path
from typing import NamedTuple

from unspool.model.origin import Origin
from unspool.sources.source import Location
from unspool.sources.url import is_database_url
from unspool.storage.folders import data_folder, identity_of, key_of, real, stored_location
from unspool.storage.safe_write import read_stored, updating_stored
from unspool.values.fields import lenient

_LISTS = "fork-lists"


class KnownFork(NamedTuple):
    """A fork's file, and where it was cut."""

    source_name: str
    path: Path
    # Some formats have no place for this in the fork itself.
    origin: Origin | None


def forks_folder() -> Path:
    return data_folder() / "forks"


def _list_for(source_folder: Path | str) -> Path:
    return data_folder() / _LISTS / f"{key_of(source_folder)}.json"


def remember_fork(source: Path | str, fork: Path, origin: Origin) -> None:
    """The files of a folder share a list. A database has one of its own."""
    identity = identity_of(source)
    folder, name = (identity, identity) if is_database_url(source) else os.path.split(identity)
    entry = {"source": name, "path": str(real(fork)), "origin": origin.to_json()}
    with updating_stored(_list_for(folder)) as stored:
        stored["folder"] = folder
        stored["forks"] = [*(lenient(stored, "forks", list) or []), entry]


def forks_from(source_folder: Path | str) -> list[KnownFork]:
    """The forks that still exist of a database, or of the files in a resolved folder."""
    found: list[KnownFork] = []
    if not (data_folder() / _LISTS).is_dir():
        return found
    for entry in lenient(read_stored(_list_for(source_folder)), "forks", list) or []:
        source, path = lenient(entry, "source", str), lenient(entry, "path", str)
        if source and path and Path(path).is_file():
            found.append(KnownFork(source, Path(path), Origin.from_json(entry.get("origin"))))
    return found


def _source_note(fork: Path) -> Path:
    return data_folder() / _LISTS / f"source-of-{key_of(real(fork))}.json"


def remember_source(fork: Path, source: Path | str) -> None:
    with updating_stored(_source_note(fork)) as stored:
        stored |= {"fork": str(real(fork)), "source": str(source)}


def source_of(fork: Path) -> Location | None:
    """What a fork was made from here. A path or URL inside the fork itself is never trusted."""
    source = lenient(read_stored(_source_note(fork)), "source", str)
    return stored_location(source) if source and not os.path.isdir(source) else None


class ForkFinder:
    """Finds the forks of a file. It reads each folder's list only once."""

    def __init__(self) -> None:
        self._lists: dict[Path, list[KnownFork]] = {}

    def forks_of(self, source: Path, *, whole_folder: bool) -> list[KnownFork]:
        folder = source.parent
        if folder not in self._lists:
            self._lists[folder] = []
            self._lists[folder] = forks_from(folder)
        # Runtimes prune their folders, so the file that a fork came from may be gone.
        return [
            fork
            for fork in self._lists[folder]
            if fork.source_name == source.name
            or (whole_folder and not (folder / fork.source_name).exists())
        ]
