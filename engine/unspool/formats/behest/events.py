"""behest's events: what each does to the run and the conversation, and how it is described.

The document's state is the run's state, in behest's layout. The conversation is rebuilt from
streamed pieces with the help of these scratch keys, which are reset at each model call:

  reply         the position of the assistant message being streamed
  length        how much text it has
  last_piece    how much of that text the previous event brought
  streaming     the calls whose arguments have begun, each with whether they are complete
  waiting       the calls that have no result yet, with their tools
  executed      the calls that have a result, which is yet to be committed
  placeholders  the positions of the results whose content is unknown
"""

from collections.abc import Callable
from typing import NamedTuple

from unspool.adapter import Description, Doc, Message, ToolCall, kinds, lenient
from unspool.adapter.threads import Head
from unspool.model.behest import VARIANTS, RunEvent, changed_fields, read_event, unwrap
from unspool.model.detached import Shared, evolve
from unspool.model.run_state import RunState
from unspool.values.codec import dumps
from unspool.values.preview import call_preview, counted, one_line, preview
from unspool.values.times import as_time, duration_text
from unspool.values.types import Json, JsonObject

DIALECT = "behest"
UNKNOWN_RESULT = "[unknown: behest did not record this tool result]"
# The events that may need a hint: all but the streamed pieces.
HINTED = frozenset(VARIANTS) - {"TextDelta", "ToolCallStarted", "ToolCallDelta"}
# The shortest piece of text to take for a retry; a shorter one can repeat the text by chance.
_SHORTEST_RETRY = 8
MISSING_START = "the log begins after the start of the run"
_ENDINGS = ("RunCompleted", "RunFailed", "RunCancelled")
_FAILURE_KEYS = {"RunFailed": "error", "DoomLoopDetected": "description"}
# A commit is one of these only where it adds no text and no result.
_BOOKKEEPING = frozenset(
    {"ContextBuilt", "ModelStarted", "UsageRecorded", "CacheMetrics", "ToolExecutionStarted"}
    | {"AssistantMessageCommitted", "ToolMessageCommitted"}
)
RUNTIME = "runtime"
_RETRIED = "the stream seems to have broken and been retried; the reply keeps only the retry"
_PAIRED = "the event names no call, so results are paired with calls in order"
_CACHE_WORDS = {
    "cache_creation_input_tokens": "written to the cache",
    "cache_read_input_tokens": "read from the cache",
    "cached_input_tokens": "of the input cached",
}


# Hints


class EventHint(NamedTuple):
    """What the reader infers about an event from the ones before it."""

    # If the stream broke and was retried: the length of the text that the broken attempt left.
    broken_text: int | None = None
    # The whole text of the reply that is committed.
    text: str = ""
    # The call that a committed tool message belongs to, and whether its result is in the log.
    call_id: str | None = None
    tool: str | None = None
    result_known: bool = False


def hint_for(head: Head, variant: str, fields: Json) -> EventHint | None:
    """The hint for an event in `HINTED`. `head` is the thread before it; `fields` are unchecked."""
    scratch = head.scratch.value
    if variant == "ToolMessageCommitted":
        for call_id, tool in (scratch["executed"] or scratch["waiting"]).items():
            return EventHint(call_id=call_id, tool=tool, result_known=bool(scratch["executed"]))
        return None
    if scratch["reply"] is None:
        return None
    broken = _broken_text(head, lenient(lenient(fields, "call", dict), "id", str))
    if variant == "AssistantMessageCommitted":
        return EventHint(broken, head.messages[scratch["reply"]].content[broken:])
    return None if broken is None else EventHint(broken)


def _broken_text(head: Head, completed_call: str | None) -> int | None:
    """The length of the text from a broken attempt; None if the stream was not retried.

    behest retries a broken stream in one piece and does not log that, so it is inferred.
    """
    scratch = head.scratch.value
    piece, streaming = scratch["last_piece"], scratch["streaming"]
    earlier: int = scratch["length"] - piece
    # A call arrives whole while another was left half streamed.
    if completed_call and completed_call not in streaming and not all(streaming.values()):
        return earlier if piece else 0
    # The last piece of text repeats everything before it.
    if piece >= _SHORTEST_RETRY and 0 < earlier <= piece:
        text = head.messages[scratch["reply"]].content
        if text.startswith(text[:earlier], earlier) and any(map(str.isalnum, text[:earlier])):
            return earlier
    return None


