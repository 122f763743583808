"""A new database that holds one checkpoint and all that LangGraph needs to resume from it."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import Any

from unspool.errors import BadRecord, Refusal, SourceError
from unspool.formats.langgraph import channels
from unspool.formats.langgraph.blobs import Decoder, why_opaque
from unspool.formats.langgraph.checkpoint import STAMP, Outline, Values, read_body, read_metadata
from unspool.formats.langgraph.cut import Cut, cut_of
from unspool.formats.langgraph.database import COLUMNS, Blob, Database, WriteRow
from unspool.formats.langgraph.messages import message_of
from unspool.formats.langgraph.repacking import Repacker
from unspool.formats.langgraph.tree import Namespace, Node, branch_id, enclosing
from unspool.formats.writing import Draft, Written
from unspool.values.codec import dumps, loads
from unspool.values.diff import diff_ops
from unspool.values.equality import equal
from unspool.values.fields import as_object, lenient

_SCHEMA = """
CREATE TABLE checkpoints (
    thread_id TEXT NOT NULL, checkpoint_ns TEXT NOT NULL DEFAULT '', checkpoint_id TEXT NOT NULL,
    parent_checkpoint_id TEXT, type TEXT, checkpoint BLOB, metadata BLOB,
    PRIMARY KEY (thread_id, checkpoint_ns, checkpoint_id)
);
CREATE TABLE writes (
    thread_id TEXT NOT NULL, checkpoint_ns TEXT NOT NULL DEFAULT '', checkpoint_id TEXT NOT NULL,
    task_id TEXT NOT NULL, task_path TEXT NOT NULL DEFAULT '', idx INTEGER NOT NULL,
    channel TEXT NOT NULL, type TEXT, value BLOB,
    PRIMARY KEY (thread_id, checkpoint_ns, checkpoint_id, task_id, idx)
);
"""
Row = dict[str, Any]


def write_fork(draft: Draft, path: Path) -> Written:
    source, cut = draft.source, cut_of(draft)
    thread, namespace = source.metadata["thread_id"], source.metadata["checkpoint_ns"]
    new_thread = draft.id if draft.id_was_chosen else thread
    try:
        database = Database(Path(source.file))
        with closing(sqlite3.connect(":memory:")) as fork, database.reading():
            selection = _Selection(database, thread, namespace, cut)
            fork.executescript(_SCHEMA)
            for node in selection.checkpoints():
                row = database.whole_row("checkpoints", node.row.rowid)
                if node is selection.target:
                    is_javascript = _is_from_javascript(row)
                    row |= _edited(row, node.outline, cut, draft)
                _insert(fork, "checkpoints", row | {"thread_id": new_thread})
            for write in selection.writes():
                row = database.whole_row("writes", write.rowid)
                _insert(fork, "writes", row | {"thread_id": new_thread, "task_path": write.path})
            fork.commit()
            data = fork.serialize()
    except (SourceError, BadRecord, sqlite3.Error, UnicodeEncodeError) as error:
        raise Refusal(f"{source.file}: its checkpoints cannot be copied: {error}") from None
    items = lenient(cut.wanted, cut.conversation, list) if cut.conversation else None
    messages = [message_of(item) for item in items or ()]
    how = _how_to_resume_in_javascript if is_javascript else _how_to_resume
    resume = how(path, new_thread, cut, as_replay=selection.needs_replay())
    return Written(data, branch_id(new_thread, namespace), resume, cut.wanted, messages, cut.losses)


class _Selection:
    """The rows of a fork: those on the way to the cut, in its namespace and each one around it."""

    def __init__(self, database: Database, thread: str, namespace: str, cut: Cut) -> None:
        self._spaces = _namespaces_of(database, thread)
        self._keeps_question = cut.is_interrupted
        self.target = self._node(namespace, cut.checkpoint)
        around = [self._node(*place) for place in enclosing(namespace, self.target.outline)]
        self._ends = {node.row.namespace: node for node in [self.target, *around]}
        # The checkpoint that follows each of the others.
        self._following: dict[Node, Node] = {}
        for end in self._ends.values():
            lineage = end.lineage()
            self._following.update(pairwise(lineage))
        self._inner: set[Node] = set()
        for space in self._spaces.values():
            for node in space.nodes.values() if space.name not in self._ends else ():
                self._take_if_it_ran_on_the_way(node)

    def checkpoints(self) -> list[Node]:
        nodes = [*self._following, *self._ends.values(), *self._inner]
        return sorted(nodes, key=lambda node: node.row.rowid)

    def writes(self) -> list[WriteRow]:
        rows = [row for node in self.checkpoints() for row in self._writes_of(node)]
        return sorted(rows, key=lambda row: row.rowid)

    def needs_replay(self) -> bool:
        """Whether a subgraph keeps one history over all its calls, under a name with no task id.

        A plain resume would take that history's finished run for the call that is due.
        """
        inner = (node.row.namespace for node in self._inner)
        return len(self._ends) == 1 and any(":" not in namespace for namespace in inner)

    def _writes_of(self, node: Node) -> Iterator[WriteRow]:
        following = self._following.get(node)
        for row in self._spaces[node.row.namespace].writes[node.id].values():
            if node in self._inner or self._leads_on(node):
                yield row
            elif following is None:
                # With its results kept, the node would not run again and edits would be ignored.
                if self._keeps_question and row.channel == channels.INTERRUPT:
                    yield row
            elif row.channel in following.outline.deltas:
                yield row

    def _leads_on(self, node: Node) -> bool:
        """Whether the checkpoint's tasks belong to this branch, and not to an abandoned one."""
        following = self._following.get(node)
        if following is None:
            return False
        return following.outline.source in ("loop", None) or following is node.heir()

    def _take_if_it_ran_on_the_way(self, node: Node) -> None:
        around = enclosing(node.row.namespace, node.outline)
        place = next((place for place in around if place[0] in self._ends), None)
        caller = self._spaces[place[0]].nodes.get(place[1]) if place else None
        above = node if caller is not None and self._leads_on(caller) else None
        while above is not None and above not in self._inner:
            self._inner.add(above)
            above = above.parent

    def _node(self, namespace: str, checkpoint: str) -> Node:
        space = self._spaces.get(namespace)
        if space is None or checkpoint not in space.nodes:
            raise SourceError(f"checkpoint {checkpoint} is not in the file any more")
        return space.nodes[checkpoint]


