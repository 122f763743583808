"""Each action in a line of plain words."""

from collections.abc import Callable

from unspool.formats.ahp import messages
from unspool.formats.ahp.wire import objects_in, uri_text
from unspool.values.fields import lenient
from unspool.values.preview import call_preview, clip, counted, one_line, preview
from unspool.values.times import duration_text
from unspool.values.types import Json, JsonObject

# They say which turn, part or call is meant, and nothing about what happened.
ADDRESS_FIELDS = frozenset({"type", "turnId", "partId", "toolCallId", "_meta"})
_ACTIVITIES = {1: "idle", 2: "failed", 8: "in progress", 24: "waiting for input"}
_ORIGINS = {"fork": "fork", "sideChat": "side chat", "tool": "sub-agent"}
_NEEDS = {
    "chatInput": "an answer",
    "toolConfirmation": "approval",
    "toolAuthentication": "a sign-in",
    "toolClientExecution": "a client's tool",
}
# By action: how its words begin, and how they begin while it is only wished for.
_WISHES = {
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


def action_words(action: JsonObject, tool: str | None = None) -> str:
    kind = lenient(action, "type", str) or "an action"
    name = kind.partition("/")[2]
    if name in _TOOL_WORDS:
        return one_line(_TOOL_WORDS[name](action, tool or "the call"))
    words = _WORDS.get(kind) or (kind.startswith(("chat/", "session/")) and _WORDS.get(name))
    return one_line(words(action) if words else f"{kind} {fields_text(action)}")


def wish_words(action: JsonObject, tool: str | None = None) -> str:
    """For an action that was only proposed, or was rejected, and so must not read as done."""
    words = action_words(action, tool)
    for done, wished in _WISHES.get(_text(action, "type").partition("/")[2], {}).items():
        if words.startswith(done):
            return wished + words.removeprefix(done)
    return words


def fields_text(fields: JsonObject, skip: frozenset[str] = ADDRESS_FIELDS) -> str:
    shown = [key for key in fields if key not in skip][:8]
    return ", ".join(f"{key}={preview(fields[key], 80)}" for key in shown)


def short_name(uri: Json) -> str:
    """Enough of a URI to tell it from the others: a chat's without its encoded session."""
    text = uri_text(uri) or "?"
    if not text.startswith("ahp-chat:"):
        return text
    name, _, rest = text.removeprefix("ahp-chat:").lstrip("/").partition("/")
    return clip(rest.rpartition("/")[2] if name == "subagent" else name, 20)


def activity_words(status: Json) -> str | None:
    return _ACTIVITIES.get(status & 31) if type(status) is int else None


def origin_words(origin: Json) -> str:
    kind = _ORIGINS.get(lenient(origin, "kind", str) or "")
    if kind is None:
        return "chat"
    selected = lenient(origin.get("selection"), "text", str)
    about = f" about “{one_line(selected, 60)}”" if selected else ""
    return f"{kind} of {short_name(origin.get('chat'))}{about}"


def _text(action: JsonObject, key: str) -> str:
    return messages.display_text(action.get(key))


def _prompt(action: JsonObject) -> str:
    prompt = messages.prompt_in(action)
    labels = [str(each.get("label")) for each in objects_in(prompt, "attachments")]
    attached = f" [attached: {', '.join(labels)}]" if labels else ""
    return (lenient(prompt, "text", str) or "(no text)") + attached


def _piece(action: JsonObject, key: str = "content") -> str:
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


def _after(action: JsonObject, key: str = "duration") -> str:
    milliseconds = lenient(action, key, float)
    is_known = milliseconds is not None and 0 <= milliseconds < 1e15
    return f" after {duration_text(action[key] / 1000)}" if is_known else ""


def _failure(action: JsonObject) -> str:
    error = action.get("error") or (lenient(action, "part", dict) or {}).get("error")
    return f"turn failed{_after(action)}: {messages.error_text(error)}"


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
    activity = activity_words(changes.get("status"))
    rest = fields_text(changes, frozenset({"modifiedAt", "status"} if activity else {"modifiedAt"}))
    what = ", ".join(filter(None, (activity, rest))) or "modified"
    return f"chat {short_name(action.get('chat'))}: {what}"


def _new_chat(action: JsonObject) -> str:
    summary = lenient(action, "summary", dict) or {}
    title = lenient(summary, "title", str) or short_name(summary.get("resource"))
    return f"new {origin_words(summary.get('origin'))}: {title}"


def _need(action: JsonObject) -> str:
    request = lenient(action, "request", dict) or {}
    call = lenient(request, "toolCall", dict) or {}
    about = _text(call, "invocationMessage") or messages.question_text(request.get("request"))
    need = _NEEDS.get(_text(request, "kind"), "input")
    return f"chat {short_name(request.get('chat'))} needs {need}" + (f": {about}" if about else "")


def _client(action: JsonObject) -> str:
    client = action.get("activeClient")
    name = lenient(client, "displayName", str) or "a client"
    return f"{name} takes part, with {counted(len(objects_in(client, 'tools')), 'tool')}"


def _changed_file(action: JsonObject) -> str:
    edit = lenient(action.get("file"), "edit", dict)
    return messages.edit_text(edit) if edit else f"file {lenient(action.get('file'), 'id', str)}"


def _exit(action: JsonObject) -> str:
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


_TOOL_WORDS: dict[str, Callable[[JsonObject, str], str]] = {
    "toolCallStart": lambda action, tool: f"starts a call of {action.get('toolName')}",
    "toolCallDelta": lambda action, tool: _text(action, "invocationMessage") or _piece(action),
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

# Names without a channel are those of chats and sessions.
_WORDS: dict[str, Callable[[JsonObject], str]] = {
    "turnStarted": _prompt,
    "responsePart": _part,
    "delta": _piece,
    "reasoning": _piece,
    "usage": _usage,
    "turnComplete": lambda action: f"turn complete{_after(action)}",
    "turnCancelled": lambda action: f"turn cancelled{_after(action)}",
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
    "chatRemoved": lambda action: f"chat {short_name(action.get('chat'))} removed",
    "activeClientSet": _client,
    "inputNeededSet": _need,
    "inputNeededRemoved": lambda action: f"input no longer needed ({action.get('id')})",
    "root/activeSessionsChanged": lambda action: f"active sessions: {action.get('activeSessions')}",
    "root/agentsChanged": lambda action: (
        "agents: " + ", ".join(str(each.get("provider")) for each in objects_in(action, "agents"))
    ),
    "terminal/data": lambda action: _piece(action, "data"),
    "terminal/input": lambda action: f"typed {preview(action.get('data'))}",
    "terminal/commandExecuted": lambda action: f"$ {_text(action, 'commandLine')}",
    "terminal/commandFinished": lambda action: (
        f"command finished{_exit(action)}{_after(action, 'durationMs')}"
    ),
    "terminal/exited": lambda action: f"the terminal exited{_exit(action)}",
    "changeset/fileSet": _changed_file,
}
