"""The rollouts of OpenAI's Codex CLI. docs/formats/codex.md describes them."""

import os
from collections.abc import Hashable, Iterable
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
from unspool.formats.codex import lines, sessions
from unspool.formats.codex.calls import ReadCall
from unspool.formats.codex.steps import NO_HINT, LineHint, describe_line, fold_line
from unspool.formats.transcripts import Transcript, id_for_fork, shows_enough
from unspool.values.types import Json


class Codex(Transcript):
    name = "codex"
    unanswered_call = "Codex does not run it, and tells the model that it was aborted"
    hint_types = (LineHint, ReadCall)

    def detect(self, sample: Sample) -> float:
        records = sample.objects
        found = any(map(lines.is_known, records)) or lines.start_in_early_form(records)
        return CERTAIN if found and shows_enough(sample, sessions.first_prompt_in) else 0

    def recognises(self, record: Json) -> bool:
        return lines.is_known(record)

    def opens_run(self, first_record: Json) -> bool:
        return not lines.is_known(first_record) or first_record["type"] == "session_meta"

    def reader(self, context: Context) -> Reader:
        from unspool.formats.codex.threads import ThreadReader

        return ThreadReader(context)

    def fold(self, doc: Doc, record: Json, hint: LineHint | None) -> int:
        return fold_line(doc, record, hint or NO_HINT)

    def describe(self, record: Json, hint: LineHint | None) -> Description:
        return describe_line(record, hint or NO_HINT)

    def companions(self, path: Path) -> Iterable[Path]:
        return [*sessions.other_rollouts_of_thread(path), *sessions.sub_agent_paths(path)]

    def group(self, sample: Sample) -> Hashable:
        return sessions.group_of(sample.path)

    def order(self, path: Path) -> tuple[int | str, ...]:
        return sessions.order_of(path)

    def listing(self, sample: Sample) -> Listing | None:
        return sessions.listing_of(sample)

    def usual_folders(self) -> Iterable[Path]:
        home = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")
        return [home / name for name in sessions.FOLDER_NAMES]

    def fork_file_name(self, draft: Draft) -> str:
        return sessions.file_name_for(id_for_fork(draft, None, lines.TOOL))

    def write_fork(self, draft: Draft, path: Path) -> Written:
        from unspool.formats.codex.forks import write_fork

        return write_fork(draft, path)


FORMAT = Codex()
