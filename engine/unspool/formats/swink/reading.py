"""Choosing the reader for a group of files, by the first one's content."""

from pathlib import Path

from unspool.formats.reader import Context, Reader, Work
from unspool.formats.swink.checkpoint_reader import CheckpointReader
from unspool.formats.swink.files import Kind, detect_kind
from unspool.formats.swink.session_reader import SessionReader
from unspool.sources.decoding import CHUNK_BYTES
from unspool.sources.sample import Sampler


class SwinkReader(Reader):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._reader: Reader | None = None

    def version(self, data: bytes) -> Work:
        if self._reader is None:
            is_session = _is_session(Path(self.context.file), data)
            self._reader = (SessionReader if is_session else CheckpointReader)(self.context)
        return self._reader.version(data)

    def caught_up(self) -> Work:
        return self._reader.caught_up() if self._reader else iter(())


def _is_session(path: Path, data: bytes) -> bool:
    sampler = Sampler(path, named=True)
    kind = detect_kind(sampler.push(data[:CHUNK_BYTES]))
    if kind is None:
        sampler.push(data[CHUNK_BYTES:])
        kind = detect_kind(sampler.pause(final=True))
    # Only a file that the user says is swink's is of no kind.
    return len(sampler.sample.records) > 1 if kind is None else kind is Kind.SESSION
