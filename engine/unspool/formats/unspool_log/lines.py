"""What each type of line does to the document."""

from collections.abc import Callable

from unspool.errors import BadRecord
from unspool.formats.unspool_log import copied
from unspool.model.message import Message, custom_message
from unspool.model.run_state import STATUSES, TERMINAL_STATUSES
from unspool.model.usage import CACHE_KEYS, token_usage
from unspool.replay import kinds
from unspool.replay.doc import Doc
from unspool.values.fields import lenient, optional, present, required, without_nulls
from unspool.values.preview import preview
from unspool.values.rfc6902 import apply_patch
from unspool.values.types import Json, JsonObject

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


def is_header(record: Json) -> bool:
    if type(record) is not dict:
        return False
    return record.get("type") == "thread" or ("unspool" in record and "type" not in record)


def fold_line(doc: Doc, line: JsonObject) -> int:
    fold = fold_header if is_header(line) else _FOLDS.get(lenient(line, "type", str) or "")
    if fold is None:
        return kinds.UNKNOWN
    if "copied" not in line:
        return fold(doc, line)
    with copied.turns_as_marked(doc):
        return copied.fold_facts(doc, required(line, "copied", dict), fold(doc, line))


def fold_header(doc: Doc, header: JsonObject) -> int:
    doc.state.set((), header.get("state", {}))
    with copied.turns_as_marked(doc, when="copied" in header):
        doc.set_messages(read_messages(header, "messages"))
    _settings(doc, header)
    doc.set_trust("exact")
    return copied.fold_facts(doc, optional(header, "copied", dict) or {}, kinds.SNAPSHOT)


def read_message(line: JsonObject) -> Message:
    return Message.from_json(line, ignore=LINE_KEYS)


def read_messages(line: JsonObject, key: str) -> list[Message]:
    return [Message.from_json(each) for each in optional(line, key, list) or []]


def _message(doc: Doc, line: JsonObject) -> int:
    message, turn = read_message(line), optional(line, "turn", str)
    if turn is not None and message.role == "user":
        doc.begin_turn(turn)
    with copied.turns_as_marked(doc, when=turn is not None):
        kind = doc.add_message(message)
    _settings(doc, line)
    _usage(doc, line)
    return kind


def _custom(doc: Doc, line: JsonObject) -> int:
    return doc.add_message(custom_message(required(line, "name", str), line.get("data")))


def _patch(doc: Doc, line: JsonObject) -> int:
    apply_patch(doc.state, line.get("ops"))
    return kinds.PATCH


def _snapshot(doc: Doc, line: JsonObject) -> int:
    doc.state.set((), present(line, "state"))
    if "messages" in line:
        with copied.turns_as_marked(doc, when=line["type"] == "restore"):
            doc.set_messages(read_messages(line, "messages"))
    _settings(doc, line)
    doc.set_trust("exact")
    return kinds.SNAPSHOT


def _restore(doc: Doc, line: JsonObject) -> int:
    required(line, "messages", list)
    _snapshot(doc, line)
    doc.update_run(**{key: None for key in SETTINGS if line.get(key, "") is None})
    target = optional(line, "to", int)
    if target is not None:
        doc.mark_rewind(target)
    if doc.run.status in TERMINAL_STATUSES:
        doc.update_run(status="Waiting")
    copied.fold_trust(doc, line)
    return kinds.RESTORE


def _checkpoint(doc: Doc, line: JsonObject) -> int:
    checkpoint_id = optional(line, "id", str)
    doc.mark_checkpoint(str(doc.step) if checkpoint_id is None else checkpoint_id)
    return kinds.CHECKPOINT


def _event(doc: Doc, line: JsonObject) -> int:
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
    _settings(doc, line)
    _usage(doc, line)
    if error is None:
        return kinds.EVENT
    doc.mark_failed(error)
    return kinds.ERROR


def _settings(doc: Doc, line: JsonObject) -> None:
    if changes := without_nulls({key: optional(line, key, str) for key in SETTINGS}):
        doc.update_run(**changes)


def _usage(doc: Doc, line: JsonObject) -> None:
    """A bad figure costs only itself, and not the message that it came with."""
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


_FOLDS: dict[str, Callable[[Doc, JsonObject], int]] = {
    "message": _message,
    "custom": _custom,
    "patch": _patch,
    "snapshot": _snapshot,
    "restore": _restore,
    "checkpoint": _checkpoint,
    "event": _event,
    "step": copied.fold_edits,
}
