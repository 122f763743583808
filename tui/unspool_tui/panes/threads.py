"""The tree of threads, sub-agents and forks."""

from unspool.replay.timeline import Timeline
from unspool_tui.drawing.lines import Line, Span, spread
from unspool_tui.panes.view import CursorView, Selected
from unspool_tui.session.session import Session
from unspool_tui.wording import short_count, status_words, thread_label

_STATUS_MARKS = {
    "Completed": ("✓", "good"),
    "Failed": ("✗", "error"),
    "Cancelled": ("⊘", "warning"),
    "Waiting": ("‖", "warning"),
    "Unknown": ("·", "dim"),
}
_UNDER_WAY = ("▹", "key")
_DEEPEST_INDENT = 5
_WIDTH_FOR_STATUS_WORDS = 44


def status_mark(session: Session, timeline: Timeline, status: str) -> Span:
    is_live = not timeline.is_unread and session.is_live(timeline)
    return ("●", "added") if is_live else _STATUS_MARKS.get(status, _UNDER_WAY)


class ThreadsView(CursorView):
    """With many runs, which have a table of their own, only the threads of the open one."""

    title = "Threads"
    hints = (("↑↓", "thread"), ("Enter", "fold"), ("=", "compare"), ("R", "runs"))

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._rows: list[tuple[Timeline, str, bool]] = []
        self._folded: set[Timeline] = set()
        self._built_for: object = None
        self._numbers: dict[Timeline, int] = {}
        self._total = 0

    def is_blank(self) -> bool:
        self.prepare(0)
        return self._total < 2

    def prepare(self, width: int) -> None:
        session = self.session
        # Readers set lineage as they go, so the tree is built again once they have finished.
        key = (session.catalog.changes, session.workspace.changes, len(self._folded))
        if key != self._built_for or self.cursor.timeline not in self._numbers:
            self._built_for = key
            self._build()
        if self.cursor.timeline not in self._numbers:
            self._folded.clear()
            self._build()
        self.selected = self._numbers.get(self.cursor.timeline, 0)

    @property
    def count(self) -> int:
        return len(self._rows)

    def line(self, row: int, width: int) -> Line:
        timeline, guide, has_children = self._rows[row]
        history, status = timeline.history_so_far, timeline.history_so_far.head.run.status
        unread = timeline.is_unread
        mark = status_mark(self.session, timeline, status)
        label: Line = [(guide, "rule"), mark, (" ", "text")]
        label += [("▸ ", "dim")] if has_children and timeline in self._folded else []
        label += [(thread_label(timeline), "dim" if timeline.retired else "text")]
        steps = (
            "…"
            if unread
            else str(history.last)
            if history.last < 10_000
            else short_count(history.last)
        )
        words = (
            f"{status_words(status)}  "
            if width >= _WIDTH_FOR_STATUS_WORDS and status != "Unknown"
            else ""
        )
        return spread(label, [(f" {words}{steps}", "dim")], width)

    def note(self) -> Line:
        return [(f"{self.selected + 1}/{self._total}", "dim")] if self.count > self.height else []

    def select(self, row: int) -> None:
        super().select(row)
        if self._rows:
            self.session.select(self._rows[self.selected][0])

    def activate(self) -> bool:
        timeline, _, has_children = self._rows[self.selected]
        if has_children:
            self._folded ^= {timeline}
        return has_children

    def selection(self) -> Selected:
        timeline = self.cursor.timeline
        about = {
            name: getattr(timeline, name) for name in ("id", "title", "format", "file", "owner")
        }
        origin = timeline.origin and timeline.origin.to_json()
        lineage = {"parent": timeline.parent, "origin": origin, "metadata": timeline.metadata}
        return Selected("Thread", {key: value for key, value in (about | lineage).items() if value})

    def _build(self) -> None:
        tree = self.session.catalog.tree()
        if self.session.runs.are_many:
            tree = _family_in(tree, self.cursor.timeline)
        self._total = len(tree)
        guides: list[str] = []
        # Walking backwards shows, for each depth, whether a later sibling follows.
        continues: list[bool] = []
        for _, depth in reversed(tree):
            continues = (continues + [False] * (depth + 1))[: depth + 1]
            stems = "".join(
                "│ " if more else "  " for more in continues[1:depth][-_DEEPEST_INDENT:]
            )
            guides.append(f"{stems}{'├' if continues[depth] else '└'} " if depth else "")
            continues[depth] = True
        self._rows, hidden_below = [], None
        for number, (timeline, depth) in enumerate(tree):
            if hidden_below is None or depth <= hidden_below:
                has_children = number + 1 < len(tree) and tree[number + 1][1] > depth
                self._rows.append((timeline, guides[-1 - number], has_children))
                hidden_below = depth if timeline in self._folded else None
        self._numbers = {row[0]: number for number, row in enumerate(self._rows)}


def _family_in(tree: list[tuple[Timeline, int]], member: Timeline) -> list[tuple[Timeline, int]]:
    at = next((number for number, (each, _) in enumerate(tree) if each is member), 0)
    roots = [number for number, (_, depth) in enumerate(tree) if not depth]
    start = max((root for root in roots if root <= at), default=0)
    return tree[start : min((root for root in roots if root > at), default=len(tree))]
