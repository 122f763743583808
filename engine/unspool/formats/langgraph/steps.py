"""Folding and describing the step records.

A record's `type` is `write`, `checkpoint`, `interrupt`, `answer`, `error` or `pending`. They are
made by `supersteps` and `tasks`, so their shape needs no checking here.
"""

from collections import Counter

from unspool.adapter import Description, Doc, Message, chat, kinds, lenient
from unspool.dialects import langchain
from unspool.dialects.langchain import is_message
from unspool.formats.langgraph import channels
from unspool.formats.langgraph.objects import opaque_label
from unspool.model.detached import peek
from unspool.model.usage import token_usage
from unspool.values.fields import without_nulls
from unspool.values.pointer import format_pointer
from unspool.values.preview import SUMMARY_WIDTH, call_preview, clip, counted, one_line, preview
from unspool.values.rfc6902 import apply_patch
from unspool.values.types import Json, JsonObject

_FINISH_KEYS = ("finish_reason", "stop_reason", "done_reason")
_PARTS_SHOWN = 8
_SOURCES = {"input": "new input", "update": "state updated", "fork": "replayed from here"}
_DETAILS = ("id", "task", "types", "writes", "input", "sends", "metadata", "sub-agent")


def fold(doc: Doc, record: JsonObject) -> int:
    for problem in record.get("problems", ()):
        doc.remark(problem, "error")
    if "begins_turn" in record:
        doc.begin_turn()
    if "trust" in record or record["type"] == "checkpoint":
        _set_trust(doc, *record.get("trust", ("exact", None)))
    match record["type"]:
        case "write":
            return _fold_write(doc, record)
        case "checkpoint":
            doc.mark_checkpoint(record["id"])
            if "is_final" in record:
                doc.end_turn()
            resting = "Completed" if "is_final" in record else _working_status(doc)
            chat.set_status(doc, "Unknown" if "opaque" in record else resting)
            return kinds.CHECKPOINT
        case "interrupt":
            chat.set_status(doc, "Waiting")
            return kinds.REQUEST
        case "answer":
            chat.set_status(doc, _working_status(doc))
            return kinds.EVENT
        case "error":
            doc.update_run(status="Failed", last_error=_error_text(record))
            doc.mark_failed(_error_text(record))
            return kinds.ERROR
    return kinds.NOTE


def _error_text(record: JsonObject) -> str:
    value = record["value"]
    return value if type(value) is str else preview(value, 2000)


def added_message(record: JsonObject) -> Json:
    """The op by which a write record adds its one message, or None if it does something else."""
    last = record["ops"][-1] if "conversation" in record and "inherited" not in record else None
    return last if last and last["op"] == "add" and last["path"] != record["conversation"] else None


def _set_trust(doc: Doc, trust: Json, reason: str | None) -> None:
    if doc.trust not in (None, (trust, reason)):
        # A checkpoint holds the whole state, so its trust replaces any earlier doubt.
        doc.set_trust("exact")
        doc.set_trust(trust, reason)


def _working_status(doc: Doc) -> str:
    """The status while nodes are due. The file never says what a running node is doing."""
    return "WaitingForTools" if doc.message_count and doc.messages[-1].tool_calls else "Pending"


def _fold_write(doc: Doc, record: JsonObject) -> int:
    apply_patch(doc.state, record["ops"])
    conversation = record.get("conversation")
    for op in record["ops"] if conversation is not None else ():
        holder, _, index = op["path"].rpartition("/")
        if op["path"] == conversation:
            items = lenient(op, "value", list) or []
            doc.splice_messages(
                0, doc.message_count, [_take_message(doc, record, each) for each in items]
            )
        elif holder == conversation:
            inserted = [_take_message(doc, record, op["value"])] if "value" in op else []
            doc.splice_messages(int(index), int(index) + (op["op"] != "add"), inserted)
    if conversation is not None:
        first = doc.messages[0] if doc.message_count else None
        prompt = first.content if first and first.role == "system" else None
        if prompt != doc.run.system_prompt:
            doc.update_run(system_prompt=prompt)
    chat.set_status(doc, _working_status(doc))
    if op := added_message(record):
        return chat.kind_of_message(doc.messages[int(op["path"].rpartition("/")[2])])
    return kinds.PATCH if record["ops"] else kinds.EVENT


