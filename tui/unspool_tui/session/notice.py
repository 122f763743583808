"""One line for the user, shown until the next key."""

from typing import NamedTuple


class Notice(NamedTuple):
    text: str
    role: str = "text"
