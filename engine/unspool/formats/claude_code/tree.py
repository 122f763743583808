"""The tree of one conversation, laid out as a live thread and the branches that it abandoned.

Two lines under one parent are seldom a branch. So lines are grouped into exchanges, each a prompt
or a reply with all its blocks and results, and only a new exchange under an earlier one branches.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from unspool.errors import BadRecord
from unspool.formats.claude_code import lines
from unspool.formats.claude_code.folding import PLAIN, Note
from unspool.formats.claude_code.spending import Spending
from unspool.formats.reader import Context
from unspool.formats.transcripts import TITLE_WIDTH
from unspool.model.origin import Origin
from unspool.replay.timeline import Timeline
from unspool.values.fields import lenient
from unspool.values.preview import clip, one_line
from unspool.values.types import Json, JsonObject

_ENDS = ("head", "tail")


@dataclass(slots=True, eq=False)
class Exchange:
    """`last` is the step of its last block or result before another exchange began."""

    last: int
    reply_id: str | None = None
    request: str | None = None
    has_result: bool = False
    is_compaction: bool = False

    def is_continued_by(self, line: JsonObject) -> bool:
        """Some gateways give every reply the same id, so that alone does not show it."""
        if line.get("type") != "assistant" or lines.reply_id(line) != self.reply_id:
            return False
        if self.request != lines.request_of(line) or line.get("apiBlockIndex") == 0:
            return False
        # A tool may start while its reply still streams, but only further calls come after it.
        has_marks = self.request is not None or "apiBlockIndex" in line
        return has_marks or not self.has_result or bool(lines.blocks_in(line, "tool_use"))


@dataclass(slots=True, eq=False)
class Node:
    uuid: str
    handle: int
    parent: "Node | None"
    exchange: Exchange
    # The branch that it was first put on. Those that share it give it the same step number.
    branch: "Branch"
    step: int
    # For a tool result: the step of its call.
    answers: int | None = None


@dataclass(eq=False)
class Branch:
    timeline: Timeline
    exchange: Exchange
    # By step. None stands for steps that are outside the tree.
    nodes: list[Node | None] = field(default_factory=list)

    def holds(self, node: Node) -> bool:
        return node.step < len(self.nodes) and self.nodes[node.step] is node

    def pad(self) -> None:
        self.nodes += [None] * (self.timeline.history.last + 1 - len(self.nodes))

    def take_back(self, last_nodes: set[Node]) -> None:
        while self.nodes[-1] in last_nodes:
            self.nodes.pop()
        self.timeline.history.revise(len(self.nodes) - 1)


class Tree:
    def __init__(self, context: Context, timeline: Timeline) -> None:
        self.timeline = timeline
        self.nodes: dict[str, Node] = {}
        self._context = context
        self._spending = Spending()
        self._live = Branch(timeline, Exchange(0))
        # Oldest first.
        self._abandoned: list[Branch] = []
        self._root = self._latest = Node("", 0, None, self._live.exchange, self._live, 0)
        self._live.nodes.append(self._root)
        self._last_reply_id: str | None = None
        self._waiting_calls: dict[str, Node] = {}
        self._by_parent_and_time: dict[tuple[Node, str | None], Node] = {}
        self._totals_are_behind = self.names_are_stale = False
        # Earlier lines that a compaction has written again or kept: what hangs from them is new.
        self._carried_over: set[Node] = set()

    def add_outside(self, handle: int, line: JsonObject) -> None:
        """A step for a line that has no place in the tree."""
        note = self._note(line, self._live, PLAIN, lines.reply_id(line))
        if line.get("type") != "cost-state" or note is not None:
            self.timeline.history.add(handle, line, note)

    def add(self, handle: int, line: JsonObject, *, in_loop: bool = False) -> None:
        parent, broken_link = self._parent(line, in_loop)
        if self._is_replay(line, parent):
            return
        # A new prompt under an earlier line is a rewind, unless it follows a summary.
        may_rewind = lines.typed_prompt(line) and not self._live.exchange.is_compaction
        if parent in self._carried_over and not may_rewind:
            parent = self._latest
        results = lines.blocks_in(line, "tool_result")
        calls = [self._waiting_calls.pop(_id(block, "tool_use_id"), None) for block in results]
        call = next(filter(None, calls), None)
        before = self._live.exchange
        branch, exchange = self._place(line, parent, call)
        note = Note(broken_link=broken_link)
        if exchange is not before and exchange.reply_id is not None:
            note = note._replace(reuses_id=exchange.reply_id == self._last_reply_id)
            self._last_reply_id = exchange.reply_id
        if lines.is_boundary(line):
            note = self._compaction(line, note)
        elif _is_spoken(line) and not exchange.is_compaction:
            self._carried_over.clear()
        exchange.has_result |= call is not None
        reply = exchange if line.get("type") == "assistant" else line["uuid"]
        node = self._append(
            branch, handle, line, self._note(line, branch, note, reply), parent, exchange
        )
        node.answers = call.step if call else None
        if _is_spoken(line) and exchange is branch.exchange:
            exchange.last = node.step
        for block in lines.blocks_in(line, "tool_use"):
            self._waiting_calls[_id(block, "id")] = node
        self._by_parent_and_time[parent, lenient(line, "timestamp", str)] = node
        if branch is self._live and exchange is branch.exchange:
            self._latest = node

    def _parent(self, line: JsonObject, in_loop: bool) -> tuple[Node, str | None]:
        """The line's parent, or else the latest line and what is wrong with its link."""
        uuid = lines.parent_of(line)
        if uuid is None:
            starts_anew = "parentUuid" in line and not lines.is_boundary(line)
            return self._root if starts_anew else self._latest, None
        if uuid in self.nodes:
            return self.nodes[uuid], None
        trouble = "leads back to it in a loop" if in_loop else "is not among the earlier lines"
        return self._latest, f"the line's parent {clip(uuid, 40)} {trouble}"

    def _is_replay(self, line: JsonObject, parent: Node) -> bool:
        """Some versions write lines again, under the same uuid or a new one."""
        time = lenient(line, "timestamp", str)
        twin = self.nodes.get(line["uuid"]) or (
            time and self._by_parent_and_time.get((parent, time))
        )
        if not twin or _substance(self._context.store.record(twin.handle)) != _substance(line):
            return False
        self.nodes[line["uuid"]] = twin
        self._carried_over.add(twin)
        return True

    def _place(self, line: JsonObject, parent: Node, call: Node | None) -> tuple[Branch, Exchange]:
        live = self._live
        reply_id = lines.reply_id(line) if line.get("type") == "assistant" else None
        if live.exchange.is_continued_by(line):
            return live, live.exchange
        if call is not None or not _is_spoken(line):
            anchor = call or parent
            # A result that comes late is the parent of what follows it, which is no rewind.
            if live.holds(anchor):
                return live, live.exchange if call else anchor.exchange
            return anchor.branch, anchor.exchange
        if parent.exchange is not live.exchange or not live.holds(parent):
            self._go_back_to(parent)
        is_compaction = lines.is_boundary(line) or bool(line.get("isCompactSummary"))
        self._live.exchange = Exchange(0, reply_id, lines.request_of(line), False, is_compaction)
        return self._live, self._live.exchange

    def _append(
        self,
        branch: Branch,
        handle: int,
        line: JsonObject,
        note: Note | None,
        parent: Node | None,
        exchange: Exchange,
    ) -> Node:
        branch.pad()
        node = Node(line["uuid"], handle, parent, exchange, branch, len(branch.nodes))
        branch.timeline.history.add(handle, line, note)
        branch.nodes.append(node)
        self.nodes[node.uuid] = node
        return node

    def _note(self, line: JsonObject, branch: Branch, note: Note, reply: Hashable) -> Note | None:
        is_copy = lines.is_copied(line, branch.timeline.history.head.run.session_id)
        try:
            changed = not is_copy and self._spending.take(line, reply)
        except BadRecord as error:
            return note._replace(bad_figure=str(error))
        if branch is self._live and (changed or self._totals_are_behind):
            note, self._totals_are_behind = note._replace(spent=self._spending.total), False
        return None if note == PLAIN else note

    def _compaction(self, line: JsonObject, note: Note) -> Note:
        """What stays is named line by line, or as a stretch from its head to its tail."""
        facts = line.get("compactMetadata")
        listed, segment = (
            lenient(facts, f"preserved{key}", dict) for key in ("Messages", "Segment")
        )
        uuids = (uuid for uuid in lenient(listed, "uuids", list) or [] if type(uuid) is str)
        nodes = [self.nodes[uuid] for uuid in uuids if uuid in self.nodes]
        head, tail = (self.nodes.get(lenient(segment, f"{end}Uuid", str) or "") for end in _ENDS)
        if listed is None and head and tail:
            nodes = list(filter(None, self._live.nodes[head.step : tail.step + 1]))
        elif listed is None and segment is not None:
            return note._replace(broken_link="the messages that it preserves are not in the file")
        self._carried_over.update(nodes)
        records = self._context.store.records(node.handle for node in nodes)
        return note._replace(
            preserved=frozenset(filter(None, map(lines.reply_id, records))),
            summary_is_last=lenient(listed or segment, "anchorUuid", str) == line["uuid"],
        )

    # Rewinds

    def _go_back_to(self, parent: Node) -> None:
        """Make the live thread end with the exchange of `parent`, and keep what it had."""
        left = self._live
        source = left if left.holds(parent) else parent.branch
        source.pad()
        carried: list[tuple[Node, Note | None]] = []
        if source is not left and parent.exchange is source.exchange:
            cut, self._live = len(source.nodes) - 1, source
            self._abandoned.remove(source)
        else:
            cut, carried = _cut_for(source, parent)
            self._live = Branch(source.timeline, parent.exchange, source.nodes[: cut + 1])
        left.pad()
        # The session's own timeline stays the live one, because callers hold on to it.
        for_now = self._unused_id(f"{self.timeline.source_id}~{self._latest.uuid}")
        left.timeline = self._context.branch(self.timeline, len(left.nodes) - 1, for_now)
        left.timeline.parent = self.timeline.parent
        self._abandoned.append(left)
        self.timeline.history.copy_from(source.timeline.history, cut)
        if source is self._live:
            self._context.drop(source.timeline)
        else:
            # The lines that lead up to the new prompt were never part of the other branch.
            source.take_back({node for node, _ in carried if node.answers is None})
        self._live.timeline = self.timeline
        for node, note in carried:
            line = self._context.store.record(node.handle)
            above = node.parent and self.nodes.get(node.parent.uuid)
            again = self._append(self._live, node.handle, line, note, above, parent.exchange)
            again.answers = node.answers
        self._totals_are_behind = True
        self.names_are_stale = True

    def live_lines(self) -> Iterator[JsonObject]:
        nodes = filter(None, self._live.nodes[1:])
        return (self._context.store.record(node.handle) for node in nodes)

    def name_branches(self) -> None:
        """Each hangs from the most recent thread that shares most of its steps."""
        self.names_are_stale = False
        shared = dict.fromkeys(self._live.nodes, self.timeline)
        wanted: dict[Timeline, str] = {}
        for branch in reversed(self._abandoned):
            own = []
            for node in filter(None, reversed(branch.nodes)):
                if node in shared:
                    break
                own.append(node)
            if not own:
                continue
            shared.update(dict.fromkeys(own, branch.timeline))
            wanted[branch.timeline] = f"{self.timeline.source_id}~{own[-1].uuid}"
            above = wanted.get(shared[node], self.timeline.source_id)
            branch.timeline.origin = Origin(above, own[-1].step - 1, "branch")
            branch.timeline.title = next(self._prompts(own), "abandoned branch")
        renamed = [each for each, name in wanted.items() if each.source_id != name]
        # In two rounds, because one branch may be taking over the name of another.
        for timeline in renamed:
            self._context.rename(timeline, self._unused_id(f"{timeline.source_id}~"))
        for timeline in renamed:
            self._context.rename(timeline, self._unused_id(wanted[timeline]))

    def _prompts(self, own: list[Node]) -> Iterator[str]:
        for line in self._context.store.records(node.handle for node in own[:-6:-1]):
            if prompt := one_line(lines.typed_prompt(line) or "", TITLE_WIDTH):
                yield prompt

    def _unused_id(self, name: str) -> str:
        while name in self._context.threads:
            name += "+"
        return name


