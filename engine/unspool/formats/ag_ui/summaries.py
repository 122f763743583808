"""The description of each event, and the hints about earlier events that it needs."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from unspool.adapter import Description, Message, lenient
from unspool.adapter.patches import describe_patch, write_summary
from unspool.adapter.threads import Head
from unspool.formats.ag_ui import streams
from unspool.formats.ag_ui.events import INTERRUPT_EVENT, RunHint, checked_type
from unspool.formats.ag_ui.messages import (
    activity_text,
    arguments_in,
    from_protocol,
    is_new,
    native_of,
    position_of,
    replacements,
    role_of,
)
from unspool.model.message import content_text
from unspool.values.diff import diff
from unspool.values.preview import call_preview, counted, one_line, preview
from unspool.values.times import as_time
from unspool.values.types import MISSING, Json, JsonObject

_NOT_SEARCHED = ("type", "timestamp", "rawEvent")
# Events that need not repeat the sub-agent of their start: the table and field of their id.
_CONTINUATIONS = {
    "TEXT_MESSAGE_CONTENT": ("messages", "messageId"),
    "TEXT_MESSAGE_END": ("messages", "messageId"),
    "REASONING_MESSAGE_CONTENT": ("messages", "messageId"),
    "REASONING_MESSAGE_END": ("messages", "messageId"),
    "TOOL_CALL_ARGS": ("callers", "toolCallId"),
    "TOOL_CALL_END": ("callers", "toolCallId"),
}


class EventHint(NamedTuple):
    """What an event's description needs from the events before it."""

    # The sub-agent, step or role behind the event.
    actor: str | None = None
    # A message's whole text, a call's whole arguments, or what a snapshot changes.
    text: str = ""
    tool: str | None = None


def hint_for(head: Head, name: str, event: JsonObject) -> EventHint | None:
    """The hint for a checked event. `head` is the thread before it."""
    scratch, event = head.scratch.value, streams.with_subagent(head, name, event)
    # The fields of an unknown type of event have not been checked.
    subagent = lenient(event, "subagentRunId", str) if "subagentRunId" in event else None
    if subagent is None and scratch["subagents"]:
        subagent = _opener(head, name, event)
    actor = None if subagent is None else scratch["subagents"].get(subagent, "sub-agent")
    if name in ("STATE_SNAPSHOT", "STATE_DELTA"):
        actor = actor or next(reversed(scratch["steps"]), None)
        if name == "STATE_SNAPSHOT":
            return EventHint(actor, _state_changes(head.state.value, event["snapshot"]))
    elif name in ("TEXT_MESSAGE_END", "REASONING_MESSAGE_END"):
        position = position_of(head, "messages", streams.named_id(head, event))
        if position is not None:
            message = head.messages[position]
            role = None if streams.is_reasoning(event) else message.role
            return EventHint(actor or role, message.content)
    elif name == "TOOL_CALL_END":
        if (call := streams.native_call(head, event["toolCallId"])) is not None:
            arguments = scratch["arguments"].get(call["id"]) or call["function"]["arguments"]
            return EventHint(actor, arguments, call["function"]["name"])
    elif name == "TOOL_CALL_CHUNK":
        if streams.starts_call(head, streams.named_id(head, event, "toolCallId"), event):
            return EventHint(actor, tool=event["toolCallName"])
    elif name == "SUBAGENT_STARTED":
        return EventHint(event["name"])
    elif name == "MESSAGES_SNAPSHOT":
        return EventHint(text=_snapshot_changes(head, list(map(from_protocol, event["messages"]))))
    return None if actor is None else EventHint(actor)


def _opener(head: Head, name: str, event: JsonObject) -> str | None:
    """The sub-agent that started the message or call which this event continues."""
    if name not in _CONTINUATIONS:
        return None
    table, key = _CONTINUATIONS[name]
    position = position_of(head, table, lenient(event, key, str))
    native = None if position is None else native_of(head.messages[position])
    return lenient(native, "subagentRunId", str)


def _snapshot_changes(head: Head, given: list[Message]) -> str:
    """What a snapshot of the messages changes, in words."""
    changed = [
        new for old, new in replacements(head, given) if new is None or not old.says_the_same(new)
    ]
    dropped = sum(new is None for new in changed)
    counts = {"drops": dropped, "rewrites": len(changed) - dropped}
    parts = [f"{verb} {count:,}" for verb, count in counts.items() if count]
    if newest := newest_message(head, given):
        parts.append(f"new from {newest}")
    return ", ".join(parts)


