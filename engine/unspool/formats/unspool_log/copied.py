"""Lines that copy a step of some other log: its edits, and the facts noted about it there."""

from collections.abc import Iterator
from contextlib import contextmanager

from unspool.errors import BadRecord
from unspool.model.message import Message
from unspool.model.usage import USAGE_KEYS, checked_cost, token_usage
from unspool.replay import kinds
from unspool.replay.doc import Doc
from unspool.values.fields import as_object, lenient, optional, required
from unspool.values.pointer import as_index, lookup, parse_pointer
from unspool.values.preview import clip
from unspool.values.rfc6902 import apply_patch
from unspool.values.types import Json, JsonObject, Key

KIND_CODES = {name: kinds.NAMES.index(name) for name in kinds.NAMES if name != "start"} | {
    "failed_patch": kinds.FAILED_PATCH
}
_RUN_FIELDS: dict[str, type] = {
    **dict.fromkeys(("status", "provider", "model", "system_prompt", "last_error"), str),
    **dict.fromkeys(("iteration", "prompt_tokens"), int),
}
COPIED_RUN_FIELDS = (*_RUN_FIELDS, "last_finish", "total_usage", "cost")


@contextmanager
def turns_as_marked(doc: Doc, *, when: bool = True) -> Iterator[None]:
    """Inside this, a user message does not start a turn by itself."""
    before = doc.user_turns
    doc.user_turns = before and not when
    try:
        yield
    finally:
        doc.user_turns = before


def fold_edits(doc: Doc, line: JsonObject) -> int:
    """A `step` line: any mix of edits to the state and to the messages."""
    for edit in optional(line, "edits", list) or []:
        if lenient(edit, "op", str) == "append_text":
            doc.state.append_text(_path_in(doc.state.value, edit), required(edit, "value", str))
        else:
            apply_patch(doc.state, [edit])
    for edit in optional(line, "message_edits", list) or []:
        at = required(edit, "at", int)
        if "text" in edit:
            doc.append_text(at, edit["text"], "thinking" if edit.get("thinking") else "content")
        else:
            inserted = [Message.from_json(each) for each in required(edit, "insert", list)]
            doc.splice_messages(at, at + (optional(edit, "remove", int) or 0), inserted)
    return kinds.EVENT


def _path_in(value: Json, edit: JsonObject) -> tuple[Key, ...]:
    path: list[Key] = []
    for token in parse_pointer(required(edit, "path", str)):
        index = as_index(token) if type(value) is list else None
        path.append(token if index is None else index)
        value = lookup(value, path[-1:])
    if type(value) is not str:
        raise BadRecord(f"there is no text at {clip(edit['path'], 80)} to append to")
    return tuple(path)


def fold_facts(doc: Doc, facts: JsonObject, kind: int) -> int:
    """Apply a line's `copied` object. Returns the kind that the step had in its own log."""
    if run := optional(facts, "run", dict):
        doc.update_run(**_run_fields(run))
    for edge in optional(facts, "turns", list) or []:
        if "earlier" in as_object(edge, "a turn"):
            doc.add_earlier_turn(required(edge, "earlier", str), required(edge, "end", int))
        elif "end" in edge:
            doc.end_turn(required(edge, "end", int))
        else:
            doc.begin_turn(optional(edge, "begin", str))
    for checkpoint_id in optional(facts, "checkpoints", list) or []:
        doc.mark_checkpoint(str(checkpoint_id))
    if (target := optional(facts, "rewind", int)) is not None:
        doc.mark_rewind(target)
    if (failure := optional(facts, "error", str)) is not None:
        damage = optional(facts, "damage", bool)
        doc.mark_failed(failure, "run" if damage is None else "record" if damage else "patch")
    fold_trust(doc, facts)
    return KIND_CODES.get(lenient(facts, "kind", str) or "", kind)


def fold_trust(doc: Doc, facts: JsonObject) -> None:
    trust = facts.get("trust")
    if trust in ("exact", "partial", "uncertain"):
        doc.set_trust("exact")
        doc.set_trust(trust, optional(facts, "reason", str))


def _run_fields(run: JsonObject) -> JsonObject:
    fields = {key: run[key] for key in COPIED_RUN_FIELDS if key in run}
    for key in fields.keys() & _RUN_FIELDS.keys():
        optional(run, key, _RUN_FIELDS[key])
    if "status" in fields:
        required(run, "status", str)
    if usage := optional(run, "total_usage", dict):
        fields["total_usage"] = token_usage(**{key: usage.get(key) for key in USAGE_KEYS})
    elif "total_usage" in fields:
        fields["total_usage"] = None
    if "cost" in fields:
        fields["cost"] = checked_cost(fields["cost"])
    token_usage(fields.get("prompt_tokens"))
    return fields
