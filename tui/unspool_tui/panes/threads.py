"""The tree of threads, sub-agents and forks."""

import re

from unspool.replay.timeline import Timeline
from unspool.sources.source import short_name
from unspool.values.preview import one_line
from unspool_tui.drawing.lines import Line, spread
from unspool_tui.panes.view import CursorView, Selected
from unspool_tui.session.session import Session
from unspool_tui.wording import short_count

_STATUS_MARKS = {
    "Completed": ("✓", "good"),
    "Failed": ("✗", "error"),
    "Cancelled": ("⊘", "warning"),
    "Waiting": ("‖", "warning"),
    "Unknown": ("·", "dim"),
}
_UNDER_WAY = ("▹", "key")
_ORIGIN_WORDS = {"sideChat": "side"}
_READABLE_ID = re.compile(r"[A-Za-z _-]+\d{0,3}")
_DEEPEST_INDENT = 5
_WIDTH_FOR_STATUS_WORDS = 44


def thread_label(timeline: Timeline) -> str:
    """A generated id says little, so the title stands in for it where there is one."""
    origin, name = timeline.origin, timeline.id
    if timeline.title and not _READABLE_ID.fullmatch(timeline.source_id):
        name = one_line(timeline.title, 80)
    elif origin is None and name.startswith(f"{timeline.source_id}@"):
        # Threads that share an id differ only in their files, so that part must not be cut off.
        name = f"{short_name(timeline.file)} {timeline.source_id}"
    if origin is None or origin.step is None:
        return name
    kind = _ORIGIN_WORDS.get(origin.kind, origin.kind)
    name = name.removeprefix(f"{kind}-{origin.step}-").removeprefix(f"{origin.thread}~")
    return f"{kind}@{origin.step} {name}"


class ThreadsView(CursorView):
    title = "Threads"

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._rows: list[tuple[Timeline, str, bool]] = []
        self._folded: set[Timeline] = set()
        self._built_for: object = None
        self._numbers: dict[Timeline, int] = {}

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
        live = not unread and self.session.is_live(timeline)
        mark = ("●", "added") if live else _STATUS_MARKS.get(status, _UNDER_WAY)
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
        words = f"{status}  " if width >= _WIDTH_FOR_STATUS_WORDS and status != "Unknown" else ""
        return spread(label, [(f" {words}{steps}", "dim")], width)

    def note(self) -> Line:
        total = len(self.session.catalog.timelines)
        return [(f"{self.selected + 1}/{total}", "dim")] if self.count > self.height else []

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
