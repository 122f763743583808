"""The log's side of a reader: where its threads and problems go."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from unspool.errors import BadRecord, SourceError
from unspool.formats.base import Format
from unspool.model.origin import Origin
from unspool.model.problem import Problem, Severity
from unspool.opening.catalog import Catalog, Place
from unspool.replay.history import History
from unspool.replay.timeline import Timeline
from unspool.sources.decoding import CHUNK_BYTES, uncompressed_name
from unspool.sources.framing import Batch
from unspool.sources.open_file import OpenFile
from unspool.sources.store import RecordStore
from unspool.sources.stream import RecordStream
from unspool.values.codec import loads
from unspool.values.types import Json


class ReadingContext:
    """Implements `formats.reader.Context`."""

    def __init__(self, format: Format, store: RecordStore, catalog: Catalog) -> None:
        self.store = store
        self.file = ""
        self.threads: dict[str, Timeline] = {}
        self.place = Place(0, "")
        self.problems: defaultdict[str, list[Problem]] = defaultdict(list)
        # Listed from a file's first lines, and not yet opened by the reader.
        self.listed: dict[str, Timeline] = {}
        # For threads yet to be opened: why their start may be missing, and how step 0 reads.
        self.early_damage: str | None = None
        self.start_summary = "start"
        self._format = format
        self._catalog = catalog

    @property
    def stem(self) -> str:
        return "stdin" if self.file == "-" else Path(uncompressed_name(Path(self.file).name)).stem

    def list_thread(self, id: str) -> Timeline:
        self.listed[id] = timeline = self._new_thread(id)
        return timeline

    def open_thread(self, id: str, *, self_contained: bool = False) -> Timeline:
        if id not in self.threads:
            self.threads[id] = timeline = self.listed.pop(id, None) or self._new_thread(id)
            if self.early_damage and not self_contained:
                timeline.history.doubt_next_step(self.early_damage)
        return self.threads[id]

    def branch(self, source: Timeline, step: int, id: str) -> Timeline:
        timeline = self.open_thread(id, self_contained=True)
        timeline.history.copy_from(source.history, step)
        timeline.owner = source.owner
        timeline.origin = Origin(source.source_id, step, "branch")
        return timeline

    def rename(self, timeline: Timeline, id: str) -> None:
        self.threads[id] = self.threads.pop(timeline.source_id)
        self._catalog.rename(timeline, id)

    def drop(self, timeline: Timeline) -> None:
        (self.threads if timeline.source_id in self.threads else self.listed).pop(
            timeline.source_id
        )
        self._catalog.remove(timeline)

    def keep(self, record: Json, line: int | None = None) -> int:
        return self.store.keep(record, self.file, line)

    def report(self, line: int | None, message: str, severity: Severity = "error") -> None:
        self.problems[self.file].append(Problem(self.file, line, message, severity))

    def records_in(self, path: Path, size: int | None = None) -> Iterator[tuple[int, Json]]:
        if not path.is_file():
            raise SourceError("no such file")
        file, stream, offset = OpenFile(path), RecordStream(), 0
        try:
            while data := file.read(offset, CHUNK_BYTES)[: None if size is None else size - offset]:
                offset += len(data)
                for batch in stream.push(data):
                    yield from self._stored(batch, file)
            for batch in stream.pause(final=True):
                yield from self._stored(batch, file)
        finally:
            file.release()

    def _stored(self, batch: Batch, file: OpenFile) -> Iterator[tuple[int, Json]]:
        first, _ = self.store.add(batch, str(file.path), file)
        for handle, line in enumerate(batch.data.split(b"\n"), first):
            if line.strip():
                try:
                    yield handle, loads(line)
                except BadRecord as error:
                    yield handle, error

    def _new_thread(self, id: str) -> Timeline:
        timeline = Timeline(id, self.file, History(self._format, self.store))
        timeline.relatives = partial(self._catalog.relatives, timeline)
        timeline.start_summary = self.start_summary
        self._catalog.add(timeline, self.place)
        return timeline
