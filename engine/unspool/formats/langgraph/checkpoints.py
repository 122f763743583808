"""What one checkpoint holds, and the tree that the checkpoints of a namespace form."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from unspool.adapter import BadRecord, lenient
from unspool.formats.langgraph import channels
from unspool.formats.langgraph.blobs import Decoder, as_blob, is_delta_snapshot, members, why_opaque
from unspool.formats.langgraph.database import Blob, CheckpointRow, WriteRow
from unspool.formats.langgraph.objects import Decoded, TypeTree
from unspool.values.codec import loads
from unspool.values.equality import leaves
from unspool.values.fields import as_object
from unspool.values.times import as_time
from unspool.values.types import Json, JsonObject

# The metadata key under which a fork records where it came from and what was edited.
FORK_KEY = "unspool"
# Inputs and writes up to this size are kept for display; larger ones show in the state.
SHOWN_BYTES = 4096
_DELTA_COUNTERS = "counters_since_delta_snapshot"
_FIELDS_READ = ("ts", "channel_versions", "versions_seen", "pending_sends", "v")
# The first version of a checkpoint in which a node does not write a channel of its own name.
_NO_NODE_CHANNELS = 3
_NOT_NODES = ("__input__", "__interrupt__", "__snapshot_bumps__")


@dataclass(slots=True)
class CheckpointInfo:
    """What a checkpoint holds besides its values. It stays in memory, so it is small."""

    step: int | None = None
    source: str | None = None
    # For a subgraph: the checkpoint that each namespace around it was at.
    parents: JsonObject = field(default_factory=dict)
    fork_metadata: JsonObject = field(default_factory=dict)
    time: str | None = None
    # Why its values cannot be shown, if they cannot.
    opaque_reason: str | None = None
    # The same for single channels, which PostgreSQL stores apart.
    opaque_channels: dict[str, str] = field(default_factory=dict)
    # The nodes that are due by an edge, and those that are due by a `Send`.
    triggered: tuple[str, ...] = ()
    sent_to: tuple[str, ...] = ()
    # The channels that make a node wait for several others.
    joins: tuple[str, ...] = ()
    # The routing channels that hold a value.
    routing: tuple[str, ...] = ()
    # Until 0.3: the nodes that have just run. Which nodes follow them is known only to the graph.
    just_ran: tuple[str, ...] = ()
    # The nodes that have a conditional edge, of those that have taken one.
    branching: tuple[str, ...] = ()
    # The nodes that another node has been seen to follow.
    with_successors: tuple[str, ...] = ()
    # Why the run is taken to end here although the file cannot say.
    guessed_end: str | None = None
    # A hash of the channel versions that each node has seen. It changes when the node runs.
    seen: dict[str, int] = field(default_factory=dict)
    # The version of each delta channel; None if it was never written.
    deltas: JsonObject = field(default_factory=dict)

    @property
    def next_nodes(self) -> list[str]:
        return [*self.triggered, *self.sent_to]

    @property
    def why_next_unknown(self) -> str | None:
        """What keeps it from saying which nodes are due, if anything does."""
        routing = (why for name, why in self.opaque_channels.items() if not channels.is_state(name))
        return self.opaque_reason or (None if self.next_nodes else next(routing, None))

    @property
    def is_final(self) -> bool:
        may_go_on = (
            self.why_next_unknown or self.next_nodes or (self.just_ran and not self.guessed_end)
        )
        return not may_go_on and (self.step is None or self.step >= 0)


@dataclass(slots=True)
class Values:
    """A checkpoint's state, decoded and still packed. `types` covers only what was new in it."""

    state: JsonObject = field(default_factory=dict)
    packed: dict[str, bytes] = field(default_factory=dict)
    types: TypeTree = field(default_factory=dict)
    # By delta channel: see `Rebuilt.ids`.
    message_ids: dict[str, set[str | None]] = field(default_factory=dict)


