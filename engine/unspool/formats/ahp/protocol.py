"""The parts of a logged JSON-RPC message in each version of the protocol, and which is in use."""

import re
from typing import Literal, NamedTuple

from unspool.values.fields import lenient
from unspool.values.types import Json, JsonObject

LOG_KEY = "_ahpLog"
ROOT = "ahp-root://"
ROOTS = (ROOT, "agenthost:/root")
# The path of the active turn's parts in a chat's state.
PARTS = ("activeTurn", "responseParts")
# Calls whose first positional parameter is a channel; in the others it is data, such as a file.
_CHANNEL_FIRST = ("subscribe", "unsubscribe", "dispatchAction", "dispose")
# The bits of a `status`. The lowest five are the activity, and the others are flags.
IDLE, FAILED, IN_PROGRESS, INPUT_NEEDED = 1, 2, 8, 24
ACTIVITY_BITS, READ, ARCHIVED = 31, 32, 64

Version = tuple[int, int]
# The trust that is left after something was lost, and the reason.
Doubt = tuple[Literal["partial", "uncertain"], str]


class StepHint(NamedTuple):
    """What the reader knows about a step that its record does not say."""

    # The record holds a snapshot of this channel.
    is_snapshot: bool = False
    # The channel was subscribed to, and has no state.
    is_stateless: bool = False
    # Why an envelope, though not rejected, is not applied.
    unapplied: str | None = None
    # How an envelope or snapshot came to be at this step, if not by a line of its own.
    arrival: str | None = None
    # The tool of the call that an action is about.
    tool: str | None = None
    # The host has marked that call as a shell command.
    is_terminal: bool = False
    # For a request and its response: the method, the seconds between, and a preview of the other.
    method: str | None = None
    latency: float | None = None
    counterpart: str | None = None
    # For a snapshot: the declared protocol version, the channel's session and its provider.
    version: Version | None = None
    session: str | None = None
    provider: str | None = None
    # For a fork's snapshot: how many of its turns are copies of its origin's.
    copied_turns: int = 0
    # Set if a record may have been lost before this step.
    doubt: Doubt | None = None


NO_HINT = StepHint()


def time_of(record: Json) -> str | None:
    return lenient(record.get(LOG_KEY), "ts", str)


def direction_of(record: JsonObject) -> str | None:
    return lenient(record.get(LOG_KEY), "dir", str)


def is_truncated(record: JsonObject) -> bool:
    """Whether the logger cut long text out of this record."""
    return lenient(record.get(LOG_KEY), "truncated", bool) is True


def is_response(record: JsonObject) -> bool:
    """Whether this answers a request.

    In older logs a response may repeat the method, and one with no value has no `result`.
    """
    if "result" in record or "error" in record:
        return True
    if "id" in record:
        return "method" not in record
    return "params" not in record and direction_of(record) == "c2s" and expects_answer(record)


def expects_answer(record: JsonObject) -> bool:
    """Whether a call is a request. In older logs the host's requests for files have no id."""
    return "id" in record or (lenient(record, "method", str) or "").startswith("resource")


def uri_text(value: Json) -> str | None:
    """A URI given as text, or as the object that VS Code makes of one."""
    if type(value) is str:
        return value or None
    scheme = lenient(value, "scheme", str)
    if scheme is None:
        return None
    authority, path = lenient(value, "authority", str) or "", lenient(value, "path", str) or ""
    slashes = "//" if authority or scheme == "file" or not path else ""
    return f"{scheme}:{slashes}{authority}{path}"


def named_params(record: JsonObject) -> JsonObject:
    """The parameters of a call by name, also where the log has them by position."""
    params, method = record.get("params"), lenient(record, "method", str) or ""
    if type(params) is dict:
        wrapped = lenient(params, "notification", dict) if method == "notification" else None
        return wrapped or params
    if type(params) is not list or not params:
        return {}
    uri = uri_text(params[0])
    objects = (each for each in params[uri is not None :] if type(each) is dict)
    if method == "dispatchAction":
        return {"channel": uri, "action": next(objects, None)}
    if uri is not None:
        return {"channel" if method.startswith(_CHANNEL_FIRST) else "uri": uri}
    return next(objects, {})


