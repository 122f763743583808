"""The table of runs, and the list of steps that match a query in any of them."""

import time
from collections.abc import Sequence

from unspool.analysis.query import THREAD_FIELDS, Query, parse_query
from unspool.analysis.runs import ORDERS, in_order, last_activity, meets_thread_terms, title_of
from unspool.errors import QueryError
from unspool.model.run_state import STATUSES
from unspool.replay.timeline import Timeline
from unspool.values.preview import counted, one_line
from unspool.values.times import duration_text
from unspool_tui.drawing.lines import Line, Span, highlighted, padded, spread
from unspool_tui.panes.threads import status_mark
from unspool_tui.panes.view import View
from unspool_tui.session.runs import MOST_HITS
from unspool_tui.session.session import Session
from unspool_tui.wording import cost_or_estimate, short_count, status_words, thread_label

# Each column's heading and width. The title takes what is left.
_COLUMNS = {
    "status": ("Status", 12),
    "title": ("Title", 0),
    "project": ("Project", 16),
    "activity": ("Active", 8),
    "duration": ("Lasted", 7),
    "steps": ("Steps", 6),
    "tokens": ("Tokens", 7),
    "cost": ("Cost", 8),
    "errors": ("Errors", 7),
}
_DROPPED_FIRST = ("project", "steps", "duration", "tokens", "activity")
_LEFT_ALIGNED = ("status", "title", "project")
_NARROWEST_TITLE = 22
_WIDEST_STATUS = 20
_WIDTH_FOR_LONG_STATUSES = 130


class RunsView(View):
    title = "Runs"

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.order, self.is_reversed = "activity", False
        self.rows: list[Timeline] = []
        self.query: Query | None = None
        # Until the user moves, the selection stays at the top while rows fill in and reorder.
        self._chosen: Timeline | None = None

    @property
    def chosen(self) -> Timeline | None:
        return self.rows[self.selected] if self.rows else None

    def choose(self, timeline: Timeline | None) -> None:
        self._chosen = timeline

    def narrow(self, text: str) -> None:
        """A query that is only half typed leaves the rows as they were. Raises if it is bad."""
        self.query = parse_query(text, over_threads=True) if text.strip() else None
        self._chosen = None

    def try_to_narrow(self, text: str) -> None:
        try:
            self.narrow(text)
        except QueryError:
            return

    @property
    def needs_steps(self) -> bool:
        """Whether the query has a term that the table alone cannot judge."""
        terms = self.query.terms if self.query else ()
        return any(term.field not in ("text", *THREAD_FIELDS) for term in terms)

    @property
    def needs_summaries(self) -> bool:
        """Whether the order or the query is by something that only reading a thread can tell."""
        terms = self.query.terms if self.query else ()
        words = self.query.words if self.query else ()
        names_a_status = not {*map(str.casefold, words)}.isdisjoint(map(status_words, STATUSES))
        by_terms = any(each.field in ("status", "model") for each in terms)
        return self.order != "activity" or by_terms or names_a_status

    def sort_by_next(self, offset: int) -> None:
        keys = list(ORDERS)
        self.order, self.is_reversed = keys[(keys.index(self.order) + offset) % len(keys)], False
        self._chosen = None

    def refresh(self) -> None:
        matching = filter(self._matches, self._session.runs.listed())
        self.rows = in_order(matching, self.order, reverse=self.is_reversed)
        self.selected = self.rows.index(self._chosen) if self._chosen in self.rows else 0
        self.empty = (
            "No title, project or status matches. Enter looks in the steps of every run."
            if self.query
            else "No runs yet."
        )

    @property
    def count(self) -> int:
        return len(self.rows)

    def select(self, row: int) -> None:
        super().select(row)
        self._chosen = self.chosen

    def note(self) -> Line:
        listed = self._session.runs.listed()
        statuses = [each.summary.status for each in listed if each.summary]
        shown = f"{len(self.rows):,} of " if self.query else ""
        line: Line = [(shown + counted(len(listed), "run"), "text")]
        if failed := statuses.count("Failed"):
            line += [(" · ", "dim"), (f"{failed:,} failed", "error")]
        if unread := len(listed) - len(statuses):
            line += [(" · ", "dim"), (f"{unread:,} not read yet", "changed")]
        if any(each.summary and each.summary.estimated_cost is not None for each in self.rows):
            line += [(" · ≈ estimated", "dim")]
        return line + _older_left_out(self._session)

    def headings(self, width: int) -> Line:
        arrow = "▾" if ORDERS[self.order].largest_first != self.is_reversed else "▴"
        cells: dict[str, Line] = {
            key: [(heading + arrow, "accent") if key == self.order else (heading, "strong")]
            for key, (heading, _) in _COLUMNS.items()
        }
        return self._laid_out(cells, width)

    def line(self, row: int, width: int) -> Line:
        timeline = self.rows[row]
        summary, last = timeline.summary, last_activity(timeline)
        words = self.query.words if self.query else ()
        cells: dict[str, Line] = {
            "status": [("…", "dim")],
            "title": highlighted([(_title(timeline), "text")], words),
            "project": highlighted([(_project(timeline), "actor")], words),
            "activity": [("" if last is None else _ago(time.time() - last), "dim")],
        }
        if summary is not None:
            mark, role = status_mark(self._session, timeline, summary.status)
            figures: dict[str, Span] = {
                "status": (f"{mark} {status_words(summary.status)}", role),
                "duration": (duration_text(summary.seconds) if summary.seconds else "", "text"),
                "steps": (short_count(summary.steps), "text"),
                "tokens": ("" if summary.tokens is None else short_count(summary.tokens), "text"),
                "cost": (cost_or_estimate(summary.cost, summary.estimated_cost), "number"),
                "errors": (str(summary.errors or ""), "error"),
            }
            cells |= {key: [span] for key, span in figures.items()}
        return self._laid_out(cells, width)

    def _laid_out(self, cells: dict[str, Line], width: int) -> Line:
        widths = {key: size for key, (_, size) in _COLUMNS.items()}
        if width >= _WIDTH_FOR_LONG_STATUSES:
            widths["status"] = _WIDEST_STATUS
        for key in _DROPPED_FIRST:
            if key != self.order and sum(widths.values()) + len(widths) + _NARROWEST_TITLE > width:
                del widths[key]
        widths["title"] = max(4, width - sum(widths.values()) - len(widths))
        line: Line = []
        for key, size in widths.items():
            cell = cells.get(key, [])
            line += padded(cell, size) if key in _LEFT_ALIGNED else spread([], cell, size)
            line.append((" ", "text"))
        return line

    def _matches(self, timeline: Timeline) -> bool:
        if self.query is None:
            return True
        status = status_words(timeline.summary.status) if timeline.summary else ""
        text = "\n".join((_title(timeline), timeline.project or "", timeline.id, status)).casefold()
        words = (term for term in self.query.terms if term.field == "text")
        return meets_thread_terms(timeline, self.query) and all(
            (term.text.casefold() in text) != term.negated for term in words
        )


