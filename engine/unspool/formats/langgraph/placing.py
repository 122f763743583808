"""Keeping a thread's timelines in step with its checkpoints."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from itertools import count

from unspool.formats.langgraph.tree import Namespace, Node, branch_id, branches, enclosing
from unspool.formats.reader import Context
from unspool.model.origin import Origin
from unspool.replay.timeline import Timeline
from unspool.values.equality import equal
from unspool.values.types import JsonObject

_STEPS_BETWEEN_PAUSES = 100


@dataclass(eq=False)
class _Branch:
    timeline: Timeline
    # The record of each step from 1 on.
    records: list[JsonObject] = field(default_factory=list)
    tip: Node | None = None


class Placer:
    """An id keeps its timeline. When the head moves to another branch, the steps are revised."""

    def __init__(self, context: Context, thread_ids: Container[str]) -> None:
        self._thread_ids = thread_ids
        self._context = context
        # By the id of their first own checkpoint; the head's branch has None.
        self._branches: dict[Namespace, dict[str | None, _Branch]] = {}
        # The branch that a checkpoint is on, and its step there.
        self._places: dict[Node, tuple[_Branch, int]] = {}

    def place(self, space: Namespace) -> Iterator[None]:
        earlier, current = self._branches.get(space, {}), {}
        for number, chain in enumerate(branches(space.link())):
            key = chain[0].id if number else None
            current[key] = branch = earlier.pop(key, None) or self._open(space, key)
            branch.tip = chain[-1]
            yield from self._fill(branch, chain)
            if key is None:
                stamps = (
                    Origin.from_json(node.outline.stamp.get("origin")) for node in chain[::-1]
                )
                branch.timeline.origin = next(filter(None, stamps), None)
            elif chain[0].parent is None:
                branch.timeline.origin = Origin(current[None].timeline.source_id, None, "branch")
        for branch in earlier.values():
            self._context.drop(branch.timeline)
        self._branches[space] = current

    def adopt_subgraphs(self, spaces: dict[str, Namespace]) -> None:
        """Put each subgraph of one thread under the branch that ran it."""
        for space in spaces.values():
            for branch in self._branches.get(space, {}).values() if space.name else ():
                caller = self._caller(space, branch, spaces)
                branch.timeline.parent = caller.timeline.source_id if caller else space.thread

    def _caller(
        self, space: Namespace, branch: _Branch, spaces: dict[str, Namespace]
    ) -> _Branch | None:
        around = enclosing(space.name, branch.tip.outline) if branch.tip else []
        for name, checkpoint in [*around, ("", "")]:
            if (outer := spaces.get(name)) is None:
                continue
            node = outer.nodes.get(checkpoint)
            if node is not None and (place := self._places.get(node.heir() or node)):
                return place[0]
            if head := self._branches.get(outer, {}).get(None):
                return head
        return None

    def _open(self, space: Namespace, key: str | None) -> _Branch:
        wanted = branch_id(space.thread, space.name, key)
        # Any text can be a thread id, even what another thread's branch is called.
        names = (wanted if number == 1 else f"{wanted}-{number}" for number in count(1))
        free = (each for each in names if each not in self._context.threads)
        name = next(each for each in free if each == space.thread or each not in self._thread_ids)
        timeline = self._context.open_thread(name, self_contained=True)
        timeline.metadata = {"thread_id": space.thread, "checkpoint_ns": space.name}
        timeline.title = _title(space.name)
        return _Branch(timeline)

    def _fill(self, branch: _Branch, chain: list[Node]) -> Iterator[None]:
        history, parent = branch.timeline.history, chain[0].parent
        source, shared = self._places[parent] if parent else (branch, 0)
        wanted = source.records[:shared]
        for node in chain:
            wanted += node.records
            self._places[node] = (branch, len(wanted))
        wanted += chain[-1].tail
        kept = _common_start(branch.records, wanted)
        if parent is not None:
            branch.timeline.origin = Origin(source.timeline.source_id, shared, "branch")
        if kept < shared:
            history.copy_from(source.timeline.history, kept := shared)
        else:
            history.revise(kept)
        branch.records = wanted
        for number, record in enumerate(wanted[kept:], 1):
            handle = self._context.keep(record)
            if record["type"] == "damaged":
                history.add_damage(handle, record["cause"])
            else:
                history.add(handle, record)
            if number % _STEPS_BETWEEN_PAUSES == 0:
                yield


def _title(namespace: str) -> str | None:
    """The nodes on the way to a subgraph. A number stands for a further call by the same node."""
    title = ""
    for part in namespace.split("|"):
        if title and part.isascii() and part.isdigit() and len(part) < 10:
            title += f" (call {int(part) + 1})"
        else:
            title += f"{' › ' if title else ''}{part.partition(':')[0]}"
    return title or None


def _common_start(old: list[JsonObject], new: list[JsonObject]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    differing = (at for at, (one, other) in pairs if one is not other and not equal(one, other))
    return next(differing, min(len(old), len(new)))
