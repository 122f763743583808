"""The trees of a transcript, each laid out as a live thread and the branches that it abandoned.

Two lines under one parent are seldom a branch. So lines are grouped into exchanges, each a prompt
or a reply with all its blocks and results, and only a new exchange under an earlier one branches.
"""

from collections.abc import Hashable, Iterable, Iterator

from unspool.adapter import BadRecord, Context, ThreadWriter
from unspool.adapter.reader import Ref
from unspool.formats.claude_code import lines, tools
from unspool.formats.claude_code.nodes import Branch, Exchange, Node, Steps
from unspool.formats.claude_code.steps import (
    NO_HINT,
    LineHint,
    UsageTotals,
)
from unspool.formats.claude_code.tables import Numbers, from_tables
from unspool.formats.claude_code.usage import UsageCounter
from unspool.formats.transcripts import TITLE_WIDTH
from unspool.model.origin import Origin
from unspool.values.fields import lenient
from unspool.values.preview import clip, one_line
from unspool.values.types import Json, JsonObject

_ENDS = ("head", "tail")


class Tree:
    """The branches of one session or sub-agent. `thread` always shows the live one."""

    def __init__(self, context: Context, thread: ThreadWriter, session_id: str) -> None:
        self.thread = thread
        self._session_id = session_id
        self.nodes: dict[str, Node] = {}
        self._context = context
        self._usage = UsageCounter()
        self._live = Branch(thread, Exchange(0))
        # Oldest first.
        self._abandoned: list[Branch] = []
        self._first_ids: set[str] = set()
        self._root = self._latest = Node("", 0, None, self._live.exchange, self._live, 0)
        self._live.tip = self._root
        # Those of the live branch.
        self._steps = Steps([self._root])
        self._last_reply_id: str | None = None
        self._waiting_calls: dict[str, Node] = {}
        self._by_parent_and_time: dict[tuple[Node, str | None], Node] = {}
        self._totals_are_behind = self.names_are_stale = False
        # Earlier lines that a compaction has written again or kept: what hangs from them is new.
        self._carried_over: set[Node] = set()

    def add_outside(self, ref: Ref, line: JsonObject) -> None:
        """Add a step for a line that has no place in the tree."""
        hint = self._with_usage(line, self._live, NO_HINT, lines.reply_id(line))
        if line.get("type") != "cost-state" or hint is not None:
            self.thread.append(ref, line, hint)

    def add(self, ref: Ref, line: JsonObject, *, in_loop: bool = False) -> None:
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
        if may_rewind and self._abandoned:
            # Whoever has gone back once is likely to again, and then to just before a prompt.
            self.thread.expect_return()
        hint = NO_HINT if broken_link is None else LineHint(broken_link=broken_link)
        if exchange is not before and exchange.reply_id is not None:
            if exchange.reply_id == self._last_reply_id:
                hint = hint._replace(reuses_id=True)
            self._last_reply_id = exchange.reply_id
        if lines.is_boundary(line):
            hint = self._compaction(line, hint)
        elif _is_dialogue(line) and not exchange.is_compaction:
            self._carried_over.clear()
        exchange.has_result |= call is not None
        reply = exchange if line.get("type") == "assistant" else line["uuid"]
        node = self._append(
            branch, ref, line, self._with_usage(line, branch, hint, reply), parent, exchange
        )
        node.answers = call.step if call else None
        if _is_dialogue(line) and exchange is branch.exchange:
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
        """Whether the line repeats an earlier one. Some versions do that, even under a new uuid."""
        time = lenient(line, "timestamp", str)
        twin = self.nodes.get(line["uuid"]) or (
            time and self._by_parent_and_time.get((parent, time))
        )
        if not twin or _content_of(self._context.record(twin.ref)) != _content_of(line):
            return False
        self.nodes[line["uuid"]] = twin
        self._carried_over.add(twin)
        return True

    def _place(self, line: JsonObject, parent: Node, call: Node | None) -> tuple[Branch, Exchange]:
        """The branch and exchange that a line belongs to. This may rewind the live thread."""
        live = self._live
        reply_id = lines.reply_id(line) if line.get("type") == "assistant" else None
        if live.exchange.is_continued_by(line):
            return live, live.exchange
        if call is not None or not _is_dialogue(line):
            anchor = call or parent
            # A result that comes late is the parent of what follows it, which is no rewind.
            if self._steps.holds(anchor):
                return live, live.exchange if call else anchor.exchange
            return anchor.branch, anchor.exchange
        if parent.exchange is not live.exchange or not self._steps.holds(parent):
            self._go_back_to(parent)
        is_compaction = lines.is_boundary(line) or bool(line.get("isCompactSummary"))
        self._live.exchange = Exchange(0, reply_id, lines.request_of(line), False, is_compaction)
        return self._live, self._live.exchange

    def _append(
        self,
        branch: Branch,
        ref: Ref,
        line: JsonObject,
        hint: LineHint | None,
        parent: Node | None,
        exchange: Exchange,
    ) -> Node:
        step = branch.thread.last + 1
        node = Node(line["uuid"], ref, parent, exchange, branch, step, None, branch.tip)
        branch.thread.append(ref, line, hint)
        self.nodes[node.uuid] = branch.tip = node
        if branch is self._live:
            self._steps.pad(step - 1)
            self._steps.append(node)
        return node

    def _with_usage(
        self, line: JsonObject, branch: Branch, hint: LineHint, reply: Hashable
    ) -> LineHint | None:
        """Count the line's usage, and return its finished hint; None if that would be empty."""
        is_copy = lines.is_copied(line, self._session_id)
        try:
            changed = not is_copy and self._usage.take(line, reply)
        except BadRecord as error:
            return hint._replace(bad_usage=str(error))
        if branch is self._live and (changed or self._totals_are_behind):
            hint, self._totals_are_behind = hint._replace(totals=self._usage.total), False
        return None if hint == NO_HINT else hint

    def _compaction(self, line: JsonObject, hint: LineHint) -> LineHint:
        """Add to the hint which messages a compaction keeps.

        The line lists them one by one, or names a stretch from its head to its tail.
        """
        facts = line.get("compactMetadata")
        listed, segment = (
            lenient(facts, f"preserved{key}", dict) for key in ("Messages", "Segment")
        )
        uuids = (uuid for uuid in lenient(listed, "uuids", list) or [] if type(uuid) is str)
        nodes = [self.nodes[uuid] for uuid in uuids if uuid in self.nodes]
        head, tail = (self.nodes.get(lenient(segment, f"{end}Uuid", str) or "") for end in _ENDS)
        if listed is None and head and tail:
            nodes = list(filter(None, self._steps[head.step : tail.step + 1]))
        elif listed is None and segment is not None:
            return hint._replace(broken_link="the messages that it preserves are not in the file")
        self._carried_over.update(nodes)
        records = self._lines_of(nodes)
        return hint._replace(
            preserved=tuple(dict.fromkeys(filter(None, map(lines.reply_id, records)))),
            summary_is_last=lenient(listed or segment, "anchorUuid", str) == line["uuid"],
        )

    # Rewinds

    def _go_back_to(self, parent: Node) -> None:
        """Make the live thread end with the exchange of `parent`, and keep what it had."""
        left = self._live
        source = left if self._steps.holds(parent) else parent.branch
        steps = self._steps if source is left else source.steps()
        steps.pad(source.thread.last)
        carried: list[tuple[Node, LineHint | None]] = []
        if source is not left and parent.exchange is source.exchange:
            cut, self._live = source.thread.last, source
            self._abandoned.remove(source)
        else:
            cut, carried = _branch_point(steps, source.thread, parent)
            self._live = Branch(source.thread, parent.exchange)
        del steps[cut + 1 :]
        self._steps, self._live.tip = steps, next(filter(None, reversed(steps)))
        # The session's own thread stays the live one, because callers hold on to it.
        left.first_id = _take_free(f"{self.thread.id}~{self._latest.uuid}", self._first_ids)
        temporary_id = self._context.free_id(left.first_id)
        # The lines that lead up to the new prompt were never part of the other branch.
        leading = {node for node, _ in carried if node.answers is None}
        if source is left:
            last = left.take_back(leading, self.thread.last)
            left.thread = self.thread.abandon(cut, temporary_id, last)
        else:
            left.thread = self.thread.branch(self.thread.last, temporary_id)
            self.thread.rebase(source.thread, cut)
            if source is self._live:
                self._first_ids.remove(source.first_id)
                source.thread.drop()
            else:
                source.thread.truncate(source.take_back(leading, source.thread.last))
        left.thread.parent, left.thread.project = self.thread.parent, self.thread.project
        self._abandoned.append(left)
        self._live.thread = self.thread
        for node, hint in carried:
            line = self._context.record(node.ref)
            above = node.parent and self.nodes.get(node.parent.uuid)
            again = self._append(self._live, node.ref, line, hint, above, parent.exchange)
            again.answers = node.answers
        self._totals_are_behind = True
        self.names_are_stale = True

    def call_with_prompt(self, prompt: str | None) -> str | None:
        """The id of the one waiting call that gives a sub-agent this prompt."""
        found = {
            _id(block, "id")
            for line in self._lines_of(self._waiting_calls.values() if prompt else ())
            for block in lines.blocks_in(line, "tool_use")
            if block.get("name") in tools.AGENT_TOOLS
            and lenient(block.get("input"), "prompt", str) == prompt
        }
        return found.pop() if len(found) == 1 else None

    def live_lines(self) -> Iterator[JsonObject]:
        return self._lines_of(filter(None, self._steps[1:]))

    def name_branches(self) -> None:
        """Give each abandoned branch its id, title and origin.

        Its origin is the most recent thread that shares most of its steps.
        """
        self.names_are_stale = False
        shared = dict.fromkeys(self._steps, self.thread)
        wanted: dict[ThreadWriter, str] = {}
        for branch in reversed(self._abandoned):
            own = []
            for node in branch.tip.lineage():
                if node in shared:
                    break
                own.append(node)
            if not own:
                continue
            shared.update(dict.fromkeys(own, branch.thread))
            wanted[branch.thread] = f"{self.thread.id}~{own[-1].uuid}"
            above = wanted.get(shared[node], self.thread.id)
            branch.thread.origin = Origin(above, own[-1].step - 1, "branch")
            branch.thread.title = next(self._prompts(own), "abandoned branch")
        self._rename(wanted)

    def _rename(self, wanted: dict[ThreadWriter, str]) -> None:
        """Where branches want one id, who gets it must not depend on how often they were named."""
        first_ids = {each.thread: each.first_id for each in self._abandoned}
        ids = {each: id for each, id in first_ids.items() if wanted.get(each, id) == id}
        taken = set(ids.values())
        ids |= {each: _take_free(id, taken) for each, id in wanted.items() if each not in ids}
        renamed = [each for each, id in ids.items() if each.id != id]
        # In two rounds, because one branch may be taking over the name of another.
        for thread in renamed:
            thread.rename(self._context.free_id(f"{thread.id}~"))
        for thread in renamed:
            thread.rename(self._context.free_id(ids[thread]))

    def _prompts(self, own: list[Node]) -> Iterator[str]:
        for line in self._lines_of(own[:-6:-1]):
            if prompt := one_line(lines.typed_prompt(line) or "", TITLE_WIDTH):
                yield prompt

    def _lines_of(self, nodes: Iterable[Node]) -> Iterator[JsonObject]:
        return (self._context.record(node.ref) for node in nodes)

    # Resuming

    def save(self) -> JsonObject:
        numbers = Numbers()
        node, exchange = numbers.nodes.of, numbers.exchanges.of
        counts, *others = self._usage.total
        twins, replies = self._by_parent_and_time.items(), self._usage.by_reply
        return {
            "thread": self.thread.id,
            "session": self._session_id,
            "root": node(self._root),
            "names": {uuid: node(each) for uuid, each in self.nodes.items() if uuid != each.uuid},
            "nodes": [node(each) for uuid, each in self.nodes.items() if uuid == each.uuid],
            "latest": node(self._latest),
            "branches": [numbers.branches.of(each) for each in (*self._abandoned, self._live)],
            "last_reply": self._last_reply_id,
            "waiting": {call_id: node(each) for call_id, each in self._waiting_calls.items()},
            "twin_parents": [node(parent) for (parent, _), _ in twins],
            "twin_times": [time for (_, time), _ in twins],
            "twins": [node(each) for _, each in twins],
            "carried_over": sorted(map(node, self._carried_over)),
            "totals_are_behind": self._totals_are_behind,
            "usage": [list(counts), *others],
            "replies": [exchange(key) if isinstance(key, Exchange) else key for key in replies],
            "unfinished": [unfinished for _, unfinished in replies.values()],
            "counts": [[own[at] for own, _ in replies.values()] for at in range(len(counts))],
            # Last, once everything that it must hold has its number.
            "parts": numbers.tables(),
        }

    @classmethod
    def resumed(cls, context: Context, saved: JsonObject) -> "Tree":
        tree = cls(context, context.threads[saved["thread"]], saved["session"])
        nodes, exchanges, branches = from_tables(saved["parts"], context.threads)
        node = nodes.__getitem__
        tree.nodes = {each.uuid: each for each in map(node, saved["nodes"])}
        tree.nodes.update((uuid, node(at)) for uuid, at in saved["names"].items())
        tree._root, tree._latest = node(saved["root"]), node(saved["latest"])
        *tree._abandoned, tree._live = (branches[at] for at in saved["branches"])
        tree._first_ids = {each.first_id for each in tree._abandoned}
        tree._steps = tree._live.steps()
        tree._last_reply_id = saved["last_reply"]
        tree._waiting_calls = {call_id: node(at) for call_id, at in saved["waiting"].items()}
        places = zip(map(node, saved["twin_parents"]), saved["twin_times"], strict=True)
        tree._by_parent_and_time = dict(zip(places, map(node, saved["twins"]), strict=True))
        tree._carried_over = set(map(node, saved["carried_over"]))
        tree._totals_are_behind = saved["totals_are_behind"]
        counts, *others = saved["usage"]
        tree._usage.total = UsageTotals(tuple(counts), *others)
        replies = (exchanges[key] if type(key) is int else key for key in saved["replies"])
        counted = zip(zip(*saved["counts"], strict=True), saved["unfinished"], strict=True)
        tree._usage.by_reply = dict(zip(replies, counted, strict=True))
        return tree


