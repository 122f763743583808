"""The trees of a transcript, each laid out as a live thread and the branches that it abandoned.

Two lines under one parent are seldom a branch. So lines are grouped into exchanges, each a prompt
or a reply with all its blocks and results, and only a new exchange under an earlier one branches.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from unspool.adapter import BadRecord, Context, Reader, ThreadWriter
from unspool.adapter.reader import Ref, Work
from unspool.formats import transcripts
from unspool.formats.claude_code import lines, sessions, tools
from unspool.formats.claude_code.sessions import Titles
from unspool.formats.claude_code.steps import (
    NO_HINT,
    TOKEN_KEYS,
    UNREPORTED,
    Counts,
    LineHint,
    UsageTotals,
)
from unspool.formats.transcripts import TITLE_WIDTH
from unspool.model.origin import Origin
from unspool.model.usage import add_known, checked_cost, token_usage
from unspool.values.fields import as_object, lenient, optional, required, without_nulls
from unspool.values.preview import clip, one_line
from unspool.values.types import Json, JsonObject

# A line may be written shortly before its parent. This many lines wait for one to turn up.
_LINES_HELD_BACK = 100
_THREAD_METADATA = ("cwd", "version", "gitBranch")
_AGENT_METADATA = ("agentType", "toolUseId")
_ENDS = ("head", "tail")


class UsageCounter:
    """Sums usage over every branch, since an abandoned one was paid for too.

    Every line of a reply repeats its usage, and only the last one counts.
    """

    def __init__(self) -> None:
        self.total = UsageTotals()
        self._by_reply: dict[Hashable, tuple[Counts, bool]] = {}

    def take(self, line: JsonObject, reply_id: Hashable) -> bool:
        """Count a line, and return whether the total changed. Raises `BadRecord`."""
        before = self.total
        if line.get("type") == "cost-state":
            self.total = before._replace(cost=checked_cost(required(line, "totalCostUSD", float)))
        elif (usage := optional(lines.response_in(line), "usage", dict)) is not None:
            self._count(reply_id, usage, lines.response_in(line).get("stop_reason") is None)
        return self.total != before

    def _count(self, reply_id: Hashable, usage: JsonObject, unfinished: bool) -> None:
        # With an advisor or a compaction inside a reply, only its iterations have all the tokens.
        counts = UNREPORTED
        for part in optional(usage, "iterations", list) or [usage]:
            checked = token_usage(
                **{key: as_object(part, "an iteration").get(key) for key in TOKEN_KEYS}
            )
            counts = tuple(map(add_known, counts, (checked[key] for key in TOKEN_KEYS)))
        earlier, was_unfinished = self._by_reply.get(reply_id, (UNREPORTED, False))
        summed = tuple(
            add_known(total if old is None else add_known(total, -old), new)
            for total, old, new in zip(self.total.counts, earlier, counts, strict=True)
        )
        token_usage(**dict(zip(TOKEN_KEYS, summed, strict=True)))
        self._by_reply[reply_id] = counts, unfinished
        replies = self.total.unfinished_replies + unfinished - was_unfinished
        self.total = UsageTotals(summed, replies, self.total.cost)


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


@dataclass(eq=False)
class Branch:
    """One path from the root, and the thread that shows it. `exchange` is its latest."""

    thread: ThreadWriter
    exchange: Exchange
    # By step. None stands for steps that are outside the tree.
    nodes: list[Node | None] = field(default_factory=list)

    def holds(self, node: Node) -> bool:
        return node.step < len(self.nodes) and self.nodes[node.step] is node

    def pad(self) -> None:
        """Make `nodes` as long as the thread, which also has steps from outside the tree."""
        self.nodes += [None] * (self.thread.last + 1 - len(self.nodes))

    def take_back(self, last_nodes: set[Node]) -> None:
        """Remove the steps at the end that are among `last_nodes`."""
        while self.nodes[-1] in last_nodes:
            self.nodes.pop()
        self.thread.truncate(len(self.nodes) - 1)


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
        self._root = self._latest = Node("", 0, None, self._live.exchange, self._live, 0)
        self._live.nodes.append(self._root)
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
        hint = LineHint(broken_link=broken_link)
        if exchange is not before and exchange.reply_id is not None:
            hint = hint._replace(reuses_id=exchange.reply_id == self._last_reply_id)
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
        ref: Ref,
        line: JsonObject,
        hint: LineHint | None,
        parent: Node | None,
        exchange: Exchange,
    ) -> Node:
        branch.pad()
        node = Node(line["uuid"], ref, parent, exchange, branch, len(branch.nodes))
        branch.thread.append(ref, line, hint)
        branch.nodes.append(node)
        self.nodes[node.uuid] = node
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
            nodes = list(filter(None, self._live.nodes[head.step : tail.step + 1]))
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
        source = left if left.holds(parent) else parent.branch
        source.pad()
        carried: list[tuple[Node, LineHint | None]] = []
        if source is not left and parent.exchange is source.exchange:
            cut, self._live = len(source.nodes) - 1, source
            self._abandoned.remove(source)
        else:
            cut, carried = _branch_point(source, parent)
            self._live = Branch(source.thread, parent.exchange, source.nodes[: cut + 1])
        left.pad()
        # The session's own thread stays the live one, because callers hold on to it.
        temporary_id = self._context.free_id(f"{self.thread.id}~{self._latest.uuid}")
        left.thread = self.thread.branch(len(left.nodes) - 1, temporary_id)
        left.thread.parent, left.thread.project = self.thread.parent, self.thread.project
        self._abandoned.append(left)
        self.thread.rebase(source.thread, cut)
        if source is self._live:
            source.thread.drop()
        else:
            # The lines that lead up to the new prompt were never part of the other branch.
            source.take_back({node for node, _ in carried if node.answers is None})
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
        return self._lines_of(filter(None, self._live.nodes[1:]))

    def name_branches(self) -> None:
        """Give each abandoned branch its id, title and origin.

        Its origin is the most recent thread that shares most of its steps.
        """
        self.names_are_stale = False
        shared = dict.fromkeys(self._live.nodes, self.thread)
        wanted: dict[ThreadWriter, str] = {}
        for branch in reversed(self._abandoned):
            own = []
            for node in filter(None, reversed(branch.nodes)):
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
        renamed = [each for each, name in wanted.items() if each.id != name]
        # In two rounds, because one branch may be taking over the name of another.
        for thread in renamed:
            thread.rename(self._context.free_id(f"{thread.id}~"))
        for thread in renamed:
            thread.rename(self._context.free_id(wanted[thread]))

    def _prompts(self, own: list[Node]) -> Iterator[str]:
        for line in self._lines_of(own[:-6:-1]):
            if prompt := one_line(lines.typed_prompt(line) or "", TITLE_WIDTH):
                yield prompt

    def _lines_of(self, nodes: Iterable[Node]) -> Iterator[JsonObject]:
        return (self._context.record(node.ref) for node in nodes)


def _branch_point(source: Branch, parent: Node) -> tuple[int, list[tuple[Node, LineHint | None]]]:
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
    return cut, [(node, source.thread.hint(node.step)) for node in later]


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


class TranscriptReader(Reader):
    """Routes each line of a file to the tree of its session, or of a sub-agent inside it."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._session: Tree | None = None
        self._latest: Tree | None = None
        self._agents: dict[str, Tree] = {}
        self._tree_of: dict[str, Tree] = {}
        self._session_titles = Titles()
        self._titles: dict[Tree, Titles] = {}
        self._held: list[tuple[Ref, JsonObject]] = []
        # Lines outside the tree that came before the first thread was opened.
        self._unclaimed: list[tuple[Ref, JsonObject]] = []

    def record(self, record: Json, ref: Ref) -> None:
        kind = optional(as_object(record, "a line"), "type", str)
        optional(record, "parentUuid", str)
        if not optional(record, "uuid", str):
            if kind in lines.TITLES:
                self._session_titles.take(record)
                return
            if kind in lines.BOOKKEEPING:
                return
        if self._held or self._awaited_by(record):
            self._held.append((ref, record))
            self._release(keeping=_LINES_HELD_BACK)
        else:
            self._route(ref, record)

    def caught_up(self) -> Work:
        self._release()
        if self._unclaimed:
            self._tree_for(self._unclaimed[0][1])
        for tree, titles in self._titles.items():
            if tree.names_are_stale:
                tree.name_branches()
                titles.start_over(tree.live_lines())
            tree.thread.title = titles.best(tree.nodes)
        yield None

    def damaged(self, text: str, line: int | None, cause: str) -> None:
        self._release()
        if self._latest is None:
            self.context.report(line, cause)
        else:
            super().damaged(text, line, cause)

    def likeliest_owner(self, candidates: Sequence[ThreadWriter]) -> ThreadWriter:
        # A sub-agent's lines name its session too, and an abandoned branch gets no new ones.
        assert self._latest is not None
        return self._latest.thread

    def _awaited_by(self, line: JsonObject) -> str | None:
        """The uuid of the line's parent, if that has not been routed yet."""
        parent = lines.parent_of(line) if line.get("uuid") else None
        return None if parent in self._tree_of else parent

    def _release(self, keeping: int = 0) -> None:
        """Route the held lines in the order of the file, but each after its parent."""
        while self._held:
            positions = {line.get("uuid"): at for at, (_, line) in enumerate(self._held)}
            position, visited = 0, {0}
            while (awaited := self._awaited_by(self._held[position][1])) and awaited in positions:
                position = positions[awaited]
                if position in visited:
                    break
                visited.add(position)
            in_loop = awaited is not None and awaited in positions
            if awaited and not in_loop and len(self._held) <= keeping:
                return
            self._route(*self._held.pop(position), in_loop=in_loop)

    def _route(self, ref: Ref, line: JsonObject, *, in_loop: bool = False) -> None:
        if line.get("uuid"):
            self._latest = self._tree_of[line["uuid"]] = tree = self._tree_for(line)
            tree.add(ref, line, in_loop=in_loop)
            self._titles[tree].take(line)
            if tree.thread.project is None:
                tree.thread.project = lenient(line, "cwd", str)
        elif self._latest is None:
            self._unclaimed.append((ref, line))
        else:
            named = self._agents.get(lines.agent_of(line) or "")
            (named or self._session or self._latest).add_outside(ref, line)

    def _tree_for(self, line: JsonObject) -> Tree:
        if not lines.is_sidechain(line):
            if self._session is None:
                session_id = sessions.session_id(self.context.stem, line)
                self._session = self._open(session_id, line, self._session_titles)
            return self._session
        agent_id = sessions.agent_id(self.context.stem, line)
        if agent_id is None:
            above = self._tree_of.get(lines.parent_of(line) or "")
            if above is not None and above is not self._session:
                return above
            agent_id = line.get("uuid") or self.context.stem
        if agent_id not in self._agents:
            self._agents[agent_id] = self._open_agent(agent_id, line)
        return self._agents[agent_id]

    def _open_agent(self, agent_id: str, line: JsonObject) -> Tree:
        facts = sessions.agent_metadata(Path(self.context.file))
        tree = self._open(agent_id, line, Titles(lenient(facts, "description", str)))
        tree.thread.parent = sessions.session_id(self.context.stem, line)
        tree.thread.metadata |= without_nulls({key: facts.get(key) for key in _AGENT_METADATA})
        tree.thread.parent_call = lenient(facts, "toolUseId", str)
        if tree.thread.parent_call is None and self._session is not None:
            tree.thread.parent_call = self._session.call_with_prompt(lines.typed_prompt(line))
        return tree

    def _open(self, thread_id: str, line: JsonObject, titles: Titles) -> Tree:
        thread = self.context.open_thread(self.context.free_id(thread_id))
        session_id = sessions.session_id(self.context.stem, line)
        thread.metadata = without_nulls({key: lenient(line, key, str) for key in _THREAD_METADATA})
        with thread.start() as doc:
            transcripts.start_state(doc, "todos")
            doc.update_run(session_id=session_id)
        self._latest = tree = Tree(self.context, thread, session_id)
        self._titles[tree] = titles
        unclaimed, self._unclaimed = self._unclaimed, []
        for ref, early in unclaimed:
            tree.add_outside(ref, early)
        return tree
