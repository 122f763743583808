"""The one-line bars: the header, the scrub bar and the footer."""

from bisect import bisect_left
from collections.abc import Sequence

from textual import events
from textual.message import Message

from unspool.formats import FALLBACK_FORMAT
from unspool.model.run_state import TERMINAL_STATUSES
from unspool.sources.source import short_name
from unspool.values.preview import counted, one_line
from unspool.values.times import duration_text, to_unix
from unspool_tui.actions import ACTIONS, key_label
from unspool_tui.drawing.lines import Line, Span, clipped_start, fit, spread, width_of, wrap
from unspool_tui.panes.canvas import Canvas, Painted
from unspool_tui.session.cursor import Cursor
from unspool_tui.session.player import Player
from unspool_tui.session.session import Session
from unspool_tui.wording import (
    cost_text,
    gap_text,
    short_count,
    silent_seconds,
    status_words,
    thread_label,
)

_STATUS_ROLES = {"Completed": "good", "Failed": "error", "Cancelled": "warning", "Unknown": "dim"}
_LONGEST_ID_SHOWN = 32
_DOT: Span = (" · ", "dim")


class _SessionBar(Canvas):
    def __init__(self, session: Session, id: str) -> None:
        super().__init__(id)
        self.session = session


class HeaderBar(_SessionBar):
    """The top line: the file, thread and step, and the run's status."""

    def paint(self, width: int, height: int) -> list[Painted]:
        session, cursor = self.session, self.session.cursor
        if cursor is None:
            waiting = " · reading" if session.workspace.busy else " · waiting for a first record"
            if notice := session.workspace.connection_notice(None):
                waiting = f" · {notice}"
            name = clipped_start(session.log.name, max(8, width - len(waiting) - 1))
            return [([(f" {name}", "strong"), (waiting, "dim")], "bar")]
        facts = self._facts(cursor)
        right = self._liveness(cursor)
        # The facts go, last first, before the thread's name is cut to nothing.
        while len(facts) > 1 and sum(map(width_of, facts)) + width_of(right) > width - 20:
            facts.pop()
        middle = [span for fact in facts for span in fact]
        room = width - width_of(middle) - width_of(right) - 1
        return [(spread([(" ", "text"), *self._names(cursor, room), *middle], right, width), "bar")]

    def _names(self, cursor: Cursor, room: int) -> Line:
        timeline = cursor.timeline
        file = short_name(timeline.file)
        is_plain = len(timeline.id) <= _LONGEST_ID_SHOWN and not timeline.parent_call
        name = timeline.id if is_plain else thread_label(timeline)
        source: Line = [(file, "dim"), (" › ", "dim")] if len(file + name) + 3 <= room else []
        return fit([*source, (name, "strong")], max(room, 8))

    def _facts(self, cursor: Cursor) -> list[Line]:
        # Bookkeeping at the end often holds the last count of tokens, and how the run ended.
        is_end = cursor.step == cursor.rows.last_shown and cursor.rows.level == "tools"
        run, session = (cursor.history.head if is_end else cursor.snapshot()).run, self.session
        facts: list[Line] = [[(" › ", "dim"), (f"step {cursor.step:,}/{cursor.last:,}", "text")]]
        trust = cursor.history.index.trust_at(cursor.step).trust
        facts += [[_DOT, (trust, "error")]] if trust != "exact" else []
        if cursor.timeline.format == FALLBACK_FORMAT:
            facts.append([_DOT, ("plain JSON", "warning")])
        if run.status != "Unknown":
            facts.append([_DOT, (status_words(run.status), _STATUS_ROLES.get(run.status, "key"))])
        stalled = run.status not in (*TERMINAL_STATUSES, "Unknown") and cursor.is_at_end
        if stalled and not session.is_live(cursor.timeline):
            frame = cursor.timeline.at(cursor.last)
            if (silent := silent_seconds(frame, frame.run)) is not None:
                facts.append([_DOT, (f"silent {duration_text(silent)}", "warning")])
        if run.total_tokens is not None:
            facts.append([_DOT, (f"{short_count(run.total_tokens)} tokens", "text")])
        facts += [[_DOT, (cost_text(run.cost), "text")]] if run.cost is not None else []
        facts += [[_DOT, (one_line(run.model, 30), "dim")]] if run.model else []
        return facts

    def _liveness(self, cursor: Cursor) -> Line:
        session = self.session
        link, progress = session.breakpoints[cursor].link, session.workspace.progress()
        line: Line = []
        if errors := sum(problem.severity == "error" for problem in session.problems):
            line += [(f"  ✗ {counted(errors, 'problem')} (!)", "error")]
        if progress is not None:
            line += [(f"  reading {progress:.0%}", "changed")]
        elif notice := session.workspace.connection_notice(cursor.timeline):
            line += [(f"  ○ {notice}", "warning")]
        elif link.state == "gone":
            ended = cursor.history.head.run.status in TERMINAL_STATUSES
            line += [
                ("  ○ agent gone, run over", "dim") if ended else ("  ○ agent gone", "warning")
            ]
        elif link.state is not None:
            asked = "" if link.request_taken else ", request waiting"
            state = (
                ("‖ agent paused", "changed")
                if link.state == "paused"
                else ("● agent running", "added")
            )
            line += [(f"  {state[0]}{asked}", state[1])]
        elif session.workspace.is_gone(cursor.timeline):
            line += [("  ○ file gone", "warning")]
        elif session.is_live(cursor.timeline):
            line += [("  ● live", "added")]
        return [*line, (" ", "text")]


