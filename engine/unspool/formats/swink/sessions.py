"""JSONL sessions: a meta line, then records, some in batches that count only once committed."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Generator, Iterable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import NamedTuple, Self

from unspool.adapter import BadRecord, Context, Reader, ThreadWriter
from unspool.adapter.files import salvage
from unspool.adapter.reader import Work
from unspool.errors import UnreadableLine
from unspool.formats.swink.conversations import (
    STEPS_PER_SLICE,
    Finding,
    MessagePool,
    Progress,
    Runs,
    StepBuilder,
    StoredMessage,
    run_key,
    text_of,
)
from unspool.formats.swink.files import (
    ENTRY_TYPES,
    FileKind,
    RawRecord,
    is_meta,
    is_session_line,
    raw_records,
    thread_id,
)
from unspool.formats.swink.steps import EntryHint, ExcludedHint, SaveHint
from unspool.values.codec import loads
from unspool.values.equality import equal
from unspool.values.fields import as_object, lenient, present, required
from unspool.values.preview import clip, counted, preview
from unspool.values.times import as_time
from unspool.values.types import Json, JsonObject

_VERSION = 1
_LINES_PER_SLICE = 100
_DAMAGED_TEXT_KEPT = 100_000
_UNCOMMITTED = "never committed"


# One version of the file


class LineKind(Enum):
    MESSAGE = auto()
    STATE = auto()
    # An entry, or a line of an unknown kind.
    ENTRY = auto()
    DAMAGE = auto()
    # A line that swink does not load.
    EXCLUDED = auto()


class Item(NamedTuple):
    """One line of a session, classified."""

    kind: LineKind
    line: int
    record: Json
    message: StoredMessage | None = None
    # Why it is damage, or excluded.
    cause: str = ""
    # It was placed by its time.
    moved: bool = False
    # A message's place in the conversation.
    position: int = 0
    # Identifies a line other than a message or the state across rewrites: its text and occurrence.
    key: tuple[str, int] = ("", 0)
    # For a state line: no damage comes before it.
    is_whole: bool = True


@dataclass
class Session:
    """One version of a session file, parsed."""

    opening: JsonObject = field(default_factory=dict)
    last_commit: JsonObject = field(default_factory=dict)
    messages: list[StoredMessage] = field(default_factory=list)
    # The lines in order. For a file that was only appended to, just the new ones.
    items: list[Item] = field(default_factory=list)
    # The batch that is open at the end of the file; its writer may yet commit it.
    uncommitted: list[Item] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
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
        messages, findings, counts = self.messages.copy(), self.findings.copy(), self.counts.copy()
        return replace(self, items=[], messages=messages, findings=findings, counts=counts)


class _ResumePoint(NamedTuple):
    """A version that ended after a whole line and outside any batch, so parsing can continue it."""

    # All but the first line, which an append overwrites.
    body: memoryview
    lines: int
    session: Session


class SessionFile:
    """Parses each version of a session; only the new lines, if it extends the last version."""

    def __init__(self) -> None:
        self._pool = MessagePool()
        self._resume_point: _ResumePoint | None = None

    def read(self, data: bytes) -> Generator[float | None, None, Session]:
        start = data.find(b"\n") + 1
        opening = RawRecord(1, data[:start])
        has_meta_line, point = _is_meta_line(opening), self._resume_point
        if point and has_meta_line and data.startswith(point.body, start):
            parser = _Parser(self._pool, point.session.continued())
            rest, lines = data[start + len(point.body) :], point.lines
            # With the first line before them, the new lines are framed as in the whole file.
            pieces = islice(raw_records(opening.data + rest), 1, None)
            new = (piece._replace(line=piece.line + lines - 1) for piece in pieces)
            yield from parser.take_all(chain([opening], new))
        else:
            self._resume_point, parser = None, _Parser(self._pool, Session())
            rest, lines = data, 0
            yield from parser.take_all(raw_records(data))
        is_torn = not data.endswith(b"\n")
        can_go_on = has_meta_line and not (is_torn or parser.is_in_batch)
        session = parser.finish(is_torn=is_torn)
        if can_go_on:
            self._resume_point = _ResumePoint(
                memoryview(data)[start:], lines + rest.count(b"\n"), session
            )
        return session


def _is_meta_line(line: RawRecord) -> bool:
    try:
        return is_meta(line.parse())
    except BadRecord:
        return False


class _Parser:
    """Reads lines into a `Session`, holding each batch back until its commit."""

    def __init__(self, pool: MessagePool, session: Session) -> None:
        self._pool = pool
        self._session = session
        self._batch: list[Item] | None = None
        self._batch_line = self._last_line = 0

    @property
    def is_in_batch(self) -> bool:
        return self._batch is not None

    def take_all(self, pieces: Iterable[RawRecord]) -> Work:
        for number, piece in enumerate(pieces):
            self._take(piece, is_first=number == 0)
            if number % _LINES_PER_SLICE == 0:
                yield None

    def _take(self, piece: RawRecord, *, is_first: bool) -> None:
        self._last_line = piece.line
        try:
            record = as_object(piece.parse(), "a line")
            if is_first and self._take_meta(record, piece.line):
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
        if is_torn and last and last.kind is LineKind.DAMAGE and last.line == self._last_line:
            # A torn last line gets no step: no frame comes after it to be uncertain.
            items.pop()
            self._report(last.line, f"the file ends inside a record: {last.cause}", error=True)
        session.items = _in_time_order(items)
        return session

    def _take_meta(self, record: JsonObject, line: int) -> bool:
        """Take the first line as the meta. Returns False if it is some other record."""
        if not is_meta(record):
            text = "the first line is not a whole session meta, so swink refuses the whole file"
            self._report(line, text, error=True)
            if "id" not in record or "role" in record:
                return False
        self._session.opening = _meta(record, line)
        return True

    def _item(self, record: JsonObject, line: int) -> Item:
        if record.get("_state") is True:
            present(record, "data")
            return Item(LineKind.STATE, line, record)
        is_custom = record.get("_custom") is True
        if is_custom or "role" in record or record.get("entry_type") == "message":
            inner = record if is_custom or "role" in record else present(record, "data")
            return Item(LineKind.MESSAGE, line, inner, self._pool.get(inner, is_custom=is_custom))
        if record.get("entry_type") in ENTRY_TYPES:
            required(record, "data", dict)
        return Item(LineKind.ENTRY, line, record)

    def _add(self, item: Item) -> None:
        session = self._session
        if self._batch is not None:
            self._batch.append(item)
            return
        if item.kind is LineKind.STATE and session.state is not None:
            text = f"a load ignores this state, because the one on line {session.state.line} wins"
            self._report(item.line, text)
            item = item._replace(kind=LineKind.EXCLUDED, cause="ignored, as a second state")
        elif item.kind is LineKind.STATE:
            session.state = item = item._replace(is_whole=session.is_whole)
        elif item.kind is LineKind.MESSAGE and (message := item.message) is not None:
            session.findings += message.findings(item.line, "skips the line")
            session.is_damaged |= not message.is_readable
            item = item._replace(position=len(session.messages))
            session.messages.append(message)
        elif item.kind is LineKind.ENTRY and item.record.get("entry_type") not in ENTRY_TYPES:
            self._report(item.line, "a line of an unknown kind, which swink 0.12 skips")
        if item.kind not in (LineKind.MESSAGE, LineKind.STATE):
            session.is_damaged |= item.kind is LineKind.DAMAGE
            text = item.kind.name + text_of(item.record)
            session.counts[text] += 1
            item = item._replace(key=(text, session.counts[text]))
        session.items.append(item)

    def _take_damaged(self, piece: RawRecord, cause: str, *, is_first: bool) -> None:
        if is_first:
            # No step: an append overwrites this line in place, so the next look may find it whole.
            self._report(piece.line, f"{cause}, so swink refuses the whole file", error=True)
            return
        if b'"_state"' in piece.data:
            cause += ", so swink fails to load this session with its state"
        text = clip(piece.data.decode(errors="backslashreplace"), _DAMAGED_TEXT_KEPT)
        self._add(Item(LineKind.DAMAGE, piece.line, text, cause=cause))
        pieces = salvage(piece.data, is_session_line) if piece.fault is None else []
        for whole in (each for each in pieces if each.whole and len(pieces) > 1):
            try:
                item = self._item(as_object(loads(whole.data)), piece.line)
            except BadRecord:
                continue
            self._add(item._replace(kind=LineKind.EXCLUDED, cause="on a damaged line"))

    def _discard_batch(self) -> list[Item]:
        if self._batch is None:
            return []
        batch, self._batch = self._batch, None
        text = (
            f"a load discards this batch of {counted(len(batch), 'record')}: it is {_UNCOMMITTED}"
        )
        self._report(self._batch_line, text)
        for item in batch:
            if item.kind is LineKind.DAMAGE:
                self._report(item.line, item.cause, error=True)
        whole = (item for item in batch if item.kind is not LineKind.DAMAGE)
        return [item._replace(kind=LineKind.EXCLUDED, cause=_UNCOMMITTED) for item in whole]

    def _report(self, line: int, text: str, *, error: bool = False) -> None:
        self._session.findings.append(Finding(line, text, "error" if error else "warning"))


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
    """Move each entry back before the messages that are later than it.

    swink puts entries after all the messages when it rewrites a file.
    """
    times = (lenient(item.record, "timestamp", int) if item.message else 0 for item in items)
    latest = list(accumulate((time or 0 for time in times), max))
    placed = []
    for at, item in enumerate(items):
        is_entry = item.kind is LineKind.ENTRY
        time = lenient(item.record.get("data"), "timestamp", int) if is_entry else None
        if time is not None and time < latest[at]:
            placed.append(((bisect_right(latest, time), 0, time), item._replace(moved=True)))
        else:
            placed.append(((at, 1, 0), item))
    return [item for _, item in sorted(placed, key=lambda pair: pair[0])]


# Successive versions


@dataclass
class _Run:
    """What the versions read so far have put on one run's thread."""

    # Any steps after its `last_step` show a batch that was still open.
    progress: Progress = field(default_factory=Progress)
    # The lines other than messages that are on the thread, by their keys.
    shown: set[tuple[str, int]] = field(default_factory=set)


