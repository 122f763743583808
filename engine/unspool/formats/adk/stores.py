"""The reader: sessions out of a database of any of ADK's three schemas, or out of an export."""

from bisect import insort
from collections import defaultdict
from functools import partial
from operator import itemgetter
from typing import Any, TypeAlias

from unspool.adapter import BadRecord, Context, Reader, required
from unspool.adapter.deltas import as_object, to_unix
from unspool.adapter.files import dumps, read_document
from unspool.adapter.pickles import read_pickle
from unspool.adapter.reader import Work
from unspool.adapter.sqlite import SqliteFile
from unspool.adapter.table_rows import Row, TableTail, json_in, require, rows_of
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
        self._states, self._gap = {}, "the database could not be read to its end"
        for table, names in _COLUMNS.items():
            for row in rows_of(database, table):
                self._states[tuple(str(row[name]) for name in names[:-1])] = row
                if len(self._states) % _ROWS_PER_SLICE == 0:
                    yield None
        starts_over, rows = self._tail.read(database)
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
            app, user, id = key
            names = (id, f"{id}~{user}", f"{id}~{app}~{user}")
            name = next((each for each in names if each not in self.context.threads), names[-1])
            thread = self.context.open_thread(self.context.free_id(name), self_contained=True)
            self._sessions[key] = Session(self.context, thread)
        thread = self._sessions[key].thread
        thread.owner, thread.metadata = key[1], dict(zip(SESSION_KEY, key, strict=True))
        thread.metadata["store"] = self._store
        return self._sessions[key]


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
