"""A `Send` that is due holds its own input, so edits to the state do not reach it by themselves."""

from collections.abc import Iterator

from unspool.values.diff import Change, diff
from unspool.values.equality import equal
from unspool.values.fields import lenient
from unspool.values.types import Json, JsonObject, KeyPath


def changes_to_sent_calls(sends: Json, old_messages: Json, new_messages: Json) -> list[Change]:
    """Edits to tool calls, repeated in their copies. Prebuilt agents send each call to a node."""
    old, new = _calls_by_id(old_messages), _calls_by_id(new_messages)
    return [
        change
        for path, call_id, copy in _objects_with_ids(sends)
        if call_id in old and call_id in new and equal(copy, old[call_id])
        for change in diff(copy, new[call_id], path)
    ]


def _calls_by_id(messages: Json) -> dict[str | None, Json]:
    listed = messages if type(messages) is list else []
    calls = (call for message in listed for call in lenient(message, "tool_calls", list) or ())
    return {lenient(call, "id", str): call for call in calls}


def _objects_with_ids(value: Json) -> Iterator[tuple[KeyPath, str, JsonObject]]:
    pending: list[tuple[KeyPath, Json]] = [((), value)]
    while pending:
        path, value = pending.pop()
        if type(value) is list:
            pending += [((*path, at), item) for at, item in enumerate(value)]
        elif type(value) is dict:
            if identity := lenient(value, "id", str):
                yield path, identity, value
            pending += [((*path, key), member) for key, member in value.items()]
