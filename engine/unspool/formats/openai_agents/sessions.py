"""The reader: it keeps a thread for each session and branch, as rows come and go."""

from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from unspool.adapter import BadRecord, Context, Reader, ThreadWriter
from unspool.adapter.files import common_prefix
from unspool.adapter.lazy_threads import LazyThreads, ThreadNames, can_look_up
from unspool.adapter.message_lists import one_line
from unspool.adapter.reader import Work
from unspool.adapter.sqlite import SqliteFile
from unspool.adapter.table_mirror import (
    Origin,
    Row,
    SourceError,
    TableMirror,
    json_cell,
    quoted,
    utc_time,
)
from unspool.formats.openai_agents.steps import Deletion, Stored, holds_items

_MAIN = "main"
# Stands for the items of a session with branches that are on none of them.
_NO_BRANCH = "(no branch)"
_DATA = "CAST(message_data AS BLOB)"
_USAGE = ("input_tokens", "output_tokens", "total_tokens")
_STEPS_PER_SLICE = 100

# The rows of a branch's items, in order, each with the number of its turn.
_Items = dict[Row, int]
# Of a thread: its table of items, its session and its branch.
_Key = tuple[str, str, str]


class SessionReader(Reader):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._stores: dict[str, _Store] = {}
        self._signature: tuple[int, ...] = ()
        self._names = ThreadNames[_Key](context)
        self._lazy = LazyThreads(context, utc_time)

    def poll(self, database: SqliteFile) -> Work:
        tables = [each for each in database.tables() if holds_items(database.columns(each))]
        if not tables:
            raise SourceError("it has no table of items, with session_id and message_data")
        signature, before = database.signature(), self._signature
        self._signature = ()  # If this poll fails, the next one reads everything.
        stores = [
            self._stores.setdefault(table, _Store(self.context, table, self._names))
            for table in tables
        ]
        for store in stores:
            store.find_tables(database)
        ids = yield from self._lazy.choose(
            lambda limit: sum(store.count(database, limit) for store in stores),
            lambda: self._stamps(database, stores),
        )
        afresh, was_written = database.was_replaced or not before, signature != before
        for table, store in zip(tables, stores, strict=True):
            if ids is None:
                yield from store.update(database, afresh=afresh, was_written=was_written)
            else:
                chosen = [key[1] for key in map(self._names.key_of, ids) if key[0] == table]
                yield from store.update_only(database, chosen, was_written=was_written)
        self._signature = signature

    def _stamps(self, database: SqliteFile, stores: list["_Store"]) -> dict[str, Any]:
        """When each session's last item was stored, by its thread's id."""
        found = [(store, *each) for store in stores for each in store.times(database).items()]
        if not all(can_look_up(session) for _, session, _ in found):
            self._lazy.read_all()
            return {}
        return {store.thread_id(session, _MAIN): time for store, session, time in found}


@dataclass
class _Branch:
    thread: ThreadWriter
    # The step of each row that is in the conversation now.
    steps: dict[Row, int] = field(default_factory=dict)
    # The steps whose hints have usage.
    counted: set[int] = field(default_factory=set)


