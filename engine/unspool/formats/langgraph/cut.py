"""Where a fork is cut, and the state that it should have there.

LangGraph resumes only from a checkpoint. A cut among the writes of a superstep moves on to the
checkpoint that took them in, and the user's edits move with it.
"""

import uuid
from dataclasses import dataclass

from unspool.errors import PatchError, Refusal
from unspool.formats.langgraph.changes import patched
from unspool.formats.langgraph.folding import added_message
from unspool.formats.langgraph.messages import (
    DIALECT,
    fields_of,
    is_message,
    message_id,
    message_of,
)
from unspool.formats.writing import Draft
from unspool.model.detached import evolve, peek
from unspool.model.message import Message
from unspool.replay.frame import snapshot_of
from unspool.replay.history import History
from unspool.replay.timeline import Timeline
from unspool.values.diff import diff_ops
from unspool.values.equality import equal
from unspool.values.fields import lenient
from unspool.values.pointer import parse_pointer
from unspool.values.types import Json, JsonObject


@dataclass
class Cut:
    checkpoint: str
    # The checkpoint's state as it is saved, and as the fork should have it.
    saved: JsonObject
    wanted: JsonObject
    conversation: str | None
    # The cut comes after an interrupt, so the fork should show the question.
    is_interrupted: bool
    ends_in_new_message: bool
    losses: list[str]
    is_final: bool


def point_inside_subgraph(source: Timeline, step: int) -> tuple[Timeline, int]:
    """A subgraph's messages reach its caller all at once. Between them, only it can be cut."""
    history = source.history
    record = _record(history, step) if 0 < step < history.last else {}
    task, op = record.get("task"), record.get("ops") and added_message(record)
    if not op or not task or _record(history, step + 1).get("task") != task:
        return source, step
    for inner in source.relatives() if message_id(op["value"]) else ():
        if inner.metadata["checkpoint_ns"].endswith(f":{task}"):
            for at in range(1, inner.last_step + 1):
                written = _record(inner.history, at)
                added = written.get("ops") and added_message(written)
                if added and message_id(added["value"]) == message_id(op["value"]):
                    return point_inside_subgraph(inner, at)
    return source, step


def cut_of(draft: Draft) -> Cut:
    history, step = draft.source.history, draft.frame.step
    if type(draft.state) is not dict:
        raise Refusal("a LangGraph state is an object, with a key for each channel")
    at = _checkpoint_step(history, step)
    between = _between(history, step, at)
    before, saved = snapshot_of(draft.frame).state.value, history.snapshot_at(at).state.value
    conversation = _conversation(history, at)
    wanted = dict(draft.state)
    losses: list[str] = []
    messages = _messages_wanted(draft, losses)
    old_messages = snapshot_of(draft.frame).messages.value
    if messages != old_messages:
        if conversation is None and "messages" in wanted:
            raise Refusal("the channel 'messages' is not a list, so it cannot take messages")
        conversation = conversation or "messages"
        wanted[conversation] = _items(messages, old_messages, before, wanted, conversation)
    last_said = _last_item(wanted, conversation)
    is_new = last_said is not None and len(wanted[str(conversation)]) > len(old_messages)
    if at > step:
        wanted = _moved_on(before, wanted, saved, conversation)
    losses += _losses_of_moving(between, step, at)
    is_interrupted = at < step and any(record["type"] == "interrupt" for record in between)
    is_question = is_new and message_of(last_said).role == "user"
    checkpoint, is_final = _record(history, at)["id"], "is_final" in _record(history, at)
    return Cut(
        checkpoint, saved, wanted, conversation, is_interrupted, is_question, losses, is_final
    )


def _record(history: History, step: int) -> JsonObject:
    record: JsonObject = history.store.record(history.handles[step])
    return record


def _between(history: History, one: int, other: int) -> list[JsonObject]:
    """The records that lead from the earlier of two steps to the later."""
    return [_record(history, each) for each in range(min(one, other) + 1, max(one, other) + 1)]


def _checkpoint_step(history: History, step: int) -> int:
    labels = [label.step for label in history.index.checkpoints]
    kind = _record(history, step)["type"] if step else "write"
    if kind == "damaged":
        raise Refusal(f"the checkpoint at step {step} is damaged; fork from another")
    later = next((each for each in labels if each >= step), None)
    earlier = max((each for each in labels if each <= step), default=None)
    at = later if kind == "write" else earlier
    if at is None or any(record["type"] == "damaged" for record in _between(history, step, at)):
        raise Refusal(f"there is no sound checkpoint at step {step} for LangGraph to resume from")
    if at > step and any("node" not in record for record in _between(history, step, at - 1)):
        raise Refusal(
            f"LangGraph saved no checkpoint at step {step}, and resumes only from one; "
            f"the next is at step {at}"
        )
    return at


