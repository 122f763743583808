"""Streamed text, reasoning and tool calls, as start, content and end events or as chunks.

The scratch has these tables:

  current    by `stream_key`, the id that an event without one continues
  texts      the open messages, each with whether it gets a `content` even if nothing is streamed
  arguments  the text so far of each open call. It is copied to the message when it is whole or
             the call ends, since parsing it at each piece would take quadratic time
  waiting    this run's calls that have no result
  chunking   by sub-agent, or "" for the agent itself, the type of chunk that it is sending
"""

from unspool.adapter import BadRecord, Doc, kinds
from unspool.formats.ag_ui.messages import (
    DocView,
    add_result,
    append_message,
    arguments_in,
    from_protocol,
    native_of,
    position_of,
    protocol_call,
    replace_native,
    set_native,
)
from unspool.values.fields import lenient, optional, without_nulls
from unspool.values.preview import preview
from unspool.values.types import JsonObject

_UNKNOWN_TOOL = "(unknown tool)"
_RUNNING = ("CallingModel", "WaitingForTools")
# Chunks have no end event and a stream may break off, so arguments up to this length are parsed
# whenever they may be whole.
_SHORT_ARGUMENTS = 4096
_CHUNKS = ("TEXT_MESSAGE_CHUNK", "REASONING_MESSAGE_CHUNK", "TOOL_CALL_CHUNK")
# Events that may come between the chunks of a stream without ending it.
_BETWEEN_CHUNKS = (
    "RAW",
    "ACTIVITY_SNAPSHOT",
    "ACTIVITY_DELTA",
    "REASONING_ENCRYPTED_VALUE",
    "SUBAGENT_STARTED",
)


def stream_key(event: JsonObject) -> str:
    """The key of an event's stream in `current`: text, reasoning or calls, for each sub-agent."""
    return f"{event['type'].partition('_')[0]} {event.get('subagentRunId') or ''}"


def named_id(doc: DocView, event: JsonObject, key: str = "messageId") -> str | None:
    """The id that an event gives, or else the one that it continues."""
    given = optional(event, key, str)
    return doc.scratch.value["current"].get(stream_key(event)) if given is None else given


def is_reasoning(event: JsonObject) -> bool:
    return not event["type"].startswith("TEXT")


def close_all(doc: Doc) -> None:
    """End every open text and call."""
    for message_id in list(doc.scratch.value["texts"]):
        close_text(doc, message_id)
    for call_id in list(doc.scratch.value["arguments"]):
        _close_call(doc, call_id)


def with_subagent(doc: DocView, name: str, event: JsonObject) -> JsonObject:
    """The event, with the `subagentRunId` of the stream that it continues.

    Only the first chunk of a sub-agent's stream has to name the sub-agent.
    """
    if name not in _CHUNKS or event.get("subagentRunId") is not None:
        return event
    chunking = doc.scratch.value["chunking"]
    given = event.get("toolCallId" if name == "TOOL_CALL_CHUNK" else "messageId")
    # The agent's own stream is tried first.
    for owner in ("", *reversed(chunking)):
        if chunking.get(owner) == name:
            owned = event | {"subagentRunId": owner} if owner else event
            if given in (None, doc.scratch.value["current"].get(stream_key(owned))):
                return owned
    return event


def track_chunks(doc: Doc, name: str, event: JsonObject) -> None:
    """Keep the table `chunking` up to date."""
    chunking, owner = doc.scratch.value["chunking"], event.get("subagentRunId") or ""
    if name in _CHUNKS:
        if chunking.get(owner) != name:
            doc.scratch.set(("chunking", owner), name)
    elif name == "MESSAGES_SNAPSHOT":
        doc.scratch.set(("chunking",), {})
    elif owner in chunking and name not in _BETWEEN_CHUNKS:
        doc.scratch.delete(("chunking", owner))


# Text and reasoning


def start_text(doc: Doc, event: JsonObject) -> int:
    message_id = optional(event, "messageId", str)
    if message_id is None:
        message_id = _made_up_id(doc, event)
    _open_text(doc, message_id, event)
    return kinds.DELTA


