"""A reader routes the records of one group of files to their threads."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from unspool.errors import BadRecord
from unspool.model.problem import Problem, Severity
from unspool.replay.timeline import Timeline
from unspool.sources.store import RecordStore
from unspool.values.preview import clip
from unspool.values.types import Json

# Long work yields now and then, every millisecond or so, to let the screen take a key.
Work = Iterator[None]
_DAMAGED_TEXT_KEPT = 100_000


class Context(Protocol):
    """What a reader may ask of the log that it reads for."""

    store: RecordStore
    # The file being read.
    file: str
    # This reader's threads, by their ids in the source.
    threads: dict[str, Timeline]
    # What `report` was given, by file.
    problems: defaultdict[str, list[Problem]]

    @property
    def stem(self) -> str:
        """The file's name without its endings: the id of a thread that has none."""

    def open_thread(self, id: str, *, self_contained: bool = False) -> Timeline:
        """The thread with this id, new if need be. Steps go in through its `history`.

        Damage earlier in the file makes a new thread uncertain, unless it is `self_contained`.
        """

    def branch(self, source: Timeline, step: int, id: str) -> Timeline:
        """A new thread that has the steps of `source` up to `step`, and that as its origin."""

    def rename(self, timeline: Timeline, id: str) -> None: ...

    def drop(self, timeline: Timeline) -> None: ...

    def keep(self, record: Json, line: int | None = None) -> int:
        """A handle for a record that the reader made or cut out of the current file."""

    def report(self, line: int | None, message: str, severity: Severity = "error") -> None:
        """A problem of the current file that belongs to no step. A new `version` clears these."""

    def records_in(self, path: Path, size: int | None = None) -> Iterator[tuple[int, Json]]:
        """The handles and records of the first `size` bytes of some other file.

        Lines that do not parse come as `BadRecord` instances. Raises `SourceError`.
        """


class Reader:
    """Errors from `record` cost that record; `SourceError` from any method ends the file."""

    def __init__(self, context: Context) -> None:
        self.context = context

    def record(self, record: Json, handle: int) -> None:
        """The next record of an appended file. It may be any JSON value."""
        raise BadRecord("this format does not come as a stream of records")

    def version(self, data: bytes) -> Work:
        """All of a rewritten file, as UTF-8, whenever it differs from the last time."""
        return iter(())

    def poll(self, path: Path) -> Work:
        """Look at a database for anything new. Must cost next to nothing when there is none."""
        return iter(())

    def caught_up(self) -> Work:
        """Every file of the group has been read as far as it goes, for now."""
        return iter(())

    def removed(self) -> None:
        """The current file is gone. What was read from it stays."""

    def close(self) -> None:
        """Release whatever the reader holds open."""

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
        named = self.threads_named_in(text)
        owner = self.likeliest_owner(named or threads)
        for other in named or threads:
            if other is not owner:
                other.history.doubt_next_step(f"line {line} is damaged and may be this thread's")
        owner.history.add_damage(self.context.keep(clip(text, _DAMAGED_TEXT_KEPT), line), cause)

    def threads_named_in(self, text: str) -> list[Timeline]:
        return [each for each in self.context.threads.values() if f'"{each.source_id}"' in text]

    def likeliest_owner(self, candidates: list[Timeline]) -> Timeline:
        def last_line(timeline: Timeline) -> int:
            history = timeline.history
            return (self.context.store.place(history.handles[-1])[1] or 0) if history.last else 0

        return max(reversed(candidates), key=last_line)
