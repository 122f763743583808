"""Recording a followed source to an unspool log, which keeps what its runtime later erases."""

import contextlib
import os
from array import array
from dataclasses import dataclass, field
from pathlib import Path

from unspool.adapter import ThreadView
from unspool.errors import Refusal
from unspool.formats.unspool_log.copies import encode_line, line_restoring, start_of, step_lines
from unspool.replay.history import shared_steps
from unspool.replay.timeline import Timeline
from unspool.storage import platform
from unspool.storage.folders import OWNER_ONLY_FILE
from unspool.storage.safe_write import refusing_os_errors
from unspool.values.fields import without_nulls
from unspool.values.types import JsonObject
from unspool.workspace.catalog import Catalog


@dataclass
class _Copy:
    """How far one thread has been copied."""

    id: str
    revision: int
    refs: "array[int]"
    # The step in the recording of each step of the source; a revision makes them differ.
    numbers: list[int] = field(default_factory=lambda: [0])
    length: int = 0


class Mirror:
    """Appends the new steps of a catalog's threads, or of the one named `only`, to a new log."""

    def __init__(self, catalog: Catalog, path: Path, only: str | None = None) -> None:
        self.steps_written = 0
        self._only = only
        self._chosen: str | None = None
        self._catalog = catalog
        self._path = path
        self._copies: dict[Timeline, _Copy] = {}
        if path == Path("-"):
            raise Refusal("a recording is a file, so it cannot go to -; name one")
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL
        with refusing_os_errors(path):
            try:
                self._file = open(os.open(path, flags, OWNER_ONLY_FILE), "ab")  # noqa: SIM115
            except FileExistsError:
                raise Refusal(f"{path}: already exists, and is never overwritten") from None
        platform.lock(self._file.fileno(), shared=True)

    @property
    def threads_written(self) -> int:
        return len(self._copies)

    def catch_up(self) -> None:
        names = self._catalog.timelines
        only = self._only
        if only is not None and not self._chosen and any(each.startswith(only) for each in names):
            self._chosen = self._catalog.choose(only).source_id
        # Reading a thread that was only listed can bring its branches to light.
        while any(map(self._is_behind, list(names.values()))):
            with refusing_os_errors(self._path):
                for timeline, _ in self._catalog.tree():
                    if self._is_behind(timeline):
                        self._copy(timeline)
                self._file.flush()

    def close(self) -> None:
        try:
            with refusing_os_errors(self._path), self._file:
                self._file.flush()
                os.fsync(self._file.fileno())
        finally:
            # An empty file would only stand in the way of the next try.
            with contextlib.suppress(OSError):
                if not self._path.stat().st_size:
                    self._path.unlink()

    def _is_behind(self, timeline: Timeline) -> bool:
        if self._only is not None and timeline.source_id != self._chosen:
            return False
        copy, history = self._copies.get(timeline), timeline.history
        return not copy or (copy.revision, len(copy.refs)) != (
            history.revision,
            history.last + 1,
        )

    def _copy(self, timeline: Timeline) -> None:
        history = timeline.history
        copy = self._copies.get(timeline) or self._open(timeline)
        if copy.revision != history.revision:
            copy.revision = history.revision
            self._go_back(timeline, copy, shared_steps(history, copy.refs))
        for line in step_lines(ThreadView(timeline), len(copy.refs), history.last):
            self._write(copy, line)
            copy.numbers.append(copy.length)
        copy.refs += history.refs[len(copy.refs) :]

    def _open(self, timeline: Timeline) -> _Copy:
        taken = {copy.id for copy in self._copies.values()}
        name, number = timeline.id, 1
        while name in taken:
            number += 1
            name = f"{timeline.id}~run-{number}"
        parent = self._catalog.parent_of(timeline)
        origin = self._catalog.origin_of(timeline)
        lineage = {
            "title": timeline.title,
            "parent": self._copies[parent].id if parent in self._copies else timeline.parent,
            "origin": timeline.origin and timeline.origin.to_json(),
        }
        if origin in self._copies and timeline.origin:
            lineage["origin"] = timeline.origin.brief() | {"thread": self._copies[origin].id}
        header = start_of(ThreadView(timeline), name) | without_nulls(lineage)
        self._file.write(encode_line(header))
        history = timeline.history
        self._copies[timeline] = _Copy(name, history.revision, history.refs[:1])
        return self._copies[timeline]

    def _go_back(self, timeline: Timeline, copy: _Copy, step: int) -> None:
        """Restore the copy to `step`, after which the source was revised. Later steps stay."""
        del copy.refs[step + 1 :], copy.numbers[step + 1 :]
        line = line_restoring(ThreadView(timeline), step)
        self._write(copy, line | {"to": copy.numbers[step]})

    def _write(self, copy: _Copy, line: JsonObject) -> None:
        self._file.write(encode_line({**line, "thread": copy.id}))
        copy.length += 1
        self.steps_written += 1
