"""Claude Code's session transcripts. docs/formats/claude-code.md describes them."""

import os
from collections.abc import Iterable
from pathlib import Path

from unspool.adapter import (
    CERTAIN,
    Context,
    Description,
    Doc,
    Draft,
    Listing,
    Reader,
    Sample,
    Written,
)
from unspool.formats.claude_code import lines, sessions
from unspool.formats.claude_code.steps import (
    NO_HINT,
    LineHint,
    UsageTotals,
    describe_line,
    fold_line,
)
from unspool.formats.transcripts import Transcript, id_for_fork, shows_enough
from unspool.values.types import Json


class ClaudeCode(Transcript):
    name = "claude-code"
    unanswered_call = "Claude Code does not run it, and tells the model that it was interrupted"
    hint_types = (LineHint, UsageTotals)

    def detect(self, sample: Sample) -> float:
        in_tree = next(filter(lines.is_tree_line, sample.objects), None)
        if in_tree and not sample.named and lines.agent_of(in_tree) == lines.SIDE_CALLS:
            return 0
        if not any(map(lines.is_known, sample.objects)):
            return 0
        return CERTAIN if shows_enough(sample, sessions.first_prompt_in) else 0

    def recognises(self, record: Json) -> bool:
        return lines.is_known(record)

    def reader(self, context: Context) -> Reader:
        from unspool.formats.claude_code.reader import TranscriptReader

        return TranscriptReader(context)

    def fold(self, doc: Doc, record: Json, hint: LineHint | None) -> int:
        return fold_line(doc, record, hint or NO_HINT)

    def may_change_state(self, record: Json) -> bool:
        return record["type"] not in lines.HARMLESS and super().may_change_state(record)

    def describe(self, record: Json, hint: LineHint | None) -> Description:
        return describe_line(record, hint or NO_HINT)

    def companions(self, path: Path) -> Iterable[Path]:
        return sessions.sub_agent_paths(path)

    def listing(self, sample: Sample) -> Listing | None:
        return sessions.listing_of(sample)

    def usual_folders(self) -> Iterable[Path]:
        return [Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude", "projects")]

    def fork_file_name(self, draft: Draft) -> str:
        return f"{id_for_fork(draft, None, lines.TOOL)}.jsonl"

    def write_fork(self, draft: Draft, path: Path) -> Written:
        from unspool.formats.claude_code.forks import write_fork

        return write_fork(draft, path)


FORMAT = ClaudeCode()
