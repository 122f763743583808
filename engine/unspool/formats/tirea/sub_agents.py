"""Finding the call that started a sub-agent, which only its parent's messages name."""

from collections.abc import Iterable
from pathlib import Path

from unspool.adapter.files import files_in, read_document, read_whole
from unspool.errors import SourceError
from unspool.formats.tirea.records import envelope_of
from unspool.values.fields import lenient
from unspool.values.types import Json

_ID_PREFIXES = ("sub-agent-", "agent-run-")


def run_of(thread_id: str) -> str | None:
    """The run that a sub-agent's thread is named for."""
    ids = (thread_id.removeprefix(each) for each in _ID_PREFIXES if thread_id.startswith(each))
    return next(ids, None)


def messages_beside(path: Path, thread_id: str) -> list[Json]:
    """The messages in a thread's file. Its id is only compared with names that exist."""
    found = next((p for p in files_in(path.parent, 0) if p.name == f"{thread_id}.json"), None)
    try:
        thread = read_document(read_whole(found)).value if found else None
    except SourceError:
        return []
    return lenient(thread, "messages", list) or []


def starting_call(messages: Iterable[Json], run_id: str) -> str | None:
    for message in messages:
        call_id, text = lenient(message, "tool_call_id", str), lenient(message, "content", str)
        if call_id and text and run_id in text:
            data = lenient(envelope_of(text), "data", dict)
            if lenient(data, "run_id", str) == run_id:
                return call_id
    return None