def newest_message(head: Head, messages: Iterable[Message]) -> str | None:
    """The role and summary of the last message that the thread lacks, preferring a user's."""
    new = [each for each in messages if is_new(head, each)]
    shown = [message for message in new if message.role == "user"] or new
    return f"{role_of(shown[-1])}: {shown[-1].summary()}" if shown else None


def _state_changes(before: Json, after: Json) -> str:
    writes = [
        ("remove" if change.after is MISSING else "set", change.pointer, change.after)
        for change in diff(before, after)
    ]
    return write_summary(writes) if writes else ""


# Descriptions


def describe_event(event: JsonObject, given: EventHint | RunHint | None) -> Description:
    name = checked_type(event)
    hint = given if type(given) is EventHint else EventHint()
    if type(given) is RunHint:
        description = _plain(event, _run_summary(name, event, given))
        description.actor = "user" if given.prompt and given.prompt.startswith("user: ") else None
    elif name in _DESCRIPTIONS:
        description = _DESCRIPTIONS[name](event, hint)
    elif name in _SUMMARIES:
        description = _plain(event, _SUMMARIES[name](event))
    else:
        description = _plain(event, f"unknown event {name}")
    description.summary = one_line(description.summary)
    description.time = as_time(event.get("timestamp"))
    description.actor = description.actor or hint.actor or "agent"
    return description


def _plain(event: JsonObject, summary: str) -> Description:
    return Description(summary, content=[event[key] for key in event if key not in _NOT_SEARCHED])


def _with_detail(summary: str, detail: Json) -> str:
    if detail is None or detail == "":
        return summary
    return f"{summary}: {detail if type(detail) is str else preview(detail)}"


def _run_summary(name: str, event: JsonObject, hint: RunHint) -> str:
    run = f"run {one_line(hint.run_id, 24)}" if hint.run_id else "run"
    if name == "RUN_STARTED":
        answers = lenient(event.get("input"), "resume", list) or []
        parts = [f"{run} started", hint.link, *map(_answer, answers)]
        return _with_detail(
            ", ".join(filter(None, parts)), (hint.prompt or "").removeprefix("user: ")
        )
    if name == "RUN_ERROR":
        return f"{run} failed: {_error(event)}"
    outcome = lenient(event, "outcome", dict) or {}
    if interrupts := lenient(outcome, "interrupts", list):
        asked = (
            lenient(each, "message", str) or lenient(each, "reason", str) for each in interrupts
        )
        return _with_detail(f"{run} waits for an answer", "; ".join(filter(None, asked)))
    if outcome.get("type", "success") != "success":
        return _with_detail(f"{run} ended", outcome["type"])
    pending = lenient(outcome, "pendingToolCallIds", list)
    left = f", leaving {counted(len(pending), 'call')} to the client" if pending else ""
    return _with_detail(f"{run} finished{left}", event.get("result"))


def _answer(answer: Json) -> str:
    status = f"interrupt {lenient(answer, 'status', str) or 'answered'}"
    payload = answer.get("payload") if type(answer) is dict else None
    return status if payload is None else f"{status} with {preview(payload, 60)}"


def _error(event: JsonObject) -> str:
    code = lenient(event, "code", str)
    return f"{event['message']} ({code})" if code else str(event["message"])


def _custom(event: JsonObject) -> str:
    name = "waits for an answer" if event["name"] == INTERRUPT_EVENT else event["name"]
    return _with_detail(name or "custom event", event.get("value"))


def _activity_delta(event: JsonObject) -> str:
    return f"{event['activityType']}: {describe_patch(event['patch']).summary}"


