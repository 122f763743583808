"""Taking the user to a thread once it is read: the one asked for, a new run, or a new fork."""

from pathlib import Path
from typing import TYPE_CHECKING

from unspool.errors import UnspoolError
from unspool.replay.timeline import Timeline
from unspool.storage.notes import Breakpoint
from unspool_tui.session.cursor import Cursor

if TYPE_CHECKING:
    from unspool_tui.session.session import Session


class Usher:
    def __init__(self, session: "Session") -> None:
        self._session = session
        self._launch, self._workspace, self._catalog = (
            session.launch,
            session.workspace,
            session.catalog,
        )
        # Until then, the thread on show is only the best one found so far.
        self.has_chosen = False
        self.awaited_file: Path | None = None
        # The threads of a file whose restore has just been undone, which looks like an overwrite.
        self.undone: set[Timeline] = set()

    def lead(self, *, idle: bool) -> None:
        session = self._session
        if session.cursor and session.cursor.timeline not in self._catalog:
            session.cursor, self.has_chosen = None, False
        if session.cursor and session.cursor.timeline.retired and not session.cursor.succeeded:
            self._go_to_new_run(session.cursor)
        if not self.has_chosen and not self._workspace.scanning and self._catalog.timelines:
            self._go_as_launched(idle=idle)
        if self.awaited_file is not None and idle:
            self._go_to_awaited_file(self.awaited_file)

    def _go_as_launched(self, *, idle: bool) -> None:
        session, launch = self._session, self._launch
        try:
            timeline = self._thread_asked_for()
            if session.cursor is None or session.cursor.timeline is not timeline:
                session.select(timeline, by_user=False)
            if idle and not self._workspace.busy:
                if launch.at is not None:
                    found, step = timeline.locate(launch.at)
                    session.select(found).move(step)
                self.has_chosen = True
                self._add_launch_breakpoints()
        except UnspoolError as error:
            if idle and not launch.follow and not session.workspace.has_open_pipe:
                session.fatal = str(error)

    def _thread_asked_for(self) -> Timeline:
        if self._launch.thread is not None:
            return self._catalog.choose(self._launch.thread)
        return max(self._catalog.top_level(), key=lambda each: each.history_so_far.last > 0)

    def _add_launch_breakpoints(self) -> None:
        cursor, queries = self._session.cursor, self._launch.breakpoints
        if cursor and queries:
            with cursor.notes.editing():
                others = [each for each in cursor.notes.breakpoints if each.query not in queries]
                cursor.notes.breakpoints = [*others, *map(Breakpoint, queries)]
            self._session.guards[cursor].take_breakpoints()

    def _go_to_new_run(self, cursor: Cursor) -> None:
        successor = self._catalog.successor_of(cursor.timeline)
        if successor is None:
            return
        cursor.succeeded = True
        self._session.select(successor)
        if cursor.timeline in self.undone:
            # The backup of the restored version is kept, so its threads need not be.
            for timeline in self.undone:
                if timeline.retired and timeline in self._catalog:
                    self._catalog.remove(timeline)
        else:
            news = f"{successor.start_summary}; the old one is '{cursor.timeline.id}'"
            self._session.say(news, "warning")

    def _go_to_awaited_file(self, path: Path) -> None:
        self.awaited_file = None
        threads = [each for each, _ in self._catalog.tree() if Path(each.file) == path]
        cut = (each for each in threads if each.origin and each.origin.fingerprint)
        if timeline := next(cut, threads[0] if threads else None):
            self._session.jump(timeline.history_so_far.last, timeline)
            self._inherit_watches(self._session.cursors[timeline])
        elif cause := self._workspace.why_nothing_opened(path):
            self._session.fail(f"{path}: {cause}")

    def _inherit_watches(self, fork: Cursor) -> None:
        source, cursors = self._catalog.origin_of(fork.timeline), self._session.cursors
        watches = cursors[source].notes.watches if source in cursors else None
        if watches and not fork.notes.watches:
            with fork.notes.editing():
                fork.notes.watches = list(watches)
