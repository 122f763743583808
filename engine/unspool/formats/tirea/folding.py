"""How a message, a patch, a snapshot and a restore edit a thread and its run state."""

from unspool.errors import BadRecord, PatchError
from unspool.formats.tirea import labels, runtime
from unspool.formats.tirea.messages import envelope_of, read_message, result_words
from unspool.formats.tirea.notes import Note
from unspool.formats.tirea.runtime import Run
from unspool.model.detached import peek
from unspool.model.message import Message, unanswered_calls
from unspool.model.run_state import TERMINAL_STATUSES
from unspool.model.usage import token_usage
from unspool.replay import kinds
from unspool.replay.doc import Doc
from unspool.values.fields import as_object, lenient, required
from unspool.values.preview import clip, preview
from unspool.values.tirea_ops import apply_ops
from unspool.values.types import Json

ERASED = "the patches of these steps were erased by a snapshot, so the state is from another time"
# In scratch: the calls that wait for a result, and the tokens counted so far for each run.
_OPEN_CALLS = ("open_calls",)
_COUNTED = "tokens:"
_AT_REST = (*TERMINAL_STATUSES, "Waiting")


def fold_step(doc: Doc, record: Json, note: Note) -> int:
    before = doc.run.status
    if note.part == "message":
        kind = _fold_message(doc, record, note)
    elif note.part == "patch":
        kind = _fold_patch(doc, record, note)
    else:
        kind = _fold_new_base(doc, record, note)
    if note.ending:
        _count_tokens(doc, note.ending.id, note.ending.tokens)
        _take_status(doc, note.ending)
    if doc.run.status != before and doc.run.status in _AT_REST and note.part != "restore":
        doc.mark_checkpoint(doc.run.run_id or "")
        if doc.run.status == "Failed":
            doc.mark_failed(doc.run.last_error or "")
    return kind


def _fold_message(doc: Doc, record: Json, note: Note) -> int:
    if note.unreadable:
        raise BadRecord(note.unreadable)
    message = read_message(record)
    cause = result_words(envelope_of(message.content) or {}) if message.is_error else None
    kind = doc.add_message(message, cause or "the call failed")
    if message.role == "custom":
        doc.remark(f"tirea cannot load a thread with the role '{clip(message.name or '', 40)}'")
        kind = kinds.UNKNOWN
    for fault in labels.message_faults(record):
        doc.remark(f"tirea cannot load this message: {fault}", "error")
    waiting = doc.scratch.get(_OPEN_CALLS, 0)
    if message.role in ("user", "assistant"):
        doc.scratch.set(_OPEN_CALLS, len(message.tool_calls))
    elif message.role == "tool" and waiting:
        doc.scratch.set(_OPEN_CALLS, waiting - 1)
    _follow_conversation(doc, message)
    if note.loses_state:
        doc.set_trust("partial", ERASED)
    if note.reaches_base:
        # Only the doubt about the state is lifted; a damaged message is still missing.
        if doc.index is not None and doc.index.trust_at(doc.step).reason == ERASED:
            doc.set_trust("exact")
        _read_base(doc, note)
    return kind


def _follow_conversation(doc: Doc, message: Message) -> None:
    """Only the runtime's messages name a run. Of others, nothing says what comes next."""
    run_id = runtime.run_id_of(peek(message, "native"))
    if doc.scratch.get(_OPEN_CALLS):
        status = "WaitingForTools"
    elif run_id is None:
        status = "Unknown"
    else:
        status = "Persisting" if message.role == "assistant" else "CallingModel"
    if run_id is not None:
        _enter_run(doc, run_id)
    if status != doc.run.status:
        doc.update_run(status=status)


def _fold_patch(doc: Doc, record: Json, note: Note) -> int:
    try:
        if note.unreadable:
            raise BadRecord(note.unreadable)
        ops = required(required(as_object(record, "a patch"), "patch", dict), "ops", list)
    except BadRecord as error:
        # It still has an index among the patches.
        raise PatchError(str(error), "parse") from None
    try:
        apply_ops(doc.state, ops)
    except PatchError as error:
        if error.op_index is not None:
            error.args = (f"op {error.op_index + 1} of {len(ops)}: {error}",)
        raise
    for fault in labels.patch_faults(record):
        doc.remark(f"tirea cannot load this patch: {fault}", "error")
    written = {op["path"][0] for op in ops if op["path"] and op["op"] != "delete"}
    run = Run.from_state(doc.state.get((runtime.RUN_KEY,)))
    if run and runtime.RUN_KEY in written:
        _take_status(doc, run)
    if runtime.COUNTERS[0] in written:
        _count_tokens(doc, run.id if run else doc.run.run_id, runtime.tokens_in(doc.state.value))
    if runtime.ERROR_KEY in written:
        _take_inference_error(doc)
    return kinds.PATCH


def _fold_new_base(doc: Doc, header: Json, note: Note) -> int:
    doc.state.set((), header.get("state", {}))
    doc.set_trust("exact")
    if note.part == "snapshot":
        _read_base(doc, note)
        return kinds.SNAPSHOT
    doc.splice_messages(note.kept, doc.message_count)
    doc.scratch.set(_OPEN_CALLS, len(unanswered_calls(doc.messages)))
    doc.update_run(status="Unknown", last_finish=None, last_error=None)
    if doc.messages:
        _follow_conversation(doc, doc.messages[-1])
    _read_base(doc, note)
    if note.target is not None:
        doc.mark_rewind(note.target)
    return kinds.RESTORE


def _read_base(doc: Doc, note: Note) -> None:
    if run := Run.from_state(doc.state.get((runtime.RUN_KEY,))):
        _count_tokens(doc, run.id, runtime.tokens_in(doc.state.value))
        if note.reads_status and run.outcome:
            _take_status(doc, run)


def _enter_run(doc: Doc, run_id: str) -> None:
    if run_id != doc.run.run_id:
        doc.update_run(run_id=run_id, last_finish=None, last_error=None)


def _take_status(doc: Doc, run: Run) -> None:
    outcome = run.outcome
    _enter_run(doc, run.id)
    if outcome is None:
        doc.update_run(status="WaitingForTools" if doc.scratch.get(_OPEN_CALLS) else "CallingModel")
        return
    doc.update_run(status=outcome, last_finish=run.code or doc.run.last_finish)
    if outcome == "Failed":
        cause = run.detail or doc.run.last_error or "the run ended in an error"
        doc.update_run(last_error=cause)


def _take_inference_error(doc: Doc) -> None:
    held = doc.state.get((runtime.ERROR_KEY,))
    error = held.get("error", held) if type(held) is dict else held
    if error:
        cause = error if type(error) is str else lenient(error, "message", str) or preview(error)
        doc.update_run(last_error=cause)
        doc.mark_failed(cause)


def _count_tokens(doc: Doc, run_id: str | None, totals: tuple[int, int] | None) -> None:
    """Counters and run records both give a run's totals so far, so only a rise is new."""
    if totals is None:
        return
    key = (f"{_COUNTED}{run_id}",)
    counted = doc.scratch.get(key, [0, 0])
    rise = [max(total - before, 0) for total, before in zip(totals, counted, strict=True)]
    if any(rise):
        doc.scratch.set(key, [before + more for before, more in zip(counted, rise, strict=True)])
        doc.add_usage(token_usage(*rise))
