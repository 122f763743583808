"""The types of line in an unspool log: what each does to the document, and its description."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from unspool.adapter import BadRecord, Description, Doc, Message, chat, kinds
from unspool.adapter.patches import describe_patch
from unspool.errors import BadPointer
from unspool.model.message import custom_message
from unspool.model.run_state import STATUSES, TERMINAL_STATUSES
from unspool.model.usage import CACHE_KEYS, USAGE_KEYS, checked_cost, token_usage
from unspool.values.fields import as_object, lenient, optional, present, required, without_nulls
from unspool.values.pointer import as_index, lookup, parse_pointer
from unspool.values.preview import clip, one_line, preview
from unspool.values.rfc6902 import apply_patch
from unspool.values.times import as_time
from unspool.values.types import Json, JsonObject, Key

VERSION = 1
# By type of line: the key that such a line always has.
REQUIRED_KEY = {
    "message": "role",
    "custom": "name",
    "patch": "ops",
    "snapshot": "state",
    "checkpoint": "id",
    "restore": "state",
    "event": "event",
    "step": "copied",
}
SETTINGS = ("provider", "model", "system_prompt")
# Keys of a message line that are about the line or the run, not about the message.
LINE_KEYS = frozenset(
    {"type", "thread", "time", "source", "copied", "turn", "usage", "cost", "provider", "model"}
)
_KEYS_WITH_WIRE = LINE_KEYS | {"wire"}
_LONGEST_SECONDS = 1e12
_SERVED = {
    "replayed": "served from the recording; no model was called",
    "edited": "an edit of the recorded answer; no model was called",
}
_KIND_CODES = {name: kinds.NAMES.index(name) for name in kinds.NAMES if name != "start"} | {
    "failed_patch": kinds.FAILED_PATCH
}
_RUN_FIELDS: dict[str, type] = {
    **dict.fromkeys(("status", "provider", "model", "system_prompt", "last_error"), str),
    **dict.fromkeys(("iteration", "prompt_tokens"), int),
}
COPIED_RUN_FIELDS = (*_RUN_FIELDS, "last_finish", "total_usage", "cost")


def is_header(record: Json) -> bool:
    if type(record) is not dict:
        return False
    return record.get("type") == "thread" or ("unspool" in record and "type" not in record)


def run_of(header: Json) -> JsonObject | None:
    """What `unspool run` says of the process, on the header of its first thread."""
    run = lenient(header, "run", dict)
    return run if run and "version" in run and "command" in run else None


def wire_of(line: JsonObject) -> JsonObject:
    """What `unspool run` adds to a line. An application's own key of that name has no `n`."""
    wire = line.get("wire")
    return wire if type(wire) is dict and "n" in wire else {}


def fold_line(doc: Doc, line: JsonObject) -> int:
    fold = fold_header if is_header(line) else _FOLDS.get(lenient(line, "type", str) or "")
    if fold is None:
        return kinds.UNKNOWN
    if wire := wire_of(line):
        _fold_wire(doc, line, wire)
    if "copied" not in line:
        return fold(doc, line)
    with _explicit_turns(doc):
        return _fold_copied(doc, required(line, "copied", dict), fold(doc, line))


def fold_header(doc: Doc, header: JsonObject) -> int:
    doc.state.set((), header.get("state", {}))
    with _explicit_turns(doc, when="copied" in header):
        doc.set_messages(read_messages(header, "messages"))
    _fold_settings(doc, header)
    doc.set_trust("exact")
    return _fold_copied(doc, optional(header, "copied", dict) or {}, kinds.SNAPSHOT)


def _fold_wire(doc: Doc, line: JsonObject, wire: JsonObject) -> None:
    if "system_prompt" in wire:
        doc.update_run(system_prompt=optional(wire, "system_prompt", str))
    if "request" in wire:
        doc.mark_request()
    if line["type"] == "message":
        is_reply = line.get("role") == "assistant"
        waiting = "WaitingForTools" if line.get("tool_calls") else "Waiting"
        chat.set_status(doc, waiting if is_reply else "CallingModel")


def _read_message(line: JsonObject) -> Message:
    return Message.from_json(line, ignore=_KEYS_WITH_WIRE if wire_of(line) else LINE_KEYS)


def read_messages(line: JsonObject, key: str) -> list[Message]:
    return [Message.from_json(each) for each in optional(line, key, list) or []]


