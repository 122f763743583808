"""Telling the format of a pipe, whose first records may be slow to come."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from unspool.adapter.format import Access, Format
from unspool.errors import SourceError
from unspool.opening.catalog import Place
from unspool.opening.detection import Detected, NotALog, detect, why_not_a_log
from unspool.opening.feeds import PipeFeed
from unspool.opening.roots import STANDARD_INPUT
from unspool.sources.pipe import Pipe
from unspool.sources.sample import Sampler


class UndetectedPipe:
    def __init__(self, path: Path, standard_input: int, wake: Callable[[], None] | None) -> None:
        is_standard = path == STANDARD_INPUT
        opener = (
            partial(os.dup, standard_input) if is_standard else partial(os.open, path, os.O_RDONLY)
        )
        self._pipe = Pipe(opener, wake)
        self._sampler = Sampler(path, named=True)
        self._head = bytearray()

    def try_to_detect(self, forced: Format | None) -> tuple[Detected, PipeFeed] | None:
        """None if more must arrive first. Raises if the pipe will never be a log."""
        sample, detected = self._sampler.sample, None
        while not (detected or sample.complete) and (chunk := self._pipe.read()):
            self._head += chunk
            detected = detect(self._sampler.push(chunk), forced)
        if detected is None:
            self._sampler.pause(final=self._pipe.ended)
            detected = detect(sample, forced, settle=bool(sample.records or sample.prefixed[1:]))
        if detected is None:
            if sample.complete:
                raise NotALog(why_not_a_log(sample))
            return None
        if detected.access is Access.DATABASE:
            raise SourceError("a database cannot be read from a pipe")
        place, whole = Place(0, str(sample.path)), detected.access is Access.WHOLE
        return detected, PipeFeed(sample.path, place, self._pipe, bytes(self._head), whole=whole)