# The run


def start_run(doc: Doc, fields: JsonObject) -> None:
    run = RunState(**fields)
    doc.update_run(**vars(run))
    doc.state.set((), run.to_json())
    start_iteration(doc)


def change_run(doc: Doc, changes: JsonObject) -> None:
    """Change the run's state, and its copy in the document's state."""
    doc.update_run(**changes)
    for key, value in changes.items():
        if key != "prompt_tokens":
            doc.state.set((key,), value)


def fold_event(doc: Doc, line: Json, hint: EventHint | None) -> int:
    if unwrap(line)[0] not in VARIANTS:
        return kinds.UNKNOWN
    event, run = read_event(line), doc.run
    if run.event_count == 0 and event.variant != "RunStarted":
        doc.set_trust("partial", MISSING_START)
    if "seq" in line and "sequence" not in line:
        _notice_gap(doc, line["seq"])
    change_run(doc, changed_fields(run.total_usage, event) | {"event_count": run.event_count + 1})
    kind = _fold_conversation(doc, event, hint)
    _mark_turns(doc, event)
    if event.variant in _FAILURE_KEYS:
        doc.mark_failed(event.fields[_FAILURE_KEYS[event.variant]])
        return kinds.ERROR
    is_retry = hint is not None and hint.broken_text is not None
    if kind == kinds.EVENT and event.variant in _BOOKKEEPING and not is_retry:
        doc.mark_bookkeeping()
    return kind


def _notice_gap(doc: Doc, seq: int) -> None:
    """Report lost events, which show as a gap in the numbers of a run's envelopes."""
    last_seq, last_step = doc.scratch.get(("envelope",), (seq, doc.step))
    if (lost := (seq - last_seq) - (doc.step - last_step)) > 0:
        gap = f"{counted(lost, 'event')} missing or out of order before seq {seq}"
        doc.remark(gap)
        doc.set_trust("partial", gap)
    if seq >= last_seq:
        doc.scratch.set(("envelope",), [seq, doc.step])


def _mark_turns(doc: Doc, event: RunEvent) -> None:
    """Each iteration is a turn. It starts where its context is built, if the log shows that."""
    if event.variant in ("ContextBuilt", "ModelStarted"):
        if not doc.scratch.get(("context_built",)):
            doc.begin_turn()
        doc.scratch.set(("context_built",), event.variant == "ContextBuilt")
    elif event.variant in _ENDINGS:
        doc.end_turn()


# The conversation


def start_iteration(doc: Doc) -> None:
    """Reset the scratch for the next model call."""
    _close_reply(doc)
    for key in ("waiting", "executed", "placeholders"):
        doc.scratch.set((key,), {})


def unknown_result(call_id: str, tool: str | None, message_id: str | None = None) -> Message:
    """A placeholder for a tool result whose content is not in the log."""
    labels = {"content_unknown": True}
    return Message("tool", UNKNOWN_RESULT, (), call_id, id=message_id, name=tool, extra=labels)


def result_text(result: JsonObject) -> str:
    content = result["Failure"]["error"] if "Failure" in result else result["Success"]["output"]
    return content if type(content) is str else dumps(content)


def _fold_conversation(doc: Doc, event: RunEvent, hint: EventHint | None) -> int:
    if event.variant == "TextDelta":
        return _text_delta(doc, event.fields["delta"])
    if hint is not None and hint.broken_text is not None:
        _drop_broken_attempt(doc, hint.broken_text)
    doc.scratch.set(("last_piece",), 0)
    if event.variant == "ToolMessageCommitted":
        return _result_committed(doc, event.fields, hint)
    if event.variant == "ToolCallDelta":
        return kinds.DELTA
    return _FOLDS[event.variant](doc, event.fields) if event.variant in _FOLDS else kinds.EVENT


