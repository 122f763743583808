"""Streamed text and reasoning.

The scratch memory holds `texts`, the open messages, each with whether it is to have a `content`
even if nothing is streamed; and `current`, the id that an event without one continues.
"""

from unspool.errors import BadRecord
from unspool.formats.ag_ui import conversation
from unspool.formats.ag_ui.messages import from_protocol, native_of
from unspool.replay import kinds
from unspool.replay.doc import Doc
from unspool.values.fields import optional, without_nulls
from unspool.values.preview import preview
from unspool.values.types import JsonObject


def lane(event: JsonObject) -> str:
    """Text, reasoning and calls each go on separately, and so does each sub-agent."""
    return f"{event['type'].partition('_')[0]} {event.get('subagentRunId') or ''}"


def named_id(doc: Doc, event: JsonObject, key: str = "messageId") -> str | None:
    """The id that an event gives, or else the one that it continues."""
    given = optional(event, key, str)
    return doc.scratch.value["current"].get(lane(event)) if given is None else given


def is_reasoning(event: JsonObject) -> bool:
    return not event["type"].startswith("TEXT")


def start(doc: Doc, event: JsonObject) -> int:
    message_id = optional(event, "messageId", str)
    if message_id is None:
        message_id = _made_up_id(doc, event)
    _open(doc, message_id, event)
    return kinds.DELTA


def content(doc: Doc, event: JsonObject) -> int:
    message_id = named_id(doc, event)
    if message_id not in doc.scratch.value["texts"]:
        if conversation.position_of(doc, "messages", message_id) is None:
            doc.remark(f"{event['type']} comes without the start of its message")
        message_id = _made_up_id(doc, event) if message_id is None else message_id
        _open(doc, message_id, event)
    doc.append_text(doc.scratch.value["messages"][message_id], event["delta"])
    return kinds.DELTA


def end(doc: Doc, event: JsonObject) -> int:
    close(doc, named_id(doc, event))
    return kinds.MESSAGE


def chunk(doc: Doc, event: JsonObject) -> int:
    message_id, before = named_id(doc, event), doc.scratch.value["current"].get(lane(event))
    if message_id is not None and message_id != before:
        close(doc, before)
        doc.scratch.set(("current", lane(event)), message_id)
        _open(doc, message_id, event)
    return content(doc, event | {"delta": optional(event, "delta", str) or ""})


def close(doc: Doc, message_id: str | None) -> None:
    if message_id is None or message_id not in doc.scratch.value["texts"]:
        return
    position = doc.scratch.value["messages"][message_id]
    message = doc.messages[position]
    if message.content or doc.scratch.value["texts"][message_id]:
        conversation.relabel(doc, position, native_of(message) | {"content": message.content})
    doc.scratch.delete(("texts", message_id))


def close_all(doc: Doc) -> None:
    for message_id in list(doc.scratch.value["texts"]):
        close(doc, message_id)


def _made_up_id(doc: Doc, event: JsonObject) -> str:
    message_id = f"{'reasoning' if is_reasoning(event) else 'text'}-at-step-{doc.step}"
    doc.scratch.set(("current", lane(event)), message_id)
    return message_id


def _open(doc: Doc, message_id: str, event: JsonObject) -> None:
    if message_id in doc.scratch.value["texts"]:
        return
    position = conversation.position_of(doc, "messages", message_id)
    has_content = True
    if position is None:
        role = "reasoning" if is_reasoning(event) else optional(event, "role", str) or "assistant"
        if role in ("tool", "activity"):
            raise BadRecord(f"a streamed message cannot have the role '{role}'")
        labels = {key: optional(event, key, str) for key in ("name", "subagentRunId")}
        native = {"id": message_id, "role": role, **without_nulls(labels)}
        conversation.append(doc, from_protocol(native))
    else:
        native = dict(native_of(doc.messages[position]))
        if native["role"] == "activity":
            raise BadRecord(f"{preview(message_id, 60)} is an activity, which takes no text")
        has_content = native.pop("content", None) is not None
        conversation.relabel(doc, position, native)
    doc.scratch.set(("texts", message_id), has_content)
