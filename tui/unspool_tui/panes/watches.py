"""Pinned values, which stay in view above the state while time moves."""

from unspool.errors import BadPointer
from unspool.values.equality import equal
from unspool.values.pointer import lookup, parse_pointer
from unspool_tui.drawing.lines import Line, clipped_start
from unspool_tui.drawing.values import transition, value_span
from unspool_tui.session.session import Session


def watch_lines(session: Session, width: int) -> list[Line]:
    cursor = session.cursor
    if cursor is None or not cursor.notes.watches:
        return []
    before = cursor.history.snapshot_at(max(0, cursor.step - 1)).state.value
    after = cursor.snapshot().state.value
    lines: list[Line] = []
    for pointer in cursor.notes.watches:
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