class ScrubBar(_SessionBar):
    """The line that shows the cursor's place in the thread, with marks and errors."""

    class Scrubbed(Message):
        pass

    def __init__(self, session: Session, player: Player, id: str) -> None:
        super().__init__(session, id)
        self._player = player
        self._track = 1
        self._dragging = False

    def paint(self, width: int, height: int) -> list[Painted]:
        cursor = self.session.cursor
        if cursor is None:
            return []
        right = self._figures(cursor)
        # A fixed place for the figures keeps the track from jumping as they change.
        reserved = (
            max(2 * len(f"{cursor.last:,}") + 23, width_of(right))
            if width >= 60
            else width_of(right)
        )
        self._track = max(1, width - reserved - 1)
        return [(spread([(" ", "text"), *self._cells(cursor)], right, width), "background")]

    def _figures(self, cursor: Cursor) -> Line:
        line: Line = []
        if self._player.playing:
            line += [(f" ▶ {self._player.speed:g}/s", "accent")]
        elif cursor.following and self.session.is_live(cursor.timeline):
            line += [(" following", "added")]
        elif cursor.unseen:
            line += [(f" +{cursor.unseen:,} new", "changed")]
        line += [(f" {cursor.step:,}/{cursor.last:,}", "text")]
        now = to_unix(cursor.read(cursor.step).time)
        times = (to_unix(cursor.read(at).time) for at in range(1, min(cursor.step, 8) + 1))
        start = next(filter(None, times), None)
        if now is not None and start is not None:
            waits = (cursor.wait_after(cut) for cut in self.session.cuts_of(cursor.timeline))
            line += [(f" {gap_text(now - start - sum(waits))}", "dim")]
        return [*line, (" ", "text")]

    def _cells(self, cursor: Cursor) -> Line:
        index, track, last = cursor.history.index, self._track, max(cursor.last, 1)
        here = self._cell_of(cursor.step, last)
        cells: Line = [("━", "key") if cell < here else ("─", "rule") for cell in range(track)]
        breakpoints = self.session.breakpoints[cursor]
        layers: list[tuple[Sequence[int], Span]] = [
            (cursor.search.hits if cursor.search else (), ("▪", "warning")),
            (_StepsOf(index.checkpoints), ("◆", "good")),
            *((search.hits, ("■", "constant")) for search in breakpoints.searches.values()),
            (list(cursor.findings), ("!", "changed")),
            (_StepsOf(index.failures), ("✗", "error")),
            (sorted(cursor.marks), ("⚑", "accent")),
        ]
        for steps, mark in layers:
            position = 0
            while position < len(steps) and (cell := self._cell_of(steps[position], last)) < track:
                cells[cell] = mark
                first_of_next = -(-(cell + 1) * last // max(track - 1, 1))
                position = max(position + 1, bisect_left(steps, first_of_next))
        cells[min(here, track - 1)] = ("●", "strong")
        return _joined(cells)

    def _cell_of(self, step: int, last: int) -> int:
        return step * (self._track - 1) // last

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self._dragging = True
        self.capture_mouse()
        self._scrub_to(event.x, remember=True)

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self._dragging:
            self._scrub_to(event.x, remember=False)

    def on_mouse_up(self, event: events.MouseUp) -> None:
        self._dragging = False
        self.release_mouse()

    def _scrub_to(self, x: int, *, remember: bool) -> None:
        if cursor := self.session.cursor:
            step = max(0, min(-(-(x - 1) * cursor.last // max(self._track - 1, 1)), cursor.last))
            self.session.jump(step) if remember else cursor.move(step)
            self.post_message(self.Scrubbed())


class _StepsOf(Sequence[int]):
    """The steps of a list of facts, without a copy of it."""

    def __init__(self, facts: Sequence[tuple[int, *tuple[object, ...]]]) -> None:
        self._facts = facts

    def __len__(self) -> int:
        return len(self._facts)

    def __getitem__(self, position: int) -> int:  # type: ignore[override]
        return self._facts[position][0]


def _joined(cells: Line) -> Line:
    line: Line = []
    for text, role in cells:
        if line and line[-1][1] == role:
            text = line.pop()[0] + text
        line.append((text, role))
    return line


class FooterBar(_SessionBar):
    """Progress or a notice if there is one, and otherwise the focused pane's keys."""

    pane_hints: Sequence[tuple[str, str]] = ()

    def lines(self, width: int) -> list[Line]:
        session = self.session
        if job := session.jobs.awaited:
            progress = f" {job.progress():.0%}" if job.progress else "…"
            return [[(f" {job.label}{progress}", "changed"), ("   Esc cancels", "dim")]]
        if session.notice:
            return list(wrap(session.notice.text[:600], width - 1, session.notice.role, 1))[:3]
        general = ((key_label(it.keys[0]), it.footer) for it in ACTIONS.values() if it.footer)
        own = self.pane_hints or (("←→", "step"), ("]", "tab"))
        back = [("Esc", "runs")] if session.runs.are_many else []
        hints = list(dict.fromkeys([*own[:3], *back, *own[3:], *general]))
        link = session.breakpoints[session.cursor].link if session.cursor else None
        if link and link.state in ("running", "paused"):
            hints.insert(1, ("p", "continue" if link.state == "paused" else "pause"))
        while len(hints) > 2 and sum(len(key + word) + 3 for key, word in hints) > width:
            del hints[-3]
        return [key_hints(hints)]

    def paint(self, width: int, height: int) -> list[Painted]:
        return [(line, "bar") for line in self.lines(width)]


def key_hints(hints: Sequence[tuple[str, str]]) -> Line:
    return [span for key, word in hints for span in ((f" {key}", "accent"), (f" {word} ", "dim"))]
