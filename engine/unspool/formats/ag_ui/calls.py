"""Tool calls and their results.

The scratch memory holds `arguments`, the text so far of each open call, and `waiting`, this run's
calls that have no result. The text reaches the message when it is whole or the call ends, since
parsing it at each piece would be quadratic.
"""

from unspool.errors import BadRecord
from unspool.formats.ag_ui import conversation, texts
from unspool.formats.ag_ui.messages import arguments_in, from_protocol, native_of, protocol_call
from unspool.replay import kinds
from unspool.replay.doc import Doc
from unspool.values.fields import lenient, optional, without_nulls
from unspool.values.types import JsonObject

_UNKNOWN_TOOL = "(unknown tool)"
_RUNNING = ("CallingModel", "WaitingForTools")
# Chunks have no end event and a stream may break off, so arguments up to this length are parsed
# whenever they may be whole.
_SHORT_ARGUMENTS = 4096


def native_call(doc: Doc, call_id: str | None) -> JsonObject | None:
    position = conversation.position_of(doc, "callers", call_id)
    calls = () if position is None else native_of(doc.messages[position]).get("toolCalls") or ()
    return next((call for call in calls if call["id"] == call_id), None)


def change_call(doc: Doc, call: JsonObject) -> None:
    position = doc.scratch.value["callers"][call["id"]]
    native = native_of(doc.messages[position])
    calls = [call if each["id"] == call["id"] else each for each in native["toolCalls"]]
    conversation.replace(doc, position, native | {"toolCalls": calls})


def start(doc: Doc, event: JsonObject) -> int:
    # Chunks have no end event, so the call may still be open from them.
    _close(doc, event["toolCallId"])
    _open(doc, event["toolCallId"], event["toolCallName"], event)
    return kinds.DELTA


def arguments(doc: Doc, event: JsonObject) -> int:
    _extend(doc, event["toolCallId"], event["delta"], event)
    return kinds.DELTA


def end(doc: Doc, event: JsonObject) -> int:
    _close(doc, event["toolCallId"])
    _update_status(doc)
    return kinds.CALL


def chunk(doc: Doc, event: JsonObject) -> int:
    call_id = texts.named_id(doc, event, "toolCallId")
    if call_id is None:
        raise BadRecord("TOOL_CALL_CHUNK: 'toolCallId' is missing, and no call is open")
    tool, piece = optional(event, "toolCallName", str), optional(event, "delta", str) or ""
    starts = starts_call(doc, call_id, event)
    earlier = doc.scratch.value["current"].get(texts.lane(event))
    if earlier != call_id and earlier in doc.scratch.value["arguments"]:
        _settle(doc, earlier)
    if tool is not None and starts:
        _close(doc, call_id)
        _open(doc, call_id, tool, event)
    doc.scratch.set(("current", texts.lane(event)), call_id)
    _extend(doc, call_id, piece, event)
    return kinds.CALL if starts else kinds.DELTA


def starts_call(doc: Doc, call_id: str | None, chunk: JsonObject) -> bool:
    """Some servers name the tool in every chunk, so an open call restarts only once whole."""
    if lenient(chunk, "toolCallName", str) is None:
        return False
    text = doc.scratch.value["arguments"].get(call_id)
    if text is None:
        return True
    opens = (lenient(chunk, "delta", str) or "").startswith("{")
    return opens and text.endswith("}") and type(arguments_in(text)) is dict


def result(doc: Doc, event: JsonObject) -> int:
    call_id = event["toolCallId"]
    _close(doc, call_id)
    native = {"id": event["messageId"], "toolCallId": call_id, "role": "tool"}
    native |= {"content": event["content"], **subagent_tag(event)}
    conversation.add_result(doc, from_protocol(native))
    doc.scratch.delete(("waiting", call_id))
    _update_status(doc)
    return kinds.RESULT


def close_all(doc: Doc) -> None:
    for call_id in list(doc.scratch.value["arguments"]):
        _close(doc, call_id)


def subagent_tag(event: JsonObject) -> JsonObject:
    return without_nulls({"subagentRunId": event.get("subagentRunId")})


def _update_status(doc: Doc) -> None:
    status = "WaitingForTools" if doc.scratch.value["waiting"] else "CallingModel"
    if doc.run.status in _RUNNING and doc.run.status != status:
        doc.update_run(status=status)


def _open(doc: Doc, call_id: str, tool: str, event: JsonObject) -> None:
    """A call that is started again, as after an interrupt, is restated and not made twice."""
    if (known := native_call(doc, call_id)) is None:
        position = _caller(doc, call_id, event)
        native = native_of(doc.messages[position])
        calls = [*(native.get("toolCalls") or ()), protocol_call(call_id, tool, "")]
        conversation.replace(doc, position, native | {"toolCalls": calls})
    elif known["function"]["name"] != tool:
        change_call(doc, known | {"function": known["function"] | {"name": tool}})
    if call_id not in doc.scratch.value["arguments"]:
        doc.scratch.set(("arguments", call_id), "")
    doc.scratch.set(("waiting", call_id), True)


def _caller(doc: Doc, call_id: str, event: JsonObject) -> int:
    """The position of the assistant message that a new call joins."""
    parent = optional(event, "parentMessageId", str) or None
    position = conversation.position_of(doc, "messages", parent)
    if position is not None and doc.messages[position].role == "assistant":
        return position
    taken = position is not None or conversation.position_of(doc, "results", parent) is not None
    native = {"id": call_id if taken or parent is None else parent, "role": "assistant"}
    return conversation.append(doc, from_protocol(native | subagent_tag(event)))


def _extend(doc: Doc, call_id: str, piece: str, event: JsonObject) -> None:
    if call_id not in doc.scratch.value["arguments"]:
        if (known := native_call(doc, call_id)) is None:
            doc.remark(f"{event['type']} comes without the start of its call")
            _open(doc, call_id, _UNKNOWN_TOOL, event)
        else:
            doc.scratch.set(("arguments", call_id), known["function"]["arguments"])
    doc.scratch.append_text(("arguments", call_id), piece)
    if piece.rstrip().endswith(("}", "]")):
        text = doc.scratch.value["arguments"][call_id]
        if len(text) <= _SHORT_ARGUMENTS and type(arguments_in(text)) is not str:
            _settle(doc, call_id)


def _settle(doc: Doc, call_id: str) -> None:
    call, text = native_call(doc, call_id), doc.scratch.value["arguments"][call_id]
    if call is not None and text and text != call["function"]["arguments"]:
        change_call(doc, call | {"function": call["function"] | {"arguments": text}})


def _close(doc: Doc, call_id: str) -> None:
    if call_id in doc.scratch.value["arguments"]:
        _settle(doc, call_id)
        doc.scratch.delete(("arguments", call_id))
