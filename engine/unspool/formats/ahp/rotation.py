"""The numbered files of one connection: `NAME.jsonl`, then `NAME.1.jsonl`, `NAME.2.jsonl`, …"""

import os
import re
from pathlib import Path

from unspool.adapter.files import uncompressed_name

_NAME = re.compile(r"(.+?)(?:\.([0-9]{1,9}))?(\.jsonl)", re.DOTALL)
_NUMBERS_AT_END = re.compile(r"(?:\.[0-9]{1,9})*\.jsonl$")


def family_of(path: Path) -> str:
    """The name that a connection's files share: any one's, without its trailing numbers.

    All of those are dropped, since a connection id may end in numbers too, as an IP address does.
    """
    return _NUMBERS_AT_END.sub(".jsonl", uncompressed_name(path.name))


def order_of(path: Path) -> tuple[int, str]:
    """The sort key within a family: by length first, so the unnumbered name leads."""
    name = uncompressed_name(path.name)
    return len(name), name


def next_names(name: str) -> list[str]:
    """What the file after this one may be called."""
    parts = _NAME.fullmatch(uncompressed_name(name))
    if parts is None:
        return []
    base, number, ending = parts.groups()
    if number is None:
        return [f"{base}.1{ending}"]
    return [f"{base}.{int(number) + 1}{ending}", f"{base}.{number}.1{ending}"]


def is_next(earlier: str, later: str) -> bool:
    return uncompressed_name(Path(later).name) in next_names(Path(earlier).name)


def companions_of(path: Path) -> list[Path]:
    """The other files of the family, and the one that rotation will start next."""
    if not _NAME.fullmatch(uncompressed_name(path.name)):
        return []
    try:
        names = os.listdir(path.parent)
    except OSError:
        names = []
    family = family_of(path)
    others = [name for name in names if name != path.name and family_of(Path(name)) == family]
    return [path.with_name(name) for name in (*sorted(others), *next_names(path.name))]
