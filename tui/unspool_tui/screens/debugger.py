"""The main screen: four panes around one cursor."""

import asyncio
import contextlib
import gc
import time
from collections.abc import Callable
from functools import cached_property

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.timer import Timer
from textual.widget import Widget

from unspool.storage.preferences import pane_choices
from unspool.workspace.workspace import POLL_SECONDS
from unspool_tui.actions import ACTIONS
from unspool_tui.controls.base import Control, MainScreen
from unspool_tui.controls.moving import MovementControls
from unspool_tui.launch import Launch
from unspool_tui.panes.bars import FooterBar, HeaderBar, ScrubBar
from unspool_tui.panes.box import Box
from unspool_tui.panes.canvas import Canvas
from unspool_tui.panes.conversation import ConversationView
from unspool_tui.panes.diff import DiffView
from unspool_tui.panes.files import FilesView
from unspool_tui.panes.profile import ProfileView
from unspool_tui.panes.request import RequestView
from unspool_tui.panes.run import RunView
from unspool_tui.panes.state import StateView, watch_lines
from unspool_tui.panes.step import StepView
from unspool_tui.panes.threads import ThreadsView
from unspool_tui.panes.timeline import TimelineView
from unspool_tui.screens.layout import Area, arrange
from unspool_tui.session.player import Player
from unspool_tui.session.session import Session

_WORK_SLICE_SECONDS = 0.003
_SECONDS_BETWEEN_PAINTS = 0.25
_SECONDS_BETWEEN_PAINTS_WHILE_LIVE = 0.08
_AGENT_POLL_SECONDS = 0.02
# Polling is most of what an idle debugger costs, and a file event wakes it at once anyway.
_SECONDS_UNTIL_QUIET = 2
_QUIET_POLL_SECONDS = 0.8
# An event loop that comes back this quickly, a few times running, has nothing else to do.
_IDLE_TURN_SECONDS = 30e-6
_WORK_WITHOUT_A_THREAD = ("help", "palette", "theme", "quit", "back", "open_log")
_NEED_THE_STEPS = ("fork", "side_chat", "restore", "compare", "mark", "blame")
_KEYS_WITHOUT_A_THREAD = {key for name in _WORK_WITHOUT_A_THREAD for key in ACTIONS[name].keys}
_KEYS_THAT_MOVE = {
    key for each in ACTIONS.values() if hasattr(MovementControls, each.name) for key in each.keys
}


