"""The stream's events as steps. Those that a transcript also has are folded as its lines."""

from typing import NamedTuple

from unspool.adapter import Description, Doc, Message, chat, kinds, lenient, optional, required
from unspool.adapter.program_output import (
    Json,
    JsonObject,
    as_time,
    checked_cost,
    content_text,
    duration_text,
    one_line,
)
from unspool.formats.claude_code import lines, tools
from unspool.formats.claude_code import steps as transcript
from unspool.formats.claude_code.steps import LineHint
from unspool.formats.transcripts import plain_line, readable_name, set_if_changed

_PAYLOADS = {"assistant": "message", "user": "message", "stream_event": "event"}
# Events that change nothing, by their type or, for `system`, their subtype.
_PROGRESS = ("tool_progress", "thinking_tokens", "hook_progress", "keep_alive")
_NOTICES = (
    *("status", "hook_started", "hook_response", "task_started", "task_updated", "task_progress"),
    *("task_notification", "background_tasks_changed", "session_state_changed", "notification"),
    *("informational", "local_command_output", "permission_denied", "tool_use_summary"),
    *("rate_limit_event", "auth_status", "prompt_suggestion", "conversation_reset", "active_goal"),
    *("control_request", "control_response", "control_cancel_request", "control_request_progress"),
    *("model_refusal_fallback", "model_refusal_no_fallback", "plugin_install", "commands_changed"),
    *("files_persisted", "memory_recall", "elicitation_complete", "mirror_error"),
    *("worker_shutting_down", "session_writes_lost"),
)
# The notices that a person reading the run would not miss, unless they tell of trouble.
_ROUTINE = (
    *("status", "hook_started", "hook_response", "task_started", "task_updated", "task_progress"),
    *("background_tasks_changed", "session_state_changed", "tool_use_summary", "rate_limit_event"),
    *("auth_status", "prompt_suggestion", "control_request", "control_response", "plugin_install"),
    *("control_cancel_request", "control_request_progress", "commands_changed", "files_persisted"),
    "memory_recall",
)
_TROUBLES = ("error", "failed", "rejected", "killed")
_ENVELOPE_KEYS = ("type", "subtype", "uuid", "session_id", "parent_tool_use_id", "written_at")
_GIST_KEYS = (
    *("hook_name", "tool_name", "status", "state", "outcome", "trigger", "description", "summary"),
    *("content", "text", "message", "suggestion", "output", "error"),
)
_DELTA_KEYS = ("text", "thinking", "partial_json")
_TASK_ENDINGS = {"failed": "Failed", "stopped": "Cancelled"}


class EventHint(NamedTuple):
    """What the reader has learnt about an event from the rest of the stream."""

    line: LineHint = transcript.NO_HINT
    # "summary" for that of a compaction. For a sub-agent's step that comes from its caller's
    # event: "prompt" (the call's input), "report" (the call's structured result) or "end".
    part: str | None = None
    # The ids of the messages that the event takes back.
    retracted: tuple[str, ...] = ()
    # Why frames are partial from here on.
    gap: str | None = None


NO_HINT = EventHint()


def is_event(record: Json) -> bool:
    if not lenient(record, "session_id", str):
        return False
    kind = lenient(record, "type", str)
    if kind in _PAYLOADS:
        return "parent_tool_use_id" in record and type(record.get(_PAYLOADS[kind])) is dict
    if kind == "result":
        return "subtype" in record and "is_error" in record
    return name_of(record) in ("init", "hook_started", "hook_response", "rate_limit_event")


def name_of(event: JsonObject) -> str | None:
    kind = lenient(event, "type", str)
    return lenient(event, "subtype", str) or kind if kind == "system" else kind


def as_line(event: JsonObject, part: str | None = None) -> JsonObject:
    """A `user` or `assistant` event as a transcript writes it."""
    if part == "prompt":
        return {"type": "user", "message": {"role": "user", "content": event.get("prompt")}}
    if part == "report":
        reply = {"content": event.get("content"), "usage": event.get("usage")}
        return {"type": "assistant", "message": {**reply, "stop_reason": "end_turn"}}
    line = {key: event.get(key) for key in ("type", "uuid", "message", "timestamp")}
    if event["type"] == "assistant":
        failed = event.get("error") or event.get("is_api_error_message")
        return {**line, "requestId": event.get("request_id"), "isApiErrorMessage": bool(failed)}
    line["toolUseResult"] = event.get("tool_use_result") or _guessed_details(line)
    return {**line, "isMeta": event.get("isSynthetic"), "isCompactSummary": part == "summary"}


def _is_message(event: JsonObject, hint: EventHint) -> bool:
    return hint.part != "end" if hint.part else event["type"] in ("user", "assistant")


