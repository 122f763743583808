"""Whose stream a chunk continues. Only the first chunk of a sub-agent's stream has to name it.

The scratch memory holds `chunking`: by sub-agent, or "" for the agent itself, the kind of stream
that its last event was a chunk of.
"""

from unspool.formats.ag_ui import texts
from unspool.replay.doc import Doc
from unspool.values.types import JsonObject

_CHUNKS = ("TEXT_MESSAGE_CHUNK", "REASONING_MESSAGE_CHUNK", "TOOL_CALL_CHUNK")
# These may come between the chunks of a stream.
_ASIDES = (
    "RAW",
    "ACTIVITY_SNAPSHOT",
    "ACTIVITY_DELTA",
    "REASONING_ENCRYPTED_VALUE",
    "SUBAGENT_STARTED",
)


def attributed(doc: Doc, name: str, event: JsonObject) -> JsonObject:
    """The event, with the `subagentRunId` of the stream that it continues."""
    if name not in _CHUNKS or event.get("subagentRunId") is not None:
        return event
    chunking = doc.scratch.value["chunking"]
    given = event.get("toolCallId" if name == "TOOL_CALL_CHUNK" else "messageId")
    # The agent's own stream has the first claim.
    for owner in ("", *reversed(chunking)):
        if chunking.get(owner) == name:
            owned = event | {"subagentRunId": owner} if owner else event
            if given in (None, doc.scratch.value["current"].get(texts.lane(owned))):
                return owned
    return event


def track(doc: Doc, name: str, event: JsonObject) -> None:
    chunking, owner = doc.scratch.value["chunking"], event.get("subagentRunId") or ""
    if name in _CHUNKS:
        if chunking.get(owner) != name:
            doc.scratch.set(("chunking", owner), name)
    elif name == "MESSAGES_SNAPSHOT":
        doc.scratch.set(("chunking",), {})
    elif owner in chunking and name not in _ASIDES:
        doc.scratch.delete(("chunking", owner))
