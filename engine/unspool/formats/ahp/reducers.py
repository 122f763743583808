"""How a logged message edits its channel's document: the fold, and the protocol's reducers.

The reducers for turns are in `turns`.
"""

from functools import partial

from unspool.adapter import Doc, kinds
from unspool.formats.ahp import conversation, protocol, turns
from unspool.formats.ahp.messages import failure_text, rejection_text
from unspool.formats.ahp.protocol import (
    ACTIVITY_BITS,
    ARCHIVED,
    IN_PROGRESS,
    INPUT_NEEDED,
    READ,
    StepHint,
    Version,
)
from unspool.formats.ahp.reduction import (
    Reducer,
    Reduction,
    by,
    no_change,
    remover,
    setter,
    upserter,
)
from unspool.values.fields import lenient, optional, required, without_nulls
from unspool.values.types import JsonObject, KeyPath

# The kind of step, by action type without its channel. Any other known action is a patch.
_KINDS = {
    **dict.fromkeys(("delta", "reasoning", "toolCallDelta", "data"), kinds.DELTA),
    **dict.fromkeys(("turnStarted", "responsePart", "inputRequested"), kinds.MESSAGE),
    **dict.fromkeys(("turnComplete", "turnCancelled", "turnResume", "usage"), kinds.EVENT),
    **dict.fromkeys(("toolCallStart", "toolCallConfirmed", "toolCallResultConfirmed"), kinds.EVENT),
    **dict.fromkeys(("toolCallAuthRequired", "toolCallAuthResolved", "input"), kinds.EVENT),
    **dict.fromkeys(("error", "creationFailed"), kinds.ERROR),
    "toolCallReady": kinds.CALL,
    "toolCallComplete": kinds.RESULT,
    "truncated": kinds.RESTORE,
}
# Actions, named in the same way, and methods that a person reading the chat would not miss.
_ROUTINE_ACTIONS = frozenset(
    {"usage", "turnComplete", "activityChanged", "titleChanged", "isReadChanged", "draftChanged"}
    | {"chatUpdated", "metaChanged", "activeSessionsChanged", "activeClientSet", "resized"}
    | {"activeClientRemoved", "serverToolsChanged", "commandDetectionAvailable", "modelChanged"}
)
_ROUTINE_METHODS = frozenset(
    {"initialize", "ping", "subscribe", "unsubscribe", "listSessions", "dispatchAction"}
)


def fold_start(doc: Doc, version: Version) -> None:
    """Set up step 0 of a channel, at which nothing is known of its state."""
    doc.scratch.set((), {"version": version, "has_snapshot": False, "indexes": {}})
    conversation.init_scratch(doc)
    doc.set_trust("partial", "the log has no snapshot of this channel up to here")


def fold(doc: Doc, record: JsonObject, hint: StepHint | None) -> int:
    if hint is not None:
        if hint.doubt is not None:
            doc.set_trust(*hint.doubt)
        if hint.is_snapshot:
            return _fold_snapshot(doc, record, hint)
        if hint.unapplied is not None:
            return kinds.NOTE
        if hint.is_stateless and not doc.state.value:
            doc.set_trust("exact")
    if record.get("method") == "action":
        return _fold_envelope(doc, record)
    if record.get("method") == "channel/frame":
        doc.set_trust("partial", f"the logger redacted the frame at step {doc.step}")
    if record.get("error") is not None:
        doc.mark_failed(failure_text(hint and hint.method, record["error"]))
        return kinds.ERROR
    if (protocol.method_of(record) or (hint and hint.method)) in _ROUTINE_METHODS:
        doc.mark_bookkeeping()
    is_call = protocol.expects_answer(record) or protocol.is_response(record)
    is_call |= record.get("method") == "dispatchAction"
    return kinds.REQUEST if is_call else kinds.EVENT


def _fold_envelope(doc: Doc, record: JsonObject) -> int:
    envelope = record["params"]
    action = envelope["action"]
    if envelope.get("rejectionReason") is not None:
        doc.mark_failed(rejection_text(envelope))
        return kinds.NOTE
    edit = Reduction(doc, action, record)
    reducer = _reducer_for(action["type"], edit)
    if reducer is None:
        return kinds.UNKNOWN
    reducer(edit)
    _doubt_if_truncated(doc, record)
    kind = _KINDS.get(name := action["type"].partition("/")[2], kinds.PATCH)
    if name in _ROUTINE_ACTIONS:
        doc.mark_bookkeeping()
    if kind != kinds.DELTA or not doc.scratch.value["has_snapshot"]:
        conversation.update_status(doc)
    # An empty part only opens the stream of deltas that fills it.
    opens_stream = kind == kinds.MESSAGE and lenient(action.get("part"), "content", str) == ""
    return kinds.DELTA if opens_stream else kind


