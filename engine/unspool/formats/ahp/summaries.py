"""The description of each step: an action, a snapshot, a request or its response."""

from collections.abc import Callable

from unspool.adapter import Description
from unspool.adapter.content import Block, Command, Output, Prose
from unspool.formats.ahp import messages, protocol
from unspool.formats.ahp.protocol import (
    ACTIVITY_BITS,
    FAILED,
    IDLE,
    IN_PROGRESS,
    INPUT_NEEDED,
    NO_HINT,
    StepHint,
    objects_in,
    uri_text,
)
from unspool.formats.ahp.reducers import KNOWN_TYPES
from unspool.values.fields import lenient, without_nulls
from unspool.values.preview import call_preview, clip, counted, one_line, preview
from unspool.values.times import as_time, duration_text
from unspool.values.types import Json, JsonObject

_FROM_THE_MODEL = frozenset(
    {"responsePart", "delta", "reasoning", "inputRequested"}
    | {"toolCallStart", "toolCallDelta", "toolCallReady"}
)
_FROM_THE_TOOL = frozenset({"toolCallComplete", "toolCallContentChanged"})
_ROUTINE_PARAMS = frozenset({"channel", "clientId", "clientInfo", "type", "_meta"})
_COUNTED_LISTS = {"agents": "agent", "chats": "chat", "turns": "turn", "files": "file"}


def describe(record: JsonObject, hint: StepHint | None) -> Description:
    hint = hint or NO_HINT
    if record.get("method") == "action":
        about = _describe_envelope(record["params"], hint)
    elif protocol.is_response(record) or hint.is_snapshot or hint.unapplied:
        about = _describe_response(record, hint)
    else:
        about = _describe_call(record, hint)
    about.time = as_time(protocol.time_of(record))
    about.actor = about.actor or ("client" if protocol.direction_of(record) == "c2s" else "host")
    ending = " (cut short)" if protocol.is_truncated(record) else ""
    about.summary = one_line(about.summary) + ending
    return about


def _describe_envelope(envelope: JsonObject, hint: StepHint) -> Description:
    action, rejection = envelope["action"], envelope.get("rejectionReason")
    text = _action_summary(action, hint.tool)
    if rejection is not None:
        reason = one_line(messages.rejection_text(envelope), 140)
        text = f"{reason} ({_proposal_summary(action, hint.tool)})"
    elif action["type"] not in KNOWN_TYPES:
        text = f"unknown action {text}"
    elif hint.unapplied is not None:
        text = f"{hint.unapplied}: {text}"
    details = {
        "action": action["type"],
        "serverSeq": envelope.get("serverSeq"),
        "turn": action.get("turnId"),
        "from client": lenient(envelope.get("origin"), "clientId", str),
        "arrival": hint.arrival,
    }
    return Description(
        text,
        actor=_author(envelope, hint.tool),
        tools=(hint.tool,) if hint.tool else (),
        call_id=lenient(action, "toolCallId", str),
        content=_content_of(action) + ([] if rejection is None else [rejection]),
        details=without_nulls(details),
        stream=lenient(action, "toolCallId", str) or lenient(action, "partId", str),
        blocks=_terminal_blocks(action, hint) if rejection is None else (),
    )


def _terminal_blocks(action: JsonObject, hint: StepHint) -> list[Block]:
    kind = action["type"]
    if kind == "terminal/commandExecuted":
        return [Command(_text(action, "commandLine"))]
    if kind == "terminal/data":
        return [Output(_text(action, "data"))]
    if hint.is_terminal and kind.endswith("/toolCallReady"):
        given = messages.arguments_of(action.get("toolInput"))
        command = given if type(given) is str else lenient(given, "command", str)
        purpose = lenient(given, "description", str)
        return [*([Prose(purpose)] if purpose else []), Command(command)] if command else []
    result = lenient(action, "result", dict) if kind.endswith("/toolCallComplete") else None
    items = list(objects_in(result, "content"))
    terminals = [each for each in items if each.get("type") == "terminal"]
    if result is None or not (terminals or hint.is_terminal):
        return []
    rest = [each for each in items if each.get("type") != "terminal"]
    code = lenient(terminals[-1].get("result"), "exitCode", int) if terminals else None
    return [Output(messages.result_text(result | {"content": rest}), code)]


def _content_of(action: JsonObject) -> list[Json]:
    return [value for key, value in action.items() if key not in _ADDRESS_FIELDS]


