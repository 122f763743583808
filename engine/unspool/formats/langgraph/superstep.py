"""The steps from one checkpoint to the next: a record for each message and each node's changes.

The state always comes from the checkpoints. Writes only say who is behind each change, except in
delta channels, which have nothing else.
"""

from collections import defaultdict
from collections.abc import Iterator

from unspool.errors import PatchError
from unspool.formats.langgraph import channels, deltas
from unspool.formats.langgraph.changes import (
    Attribution,
    Written,
    channel_changes,
    message_changes,
    patched,
)
from unspool.formats.langgraph.checkpoint import Outline, Saved, Values
from unspool.formats.langgraph.database import WriteRow
from unspool.formats.langgraph.folding import added_message
from unspool.formats.langgraph.messages import is_message, message_id
from unspool.formats.langgraph.records import Author, write_records
from unspool.formats.langgraph.tree import Node
from unspool.formats.langgraph.typed import opaque
from unspool.formats.langgraph.writes import Writes
from unspool.values.diff import Change
from unspool.values.equality import equal
from unspool.values.fields import lenient, without_nulls
from unspool.values.types import MISSING, Json, JsonObject

_BETWEEN_CHECKPOINTS = "the file holds no checkpoint for this step"
_SIDE_BY_SIDE = "the nodes of this superstep ran side by side; this is the order of their writes"
_NO_WRITER = "the file does not say which node made this change"
_CALLERS = {"update": "update_state", "input": "input", "fork": "Command"}


def nodes_that_ran(start: Outline, end: Outline) -> list[str]:
    by_trigger = [node for node, seen in end.seen.items() if start.seen.get(node) != seen]
    return list(dict.fromkeys([*by_trigger, *start.sent_to]))


