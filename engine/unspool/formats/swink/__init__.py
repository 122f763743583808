"""swink-agent's checkpoints and sessions. docs/formats/swink.md describes them."""

from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

from unspool.formats.base import Access, Format, Listing
from unspool.formats.reader import Context, Reader
from unspool.formats.swink import files
from unspool.formats.swink.describing import describe_step
from unspool.formats.swink.files import Kind
from unspool.formats.swink.folding import fold_step
from unspool.formats.swink.notes import Saved
from unspool.formats.writing import Draft, Restoration, Written
from unspool.replay.doc import Doc
from unspool.replay.fold import Description
from unspool.replay.timeline import Timeline
from unspool.sources.sample import Sample
from unspool.values.fields import lenient
from unspool.values.types import Json, JsonObject


class Swink(Format):
    name = "swink"
    default_access = Access.WHOLE
    resumes = True
    unanswered_call = (
        "swink does not run it, and sends it to the model unanswered, which most providers refuse; "
        "move the cut, or add a stand-in"
    )

    def detect(self, sample: Sample) -> Access | None:
        return Access.WHOLE if files.detect_kind(sample) else None

    def reader(self, context: Context) -> Reader:
        from unspool.formats.swink.reading import SwinkReader

        return SwinkReader(context)

    def group(self, sample: Sample) -> Hashable:
        prefix = _policy_prefix(sample)
        return sample.path if prefix is None else (sample.path.parent, prefix)

    def companions(self, path: Path) -> Iterable[Path]:
        is_session = path.suffix == ".jsonl"
        return [path.with_name(path.stem + files.INTERRUPT_ENDING)] if is_session else []

    def listing(self, sample: Sample) -> Listing | None:
        kind, first = files.detect_kind(sample), files.opening_object(sample)
        # Any other checkpoint may be a fork, and names its origin only at its end.
        if kind is None or (kind is not Kind.SESSION and _policy_prefix(sample) is None):
            return None
        return Listing(files.thread_id(sample.path, kind, first), lenient(first, "title", str))

    def usual_folders(self) -> Iterable[Path]:
        import platformdirs

        config = platformdirs.user_config_path("swink-agent", appauthor=False, roaming=True)
        return [config / "sessions", config / "checkpoints"]

    def fold(self, doc: Doc, record: Json, note: Any) -> int:
        return fold_step(doc, record, note)

    def describe(self, record: Json, note: Any) -> Description:
        return describe_step(record, note)

    def state_ops(self, record: Json, note: Any) -> list[JsonObject] | None:
        return list(note.ops) if type(note) is Saved else []

    def fork_refusal(self, source: Timeline) -> str | None:
        return None

    def write_fork(self, draft: Draft, path: Path) -> Written:
        from unspool.formats.swink import writing

        return writing.write_fork(draft, path)

    def fork_caveats(self, source: Timeline) -> Iterable[str]:
        from unspool.formats.swink import writing

        return writing.queue_caveats(source)

    def restore(self, draft: Draft) -> Restoration:
        from unspool.formats.swink import writing

        return writing.restore(draft)


def _policy_prefix(sample: Sample) -> str | None:
    if files.detect_kind(sample) is not Kind.CHECKPOINT:
        return None
    place = files.policy_place(lenient(files.opening_object(sample), "id", str) or "")
    return None if place is None else place[0]


FORMAT = Swink()