class HitsView(View):
    def __init__(self, session: Session, query: Query) -> None:
        super().__init__()
        self._session, self._runs, self._words = session, session.runs, query.words
        self.hits = session.runs.hits
        self.title = f"Steps that match {one_line(query.source, 40)}"
        self.is_searching = True

    def prepare(self, width: int) -> None:
        self.is_searching &= self._runs.is_working
        self.empty = "Searching…" if self.is_searching else "No step of any thread matches."

    @property
    def count(self) -> int:
        return len(self.hits)

    def note(self) -> Line:
        found = "the first " * (len(self.hits) == MOST_HITS) + counted(len(self.hits), "hit")
        total, searched = len(self._session.catalog.timelines), self._runs.threads_searched
        part = f"{searched:,} of " if searched < total else ""
        role = "changed" if searched < total else "dim"
        extent = (f" · {part}{counted(total, 'thread')} searched", role)
        return [(found, "text"), extent, *_older_left_out(self._session)]

    def line(self, row: int, width: int) -> Line:
        hit = self.hits[row]
        repeats = row > self.top and self.hits[row - 1].timeline is hit.timeline
        name = ("↳ " if hit.timeline.parent else "") + _title(hit.timeline)
        return [
            *padded([(name, "dim" if repeats else "actor")], min(36, width // 3)),
            (f" {hit.step:>5} ", "dim"),
            *highlighted([(hit.snippet, "removed" if hit.failed else "text")], self._words),
        ]


def _older_left_out(session: Session) -> Line:
    return [(" · older ones left out", "changed")] if session.workspace.has_unlisted_threads else []


def _title(timeline: Timeline) -> str:
    """A run with no title is known by its id, and by its first prompt."""
    label, title = thread_label(timeline), title_of(timeline)
    if title is None or (title := one_line(title, 200)).startswith(label.rstrip("…")):
        return title or label
    return f"{label[:24]} · {title}"


def _project(timeline: Timeline) -> str:
    return (timeline.project or "").replace("\\", "/").rstrip("/").rpartition("/")[2]


_AGES: Sequence[tuple[int, str]] = ((31_557_600, "y"), (86_400, "d"), (3600, "h"), (60, "m"))


def _ago(seconds: float) -> str:
    return next(
        (f"{seconds // size:.0f}{unit} ago" for size, unit in _AGES if seconds >= size), "now"
    )