def _take_message(doc: Doc, record: JsonObject, item: Json) -> Message:
    """The message for `item`. Counts a model's reply and its tokens, once however often written."""
    message = langchain.read(item)
    if message.role != "assistant":
        return message
    usage = lenient(item, "usage_metadata", dict)
    seen: JsonObject | None = None if message.id is None else doc.scratch.get((message.id,))
    calls = [[call.id, call.name, peek(call, "arguments")] for call in message.tool_calls]
    reply = {"usage": usage, "node": record.get("node"), "body": [message.content, calls]}
    is_new = seen is None or _is_another_reply(seen, reply)
    is_uncounted = is_new or not (seen and seen["usage"])
    if message.id is not None and is_uncounted:
        doc.scratch.set((message.id,), reply)
    if "inherited" in record or not (is_new or (usage and is_uncounted)):
        return message
    about = lenient(item, "response_metadata", dict)
    facts = {
        "model": lenient(about, "model_name", str) or lenient(about, "model", str),
        "provider": lenient(about, "model_provider", str),
        "last_finish": next(filter(None, (lenient(about, key, str) for key in _FINISH_KEYS)), None),
    }
    made_the_call = "from_subgraph" not in record
    doc.update_run(iteration=doc.run.iteration + (is_new and made_the_call), **without_nulls(facts))
    if usage is not None and made_the_call:
        _count_usage(doc, usage)
    return message


def _is_another_reply(seen: JsonObject, reply: JsonObject) -> bool:
    """Whether a message with a known id is a new reply, and not an edit or a copy of the old one.

    Some providers give every reply the same id. An edit keeps the usage, and has another author.
    """
    if None not in (seen["usage"], reply["usage"]) and seen["usage"] != reply["usage"]:
        return True
    return bool(seen["node"] == reply["node"] and seen["body"] != reply["body"])


def _count_usage(doc: Doc, usage: JsonObject) -> None:
    def tokens(holder: Json, key: str) -> int | None:
        count = lenient(holder, key, int)
        return count if count is not None and 0 <= count < 2**63 else None

    # LangChain's input count includes the cache.
    prompt, cache = tokens(usage, "input_tokens"), usage.get("input_token_details")
    counts = token_usage(
        prompt,
        tokens(usage, "output_tokens"),
        tokens(usage, "total_tokens"),
        cache_creation_input_tokens=tokens(cache, "cache_creation"),
        cached_input_tokens=tokens(cache, "cache_read"),
    )
    doc.add_usage(counts, prompt=prompt)


# Descriptions


def describe(record: JsonObject) -> Description:
    value = record.get("value")
    match record["type"]:
        case "write":
            about = _describe_write(record)
        case "checkpoint":
            about = Description(_checkpoint_summary(record), content=[record["id"]])
        case "interrupt":
            about = Description(f"interrupt: {_short_text(value)}", content=[value])
        case "answer":
            about = Description(f"resumed with {preview(value)}", content=[value])
        case "error":
            about = Description(f"failed: {_error_text(record)}", content=[value])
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
        message = langchain.read(op["value"])
        about = chat.describe(message)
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
    content += [langchain.read(op["value"]).searchable() for op in of_messages if "value" in op]
    return Description(_with_types(summary, record), call_id=record.get("call_id"), content=content)


def _message_parts(ops: list[JsonObject]) -> list[str]:
    counts = Counter(op["op"] for op in ops)
    verbs = {"add": "received", "remove": "removed", "replace": "rewrote"}
    parts = [f"{verbs[name]} {counted(count, 'message')}" for name, count in counts.items()]
    rewritten = [op["value"] for op in ops if op["op"] == "replace"]
    if len(rewritten) == 1:
        parts[list(counts).index("replace")] += f": {_short_text(rewritten[0], 80)}"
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
        return clip(", ".join(_short_text(item, width) for item in items[:_PARTS_SHOWN]), width)
    if type_name is None:
        return preview(value, width)
    return call_preview(type_name.rpartition(".")[2], value, width)


def _with_types(summary: str, record: JsonObject) -> str:
    """Names the types that lie above or inside the values shown."""
    names = dict.fromkeys(name.rpartition(".")[2] for name in record.get("types", {}).values())
    unseen = [name for name in names if f"{name}(" not in summary]
    return f"{summary} ({clip(', '.join(unseen), 90)})" if unseen else summary


def _short_text(value: Json, width: int = SUMMARY_WIDTH) -> str:
    if is_message(value):
        return clip(langchain.read(value).summary(), width)
    return one_line(value, width) if type(value) is str else _value_text(value, None, width)
