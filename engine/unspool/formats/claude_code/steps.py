"""A transcript's lines as steps: how each changes the conversation, and how it is described."""

import re
from collections.abc import Container
from typing import NamedTuple

from unspool.adapter import BadRecord, Description, Doc, Message, chat, kinds
from unspool.adapter.content import Block, Command, Edited, Output, Prose, Ran
from unspool.dialects import anthropic
from unspool.formats import transcripts
from unspool.formats.claude_code import lines, tool_content, tools
from unspool.formats.transcripts import plain_line, readable_name, set_if_changed, tokens_summary
from unspool.model.message import content_text
from unspool.model.usage import prompt_tokens, token_usage
from unspool.values.fields import lenient, required
from unspool.values.preview import one_line
from unspool.values.times import as_time, duration_text
from unspool.values.types import JsonObject

_FINAL_STOPS = ("end_turn", "stop_sequence", "max_tokens", "refusal")
_TURN_ENDINGS = ("turn_duration", "stop_hook_summary")
# The model named in replies that Claude Code wrote itself.
_NO_MODEL = "<synthetic>"
_COMMAND_PARTS = re.compile(r"<command-(name|args)>([^<]*)")
_SHELL_TAGS = re.compile(r"</?(?:bash|local-command)-(?:input|stdout|stderr)>")
# Attachments that tell why something failed or stopped.
_TROUBLES = (
    *("hook_blocking_error", "hook_non_blocking_error", "hook_error_during_execution"),
    *("hook_stopped_continuation", "hook_cancelled", "max_turns_reached"),
)
_USAGE_LABELS = {
    "input_tokens": "in",
    "cache_read_input_tokens": "from cache",
    "cache_creation_input_tokens": "into cache",
    "output_tokens": "out",
}
_ENVELOPE_KEYS = (
    *("type", "subtype", "content", "uuid", "parentUuid", "logicalParentUuid", "sessionId"),
    *("timestamp", "cwd", "version", "gitBranch", "userType", "isSidechain", "entrypoint", "slug"),
)
# Where attachments and progress lines of various types keep what is worth reading.
_GIST_KEYS = (
    *("date", "displayPath", "filename", "prompt", "hookName", "source", "query"),
    *("output", "text", "content", "message", "status"),
)
TOKEN_KEYS = (
    "input_tokens",
    "output_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
)
Counts = tuple[int | None, ...]
UNREPORTED: Counts = (None,) * len(TOKEN_KEYS)


class UsageTotals(NamedTuple):
    """The tokens and cost of a transcript so far, over all of its branches."""

    counts: Counts = UNREPORTED
    # Replies whose last line has no stop reason: their output was counted before it was whole.
    unfinished_replies: int = 0
    cost: float | None = None

    def write_to(self, doc: Doc) -> None:
        usage = token_usage(**dict(zip(TOKEN_KEYS, self.counts, strict=True)))
        doc.update_run(
            total_usage=None if self.counts == UNREPORTED else usage,
            prompt_tokens=prompt_tokens(usage),
            cost=self.cost,
            metadata={"output_tokens_is_lower_bound": True} if self.unfinished_replies else None,
        )


class LineHint(NamedTuple):
    """What the reader has learnt about a line from the rest of the file."""

    # The file's totals after this line, where they differ from those of the step before.
    totals: UsageTotals | None = None
    # Why the line's place comes from the order of the file and not from its parent link.
    broken_link: str | None = None
    # For a compaction: the ids of the messages that stay.
    preserved: tuple[str, ...] = ()
    # Why the line's tokens or cost could not be counted.
    bad_usage: str | None = None
    # The line starts a reply, although the reply before it had the same id.
    reuses_id: bool = False
    # For a compaction: the messages that stay come before the summary, and not after it.
    summary_is_last: bool = False


NO_HINT = LineHint()


# Folding


