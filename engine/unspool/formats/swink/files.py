"""swink's kinds of file: telling them apart, splitting them into records, and their names."""

import re
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from unspool.adapter import BadRecord, Sample
from unspool.adapter.files import RecordStream, read_document, salvage, uncompressed_name
from unspool.model.swink import message_faults
from unspool.values.codec import loads
from unspool.values.fields import as_object, lenient
from unspool.values.types import Json, JsonObject

INTERRUPT_ENDING = ".interrupt.json"
ENTRY_TYPES = ("message", "model_change", "thinking_level_change", "compaction", "label", "custom")
_POLICY_ID = re.compile(r"(?:(.*)-)?(?:turn-([0-9]+)|rolling)", re.DOTALL)
_UNNAMED_GROUP = "checkpoints"
_MARKERS = ("_custom", "_state", "_append", "_meta")
_META_KEYS = ("id", "title", "created_at", "updated_at")
_COUNTERS = ("version", "sequence")
_CHECKPOINT_KEYS = ("id", "system_prompt", "provider", "messages", "created_at")
_DISTINCTIVE_KEYS = ("model_id", "turn_count", "message_order", "pending_messages")
# A checkpoint that lacks a key or two is still one, with a problem to report.
_KEYS_NEEDED = 5
_CHUNK_BYTES = 1 << 15


class RawRecord(NamedTuple):
    """One record of a file, not yet parsed."""

    line: int
    data: bytes
    # Why it is already known to be unreadable.
    fault: str | None = None

    def parse(self) -> Json:
        if self.fault is not None:
            raise BadRecord(self.fault)
        return loads(self.data)


def raw_records(data: bytes) -> Iterator[RawRecord]:
    """The records of a whole file, however they are laid out."""
    stream = RecordStream()
    chunks = (data[at : at + _CHUNK_BYTES] for at in range(0, len(data), _CHUNK_BYTES))
    for batch in chain(chain.from_iterable(map(stream.push, chunks)), stream.pause(final=True)):
        for index, record in enumerate(batch.data.split(b"\n")):
            if record.strip():
                line = batch.lines[index] if batch.lines else batch.first_line + index
                yield RawRecord(line, record, batch.faults.get(index))


class FileKind(Enum):
    CHECKPOINT = auto()
    LOOP = auto()
    INTERRUPT = auto()
    SESSION = auto()


def kind_of_object(data: JsonObject) -> FileKind:
    if "context_snapshot" in data:
        return FileKind.INTERRUPT
    return FileKind.LOOP if "pending_messages" in data else FileKind.CHECKPOINT


def opening_object(sample: Sample) -> JsonObject:
    """The first object, or as much of it as the sample holds."""
    if sample.objects and not sample.first_fault:
        return sample.objects[0]
    if not sample.head.lstrip().startswith(b"{"):
        return {}
    return read_document(sample.head).value


def is_checkpoint(data: Json) -> bool:
    """Whether a value is a checkpoint, a loop checkpoint or an interrupt file."""
    if type(data) is not dict:
        return False
    if "context_snapshot" in data:
        return "interrupted_at" in data or "pending_tool_calls" in data
    distinctive = sum(key in data for key in _DISTINCTIVE_KEYS)
    return (
        distinctive > 0
        and distinctive + sum(key in data for key in _CHECKPOINT_KEYS) >= _KEYS_NEEDED
    )


def is_meta(record: Json) -> bool:
    """Whether a record is the header of a session, which swink calls its meta."""
    return all(lenient(record, key, str) is not None for key in _META_KEYS)


def detect_kind(sample: Sample) -> FileKind | None:
    """The kind of the sampled file; None if it is not swink's, or more of it must be seen."""
    first = opening_object(sample)
    # The id decides the group, so it must have been seen if there is one.
    if is_checkpoint(first) and ("id" in first or sample.records or sample.complete):
        return kind_of_object(first)
    if sample.complete and _holds_a_reply(first):
        return kind_of_object(first) if sample.first_fault else None
    records = sample.objects
    if is_meta(first) and _is_sessions_meta(first, records[1:]):
        return None if any(map(is_meta, records[1:2])) else FileKind.SESSION
    return FileKind.SESSION if any(map(is_session_line, records)) else None


def is_session(data: bytes) -> bool:
    """Whether a whole file, which is known to be swink's, is a session and not checkpoints."""
    first = read_document(data[:_CHUNK_BYTES]).value
    if is_checkpoint(first) or _holds_a_reply(first):
        return False
    if is_meta(first) or is_session_line(first):
        return True
    objects = (each for piece in raw_records(data) for each in _objects_in(piece))
    for number, record in enumerate(objects):
        if number == 0 and (is_checkpoint(record) or _holds_a_reply(record)):
            return False
        if is_meta(record) or is_session_line(record):
            return True
    return False


def _objects_in(piece: RawRecord) -> Iterator[JsonObject]:
    """The record if it is an object, or the objects that can be salvaged from a damaged one."""
    try:
        yield as_object(piece.parse())
    except BadRecord:
        for each in salvage(piece.data, is_session_line) if piece.fault is None else ():
            with suppress(BadRecord):
                yield as_object(loads(each.data))


def _is_sessions_meta(meta: JsonObject, later: list[JsonObject]) -> bool:
    """Whether a meta is swink's. Its four keys are common, so one with more needs other signs."""
    return (
        meta.keys() <= {*_META_KEYS, *_COUNTERS}
        or all(lenient(meta, key, int) is not None for key in _COUNTERS)
        or any(not message_faults(record) for record in later[:1])
    )


def is_session_line(record: Json) -> bool:
    if type(record) is not dict:
        return False
    if "data" in record and record.get("entry_type") in ENTRY_TYPES:
        return True
    marked = any(record.get(key) is True for key in _MARKERS)
    return (marked and ("data" in record or "phase" in record)) or _is_reply(record)


def _is_reply(record: Json) -> bool:
    return (
        lenient(record, "role", str) == "assistant"
        and lenient(record, "content", list) is not None
        and record.keys() >= {"model_id", "stop_reason", "timestamp"}
    )


def _holds_a_reply(data: JsonObject) -> bool:
    return any(map(_is_reply, lenient(data, "messages", list) or []))


def parse_policy_id(checkpoint_id: str) -> tuple[str, int] | None:
    """The prefix and turn number of an id that a checkpoint policy writes."""
    match = _POLICY_ID.fullmatch(checkpoint_id)
    return match and (match[1] or "", int((match[2] or "0")[-18:]))


def thread_id(path: Path, kind: FileKind, data: JsonObject) -> str:
    """The id of a file's thread. For a session that is the file's name, by which swink loads it."""
    name, inner = uncompressed_name(path.name), lenient(data, "id", str)
    is_pipe = name == "-" or (path.exists() and not path.is_file())
    if kind is FileKind.SESSION and not (is_pipe and inner):
        inner = None
    elif kind is FileKind.CHECKPOINT and inner and (place := parse_policy_id(inner)):
        inner = place[0] or _UNNAMED_GROUP
    return inner or ("stdin" if name == "-" else Path(name).stem)
