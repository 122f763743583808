"""Copies of any thread as lines of an unspool log, for forks, restores and recordings."""

import io
import re
from collections.abc import Iterator
from operator import is_

from unspool.adapter import Draft, Message, ThreadView, kinds
from unspool.adapter.forks import Sliced
from unspool.adapter.steps import (
    OWN_ACTOR,
    Effects,
    Splice,
    TextAppended,
    marks_at,
    raw_records,
    step_effects,
    steps_that_change_trust,
)
from unspool.adapter.threads import Contents
from unspool.formats.unspool_log.lines import (
    COPIED_RUN_FIELDS,
    LINE_KEYS,
    SETTINGS,
    VERSION,
    is_header,
    wire_of,
)
from unspool.model.run_state import RunState
from unspool.values.codec import dumps
from unspool.values.editor import Edit
from unspool.values.equality import common_prefix
from unspool.values.fields import without_nulls
from unspool.values.pointer import format_pointer
from unspool.values.times import now
from unspool.values.types import JsonObject

# An escape could spell either word.
_MAY_NAME_A_THREAD = re.compile(rb'"thread"|"wire"|"unspool"|\\u00')
_STEPS_PER_SLICE = 32


def encode_line(line: JsonObject) -> bytes:
    return dumps(line).encode() + b"\n"


def _header_line(thread_id: str, **keys: object) -> JsonObject:
    return {"unspool": VERSION, "type": "thread", "id": thread_id, **without_nulls(keys)}


def _stamp() -> JsonObject:
    """The time and source of a line that unspool adds itself."""
    return {"time": now(), "source": OWN_ACTOR}


def _settings_of(run: RunState) -> JsonObject:
    return without_nulls({name: getattr(run, name) for name in SETTINGS})


# Steps


def start_of(thread: ThreadView, thread_id: str) -> JsonObject:
    """A header whose step 0 is that of `thread`."""
    start = thread.at(0)
    header = _header_line(thread_id, owner=thread.owner, metadata=thread.metadata or None)
    header["state"] = start.state
    if start.messages:
        header["messages"] = [message.to_json() for message in start.messages]
    if thread.context:
        header["context"] = [message.to_json() for message in thread.context]
    blank = vars(RunState())
    run = {key: value for key, value in vars(start.run).items() if value != blank[key]}
    facts = _facts(thread, 0, run)
    return header | {"copied": facts} if facts else header


def step_lines(thread: ThreadView, first: int, last: int) -> Iterator[JsonObject]:
    """Lines that fold to the same frames as steps `first` to `last`."""
    if thread.format != "unspool":
        return (copied_line(thread, each) for each in step_effects(thread, first, last))
    trust_changes = steps_that_change_trust(thread)
    return (_own_line(thread, step, trust_changes) for step in range(first, last + 1))


def _encoded_steps(thread: ThreadView, last: int) -> Iterator[bytes]:
    """`step_lines` from step 1, without parsing a line that can be copied as it is."""
    if thread.format != "unspool":
        yield from map(encode_line, step_lines(thread, 1, last))
        return
    trust_changes = steps_that_change_trust(thread)
    for step, raw in enumerate(raw_records(thread, last), 1):
        if raw is not None and step not in trust_changes and not _MAY_NAME_A_THREAD.search(raw):
            yield raw.strip() + b"\n"
        else:
            yield encode_line(_own_line(thread, step, trust_changes))


def _own_line(thread: ThreadView, step: int, trust_changes: set[int]) -> JsonObject:
    """The copy of a step of an unspool log: its own line, if that folds alike in another file."""
    if not thread.is_folded(step):
        return copied_line(thread, Effects(step, [], [], {}, 0))
    record = thread.record(step)
    if step in trust_changes or is_header(record):
        return copied_line(thread, next(step_effects(thread, step, step)))
    line = {key: value for key, value in record.items() if key != "thread"}
    if wire := wire_of(record):
        # A request's pieces may be on other threads' lines, which a copy does not have.
        line["wire"] = {key: wire[key] for key in ("n", "system_prompt") if key in wire}
    return line


def copied_line(thread: ThreadView, effects: Effects) -> JsonObject:
    record, description = thread.describe(effects.step)
    kind = thread.kind(effects.step)
    labels = {
        "kind": "failed_patch" if kind == kinds.FAILED_PATCH else kinds.NAMES[kind],
        "summary": description.summary,
        "inferred": description.inferred,
        "only_counts": description.only_counts or None,
        "tools": list(description.tools) or None,
    }
    line = without_nulls({"time": description.time, "source": description.actor})
    body = _body(effects)
    if body["type"] != "message" and description.call_id is not None:
        line["tool_call_id"] = description.call_id
    facts = without_nulls(labels) | _facts(thread, effects.step, effects.run)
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
    """Whether the step adds a failed message, which marks the failure when it is folded."""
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


def _facts(thread: ThreadView, step: int, run: JsonObject) -> JsonObject:
    """The `copied` object of a step: its changes to the run, and what its fold noted."""
    marks = marks_at(thread, step)
    turns = [
        {"begin": edge.id}
        if edge.message_count is None
        else without_nulls({"earlier": edge.id, "end": edge.message_count})
        for edge in marks.turn_edges
    ]
    facts: JsonObject = {
        "run": {key: run[key] for key in COPIED_RUN_FIELDS if key in run},
        "turns": turns,
        "checkpoints": [label.id for label in marks.checkpoints],
        "error": "; ".join(failure.message for failure in marks.failures),
    }
    facts = {key: value for key, value in facts.items() if value}
    for rewind in marks.rewinds:
        facts["rewind"] = rewind.target
    for change in marks.trust:
        facts |= {"trust": change.trust, "reason": change.reason}
    return facts


# Restores


def restore_line(draft: Draft) -> JsonObject:
    """The line that takes a thread back to the draft's step, with its edits."""
    frame = draft.frame
    return _restore_line(frame.step, draft, frame.trust, frame.reason)


def line_restoring(thread: ThreadView, step: int) -> JsonObject:
    """The line that takes a thread back to `step` as it was."""
    return _restore_line(step, thread.at(step), *thread.trust(step))


def _restore_line(step: int, to: Contents | Draft, trust: str, reason: str | None) -> JsonObject:
    return {
        "type": "restore",
        **_stamp(),
        "to": step,
        "state": to.state,
        "messages": [message.to_json() for message in to.messages],
        **dict.fromkeys(SETTINGS),
        **_settings_of(to.run),
        **({} if trust == "exact" else {"trust": trust, "reason": reason}),
    }


# Forks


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


def _side_chat_header(draft: Draft) -> JsonObject:
    frame = draft.frame
    header = _header_line(draft.id, owner=draft.source.owner, **_settings_of(draft.run))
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
    # The frame's own objects: a replay since the draft was made would give equal, but other, ones.
    before = draft.frame.messages
    kept, had = common_prefix(before, draft.messages, is_), len(before)
    pairs = list(enumerate(zip(before[kept:], draft.messages[kept:had], strict=False), kept))
    if len(pairs) == had - kept and all(_same_role_and_call(*pair) for _, pair in pairs):
        yield from (_edited_message(at, new) for at, (old, new) in pairs if old is not new)
    else:
        edit = _message_edit(Splice(kept, had, draft.messages[kept:had]))
        facts = {"kind": "message", "summary": f"messages edited in the fork, from number {kept}"}
        yield {"type": "step", **_stamp(), "message_edits": [edit], "copied": facts}
    yield from _added_messages(draft, had)


def _same_role_and_call(old: Message, new: Message) -> bool:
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
