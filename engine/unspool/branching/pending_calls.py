"""A cut between a tool call and its result, and the ways out of it."""

from collections.abc import Sequence
from typing import Literal

from unspool.model.message import Message, ToolCall, unanswered_calls
from unspool.replay.history import History
from unspool.replay.index import up_to

PendingChoice = Literal["keep", "move", "stand-in"]
STAND_IN_TEXT = "[stand-in result added by unspool: this call was not run before the fork]"


def pending_calls(messages: Sequence[Message]) -> list[ToolCall]:
    """The calls still waiting at the end. One that the conversation has moved past is not."""
    start = len(messages)
    while start and messages[start - 1].role != "user":
        start -= 1
    return unanswered_calls(messages[start:])


def with_stand_ins(messages: Sequence[Message], calls: Sequence[ToolCall]) -> list[Message]:
    """Each result goes after its call's message and the results that already follow that."""
    waiting = {call.id for call in calls}
    completed: list[Message] = []
    due: list[Message] = []
    for message in messages:
        if message.role != "tool":
            completed, due = completed + due if due else completed, []
        completed.append(message)
        due += [_stand_in(call) for call in message.tool_calls if call.id in waiting]
    return completed + due


def _stand_in(call: ToolCall) -> Message:
    return Message("tool", STAND_IN_TEXT, tool_call_id=call.id, name=call.name)


def clean_cut(history: History, step: int) -> int:
    """The nearest step with no call waiting: on to the results if they exist, else back."""

    def waiting(at: int) -> set[str]:
        return {call.id for call in pending_calls(history.snapshot_at(at).messages.value)}

    index, at = history.index, step
    while ids := waiting(at):
        later = index.answers[up_to(index.answers, at) :]
        answered_at = {answer.call_id: answer.step for answer in reversed(later)}
        if not ids <= answered_at.keys():
            break
        at = max(answered_at[call_id] for call_id in ids)
    else:
        return at
    at = step
    while at > 0 and (ids := waiting(at)):
        made_at = {call.id: call.step for call in index.calls[: up_to(index.calls, at)]}
        at = max(0, min(made_at.get(call_id, at) for call_id in ids) - 1)
    return at
