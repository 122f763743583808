"""The four kinds of step (message, patch, snapshot, restore): their folds and descriptions."""

from itertools import islice
from typing import Literal, NamedTuple

from unspool.adapter import BadRecord, Description, Doc, Message, chat, kinds
from unspool.adapter.patches import write_summary
from unspool.errors import PatchError
from unspool.formats.tirea.records import (
    CLEANUP_SOURCE,
    COUNTER_KEYS,
    COUNTERS,
    ERROR_KEY,
    INTERNAL,
    RUN_KEY,
    PatchInfo,
    Run,
    counter_total,
    envelope_of,
    is_bookkeeping,
    message_faults,
    ops_of,
    patch_faults,
    patch_info,
    read_message,
    result_text,
    run_id_of,
    time_in_id,
    tokens_in,
    u64_field,
)
from unspool.model.detached import peek
from unspool.model.message import unanswered_calls
from unspool.model.run_state import TERMINAL_STATUSES
from unspool.model.tirea import apply_ops
from unspool.model.usage import token_usage
from unspool.values.diff import diff
from unspool.values.fields import as_object, lenient, required, without_nulls
from unspool.values.pointer import format_pointer
from unspool.values.preview import clip, counted, one_line, preview
from unspool.values.times import from_unix
from unspool.values.types import MISSING, Json, JsonObject

ERASED = "the patches of these steps were erased by a snapshot, so the state is from another time"
# In scratch: the calls that wait for a result, and the tokens counted so far for each run.
_OPEN_CALLS = ("open_calls",)
_COUNTED = "tokens:"
_BOUNDARIES = ("__context", "boundaries")
_STOPPED = (*TERMINAL_STATUSES, "Waiting")
_CHANGES_NAMED = 9
_SIGNS = {"increment": "+=", "decrement": "-="}
_OP_NAMES = {"lattice_merge": "set", "merge_object": "merge into", "remove": "remove from"}
Write = tuple[str, str, Json]


class StepHint(NamedTuple):
    """What the reader knows about a step that its record does not say."""

    # The record of a snapshot or restore is the thread without its messages and patches.
    part: Literal["message", "patch", "snapshot", "restore"]
    # How the step was placed, if that is a guess.
    inferred: str | None = None
    # Why the item is not valid JSON. The record is then its text.
    unreadable: str | None = None
    # On the last step of a run: that run's record.
    ending: Run | None = None

    # For a patch: the call that it seems to come from.
    call_id: str | None = None
    # For a patch: the index of each op that sets a subtree, and the value that it replaces.
    replaced: tuple[tuple[int, Json], ...] = ()
    # For a patch with no timestamp: the previous message's time, if later than the ops suggest.
    not_before: int | None = None
    # For a message: it is the first, or the last, of those whose patches were erased.
    starts_erased: bool = False
    ends_erased: bool = False
    # Take the run's status from the base state's `__run`, because no later patch gives it.
    takes_status: bool = False

    # For a snapshot or restore: the patches erased, and the commits that were never seen.
    erased: int = 0
    missed: int = 0
    # For a restore: how many messages stay, and the step that it went back to.
    kept: int = 0
    target: int | None = None


MESSAGE_HINT = StepHint("message")


# Folds


def fold_step(doc: Doc, record: Json, hint: StepHint) -> int:
    before = doc.run.status
    if hint.part == "message":
        kind = _fold_message(doc, record, hint)
    elif hint.part == "patch":
        kind = _fold_patch(doc, record, hint)
    else:
        kind = _fold_new_base(doc, record, hint)
    if hint.ending:
        _count_tokens(doc, hint.ending.id, hint.ending.tokens)
        _take_status(doc, hint.ending)
    if doc.run.status != before and doc.run.status in _STOPPED and hint.part != "restore":
        doc.mark_checkpoint(doc.run.run_id or "")
        if doc.run.status == "Failed":
            doc.mark_failed(doc.run.last_error or "")
    return kind


def _fold_message(doc: Doc, record: Json, hint: StepHint) -> int:
    if hint.unreadable:
        raise BadRecord(hint.unreadable)
    message = read_message(record)
    cause = result_text(envelope_of(message.content) or {}) if message.is_error else None
    kind = doc.add_message(message, cause or "the call failed")
    if message.role == "custom":
        doc.remark(f"tirea cannot load a thread with the role '{clip(message.name or '', 40)}'")
        kind = kinds.UNKNOWN
    for fault in message_faults(record):
        doc.remark(f"tirea cannot load this message: {fault}", "error")
    waiting = doc.scratch.get(_OPEN_CALLS, 0)
    if message.role in ("user", "assistant"):
        doc.scratch.set(_OPEN_CALLS, len(message.tool_calls))
    elif message.role == "tool" and waiting:
        doc.scratch.set(_OPEN_CALLS, waiting - 1)
    _update_status(doc, message)
    if hint.starts_erased:
        doc.set_trust("partial", ERASED)
    if hint.ends_erased:
        # Only the doubt about the state is lifted; a damaged message is still missing.
        if doc.trust == ("partial", ERASED):
            doc.set_trust("exact")
        _read_base(doc, hint)
    return kind


