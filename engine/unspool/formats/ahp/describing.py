"""A step in words: an action, a snapshot, a request or its response."""

from unspool.formats.ahp import messages, wire
from unspool.formats.ahp.action_words import (
    ADDRESS_FIELDS,
    action_words,
    activity_words,
    fields_text,
    origin_words,
    short_name,
    wish_words,
)
from unspool.formats.ahp.reducers import KNOWN_TYPES
from unspool.formats.ahp.wire import NO_NOTE, Note, objects_in
from unspool.replay.fold import Description
from unspool.values.fields import lenient, without_nulls
from unspool.values.preview import counted, one_line, preview
from unspool.values.times import as_time, duration_text
from unspool.values.types import Json, JsonObject

_SAID_BY_THE_MODEL = frozenset(
    {"responsePart", "delta", "reasoning", "inputRequested"}
    | {"toolCallStart", "toolCallDelta", "toolCallReady"}
)
_SAID_BY_THE_TOOL = frozenset({"toolCallComplete", "toolCallContentChanged"})
_ROUTINE_PARAMS = frozenset({"channel", "clientId", "clientInfo", "type", "_meta"})
_COUNTED_LISTS = {"agents": "agent", "chats": "chat", "turns": "turn", "files": "file"}


def describe(record: JsonObject, note: Note | None) -> Description:
    note = note or NO_NOTE
    if record.get("method") == "action":
        about = _describe_envelope(record["params"], note)
    elif wire.is_response(record) or note.is_snapshot or note.unapplied:
        about = _describe_response(record, note)
    else:
        about = _describe_call(record, note)
    about.time = as_time(wire.time_of(record))
    about.actor = about.actor or ("client" if wire.direction_of(record) == "c2s" else "host")
    about.summary = one_line(about.summary) + (" (cut short)" if wire.is_cut(record) else "")
    return about


def _describe_envelope(envelope: JsonObject, note: Note) -> Description:
    action, rejection = envelope["action"], envelope.get("rejectionReason")
    words = action_words(action, note.tool)
    if rejection is not None:
        words = (
            f"{one_line(messages.rejection_text(envelope), 140)} ({wish_words(action, note.tool)})"
        )
    elif action["type"] not in KNOWN_TYPES:
        words = f"unknown action {words}"
    elif note.unapplied is not None:
        words = f"{note.unapplied}: {words}"
    details = {
        "action": action["type"],
        "serverSeq": envelope.get("serverSeq"),
        "turn": action.get("turnId"),
        "from client": lenient(envelope.get("origin"), "clientId", str),
        "arrival": note.arrival,
    }
    return Description(
        words,
        actor=_author(envelope, note.tool),
        tools=(note.tool,) if note.tool else (),
        call_id=lenient(action, "toolCallId", str),
        content=_content_of(action) + ([] if rejection is None else [rejection]),
        details=without_nulls(details),
        stream=lenient(action, "toolCallId", str) or lenient(action, "partId", str),
    )


def _content_of(action: JsonObject) -> list[Json]:
    return [value for key, value in action.items() if key not in ADDRESS_FIELDS]


def _author(envelope: JsonObject, tool: str | None) -> str:
    action = envelope["action"]
    name = action["type"].partition("/")[2]
    if name == "turnStarted":
        origin = lenient(messages.prompt_in(action), "origin", dict)
        kind = lenient(origin, "kind", str) or "user"
        return "system" if kind == "systemNotification" else kind
    if name in _SAID_BY_THE_TOOL:
        return tool or "tool"
    if name in _SAID_BY_THE_MODEL:
        return "assistant"
    return "host" if envelope.get("origin") is None else "client"


