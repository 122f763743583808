"""Edits to a packed checkpoint. What is not edited keeps its bytes, and so its Python type."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgpack

from unspool.adapter import (
    lenient,
)
from unspool.dialects.langchain import is_message
from unspool.errors import Refusal
from unspool.formats.langgraph import channels
from unspool.formats.langgraph.blobs import (
    DELTA_SNAPSHOT,
    NUMPY_ARRAY,
    PYDANTIC_MODEL,
    Decoder,
    members,
    pack_map,
)
from unspool.formats.langgraph.checkpoints import (
    CheckpointInfo,
)
from unspool.formats.langgraph.objects import (
    key_text,
)
from unspool.values.diff import Change, diff
from unspool.values.equality import equal
from unspool.values.pointer import format_pointer, lookup
from unspool.values.types import MISSING, Json, JsonObject, KeyPath

_MESSAGE_CLASSES = {
    "human": "HumanMessage",
    "ai": "AIMessage",
    "tool": "ToolMessage",
    "system": "SystemMessage",
    "function": "FunctionMessage",
    "chat": "ChatMessage",
}
_PACKING_FAULTS = (ValueError, OverflowError, RecursionError)


@dataclass
class _Extension:
    """An extension value, unpacked one level so that its argument can be edited."""

    code: int
    payload: list[Any]


class CheckpointEditor:
    """Changes the values in a packed checkpoint. `losses` says what could not be kept."""

    def __init__(self, data: bytes, info: CheckpointInfo, conversation: str | None) -> None:
        self.losses: list[str] = []
        self._fields = members(data)
        self._values = members(self._fields["channel_values"])
        self._versions: JsonObject = _unpack(self._fields.get("channel_versions", b"\x80"))
        self._info = info
        self._conversation = conversation

    def edit(self, before: JsonObject, after: JsonObject) -> None:
        for channel in {**before, **after}:
            old, new = before.get(channel, MISSING), after.get(channel, MISSING)
            if not equal(old, new):
                try:
                    self._edit_channel(channel, old, new)
                    if channel == self._conversation and channels.SENDS in self._values:
                        self._edit_sent_calls(old, new)
                except _PACKING_FAULTS as error:
                    where = format_pointer([channel])
                    raise Refusal(f"LangGraph cannot store the new {where}: {error}") from None
        if due := ", ".join(dict.fromkeys(self._info.sent_to)):
            self.losses.append(
                f"A Send has already given {due} its input, which no edit changes but that of a "
                "tool call. To change the rest, fork before the node that sent it."
            )

    def start_over(self) -> bool:
        """Make the graph run again from its entry, as new input would. Returns whether it can."""
        if channels.START not in self._versions or self._conversation == channels.ROOT:
            return False
        self._values[channels.START] = _pack({})
        self._versions[channels.START] = self._version(after_all=True)
        if "updated_channels" in self._fields:
            self._fields["updated_channels"] = _pack(None)
        return True

    def packed(self) -> bytes:
        fields = {
            "channel_values": pack_map(self._values),
            "channel_versions": _pack(self._versions),
        }
        return pack_map({**self._fields, **fields})

    def _edit_channel(self, channel: str, old: Json, new: Json) -> None:
        if not channels.is_state(channel):
            raise Refusal(f"'{channel}' is one of LangGraph's own channels, and is not state")
        is_delta = channel in self._info.deltas
        if new is MISSING:
            if is_delta:
                raise Refusal(f"the delta channel '{channel}' cannot be removed; empty it instead")
            del self._values[channel]
            return
        if channel not in self._versions:
            # LangGraph saves only the channels that have a version.
            self._versions[channel] = self._version(after_all=False)
            if not is_delta:
                self.losses.append(
                    f"No node has written '{channel}' yet; a graph without that channel ignores it."
                )
        if channel in self._values:
            box = [_unpack(self._values[channel])]
            for change in self._changes(channel, old, new):
                self._apply(box, change, new)
            value = box[0]
        else:
            value = self._new_value(new, channel)
            if is_delta and channel != self._conversation and old is not MISSING:
                self.losses.append(f"Objects in the delta channel '{channel}' become plain values.")
        self._values[channel] = _pack(_snapshot(value) if is_delta else value)

    def _edit_sent_calls(self, old_messages: Json, new_messages: Json) -> None:
        packed = self._values[channels.SENDS]
        sends = {channels.SENDS: Decoder().unpack(packed).value}
        if changes := _changes_to_sent_calls(sends, old_messages, new_messages):
            edited = channels.patched(sends, [change.as_op() for change in changes])
            box = [_unpack(packed)]
            for change in changes:
                self._apply(box, change, edited[channels.SENDS])
            self._values[channels.SENDS] = _pack(box[0])

    def _changes(self, channel: str, old: Json, new: Json) -> list[Change]:
        if channel != self._conversation or type(new) is not list or type(old) is not list:
            return list(diff(old, new, (channel,)))
        changes: list[Change] = []
        for change in channels.message_changes(channel, old, new):
            kinds = [lookup(side, ["type"]) for side in (change.before, change.after)]
            is_same_class = kinds[0] == kinds[1] and MISSING not in (change.before, change.after)
            changes += diff(change.before, change.after, change.path) if is_same_class else [change]
        return changes

    def _apply(self, box: list[Any], change: Change, new_value: Json) -> None:
        """Make one change to the unpacked value in `box[0]`."""
        container: Any = box
        key: Any = 0
        for depth, following in enumerate(change.path[1:], 1):
            inside = _editable(container, key)
            if inside is None:
                # It shows as a container but is none, as bytes do. It is replaced as a whole.
                path = change.path[:depth]
                container[key] = self._replacement(
                    container[key], lookup(new_value, path[1:]), path
                )
                return
            container, key = inside, _stored_key(inside, following)
        is_message_slot = len(change.path) <= 2 and change.path[0] == self._conversation
        if change.after is MISSING:
            del container[key]
        elif is_message_slot and type(change.after) in (dict, list):
            fresh = self._new_value(change.after, self._conversation)
            if change.before is MISSING and container is not box:
                container.insert(key, fresh)
            else:
                container[key] = fresh
        elif change.before is not MISSING:
            container[key] = self._replacement(container[key], change.after, change.path)
        elif type(container) is list:
            container.insert(key, _typed_like_last_item(change.after, container))
        else:
            container[key] = change.after

    def _replacement(self, old: Any, new: Json, path: KeyPath) -> Any:
        """What to store in place of `old`: `new`, as the same Python type if possible."""
        if type(old) is bytes and type(new) is dict and list(new) == ["$bytes"]:
            return base64.b64decode(str(new["$bytes"]), validate=True)
        if type(old) is not msgpack.ExtType or old.code == DELTA_SNAPSHOT or new is None:
            return new
        where = format_pointer(path)
        if old.code >= NUMPY_ARRAY:
            if type(new) is dict and "$opaque" in new:
                raise Refusal(f"{where} is opaque: it can be replaced, but not edited")
            return new
        payload = _unpack(old.data)
        name, was = payload[1], Decoder().unpack(_pack(old)).value
        if name.startswith("Secret"):
            raise Refusal(f"{where} is a secret, and a fork does not change secrets")
        argument = _argument_for(name, new) if type(was) is type(new) else MISSING
        typed = _Extension(old.code, [*payload[:2], argument, *payload[3:]])
        if argument is not MISSING and equal(Decoder().unpack(_pack(typed)).value, new):
            return typed
        self.losses.append(f"{where} was a {name}, and becomes a plain value.")
        return new

    def _new_value(self, value: Json, channel: str | None) -> Any:
        """A value to store. In the conversation, messages become LangChain objects."""
        if channel != self._conversation:
            return value
        return list(map(_message_object, value)) if type(value) is list else _message_object(value)

    def _version(self, *, after_all: bool) -> str | int:
        """A channel version in the form of the others: the first, or one after all of them."""
        known = list(self._versions.values()) if after_all else []
        number = 1 + max((int(str(each).partition(".")[0]) for each in known), default=0)
        are_numbers = any(type(each) is int for each in self._versions.values())
        return number if are_numbers else f"{number:032}.0"


def _editable(container: Any, key: Any) -> Any:
    """The editable list or dict at `container[key]`, or None if the value is no such thing."""
    value = container[key]
    if type(value) is msgpack.ExtType and value.code == DELTA_SNAPSHOT:
        value = container[key] = _unpack(value.data)
    if type(value) is msgpack.ExtType and value.code < NUMPY_ARRAY:
        value = container[key] = _Extension(value.code, list(_unpack(value.data)))
    if type(value) is _Extension:
        container, key, value = value.payload, 2, value.payload[2]
    if type(value) is tuple:
        value = container[key] = list(value)
    return value if type(value) in (list, dict) else None


def _stored_key(container: Any, shown: Any) -> Any:
    """The key that is shown as `shown`; a dict may have numbers, tuples or objects for keys."""
    if type(container) is list or shown in container:
        return shown
    others = (key for key in container if type(key) is not str)
    return next((key for key in others if key_text(Decoder().unpack(_pack(key))) == shown), shown)


def _argument_for(class_name: str, value: Json) -> Any:
    """What the class must be given to come out as `value`, or MISSING if nothing will do."""
    try:
        match class_name:
            case "UUID":
                return UUID(value).hex
            case "date":
                return date.fromisoformat(value).timetuple()[:3]
            case "timedelta":
                span = timedelta(seconds=value)
                return span.days, span.seconds, span.microseconds
            case "datetime":
                datetime.fromisoformat(value)
            case "Decimal":
                Decimal(value)
            case "time":
                return MISSING
            case _ if class_name.endswith("Path"):
                return [value]
    except (ValueError, ArithmeticError):
        return MISSING
    return value


def _typed_like_last_item(value: Json, items: list[Any]) -> Any:
    """An object added to a list of one class is of that class, if it has the same fields."""
    neighbour: Any = items[-1] if items and type(value) is dict else None
    if type(neighbour) is msgpack.ExtType and neighbour.code < NUMPY_ARRAY:
        neighbour = _Extension(neighbour.code, list(_unpack(neighbour.data)))
    if type(neighbour) is _Extension and type(fields := neighbour.payload[2]) is dict:
        typed = _Extension(neighbour.code, [*neighbour.payload[:2], value, *neighbour.payload[3:]])
        return typed if fields.keys() == value.keys() else value
    return value


def _message_object(item: Json) -> Any:
    if not is_message(item):
        return item
    kind = item["type"]
    module = f"langchain_core.messages.{kind.removesuffix('MessageChunk').lower()}"
    name = kind if kind.endswith("MessageChunk") else _MESSAGE_CLASSES.get(kind)
    known = name is not None and module.rpartition(".")[2] in _MESSAGE_CLASSES
    return (
        _Extension(PYDANTIC_MODEL, [module, name, item, "model_validate_json"]) if known else item
    )


def _snapshot(value: Any) -> msgpack.ExtType:
    if type(value) is msgpack.ExtType and value.code == DELTA_SNAPSHOT:
        return value
    return msgpack.ExtType(DELTA_SNAPSHOT, _pack(value))


def _unpack(data: bytes) -> Any:
    # Arrays come as tuples, because they may be keys.
    return msgpack.unpackb(data, use_list=False, strict_map_key=False)


def _pack(value: Any) -> bytes:
    data: bytes = msgpack.packb(value, default=_pack_extension)
    return data


def _pack_extension(value: Any) -> msgpack.ExtType:
    if type(value) is not _Extension:
        raise OverflowError("an integer must fit in 64 bits")
    return msgpack.ExtType(value.code, _pack(value.payload))


def _changes_to_sent_calls(sends: Json, old_messages: Json, new_messages: Json) -> list[Change]:
    """Edits to tool calls, repeated in the copies that a `Send` holds.

    Prebuilt agents send each call to a node, and a `Send` that is due has its own input, which
    edits to the state do not reach.
    """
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
