"""Actions on a session: its life, its chats, its clients and its customizations."""

from functools import partial

from unspool.formats.ahp import progress, versions
from unspool.formats.ahp.reducers import shared
from unspool.formats.ahp.reducers.reduction import (
    ACTIVITY_BITS,
    IN_PROGRESS,
    INPUT_NEEDED,
    Reducer,
    Reduction,
    remover,
    setter,
    upserter,
)
from unspool.values.fields import lenient, optional, required
from unspool.values.types import JsonObject, KeyPath

_CHATS = ("chats",)
_NEEDS = ("inputNeeded",)
_CUSTOMIZATIONS = ("customizations",)


def _fail_creation(edit: Reduction) -> None:
    error = required(edit.action, "error", dict)
    lifecycle = "failed" if edit.version >= versions.NO_CLOCK else "creationFailed"
    edit.merge((), {"lifecycle": lifecycle, "creationError": error})
    message = lenient(error, "message", str) or "the session could not be created"
    edit.doc.update_run(last_error=message)
    edit.doc.mark_failed(message)


def _set_header(field: str, edit: Reduction) -> None:
    edit.put(edit.header(field), edit.action.get(field))
    if edit.version <= versions.TURNS_IN_SESSIONS:
        edit.touch()
    progress.note_settings(edit.doc)


def _add_chat(edit: Reduction) -> None:
    summary = required(edit.action, "summary", dict)
    edit.upsert(_CHATS, "resource", summary)
    progress.note_chat(edit.doc, summary["resource"], summary)


def _update_chat(edit: Reduction) -> None:
    changes = required(edit.action, "changes", dict)
    if found := edit.find(_CHATS, "resource", edit.text("chat")):
        fixed = ("resource", "provider") if edit.version >= versions.NO_CLOCK else ("resource",)
        edit.merge(found, {key: changes[key] for key in changes if key not in fixed})
        progress.note_chat(edit.doc, edit.text("chat"), edit.state.get(found))


def _remove_chat(edit: Reduction) -> None:
    chat = edit.text("chat")
    if edit.remove(_CHATS, "resource", chat):
        progress.note_chat(edit.doc, chat, None)
        if edit.state.get(("defaultChat",)) == chat:
            edit.put(("defaultChat",), None)


def _reorder_chats(edit: Reduction) -> None:
    order = required(edit.action, "chats", list)
    chats = edit.state.share(_CHATS) if edit.items(_CHATS) else ()
    by_resource = {lenient(chat, "resource", str): chat for chat in chats}
    if chats and len(order) == len(chats) == len(set(order) & by_resource.keys()):
        edit.put(_CHATS, [by_resource[resource] for resource in order])


def _replace_directory(edit: Reduction) -> None:
    old, new = edit.text("directory"), edit.text("replacement")
    listed = list(edit.items(shared.DIRECTORIES))
    if old in listed and old != new:
        places = sorted(listed.index(each) for each in (old, new) if each in listed)
        edit.state.set((*shared.DIRECTORIES, places[0]), new)
        for later in places[1:]:
            edit.remove_at((*shared.DIRECTORIES, later))


def _set_client_tools(edit: Reduction) -> None:
    if edit.state.get(("activeClient",)) is not None:
        edit.put(("activeClient", "tools"), required(edit.action, "tools", list))


def _set_need(edit: Reduction) -> None:
    edit.upsert(_NEEDS, "id", required(edit.action, "request", dict))
    _show_needs(edit)


def _remove_need(edit: Reduction) -> None:
    if edit.remove(_NEEDS, "id", edit.text("id"), keep_empty=False):
        _show_needs(edit)


def _show_needs(edit: Reduction) -> None:
    if any(lenient(need, "kind", str) != "toolClientExecution" for need in edit.items(_NEEDS)):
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
    """From 0.9 on a server has skills, which can be toggled but not removed."""
    places: list[KeyPath] = []
    for at in range(len(edit.items(_CUSTOMIZATIONS)) if edit.version >= versions.NO_CLOCK else 0):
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


REDUCERS: dict[str, Reducer] = {
    **shared.CHAT_AND_SESSION,
    "ready": lambda edit: edit.put(("lifecycle",), "ready"),
    "creationFailed": _fail_creation,
    "titleChanged": partial(_set_header, "title"),
    "chatAdded": _add_chat,
    "chatUpdated": _update_chat,
    "chatRemoved": _remove_chat,
    "chatsReordered": _reorder_chats,
    "defaultChatChanged": setter("defaultChat"),
    "metaChanged": setter("_meta"),
    "configChanged": shared.change_config,
    "serverToolsChanged": lambda edit: edit.put(("serverTools",), edit.action.get("tools")),
    "activeClientSet": upserter("activeClients", "activeClient", "clientId"),
    "activeClientRemoved": remover("activeClients", "clientId", "clientId"),
    "workingDirectoryReplaced": _replace_directory,
    "inputNeededSet": _set_need,
    "inputNeededRemoved": _remove_need,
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
OLDER_REDUCERS: dict[str, Reducer] = {
    "modelChanged": partial(_set_header, "model"),
    "agentChanged": partial(_set_header, "agent"),
    "activeClientChanged": setter("activeClient"),
    "activeClientToolsChanged": _set_client_tools,
}
