"""Forks, each written as the body of the request that starts the next run."""

import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from unspool.adapter import Draft, Message, ToolCall, Written
from unspool.formats.ag_ui.messages import DIALECT, protocol_call, to_protocol
from unspool.model.detached import peek
from unspool.values.codec import dumps
from unspool.values.fields import lenient, without_nulls
from unspool.values.preview import counted
from unspool.values.types import Json, JsonObject

_HEADERS = "-H 'Content-Type: application/json' -H 'Accept: text/event-stream'"


def write_request(draft: Draft, path: Path) -> Written:
    own = draft.source.format == DIALECT
    scratch = draft.base.scratch if own else {}
    # A side chat, or a fork with an id of its own, is a new thread to the server.
    same_thread = "thread" in scratch and not draft.id_was_chosen and not draft.context
    body = {"threadId": scratch["thread"] if same_thread else draft.id, "runId": draft.id}
    if same_thread and scratch.get("finished_run"):
        body["parentRunId"] = scratch["finished_run"]
    body |= {"state": draft.state, "messages": _messages(draft)}
    body |= {"tools": [], "context": [], "forwardedProps": {}, **scratch.get("request", {})}
    if type(body["tools"]) is list:
        body["tools"] = list(map(_drop_nulls, body["tools"]))
    if draft.context:
        history = "\n\n".join(map(_as_text, draft.context))
        entry = {"description": "The conversation that this side chat is about", "value": history}
        body["context"] = [*body["context"], entry]
    resume = [
        f"curl -N {_HEADERS} --data-binary {shlex.quote(f'@{path}')} AGENT_URL | unspool -",
        "An agent that keeps its own memory of the thread may ignore the state and messages sent.",
    ]
    if same_thread and (interrupts := scratch.get("interrupts")):
        # Only the user can approve what the agent stopped to ask about.
        body["resume"] = [{"interruptId": each["id"], "status": "cancelled"} for each in interrupts]
        resume.append(
            f"The request cancels {counted(len(interrupts), 'open interrupt')}. To answer one, "
            'give its entry under "resume" the status "resolved" and a "payload".'
        )
    losses = list(_losses(draft, has_request="request" in scratch))
    data = f"{dumps(body, indent=2)}\n".encode()
    return Written(data, draft.id, "\n".join(resume), draft.state, None, losses)


def _messages(draft: Draft) -> list[JsonObject]:
    messages = _with_system_prompt(draft)
    taken = {message.id for message in messages if _is_own(message)}
    written: list[JsonObject] = []
    for number, message in enumerate(messages, 1):
        if _is_own(message):
            written.append(_valid_in_request(to_protocol(message)))
        elif _has_a_role(message):
            # A client merges messages by id, and other systems do use ids twice.
            id = message.id if message.id and message.id not in taken else f"{draft.id}-{number}"
            taken.add(id)
            written += _converted(message, id)
    return written


def _with_system_prompt(draft: Draft) -> list[Message]:
    """The messages, with the system prompt among them, since a request has no field for it."""
    messages, prompt = list(draft.messages), draft.run.system_prompt
    old_prompt = draft.base.run.system_prompt
    first = messages[0] if messages else None
    holds_old = first and first.role == "system" and old_prompt in (None, first.content)
    if holds_old and "system_prompt" in draft.run_changes:
        messages[:1] = [messages[0].with_content(prompt)] if prompt else []
    elif prompt and not any(each.role == "system" and each.content == prompt for each in messages):
        messages.insert(0, Message("system", prompt))
    return messages


def _valid_in_request(message: JsonObject) -> JsonObject:
    """A message as a request's schema allows it: no nulls, and results that are text or parts."""
    sent: JsonObject = _drop_nulls(message)
    if "toolCalls" in sent:
        sent["toolCalls"] = list(map(_drop_nulls, sent["toolCalls"]))
    if sent["role"] == "tool" and not _is_text_or_parts(sent.get("content")):
        sent["content"] = dumps(sent["content"]) if "content" in sent else ""
    return sent


def _is_text_or_parts(content: Json) -> bool:
    if type(content) is list:
        return all(lenient(part, "type", str) for part in content)
    return type(content) is str


def _drop_nulls(value: Json) -> Json:
    return without_nulls(value) if type(value) is dict else value


def _is_own(message: Message) -> bool:
    """Whether the message came from AG-UI and still has its native form."""
    return message.dialect == DIALECT and peek(message, "native") is not None


def _has_a_role(message: Message) -> bool:
    if message.role == "custom":
        return message.name == "reasoning"
    return message.role != "tool" or message.tool_call_id is not None


def _converted(message: Message, id: str) -> Iterator[JsonObject]:
    """Another format's message as one of the protocol's, preceded by its reasoning if any."""
    if message.thinking:
        yield {"id": f"{id}-reasoning", "role": "reasoning", "content": message.thinking}
    calls = [protocol_call(call.id, call.name, _arguments(call)) for call in message.tool_calls]
    is_result = message.role == "tool"
    yield without_nulls(
        {
            "id": id,
            "role": "reasoning" if message.role == "custom" else message.role,
            "content": message.content,
            "toolCalls": calls or None,
            "toolCallId": message.tool_call_id if is_result else None,
            "error": (message.content or "failed") if is_result and message.is_error else None,
        }
    )


def _arguments(call: ToolCall) -> str:
    arguments = peek(call, "arguments")
    return arguments if type(arguments) is str else dumps({} if arguments is None else arguments)


def _as_text(message: Message) -> str:
    calls = (f"calls {call.name}({_arguments(call)})" for call in message.tool_calls)
    return f"{message.role}: " + "\n".join(filter(None, (message.content, *calls)))


def _losses(draft: Draft, *, has_request: bool) -> Iterator[str]:
    foreign = [message for message in draft.messages if not _is_own(message)]
    dropped = Counter(message.role for message in foreign if not _has_a_role(message))
    if dropped["custom"]:
        yield f"AG-UI has no custom messages: {dropped['custom']:,} left out."
    if dropped["tool"]:
        yield f"AG-UI needs each tool result to name its call: {dropped['tool']:,} left out."
    if any(_has_a_role(each) and peek(each, "native") is not None for each in foreign):
        yield "Messages keep their text, reasoning and calls, but not images or signatures."
    if "model" in draft.run_changes or (draft.run.model and draft.source.format != DIALECT):
        yield f"A request cannot name the model ({draft.run.model}); the agent chooses it."
    if not has_request:
        yield "The log does not hold the client's tools, context or forwardedProps; they are empty."
