"""Telling thread files and run records from other files, and listing a thread unread."""

from unspool.errors import BadRecord
from unspool.formats.base import Access, Listing
from unspool.formats.tirea import layout
from unspool.formats.tirea.provenance import Provenance
from unspool.formats.tirea.runtime import RUNS_FOLDER
from unspool.sources.document import read_document
from unspool.sources.sample import Sample
from unspool.values import limits
from unspool.values.codec import loads
from unspool.values.fields import lenient
from unspool.values.types import Json, JsonObject

_THREAD_KEYS = frozenset({"id", "messages", "state", "patches", "_version"})
_LISTED_KEYS = ("id", "parent_thread_id", "metadata")


def is_thread(record: Json) -> bool:
    """One field may be missing or mistyped: that is a problem to report, not another format."""
    if type(record) is not dict or len(_THREAD_KEYS & record.keys()) < 4:
        return False
    patches, messages = (lenient(record, key, list) for key in ("patches", "messages"))
    if lenient(record, "_version", int) is not None:
        return patches is not None or messages is not None
    if patches is not None and messages is not None:
        return True
    return patches == [] or any(lenient(each, "patch", dict) for each in patches or [])


def is_run_record(record: Json) -> bool:
    return type(record) is dict and "run_id" in record and "thread_id" in record


def access_to(sample: Sample) -> Access | None:
    path = sample.path
    if not sample.named and path.parent.name.startswith("_mailbox"):
        return None
    if path.parent.name == RUNS_FOLDER and path.suffix == ".json":
        first = sample.records[0] if sample.records else _leading_members(sample)
        if is_run_record(first) or (sample.complete and "run_id" in first and sample.first_fault):
            return Access.WHOLE
    if sample.records and is_thread(sample.records[0]):
        alone = len(sample.records) == 1 and sample.head.lstrip().startswith(b"{")
        return Access.WHOLE if alone else Access.RECORDS
    unfinished = not sample.records or sample.first_fault
    if unfinished and (b'"_version"' in sample.head or b'"patches"' in sample.head):
        start = _leading_members(sample)
        if is_thread(start) or (list(start)[:3] == ["_version", "id", "messages"]):
            return Access.WHOLE
    return None


def thread_of_run_record(sample: Sample) -> str | None:
    if sample.path.parent.name != RUNS_FOLDER or not sample.records:
        return None
    return lenient(sample.records[0], "thread_id", str)


def title_of(metadata: Json) -> str | None:
    is_task = lenient(metadata, "__thread_kind", str) == "background_task"
    return lenient(metadata, "title", str) or ("background task" if is_task else None)


def listing_of(sample: Sample) -> Listing | None:
    if sample.records:
        alone = len(sample.records) == 1 and is_thread(sample.records[0])
        fields = sample.records[0] if alone else {}
    else:
        fields = _listed_members(sample)
    thread_id, metadata = lenient(fields, "id", str), fields.get("metadata")
    if not thread_id:
        return None
    parent = lenient(fields, "parent_thread_id", str)
    return Listing(thread_id, title_of(metadata), parent, Provenance.of(metadata).origin)


def _leading_members(sample: Sample) -> JsonObject:
    return read_document(sample.head).value


def _listed_members(sample: Sample) -> JsonObject:
    """Lineage stands after the messages, so look past them without parsing them."""
    try:
        with sample.path.open("rb") as file:
            data = file.read(limits.RECORD_BYTES)
        members = layout.members_of(data) or {}
        listed = (key for key in _LISTED_KEYS if key in members)
        return {key: loads(layout.text_of(data, members[key])) for key in listed}
    except (OSError, BadRecord):
        return {}