def _fold_snapshot(doc: Doc, record: JsonObject, hint: StepHint) -> int:
    state = required(protocol.snapshot_of(record), "state", dict)
    finished, active = optional(state, "turns", list) or [], optional(state, "activeTurn", dict)
    doc.state.set((), state)
    doc.scratch.set(("has_snapshot",), True)
    doc.scratch.set(("indexes",), {})
    if hint.version is not None:
        doc.scratch.set(("version",), hint.version)
    conversation.mark_snapshot_turns(
        doc, finished, conversation.show_snapshot(doc, finished, active), active
    )
    doc.update_run(**without_nulls({"session_id": hint.session, "provider": hint.provider}))
    conversation.update_from_snapshot(doc, finished, active, hint.copied_turns)
    conversation.update_status(doc)
    doc.set_trust("exact")
    _doubt_if_truncated(doc, record)
    return kinds.SNAPSHOT


def _doubt_if_truncated(doc: Doc, record: JsonObject) -> None:
    if protocol.is_truncated(record):
        doc.set_trust("partial", f"the logger cut long text in the record at step {doc.step}")


# Settings that several kinds of channel have

_DIRECTORIES = ("workingDirectories",)


def _change_config(edit: Reduction) -> None:
    values = required(edit.action, "config", dict)
    if edit.state.get(("config",)) is None:
        return
    if edit.action.get("replace") or edit.state.get(("config", "values")) is None:
        edit.put(("config", "values"), values)
    else:
        # These are the user's own values, among which null is one.
        for key, value in values.items():
            edit.set(("config", "values", key), value)


def _change_chat_config(edit: Reduction) -> None:
    """Change a chat's configuration. Unlike a session, a chat that has none gets one."""
    if edit.state.get(("config",)) is None:
        edit.put(("config",), {})
    _change_config(edit)


def _move_chat(edit: Reduction) -> None:
    edit.put(("provider",), edit.action.get("provider"))
    schema = edit.action.get("schema")
    if edit.state.get(("config",)) is not None:
        edit.put(("config", "schema"), schema)
    elif schema is not None:
        edit.put(("config",), {"schema": schema, "values": {}})
    conversation.update_settings(edit.doc)


def _flag(field: str, bit: int) -> Reducer:
    return lambda edit: edit.change_status(bit, bit if required(edit.action, field, bool) else 0)


def _add_directory(edit: Reduction) -> None:
    if edit.text("directory") not in edit.items(_DIRECTORIES):
        edit.append(_DIRECTORIES, edit.text("directory"))


def _remove_directory(edit: Reduction) -> None:
    directory, listed = edit.text("directory"), edit.items(_DIRECTORIES)
    if directory in listed:
        edit.remove_at((*_DIRECTORIES, listed.index(directory)))


_CHAT_AND_SESSION: dict[str, Reducer] = {
    "activityChanged": lambda edit: edit.put(edit.header("activity"), edit.action.get("activity")),
    "changesetsChanged": lambda edit: edit.put(("changesets",), edit.action.get("changesets")),
    "isReadChanged": _flag("isRead", READ),
    "isArchivedChanged": _flag("isArchived", ARCHIVED),
    "workingDirectorySet": _add_directory,
    "workingDirectoryRemoved": _remove_directory,
}


# Sessions

_CHATS = ("chats",)
_INPUT_NEEDED = ("inputNeeded",)
_CUSTOMIZATIONS = ("customizations",)


def _fail_creation(edit: Reduction) -> None:
    error = required(edit.action, "error", dict)
    lifecycle = "failed" if edit.version >= protocol.NO_CLOCK else "creationFailed"
    edit.merge((), {"lifecycle": lifecycle, "creationError": error})
    message = lenient(error, "message", str) or "the session could not be created"
    edit.doc.update_run(last_error=message)
    edit.doc.mark_failed(message)


def _set_header(field: str, edit: Reduction) -> None:
    edit.put(edit.header(field), edit.action.get(field))
    if edit.version <= protocol.TURNS_IN_SESSIONS:
        edit.touch()
    conversation.update_settings(edit.doc)