def _author(envelope: JsonObject, tool: str | None) -> str:
    action = envelope["action"]
    name = action["type"].partition("/")[2]
    if name == "turnStarted":
        origin = lenient(messages.prompt_in(action), "origin", dict)
        kind = lenient(origin, "kind", str) or "user"
        return "system" if kind == "systemNotification" else kind
    if name in _FROM_THE_TOOL:
        return tool or "tool"
    if name in _FROM_THE_MODEL:
        return "assistant"
    return "host" if envelope.get("origin") is None else "client"


def _describe_call(record: JsonObject, hint: StepHint) -> Description:
    method, params = protocol.method_of(record) or "call", protocol.named_params(record)
    details = without_nulls({"response": hint.counterpart, "latency": _latency(hint)})
    content = [record.get("method"), record.get("params")]
    action = lenient(params, "action", dict) if method == "dispatchAction" else None
    if action is not None:
        text = _proposal_summary(action, hint.tool)
        return Description(f"proposes: {text}", content=_content_of(action))
    return Description(
        f"{method} {_params_summary(method, params)}", content=content, details=details
    )


def _params_summary(method: str, params: JsonObject) -> str:
    if method == "createChat":
        source = lenient(params, "source", dict)
        prompt = lenient(params.get("initialMessage"), "text", str)
        what = _origin_summary(source and {"kind": "fork", **source})
        return f"{_short_name(params.get('chat'))}, a {what}" + (f": {prompt}" if prompt else "")
    if method == "reconnect":
        return f"after action {params.get('lastSeenServerSeq')}"
    if method == "initialize":
        return "offering " + ", ".join(map(str, lenient(params, "protocolVersions", list) or "?"))
    if summary := lenient(params, "summary", dict):
        return _short_name(summary.get("resource"))
    return _fields_text(params, _ROUTINE_PARAMS)


def _describe_response(record: JsonObject, hint: StepHint) -> Description:
    result = record.get("result", record.get("params") if hint.is_snapshot else None)
    error = record.get("error")
    latency = _latency(hint)
    asked = hint.method or "a request that is not in the log"
    asked += f" ({latency})" if latency else ""
    if hint.unapplied is not None:
        text = hint.unapplied
    elif hint.is_snapshot:
        text = f"snapshot {hint.arrival or f'from {asked}'}: {_state_summary(result)}"
    elif error is not None:
        code = lenient(error, "code", int)
        facts = ", ".join(filter(None, (None if code is None else f"code {code}", latency)))
        text = messages.failure_text(hint.method, error) + (f" ({facts})" if facts else "")
    else:
        text = f"{asked} → {_result_summary(result)}"
    details = without_nulls({"request": hint.counterpart, "latency": latency})
    # The snapshots and actions inside these results have steps of their own.
    if type(result) is dict and hint.method in ("initialize", "reconnect"):
        result = {key: result[key] for key in result if key not in ("snapshots", "actions")}
    content = [result if error is None else error]
    tools = _failed_tools(protocol.snapshot_in(result)["state"]) if hint.is_snapshot else []
    if tools:
        text += f"; failed calls of {', '.join(tools)}"
    # All of a step's errors are attributed to its first tool, so name one only if it is alone.
    named = tools if len(tools) == 1 else ()
    return Description(text, tools=named, content=content, details=details)


def _failed_tools(state: Json) -> list[str]:
    turns = [*objects_in(state, "turns"), state.get("activeTurn")]
    calls = (messages.call_in(part) for turn in turns for part in objects_in(turn, "responseParts"))
    failed = (
        each for each in calls if each and messages.is_finished(each) and messages.has_failed(each)
    )
    return list(dict.fromkeys(lenient(each, "toolName", str) or "tool" for each in failed))


def _latency(hint: StepHint) -> str | None:
    return None if hint.latency is None else duration_text(hint.latency)


def _state_summary(result: Json) -> str:
    state = protocol.snapshot_in(result)["state"]
    header = protocol.header_of(state)
    title = lenient(header, "title", str)
    counts = [
        counted(len(objects_in(state, key)), noun)
        for key, noun in _COUNTED_LISTS.items()
        if key in state
    ]
    activity = _activity_summary(header.get("status")) if "turns" in state else None
    facts = (title and f"“{one_line(title, 80)}”", *counts, activity)
    return ", ".join(filter(None, facts)) or preview(state)


