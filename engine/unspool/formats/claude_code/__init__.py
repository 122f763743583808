"""Claude Code's session transcripts. docs/formats/claude-code.md describes them."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from unspool.formats.base import Access, Listing
from unspool.formats.claude_code import lines, sessions
from unspool.formats.claude_code.describing import describe_line
from unspool.formats.claude_code.folding import PLAIN, fold_line
from unspool.formats.reader import Context, Reader
from unspool.formats.transcripts import Transcript, id_for_fork, shows_enough
from unspool.formats.writing import Draft, Written
from unspool.replay.doc import Doc
from unspool.replay.fold import Description
from unspool.sources.sample import Sample
from unspool.values.types import Json


class ClaudeCode(Transcript):
    name = "claude-code"
    unanswered_call = "Claude Code does not run it, and tells the model that it was interrupted"

    def detect(self, sample: Sample) -> Access | None:
        in_tree = next(filter(lines.is_tree_line, sample.objects), None)
        if in_tree and not sample.named and lines.agent_of(in_tree) == lines.SIDE_CALLS:
            return None
        if not any(map(lines.is_known, sample.objects)):
            return None
        return Access.RECORDS if shows_enough(sample, sessions.first_prompt_in) else None

    def recognises(self, record: Json) -> bool:
        return lines.is_known(record)

    def reader(self, context: Context) -> Reader:
        from unspool.formats.claude_code.reading import TranscriptReader

        return TranscriptReader(context)

    def fold(self, doc: Doc, record: Json, note: Any) -> int:
        return fold_line(doc, record, note or PLAIN)

    def may_change_state(self, record: Json) -> bool:
        return record["type"] not in lines.HARMLESS and super().may_change_state(record)

    def describe(self, record: Json, note: Any) -> Description:
        return describe_line(record, note or PLAIN)

    def companions(self, path: Path) -> Iterable[Path]:
        return sessions.sub_agent_paths(path)

    def listing(self, sample: Sample) -> Listing | None:
        return sessions.listing_of(sample)

    def usual_folders(self) -> Iterable[Path]:
        return [Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude", "projects")]

    def fork_file_name(self, draft: Draft) -> str:
        return f"{id_for_fork(draft, None, lines.TOOL)}.jsonl"

    def write_fork(self, draft: Draft, path: Path) -> Written:
        from unspool.formats.claude_code.writing import write_fork

        return write_fork(draft, path)


FORMAT = ClaudeCode()
