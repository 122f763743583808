"""tirea's thread files and store folders. docs/formats/tirea.md describes them."""

from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

from unspool.formats.base import Access, Format, Listing
from unspool.formats.reader import Context, Reader
from unspool.formats.tirea import detection
from unspool.formats.tirea.describing import describe_step
from unspool.formats.tirea.folding import fold_step
from unspool.formats.tirea.runtime import RESERVED_KEYS, RUNS_FOLDER
from unspool.formats.writing import Draft, Restoration, Written
from unspool.replay.doc import Doc
from unspool.replay.fold import Description
from unspool.replay.timeline import Timeline
from unspool.sources.sample import Sample
from unspool.values.types import Json


class Tirea(Format):
    name = "tirea"
    reserved_keys = RESERVED_KEYS
    default_access = Access.WHOLE
    resumes = True
    unanswered_call = "tirea does not run it, and tells the model that it was interrupted"

    def detect(self, sample: Sample) -> Access | None:
        return detection.access_to(sample)

    def recognises(self, record: Json) -> bool:
        return detection.is_thread(record)

    def group(self, sample: Sample) -> Hashable:
        """A run record joins the file that tirea loads for its thread, and no copy of that file."""
        thread_id = detection.thread_of_run_record(sample)
        if thread_id is None:
            return sample.path.parent, sample.path.name
        return sample.path.parent.parent, f"{thread_id}.json"

    def order(self, path: Path) -> tuple[int | str, ...]:
        return path.parent.name != RUNS_FOLDER, str(path)

    def companions(self, path: Path) -> Iterable[Path]:
        return () if path.parent.name == RUNS_FOLDER else (path.parent / RUNS_FOLDER,)

    def listing(self, sample: Sample) -> Listing | None:
        return detection.listing_of(sample)

    def reader(self, context: Context) -> Reader:
        from unspool.formats.tirea.reading import TireaReader

        return TireaReader(context)

    def fold(self, doc: Doc, record: Json, note: Any) -> int:
        return fold_step(doc, record, note)

    def describe(self, record: Json, note: Any) -> Description:
        return describe_step(record, note)

    def fork_refusal(self, source: Timeline) -> str | None:
        return None

    def write_fork(self, draft: Draft, path: Path) -> Written:
        from unspool.formats.tirea.writing import fork_of

        return fork_of(draft, path)

    def restore(self, draft: Draft) -> Restoration:
        from unspool.formats.tirea.writing import restoration_of

        return restoration_of(draft)


FORMAT = Tirea()