@dataclass(slots=True)
class ParsedCheckpoint:
    """All that is read from one row of `checkpoints`."""

    info: CheckpointInfo
    values: Values = field(default_factory=Values)
    # For the checkpoint's own step: input, sends and the caller's metadata.
    shown: JsonObject = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def read_metadata(checkpoint_id: str, data: bytes) -> ParsedCheckpoint:
    """Start reading a checkpoint. Damaged metadata becomes one of its `problems`."""
    parsed = ParsedCheckpoint(CheckpointInfo())
    try:
        metadata = as_object(loads(data), "it") if data else {}
    except BadRecord as error:
        parsed.problems.append(f"its metadata is damaged: {error}")
        return parsed
    info, fork_metadata = parsed.info, lenient(metadata, FORK_KEY, dict)
    info.step, info.source = lenient(metadata, "step", int), lenient(metadata, "source", str)
    parents = lenient(metadata, "parents", dict) or {}
    info.parents = {key: value for key, value in parents.items() if type(value) is str}
    info.deltas = dict.fromkeys(lenient(metadata, _DELTA_COUNTERS, dict) or {})
    # Some versions pass a checkpoint's metadata on to the next.
    if fork_metadata and fork_metadata.get("checkpoint") == checkpoint_id:
        info.fork_metadata = fork_metadata
        # In PostgreSQL the patch is text, since JSONB cannot hold every value.
        with suppress(BadRecord):
            if undo := lenient(fork_metadata, "undo", str):
                info.fork_metadata = {**fork_metadata, "undo": loads(undo)}
    known = ("step", "source", "parents", "writes", _DELTA_COUNTERS, FORK_KEY)
    parsed.shown["metadata"] = {key: metadata[key] for key in metadata if key not in known} or None
    return parsed


def read_body(
    parsed: ParsedCheckpoint,
    blob: Blob,
    decoder: Decoder,
    earlier: Values,
    known_deltas: Mapping[str, Json],
) -> None:
    """Add the checkpoint's blob to `parsed`. Values that are as in `earlier` are shared with it."""
    info, values = parsed.info, parsed.values
    info.deltas = dict.fromkeys([*known_deltas, *info.deltas])
    info.opaque_reason = why_opaque(blob.encoding)
    if info.opaque_reason:
        return
    fields, packed, decoded = _parts(blob, decoder)
    for name, data in packed.items():
        if is_delta_snapshot(data):
            info.deltas[name] = None
        if name != channels.START and (reason := why_opaque(as_blob(data).encoding)):
            info.opaque_channels[name] = reason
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
        info.just_ran = tuple(name for name in nodes if decoded[name].value == name)
        edges = (name.split(":") for name in versions if name.startswith(channels.BRANCH))
        read = (name for each in seen.values() if type(each) is dict for name in each)
        info.with_successors = tuple(name for name in read if name in seen)
        info.branching = tuple(edge[1] for edge in edges if len(edge) == 4)
    for name in filter(channels.is_state, decoded):
        if name in info.just_ran:
            values.packed.pop(name, None)
        else:
            values.state[name], values.types[name] = decoded[name].value, decoded[name].types
    info.time = as_time(fields.get("ts"))
    info.deltas = {name: versions.get(name) for name in info.deltas}
    info.joins = tuple(name for name in versions if name.startswith(channels.JOIN))
    info.seen = {
        node: hash(repr(sorted(read.items())))
        for node, read in seen.items()
        if node not in _NOT_NODES and type(read) is dict and read
    }
    _read_routing(parsed, {**dict.fromkeys(packed), **decoded}, fields.get("pending_sends"))


def names_its_nodes(blob: Blob) -> bool:
    """Whether a checkpoint is from before LangGraph 0.3, when each node wrote its own channel."""
    if why_opaque(blob.encoding):
        return False
    try:
        return (lenient(_parts(blob, Decoder())[0], "v", int) or 1) < _NO_NODE_CHANNELS
    except BadRecord:
        return False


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


