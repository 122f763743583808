"""What a description needs from earlier events, taken while they are at hand."""

from typing import NamedTuple

from unspool.formats.ag_ui import calls, conversation, texts
from unspool.formats.ag_ui.messages import from_protocol
from unspool.formats.describing import write_summary
from unspool.model.message import Message
from unspool.replay.doc import Doc
from unspool.values.diff import diff
from unspool.values.fields import lenient
from unspool.values.types import MISSING, Json, JsonObject


class Clue(NamedTuple):
    # The sub-agent, step or role behind the event.
    actor: str | None = None
    # A message's whole text, a call's whole arguments, or what a snapshot changes.
    text: str = ""
    tool: str | None = None


def clue_for(doc: Doc, name: str, event: JsonObject) -> Clue | None:
    """`doc` is the thread before the event, which has been checked."""
    memory, subagent = doc.scratch.value, event.get("subagentRunId")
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
        tool = lenient(event, "toolCallName", str)
        if calls.starts_call(doc, texts.named_id(doc, event, "toolCallId"), tool):
            return Clue(actor, tool=tool)
    elif name == "SUBAGENT_STARTED":
        return Clue(event["name"])
    elif name == "MESSAGES_SNAPSHOT":
        return Clue(text=latest_news(doc, event["messages"]) or "")
    return None if actor is None else Clue(actor)


def latest_news(doc: Doc, messages: list[Json]) -> str | None:
    """The last message that the thread does not have yet, the user's for choice, in a line."""
    new: list[Message] = [
        each for each in map(from_protocol, messages) if conversation.is_new(doc, each)
    ]
    shown = [message for message in new if message.role == "user"] or new
    return f"{conversation.role_of(shown[-1])}: {shown[-1].summary()}" if shown else None


def _state_changes(before: Json, after: Json) -> str:
    writes = [
        ("remove" if change.after is MISSING else "set", change.pointer, change.after)
        for change in diff(before, after)
    ]
    return write_summary(writes) if writes else ""