def _add_chat(edit: Reduction) -> None:
    summary = required(edit.action, "summary", dict)
    edit.upsert(_CHATS, "resource", summary)
    conversation.update_busy_chats(edit.doc, summary["resource"], summary)


def _update_chat(edit: Reduction) -> None:
    changes = required(edit.action, "changes", dict)
    if found := edit.find(_CHATS, "resource", edit.text("chat")):
        fixed = ("resource", "provider") if edit.version >= protocol.NO_CLOCK else ("resource",)
        edit.merge(found, {key: changes[key] for key in changes if key not in fixed})
        conversation.update_busy_chats(edit.doc, edit.text("chat"), edit.state.get(found))


def _remove_chat(edit: Reduction) -> None:
    chat = edit.text("chat")
    if edit.remove(_CHATS, "resource", chat):
        conversation.update_busy_chats(edit.doc, chat, None)
        if edit.state.get(("defaultChat",)) == chat:
            edit.put(("defaultChat",), None)


def _reorder_chats(edit: Reduction) -> None:
    order = edit.texts("chats")
    chats = edit.state.share(_CHATS) if edit.items(_CHATS) else ()
    by_resource = {lenient(chat, "resource", str): chat for chat in chats}
    if chats and len(order) == len(chats) == len(set(order) & by_resource.keys()):
        edit.put(_CHATS, [by_resource[resource] for resource in order])


def _replace_directory(edit: Reduction) -> None:
    old, new = edit.text("directory"), edit.text("replacement")
    listed = list(edit.items(_DIRECTORIES))
    if old in listed and old != new:
        places = sorted(listed.index(each) for each in (old, new) if each in listed)
        edit.state.set((*_DIRECTORIES, places[0]), new)
        for later in places[1:]:
            edit.remove_at((*_DIRECTORIES, later))


def _set_client_tools(edit: Reduction) -> None:
    if edit.state.get(("activeClient",)) is not None:
        edit.put(("activeClient", "tools"), required(edit.action, "tools", list))


def _set_input_needed(edit: Reduction) -> None:
    edit.upsert(_INPUT_NEEDED, "id", required(edit.action, "request", dict))
    _update_session_activity(edit)


def _remove_input_needed(edit: Reduction) -> None:
    if edit.remove(_INPUT_NEEDED, "id", edit.text("id"), keep_empty=False):
        _update_session_activity(edit)


def _update_session_activity(edit: Reduction) -> None:
    if any(
        lenient(need, "kind", str) != "toolClientExecution" for need in edit.items(_INPUT_NEEDED)
    ):
        edit.change_status(ACTIVITY_BITS, INPUT_NEEDED)
    else:
        edit.change_status(INPUT_NEEDED - IN_PROGRESS)


def _customization(edit: Reduction) -> KeyPath | None:
    wanted = edit.text("id")
    nested = (
        edit.find((*_CUSTOMIZATIONS, at, "children"), "id", wanted)
        for at, entry in enumerate(edit.items(_CUSTOMIZATIONS))
        if lenient(entry, "type", str) != "mcpServer"
    )
    return edit.find(_CUSTOMIZATIONS, "id", wanted) or next(filter(None, nested), None)


def _skill_of_server(edit: Reduction) -> KeyPath | None:
    """The path of the MCP server's skill that the action names. Servers have skills from 0.9 on."""
    places: list[KeyPath] = []
    for at in range(len(edit.items(_CUSTOMIZATIONS)) if edit.version >= protocol.NO_CLOCK else 0):
        children = (*_CUSTOMIZATIONS, at, "children")
        places += [children[:-1], *((*children, each) for each in range(len(edit.items(children))))]
    servers = (place for place in places if edit.state.get((*place, "type")) == "mcpServer")
    skills = (edit.find((*place, "children"), "id", edit.text("id")) for place in servers)
    return next(filter(None, skills), None)


def _toggle_customization(edit: Reduction) -> None:
    enablement = optional(edit.action, "enablement", list)
    if enablement is None:
        enabled = required(edit.action, "enabled", bool)
    else:
        enabled = not enablement or lenient(enablement[0], "enabled", bool) is not False
    found = _customization(edit) or _skill_of_server(edit)
    if found is None:
        return
    if enablement is not None and edit.state.get((*found, "type")) in ("plugin", "mcpServer"):
        edit.put((*found, "enablement"), enablement or None)
    else:
        edit.put((*found, "enabled"), enabled)


def _remove_customization(edit: Reduction) -> None:
    if found := _customization(edit):
        edit.remove_at(found)


