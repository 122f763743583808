"""The reader: sessions out of a database of any of ADK's three schemas, or out of an export."""

from bisect import insort
from collections import defaultdict
from functools import partial
from operator import itemgetter
from typing import Any, TypeAlias

from unspool.adapter import BadRecord, Context, Reader, required
from unspool.adapter.deltas import as_object, from_unix, to_unix
from unspool.adapter.files import dumps, read_document
from unspool.adapter.lazy_threads import LazyThreads, ThreadNames, can_look_up
from unspool.adapter.pickles import read_pickle
from unspool.adapter.reader import Work
from unspool.adapter.sqlite import SqliteFile
from unspool.adapter.table_rows import Condition, Row, TableTail, json_in, require, rows_of
from unspool.dialects.gemini import field, key_of
from unspool.formats.adk.events import SESSION_KEY, member
from unspool.formats.adk.sessions import SHARED, Event, Session, read_event

Key: TypeAlias = tuple[str, ...]
_EVENT_KEY = ("app_name", "user_id", "session_id")
# The tables of states. The key of each is the start of a session's.
_STATES = {"app_states": "app:", "user_states": "user:", "sessions": ""}
_COLUMNS = {table: (*SESSION_KEY[:at], "state") for at, table in enumerate(_STATES, 1)}
_V0_JSON = ("content", "metadata", "transcription", "_json")
_ADVICE = "open the whole file that ADK wrote, such as AGENT/.adk/session.db"
_ROWS_PER_SLICE = 100


class AdkReader(Reader):
    """A read blocks ADK's writer, so `poll` only copies rows, and `caught_up` reads them."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._sessions: dict[Key, Session] = {}
        # By a hash of its source, so that an event keeps its ref when all is read again.
        self._known: dict[int, Event] = {}
        self._tail = TableTail("events")
        self._store = "json"
        self._rows: list[Row] = []
        self._states: dict[Key, Row] | None = None
        self._gap: str | None = None
        self._events: defaultdict[Key, list[tuple[Any, Event]]] = defaultdict(list)
        self._write_times: defaultdict[Key, list[float]] = defaultdict(list)
        # What each session was last built from.
        self._built: dict[Key, object] = {}
        self._names = ThreadNames[Key](context)
        self._lazy = LazyThreads(context, _time_of)
        # The sessions that are read; None for all.
        self._chosen: set[Key] | None = None

    def version(self, data: bytes) -> Work:
        document = read_document(data, list_key="sessions")
        if document.damage:
            self.context.report(*document.damage)
            if self._sessions:
                return  # It is most likely being rewritten.
        is_list = data.lstrip().startswith(b"[")
        for at, session in enumerate(document.value["sessions"] if is_list else [document.value]):
            line = document.item_lines["sessions"][at] if is_list else None
            try:
                key = tuple(required(session, key_of(session, name), str) for name in SESSION_KEY)
                records, state = member(session, "events", list), member(session, "state", dict)
            except BadRecord as error:
                self.context.report(line or 1, f"a session cannot be read: {error}")
                continue
            listed, lines = [], document.item_lines.get("events")
            for number, record in enumerate(records or ()):
                listed.append(self._event(record, lines[number] if lines else line, (key, number)))
                if number % _ROWS_PER_SLICE == 0:
                    yield None
            gap = "the rest of the file is damaged" if document.damage and not is_list else None
            yield from self._session(key).update(listed, state, None, gap)

    def poll(self, database: SqliteFile) -> Work:
        is_old = "event_data" not in (columns := database.columns("events"))
        needed = (
            *_EVENT_KEY,
            "id",
            "timestamp",
            "actions" if "actions" in columns else "event_data",
        )
        require(database, {"events": needed, **_COLUMNS}, _ADVICE)
        is_v1 = "adk_internal_metadata" in database.tables()
        self._store = "v0" if is_old else "v1" if is_v1 else "sqlite"
        ids = yield from self._lazy.choose(
            lambda _: database.row("SELECT count(*) FROM sessions")[0],
            lambda: self._stamps(database),
        )
        self._chosen = chosen = None if ids is None else set(map(self._names.key_of, ids))
        self._states, self._gap = {}, "the database could not be read to its end"
        for table, names in _COLUMNS.items():
            only = None if chosen is None else {_matching(names[:-1], key) for key in chosen}
            for row in rows_of(database, table, only=only):
                self._states[tuple(str(row[name]) for name in names[:-1])] = row
                if len(self._states) % _ROWS_PER_SLICE == 0:
                    yield None
        column = "actions" if is_old else "event_data"
        only = None if chosen is None else _events_needed(chosen, self._states, column)
        starts_over, rows = self._tail.read(database, only)
        for each in (self._rows, self._events, self._write_times, self._built) * starts_over:
            each.clear()
        for row in rows:
            self._rows.append(row)
            if len(self._rows) % (10 * _ROWS_PER_SLICE) == 0:
                yield None
        self._gap = None

    def caught_up(self) -> Work:
        if (states := self._states) is None:
            return
        rows, self._rows, self._states = self._rows[::-1], [], None
        while rows:
            self._add_row(rows.pop())
            if len(rows) % _ROWS_PER_SLICE == 0:
                yield None
        for key in dict.fromkeys([*(key for key in states if len(key) == 3), *self._events]):
            if self._chosen is not None and key not in self._chosen:
                continue
            found, own = [states.get(key[:n]) for n in (1, 2, 3)], self._events.get(key, ())
            if self._built.get(key) == (source := (len(own), found, self._gap)):
                continue
            stored, fault = _stored_state(found)
            self._built[key] = None if fault else source  # So that each poll reports it again.
            if fault and not self._gap:
                severity: Any = "error" if found[-1] else "warning"
                self.context.report(None, f"session '{key[2]}': {fault}", severity)
            listed = [event for _, event in sorted(own, key=itemgetter(0))]
            times = partial(self._times_of, key)
            yield from self._session(key).update(listed, stored, times, self._gap or fault)
            yield None

    def _stamps(self, database: SqliteFile) -> dict[str, Any]:
        """When each session was last updated, by its thread's id."""
        listed = f"SELECT {', '.join(SESSION_KEY)}, update_time FROM sessions ORDER BY rowid"
        times = {row[:-1]: row[-1] for row in database.rows(listed)}
        columns = ", ".join(_EVENT_KEY)
        with_events = f"SELECT {columns} FROM events GROUP BY {columns} ORDER BY min(rowid)"
        for key in database.rows(with_events):
            times.setdefault(key, None)
        if not all(can_look_up(part) for key in times for part in key):
            self._lazy.read_all()
            return {}
        return {self._name(key): time for key, time in times.items()}

    def _name(self, key: Key) -> str:
        app, user, id = key
        return self._names.name(key, id, f"{id}~{user}", f"{id}~{app}~{user}")

    def _add_row(self, row: Row) -> None:
        key = tuple(str(row[name]) for name in _EVENT_KEY)
        listed, time = self._events[key], row["timestamp"]
        time = time if type(time) in (int, float) else to_unix(str(time))
        event = self._event(row, None, None, time)
        time = time if time is not None else event.time or (listed[-1][0][0] if listed else 0.0)
        listed.append(((time, str(row["id"]) if self._store == "v1" else ""), event))
        for name in (name for name in event.keys if name.startswith(SHARED)):
            insort(self._times_of(key, name), event.time)

    def _times_of(self, key: Key, name: str) -> list[float]:
        return self._write_times[(*key[: 1 if name.startswith("app:") else 2], name)]

    def _event(self, source: Any, line: int | None, place: Any, time: Any = None) -> Event:
        """`source` is an item of an export, at `place`; or with no place, a row."""
        mark = hash((place, line, dumps(source)) if place else tuple(source.values()))
        if mark not in self._known:
            try:
                record = source if place else _event_in(source, time)
                self._known[mark] = read_event(self.context, record, line)
            except BadRecord as error:
                cause = str(error) if place else f"row {source['rowid']} of 'events': {error}"
                shown = source if place else {k: _shown(value) for k, value in source.items()}
                self._known[mark] = Event(self.context.keep(shown, line), fault=cause)
        return self._known[mark]

    def _session(self, key: Key) -> Session:
        if key not in self._sessions:
            thread = self.context.open_thread(self._name(key), self_contained=True)
            self._sessions[key] = Session(self.context, thread)
        thread = self._sessions[key].thread
        thread.owner, thread.metadata = key[1], dict(zip(SESSION_KEY, key, strict=True))
        thread.metadata["store"] = self._store
        return self._sessions[key]