def continue_text(doc: Doc, event: JsonObject) -> int:
    message_id = named_id(doc, event)
    if message_id not in doc.scratch.value["texts"]:
        if position_of(doc, "messages", message_id) is None:
            doc.remark(f"{event['type']} comes without the start of its message")
        message_id = _made_up_id(doc, event) if message_id is None else message_id
        _open_text(doc, message_id, event)
    doc.append_text(doc.scratch.value["messages"][message_id], event["delta"])
    return kinds.DELTA


def end_text(doc: Doc, event: JsonObject) -> int:
    close_text(doc, named_id(doc, event))
    return kinds.MESSAGE


def text_chunk(doc: Doc, event: JsonObject) -> int:
    message_id, before = named_id(doc, event), doc.scratch.value["current"].get(stream_key(event))
    if message_id is not None and message_id != before:
        close_text(doc, before)
        doc.scratch.set(("current", stream_key(event)), message_id)
        _open_text(doc, message_id, event)
    return continue_text(doc, event | {"delta": optional(event, "delta", str) or ""})


def close_text(doc: Doc, message_id: str | None) -> None:
    if message_id is None or message_id not in doc.scratch.value["texts"]:
        return
    position = doc.scratch.value["messages"][message_id]
    message = doc.messages[position]
    if message.content or doc.scratch.value["texts"][message_id]:
        set_native(doc, position, native_of(message) | {"content": message.content})
    doc.scratch.delete(("texts", message_id))


def _made_up_id(doc: Doc, event: JsonObject) -> str:
    """An id for a message whose events give none, as before version 1.0."""
    message_id = f"{'reasoning' if is_reasoning(event) else 'text'}-at-step-{doc.step}"
    doc.scratch.set(("current", stream_key(event)), message_id)
    return message_id


def _open_text(doc: Doc, message_id: str, event: JsonObject) -> None:
    """Start streaming to a message: a new one, or one that the thread already has."""
    if message_id in doc.scratch.value["texts"]:
        return
    position = position_of(doc, "messages", message_id)
    has_content = True
    if position is None:
        role = "reasoning" if is_reasoning(event) else optional(event, "role", str) or "assistant"
        if role in ("tool", "activity"):
            raise BadRecord(f"a streamed message cannot have the role '{role}'")
        labels = {key: optional(event, key, str) for key in ("name", "subagentRunId")}
        native = {"id": message_id, "role": role, **without_nulls(labels)}
        append_message(doc, from_protocol(native))
    else:
        native = dict(native_of(doc.messages[position]))
        if native["role"] == "activity":
            raise BadRecord(f"{preview(message_id, 60)} is an activity, which takes no text")
        has_content = native.pop("content", None) is not None
        set_native(doc, position, native)
    doc.scratch.set(("texts", message_id), has_content)


# Tool calls


def native_call(doc: DocView, call_id: str | None) -> JsonObject | None:
    """The protocol's form of a call in the thread, if there is one with this id."""
    position = position_of(doc, "callers", call_id)
    calls = () if position is None else native_of(doc.messages[position]).get("toolCalls") or ()
    return next((call for call in calls if call["id"] == call_id), None)


def change_call(doc: Doc, call: JsonObject) -> None:
    position = doc.scratch.value["callers"][call["id"]]
    native = native_of(doc.messages[position])
    calls = [call if each["id"] == call["id"] else each for each in native["toolCalls"]]
    replace_native(doc, position, native | {"toolCalls": calls})


def start_call(doc: Doc, event: JsonObject) -> int:
    # Chunks have no end event, so the call may still be open from them.
    _close_call(doc, event["toolCallId"])
    _open_call(doc, event["toolCallId"], event["toolCallName"], event)
    return kinds.DELTA


def continue_call(doc: Doc, event: JsonObject) -> int:
    _extend_arguments(doc, event["toolCallId"], event["delta"], event)
    return kinds.DELTA


def end_call(doc: Doc, event: JsonObject) -> int:
    _close_call(doc, event["toolCallId"])
    _update_status(doc)
    return kinds.CALL


def call_chunk(doc: Doc, event: JsonObject) -> int:
    call_id = named_id(doc, event, "toolCallId")
    if call_id is None:
        raise BadRecord("TOOL_CALL_CHUNK: 'toolCallId' is missing, and no call is open")
    tool, piece = optional(event, "toolCallName", str), optional(event, "delta", str) or ""
    starts = starts_call(doc, call_id, event)
    earlier = doc.scratch.value["current"].get(stream_key(event))
    if earlier != call_id and earlier in doc.scratch.value["arguments"]:
        _flush_arguments(doc, earlier)
    if tool is not None and starts:
        _close_call(doc, call_id)
        _open_call(doc, call_id, tool, event)
    doc.scratch.set(("current", stream_key(event)), call_id)
    _extend_arguments(doc, call_id, piece, event)
    return kinds.CALL if starts else kinds.DELTA


