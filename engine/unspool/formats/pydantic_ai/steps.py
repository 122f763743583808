"""Folding and describing a history's steps: a request or a response each, made of parts."""

import re
from datetime import datetime
from itertools import groupby
from typing import Any

from unspool.adapter import (
    Description,
    Doc,
    Message,
    ToolCall,
    chat,
    kinds,
    lenient,
    optional,
    required,
)
from unspool.adapter.files import dumps
from unspool.adapter.message_lists import (
    Shared,
    as_object,
    content_text,
    parse_embedded,
    without_nulls,
)

NAME = "pydantic-ai"
# The name of the system message that stands for a request's `instructions`.
INSTRUCTIONS = "instructions"
_REPLY_PARTS = ("text", "thinking", "tool-call")
_MEDIA = ("binary", "image-url", "audio-url", "video-url", "document-url", "uploaded-file")
_STANDARD_BASE64 = str.maketrans("-_", "+/")
_DURATION = re.compile(r"PT(?:(\d{1,9})H)?(?:(\d{1,9})M)?(?:(\d{1,9}(?:\.\d+)?)S)?")
_HAS_OWN_PROMPT = "has a system prompt"


def is_known(record: Any) -> bool:
    return lenient(record, "kind", str) in ("request", "response")


def parts_of(record: Any, *part_kinds: str) -> list[dict[str, Any]]:
    parts = lenient(record, "parts", list) or []
    return [each for each in parts if lenient(each, "part_kind", str) in part_kinds]


def system_prompt(record: Any) -> str | None:
    texts = (lenient(each, "content", str) for each in parts_of(record, "system-prompt"))
    return "\n\n".join(filter(None, texts)) or None


def ends_run(record: Any) -> bool:
    """Whether it is the request that accepts a structured output, which no response follows."""
    return not parts_of(record, "user-prompt") and any(
        part.get("outcome", "success") == "success"
        and (part.get("tool_kind") == "output" or part.get("content") == "Final result processed.")
        for part in parts_of(record, "tool-return")
    )


def messages_in(record: Any, instructions: str | None) -> list[tuple[int | None, Message]]:
    """A record's messages, each with the index of its part. `instructions` are those shown last.

    A response's text, thinking and calls are one message. That and instructions have no index.
    """
    parts = [as_object(each, "a part") for each in required(record, "parts", list)]
    part_kinds = [required(each, "part_kind", str) for each in parts]
    found: list[tuple[int | None, Message]]
    if record["kind"] == "response":
        others = (at for at, kind in enumerate(part_kinds) if kind not in _REPLY_PARTS)
        return [*((at, _other(parts[at])) for at in others), (None, _reply(record))]
    found = list(enumerate(map(_request_message, parts)))
    if (text := optional(record, INSTRUCTIONS, str)) and text != instructions:
        # Behind the system prompt, and never between a call and its result.
        later = (at for at, (_, each) in enumerate(found) if each.role not in ("system", "tool"))
        message = Message("system", text, name=INSTRUCTIONS, dialect=NAME)
        found.insert(next(later, len(found)), (None, message))
    return found


def _request_message(part: dict[str, Any]) -> Message:
    kind, content = part["part_kind"], part.get("content")
    own: dict[str, Any] = {"dialect": NAME, "native": Shared(part)}
    if kind == "system-prompt":
        return Message("system", required(part, "content", str), **own)
    is_result = kind == "tool-return" or (kind == "retry-prompt" and part.get("tool_name"))
    if not (is_result or kind == "user-prompt"):
        return _other(part)
    items = content if type(content) is list else [content]
    if any(map(is_media, items)) or (type(content) is list and not is_result):
        # As content blocks, from which every dialect takes the images.
        blocks = [_block(each) for each in items if lenient(each, "kind", str) != "cache-point"]
        text, own["native"] = content_text(blocks), Shared({**part, "content": blocks})
    else:
        text = _as_text(content) if is_result else required(part, "content", str)
    if not is_result:
        return Message("user", text, **own)
    failed = kind == "retry-prompt" or (optional(part, "outcome", str) or "success") != "success"
    call_id, tool = optional(part, "tool_call_id", str) or "", required(part, "tool_name", str)
    return Message("tool", text, tool_call_id=call_id, name=tool, is_error=failed, **own)


def is_media(item: Any) -> bool:
    kind = lenient(item, "kind", str)
    return kind in _MEDIA and any(key in item for key in ("data", "url", "file_id"))


def _as_text(value: Any) -> str:
    return value if type(value) is str else dumps(value)


def _block(item: Any) -> dict[str, Any]:
    if not is_media(item):
        is_text = lenient(item, "kind", str) in ("text-content", "structured-content")
        return {"type": "text", "text": _as_text(item.get("content") if is_text else item)}
    media_type, data = lenient(item, "media_type", str), lenient(item, "data", str)
    is_image = item["kind"] == "image-url" or (media_type or "").startswith("image/")
    block = {"media_type": media_type, "data": data and data.translate(_STANDARD_BASE64)}
    kind = "image" if is_image else media_type or item["kind"]
    return without_nulls({"type": kind, **block, "url": lenient(item, "url", str)})