class Superstep:
    """Sets `node`'s conversation and doubts, and completes the state in `saved`."""

    def __init__(self, node: Node, saved: Saved, before: Values, writes: Writes) -> None:
        self._node, self._saved, self._before, self._writes = node, saved, before.state, writes
        self._message_ids = before.message_ids
        # The delta channels whose writes only added messages at the end.
        self._extended: set[str] = set()
        self._start = node.parent.outline if node.parent else Outline()
        self._outline = outline = saved.outline
        self._ran_nodes = outline.source in ("loop", None)
        steps_apart = (
            (outline.step or 0) - (self._start.step or 0) if outline.step is not None else 1
        )
        # Whether something happened since the parent of which the file has no account.
        self._is_leap = (self._ran_nodes and (node.parent is None or steps_apart > 1)) or (
            not outline.hidden and (bool(self._start.hidden) or node.broken_link is not None)
        )
        finished = (task for task in writes.tasks if task.is_finished and task.node is not None)
        self._tasks = list(finished) if self._ran_nodes and not self._is_leap else []
        self._rows: defaultdict[str, list[tuple[int, WriteRow]]] = defaultdict(list)
        for rank, task in enumerate(self._tasks):
            for row in task.rows:
                self._rows[row.channel].append((rank, row))

    def records(self) -> list[JsonObject]:
        node, outline, parent = self._node, self._outline, self._node.parent
        node.doubts = {}
        if outline.hidden:
            self._hide_written()
        else:
            self._rebuild_deltas()
        after = self._saved.values.state
        node.conversation = _conversation_in(after, parent.conversation if parent else None)
        records = []
        if parent is not None and (self._ran_nodes or parent.heir() is node):
            records += self._writes.incidents()
            records += self._writes.pending() if outline.source == "input" else []
        unedited = _before_edits(after, outline.stamp)
        changed = self._node_records(unedited)
        if unedited is not after:
            changed += self._records_by(Author("edit"), self._changes(unedited, after))
        if self._is_leap and len(changed) > 1:
            changed[0]["trust"] = ["partial", _BETWEEN_CHECKPOINTS]
        elif changed and (doubt := self._doubt()):
            changed[0]["trust"] = ["partial", doubt]
        closing = self._checkpoint_record()
        if outline.source == "input" or parent is None or (self._start.is_final and changed):
            (changed[0] if changed else closing)["begins_turn"] = True
        return [*records, *changed, closing]

    # The new state

    def _hide_written(self) -> None:
        """All that can be said of an opaque checkpoint is which channels changed."""
        state, what = self._saved.values.state, str(self._outline.hidden)
        state.update(self._before)
        for channel in filter(channels.is_state, self._rows if self._tasks else self._before):
            state[channel] = {**opaque(what), "checkpoint": self._node.id}

    def _rebuild_deltas(self) -> None:
        node, values = self._node, self._saved.values
        for channel, version in self._outline.deltas.items():
            if channel in values.state or version is None:
                continue
            # LangGraph replays every write on the parent, whichever child it was made for.
            rows = [
                row for task in self._writes.tasks for row in task.rows if row.channel == channel
            ]
            doubt = node.parent.doubts.get(channel) if node.parent else None
            if self._start.hidden or (not rows and version != self._start.deltas.get(channel)):
                doubt = f"writes to the delta channel '{channel}' are missing"
            old, ids = self._before.get(channel, MISSING), self._message_ids.get(channel)
            start = deltas.Rebuilt(old, doubt, ids)
            rebuilt = deltas.rebuild(channel, start, map(self._writes.decoded, rows))
            if rebuilt.value is not MISSING:
                values.state[channel] = rebuilt.value
            if rebuilt.doubt is not None:
                node.doubts[channel] = rebuilt.doubt
            if rebuilt.ids is not None:
                values.message_ids[channel] = rebuilt.ids
            if rebuilt.extends_start:
                self._extended.add(channel)

    def _doubt(self) -> str | None:
        if self._outline.hidden:
            return f"the checkpoint is {self._outline.hidden}, so its values are opaque"
        return "; ".join(self._node.doubts.values()) or None

    # Who changed it

    def _changes(self, before: JsonObject, after: JsonObject) -> list[Change]:
        return [change for _, changes in self._by_channel(before, after) for change in changes]

    def _by_channel(
        self, before: JsonObject, after: JsonObject
    ) -> Iterator[tuple[str, list[Change]]]:
        conversation, parent = self._node.conversation, self._node.parent
        is_new_conversation = before is self._before and not (parent and parent.conversation)
        for channel in {**after, **before}:
            old, new = before.get(channel, MISSING), after.get(channel, MISSING)
            if channel != conversation:
                if old is not new:
                    several = len(self._rows.get(channel, ())) > 1
                    yield channel, channel_changes(channel, old, new, itemised=several)
            elif type(new) is not list or (is_new_conversation and old not in (MISSING, [])):
                # The fold takes the conversation whole or by the message, never by smaller parts.
                if is_new_conversation or not equal(old, new):
                    yield channel, [Change((channel,), old, new)]
            elif old is not new:
                is_rebuilt = before is self._before and after is self._saved.values.state
                extended = is_rebuilt and channel in self._extended
                yield channel, message_changes(channel, old, new, extended=extended)

    def _node_records(self, after: JsonObject) -> list[JsonObject]:
        shares: defaultdict[int | None, list[Change]] = defaultdict(list)
        for channel, changes in self._by_channel(self._before, after):
            rows = self._rows.get(channel, [])
            if len({rank for rank, _ in rows}) < 2:
                shares[rows[0][0] if rows else self._sole_writer()] += changes
                continue
            written = [Written(rank, self._value_written(row)) for rank, row in rows]
            of_messages = channel == self._node.conversation
            found = Attribution(written, after.get(channel), of_messages=of_messages)
            for rank, change in found.shares(changes):
                shares[rank].append(change)
        records = []
        for rank, task in enumerate(self._tasks):
            between = _SIDE_BY_SIDE if len(self._tasks) > 1 else None
            author = Author(task.node, task.inferred or between, task.id, self._writes.shown(task))
            for record in self._records_by(author, shares[rank]):
                added = record["ops"] and added_message(record)
                reply_id = added and message_id(added["value"])
                if reply_id and self._writes.came_from_subgraph(task, reply_id):
                    record["from_subgraph"] = True
                records.append(record)
        if shares[None]:
            records += self._records_by(self._unnamed_author(), shares[None])
        return records

    def _sole_writer(self) -> int | None:
        """Some channels empty themselves. If just one node ran, that is a part of its step."""
        ran = nodes_that_ran(self._start, self._outline)
        return 0 if [task.node for task in self._tasks] == ran and len(ran) == 1 else None

    def _value_written(self, row: WriteRow) -> Json:
        write = self._writes.decoded(row)
        replacement = deltas.overwriting(write)
        return write.value if replacement is MISSING else replacement

    def _unnamed_author(self) -> Author:
        if self._is_leap:
            return Author(None, _NO_WRITER)
        if not self._ran_nodes:
            return Author(_CALLERS.get(str(self._outline.source), self._outline.source))
        ran = nodes_that_ran(self._start, self._outline)
        return Author(" or ".join(ran) or None, None if len(ran) == 1 else _NO_WRITER)

    def _records_by(self, author: Author, changes: list[Change]) -> list[JsonObject]:
        node = self._node
        is_subgraph_input = bool(node.row.namespace) and author.node == channels.START
        records = write_records(
            author,
            changes,
            node.conversation,
            self._saved.values.types,
            inherited=is_subgraph_input,
        )
        doubts = [node.doubts[str(c.path[0])] for c in changes if c.path[0] in node.doubts]
        for record in records:
            record |= without_nulls(
                {"time": self._outline.time, "inferred": doubts[0] if doubts else None}
            )
        return records

    def _checkpoint_record(self) -> JsonObject:
        node, outline, doubt = self._node, self._outline, self._doubt()
        own = [*self._saved.problems, *filter(None, [node.broken_link])]
        problems = [f"{where(node)}: {problem}" for problem in own] + self._writes.problems
        found = {
            "type": "checkpoint",
            "id": node.id,
            "step": outline.step,
            "source": outline.source,
            "time": outline.time,
            "next": None if outline.hidden else outline.next_nodes,
            "is_final": outline.is_final or None,
            "after": list(outline.just_ran) or None,
            "inferred": outline.guessed_end if outline.is_final else None,
            "opaque": outline.hidden,
            "trust": ["partial", doubt] if doubt else None,
            "problems": problems or None,
        }
        return without_nulls(found) | {
            key: value for key, value in self._saved.shown.items() if value
        }


def where(node: Node) -> str:
    return f"checkpoint {node.id} (row {node.row.rowid} of 'checkpoints')"


def _conversation_in(state: JsonObject, so_far: str | None) -> str | None:
    """The channel that holds the conversation."""
    if so_far is not None:
        return so_far
    if type(state.get("messages")) is list:
        return "messages"
    lists = ((channel, value) for channel, value in state.items() if type(value) is list and value)
    return next((channel for channel, value in lists if is_message(value[-1])), None)


def _before_edits(state: JsonObject, stamp: JsonObject) -> JsonObject:
    """A fork's state as the nodes left it, so that they are not blamed for the user's edits."""
    undo = lenient(stamp, "undo", list)
    if not undo:
        return state
    try:
        unedited = patched(state, undo)
    except PatchError:
        return state
    return unedited if type(unedited) is dict else state