def _open_reply(doc: Doc) -> int:
    """The position of the reply being streamed, which is added if there is none."""
    if doc.scratch.value["reply"] is None:
        doc.scratch.set(("reply",), doc.message_count)
        doc.add_message(Message("assistant", dialect=DIALECT))
    position: int = doc.scratch.value["reply"]
    return position


def _close_reply(doc: Doc) -> None:
    closed: JsonObject = {"reply": None, "length": 0, "last_piece": 0, "streaming": {}}
    for key, value in closed.items():
        doc.scratch.set((key,), value)


def _text_delta(doc: Doc, piece: str) -> int:
    doc.append_text(_open_reply(doc), piece)
    doc.scratch.set(("length",), doc.scratch.value["length"] + len(piece))
    doc.scratch.set(("last_piece",), len(piece))
    return kinds.DELTA


def _drop_broken_attempt(doc: Doc, length: int) -> None:
    position = _open_reply(doc)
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
    _open_reply(doc)
    doc.scratch.set(("streaming", fields["call_id"]), False)
    return kinds.EVENT


def _call_completed(doc: Doc, fields: JsonObject) -> int:
    given, position = fields["call"], _open_reply(doc)
    call = ToolCall(given["id"], given["name"], Shared(given["arguments"]))
    reply = doc.messages[position]
    calls = {each.id: each for each in (*reply.tool_calls, call)}
    doc.replace_message(position, evolve(reply, tool_calls=tuple(calls.values())))
    if call.id in doc.scratch.value["streaming"]:
        doc.scratch.set(("streaming", call.id), True)
    doc.scratch.set(("waiting", call.id), call.name)
    return kinds.CALL


def _reply_committed(doc: Doc, fields: JsonObject) -> int:
    position = _open_reply(doc)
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
    if (position := doc.scratch.get(("placeholders", call_id))) is not None:
        doc.replace_message(position, message)
        doc.scratch.delete(("placeholders", call_id))
    else:
        doc.add_message(message)
        doc.scratch.delete(("waiting", call_id))
        doc.scratch.set(("executed", call_id), message.name)
    return kinds.RESULT


def _result_committed(doc: Doc, fields: JsonObject, hint: EventHint | None) -> int:
    if hint is None or hint.call_id is None:
        return kinds.EVENT
    doc.scratch.delete(("executed" if hint.result_known else "waiting", hint.call_id))
    if hint.result_known:
        return kinds.EVENT
    doc.scratch.set(("placeholders", hint.call_id), doc.message_count)
    return doc.add_message(unknown_result(hint.call_id, hint.tool, fields["message_id"]))


_FOLDS: dict[str, Callable[[Doc, JsonObject], int]] = {
    "ModelStarted": _model_started,
    "ToolCallStarted": _call_started,
    "ToolCallCompleted": _call_completed,
    "AssistantMessageCommitted": _reply_committed,
    "ToolExecutionFinished": _execution_finished,
}


# Descriptions


def describe_event(line: Json, hint: EventHint | None) -> Description:
    variant, given = unwrap(line)
    if variant not in VARIANTS:
        time = as_time(lenient(given, "timestamp", str))
        return Description(f"unknown event {one_line(variant, 60)}", time, content=[line])
    fields, hint = read_event(line).fields, hint or EventHint()
    if variant in _RUNTIME_SUMMARIES:
        content = [value for key, value in fields.items() if key not in ("run_id", "timestamp")]
        summary = one_line(_RUNTIME_SUMMARIES[variant](fields))
        description = Description(summary, actor=RUNTIME, content=content)
    else:
        description = _DESCRIPTIONS[variant](fields, hint)
    description.time = as_time(fields["timestamp"])
    if hint.broken_text is not None:
        description.inferred = _RETRIED
    return description


def _cache_summary(counts: JsonObject) -> list[str]:
    return [f"{counts[key]:,} {words}" for key, words in _CACHE_WORDS.items() if counts[key]]


