"""Writing the steps of any timeline as unspool log lines, one line a step."""

import io
from collections.abc import Iterator, Sequence

from unspool.formats.unspool_log.copied import COPIED_RUN_FIELDS
from unspool.formats.unspool_log.lines import LINE_KEYS
from unspool.formats.unspool_log.reading import VERSION
from unspool.formats.writing import Draft
from unspool.model.message import Message
from unspool.model.run_state import RunState
from unspool.replay import kinds
from unspool.replay.doc import Splice, TextAppended
from unspool.replay.effects import Effects, effects_of
from unspool.replay.frame import Frame, snapshot_of
from unspool.replay.history import History
from unspool.replay.index import facts_at
from unspool.replay.step import describe
from unspool.replay.timeline import Timeline
from unspool.slices import Sliced
from unspool.values.codec import dumps
from unspool.values.editor import Edit
from unspool.values.fields import without_nulls
from unspool.values.pointer import format_pointer
from unspool.values.times import now
from unspool.values.types import Json, JsonObject

EDITOR = "unspool"
_SETTINGS = ("provider", "model", "system_prompt")
_STEPS_PER_SLICE = 32
_NOT_COPIED_VERBATIM = (kinds.FAILED_PATCH, kinds.DAMAGED, kinds.MARKER)


def encode_line(line: JsonObject) -> bytes:
    return dumps(line).encode() + b"\n"


def header_line(thread_id: str, **keys: object) -> JsonObject:
    return {"unspool": VERSION, "type": "thread", "id": thread_id, **without_nulls(keys)}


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


def _own_line(history: History, step: int, record: Json, *, doubted: bool) -> JsonObject:
    if history.kinds[step] in _NOT_COPIED_VERBATIM:
        return _copied_line(history, Effects(step, [], [], {}, 0))
    if doubted or record.get("type") == "thread":
        return _copied_line(history, next(effects_of(history, step, step)))
    return {key: value for key, value in record.items() if key != "thread"}


def _encoded_steps(timeline: Timeline, last: int) -> Iterator[bytes]:
    """`step_lines` from step 1, without parsing a line that can be copied as it is."""
    history = timeline.history
    if history.fold.name != "unspool":
        yield from map(encode_line, step_lines(timeline, 1, last))
        return
    store, doubted = history.store, {change.step for change in history.index.trust}
    for step, handle in enumerate(history.handles[1 : last + 1], 1):
        plain = step not in doubted and history.kinds[step] not in _NOT_COPIED_VERBATIM
        raw = store.raw(handle) if plain else None
        # An escape could spell the word too.
        if raw is not None and b'"thread"' not in raw and b"\\u00" not in raw:
            yield raw.strip() + b"\n"
        else:
            record = store.record(handle)
            yield encode_line(_own_line(history, step, record, doubted=step in doubted))


def fork_bytes(draft: Draft) -> Sliced[bytes]:
    """The history up to the cut under the same step numbers, then a step for each kind of edit."""
    is_side_chat = draft.origin.kind == "sideChat"
    header = _side_chat_header(draft) if is_side_chat else start_of(draft.source, draft.id)
    header |= {"origin": draft.origin.to_json(), "time": now()}
    if draft.working_directories is not None:
        directories = {"working_directories": list(draft.working_directories)}
        header["metadata"] = header.get("metadata", {}) | directories
    data, cut = io.BytesIO(), 0 if is_side_chat else draft.frame.step
    data.write(encode_line(header))
    for step, line in enumerate(_encoded_steps(draft.source, cut)):
        data.write(line)
        if step % _STEPS_PER_SLICE == 0:
            yield step / cut
    ending = _added_messages(draft, 0) if is_side_chat else _edit_lines(draft)
    data.writelines(map(encode_line, ending))
    return data.getvalue()


def restore_line(draft: Draft) -> JsonObject:
    return line_restoring(draft.frame, draft.state, draft.messages, draft.run)


