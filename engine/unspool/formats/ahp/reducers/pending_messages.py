"""Messages that wait for their turn: one that steers, and a queue."""

from unspool.formats.ahp import versions
from unspool.formats.ahp.reducers.reduction import Reducer, Reduction
from unspool.values.fields import lenient, required
from unspool.values.types import JsonObject

_STEERING = ("steeringMessage",)
_QUEUE = ("queuedMessages",)


def message_member(action: JsonObject) -> JsonObject:
    """The action's message under its own key, which in the earliest logs is `userMessage`."""
    key = "userMessage" if "userMessage" in action and "message" not in action else "message"
    required(required(action, key, dict), "text", str)
    return {key: action[key]}


def take(edit: Reduction, message_id: str) -> None:
    """A turn starts from this message. Unlike a removal, it drops a queue that was empty before."""
    _remove_steering(edit, message_id)
    _remove_queued(edit, message_id)
    if not edit.items(_QUEUE):
        edit.put(_QUEUE, None)


def _remove_steering(edit: Reduction, message_id: str) -> None:
    if edit.state.get((*_STEERING, "id")) == message_id:
        edit.put(_STEERING, None)


def _remove_queued(edit: Reduction, message_id: str) -> None:
    edit.remove(_QUEUE, "id", message_id, keep_empty=False)


def _set(edit: Reduction) -> None:
    entry = {"id": edit.text("id"), **message_member(edit.action)}
    if edit.version >= versions.STEERING_IN_QUEUE:
        entry = {"id": entry["id"], "kind": edit.text("kind"), **entry}
        edit.upsert(_QUEUE, "id", entry)
        if entry["kind"] == "steering":
            edit.put(_STEERING, entry)
        else:
            _remove_steering(edit, entry["id"])
    elif edit.text("kind") == "steering":
        edit.put(_STEERING, entry)
    else:
        edit.upsert(_QUEUE, "id", entry)


def _remove(edit: Reduction) -> None:
    kind, message_id = edit.text("kind"), edit.text("id")
    if kind == "steering":
        _remove_steering(edit, message_id)
    queued = edit.find(_QUEUE, "id", message_id)
    if queued and (edit.state.get((*queued, "kind")) or "queued") == kind:
        _remove_queued(edit, message_id)


def _reorder(edit: Reduction) -> None:
    order = dict.fromkeys(required(edit.action, "order", list))
    ranks = {message_id: rank for rank, message_id in enumerate(order)}
    if edit.items(_QUEUE):
        queue = edit.state.share(_QUEUE)
        ranked = sorted(queue, key=lambda each: ranks.get(lenient(each, "id", str), len(ranks)))
        edit.put(_QUEUE, ranked)


REDUCERS: dict[str, Reducer] = {
    "pendingMessageSet": _set,
    "pendingMessageRemoved": _remove,
    "queuedMessagesReordered": _reorder,
}
