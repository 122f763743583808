"""Making step records from checkpoints: one for each message and for each node's changes.

A superstep is all that happens between a checkpoint and its child. The state always comes from the
checkpoints. Writes only say who made each change, except in delta channels, which have no other.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from unspool.adapter import BadRecord, lenient
from unspool.adapter.reader import Work
from unspool.dialects import langchain
from unspool.dialects.langchain import is_message, message_id
from unspool.errors import PatchError, SourceError
from unspool.formats.langgraph import channels
from unspool.formats.langgraph.blobs import Decoder
from unspool.formats.langgraph.checkpoints import (
    Checkpoint,
    CheckpointInfo,
    Namespace,
    ParsedCheckpoint,
    Values,
    read_body,
    read_metadata,
)
from unspool.formats.langgraph.database import Database, WriteRow
from unspool.formats.langgraph.objects import TypeTree, opaque, type_names
from unspool.formats.langgraph.steps import added_message
from unspool.formats.langgraph.tasks import Writes, writes_of
from unspool.values.cache import LruCache
from unspool.values.diff import Change
from unspool.values.equality import equal
from unspool.values.fields import without_nulls
from unspool.values.pointer import format_pointer
from unspool.values.types import MISSING, Json, JsonObject

# Records hold only changes. Whole states are kept for just the checkpoints read last.
_STATES_KEPT = 16
_NO_CHECKPOINT = "the file holds no checkpoint for this step"
_PARALLEL = "the nodes of this superstep ran side by side; this is the order of their writes"
_NO_WRITER = "the file does not say which node made this change"
# The actor of a change that no node made, by the checkpoint's `source`.
_CALLERS = {"update": "update_state", "input": "input", "fork": "Command"}


class _Author(NamedTuple):
    """Who made a set of changes. `inferred` says why that is a guess, if it is."""

    node: str | None
    inferred: str | None = None
    task: str | None = None
    # The task's writes, as it made them.
    shown: JsonObject | None = None


class RecordBuilder:
    """Makes the step records of each checkpoint, by comparing it with its parent."""

    def __init__(self) -> None:
        self._decoder = Decoder()
        self._recent = LruCache[Checkpoint, Values](_STATES_KEPT)
        # The nodes that any checkpoint has shown another node to follow.
        self._with_successors: set[str] = set()

    def update(self, space: Namespace, database: Database) -> Work:
        """Renew the records of every stale checkpoint, and of those that depend on it."""
        # The checkpoints whose state is, or may be, other than it was.
        altered: set[Checkpoint] = set()
        for checkpoint in space.link():
            parent = checkpoint.parent
            if checkpoint.is_deleted:
                if parent in altered:
                    altered.add(checkpoint)
                    del space.checkpoints[checkpoint.id]
                continue
            must_read = checkpoint.checksum is None or parent in altered
            may_differ = checkpoint.id in space.stale or (parent and parent.id in space.stale)
            # If the parent was deleted, so were its writes: reading again would lose the authors.
            if must_read or (may_differ and not (parent and parent.is_deleted)):
                if self._read(checkpoint, space, database):
                    altered.add(checkpoint)
                yield None
            if not checkpoint.children and (must_read or may_differ):
                checkpoint.tail = writes_of(checkpoint, space, database, self._decoder, []).tail()

    def _read(self, checkpoint: Checkpoint, space: Namespace, database: Database) -> bool:
        """Make the records of one checkpoint. Returns whether its children must be read again."""
        parent, earlier_checksum = checkpoint.parent, checkpoint.checksum
        before = self._values_at(parent)
        parsed = ParsedCheckpoint(CheckpointInfo())
        try:
            blob, metadata = database.checkpoint(checkpoint.row)
            checkpoint.checksum = zlib.crc32(blob.data)
            parsed = read_metadata(checkpoint.id, metadata)
            read_body(parsed, blob, self._decoder, before, parent.info.deltas if parent else {})
        except (BadRecord, SourceError) as error:
            self._set_damaged(checkpoint, parsed, f"{checkpoint.row.label} is damaged: {error}")
            return True
        checkpoint.info = info = parsed.info
        self._with_successors.update(info.with_successors)
        may_be_last = info.just_ran and self._with_successors.isdisjoint(info.just_ran)
        if may_be_last and not space.writes.get(checkpoint.id):
            info.guessed_end = _why_run_seems_over(parsed)
        ran = _nodes_that_ran(parent.info, info) if parent else []
        writes = writes_of(parent, space, database, self._decoder, ran)
        earlier_ops = _ops(checkpoint)
        checkpoint.records = _Superstep(checkpoint, parsed, before, writes).records()
        self._recent.put(checkpoint, parsed.values)
        if parent and parent.parent and len(parent.parent.children) == 1:
            self._recent.discard(parent.parent)
        if checkpoint.checksum != earlier_checksum:
            return True
        # Delta and opaque values come from the writes, so they can change while the blob does not.
        return bool(info.deltas or info.opaque_reason) and _ops(checkpoint) != earlier_ops

    def _set_damaged(self, checkpoint: Checkpoint, parsed: ParsedCheckpoint, cause: str) -> None:
        checkpoint.checksum = checkpoint.checksum or 0
        checkpoint.info, checkpoint.records = parsed.info, [{"type": "damaged", "cause": cause}]
        checkpoint.info.opaque_reason = "damaged"
        checkpoint.conversation = checkpoint.parent.conversation if checkpoint.parent else None
        self._recent.discard(checkpoint)

    def _values_at(self, checkpoint: Checkpoint | None) -> Values:
        if checkpoint is None:
            return Values()
        return self._recent.get(checkpoint) or self._recent.put(
            checkpoint, self._replay(checkpoint)
        )

    def _replay(self, checkpoint: Checkpoint) -> Values:
        """A state that is no longer kept, from the records since the nearest one that is."""
        missing: list[Checkpoint] = []
        above: Checkpoint | None = checkpoint
        while above is not None and above not in self._recent:
            missing.append(above)
            above = above.parent
        ops = [op for each in reversed(missing) for op in _ops(each)]
        return Values(channels.patched(self._values_at(above).state, ops))


def _why_run_seems_over(parsed: ParsedCheckpoint) -> str | None:
    """Why the run is taken to end at this checkpoint; None if nothing suggests that it does.

    Until LangGraph 0.3, a run that is paused after a node and one that ends with it are saved
    alike.
    """
    info, messages = parsed.info, lenient(parsed.values.state, "messages", list)
    why = "this version of LangGraph does not save whether a run is over"
    if set(info.just_ran) <= set(info.branching):
        return f"{why}; a conditional edge led to no node"
    last = langchain.read(messages[-1]) if messages else None
    if last and last.role == "assistant" and not last.tool_calls:
        return f"{why}; the conversation ends with a reply"
    return None


def _ops(checkpoint: Checkpoint) -> list[JsonObject]:
    return [op for record in checkpoint.records for op in record.get("ops", ())]


def _nodes_that_ran(start: CheckpointInfo, end: CheckpointInfo) -> list[str]:
    by_trigger = [node for node, seen in end.seen.items() if start.seen.get(node) != seen]
    return list(dict.fromkeys([*by_trigger, *start.sent_to]))


class _Superstep:
    """Makes the records that lead from a checkpoint's parent to the checkpoint.

    `records` also sets the checkpoint's `conversation` and `doubts`, and adds the values of delta
    and opaque channels to the state in `parsed`.
    """

    def __init__(
        self, checkpoint: Checkpoint, parsed: ParsedCheckpoint, before: Values, writes: Writes
    ) -> None:
        self._checkpoint, self._parsed, self._before, self._writes = (
            checkpoint,
            parsed,
            before.state,
            writes,
        )
        self._message_ids = before.message_ids
        # The delta channels whose writes only added messages at the end.
        self._extended: set[str] = set()
        self._start = checkpoint.parent.info if checkpoint.parent else CheckpointInfo()
        self._info = info = parsed.info
        self._ran_nodes = info.source in ("loop", None)
        steps_apart = (info.step or 0) - (self._start.step or 0) if info.step is not None else 1
        # Whether the file lacks some of what happened since the parent.
        self._has_gap = (self._ran_nodes and (checkpoint.parent is None or steps_apart > 1)) or (
            not info.opaque_reason
            and (bool(self._start.opaque_reason) or checkpoint.link_problem is not None)
        )
        finished = (task for task in writes.tasks if task.is_finished and task.node is not None)
        self._tasks = list(finished) if self._ran_nodes and not self._has_gap else []
        # The writes to each channel, each with the rank of its task.
        self._rows: defaultdict[str, list[tuple[int, WriteRow]]] = defaultdict(list)
        for rank, task in enumerate(self._tasks):
            for row in task.rows:
                self._rows[row.channel].append((rank, row))

    def records(self) -> list[JsonObject]:
        checkpoint, info, parent = self._checkpoint, self._info, self._checkpoint.parent
        checkpoint.doubts = {
            channel: f"the channel '{channel}' is {reason}"
            for channel, reason in info.opaque_channels.items()
        }
        if info.opaque_reason:
            self._mark_written_opaque()
        else:
            self._rebuild_deltas()
        after = self._parsed.values.state
        checkpoint.conversation = _conversation_in(after, parent.conversation if parent else None)
        records = []
        if parent is not None and (self._ran_nodes or parent.successor() is checkpoint):
            records += self._writes.incidents()
            records += self._writes.pending() if info.source == "input" else []
        unedited = _before_edits(after, info.fork_metadata)
        changed = self._node_records(unedited)
        if unedited is not after:
            changed += self._records_by(_Author("edit"), self._changes(unedited, after))
        if self._has_gap and len(changed) > 1:
            changed[0]["trust"] = ["partial", _NO_CHECKPOINT]
        elif changed and (doubt := self._why_partial()):
            changed[0]["trust"] = ["partial", doubt]
        closing = self._checkpoint_record()
        if info.source == "input" or parent is None or (self._start.is_final and changed):
            (changed[0] if changed else closing)["begins_turn"] = True
        return [*records, *changed, closing]

    # The state after the superstep

    def _mark_written_opaque(self) -> None:
        """For an opaque checkpoint, put a placeholder in each channel that may have changed."""
        state, what = self._parsed.values.state, str(self._info.opaque_reason)
        state.update(self._before)
        for channel in filter(channels.is_state, self._rows if self._tasks else self._before):
            state[channel] = {**opaque(what), "checkpoint": self._checkpoint.id}

    def _rebuild_deltas(self) -> None:
        checkpoint, values = self._checkpoint, self._parsed.values
        for channel, version in self._info.deltas.items():
            if channel in values.state or version is None:
                continue
            # LangGraph replays every write on the parent, whichever child it was made for.
            rows = [
                row for task in self._writes.tasks for row in task.rows if row.channel == channel
            ]
            doubt = checkpoint.parent.doubts.get(channel) if checkpoint.parent else None
            if self._start.opaque_reason or (
                not rows and version != self._start.deltas.get(channel)
            ):
                doubt = f"writes to the delta channel '{channel}' are missing"
            old, ids = self._before.get(channel, MISSING), self._message_ids.get(channel)
            start = channels.Rebuilt(old, doubt, ids)
            rebuilt = channels.rebuild(channel, start, map(self._writes.decoded, rows))
            if rebuilt.value is not MISSING:
                values.state[channel] = rebuilt.value
            if rebuilt.doubt is not None:
                checkpoint.doubts[channel] = rebuilt.doubt
            if rebuilt.ids is not None:
                values.message_ids[channel] = rebuilt.ids
            if rebuilt.extends_start:
                self._extended.add(channel)

    def _why_partial(self) -> str | None:
        if self._info.opaque_reason:
            return f"the checkpoint is {self._info.opaque_reason}, so its values are opaque"
        return "; ".join(self._checkpoint.doubts.values()) or None

    # The changes, by author

    def _changes(self, before: JsonObject, after: JsonObject) -> list[Change]:
        return [change for _, changes in self._by_channel(before, after) for change in changes]

    def _by_channel(
        self, before: JsonObject, after: JsonObject
    ) -> Iterator[tuple[str, list[Change]]]:
        conversation, parent = self._checkpoint.conversation, self._checkpoint.parent
        is_new_conversation = before is self._before and not (parent and parent.conversation)
        for channel in {**after, **before}:
            old, new = before.get(channel, MISSING), after.get(channel, MISSING)
            if channel != conversation:
                if old is not new:
                    several = len(self._rows.get(channel, ())) > 1
                    yield channel, channels.channel_changes(channel, old, new, itemised=several)
            elif type(new) is not list or (is_new_conversation and old not in (MISSING, [])):
                # The fold takes the conversation whole or by the message, never by smaller parts.
                if is_new_conversation or not equal(old, new):
                    yield channel, [Change((channel,), old, new)]
            elif old is not new:
                is_rebuilt = before is self._before and after is self._parsed.values.state
                extended = is_rebuilt and channel in self._extended
                yield channel, channels.message_changes(channel, old, new, extended=extended)

    def _node_records(self, after: JsonObject) -> list[JsonObject]:
        """Each task's changes in turn, then those that no task accounts for."""
        shares: defaultdict[int | None, list[Change]] = defaultdict(list)
        for channel, changes in self._by_channel(self._before, after):
            rows = self._rows.get(channel, [])
            if len({rank for rank, _ in rows}) < 2:
                shares[rows[0][0] if rows else self._sole_writer()] += changes
                continue
            written = [channels.RankedWrite(rank, self._value_written(row)) for rank, row in rows]
            of_messages = channel == self._checkpoint.conversation
            found = channels.Attribution(written, after.get(channel), of_messages=of_messages)
            for rank, change in found.shares(changes):
                shares[rank].append(change)
        records = []
        for rank, task in enumerate(self._tasks):
            order = _PARALLEL if len(self._tasks) > 1 else None
            author = _Author(task.node, task.inferred or order, task.id, self._writes.shown(task))
            subgraph = self._writes.subgraph_of(task, self._checkpoint.row.namespace)
            for record in self._records_by(author, shares[rank]):
                if subgraph:
                    record["sub-agent"] = subgraph
                added = record["ops"] and added_message(record)
                reply_id = added and message_id(added["value"])
                if reply_id and self._writes.came_from_subgraph(task, reply_id):
                    record["from_subgraph"] = True
                records.append(record)
        if shares[None]:
            records += self._records_by(self._unnamed_author(), shares[None])
        return records

    def _sole_writer(self) -> int | None:
        """The rank of the only task that ran, which also gets the changes that have no write.

        Some channels empty themselves after a superstep.
        """
        ran = _nodes_that_ran(self._start, self._info)
        return 0 if [task.node for task in self._tasks] == ran and len(ran) == 1 else None

    def _value_written(self, row: WriteRow) -> Json:
        write = self._writes.decoded(row)
        replacement = channels.overwriting(write)
        return write.value if replacement is MISSING else replacement

    def _unnamed_author(self) -> _Author:
        """The author of the changes that no task accounts for."""
        if self._has_gap:
            return _Author(None, _NO_WRITER)
        if not self._ran_nodes:
            return _Author(_CALLERS.get(str(self._info.source), self._info.source))
        ran = _nodes_that_ran(self._start, self._info)
        return _Author(" or ".join(ran) or None, None if len(ran) == 1 else _NO_WRITER)

    def _records_by(self, author: _Author, changes: list[Change]) -> list[JsonObject]:
        checkpoint = self._checkpoint
        is_subgraph_input = bool(checkpoint.row.namespace) and author.node == channels.START
        records = _write_records(
            author,
            changes,
            checkpoint.conversation,
            self._parsed.values.types,
            inherited=is_subgraph_input,
        )
        doubts = [
            checkpoint.doubts[str(c.path[0])] for c in changes if c.path[0] in checkpoint.doubts
        ]
        for record in records:
            record |= without_nulls(
                {"time": self._info.time, "inferred": doubts[0] if doubts else None}
            )
        return records

    def _checkpoint_record(self) -> JsonObject:
        checkpoint, info, doubt = self._checkpoint, self._info, self._why_partial()
        own = [*self._parsed.problems, *filter(None, [checkpoint.link_problem])]
        problems = [f"{checkpoint.row.label}: {problem}" for problem in own] + self._writes.problems
        found = {
            "type": "checkpoint",
            "id": checkpoint.id,
            "step": info.step,
            "source": info.source,
            "time": info.time,
            "next": None if info.why_next_unknown else info.next_nodes,
            "is_final": info.is_final or None,
            "after": list(info.just_ran) or None,
            "inferred": info.guessed_end if info.is_final else None,
            "opaque": info.why_next_unknown,
            "trust": ["partial", doubt] if doubt else None,
            "problems": problems or None,
        }
        return without_nulls(found) | {
            key: value for key, value in self._parsed.shown.items() if value
        }


