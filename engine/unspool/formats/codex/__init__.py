"""The rollouts of OpenAI's Codex CLI. docs/formats/codex.md describes them."""

import os
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

from unspool.formats.base import Access, Listing
from unspool.formats.codex import lines, sessions
from unspool.formats.codex.describing import describe_line
from unspool.formats.codex.folding import PLAIN, fold_line
from unspool.formats.reader import Context, Reader
from unspool.formats.transcripts import Transcript, id_for_fork, shows_enough
from unspool.formats.writing import Draft, Written
from unspool.replay.doc import Doc
from unspool.replay.fold import Description
from unspool.sources.sample import Sample
from unspool.values.types import Json


class Codex(Transcript):
    name = "codex"
    unanswered_call = "Codex does not run it, and tells the model that it was aborted"

    def detect(self, sample: Sample) -> Access | None:
        records = sample.objects
        found = any(map(lines.is_known, records)) or lines.start_in_early_form(records)
        if not found:
            return None
        return Access.RECORDS if shows_enough(sample, sessions.first_prompt_in) else None

    def recognises(self, record: Json) -> bool:
        return lines.is_known(record)

    def opens_run(self, first_record: Json) -> bool:
        return not lines.is_known(first_record) or first_record["type"] == "session_meta"

    def reader(self, context: Context) -> Reader:
        from unspool.formats.codex.reading import ThreadReader

        return ThreadReader(context)

    def fold(self, doc: Doc, record: Json, note: Any) -> int:
        return fold_line(doc, record, note or PLAIN)

    def describe(self, record: Json, note: Any) -> Description:
        return describe_line(record, note or PLAIN)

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
        from unspool.formats.codex.writing import write_fork

        return write_fork(draft, path)


FORMAT = Codex()
