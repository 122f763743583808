"""RFC 6901 pointers."""

import re
from collections.abc import Iterable, Sequence

from unspool.errors import BadPointer
from unspool.values.codec import parse_embedded
from unspool.values.preview import clip
from unspool.values.types import MISSING, Json, Key

WILDCARD = "*"
_BAD_ESCAPE = re.compile("~(?![01])")
_INDEX = re.compile(r"0|[1-9][0-9]{0,17}")


def parse_pointer(pointer: str) -> tuple[str, ...]:
    if not pointer:
        return ()
    if pointer[0] != "/":
        raise BadPointer(f"'{clip(pointer)}' is not a JSON pointer: it must start with /")
    tokens = pointer[1:].split("/")
    if "~" not in pointer:
        return tuple(tokens)
    if _BAD_ESCAPE.search(pointer):
        raise BadPointer(f"'{clip(pointer)}' is not a JSON pointer: write ~ as ~0 and / as ~1")
    return tuple(token.replace("~1", "/").replace("~0", "~") for token in tokens)


def format_pointer(path: Iterable[Key]) -> str:
    return "".join(["/" + str(key).replace("~", "~0").replace("/", "~1") for key in path])


def as_index(token: Key) -> int | None:
    """The array index that `token` spells, if it spells one."""
    if isinstance(token, int):
        return token
    return int(token) if _INDEX.fullmatch(token) else None


def lookup(value: Json, path: Iterable[Key]) -> Json:
    """The value at `path`, or MISSING. Text that spells an index also addresses an array."""
    for key in path:
        if type(value) is dict:
            value = value.get(key, MISSING)
        elif type(value) is list:
            index = as_index(key)
            if index is None or not -len(value) <= index < len(value):
                return MISSING
            value = value[index]
        else:
            return MISSING
    return value


def matches_start(pattern: Sequence[str], path: Sequence[Key]) -> bool:
    """Whether `path` is at or below `pattern`, in which `*` is any key."""
    pairs = zip(pattern, path, strict=False)
    return len(path) >= len(pattern) and all(token in (WILDCARD, str(key)) for token, key in pairs)


def without(value: Json, path: Sequence[str]) -> Json:
    """A copy that lacks the member at `path`; an array's item becomes null, so that none shifts.

    `*` stands for every key or index, and a pointer may lead into text that spells JSON.
    """
    token, rest = path[0], path[1:]
    if type(value) is str and (inner := parse_embedded(value)) is not value:
        value = inner
    if type(value) is dict:
        kept = {key: item for key, item in value.items() if rest or token not in (key, WILDCARD)}
        named = (key for key in kept if token in (key, WILDCARD))
        return kept | {key: without(kept[key], rest) for key in named}
    if type(value) is list:
        return [
            (without(item, rest) if rest else None)
            if token == WILDCARD or as_index(token) == at
            else item
            for at, item in enumerate(value)
        ]
    return value
