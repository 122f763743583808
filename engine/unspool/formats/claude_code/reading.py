"""Routing the lines of a file to its session and to the sub-agents written inside it."""

from pathlib import Path

from unspool.formats.claude_code import lines, sessions
from unspool.formats.claude_code.sessions import Titles
from unspool.formats.claude_code.tree import Tree
from unspool.formats.reader import Context, Reader, Work
from unspool.formats.transcripts import start_state
from unspool.replay.timeline import Timeline
from unspool.values.fields import as_object, lenient, optional, without_nulls
from unspool.values.types import Json, JsonObject

# A line may be written shortly before its parent. This many lines wait for one to turn up.
_LINES_HELD_BACK = 100
_THREAD_FACTS = ("cwd", "version", "gitBranch")
_AGENT_FACTS = ("agentType", "toolUseId")


class TranscriptReader(Reader):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._session: Tree | None = None
        self._latest: Tree | None = None
        self._agents: dict[str, Tree] = {}
        self._tree_of: dict[str, Tree] = {}
        self._session_titles = Titles()
        self._titles: dict[Tree, Titles] = {}
        self._held: list[tuple[int, JsonObject]] = []
        # Lines outside the tree that came before any line said whose file this is.
        self._unclaimed: list[tuple[int, JsonObject]] = []

    def record(self, record: Json, handle: int) -> None:
        kind = optional(as_object(record, "a line"), "type", str)
        optional(record, "parentUuid", str)
        if not optional(record, "uuid", str):
            if kind in lines.TITLES:
                self._session_titles.take(record)
                return
            if kind in lines.BOOKKEEPING:
                return
        if self._held or self._awaited_by(record):
            self._held.append((handle, record))
            self._release(keeping=_LINES_HELD_BACK)
        else:
            self._route(handle, record)

    def caught_up(self) -> Work:
        self._release()
        if self._unclaimed:
            self._tree_for(self._unclaimed[0][1])
        for tree, titles in self._titles.items():
            if tree.names_are_stale:
                tree.name_branches()
                titles.start_over(tree.live_lines())
            tree.timeline.title = titles.best(tree.nodes)
        yield

    def damaged(self, text: str, line: int | None, cause: str) -> None:
        self._release()
        if self._latest is None:
            self.context.report(line, cause)
        else:
            super().damaged(text, line, cause)

    def likeliest_owner(self, candidates: list[Timeline]) -> Timeline:
        # A sub-agent's lines name its session too, and an abandoned branch gets no new ones.
        assert self._latest is not None
        return self._latest.timeline

    def _awaited_by(self, line: JsonObject) -> str | None:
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

    def _route(self, handle: int, line: JsonObject, *, in_loop: bool = False) -> None:
        if line.get("uuid"):
            self._latest = self._tree_of[line["uuid"]] = tree = self._tree_for(line)
            tree.add(handle, line, in_loop=in_loop)
            self._titles[tree].take(line)
        elif self._latest is None:
            self._unclaimed.append((handle, line))
        else:
            named = self._agents.get(lines.agent_of(line) or "")
            (named or self._session or self._latest).add_outside(handle, line)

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
        facts = sessions.agent_facts(Path(self.context.file))
        tree = self._open(agent_id, line, Titles(lenient(facts, "description", str)))
        tree.timeline.parent = sessions.session_id(self.context.stem, line)
        tree.timeline.metadata |= without_nulls({key: facts.get(key) for key in _AGENT_FACTS})
        return tree

    def _open(self, thread_id: str, line: JsonObject, titles: Titles) -> Tree:
        while thread_id in self.context.threads:
            thread_id += "+"
        timeline = self.context.open_thread(thread_id)
        timeline.metadata = without_nulls({key: lenient(line, key, str) for key in _THREAD_FACTS})
        with timeline.history.starting() as doc:
            start_state(doc, "todos")
            doc.update_run(session_id=sessions.session_id(self.context.stem, line))
        self._latest = tree = Tree(self.context, timeline)
        self._titles[tree] = titles
        unclaimed, self._unclaimed = self._unclaimed, []
        for handle, early in unclaimed:
            tree.add_outside(handle, early)
        return tree
