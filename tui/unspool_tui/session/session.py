"""Everything that the debugger has open."""

import time
from collections.abc import Callable
from pathlib import Path

from unspool.errors import UnspoolError
from unspool.model.origin import Origin
from unspool.model.problem import Problem
from unspool.model.run_state import TERMINAL_STATUSES
from unspool.replay.timeline import Timeline
from unspool.sources.source import shown_path, signature_of
from unspool.workspace.log import Log
from unspool.workspace.workspace import Workspace
from unspool_tui.launch import Launch
from unspool_tui.session.agents import Agents
from unspool_tui.session.cursor import Cursor
from unspool_tui.session.guard import Guard
from unspool_tui.session.jobs import Job, Jobs
from unspool_tui.session.notice import Notice
from unspool_tui.session.usher import Usher
from unspool_tui.wording import plain_json_notice

_JUMPS_KEPT = 100
# Problems and findings are recounted no more often than this many times what that takes.
_RECOUNT_SPACING = 20


class Session:
    """`wake` asks, from any thread, for `look` and `work` to be called soon."""

    def __init__(self, launch: Launch, wake: Callable[[], None]) -> None:
        self.launch = launch
        self.workspace = Workspace(
            launch.format_name, follow=True, wake=wake, standard_input=launch.standard_input
        )
        self.catalog = self.workspace.catalog
        self.log = Log(self.workspace, list(launch.paths))
        self.jobs = Jobs(wake, self.fail)
        self.cursor: Cursor | None = None
        self.cursors: dict[Timeline, Cursor] = {}
        self.guards: dict[Cursor, Guard] = {}
        self.jumps: list[tuple[Timeline, int]] = []
        self.notice: Notice | None = None
        self.problems: list[Problem] = []
        self.agents = Agents(launch.agent_command)
        # Set when there is nothing to show and never will be; the program then ends with it.
        self.fatal: str | None = None
        self.first_read_done = False
        # What a dialog does is meant for the thread that it was opened on.
        self.is_under_dialog = False
        self._wake = wake
        self._usher = Usher(self)
        self._own_writes: dict[Path, object] = {}
        self._present_at_first: set[Timeline] = set()
        self._recount_at = 0.0
        self._counted_for: object = None
        for path in launch.paths:
            self.workspace.add(path)
        if launch.fork:
            self.show_file(*launch.fork)
        if launch.command:
            try:
                self.agents.start(list(launch.command))
            except UnspoolError as error:
                self.fatal = str(error)

    # What the user does

    def say(self, text: str, role: str = "text") -> None:
        self.notice = Notice(text, role)

    def fail(self, text: str) -> None:
        self.say(text, "error")

    def select(self, timeline: Timeline, *, by_user: bool = True) -> Cursor:
        self._usher.has_chosen |= by_user
        self.workspace.prioritise(timeline)
        if timeline not in self.cursors:
            self.cursors[timeline] = cursor = Cursor(timeline)
            self.guards[cursor] = Guard(cursor)
            self._load_notes(cursor)
            if not self.launch.format_name and (notice := plain_json_notice(timeline)):
                self.say(notice, "warning")
        self.cursor = self.cursors[timeline]
        self._recount_at = 0
        self._wake()
        return self.cursor

    def jump(self, step: int, timeline: Timeline | None = None) -> None:
        """Move somewhere that Ctrl+O comes back from."""
        cursor = self.cursor
        if cursor is not None and (timeline or cursor.timeline, step) != (
            cursor.timeline,
            cursor.step,
        ):
            self.jumps = [*self.jumps[-_JUMPS_KEPT:], (cursor.timeline, cursor.step)]
        if cursor := self.select(timeline) if timeline else cursor:
            cursor.move(step)

    def show_file(self, path: Path, origin: Origin | None) -> None:
        """Open one more file, and go to its thread once that is read."""
        self.workspace.add(path, origin=origin)
        self._usher.awaited_file = path
        self._wake()

    def note_own_write(self, file: Path, *, undoes_restore: bool = False) -> None:
        """A file that the debugger has just written is not live for that reason."""
        self._own_writes[file] = signature_of(file)
        self._usher.undone = set(self.workspace.reopen(file) if undoes_restore else ())
        self._wake()

    def is_live(self, timeline: Timeline) -> bool:
        guard = self.guards.get(self.cursors[timeline]) if timeline in self.cursors else None
        if guard and guard.link.state is not None:
            return guard.link.state != "gone"
        file = Path(timeline.file)
        signature = self.workspace.signature(file)
        if file in self._own_writes and self._own_writes[file] == signature:
            return False
        over = timeline.history_so_far.head.run.status in TERMINAL_STATUSES
        return self.workspace.is_live(timeline) and not over

    def cuts_of(self, timeline: Timeline) -> list[int]:
        """The steps after which this thread was forked, or the threads that it came from were."""
        cuts: list[int] = []
        above: Timeline | None = timeline
        while above and above.origin and (step := above.origin.step) is not None:
            if cuts and step >= cuts[-1]:
                break
            cuts += [step] if above.origin.kind != "sideChat" else []
            above = self.catalog.origin_of(above) if cuts else None
        return cuts

    def close(self) -> None:
        self.jobs.cancel_awaited()
        for guard in self.guards.values():
            guard.link.close()
        self.agents.stop()
        self.workspace.close()

    # Keeping up

    @property
    def busy(self) -> bool:
        return self.workspace.busy or bool(self.jobs)

    def look(self) -> None:
        self.workspace.look(self.cursor.timeline if self.cursor else None)

    def work(self, seconds: float) -> bool:
        """Read and search for about this long. Returns whether a job has finished."""
        deadline, finished = time.perf_counter() + seconds, False
        while self.busy and time.perf_counter() < deadline:
            if not self.jobs.awaited or not self.first_read_done:
                self.workspace.work()
            if self.jobs:
                finished |= self.jobs.work()
        return finished

    def settle(self) -> None:
        """Bring cursors, breakpoints and agents up to what has been read."""
        try:
            self._choose_thread()
            for cursor, guard in self.guards.items():
                self._settle_thread(cursor, guard)
            if time.monotonic() >= self._recount_at:
                self.recount()
        except (UnspoolError, OSError) as error:
            self.fail(str(error))
        self.notice = self.agents.notice_after(self.notice)

    def recount(self) -> None:
        """Bring the problems and the cursor's findings up to date."""
        started = time.monotonic()
        if self._counted_for != self.workspace.changes:
            self.problems, self._counted_for = self.workspace.problems(), self.workspace.changes
        if self.cursor:
            self.cursor.update_findings(
                running=self.is_live(self.cursor.timeline) or self.workspace.busy
            )
        self._recount_at = started + (time.monotonic() - started) * _RECOUNT_SPACING

    def _choose_thread(self) -> None:
        idle = not self.workspace.busy
        self._usher.lead(idle=idle)
        if idle and not self.first_read_done:
            self.first_read_done = True
            self._present_at_first = set(self.catalog.timelines.values())
        if idle and not (self.catalog.timelines or self.launch.follow or self.fatal):
            causes = ((path, self.workspace.why_nothing_opened(path)) for path in self.launch.paths)
            self.fatal = next((f"{shown_path(at)}: {why}" for at, why in causes if why), None)

    def _load_notes(self, cursor: Cursor) -> None:
        try:
            cursor.notes.load()
        except UnspoolError as error:
            self.fail(str(error))
        self.guards[cursor].take_breakpoints()

    def _settle_thread(self, cursor: Cursor, guard: Guard) -> None:
        cursor.keep_place()
        timeline = cursor.timeline
        if timeline.retired:
            guard.link.close()  # The agent of the new run is its own thread's to control.
        reading = self.workspace.is_behind_on(timeline)
        if guard.checked_to is None and not reading and self.first_read_done:
            born_live = timeline not in self._present_at_first and cursor.following
            guard.checked_to = (
                0
                if born_live and (self.launch.follow or timeline.start_summary != "start")
                else cursor.last
            )
            cursor.seen_to = cursor.last
            cursor.place_marks()
        for name, search in (("search", cursor.search), ("filter", cursor.filter)):
            if search and not search.complete and (cursor, name) not in self.jobs:
                self.jobs.start((cursor, name), Job(search.update(), lambda: None))
        if not guard.complete and guard not in self.jobs:
            self.jobs.start(guard, Job(guard.update(), lambda: None))
        if hit := guard.new_hit():
            self._stop_at(cursor, guard, *hit)
        elif cursor.following:
            reached = (
                cursor.last if guard.checked_to is None else max(cursor.step, guard.checked_to)
            )
            cursor.move(reached)
            cursor.following = True
        if timeline.retired:
            return
        is_caught_up = not reading and self._usher.has_chosen
        guard.tell_agent(self.workspace.bytes_read(timeline) if is_caught_up else None)
        if guard.link.state == "gone" and not guard.link.restore_taken:
            guard.link.forget_restore()
            self.say("The agent has gone without confirming the restore.", "warning")

    def _stop_at(self, cursor: Cursor, guard: Guard, step: int, query: str) -> None:
        if cursor.following or guard.link.in_control:
            cursor.move(step)
            cursor.following = False
            if guard.link.in_control and not self.is_under_dialog:
                self.cursor = cursor
        where = "" if cursor is self.cursor else f" of {cursor.timeline.id[:40]}"
        held = "; the agent is paused, p continues" if guard.link.in_control else ""
        self.say(f"Breakpoint hit at step {step}{where}: {query}{held}", "changed")