def _time_of(stamp: Any) -> str | None:
    seconds = stamp if type(stamp) in (int, float) else to_unix(str(stamp))
    return None if seconds is None else from_unix(seconds)


def _matching(columns: tuple[str, ...], key: Key) -> Condition:
    return " AND ".join(f"{name} = ?" for name in columns), *key[: len(columns)]


def _events_needed(sessions: set[Key], states: dict[Key, Row], column: str) -> set[Condition]:
    """The sessions' own events, and those of others that may write a key which they share."""
    needed = {_matching(_EVENT_KEY, key) for key in sessions}
    for key in sessions:
        stored, _ = _stored_state([states.get(key[:n]) for n in (1, 2, 3)])
        for length, prefix in enumerate(SHARED, 1):
            if stored is None or any(name.startswith(prefix) for name in stored):
                test = _matching(_EVENT_KEY[:length], key)[0]
                mentions = f"instr(CAST({column} AS BLOB), CAST(? AS BLOB))"
                needed.add((f"{test} AND {mentions}", *key[:length], prefix))
    return needed


def _stored_state(rows: list[Row | None]) -> tuple[dict[str, Any] | None, str | None]:
    """The state of a session with those of its app and user, or why it cannot be read."""
    if rows[-1] is None:
        return None, "it has events but no row in 'sessions', as after it was deleted"
    state: dict[str, Any] = {}
    for (table, prefix), row in reversed([*zip(_STATES.items(), rows, strict=True)]):
        try:
            own = as_object(json_in(row, "state"), "'state'") if row else {}
        except BadRecord as error:
            return None, f"row {field(row, 'rowid')} of '{table}': {error}"
        state |= {prefix + key: value for key, value in own.items()}
    return state, None


def _event_in(row: Row, time: float | None) -> Any:
    if "event_data" in row:
        event = as_object(json_in(row, "event_data"), "'event_data'")
        columns = {"id": row["id"], "invocation_id": row.get("invocation_id"), "timestamp": time}
        return event | {k: _shown(v) for k, v in columns.items() if field(event, k) is None}
    event = {"timestamp": time}
    for name, value in row.items():
        if name == "actions" and value is not None:
            event[name] = read_pickle(value if type(value) is bytes else str(value).encode())
        elif name not in ("rowid", "timestamp", *_EVENT_KEY) and value is not None:
            is_json = name.endswith(_V0_JSON)
            event[name.removesuffix("_json")] = json_in(row, name) if is_json else _shown(value)
    return event


def _shown(value: Any) -> Any:
    return value.decode(errors="backslashreplace") if type(value) is bytes else value
