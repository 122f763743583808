"""A reader routes the records of one source, or one group of files, to their threads."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from unspool.adapter.threads import Ref, ThreadWriter
from unspool.model.origin import Origin
from unspool.model.problem import Severity
from unspool.model.request import Request
from unspool.slices import Work
from unspool.values.types import Json, Key

if TYPE_CHECKING:
    from unspool.sources.sqlite import SqliteFile

__all__ = ["Context", "Listing", "Reader", "Ref", "Work"]


class Listing(NamedTuple):
    """What is known of a thread before it is read: from its file's start, or a database's list."""

    id: str
    title: str | None = None
    parent: str | None = None
    origin: Origin | None = None
    # The time of its last activity, in RFC 3339.
    updated_at: str | None = None
    # For a sub-agent: the id of its parent's tool call that started it.
    parent_call: str | None = None


class Context(Protocol):
    """What a reader may ask of the workspace that it reads for."""

    # The file being read. A reader of several may set it, to report a problem of another.
    file: str
    # For a large database: whether all its threads are to be read, and whether to be listed.
    wants_all: bool
    wants_list: bool
    # The reader sets it while it leaves threads of a database unread.
    is_partly_read: bool

    @property
    def sought(self) -> Set[str]:
        """The ids that were asked for by name. `poll` is called anew when one is added."""

    @property
    def stem(self) -> str:
        """The file's name without its endings: the id of a thread that has none."""

    @property
    def threads(self) -> Mapping[str, ThreadWriter]:
        """This reader's threads, by id."""

    def open_thread(self, id: str, *, self_contained: bool = False) -> ThreadWriter:
        """The thread with this id, new if need be.

        Damage earlier in the file makes a new thread uncertain, unless it is `self_contained`.
        """

    def list_thread(self, listing: Listing) -> None:
        """Show a thread of a large database that has not been read, or update what is shown."""

    def unlist_thread(self, id: str) -> None:
        """A thread that is only listed has gone."""

    def wants(self, id: str) -> bool:
        """Whether a listed thread is now to be read. `poll` is called anew when one becomes so."""

    def free_id(self, wanted: str) -> str:
        """`wanted`, or if a thread has that id, `wanted-2` and so on."""

    def record(self, ref: Ref) -> Json:
        """The record that a reference names. Do not change it."""

    def raw(self, ref: Ref) -> bytes | None:
        """A record's bytes, if it is a whole line of a file."""

    def place(self, ref: Ref) -> tuple[str, int | None]:
        """The file and line that a record came from."""

    def part(self, ref: Ref, *path: Key) -> Ref:
        """A reference to a value inside a record, so that one record can give several steps."""

    def keep(self, record: Json, line: int | None = None, file: str | None = None) -> Ref:
        """A reference to a JSON record that the reader has made. It must never change."""

    def report(self, line: int | None, message: str, severity: Severity = "error") -> None:
        """A problem of the current file that belongs to no step. A new `version` clears these."""

    def records_in(self, path: Path, size: int | None = None) -> Iterator[tuple[Ref, Json]]:
        """The records in the first `size` bytes of some other file.

        Lines that do not parse come as `BadRecord` instances. Raises `SourceError`.
        """


class TakesRuns(ABC):
    """A reader with a quicker way through the commonest records of a long log."""

    @abstractmethod
    def take_runs(self, records: Sequence[Json], first_ref: Ref) -> Iterator[int]:
        """Take what it can of consecutive records, and give the position of each of the others.

        `record` is called for that one before the next is asked for.
        """


class Reader:
    """`BadRecord` from `record` costs that record; `SourceError` from any method ends the file.

    Methods that return `Work` are generators, which yield every millisecond or so to let the
    screen take a key.
    """

    def __init__(self, context: Context) -> None:
        self.context = context

    def record(self, record: Json, ref: Ref) -> None:
        """The next record of an appended file. It may be any JSON value."""
        self.context.open_thread(self.context.stem).append(ref, record)

    def version(self, data: bytes) -> Work:
        """All of a rewritten file, as UTF-8, whenever it differs from the last time."""
        return iter(())

    def poll(self, database: "SqliteFile") -> Work:
        """Take what is new in a database. One committed version of it is open for the call."""
        return iter(())

    def caught_up(self) -> Work:
        """Everything has been read as far as it goes, for now."""
        return iter(())

    def request(self, record: Json, hint: Any, /) -> Request | None:
        """What the model was sent for a step whose fold called `doc.mark_request()`.

        Raises `BadRecord` if the log has lost a part of it.
        """
        return None

    def removed(self) -> None:
        """The current file is gone. What was read from it stays."""

    def close(self) -> None:
        """Release whatever the reader holds open."""

    # Resuming

    def save(self) -> Json:
        """What the reader remembers after `caught_up`, as JSON; None if it cannot be resumed."""
        return {} if type(self) is Reader else None

    def resume(self, saved: Json) -> None:
        """Go on from what `save` gave. The threads are in `context` already."""

    # Lines that are not records

    def takes_prefixed(self, record: Json) -> bool:
        """Whether a value behind other text on its line is a record, given what has been read."""
        return False

    def unparsed(self, text: str, line: int | None, cause: str) -> bool:
        """A line that is not JSON. Returns whether it was dealt with; if not, it is damage."""
        return False

    def damaged(self, text: str, line: int | None, cause: str) -> None:
        """Put a record that cannot be read on the thread that it most likely belonged to."""
        threads = list(self.context.threads.values())
        if not threads:
            self.context.report(line, cause)
            return
        suspects = self.threads_named_in(text) or threads
        owner = self.likeliest_owner(suspects)
        for other in suspects:
            if other is not owner:
                other.doubt(f"line {line} is damaged and may be this thread's")
        owner.append_damage(text, line, cause)

    def threads_named_in(self, text: str) -> Sequence[ThreadWriter]:
        return [each for each in self.context.threads.values() if f'"{each.id}"' in text]

    def likeliest_owner(self, candidates: Sequence[ThreadWriter]) -> ThreadWriter:
        """By default, the thread whose last step is latest in the file."""
        return max(reversed(candidates), key=lambda t: (t.place(t.last)[1] or 0) if t.last else 0)