def _read_routing(
    parsed: ParsedCheckpoint, held: Mapping[str, Decoded | None], old_sends: Json
) -> None:
    """Work out from the reserved channels which nodes are due."""
    triggered, sends = [], old_sends
    for name, decoded in held.items():
        value = decoded.value if decoded else None
        if name == channels.START:
            triggered.append(name)
            parsed.shown["input"] = value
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
    parsed.shown["sends"] = sends = [_send(each) for each in sends] if type(sends) is list else []
    leading = (name for name in held if not channels.is_state(name) and name != channels.SENDS)
    parsed.info.routing = (*leading, *parsed.info.just_ran)
    parsed.info.triggered = tuple(dict.fromkeys(triggered))
    parsed.info.sent_to = tuple(send["node"] for send in sends)


def are_numbers(versions: JsonObject) -> bool:
    """Whether channel versions are as LangGraph.js writes them. Python's savers write text."""
    return any(type(version) in (int, float) for version in versions.values())


def _is_deferred(trigger: Json) -> bool:
    """Whether this is the trigger of a deferred node that still waits for other nodes."""
    return type(trigger) is list and len(trigger) == 2 and trigger[1] is False


def _send(send: Json) -> JsonObject:
    match send:
        case [str(node), argument, *_] | {"node": str(node), "arg": argument}:
            return {"node": node, "input": argument}
        case {"node": str(node), "args": argument}:
            return {"node": node, "input": argument}
    return {"node": "?", "input": send}


# The tree


@dataclass(eq=False, slots=True)
class Checkpoint:
    """A checkpoint's place in its tree, and the step records made from it."""

    row: CheckpointRow
    parent: "Checkpoint | None" = None
    children: list["Checkpoint"] = field(default_factory=list)
    # What is wrong with its link to its parent.
    link_problem: str | None = None
    # Whether its row has been deleted from the file. What was read from it stays.
    is_deleted: bool = False
    # The rest is set when the checkpoint is read.
    info: CheckpointInfo = field(default_factory=CheckpointInfo)
    checksum: int | None = None
    # The step records from its parent to it, and those after it while it has no child.
    records: list[JsonObject] = field(default_factory=list)
    tail: list[JsonObject] = field(default_factory=list)
    # The channel that holds the conversation.
    conversation: str | None = None
    # Why the rebuilt values of delta channels may be wrong, by channel.
    doubts: dict[str, str] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return self.row.id

    def lineage(self) -> list["Checkpoint"]:
        """Its ancestors from the root down, and then itself."""
        checkpoints = [self]
        while (above := checkpoints[-1].parent) is not None:
            checkpoints.append(above)
        return checkpoints[::-1]

    def successor(self) -> "Checkpoint | None":
        """The child that its tasks led to; failing that, its first child."""
        ran = (child for child in self.children if child.info.source in ("loop", None))
        return next(ran, self.children[0] if self.children else None)