def _set_server(edit: Reduction, state: JsonObject, channel: str | None = None) -> None:
    found = _customization(edit)
    if found and edit.state.get((*found, "type")) == "mcpServer":
        edit.merge(found, {"state": state, "channel": channel})


def _start_in_background(edit: Reduction) -> None:
    found = _customization(edit)
    if found and edit.state.get((*found, "type")) == "mcpServer":
        state = edit.state.get((*found, "state"))
        if lenient(state, "kind", str) == "starting" and state.get("blocking"):
            edit.put((*found, "state", "blocking"), False)


_SESSION: dict[str, Reducer] = {
    **_CHAT_AND_SESSION,
    "ready": lambda edit: edit.put(("lifecycle",), "ready"),
    "creationFailed": _fail_creation,
    "titleChanged": partial(_set_header, "title"),
    "chatAdded": _add_chat,
    "chatUpdated": _update_chat,
    "chatRemoved": _remove_chat,
    "chatsReordered": _reorder_chats,
    "defaultChatChanged": setter("defaultChat"),
    "metaChanged": setter("_meta"),
    "configChanged": _change_config,
    "serverToolsChanged": lambda edit: edit.put(("serverTools",), edit.action.get("tools")),
    "activeClientSet": upserter("activeClients", "activeClient", "clientId"),
    "activeClientRemoved": remover("activeClients", "clientId", "clientId"),
    "workingDirectoryReplaced": _replace_directory,
    "inputNeededSet": _set_input_needed,
    "inputNeededRemoved": _remove_input_needed,
    "customizationsChanged": setter("customizations"),
    "customizationUpdated": upserter("customizations", "customization"),
    "customizationToggled": _toggle_customization,
    "customizationRemoved": _remove_customization,
    "mcpServerStateChanged": lambda edit: _set_server(
        edit, required(edit.action, "state", dict), edit.action.get("channel")
    ),
    "mcpServerStartRequested": lambda edit: _set_server(edit, {"kind": "starting"}),
    "mcpServerStopRequested": lambda edit: _set_server(edit, {"kind": "stopped"}),
    "mcpServerBackgroundRequested": _start_in_background,
}

# Until 0.4.
_OLDER_SESSION: dict[str, Reducer] = {
    "modelChanged": partial(_set_header, "model"),
    "agentChanged": partial(_set_header, "agent"),
    "activeClientChanged": setter("activeClient"),
    "activeClientToolsChanged": _set_client_tools,
}


# Terminals

_CONTENT = ("content",)


def _write_output(edit: Reduction) -> None:
    data, content = edit.text("data"), edit.items(_CONTENT)
    last, path = content[-1] if content else {}, (*_CONTENT, len(content) - 1)
    kind = lenient(last, "type", str)
    if kind == "command" and not lenient(last, "isComplete", bool):
        edit.append_text(last, (*path, "output"), data)
    elif kind == "unclassified":
        edit.append_text(last, (*path, "value"), data)
    else:
        edit.append(_CONTENT, {"type": "unclassified", "value": data})


def _detect_commands(edit: Reduction) -> None:
    edit.put(("supportsCommandDetection",), True)


def _start_command(edit: Reduction) -> None:
    command = {
        "type": "command",
        "commandId": edit.text("commandId"),
        "commandLine": edit.text("commandLine"),
        "timestamp": edit.action.get("timestamp"),
        "output": "",
        "isComplete": False,
    }
    edit.append(_CONTENT, without_nulls(command))
    _detect_commands(edit)


def _finish_command(edit: Reduction) -> None:
    outcome = {key: edit.action.get(key) for key in ("exitCode", "durationMs")}
    for at in edit.positions(_CONTENT, by("commandId"), edit.text("commandId")):
        edit.merge((*_CONTENT, at), {"isComplete": True, **outcome})


def _exit_terminal(edit: Reduction) -> None:
    code = {"exitCode": edit.action.get("exitCode")}
    if edit.version >= protocol.NO_CLOCK or type(edit.state.get(("lifecycle",))) is dict:
        edit.put(("lifecycle",), {"status": "exited", **without_nulls(code)})
    else:
        edit.merge((), code)


_TERMINAL: dict[str, Reducer] = {
    "data": _write_output,
    "input": no_change,
    "commandDetectionAvailable": _detect_commands,
    "commandExecuted": _start_command,
    "commandFinished": _finish_command,
    "resized": setter("cols", "rows"),
    "claimed": setter("claim"),
    "titleChanged": setter("title"),
    "cwdChanged": setter("cwd"),
    "exited": _exit_terminal,
    "cleared": lambda edit: edit.put(_CONTENT, []),
}


