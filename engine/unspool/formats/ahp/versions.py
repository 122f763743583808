"""Which version of the protocol a log speaks: what it declares, or what its shape gives away."""

import re

from unspool.formats.ahp.wire import Version, header_of, objects_in
from unspool.values.fields import lenient
from unspool.values.types import Json, JsonObject

# The last version with each older behaviour, the default, and the first with the newer ones.
TURNS_IN_SESSIONS = (0, 3)
SESSION_SUMMARY = (0, 4)
QUESTIONS_IN_STATE = (0, 5)
SINGLE_DIRECTORY = (0, 6)
DEFAULT = (0, 8)
NO_CLOCK = (0, 9)
STEERING_IN_QUEUE = (1, 0)

_NUMBERS = re.compile(r"v?([0-9]{1,4})\.([0-9]{1,4})")
_ACTION_SIGNS = {
    **dict.fromkeys(
        ("session/turnStarted", "session/responsePart", "session/delta", "session/turnComplete"),
        TURNS_IN_SESSIONS,
    ),
    **dict.fromkeys(
        (
            "session/modelChanged",
            "session/agentChanged",
            "session/activeClientChanged",
            "session/activeClientToolsChanged",
        ),
        SESSION_SUMMARY,
    ),
    **dict.fromkeys(
        (
            "chat/turnResume",
            "chat/isReadChanged",
            "chat/isArchivedChanged",
            "chat/backgroundWorkSet",
            "chat/backgroundWorkRemoved",
            "chat/configChanged",
            "chat/moved",
            "chat/movableChanged",
            "chat/changesetsChanged",
            "chat/canvasesChanged",
            "session/chatsReordered",
            "session/mcpServerBackgroundRequested",
        ),
        NO_CLOCK,
    ),
}


def declared_in(result: Json) -> Version | None:
    numbers = _NUMBERS.match(lenient(result, "protocolVersion", str) or "")
    return (int(numbers[1]), int(numbers[2])) if numbers else None


def shown_by_action(kind: str, action: JsonObject) -> Version | None:
    if kind == "chat/turnStarted":
        return QUESTIONS_IN_STATE if action.get("startedAt") is None else None
    if (kind == "chat/error" and action.get("part")) or kind.startswith("automation"):
        return NO_CLOCK
    return _ACTION_SIGNS.get(kind)


def shown_by_state(state: Json) -> Version | None:
    if type(state) is not dict:
        return None
    if header_of(state) is not state:
        return TURNS_IN_SESSIONS if "turns" in state else SESSION_SUMMARY
    if state.get("inputRequests") is not None:
        return QUESTIONS_IN_STATE
    if state.get("workingDirectory") is not None:
        return SINGLE_DIRECTORY
    if any("kind" in each for each in objects_in(state, "queuedMessages")):
        return STEERING_IN_QUEUE
    lifecycle = state.get("lifecycle")
    failed = (turn for turn in objects_in(state, "turns") if turn.get("state") == "error")
    parts = (part for turn in failed for part in objects_in(turn, "responseParts"))
    is_newer = (
        lifecycle == "failed"
        or type(lifecycle) is dict
        or any(key in state for key in ("backgroundWork", "movable", "canvases"))
        or any(part.get("kind") == "error" for part in parts)
    )
    return NO_CLOCK if is_newer else None


class VersionInUse:
    """`declare` and `notice` return whether what was read so far must be read as `current`."""

    def __init__(self) -> None:
        self.declared: Version | None = None
        self._shown: Version | None = None

    @property
    def current(self) -> Version:
        return self.declared or self._shown or DEFAULT

    def declare(self, version: Version) -> bool:
        was_assumed = self.declared is None and self._shown is None
        self.declared = version
        return was_assumed and version != DEFAULT

    def notice(self, shown: Version | None) -> bool:
        if shown is None or self.declared is not None:
            return False
        # An older shape only says "this version at the latest", so another can narrow it down.
        if self._shown is None or shown < self._shown < DEFAULT or shown > self._shown > DEFAULT:
            self._shown = shown
            return True
        return False
