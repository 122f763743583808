"""Telling a source's format from its content."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from unspool.adapter import CERTAIN
from unspool.adapter.format import FALLBACK, Access, Format
from unspool.errors import BadRecord, SourceError
from unspool.sources.decoding import check_expansion, uncompressed_name
from unspool.sources.open_file import OpenFile
from unspool.sources.pipe import Pipe
from unspool.sources.sample import Sample, Sampler, growing_samples
from unspool.sources.source import STANDARD_INPUT, PipeSource
from unspool.workspace.registry import all_formats, format_named, format_names, warn_of_bug

_LINES_ENDINGS = (".jsonl", ".ndjson", ".sse")
_LOG_STARTS = (b"{", b"[", b"data:", b"event:", b"id:", b"retry:", b":", b"\0")


class NotALog(SourceError):
    """Nothing is wrong with the file, except that it is no log, or not yet."""

    def __init__(self, cause: str, *, hopeless: bool = False) -> None:
        super().__init__(cause)
        # More bytes will not make it one, so there is no point in waiting for them.
        self.hopeless = hopeless


class Detected(NamedTuple):
    format: Format
    access: Access
    sample: Sample
    score: float = CERTAIN


def detect(sample: Sample, forced: Format | None, *, settle: bool = False) -> Detected | None:
    """The format that takes this sample. With `settle`, do not wait for more of it."""
    settle = settle or sample.complete
    if sample.prefixed and not sample.records:
        # Every record stands behind a prefix, as in the output of `docker compose logs`.
        return detect(replace(sample, records=sample.prefixed), forced, settle=settle)
    if not (settle or sample.records) and sample.head.lstrip().startswith((b"{", b"[")):
        return None  # The first record is still coming; asking now would import every format.
    best, top = None, 0.0
    for candidate in (forced,) if forced else all_formats():
        try:
            if (score := candidate.detect(sample)) > top:
                best, top = Detected(candidate, candidate.access(sample), sample, score), score
        except BadRecord:
            continue
        except Exception as error:
            warn_of_bug(error, f"the {candidate.name} format")
        if top >= CERTAIN:
            break
    if best and (settle or top >= CERTAIN):
        return best
    if not (forced and sample.named and settle and sample.head.strip()):
        return None
    # Odd records can still be read as what the user says they are; some other format cannot.
    other = detect(sample, None, settle=True)
    if other and other.score > FALLBACK:
        raise NotALog(f"its format is {other.format.name}, not {forced.name}", hopeless=True)
    if forced.access(sample) is Access.WHOLE:
        raise NotALog(f"it is not in the {forced.name} format")
    return Detected(forced, forced.access(sample), sample)


def _if_certain(format: Format, sample: Sample) -> Detected | None:
    with suppress(Exception):  # It is asked again in its turn, and its fault is reported then.
        if sample.records and format.detect(sample) >= CERTAIN:
            return Detected(format, format.access(sample), sample)
    return None


def detect_file(
    file: OpenFile, forced: Format | None, *, named: bool, likely: Format | None = None
) -> Detected:
    """`likely` is asked before the others. Raises `NotALog` with the cause."""
    sample = Sample(file.path, named)
    check_expansion(file.read)
    for sample in growing_samples(file, named=named):
        if found := (likely and _if_certain(likely, sample)) or detect(sample, forced):
            return found
        if not sample.records and (_is_binary(sample) or not (named or _may_be_log(sample))):
            if _is_binary(sample) and (found := detect(sample, forced, settle=True)):
                return found
            break
    raise NotALog(why_not_a_log(sample), hopeless=_is_binary(sample) and sample.tables != {})


def format_of(path: Path, format_name: str | None = None, *, named: bool = True) -> str:
    """The name of the format that a file would be read in. Raises `SourceError`."""
    forced = format_named(format_name) if format_name else None
    with OpenFile(path) as file:
        return detect_file(file, forced, named=named).format.name


def _may_be_log(sample: Sample) -> bool:
    start = sample.head.lstrip()
    named_as_lines = uncompressed_name(sample.path.name).endswith(_LINES_ENDINGS)
    return named_as_lines or not start or start.startswith(_LOG_STARTS)


def _is_binary(sample: Sample) -> bool:
    start = sample.head[:4096]
    return b"\0" in start.lstrip(b"\0") or start.decode(errors="replace").count("\ufffd") > 20


def why_not_a_log(sample: Sample) -> str:
    if not sample.head.strip():
        return "it is empty"
    if sample.tables is not None:
        from unspool.sources.sqlite import why_unrecognised

        return why_unrecognised(sample.path)
    if not sample.records:
        if _is_binary(sample) or b"\0" in sample.head:
            return "it is a binary file, not a log"
        if sample.first_fault and sample.head.lstrip().startswith((b"{", b"[")):
            return "it holds no whole record; line {}: {}".format(*sample.first_fault)
        if sample.first_fault and b"{" in sample.head and b'":' in sample.head:
            cause = "other text stands before the JSON, such as a comment or a code fence"
            return f"it holds no JSON records; line {sample.first_fault[0]}: {cause}"
        return "it holds no JSON records"
    return f"it is in no format that unspool knows ({', '.join(format_names())})"


class UndetectedPipe:
    """A pipe whose format is not known yet, since its first records may be slow to come."""

    def __init__(self, path: Path, standard_input: int, wake: Callable[[], None] | None) -> None:
        is_standard = path == STANDARD_INPUT
        opener = (
            partial(os.dup, standard_input) if is_standard else partial(os.open, path, os.O_RDONLY)
        )
        self._pipe = Pipe(opener, wake)
        self._sampler = Sampler(path, named=True)
        self._head = bytearray()

    def try_to_detect(self, forced: Format | None) -> tuple[Detected, PipeSource] | None:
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
        whole = detected.access is Access.WHOLE
        return detected, PipeSource(sample.path, self._pipe, bytes(self._head), whole=whole)