_SUMMARIES: dict[str, Callable[[JsonObject], str]] = {
    "STEP_STARTED": "step {stepName} started".format_map,
    "STEP_FINISHED": "step {stepName} finished".format_map,
    "REASONING_START": lambda event: _with_detail("starts reasoning", event.get("title")),
    "REASONING_END": lambda event: "stops reasoning",
    "REASONING_ENCRYPTED_VALUE": "encrypted reasoning attached to a {subtype}".format_map,
    "ACTIVITY_SNAPSHOT": activity_text,
    "ACTIVITY_DELTA": _activity_delta,
    "SUBAGENT_STARTED": lambda event: _with_detail("sub-agent started", event.get("description")),
    "SUBAGENT_FINISHED": lambda event: _with_detail("sub-agent finished", event.get("result")),
    "SUBAGENT_ERROR": lambda event: f"sub-agent failed: {_error(event)}",
    "CUSTOM": _custom,
    "RAW": lambda event: _with_detail(
        f"raw {lenient(event, 'source', str) or 'source'} event", event["event"]
    ),
}


def _actor(event: JsonObject, hint: EventHint) -> str:
    role = None if event["type"].startswith("TOOL") else lenient(event, "role", str)
    return hint.actor or (role if role and role != "reasoning" else "assistant")


def _text_start(event: JsonObject, hint: EventHint) -> Description:
    summary = "starts a thought" if streams.is_reasoning(event) else "starts a message"
    return Description(summary, actor=_actor(event, hint))


def _delta(event: JsonObject, hint: EventHint) -> Description:
    piece = lenient(event, "delta", str) or ""
    summary = one_line(piece) or preview(piece)
    stream = lenient(event, "toolCallId", str) or lenient(event, "messageId", str)
    return Description(summary, actor=_actor(event, hint), content=[piece], stream=stream)


def _text_end(event: JsonObject, hint: EventHint) -> Description:
    text = one_line(hint.text) or "(no text)"
    summary = f"thinks: {text}" if streams.is_reasoning(event) else text
    return Description(summary, actor=_actor(event, hint), content=[hint.text])


def _call_start(event: JsonObject, hint: EventHint) -> Description:
    tool = event["toolCallName"]
    return Description(f"starts a call to {tool}", None, _actor(event, hint), [tool])


def _call_end(event: JsonObject, hint: EventHint) -> Description:
    if hint.tool is None:
        return Description("ends a call that is not in the log", actor=_actor(event, hint))
    arguments = arguments_in(hint.text)
    summary = call_preview(hint.tool, arguments)
    content = [hint.tool, arguments]
    return Description(summary, None, _actor(event, hint), [hint.tool], content=content)


def _call_chunk(event: JsonObject, hint: EventHint) -> Description:
    if hint.tool is None:
        return _delta(event, hint)
    piece = lenient(event, "delta", str) or ""
    description = _call_end(event, hint._replace(text=piece))
    if type(arguments_in(piece)) is not dict:
        description.summary = f"{hint.tool}({one_line(piece)}…"
    return description


def _result(event: JsonObject, hint: EventHint) -> Description:
    text = content_text(event["content"])
    summary = one_line(text) or "(no text)"
    return Description(summary, actor="tool", call_id=event["toolCallId"], content=[text])


def _state_snapshot(event: JsonObject, hint: EventHint) -> Description:
    if not hint.text:
        return Description("state unchanged")
    return Description(hint.text, content=[event["snapshot"]])


def _messages_snapshot(event: JsonObject, hint: EventHint) -> Description:
    summary = f"snapshot of {counted(len(event['messages']), 'message')}"
    return Description(f"{summary}, {hint.text or 'nothing new'}", content=[event["messages"]])


_DESCRIPTIONS: dict[str, Callable[[JsonObject, EventHint], Description]] = {
    "TEXT_MESSAGE_START": _text_start,
    "TEXT_MESSAGE_CONTENT": _delta,
    "TEXT_MESSAGE_END": _text_end,
    "TEXT_MESSAGE_CHUNK": _delta,
    "REASONING_MESSAGE_START": _text_start,
    "REASONING_MESSAGE_CONTENT": _delta,
    "REASONING_MESSAGE_END": _text_end,
    "REASONING_MESSAGE_CHUNK": _delta,
    "TOOL_CALL_START": _call_start,
    "TOOL_CALL_ARGS": _delta,
    "TOOL_CALL_END": _call_end,
    "TOOL_CALL_CHUNK": _call_chunk,
    "TOOL_CALL_RESULT": _result,
    "STATE_SNAPSHOT": _state_snapshot,
    "STATE_DELTA": lambda event, hint: describe_patch(event["delta"]),
    "MESSAGES_SNAPSHOT": _messages_snapshot,
}