class _Store:
    """One table of items, with the tables that belong to it."""

    def __init__(self, context: Context, table: str, names: ThreadNames[_Key]) -> None:
        self._context, self._table, self._names = context, table, names
        # The SQL for when an item was stored.
        self._time = "NULL"
        self._sessions_table: str | None = None
        self._mirrors: dict[str, TableMirror] = {}
        self._branches: dict[str, dict[str, _Branch]] = {}

    def count(self, database: SqliteFile, limit: int) -> int:
        """How many sessions have items, up to `limit`."""
        some = f"SELECT DISTINCT session_id FROM {quoted(self._table)} LIMIT ?"
        return int(database.row(f"SELECT count(*) FROM ({some})", limit)[0])

    def times(self, database: SqliteFile) -> dict[Any, Any]:
        """Every session, with the time of its last item."""
        times = self._mirrors["items"].last_values(database, self._time)
        others = [
            session
            for name, mirror in self._mirrors.items()
            for session in (mirror.last_values(database, "NULL") if name != "items" else ())
        ]
        for session in (*others, *self._listed_sessions(database)):
            times.setdefault(session, None)
        return times

    def thread_id(self, session: str, branch: str) -> str:
        wanted = session if session and branch == _MAIN else f"{session}/{branch}"
        return self._names.name((self._table, session, branch), wanted)

    def update_only(self, database: SqliteFile, sessions: list[str], *, was_written: bool) -> Work:
        mirrors, sessions = self._mirrors.values(), [*dict.fromkeys([*self._branches, *sessions])]
        for mirror in mirrors:
            yield from mirror.read_groups(database, sessions, was_written=was_written)
        for session in sessions:
            if session not in self._branches or any(session in each.changed for each in mirrors):
                self._open(session, _MAIN)
                yield from self._update_session(database, session)
        for mirror in mirrors:
            mirror.changed.clear()

    def update(self, database: SqliteFile, *, afresh: bool, was_written: bool) -> Work:
        mirrors, damage = self._mirrors.values(), None
        try:
            for mirror in mirrors if not afresh else ():
                yield from mirror.read_new(database)
            # A write that added and deleted nothing may have changed a row in place.
            if afresh or (was_written and not any(each.changed for each in mirrors)):
                for mirror in mirrors:
                    yield from mirror.read_all(database)
        except SourceError as error:
            if self._branches:
                raise  # Rows that cannot be read must not pass for deleted ones.
            damage = error
        changed = dict(self._mirrors["items"].changed)
        if damage is None:
            changed |= {key: None for mirror in mirrors for key in mirror.changed}
            listed = self._listed_sessions(database)
            changed |= {key: None for key in listed if key not in self._branches}
        for session in changed:
            self._open(session, _MAIN)  # First, so that no branch takes a session's id.
        for session in changed:
            yield from self._update_session(database, session)
        if damage is not None:
            raise damage
        for mirror in mirrors:
            mirror.changed.clear()

    def find_tables(self, database: SqliteFile) -> None:
        """The tables of branches can appear at any time. Items come last, as they need those."""
        tables, wanted = database.tables(), {}
        self._sessions_table = _referred_to(database, self._table, "session_id")
        owner = _referred_to(database, "message_structure", "message_id") or self._table
        if "message_structure" in tables and owner.lower() == self._table.lower():
            columns = "CAST(branch_id AS TEXT), message_id, CAST(sequence_number AS INTEGER), "
            turn = "coalesce(CAST(user_turn_number AS INTEGER), 0)"
            wanted["structure"] = TableMirror("message_structure", "session_id", columns + turn)
            if "turn_usage" in tables:
                details = "CAST(input_tokens_details AS TEXT)"
                columns = ", ".join(["CAST(branch_id AS TEXT)", turn, details, *_USAGE])
                wanted["usage"] = TableMirror("turn_usage", "session_id", columns)
        self._time = time = (
            "created_at" if "created_at" in database.columns(self._table) else "NULL"
        )
        wanted["items"] = TableMirror(
            self._table, "session_id", f"{time}, {_DATA}", lambda row: (*row[:2], hash(row[2]))
        )
        self._mirrors = {name: self._mirrors.get(name, new) for name, new in wanted.items()}

    def _listed_sessions(self, database: SqliteFile) -> list[str]:
        """A session may be listed and have no items."""
        table = self._sessions_table
        if table is None or "session_id" not in database.columns(table):
            return []
        query = f"SELECT coalesce(CAST(session_id AS TEXT), '') FROM {quoted(table)}"
        return [session for (session,) in database.rows(query)]

    def _rows(self, mirror: str, session: str) -> list[Row]:
        return self._mirrors[mirror].groups.get(session, []) if mirror in self._mirrors else []

    def _open(self, session: str, name: str) -> _Branch:
        branches = self._branches.setdefault(session, {})
        if name not in branches:
            id = self.thread_id(session, name)
            branches[name] = _Branch(self._context.open_thread(id, self_contained=True))
        return branches[name]

    def _update_session(self, database: SqliteFile, session: str) -> Work:
        structure = self._rows("structure", session)
        found = _branches_of(self._rows("items", session), structure)
        has_branches = structure or ("structure" in self._mirrors and not found[_MAIN])
        branches = self._branches[session]
        if _NO_BRANCH in branches and _NO_BRANCH not in found:
            branches.pop(_NO_BRANCH).thread.drop()
        older: list[_Branch] = []
        for name in dict.fromkeys([*found, *branches]):
            branch, items = self._open(session, name), found.get(name, {})
            thread = branch.thread
            thread.metadata = {
                "session_id": session,
                "messages_table": self._table,
                "sessions_table": self._sessions_table,
                **({"branch_id": name} if has_branches else {}),
            }
            self._delete_missing(branch, items)
            yield from self._add_new(database, branch, items)
            _place_usage(branch, items, [r for r in self._rows("usage", session) if r[1] == name])
            yield from thread.settle()
            if thread.title is None and name == _MAIN:
                prompts = (each.content for each in thread.head.messages if each.role == "user")
                thread.title = one_line(next(prompts, ""), 80) or None
            if older and items:
                thread.origin = _origin(branch, older)
            older.append(branch)
            yield None

    def _delete_missing(self, branch: _Branch, items: _Items) -> None:
        """Rows that are gone keep their steps, and one more step takes their messages out."""
        thread, old = branch.thread, branch.steps
        survivors = [row for row in old if row in items]
        kept = survivors[: common_prefix(survivors, items, tuple.__eq__)]
        if len(kept) == len(old):
            return
        branch.steps = {row: old[row] for row in kept}
        shown = (row for row, step in old.items() if thread.is_folded(step))
        positions = tuple(at for at, row in enumerate(shown) if row not in branch.steps)
        is_rewind = kept == list(old)[: len(kept)]
        back_to = (old[kept[-1]] if kept else 0) if is_rewind else None
        record = {"deleted_rows": [str(row[0]) for row in old if row not in branch.steps]}
        thread.append(self._context.keep(record), record, Deletion(positions, back_to))

    def _add_new(self, database: SqliteFile, branch: _Branch, items: _Items) -> Work:
        thread, query = branch.thread, f"SELECT {_DATA} FROM {quoted(self._table)} WHERE id IS ?"
        for row in list(items)[len(branch.steps) :]:
            (data,) = database.row(query, row[0]) or (None,)
            stored = Stored(f"row {row[0]} of {self._table}", utc_time(row[1]))
            try:
                item = json_cell(data)
            except BadRecord as error:
                text = (data or b"").decode(errors="backslashreplace")
                thread.append_damage(text, None, f"{stored.row}: {error}")
            else:
                thread.append(self._context.keep(item), item, stored)
            branch.steps[row] = thread.last
            if thread.last % _STEPS_PER_SLICE == 0:
                yield None


