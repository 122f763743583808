"""What each step does to the document."""

from typing import Any

from unspool.formats.swink.files import ENTRY_TYPES, Kind
from unspool.formats.swink.notes import STATE_NOT_SAVED, Aside, Cut, Said, Saved
from unspool.model.message import Message, unanswered_calls
from unspool.model.saved_shapes import TOTALS, faults_by_key
from unspool.model.usage import prompt_tokens, token_usage
from unspool.replay import kinds
from unspool.replay.doc import Doc
from unspool.values.fields import lenient, required
from unspool.values.preview import preview
from unspool.values.rfc6902 import apply_patch
from unspool.values.types import Json, JsonObject

_STATUS_BY_STOP = {"error": "Failed", "aborted": "Cancelled"}
# In the scratch: the calls of the last reply that have no result yet.
_WAITING = "waiting"


def fold_step(doc: Doc, record: Json, note: Any) -> int:
    if type(note) is Said:
        return _said(doc, record, note)
    if type(note) is Saved:
        return _saved(doc, record, note)
    if type(note) is Cut:
        return _cut(doc, note)
    if type(note) is Aside:
        if note.was_paid_for and note.message and note.message.role == "assistant":
            _count(doc, record)
        return kinds.NOTE
    return _entry(doc, record)


def take_settings(doc: Doc, record: Json) -> None:
    """From a reply, a checkpoint, or an interrupt file, which has them under `model`."""
    model = lenient(record, "model", dict) or record
    settings = {
        "provider": lenient(model, "provider", str),
        "model": lenient(model, "model_id", str),
    }
    changes = {key: value for key, value in settings.items() if value}
    if (prompt := lenient(record, "system_prompt", str)) is not None:
        changes["system_prompt"] = prompt
    doc.update_run(**changes)


def _said(doc: Doc, record: Json, note: Said) -> int:
    message = note.message
    kind = doc.add_message(message)
    if note.state_unknown:
        doc.set_trust("partial", STATE_NOT_SAVED)
    if message.role == "custom":
        if lenient(record, "role", str) is not None:
            return kinds.UNKNOWN
        _mention_decoder(doc, message)
    elif message.role == "assistant":
        if not note.is_counted:
            _count(doc, record)
        return _replied(doc, record, message) or kind
    elif message.role == "tool":
        if doc.scratch.get((_WAITING,)):
            doc.scratch.delete((_WAITING, message.tool_call_id or ""))
        doc.update_run(status="WaitingForTools" if doc.scratch.get((_WAITING,)) else "CallingModel")
    else:
        doc.update_run(status="CallingModel")
    return kind


def _mention_decoder(doc: Doc, message: Message) -> None:
    seen = (f"custom {message.name}",)
    if message.dialect is None and not doc.scratch.get(seen):
        doc.scratch.set(seen, True)
        doc.remark(
            f"a restore drops custom messages of type {preview(message.name, 60)} "
            "unless the application registers a decoder for them"
        )


def _replied(doc: Doc, record: JsonObject, message: Message) -> int | None:
    stop = lenient(record, "stop_reason", str)
    take_settings(doc, record)
    doc.scratch.set((_WAITING,), {call.id: True for call in message.tool_calls})
    status = "WaitingForTools" if message.tool_calls else "Completed"
    doc.update_run(status=_STATUS_BY_STOP.get(stop or "", status), last_finish=stop)
    if stop != "error":
        return None
    error = lenient(record, "error_message", str) or "the model call failed"
    doc.update_run(last_error=error)
    doc.mark_failed(error)
    return kinds.ERROR


def _count(doc: Doc, reply: JsonObject) -> None:
    doc.update_run(iteration=doc.run.iteration + 1)
    usage, cost = _totals(reply)
    if usage or cost:
        doc.add_usage(usage, cost=cost)


def _totals(record: JsonObject) -> tuple[JsonObject | None, float | None]:
    """The usage and cost of a reply or checkpoint. swink writes zeros for what it does not know."""
    faults = faults_by_key(record, TOTALS)
    cost = None if "cost" in faults else record["cost"]["total"] or None
    if "usage" in faults or not any(record["usage"].values()):
        return None, cost
    counts = record["usage"]
    usage = token_usage(
        counts["input"],
        counts["output"],
        counts["total"],
        cache_creation_input_tokens=counts["cache_write"],
        cache_read_input_tokens=counts["cache_read"],
    )
    return usage, cost


def _cut(doc: Doc, note: Cut) -> int:
    doc.set_messages(note.messages)
    if not note.went_back:
        return kinds.EVENT
    doc.scratch.set((_WAITING,), {call.id: True for call in unanswered_calls(note.messages)})
    doc.update_run(status="Waiting")
    return kinds.RESTORE


def _saved(doc: Doc, record: Json, note: Saved) -> int:
    apply_patch(doc.state, list(note.ops))
    if note.messages is not None:
        doc.set_messages(note.messages)
    if not note.is_whole:
        doc.set_trust("uncertain", "part of the file is damaged")
    elif note.kind is not Kind.INTERRUPT:
        doc.set_trust("exact")
    if note.kind is Kind.SESSION:
        return kinds.SNAPSHOT
    take_settings(doc, record)
    doc.mark_checkpoint(note.id)
    if note.kind is Kind.CHECKPOINT:
        _raise_to_totals(doc, record)
    else:
        doc.update_run(status="Waiting")
    return kinds.CHECKPOINT


def _raise_to_totals(doc: Doc, record: JsonObject) -> None:
    """A checkpoint's totals cover one prompt at most, so they tell only of replies never seen."""
    run, (usage, cost) = doc.run, _totals(record)
    if usage and usage["total_tokens"] > (run.total_usage or {}).get("total_tokens", 0):
        doc.update_run(total_usage=usage, prompt_tokens=prompt_tokens(usage))
    # Sums of floats differ in their last digits with the order of adding.
    if cost and cost > (run.cost or 0) * (1 + 1e-9):
        doc.update_run(cost=float(cost))
    doc.update_run(iteration=max(run.iteration, lenient(record, "turn_count", int) or 0))


def _entry(doc: Doc, record: JsonObject) -> int:
    entry_type = record.get("entry_type")
    if entry_type not in ENTRY_TYPES:
        return kinds.UNKNOWN
    data = record["data"]
    if entry_type == "model_change":
        required(required(data, "to", dict), "model_id", str)
        take_settings(doc, data["to"])
    return kinds.NOTE if entry_type in ("label", "custom") else kinds.EVENT