def _fold_message(doc: Doc, line: JsonObject) -> int:
    message, turn = _read_message(line), optional(line, "turn", str)
    if turn is not None and message.role == "user":
        doc.begin_turn(turn)
    with _explicit_turns(doc, when=turn is not None):
        kind = doc.add_message(message)
    _fold_settings(doc, line)
    _fold_usage(doc, line)
    return kind


def _fold_custom(doc: Doc, line: JsonObject) -> int:
    return doc.add_message(custom_message(required(line, "name", str), line.get("data")))


def _fold_patch(doc: Doc, line: JsonObject) -> int:
    apply_patch(doc.state, line.get("ops"))
    return kinds.PATCH


def _fold_snapshot(doc: Doc, line: JsonObject) -> int:
    doc.state.set((), present(line, "state"))
    if "messages" in line:
        with _explicit_turns(doc, when=line["type"] == "restore"):
            doc.set_messages(read_messages(line, "messages"))
    _fold_settings(doc, line)
    doc.set_trust("exact")
    return kinds.SNAPSHOT


def _fold_restore(doc: Doc, line: JsonObject) -> int:
    required(line, "messages", list)
    _fold_snapshot(doc, line)
    doc.update_run(**{key: None for key in SETTINGS if line.get(key, "") is None})
    target = optional(line, "to", int)
    if target is not None:
        doc.mark_rewind(target)
    if doc.run.status in TERMINAL_STATUSES:
        doc.update_run(status="Waiting")
    _fold_trust(doc, line)
    return kinds.RESTORE


def _fold_checkpoint(doc: Doc, line: JsonObject) -> int:
    checkpoint_id = optional(line, "id", str)
    doc.mark_checkpoint(str(doc.step) if checkpoint_id is None else checkpoint_id)
    return kinds.CHECKPOINT


def _fold_event(doc: Doc, line: JsonObject) -> int:
    status, error = optional(line, "status", str), optional(line, "error", str)
    if status is not None and status not in STATUSES:
        raise BadRecord(f"'status' must be one of {', '.join(STATUSES)}, not {preview(status, 40)}")
    changes = {
        "status": status,
        "iteration": optional(line, "iteration", int),
        "last_finish": line.get("finish"),
        "last_error": error,
    }
    doc.update_run(**without_nulls(changes))
    _fold_settings(doc, line)
    _fold_usage(doc, line)
    if error is None:
        if line.get("event") == "usage" and not line.get("text"):
            doc.mark_bookkeeping()
        return kinds.EVENT
    doc.mark_failed(error)
    return kinds.ERROR


def _fold_settings(doc: Doc, line: JsonObject) -> None:
    if changes := without_nulls({key: optional(line, key, str) for key in SETTINGS}):
        doc.update_run(**changes)


def _fold_usage(doc: Doc, line: JsonObject) -> None:
    """Count the line's tokens and cost. A bad figure is reported, and the line still applies."""
    try:
        _add_usage(doc, line)
    except BadRecord as error:
        doc.remark(f"its tokens and cost are not counted: {error}", "error")


def _add_usage(doc: Doc, line: JsonObject) -> None:
    reported, cost = optional(line, "usage", dict), line.get("cost")
    if reported is not None:
        counts = (reported.get(f"{side}_tokens") for side in ("input", "output", "total"))
        cache = {key: reported.get(key) for key in CACHE_KEYS}
        doc.add_usage(token_usage(*counts, **cache), cost=cost)
    elif cost is not None:
        doc.add_usage(None, cost=cost)


# Lines that copy a step of another log: its edits, and under `copied` what was noted about it


@contextmanager
def _explicit_turns(doc: Doc, *, when: bool = True) -> Iterator[None]:
    """Inside this, a user message does not start a turn by itself."""
    before = doc.user_turns
    doc.user_turns = before and not when
    try:
        yield
    finally:
        doc.user_turns = before


def _fold_step(doc: Doc, line: JsonObject) -> int:
    """A `step` line: any mix of edits to the state and to the messages."""
    for edit in optional(line, "edits", list) or []:
        if lenient(edit, "op", str) == "append_text":
            doc.state.append_text(
                _path_to_text(doc.state.value, edit), required(edit, "value", str)
            )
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


def _path_to_text(value: Json, edit: JsonObject) -> tuple[Key, ...]:
    try:
        tokens = parse_pointer(required(edit, "path", str))
    except BadPointer as error:
        raise BadRecord(str(error)) from None
    path: list[Key] = []
    for token in tokens:
        index = as_index(token) if type(value) is list else None
        path.append(token if index is None else index)
        value = lookup(value, path[-1:])
    if type(value) is not str:
        raise BadRecord(f"there is no text at {clip(edit['path'], 80)} to append to")
    return tuple(path)