def _referred_to(database: SqliteFile, table: str, column: str) -> str | None:
    query = 'SELECT "table" FROM pragma_foreign_key_list(?) WHERE "from" = ?'
    found = database.row(query, table, column)
    return str(found[0]) if found else None


def _branches_of(rows: list[Row], structure: list[Row]) -> dict[str, _Items]:
    """A session's branches: `main`, then the others from the oldest on."""
    if not structure:
        return {_MAIN: dict.fromkeys(rows, 0)}
    by_id = {row[0]: row for row in rows}
    found: dict[str, _Items] = {_MAIN: {}}
    for _, name, item_id, _, turn in sorted(structure, key=lambda each: each[3] or 0):
        if item_id in by_id:
            found.setdefault(name or _MAIN, {})[by_id[item_id]] = turn
    listed = {each[2] for each in structure}
    if others := [row for row in rows if row[0] not in listed]:
        found[_NO_BRANCH] = dict.fromkeys(others, 0)
    return found


def _origin(branch: _Branch, older: list[_Branch]) -> Origin:
    """No parent is recorded, so it is the oldest branch that shares the longest start."""
    shared = [common_prefix(each.steps, branch.steps, tuple.__eq__) for each in older]
    parent = older[shared.index(count := max(shared))]
    return Origin(parent.thread.id, [0, *parent.steps.values()][count], "branch")


def _place_usage(branch: _Branch, items: _Items, rows: list[Row]) -> None:
    """Put each turn's usage on its last item, and take it from steps that no longer are that."""
    thread = branch.thread
    ends = {turn: step for row, turn in items.items() if thread.hint(step := branch.steps[row])}
    turns = sorted(ends)
    wanted: dict[int, list[dict[str, Any]]] = {}
    for _, _, turn, details, *counts in rows if turns else ():
        usage = {key: n for key, n in zip(_USAGE, counts, strict=True) if type(n) is int}
        with suppress(BadRecord):
            usage["input_tokens_details"] = json_cell(details)
        wanted.setdefault(ends[turns[max(0, bisect_right(turns, turn) - 1)]], []).append(usage)
    for step in sorted(branch.counted | wanted.keys(), reverse=True):
        stored = thread.hint(step)
        if stored.usage != (now := tuple(wanted.get(step, ()))):
            thread.amend(step, stored._replace(usage=now))
    branch.counted = set(wanted)
