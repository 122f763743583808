"""The colour of each role that a piece of text can have."""

from functools import cache
from typing import NamedTuple

from rich.style import Style
from textual.theme import Theme


class Colours(NamedTuple):
    background: str
    bar: str
    selected: str
    selected_elsewhere: str
    text: str
    dim: str
    rule: str
    blue: str
    cyan: str
    green: str
    yellow: str
    red: str
    violet: str


_DARK = Colours(
    "#16181d", "#23262e", "#2f4163", "#262a33", "#d5d9e0", "#8b93a1", "#434956",
    "#7fb2f5", "#6cc9d4", "#93cc7e", "#e6c071", "#f2808a", "#c79ff0",
)  # fmt: skip
_LIGHT = Colours(
    "#fbfbf9", "#e9eaec", "#cfe0fa", "#ececee", "#23272e", "#646c78", "#b9bdc5",
    "#1a5fc4", "#0b7383", "#2b7522", "#8a6100", "#c22536", "#7b3fbf",
)  # fmt: skip
_ROLES = {
    "text": "text",
    "dim": "dim",
    "rule": "rule",
    "key": "blue",
    "string": "green",
    "number": "cyan",
    "constant": "violet",
    "actor": "violet",
    "accent": "blue bold",
    "strong": "text bold",
    "emphasis": "text italic",
    "added": "green bold",
    "removed": "red",
    "struck": "red strike",
    "changed": "yellow bold",
    "warning": "yellow",
    "error": "red bold",
    "good": "green",
    "match": "yellow reverse",
    "tab": "blue bold reverse",
    "guess": "dim italic",
}


def _theme(name: str, colours: Colours, *, dark: bool) -> Theme:
    return Theme(
        name,
        primary=colours.blue,
        secondary=colours.cyan,
        accent=colours.blue,
        warning=colours.yellow,
        error=colours.red,
        success=colours.green,
        foreground=colours.text,
        background=colours.background,
        surface=colours.bar,
        panel=colours.bar,
        dark=dark,
    )


DARK_THEME = _theme("unspool-dark", _DARK, dark=True)
LIGHT_THEME = _theme("unspool-light", _LIGHT, dark=False)


@cache
def styles_for(ground: str, *, dark: bool, colourless: bool) -> dict[str, Style]:
    """The style of each role on one of the background colours."""
    colours = _DARK if dark else _LIGHT
    styles = {}
    for role, recipe in _ROLES.items():
        colour, *effects = recipe.split()
        if colourless:
            effects += {"selected": ["reverse"], "selected_elsewhere": ["bold"]}.get(ground, [])
            styles[role] = Style.parse(" ".join(effects))
        else:
            paint = f"{getattr(colours, colour)} on {getattr(colours, ground)}"
            styles[role] = Style.parse(" ".join([*effects, paint]))
    return styles
