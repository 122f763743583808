"""Data inside text. A tool's dict reaches the model as JSON or, from some SDKs, as its repr."""

import re
import warnings
from collections.abc import Sequence
from functools import lru_cache

from unspool.values.codec import dumps, loads, parse_embedded
from unspool.values.pointer import lookup
from unspool.values.types import Json

# Brackets, numbers, three names and strings with no prefix: nothing else reaches the parser.
_LITERAL = re.compile(
    r"""\s*+[{\[](?:[\s\[\]{}:,\d.e+-]++|True|False|None"""
    r"""|'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+")*+"""
)
# Python's parser takes some hundred bytes of memory for each of these.
_LONGEST_REPR = 250_000


def parse_printed(text: str) -> Json:
    """The object or array that `text` spells as JSON or as a Python literal, or `text` itself."""
    value = parse_embedded(text)
    if value is not text or len(text) > _LONGEST_REPR or not _LITERAL.fullmatch(text):
        return value
    return text if (spelled := _as_json(text)) is None else loads(spelled)


@lru_cache(64)  # Python's parser is slow, and a walk comes back to the same results.
def _as_json(printed: str) -> bytes | None:
    from ast import literal_eval  # It only parses: no name is looked up, and nothing is called.

    try:
        with warnings.catch_warnings(action="ignore"):
            literal = literal_eval(printed.strip())
        spelled = dumps(literal).encode()
        # A key that is a number would not come back as it was.
        return spelled if loads(spelled) == literal else None
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError, OverflowError):
        return None


def opened(value: Json) -> Json:
    return parse_printed(value) if type(value) is str else value


def value_at(holder: Json, path: Sequence[str]) -> Json:
    """Like `lookup`, but the path may lead into text that spells data."""
    for key in path:
        holder = lookup(opened(holder), [key])
    return holder
