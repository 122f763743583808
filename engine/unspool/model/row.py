"""A result of the Python API: what a command prints as one row of JSON."""

from types import SimpleNamespace

from unspool.values.equality import clone
from unspool.values.types import JsonObject


class Row(SimpleNamespace):
    """Has the row's keys as attributes, and no attribute for a key that the row lacks."""

    def __init__(self, members: JsonObject) -> None:
        super().__init__(**clone(members))

    def to_json(self) -> JsonObject:
        members: JsonObject = clone(vars(self))
        return members
