"""swink-agent's checkpoints and sessions. docs/formats/swink.md describes them."""

from collections.abc import Hashable, Iterable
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
    Listing,
    Lists,
    Reader,
    Restoration,
    Restores,
    Sample,
    ThreadView,
    Written,
    lenient,
)
from unspool.adapter.forks import ForkCaveats
from unspool.adapter.format import SpansFiles
from unspool.adapter.reader import Work
from unspool.formats.swink.files import (
    INTERRUPT_ENDING,
    FileKind,
    detect_kind,
    is_session,
    opening_object,
    parse_policy_id,
    thread_id,
)
from unspool.formats.swink.steps import HINT_TYPES, SaveHint, describe_step, fold_step
from unspool.values.types import Json, JsonObject


class Swink(Format, SpansFiles, Lists, Forks, ForkCaveats, Restores):
    name = "swink"
    hint_types = HINT_TYPES
    # Every replayed step converts a whole message, so seeks need keyframes closer together.
    keyframe_interval = 250
    unanswered_call = (
        "swink does not run it, and sends it to the model unanswered, which most providers refuse; "
        "move the cut, or add a stand-in"
    )

    def detect(self, sample: Sample) -> float:
        return CERTAIN if sample.tables is None and detect_kind(sample) else 0

    def access(self, sample: Sample) -> Access:
        return Access.WHOLE

    def reader(self, context: Context) -> Reader:
        return SwinkReader(context)

    def group(self, sample: Sample) -> Hashable:
        prefix = _policy_prefix(sample)
        return sample.path if prefix is None else (sample.path.parent, prefix)

    def companions(self, path: Path) -> Iterable[Path]:
        may_be_session = path.suffix == ".jsonl"
        return [path.with_name(path.stem + INTERRUPT_ENDING)] if may_be_session else []

    def listing(self, sample: Sample) -> Listing | None:
        kind, first = detect_kind(sample), opening_object(sample)
        # Any other checkpoint may be a fork, and names its origin only at its end.
        if kind is None or (kind is not FileKind.SESSION and _policy_prefix(sample) is None):
            return None
        return Listing(thread_id(sample.path, kind, first), lenient(first, "title", str))

    def usual_folders(self) -> Iterable[Path]:
        import platformdirs

        config = platformdirs.user_config_path("swink-agent", appauthor=False, roaming=True)
        return [config / "sessions", config / "checkpoints"]

    def fold(self, doc: Doc, record: Json, hint: Any) -> int:
        return fold_step(doc, record, hint)

    def describe(self, record: Json, hint: Any) -> Description:
        return describe_step(record, hint)

    def state_ops(self, record: Json, hint: Any) -> list[JsonObject] | None:
        return list(hint.ops) if type(hint) is SaveHint else []

    def write_fork(self, draft: Draft, path: Path) -> Written:
        from unspool.formats.swink.forks import write_fork

        return write_fork(draft, path)

    def fork_caveats(self, source: ThreadView) -> Iterable[str]:
        from unspool.formats.swink.forks import queue_caveats

        return queue_caveats(source)

    def restore(self, draft: Draft) -> Restoration:
        from unspool.formats.swink.forks import restore

        return restore(draft)


class SwinkReader(Reader):
    """Passes a group of files to the reader for sessions or for checkpoints, by the first one."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._reader: Reader | None = None

    def version(self, data: bytes) -> Work:
        if self._reader is None:
            from unspool.formats.swink.checkpoints import CheckpointReader
            from unspool.formats.swink.sessions import SessionReader

            chosen = SessionReader if is_session(data) else CheckpointReader
            self._reader = chosen(self.context)
        return self._reader.version(data)

    def caught_up(self) -> Work:
        return self._reader.caught_up() if self._reader else iter(())


def _policy_prefix(sample: Sample) -> str | None:
    """What the ids of a checkpoint policy's files share; None for any other file."""
    if detect_kind(sample) is not FileKind.CHECKPOINT:
        return None
    place = parse_policy_id(lenient(opening_object(sample), "id", str) or "")
    return None if place is None else place[0]


FORMAT = Swink()