def _fold_copied(doc: Doc, facts: JsonObject, kind: int) -> int:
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
    if facts.get("bookkeeping") is True:
        doc.mark_bookkeeping()
    _fold_trust(doc, facts)
    return _KIND_CODES.get(lenient(facts, "kind", str) or "", kind)


def _fold_trust(doc: Doc, facts: JsonObject) -> None:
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


_FOLDS: dict[str, Callable[[Doc, JsonObject], int]] = {
    "message": _fold_message,
    "custom": _fold_custom,
    "patch": _fold_patch,
    "snapshot": _fold_snapshot,
    "restore": _fold_restore,
    "checkpoint": _fold_checkpoint,
    "event": _fold_event,
    "step": _fold_step,
}


# Descriptions


def describe_line(line: JsonObject) -> Description:
    description = _describe_by_type(line)
    description.time = as_time(line.get("time"))
    description.actor = lenient(line, "source", str) or description.actor
    description.call_id = description.call_id or lenient(line, "tool_call_id", str)
    if wire := wire_of(line):
        _describe_wire(description, wire)
    facts = lenient(line, "copied", dict)
    if facts:
        if summary := lenient(facts, "summary", str):
            description.summary, description.overwrite = summary, None
        description.inferred = lenient(facts, "inferred", str)
        description.only_counts |= facts.get("only_counts") is True
        named = [tool for tool in lenient(facts, "tools", list) or [] if type(tool) is str]
        description.tools = named or description.tools
        description.seconds = _seconds_in(facts) if "seconds" in facts else description.seconds
        if blocks := lenient(facts, "blocks", list):
            from unspool.model.content import block_from_json

            description.blocks = list(filter(None, map(block_from_json, blocks)))
    return description


def _seconds_in(holder: JsonObject) -> float | None:
    seconds = lenient(holder, "seconds", float)
    return seconds if seconds is not None and 0 <= seconds < _LONGEST_SECONDS else None


def _describe_wire(description: Description, wire: JsonObject) -> None:
    description.seconds = _seconds_in(wire)
    if served := _SERVED.get(lenient(wire, "served", str) or ""):
        description.details["answer"] = served
    if wire.get("edited"):
        description.details["edited"] = "this is the edit that the model was sent"
    if wire.get("rebuilt"):
        description.details["history"] = "sent in full, in place of ids that it pointed to"


def _describe_by_type(line: JsonObject) -> Description:
    match "thread" if is_header(line) else line.get("type"):
        case "patch":
            description = describe_patch(line.get("ops"))
            if label := lenient(line, "description", str):
                description.summary = f"{one_line(label, 80)}: {description.summary}"
                description.content = [*description.content, label]
            return description
        case "message":
            return chat.describe(_read_message(line))
        case "custom":
            return chat.describe(custom_message(present(line, "name"), line.get("data")))
        case "checkpoint":
            name = lenient(line, "id", str) or ""
            return Description(one_line(name) or "checkpoint", content=[name])
        case "snapshot" | "thread":
            why = lenient(line, "reason", str) or "state replaced"
            state = line.get("state")
            return Description(f"{one_line(why, 80)}: {preview(state)}", content=[state])
        case "restore":
            target = lenient(line, "to", int)
            summary = "restored" if target is None else f"restored to step {preview(target)}"
            return Description(summary, content=[line.get("state")])
        case "event":
            return _describe_event(line)
        case "step":
            return _describe_step(line)
    return Description(preview(line), content=[line])


def _describe_event(line: JsonObject) -> Description:
    usage = lenient(line, "usage", dict) or {}
    counts = [(lenient(usage, f"{side}put_tokens", int), side) for side in ("in", "out")]
    texts = [lenient(line, key, str) for key in ("event", "error", "text", "model", "status")]
    parts = [*texts, *(f"{preview(count)} {side}" for count, side in counts if count is not None)]
    summary = " · ".join(one_line(part) for part in parts if part)
    only_counts = line.get("event") == "usage" and not line.get("text")
    return Description(
        summary or "event", content=list(filter(None, texts)), only_counts=only_counts
    )


def _describe_step(line: JsonObject) -> Description:
    description = describe_patch(line.get("edits", []))
    content: list[Json] = list(description.content)
    for edit in lenient(line, "message_edits", list) or []:
        if "text" in as_object(edit, "a message edit"):
            content = [edit["text"]]
        else:
            for message in read_messages(edit, "insert"):
                content += message.searchable()
    description.content = content
    return description
