"""The protocol's reducers, by action type."""

from unspool.formats.ahp import versions
from unspool.formats.ahp.reducers import (
    pending_messages,
    questions,
    reviews,
    sessions,
    shared,
    terminals,
    tool_calls,
    turns,
)
from unspool.formats.ahp.reducers.reduction import (
    Reducer,
    Reduction,
    no_change,
    remover,
    setter,
    upserter,
)


def _under(prefix: str, reducers: dict[str, Reducer]) -> dict[str, Reducer]:
    return {f"{prefix}/{name}": reducer for name, reducer in reducers.items()}


_TURN_REDUCERS = (
    turns.REDUCERS | tool_calls.REDUCERS | questions.REDUCERS | pending_messages.REDUCERS
)
_CHAT_SETTINGS = {
    **shared.CHAT_AND_SESSION,
    "configChanged": shared.change_chat_config,
    "moved": shared.move_chat,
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
    "configChanged": shared.change_config,
}
_CURRENT = {
    **_under("root", _ROOT),
    **_under("session", sessions.REDUCERS),
    **_under("chat", _TURN_REDUCERS | _CHAT_SETTINGS),
    **_under("terminal", terminals.REDUCERS),
    **_under("changeset", reviews.CHANGESET),
    **_under("annotations", reviews.ANNOTATIONS),
    "resourceWatch/changed": no_change,
}
_BEFORE_CHATS = _under("session", _TURN_REDUCERS)
_WITH_SUMMARY = _under("session", sessions.OLDER_REDUCERS)

KNOWN_TYPES = frozenset(_CURRENT | _BEFORE_CHATS | _WITH_SUMMARY)


def reducer_for(kind: str, edit: Reduction) -> Reducer | None:
    """None for an action that is unknown, or that this version of the state has no place for."""
    if kind in _CURRENT:
        return _CURRENT[kind]
    state = edit.state.value
    if kind in _BEFORE_CHATS and "chats" not in state:
        return _BEFORE_CHATS[kind]
    if "summary" in state or edit.version <= versions.SESSION_SUMMARY:
        return _WITH_SUMMARY.get(kind)
    return None