class DebuggerScreen(MainScreen, inherit_bindings=False):
    """Lays out the panes, routes keys to the controls, and drives the session's work."""

    DEFAULT_CSS = (
        "DebuggerScreen { overflow: hidden; } DebuggerScreen Canvas { position: absolute; }"
    )
    BINDINGS = [  # noqa: RUF012
        Binding(",".join(action.keys), f"{how}('{action.name}')", show=False, priority=is_first)
        for action in ACTIONS.values()
        for how, is_first in (("do_at_once", True), ("do", False))
    ]

    def __init__(self, launch: Launch, give_up: Callable[[str], None]) -> None:
        super().__init__()
        self._give_up = give_up
        self._woken = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self.session = session = Session(launch, self._wake)
        self.player = Player()
        self.state_view, self.diff_view = StateView(session), DiffView(session)
        self.conversation_view = ConversationView(session)

        def ready() -> bool:
            return session.cursor is not None

        self.boxes = {
            "threads": Box(ThreadsView(session), number="1", ready=ready),
            "timeline": Box(TimelineView(session), number="2", ready=ready),
            "state": Box(
                *(self.state_view, self.diff_view, RunView(session)),
                *(FilesView(session), ProfileView(session)),
                number="3",
                ready=ready,
                pinned=lambda width: watch_lines(session, width),
            ),
            "detail": Box(
                *(StepView(session), self.conversation_view, RequestView(session)),
                number="4",
                ready=ready,
            ),
        }
        self.layout_choices = pane_choices()
        usual = ("timeline", "detail", "state")
        self.pane = next((it for it in usual if it not in self.layout_choices.hidden), usual[0])
        self._may_open_on_runs = not (
            launch.thread
            or launch.at
            or launch.fork
            or launch.command
            or launch.first_file
            or launch.hint
        )
        self.zoomed = False
        self.play_timer: Timer | None = None
        self._header, self._footer = HeaderBar(session, "header"), FooterBar(session, "footer")
        self._scrubber = ScrubBar(session, self.player, "scrubber")
        self._placed: dict[object, Area | None] = {}
        self._shown: tuple[object, ...] = ()
        self._tallied: tuple[object, ...] = ()
        self._painted_at = 0.0
        self._early_keys: list[events.Key] = []
        if launch.hint:
            session.notify(launch.hint, "accent")

    @cached_property
    def controls(self) -> list[Control]:
        from unspool_tui.controls.groups import CONTROLS  # The first frame needs none of them.

        return [kind(self) for kind in CONTROLS]

    def compose(self) -> ComposeResult:
        yield self._header
        yield from self.boxes.values()
        yield self._scrubber
        yield self._footer

    def on_mount(self) -> None:
        # A small log is all there in the first frame; a large one goes on after it.
        self.session.work(0.008)
        self.session.settle()
        self.redraw()
        self.call_after_refresh(self._start_keeping_up)

    def _start_keeping_up(self) -> None:
        gc.freeze()  # What start-up made lasts to the end, so no collection need look at it.
        self.session.has_painted = True
        self.boxes["detail"].redraw()
        self.run_worker(self._keep_up())

    def on_unmount(self) -> None:
        self.session.close()

    # Acting

    def on_key(self, event: events.Key) -> None:
        """Queue the keys that come before there is a thread, and any that come behind those."""
        if self.session.cursor is not None and not self._early_keys:
            return
        is_typing = self._early_keys and self.session.workspace.busy
        if event.key == "ctrl+c" or (event.key in _KEYS_WITHOUT_A_THREAD and not is_typing):
            return
        event.stop()
        event.prevent_default()
        # A file may be awaited for hours, and a dialog that opened then would come as a surprise.
        is_waiting = self.session.launch.follow and not self.session.workspace.busy
        if event.key in _KEYS_THAT_MOVE or not is_waiting:
            self._early_keys.append(events.Key(event.key, event.character))

    def _press_early_keys(self) -> None:
        session = self.session
        is_long = session.workspace.progress() is not None and session.launch.at is None
        if session.cursor is not None and (is_long or not session.workspace.busy):
            keys, self._early_keys = self._early_keys, []
            for key in keys:
                self.app.post_message(key)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "do_at_once" or (self.session.cursor is not None and not self._early_keys)

    def action_do_at_once(self, name: str) -> None:
        """Before the next key is routed, so that a prompt gets all that is typed after its key."""
        self.action_do(name)

    def action_do(self, name: str) -> None:
        self.session.notice = None
        cursor = self.session.cursor
        if (
            cursor
            and name in _NEED_THE_STEPS
            and self.session.workspace.is_on_its_way(cursor.timeline)
        ):
            self.session.notify("This thread has not come from its server yet.", "warning")
            self.redraw()
        elif cursor is not None or name in _WORK_WITHOUT_A_THREAD:
            self.attempt(self.method(name))

    def on_box_used(self, event: Box.Used) -> None:
        self.pane = next(name for name, box in self.boxes.items() if box is event.box)
        self.action_do("activate") if event.twice else self.redraw()

    def on_scrub_bar_scrubbed(self) -> None:
        self.redraw()

    def on_screen_resume(self) -> None:
        self._woken.set()
        self.redraw()

    def on_resize(self) -> None:
        self.redraw()

    # Drawing

    def redraw(self) -> None:
        self._place_widgets()
        for name, box in self.boxes.items():
            box.active = name == self.pane
        self._redraw_only(self._header, *self.boxes.values(), self._scrubber, self._footer)
        self._shown = self._what_is_shown()

    def _redraw_only(self, *canvases: Canvas) -> None:
        for canvas in canvases:
            canvas.redraw()
        self._tallied, self._painted_at = self._tallies(), time.monotonic()

    def _place_widgets(self) -> None:
        width, height = self.app.size
        self._footer.pane_hints = self.box.view.hints
        footer = len(self._footer.lines(width))
        body = max(1, height - 2 - footer)
        shown = [self.pane] if self.zoomed else self.wanted_panes()
        threads = self.boxes["threads"].view.count
        areas = arrange(
            Area(0, 0, width, body), shown, self.pane, threads, self.layout_choices.scales
        )
        tabs = [] if "state" in areas or self.zoomed else self.boxes["state"].tabs()
        self.boxes["detail"].signpost = (tabs and f"3 {' '.join(it.title for it in tabs)}") or ""
        places: dict[Widget, Area | None] = {
            self._header: Area(0, 0, width, 1),
            self._scrubber: Area(0, body + 1, width, 1),
            self._footer: Area(0, body + 2, width, footer),
            **dict.fromkeys(self.boxes.values()),
            **{self.boxes[name]: area._replace(y=area.y + 1) for name, area in areas.items()},
        }
        for widget, area in places.items():
            if widget in self._placed and self._placed[widget] == area:
                continue
            self._placed[widget], widget.display = area, area is not None
            if area is not None:
                widget.styles.offset = (area.x, area.y)
                widget.styles.width, widget.styles.height = area.width, area.height
                if isinstance(widget, Box):
                    widget.left_edge = "" if not area.x else "┬│" if area.y == 1 else "├│"

    @property
    def paint_is_due(self) -> bool:
        return (self._shown, self._tallied) != (self._what_is_shown(), self._tallies())

    def _what_is_shown(self) -> tuple[object, ...]:
        """A key that differs whenever the panes must be drawn again."""
        session, cursor = self.session, self.session.cursor
        shown = (session.catalog.changes, session.notice, session.jobs.awaited)
        if cursor is None:
            return shown
        rows = self.boxes["timeline"].view
        end_in_view = cursor.filter or rows.top + rows.height >= rows.count
        end_in_view = end_in_view or getattr(self.boxes["state"].view, "shows_the_end", False)
        hits = [len(each.hits) for each in (cursor.search, cursor.filter) if each]
        return *shown, cursor.position, end_in_view and cursor.last, len(cursor.findings), hits

    def _tallies(self) -> tuple[object, ...]:
        """A key that differs whenever the bars and the list of threads must be drawn again."""
        session, cursor, job = self.session, self.session.cursor, self.session.jobs.awaited
        workspace = session.workspace
        progress = (workspace.progress(), job and job.progress and job.progress())
        # The clock keeps "silent for" and other threads' live marks from going stale.
        tallies: tuple[object, ...] = (
            workspace.changes,
            progress,
            len(session.problems),
            workspace.connection_notice(cursor.timeline if cursor else None),
            time.time() // 15,
        )
        if cursor is None:
            return *tallies, workspace.busy
        link = session.breakpoints[cursor].link
        agent = (link.state, link.request_taken, session.is_live(cursor.timeline))
        tallies += (session.workspace.is_gone(cursor.timeline),)
        return *tallies, *agent, cursor.last

    # Keeping up with sources and jobs

    def _wake(self) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed: the program is ending.
            self._loop.call_soon_threadsafe(self._woken.set)

    async def _keep_up(self) -> None:
        session = self.session
        while session.fatal is None:
            self._woken.clear()
            session.look()
            finished, looked_at = False, time.monotonic()
            while session.busy:
                await _until_idle()
                finished |= session.work(_WORK_SLICE_SECONDS)
                if time.monotonic() - looked_at > _SECONDS_BETWEEN_PAINTS:
                    looked_at = time.monotonic()
                    if session.workspace.progress() is not None:
                        gc.freeze()  # Or each full collection would walk every keyframe.
                    session.look()
                    self._settle(job_finished=finished)
                    finished = False
            self._settle(job_finished=finished)
            if not session.busy:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(self._rest_seconds()):
                        await self._woken.wait()
        self._give_up(session.fatal)

    def _settle(self, *, job_finished: bool = False) -> None:
        session, was_read = self.session, self.session.first_read_done
        session.is_under_dialog = self.app.screen is not self
        session.settle()
        self._open_on_runs()
        self._press_early_keys()
        job_finished |= session.first_read_done and not was_read
        rested = time.monotonic() - self._painted_at >= self._seconds_between_paints()
        if self.app.screen.has_class("whole"):
            # Nothing of this screen shows, and it is drawn again when it does.
            self._shown, self._tallied = self._what_is_shown(), self._tallies()
        elif job_finished or (rested and self._shown != self._what_is_shown()):
            self.redraw()
        elif rested and self._tallied != self._tallies():
            # Steps far from the cursor change only the bars, which are quick to paint.
            self._redraw_only(self._header, self._scrubber, self._footer, self.boxes["threads"])
        if (top := self.app.screen) is not self and (job_finished or session.jobs.awaited):
            from unspool_tui.screens.dialog import Dialog

            if isinstance(top, Dialog):
                top.redraw()

    def _open_on_runs(self) -> None:
        """Once, as soon as what was launched proves to hold many."""
        session = self.session
        if self._may_open_on_runs and self.app.screen is self and session.runs.are_many:
            self._may_open_on_runs = False
            self.attempt(self.method("runs"))
        self._may_open_on_runs &= not session.first_read_done

    def _seconds_between_paints(self) -> float:
        cursor = self.session.cursor
        riding_the_end = cursor and cursor.following and self.session.workspace.progress() is None
        return _SECONDS_BETWEEN_PAINTS_WHILE_LIVE if riding_the_end else _SECONDS_BETWEEN_PAINTS

    def _rest_seconds(self) -> float:
        if self.paint_is_due:
            return max(0.001, self._painted_at + self._seconds_between_paints() - time.monotonic())
        links = [breakpoints.link for breakpoints in self.session.breakpoints.values()]
        if not all(link.request_taken for link in links):
            return _AGENT_POLL_SECONDS
        has_agent = any(link.state in ("running", "paused") for link in links)
        is_quiet = time.monotonic() - self._painted_at > _SECONDS_UNTIL_QUIET and not has_agent
        return _QUIET_POLL_SECONDS if is_quiet else POLL_SECONDS


async def _until_idle() -> None:
    """Let keys and painting go first: one bare `sleep(0)` would give them a single turn each."""
    quiet = 0
    for _ in range(200):
        started = time.perf_counter()
        await asyncio.sleep(0)
        quiet = quiet + 1 if time.perf_counter() - started < _IDLE_TURN_SECONDS else 0
        if quiet == 3:
            return
