"""The conversation, rebuilt from streamed pieces.

The scratch memory, cleared at each model call, holds:
  reply       the position of the assistant message being streamed
  length      how much text it has, and `last_piece` how much of that the previous event brought
  streaming   the calls whose arguments have begun, each with whether they are complete
  waiting     the calls that have no result yet, with their tools
  executed    the calls that have a result, which is yet to be committed
  stand_ins   the positions of the results whose content is unknown
"""

from collections.abc import Callable
from typing import NamedTuple

from unspool.model.detached import Shared, evolve
from unspool.model.message import Message, ToolCall
from unspool.model.run_events import RunEvent
from unspool.replay import kinds
from unspool.replay.doc import Doc
from unspool.values.codec import dumps
from unspool.values.fields import lenient
from unspool.values.types import Json, JsonObject

DIALECT = "behest"
UNKNOWN_RESULT = "[unknown: behest did not record this tool result]"
_STREAMED = ("TextDelta", "ToolCallStarted", "ToolCallDelta")
# A shorter piece can repeat the text before it by chance.
_SHORTEST_RETRY = 8


class Clue(NamedTuple):
    """What an event means, given the ones before it."""

    # The stream broke and was retried: how much text the broken attempt left.
    broken_text: int | None = None
    # The whole text of the reply that is committed.
    text: str = ""
    # The call that a committed tool message belongs to, and whether its result is in the log.
    call_id: str | None = None
    tool: str | None = None
    result_known: bool = False


def start_iteration(doc: Doc) -> None:
    _close_reply(doc)
    for key in ("waiting", "executed", "stand_ins"):
        doc.scratch.set((key,), {})


def unknown_result(call_id: str, tool: str | None, message_id: str | None = None) -> Message:
    labels = {"content_unknown": True}
    return Message("tool", UNKNOWN_RESULT, (), call_id, id=message_id, name=tool, extra=labels)


def result_text(result: JsonObject) -> str:
    said = result["Failure"]["error"] if "Failure" in result else result["Success"]["output"]
    return said if type(said) is str else dumps(said)


def clue_for(doc: Doc, variant: str, fields: Json) -> Clue | None:
    """`doc` is the thread before the event, whose fields are still unchecked."""
    if variant in _STREAMED:
        return None
    memory = doc.scratch.value
    if variant == "ToolMessageCommitted":
        for call_id, tool in (memory["executed"] or memory["waiting"]).items():
            return Clue(call_id=call_id, tool=tool, result_known=bool(memory["executed"]))
        return None
    if memory["reply"] is None:
        return None
    broken = _broken_text(doc, lenient(lenient(fields, "call", dict), "id", str))
    if variant == "AssistantMessageCommitted":
        return Clue(broken, doc.messages[memory["reply"]].content[broken:])
    return None if broken is None else Clue(broken)


def _broken_text(doc: Doc, completed_call: str | None) -> int | None:
    """behest retries a broken stream in one piece, and does not say so. Two signs give it away."""
    memory = doc.scratch.value
    piece, streaming = memory["last_piece"], memory["streaming"]
    earlier: int = memory["length"] - piece
    # A call arrives whole while another was left half streamed.
    if completed_call and completed_call not in streaming and not all(streaming.values()):
        return earlier if piece else 0
    # The last piece of text says everything before it again.
    if piece >= _SHORTEST_RETRY and 0 < earlier <= piece:
        text = doc.messages[memory["reply"]].content
        if text.startswith(text[:earlier], earlier) and any(map(str.isalnum, text[:earlier])):
            return earlier
    return None


def fold(doc: Doc, event: RunEvent, clue: Clue | None) -> int:
    if event.variant == "TextDelta":
        return _text(doc, event.fields["delta"])
    if clue is not None and clue.broken_text is not None:
        _drop_broken_attempt(doc, clue.broken_text)
    doc.scratch.set(("last_piece",), 0)
    if event.variant == "ToolMessageCommitted":
        return _result_committed(doc, event.fields, clue)
    if event.variant == "ToolCallDelta":
        return kinds.DELTA
    return _FOLDS[event.variant](doc, event.fields) if event.variant in _FOLDS else kinds.EVENT


