"""Telling swink's kinds of file apart, and the rules for their names."""

import re
from enum import Enum, auto
from pathlib import Path

from unspool.model.saved_shapes import message_faults
from unspool.sources.decoding import uncompressed_name
from unspool.sources.sample import Sample
from unspool.values.fields import lenient
from unspool.values.types import Json, JsonObject

INTERRUPT_ENDING = ".interrupt.json"
ENTRY_TYPES = ("message", "model_change", "thinking_level_change", "compaction", "label", "custom")
_POLICY_ID = re.compile(r"(?:(.*)-)?(?:turn-([0-9]+)|rolling)", re.DOTALL)
_UNNAMED_GROUP = "checkpoints"
_MARKERS = ("_custom", "_state", "_append", "_meta")
_META_KEYS = ("id", "title", "created_at", "updated_at")
_COUNTERS = ("version", "sequence")
_CHECKPOINT_KEYS = ("id", "system_prompt", "provider", "messages", "created_at")
_TELLING_KEYS = ("model_id", "turn_count", "message_order", "pending_messages")
# A checkpoint that lacks a key or two is still one, with a problem to report.
_KEYS_NEEDED = 5


class Kind(Enum):
    CHECKPOINT = auto()
    LOOP = auto()
    INTERRUPT = auto()
    SESSION = auto()


def kind_of_object(data: JsonObject) -> Kind:
    if "context_snapshot" in data:
        return Kind.INTERRUPT
    return Kind.LOOP if "pending_messages" in data else Kind.CHECKPOINT


def opening_object(sample: Sample) -> JsonObject:
    """The first object, or as much of it as the sample holds."""
    if sample.objects and not sample.first_fault:
        return sample.objects[0]
    if not sample.head.lstrip().startswith(b"{"):
        return {}
    from unspool.sources.document import read_document

    return read_document(sample.head).value


def is_checkpoint(data: Json) -> bool:
    if type(data) is not dict:
        return False
    if "context_snapshot" in data:
        return "interrupted_at" in data or "pending_tool_calls" in data
    telling = sum(key in data for key in _TELLING_KEYS)
    return telling > 0 and telling + sum(key in data for key in _CHECKPOINT_KEYS) >= _KEYS_NEEDED


def is_meta(record: Json) -> bool:
    return all(lenient(record, key, str) is not None for key in _META_KEYS)


def detect_kind(sample: Sample) -> Kind | None:
    first = opening_object(sample)
    # The id decides the group, so it must have been seen if there is one.
    if is_checkpoint(first) and ("id" in first or sample.records or sample.complete):
        return kind_of_object(first)
    if sample.complete and any(map(_is_reply, lenient(first, "messages", list) or [])):
        return kind_of_object(first) if sample.first_fault else None
    records = sample.objects
    if is_meta(first) and _is_sessions_meta(first, records[1:]):
        return None if any(map(is_meta, records[1:2])) else Kind.SESSION
    return Kind.SESSION if any(map(is_session_line, records)) else None


def _is_sessions_meta(meta: JsonObject, later: list[JsonObject]) -> bool:
    """Many programs write those four keys, so a meta with further ones needs a second sign."""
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


def policy_place(checkpoint_id: str) -> tuple[str, int] | None:
    """The prefix and turn number of an id that a checkpoint policy writes."""
    match = _POLICY_ID.fullmatch(checkpoint_id)
    return match and (match[1] or "", int((match[2] or "0")[-18:]))


def thread_id(path: Path, kind: Kind, data: JsonObject) -> str:
    """Loading goes by file name, so a session's name overrides the id inside it."""
    name, inner = uncompressed_name(path.name), lenient(data, "id", str)
    is_pipe = name == "-" or (path.exists() and not path.is_file())
    if kind is Kind.SESSION and not (is_pipe and inner):
        inner = None
    elif kind is Kind.CHECKPOINT and inner and (place := policy_place(inner)):
        inner = place[0] or _UNNAMED_GROUP
    return inner or ("stdin" if name == "-" else Path(name).stem)
