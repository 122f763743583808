"""The versions of a JSONL session, as one timeline that keeps all that was seen."""

from dataclasses import dataclass, field
from pathlib import Path

from unspool.formats.reader import Context, Reader, Work
from unspool.formats.swink.files import Kind, thread_id
from unspool.formats.swink.notes import Aside, Noted, Saved
from unspool.formats.swink.runs import Runs
from unspool.formats.swink.session_file import Item, Part, Session, SessionFile
from unspool.formats.swink.telling import Standing, Teller, opening_of
from unspool.replay.timeline import Timeline
from unspool.values.equality import equal
from unspool.values.fields import lenient
from unspool.values.times import as_time
from unspool.values.types import Json

_STEPS_PER_SLICE = 50
_ONLY_LAST_STATE = "a swink session keeps only its last state"


@dataclass
class Progress:
    """Where the versions so far have left a run."""

    # Steps after its last show a batch that was still open.
    standing: Standing = field(default_factory=Standing)
    # The lines other than messages that are on the timeline, by their keys.
    shown: set[tuple[str, int]] = field(default_factory=set)


class SessionReader(Reader):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._file = SessionFile()
        self._runs: Runs | None = None
        self._progress: list[Progress] = []

    def version(self, data: bytes) -> Work:
        context = self.context
        session = yield from self._file.read(data)
        for trouble in session.troubles:
            context.report(*trouble)
        name = thread_id(Path(context.file), Kind.SESSION, session.meta)
        if not self._progress or _is_another_run(self._progress[-1].standing, session):
            self._progress.append(Progress())
        self._runs = self._runs or Runs(context, name)
        timeline = self._runs.arrange(range(len(self._progress)))[len(self._progress) - 1]
        timeline.title = lenient(session.meta, "title", str)
        timeline.metadata = session.meta | {"id": name}
        progress = self._progress[-1]
        timeline.history.revise(progress.standing.last_step)
        if progress.standing.last_step == 0:
            _start(timeline, session, name)
        teller = Teller(timeline.history, context.file, progress.standing)
        yield from _tell(teller, session, progress.shown)
        progress.standing = teller.finish()
        for item in session.uncommitted:
            _tell_other(teller, item)


def _is_another_run(old: Standing, session: Session) -> bool:
    before, after = opening_of(old.entries), opening_of(session.entries)
    was_only_emptied = after is None and bool(session.meta)
    return before not in (None, after) and not was_only_emptied


def _state_of(session: Session) -> Json:
    state = session.state.record["data"] if session.state else None
    return {} if state is None else state


def _start(timeline: Timeline, session: Session, name: str) -> None:
    with timeline.history.starting() as doc:
        created = as_time(session.meta.get("created_at"))
        doc.update_run(status="Pending", session_id=name, created_at=created)
        doc.set_trust("exact")
        if not session.meta:
            doc.set_trust("partial", "the start of the session is missing")
        elif not equal(_state_of(session), {}):
            doc.set_trust("partial", _ONLY_LAST_STATE)


def _tell(teller: Teller, session: Session, shown: set[tuple[str, int]]) -> Work:
    known = teller.head_for(session.entries, _state_of(session))
    for number, item in enumerate(session.items):
        if item.part is Part.MESSAGE and item.entry is not None:
            if item.position >= known:
                teller.say(item.entry, item.line)
        elif item.part is Part.STATE:
            if teller.state_differs:
                teller.save(item.record, item.line, Saved(Kind.SESSION, item.is_whole))
        elif item.key not in shown:
            shown.add(item.key)
            _tell_other(teller, item)
        if number % _STEPS_PER_SLICE == 0:
            yield
    if teller.state_differs:
        # A rewrite has taken the state line away.
        teller.save(None, None, Saved(Kind.SESSION, session.is_whole))


def _tell_other(teller: Teller, item: Item) -> None:
    if item.part is Part.DAMAGE:
        teller.add_damage(item.record, item.line, item.cause)
    elif item.part is Part.LEFT_OUT:
        teller.add(item.record, item.line, Aside(item.cause, item.entry and item.entry.message))
    else:
        teller.add(item.record, item.line, Noted(item.moved))