def _describe_call(record: JsonObject, note: Note) -> Description:
    method, params = wire.method_of(record) or "call", wire.named_params(record)
    details = without_nulls({"response": note.counterpart, "latency": _latency(note)})
    content = [record.get("method"), record.get("params")]
    action = lenient(params, "action", dict) if method == "dispatchAction" else None
    if action is not None:
        words = wish_words(action, note.tool)
        return Description(f"proposes: {words}", content=_content_of(action))
    return Description(
        f"{method} {_params_words(method, params)}", content=content, details=details
    )


def _params_words(method: str, params: JsonObject) -> str:
    if method == "createChat":
        source = lenient(params, "source", dict)
        prompt = lenient(params.get("initialMessage"), "text", str)
        what = origin_words(source and {"kind": "fork", **source})
        return f"{short_name(params.get('chat'))}, a {what}" + (f": {prompt}" if prompt else "")
    if method == "reconnect":
        return f"after action {params.get('lastSeenServerSeq')}"
    if method == "initialize":
        return "offering " + ", ".join(map(str, lenient(params, "protocolVersions", list) or "?"))
    if summary := lenient(params, "summary", dict):
        return short_name(summary.get("resource"))
    return fields_text(params, _ROUTINE_PARAMS)


def _describe_response(record: JsonObject, note: Note) -> Description:
    result = record.get("result", record.get("params") if note.is_snapshot else None)
    error = record.get("error")
    latency = _latency(note)
    asked = (note.method or "a request that is not in the log") + (
        f" ({latency})" if latency else ""
    )
    if note.unapplied is not None:
        words = note.unapplied
    elif note.is_snapshot:
        words = f"snapshot {note.arrival or f'from {asked}'}: {_state_words(result)}"
    elif error is not None:
        code = lenient(error, "code", int)
        facts = ", ".join(filter(None, (None if code is None else f"code {code}", latency)))
        words = messages.failure_text(note.method, error) + (f" ({facts})" if facts else "")
    else:
        words = f"{asked} → {_result_words(result)}"
    details = without_nulls({"request": note.counterpart, "latency": latency})
    # What a result holds for other channels is found at their own steps.
    if type(result) is dict and note.method in ("initialize", "reconnect"):
        result = {key: result[key] for key in result if key not in ("snapshots", "actions")}
    content = [result if error is None else error]
    tools = _failed_tools(wire.snapshot_in(result)["state"]) if note.is_snapshot else []
    if tools:
        words += f"; failed calls of {', '.join(tools)}"
    # A step's errors are put down to its first tool, which would be false of any other's.
    named = tools if len(tools) == 1 else ()
    return Description(words, tools=named, content=content, details=details)


def _failed_tools(state: Json) -> list[str]:
    turns = [*objects_in(state, "turns"), state.get("activeTurn")]
    calls = (messages.call_in(part) for turn in turns for part in objects_in(turn, "responseParts"))
    failed = (each for each in calls if each and messages.is_over(each) and messages.fails(each))
    return list(dict.fromkeys(lenient(each, "toolName", str) or "tool" for each in failed))


def _latency(note: Note) -> str | None:
    return None if note.latency is None else duration_text(note.latency)


def _state_words(result: Json) -> str:
    state = wire.snapshot_in(result)["state"]
    header = wire.header_of(state)
    title = lenient(header, "title", str)
    counts = [
        counted(len(objects_in(state, key)), noun)
        for key, noun in _COUNTED_LISTS.items()
        if key in state
    ]
    activity = activity_words(header.get("status")) if "turns" in state else None
    facts = (title and f"“{one_line(title, 80)}”", *counts, activity)
    return ", ".join(filter(None, facts)) or preview(state)


def _result_words(result: Json) -> str:
    if result is None or result == {}:
        return "ok"
    if version := lenient(result, "protocolVersion", str):
        return f"protocol {version}"
    if (actions := lenient(result, "actions", list)) is not None:
        return f"{counted(len(actions), 'action')} replayed"
    if (snapshots := lenient(result, "snapshots", list)) is not None:
        return counted(len(snapshots), "snapshot")
    return fields_text(result, frozenset()) if type(result) is dict else preview(result)
