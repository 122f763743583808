"""One source each, read in the way that its format asks for."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path

from unspool.adapter.reader import Work
from unspool.errors import SourceError
from unspool.model.problem import Problem
from unspool.opening.catalog import Place
from unspool.opening.delivery import Delivery
from unspool.replay.timeline import Timeline
from unspool.sources.appended import AppendedFile, Turnover
from unspool.sources.decoding import decode_whole
from unspool.sources.framing import Batch, is_whole_record
from unspool.sources.open_file import OpenFile
from unspool.sources.pipe import Pipe
from unspool.sources.sample import growing_samples
from unspool.sources.store import SMALL_FILE_BYTES
from unspool.sources.stream import RecordStream
from unspool.values import limits


class NewRun(Exception):
    """A followed file no longer continues what was read, so its reader must start afresh."""

    def __init__(self, source: AppendedFile, turnover: Turnover) -> None:
        self.source = source
        self.turnover = turnover


class Feed(ABC):
    def __init__(self, path: Path, place: Place, *, named: bool) -> None:
        self.path = path
        self.place = place
        self.named = named
        self.stale = True
        self.size = 0
        self.bytes_read = 0
        self.failure: Problem | None = None
        # The line of a record that is still being written, or was left torn.
        self.unfinished_line: int | None = None

    @abstractmethod
    def read(self, delivery: Delivery, *, follow: bool) -> Work:
        """Deliver whatever is new."""

    def close(self) -> None:
        """Release what the feed holds open."""
        self.stale = False


class FileFeed(Feed):
    def __init__(
        self, path: Path, place: Place, *, named: bool, source: AppendedFile | None = None
    ) -> None:
        super().__init__(path, place, named=named)
        self.source = source
        # A file that is held open can be drained after a rotation.
        self.hold = named
        # For each rotation, the step that marks it in each thread.
        self._rotation_markers: list[dict[Timeline, int]] = []
        self._stream = RecordStream()

    def read(self, delivery: Delivery, *, follow: bool) -> Work:
        source = self.source = self.source or AppendedFile(self.path)
        if not source.file.held and not self.path.exists():
            return
        while chunk := source.read():
            if isinstance(chunk, Turnover):
                yield from self._turn_over(delivery, source, chunk)
                continue
            self.bytes_read = source.offset
            yield from self._deliver(delivery, source.file, self._stream.push(chunk))
        yield from self._deliver(delivery, source.file, self._stream.pause(final=not follow))
        self.unfinished_line = self._stream.unfinished_line
        for rotations_ago, missed in source.take_late_writes():
            cause = f"{missed:,} bytes were written to the old file after it was rotated"
            delivery.context.report(None, f"{cause}, and are not shown")
            markers = self._rotation_markers[-rotations_ago]
            for timeline in delivery.context.timelines:
                timeline.history.doubt_steps_after(markers.get(timeline, 0), cause)
        if not (follow and self.hold) and source.offset <= SMALL_FILE_BYTES:
            source.file.release()

    def close(self) -> None:
        if self.source:
            self.source.close()

    def _deliver(self, delivery: Delivery, file: OpenFile | None, batches: Iterable[Batch]) -> Work:
        for batch in batches:
            small = max(self.size, self.bytes_read) <= SMALL_FILE_BYTES
            delivery.deliver(batch, file, small=small)
            yield

    def _turn_over(self, delivery: Delivery, source: AppendedFile, turnover: Turnover) -> Work:
        for batch in self._stream.pause(final=True):
            # Steps may follow a record that is torn here, so it is damage like any other.
            batch.torn = False
            yield from self._deliver(delivery, None, [batch])
        self._stream, self.size = RecordStream(), 0
        if turnover in (Turnover.OVERWRITTEN, Turnover.REWRITTEN) or (
            turnover is Turnover.REPLACED and self._opens_run(delivery, source.file)
        ):
            self.source = None
            raise NewRun(source, turnover)
        context = delivery.context
        handle = context.keep(None)
        for timeline in context.timelines:
            timeline.history.add_marker(handle, turnover.value)
        if turnover is Turnover.ROTATED:
            self._rotation_markers.append({each: each.last_step for each in context.timelines})
        if skipped := source.skipped_file():
            cause = f"{skipped.name} seems to have been written and rotated between two looks"
            context.report(None, f"{cause}, and is not shown")
            for timeline in context.timelines:
                timeline.history.doubt_next_step(cause)

    def _opens_run(self, delivery: Delivery, file: OpenFile) -> bool:
        sample = next(
            each for each in growing_samples(file, named=True) if each.records or each.complete
        )
        return not sample.records or delivery.format.opens_run(sample.records[0])


class PipeFeed(Feed):
    """`head` is what detection has already taken from the pipe."""

    def __init__(self, path: Path, place: Place, pipe: Pipe, head: bytes, *, whole: bool) -> None:
        super().__init__(path, place, named=True)
        self.pipe = pipe
        self._held = bytearray(head)
        self._whole = whole
        self._stream = RecordStream()

    def read(self, delivery: Delivery, *, follow: bool) -> Work:
        yield from self._read_whole(delivery) if self._whole else self._read_records(delivery)

    def _read_records(self, delivery: Delivery) -> Work:
        while chunk := bytes(self._held) or self.pipe.read():
            self._held.clear()
            self.bytes_read += len(chunk)
            for batch in self._stream.push(chunk):
                delivery.deliver(batch, None, small=self.bytes_read <= SMALL_FILE_BYTES)
                yield
        for batch in self._stream.pause(final=self.pipe.ended):
            delivery.deliver(batch, None, small=True)

    def _read_whole(self, delivery: Delivery) -> Work:
        while chunk := self.pipe.read():
            self._held += chunk
            _check_size(len(self._held))
            yield
        last_line = self._held[self._held.rstrip().rfind(b"\n") + 1 :]
        if len(self._held) > self.bytes_read and (self.pipe.ended or is_whole_record(last_line)):
            self.bytes_read = len(self._held)
            yield from _deliver_version(delivery, bytes(self._held))


class WholeFileFeed(Feed):
    def __init__(self, path: Path, place: Place, *, named: bool) -> None:
        super().__init__(path, place, named=named)
        self.checksum: int | None = None

    def read(self, delivery: Delivery, *, follow: bool) -> Work:
        try:
            file = OpenFile(self.path)
        except SourceError:
            if self.path.exists():
                raise
            delivery.reader.removed()
            return
        try:
            size = file.status().st_size
            _check_size(size)
            data = file.read(0, size)
        finally:
            file.release()
        checksum = zlib.crc32(data)
        # A file that is rewritten in place is empty for a moment.
        if checksum != self.checksum and (data or self.checksum is None):
            self.checksum = checksum
            yield from _deliver_version(delivery, data)
        self.bytes_read = size


class DatabaseFeed(Feed):
    def __init__(self, path: Path, place: Place, *, named: bool) -> None:
        from unspool.sources.sqlite import SqliteFile

        super().__init__(path, place, named=named)
        self._database = SqliteFile(path)
        self._version: tuple[int, ...] | None = None
        # What went wrong with that version; it stands until the file changes.
        self._damage: SourceError | None = None

    def read(self, delivery: Delivery, *, follow: bool) -> Work:
        database, context = self._database, delivery.context
        if not self.path.exists():
            self._version = None
            return
        context.problems.pop(context.file, None)
        if database.wal_was_left():
            advice = (
                f"the latest rows are in {self.path.name}-wal, so copy or move that file with it"
            )
            context.report(None, f"its writer has gone, and {advice}", "warning")
        if (version := database.version()) != self._version:
            database.was_replaced = self._version is None or self._version[0] != version[0]
            self._version = None
            with database.reading():
                self._damage = None
                try:
                    yield from delivery.reader.poll(database)
                except SourceError as error:
                    self._damage = error
            # Without locks, a writer that came and went may have changed pages under the reading.
            is_sound = not database.read_unlocked or database.signature() == version[:-1]
            self._version = version if is_sound and "locked" not in str(self._damage) else None
        self.bytes_read = self.size
        if self._damage is not None:
            raise SourceError(str(self._damage))


def _check_size(size: int) -> None:
    if size > limits.RECORD_BYTES:
        limit = limits.in_mebibytes(limits.RECORD_BYTES)
        raise SourceError(f"it is larger than the limit of {limit} for one document")


def _deliver_version(delivery: Delivery, data: bytes) -> Work:
    context, text = delivery.context, decode_whole(data)
    context.problems.pop(context.file, None)
    context.store.count_lines(context.file, text.rstrip().count(b"\n") + 1)
    yield from delivery.reader.version(text)