def _guessed_details(line: JsonObject) -> Json:
    """A sub-agent's results have only their text to say that a file is new."""
    texts = (lenient(block, "content", str) for block in lines.blocks_in(line, "tool_result"))
    is_new = (next(texts, None) or "").startswith("File created successfully")
    return {"type": "create"} if is_new else None


def as_boundary(event: JsonObject) -> JsonObject:
    facts = lenient(event, "compact_metadata", dict) or {}
    sizes = {f"{when}Tokens": facts.get(f"{when}_tokens") for when in ("pre", "post")}
    metadata = {"trigger": facts.get("trigger"), **sizes}
    return {"type": "system", "subtype": "compact_boundary", "compactMetadata": metadata}


# Folding


def fold_event(doc: Doc, event: JsonObject, hint: EventHint) -> int:
    if hint.gap is not None:
        doc.set_trust("partial", hint.gap)
    if hint.retracted:
        _drop_draft(doc)
        transcript.remove_messages(doc, hint.retracted)
    if _is_message(event, hint):
        line = as_line(event, hint.part)
        # A tool may finish while the rest of its reply still streams.
        if not lines.blocks_in(line, "tool_result"):
            _drop_draft(doc)
        return transcript.fold_line(doc, line, hint.line)
    if hint.line.bad_usage is not None:
        doc.remark(f"the tokens are not counted: {hint.line.bad_usage}", "error")
    if hint.line.totals is not None:
        hint.line.totals.write_to(doc)
    if hint.part == "end":
        transcript.leave_turn(doc)
        chat.set_status(doc, _ending_of_agent(event))
        return kinds.EVENT
    match name := name_of(event):
        case "stream_event":
            _fold_piece(doc, required(event, "event", dict), "abandoned_blocks" in event)
            return kinds.DELTA
        case "init":
            _fold_init(doc, event)
            return kinds.EVENT
        case "result":
            return _fold_result(doc, event)
        case "compact_boundary":
            _drop_draft(doc)
            return transcript.fold_line(doc, as_boundary(event), hint.line)
        case "api_retry":
            _drop_draft(doc)
            doc.mark_failed(error := _retry_text(event))
            doc.update_run(last_error=error)
            return kinds.ERROR
    if (name in _PROGRESS or name in _ROUTINE) and not (hint.retracted or _has_trouble(event)):
        doc.mark_bookkeeping()
    return kinds.DELTA if name in _PROGRESS else kinds.NOTE if name in _NOTICES else kinds.UNKNOWN


def _has_trouble(event: JsonObject) -> bool:
    inner = lenient(event, "patch", dict) or lenient(event, "rate_limit_info", dict) or event
    words = (inner.get(key) for key in ("status", "outcome", "compact_result"))
    return bool(inner.get("error")) or any(word in _TROUBLES for word in words)


def _fold_init(doc: Doc, event: JsonObject) -> None:
    """Each turn starts with one, even while the result of the turn before is held back."""
    _drop_draft(doc)
    transcript.leave_turn(doc)
    tools.abandon_calls(doc)
    doc.mark_bookkeeping()
    set_if_changed(doc, "cwd", optional(event, "cwd", str))
    transcript.set_model(doc, optional(event, "model", str))
    doc.update_run(session_id=optional(event, "session_id", str), status="CallingModel")


def _fold_piece(doc: Doc, piece: JsonObject, abandoned: bool) -> None:
    """Streamed text grows in a message of its own, until the whole block comes in its place."""
    if abandoned or piece.get("type") == "message_start":
        _drop_draft(doc)
    delta = lenient(piece, "delta", dict) or {}
    if stop := lenient(delta, "stop_reason", str):
        doc.update_run(last_finish=stop)
    if delta.get("type") not in ("text_delta", "thinking_delta"):
        if not abandoned:
            doc.mark_bookkeeping()
        return
    position = doc.scratch.get(("draft",))
    if position is None:
        doc.scratch.set(("draft",), position := doc.message_count)
        doc.add_message(Message("assistant"))
    if delta["type"] == "text_delta":
        doc.append_text(position, required(delta, "text", str))
    else:
        doc.append_text(position, required(delta, "thinking", str), "thinking")


def _drop_draft(doc: Doc) -> None:
    if (position := doc.scratch.get(("draft",))) is not None:
        doc.scratch.delete(("draft",))
        doc.splice_messages(position, position + 1)


def _fold_result(doc: Doc, event: JsonObject) -> int:
    checked_cost(event.get("total_cost_usd"))
    _drop_draft(doc)
    error, text = _error_of(event), optional(event, "result", str)
    is_stopped = (lenient(event, "terminal_reason", str) or "").startswith("aborted")
    has_news = event.get("permission_denials") or event.get("structured_output")
    if text and not error and not doc.message_count:
        # `--output-format json` prints nothing but this event.
        doc.add_message(Message("assistant", text))
    elif not (error or is_stopped or has_news):
        doc.mark_bookkeeping()
    status = "Cancelled" if is_stopped else "Failed" if error else "Completed"
    transcript.leave_turn(doc)
    doc.update_run(status=status, last_finish=lenient(event, "stop_reason", str))
    if status != "Failed" or not error:
        return kinds.EVENT
    # An error of the API has been reported already, as a reply.
    if error != doc.run.last_error or not (doc.message_count and doc.messages[-1].is_error):
        doc.mark_failed(error)
    doc.update_run(last_error=error)
    return kinds.ERROR


