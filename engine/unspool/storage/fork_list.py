"""Which forks were made from which files, so that opening a source finds its forks again."""

from pathlib import Path
from typing import NamedTuple

from unspool.model.origin import Origin
from unspool.storage.folders import data_folder, key_of, real
from unspool.storage.stored_json import read_stored, updating_stored
from unspool.values.fields import lenient

_LISTS = "fork-lists"


class KnownFork(NamedTuple):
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
        stored["forks"] = [*(lenient(stored, "forks", list) or ()), entry]


def forks_from(source_folder: Path) -> list[KnownFork]:
    """The forks of the files in a resolved folder that still exist."""
    found: list[KnownFork] = []
    if not (data_folder() / _LISTS).is_dir():
        return found
    for entry in lenient(read_stored(_list_for(source_folder)), "forks", list) or ():
        source, path = lenient(entry, "source", str), lenient(entry, "path", str)
        if source and path and Path(path).is_file():
            found.append(KnownFork(source, Path(path), Origin.from_json(entry.get("origin"))))
    return found
