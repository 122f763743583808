"""Telling a source's format from its content."""

from dataclasses import replace
from typing import NamedTuple

from unspool.adapter import CERTAIN
from unspool.adapter.format import Access, Format
from unspool.errors import SourceError
from unspool.formats import FORMAT_NAMES, all_formats
from unspool.replay.faults import explain_fault
from unspool.sources.decoding import check_expansion, uncompressed_name
from unspool.sources.open_file import OpenFile
from unspool.sources.sample import Sample, growing_samples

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
            score = candidate.detect(sample)
        except Exception as error:
            explain_fault(error, candidate.name)
            continue
        if score > top:
            best, top = candidate, score
        if top >= CERTAIN:
            break
    if best and (settle or top >= CERTAIN):
        return Detected(best, best.access(sample), sample)
    if not (forced and sample.named and settle and sample.head.strip()):
        return None
    # Odd records can still be read as what the user says they are; some other format cannot.
    other = detect(sample, None, settle=True)
    if other and other.format.name != "jsonl":
        raise NotALog(f"its format is {other.format.name}, not {forced.name}", hopeless=True)
    if forced.access(sample) is Access.WHOLE:
        raise NotALog(f"it is not in the {forced.name} format")
    return Detected(forced, forced.access(sample), sample)


def detect_file(file: OpenFile, forced: Format | None, *, named: bool) -> Detected:
    """Raises `NotALog` with the cause."""
    sample = Sample(file.path, named)
    check_expansion(file.read)
    for sample in growing_samples(file, named=named):
        if found := detect(sample, forced):
            return found
        if not sample.records and (_is_binary(sample) or not (named or _may_be_log(sample))):
            if _is_binary(sample) and (found := detect(sample, forced, settle=True)):
                return found
            break
    raise NotALog(why_not_a_log(sample), hopeless=_is_binary(sample))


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
    if not sample.records:
        if _is_binary(sample) or b"\0" in sample.head:
            return "it is a binary file, not a log"
        if sample.first_fault and sample.head.lstrip().startswith((b"{", b"[")):
            return "it holds no whole record; line {}: {}".format(*sample.first_fault)
        return "it holds no JSON records"
    return f"it is in no format that unspool knows ({', '.join(FORMAT_NAMES)})"