def _error_of(result: JsonObject) -> str | None:
    subtype = lenient(result, "subtype", str) or "error"
    if result.get("is_error") is not True and not subtype.startswith("error_"):
        return None
    listed = "; ".join(map(content_text, lenient(result, "errors", list) or []))
    unnamed = readable_name(subtype if subtype != "success" else "error")
    return one_line(listed or lenient(result, "result", str) or "", 400) or unnamed or "error"


def _ending_of_agent(event: JsonObject) -> str:
    """A sub-agent's status, from a task's notification or from the block with its call's result."""
    if event.get("is_error") is True:
        return "Failed"
    return _TASK_ENDINGS.get(lenient(event, "status", str) or "", "Completed")


def _retry_text(event: JsonObject) -> str:
    status, cause = lenient(event, "error_status", int), lenient(event, "error", str)
    attempt = lenient(event, "attempt", int)
    text = " ".join(map(str, filter(None, ["API error", status, cause and f"({cause})"])))
    return one_line(f"{text}, retry {attempt}" if attempt else text, 400)


# Descriptions


def describe_event(event: JsonObject, hint: EventHint) -> Description:
    if hint.part == "end":
        return Description(f"sub-agent {_ending_of_agent(event).lower()}", actor="system")
    if _is_message(event, hint):
        description = transcript.describe_line(as_line(event, hint.part), hint.line)
        if hint.part in ("prompt", "report"):
            description.inferred = f"the {hint.part} is taken from the call that ran this sub-agent"
        details = event.get("tool_use_result")
        took = lenient(details, "totalDurationMs", float) or lenient(details, "durationMs", float)
        description.seconds = _seconds(took)
        return description
    description = _describe_by_name(event, name_of(event))
    description.actor = description.actor or "system"
    description.time = as_time(event.get("timestamp") or event.get("written_at"))
    return description


def _describe_by_name(event: JsonObject, name: str | None) -> Description:
    own = {key: value for key, value in event.items() if key not in _ENVELOPE_KEYS}
    match name:
        case "stream_event":
            return _describe_piece(event["event"])
        case "result":
            return _describe_result(event)
        case "compact_boundary":
            return transcript.describe_line(as_boundary(event), transcript.NO_HINT)
        case "api_retry":
            return Description(_retry_text(event), content=[own])
        case "init":
            facts = [lenient(event, key, str) for key in ("model", "cwd", "permissionMode")]
            summary = one_line(" · ".join(filter(None, ["started", *facts])))
            return Description(summary, content=list(filter(None, facts)))
        case str() if name in (*_NOTICES, *_PROGRESS):
            inner = lenient(event, "patch", dict) or lenient(event, "rate_limit_info", dict)
            words = (lenient(inner or event, key, str) for key in _GIST_KEYS)
            gist = plain_line(" · ".join(filter(None, words)))
            summary = one_line(": ".join(filter(None, [readable_name(name), gist])))
            return Description(summary, content=[own] if name in _NOTICES else [])
    return chat.describe_unknown(name, own)


def _describe_piece(piece: JsonObject) -> Description:
    for key in _DELTA_KEYS:
        if text := lenient(piece.get("delta"), key, str):
            summary = one_line(text) or "(space)"
            return Description(summary, actor="assistant", content=[text], stream=key)
    name = readable_name(lenient(piece, "type", str) or "") or "stream event"
    return Description(name, actor="assistant")


def _describe_result(event: JsonObject) -> Description:
    error, cost = _error_of(event), lenient(event, "total_cost_usd", float)
    seconds = _seconds(lenient(event, "duration_ms", float))
    parts = [
        error or "finished",
        None if seconds is None else duration_text(seconds),
        None if cost is None else f"${cost:.4f} so far",
    ]
    keys = ("modelUsage", "permission_denials", "structured_output")
    labels = ("by model", "denied", "structured output")
    details = {label: event[key] for key, label in zip(keys, labels, strict=True) if event.get(key)}
    content = [event.get(key) for key in ("errors", "result", *keys[1:]) if event.get(key)]
    summary = one_line(" · ".join(filter(None, parts)))
    return Description(summary, content=content, details=details, only_counts=True)


def _seconds(milliseconds: float | None) -> float | None:
    return milliseconds / 1000 if milliseconds is not None and 0 <= milliseconds < 1e15 else None
