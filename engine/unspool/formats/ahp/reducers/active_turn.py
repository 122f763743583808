"""The turn in progress: finding and adding its parts, and the activity that follows from them."""

from collections.abc import Sequence

from unspool.formats.ahp import conversation
from unspool.formats.ahp.reducers.reduction import (
    ACTIVITY_BITS,
    IDLE,
    IN_PROGRESS,
    INPUT_NEEDED,
    Reduction,
)
from unspool.formats.ahp.wire import PARTS
from unspool.values.fields import lenient, required
from unspool.values.types import Json, JsonObject

ACTIVE = ("activeTurn",)


def is_for_active_turn(edit: Reduction) -> bool:
    turn_id, state = edit.text("turnId"), edit.state.value
    turn = state.get("activeTurn")
    if turn is not None:
        return required(turn, "id", str) == turn_id
    if "turns" in state or edit.doc.scratch.value["has_snapshot"]:
        return False
    # The log begins inside this turn. The part of it that is there is still worth seeing.
    set_active_turn(edit, {"id": turn_id, "responseParts": []})
    return True


def lacks_its_start(edit: Reduction) -> bool:
    has_snapshot = edit.doc.scratch.value["has_snapshot"]
    return not has_snapshot and edit.doc.scratch.value["marked_turn"] is None


def set_active_turn(edit: Reduction, turn: JsonObject) -> None:
    edit.put(ACTIVE, turn)
    conversation.show_latest_turn(edit.doc, turn)


def parts_named(edit: Reduction, name: str) -> Sequence[int]:
    return edit.positions(PARTS, _name_of, name)


def _name_of(part: Json) -> str | None:
    kind = lenient(part, "kind", str)
    if kind == "toolCall":
        return lenient(part.get("toolCall"), "toolCallId", str)
    return lenient(part.get("request") if kind == "inputRequest" else part, "id", str)


def add_part(edit: Reduction, part: JsonObject) -> None:
    edit.append(PARTS, part)
    conversation.show_part(edit.doc, len(edit.items(PARTS)) - 1)


def refresh(edit: Reduction) -> None:
    state = edit.state.value
    if state.get("inputRequests") or edit.doc.scratch.value["waiting"]:
        activity = INPUT_NEEDED
    else:
        activity = IDLE if state.get("activeTurn") is None else IN_PROGRESS
    edit.change_status(ACTIVITY_BITS, activity)
