"""LangGraph's checkpoints in SQLite. docs/formats/langgraph.md describes the mapping."""

from pathlib import Path
from typing import Any

from unspool.formats.base import Access, Format
from unspool.formats.langgraph.describing import describe_record
from unspool.formats.langgraph.folding import fold_record
from unspool.formats.reader import Context, Reader
from unspool.formats.writing import Draft, Written
from unspool.replay.doc import Doc
from unspool.replay.fold import Description
from unspool.replay.timeline import Timeline
from unspool.sources.open_file import SQLITE_HEADER
from unspool.sources.sample import Sample
from unspool.values.types import Json, JsonObject


class LangGraph(Format):
    name = "langgraph"
    default_access = Access.DATABASE
    turns_start_at_user_messages = False
    resumes = True
    unanswered_call = "The graph runs it if its tool node is due"

    def detect(self, sample: Sample) -> Access | None:
        if not sample.head.startswith(SQLITE_HEADER):
            return None
        from unspool.formats.langgraph.database import may_hold_checkpoints

        # A named database is taken in any case, so that the reader says what is wrong with it.
        taken = sample.named or may_hold_checkpoints(sample.path)
        return Access.DATABASE if taken else None

    def reader(self, context: Context) -> Reader:
        from unspool.formats.langgraph.reading import LangGraphReader

        return LangGraphReader(context)

    def fold(self, doc: Doc, record: Json, note: Any) -> int:
        return fold_record(doc, record)

    def describe(self, record: Json, note: Any) -> Description:
        return describe_record(record)

    def state_ops(self, record: Json, note: Any) -> list[JsonObject] | None:
        ops: list[JsonObject] = record.get("ops", [])
        return ops

    def fork_refusal(self, source: Timeline) -> str | None:
        if source.format == self.name:
            return None
        return (
            "only a LangGraph thread can be forked to langgraph: "
            "a checkpoint must name the channels and nodes of the graph that resumes it"
        )

    def fork_point(self, source: Timeline, step: int) -> tuple[Timeline, int]:
        from unspool.formats.langgraph.cut import point_inside_subgraph

        return point_inside_subgraph(source, step)

    def fork_file_name(self, draft: Draft) -> str:
        return f"{draft.id}.sqlite"

    def write_fork(self, draft: Draft, path: Path) -> Written:
        from unspool.formats.langgraph.forking import write_fork

        return write_fork(draft, path)


FORMAT = LangGraph()
