"""Comparing large values that share no object, such as two readings of one file."""

import marshal

from unspool.values.equality import equal
from unspool.values.types import Json

# Later versions also record which objects are shared or interned.
_PLAIN_MARSHAL = 2


def identical(first: Json, second: Json) -> bool:
    """Type-strict, at about the speed of parsing. False may mean only another order of keys."""
    try:
        return marshal.dumps(first, _PLAIN_MARSHAL) == marshal.dumps(second, _PLAIN_MARSHAL)
    except ValueError:
        return False


def common_prefix(first: list[Json], second: list[Json]) -> int:
    """How many items at the start of the two are equal."""
    shorter = min(len(first), len(second))
    if identical(first[:shorter], second[:shorter]):
        return shorter
    return next((at for at in range(shorter) if not equal(first[at], second[at])), shorter)
