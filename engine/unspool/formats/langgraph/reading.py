"""Polling a database, and taking in only the rows that are new."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from unspool.errors import SourceError
from unspool.formats.langgraph.building import Builder
from unspool.formats.langgraph.database import LOWEST_ROWID, CheckpointRow, Database, WriteRow
from unspool.formats.langgraph.placing import Placer
from unspool.formats.langgraph.tree import Namespace
from unspool.formats.reader import Context, Reader, Work

_ROWS_BETWEEN_PAUSES = 500


@dataclass
class _Table:
    name: str
    rows_from: Callable[[int], Iterator[CheckpointRow | WriteRow]]
    take: Callable[[Namespace, Any], bool]
    count: int = 0
    last: CheckpointRow | WriteRow | None = None


class Scanner:
    """Sorts the keys of the rows into threads and namespaces."""

    def __init__(self, database: Database) -> None:
        self.threads: defaultdict[str, dict[str, Namespace]] = defaultdict(dict)
        self._database = database
        self._tables = (
            _Table("checkpoints", database.checkpoint_rows, Namespace.take_checkpoint),
            _Table("writes", database.write_rows, Namespace.take_write),
        )

    def scan(self, *, afresh: bool) -> Work:
        """Takes the rows after the last known one, or all if some were deleted or renumbered."""
        if not afresh and all(map(self._still_ends_as_it_did, self._tables)):
            yield from self._take_new_rows()
            if all(each.count == self._database.count(each.name) for each in self._tables):
                return
        for table in self._tables:
            table.count, table.last = 0, None
        for spaces in self.threads.values():
            for space in spaces.values():
                space.forget_rows()
        yield from self._take_new_rows()

    def _still_ends_as_it_did(self, table: _Table) -> bool:
        return table.last is None or next(table.rows_from(table.last.rowid), None) == table.last

    def _take_new_rows(self) -> Work:
        for table in self._tables:
            for row in table.rows_from(table.last.rowid + 1 if table.last else LOWEST_ROWID):
                spaces = self.threads[row.thread]
                if row.namespace not in spaces:
                    spaces[row.namespace] = Namespace(row.thread, row.namespace, spaces)
                table.count += table.take(spaces[row.namespace], row)
                table.last = row
                if row.rowid % _ROWS_BETWEEN_PAUSES == 0:
                    yield


class LangGraphReader(Reader):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._database: Database | None = None
        self._failed = False

    def poll(self, file: Any) -> Work:
        if self._database is None:
            self._database = Database(file.path)
            self._scanner, self._builder = Scanner(self._database), Builder(self._database)
            self._placer = Placer(self.context, self._scanner.threads)
        self._database._connection = file._connection
        self._database._check_schema()
        afresh, self._failed, damage = file.was_replaced or self._failed, True, None
        try:
            yield from self._scanner.scan(afresh=afresh)
        except SourceError as error:
            damage = error  # The rows before the damage are still worth showing.
        for spaces in self._scanner.threads.values():
            yield from self._update(spaces)
        if damage is not None:
            raise damage
        self._failed = False

    def _update(self, spaces: dict[str, Namespace]) -> Work:
        stale = sorted((each for each in spaces.values() if each.stale), key=lambda each: each.name)
        for space in stale:
            yield from self._builder.update(space)
            yield from self._placer.place(space)
            space.stale.clear()
        if stale:
            self._placer.adopt_subgraphs(spaces)