def _reply(doc: Doc) -> int:
    if doc.scratch.value["reply"] is None:
        doc.scratch.set(("reply",), doc.message_count)
        doc.add_message(Message("assistant", dialect=DIALECT))
    position: int = doc.scratch.value["reply"]
    return position


def _close_reply(doc: Doc) -> None:
    closed: JsonObject = {"reply": None, "length": 0, "last_piece": 0, "streaming": {}}
    for key, value in closed.items():
        doc.scratch.set((key,), value)


def _text(doc: Doc, piece: str) -> int:
    doc.append_text(_reply(doc), piece)
    doc.scratch.set(("length",), doc.scratch.value["length"] + len(piece))
    doc.scratch.set(("last_piece",), len(piece))
    return kinds.DELTA


def _drop_broken_attempt(doc: Doc, length: int) -> None:
    position = _reply(doc)
    reply = doc.messages[position]
    doc.replace_message(position, evolve(reply, content=reply.content[length:], tool_calls=()))
    doc.scratch.set(("length",), len(reply.content) - length)
    doc.scratch.set(("streaming",), {})
    for call in reply.tool_calls:
        doc.scratch.delete(("waiting", call.id))


def _model_started(doc: Doc, fields: JsonObject) -> int:
    start_iteration(doc)
    return kinds.EVENT


def _call_started(doc: Doc, fields: JsonObject) -> int:
    _reply(doc)
    doc.scratch.set(("streaming", fields["call_id"]), False)
    return kinds.EVENT


def _call_completed(doc: Doc, fields: JsonObject) -> int:
    given, position = fields["call"], _reply(doc)
    call = ToolCall(given["id"], given["name"], Shared(given["arguments"]))
    reply = doc.messages[position]
    calls = {each.id: each for each in (*reply.tool_calls, call)}
    doc.replace_message(position, evolve(reply, tool_calls=tuple(calls.values())))
    if call.id in doc.scratch.value["streaming"]:
        doc.scratch.set(("streaming", call.id), True)
    doc.scratch.set(("waiting", call.id), call.name)
    return kinds.CALL


def _reply_committed(doc: Doc, fields: JsonObject) -> int:
    position = _reply(doc)
    reply = evolve(doc.messages[position], id=fields["message_id"])
    doc.replace_message(position, reply)
    _close_reply(doc)
    return kinds.MESSAGE if reply.content else kinds.EVENT


def _execution_finished(doc: Doc, fields: JsonObject) -> int:
    call_id, result = fields["call_id"], fields["result"]
    message = Message(
        "tool",
        result_text(result),
        tool_call_id=call_id,
        name=fields["tool_name"],
        is_error="Failure" in result,
        dialect=DIALECT,
        native=Shared(result),
    )
    # Queues do not keep the order, so the commit may have come first.
    if (position := doc.scratch.get(("stand_ins", call_id))) is not None:
        doc.replace_message(position, message)
        doc.scratch.delete(("stand_ins", call_id))
    else:
        doc.add_message(message)
        doc.scratch.delete(("waiting", call_id))
        doc.scratch.set(("executed", call_id), message.name)
    return kinds.RESULT


def _result_committed(doc: Doc, fields: JsonObject, clue: Clue | None) -> int:
    if clue is None or clue.call_id is None:
        return kinds.EVENT
    doc.scratch.delete(("executed" if clue.result_known else "waiting", clue.call_id))
    if clue.result_known:
        return kinds.EVENT
    doc.scratch.set(("stand_ins", clue.call_id), doc.message_count)
    return doc.add_message(unknown_result(clue.call_id, clue.tool, fields["message_id"]))


_FOLDS: dict[str, Callable[[Doc, JsonObject], int]] = {
    "ModelStarted": _model_started,
    "ToolCallStarted": _call_started,
    "ToolCallCompleted": _call_completed,
    "AssistantMessageCommitted": _reply_committed,
    "ToolExecutionFinished": _execution_finished,
}