def starts_call(doc: DocView, call_id: str | None, chunk: JsonObject) -> bool:
    """Whether a chunk starts a call.

    Some servers name the tool in every chunk, so an open call restarts only once its arguments are
    whole.
    """
    if lenient(chunk, "toolCallName", str) is None:
        return False
    text = doc.scratch.value["arguments"].get(call_id)
    if text is None:
        return True
    opens = (lenient(chunk, "delta", str) or "").startswith("{")
    return opens and text.endswith("}") and type(arguments_in(text)) is dict


def call_result(doc: Doc, event: JsonObject) -> int:
    call_id = event["toolCallId"]
    _close_call(doc, call_id)
    native = {"id": event["messageId"], "toolCallId": call_id, "role": "tool"}
    native |= {"content": event["content"], **subagent_tag(event)}
    add_result(doc, from_protocol(native))
    doc.scratch.delete(("waiting", call_id))
    _update_status(doc)
    return kinds.RESULT


def subagent_tag(event: JsonObject) -> JsonObject:
    return without_nulls({"subagentRunId": event.get("subagentRunId")})


def _update_status(doc: Doc) -> None:
    status = "WaitingForTools" if doc.scratch.value["waiting"] else "CallingModel"
    if doc.run.status in _RUNNING and doc.run.status != status:
        doc.update_run(status=status)


def _open_call(doc: Doc, call_id: str, tool: str, event: JsonObject) -> None:
    """Add a call to its message, unless it is only restated, as after an interrupt."""
    if (known := native_call(doc, call_id)) is None:
        position = _caller(doc, call_id, event)
        native = native_of(doc.messages[position])
        calls = [*(native.get("toolCalls") or ()), protocol_call(call_id, tool, "")]
        replace_native(doc, position, native | {"toolCalls": calls})
    elif known["function"]["name"] != tool:
        change_call(doc, known | {"function": known["function"] | {"name": tool}})
    if call_id not in doc.scratch.value["arguments"]:
        doc.scratch.set(("arguments", call_id), "")
    doc.scratch.set(("waiting", call_id), True)


def _caller(doc: Doc, call_id: str, event: JsonObject) -> int:
    """The position of the assistant message that a new call joins."""
    parent = optional(event, "parentMessageId", str) or None
    position = position_of(doc, "messages", parent)
    if position is not None and doc.messages[position].role == "assistant":
        return position
    taken = position is not None or position_of(doc, "results", parent) is not None
    native = {"id": call_id if taken or parent is None else parent, "role": "assistant"}
    return append_message(doc, from_protocol(native | subagent_tag(event)))


def _extend_arguments(doc: Doc, call_id: str, piece: str, event: JsonObject) -> None:
    if call_id not in doc.scratch.value["arguments"]:
        if (known := native_call(doc, call_id)) is None:
            doc.remark(f"{event['type']} comes without the start of its call")
            _open_call(doc, call_id, _UNKNOWN_TOOL, event)
        else:
            doc.scratch.set(("arguments", call_id), known["function"]["arguments"])
    doc.scratch.append_text(("arguments", call_id), piece)
    if piece.rstrip().endswith(("}", "]")):
        text = doc.scratch.value["arguments"][call_id]
        if len(text) <= _SHORT_ARGUMENTS and type(arguments_in(text)) is not str:
            _flush_arguments(doc, call_id)


def _flush_arguments(doc: Doc, call_id: str) -> None:
    """Copy the streamed arguments from the scratch to the call's message."""
    call, text = native_call(doc, call_id), doc.scratch.value["arguments"][call_id]
    if call is not None and text and text != call["function"]["arguments"]:
        change_call(doc, call | {"function": call["function"] | {"arguments": text}})


def _close_call(doc: Doc, call_id: str) -> None:
    if call_id in doc.scratch.value["arguments"]:
        _flush_arguments(doc, call_id)
        doc.scratch.delete(("arguments", call_id))
