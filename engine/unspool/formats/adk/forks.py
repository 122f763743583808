"""Forks: a new database or export that holds one session, cut and edited."""

import shlex
import time
import uuid
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from unspool.adapter import Draft, Message, Refusal, Written, lenient
from unspool.adapter.deltas import clip, delta_between
from unspool.adapter.files import dumps
from unspool.adapter.table_rows import new_database
from unspool.dialects import gemini
from unspool.dialects.gemini import field, key_of
from unspool.formats.adk import events
from unspool.formats.adk.sessions import SHARED

_SCHEMA = """
CREATE TABLE app_states (app_name TEXT PRIMARY KEY, state TEXT NOT NULL, update_time {time});
CREATE TABLE user_states (app_name TEXT NOT NULL, user_id TEXT NOT NULL, state TEXT NOT NULL,
    update_time {time}, PRIMARY KEY (app_name, user_id));
CREATE TABLE sessions (app_name TEXT NOT NULL, user_id TEXT NOT NULL, id TEXT NOT NULL,
    state TEXT NOT NULL, create_time {time}, update_time {time},
    PRIMARY KEY (app_name, user_id, id));
CREATE TABLE events (id TEXT NOT NULL, app_name TEXT NOT NULL, user_id TEXT NOT NULL,
    session_id TEXT NOT NULL, invocation_id TEXT NOT NULL, timestamp {time}, event_data TEXT,
    PRIMARY KEY (app_name, user_id, session_id, id),
    FOREIGN KEY (app_name, user_id, session_id) REFERENCES sessions ON DELETE CASCADE);
"""
_V1_MARK = """
CREATE TABLE adk_internal_metadata ("key" TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO adk_internal_metadata VALUES ('schema_version', '1');
"""
# What a stand-in result takes from the event of its call.
_INHERITED = ("invocation_id", "author", "branch", "node_info", "isolation_scope")
_SPAN = ("start_timestamp", "end_timestamp")


def write_fork(draft: Draft, path: Path) -> Written:
    if type(draft.state) is not dict:
        raise Refusal("the state of an ADK session must be an object")
    source, now = draft.source, time.time()
    app, user, store = (source.metadata[key] for key in ("app_name", "user_id", "store"))
    losses = ["The system prompt and model are set in your agent's code."] * bool(draft.run_changes)
    if path.suffix == ".json" or (store == "json" and path.suffix in (".db", ".sqlite")):
        store = "json" if path.suffix == ".json" else "sqlite"
    elif store == "v0":
        losses.append(
            "The fork has ADK's current schema, which the ADK of the source may not read."
        )
    state = {key: value for key, value in draft.state.items() if not key.startswith("temp:")}
    losses += ["ADK stores no temp: keys."] * (len(state) < len(draft.state))
    if absent := sorted(source.at(source.last).state.keys() - {*draft.base.state, *state}):
        lacks = "The fork lacks these keys, whose values at the start, if any, were not stored"
        losses.append(f"{lacks}: {clip(', '.join(absent))}.")
    listed, messages = _events_of(draft, losses)
    listed = _in_the_past(_with_state(draft, listed, state, is_replayed=store == "json"))
    if store == "json":
        session = {"id": draft.id, "appName": app, "userId": user, "state": state, "events": listed}
        data = f"{dumps(session | {'lastUpdateTime': now}, indent=1)}\n".encode()
        resume = f"adk run --resume {shlex.quote(str(path))} AGENT_FOLDER"
    else:
        data = _database((app, user, draft.id), state, listed, now, is_v1=store != "sqlite")
        service = f"DatabaseSessionService({f'sqlite+aiosqlite:///{path}'!r})"
        service = f"SqliteSessionService({str(path)!r})" if store == "sqlite" else service
        runner = f"Runner(app_name={app!r}, agent=agent, session_service={service})"
        resume = f"{runner}.run_async(user_id={user!r}, session_id={draft.id!r}, new_message=…)"
    return Written(data, draft.id, resume, state, messages, losses)


def _events_of(draft: Draft, losses: list[str]) -> tuple[list[Any], list[Message]]:
    """The events up to the cut with the draft's messages in them, and how those will read."""
    source, wanted = draft.source, [*draft.context, *draft.messages]
    steps = defaultdict(list)
    for step in range(1, draft.frame.step + 1):
        if source.is_folded(step) and source.hint(step).part != events.STORED:
            steps[source.ref(step)].append(step)
    # Messages from the log have ids. An added one follows the last of those before it.
    own, added, last = {}, defaultdict(list), None
    for message in wanted:
        if message.id is not None:
            own[last := message.id] = message
        else:
            added[last if message.role == "tool" else None].append(message)
    listed, edited_at, callers = [], [], dict[str, Any]()
    # Changed messages as ADK will hold them, by their id; stand-ins, which have none, by identity.
    reread: dict[object, Message] = {}
    for numbers in steps.values():
        event, parts = source.record(numbers[0]), [source.hint(step).part for step in numbers]
        old = events.messages_of(event)
        new = {at: own.get(each.id or "", each) for at, each in enumerate(old) if at in parts}
        is_edited = any(not each.says_the_same(old[at]) for at, each in new.items())
        if left_out := {*events.parts_of(event)} - {*parts}:
            event = _cut(event, left_out, losses)
        if left_out or is_edited:
            said = gemini.edited_parts(event["content"], old, new) if new else []
            event = event | {"content": event["content"] | {"parts": said} if said else None}
            reread |= {each.id: each for each in events.messages_of(event)}
            edited_at += [_time_of(event)] * is_edited
        if covers := events.action(event, "compaction", dict):
            first, end = (lenient(covers, key_of(covers, key), float) or 0 for key in _SPAN)
            if any(first <= each <= end for each in edited_at):
                event = _with_action(event, "compaction", None)
                losses.append("A compaction is left out, since its summary would hide an edit.")
        listed.append(event)
        callers |= {call.id: event for each in old for call in each.tool_calls}
        if due := [result for each in new.values() for result in added.get(each.id, ())]:
            # ADK pairs calls that have no ids with just one event of results.
            if any(each.role != "tool" for each in new.values()):
                caller = callers[due[0].tool_call_id or ""]
                inherited = {key: field(caller, key) for key in _INHERITED if field(caller, key)}
                listed.append(_new_event([], _time_of(event)) | inherited)
            said = [
                *(field(listed[-1].get("content"), "parts") or ()),
                *map(gemini.result_part, due),
            ]
            listed[-1] = listed[-1] | {"content": {"role": "user", "parts": said}}
            reread |= zip(map(id, due), events.messages_of(listed[-1])[-len(due) :], strict=True)
    listed += [_new_event([{"text": each.content}], time.time()) for each in added[None]]
    return listed, [reread.get(each.id or id(each), each) for each in wanted]