def _namespaces_of(database: Database, thread: str) -> dict[str, Namespace]:
    spaces: dict[str, Namespace] = {}
    for row in database.checkpoint_rows():
        if row.thread == thread:
            space = spaces.setdefault(row.namespace, Namespace(thread, row.namespace, spaces))
            space.take_checkpoint(row)
            space.nodes[row.id].outline = read_metadata(
                row.id, database.metadata(row.rowid)
            ).outline
    for write in database.write_rows():
        if write.thread == thread and write.namespace in spaces:
            spaces[write.namespace].take_write(write)
    for space in spaces.values():
        space.link()
    return spaces


def _edited(row: Row, outline: Outline, cut: Cut, draft: Draft) -> Row:
    """The new columns of the last checkpoint. Adds to the cut's losses."""
    undo = diff_ops(cut.wanted, cut.saved) + (lenient(outline.stamp, "undo", list) or [])
    stamp = {"checkpoint": cut.checkpoint, "origin": draft.origin.to_json(), "undo": undo}
    metadata = as_object(loads(row["metadata"]), "the metadata") if row["metadata"] else {}
    columns = {"metadata": dumps({**metadata, STAMP: stamp}).encode()}
    if equal(cut.saved, cut.wanted):
        return columns
    if row["type"] != "msgpack":
        what = why_opaque(str(row["type"])) or f"in the encoding '{row['type']}'"
        raise Refusal(f"the checkpoint is {what}, so it can be forked but not edited")
    saved = read_metadata(cut.checkpoint, dumps(metadata).encode())
    read_body(saved, Blob(row["type"], row["checkpoint"]), Decoder(), Values(), {})
    repacker = Repacker(row["checkpoint"], saved.outline, cut.conversation)
    repacker.edit(cut.saved, cut.wanted)
    cut.losses += repacker.losses
    if channels.START in saved.outline.triggered:
        cut.losses.append("The run's input is still to come, and is applied on top of the edits.")
    had = "seems to have" if saved.outline.just_ran else "had"
    if cut.is_final and not (cut.ends_in_new_message and repacker.start_over()):
        cut.losses.append(f"The run {had} finished here, so the graph needs new input to go on.")
    return {**columns, "checkpoint": repacker.packed()}


def _insert(fork: sqlite3.Connection, table: str, row: Row) -> None:
    columns = COLUMNS[table]
    places = ", ".join(f":{name}" for name in columns)
    fork.execute(f"INSERT OR REPLACE INTO {table} ({', '.join(columns)}) VALUES ({places})", row)


def _is_from_javascript(row: Row) -> bool:
    """Python's saver has written versions as text for as long as it has had this schema."""
    versions = row["type"] == "json" and lenient(loads(row["checkpoint"]), "channel_versions", dict)
    return any(type(version) is int for version in (versions or {}).values())


def _how_to_resume_in_javascript(path: Path, thread: str, cut: Cut, *, as_replay: bool) -> str:
    given = "new Command({resume: ANSWER})" if cut.is_interrupted else "null"
    return (
        "With your own graph:\n"
        f"  const checkpointer = SqliteSaver.fromConnString({dumps(str(path))});\n"
        "  const graph = builder.compile({checkpointer});\n"
        f"  await graph.invoke({given}, {{configurable: {{thread_id: {dumps(thread)}}}}});"
    )


def _how_to_resume(path: Path, thread: str, cut: Cut, *, as_replay: bool) -> str:
    given = "Command(resume=ANSWER)" if cut.is_interrupted else "None"
    where = {"thread_id": thread}
    if as_replay and not cut.is_interrupted:
        where["checkpoint_id"] = cut.checkpoint
    return (
        "With your own graph:\n"
        f"  with SqliteSaver.from_conn_string({str(path)!r}) as saver:\n"
        "      graph = builder.compile(checkpointer=saver)\n"
        f"      graph.invoke({given}, {{'configurable': {where!r}}})"
    )
