"""One row of `checkpoints`, taken apart."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from unspool.errors import BadRecord
from unspool.formats.langgraph import channels
from unspool.formats.langgraph.blobs import Decoder, is_delta_snapshot, members, why_opaque
from unspool.formats.langgraph.database import Blob
from unspool.formats.langgraph.typed import Decoded, TypeTree
from unspool.values.codec import loads
from unspool.values.equality import leaves
from unspool.values.fields import as_object, lenient
from unspool.values.times import as_time
from unspool.values.types import Json, JsonObject

# The metadata key under which a fork says where it came from and what was edited.
STAMP = "unspool"
# Inputs and writes up to this size are kept for display; larger ones show in the state.
SHOWN_BYTES = 4096
_DELTA_COUNTERS = "counters_since_delta_snapshot"
_FIELDS_READ = ("ts", "channel_versions", "versions_seen", "pending_sends", "v")
# The first version of a checkpoint in which a node does not write a channel of its own name.
_NO_NODE_CHANNELS = 3
_NOT_NODES = ("__input__", "__interrupt__", "__snapshot_bumps__")


@dataclass(slots=True)
class Outline:
    """What a checkpoint says besides its values. It stays in memory, so it is small."""

    step: int | None = None
    source: str | None = None
    parents: JsonObject = field(default_factory=dict)
    stamp: JsonObject = field(default_factory=dict)
    time: str | None = None
    # Why its values cannot be seen.
    hidden: str | None = None
    triggered: tuple[str, ...] = ()
    sent_to: tuple[str, ...] = ()
    joins: tuple[str, ...] = ()
    # The routing channels that hold a value.
    routing: tuple[str, ...] = ()
    # Until 0.3: the nodes that have just run. Which nodes follow them is known only to the graph.
    just_ran: tuple[str, ...] = ()
    # The nodes that have a conditional edge, of those that have taken one.
    branching: tuple[str, ...] = ()
    # The nodes that another node has been seen to follow.
    leading_on: tuple[str, ...] = ()
    # Why the run is taken to end here although the file cannot say.
    guessed_end: str | None = None
    # By node: differs from the parent's if the node ran in between.
    seen: dict[str, int] = field(default_factory=dict)
    # The version of each delta channel; None if it was never written.
    deltas: JsonObject = field(default_factory=dict)

    @property
    def next_nodes(self) -> list[str]:
        return [*self.triggered, *self.sent_to]

    @property
    def is_final(self) -> bool:
        may_go_on = self.hidden or self.next_nodes or (self.just_ran and not self.guessed_end)
        return not may_go_on and (self.step is None or self.step >= 0)


@dataclass(slots=True)
class Values:
    """State channels. `types` covers only what was decoded for this checkpoint."""

    state: JsonObject = field(default_factory=dict)
    packed: dict[str, bytes] = field(default_factory=dict)
    types: TypeTree = field(default_factory=dict)
    # By delta channel: see `Rebuilt.ids`.
    message_ids: dict[str, set[str | None]] = field(default_factory=dict)


@dataclass(slots=True)
class Saved:
    outline: Outline
    values: Values = field(default_factory=Values)
    # For the checkpoint's own step: input, sends and the caller's metadata.
    shown: JsonObject = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def read_metadata(checkpoint_id: str, data: bytes) -> Saved:
    saved = Saved(Outline())
    try:
        metadata = as_object(loads(data), "it") if data else {}
    except BadRecord as error:
        saved.problems.append(f"its metadata is damaged: {error}")
        return saved
    outline, stamp = saved.outline, lenient(metadata, STAMP, dict)
    outline.step, outline.source = lenient(metadata, "step", int), lenient(metadata, "source", str)
    parents = lenient(metadata, "parents", dict) or {}
    outline.parents = {key: value for key, value in parents.items() if type(value) is str}
    outline.deltas = dict.fromkeys(lenient(metadata, _DELTA_COUNTERS, dict) or {})
    # Some versions pass a checkpoint's metadata on to the next.
    if stamp and stamp.get("checkpoint") == checkpoint_id:
        outline.stamp = stamp
    known = ("step", "source", "parents", "writes", _DELTA_COUNTERS, STAMP)
    saved.shown["metadata"] = {key: metadata[key] for key in metadata if key not in known} or None
    return saved


def read_body(
    saved: Saved, blob: Blob, decoder: Decoder, earlier: Values, known_deltas: Mapping[str, Json]
) -> None:
    """Fill `saved` in. Values whose bytes are as in `earlier` are shared, not decoded."""
    outline, values = saved.outline, saved.values
    outline.deltas = dict.fromkeys([*known_deltas, *outline.deltas])
    outline.hidden = why_opaque(blob.encoding)
    if outline.hidden:
        return
    fields, packed, decoded = _parts(blob, decoder)
    for name, data in packed.items():
        if is_delta_snapshot(data):
            outline.deltas[name] = None
        if not channels.is_state(name):
            if name != channels.START or len(data) <= SHOWN_BYTES:
                decoded[name] = decoder.unpack(data)
            continue
        old = earlier.packed.get(name)
        values.packed[name] = old if old is not None and old == data else data
        if old is None:
            decoded[name] = decoder.unpack(data)
        else:
            decoded[name] = decoder.unpack_after(data, old, earlier.state[name])
    versions = lenient(fields, "channel_versions", dict) or {}
    seen = lenient(fields, "versions_seen", dict) or {}
    if (lenient(fields, "v", int) or 1) < _NO_NODE_CHANNELS:
        nodes = (name for name in decoded if name in seen and name != channels.START)
        outline.just_ran = tuple(name for name in nodes if decoded[name].value == name)
        edges = (name.split(":") for name in versions if name.startswith(channels.BRANCH))
        read = (name for each in seen.values() if type(each) is dict for name in each)
        outline.leading_on = tuple(name for name in read if name in seen)
        outline.branching = tuple(edge[1] for edge in edges if len(edge) == 4)
    for name in filter(channels.is_state, decoded):
        if name in outline.just_ran:
            values.packed.pop(name, None)
        else:
            values.state[name], values.types[name] = decoded[name].value, decoded[name].types
    outline.time = as_time(fields.get("ts"))
    outline.deltas = {name: versions.get(name) for name in outline.deltas}
    outline.joins = tuple(name for name in versions if name.startswith(channels.JOIN))
    outline.seen = {
        node: hash(repr(sorted(read.items())))
        for node, read in seen.items()
        if node not in _NOT_NODES and type(read) is dict and read
    }
    _read_routing(saved, {**dict.fromkeys(packed), **decoded}, fields.get("pending_sends"))


def _parts(blob: Blob, decoder: Decoder) -> tuple[JsonObject, dict[str, bytes], dict[str, Decoded]]:
    """A checkpoint's other fields, its channels that are still packed, and those that are not."""
    if blob.encoding == "msgpack":
        fields = members(blob.data)
        if "channel_values" not in fields:
            raise BadRecord("'channel_values' is missing")
        packed = members(fields.pop("channel_values"))
        read = (key for key in _FIELDS_READ if key in fields)
        return {key: decoder.unpack(fields[key]).value for key in read}, packed, {}
    whole = decoder.decode(blob)
    if lenient(whole.value, "channel_values", dict) is None:
        raise BadRecord("'channel_values' is missing")
    held = whole.part("channel_values")
    return whole.value, {}, {name: held.part(name) for name in held.value}