def _cut(event: Any, left_out: set[int | str], losses: list[str]) -> Any:
    if events.PATCH in left_out:
        losses.append("The state delta of the last event is the next step, so it is left out.")
        event = _with_action(event, "state_delta", {})
    if events.SUMMARY in left_out:
        event = _with_action(event, "compaction", None)
    errors = [key_of(event, key) for key in ("error_code", "error_message")]
    return {k: v for k, v in event.items() if not (events.ERROR in left_out and k in errors)}


def _with_state(draft: Draft, listed: list[Any], state: Any, *, is_replayed: bool) -> list[Any]:
    """The events, made to lead to `state`. `adk run --resume` replays them over the stored one."""
    start, reached = draft.source.at(0).state, dict(draft.base.state)
    for at, event in enumerate(listed):
        delta = events.delta_of(event)
        reached |= delta if is_replayed else {}
        if not delta.keys() <= state.keys():  # No delta can remove a key.
            kept = {key: value for key, value in delta.items() if key in state}
            listed[at] = _with_action(event, "state_delta", kept)
    delta = delta_between(reached, state)[0]
    note: Any = {"origin": draft.origin.to_json()}
    if delta or not listed:
        listed.append(_with_action(_new_event([], time.time()), "state_delta", delta))
        note |= {"is_edit": True, "initial": {key: start[key] for key in delta if key in start}}
    key, last = key_of(listed[-1], "custom_metadata"), listed[-1]
    metadata = (lenient(last, key, dict) or {}) | {"unspool": events.fork_note(last) | note}
    return [*listed[:-1], last | {key: metadata}]


def _in_the_past(listed: list[Any]) -> list[Any]:
    """New events would sort before one that is dated ahead of this clock."""
    ahead = max(map(_time_of, listed)) - time.time()
    for at, event in enumerate(listed if ahead > 0 else ()):
        if covers := events.action(event, "compaction", dict):
            keys = [key_of(covers, key) for key in _SPAN]
            moved = {key: (lenient(covers, key, float) or 0) - ahead - 1 for key in keys}
            event = _with_action(event, "compaction", covers | moved)
        listed[at] = event | {"timestamp": _time_of(event) - ahead - 1}
    return listed


def _time_of(event: Any) -> float:
    seconds = lenient(event, "timestamp", float) or 0.0
    return seconds if 0 < seconds < 2**36 else 0.0


def _new_event(parts: Sequence[Any], seconds: float) -> dict[str, Any]:
    event = {"id": str(uuid.uuid4()), "invocation_id": f"e-{uuid.uuid4()}", "author": "user"}
    content = {"content": {"role": "user", "parts": parts}} if parts else {}
    return {**event, **content, "timestamp": seconds}


def _with_action(event: Any, name: str, value: Any) -> Any:
    actions = event.get("actions") or {}
    return event | {"actions": actions | {key_of(actions, name): value}}


def _database(
    key: tuple[str, ...], state: Any, listed: list[Any], now: float, is_v1: bool
) -> bytes:
    def column(seconds: float) -> float | str:
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S.%f}" if is_v1 else seconds

    def scope(prefix: str) -> str:
        return dumps({k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)})

    rows, seconds = [], 0.0
    for event in listed:
        seconds = max(_time_of(event), seconds + 2e-6)  # ADK orders events by this column.
        ids = (str(event.get("id") or uuid.uuid4()), *key, field(event, "invocation_id") or "")
        rows.append((*ids, column(seconds), dumps(event)))
    own = dumps({name: value for name, value in state.items() if not name.startswith(SHARED)})
    schema = _SCHEMA.format(time="DATETIME NOT NULL" if is_v1 else "REAL NOT NULL")
    tables: dict[str, list[Any]] = {
        "app_states": [(key[0], scope("app:"), column(now))],
        "user_states": [(*key[:2], scope("user:"), column(now))],
        "sessions": [(*key, own, column(now), column(now))],
        "events": rows,
    }
    return new_database(schema + _V1_MARK * is_v1, tables)
