"""Names for JSON values and for places inside them."""

from enum import Enum
from typing import Any, Final, TypeAlias

# Logs hold arbitrary JSON, so a precise recursive type would only add casts.
Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Any]
Key: TypeAlias = str | int
KeyPath: TypeAlias = tuple[Key, ...]


class Missing(Enum):
    """The absence of a value, which is not the same as null."""

    MISSING = "missing"

    def __repr__(self) -> str:
        return "MISSING"


MISSING: Final = Missing.MISSING
