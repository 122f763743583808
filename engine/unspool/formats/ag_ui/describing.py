"""Each event in words."""

from collections.abc import Callable

from unspool.formats.ag_ui import events, texts
from unspool.formats.ag_ui.clues import Clue
from unspool.formats.ag_ui.folding import INTERRUPT_EVENT
from unspool.formats.ag_ui.messages import activity_text, arguments_in
from unspool.formats.ag_ui.runs import RunNote
from unspool.formats.describing import describe_patch
from unspool.model.message import content_text
from unspool.replay.fold import Description
from unspool.values.fields import lenient
from unspool.values.preview import call_preview, counted, one_line, preview
from unspool.values.times import as_time
from unspool.values.types import Json, JsonObject

_UNSEARCHED = ("type", "timestamp", "rawEvent")


def describe_event(event: JsonObject, note: Clue | RunNote | None) -> Description:
    name = events.checked_type(event)
    clue = note if type(note) is Clue else Clue()
    if type(note) is RunNote:
        about = _plain(event, _run_summary(name, event, note))
        about.actor = "user" if note.prompt and note.prompt.startswith("user: ") else None
    elif name in _DESCRIPTIONS:
        about = _DESCRIPTIONS[name](event, clue)
    elif name in _SUMMARIES:
        about = _plain(event, _SUMMARIES[name](event))
    else:
        about = _plain(event, f"unknown event {name}")
    about.summary = one_line(about.summary)
    about.time = as_time(event.get("timestamp"))
    about.actor = about.actor or clue.actor or "agent"
    return about


def _plain(event: JsonObject, summary: str) -> Description:
    return Description(summary, content=[event[key] for key in event if key not in _UNSEARCHED])


def _with(summary: str, more: Json) -> str:
    if more is None or more == "":
        return summary
    return f"{summary}: {more if type(more) is str else preview(more)}"


def _run_summary(name: str, event: JsonObject, note: RunNote) -> str:
    run = f"run {one_line(note.run_id, 24)}" if note.run_id else "run"
    if name == "RUN_STARTED":
        answers = lenient(event.get("input"), "resume", list) or []
        parts = [f"{run} started", note.link, *map(_answer, answers)]
        return _with(", ".join(filter(None, parts)), (note.prompt or "").removeprefix("user: "))
    if name == "RUN_ERROR":
        return f"{run} failed: {_error(event)}"
    outcome = lenient(event, "outcome", dict) or {}
    if interrupts := lenient(outcome, "interrupts", list):
        asked = (
            lenient(each, "message", str) or lenient(each, "reason", str) for each in interrupts
        )
        return _with(f"{run} waits for an answer", "; ".join(filter(None, asked)))
    if outcome.get("type", "success") != "success":
        return _with(f"{run} ended", outcome["type"])
    pending = lenient(outcome, "pendingToolCallIds", list)
    left = f", leaving {counted(len(pending), 'call')} to the client" if pending else ""
    return _with(f"{run} finished{left}", event.get("result"))


def _answer(answer: Json) -> str:
    status = f"interrupt {lenient(answer, 'status', str) or 'answered'}"
    payload = answer.get("payload") if type(answer) is dict else None
    return status if payload is None else f"{status} with {preview(payload, 60)}"


def _error(event: JsonObject) -> str:
    code = lenient(event, "code", str)
    return f"{event['message']} ({code})" if code else str(event["message"])


def _custom(event: JsonObject) -> str:
    name = "waits for an answer" if event["name"] == INTERRUPT_EVENT else event["name"]
    return _with(name or "custom event", event.get("value"))


def _activity_delta(event: JsonObject) -> str:
    return f"{event['activityType']}: {describe_patch(event['patch']).summary}"


_SUMMARIES: dict[str, Callable[[JsonObject], str]] = {
    "STEP_STARTED": "step {stepName} started".format_map,
    "STEP_FINISHED": "step {stepName} finished".format_map,
    "REASONING_START": lambda event: _with("starts reasoning", event.get("title")),
    "REASONING_END": lambda event: "stops reasoning",
    "REASONING_ENCRYPTED_VALUE": "encrypted reasoning attached to a {subtype}".format_map,
    "ACTIVITY_SNAPSHOT": activity_text,
    "ACTIVITY_DELTA": _activity_delta,
    "SUBAGENT_STARTED": lambda event: _with("sub-agent started", event.get("description")),
    "SUBAGENT_FINISHED": lambda event: _with("sub-agent finished", event.get("result")),
    "SUBAGENT_ERROR": lambda event: f"sub-agent failed: {_error(event)}",
    "CUSTOM": _custom,
    "RAW": lambda event: _with(
        f"raw {lenient(event, 'source', str) or 'source'} event", event["event"]
    ),
}


def _speaker(event: JsonObject, clue: Clue) -> str:
    role = None if event["type"].startswith("TOOL") else lenient(event, "role", str)
    return clue.actor or (role if role and role != "reasoning" else "assistant")


def _text_start(event: JsonObject, clue: Clue) -> Description:
    summary = "starts a thought" if texts.is_reasoning(event) else "starts a message"
    return Description(summary, actor=_speaker(event, clue))


def _delta(event: JsonObject, clue: Clue) -> Description:
    piece = lenient(event, "delta", str) or ""
    summary = one_line(piece) or preview(piece)
    stream = lenient(event, "toolCallId", str) or lenient(event, "messageId", str)
    return Description(summary, actor=_speaker(event, clue), content=[piece], stream=stream)


def _text_end(event: JsonObject, clue: Clue) -> Description:
    said = one_line(clue.text) or "(no text)"
    summary = f"thinks: {said}" if texts.is_reasoning(event) else said
    return Description(summary, actor=_speaker(event, clue), content=[clue.text])


def _call_start(event: JsonObject, clue: Clue) -> Description:
    tool = event["toolCallName"]
    return Description(f"starts a call to {tool}", None, _speaker(event, clue), [tool])


def _call_end(event: JsonObject, clue: Clue) -> Description:
    if clue.tool is None:
        return Description("ends a call that is not in the log", actor=_speaker(event, clue))
    arguments = arguments_in(clue.text)
    summary = call_preview(clue.tool, arguments)
    content = [clue.tool, arguments]
    return Description(summary, None, _speaker(event, clue), [clue.tool], content=content)


def _call_chunk(event: JsonObject, clue: Clue) -> Description:
    if clue.tool is None:
        return _delta(event, clue)
    piece = lenient(event, "delta", str) or ""
    about = _call_end(event, clue._replace(text=piece))
    if type(arguments_in(piece)) is not dict:
        about.summary = f"{clue.tool}({one_line(piece)}…"
    return about


def _result(event: JsonObject, clue: Clue) -> Description:
    text = content_text(event["content"])
    summary = one_line(text) or "(no text)"
    return Description(summary, actor="tool", call_id=event["toolCallId"], content=[text])


def _state_snapshot(event: JsonObject, clue: Clue) -> Description:
    if not clue.text:
        return Description("state unchanged")
    return Description(clue.text, content=[event["snapshot"]])


def _messages_snapshot(event: JsonObject, clue: Clue) -> Description:
    summary = f"snapshot of {counted(len(event['messages']), 'message')}"
    return Description(f"{summary}, {clue.text or 'nothing new'}", content=[event["messages"]])


_DESCRIPTIONS: dict[str, Callable[[JsonObject, Clue], Description]] = {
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
    "STATE_DELTA": lambda event, clue: describe_patch(event["delta"]),
    "MESSAGES_SNAPSHOT": _messages_snapshot,
}
