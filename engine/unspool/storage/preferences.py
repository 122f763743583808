"""The theme and the recently opened paths. Losing them is harmless, so nothing here raises."""

import contextlib
from pathlib import Path

from unspool.errors import UnspoolError
from unspool.sources.source import Location
from unspool.storage.folders import data_folder, identity_of, stored_location
from unspool.storage.safe_write import read_stored, updating_stored
from unspool.values.fields import lenient
from unspool.values.types import JsonObject

_RECENT_KEPT = 12


def _file() -> Path:
    return data_folder() / "preferences.json"


def _read() -> JsonObject:
    with contextlib.suppress(UnspoolError):
        return read_stored(_file())
    return {}


def prefers_light() -> bool:
    return _read().get("theme") == "light"


def remember_theme(*, light: bool) -> None:
    with contextlib.suppress(UnspoolError), updating_stored(_file()) as stored:
        stored["theme"] = "light" if light else "dark"


def recent_paths() -> list[Location]:
    listed = (each for each in lenient(_read(), "recent", list) or [] if type(each) is str)
    return list(filter(None, map(stored_location, listed)))


def remember_opened(path: Location) -> None:
    name = identity_of(path)
    with contextlib.suppress(UnspoolError), updating_stored(_file()) as stored:
        others = [each for each in lenient(stored, "recent", list) or [] if each != name]
        stored["recent"] = [name, *others][:_RECENT_KEPT]
