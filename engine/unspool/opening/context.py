"""The log's side of a reader: where its threads and problems go."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from unspool.adapter.format import Format
from unspool.adapter.threads import ThreadWriter, timeline_of
from unspool.errors import BadRecord, SourceError
from unspool.model.problem import Problem, Severity
from unspool.opening.catalog import Catalog, Place, free_name
from unspool.replay.history import History
from unspool.replay.timeline import Timeline
from unspool.sources.decoding import CHUNK_BYTES, uncompressed_name
from unspool.sources.framing import Batch
from unspool.sources.open_file import OpenFile
from unspool.sources.store import RecordStore
from unspool.sources.stream import RecordStream
from unspool.values.codec import loads
from unspool.values.types import Json, Key


class ReadingContext:
    """Implements `formats.reader.Context`."""

    def __init__(self, format: Format, store: RecordStore, catalog: Catalog) -> None:
        self.store = store
        self.file = ""
        self.threads: dict[str, ThreadWriter] = {}
        self.rank = Place(0, "")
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

    @property
    def timelines(self) -> list[Timeline]:
        return [timeline_of(thread) for thread in self.threads.values()]

    def open_thread(self, id: str, *, self_contained: bool = False) -> ThreadWriter:
        if id not in self.threads:
            timeline = self.listed.pop(id, None) or self._new_thread(id)
            self.threads[id] = thread = ThreadWriter(timeline, self)
            if self.early_damage and not self_contained:
                thread.doubt(self.early_damage)
        return self.threads[id]

    def free_id(self, wanted: str) -> str:
        return free_name(wanted, self.threads)

    def branch(self, source: ThreadWriter, step: int, id: str) -> ThreadWriter:  # TRANSITIONAL
        return source.branch(step, id)

    def rename(self, thread: ThreadWriter, id: str) -> None:
        self.threads[id] = self.threads.pop(thread.id)
        self._catalog.rename(timeline_of(thread), id)

    def drop(self, thread: ThreadWriter) -> None:
        del self.threads[thread.id]
        self._catalog.remove(timeline_of(thread))

    def drop_listed(self) -> None:
        while self.listed:
            self._catalog.remove(self.listed.popitem()[1])

    def record(self, ref: int) -> Json:
        return self.store.record(ref)

    def raw(self, ref: int) -> bytes | None:
        return self.store.raw(ref)

    def place(self, ref: int) -> tuple[str, int | None]:
        return self.store.place(ref)

    def part(self, ref: int, *path: Key) -> int:
        return self.store.part(ref, path)

    def keep(self, record: Json, line: int | None = None, file: str | None = None) -> int:
        return self.store.keep(record, file or self.file, line)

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
        self._catalog.add(timeline, self.rank)
        return timeline