def _usage_summary(fields: JsonObject) -> str:
    usage = fields["usage"]
    spent = f"tokens: {usage['input_tokens']:,} in, {usage['output_tokens']:,} out"
    return ", ".join([spent, *_cache_summary(usage)])


def _completion_summary(fields: JsonObject) -> str:
    reason = fields["finish_reason"]
    reason = reason["unknown"] if type(reason) is dict else reason
    return f"run completed after {counted(fields['iterations'], 'iteration')} ({reason})"


_RUNTIME_SUMMARIES: dict[str, Callable[[JsonObject], str]] = {
    "RunStarted": "run started with {provider} {model}".format_map,
    "ContextBuilt": lambda fields: f"context of {counted(fields['message_count'], 'message')}",
    "ModelStarted": "iteration {iteration}: calling {model}".format_map,
    "UsageRecorded": _usage_summary,
    "CacheMetrics": lambda fields: (
        f"cache report: {', '.join(_cache_summary(fields)) or 'not used'}"
    ),
    "RunCompleted": _completion_summary,
    "RunFailed": "run failed: {error}".format_map,
    "RunCancelled": lambda fields: "run cancelled",
    "DoomLoopDetected": "doom loop: {description}".format_map,
    "CompactionCircuitOpened": lambda fields: (
        f"compaction given up after {counted(fields['consecutive_failures'], 'failure')} in a row"
    ),
}


def _describe_delta(fields: JsonObject, hint: EventHint) -> Description:
    piece, stream = fields["delta"], fields.get("call_id", "text")
    summary = one_line(piece) or preview(piece)
    return Description(summary, actor="assistant", content=[piece], stream=stream)


def _describe_call_start(fields: JsonObject, hint: EventHint) -> Description:
    tool = fields["tool_name"]
    summary = one_line(f"starts a call to {tool}")
    return Description(summary, actor="assistant", tools=[tool], content=[tool])


def _describe_call(fields: JsonObject, hint: EventHint) -> Description:
    tool, arguments = fields["call"]["name"], fields["call"]["arguments"]
    summary = one_line(call_preview(tool, arguments))
    return Description(summary, actor="assistant", tools=[tool], content=[tool, arguments])


def _describe_reply(fields: JsonObject, hint: EventHint) -> Description:
    summary = one_line(hint.text) or "reply saved, with no text"
    return Description(summary, actor="assistant", content=[hint.text])


def _describe_execution(fields: JsonObject, hint: EventHint) -> Description:
    tool = fields["tool_name"]
    return Description("running", None, tool, [tool], fields["call_id"], [tool])


def _describe_result(fields: JsonObject, hint: EventHint) -> Description:
    tool, result = fields["tool_name"], fields["result"]
    took, text = duration_text(fields["duration_ms"] / 1000), one_line(result_text(result))
    summary = f"failed after {took}: {text}" if "Failure" in result else f"{text} ({took})"
    content = [value for outcome in result.values() for value in outcome.values()]
    details = {"duration": took}
    return Description(summary, None, tool, [tool], fields["call_id"], content, details=details)


def _describe_result_commit(fields: JsonObject, hint: EventHint) -> Description:
    if hint.tool is None:
        return Description("a result was saved; its call is not in the log", actor=RUNTIME)
    summary = "result saved" if hint.result_known else "result unknown: saved, but not logged"
    inferred = None if hint.result_known else _PAIRED
    return Description(summary, None, hint.tool, [hint.tool], hint.call_id, inferred=inferred)


_DESCRIPTIONS: dict[str, Callable[[JsonObject, EventHint], Description]] = {
    "TextDelta": _describe_delta,
    "ToolCallDelta": _describe_delta,
    "ToolCallStarted": _describe_call_start,
    "ToolCallCompleted": _describe_call,
    "AssistantMessageCommitted": _describe_reply,
    "ToolExecutionStarted": _describe_execution,
    "ToolExecutionFinished": _describe_result,
    "ToolMessageCommitted": _describe_result_commit,
}
