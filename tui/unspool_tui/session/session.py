"""Everything that the debugger has open."""

import time
from collections.abc import Callable
from pathlib import Path

from unspool.analysis.sub_agents import SubAgents
from unspool.errors import ThreadChoiceError, UnspoolError
from unspool.model.origin import Origin
from unspool.model.problem import Problem
from unspool.model.run_state import TERMINAL_STATUSES
from unspool.replay.timeline import Timeline
from unspool.sources.source import shown_path, signature_of
from unspool.storage.pins import Breakpoint
from unspool.workspace.log import Log
from unspool.workspace.registry import format_warnings
from unspool.workspace.workspace import Workspace
from unspool_tui.launch import Launch
from unspool_tui.session.agents import Agents
from unspool_tui.session.breakpoints import Breakpoints
from unspool_tui.session.cursor import Cursor
from unspool_tui.session.jobs import Job, Jobs
from unspool_tui.session.notice import Notice
from unspool_tui.session.questions import Questions
from unspool_tui.session.rows import Level
from unspool_tui.session.runs import Runs
from unspool_tui.wording import plain_json_notice, thread_label

_JUMPS_KEPT = 100
# Problems and findings are recounted no more often than this many times what that takes.
_RECOUNT_SPACING = 20


class Session:
    """The debugger's state.

    `wake` asks, from any thread, for `look` and `work` to be called soon.
    """

    def __init__(self, launch: Launch, wake: Callable[[], None]) -> None:
        self.launch = launch
        self.workspace = Workspace(
            launch.format_name, follow=True, wake=wake, standard_input=launch.standard_input
        )
        self.catalog = self.workspace.catalog
        self.log = Log(self.workspace, list(launch.paths))
        self.jobs = Jobs(wake, self.fail)
        self.runs = Runs(self.workspace, self.jobs)
        self.level: Level = "tools"
        self.cursor: Cursor | None = None
        self.cursors: dict[Timeline, Cursor] = {}
        self.breakpoints: dict[Cursor, Breakpoints] = {}
        self.jumps: list[tuple[Timeline, int]] = []
        # By the place of a jump in that list: how to reopen the dialog that it was made from.
        self.left_dialogs: dict[int, Callable[[], object]] = {}
        self.notice: Notice | None = None
        self.problems: list[Problem] = []
        self.agents = Agents(launch.agent_command)
        self.questions = Questions()
        # Set when there is nothing to show and never will be; the program then ends with it.
        self.fatal: str | None = None
        self.first_read_done = self.has_painted = False
        # What a dialog does is meant for the thread that it was opened on.
        self.is_under_dialog = False
        self._wake = wake
        self._selector = ThreadSelector(self)
        self._own_writes: dict[Path, object] = {}
        self._present_at_first: set[Timeline] = set()
        self._children: SubAgents | None = None
        self._children_for: object = None
        self._recount_at = 0.0
        self._counted_for: object = None
        for path in launch.paths:
            self.workspace.add(path, thread=launch.thread)
        if launch.fork:
            self.show_file(*launch.fork)
        if launch.command:
            try:
                self.agents.start(list(launch.command), launch.command_folder)
            except UnspoolError as error:
                self.fatal = str(error)

    # What the user does

    def notify(self, text: str, role: str = "text") -> None:
        self.notice = Notice(text, role)

    def fail(self, text: str) -> None:
        self.notify(text, "error")

    def select(self, timeline: Timeline, *, by_user: bool = True) -> Cursor:
        self._selector.has_chosen |= by_user
        self.workspace.prioritise(timeline)
        if timeline not in self.cursors:
            self.cursors[timeline] = cursor = Cursor(timeline, self.level)
            self.breakpoints[cursor] = Breakpoints(cursor)
            self._load_pins(cursor)
            if not self.launch.format_name and (notice := plain_json_notice(timeline)):
                self.notify(notice, "warning")
        self.cursor = self.cursors[timeline]
        self.cursor.rows.set_level(self.level)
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
            self.left_dialogs.pop(len(self.jumps) - 1, None)
        if cursor := self.select(timeline) if timeline else cursor:
            cursor.move(step)

    def jump_from_dialog(self, step: int, timeline: Timeline, reopen: Callable[[], object]) -> None:
        """Like `jump`, but Ctrl+O also brings the dialog back."""
        if cursor := self.cursor:
            self.jumps = [*self.jumps[-_JUMPS_KEPT:], (cursor.timeline, cursor.step)]
            self.left_dialogs[len(self.jumps) - 1] = reopen
        self.select(timeline).move(step)

    def show_file(self, path: Path, origin: Origin | None) -> None:
        """Open one more file, and go to its thread once that is read."""
        self.workspace.add(path, origin=origin)
        self._selector.awaited_file = path
        self._wake()

    def note_own_write(self, file: Path, *, undoes_restore: bool = False) -> None:
        """Remember that the debugger wrote this file, so that the change is not shown as live."""
        self._own_writes[file] = signature_of(file)
        self._selector.undone = set(self.workspace.reopen(file) if undoes_restore else ())
        self._wake()

    def is_live(self, timeline: Timeline) -> bool:
        breakpoints = (
            self.breakpoints.get(self.cursors[timeline]) if timeline in self.cursors else None
        )
        if breakpoints and breakpoints.link.state is not None:
            return breakpoints.link.state != "gone"
        file = Path(timeline.file)
        signature = self.workspace.signature(file)
        if file in self._own_writes and self._own_writes[file] == signature:
            return False
        over = timeline.history_so_far.head.run.status in TERMINAL_STATUSES
        return self.workspace.is_live(timeline) and not over

    def child_at(self, cursor: Cursor, number: int) -> Timeline | None:
        if self._children_for != (key := (cursor, self.catalog.changes, self.workspace.changes)):
            self._children_for, self._children = key, SubAgents(cursor.timeline)
        return self._children.at(cursor.read(number)) if self._children else None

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
        self.runs.stop()
        for breakpoints in self.breakpoints.values():
            breakpoints.link.close()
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
            for cursor, breakpoints in self.breakpoints.items():
                self._settle_thread(cursor, breakpoints)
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
        idle = not (self.workspace.busy or self.workspace.waiting)
        self._selector.update(idle=idle)
        if idle and not self.first_read_done:
            self.first_read_done = True
            for text in format_warnings()[:1]:
                self.notify(text, "warning")
            self._present_at_first = set(self.catalog.timelines.values())
        if idle and not (self.catalog.timelines or self.launch.follow or self.fatal):
            causes = ((path, self.workspace.why_nothing_opened(path)) for path in self.launch.paths)
            self.fatal = next((f"{shown_path(at)}: {why}" for at, why in causes if why), None)

    def _load_pins(self, cursor: Cursor) -> None:
        try:
            cursor.pins.load()
        except UnspoolError as error:
            self.fail(str(error))
        self.breakpoints[cursor].sync()

    def _settle_thread(self, cursor: Cursor, breakpoints: Breakpoints) -> None:
        cursor.keep_place()
        timeline = cursor.timeline
        if timeline.retired:
            breakpoints.link.close()  # The agent of the new run is its own thread's to control.
        reading = self.workspace.is_behind_on(timeline)
        if breakpoints.checked_to is None and not reading and self.first_read_done:
            born_live = timeline not in self._present_at_first and cursor.following
            breakpoints.checked_to = (
                0
                if born_live and (self.launch.follow or timeline.start_summary != "start")
                else cursor.last
            )
            cursor.seen_to = cursor.last
            cursor.place_marks()
        for name, search in (("search", cursor.search), ("filter", cursor.filter)):
            if search and not search.complete and (cursor, name) not in self.jobs:
                self.jobs.start((cursor, name), Job(search.update(), lambda: None))
        if not breakpoints.complete and breakpoints not in self.jobs:
            self.jobs.start(breakpoints, Job(breakpoints.update(), lambda: None))
        if hit := breakpoints.new_hit():
            self._stop_at(cursor, breakpoints, *hit)
        elif cursor.following:
            reached = (
                cursor.last
                if breakpoints.checked_to is None
                else max(cursor.step, breakpoints.checked_to)
            )
            cursor.follow_to(reached)
        if timeline.retired:
            return
        is_caught_up = not reading and self._selector.has_chosen
        breakpoints.update_agent(self.workspace.bytes_read(timeline) if is_caught_up else None)
        if breakpoints.link.state == "gone" and not breakpoints.link.restore_taken:
            breakpoints.link.forget_restore()
            self.notify("The agent has gone without confirming the restore.", "warning")

    def _stop_at(self, cursor: Cursor, breakpoints: Breakpoints, step: int, query: str) -> None:
        if cursor.following or breakpoints.link.in_control:
            cursor.move(step)
            cursor.following = False
            if breakpoints.link.in_control and not self.is_under_dialog:
                self.cursor = cursor
        where = "" if cursor is self.cursor else f" of {thread_label(cursor.timeline)[:40]}"
        held = "; the agent is paused, p continues" if breakpoints.link.in_control else ""
        self.notify(f"Breakpoint hit at step {step}{where}: {query}{held}", "changed")


