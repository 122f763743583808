"""The state at the cursor, as a tree that marks what this step changed."""

from collections import defaultdict
from fnmatch import fnmatchcase
from itertools import chain

from unspool.errors import BadPointer
from unspool.values.diff import Change
from unspool.values.equality import equal
from unspool.values.pointer import format_pointer, lookup, parse_pointer
from unspool.values.preview import one_line, preview
from unspool.values.types import MISSING
from unspool_tui.drawing.lines import (
    Line,
    Span,
    clipped_middle,
    clipped_start,
    highlighted,
    spread,
    width_of,
)
from unspool_tui.drawing.values import change_line, mark_of, transition, value_span
from unspool_tui.panes.view import CursorView, Selected
from unspool_tui.session.cursor import MOST_CHANGES, Cursor, changes_counted
from unspool_tui.session.jobs import Job
from unspool_tui.session.session import Session
from unspool_tui.session.tree import Path, Row, Tree, text_path

_DEEPEST_MARKED = 160
_CELLS_KEPT_FOR_A_VALUE = 10


def has_state(cursor: Cursor) -> bool:
    history = cursor.history
    if history.index.writes or history.index.append_steps:
        return True
    return history.nearest_snapshot(0)[1].state.value not in (None, {})


class StateView(CursorView):
    title = "State"
    hints = (("←→", "step"), ("b", "blame"), ("W", "why"), ("w", "watch"), ("]", "tab"))

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.tree = Tree()
        # What the user chose. It stays chosen at steps where the state does not have it.
        self.path: Path | None = None
        self.hides_reserved = False
        self.shows_authors = False
        self.searched: str | None = None
        self._on_gone_row = False
        self._changed: dict[Path, Change] = {}
        self._changed_inside: dict[Path, list[Change]] = {}
        self._built_for: object = None

    def is_blank(self) -> bool:
        return not has_state(self.cursor)

    def prepare(self, width: int) -> None:
        cursor = self.cursor
        if self._built_for == (key := (cursor.position, self.hides_reserved)):
            return
        changes = cursor.changes()
        self._changed, self._changed_inside = {}, defaultdict(list)
        for change in changes:
            path = text_path(change.path)
            if change.after is not MISSING:
                self._changed[path] = change
            for depth in range(1, min(len(path), _DEEPEST_MARKED)):
                self._changed_inside[path[:depth]].append(change)
        state = cursor.snapshot().state.value
        keys = chain(state if type(state) is dict else (), (c.path[0] for c in changes if c.path))
        has_reserved = bool(cursor.history.fold.reserved_keys)
        reserved = set(filter(self._is_reserved, map(str, keys))) if has_reserved else set()
        self.tree.show(state, changes, reserved, hide=self.hides_reserved)
        self.selected = self.tree.number_of(self.path or (), gone=self._on_gone_row)
        self._built_for = key

    @property
    def count(self) -> int:
        return self.tree.count

    def line(self, row: int, width: int) -> Line:
        shown = self.tree.row(row)
        change = self._changed.get(shown.path)
        right = self._author(shown.path, width) if self.shows_authors and not shown.is_gone else []
        line = self._name(shown, change, width)
        room = width - width_of(line) - width_of(right)
        if room < _CELLS_KEPT_FOR_A_VALUE and type(shown.value) not in (dict, list):
            least = min(_CELLS_KEPT_FOR_A_VALUE, len(preview(shown.value, 40)))
            key, role = line[-1]
            line[-1] = (clipped_middle(key, max(8, len(key) + room - least)), role)
            room = width - width_of(line) - width_of(right)
        line += self._value(shown, change, room)
        return spread(highlighted(line, [self.searched] if self.searched else ()), right, width)

    def note(self) -> Line:
        trust = self.cursor.history.index.trust_at(self.cursor.step)
        if trust.trust != "exact":
            return [(trust.trust, "error")]
        if len(self.cursor.changes()) >= MOST_CHANGES:
            return [("not all marked", "warning")]
        return [("reserved hidden", "dim")] if self.hides_reserved else []

    def select(self, row: int) -> None:
        super().select(row)
        shown = self.tree.row(self.selected)
        self.path, self._on_gone_row = shown.path, shown.is_gone

    def go_to(self, path: Path) -> None:
        self.tree.reveal(path)
        self.hides_reserved &= not (path and self._is_reserved(path[0]))
        self.path, self._on_gone_row, self._built_for = path, False, None

    def activate(self) -> bool:
        shown = self.tree.row(self.selected)
        folds = type(shown.value) in (dict, list) and bool(shown.value) and not shown.is_gone
        if folds:
            self.tree.set_open(shown.path, not shown.is_open)
            self.path, self._built_for = shown.path, None
        return folds

    def selection(self) -> Selected:
        shown = self.tree.row(self.selected)
        value = lookup(self.cursor.snapshot().state.value, self.path or ())
        path = self.path if self.path and value is MISSING else shown.path
        return Selected(format_pointer(shown.path) or "State", shown.value, path)

    def _is_reserved(self, key: str) -> bool:
        return any(fnmatchcase(key, name) for name in self.cursor.history.fold.reserved_keys)

    def _name(self, shown: Row, change: Change | None, width: int) -> Line:
        path = shown.path
        mark: Span = (" ", "text")
        if shown.is_gone:
            mark = ("-", "error")
        elif change is not None:
            mark = mark_of(change)
        elif any(path[:depth] in self._changed for depth in range(len(path))):
            mark = ("+", "added")
        elif path in self._changed_inside and not shown.is_open:
            mark = ("~", "changed")
        folds = type(shown.value) in (dict, list) and bool(shown.value) and not shown.is_gone
        arrow = "▾ " if shown.is_open else "▸ " if folds else "  "
        indent = " " * min(2 * max(len(path) - 1, 0), width // 3)
        name = (path[-1] or '""') if path else ""
        return [
            mark,
            (indent + arrow, "dim"),
            (name + " " * bool(path), "struck" if shown.is_gone else "key"),
        ]

    def _value(self, shown: Row, change: Change | None, room: int) -> Line:
        value = shown.value
        if shown.is_gone:
            return [(preview(value, max(room, 8)), "struck")]
        if type(value) not in (dict, list) or not value:
            if change is not None and change.before is not MISSING:
                return transition(change.before, value, room)
            return [value_span(value, room)]
        size = f"{{{len(value):,}}} " if type(value) is dict else f"[{len(value):,}] "
        if shown.is_open:
            return [(size, "dim")]
        if inside := self._changed_inside.get(shown.path):
            first = change_line(inside[0], room - len(size), inside[0].path[len(shown.path) :])
            more = [(f"{changes_counted(inside)}: ", "warning")] if len(inside) > 1 else []
            return [(size, "dim"), *more, *first]
        return [(size, "dim"), value_span(value, room - len(size))]

    def _author(self, path: Path, width: int) -> Line:
        cursor, jobs = self.cursor, self.session.jobs
        changes = cursor.change_list(path)
        if not changes.covers(cursor.step):
            if changes not in jobs:
                jobs.start(changes, Job(changes.update(), lambda: None))
            return [(" …", "dim")]
        step = changes.latest(cursor.step)
        if step is None:
            return [(" start", "dim")]
        writer = cursor.read(step)
        return [
            (f" {one_line(writer.actor or writer.kind, max(4, min(16, width - 30)))}", "actor"),
            (f" @{step}", "dim"),
        ]


# Pinned values, which stay in view above the state while time moves.


def watch_lines(session: Session, width: int) -> list[Line]:
    cursor = session.cursor
    if cursor is None or not cursor.pins.watches:
        return []
    before = cursor.history.snapshot_at(max(0, cursor.step - 1)).state.value
    after = cursor.snapshot().state.value
    lines: list[Line] = []
    for pointer in cursor.pins.watches:
        try:
            path = parse_pointer(pointer)
        except BadPointer:
            continue
        old, new = lookup(before, path), lookup(after, path)
        name = clipped_start(pointer, width // 2)
        room = width - len(name) - 3
        value = [value_span(new, room)] if equal(old, new) else transition(old, new, room)
        lines.append([("◉ ", "accent"), (f"{name} ", "key"), *value])
    return lines
