"""What the user changes when going on from a step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from unspool.errors import BadRecord, PatchError, Refusal
from unspool.model.detached import evolve
from unspool.model.message import Message, ToolCall, unanswered_calls
from unspool.model.run_state import RunState
from unspool.replay.history import History
from unspool.replay.index import up_to
from unspool.values.codec import dumps, loads, parse_embedded, pieces
from unspool.values.equality import clone
from unspool.values.pointer import format_pointer, lookup, parse_pointer
from unspool.values.preview import clip
from unspool.values.printed import opened
from unspool.values.rfc6902 import patch_in_place
from unspool.values.types import MISSING, Json, JsonObject


@dataclass(frozen=True)
class Edits:
    """The user's changes to a frame.

    `ops` (RFC 6902) apply first, then `sets`. Messages are numbered from 0.
    """

    sets: Sequence[tuple[str, Json]] = ()
    ops: Sequence[JsonObject] = ()
    message_texts: Mapping[int, str] = field(default_factory=dict)
    new_messages: Sequence[str] = ()
    system_prompt: str | None = None
    model: str | None = None
    # New arguments, by the number of the message and the id of its call.
    arguments: Mapping[tuple[int, str], Json] = field(default_factory=dict)

    @property
    def is_empty(self) -> bool:
        changes = self.sets or self.ops or self.message_texts or self.new_messages or self.arguments
        return not changes and self.system_prompt is None and self.model is None

    def state_from(self, state: Json) -> Json:
        if not (self.ops or self.sets):
            return state
        try:
            state = patch_in_place(clone(state), list(self.ops))
        except PatchError as error:
            raise Refusal(f"the edits do not apply: {error}") from None
        for pointer, value in self.sets:
            state = _set(state, parse_pointer(pointer), value, pointer)
        return state

    def messages_from(self, messages: Sequence[Message]) -> list[Message]:
        """The edited messages, without the new ones."""
        edited = list(messages)
        for number, text in self.message_texts.items():
            if not -len(edited) <= number < len(edited):
                have = f"they are 0 to {len(edited) - 1}" if edited else "the thread has none yet"
                raise Refusal(f"there is no message {number} to edit: {have}")
            if text != edited[number].content:
                edited[number] = edited[number].with_content(text)
        for (number, call_id), arguments in self.arguments.items():
            if number >= len(edited):
                raise Refusal(f"the cut comes before the call {clip(call_id, 60)} that is edited")
            edited[number] = edited[number].with_arguments(call_id, arguments)
        return edited

    def renumbered(self, old: Sequence[Message], new: Sequence[Message]) -> "Edits":
        """The same edits for another conversation that has those messages, found by their ids."""
        self.messages_from(old)
        places = {message.id: number for number, message in enumerate(new) if message.id}

        def place(number: int) -> int:
            if (message_id := old[number].id) not in places or message_id is None:
                raise Refusal(f"message {number} is not part of the work that the cut is inside")
            return places[message_id]

        texts = {place(number): text for number, text in self.message_texts.items()}
        arguments = {(place(at), call): value for (at, call), value in self.arguments.items()}
        return replace(self, message_texts=texts, arguments=arguments)

    def added_messages(self) -> list[Message]:
        return [Message("user", text) for text in self.new_messages]

    def run_from(self, run: RunState) -> RunState:
        given = {"system_prompt": self.system_prompt, "model": self.model}
        edited: RunState = evolve(run, **{k: v for k, v in given.items() if v is not None})
        return edited


def set_value(document: Json, pointer: str, value: Json) -> Json:
    """A copy with `value` at `pointer`, which may lead into text that spells JSON."""
    return _set(clone(document), parse_pointer(pointer), value, pointer)


def _set(document: Json, path: Sequence[str], value: Json, pointer: str) -> Json:
    for depth in range(len(path)):
        text = lookup(document, path[:depth])
        if (inner := opened(text)) is not text:
            path, value = (
                path[:depth],
                _spelled_like(text, _set(inner, path[depth:], value, pointer)),
            )
            break
    exists = lookup(document, path) is not MISSING
    if not exists and type(lookup(document, path[:-1])) not in (dict, list):
        above = pointer.rpartition("/")[0]
        raise Refusal(f"cannot set {clip(pointer)}: there is no object or array at {clip(above)}")
    op = {"op": "replace" if exists else "add", "path": format_pointer(path), "value": value}
    try:
        return patch_in_place(document, [op])
    except PatchError as error:
        raise Refusal(f"cannot set {clip(pointer)}: {str(error).partition('): ')[2]}") from None


def _spelled_like(old: str, value: Json) -> str:
    """JSON with the spacing of `old`, or a repr, so that an edit changes only what it names."""
    if parse_embedded(old) is old:
        return repr(value)
    lines = old.strip().split("\n")
    if len(lines) > 1:
        return dumps(value, len(lines[1]) - len(lines[1].lstrip()) or 2)
    return "".join(pieces(value, spaced=old.strip() != dumps(loads(old)) and " " in old))


def parse_assignment(text: str) -> tuple[str, Json]:
    """Split `POINTER=JSON`.

    A key may hold `=` too, so the first split that leaves JSON is taken.
    """
    splits = [at for at, character in enumerate(text) if character == "="]
    if not splits:
        raise Refusal(f"'{clip(text, 80)}' is not POINTER=JSON, as in /cart/total=42")
    parse_pointer(text[: splits[0]])
    for at in splits:
        try:
            return text[:at], loads(text[at + 1 :])
        except BadRecord:
            continue
    value = clip(text[splits[0] + 1 :], 60)
    raise Refusal(f"'{value}' is not JSON; a string needs its quotes, as in '/name=\"{value}\"'")


# A cut between a tool call and its result, and the ways out of it.


PendingChoice = Literal["keep", "move", "stand-in"]
STAND_IN_TEXT = "[stand-in result added by unspool: this call was not run before the fork]"


def pending_calls(messages: Sequence[Message]) -> list[ToolCall]:
    """The calls still waiting at the end. One that the conversation has moved past is not."""
    start = len(messages)
    while start and messages[start - 1].role != "user":
        start -= 1
    return unanswered_calls(messages[start:])


def with_stand_ins(messages: Sequence[Message], calls: Sequence[ToolCall]) -> list[Message]:
    """The messages with a placeholder result for each call, after that call's other results."""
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