class Namespace:
    """The checkpoints and writes of a thread's graph, or of one call of a subgraph."""

    def __init__(self, thread: str, name: str, of_thread: dict[str, "Namespace"]) -> None:
        self.thread = thread
        # All the namespaces of the thread, by name.
        self.of_thread = of_thread
        self.name = name
        self.checkpoints: dict[str, Checkpoint] = {}
        # By checkpoint id. They may be stored before their checkpoint is.
        self.writes: defaultdict[str, dict[tuple[str, int], WriteRow]] = defaultdict(dict)
        # The ids of the checkpoints whose row or writes have changed since they were read.
        self.stale: set[str] = set()

    def add_checkpoint(self, row: CheckpointRow) -> bool:
        """Add or replace a checkpoint. Returns whether it is new."""
        self.stale.add(row.id)
        is_new = row.id not in self.checkpoints or self.checkpoints[row.id].is_deleted
        checkpoint = self.checkpoints.setdefault(row.id, Checkpoint(row))
        checkpoint.row, checkpoint.is_deleted = row, False
        return is_new

    def add_write(self, row: WriteRow) -> bool:
        """Add or replace a write. Returns whether it is new."""
        self.stale.add(row.checkpoint)
        writes = self.writes[row.checkpoint]
        is_new = (row.task, row.idx) not in writes
        writes[row.task, row.idx] = row
        return is_new

    def forget_rows(self) -> None:
        """Before a full scan: every checkpoint counts as deleted until it is added again."""
        self.writes.clear()
        self.stale.update(self.checkpoints)
        for checkpoint in self.checkpoints.values():
            checkpoint.is_deleted = True

    def link(self) -> list[Checkpoint]:
        """Set every parent and child. Returns all checkpoints, each after its parent."""
        checkpoints = sorted(self.checkpoints.values(), key=lambda checkpoint: checkpoint.id)
        earlier = {
            checkpoint: (checkpoint.parent, checkpoint.link_problem) for checkpoint in checkpoints
        }
        for checkpoint in checkpoints:
            wanted = checkpoint.row.parent
            checkpoint.parent, checkpoint.children = (
                self.checkpoints.get(wanted) if wanted else None,
                [],
            )
            lost = wanted and checkpoint.parent is None
            checkpoint.link_problem = f"its parent {wanted} is missing" if lost else None
        _cut_loops(checkpoints)
        pending: list[Checkpoint] = []
        for checkpoint in checkpoints:
            (checkpoint.parent.children if checkpoint.parent else pending).append(checkpoint)
            if earlier[checkpoint] != (checkpoint.parent, checkpoint.link_problem):
                self.stale.add(checkpoint.id)
        ordered = []
        while pending:
            ordered.append(checkpoint := pending.pop())
            pending += reversed(checkpoint.children)
        return ordered


def _cut_loops(checkpoints: list[Checkpoint]) -> None:
    """Break each cycle of parent links at its oldest checkpoint."""
    reached_from: dict[Checkpoint, Checkpoint] = {}
    for start in checkpoints:
        trail: list[Checkpoint] = []
        checkpoint: Checkpoint | None = start
        while checkpoint is not None and checkpoint not in reached_from:
            reached_from[checkpoint] = start
            trail.append(checkpoint)
            checkpoint = checkpoint.parent
        if checkpoint is not None and reached_from[checkpoint] is start:
            oldest = min(trail[trail.index(checkpoint) :], key=lambda each: each.id)
            oldest.parent, oldest.link_problem = None, "its parent links lead in a loop"


def branches(ordered: list[Checkpoint]) -> list[list[Checkpoint]]:
    """Each branch's own checkpoints: first the head's, and each after the branch that it leaves.

    At a fork, the branch goes on towards the newest checkpoint.
    """
    newest = {checkpoint: (not checkpoint.is_deleted, checkpoint.id) for checkpoint in ordered}
    for checkpoint in reversed(ordered):
        if checkpoint.parent is not None:
            newest[checkpoint.parent] = max(newest[checkpoint.parent], newest[checkpoint])
    starts = sorted(
        (checkpoint for checkpoint in ordered if checkpoint.parent is None), key=newest.__getitem__
    )[::-1]
    found = []
    for start in starts:
        chain = [start]
        while children := chain[-1].children:
            chain.append(max(children, key=newest.__getitem__))
            starts += [child for child in children if child is not chain[-1]]
        found.append(chain)
    return found


def branch_id(thread: str, namespace: str, first_own_checkpoint: str | None = None) -> str:
    """The id of a branch or subgraph. It starts with its thread's id and `~`."""
    return "~".join([thread, *filter(None, (namespace, first_own_checkpoint))])


def enclosing(namespace: str, info: CheckpointInfo) -> list[tuple[str, str]]:
    """The namespaces around this one, innermost first, each with the checkpoint it was at."""
    around = [pair for pair in info.parents.items() if len(pair[0]) < len(namespace)]
    return sorted(around, key=lambda pair: -len(pair[0]))
