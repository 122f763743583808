"""The parts of a tree as tables of JSON, in which they name one another by row."""

from collections.abc import Mapping
from typing import Generic, TypeVar

from unspool.adapter import ThreadWriter
from unspool.formats.claude_code.nodes import Branch, Exchange, Node
from unspool.values.types import JsonObject

T = TypeVar("T")


class _Numbering(Generic[T]):
    def __init__(self) -> None:
        self.items: list[T] = []
        self._numbers: dict[T, int] = {}

    def of(self, item: T) -> int:
        number = self._numbers.setdefault(item, len(self.items))
        if number == len(self.items):
            self.items.append(item)
        return number


class Numbers:
    """Gives each part a row when it is first named."""

    def __init__(self) -> None:
        self.nodes = _Numbering[Node]()
        self.exchanges = _Numbering[Exchange]()
        self.branches = _Numbering[Branch]()

    def tables(self) -> JsonObject:
        """The parts that have been named, and all that they lead to."""
        node, exchange, branch = self.nodes.of, self.exchanges.of, self.branches.of
        branches = [
            [each.thread.id, exchange(each.exchange), each.first_id, node(each.tip)]
            for each in self.branches.items
        ]
        # The list grows while it is gone through.
        nodes = [
            [
                *(each.uuid, each.ref, each.step, each.answers),
                *(exchange(each.exchange), branch(each.branch)),
                *(each.parent and node(each.parent), each.previous and node(each.previous)),
            ]
            for each in self.nodes.items
        ]
        exchanges = [
            [each.last, each.reply_id, each.request, each.has_result, each.is_compaction]
            for each in self.exchanges.items
        ]
        return {"nodes": nodes, "exchanges": exchanges, "branches": branches}


def from_tables(
    tables: JsonObject, threads: Mapping[str, ThreadWriter]
) -> tuple[list[Node], list[Exchange], list[Branch]]:
    exchanges = [Exchange(*row) for row in tables["exchanges"]]
    branches = [
        Branch(threads[id], exchanges[at], first) for id, at, first, _ in tables["branches"]
    ]
    nodes = [
        Node(uuid, ref, None, exchanges[exchange], branches[branch], step, answers)
        for uuid, ref, step, answers, exchange, branch, _, _ in tables["nodes"]
    ]
    for node, (*_, parent, previous) in zip(nodes, tables["nodes"], strict=True):
        node.parent = None if parent is None else nodes[parent]
        node.previous = None if previous is None else nodes[previous]
    for each, (*_, tip) in zip(branches, tables["branches"], strict=True):
        each.tip = nodes[tip]
    return nodes, exchanges, branches
