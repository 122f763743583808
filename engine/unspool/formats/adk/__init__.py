"""Google ADK's sessions, in SQLite or exported. docs/formats/adk.md describes the mapping."""

from pathlib import Path
from typing import Any

from unspool.adapter import (
    CERTAIN,
    LIKELY,
    Access,
    Context,
    Description,
    Doc,
    Draft,
    Forks,
    Format,
    Reader,
    Sample,
    ThreadView,
    Written,
)
from unspool.adapter.files import read_document
from unspool.adapter.step_plans import Rewind
from unspool.dialects.gemini import field
from unspool.formats.adk import events

_TABLES = {
    "events": {"app_name", "user_id", "session_id", "invocation_id"},
    "sessions": {"app_name", "user_id", "id", "state", "update_time"},
}


class Adk(Format, Forks):
    name = "adk"
    hint_types = (events.Hint, Rewind)
    turns_start_at_user_messages = False
    unanswered_call = "ADK does not run it, and leaves it out of the prompt"

    def detect(self, sample: Sample) -> float:
        if (tables := sample.tables) is not None:
            return CERTAIN * any(need <= tables.get(name, set()) for name, need in _TABLES.items())
        found, start = sample.records, sample.head.lstrip()[:1]
        if sample.first_fault and start == b"{" and b'"events"' in sample.head:
            found = [read_document(sample.head).value]  # What stands before the damage.
        if found and (len(found) == 1 or start == b"[") and all(map(_is_session, found)):
            return CERTAIN if sample.complete else LIKELY
        return 0

    def access(self, sample: Sample) -> Access:
        return Access.WHOLE if sample.tables is None else Access.DATABASE

    def reader(self, context: Context) -> Reader:
        from unspool.formats.adk.stores import AdkReader

        return AdkReader(context)

    def fold(self, doc: Doc, record: Any, hint: events.Hint) -> int:
        return events.fold(doc, record, hint)

    def describe(self, record: Any, hint: events.Hint) -> Description:
        return events.describe(record, hint)

    def may_change_state(self, record: Any) -> bool:
        return False  # Only a state delta does.

    def fork_refusal(self, source: ThreadView) -> str | None:
        why = "only an ADK session can be forked to adk: its events name the agents that resume it"
        return None if source.format == self.name else why

    def fork_file_name(self, draft: Draft) -> str:
        return draft.id + (".session.json" if draft.source.metadata["store"] == "json" else ".db")

    def write_fork(self, draft: Draft, path: Path) -> Written:
        from unspool.formats.adk.forks import write_fork

        return write_fork(draft, path)


def _is_session(value: Any) -> bool:
    has_events = type(field(value, "events")) is list or field(value, "last_update_time")
    return bool(has_events) and all(type(field(value, key)) is str for key in events.SESSION_KEY)


FORMAT = Adk()
