"""The reader's records in words."""

from collections import Counter

from unspool.formats.describing import describe_message
from unspool.formats.langgraph import channels
from unspool.formats.langgraph.folding import added_message, error_text
from unspool.formats.langgraph.messages import is_message, message_of
from unspool.formats.langgraph.typed import opaque_label
from unspool.replay.fold import Description
from unspool.values.fields import without_nulls
from unspool.values.pointer import format_pointer
from unspool.values.preview import SUMMARY_WIDTH, call_preview, clip, counted, one_line, preview
from unspool.values.types import Json, JsonObject

_PARTS_SHOWN = 8
_SOURCES = {"input": "new input", "update": "state updated", "fork": "replayed from here"}
_DETAILS = ("id", "task", "types", "writes", "input", "sends", "metadata")


def describe_record(record: JsonObject) -> Description:
    value = record.get("value")
    match record["type"]:
        case "write":
            about = _describe_write(record)
        case "checkpoint":
            about = Description(_checkpoint_summary(record), content=[record["id"]])
        case "interrupt":
            about = Description(f"interrupt: {_said(value)}", content=[value])
        case "answer":
            about = Description(f"resumed with {preview(value)}", content=[value])
        case "error":
            about = Description(f"failed: {error_text(record)}", content=[value])
        case _:
            summary = f"pending, not in the state: {_writes_summary(record) or 'no changes'}"
            about = Description(summary, content=record["writes"])
    about.summary = one_line(about.summary, 2 * SUMMARY_WIDTH)
    about.actor = record.get("node") or about.actor
    about.time, about.inferred = record.get("time"), record.get("inferred")
    about.details = without_nulls({key: record.get(key) or None for key in _DETAILS})
    return about


def _checkpoint_summary(record: JsonObject) -> str:
    parts = [f"superstep {record['step']}" if "step" in record else "saved"]
    if record.get("source") in _SOURCES:
        parts.append(_SOURCES[record["source"]])
    if "opaque" in record:
        parts.append(f"opaque: {record['opaque']}")
    elif "is_final" in record:
        parts.append("finished")
    elif record["next"] not in ([], [channels.START]):
        counts = Counter[str](record["next"]).items()
        parts.append("next: " + ", ".join(f"{node} ×{n}" if n > 1 else node for node, n in counts))
    elif "after" in record:
        parts.append(f"next: whatever follows {', '.join(record['after'])}, if anything")
    return " · ".join(parts)


def _describe_write(record: JsonObject) -> Description:
    if op := added_message(record):
        message = message_of(op["value"])
        about = describe_message(message)
        if message.role == "tool" and message.name:
            about.summary = f"{message.name} → {about.summary}"
        return about
    ops, conversation = record["ops"], record.get("conversation")
    of_messages = [op for op in ops if op["path"].rpartition("/")[0] == conversation]
    others = [op for op in ops if op["path"].rpartition("/")[0] != conversation]
    # A container that arrives empty and is filled at once needs no mention of its own.
    filled = {op["path"].rpartition("/")[0] for op in ops}
    others = [op for op in others if op["path"] not in filled]
    parts = _message_parts(of_messages)
    width = SUMMARY_WIDTH if len(others) == 1 else 60
    parts += [_op_text(op, record.get("types", {}), width) for op in others[:_PARTS_SHOWN]]
    parts += [f"+{len(others) - _PARTS_SHOWN} more"] if len(others) > _PARTS_SHOWN else []
    summary = clip(", ".join(parts), 140 if "types" in record else 300) or _unchanged_summary(
        record
    )
    content = [op["value"] for op in others if "value" in op] + record.get("writes", [])
    content += [message_of(op["value"]).searchable() for op in of_messages if "value" in op]
    return Description(_with_types(summary, record), call_id=record.get("call_id"), content=content)


def _message_parts(ops: list[JsonObject]) -> list[str]:
    counts = Counter(op["op"] for op in ops)
    verbs = {"add": "received", "remove": "removed", "replace": "rewrote"}
    parts = [f"{verbs[name]} {counted(count, 'message')}" for name, count in counts.items()]
    rewritten = [op["value"] for op in ops if op["op"] == "replace"]
    if len(rewritten) == 1:
        parts[list(counts).index("replace")] += f": {_said(rewritten[0], 80)}"
    return parts


def _unchanged_summary(record: JsonObject) -> str:
    written = _writes_summary(record)
    if written.startswith("returned "):
        return written
    return f"changed nothing: {written}" if written else "ran, and changed nothing"


def _op_text(op: JsonObject, types: dict[str, str], width: int) -> str:
    pointer = clip(op["path"], 80)
    if "value" not in op:
        return f"remove {pointer}"
    return f"{pointer} = {_value_text(op['value'], types.get(op['path']), width)}"


def _writes_summary(record: JsonObject) -> str:
    parts = []
    for channel, value in record.get("writes", ())[:_PARTS_SHOWN]:
        text = _value_text(value, record.get("types", {}).get(format_pointer([channel])), 80)
        parts.append(f"returned {text}" if channel == channels.RETURN else f"{channel} ← {text}")
    return ", ".join(parts)


def _value_text(value: Json, type_name: str | None, width: int) -> str:
    if label := opaque_label(value):
        return f"(opaque: {label})"
    items = value if type(value) is list else [value]
    if items and is_message(items[0]):
        return clip(", ".join(_said(item, width) for item in items[:_PARTS_SHOWN]), width)
    if type_name is None:
        return preview(value, width)
    return call_preview(type_name.rpartition(".")[2], value, width)


def _with_types(summary: str, record: JsonObject) -> str:
    """Names the types that lie above or inside the values shown."""
    names = dict.fromkeys(name.rpartition(".")[2] for name in record.get("types", {}).values())
    unseen = [name for name in names if f"{name}(" not in summary]
    return f"{summary} ({clip(', '.join(unseen), 90)})" if unseen else summary


def _said(value: Json, width: int = SUMMARY_WIDTH) -> str:
    if is_message(value):
        return clip(message_of(value).summary(), width)
    return one_line(value, width) if type(value) is str else _value_text(value, None, width)
