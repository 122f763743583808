"""Forks: a new database with one session, which the SDK's Runner continues."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from unspool import dialects
from unspool.adapter import Draft, Message, Refusal, Written, lenient
from unspool.adapter.files import dumps
from unspool.adapter.message_lists import (
    clip,
    peek,
    settings_lost,
    with_originals,
    with_unique_call_ids,
)
from unspool.adapter.table_mirror import quoted
from unspool.formats.openai_agents.steps import ENCRYPTED, NAME, handoff_target, message_of

_USUAL_TABLES = {"sessions_table": "agent_sessions", "messages_table": "agent_messages"}
_TIME = "TIMESTAMP DEFAULT CURRENT_TIMESTAMP"
_OF_SESSION = (
    "id INTEGER PRIMARY KEY AUTOINCREMENT, "
    "session_id TEXT NOT NULL REFERENCES {sessions_table} (session_id) ON DELETE CASCADE"
)
_OF_BRANCH = f"{_OF_SESSION}, branch_id TEXT NOT NULL DEFAULT 'main'"
_TABLES = f"""
CREATE TABLE {{sessions_table}} (
    session_id TEXT PRIMARY KEY, created_at {_TIME}, updated_at {_TIME});
CREATE TABLE {{messages_table}} ({_OF_SESSION}, message_data TEXT NOT NULL, created_at {_TIME});
"""
# AdvancedSQLiteSession refuses these tables without their foreign keys.
_BRANCH_TABLES = f"""
CREATE TABLE message_structure ({_OF_BRANCH},
    message_id INTEGER NOT NULL REFERENCES {{messages_table}} (id) ON DELETE CASCADE,
    message_type TEXT NOT NULL, sequence_number INTEGER NOT NULL, user_turn_number INTEGER,
    branch_turn_number INTEGER, tool_name TEXT, created_at {_TIME});
CREATE TABLE turn_usage ({_OF_BRANCH}, user_turn_number INTEGER NOT NULL,
    requests INTEGER DEFAULT 0, input_tokens INTEGER DEFAULT 0, output_tokens INTEGER DEFAULT 0,
    total_tokens INTEGER DEFAULT 0, input_tokens_details JSON, output_tokens_details JSON,
    created_at {_TIME}, UNIQUE (session_id, branch_id, user_turn_number));
"""


def write_fork(draft: Draft, path: Path) -> Written:
    is_own = draft.source.format == NAME
    pairs = [
        (old, new) for old, new in with_originals(draft) if new.role != "system" or new.content
    ]
    meant = [new for _, new in pairs]
    if any(each.role == "custom" and each.name == ENCRYPTED for each in meant):
        raise Refusal("the session's items are encrypted, with a key that is tied to its id")
    if is_own:
        items = [item for old, new in pairs for item in _own_items(old, new)]
    else:
        # The Runner keeps only one call, and one result, for each id.
        items = dialects.to_provider(with_unique_call_ids(meant), "responses")
    source = draft.source.metadata if is_own else {}
    # The SDK puts these names into its SQL unquoted.
    renamed = {
        key: name
        for key, usual in _USUAL_TABLES.items()
        if (name := source.get(key) or usual) != usual and name.isidentifier()
    }
    has_branches = "branch_id" in source
    data = _database(draft.id, items, _USUAL_TABLES | renamed, has_branches=has_branches)
    messages = list(map(message_of, items))
    options = {"session_id": draft.id, "db_path": str(path), **renamed}
    arguments = ", ".join(f"{key}={value!r}" for key, value in options.items())
    session = f"SQLiteSession({arguments})"
    if has_branches:
        session = f"AdvancedSQLiteSession({arguments}, create_tables=True)"
    losses = list(_losses(draft, meant, messages))
    return Written(data, draft.id, _advice(session, messages), {}, messages, losses)


def _own_items(old: Message | None, new: Message) -> list[Any]:
    if old is None:
        return dialects.to_provider([new], "responses")
    if (native := peek(new, "native")) is not None:
        if not message_of(native).says_the_same(new):
            raise Refusal(
                f"an item of type {clip(str(native.get('type')), 60)} cannot be so edited"
            )
        return [native]
    # The item has no place for the new text, which becomes an item beside it.
    if old.role != "assistant":
        raise Refusal(f"an item of type {clip(old.name or old.role, 60)} has no text to edit")
    text = {"role": "assistant", "content": new.content}
    if not new.tool_calls:
        return [peek(old, "native"), text]
    (call,) = new.tool_calls
    edited = old if call in old.tool_calls else old.with_arguments(call.id, call.arguments)
    return [text, *_own_items(old, edited)]


def _database(
    session: str, items: Sequence[Any], names: dict[str, str], *, has_branches: bool
) -> bytes:
    tables = {key: quoted(name) for key, name in names.items()}
    add_session = f"INSERT INTO {tables['sessions_table']} (session_id) VALUES (?)"
    add_item = f"INSERT INTO {tables['messages_table']} (session_id, message_data) VALUES (?, ?)"
    add_structure = (
        "INSERT INTO message_structure (session_id, message_id, sequence_number, message_type, "
        "user_turn_number, branch_turn_number, tool_name) VALUES (?, ?, ?, ?, ?, ?, ?)"
    )
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(
            (_TABLES + (_BRANCH_TABLES if has_branches else "")).format(**tables)
        )
        database.execute(add_session, (session,))
        turn = 0
        for item in items:
            row = database.execute(add_item, (session, dumps(item))).lastrowid
            role = item.get("role")
            turn += role == "user"
            kind = role if role in ("user", "assistant") else _label(item, "type") or "other"
            if has_branches:
                place = (session, row, row, kind, turn, turn, _label(item, "name"))
                database.execute(add_structure, place)
        database.commit()
        return database.serialize()


def _label(item: Any, key: str) -> str | None:
    """A field as text that SQLite takes, which a lone surrogate is not."""
    text = lenient(item, key, str)
    return text and text.encode(errors="backslashreplace").decode()


def _advice(session: str, messages: Sequence[Message]) -> str:
    spoken = [each for each in messages if each.role not in ("system", "custom")]
    awaits_user = not spoken or (spoken[-1].role == "assistant" and spoken[-1].content)
    lines = [
        "Continue it with a new message:" if awaits_user else "Let the model go on from there:",
        f"  session = {session}",
        f"  await Runner.run(agent, {'next message' if awaits_user else []!r}, session=session)",
    ]
    if agent := next(filter(None, map(handoff_target, reversed(messages))), None):
        lines.append(
            f"The last handoff was to {clip(agent, 80)!r}: pass that agent to stay with it."
        )
    return "\n".join(lines)


def _losses(draft: Draft, meant: Sequence[Message], written: Sequence[Message]) -> Iterator[str]:
    yield from settings_lost(draft, "a session")
    if draft.run.system_prompt and (
        draft.source.format != NAME or "system_prompt" in draft.run_changes
    ):
        yield "The system prompt is a session item; the agent's instructions are sent too."
    for what, has in (
        ("Messages that the model does not see are", lambda each: each.role == "custom"),
        ("Thinking that is not a reasoning item of OpenAI's is", lambda each: each.thinking),
    ):
        if any(map(has, meant)) and len([*filter(has, written)]) < len([*filter(has, meant)]):
            yield f"{what} left out."
    if draft.source.format != NAME and any(each.is_error for each in meant):
        yield "Failed results keep their text, but not the mark that they failed."
    last = next((each for each in reversed(written) if each.role != "user"), None)
    if last and lenient(peek(last, "native"), "type", str) == "reasoning":
        yield "The cut parts a reasoning item from its reply, which OpenAI's API may refuse."