def _result_summary(result: Json) -> str:
    if result is None or result == {}:
        return "ok"
    if version := lenient(result, "protocolVersion", str):
        return f"protocol {version}"
    if (actions := lenient(result, "actions", list)) is not None:
        return f"{counted(len(actions), 'action')} replayed"
    if (snapshots := lenient(result, "snapshots", list)) is not None:
        return counted(len(snapshots), "snapshot")
    return _fields_text(result, frozenset()) if type(result) is dict else preview(result)


# Actions

# Fields that only say which turn, part or call an action is about.
_ADDRESS_FIELDS = frozenset({"type", "turnId", "partId", "toolCallId", "_meta"})
_ACTIVITIES = {
    IDLE: "idle",
    FAILED: "failed",
    IN_PROGRESS: "in progress",
    INPUT_NEEDED: "waiting for input",
}
_ORIGINS = {"fork": "fork", "sideChat": "side chat", "tool": "sub-agent"}
_NEEDS = {
    "chatInput": "an answer",
    "toolConfirmation": "approval",
    "toolAuthentication": "a sign-in",
    "toolClientExecution": "a client's tool",
}
# By action: the verb that its summary starts with, and the verb for a proposal of it.
_PROPOSAL_VERBS = {
    "toolCallConfirmed": {"approved": "approve", "denied": "deny", "skipped": "skip"},
    "toolCallResultConfirmed": {"accepted": "accept", "refused": "refuse"},
    "inputCompleted": {"answered": "answer", "declined": "decline", "cancelled": "cancel"},
    "turnCancelled": {"turn cancelled": "cancel the turn"},
    "truncated": {"rewound": "rewind"},
    "isReadChanged": {"marked": "mark"},
    "isArchivedChanged": {"archived": "archive", "unarchived": "unarchive"},
    "workingDirectorySet": {"works": "work"},
    "workingDirectoryRemoved": {"no longer works": "stop working"},
}


def _action_summary(action: JsonObject, tool: str | None = None) -> str:
    kind = lenient(action, "type", str) or "an action"
    name = kind.partition("/")[2]
    if name in _TOOL_SUMMARIES:
        return one_line(_TOOL_SUMMARIES[name](action, tool or "the call"))
    summarise = _SUMMARIES.get(kind)
    if summarise is None and kind.startswith(("chat/", "session/")):
        summarise = _SUMMARIES.get(name)
    return one_line(summarise(action) if summarise else f"{kind} {_fields_text(action)}")


def _proposal_summary(action: JsonObject, tool: str | None = None) -> str:
    """The summary of a proposed or rejected action, which must not read as if it was done."""
    text = _action_summary(action, tool)
    for done, proposed in _PROPOSAL_VERBS.get(_text(action, "type").partition("/")[2], {}).items():
        if text.startswith(done):
            return proposed + text.removeprefix(done)
    return text


def _fields_text(fields: JsonObject, skip: frozenset[str] = _ADDRESS_FIELDS) -> str:
    shown = [key for key in fields if key not in skip][:8]
    return ", ".join(f"{key}={preview(fields[key], 80)}" for key in shown)


def _short_name(uri: Json) -> str:
    """Enough of a URI to tell it from the others: a chat's without its encoded session."""
    text = uri_text(uri) or "?"
    if not text.startswith("ahp-chat:"):
        return text
    name, _, rest = text.removeprefix("ahp-chat:").lstrip("/").partition("/")
    return clip(rest.rpartition("/")[2] if name == "subagent" else name, 20)


def _activity_summary(status: Json) -> str | None:
    return _ACTIVITIES.get(status & ACTIVITY_BITS) if type(status) is int else None


def _origin_summary(origin: Json) -> str:
    kind = _ORIGINS.get(lenient(origin, "kind", str) or "")
    if kind is None:
        return "chat"
    selected = lenient(origin.get("selection"), "text", str)
    about = f" about “{one_line(selected, 60)}”" if selected else ""
    return f"{kind} of {_short_name(origin.get('chat'))}{about}"


def _text(action: JsonObject, key: str) -> str:
    return messages.display_text(action.get(key))


def _prompt(action: JsonObject) -> str:
    prompt = messages.prompt_in(action)
    labels = [str(each.get("label")) for each in objects_in(prompt, "attachments")]
    attached = f" [attached: {', '.join(labels)}]" if labels else ""
    return (lenient(prompt, "text", str) or "(no text)") + attached


