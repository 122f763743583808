"""The messages that a turn stands for.

Reasoning, the text after it and the tool call after that make one assistant message, and the
call's result comes straight after it.
"""

from collections.abc import Sequence

from unspool.formats.ahp.protocol import objects_in, uri_text
from unspool.model.detached import Shared
from unspool.model.message import Message, ToolCall
from unspool.values.codec import dumps, parse_embedded
from unspool.values.fields import lenient
from unspool.values.types import Json, JsonObject

DIALECT = "ahp"
# Parts share a message for as long as they come in this order.
_PLACE_IN_MESSAGE = {"reasoning": 1, "markdown": 2, "toolCall": 3}
_CANCELLATIONS = {
    "denied": "The call was denied.",
    "skipped": "The call was skipped.",
    "result-denied": "The result was refused.",
}


def turn_messages(turn: Json) -> tuple[list[Message], list[int]]:
    """A turn's messages, and for each of its parts the position of the first that shows it."""
    prompt = prompt_in(turn)
    messages = [] if prompt is None else [_prompt_message(prompt, lenient(turn, "id", str))]
    parts, starts = lenient(turn, "responseParts", list) or [], list[int]()
    while len(starts) < len(parts):
        first, stop = group_around(parts, len(starts))
        starts += [len(messages)] * (stop - first)
        messages += group_messages(parts[first:stop])
    if (error := lenient(turn, "error", dict)) is not None:
        messages.append(_custom_message("error", error_text(error), error))
    return messages, starts


def group_around(parts: Sequence[Json], at: int) -> tuple[int, int]:
    """The start and stop of the parts that share a message with the one at `at`."""
    first, stop = at, at + 1
    while first > 0 and _continues(parts[first - 1], parts[first]):
        first -= 1
    while stop < len(parts) and _continues(parts[stop - 1], parts[stop]):
        stop += 1
    return first, stop


def _place(part: Json) -> int:
    return _PLACE_IN_MESSAGE.get(lenient(part, "kind", str) or "", 0)


def _continues(earlier: Json, later: Json) -> bool:
    return 0 < _place(earlier) < _place(later)


def group_messages(parts: Sequence[Json]) -> list[Message]:
    """The messages for one group of parts, which must not change afterwards.

    A call is left out while its input is still streaming.
    """
    if not _place(parts[0]):
        return [part_message(parts[0])]
    texts = {
        part["kind"]: lenient(part, "content", str) or ""
        for part in parts
        if part["kind"] != "toolCall"
    }
    call = call_in(parts[-1])
    made = [] if call is None or call.get("status") == "streaming" else [_tool_call(call)]
    if not texts and not made:
        return []
    text, thinking = texts.get("markdown", ""), texts.get("reasoning")
    reply = Message("assistant", text, tuple(made), thinking=thinking, dialect=DIALECT)
    return [reply, _result_message(call, made[0])] if call and is_finished(call) else [reply]


def part_message(part: Json) -> Message:
    """The message for a part other than the model's text, reasoning or tool call."""
    kind = lenient(part, "kind", str) or "part"
    if kind == "systemNotification":
        text = display_text(part.get("content"))
        return Message("system", text, dialect=DIALECT, native=Shared(part))
    if kind == "inputRequest":
        return _custom_message(kind, _exchange_text(part), part)
    if kind == "error":
        return _custom_message(kind, error_text(part.get("error")), part)
    reference = uri_text(part.get("uri")) if kind == "contentRef" else None
    return _custom_message(kind, reference or dumps(part), part)


def _custom_message(name: str, text: str, data: Json) -> Message:
    return Message("custom", text, name=name, dialect=DIALECT, native=Shared(data))


def prompt_in(holder: Json) -> JsonObject | None:
    return lenient(holder, "message", dict) or lenient(holder, "userMessage", dict)


def _prompt_message(prompt: JsonObject, turn_id: str | None) -> Message:
    is_notice = lenient(prompt.get("origin"), "kind", str) == "systemNotification"
    role, text = "system" if is_notice else "user", lenient(prompt, "text", str) or ""
    return Message(role, text, id=turn_id, dialect=DIALECT, native=Shared(prompt))


def call_in(part: Json) -> JsonObject | None:
    return lenient(part, "toolCall", dict) if lenient(part, "kind", str) == "toolCall" else None


def is_finished(call: JsonObject) -> bool:
    return call.get("status") in ("completed", "cancelled")