class SessionReader(Reader):
    """Reads each version of a session file, keeping all that was seen, as a thread for each run."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._file = SessionFile()
        self._runs: Runs | None = None
        self._seen: list[_Run] = []

    def version(self, data: bytes) -> Work:
        context = self.context
        session = yield from self._file.read(data)
        for finding in session.findings:
            context.report(*finding)
        name = thread_id(Path(context.file), FileKind.SESSION, session.meta)
        if not self._seen or _is_another_run(self._seen[-1].progress, session):
            self._seen.append(_Run())
        self._runs = self._runs or Runs(context, name)
        thread = self._runs.arrange(range(len(self._seen)))[len(self._seen) - 1]
        thread.title = lenient(session.meta, "title", str)
        thread.metadata = session.meta | {"id": name}
        run = self._seen[-1]
        thread.truncate(run.progress.last_step)
        if run.progress.last_step == 0:
            _start(thread, session, name)
        builder = StepBuilder(context, thread, context.file, run.progress)
        yield from _add_steps(builder, session, run.shown)
        run.progress = builder.finish()
        for item in session.uncommitted:
            _add_line(builder, item)


def _is_another_run(old: Progress, session: Session) -> bool:
    before, after = run_key(old.messages), run_key(session.messages)
    was_only_emptied = after is None and bool(session.meta)
    return before not in (None, after) and not was_only_emptied


def _state_of(session: Session) -> Json:
    state = session.state.record["data"] if session.state else None
    return {} if state is None else state


def _start(thread: ThreadWriter, session: Session, name: str) -> None:
    with thread.start() as doc:
        created = as_time(session.meta.get("created_at"))
        doc.update_run(status="Pending", session_id=name, created_at=created)
        doc.set_trust("exact")
        if not session.meta:
            doc.set_trust("partial", "the start of the session is missing")
        elif not equal(_state_of(session), {}):
            doc.set_trust("partial", "a swink session keeps only its last state")


def _add_steps(builder: StepBuilder, session: Session, shown: set[tuple[str, int]]) -> Work:
    known = builder.begin(session.messages, _state_of(session))
    for number, item in enumerate(session.items):
        if item.kind is LineKind.MESSAGE and item.message is not None:
            if item.position >= known:
                builder.add_message(item.message, item.line)
        elif item.kind is LineKind.STATE:
            if builder.state_differs:
                builder.save(item.record, item.line, SaveHint(FileKind.SESSION, item.is_whole))
        elif item.key not in shown:
            shown.add(item.key)
            _add_line(builder, item)
        if number % STEPS_PER_SLICE == 0:
            yield None
    if builder.state_differs:
        # A rewrite has taken the state line away.
        builder.save(None, None, SaveHint(FileKind.SESSION, session.is_whole))


def _add_line(builder: StepBuilder, item: Item) -> None:
    if item.kind is LineKind.DAMAGE:
        builder.add_damage(item.record, item.line, item.cause)
    elif item.kind is LineKind.EXCLUDED and item.message is not None:
        builder.add_excluded(item.message, item.line, item.cause)
    elif item.kind is LineKind.EXCLUDED:
        builder.add(item.record, item.line, ExcludedHint(item.cause))
    else:
        builder.add(item.record, item.line, EntryHint(item.moved))
