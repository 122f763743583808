"""What the index and the summaries share: their keys, and checking them against sources."""

import os
import sys
from collections.abc import Generator, Sequence
from functools import cache
from pathlib import Path

from xxhash import xxh3_128, xxh3_128_hexdigest

from unspool.adapter.format import Format
from unspool.sources.open_file import OpenFile
from unspool.values.limits import MEBIBYTE
from unspool.version import __version__

_PACKAGE = str(Path(__file__).parent.parent)


def cache_key(kind: str, format: Format, names: Sequence[str]) -> str:
    """What is stored holds the files' names as they were given, so those are part of its key."""
    parts = [format.name, os.path.abspath(names[0]), *names]
    return f"{kind}-{xxh3_128_hexdigest(chr(0).join(parts).encode('utf-8', 'backslashreplace'))}"


def made_by(format: Format) -> str:
    """Differs whenever the same records might be folded differently."""
    module = getattr(sys.modules.get(type(format).__module__), "__file__", None) or __file__
    code = (_files_signature(_PACKAGE), _files_signature(module))
    return f"{__version__} {format.name} {format.version} {code} {sys.byteorder}"


@cache
def _files_signature(name: str) -> str:
    """Of the code itself, in case a release or a plug-in forgets to raise a version."""
    place = Path(name)
    found = (Path(folder, each) for folder, _, names in os.walk(place) for each in names)
    files = [place] if place.is_file() else sorted(each for each in found if each.suffix == ".py")
    listed = [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, files)]
    return xxh3_128_hexdigest(repr(listed).encode())


def hash_of_start(file: OpenFile, size: int) -> Generator[None, None, xxh3_128]:
    """Every byte is read: a size and a time do not show that a file is the same."""
    hashed = xxh3_128()
    for offset in range(0, size, MEBIBYTE):
        hashed.update(file.read(offset, min(MEBIBYTE, size - offset)))
        yield None
    return hashed
