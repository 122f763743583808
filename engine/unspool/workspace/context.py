"""The workspace's side of a reader: its context, and the dispatcher that gives it records."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from unspool.adapter.files import stem_of
from unspool.adapter.format import Format
from unspool.adapter.reader import Listing, Reader, TakesRuns
from unspool.adapter.threads import ThreadWriter, move_to_timeline, timeline_of
from unspool.errors import BadRecord, SourceError
from unspool.model.problem import Problem, Severity
from unspool.replay.faults import explain_fault
from unspool.replay.history import History
from unspool.replay.timeline import Timeline, TimelineHost
from unspool.sources.decoding import CHUNK_BYTES
from unspool.sources.framing import Batch
from unspool.sources.open_file import OpenFile
from unspool.sources.salvage import behind_prefix, salvage
from unspool.sources.store import Parser, RecordStore
from unspool.sources.stream import RecordStream
from unspool.values.codec import loads
from unspool.values.types import Json, Key
from unspool.workspace.catalog import Catalog, Place, free_name

TORN = "the file ends inside a record, as a writer that crashed or is still writing leaves it"


class ReadingContext:
    """Implements `adapter.Context`: it holds the threads and problems of one reader."""

    def __init__(
        self, format: Format, store: RecordStore, catalog: Catalog, host: TimelineHost
    ) -> None:
        self.store = store
        self.file = ""
        self.threads: dict[str, ThreadWriter] = {}
        # The place of the file being read, which settles collisions of thread ids.
        self.rank = Place(0, "")
        self.problems: defaultdict[str, list[Problem]] = defaultdict(list)
        # Listed from a file's first lines, and not yet opened by the reader.
        self.listed: dict[str, Timeline] = {}
        self.wants_all = self.is_partly_read = False
        self.wants_list = True
        self.sought: set[str] = set()
        # What was read then depends on more than the sources.
        self.has_read_other_files = False
        # For threads yet to be opened: why their start may be missing, and how step 0 reads.
        self.early_damage: str | None = None
        self.start_summary = "start"
        self.reader: Reader | None = None
        self._format = format
        self._catalog = catalog
        self._host = host

    @property
    def stem(self) -> str:
        return "stdin" if self.file == "-" else stem_of(Path(self.file))

    def list_thread(self, listing: Listing) -> None:
        if listing.id not in self.listed:
            self.listed[listing.id] = self._new_thread(listing.id)
            self.listed[listing.id].is_unread = True
        timeline = self.listed[listing.id]
        timeline.title, timeline.parent = listing.title, listing.parent
        timeline.origin, timeline.listed_time = listing.origin, listing.updated_at
        timeline.parent_call = listing.parent_call

    def unlist_thread(self, id: str) -> None:
        if id in self.listed:
            self._catalog.remove(self.listed.pop(id))

    def wants(self, id: str) -> bool:
        listed = self.listed.get(id)
        return self.wants_all or id in self.threads or not (listed is None or listed.is_unread)

    @property
    def timelines(self) -> list[Timeline]:
        return [timeline_of(thread) for thread in self.threads.values()]

    def open_thread(self, id: str, *, self_contained: bool = False) -> ThreadWriter:
        if id not in self.threads:
            timeline = self.listed.pop(id, None) or self._new_thread(id)
            timeline.is_unread = False
            timeline.history_so_far.request_source = self.reader
            self.threads[id] = thread = ThreadWriter(timeline, self)
            if self.early_damage and not self_contained:
                thread.doubt(self.early_damage)
        return self.threads[id]

    def free_id(self, wanted: str) -> str:
        return free_name(wanted, self.threads)

    def rename(self, thread: ThreadWriter, id: str) -> None:
        self.threads[id] = self.threads.pop(thread.id)
        if id in self.listed:
            own = timeline_of(thread)
            move_to_timeline(thread, self.listed.pop(id))
            self._catalog.remove(own)
        else:
            self._catalog.rename(timeline_of(thread), id)

    def drop(self, thread: ThreadWriter) -> None:
        del self.threads[thread.id]
        self._catalog.remove(timeline_of(thread))

    def clear(self) -> None:
        """Forget all that was read. The threads stay listed, to be filled again."""
        for id, thread in self.threads.items():
            self.listed[id] = timeline = timeline_of(thread)
            timeline.history_so_far.clear()
            timeline.history_so_far.request_source = None
        self.threads.clear()
        self.problems.clear()
        self.store.close()
        self.store.clear()
        self.early_damage = None

    def drop_listed(self) -> None:
        """Forget the listed threads that were asked for, and that the reader did not find."""
        if self.is_partly_read:
            return  # One may have been asked for since the poll, or the database may be locked.
        for id in [id for id, timeline in self.listed.items() if not timeline.is_unread]:
            self.unlist_thread(id)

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
        self.has_read_other_files = True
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
        for ref, line in enumerate(batch.data.split(b"\n"), first):
            if line.strip():
                try:
                    yield ref, loads(line)
                except BadRecord as error:
                    yield ref, error

    def _new_thread(self, id: str) -> Timeline:
        timeline = Timeline(id, self.file, History(self._format, self.store), self._host)
        timeline.start_summary = self.start_summary
        self._catalog.add(timeline, self.rank)
        return timeline


class Dispatcher:
    """Parses batches of lines for a reader, and salvages what it can of damaged ones."""

    def __init__(self, format: Format, context: ReadingContext) -> None:
        self.format = format
        self.context = context
        self.reader: Reader = format.reader(context)
        context.reader = self.reader

    def dispatch(self, batch: Batch, home: OpenFile | None, small: bool) -> None:
        store, file = self.context.store, self.context.file
        if batch.data.isspace() and not batch.faults:
            store.count_lines(file, batch.first_line + batch.data.count(b"\n"))
            return
        first, parse = store.add(batch, file, home, small=small)
        lines = batch.data.split(b"\n")
        store.count_lines(file, store.place(first + len(lines) - 1)[1] or 0)
        take = self.reader.record
        if isinstance(self.reader, TakesRuns) and (records := _all_parsed(lines, parse)):
            for at in self.reader.take_runs(records, first):
                try:
                    take(records[at], first + at)
                except Exception as error:
                    self._refused(error, lines[at], first + at)
            return
        for ref, line in enumerate(lines, first):
            try:
                record = parse(line)
            except ValueError:
                if line and not line.isspace():
                    torn = batch.torn and ref - first == len(lines) - 1
                    self._unusual(line, ref, batch.faults.get(ref - first), torn=torn)
                continue
            try:
                take(record, ref)
            except Exception as error:
                self._refused(error, line, ref)

    def _unusual(self, line: bytes, ref: int, fault: str | None, *, torn: bool) -> None:
        number = self.context.store.place(ref)[1]
        if fault is not None:
            self._damage(line, number, fault, torn=torn)
            return
        try:
            record = loads(line)
        except BadRecord as error:
            self._salvage(line, number, str(error), torn=torn)
        else:
            self._take(record, line, ref)

    def _salvage(self, line: bytes, number: int | None, cause: str, *, torn: bool) -> None:
        if (record := _record_behind_prefix(line)) is not None and (
            self.reader.takes_prefixed(record) or self.format.recognises(record)
        ):
            self._take(record, line, self.context.keep(record, number))
            return
        if self.reader.unparsed(line.decode(errors="backslashreplace"), number, cause):
            return
        pieces = salvage(line, self.format.recognises)
        for piece in pieces:
            try:
                record = loads(piece.data)
                if not piece.whole:
                    raise BadRecord(cause)
            except BadRecord as error:
                # A column within a later piece would not be the line's.
                why = (
                    str(error)
                    if piece is pieces[0]
                    else f"after a whole record, the rest is {error}"
                )
                why = "zero bytes stand where data was lost" if b"\0" in piece.data else why
                self._damage(piece.data, number, why, torn=torn and piece is pieces[-1])
            else:
                self._take(record, piece.data, self.context.keep(record, number))

    def _take(self, record: Json, line: bytes, ref: int) -> None:
        try:
            self.reader.record(record, ref)
        except Exception as error:
            self._refused(error, line, ref)

    def _refused(self, error: Exception, line: bytes, ref: int) -> None:
        if isinstance(error, SourceError):
            raise error
        self._damage(
            line,
            self.context.store.place(ref)[1],
            explain_fault(error, self.format.name),
            torn=False,
        )

    def _damage(self, data: bytes, line: int | None, cause: str, *, torn: bool) -> None:
        if torn:
            # Every frame before it stands, and there is no later one to doubt.
            self.context.report(line, f"{TORN}: {cause}")
            return
        if not self.context.threads:
            self.context.early_damage = f"line {line} is damaged and may be this thread's"
        self.reader.damaged(data.decode(errors="backslashreplace"), line, cause)


def _all_parsed(lines: list[bytes], parse: Parser) -> list[Json] | None:
    try:
        return list(map(parse, lines))
    except ValueError:
        return None


def _record_behind_prefix(line: bytes) -> Json:
    try:
        return loads(inner) if (inner := behind_prefix(line)) else None
    except BadRecord:
        return None