def _update_status(doc: Doc, message: Message) -> None:
    """Set the run's status after a message. It is unknown after one that names no run."""
    run_id = run_id_of(peek(message, "native"))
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


def _fold_patch(doc: Doc, record: Json, hint: StepHint) -> int:
    try:
        if hint.unreadable:
            raise BadRecord(hint.unreadable)
        ops = required(required(as_object(record, "a patch"), "patch", dict), "ops", list)
    except BadRecord as error:
        # As a failed patch it keeps its index for `patch:I`, which a damaged record would not.
        raise PatchError(str(error), "parse") from None
    compactions = _count_compactions(doc)
    try:
        apply_ops(doc.state, ops)
    except PatchError as error:
        if error.op_index is not None:
            error.args = (f"op {error.op_index + 1} of {len(ops)}: {error}",)
        raise
    for fault in patch_faults(record):
        doc.remark(f"tirea cannot load this patch: {fault}", "error")
    written = {op["path"][0] for op in ops if op["path"] and op["op"] != "delete"}
    run = Run.from_state(doc.state.get((RUN_KEY,)))
    if run and RUN_KEY in written:
        _take_status(doc, run)
    if COUNTERS[0] in written:
        _count_tokens(doc, run.id if run else doc.run.run_id, tokens_in(doc.state.value))
    if ERROR_KEY in written:
        _take_inference_error(doc)
    if _BOUNDARIES[0] in written and _count_compactions(doc) > compactions:
        doc.mark_compaction()
    elif all(is_bookkeeping(op["path"]) for op in ops):
        has_stopped = hint.ending or (RUN_KEY in written and doc.run.status in _STOPPED)
        if not has_stopped and ERROR_KEY not in written:
            doc.mark_bookkeeping()
    return kinds.PATCH


def _count_compactions(doc: Doc) -> int:
    boundaries = doc.state.get(_BOUNDARIES)
    return len(boundaries) if type(boundaries) is list else 0


def _fold_new_base(doc: Doc, header: Json, hint: StepHint) -> int:
    """Fold a snapshot or a restore."""
    doc.state.set((), header.get("state", {}))
    doc.set_trust("exact")
    if hint.part == "snapshot":
        _read_base(doc, hint)
        return kinds.SNAPSHOT
    doc.splice_messages(hint.kept, doc.message_count)
    doc.scratch.set(_OPEN_CALLS, len(unanswered_calls(doc.messages)))
    doc.update_run(status="Unknown", last_finish=None, last_error=None)
    if doc.messages:
        _update_status(doc, doc.messages[-1])
    _read_base(doc, hint)
    if hint.target is not None:
        doc.mark_rewind(hint.target)
    return kinds.RESTORE


def _read_base(doc: Doc, hint: StepHint) -> None:
    """Take the tokens, and perhaps the status, of the run that the base state names."""
    if run := Run.from_state(doc.state.get((RUN_KEY,))):
        _count_tokens(doc, run.id, tokens_in(doc.state.value))
        if hint.takes_status and run.outcome:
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
    held = doc.state.get((ERROR_KEY,))
    error = held.get("error", held) if type(held) is dict else held
    if error:
        cause = error if type(error) is str else lenient(error, "message", str) or preview(error)
        doc.update_run(last_error=cause)
        doc.mark_failed(cause)


def _count_tokens(doc: Doc, run_id: str | None, totals: tuple[int, int] | None) -> None:
    """Count the rise in a run's totals, which the state's counters and its record both give."""
    if totals is None:
        return
    key = (f"{_COUNTED}{run_id}",)
    counted = doc.scratch.get(key, [0, 0])
    rise = [max(total - before, 0) for total, before in zip(totals, counted, strict=True)]
    if any(rise):
        doc.scratch.set(key, [before + more for before, more in zip(counted, rise, strict=True)])
        doc.add_usage(token_usage(*rise))


# Descriptions


def describe_step(record: Json, hint: StepHint) -> Description:
    if hint.unreadable:
        return Description(f"a {hint.part} that cannot be read", content=[record])
    if hint.part == "message":
        description = _describe_message(record)
    elif hint.part == "patch":
        description = _describe_patch(record, hint)
    else:
        description = _describe_new_base(record, hint)
    description.inferred = hint.inferred
    if hint.ending:
        description.details["run record"] = ", ".join(
            filter(None, [_run_summary(hint.ending), _token_summary(hint.ending.tokens)])
        )
    return description


def _time(milliseconds: int | None) -> str | None:
    return None if milliseconds is None else from_unix(milliseconds / 1000)


def _describe_message(record: Json) -> Description:
    message = read_message(record)
    description = chat.describe(message, _time(time_in_id(record)))
    if result := envelope_of(message.content) if message.role == "tool" else None:
        description.summary = _result_summary(result)
        if tool := lenient(result, "tool_name", str):
            description.actor, description.tools = tool, [tool]
    if record.get("visibility") == INTERNAL:
        description.summary = f"(internal) {description.summary}"
    description.details = without_nulls(
        {
            "run": run_id_of(record),
            "run step": lenient(record.get("metadata"), "step_index", int),
            "time from": description.time and "the message's id",
        }
    )
    return description


