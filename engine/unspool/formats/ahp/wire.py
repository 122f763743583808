"""The parts of a logged JSON-RPC message, in today's shape and in the older ones."""

from typing import NamedTuple

from unspool.replay.index import Trust
from unspool.values.fields import lenient
from unspool.values.types import Json, JsonObject

LOG_KEY = "_ahpLog"
ROOT = "ahp-root://"
ROOTS = (ROOT, "agenthost:/root")
PARTS = ("activeTurn", "responseParts")
# Calls whose first positional parameter is a channel; in the others it is data, such as a file.
_CHANNEL_FIRST = ("subscribe", "unsubscribe", "dispatchAction", "dispose")

Version = tuple[int, int]


class Note(NamedTuple):
    """What the reader knows about a step that its record does not say."""

    is_snapshot: bool = False
    # The channel was subscribed to, and has no state.
    is_stateless: bool = False
    # Why an envelope, though not rejected, is not applied.
    unapplied: str | None = None
    # How an envelope or snapshot came to be at this step, if not by a line of its own.
    arrival: str | None = None
    tool: str | None = None
    # For a request and its response: the method, the seconds between them, and the other one.
    method: str | None = None
    latency: float | None = None
    counterpart: str | None = None
    version: Version | None = None
    session: str | None = None
    provider: str | None = None
    # For a fork's snapshot: how many of its turns are copies of its origin's.
    copied_turns: int = 0
    # Something was lost before this step.
    doubt: tuple[Trust, str] | None = None


NO_NOTE = Note()


def time_of(record: Json) -> str | None:
    return lenient(record.get(LOG_KEY), "ts", str)


def direction_of(record: JsonObject) -> str | None:
    return lenient(record.get(LOG_KEY), "dir", str)


def is_cut(record: JsonObject) -> bool:
    return lenient(record.get(LOG_KEY), "truncated", bool) is True


def is_response(record: JsonObject) -> bool:
    """In older logs a response may repeat the method, and one with no value has no `result`."""
    if "result" in record or "error" in record:
        return True
    if "id" in record:
        return "method" not in record
    return "params" not in record and direction_of(record) == "c2s" and expects_answer(record)


def expects_answer(record: JsonObject) -> bool:
    """In older logs the host's requests for files have no id."""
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
    """The channel that a call or envelope names. Before channels, other keys did."""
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
    """With flow control, a snapshot comes in a notification of its own and not in a result."""
    return snapshot_in(record.get("result") or record.get("params"))


def dropped_entries(record: JsonObject) -> int | None:
    return lenient(record.get(LOG_KEY), "droppedEntries", int)


def header_of(state: Json) -> Json:
    """What holds a channel's title and status: until 0.4, a session's `summary`."""
    return lenient(state, "summary", dict) or state


def objects_in(holder: Json, key: str) -> list[JsonObject]:
    return [each for each in lenient(holder, key, list) or [] if type(each) is dict]
