"""The theme, the panes, and what was opened and asked lately.

Losing them is harmless, so nothing here raises.
"""

import contextlib
from pathlib import Path
from typing import NamedTuple

from unspool.errors import UnspoolError
from unspool.sources.source import Location
from unspool.storage.folders import data_folder, identity_of, stored_location
from unspool.storage.safe_write import read_stored, updating_stored
from unspool.values.fields import lenient
from unspool.values.types import JsonObject

_RECENT_KEPT = 12
_QUERIES_KEPT = 100
_SMALLEST_SCALE, _LARGEST_SCALE = 0.25, 4


class PaneChoices(NamedTuple):
    """The panes that the user has hidden, and by what factor they have resized any."""

    hidden: set[str]
    scales: dict[str, float]

    def resize(self, pane: str, factor: float) -> None:
        scale = self.scales.get(pane, 1) * factor
        self.scales[pane] = round(max(_SMALLEST_SCALE, min(scale, _LARGEST_SCALE)), 4)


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


def pane_choices() -> PaneChoices:
    stored = _read()
    choices = PaneChoices(set(_texts(stored, "hidden_panes")), {})
    for pane, scale in (lenient(stored, "pane_scales", dict) or {}).items():
        choices.resize(pane, scale if type(scale) in (int, float) else 1)
    return choices


def remember_panes(choices: PaneChoices) -> None:
    with contextlib.suppress(UnspoolError), updating_stored(_file()) as stored:
        stored["hidden_panes"], stored["pane_scales"] = sorted(choices.hidden), choices.scales


def past_queries() -> list[str]:
    """The oldest first."""
    return _texts(_read(), "queries")


def remember_query(query: str) -> None:
    with contextlib.suppress(UnspoolError), updating_stored(_file()) as stored:
        others = [each for each in _texts(stored, "queries") if each != query]
        stored["queries"] = [*others, query][-_QUERIES_KEPT:]


def _texts(stored: JsonObject, key: str) -> list[str]:
    return [each for each in lenient(stored, key, list) or [] if type(each) is str]


def recent_paths() -> list[Location]:
    return list(filter(None, map(stored_location, _texts(_read(), "recent"))))


def remember_opened(path: Location) -> None:
    name = identity_of(path)
    with contextlib.suppress(UnspoolError), updating_stored(_file()) as stored:
        others = [each for each in lenient(stored, "recent", list) or [] if each != name]
        stored["recent"] = [name, *others][:_RECENT_KEPT]