def _other(part: dict[str, Any]) -> Message:
    """A part that is no prompt, reply or result, such as a provider's own tool call."""
    content = part.get("content")
    if is_media(content):
        text = content_text([_block(content)])
    else:
        text = lenient(part, "content", str) or lenient(part, "transcript", str) or ""
    text = text or dumps(without_nulls(part))
    return Message("custom", text, name=part["part_kind"], dialect=NAME, native=Shared(part))


def _reply(response: dict[str, Any]) -> Message:
    # Text parts that touch are pieces of one text.
    runs = groupby(response["parts"], lambda part: part["part_kind"] == "text")
    texts = ["".join(required(p, "content", str) for p in run) for is_text, run in runs if is_text]
    thoughts = [optional(part, "content", str) for part in parts_of(response, "thinking")]
    return Message(
        "assistant",
        "\n\n".join(texts),
        tuple(map(_call, parts_of(response, "tool-call"))),
        thinking="\n\n".join(filter(None, thoughts)) or None,
        dialect=NAME,
        native=Shared(response),
    )


def _call(part: dict[str, Any]) -> ToolCall:
    given = part.get("args")
    arguments = (
        {} if given in (None, "") else parse_embedded(given) if type(given) is str else given
    )
    call_id = optional(part, "tool_call_id", str) or ""
    return ToolCall(call_id, required(part, "tool_name", str), Shared(arguments))


def fold(doc: Doc, record: Any) -> int:
    if not is_known(as_object(record, "a message")):
        if "parts" in record:
            reason = "a message is neither a request nor a response, so its parts are not read"
            doc.remark(reason)
            doc.set_trust("partial", reason)
        return kinds.UNKNOWN
    messages = [each for _, each in messages_in(record, doc.scratch.get((INSTRUCTIONS,)))]
    if not doc.message_count and (prompt := system_prompt(record)):
        doc.scratch.set((_HAS_OWN_PROMPT,), True)
        doc.update_run(system_prompt=prompt)
    for message in messages:
        if message.role == "system" and message.name == INSTRUCTIONS:
            doc.scratch.set((INSTRUCTIONS,), message.content)
            if not doc.scratch.get((_HAS_OWN_PROMPT,)):
                doc.update_run(system_prompt=message.content)
        chat.add(doc, message)
    if parts_of(record, "compaction"):
        doc.mark_compaction()
    if record["kind"] == "response":
        _count_response(doc, record)
    elif not chat.open_calls(doc):
        chat.set_status(doc, "Completed" if ends_run(record) else "CallingModel")
    return chat.kind_of_message(_foremost(messages)[0]) if messages else kinds.EVENT


def _count_response(doc: Doc, response: dict[str, Any]) -> None:
    named = {"model": "model_name", "provider": "provider_name", "session_id": "conversation_id"}
    doc.update_run(**without_nulls({key: lenient(response, at, str) for key, at in named.items()}))
    usage = optional(response, "usage", dict) or {}
    input_tokens = usage.get("input_tokens", usage.get("request_tokens"))
    output_tokens = usage.get("output_tokens", usage.get("response_tokens"))
    # A response that no model gave, or whose model reports no usage, has zeros.
    if input_tokens or output_tokens:
        chat.count_usage(
            doc,
            input_includes_cache=True,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cached_input_tokens=usage.get("cache_read_tokens"),
            cache_creation_input_tokens=usage.get("cache_write_tokens") or None,
        )
    cost = usage.get("cost")
    if type(cost) is str and re.fullmatch(r"\d+(\.\d*)?([eE][-+]?\d+)?", cost):
        cost = float(cost)
    if cost is not None:
        doc.add_usage(None, cost=cost)


def _foremost(messages: list[Message]) -> list[Message]:
    """The messages, led by the one that says most about their step."""
    order = ("user", "assistant", "tool", "custom", "system")
    return sorted(messages, key=lambda each: (order.index(each.role), not each.is_error))


def describe(record: Any) -> Description:
    if not is_known(record):
        return chat.describe_unknown(lenient(record, "kind", str), record)
    instructions = lenient(record, INSTRUCTIONS, str)
    messages = _foremost([each for _, each in messages_in(record, instructions)])
    about = chat.describe(messages) if messages else Description("a request with no parts")
    times = [lenient(each, "timestamp", str) for each in (record, *record["parts"][::-1])]
    about.time = next(filter(_has_zone, times), None)
    if (results := sum(each.role == "tool" for each in messages)) > 1 and about.call_id:
        about.summary = f"{results} results: {about.summary}"
        returned = parts_of(record, "tool-return")
        ends = (
            (lenient(it, "tool_call_id", str), lenient(it, "timestamp", str)) for it in returned
        )
        about.result_times = {id: time for id, time in ends if id and _has_zone(time)}
    hosted = (lenient(part, "tool_name", str) for part in parts_of(record, "builtin-tool-call"))
    about.tools = [*about.tools, *filter(None, hosted)]
    about.seconds = _seconds(record.get("duration"))
    state = lenient(record, "state", str)
    details = {INSTRUCTIONS: instructions, "state": None if state == "complete" else state}
    about.details = without_nulls(details)
    return about


def _has_zone(time: str | None) -> bool:
    try:
        return datetime.fromisoformat(time or "").tzinfo is not None
    except ValueError:
        return False


def _seconds(duration: Any) -> float | None:
    if not (type(duration) is str and (found := _DURATION.fullmatch(duration))):
        return None
    hours, minutes, seconds = (float(each or 0) for each in found.groups())
    return 3600 * hours + 60 * minutes + seconds
