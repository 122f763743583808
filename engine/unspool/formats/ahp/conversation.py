"""Keeping the messages in step with the turns, at the cost of what changed.

In the scratch, `turn_start` is where the active turn's messages begin, `starts` where each of its
parts shows (counted from there), and `waiting` and `running` hold the parts that keep it busy.
"""

from collections.abc import Iterable, Sequence

from unspool.formats.ahp.messages import (
    call_in,
    group_around,
    group_messages,
    is_open_question,
    turn_messages,
)
from unspool.formats.ahp.wire import PARTS
from unspool.model.message import Message
from unspool.replay.doc import Doc
from unspool.values.fields import lenient
from unspool.values.types import Json

_WAITS_FOR_THE_USER = ("pending-confirmation", "pending-result-confirmation", "auth-required")


def show_snapshot(doc: Doc, turns: Sequence[Json], active: Json) -> list[int]:
    """Returns how many messages there are up to the end of each finished turn."""
    messages, counts = _messages_of(turns)
    doc.scratch.set(("turn_start",), len(messages))
    current, starts = turn_messages(active)
    doc.set_messages(messages + current)
    _track(doc, active, starts)
    return counts


def show_older_turns(doc: Doc, turns: Sequence[Json]) -> list[int]:
    messages, counts = _messages_of(turns)
    doc.splice_messages(0, 0, messages)
    doc.scratch.set(("turn_start",), _turn_start(doc) + len(messages))
    return counts


def show_latest_turn(doc: Doc, turn: Json) -> None:
    """`turn` takes the place of the one that was active, if one was. It must not change."""
    messages, starts = turn_messages(turn)
    _replace(doc, _turn_start(doc), doc.message_count, messages)
    _track(doc, turn, starts)


def close_turn(doc: Doc) -> None:
    doc.scratch.set(("turn_start",), doc.message_count)
    _track(doc, None, [])


def reopen_turns(doc: Doc, turns: Sequence[Json]) -> None:
    """Count these, the last finished turns, as part of what the next turn replaces."""
    doc.scratch.set(("turn_start",), _turn_start(doc) - len(_messages_of(turns)[0]))


def show_part(doc: Doc, at: int) -> None:
    """The active turn's part at this position is new, or has changed."""
    scratch, offset, parts = doc.scratch, _turn_start(doc), doc.state.get(PARTS)
    first, stop = group_around(parts, at)
    if at == len(scratch.value["starts"]):
        start = scratch.value["starts"][first] if first < at else doc.message_count - offset
        scratch.append(("starts",), start)
    starts = scratch.value["starts"]
    begin = offset + starts[first]
    end = offset + starts[stop] if stop < len(parts) else doc.message_count
    messages = group_messages([doc.state.share((*PARTS, each)) for each in range(first, stop)])
    _replace(doc, begin, end, messages)
    if growth := len(messages) - (end - begin):
        for later in range(stop, len(parts)):
            scratch.set(("starts", later), scratch.value["starts"][later] + growth)
    _track_part(doc, at, parts[at])


def show_text(doc: Doc, at: int, kind: str, text: str) -> None:
    position = _turn_start(doc) + doc.scratch.value["starts"][at]
    doc.append_text(position, text, "thinking" if kind == "reasoning" else "content")


def _turn_start(doc: Doc) -> int:
    start: int = doc.scratch.value["turn_start"]
    return start


def _messages_of(turns: Iterable[Json]) -> tuple[list[Message], list[int]]:
    messages: list[Message] = []
    counts = []
    for turn in turns:
        messages += turn_messages(turn)[0]
        counts.append(len(messages))
    return messages, counts


def _replace(doc: Doc, start: int, stop: int, messages: Sequence[Message]) -> None:
    same = 0
    for old, new in zip(doc.messages[start:stop] if start < stop else (), messages, strict=False):
        if old != new:
            break
        same += 1
    doc.splice_messages(start + same, stop, messages[same:])


def _track(doc: Doc, turn: Json, starts: list[int]) -> None:
    doc.scratch.set(("starts",), starts)
    doc.scratch.set(("waiting",), {})
    doc.scratch.set(("running",), {})
    for at, part in enumerate(lenient(turn, "responseParts", list) or []):
        _track_part(doc, at, part)


def _track_part(doc: Doc, at: int, part: Json) -> None:
    status = lenient(call_in(part), "status", str)
    waits = status in _WAITS_FOR_THE_USER or is_open_question(part)
    for name, holds in (("waiting", waits), ("running", status == "running")):
        if holds:
            doc.scratch.set((name, str(at)), True)
        elif str(at) in doc.scratch.value[name]:
            doc.scratch.delete((name, str(at)))