def method_of(record: JsonObject) -> str | None:
    method = lenient(record, "method", str)
    if method == "notification":
        return lenient(named_params(record), "type", str) or method
    return method


def channel_of(method: str, params: JsonObject) -> str | None:
    """The channel that a call or envelope names. Older logs use other keys than `channel`."""
    if (channel := uri_text(params.get("channel"))) is not None:
        return channel
    if method in ("subscribe", "unsubscribe"):
        return uri_text(params.get("resource"))
    holder = lenient(params, "action", dict) or params
    if method.startswith(("action", "dispatchAction", "create", "dispose", "fetchTurns")):
        return uri_text(holder.get("session")) or uri_text(holder.get("terminal"))
    return None


def snapshot_in(result: Json) -> Json:
    """The one snapshot of a result, or None. Older logs have it bare."""
    if type(result) is not dict:
        return None
    return result if "state" in result and "fromSeq" in result else result.get("snapshot")


def snapshot_of(record: JsonObject) -> Json:
    """The snapshot in a response or, under flow control, in a notification of its own."""
    return snapshot_in(record.get("result") or record.get("params"))


def dropped_entries(record: JsonObject) -> int | None:
    return lenient(record.get(LOG_KEY), "droppedEntries", int)


def header_of(state: Json) -> Json:
    """What holds a channel's title and status: until 0.4, a session's `summary`."""
    return lenient(state, "summary", dict) or state


def objects_in(holder: Json, key: str) -> list[JsonObject]:
    return [each for each in lenient(holder, key, list) or [] if type(each) is dict]


# Versions

# The last version that has each of these older behaviours.
TURNS_IN_SESSIONS = (0, 3)
SESSION_SUMMARY = (0, 4)
QUESTIONS_IN_STATE = (0, 5)
SINGLE_DIRECTORY = (0, 6)
# For a log that does not show its version.
DEFAULT_VERSION = (0, 8)
# The first version that has each of these newer ones.
NO_CLOCK = (0, 9)
STEERING_IN_QUEUE = (1, 0)

_NUMBERS = re.compile(r"v?([0-9]{1,4})\.([0-9]{1,4})")
_VERSION_BY_ACTION = {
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


def declared_version(result: Json) -> Version | None:
    numbers = _NUMBERS.match(lenient(result, "protocolVersion", str) or "")
    return (int(numbers[1]), int(numbers[2])) if numbers else None


def version_of_action(kind: str, action: JsonObject) -> Version | None:
    """The version that an action's type or shape implies, if any."""
    if kind == "chat/turnStarted":
        return QUESTIONS_IN_STATE if action.get("startedAt") is None else None
    if (kind == "chat/error" and action.get("part")) or kind.startswith("automation"):
        return NO_CLOCK
    return _VERSION_BY_ACTION.get(kind)


def version_of_state(state: Json) -> Version | None:
    """The version that a snapshot's shape implies, if any."""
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


class VersionTracker:
    """The version of a log: the one that it declares, or else the one that its shapes imply.

    `declare` and `infer` return whether the steps so far must be folded again as `current`.
    """

    def __init__(self) -> None:
        self.declared: Version | None = None
        self._inferred: Version | None = None

    @property
    def current(self) -> Version:
        return self.declared or self._inferred or DEFAULT_VERSION

    def declare(self, version: Version) -> bool:
        was_assumed = self.declared is None and self._inferred is None
        self.declared = version
        return was_assumed and version != DEFAULT_VERSION

    def infer(self, implied: Version | None) -> bool:
        if implied is None or self.declared is not None:
            return False
        # An older shape only says "this version at the latest", so another can narrow it down.
        if (
            self._inferred is None
            or implied < self._inferred < DEFAULT_VERSION
            or implied > self._inferred > DEFAULT_VERSION
        ):
            self._inferred = implied
            return True
        return False
