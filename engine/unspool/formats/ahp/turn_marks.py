"""Telling the timeline where turns begin and end. `marked_turn` in the scratch is the open one."""

from collections.abc import Collection, Sequence

from unspool.replay.doc import Doc
from unspool.values.fields import lenient
from unspool.values.types import Json


def begin(doc: Doc, turn_id: str | None) -> None:
    doc.begin_turn(turn_id)
    doc.scratch.set(("marked_turn",), turn_id)


def end(doc: Doc, turn_id: str | None, message_count: int | None = None) -> None:
    if turn_id is None or doc.scratch.value["marked_turn"] != turn_id:
        doc.begin_turn(turn_id)
    doc.end_turn(message_count)
    doc.scratch.set(("marked_turn",), None)


def mark_earlier(doc: Doc, turns: Sequence[Json], counts: Sequence[int]) -> None:
    known = _marked_turns(doc) if turns else ()
    for turn, count in reversed(list(zip(turns, counts, strict=True))):
        if (turn_id := lenient(turn, "id", str)) and turn_id not in known:
            doc.add_earlier_turn(turn_id, count)


def mark_snapshot(doc: Doc, turns: Sequence[Json], counts: Sequence[int], active: Json) -> None:
    """Mark the turns that a snapshot brings for the first time."""
    ids, active_id = [lenient(turn, "id", str) for turn in turns], lenient(active, "id", str)
    known, marked = _marked_turns(doc), doc.scratch.value["marked_turn"]
    familiar = (at for at, each in enumerate([*ids, active_id]) if each in known)
    first_familiar = next(familiar, 0)
    mark_earlier(doc, turns[:first_familiar], counts[:first_familiar])
    for turn_id, count in zip(ids[first_familiar:], counts[first_familiar:], strict=True):
        if turn_id not in known or turn_id == marked:
            end(doc, turn_id, count)
    if active_id is not None and doc.scratch.value["marked_turn"] != active_id:
        doc.begin_turn(active_id)
    doc.scratch.set(("marked_turn",), active_id)


def rewind(doc: Doc, turn_id: str | None) -> None:
    """The thread went back to the end of this turn, or with None to before its first."""
    if doc.index is None or not doc.index.turn_edges:
        return
    if turn_id is None:
        doc.mark_rewind(doc.index.turn_edges[0].step - 1)
    elif (step := end_step(doc, turn_id)) is not None:
        doc.mark_rewind(step)


def end_step(doc: Doc, turn_id: str) -> int | None:
    """The step at which the turn last ended; None if it is unknown or has not ended."""
    ended = None
    for edge in reversed(doc.index.turn_edges if doc.index else ()):
        if edge.id == turn_id:
            return ended if edge.message_count is None else edge.step
        if edge.id is None or edge.message_count is None:
            ended = None if edge.message_count is None else edge.step
    return None


def _marked_turns(doc: Doc) -> Collection[str | None]:
    return {edge.id for edge in doc.index.turn_edges if edge.id} if doc.index else ()
