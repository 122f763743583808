"""Routing the lines of a transcript to the trees of its session and its sub-agents."""

from collections.abc import Sequence
from pathlib import Path

from unspool.adapter import BadRecord, Context, Reader, ThreadWriter
from unspool.adapter.reader import Ref, Work
from unspool.formats import transcripts
from unspool.formats.claude_code import lines, sessions
from unspool.formats.claude_code.sessions import Titles
from unspool.formats.claude_code.tree import Tree
from unspool.values.fields import as_object, lenient, optional, without_nulls
from unspool.values.types import Json, JsonObject

# A line may be written shortly before its parent. This many lines wait for one to turn up.
_LINES_HELD_BACK = 100
_THREAD_METADATA = ("cwd", "version", "gitBranch")
_AGENT_METADATA = ("agentType", "toolUseId")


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
        # What the `.meta.json` file said, each time that a sub-agent was opened.
        self._agent_facts: list[JsonObject] = []
        # What `resume` was given. The trees are built from it only if the file has grown.
        self._saved: JsonObject | None = None

    def record(self, record: Json, ref: Ref) -> None:
        if self._saved is not None:
            self._rebuild(self._saved)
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
        if self._saved is not None:
            self._rebuild(self._saved)
        self._release()
        if self._latest is None:
            self.context.report(line, cause)
        else:
            super().damaged(text, line, cause)

    def likeliest_owner(self, candidates: Sequence[ThreadWriter]) -> ThreadWriter:
        # A sub-agent's lines name its session too, and an abandoned branch gets no new ones.
        assert self._latest is not None
        return self._latest.thread

    def save(self) -> Json:
        if self._saved is not None:
            return self._saved
        if self._held or self._unclaimed:
            return None
        trees = list(self._titles)
        number: dict[Tree | None, int] = {tree: at for at, tree in enumerate(trees)}
        return {
            "trees": [tree.save() for tree in trees],
            "titles": [titles.save() for titles in self._titles.values()],
            "session_titles": None if self._session else self._session_titles.save(),
            "session": number.get(self._session),
            "latest": number.get(self._latest),
            "agents": {id: number[tree] for id, tree in self._agents.items()},
            "agent_facts": list(self._agent_facts),
            # For a uuid that several trees have, the one that had it last.
            "owners": {
                uuid: number[owner]
                for tree in trees
                for uuid in tree.nodes
                if (owner := self._tree_of[uuid]) is not tree
            },
        }

    def resume(self, saved: Json) -> None:
        if saved["agent_facts"]:
            now = self._read_agent_facts()
            if any(facts != now for facts in saved["agent_facts"]):
                raise BadRecord("the sub-agent's .meta.json file has changed since it was read")
        self._saved = saved

    def _rebuild(self, saved: JsonObject) -> None:
        self._saved = None
        trees = [Tree.resumed(self.context, each) for each in saved["trees"]]
        self._titles = dict(zip(trees, map(Titles.resumed, saved["titles"]), strict=True))
        tree_at = dict(enumerate(trees)).get
        self._session, self._latest = tree_at(saved["session"]), tree_at(saved["latest"])
        self._session_titles = (
            self._titles[self._session]
            if self._session
            else Titles.resumed(saved["session_titles"])
        )
        self._agents = {id: trees[at] for id, at in saved["agents"].items()}
        self._agent_facts = saved["agent_facts"]
        for tree in trees:
            self._tree_of.update(dict.fromkeys(tree.nodes, tree))
        self._tree_of.update((uuid, trees[at]) for uuid, at in saved["owners"].items())

    def _read_agent_facts(self) -> JsonObject:
        facts = sessions.agent_metadata(Path(self.context.file))
        return {key: facts.get(key) for key in ("description", *_AGENT_METADATA)}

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
        facts = self._read_agent_facts()
        if facts not in self._agent_facts:
            self._agent_facts.append(facts)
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