def has_failed(call: JsonObject) -> bool:
    return call.get("success") is False


def is_open_question(part: Json) -> bool:
    return lenient(part, "kind", str) == "inputRequest" and part.get("response") is None


def arguments_of(tool_input: Json) -> Json:
    return parse_embedded(tool_input) if type(tool_input) is str else tool_input


def _tool_call(call: JsonObject) -> ToolCall:
    call_id, name = lenient(call, "toolCallId", str) or "", lenient(call, "toolName", str) or "tool"
    return ToolCall(call_id, name, Shared(arguments_of(call.get("toolInput"))))


def _result_message(call: JsonObject, made: ToolCall) -> Message:
    return Message(
        "tool",
        cancellation_text(call) if call["status"] == "cancelled" else result_text(call),
        tool_call_id=made.id,
        name=made.name,
        is_error=has_failed(call),
        dialect=DIALECT,
        native=Shared(call),
    )


def display_text(value: Json) -> str:
    """The text of a field for display, which is a string or `{markdown}`."""
    return value if type(value) is str else lenient(value, "markdown", str) or ""


def error_text(error: Json) -> str:
    return lenient(error, "message", str) or lenient(error, "errorType", str) or "an error"


def failure_text(method: str | None, error: Json) -> str:
    return f"{method or 'a request that is not in the log'} failed: {error_text(error)}"


def rejection_text(envelope: JsonObject) -> str:
    return f"{envelope['action']['type']} was rejected: {envelope['rejectionReason']}"


def error_of(turn: Json) -> str | None:
    """Why a turn failed: its `error` until 0.8, and from then on its last error part."""
    in_parts = (
        part.get("error")
        for part in objects_in(turn, "responseParts")
        if part.get("kind") == "error"
    )
    errors = [*in_parts, *filter(None, [lenient(turn, "error", dict)])]
    return error_text(errors[-1]) if errors else None


def cancellation_text(holder: JsonObject) -> str:
    reason = _CANCELLATIONS.get(lenient(holder, "reason", str) or "", "The call was cancelled.")
    suggestion = lenient(holder.get("userSuggestion"), "text", str)
    return " ".join(filter(None, (reason, display_text(holder.get("reasonMessage")), suggestion)))


def result_text(result: JsonObject) -> str:
    lines = [content_text(item) for item in objects_in(result, "content")]
    if not lines and result.get("structuredContent") is not None:
        lines.append(dumps(result["structuredContent"]))
    if (failure := lenient(result.get("error"), "message", str)) and failure not in lines:
        lines.append(failure)
    return "\n".join(lines) if lines else display_text(result.get("pastTenseMessage"))


def content_text(item: JsonObject) -> str:
    kind = lenient(item, "type", str) or "content"
    if kind == "text":
        return lenient(item, "text", str) or ""
    if kind == "fileEdit":
        return f"[{edit_text(item)}]"
    label = lenient(item, "title", str) or uri_text(item.get("uri")) or item.get("contentType")
    code = lenient(item.get("result"), "exitCode", int)
    return f"[{kind}{f': {label}' if label else ''}{'' if code is None else f', exit code {code}'}]"


def edit_text(edit: Json) -> str:
    before, after = lenient(edit, "before", dict), lenient(edit, "after", dict)
    verb = "edited" if before and after else "created" if after else "deleted"
    counts = lenient(edit, "diff", dict)
    lines = f" +{counts.get('added', 0)} −{counts.get('removed', 0)}" if counts else ""
    return f"{verb} {uri_text((after or before or {}).get('uri')) or 'a file'}{lines}"


def question_text(request: Json) -> str:
    asked = [request, *objects_in(request, "questions")]
    texts = (lenient(each, "message", str) for each in asked)
    return " ".join(filter(None, (*texts, lenient(request, "url", str))))


def answers_text(answers: Json) -> str:
    def shown(answer: Json) -> str:
        given = lenient(answer, "value", dict) or {}
        value = given.get("value", lenient(answer, "state", str) or "cleared")
        return value if type(value) is str else dumps(value)

    listed = answers.items() if type(answers) is dict else ()
    return ", ".join(f"{question}: {shown(answer)}" for question, answer in listed)


def _exchange_text(part: JsonObject) -> str:
    request = lenient(part, "request", dict) or {}
    response = lenient(part, "response", str) or "not answered"
    answers = answers_text(request.get("answers"))
    return f"{question_text(request)}\n({response}) {answers}".strip()
