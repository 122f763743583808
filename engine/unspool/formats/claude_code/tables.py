"""The parts of a tree as tables of JSON, in which they name one another by row."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from operator import attrgetter
from typing import Generic, TypeVar

from unspool.adapter import ThreadWriter
from unspool.formats.claude_code.nodes import Branch, Exchange, Node
from unspool.values.types import Json, JsonObject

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
        listed = self.nodes.items
        parents, earlier = [], []
        # The list grows while it is gone through.
        for each in listed:
            parents.append(each.parent and node(each.parent))
            earlier.append(each.previous and node(each.previous))
        # By column, which is many times quicker to parse than a list for each row.
        return {
            "nodes": _columns(listed, "uuid", "ref", "step", "answers"),
            "places": [
                [exchange(each.exchange) for each in listed],
                [branch(each.branch) for each in listed],
            ],
            "links": [parents, earlier],
            "exchanges": _columns(self.exchanges.items, *(each.name for each in fields(Exchange))),
            "branches": branches,
        }


def _columns(items: Sequence[object], *names: str) -> list[list[Json]]:
    return [list(map(attrgetter(name), items)) for name in names]


def from_tables(
    tables: JsonObject, threads: Mapping[str, ThreadWriter]
) -> tuple[list[Node], list[Exchange], list[Branch]]:
    exchanges = list(map(Exchange, *tables["exchanges"]))
    branches = [
        Branch(threads[id], exchanges[at], first) for id, at, first, _ in tables["branches"]
    ]
    rows = zip(*tables["nodes"], *tables["places"], strict=True)
    nodes = [
        Node(uuid, ref, None, exchanges[exchange], branches[branch], step, answers)
        for uuid, ref, step, answers, exchange, branch in rows
    ]
    for node, parent, previous in zip(nodes, *tables["links"], strict=True):
        node.parent = None if parent is None else nodes[parent]
        node.previous = None if previous is None else nodes[previous]
    for each, (*_, tip) in zip(branches, tables["branches"], strict=True):
        each.tip = nodes[tip]
    return nodes, exchanges, branches
