"""JSON values, and changes to them, as lines."""

from collections.abc import Iterator

from unspool.values.codec import parse_embedded, scalar_text
from unspool.values.diff import Change
from unspool.values.pointer import format_pointer
from unspool.values.preview import clip, preview
from unspool.values.text_diff import differing_parts, text_spans
from unspool.values.types import MISSING, Json, KeyPath
from unspool_tui.drawing.lines import Line, Span, at_most, clipped_start, wrap, wrap_line

_KEPT_AROUND_A_CHANGE = 60
_LINES_PER_CHANGE = 40
_SPAN_ROLES = {"same": "dim", "removed": "struck", "added": "added"}


def role_of(value: Json) -> str:
    if type(value) is str:
        return "string"
    if type(value) in (int, float):
        return "number"
    return "dim" if value is MISSING or type(value) in (dict, list) else "constant"


def value_span(value: Json, width: int) -> Span:
    return preview(value, max(width, 8)), role_of(value)


def transition(before: Json, after: Json, width: int) -> Line:
    """`before → after`, showing the part that differs. Without room for both, `after` wins."""
    old, new = differing_parts(before, after, max(12, (width - 3) // 2))
    if (room := width - len(new) - 3) < min(len(old), 4):
        return [(new, "changed")]
    old = clip(old, room)
    return [(old, "dim" if before is MISSING else "removed"), (" → ", "dim"), (new, "changed")]


def mark_of(change: Change) -> Span:
    if change.before is MISSING:
        return "+", "added"
    return ("-", "error") if change.after is MISSING else ("~", "changed")


def change_line(change: Change, width: int, shown_path: KeyPath | None = None) -> Line:
    pointer = format_pointer(change.path if shown_path is None else shown_path) or "(all)"
    pointer = clipped_start(pointer, max(width // 2, 24))
    head: Line = [mark_of(change), (f" {pointer} ", "key")]
    room = width - len(pointer) - 3
    if change.before is MISSING:
        return [*head, value_span(change.after, room)]
    if change.after is MISSING:
        return [*head, (preview(change.before, max(room, 8)), "struck")]
    return head + transition(change.before, change.after, room)


def change_lines(change: Change, width: int) -> Iterator[Line]:
    """A change in full: the words that differ in a long string, or each leaf of a new subtree."""
    before, after = change.before, change.after
    head: Line = [mark_of(change), (f" {change.pointer or '(all)'}", "key")]
    room = width - len(change.pointer) - 3
    sides = [side for side in (before, after) if side is not MISSING]
    if sum(len(preview(side, width)) + 3 for side in sides) - 3 <= room:
        yield change_line(change, 4 * width)
        return
    yield from wrap_line(head, width, 2)
    if type(before) is str and type(after) is str:
        body = wrap_line([("  ", "text"), *string_change(before, after)], width, 2)
        yield from at_most(body, _LINES_PER_CHANGE, 2)
        return
    for side, sign in ((before, ("  - ", "error")), (after, ("  + ", "added"))):
        rows = () if side is MISSING else json_lines(side, width - 4)
        yield from at_most(([sign, *row] for row in rows), _LINES_PER_CHANGE, 4)


def string_change(before: str, after: str) -> Iterator[Span]:
    spans = text_spans(before, after)
    for number, (side, text) in enumerate(spans):
        if side == "same" and len(text) > 2 * _KEPT_AROUND_A_CHANGE:
            start = text[:_KEPT_AROUND_A_CHANGE] if number else ""
            end = text[-_KEPT_AROUND_A_CHANGE:] if number < len(spans) - 1 else ""
            text = f"{start} … {end}"
        # The brackets carry the meaning where there is no colour.
        opener, closer = {"removed": ("[-", "-]"), "added": ("{+", "+}")}.get(side, ("", ""))
        yield from ((opener, "dim"), (text, _SPAN_ROLES[side]), (closer, "dim"))


def json_lines(value: Json, width: int, indent: int = 0) -> Iterator[Line]:
    """Indented and coloured, a row at a time; what fits on one row stays on one."""
    pending: list[Iterator[tuple[str | None, Json]]] = [iter([(None, value)])]
    closers: list[str] = []
    while pending:
        depth = indent + 2 * min(len(closers), max(width // 4, 1))
        member = next(pending[-1], None)
        if member is None:
            pending.pop()
            if closers:
                closer = closers.pop()
                yield [(" " * (indent + 2 * min(len(closers), max(width // 4, 1))) + closer, "dim")]
            continue
        key, item = member
        head: Line = [(" " * depth, "text")]
        head += [] if key is None else [(key, "key"), (": ", "dim")]
        room = width - depth - (0 if key is None else len(key) + 2)
        if type(item) not in (dict, list):
            text = f'"{item}"' if type(item) is str else scalar_text(item)
            yield from wrap_line([*head, (text, role_of(item))], width, depth + 2)
        elif not item or len(preview(item, max(room, 1) + 1)) <= room:
            yield [*head, *_inline(item)]
        else:
            is_object = type(item) is dict
            yield [*head, ("{" if is_object else "[", "dim")]
            closers.append("}" if is_object else "]")
            pending.append(iter(item.items()) if is_object else ((None, each) for each in item))


def _inline(value: Json) -> Line:
    """A container that is known to be short."""
    if type(value) not in (dict, list):
        return [(scalar_text(value), role_of(value))]
    is_object = type(value) is dict
    line: Line = [("{" if is_object else "[", "dim")]
    for number, member in enumerate(value):
        line += [(", ", "dim")] if number else []
        line += [(member, "key"), (": ", "dim")] if is_object else []
        line += _inline(value[member] if is_object else member)
    return [*line, ("}" if is_object else "]", "dim")]


def content_lines(value: Json, width: int, indent: int = 0, role: str = "text") -> Iterator[Line]:
    """Text as prose, and JSON laid out, even when it came as text."""
    value = parse_embedded(value) if type(value) is str else value
    return (
        wrap(value, width, role, indent) if type(value) is str else json_lines(value, width, indent)
    )
