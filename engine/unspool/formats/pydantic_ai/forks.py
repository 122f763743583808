"""Forks: a history to load and pass as `message_history`."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from unspool.adapter import Draft, Message, Refusal, ToolCall, Written, lenient
from unspool.adapter.files import dumps, stem_of
from unspool.adapter.message_lists import (
    Pair,
    clip,
    own_text,
    parse_embedded,
    peek,
    settings_lost,
    unanswered_calls,
    with_originals,
    with_unique_call_ids,
)
from unspool.dialects.content import arguments_text, split_data_url, text_and_images
from unspool.dialects.openai import joined_replies
from unspool.formats.pydantic_ai import steps
from unspool.formats.pydantic_ai.steps import INSTRUCTIONS, NAME, parts_of

_Object = dict[str, Any]
_URL_SAFE_BASE64 = str.maketrans("+/", "-_")


def write_fork(draft: Draft, path: Path) -> Written:
    is_own = draft.source.format == NAME
    pairs = with_originals(draft, lambda message: is_own and _is_instructions(message))
    losses = list(settings_lost(draft, "a history"))
    if is_own:
        history = _edited_history(draft, pairs)
    else:
        history = _new_history(with_unique_call_ids([new for _, new in pairs]), {}, losses)
    messages = [message for _, found in _with_messages(history) for _, message in found]
    edited = any(old and _is_instructions(old) and old.content != new.content for old, new in pairs)
    if is_own and (edited or "system_prompt" in draft.run_changes):
        if any(map(_is_instructions, messages)):
            losses.append("Instructions come from the running agent: change them there as well.")
    elif history and not is_own and not any(each.role == "system" for each in messages):
        losses.append("The log has no system prompt, and an agent adds none to a history.")
    data = f"{dumps(history, indent=1)}\n".encode()
    advice = _advice(path, history, messages)
    # Nothing tells an empty list from any other, so that one is not a log.
    return Written(data, stem_of(path), advice, {}, messages or None, list(dict.fromkeys(losses)))


def _is_instructions(message: Message) -> bool:
    return message.role == "system" and message.name == INSTRUCTIONS


def _with_messages(
    history: Iterable[Any],
) -> Iterator[tuple[Any, list[tuple[int | None, Message]]]]:
    shown = None
    for record in history:
        found = steps.messages_in(record, shown) if steps.is_known(record) else []
        shown = next((each.content for _, each in found if _is_instructions(each)), shown)
        yield record, found


# From a history: its own records, with the edits


def _edited_history(draft: Draft, pairs: Sequence[Pair]) -> list[Any]:
    source = draft.source
    records = (source.record(at) for at in range(1, draft.frame.step + 1) if source.is_folded(at))
    edits = (new for old, new in pairs if old is not None)
    history: list[Any] = []
    instructions: dict[str, str] = {}
    for record, found in _with_messages(records):
        if steps.is_known(record):
            parts = list(record["parts"])
            for (at, old), new in zip(found, edits, strict=False):
                if _is_instructions(old):
                    instructions[old.content] = new.content
                elif at is None:
                    parts = _edited_reply(parts, old, new)
                elif old.content != new.content:
                    parts[at] = _edited_part(parts[at], old, new)
            record = {**record, "parts": list(filter(None, parts))}
            if (text := lenient(record, INSTRUCTIONS, str)) in instructions:
                record[INSTRUCTIONS] = instructions[text]
        history.append(record)
    added = [new for old, new in pairs if old is None]
    tools = {call.id: call.name for _, each in pairs for call in each.tool_calls}
    prompt = _new_history([each for each in added if each.role == "system"], tools, [])
    if prompt and history and lenient(history[0], "kind", str) == "request":
        history[0]["parts"][:0] = prompt.pop()["parts"]
    later = _new_history([each for each in added if each.role != "system"], tools, [])
    return [*prompt, *history, *later]


def _edited_part(part: _Object, old: Message, new: Message) -> _Object | None:
    content = part.get("content")
    if old.role == "system":
        # With its reference, a dynamic prompt would be computed again over the edit.
        return {**part, "content": new.content, "dynamic_ref": None} if new.content else None
    if old.role == "custom" and not (type(content) is str or "retry" in part["part_kind"]):
        raise Refusal(f"a part of kind {clip(part['part_kind'], 60)} has no text to edit")
    if media := list(filter(steps.is_media, content if type(content) is list else [content])):
        text = own_text(new.content, peek(old, "native"))
        return {**part, "content": [text, *media] if text else media}
    was_data = old.role == "tool" and not old.is_error and type(content) is not str
    return {**part, "content": parse_embedded(new.content) if was_data else new.content}


def _edited_reply(parts: list[_Object], old: Message, new: Message) -> list[_Object]:
    calls = zip(old.tool_calls, new.tool_calls, strict=True)
    edited = []
    for part in parts:
        was, now = next(calls) if part["part_kind"] == "tool-call" else (None, None)
        if now is not None and now != was:
            as_text = type(part.get("args")) is str
            part = {**part, "args": arguments_text(now.arguments) if as_text else _arguments(now)}
        edited.append(part)
    if old.content == new.content:
        return edited
    # The text takes the place of the first old one, or else goes before the calls.
    part_kinds = [part["part_kind"] for part in edited]
    at = next((part_kinds.index(k) for k in ("text", "tool-call") if k in part_kinds), len(edited))
    text = {**(edited[at] if "text" in part_kinds else {}), "part_kind": "text"}
    text.pop("citations", None)  # They point into the old text.
    rest = [part for part in edited[at:] if part["part_kind"] != "text"]
    return [*edited[:at], *([{**text, "content": new.content}] if new.content else ()), *rest]


def _arguments(call: ToolCall) -> Any:
    """A call takes an object or JSON text, and no other value."""
    arguments = call.arguments
    return arguments if type(arguments) is dict else arguments_text(arguments)


# From any format


def _new_history(
    messages: Sequence[Message], tools: dict[str, str], losses: list[str]
) -> list[Any]:
    """`tools` has the tool of each earlier call, since a result must name it."""
    history: list[_Object] = []
    if any(each.role == "custom" for each in messages):
        losses.append("Messages that the model does not see are left out.")
    for message in joined_replies(each for each in messages if each.role != "custom"):
        tools |= {call.id: call.name for call in message.tool_calls}
        if message.role == "assistant":
            if parts := list(_reply_parts(message)):
                history.append({"kind": "response", "parts": parts})
        elif message.role != "system" or message.content:
            if not history or history[-1]["kind"] != "request":
                history.append({"kind": "request", "parts": []})
            history[-1]["parts"].append(_request_part(message, tools, losses))
    return history


def _reply_parts(reply: Message) -> Iterator[_Object]:
    if reply.thinking:
        yield {"part_kind": "thinking", "content": reply.thinking}
    if reply.content:
        yield {"part_kind": "text", "content": reply.content}
    for call in reply.tool_calls:
        names = {"tool_name": call.name, "tool_call_id": call.id}
        yield {"part_kind": "tool-call", **names, "args": _arguments(call)}


def _request_part(message: Message, tools: dict[str, str], losses: list[str]) -> _Object:
    if message.role == "system":
        return {"part_kind": "system-prompt", "content": message.content}
    text, urls = text_and_images(message)
    content = [*filter(None, [text]), *map(_image, urls)] if urls else text
    if message.tool_call_id is not None and message.tool_call_id in tools:
        names = {"tool_name": tools[message.tool_call_id], "tool_call_id": message.tool_call_id}
        outcome = {"outcome": "failed"} if message.is_error else {}
        return {"part_kind": "tool-return", **names, "content": content, **outcome}
    if message.role == "tool":
        losses.append("A result whose call is not in the conversation is written as a user prompt.")
    return {"part_kind": "user-prompt", "content": content}


def _image(url: str) -> _Object:
    if inline := split_data_url(url):
        data = inline[1].translate(_URL_SAFE_BASE64)
        return {"kind": "binary", "media_type": inline[0], "data": data}
    return {"kind": "image-url", "url": url}


# How to go on


def _advice(path: Path, history: Sequence[Any], messages: Sequence[Message]) -> str:
    ending, needs_prompt = _ending(history[-1] if history else {}, messages)
    prompt = "'next message', " if needs_prompt else ""
    return (
        f"{ending}:\n"
        f"  history = ModelMessagesTypeAdapter.validate_json(Path({str(path)!r}).read_bytes())\n"
        f"  agent.run_sync({prompt}message_history=history)"
    )


def _ending(last: Any, messages: Sequence[Message]) -> tuple[str, bool]:
    """What the last record means for the next run, and whether that run needs a prompt."""
    refused = "a prompt would raise UserError"
    if last.get("kind") == "response":
        if last.get("state") == "suspended":
            return f"It ends on a suspended reply, which the next run resumes; {refused}", False
        if parts_of(last, "tool-call"):
            return f"It ends on tool calls, which run first; {refused}", False
        return "It ends on a reply, so continue it with a prompt", True
    marks = lenient(last.get("metadata"), "__pydantic_ai__", dict)
    if lenient(marks, "deferred_pause", bool) and unanswered_calls(messages):
        return f"It ends on deferred tool calls, which are tried again; {refused}", False
    if steps.ends_run(last):
        return "It ends on a run's final output, so continue it with a prompt", True
    if all(each.role == "system" for each in messages):
        return "The conversation has not begun, so start it with a prompt", True
    return "It ends on a request, which the model answers; you may add a prompt", False