def line_restoring(
    frame: Frame, state: Json, messages: Sequence[Message], run: RunState
) -> JsonObject:
    doubt = {} if frame.trust == "exact" else {"trust": frame.trust, "reason": frame.reason}
    return {
        "type": "restore",
        **_stamp(),
        "to": frame.step,
        "state": state,
        "messages": [message.to_json() for message in messages],
        **dict.fromkeys(_SETTINGS),
        **_settings(run),
        **doubt,
    }


def _stamp() -> JsonObject:
    return {"time": now(), "source": EDITOR}


def _settings(run: RunState) -> JsonObject:
    return without_nulls({name: getattr(run, name) for name in _SETTINGS})


def _side_chat_header(draft: Draft) -> JsonObject:
    frame = draft.frame
    header = header_line(draft.id, owner=draft.source.owner, **_settings(draft.run))
    header |= {"state": draft.state, "context": [each.to_json() for each in draft.context]}
    if frame.trust != "exact":
        header["copied"] = {"trust": frame.trust, "reason": frame.reason}
    return header


def _edit_lines(draft: Draft) -> Iterator[JsonObject]:
    if changes := draft.state_changes:
        ops = [change.as_op() for change in changes]
        yield {"type": "patch", **_stamp(), "description": "edited in the fork", "ops": ops}
    if settings := draft.run_changes:
        yield {"type": "event", **_stamp(), "event": "settings edited in the fork", **settings}
    before = snapshot_of(draft.frame).messages.value
    kept, had = draft.unchanged_messages, len(before)
    pairs = list(enumerate(zip(before[kept:], draft.messages[kept:had], strict=False), kept))
    if len(pairs) == had - kept and all(_same_place(*pair) for _, pair in pairs):
        yield from (_edited_message(at, new) for at, (old, new) in pairs if old is not new)
    else:
        edit = _message_edit(Splice(kept, had, draft.messages[kept:had]))
        facts = {"kind": "message", "summary": f"messages edited in the fork, from number {kept}"}
        yield {"type": "step", **_stamp(), "message_edits": [edit], "copied": facts}
    yield from _added_messages(draft, had)


def _same_place(old: Message, new: Message) -> bool:
    return (old.role, old.tool_call_id) == (new.role, new.tool_call_id)


def _edited_message(number: int, message: Message) -> JsonObject:
    kind = "result" if message.role == "tool" else "message"
    facts = {"kind": kind, "summary": f"message {number} edited in the fork: {message.summary()}"}
    line = {"type": "step", **_stamp(), **without_nulls({"tool_call_id": message.tool_call_id})}
    edit = _message_edit(Splice(number, number + 1, [message]))
    return line | {"message_edits": [edit], "copied": facts}


def _added_messages(draft: Draft, start: int) -> Iterator[JsonObject]:
    for message in draft.messages[start:]:
        yield {"type": "message", "time": now(), **message.to_json()}


def _copied_line(history: History, effects: Effects) -> JsonObject:
    record, about = describe(history, effects.step)
    kind = history.kinds[effects.step]
    labels = {
        "kind": "failed_patch" if kind == kinds.FAILED_PATCH else kinds.NAMES[kind],
        "summary": about.summary,
        "inferred": about.inferred,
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
    message_edits = [_message_edit(edit) for edit in effects.messages]
    return without_nulls(
        {"type": "step", "edits": ops or None, "message_edits": message_edits or None}
    )


def _marks_own_failure(effects: Effects) -> bool:
    splices = (edit for edit in effects.messages if type(edit) is Splice)
    return any(message.is_error for edit in splices for message in edit.inserted)


def _op(edit: Edit) -> JsonObject:
    op = {"op": edit.op, "path": format_pointer(edit.path)}
    return op if edit.op == "remove" else op | {"value": edit.after}


def _message_edit(edit: Splice | TextAppended) -> JsonObject:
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
