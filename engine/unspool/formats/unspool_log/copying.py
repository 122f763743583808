"""The steps of any timeline as unspool log lines, one line a step."""

import re
from collections.abc import Iterator

from unspool.formats.unspool_log.copied import COPIED_RUN_FIELDS
from unspool.formats.unspool_log.lines import LINE_KEYS, is_header
from unspool.formats.unspool_log.writing import encode_line, header_line
from unspool.model.run_state import RunState
from unspool.replay import kinds
from unspool.replay.doc import Splice, TextAppended
from unspool.replay.effects import Effects, effects_of
from unspool.replay.history import History
from unspool.replay.index import facts_at
from unspool.replay.step import describe
from unspool.replay.timeline import Timeline
from unspool.values.editor import Edit
from unspool.values.fields import without_nulls
from unspool.values.pointer import format_pointer
from unspool.values.types import Json, JsonObject

_NOT_COPIED_VERBATIM = (kinds.FAILED_PATCH, kinds.DAMAGED, kinds.MARKER)
# An escape could spell either word.
_MAY_NAME_A_THREAD = re.compile(rb'"thread"|"unspool"|\\u00')


def start_of(timeline: Timeline, thread_id: str) -> JsonObject:
    """A header whose step 0 is that of `timeline`."""
    history = timeline.history
    start = history.snapshot_at(0)
    header = header_line(thread_id, owner=timeline.owner, metadata=timeline.metadata or None)
    header["state"] = start.state.value
    if start.messages.value:
        header["messages"] = [message.to_json() for message in start.messages.value]
    if timeline.context:
        header["context"] = [message.to_json() for message in timeline.context]
    blank = vars(RunState())
    run = {key: value for key, value in vars(start.run).items() if value != blank[key]}
    facts = _facts(history, 0, run)
    return header | {"copied": facts} if facts else header


def step_lines(timeline: Timeline, first: int, last: int) -> Iterator[JsonObject]:
    """Lines that fold to the same frames as steps `first` to `last`."""
    history = timeline.history
    if history.fold.name != "unspool":
        yield from (_copied_line(history, each) for each in effects_of(history, first, last))
        return
    doubted = {change.step for change in history.index.trust}
    records = history.store.records(history.handles[first : last + 1])
    for step, record in enumerate(records, first):
        yield _own_line(history, step, record, doubted=step in doubted)


def encoded_steps(timeline: Timeline, last: int) -> Iterator[bytes]:
    """`step_lines` from step 1, without parsing a line that can be copied as it is."""
    history = timeline.history
    if history.fold.name != "unspool":
        yield from map(encode_line, step_lines(timeline, 1, last))
        return
    store, doubted = history.store, {change.step for change in history.index.trust}
    for step, handle in enumerate(history.handles[1 : last + 1], 1):
        plain = step not in doubted and history.kinds[step] not in _NOT_COPIED_VERBATIM
        raw = store.raw(handle) if plain else None
        if raw is not None and not _MAY_NAME_A_THREAD.search(raw):
            yield raw.strip() + b"\n"
        else:
            record = store.record(handle)
            yield encode_line(_own_line(history, step, record, doubted=step in doubted))


def _own_line(history: History, step: int, record: Json, *, doubted: bool) -> JsonObject:
    if history.kinds[step] in _NOT_COPIED_VERBATIM:
        return _copied_line(history, Effects(step, [], [], {}, 0))
    if doubted or is_header(record):
        return _copied_line(history, next(effects_of(history, step, step)))
    return {key: value for key, value in record.items() if key != "thread"}


def _copied_line(history: History, effects: Effects) -> JsonObject:
    record, about = describe(history, effects.step)
    kind = history.kinds[effects.step]
    labels = {
        "kind": "failed_patch" if kind == kinds.FAILED_PATCH else kinds.NAMES[kind],
        "summary": about.summary,
        "inferred": about.inferred,
        "only_counts": about.only_counts or None,
        "tools": list(about.tools) or None,
    }
    line = without_nulls({"time": about.time, "source": about.actor})
    body = _body(effects)
    if body["type"] != "message" and about.call_id is not None:
        line["tool_call_id"] = about.call_id
    facts = without_nulls(labels) | _facts(history, effects.step, effects.run)
    if kind in (kinds.FAILED_PATCH, kinds.DAMAGED):
        facts |= {"record": record, "damage": kind == kinds.DAMAGED}
    if _marks_own_failure(effects):
        facts.pop("error", None)
    return {**body, **line, "copied": facts}


def _body(effects: Effects) -> JsonObject:
    """The plainest type of line that holds these edits."""
    ops = [_op(edit) for edit in effects.state]
    if ops and not effects.messages and all(op["op"] != "append_text" for op in ops):
        return {"type": "patch", "ops": ops}
    if not ops and len(effects.messages) == 1:
        edit = effects.messages[0]
        appended = type(edit) is Splice and edit.start == effects.message_count_before
        if type(edit) is Splice and appended and len(edit.inserted) == 1:
            message = edit.inserted[0].to_json()
            if LINE_KEYS.isdisjoint(message) and "system_prompt" not in message:
                return {"type": "message", **message}
    message_edits = [message_edit(edit) for edit in effects.messages]
    return without_nulls(
        {"type": "step", "edits": ops or None, "message_edits": message_edits or None}
    )


def _marks_own_failure(effects: Effects) -> bool:
    splices = (edit for edit in effects.messages if type(edit) is Splice)
    return any(message.is_error for edit in splices for message in edit.inserted)


def _op(edit: Edit) -> JsonObject:
    op = {"op": edit.op, "path": format_pointer(edit.path)}
    return op if edit.op == "remove" else op | {"value": edit.after}


def message_edit(edit: Splice | TextAppended) -> JsonObject:
    if isinstance(edit, TextAppended):
        thinking = {"thinking": True} if edit.field == "thinking" else {}
        return {"at": edit.position, "text": edit.text, **thinking}
    inserted = [message.to_json() for message in edit.inserted]
    return {"at": edit.start, "remove": edit.stop - edit.start, "insert": inserted}


def _facts(history: History, step: int, run: JsonObject) -> JsonObject:
    index = history.index
    turns = [
        {"begin": edge.id}
        if edge.message_count is None
        else without_nulls({"earlier": edge.id, "end": edge.message_count})
        for edge in facts_at(index.turn_edges, step)
    ]
    facts: JsonObject = {
        "run": {key: run[key] for key in COPIED_RUN_FIELDS if key in run},
        "turns": turns,
        "checkpoints": [label.id for label in facts_at(index.checkpoints, step)],
        "error": "; ".join(failure.message for failure in facts_at(index.failures, step)),
    }
    facts = {key: value for key, value in facts.items() if value}
    for rewind in facts_at(index.rewinds, step):
        facts["rewind"] = rewind.target
    for change in facts_at(index.trust, step):
        facts |= {"trust": change.trust, "reason": change.reason}
    return facts
