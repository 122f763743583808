"""The checkpoints of one namespace of one thread, as a tree of branches."""

from collections import defaultdict
from dataclasses import dataclass, field

from unspool.formats.langgraph.checkpoint import Outline
from unspool.formats.langgraph.database import CheckpointRow, WriteRow
from unspool.values.types import JsonObject


@dataclass(eq=False, slots=True)
class Node:
    row: CheckpointRow
    parent: "Node | None" = None
    children: list["Node"] = field(default_factory=list)
    # What is wrong with its link to its parent.
    broken_link: str | None = None
    # It has been deleted from the file. What was read from it stays.
    is_gone: bool = False
    # The rest is set when the checkpoint is read.
    outline: Outline = field(default_factory=Outline)
    checksum: int | None = None
    # The steps from its parent to it, and those after it while it has no child.
    records: list[JsonObject] = field(default_factory=list)
    tail: list[JsonObject] = field(default_factory=list)
    conversation: str | None = None
    # Why the rebuilt values of delta channels may be wrong, by channel.
    doubts: dict[str, str] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return self.row.id

    def lineage(self) -> list["Node"]:
        """From its root down to it."""
        nodes = [self]
        while (above := nodes[-1].parent) is not None:
            nodes.append(above)
        return nodes[::-1]

    def heir(self) -> "Node | None":
        """The child that its tasks led to. With none, the first that came after them."""
        ran = (child for child in self.children if child.outline.source in ("loop", None))
        return next(ran, self.children[0] if self.children else None)


class Namespace:
    def __init__(self, thread: str, name: str, of_thread: dict[str, "Namespace"]) -> None:
        self.thread = thread
        # All the namespaces of the thread, by name.
        self.of_thread = of_thread
        self.name = name
        self.nodes: dict[str, Node] = {}
        # By checkpoint id. They may be stored before their checkpoint is.
        self.writes: defaultdict[str, dict[tuple[str, int], WriteRow]] = defaultdict(dict)
        # The ids of the checkpoints whose row or writes have changed since they were read.
        self.stale: set[str] = set()

    def take_checkpoint(self, row: CheckpointRow) -> bool:
        """Returns whether the file has one row more than was known."""
        self.stale.add(row.id)
        is_new = row.id not in self.nodes or self.nodes[row.id].is_gone
        node = self.nodes.setdefault(row.id, Node(row))
        node.row, node.is_gone = row, False
        return is_new

    def take_write(self, row: WriteRow) -> bool:
        self.stale.add(row.checkpoint)
        writes = self.writes[row.checkpoint]
        is_new = (row.task, row.position) not in writes
        writes[row.task, row.position] = row
        return is_new

    def forget_rows(self) -> None:
        self.writes.clear()
        self.stale.update(self.nodes)
        for node in self.nodes.values():
            node.is_gone = True

    def link(self) -> list[Node]:
        """Tie the nodes to their parents. Returns them all, each after its parent."""
        nodes = sorted(self.nodes.values(), key=lambda node: node.id)
        earlier = {node: (node.parent, node.broken_link) for node in nodes}
        for node in nodes:
            wanted = node.row.parent
            node.parent, node.children = self.nodes.get(wanted) if wanted else None, []
            lost = wanted and node.parent is None
            node.broken_link = f"its parent {wanted} is missing" if lost else None
        _cut_loops(nodes)
        pending: list[Node] = []
        for node in nodes:
            (node.parent.children if node.parent else pending).append(node)
            if earlier[node] != (node.parent, node.broken_link):
                self.stale.add(node.id)
        ordered = []
        while pending:
            ordered.append(node := pending.pop())
            pending += reversed(node.children)
        return ordered


def _cut_loops(nodes: list[Node]) -> None:
    reached_from: dict[Node, Node] = {}
    for start in nodes:
        trail: list[Node] = []
        node: Node | None = start
        while node is not None and node not in reached_from:
            reached_from[node] = start
            trail.append(node)
            node = node.parent
        if node is not None and reached_from[node] is start:
            oldest = min(trail[trail.index(node) :], key=lambda each: each.id)
            oldest.parent, oldest.broken_link = None, "its parent links lead in a loop"


def branches(ordered: list[Node]) -> list[list[Node]]:
    """Each branch's own checkpoints: first the head's, and each after the branch that it leaves.

    At a fork, the branch goes on towards the newest checkpoint.
    """
    newest = {node: (not node.is_gone, node.id) for node in ordered}
    for node in reversed(ordered):
        if node.parent is not None:
            newest[node.parent] = max(newest[node.parent], newest[node])
    starts = sorted((node for node in ordered if node.parent is None), key=newest.__getitem__)[::-1]
    found = []
    for start in starts:
        chain = [start]
        while children := chain[-1].children:
            chain.append(max(children, key=newest.__getitem__))
            starts += [child for child in children if child is not chain[-1]]
        found.append(chain)
    return found


def branch_id(thread: str, namespace: str, first_own_checkpoint: str | None = None) -> str:
    """Every derived id extends the thread's with `~`, so that a prefix still names the thread."""
    return "~".join([thread, *filter(None, (namespace, first_own_checkpoint))])


def enclosing(namespace: str, outline: Outline) -> list[tuple[str, str]]:
    """The namespaces around this one, innermost first, each with the checkpoint it was at."""
    around = [pair for pair in outline.parents.items() if len(pair[0]) < len(namespace)]
    return sorted(around, key=lambda pair: -len(pair[0]))