def _cut_for(source: Branch, parent: Node) -> tuple[int, list[tuple[Node, Note | None]]]:
    """The last step that a branch from `parent` shares, and the later lines that it needs."""
    nodes, exchange = source.nodes, parent.exchange
    cut = exchange.last
    path: list[Node] = []
    above: Node | None = parent
    while above is not None and above.step > exchange.last and source.holds(above):
        path.append(above)
        above = above.parent
    leading = set(path)
    for step in range(cut + 1, len(nodes)):
        node = nodes[step]
        if node is not None and node.exchange is not exchange:
            break
        if node in leading or (node is None and cut == step - 1):
            cut = step
    later = [
        node
        for node in filter(None, nodes[cut + 1 :])
        if node in leading or (node.answers is not None and node.answers <= cut)
    ]
    notes = source.timeline.history.notes
    return cut, [(node, notes.get(node.step)) for node in later]


def _is_spoken(line: JsonObject) -> bool:
    """Whether the line moves the conversation on, and does not just accompany it."""
    kind = line.get("type")
    return (
        kind == "assistant"
        or (kind == "user" and not line.get("isMeta"))
        or lines.is_boundary(line)
    )


def _id(block: JsonObject, key: str) -> str:
    return lenient(block, key, str) or ""


def _substance(line: JsonObject) -> list[Json]:
    message = lenient(line, "message", dict) or {}
    parts = (line.get(key) for key in ("type", "subtype", "content", "attachment", "data"))
    return [message.get("id"), message.get("content"), *parts]
