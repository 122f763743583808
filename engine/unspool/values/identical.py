"""Comparing large values that share no object, such as two readings of one file."""

import marshal

from unspool.values.types import Json

# Later versions also record which objects are shared or interned.
_PLAIN_MARSHAL = 2


def identical(first: Json, second: Json) -> bool:
    """Type-strict, at about the speed of parsing. False may mean only another order of keys."""
    try:
        return marshal.dumps(first, _PLAIN_MARSHAL) == marshal.dumps(second, _PLAIN_MARSHAL)
    except ValueError:
        return False
