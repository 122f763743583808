"""Whole rows of SQLite tables, by column name: reading the new ones, and writing a new database."""

import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from contextlib import closing
from typing import Any, TypeAlias

from unspool.errors import BadRecord, Refusal, SourceError
from unspool.sources.sqlite import SqliteFile
from unspool.values.codec import loads
from unspool.values.types import Json

# It also has the key `rowid`.
Row: TypeAlias = dict[str, Any]
# An SQL condition, which must not come from a log, and then its parameters.
Condition: TypeAlias = tuple[str, ...]
_FIRST_ROWID = -(2**63)


def require(file: SqliteFile, wanted: Mapping[str, Collection[str]], advice: str) -> None:
    """Raises `SourceError` for the first of these tables, or of their columns, that is missing."""
    tables = file.tables()
    for table, columns in wanted.items():
        if table not in tables:
            raise SourceError(f"it has no table '{table}'; {advice}")
        if missing := sorted(set(columns) - file.columns(table)):
            raise SourceError(f"its table '{table}' has no column '{missing[0]}'; {advice}")


def rows_of(
    file: SqliteFile, table: str, first: int = _FIRST_ROWID, only: Set[Condition] | None = None
) -> Iterator[Row]:
    """The rows from the rowid `first` on; with `only`, those that meet one of the conditions.

    `table` must not come from a log.
    """
    listed = file.rows("SELECT name FROM pragma_table_info(?) ORDER BY cid", table)
    names = ["rowid", *(name for (name,) in listed)]
    select = f"SELECT rowid, * FROM {table} WHERE rowid"
    if only is None:
        rows = file.rows(f"{select} >= ? ORDER BY rowid", first)
    else:
        query = f"SELECT rowid FROM {table} WHERE rowid >= ? AND "
        found = {at for test, *values in only for (at,) in file.rows(query + test, first, *values)}
        rows = filter(None, (file.row(f"{select} = ?", at) for at in sorted(found)))
    for row in rows:
        yield dict(zip(names, row, strict=False))


def json_in(row: Row, column: str) -> Json:
    """The value of a column of JSON text; None for NULL. Raises `BadRecord`."""
    value = row.get(column)
    value = value.encode() if type(value) is str else value
    try:
        return loads(value) if type(value) is bytes else value
    except BadRecord as error:
        raise BadRecord(f"'{column}' is {error}") from None


class TableTail:
    """Follows a table whose rows are added and deleted, but not changed."""

    def __init__(self, table: str) -> None:
        self._table = table
        self._last: Row | None = None
        self._count = 0
        self._only: Set[Condition] | None = None

    def read(
        self, file: SqliteFile, only: Set[Condition] | None = None
    ) -> tuple[bool, Iterator[Row]]:
        """Whether it starts over, since rows were deleted or moved; and the rows not yet given.

        `only` is as for `rows_of`. It also starts over when that changes.
        """
        is_same, self._only = only == self._only, only
        if self._last is not None and is_same and not file.was_replaced:
            rows = rows_of(file, self._table, self._last["rowid"])
            query = f"SELECT (SELECT count(*) FROM {self._table}) - count(*) FROM {self._table}"
            (known,) = file.row(f"{query} WHERE rowid > ?", self._last["rowid"])
            if known == self._count and next(rows, None) == self._last:
                if only is not None:
                    return False, self._chosen(file, self._last["rowid"] + 1)
                return False, self._counted(rows)
        self._last, self._count = None, 0
        if only is not None:
            return True, self._chosen(file, _FIRST_ROWID)
        return True, self._counted(rows_of(file, self._table))

    def _chosen(self, file: SqliteFile, first: int) -> Iterator[Row]:
        self._last = None  # If this read fails, the next one starts over.
        yield from rows_of(file, self._table, first, self._only)
        (self._count,) = file.row(f"SELECT count(*) FROM {self._table}")
        (last,) = file.row(f"SELECT max(rowid) FROM {self._table}")
        self._last = None if last is None else next(rows_of(file, self._table, last), None)

    def _counted(self, rows: Iterator[Row]) -> Iterator[Row]:
        for row in rows:
            self._last, self._count = row, self._count + 1
            yield row


def new_database(schema: str, rows: Mapping[str, Iterable[tuple[object, ...]]]) -> bytes:
    """The bytes of a database with these rows, by table. Raises `Refusal`."""
    try:
        with closing(sqlite3.connect(":memory:")) as database:
            database.executescript(schema)
            for table, listed in rows.items():
                for row in listed:
                    places = ", ".join("?" * len(row))
                    database.execute(f"INSERT INTO {table} VALUES ({places})", row)
            database.commit()
            return database.serialize()
    except (sqlite3.Error, UnicodeEncodeError) as error:
        raise Refusal(f"the database cannot be written ({error})") from None
