"""The JSON that Rust's serde_json takes, as in tirea and swink, which is less than unspool's."""

import math
import re
import sys

from unspool.errors import Refusal
from unspool.values.pointer import format_pointer
from unspool.values.preview import clip
from unspool.values.types import Json, JsonObject, KeyPath

_NESTING_LEVELS = 127
_EXACT_INTEGERS = range(-(2**63), 2**64)
_SURROGATE = re.compile("[\ud800-\udfff]")


def check_loadable(thread: JsonObject, runtime: str) -> list[str]:
    """Raises `Refusal` for a value that the runtime cannot load. Returns what it would round."""
    rounded: list[KeyPath] = []
    pending: list[tuple[KeyPath, Json]] = [((), thread)]
    while pending:
        path, value = pending.pop()
        if fault := _fault(value, len(path)):
            raise Refusal(f"{runtime} cannot load {fault}, as at {_shown(path)} of the file")
        if type(value) is int and value not in _EXACT_INTEGERS:
            rounded.append(path)
        elif type(value) in (dict, list):
            members = value.items() if type(value) is dict else enumerate(value)
            pending += [((*path, key), member) for key, member in members]
    return [
        f"{runtime} reads integers beyond 64 bits as floats, and so rounds {_shown(path)}."
        for path in rounded[:3]
    ]


def _fault(value: Json, depth: int) -> str | None:
    kind = type(value)
    if kind in (dict, list) and depth >= _NESTING_LEVELS:
        return f"values nested deeper than {_NESTING_LEVELS} levels"
    if kind is float and not math.isfinite(value):
        return "NaN or Infinity"
    if kind is int and abs(value) > sys.float_info.max:
        return "a number beyond the range of a float"
    texts = value if kind is dict else (value,) if kind is str else ()
    return "a lone surrogate" if any(map(_SURROGATE.search, texts)) else None


def _shown(path: KeyPath) -> str:
    return clip(format_pointer(path), 80)
