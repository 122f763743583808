"""The types of event, and the fields that each must have."""

from unspool.errors import BadRecord
from unspool.values.fields import lenient, optional, present, required
from unspool.values.types import Json, JsonObject

DIALECT = "ag-ui"

_MESSAGE: dict[str, type] = {"messageId": str}
_CALL: dict[str, type] = {"toolCallId": str}
_ACTIVITY: dict[str, type] = {**_MESSAGE, "activityType": str}
# `object` stands for any JSON value.
_REQUIRED: dict[str, dict[str, type]] = {
    "RUN_STARTED": {"threadId": str, "runId": str},
    "RUN_FINISHED": {"threadId": str, "runId": str},
    "RUN_ERROR": {"message": str},
    "STEP_STARTED": {"stepName": str},
    "STEP_FINISHED": {"stepName": str},
    "TEXT_MESSAGE_START": _MESSAGE,
    "TEXT_MESSAGE_CONTENT": {**_MESSAGE, "delta": str},
    "TEXT_MESSAGE_END": _MESSAGE,
    "TEXT_MESSAGE_CHUNK": {},
    "TOOL_CALL_START": {**_CALL, "toolCallName": str},
    "TOOL_CALL_ARGS": {**_CALL, "delta": str},
    "TOOL_CALL_END": _CALL,
    "TOOL_CALL_CHUNK": {},
    "TOOL_CALL_RESULT": {**_MESSAGE, **_CALL, "content": object},
    "STATE_SNAPSHOT": {"snapshot": object},
    # A patch of the wrong shape counts as a patch that failed.
    "STATE_DELTA": {"delta": object},
    "MESSAGES_SNAPSHOT": {"messages": list},
    "ACTIVITY_SNAPSHOT": {**_ACTIVITY, "content": object},
    "ACTIVITY_DELTA": {**_ACTIVITY, "patch": list},
    "REASONING_START": _MESSAGE,
    "REASONING_END": _MESSAGE,
    "REASONING_MESSAGE_START": _MESSAGE,
    "REASONING_MESSAGE_CONTENT": {**_MESSAGE, "delta": str},
    "REASONING_MESSAGE_END": _MESSAGE,
    "REASONING_MESSAGE_CHUNK": {},
    "REASONING_ENCRYPTED_VALUE": {"subtype": str, "entityId": str, "encryptedValue": str},
    "SUBAGENT_STARTED": {"subagentRunId": str, "name": str},
    "SUBAGENT_FINISHED": {"subagentRunId": str},
    "SUBAGENT_ERROR": {"subagentRunId": str, "message": str},
    "CUSTOM": {"name": str},
    "RAW": {"event": object},
    "THINKING_START": {},
    "THINKING_END": {},
    "THINKING_TEXT_MESSAGE_START": {},
    "THINKING_TEXT_MESSAGE_CONTENT": {"delta": str},
    "THINKING_TEXT_MESSAGE_END": {},
}
TYPES = frozenset(_REQUIRED)
# Before 1.0, reasoning went by these names, and its events had no ids.
_RENAMED = {
    "THINKING_START": "REASONING_START",
    "THINKING_END": "REASONING_END",
    "THINKING_TEXT_MESSAGE_START": "REASONING_MESSAGE_START",
    "THINKING_TEXT_MESSAGE_CONTENT": "REASONING_MESSAGE_CONTENT",
    "THINKING_TEXT_MESSAGE_END": "REASONING_MESSAGE_END",
}


def is_event(record: Json) -> bool:
    """Some names, such as CUSTOM, are not the protocol's alone, so a field must bear them out."""
    fields = _REQUIRED.get(lenient(record, "type", str) or "")
    return fields is not None and (not fields or any(key in record for key in fields))


def checked_type(event: JsonObject) -> str:
    """The event's type under its present name, once its required fields are known to be there."""
    name = required(event, "type", str)
    try:
        for key, kind in _REQUIRED.get(name, {}).items():
            if kind is object:
                present(event, key)
            elif type(event.get(key)) is not kind:
                required(event, key, kind)
        if "subagentRunId" in event and name in TYPES:
            optional(event, "subagentRunId", str)
    except BadRecord as error:
        raise BadRecord(f"{name}: {error}") from None
    return _RENAMED.get(name, name)
