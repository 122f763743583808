"""A fork as an unspool log: the history up to the cut, and then the edits."""

import io
from collections.abc import Iterator

from unspool.formats.unspool_log.copying import encoded_steps, message_edit, start_of
from unspool.formats.unspool_log.writing import encode_line, header_line, settings_of, stamp
from unspool.formats.writing import Draft
from unspool.model.message import Message
from unspool.replay.doc import Splice
from unspool.replay.frame import snapshot_of
from unspool.slices import Sliced
from unspool.values.fields import without_nulls
from unspool.values.times import now
from unspool.values.types import JsonObject

_STEPS_PER_SLICE = 32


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
    for step, line in enumerate(encoded_steps(draft.source, cut)):
        data.write(line)
        if step % _STEPS_PER_SLICE == 0:
            yield step / cut
    ending = _added_messages(draft, 0) if is_side_chat else _edit_lines(draft)
    data.writelines(map(encode_line, ending))
    return data.getvalue()


def _side_chat_header(draft: Draft) -> JsonObject:
    frame = draft.frame
    header = header_line(draft.id, owner=draft.source.owner, **settings_of(draft.run))
    header |= {"state": draft.state, "context": [each.to_json() for each in draft.context]}
    if frame.trust != "exact":
        header["copied"] = {"trust": frame.trust, "reason": frame.reason}
    return header


def _edit_lines(draft: Draft) -> Iterator[JsonObject]:
    if changes := draft.state_changes:
        ops = [change.as_op() for change in changes]
        yield {"type": "patch", **stamp(), "description": "edited in the fork", "ops": ops}
    if settings := draft.run_changes:
        yield {"type": "event", **stamp(), "event": "settings edited in the fork", **settings}
    before = snapshot_of(draft.frame).messages.value
    kept, had = draft.unchanged_messages, len(before)
    pairs = list(enumerate(zip(before[kept:], draft.messages[kept:had], strict=False), kept))
    if len(pairs) == had - kept and all(_same_place(*pair) for _, pair in pairs):
        yield from (_edited_message(at, new) for at, (old, new) in pairs if old is not new)
    else:
        edit = message_edit(Splice(kept, had, draft.messages[kept:had]))
        facts = {"kind": "message", "summary": f"messages edited in the fork, from number {kept}"}
        yield {"type": "step", **stamp(), "message_edits": [edit], "copied": facts}
    yield from _added_messages(draft, had)


def _same_place(old: Message, new: Message) -> bool:
    return (old.role, old.tool_call_id) == (new.role, new.tool_call_id)


def _edited_message(number: int, message: Message) -> JsonObject:
    kind = "result" if message.role == "tool" else "message"
    facts = {"kind": kind, "summary": f"message {number} edited in the fork: {message.summary()}"}
    line = {"type": "step", **stamp(), **without_nulls({"tool_call_id": message.tool_call_id})}
    edit = message_edit(Splice(number, number + 1, [message]))
    return line | {"message_edits": [edit], "copied": facts}


def _added_messages(draft: Draft, start: int) -> Iterator[JsonObject]:
    for message in draft.messages[start:]:
        yield {"type": "message", "time": now(), **message.to_json()}
