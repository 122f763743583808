"""How the reader's records edit the document."""

from unspool.formats.langgraph.messages import message_of
from unspool.model.message import Message
from unspool.model.usage import token_usage
from unspool.replay import kinds
from unspool.replay.doc import Doc, kind_of_message
from unspool.values.fields import lenient, without_nulls
from unspool.values.preview import preview
from unspool.values.rfc6902 import apply_patch
from unspool.values.types import Json, JsonObject

_FINISH_KEYS = ("finish_reason", "stop_reason", "done_reason")


def fold_record(doc: Doc, record: JsonObject) -> int:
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
            _set_status(doc, "Unknown" if "opaque" in record else resting)
            return kinds.CHECKPOINT
        case "interrupt":
            _set_status(doc, "Waiting")
            return kinds.REQUEST
        case "answer":
            _set_status(doc, _working_status(doc))
            return kinds.EVENT
        case "error":
            doc.update_run(status="Failed", last_error=error_text(record))
            doc.mark_failed(error_text(record))
            return kinds.ERROR
    return kinds.NOTE


def error_text(record: JsonObject) -> str:
    value = record["value"]
    return value if type(value) is str else preview(value, 2000)


def added_message(record: JsonObject) -> Json:
    """The op by which a write record adds its one message, or None if it does something else."""
    last = record["ops"][-1] if "conversation" in record and "inherited" not in record else None
    return last if last and last["op"] == "add" and last["path"] != record["conversation"] else None


def _set_trust(doc: Doc, trust: Json, reason: str | None) -> None:
    standing = doc.index.trust_at(doc.step) if doc.index else None
    if standing and (standing.trust, standing.reason) != (trust, reason):
        # Each checkpoint is a snapshot, so an earlier doubt gives way to this one's own.
        doc.set_trust("exact")
        doc.set_trust(trust, reason)


def _set_status(doc: Doc, status: str) -> None:
    if doc.run.status != status:
        doc.update_run(status=status)


def _working_status(doc: Doc) -> str:
    """The file says that nodes are due, and never what they are doing."""
    return "WaitingForTools" if doc.message_count and doc.messages[-1].tool_calls else "Pending"


def _fold_write(doc: Doc, record: JsonObject) -> int:
    apply_patch(doc.state, record["ops"])
    conversation = record.get("conversation")
    for op in record["ops"] if conversation is not None else ():
        holder, _, index = op["path"].rpartition("/")
        if op["path"] == conversation:
            items = lenient(op, "value", list) or []
            doc.splice_messages(0, doc.message_count, [_heard(doc, record, each) for each in items])
        elif holder == conversation:
            inserted = [_heard(doc, record, op["value"])] if "value" in op else []
            doc.splice_messages(int(index), int(index) + (op["op"] != "add"), inserted)
    if conversation is not None:
        first = doc.messages[0] if doc.message_count else None
        prompt = first.content if first and first.role == "system" else None
        if prompt != doc.run.system_prompt:
            doc.update_run(system_prompt=prompt)
    _set_status(doc, _working_status(doc))
    if op := added_message(record):
        return kind_of_message(doc.messages[int(op["path"].rpartition("/")[2])])
    return kinds.PATCH if record["ops"] else kinds.EVENT


def _heard(doc: Doc, record: JsonObject, item: Json) -> Message:
    """The message for `item`. A model's reply counts once, however often it is written."""
    message = message_of(item)
    if message.role != "assistant":
        return message
    usage = lenient(item, "usage_metadata", dict)
    seen: Json = None if message.id is None else doc.scratch.get((message.id,))
    said = (usage, record.get("node"), message.content, message.tool_calls)
    is_new: bool = seen is None or _is_another_reply(seen, said)
    if message.id is not None and (is_new or not seen[0]):
        doc.scratch.set((message.id,), said)
    if "inherited" in record or not (is_new or (usage and not seen[0])):
        return message
    about = lenient(item, "response_metadata", dict)
    facts = {
        "model": lenient(about, "model_name", str) or lenient(about, "model", str),
        "provider": lenient(about, "model_provider", str),
        "last_finish": next(filter(None, (lenient(about, key, str) for key in _FINISH_KEYS)), None),
    }
    is_own = "from_subgraph" not in record
    doc.update_run(iteration=doc.run.iteration + (is_new and is_own), **without_nulls(facts))
    if usage is not None and is_own:
        _count(doc, usage)
    return message


def _is_another_reply(seen: tuple[Json, ...], said: tuple[Json, ...]) -> bool:
    """Some providers give every reply one id. An edit keeps the usage, and has another author."""
    both_report = seen[0] is not None and said[0] is not None
    return (both_report and seen[0] != said[0]) or (seen[1] == said[1] and seen[2:] != said[2:])


def _count(doc: Doc, usage: JsonObject) -> None:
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
