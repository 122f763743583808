"""What a format provides: detection, a fold and descriptions. The rest is optional."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from enum import Enum, auto
from pathlib import Path

from unspool.adapter.reader import Context, Listing, Reader
from unspool.replay.fold import Fold
from unspool.sources.sample import Sample
from unspool.values.types import Json

# Scores for `detect`. A certain format is taken at once; otherwise the highest score wins.
CERTAIN = 1.0
LIKELY = 0.6
# Plain JSON Lines has this score, so a format must have more to be chosen over it.
FALLBACK = 0.01


class Access(Enum):
    """How a source is read, and so which method of the reader is given its content."""

    # `record`, once for each: JSON Lines, pretty-printed values, an array or server-sent events.
    RECORDS = auto()
    # `version`, with all of the file, each time it is rewritten.
    WHOLE = auto()
    # `poll`, each time the database may have changed.
    DATABASE = auto()


class Format(Fold):
    """A kind of log. One instance serves every log, so whatever must be remembered goes in a
    reader or in the document.
    """

    # Raise it whenever the same records would fold or be routed differently.
    version = 1

    @abstractmethod
    def detect(self, sample: Sample) -> float:
        """How sure it is that the source is of this format, from 0 to `CERTAIN`."""

    def access(self, sample: Sample) -> Access:
        return Access.RECORDS

    def reader(self, context: Context) -> Reader:
        """By default a file is one thread, named for it, with a step for each record."""
        return Reader(context)

    def recognises(self, record: Json) -> bool:
        """Whether this is surely one of the format's records, and not a value from inside one.

        Such a record is saved from a damaged line, and read from behind a logger's prefix.
        """
        return False

    def opens_run(self, first_record: Json) -> bool:
        """Whether a file that replaces the followed one, and starts like this, is a new run."""
        return True

    def usual_folders(self) -> Iterable[Path]:
        """Where the runtime keeps its logs, for the start screen to offer. Do not read them."""
        return ()


class Lists(ABC):
    """A format whose files in a large folder are read only when they are opened."""

    @abstractmethod
    def listing(self, sample: Sample) -> Listing | None:
        """The file's thread, or None if the file has to be read to know it."""


class SpansFiles:
    """A format whose log may be spread over several files."""

    def group(self, sample: Sample) -> Hashable:
        """Files with the same key go to one reader."""
        return sample.path

    def order(self, path: Path) -> tuple[int | str, ...]:
        """The key that sorts the files of a group for reading."""
        return (str(path),)

    def companions(self, path: Path) -> Iterable[Path]:
        """Files and folders to open, and to watch for, along with a file that the user named."""
        return ()
