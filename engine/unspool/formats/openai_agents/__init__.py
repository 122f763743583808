"""The OpenAI Agents SDK's sessions in SQLite. docs/formats/openai-agents.md describes them."""

from pathlib import Path
from typing import Any

from unspool.adapter import (
    CERTAIN,
    Access,
    Context,
    Description,
    Doc,
    Draft,
    Forks,
    Format,
    Reader,
    Sample,
    Written,
)
from unspool.formats.openai_agents import steps
from unspool.formats.openai_agents.steps import Deletion, Stored


class OpenAIAgents(Format, Forks):
    name = steps.NAME
    hint_types = (Stored, Deletion)
    edits_state = times_tools = False
    unanswered_call = "The Runner does not run it, and leaves it out of what the model is sent"

    def detect(self, sample: Sample) -> float:
        # Programs may rename the tables.
        return CERTAIN if any(map(steps.holds_items, (sample.tables or {}).values())) else 0

    def access(self, sample: Sample) -> Access:
        return Access.DATABASE

    def reader(self, context: Context) -> Reader:
        from unspool.formats.openai_agents.sessions import SessionReader

        return SessionReader(context)

    def fold(self, doc: Doc, record: Any, hint: Stored | Deletion) -> int:
        if isinstance(hint, Deletion):
            return steps.fold_deletion(doc, hint)
        return steps.fold_item(doc, record, hint)

    def describe(self, record: Any, hint: Stored | Deletion) -> Description:
        if isinstance(hint, Deletion):
            return steps.describe_deletion(record)
        return steps.describe_item(record, hint)

    def may_change_state(self, record: Any) -> bool:
        return False

    def fork_file_name(self, draft: Draft) -> str:
        return f"{draft.id}.sqlite"

    def write_fork(self, draft: Draft, path: Path) -> Written:
        from unspool.formats.openai_agents.forks import write_fork

        return write_fork(draft, path)


FORMAT = OpenAIAgents()
