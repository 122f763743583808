"""The reader: it finds a database's new rows, and keeps a thread for each branch of checkpoints."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from typing import Any

from unspool.adapter import Context, Reader, ThreadWriter, lenient
from unspool.adapter.lazy_threads import LazyThreads, can_look_up
from unspool.adapter.reader import Work
from unspool.adapter.sqlite import SqliteFile
from unspool.errors import SourceError
from unspool.formats.langgraph.checkpoints import (
    Checkpoint,
    Namespace,
    branch_id,
    branches,
    enclosing,
    names_its_nodes,
)
from unspool.formats.langgraph.database import CheckpointRow, Database, WriteRow, time_of
from unspool.formats.langgraph.steps import added_message
from unspool.formats.langgraph.supersteps import RecordBuilder
from unspool.model.origin import Origin
from unspool.values.equality import common_prefix
from unspool.values.types import JsonObject

_ROWS_PER_SLICE = 500
_STEPS_PER_SLICE = 100

# By thread id, then by namespace.
_Spaces = defaultdict[str, dict[str, Namespace]]


class LangGraphReader(Reader):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._spaces: _Spaces = defaultdict(dict)
        self._rows = _RowIndex(self._spaces)
        # In a large database, each thread that is read has an index of its own instead.
        self._rows_by_thread: dict[str, _RowIndex] = {}
        self._lazy = LazyThreads(context, time_of)
        # The list of threads, and the version of the file that it is from.
        self._list: tuple[dict[str, Any], object] = ({}, None)
        self._records = RecordBuilder()
        self._threads = _ThreadBuilder(context, self._is_thread)
        # While a large database is polled, its tables.
        self._tables: Database | None = None
        self._must_rescan = False

    def poll(self, database: SqliteFile) -> Work:
        self._must_rescan |= database.was_replaced
        tables = Database.of_file(database)
        chosen = yield from self._lazy.choose(
            tables.count_threads, lambda: self._stamps(tables, database), tables.has_thread
        )
        if chosen is not None and any(
            _is_old(tables, id) for id in chosen if id not in self._spaces
        ):
            # Whether such a run is over is told from what the threads before it show of the graph.
            self._lazy.read_all()
        if chosen is None or self.context.wants_all:
            rescan, self._rows_by_thread, self._tables = bool(self._rows_by_thread), {}, None
            yield from self.read(tables, rescan=rescan)
        else:
            yield from self._read_only(tables, chosen)

    def read(self, tables: Database, *, rescan: bool = False) -> Work:
        """Take what is new. With `rescan`, known rows may have changed too."""
        # Until this read has ended well, the next one cannot build on it.
        rescan, self._must_rescan = self._must_rescan or rescan, True
        damage = None
        try:
            yield from self._rows.scan(tables, rescan=rescan)
        except SourceError as error:
            damage = error  # The rows before the damage are still worth showing.
        yield from self._make_steps(tables, damage)

    def _read_only(self, tables: Database, chosen: list[str]) -> Work:
        rescan, self._must_rescan = self._must_rescan, True
        self._tables, damage = tables, None
        for id in dict.fromkeys([*self._spaces, *chosen]):
            is_new = id not in self._rows_by_thread
            if is_new:
                self._rows_by_thread[id] = _RowIndex(self._spaces, id)
            try:
                yield from self._rows_by_thread[id].scan(
                    tables.of_thread(id), rescan=rescan or is_new
                )
            except SourceError as error:
                damage = error
            yield None
        yield from self._make_steps(tables, damage)
        for id in chosen:
            self.context.unlist_thread(id)  # It is still listed if only its subgraphs are left.

    def _make_steps(self, tables: Database, damage: SourceError | None) -> Work:
        for spaces in self._spaces.values():
            stale = sorted(name for name, space in spaces.items() if space.stale)
            for name in stale:
                yield from self._records.update(spaces[name], tables)
                yield from self._threads.update(spaces[name])
                spaces[name].stale.clear()
            if stale:
                self._threads.set_parents(spaces)
        if damage is not None:
            raise damage
        self._must_rescan = False

    def _stamps(self, tables: Database, file: SqliteFile) -> dict[str, Any]:
        # Each write is followed by several polls, of which most find nothing.
        if self._list[1] != (version := (file.signature(), tables.extent())):
            self._list = (tables.threads(), version)
            if not all(map(can_look_up, self._list[0])):
                self._lazy.read_all()
        return self._list[0]

    def _is_thread(self, id: str) -> bool:
        return id in self._spaces or (self._tables is not None and self._tables.has_thread(id))


def _is_old(tables: Database, thread: str) -> bool:
    first = next(tables.of_thread(thread).checkpoint_rows(), None)
    return first is not None and names_its_nodes(tables.checkpoint(first)[0])


class _RowIndex:
    """Sorts rows into threads and namespaces: those of the thread `only`, or else all."""

    def __init__(self, threads: _Spaces, only: str | None = None) -> None:
        self._threads = threads
        self._only = only
        self._last_checkpoint: CheckpointRow | None = None
        self._last_write: WriteRow | None = None
        self._checkpoint_count = self._write_count = 0

    def scan(self, database: Database, *, rescan: bool) -> Work:
        """Add the rows after the last known ones; or all, if some were deleted or renumbered."""
        last_rows = (self._last_checkpoint, self._last_write)
        if not rescan and all(database.still_has(row) for row in last_rows if row):
            yield from self._add_new_rows(database)
            if (self._checkpoint_count, self._write_count) == database.row_counts():
                return
        self._last_checkpoint = self._last_write = None
        self._checkpoint_count = self._write_count = 0
        threads = self._threads
        for spaces in threads.values() if self._only is None else [threads[self._only]]:
            for space in spaces.values():
                space.forget_rows()
        yield from self._add_new_rows(database)

    def _add_new_rows(self, database: Database) -> Work:
        after = self._last_checkpoint.position if self._last_checkpoint else None
        for number, row in enumerate(database.checkpoint_rows(after), 1):
            self._checkpoint_count += self._namespace_of(row).add_checkpoint(row)
            self._last_checkpoint = row
            if number % _ROWS_PER_SLICE == 0:
                yield None
        after = self._last_write.position if self._last_write else None
        for number, write in enumerate(database.write_rows(after), 1):
            self._write_count += self._namespace_of(write).add_write(write)
            self._last_write = write
            if number % _ROWS_PER_SLICE == 0:
                yield None

    def _namespace_of(self, row: CheckpointRow | WriteRow) -> Namespace:
        spaces = self._threads[row.thread]
        if row.namespace not in spaces:
            spaces[row.namespace] = Namespace(row.thread, row.namespace, spaces)
        return spaces[row.namespace]


@dataclass(eq=False)
class _Branch:
    thread: ThreadWriter
    # The record of each step from 1 on.
    records: list[JsonObject] = field(default_factory=list)
    tip: Checkpoint | None = None


class _ThreadBuilder:
    """Writes the records of each branch to its thread.

    The plain thread id stands for the branch with the newest checkpoint. When that becomes another
    branch, the thread stays and its steps are replaced.
    """

    def __init__(self, context: Context, is_thread: Callable[[str], bool]) -> None:
        self._context = context
        self._is_thread = is_thread
        # By the id of their first own checkpoint; the head's branch has None.
        self._branches: dict[Namespace, dict[str | None, _Branch]] = {}
        # The branch that a checkpoint is on, and its step there.
        self._places: dict[Checkpoint, tuple[_Branch, int]] = {}

    def update(self, space: Namespace) -> Work:
        earlier, current = self._branches.get(space, {}), {}
        for number, chain in enumerate(branches(space.link())):
            key = chain[0].id if number else None
            current[key] = branch = earlier.pop(key, None) or self._open(space, key)
            branch.tip = chain[-1]
            yield from self._write_steps(branch, chain)
            if key is None:
                origins = (each.info.fork_metadata.get("origin") for each in reversed(chain))
                branch.thread.origin = next(filter(None, map(Origin.from_json, origins)), None)
            elif chain[0].parent is None:
                branch.thread.origin = Origin(current[None].thread.id, None, "branch")
        for branch in earlier.values():
            branch.thread.drop()
        self._branches[space] = current

    def set_parents(self, spaces: dict[str, Namespace]) -> None:
        """Put each subgraph of one thread under the branch that ran it."""
        calls = cache(_calls_answered)
        for space in spaces.values():
            for branch in self._branches.get(space, {}).values() if space.name else ():
                caller = self._caller(space, branch, spaces)
                branch.thread.parent = caller.thread.id if caller else space.thread
                task = space.name.rpartition(":")[2].partition("|")[0]
                branch.thread.parent_call = calls(caller).get(task) if caller else None

    def _caller(
        self, space: Namespace, branch: _Branch, spaces: dict[str, Namespace]
    ) -> _Branch | None:
        around = enclosing(space.name, branch.tip.info) if branch.tip else []
        for name, checkpoint_id in [*around, ("", "")]:
            if (outer := spaces.get(name)) is None:
                continue
            start = outer.checkpoints.get(checkpoint_id)
            if start is not None and (place := self._places.get(start.successor() or start)):
                return place[0]
            if head := self._branches.get(outer, {}).get(None):
                return head
        return None

    def _open(self, space: Namespace, key: str | None) -> _Branch:
        wanted = branch_id(space.thread, space.name, key)
        # Not `context.free_id`: the id must also stay free for a thread that is yet to be opened.
        names = (wanted if number == 1 else f"{wanted}-{number}" for number in count(1))
        free = (each for each in names if each not in self._context.threads)
        name = next(each for each in free if each == space.thread or not self._is_thread(each))
        thread = self._context.open_thread(name, self_contained=True)
        thread.metadata = {"thread_id": space.thread, "checkpoint_ns": space.name}
        thread.title = _title(space.name)
        return _Branch(thread)

    def _write_steps(self, branch: _Branch, chain: list[Checkpoint]) -> Work:
        """`chain` is the branch's own checkpoints. It shares the steps before them."""
        thread, parent = branch.thread, chain[0].parent
        source, shared = self._places[parent] if parent else (branch, 0)
        wanted = source.records[:shared]
        for checkpoint in chain:
            wanted += checkpoint.records
            self._places[checkpoint] = (branch, len(wanted))
        wanted += chain[-1].tail
        kept = common_prefix(branch.records, wanted)
        if parent is not None:
            thread.origin = Origin(source.thread.id, shared, "branch")
        if kept < shared:
            thread.rebase(source.thread, kept := shared)
        else:
            thread.truncate(kept)
            # Otherwise the new steps would wait, and be folded all at once for the next branch.
            yield from thread.settle()
        branch.records = wanted
        for number, record in enumerate(wanted[kept:], 1):
            if record["type"] == "damaged":
                thread.append_damage(record, None, record["cause"])
            else:
                thread.append(self._context.keep(record), record)
            if number % _STEPS_PER_SLICE == 0:
                yield None


def _calls_answered(branch: _Branch) -> dict[str, str | None]:
    """By task, the call that its only message answers: a subgraph of that task ran as a tool."""
    calls: dict[str, str | None] = {}
    for record in branch.records:
        if record["type"] == "write" and "task" in record and (op := added_message(record)):
            task = record["task"]
            calls[task] = None if task in calls else lenient(op["value"], "tool_call_id", str)
    return calls


def _title(namespace: str) -> str | None:
    """The nodes on the way to a subgraph. A number stands for a further call by the same node."""
    title = ""
    for part in namespace.split("|"):
        if title and part.isascii() and part.isdigit() and len(part) < 10:
            title += f" (call {int(part) + 1})"
        else:
            title += f"{' › ' if title else ''}{part.partition(':')[0]}"
    return title or None