# Taking the user to a thread once it is read: the one asked for, a new run, or a new fork.


class ThreadSelector:
    """Selects a thread once it has been read: the one asked for, a new run, or a new fork."""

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

    def update(self, *, idle: bool) -> None:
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
            if idle and not (self._workspace.busy or self._workspace.is_behind_on(timeline)):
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
        if (file := self._launch.first_file) is not None:
            threads = (each for each in self._catalog.timelines.values() if each.file == str(file))
            if (first := next(threads, None)) is None:
                raise ThreadChoiceError(f"{file}: it has no thread yet")
            return first
        return max(self._catalog.top_level(), key=lambda each: each.history_so_far.last > 0)

    def _add_launch_breakpoints(self) -> None:
        cursor, queries = self._session.cursor, self._launch.breakpoints
        if cursor and queries:
            with cursor.pins.editing():
                others = [each for each in cursor.pins.breakpoints if each.query not in queries]
                cursor.pins.breakpoints = [*others, *map(Breakpoint, queries)]
            self._session.breakpoints[cursor].sync()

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
            self._session.notify(news, "warning")

    def _go_to_awaited_file(self, path: Path) -> None:
        self.awaited_file = None
        threads = [each for each, _ in self._catalog.tree() if Path(each.file) == path]
        cut = (each for each in threads if each.origin and each.origin.fingerprint)
        if timeline := next(cut, threads[0] if threads else None):
            self._session.jump(timeline.history_so_far.last, timeline)
            self._inherit_watches(self._session.cursors[timeline])
        elif self._session.agents.are_running and self._workspace.may_become_a_log(path):
            self.awaited_file = path
        elif cause := self._workspace.why_nothing_opened(path):
            self._session.fail(f"{path}: {cause}")

    def _inherit_watches(self, fork: Cursor) -> None:
        source, cursors = self._catalog.origin_of(fork.timeline), self._session.cursors
        watches = cursors[source].pins.watches if source in cursors else None
        if watches and not fork.pins.watches:
            with fork.pins.editing():
                fork.pins.watches = list(watches)