def _losses_of_moving(between: list[JsonObject], step: int, at: int) -> list[str]:
    kinds = {record["type"] for record in between}
    losses = []
    if nodes := [str(record.get("node")) for record in between if at > step and record.get("ops")]:
        losses.append(
            f"LangGraph resumes only between supersteps, so the fork also holds what "
            f"{', '.join(dict.fromkeys(nodes))} wrote up to step {at}."
        )
    if at < step and "answer" in kinds:
        losses.append("The answer to the interrupt is left out, so that the node asks again.")
    if at < step and "pending" in kinds:
        losses.append("Pending writes are left out, so that their nodes run again.")
    return losses


def _conversation(history: History, last: int) -> str | None:
    records = (_record(history, step) for step in range(last, 0, -1))
    pointer = next((each["conversation"] for each in records if "conversation" in each), None)
    return None if pointer is None else parse_pointer(pointer)[0]


def _last_item(state: JsonObject, conversation: str | None) -> Json:
    items = lenient(state, conversation, list) if conversation else None
    return items[-1] if items else None


def _messages_wanted(draft: Draft, losses: list[str]) -> list[Message]:
    messages = [*draft.context, *draft.messages]
    if draft.context:
        losses.append("LangGraph has no separate context, so the history stays in the messages.")
    if "model" in draft.run_changes:
        losses.append("The model is chosen by the graph's code; change it there.")
    if "system_prompt" in draft.run_changes:
        if messages and messages[0].role == "system":
            messages[0] = messages[0].with_content(draft.run.system_prompt or "")
        else:
            losses.append("This graph keeps its system prompt in its code; change it there.")
    return messages


def _items(
    messages: list[Message], old: list[Message], before: JsonObject, state: JsonObject, channel: str
) -> list[Json]:
    """The conversation's channel for these messages, with any edits made to it as state."""
    items = lenient(state, channel, list) or []
    are_objects = not items or any(map(is_message, items))
    only_adds = len(messages) >= len(old) and all(map(Message.__eq__, old, messages))
    if only_adds:
        return items + [_item(each, None, are_objects) for each in messages[len(old) :]]
    if len(items) != len(lenient(before, channel, list) or []):
        raise Refusal(f"edit the conversation either as messages or as /{channel}, not as both")
    by_identity = {id(message): item for message, item in zip(old, items, strict=True)}
    by_id = {message.id: item for message, item in zip(old, items, strict=True) if message.id}
    return [
        by_identity.get(id(each)) or _item(each, by_id.get(each.id or ""), are_objects)
        for each in messages
    ]


def _item(message: Message, original: Json, as_object: bool) -> Json:
    if message.dialect == DIALECT and peek(message, "native") is not None:
        return peek(message, "native")
    if original is not None and evolve(message_of(original), content=message.content).says_the_same(
        message
    ):
        return {**original, "content": message.content}
    if as_object:
        return fields_of(evolve(message, id=message.id or str(uuid.uuid4())))
    kept = {
        key: value for key, value in fields_of(message).items() if key.startswith("tool_") and value
    }
    return {"role": message.role, "content": message.content, **kept}


def _moved_on(
    before: JsonObject, edited: JsonObject, saved: JsonObject, conversation: str | None
) -> JsonObject:
    """`saved` with the edits that turned `before` into `edited`."""
    moved = dict(saved)
    for channel in {**before, **edited}:
        old, new, later = (
            {channel: side[channel]} if channel in side else {} for side in (before, edited, saved)
        )
        if equal(old, new):
            continue
        lists = [lenient(side, channel, list) for side in (old, new, later)]
        match lists:
            case [list(was), list(now), list(then)] if equal(was, then[: len(was)]):
                rest = then[len(was) :]
                moved[channel] = (
                    _continued(now, len(was), rest) if channel == conversation else now + rest
                )
            case [None, list(now), list(then)] if not old and channel == conversation:
                moved[channel] = then + now
            case _ if equal(old, later) or not (
                type(old.get(channel)) is type(new.get(channel)) is dict
            ):
                moved.pop(channel, None)
                moved.update(new)
            case _:
                try:
                    moved.update(patched(later, diff_ops(old, new)))
                except PatchError:
                    raise Refusal(
                        f"a later write of this superstep changes what was edited in '{channel}'; "
                        "fork from its checkpoint"
                    ) from None
    return moved


def _continued(edited: list[Json], old_length: int, rest: list[Json]) -> list[Json]:
    """The superstep's other messages go before the added ones, and take the place of stand-ins."""
    answered = {message_of(item).tool_call_id for item in rest} - {None}
    added = [item for item in edited[old_length:] if message_of(item).tool_call_id not in answered]
    return [*edited[:old_length], *rest, *added]