def _conversation_in(state: JsonObject, so_far: str | None) -> str | None:
    """The channel that holds the conversation."""
    if so_far is not None:
        return so_far
    if type(state.get("messages")) is list:
        return "messages"
    lists = ((channel, value) for channel, value in state.items() if type(value) is list and value)
    return next((channel for channel, value in lists if is_message(value[-1])), None)


def _before_edits(state: JsonObject, fork_metadata: JsonObject) -> JsonObject:
    """A fork's state without the user's edits, so that no node is blamed for them."""
    undo = lenient(fork_metadata, "undo", list)
    if not undo:
        return state
    try:
        unedited = channels.patched(state, undo)
    except PatchError:
        return state
    return unedited if type(unedited) is dict else state


def _write_records(
    author: _Author,
    changes: list[Change],
    conversation: str | None,
    types: TypeTree,
    *,
    inherited: bool,
) -> list[JsonObject]:
    """One author's changes as records: one for each new message, and one for the rest.

    `inherited` marks the input of a subgraph, whose messages are not new.
    """
    of_messages = [] if inherited else [each for each in changes if each.path[0] == conversation]
    groups = _message_groups(of_messages)
    rest = [each for each in changes if inherited or each.path[0] != conversation]
    if rest or (author.task is not None and not groups):
        groups.append(rest)
    common = {
        "type": "write",
        "node": author.node,
        "task": author.task,
        "inferred": author.inferred,
    }
    records = []
    for group in groups:
        record = without_nulls(common) | {"ops": [change.as_op() for change in group]}
        if any(change.path[0] == conversation for change in group):
            record["conversation"] = format_pointer([str(conversation)])
        written = (change.path for change in group if change.after is not MISSING)
        if names := dict(pair for path in written for pair in type_names(types, path)):
            record["types"] = names
        records.append(record)
    if groups and groups[-1] is rest:
        shown = (author.shown or {}).get("writes", ())
        records[-1] |= without_nulls(
            {
                "writes": [write for write in shown if write[0] != conversation] or None,
                "call_id": _only_call_answered(of_messages),
                "inherited": inherited or None,
            }
        )
    return records


def _message_groups(changes: list[Change]) -> list[list[Change]]:
    """Split the conversation's changes so that each new message has a step of its own."""
    groups: list[list[Change]] = []
    for change in changes:
        last = groups[-1][-1] if groups else None
        starts_list = last is not None and len(last.path) == 1 and last.after == []
        if last is not None and (starts_list or not (_adds(last) or _adds(change))):
            groups[-1].append(change)
        else:
            groups.append([change])
    return groups


def _adds(change: Change) -> bool:
    return len(change.path) == 2 and change.before is MISSING


def _only_call_answered(of_messages: list[Change]) -> str | None:
    """The call behind a task's other changes: a tool writes its result along with them."""
    return lenient(of_messages[0].after, "tool_call_id", str) if len(of_messages) == 1 else None
