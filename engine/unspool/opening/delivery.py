"""Handing batches of records to a reader, and salvaging what is damaged."""

from unspool.adapter.format import Format
from unspool.adapter.reader import Reader
from unspool.errors import BadRecord, SourceError
from unspool.opening.context import ReadingContext
from unspool.replay.faults import explain_fault
from unspool.sources.framing import Batch
from unspool.sources.open_file import OpenFile
from unspool.sources.salvage import behind_prefix, salvage
from unspool.values.codec import loads
from unspool.values.types import Json

TORN = "the file ends inside a record, as a writer that crashed or is still writing leaves it"


class Delivery:
    def __init__(self, format: Format, context: ReadingContext) -> None:
        self.format = format
        self.context = context
        self.reader: Reader = format.reader(context)

    def deliver(self, batch: Batch, home: OpenFile | None, *, small: bool) -> None:
        store, file = self.context.store, self.context.file
        if batch.data.isspace() and not batch.faults:
            store.count_lines(file, batch.first_line + batch.data.count(b"\n"))
            return
        first, parse = store.add(batch, file, home, small=small)
        lines = batch.data.split(b"\n")
        store.count_lines(file, store.place(first + len(lines) - 1)[1] or 0)
        take = self.reader.record
        for handle, line in enumerate(lines, first):
            try:
                record = parse(line)
            except ValueError:
                if line and not line.isspace():
                    torn = batch.torn and handle - first == len(lines) - 1
                    self._unusual(line, handle, batch.faults.get(handle - first), torn=torn)
                continue
            try:
                take(record, handle)
            except Exception as error:
                self._refused(error, line, handle)

    def _unusual(self, line: bytes, handle: int, fault: str | None, *, torn: bool) -> None:
        number = self.context.store.place(handle)[1]
        if fault is not None:
            self._damage(line, number, fault, torn=torn)
            return
        try:
            record = loads(line)
        except BadRecord as error:
            self._salvage(line, number, str(error), torn=torn)
        else:
            self._take(record, line, handle)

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

    def _take(self, record: Json, line: bytes, handle: int) -> None:
        try:
            self.reader.record(record, handle)
        except Exception as error:
            self._refused(error, line, handle)

    def _refused(self, error: Exception, line: bytes, handle: int) -> None:
        if isinstance(error, SourceError):
            raise error
        self._damage(
            line,
            self.context.store.place(handle)[1],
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


def _record_behind_prefix(line: bytes) -> Json:
    try:
        return loads(inner) if (inner := behind_prefix(line)) else None
    except BadRecord:
        return None