def _delta(action: JsonObject, key: str = "content") -> str:
    text = _text(action, key)
    return text if text.strip() else "(white space)"


def _part(action: JsonObject) -> str:
    part = lenient(action, "part", dict) or {}
    if part.get("kind") in ("markdown", "reasoning"):
        begins = "starts to think" if part["kind"] == "reasoning" else "starts to write"
        return _text(part, "content").strip() or f"({begins})"
    if call := messages.call_in(part):
        return f"a call of {call.get('toolName')}"
    message = messages.part_message(part)
    return f"{message.name or 'notice'}: {message.content}"


def _usage(action: JsonObject) -> str:
    usage = action.get("usage")
    labels = {"inputTokens": "in", "outputTokens": "out", "cacheReadTokens": "from cache"}
    counts = ((lenient(usage, key, int), label) for key, label in labels.items())
    tokens = ", ".join(f"{count:,} {label}" for count, label in counts if count is not None)
    model = lenient(usage, "model", str)
    return f"tokens: {tokens or 'not reported'}" + (f" ({model})" if model else "")


def _elapsed(action: JsonObject, key: str = "duration") -> str:
    milliseconds = lenient(action, key, float)
    is_known = milliseconds is not None and 0 <= milliseconds < 1e15
    return f" after {duration_text(action[key] / 1000)}" if is_known else ""


def _failure(action: JsonObject) -> str:
    error = action.get("error") or (lenient(action, "part", dict) or {}).get("error")
    return f"turn failed{_elapsed(action)}: {messages.error_text(error)}"


def _truncation(action: JsonObject) -> str:
    turn = lenient(action, "turnId", str)
    return f"rewound to the end of turn {turn}" if turn else "rewound to before the first turn"


def _answer(action: JsonObject) -> str:
    response = {"accept": "answered", "decline": "declined to answer"}.get(
        _text(action, "response")
    )
    return f"{response or 'cancelled the question'} {messages.answers_text(action.get('answers'))}"


def _chat_update(action: JsonObject) -> str:
    changes = lenient(action, "changes", dict) or {}
    activity = _activity_summary(changes.get("status"))
    rest = _fields_text(
        changes, frozenset({"modifiedAt", "status"} if activity else {"modifiedAt"})
    )
    what = ", ".join(filter(None, (activity, rest))) or "modified"
    return f"chat {_short_name(action.get('chat'))}: {what}"


def _new_chat(action: JsonObject) -> str:
    summary = lenient(action, "summary", dict) or {}
    title = lenient(summary, "title", str) or _short_name(summary.get("resource"))
    return f"new {_origin_summary(summary.get('origin'))}: {title}"


def _input_needed(action: JsonObject) -> str:
    request = lenient(action, "request", dict) or {}
    call = lenient(request, "toolCall", dict) or {}
    about = _text(call, "invocationMessage") or messages.question_text(request.get("request"))
    need = _NEEDS.get(_text(request, "kind"), "input")
    return f"chat {_short_name(request.get('chat'))} needs {need}" + (f": {about}" if about else "")


def _client(action: JsonObject) -> str:
    client = action.get("activeClient")
    name = lenient(client, "displayName", str) or "a client"
    return f"{name} takes part, with {counted(len(objects_in(client, 'tools')), 'tool')}"


def _changed_file(action: JsonObject) -> str:
    edit = lenient(action.get("file"), "edit", dict)
    return messages.edit_text(edit) if edit else f"file {lenient(action.get('file'), 'id', str)}"


def _exit_code(action: JsonObject) -> str:
    code = lenient(action, "exitCode", int)
    return "" if code is None else f" with exit code {code}"


def _ready(action: JsonObject, tool: str) -> str:
    given = action.get("toolInput")
    call = f"{tool}: {_text(action, 'invocationMessage')}"
    if given is not None:
        call = call_preview(tool, messages.arguments_of(given), 170)
    return call if action.get("confirmed") else f"asks to run {call}"


def _decision(action: JsonObject, tool: str) -> str:
    if not action.get("approved"):
        why = _text(action, "reasonMessage")
        return f"{_text(action, 'reason') or 'denied'} {tool}" + (f": {why}" if why else "")
    edited = action.get("editedToolInput")
    if edited is None:
        return f"approved {tool}"
    return f"approved, edited to {call_preview(tool, messages.arguments_of(edited))}"