def _read_routing(saved: Saved, held: Mapping[str, Decoded | None], old_sends: Json) -> None:
    triggered, sends = [], old_sends
    for name, decoded in held.items():
        value = decoded.value if decoded else None
        if name == channels.START:
            triggered.append(name)
            saved.shown["input"] = value
        elif name == channels.SENDS:
            sends = value
        elif _is_deferred(value):
            continue
        elif name.startswith(channels.TRIGGER):
            triggered.append(name.removeprefix(channels.TRIGGER))
        elif name.startswith((channels.BRANCH, channels.ENTRY)) and not name.endswith("::then"):
            triggered.append(name.rpartition(":")[2])
        elif name.startswith(channels.JOIN):
            awaited, _, node = name.removeprefix(channels.JOIN).rpartition(":")
            if set(awaited.split("+")) <= set(leaves(value)):
                triggered.append(node)
    saved.shown["sends"] = sends = [_send(each) for each in sends] if type(sends) is list else []
    leading = (name for name in held if not channels.is_state(name) and name != channels.SENDS)
    saved.outline.routing = (*leading, *saved.outline.just_ran)
    saved.outline.triggered = tuple(dict.fromkeys(triggered))
    saved.outline.sent_to = tuple(send["node"] for send in sends)


def _is_deferred(trigger: Json) -> bool:
    """A deferred node's trigger is paired with whether all other nodes have finished."""
    return type(trigger) is list and len(trigger) == 2 and trigger[1] is False


def _send(send: Json) -> JsonObject:
    match send:
        case [str(node), argument, *_] | {"node": str(node), "arg": argument}:
            return {"node": node, "input": argument}
        case {"node": str(node), "args": argument}:
            return {"node": node, "input": argument}
    return {"node": "?", "input": send}