# Changesets and their annotations

_FILES = ("files",)


def _set_status(edit: Reduction, holder: KeyPath = ()) -> None:
    status = edit.text("status")
    error = edit.action.get("error") if status == "error" else None
    edit.merge(holder, {"status": status, "error": error})


def _set_operation_status(edit: Reduction) -> None:
    if found := edit.find(("operations",), "id", edit.text("operationId")):
        _set_status(edit, found)


def _review_files(edit: Reduction) -> None:
    reviewed = required(edit.action, "reviewed", bool)
    for file_id in edit.texts("files"):
        for at in edit.positions(_FILES, by("id"), file_id):
            edit.put((*_FILES, at, "reviewed"), reviewed)


def _set_content(edit: Reduction) -> None:
    action = edit.action
    edit.put(_FILES, required(action, "files", list))
    if edit.version < protocol.NO_CLOCK:
        edit.put(("error",), action.get("error"))
    edit.merge((), without_nulls({"operations": action.get("operations")}))


def _annotation(edit: Reduction) -> KeyPath | None:
    return edit.find(("annotations",), "id", edit.text("annotationId"))


def _update_annotation(edit: Reduction) -> None:
    if found := _annotation(edit):
        fields = ("turnId", "origin", "resource", "range", "resolved")
        edit.merge(found, without_nulls({field: edit.action.get(field) for field in fields}))


def _set_entry(edit: Reduction) -> None:
    if found := _annotation(edit):
        edit.upsert((*found, "entries"), "id", required(edit.action, "entry", dict))


def _remove_entry(edit: Reduction) -> None:
    if found := _annotation(edit):
        edit.remove((*found, "entries"), "id", edit.text("entryId"))


_CHANGESET: dict[str, Reducer] = {
    "fileSet": upserter("files", "file"),
    "fileRemoved": remover("files", "fileId"),
    "cleared": lambda edit: edit.put(_FILES, []),
    "filesReviewChanged": _review_files,
    "contentChanged": _set_content,
    "statusChanged": _set_status,
    "operationStatusChanged": _set_operation_status,
    "operationsChanged": setter("operations"),
}

_ANNOTATIONS: dict[str, Reducer] = {
    "set": upserter("annotations", "annotation"),
    "removed": remover("annotations", "annotationId"),
    "updated": _update_annotation,
    "entrySet": _set_entry,
    "entryRemoved": _remove_entry,
}


# Reducers by action type


def _under(prefix: str, reducers: dict[str, Reducer]) -> dict[str, Reducer]:
    return {f"{prefix}/{name}": reducer for name, reducer in reducers.items()}


_CHAT_SETTINGS = {
    **_CHAT_AND_SESSION,
    "configChanged": _change_chat_config,
    "moved": _move_chat,
    "draftChanged": setter("draft"),
    "movableChanged": setter("movable"),
    "canvasesChanged": setter("canvases"),
    "backgroundWorkSet": upserter("backgroundWork", "work"),
    "backgroundWorkRemoved": remover("backgroundWork"),
}
_ROOT = {
    "agentsChanged": setter("agents"),
    "activeSessionsChanged": setter("activeSessions"),
    "terminalsChanged": setter("terminals"),
    "configChanged": _change_config,
}
_CURRENT = {
    **_under("root", _ROOT),
    **_under("session", _SESSION),
    **_under("chat", turns.REDUCERS | _CHAT_SETTINGS),
    **_under("terminal", _TERMINAL),
    **_under("changeset", _CHANGESET),
    **_under("annotations", _ANNOTATIONS),
    "resourceWatch/changed": no_change,
}
_BEFORE_CHATS = _under("session", turns.REDUCERS)
_WITH_SUMMARY = _under("session", _OLDER_SESSION)

KNOWN_TYPES = frozenset(_CURRENT | _BEFORE_CHATS | _WITH_SUMMARY)


def _reducer_for(kind: str, edit: Reduction) -> Reducer | None:
    """An action's reducer; None if it is unknown, or belongs to another version of the state."""
    if kind in _CURRENT:
        return _CURRENT[kind]
    state = edit.state.value
    if kind in _BEFORE_CHATS and "chats" not in state:
        return _BEFORE_CHATS[kind]
    if "summary" in state or edit.version <= protocol.SESSION_SUMMARY:
        return _WITH_SUMMARY.get(kind)
    return None