def _branch_point(
    nodes: Steps, thread: ThreadWriter, parent: Node
) -> tuple[int, list[tuple[Node, LineHint | None]]]:
    """The last step that a branch from `parent` shares, and the later lines that it needs."""
    exchange = parent.exchange
    cut = exchange.last
    path: list[Node] = []
    above: Node | None = parent
    while above is not None and above.step > exchange.last and nodes.holds(above):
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
    return cut, [(node, thread.hint(node.step)) for node in later]


def _take_free(wanted: str, taken: set[str]) -> str:
    """`wanted`, or else `wanted-2` and so on. It is added to `taken`."""
    id, number = wanted, 1
    while id in taken:
        number += 1
        id = f"{wanted}-{number}"
    taken.add(id)
    return id


def _is_dialogue(line: JsonObject) -> bool:
    """Whether the line moves the conversation on, and does not just accompany it."""
    kind = line.get("type")
    return (
        kind == "assistant"
        or (kind == "user" and not line.get("isMeta"))
        or lines.is_boundary(line)
    )


def _id(block: JsonObject, key: str) -> str:
    return lenient(block, key, str) or ""


def _content_of(line: JsonObject) -> list[Json]:
    """The parts of a line that stay the same when it is written again."""
    message = lenient(line, "message", dict) or {}
    parts = (line.get(key) for key in ("type", "subtype", "content", "attachment", "data"))
    return [message.get("id"), message.get("content"), *parts]
