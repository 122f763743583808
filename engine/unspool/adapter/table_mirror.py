"""Following an SQLite table whose rows are mostly appended, but may be deleted or rewritten."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any

from unspool.errors import BadRecord, SourceError
from unspool.model.origin import Origin
from unspool.slices import Work
from unspool.sources.sqlite import SqliteFile
from unspool.values import limits
from unspool.values.codec import loads
from unspool.values.types import Json

__all__ = ["Origin", "Row", "SourceError", "TableMirror", "json_cell", "quoted", "utc_time"]

Row = tuple[Any, ...]
_ROWS_PER_SLICE = 500


def quoted(name: str) -> str:
    """A table's name as SQL."""
    return '"' + name.replace('"', '""') + '"'


def json_cell(data: bytes | str | None) -> Json:
    """The value of a cell that holds JSON text. Raises `BadRecord`."""
    if data is None:
        raise BadRecord("it is NULL")
    if len(data) > limits.RECORD_BYTES:
        raise BadRecord(
            f"it is larger than the limit of {limits.in_mebibytes(limits.RECORD_BYTES)}"
        )
    return loads(data)


def utc_time(value: object) -> str | None:
    """An ISO time as RFC 3339, or None. One with no zone is in UTC, as SQLite writes them."""
    try:
        time = datetime.fromisoformat(value if type(value) is str else "")
    except ValueError:
        return None
    return time.replace(tzinfo=time.tzinfo or UTC).isoformat().replace("+00:00", "Z")


class TableMirror:
    """Some columns of a table that has an `id`, held in memory and grouped by the column `key`.

    A row is its id and then `columns`, which are SQL. `shrink` may leave out what is too large.
    """

    def __init__(
        self, table: str, key: str, columns: str, shrink: Callable[[Row], Row] = tuple
    ) -> None:
        self.groups: dict[str, list[Row]] = {}
        # The keys whose rows have changed. The caller removes those that it has dealt with.
        self.changed: dict[str, None] = {}
        self._key = key
        self._from = f"FROM {quoted(table)}"
        self._select = f"SELECT coalesce(CAST({key} AS TEXT), ''), id, {columns} {self._from}"
        self._shrink = shrink
        self._last: Row | None = None
        self._count = 0

    def read_new(self, database: SqliteFile) -> Work:
        """Read the rows after the last known one; or all, if any seem to have been deleted."""
        last = self._last
        if last and database.row(f"{self._select} WHERE id = ?", last[1]) == last:
            yield from self._add(database, "WHERE id > ?", last[1])
            if database.row(f"SELECT count(*) {self._from}")[0] == self._count:
                return
        yield from self.read_all(database)

    def read_all(self, database: SqliteFile) -> Work:
        before, changed = self.groups, self.changed
        self.groups, self.changed, self._last, self._count = {}, {}, None, 0
        try:
            yield from self._add(database, "")
        finally:
            keys = before | self.groups
            differ = (key for key in keys if before.get(key) != self.groups.get(key))
            self.changed = changed | dict.fromkeys(differ)

    def read_groups(self, database: SqliteFile, keys: Iterable[str], *, was_written: bool) -> Work:
        """Read only these keys' rows. Unless the file `was_written`, none changed in place."""
        self._last, where = None, f"WHERE {self._key} = ?"
        for key in keys:
            known = self.groups.get(key, [])
            tally = f"SELECT count(*), max(id) {self._from} {where}"
            held = (len(known), known[-1][0] if known else None)
            if not was_written and database.row(tally, key) == held:
                continue
            rows = []
            for row in database.rows(f"{self._select} {where} ORDER BY id", key):
                rows.append(self._shrink(row[1:]))
                if len(rows) % _ROWS_PER_SLICE == 0:
                    yield None
            if rows != known:
                self.groups[key], self.changed[key] = rows, None
            yield None

    def last_values(self, database: SqliteFile, column: str) -> dict[Any, Any]:
        """Every key as it is stored, oldest first, with the SQL `column` of its last row."""
        ends = f"SELECT min(id) AS first_id, max(id) AS last_id {self._from} GROUP BY {self._key}"
        query = f"SELECT {self._key}, {column} {self._from} JOIN ({ends}) ON id = last_id"
        return dict(database.rows(f"{query} ORDER BY first_id"))

    def _add(self, database: SqliteFile, condition: str, *parameters: object) -> Work:
        for row in database.rows(f"{self._select} {condition} ORDER BY id", *parameters):
            self.groups.setdefault(row[0], []).append(self._shrink(row[1:]))
            self.changed[row[0]], self._last = None, row
            self._count += 1
            if self._count % _ROWS_PER_SLICE == 0:
                yield None
