"""What the user has pinned to a thread: marks, breakpoints and watches."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from unspool.storage.folders import data_folder, identity_of, key_of
from unspool.storage.safe_write import read_stored, updating_stored
from unspool.values.fields import lenient
from unspool.values.types import Json, JsonObject


class Mark(NamedTuple):
    """A step that the user has marked, with their note."""

    step: int
    # Of the step's record, so that the mark can follow it if the numbers change.
    fingerprint: str | None
    note: str


class Breakpoint(NamedTuple):
    """A query that stops playback, or a live agent, at each step that matches."""

    query: str
    enabled: bool = True


class Pins:
    """One thread's marks, breakpoints and watches.

    They are not stored for a pipe, which has no name.
    """

    def __init__(self, file: str | None, thread: str) -> None:
        self._labels = {"file": file and identity_of(file), "thread": thread}
        self.path = file and data_folder() / "marks" / f"{key_of(identity_of(file), thread)}.json"
        self.marks: list[Mark] = []
        self.breakpoints: list[Breakpoint] = []
        self.watches: list[str] = []
        # The marks that came in the log, and those of them that have been taken into `marks`.
        self._carried: list[Mark] = []
        self._adopted: list[Mark] = []

    def adopt(self, metadata: JsonObject) -> None:
        """Add the marks that an exported log carries. One that the user deleted stays deleted."""
        self._carried = _marks_in(lenient(metadata, "export", dict), "marks")
        self._add_carried()

    def _add_carried(self) -> None:
        known = {*self._adopted, *self.marks}
        new = [mark for mark in self._carried if mark not in known]
        self.marks, self._adopted = [*new, *self.marks], [*self._adopted, *new]

    def load(self) -> None:
        if self.path:
            self._take(read_stored(self.path))

    @contextmanager
    def editing(self) -> Iterator[None]:
        """Edit the lists inside this. They are read again first: another debugger may be open."""
        if not self.path:
            yield
            return
        with updating_stored(self.path) as stored:
            self._take(stored)
            yield
            stored |= self._labels
            stored["marks"] = [mark._asdict() for mark in sorted(self.marks, key=lambda m: m.step)]
            stored["breakpoints"] = [each._asdict() for each in self.breakpoints]
            stored["watches"] = self.watches
            if self._adopted:
                stored["adopted"] = [mark._asdict() for mark in self._adopted]

    def _take(self, stored: JsonObject) -> None:
        self.marks, self._adopted = _marks_in(stored, "marks"), _marks_in(stored, "adopted")
        self._add_carried()
        self.breakpoints = [
            Breakpoint(query, each.get("enabled") is not False)
            for each in lenient(stored, "breakpoints", list) or []
            if (query := lenient(each, "query", str))
        ]
        self.watches = [
            each for each in lenient(stored, "watches", list) or [] if type(each) is str
        ]


def _marks_in(holder: Json, key: str) -> list[Mark]:
    return [
        Mark(step, lenient(each, "fingerprint", str), lenient(each, "note", str) or "")
        for each in lenient(holder, key, list) or []
        if (step := lenient(each, "step", int)) is not None and step >= 0
    ]
