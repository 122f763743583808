"""Looking at files, for built-in formats whose logs refer to their neighbours.

Nothing here harms a database's writer, so formats use these and never `open`.
"""

from pathlib import Path

from unspool.errors import SourceError
from unspool.sources.decoding import decode_whole, uncompressed_name
from unspool.sources.document import Document, read_document
from unspool.sources.folder import files_in
from unspool.sources.open_file import OpenFile
from unspool.sources.salvage import salvage
from unspool.sources.sample import growing_samples
from unspool.sources.stream import RecordStream
from unspool.values.codec import dumps
from unspool.values.equality import common_prefix
from unspool.values.types import JsonObject

__all__ = [
    "Document",
    "RecordStream",
    "common_prefix",
    "dumps",
    "files_in",
    "first_records",
    "read_document",
    "read_start",
    "read_whole",
    "salvage",
    "stem_of",
    "uncompressed_name",
]


def stem_of(path: Path) -> str:
    return Path(uncompressed_name(path.name)).stem


def first_records(path: Path) -> list[JsonObject]:
    """The first few objects of a file that may be anything, or gone."""
    try:
        with OpenFile(path) as file:
            samples = growing_samples(file, named=False)
            return next(each for each in samples if each.records or each.complete).objects
    except SourceError:
        return []


def read_start(path: Path, size: int) -> bytes:
    """The first `size` bytes of a file, not decoded. Raises `SourceError`."""
    with OpenFile(path) as file:
        return file.read(0, min(size, file.status().st_size))


def read_whole(path: Path) -> bytes:
    """A whole document as UTF-8. Raises `SourceError`."""
    with OpenFile(path) as file:
        return decode_whole(file.read(0, file.status().st_size))
