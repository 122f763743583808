"""LangGraph's checkpoints in SQLite or PostgreSQL. docs/formats/langgraph.md has the mapping.

Reading goes from rows (`database`, or `postgres`) to a tree of checkpoints (`checkpoints`), to step
records (`supersteps`), to threads (`threads`). `steps` folds and describes those records, and is
all that is imported before a database is opened.
"""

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
    ThreadView,
    Written,
)
from unspool.adapter.servers import OnServers, ServerReader, Transaction
from unspool.formats.langgraph import steps
from unspool.values.types import Json, JsonObject


class LangGraph(Format, Forks, OnServers):
    name = "langgraph"
    turns_start_at_user_messages = False
    unanswered_call = "The graph runs it if its tool node is due"

    def detect(self, sample: Sample) -> float:
        # The reader checks the rest of the schema, and says what is missing from it.
        columns = (sample.tables or {}).get("checkpoints", ())
        return CERTAIN if "checkpoint_ns" in columns else 0

    def access(self, sample: Sample) -> Access:
        return Access.DATABASE

    def reader(self, context: Context) -> Reader:
        from unspool.formats.langgraph.threads import LangGraphReader

        return LangGraphReader(context)

    def server_reader(self, context: Context) -> ServerReader:
        from unspool.formats.langgraph.postgres import PostgresReader

        return PostgresReader(context)

    def fold(self, doc: Doc, record: Json, hint: Any) -> int:
        return steps.fold(doc, record)

    def describe(self, record: Json, hint: Any) -> Description:
        return steps.describe(record)

    def state_ops(self, record: Json, hint: Any) -> list[JsonObject] | None:
        ops: list[JsonObject] = record.get("ops", [])
        return ops

    def fork_refusal(self, source: ThreadView) -> str | None:
        if source.format == self.name:
            return None
        return (
            "only a LangGraph thread can be forked to langgraph: "
            "a checkpoint must name the channels and nodes of the graph that resumes it"
        )

    def fork_point(self, source: ThreadView, step: int) -> tuple[ThreadView, int]:
        from unspool.formats.langgraph.forks import point_inside_subgraph

        return point_inside_subgraph(source, step)

    def fork_file_name(self, draft: Draft) -> str:
        return f"{draft.id}.sqlite"

    def write_fork(self, draft: Draft, path: Path) -> Written:
        from unspool.formats.langgraph.forks import write_fork

        return write_fork(draft, path)

    def write_server_fork(self, draft: Draft, name: str) -> Written:
        from unspool.formats.langgraph.forks import write_server_fork

        return write_server_fork(draft, name)

    def insert_fork(self, transaction: Transaction, written: Written) -> None:
        from unspool.formats.langgraph.postgres_forks import insert_fork

        insert_fork(transaction, written.data)


FORMAT = LangGraph()