def fold_line(doc: Doc, line: JsonObject, hint: LineHint) -> int:
    if hint.bad_usage is not None:
        if line.get("type") == "cost-state":
            raise BadRecord(hint.bad_usage)
        doc.remark(f"the reply's tokens are not counted: {hint.bad_usage}", "error")
    if hint.totals is not None:
        hint.totals.write_to(doc)
    if hint.broken_link is not None:
        doc.remark(hint.broken_link)
        doc.set_trust("partial", f"at step {doc.step}, {hint.broken_link}")
    set_if_changed(doc, "cwd", lenient(line, "cwd", str))
    match kind := required(line, "type", str):
        case "user":
            return _fold_user(doc, line)
        case "assistant":
            return (
                _fold_api_error(doc, line)
                if line.get("isApiErrorMessage")
                else _fold_reply(doc, line, hint)
            )
        case "system":
            return _fold_system(doc, line, hint)
        case "attachment":
            if prompt := lines.queued_prompt(line):
                return doc.add_message(prompt)
            return _fold_attachment(doc, required(line, "attachment", dict))
        case "progress":
            doc.mark_bookkeeping()
            is_hook = lenient(line.get("data"), "type", str) == "hook_progress"
            return kinds.EVENT if is_hook else kinds.DELTA
        case "cost-state":
            doc.mark_bookkeeping()
            return kinds.EVENT
    if kind in lines.HARMLESS:
        doc.mark_bookkeeping()
    return kinds.UNKNOWN


def _fold_user(doc: Doc, line: JsonObject) -> int:
    messages = lines.user_messages(line)
    for message in messages:
        if message.tool_call_id is not None:
            tools.close_call(doc, message, line.get("toolUseResult"))
        elif message.name == "summary" and doc.scratch.get(("compacting",)):
            doc.scratch.delete(("compacting",))
            # The messages move, so no later line can be joined to a reply by its position.
            doc.scratch.delete(("reply",))
            doc.splice_messages(0, 0, [message])
        else:
            doc.add_message(message)
        if message.role == "user":
            _begin_turn(doc, message.id)
            chat.set_status(doc, "CallingModel")
        elif message.name == "interruption":
            _end_turn(doc, "Cancelled")
        elif message.name == "shell":
            doc.touch_file(Ran(_without_shell_tags(message.content)))
    if messages[0].role == "system" and messages[0].name == "context":
        doc.mark_bookkeeping()
    return chat.kind_of_message(messages[0])


def _fold_reply(doc: Doc, line: JsonObject, hint: LineHint) -> int:
    """Each block of a reply has a line of its own; they are joined into one message."""
    reply_id, position = doc.scratch.get(("reply",), (None, None))
    if reply_id is None or reply_id != lines.reply_id(line) or hint.reuses_id:
        _begin_reply(doc, lenient(line, "uuid", str))
        position = None
    kind = kinds.MESSAGE
    for part in lines.reply_parts(line):
        message = part
        if part.role == "tool":
            tools.close_call(doc, part, None)
            position, kind = None, kinds.RESULT
        elif position is None:
            position = doc.message_count
            doc.add_message(part)
        else:
            message = anthropic.joined(doc.messages[position], part)
            doc.replace_message(position, message)
        for call in part.tool_calls:
            tools.open_call(doc, call)
            kind = kinds.CALL
    doc.scratch.set(("reply",), [lines.reply_id(line), position])
    set_model(doc, lenient(line["message"], "model", str))
    stop = lenient(line["message"], "stop_reason", str)
    if stop is not None and stop != doc.run.last_finish:
        doc.update_run(last_finish=stop)
    if message.role == "assistant" and not message.tool_calls:
        # All lines of a reply may carry its stop reason, the thinking before its text too.
        if message.content and stop in _FINAL_STOPS:
            _end_turn(doc, "Completed")
        else:
            chat.set_status(doc, "Unknown" if message.content and stop is None else "CallingModel")
    return kind


def set_model(doc: Doc, model: str | None) -> None:
    if model and model not in (_NO_MODEL, doc.run.model):
        transcripts.set_model(doc, model)
        doc.update_run(provider="anthropic" if "claude" in model else None)


def remove_messages(doc: Doc, ids: Container[str | None]) -> None:
    """Take messages out of the conversation, with the calls that they left open."""
    for position in reversed([at for at, each in enumerate(doc.messages) if each.id in ids]):
        for call in doc.messages[position].tool_calls:
            chat.close_call(doc, call.id)
        doc.splice_messages(position, position + 1)
    doc.scratch.delete(("reply",))


def _begin_reply(doc: Doc, uuid: str | None) -> None:
    # A slash command, a hook or a notification can set the model going with no prompt.
    if not doc.scratch.get(("in_turn",)):
        _begin_turn(doc, uuid)
    tools.abandon_calls(doc)
    doc.update_run(iteration=doc.run.iteration + 1)


def _fold_api_error(doc: Doc, line: JsonObject) -> int:
    text, uuid = lines.reply_parts(line)[0].content, lenient(line, "uuid", str)
    doc.add_message(Message("system", text, id=uuid, name="error", is_error=True))
    doc.update_run(last_error=one_line(text, 400))
    _end_turn(doc, "Failed")
    return kinds.ERROR


