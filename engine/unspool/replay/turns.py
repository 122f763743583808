"""The turns of a thread."""

from typing import NamedTuple

from unspool.model.message import unanswered_calls
from unspool.model.run_state import TERMINAL_STATUSES
from unspool.replay.history import History


class Turn(NamedTuple):
    """One turn of a conversation. One with no id of its own is named by its number, from 1."""

    id: str
    first: int
    last: int
    completed: bool
    # How many messages belong to this turn and the ones before it, where the format says.
    message_count: int | None = None


def turns_of(history: History) -> list[Turn]:
    turns: list[Turn] = []
    earlier: list[Turn] = []
    for edge in history.index.turn_edges:
        if edge.id is not None and edge.message_count is not None:
            earlier.append(Turn(edge.id, edge.step, edge.step, True, edge.message_count))
            continue
        is_open = bool(turns) and not turns[-1].completed
        if edge.message_count is not None:
            if is_open:
                ending = {"last": edge.step, "completed": True, "message_count": edge.message_count}
                turns[-1] = turns[-1]._replace(**ending)  # type: ignore[arg-type]
            continue
        if is_open:
            turns[-1] = turns[-1]._replace(last=max(turns[-1].first, edge.step - 1), completed=True)
        turns.append(Turn(edge.id or str(len(turns) + 1), edge.step, history.last, False))
    if turns and not turns[-1].completed and _has_answered(history):
        turns[-1] = turns[-1]._replace(completed=True)
    return earlier[::-1] + turns


def _has_answered(history: History) -> bool:
    """Whether the last turn is over, in a log that does not say so."""
    head = history.head
    if head.run.status in TERMINAL_STATUSES:
        return True
    # A format that marks its own turns also ends them, except where it does not know the status.
    marks_ends = not history.fold.turns_start_at_user_messages and head.run.status != "Unknown"
    if marks_ends or head.run.status == "CallingModel":
        return False
    messages = history.snapshot_at(history.last).messages.value
    spoken = [message for message in messages[-50:] if message.role not in ("custom", "system")]
    return bool(spoken) and spoken[-1].role == "assistant" and not unanswered_calls(spoken[-1:])
