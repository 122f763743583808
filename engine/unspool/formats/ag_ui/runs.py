"""The start and end of a run. Each run is a turn, and its end a checkpoint.

The scratch memory holds what the next request needs: `thread`, `finished_run`, `interrupts` and
`request`, the parts of the last input that are not state or messages.
"""

from typing import NamedTuple

from unspool.errors import BadRecord
from unspool.formats.ag_ui import calls, conversation, texts
from unspool.formats.ag_ui.messages import from_protocol
from unspool.model.usage import token_usage
from unspool.replay import kinds
from unspool.replay.doc import Doc
from unspool.values.equality import equal
from unspool.values.fields import as_object, lenient, optional, required, without_nulls
from unspool.values.preview import preview
from unspool.values.types import JsonObject

REQUEST_PARTS = ("tools", "context", "forwardedProps")
# Scratch tables that a run does not pass on to the next.
STREAM_TABLES = ("current", "chunking", "waiting")
_STATUSES = {"success": "Completed", "cancelled": "Cancelled", "interrupt": "Waiting"}


class RunNote(NamedTuple):
    """Where a run stands among the others."""

    run_id: str | None
    # Spawned by a run of the same thread that is still open, and so a part of that one's turn.
    nested: bool = False
    # At a start: how it is tied to its parent, in words, and whether that parent is nowhere.
    link: str | None = None
    parent_missing: bool = False
    # At a start: the last thing new that its input says.
    prompt: str | None = None
    # At an end: another run's events may have been taken for this one's, or the reverse.
    overlapped: bool = False


OVERLAP = "runs overlap in the log, and their events do not say which run they belong to"


def start(doc: Doc, event: JsonObject, note: RunNote) -> int:
    given = optional(event, "input", dict) or {}
    parent = optional(event, "parentRunId", str)
    if not note.nested:
        _close_streams(doc)
        doc.begin_turn(event["runId"])
        doc.scratch.set(("thread",), event["threadId"])
        doc.scratch.set(("interrupts",), [])
        doc.update_run(status="CallingModel", run_id=event["runId"], session_id=event["threadId"])
    if given:
        doc.scratch.set(("request",), without_nulls({key: given.get(key) for key in REQUEST_PARTS}))
    if note.parent_missing:
        doc.remark(f"its parent run {preview(parent, 60)} is not in the log")
        doc.set_trust(
            "partial", f"run {preview(parent, 60)}, which it continues, is not in the log"
        )
    # A client holds the state that it sent, so until a snapshot comes the deltas are based on that.
    if given.get("state") is not None and not doc.scratch.get(("has_snapshot",)):
        if not equal(doc.state.value, given["state"]):
            doc.state.set((), given["state"])
        doc.set_trust("exact")
    count = doc.message_count
    for message in map(from_protocol, optional(given, "messages", list) or []):
        if conversation.is_new(doc, message):
            conversation.append(doc, message)
    return kinds.MESSAGE if doc.message_count > count else kinds.EVENT


def finish(doc: Doc, event: JsonObject, note: RunNote) -> int:
    outcome = optional(event, "outcome", dict) or {"type": "success"}
    ending = required(outcome, "type", str)
    interrupts = optional(outcome, "interrupts", list) or []
    for interrupt in interrupts:
        required(as_object(interrupt, "an interrupt"), "id", str)
    if not note.nested:
        # An interrupt that came as a custom event is followed by an ordinary end.
        ending = "interrupt" if ending == "success" and doc.run.status == "Waiting" else ending
        doc.update_run(status=_STATUSES.get(ending, "Unknown"), last_finish=ending)
        doc.scratch.set(("interrupts",), interrupts)
    _end(doc, event, note)
    return kinds.CHECKPOINT


def fail(doc: Doc, event: JsonObject, note: RunNote) -> int:
    doc.update_run(last_error=event["message"])
    if not note.nested:
        doc.update_run(status="Failed", last_finish="error")
    doc.mark_failed(event["message"])
    _end(doc, event, note)
    return kinds.ERROR


def _end(doc: Doc, event: JsonObject, note: RunNote) -> None:
    _count_usage(doc, event)
    if note.overlapped:
        doc.remark(OVERLAP)
        doc.set_trust("uncertain", OVERLAP)
    if note.run_id is not None:
        doc.mark_checkpoint(note.run_id)
    if not note.nested:
        _close_streams(doc)
        doc.scratch.set(("finished_run",), note.run_id)
        doc.end_turn()


def _close_streams(doc: Doc) -> None:
    texts.close_all(doc)
    calls.close_all(doc)
    for key in STREAM_TABLES:
        doc.scratch.set((key,), {})
    doc.scratch.set(("steps",), [])


def _count_usage(doc: Doc, event: JsonObject) -> None:
    try:
        entries = optional(event, "usage", list) or []
        usages = [_usage(as_object(entry, "an entry of 'usage'")) for entry in entries]
    except BadRecord as error:
        # The run has ended all the same.
        doc.remark(f"this run's usage is not counted: {error}", "error")
        return
    for usage in usages:
        # The input count has the cache in it already.
        doc.add_usage(usage, prompt=usage["input_tokens"])
    if entries:
        names = {key: lenient(entries[0], key, str) for key in ("provider", "model")}
        doc.update_run(**without_nulls(names))


def _usage(entry: JsonObject) -> JsonObject:
    def count(key: str) -> int | None:
        # The protocol's numbers are JavaScript's, in which 900.0 is 900.
        value = entry.get(key)
        whole = type(value) is float and value.is_integer()
        return int(entry[key]) if whole else optional(entry, key, int)

    return token_usage(
        *(count(f"{side}Tokens") for side in ("input", "output", "total")),
        cache_creation_input_tokens=count("cacheWriteInputTokens"),
        cached_input_tokens=count("cachedInputTokens"),
    )
