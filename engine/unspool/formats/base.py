"""What a format provides. Detection, reading and the fold are required; the rest is optional."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable, Iterable
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from unspool.errors import Refusal
from unspool.formats.reader import Context, Reader
from unspool.model.origin import Origin
from unspool.replay.fold import Fold
from unspool.replay.timeline import Timeline
from unspool.slices import Sliced
from unspool.sources.sample import Sample
from unspool.values.types import Json

if TYPE_CHECKING:
    from unspool.formats.writing import ChatRules, Draft, Restoration, Written


class Access(Enum):
    """How a file is read, and so which method of the reader gets it."""

    # `record`, once for each: JSON Lines, pretty-printed values, an array or server-sent events.
    RECORDS = auto()
    # `version`, with all of the file, each time it is rewritten.
    WHOLE = auto()
    # `poll`, now and then; the reader opens the file itself.
    DATABASE = auto()


class Listing(NamedTuple):
    """What the start of a file says about its one thread."""

    id: str
    title: str | None = None
    parent: str | None = None
    origin: Origin | None = None


class Format(Fold):
    """One instance serves every log, so it keeps nothing: readers and documents do."""

    # How a file is read when the user names the format and `detect` does not agree.
    default_access = Access.RECORDS
    # Takes what no other format does, and is asked only once the sample is complete.
    is_fallback = False

    @abstractmethod
    def detect(self, sample: Sample) -> Access | None:
        """How to read the source, if it is of this format. Asked again as the sample grows."""

    @abstractmethod
    def reader(self, context: Context) -> Reader: ...

    def recognises(self, record: Json) -> bool:
        """Whether this is surely one of the format's records, and not a value from inside one."""
        return False

    # Files that belong together

    def group(self, sample: Sample) -> Hashable:
        """Files with the same key go to one reader."""
        return sample.path

    def order(self, path: Path) -> tuple[int | str, ...]:
        """Sorts the files of a group for reading."""
        return (str(path),)

    def companions(self, path: Path) -> Iterable[Path]:
        """Files and folders to open, and to watch for, along with a file that the user named."""
        return ()

    def listing(self, sample: Sample) -> Listing | None:
        """Lets a large folder list this file's thread without reading the file."""
        return None

    def opens_run(self, first_record: Json) -> bool:
        """Whether a file that replaces the followed one and starts so is a new run."""
        return True

    def usual_folders(self) -> Iterable[Path]:
        """Where the runtime keeps its logs, for the start screen to offer. Do not read them."""
        return ()

    # Going on from a step

    # Whether the runtime can continue from a fork in this format.
    resumes = False

    # Whether a fork in this format can have another state than its source.
    edits_state = True
    # What the runtime does with a tool call that a fork leaves without a result.
    unanswered_call = (
        "It stays pending for your agent to run; a model may refuse to go on without it"
    )

    def fork_point(self, source: Timeline, step: int) -> tuple[Timeline, int]:
        """Where a fork at this step must be cut, if the step only reports another thread's work."""
        return source, step

    def fork_refusal(self, source: Timeline) -> str | None:
        """Why `source` cannot be forked to this format; None if it can."""
        return f"unspool does not write {self.name} forks"

    def fork_file_name(self, draft: Draft) -> str:
        """The name of a fork whose place the user did not choose. Never from an id in the log."""
        return f"{draft.id}.json"

    def write_fork(self, draft: Draft, path: Path) -> Written:
        """The content of a fork to be saved at `path`. This writes nothing."""
        raise Refusal(f"unspool does not write {self.name} forks")

    def write_fork_in_slices(self, draft: Draft, path: Path) -> Sliced[Written]:
        """In place of `write_fork`, for a fork that can be too long to write between two keys."""
        yield 0.0
        return self.write_fork(draft, path)

    def fork_caveats(self, source: Timeline) -> Iterable[str]:
        """What any fork of a thread of this format lacks."""
        return ()

    def restore(self, draft: Draft) -> Restoration:
        """How to take the thread itself back to the draft. This writes nothing."""
        raise Refusal(f"a {self.name} log cannot be restored in place; fork it instead")

    def chat_rules(self, source: Timeline, threads: Iterable[Timeline]) -> ChatRules | None:
        """What the log says about the session of `source`, in formats that have sessions."""
        return None
