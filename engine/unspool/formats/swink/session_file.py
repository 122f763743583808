"""Reading a JSONL session: its meta, its batches, and which lines a load leaves out."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Generator, Iterable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import accumulate, chain
from typing import NamedTuple, Self

from unspool.errors import BadRecord, UnreadableLine
from unspool.formats.reader import Work
from unspool.formats.swink.entries import Entry, EntryPool, Trouble, text_of
from unspool.formats.swink.files import ENTRY_TYPES, is_meta, is_session_line
from unspool.formats.swink.framed import Framed, framed, framed_lines
from unspool.sources.salvage import salvage
from unspool.values.codec import loads
from unspool.values.fields import as_object, lenient, present, required
from unspool.values.preview import clip, counted, preview
from unspool.values.types import Json, JsonObject

_VERSION = 1
_LINES_PER_SLICE = 100
_DAMAGED_TEXT_KEPT = 100_000
_UNCOMMITTED = "never committed"


class Part(Enum):
    MESSAGE = auto()
    STATE = auto()
    # An entry, or a line of an unknown kind.
    NOTE = auto()
    DAMAGE = auto()
    LEFT_OUT = auto()


class Item(NamedTuple):
    part: Part
    line: int
    record: Json
    entry: Entry | None = None
    # Why it is damage, or left out.
    cause: str = ""
    moved: bool = False
    # A message's place in the conversation.
    position: int = 0
    # What tells any other line from the rest, wherever a rewrite puts it.
    key: tuple[str, int] = ("", 0)
    # No damage stands before a state line.
    is_whole: bool = True


@dataclass
class Session:
    opening: JsonObject = field(default_factory=dict)
    last_commit: JsonObject = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)
    # Of a file that was only appended to, just those that may be new.
    items: list[Item] = field(default_factory=list)
    # The batch that is open at the end of the file; its writer may yet commit it.
    uncommitted: list[Item] = field(default_factory=list)
    troubles: list[Trouble] = field(default_factory=list)
    state: Item | None = None
    is_damaged: bool = False
    # How often each line that is no message has occurred, by its text.
    counts: Counter[str] = field(default_factory=Counter)

    @property
    def meta(self) -> JsonObject:
        return self.last_commit or self.opening

    @property
    def is_whole(self) -> bool:
        return bool(self.meta) and not self.is_damaged

    def continued(self) -> Self:
        """A copy for further lines to be read into."""
        entries, troubles, counts = self.entries.copy(), self.troubles.copy(), self.counts.copy()
        return replace(self, items=[], entries=entries, troubles=troubles, counts=counts)


class _Settled(NamedTuple):
    """A version that ended after a whole line and outside any batch, so that reading can go on."""

    # All but the first line, which an append overwrites.
    body: memoryview
    lines: int
    session: Session


class SessionFile:
    """Reads each version of a session. Of one that extends the last, it parses only the end."""

    def __init__(self) -> None:
        self._pool = EntryPool()
        self._settled: _Settled | None = None

    def read(self, data: bytes) -> Generator[None, None, Session]:
        start = data.find(b"\n") + 1
        opening = Framed(1, data[:start], None)
        has_meta_line, settled = _is_meta_line(opening), self._settled
        if settled and has_meta_line and data.startswith(settled.body, start):
            parser = _Parser(self._pool, settled.session.continued())
            rest, lines = data[start + len(settled.body) :], settled.lines
            yield from parser.take_all(chain([opening], framed_lines(rest, lines)))
        else:
            self._settled, parser = None, _Parser(self._pool, Session())
            rest, lines = data, 0
            yield from parser.take_all(framed(data))
        is_torn = not data.endswith(b"\n")
        can_go_on = has_meta_line and not (is_torn or parser.is_in_batch)
        session = parser.finish(is_torn=is_torn)
        if can_go_on:
            self._settled = _Settled(memoryview(data)[start:], lines + rest.count(b"\n"), session)
        return session


def _is_meta_line(line: Framed) -> bool:
    try:
        return is_meta(line.parse())
    except BadRecord:
        return False


class _Parser:
    def __init__(self, pool: EntryPool, session: Session) -> None:
        self._pool = pool
        self._session = session
        self._batch: list[Item] | None = None
        self._batch_line = self._last_line = 0

    @property
    def is_in_batch(self) -> bool:
        return self._batch is not None

    def take_all(self, pieces: Iterable[Framed]) -> Work:
        for number, piece in enumerate(pieces):
            self._take(piece, is_first=number == 0)
            if number % _LINES_PER_SLICE == 0:
                yield

    def _take(self, piece: Framed, *, is_first: bool) -> None:
        self._last_line = piece.line
        try:
            record = as_object(piece.parse(), "a line")
            if is_first and self._opens(record, piece.line):
                return
            if record.get("_append") is True and record.get("phase") == "begin":
                for item in self._discard_batch():
                    self._add(item)
                self._batch, self._batch_line = [], piece.line
            elif record.get("_meta") is True:
                self._session.last_commit = _meta(required(record, "data", dict), piece.line)
                batch, self._batch = self._batch or [], None
                for item in batch:
                    self._add(item)
            else:
                self._add(self._item(record, piece.line))
        except BadRecord as error:
            self._take_damaged(piece, str(error), is_first=is_first)

    def finish(self, *, is_torn: bool) -> Session:
        session, items = self._session, self._session.items
        session.uncommitted = self._discard_batch()
        last = items[-1] if items else None
        if is_torn and last and last.part is Part.DAMAGE and last.line == self._last_line:
            # Every frame before it stands, and there is no later one to doubt.
            items.pop()
            self._trouble(last.line, f"the file ends inside a record: {last.cause}", error=True)
        session.items = _in_time_order(items)
        return session

    def _opens(self, record: JsonObject, line: int) -> bool:
        """Take the first line, if it is the meta."""
        if not is_meta(record):
            text = "the first line is not a whole session meta, so swink refuses the whole file"
            self._trouble(line, text, error=True)
            if "id" not in record or "role" in record:
                return False
        self._session.opening = _meta(record, line)
        return True

    def _item(self, record: JsonObject, line: int) -> Item:
        if record.get("_state") is True:
            present(record, "data")
            return Item(Part.STATE, line, record)
        is_custom = record.get("_custom") is True
        if is_custom or "role" in record or record.get("entry_type") == "message":
            inner = record if is_custom or "role" in record else present(record, "data")
            return Item(Part.MESSAGE, line, inner, self._pool.entry(inner, is_custom=is_custom))
        if record.get("entry_type") in ENTRY_TYPES:
            required(record, "data", dict)
        return Item(Part.NOTE, line, record)

    def _add(self, item: Item) -> None:
        session = self._session
        if self._batch is not None:
            self._batch.append(item)
            return
        if item.part is Part.STATE and session.state is not None:
            text = f"a load ignores this state, because the one on line {session.state.line} wins"
            self._trouble(item.line, text)
            item = item._replace(part=Part.LEFT_OUT, cause="ignored, as a second state")
        elif item.part is Part.STATE:
            session.state = item = item._replace(is_whole=session.is_whole)
        elif item.part is Part.MESSAGE and (entry := item.entry) is not None:
            session.troubles += entry.troubles(item.line, "skips the line")
            session.is_damaged |= entry.message is None
            item = item._replace(position=len(session.entries))
            session.entries.append(entry)
        elif item.part is Part.NOTE and item.record.get("entry_type") not in ENTRY_TYPES:
            self._trouble(item.line, "a line of an unknown kind, which swink 0.12 skips")
        if item.part not in (Part.MESSAGE, Part.STATE):
            session.is_damaged |= item.part is Part.DAMAGE
            text = item.part.name + text_of(item.record)
            session.counts[text] += 1
            item = item._replace(key=(text, session.counts[text]))
        session.items.append(item)

    def _take_damaged(self, piece: Framed, cause: str, *, is_first: bool) -> None:
        if is_first:
            # No step: an append overwrites this line in place, so the next look may find it whole.
            self._trouble(piece.line, f"{cause}, so swink refuses the whole file", error=True)
            return
        if b'"_state"' in piece.data:
            cause += ", so swink fails to load this session with its state"
        text = clip(piece.data.decode(errors="backslashreplace"), _DAMAGED_TEXT_KEPT)
        self._add(Item(Part.DAMAGE, piece.line, text, cause=cause))
        pieces = salvage(piece.data, is_session_line) if piece.fault is None else []
        for whole in (each for each in pieces if each.whole and len(pieces) > 1):
            try:
                item = self._item(as_object(loads(whole.data)), piece.line)
            except BadRecord:
                continue
            self._add(item._replace(part=Part.LEFT_OUT, cause="on a damaged line"))

    def _discard_batch(self) -> list[Item]:
        if self._batch is None:
            return []
        batch, self._batch = self._batch, None
        text = (
            f"a load discards this batch of {counted(len(batch), 'record')}: it is {_UNCOMMITTED}"
        )
        self._trouble(self._batch_line, text)
        for item in batch:
            if item.part is Part.DAMAGE:
                self._trouble(item.line, item.cause, error=True)
        whole = (item for item in batch if item.part is not Part.DAMAGE)
        return [item._replace(part=Part.LEFT_OUT, cause=_UNCOMMITTED) for item in whole]

    def _trouble(self, line: int, text: str, *, error: bool = False) -> None:
        self._session.troubles.append(Trouble(line, text, "error" if error else "warning"))


def _meta(meta: JsonObject, line: int) -> JsonObject:
    version = meta.get("version", _VERSION)
    if version != _VERSION or type(version) is not int:
        raise UnreadableLine(
            line,
            f"swink session version {preview(version, 20)} is not supported; "
            f"this unspool reads version {_VERSION}",
        )
    return {"version": _VERSION, "sequence": 0} | meta


def _in_time_order(items: list[Item]) -> list[Item]:
    """A rewrite puts entries after all the messages; move each back before those that are later."""
    times = (lenient(item.record, "timestamp", int) if item.entry else 0 for item in items)
    latest = list(accumulate((time or 0 for time in times), max))
    placed = []
    for at, item in enumerate(items):
        is_entry = item.part is Part.NOTE
        time = lenient(item.record.get("data"), "timestamp", int) if is_entry else None
        if time is not None and time < latest[at]:
            placed.append(((bisect_right(latest, time), 0, time), item._replace(moved=True)))
        else:
            placed.append(((at, 1, 0), item))
    return [item for _, item in sorted(placed, key=lambda pair: pair[0])]