def _fold_system(doc: Doc, line: JsonObject, hint: LineHint) -> int:
    subtype = line.get("subtype")
    if subtype == "compact_boundary":
        doc.mark_compaction()
        preserved = set(hint.preserved)
        kept = [message for message in doc.messages if message.id in preserved]
        doc.splice_messages(0, doc.message_count, kept)
        doc.scratch.delete(("reply",))
        doc.scratch.set(("compacting",), not hint.summary_is_last)
    elif subtype == "api_error":
        doc.mark_failed(error := _api_error_text(line))
        doc.update_run(last_error=error)
        return kinds.ERROR
    elif subtype in _TURN_ENDINGS and doc.run.status == "Unknown":
        _end_turn(doc, "Completed")
    # Version 1 told of each hook in a line with no subtype.
    is_of_a_hook = subtype is None and "toolUseID" in line and line.get("level") == "info"
    has_stopped = line.get("hookErrors") or line.get("preventedContinuation")
    if (is_of_a_hook or subtype in _TURN_ENDINGS) and not has_stopped:
        doc.mark_bookkeeping()
    return kinds.EVENT


def _api_error_text(line: JsonObject) -> str:
    error = line.get("error")
    status = lenient(error, "status", int)
    # The client's error wraps the server's, a few levels deep.
    while inner := lenient(error, "error", dict):
        error = inner
    text = lenient(error, "message", str) or lenient(line, "content", str) or content_text(error)
    return one_line(f"API error {status or ''}".strip() + (f": {text}" if text else ""), 400)


def _fold_attachment(doc: Doc, attachment: JsonObject) -> int:
    kind, path = attachment.get("type"), lenient(attachment, "filename", str)
    if kind not in _TROUBLES:
        doc.mark_bookkeeping()
    if kind == "file":
        is_cut = attachment.get("truncated")
        tools.note_read(doc, path, "", None if is_cut else attachment.get("content"))
    elif kind == "edited_text_file" and path:
        # Something other than the agent's tools has changed it.
        doc.touch_file(Edited(path))
    elif kind == "prompt_snapshot":
        parts = lenient(attachment, "systemPrompt", list) or []
        prompt = "\n\n".join(part for part in parts if type(part) is str)
        if prompt and prompt != doc.run.system_prompt:
            doc.update_run(system_prompt=prompt)
    return kinds.NOTE


def _begin_turn(doc: Doc, turn_id: str | None) -> None:
    doc.begin_turn(turn_id)
    doc.scratch.set(("in_turn",), True)


def _end_turn(doc: Doc, status: str) -> None:
    chat.end_turn(doc, status)
    doc.scratch.delete(("in_turn",))


def leave_turn(doc: Doc) -> None:
    """End the turn if one is under way, and leave the status as it is."""
    if doc.scratch.get(("in_turn",)):
        _end_turn(doc, doc.run.status)


# Descriptions


def describe_line(line: JsonObject, hint: LineHint) -> Description:
    description = _describe_by_type(line)
    description.time = as_time(line.get("timestamp"))
    if hint.broken_link is not None:
        description.inferred = f"its place is taken from the order of the file: {hint.broken_link}"
    call = lines.response_in(line)
    if usage := lenient(call, "usage", dict):
        tokens = tokens_summary((usage.get(key), label) for key, label in _USAGE_LABELS.items())
        description.details["tokens"] = tokens + ("" if call.get("stop_reason") else ", or more")
    return description


def _describe_by_type(line: JsonObject) -> Description:
    match kind := lenient(line, "type", str):
        case "user":
            return _describe_user(line)
        case "assistant":
            return _describe_reply(line)
        case "system":
            return _describe_system(line)
        case "attachment":
            prompt = lines.queued_prompt(line)
            return chat.describe(prompt) if prompt else _describe_attachment(line["attachment"])
        case "progress":
            return _describe_progress(line)
        case "cost-state":
            return _describe_cost(line)
    return chat.describe_unknown(kind, {key: value for key, value in line.items() if key != "type"})


def _describe_user(line: JsonObject) -> Description:
    first, *others = lines.user_messages(line)
    description = chat.describe(first)
    description.content = [message.content for message in (first, *others)]
    if first.role == "system":
        description.summary = system_summary(first)
        description.blocks = _system_blocks(first)
    elif first.role == "tool":
        tool_content.describe_result(description, first, line.get("toolUseResult"))
    if others:
        description.summary += f" (+{len(others)} more)"
        description.blocks = [*(description.blocks or [Output(first.content)])]
        for other in others:
            description.blocks += tool_content.result_blocks(other, None) or [Output(other.content)]
    return description


