"""Which forks were made from which files, so that opening a source finds its forks again."""

from pathlib import Path
from typing import NamedTuple

from unspool.model.origin import Origin
from unspool.storage.folders import data_folder, key_of, real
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


def _list_for(source_folder: Path) -> Path:
    return data_folder() / _LISTS / f"{key_of(source_folder)}.json"


def remember_fork(source: Path, fork: Path, origin: Origin) -> None:
    source = real(source)
    entry = {"source": source.name, "path": str(real(fork)), "origin": origin.to_json()}
    with updating_stored(_list_for(source.parent)) as stored:
        stored["folder"] = str(source.parent)
        stored["forks"] = [*(lenient(stored, "forks", list) or []), entry]


def _forks_from(source_folder: Path) -> list[KnownFork]:
    """The forks of the files in a resolved folder that still exist."""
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


def remember_source(fork: Path, source: Path) -> None:
    with updating_stored(_source_note(fork)) as stored:
        stored |= {"fork": str(real(fork)), "source": str(source)}


def source_of(fork: Path) -> Path | None:
    """The file that a fork was made from here. A path inside the fork itself is never trusted."""
    source = lenient(read_stored(_source_note(fork)), "source", str)
    return Path(source) if source and Path(source).is_file() else None


class ForkFinder:
    """Finds the forks of a file. It reads each folder's list only once."""

    def __init__(self) -> None:
        self._lists: dict[Path, list[KnownFork]] = {}

    def forks_of(self, source: Path, *, whole_folder: bool) -> list[KnownFork]:
        folder = source.parent
        if folder not in self._lists:
            self._lists[folder] = []
            self._lists[folder] = _forks_from(folder)
        # Runtimes prune their folders, so the file that a fork came from may be gone.
        return [
            fork
            for fork in self._lists[folder]
            if fork.source_name == source.name
            or (whole_folder and not (folder / fork.source_name).exists())
        ]
