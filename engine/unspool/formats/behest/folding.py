"""What an event does to the document. The state is the run's state, in behest's layout."""

from unspool.formats.behest import conversation
from unspool.formats.behest.conversation import Clue
from unspool.model.run_events import VARIANTS, RunEvent, changed_fields, read_event, unwrap
from unspool.model.run_state import RunState
from unspool.replay import kinds
from unspool.replay.doc import Doc
from unspool.values.preview import counted
from unspool.values.types import Json, JsonObject

MISSING_START = "the log begins after the start of the run"
_ENDINGS = ("RunCompleted", "RunFailed", "RunCancelled")
_FAILURE_KEYS = {"RunFailed": "error", "DoomLoopDetected": "description"}


def start_run(doc: Doc, fields: JsonObject) -> None:
    run = RunState(**fields)
    doc.update_run(**vars(run))
    doc.state.set((), run.to_json())
    conversation.start_iteration(doc)


def change_run(doc: Doc, changes: JsonObject) -> None:
    doc.update_run(**changes)
    for key, value in changes.items():
        if key != "prompt_tokens":
            doc.state.set((key,), value)


def fold_event(doc: Doc, line: Json, clue: Clue | None) -> int:
    if unwrap(line)[0] not in VARIANTS:
        return kinds.UNKNOWN
    event, run = read_event(line), doc.run
    if run.event_count == 0 and event.variant != "RunStarted":
        doc.set_trust("partial", MISSING_START)
    if "seq" in line and "sequence" not in line:
        _notice_gap(doc, line["seq"])
    change_run(doc, changed_fields(run.total_usage, event) | {"event_count": run.event_count + 1})
    kind = conversation.fold(doc, event, clue)
    _mark_turns(doc, event)
    if event.variant in _FAILURE_KEYS:
        doc.mark_failed(event.fields[_FAILURE_KEYS[event.variant]])
        return kinds.ERROR
    return kind


def _notice_gap(doc: Doc, seq: int) -> None:
    """Envelopes are numbered within their run, so they show when events were lost."""
    last_seq, last_step = doc.scratch.get(("envelope",), (seq, doc.step))
    if (lost := (seq - last_seq) - (doc.step - last_step)) > 0:
        gap = f"{counted(lost, 'event')} missing or out of order before seq {seq}"
        doc.remark(gap)
        doc.set_trust("partial", gap)
    if seq >= last_seq:
        doc.scratch.set(("envelope",), [seq, doc.step])


def _mark_turns(doc: Doc, event: RunEvent) -> None:
    """Each iteration is a turn. It starts where its context is built, if the log shows that."""
    if event.variant in ("ContextBuilt", "ModelStarted"):
        if not doc.scratch.get(("context_built",)):
            doc.begin_turn()
        doc.scratch.set(("context_built",), event.variant == "ContextBuilt")
    elif event.variant in _ENDINGS:
        doc.end_turn()