def _result(action: JsonObject, tool: str) -> str:
    result = lenient(action, "result", dict) or {}
    done, text = _text(result, "pastTenseMessage"), messages.result_text(result)
    return (f"{done}: {text}" if done and text != done else text) or f"{tool} finished"


_TOOL_SUMMARIES: dict[str, Callable[[JsonObject, str], str]] = {
    "toolCallStart": lambda action, tool: f"starts a call of {action.get('toolName')}",
    "toolCallDelta": lambda action, tool: _text(action, "invocationMessage") or _delta(action),
    "toolCallReady": _ready,
    "toolCallConfirmed": _decision,
    "toolCallComplete": _result,
    "toolCallContentChanged": lambda action, tool: f"{tool} so far: {messages.result_text(action)}",
    "toolCallResultConfirmed": lambda action, tool: (
        f"{'accepted' if action.get('approved') else 'refused'} the result of {tool}"
    ),
    "toolCallAuthRequired": lambda action, tool: f"{tool} needs a sign-in",
    "toolCallAuthResolved": lambda action, tool: f"signed in; {tool} goes on",
}

# By action type. A type with no `channel/` prefix stands for that of a chat and of a session.
_SUMMARIES: dict[str, Callable[[JsonObject], str]] = {
    "turnStarted": _prompt,
    "responsePart": _part,
    "delta": _delta,
    "reasoning": _delta,
    "usage": _usage,
    "turnComplete": lambda action: f"turn complete{_elapsed(action)}",
    "turnCancelled": lambda action: f"turn cancelled{_elapsed(action)}",
    "error": _failure,
    "turnResume": lambda action: "resumes the failed turn",
    "truncated": _truncation,
    "turnsLoaded": lambda action: (
        f"loads {counted(len(objects_in(action, 'turns')), 'older turn')}"
    ),
    "inputRequested": lambda action: (
        f"asks: {messages.question_text(action.get('request')) or '(no text)'}"
    ),
    "inputAnswerChanged": lambda action: (
        f"draft answer {messages.answers_text({_text(action, 'questionId'): action.get('answer')})}"
    ),
    "inputCompleted": _answer,
    "pendingMessageSet": lambda action: f"{action.get('kind')} message: {_prompt(action)}",
    "pendingMessageRemoved": lambda action: (
        f"{action.get('kind')} message {action.get('id')} removed"
    ),
    "draftChanged": lambda action: (
        f"draft: {lenient(action.get('draft'), 'text', str) or '(none)'}"
    ),
    "activityChanged": lambda action: f"activity: {_text(action, 'activity') or '(none)'}",
    "titleChanged": lambda action: f"title: {_text(action, 'title')}",
    "modelChanged": lambda action: f"model: {lenient(action.get('model'), 'id', str)}",
    "isReadChanged": lambda action: (
        "marked as read" if action.get("isRead") else "marked as unread"
    ),
    "isArchivedChanged": lambda action: "archived" if action.get("isArchived") else "unarchived",
    "workingDirectorySet": lambda action: f"works in {action.get('directory')} too",
    "workingDirectoryRemoved": lambda action: f"no longer works in {action.get('directory')}",
    "ready": lambda action: "the session is ready",
    "creationFailed": lambda action: f"creation failed: {messages.error_text(action.get('error'))}",
    "chatAdded": _new_chat,
    "chatUpdated": _chat_update,
    "chatRemoved": lambda action: f"chat {_short_name(action.get('chat'))} removed",
    "activeClientSet": _client,
    "inputNeededSet": _input_needed,
    "inputNeededRemoved": lambda action: f"input no longer needed ({action.get('id')})",
    "root/activeSessionsChanged": lambda action: f"active sessions: {action.get('activeSessions')}",
    "root/agentsChanged": lambda action: (
        "agents: " + ", ".join(str(each.get("provider")) for each in objects_in(action, "agents"))
    ),
    "terminal/data": lambda action: _delta(action, "data"),
    "terminal/input": lambda action: f"typed {preview(action.get('data'))}",
    "terminal/commandExecuted": lambda action: f"$ {_text(action, 'commandLine')}",
    "terminal/commandFinished": lambda action: (
        f"command finished{_exit_code(action)}{_elapsed(action, 'durationMs')}"
    ),
    "terminal/exited": lambda action: f"the terminal exited{_exit_code(action)}",
    "changeset/fileSet": _changed_file,
}
