"""tirea's thread files and store folders. docs/formats/tirea.md describes them."""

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
    Written,
)
from unspool.adapter.files import read_document
from unspool.adapter.format import SpansFiles
from unspool.formats.tirea.records import (
    RESERVED_KEYS,
    RUNS_FOLDER,
    Provenance,
    Run,
    is_thread,
    thread_title,
)
from unspool.formats.tirea.steps import StepHint, describe_step, fold_step
from unspool.values.fields import lenient
from unspool.values.types import Json, JsonObject


class Tirea(Format, SpansFiles, Lists, Forks, Restores):
    name = "tirea"
    reserved_keys = RESERVED_KEYS
    hint_types = (StepHint, Run)
    unanswered_call = "tirea does not run it, and tells the model that it was interrupted"

    def detect(self, sample: Sample) -> float:
        return CERTAIN if _access_to(sample) else 0

    def access(self, sample: Sample) -> Access:
        return _access_to(sample) or Access.WHOLE

    def recognises(self, record: Json) -> bool:
        return is_thread(record)

    def group(self, sample: Sample) -> Hashable:
        """A run record is grouped with ID.json, the file that tirea loads for its thread."""
        thread_id = _thread_of_run_record(sample)
        if thread_id is None:
            return sample.path.parent, sample.path.name
        return sample.path.parent.parent, f"{thread_id}.json"

    def order(self, path: Path) -> tuple[int | str, ...]:
        return path.parent.name != RUNS_FOLDER, str(path)

    def companions(self, path: Path) -> Iterable[Path]:
        return () if path.parent.name == RUNS_FOLDER else (path.parent / RUNS_FOLDER,)

    def listing(self, sample: Sample) -> Listing | None:
        if sample.records:
            alone = len(sample.records) == 1 and is_thread(sample.records[0])
            fields = sample.records[0] if alone else {}
        else:
            from unspool.formats.tirea.thread_file import listed_members

            fields = listed_members(sample.path)
        thread_id, metadata = lenient(fields, "id", str), fields.get("metadata")
        if not thread_id:
            return None
        parent = lenient(fields, "parent_thread_id", str)
        return Listing(thread_id, thread_title(metadata), parent, Provenance.of(metadata).origin)

    def reader(self, context: Context) -> Reader:
        from unspool.formats.tirea.threads import TireaReader

        return TireaReader(context)

    def fold(self, doc: Doc, record: Json, hint: Any) -> int:
        return fold_step(doc, record, hint)

    def describe(self, record: Json, hint: Any) -> Description:
        return describe_step(record, hint)

    def write_fork(self, draft: Draft, path: Path) -> Written:
        from unspool.formats.tirea.forks import fork_of

        return fork_of(draft, path)

    def restore(self, draft: Draft) -> Restoration:
        from unspool.formats.tirea.forks import restoration_of

        return restoration_of(draft)


def _is_run_record(record: Json) -> bool:
    return type(record) is dict and "run_id" in record and "thread_id" in record


def _access_to(sample: Sample) -> Access | None:
    """How to read a thread file, an export or a run record; None for any other file."""
    path = sample.path
    if not sample.named and path.parent.name.startswith("_mailbox"):
        return None
    if path.parent.name == RUNS_FOLDER and path.suffix == ".json":
        first = sample.records[0] if sample.records else _leading_members(sample)
        if _is_run_record(first) or (sample.complete and "run_id" in first and sample.first_fault):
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


def _thread_of_run_record(sample: Sample) -> str | None:
    if sample.path.parent.name != RUNS_FOLDER or not sample.records:
        return None
    return lenient(sample.records[0], "thread_id", str)


def _leading_members(sample: Sample) -> JsonObject:
    """The members of an object that the sample holds only the start of."""
    return read_document(sample.head).value


FORMAT = Tirea()
