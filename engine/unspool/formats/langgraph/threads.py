"""The reader: it finds a database's new rows, and keeps a thread for each branch of checkpoints."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field
from itertools import count

from unspool.adapter import Context, Reader, ThreadWriter
from unspool.adapter.reader import Work
from unspool.adapter.sqlite import SqliteFile
from unspool.errors import SourceError
from unspool.formats.langgraph.checkpoints import (
    Checkpoint,
    Namespace,
    branch_id,
    branches,
    enclosing,
)
from unspool.formats.langgraph.database import CheckpointRow, Database, WriteRow
from unspool.formats.langgraph.supersteps import RecordBuilder
from unspool.model.origin import Origin
from unspool.values.equality import common_prefix
from unspool.values.types import JsonObject

_ROWS_PER_SLICE = 500
_STEPS_PER_SLICE = 100


class LangGraphReader(Reader):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._rows = _RowIndex()
        self._records = RecordBuilder()
        self._threads = _ThreadBuilder(context, self._rows.threads)
        self._must_rescan = False

    def poll(self, database: SqliteFile) -> Work:
        self._must_rescan |= database.was_replaced
        yield from self.read(Database.of_file(database))

    def read(self, tables: Database, *, rescan: bool = False) -> Work:
        """Take what is new. With `rescan`, known rows may have changed too."""
        # Until this read has ended well, the next one cannot build on it.
        rescan, self._must_rescan = self._must_rescan or rescan, True
        damage = None
        try:
            yield from self._rows.scan(tables, rescan=rescan)
        except SourceError as error:
            damage = error  # The rows before the damage are still worth showing.
        for spaces in self._rows.threads.values():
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


class _RowIndex:
    """The rows seen so far, sorted into threads and namespaces."""

    def __init__(self) -> None:
        # By thread id, then by namespace.
        self.threads: defaultdict[str, dict[str, Namespace]] = defaultdict(dict)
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
        for spaces in self.threads.values():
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
        spaces = self.threads[row.thread]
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

    def __init__(self, context: Context, thread_ids: Container[str]) -> None:
        self._context = context
        self._thread_ids = thread_ids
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
        for space in spaces.values():
            for branch in self._branches.get(space, {}).values() if space.name else ():
                caller = self._caller(space, branch, spaces)
                branch.thread.parent = caller.thread.id if caller else space.thread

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
        name = next(each for each in free if each == space.thread or each not in self._thread_ids)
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


def _title(namespace: str) -> str | None:
    """The nodes on the way to a subgraph. A number stands for a further call by the same node."""
    title = ""
    for part in namespace.split("|"):
        if title and part.isascii() and part.isdigit() and len(part) < 10:
            title += f" (call {int(part) + 1})"
        else:
            title += f"{' › ' if title else ''}{part.partition(':')[0]}"
    return title or None