def _system_blocks(message: Message) -> list[Block]:
    """Only a summary is Markdown. The others have tags, which Markdown would hide."""
    if message.name == "summary":
        return [Prose(message.content)]
    text = _without_shell_tags(message.content)
    return [Command(text) if message.name == "shell" else Output(text)]


def _without_shell_tags(text: str) -> str:
    return _SHELL_TAGS.sub("", text.replace("</bash-stdout>", "\n")).strip("\n")


def system_summary(message: Message) -> str:
    """One line for a user line that nobody typed, such as a slash command or its output."""
    text = plain_line(message.content) or "(none)"
    if message.name == "command":
        parts = dict(_COMMAND_PARTS.findall(message.content[:2000]))
        text = one_line(f"{parts.get('name', '')} {parts.get('args', '')}") or text
    return f"{message.name}: {text}"


def _describe_reply(line: JsonObject) -> Description:
    message, *others = lines.reply_parts(line)
    description = chat.describe(message)
    description.content = [each for one in (message, *others) for each in one.searchable()]
    if line.get("isApiErrorMessage"):
        description.actor = "system"
    elif message.tool_calls:
        tool_content.describe_calls(description, message)
        # A server tool's result may be on the same line.
        description.blocks = () if others else description.blocks
    elif not message.content:
        thought = one_line(message.thinking or "(not recorded)")
        thinks = message.thinking or lines.blocks_in(line, "thinking")
        description.summary = f"thinking: {thought}" if thinks else "(starts to reply)"
    return description


def _describe_system(line: JsonObject) -> Description:
    subtype, text = lenient(line, "subtype", str), lenient(line, "content", str) or ""
    summary = plain_line(text) or readable_name(subtype or "system")
    if subtype == "compact_boundary":
        facts = lenient(line, "compactMetadata", dict) or {}
        sizes = [(facts.get("preTokens"), "tokens before"), (facts.get("postTokens"), "after")]
        parts = ["compacted", lenient(facts, "trigger", str), tokens_summary(sizes)]
        summary = one_line(" · ".join(filter(None, parts)))
    elif subtype == "api_error":
        summary = text = _api_error_text(line)
    elif subtype == "turn_duration" and 0 <= (lenient(line, "durationMs", float) or -1) < 1e15:
        summary = f"turn took {duration_text(line['durationMs'] / 1000)}"
    elif subtype == "stop_hook_summary":
        errors = lenient(line, "hookErrors", list)
        summary = (
            f"stop hooks failed: {one_line(content_text(errors))}" if errors else "stop hooks ran"
        )
    own = (value for key, value in line.items() if key not in _ENVELOPE_KEYS)
    return Description(summary, actor="system", content=[text, *own])


def _describe_attachment(attachment: JsonObject) -> Description:
    name, gist = lenient(attachment, "type", str) or "attachment", _gist(attachment)
    match name:
        case "environment":
            gist = lenient(attachment.get("snapshot"), "workingDirectory", str) or gist
        case "model":
            gist = lenient(attachment.get("identity"), "modelId", str) or gist
        case "prompt_snapshot":
            parts = lenient(attachment, "systemPrompt", list) or [""]
            name, gist = "system prompt", content_text(parts[0])
    summary = ": ".join(filter(None, [readable_name(name), plain_line(gist)]))
    return Description(summary or "attachment", actor="system", content=[attachment])


def _describe_progress(line: JsonObject) -> Description:
    data = lenient(line, "data", dict) or {}
    name, gist = lenient(data, "type", str) or "progress", plain_line(_gist(data))
    if name == "hook_progress":
        command = lenient(data, "command", str) or ""
        return Description(one_line(f"{gist}: {command}"), actor="hook", content=[command])
    summary = ": ".join(filter(None, [readable_name(name), gist])) or "progress"
    call_id = lenient(line, "parentToolUseID", str)
    return Description(summary, actor="system", call_id=call_id, content=[_gist(data)])


def _gist(data: JsonObject) -> str:
    return next(filter(None, (lenient(data, key, str) for key in _GIST_KEYS)), "")


def _describe_cost(line: JsonObject) -> Description:
    summary = f"${line['totalCostUSD']:.4f} so far, sub-agents and compaction included"
    usage = lenient(line, "modelUsage", dict)
    details = {"by model": usage} if usage else {}
    return Description(summary, actor="system", details=details, only_counts=True)
