"""What a description needs from earlier events, taken while they are at hand."""

from collections.abc import Iterable
from typing import NamedTuple

from unspool.formats.ag_ui import calls, chunks, conversation, texts
from unspool.formats.ag_ui.messages import from_protocol, native_of
from unspool.formats.describing import write_summary
from unspool.model.message import Message
from unspool.replay.doc import Doc
from unspool.values.diff import diff
from unspool.values.fields import lenient
from unspool.values.types import MISSING, Json, JsonObject

# Events that need not repeat the sub-agent of their start: the table and field of their id.
_CONTINUATIONS = {
    "TEXT_MESSAGE_CONTENT": ("messages", "messageId"),
    "TEXT_MESSAGE_END": ("messages", "messageId"),
    "REASONING_MESSAGE_CONTENT": ("messages", "messageId"),
    "REASONING_MESSAGE_END": ("messages", "messageId"),
    "TOOL_CALL_ARGS": ("callers", "toolCallId"),
    "TOOL_CALL_END": ("callers", "toolCallId"),
}


class Clue(NamedTuple):
    # The sub-agent, step or role behind the event.
    actor: str | None = None
    # A message's whole text, a call's whole arguments, or what a snapshot changes.
    text: str = ""
    tool: str | None = None


def clue_for(doc: Doc, name: str, event: JsonObject) -> Clue | None:
    """`doc` is the thread before the event, which has been checked."""
    memory, event = doc.scratch.value, chunks.attributed(doc, name, event)
    subagent = event.get("subagentRunId")
    if subagent is None and memory["subagents"]:
        subagent = _opener(doc, name, event)
    actor = None if subagent is None else memory["subagents"].get(subagent, "sub-agent")
    if name in ("STATE_SNAPSHOT", "STATE_DELTA"):
        actor = actor or next(reversed(memory["steps"]), None)
        if name == "STATE_SNAPSHOT":
            return Clue(actor, _state_changes(doc.state.value, event["snapshot"]))
    elif name in ("TEXT_MESSAGE_END", "REASONING_MESSAGE_END"):
        position = conversation.position_of(doc, "messages", texts.named_id(doc, event))
        if position is not None:
            message = doc.messages[position]
            role = None if texts.is_reasoning(event) else message.role
            return Clue(actor or role, message.content)
    elif name == "TOOL_CALL_END":
        if (call := calls.native_call(doc, event["toolCallId"])) is not None:
            arguments = memory["arguments"].get(call["id"]) or call["function"]["arguments"]
            return Clue(actor, arguments, call["function"]["name"])
    elif name == "TOOL_CALL_CHUNK":
        if calls.starts_call(doc, texts.named_id(doc, event, "toolCallId"), event):
            return Clue(actor, tool=event["toolCallName"])
    elif name == "SUBAGENT_STARTED":
        return Clue(event["name"])
    elif name == "MESSAGES_SNAPSHOT":
        return Clue(text=_snapshot_changes(doc, list(map(from_protocol, event["messages"]))))
    return None if actor is None else Clue(actor)


def _opener(doc: Doc, name: str, event: JsonObject) -> str | None:
    """The sub-agent that started the message or call which this event goes on with."""
    if name not in _CONTINUATIONS:
        return None
    table, key = _CONTINUATIONS[name]
    position = conversation.position_of(doc, table, lenient(event, key, str))
    native = None if position is None else native_of(doc.messages[position])
    return lenient(native, "subagentRunId", str)


def _snapshot_changes(doc: Doc, given: list[Message]) -> str:
    fates = [
        new
        for old, new in conversation.fates(doc, given)
        if new is None or not old.says_the_same(new)
    ]
    dropped = sum(new is None for new in fates)
    counts = {"drops": dropped, "rewrites": len(fates) - dropped}
    parts = [f"{verb} {count:,}" for verb, count in counts.items() if count]
    if news := latest_news(doc, given):
        parts.append(f"new from {news}")
    return ", ".join(parts)


def latest_news(doc: Doc, messages: Iterable[Message]) -> str | None:
    """The last message that the thread does not have yet, the user's for choice, in a line."""
    new = [each for each in messages if conversation.is_new(doc, each)]
    shown = [message for message in new if message.role == "user"] or new
    return f"{conversation.role_of(shown[-1])}: {shown[-1].summary()}" if shown else None


def _state_changes(before: Json, after: Json) -> str:
    writes = [
        ("remove" if change.after is MISSING else "set", change.pointer, change.after)
        for change in diff(before, after)
    ]
    return write_summary(writes) if writes else ""
