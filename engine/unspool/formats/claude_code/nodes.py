"""The parts of a transcript's tree: its lines, their exchanges, and its branches."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from unspool.adapter import ThreadWriter
from unspool.adapter.reader import Ref
from unspool.formats.claude_code import lines
from unspool.values.types import JsonObject


@dataclass(slots=True, eq=False)
class Exchange:
    """A prompt, or a reply with all its blocks and results."""

    # The step of its last block or result before another exchange began.
    last: int
    reply_id: str | None = None
    request: str | None = None
    has_result: bool = False
    is_compaction: bool = False

    def is_continued_by(self, line: JsonObject) -> bool:
        """Whether the line is a further block of this reply.

        Some gateways give every reply the same id, so that alone does not show it.
        """
        if line.get("type") != "assistant" or lines.reply_id(line) != self.reply_id:
            return False
        if self.request != lines.request_of(line) or line.get("apiBlockIndex") == 0:
            return False
        # A tool may start while its reply still streams, but only further calls come after it.
        has_marks = self.request is not None or "apiBlockIndex" in line
        return has_marks or not self.has_result or bool(lines.blocks_in(line, "tool_use"))


@dataclass(slots=True, eq=False)
class Node:
    """A line of the tree."""

    uuid: str
    ref: Ref
    parent: "Node | None"
    exchange: Exchange
    # The branch that it was first put on. Those that share it give it the same step number.
    branch: "Branch"
    step: int
    # For a tool result: the step of its call.
    answers: int | None = None
    # The line before it on every branch that holds it.
    previous: "Node | None" = None

    def lineage(self) -> Iterator["Node"]:
        """This line and those before it, latest first."""
        node: Node | None = self
        while node is not None:
            yield node
            node = node.previous


@dataclass(eq=False)
class Branch:
    """One path from the root, and the thread that shows it. `exchange` is its latest."""

    thread: ThreadWriter
    exchange: Exchange
    # Once abandoned: the id that it has unless it gets one after its first own line.
    first_id: str = ""
    # Its last line. Branches share their earlier ones through `Node.previous`.
    tip: Node = field(init=False)

    def steps(self) -> "Steps":
        steps = Steps([None] * (self.tip.step + 1))
        for node in self.tip.lineage():
            steps[node.step] = node
        return steps

    def take_back(self, last_nodes: set[Node], last_step: int) -> int:
        """Remove the steps at the end that are among `last_nodes`; return the last that stays."""
        while self.tip.step == last_step and self.tip in last_nodes and self.tip.previous:
            self.tip, last_step = self.tip.previous, last_step - 1
        return last_step


class Steps(list[Node | None]):
    """The lines of a branch, by step. None stands for steps that are outside the tree."""

    def holds(self, node: Node) -> bool:
        return node.step < len(self) and self[node.step] is node

    def pad(self, last_step: int) -> None:
        self.extend([None] * (last_step + 1 - len(self)))