def _result_summary(result: JsonObject) -> str:
    text, status = result_text(result), result["status"]
    if status == "success":
        return text or "(no data)"
    return one_line(f"{status}: {text}" if text else status)


def _describe_patch(record: Json, hint: StepHint) -> Description:
    info, ops = patch_info(record), ops_of(record)
    own = _own_writes(ops, dict(hint.replaced))
    parts = [write_summary(own) if own else None, _runtime_summary(info, ops, bool(own))]
    summary = "; ".join(filter(None, parts)) or write_summary(list(map(_as_write, ops)))
    if label := lenient(record, "description", str):
        summary = f"{one_line(label, 80)}: {summary}"
    labels = {
        "patch id": lenient(record, "id", str),
        "source": info.source,
        "time in the state": _time(info.time) if hint.not_before else None,
    }
    return Description(
        one_line(summary, 400),
        _time(hint.not_before or info.time),
        info.tool or info.source,
        [info.tool] if info.tool else (),
        info.call_id or hint.call_id,
        [label or "", *(op["value"] for op in ops if "value" in op)],
        details=without_nulls(labels | {"call (inferred)": None if info.call_id else hint.call_id}),
    )


def _own_writes(ops: list[JsonObject], replaced: dict[int, Json]) -> list[Write]:
    """The agent's writes. Where an op sets a whole subtree, only what differs in it."""
    writes: list[Write] = []
    for at, op in enumerate(ops):
        if is_bookkeeping(op["path"]):
            continue
        if at not in replaced:
            writes.append(_as_write(op))
            continue
        changes = list(islice(diff(replaced[at], op["value"], tuple(op["path"])), _CHANGES_NAMED))
        if not changes:
            writes.append(("rewrite unchanged", format_pointer(op["path"]), MISSING))
        elif len(changes) == _CHANGES_NAMED:
            writes.append(_as_write(op))
        else:
            writes += [
                ("delete" if each.after is MISSING else "set", each.pointer, each.after)
                for each in changes
            ]
    return writes


def _as_write(op: JsonObject) -> Write:
    name, pointer = str(op.get("op")), format_pointer(op["path"])
    if name in _SIGNS:
        return pointer, f"{_SIGNS[name]} {preview(op.get('amount'), 40)}", MISSING
    if name == "insert":
        pointer += f"/{preview(op.get('index'), 20)}"
    return _OP_NAMES.get(name, name), pointer, op.get("value", MISSING)


def _runtime_summary(info: PatchInfo, ops: list[JsonObject], has_own_writes: bool) -> str | None:
    if info.run:
        return _run_summary(info.run)
    if info.call_id:
        status = lenient(info.call, "status", str) or "recorded"
        return None if has_own_writes and status == "succeeded" else f"call {status}"
    if info.counts_tokens:
        totals = {op["path"][-1]: op.get("value") for op in ops if _is_counter(op["path"])}
        inputs, outputs = (counter_total(totals.get(key)) for key in COUNTER_KEYS)
        if inputs is not None and outputs is not None:
            return f"{_token_summary((inputs, outputs))} so far"
    paths = [op["path"] for op in ops if op.get("op") == "delete"]
    if not ops or len(paths) < len(ops) or has_own_writes:
        return None
    if all(path[-1:] == ["suspended_call"] for path in paths):
        return f"clear the approval marker of {counted(len(paths), 'call')}"
    if info.source == CLEANUP_SOURCE:
        return f"clear the last run's {', '.join(map(format_pointer, paths[:8]))}"
    return None


def _is_counter(path: list[Json]) -> bool:
    return tuple(path[:-1]) == COUNTERS and path[-1] in COUNTER_KEYS


def _run_summary(run: Run) -> str:
    if run.outcome is None:
        return "run started" if run.status == "running" else f"run is {run.status}"
    why = ": ".join(filter(None, [run.code, run.detail]))
    verb = "waits for input" if run.outcome == "Waiting" else run.outcome.lower()
    return f"run {verb} ({why})" if why else f"run {verb}"


def _token_summary(tokens: tuple[int, int] | None) -> str | None:
    return f"{tokens[0]:,} tokens in and {tokens[1]:,} out" if tokens else None


def _describe_new_base(header: Json, hint: StepHint) -> Description:
    if hint.part == "snapshot":
        erased = f"{hint.erased:,} patch{'' if hint.erased == 1 else 'es'}"
        summary = f"new base state; {erased} erased from the file"
    else:
        where = "the thread was rewritten" if hint.target is None else f"back to step {hint.target}"
        summary = f"{where}, keeping {counted(hint.kept, 'message')}"
    if hint.missed:
        summary += f"; {counted(hint.missed, 'version')} not seen"
    return Description(
        summary,
        _time(u64_field(header.get("metadata"), "updated_at")),
        "store",
        content=[header.get("state")],
        details=without_nulls({"version": header.get("_version")}),
    )
