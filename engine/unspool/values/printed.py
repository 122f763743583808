"""Data inside text. A tool's dict reaches the model as JSON or, from some SDKs, as its repr."""

import re
import warnings
from collections.abc import Sequence

from unspool.values.codec import dumps, loads, parse_embedded
from unspool.values.pointer import lookup
from unspool.values.types import Json

_START_OF_A_REPR = re.compile(r"""\s*[{\[][\s{\[]*(?:['"\d-]|True|False|None)""")
# Python's parser takes some hundred bytes of memory for each of these.
_LONGEST_REPR = 250_000


def parse_printed(text: str) -> Json:
    """The object or array that `text` spells as JSON or as a Python literal, or `text` itself."""
    value = parse_embedded(text)
    if value is not text or len(text) > _LONGEST_REPR or not _START_OF_A_REPR.match(text):
        return value
    from ast import literal_eval  # It only parses: no name is looked up, and nothing is called.

    try:
        with warnings.catch_warnings(action="ignore"):
            literal = literal_eval(text.strip())
        value = loads(dumps(literal))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError, OverflowError):
        return text
    # A tuple, or a key that is a number, would not come back as it was.
    return value if value == literal else text


def opened(value: Json) -> Json:
    return parse_printed(value) if type(value) is str else value


def value_at(holder: Json, path: Sequence[str]) -> Json:
    """Like `lookup`, but the path may lead into text that spells data."""
    for key in path:
        holder = lookup(opened(holder), [key])
    return holder
