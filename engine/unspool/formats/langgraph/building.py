"""Reading the checkpoints that are new or changed, each against its parent."""

import zlib
from collections import OrderedDict
from collections.abc import Iterator

from unspool.errors import BadRecord, SourceError
from unspool.formats.langgraph.blobs import Decoder
from unspool.formats.langgraph.changes import patched
from unspool.formats.langgraph.checkpoint import Outline, Saved, Values, read_body, read_metadata
from unspool.formats.langgraph.database import Database
from unspool.formats.langgraph.messages import message_of
from unspool.formats.langgraph.superstep import Superstep, nodes_that_ran, where
from unspool.formats.langgraph.tree import Namespace, Node
from unspool.formats.langgraph.writes import writes_on
from unspool.values.fields import lenient
from unspool.values.types import JsonObject

# Records hold only changes. Whole states are kept for just the checkpoints read last.
_STATES_KEPT = 16


class Builder:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._decoder = Decoder()
        self._recent: OrderedDict[Node, Values] = OrderedDict()
        self._leading_on: set[str] = set()

    def update(self, space: Namespace) -> Iterator[None]:
        """Renew the records of every stale checkpoint, and of those that depend on it."""
        # The checkpoints whose state is, or may be, other than it was.
        altered: set[Node] = set()
        for node in space.link():
            parent = node.parent
            if node.is_gone:
                if parent in altered:
                    altered.add(node)
                    del space.nodes[node.id]
                continue
            must = node.checksum is None or parent in altered
            may = node.id in space.stale or (parent is not None and parent.id in space.stale)
            # Once the parent's writes are pruned, reading the child again would only lose facts.
            if must or (may and not (parent and parent.is_gone)):
                if self._read(node, space):
                    altered.add(node)
                yield
            if not node.children and (must or may):
                node.tail = writes_on(node, space, self._database, self._decoder, []).tail()

    def _read(self, node: Node, space: Namespace) -> bool:
        """Returns whether the node's children must be read again."""
        parent, earlier_checksum = node.parent, node.checksum
        before = self._values_at(parent)
        saved = Saved(Outline())
        try:
            blob, metadata = self._database.checkpoint(node.row.rowid)
            node.checksum = zlib.crc32(blob.data)
            saved = read_metadata(node.id, metadata)
            read_body(saved, blob, self._decoder, before, parent.outline.deltas if parent else {})
        except (BadRecord, SourceError) as error:
            self._set_damaged(node, saved, f"{where(node)} is damaged: {error}")
            return True
        node.outline = saved.outline
        self._leading_on.update(saved.outline.leading_on)
        ran_last = saved.outline.just_ran
        if ran_last and self._leading_on.isdisjoint(ran_last) and not space.writes.get(node.id):
            saved.outline.guessed_end = _sign_of_end(saved)
        ran = nodes_that_ran(parent.outline, node.outline) if parent else []
        writes = writes_on(parent, space, self._database, self._decoder, ran)
        earlier_ops = _ops(node)
        node.records = Superstep(node, saved, before, writes).records()
        self._remember(node, saved.values)
        if parent and parent.parent and len(parent.parent.children) == 1:
            self._recent.pop(parent.parent, None)
        is_rebuilt = bool(node.outline.deltas or node.outline.hidden)
        return node.checksum != earlier_checksum or (is_rebuilt and _ops(node) != earlier_ops)

    def _set_damaged(self, node: Node, saved: Saved, cause: str) -> None:
        node.checksum = node.checksum or 0
        node.outline, node.records = saved.outline, [{"type": "damaged", "cause": cause}]
        node.outline.hidden = "damaged"
        node.conversation = node.parent.conversation if node.parent else None
        self._recent.pop(node, None)

    def _values_at(self, node: Node | None) -> Values:
        if node is None:
            return Values()
        if node not in self._recent:
            self._remember(node, self._replayed(node))
        return self._recent[node]

    def _replayed(self, node: Node) -> Values:
        missing: list[Node] = []
        above: Node | None = node
        while above is not None and above not in self._recent:
            missing.append(above)
            above = above.parent
        ops = [op for each in reversed(missing) for op in _ops(each)]
        return Values(patched(self._recent[above].state if above else {}, ops))

    def _remember(self, node: Node, values: Values) -> None:
        self._recent[node] = values
        self._recent.move_to_end(node)
        if len(self._recent) > _STATES_KEPT:
            self._recent.popitem(last=False)


def _sign_of_end(saved: Saved) -> str | None:
    """Until 0.3, a run that is paused after a node and one that ends with it are saved alike."""
    outline, messages = saved.outline, lenient(saved.values.state, "messages", list)
    why = "this version of LangGraph does not save whether a run is over"
    if set(outline.just_ran) <= set(outline.branching):
        return f"{why}; a conditional edge led to no node"
    last = message_of(messages[-1]) if messages else None
    if last and last.role == "assistant" and not last.tool_calls:
        return f"{why}; the conversation ends with a reply"
    return None


def _ops(node: Node) -> list[JsonObject]:
    return [op for record in node.records for op in record.get("ops", ())]
