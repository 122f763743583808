"""The lines of a transcript, in words."""

import re

from unspool.formats.claude_code import lines
from unspool.formats.claude_code.file_edits import applied_diff, edited_path, requested_diff
from unspool.formats.claude_code.folding import Note, api_error_text
from unspool.formats.claude_code.spending import call_in
from unspool.formats.describing import describe_message
from unspool.formats.transcripts import (
    describe_unknown,
    diff_size,
    in_words,
    plain_line,
    plan_summary,
    tokens_summary,
)
from unspool.model.detached import peek
from unspool.model.message import Message, ToolCall, content_text
from unspool.replay.fold import Description
from unspool.values.fields import lenient
from unspool.values.preview import call_preview, counted, one_line
from unspool.values.times import as_time, duration_text
from unspool.values.types import Json, JsonObject

_COMMAND_PARTS = re.compile(r"<command-(name|args)>([^<]*)")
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


def describe_line(line: JsonObject, note: Note) -> Description:
    about = _by_type(line)
    about.time = as_time(line.get("timestamp"))
    if note.broken_link is not None:
        about.inferred = f"its place is taken from the order of the file: {note.broken_link}"
    call = call_in(line)
    if usage := lenient(call, "usage", dict):
        tokens = tokens_summary((usage.get(key), label) for key, label in _USAGE_LABELS.items())
        about.details["tokens"] = tokens + ("" if call.get("stop_reason") else ", or more")
    return about


def _by_type(line: JsonObject) -> Description:
    match kind := lenient(line, "type", str):
        case "user":
            return _user(line)
        case "assistant":
            return _assistant(line)
        case "system":
            return _system(line)
        case "attachment":
            prompt = lines.queued_prompt(line)
            return describe_message(prompt) if prompt else _attachment(line["attachment"])
        case "progress":
            return _progress(line)
        case "cost-state":
            return _cost(line)
    return describe_unknown(kind, {key: value for key, value in line.items() if key != "type"})


def _user(line: JsonObject) -> Description:
    first, *others = lines.user_messages(line)
    about = describe_message(first)
    about.content = [message.content for message in (first, *others)]
    if first.role == "system":
        about.summary = untyped_words(first)
    elif first.role == "tool":
        _add_result(about, first, line.get("toolUseResult"))
    if others:
        about.summary += f" (+{len(others)} more)"
    return about


def untyped_words(message: Message) -> str:
    text = plain_line(message.content) or "(none)"
    if message.name == "command":
        parts = dict(_COMMAND_PARTS.findall(message.content[:2000]))
        text = one_line(f"{parts.get('name', '')} {parts.get('args', '')}") or text
    return f"{message.name}: {text}"


def _add_result(about: Description, message: Message, result: Json) -> None:
    about.summary = plain_line(message.content) if message.is_error else about.summary
    about.summary = about.summary or "failed"
    file = lenient(result, "file", dict)
    if diff := applied_diff(result):
        verb = "created" if result.get("type") == "create" else "updated"
        about.summary = one_line(f"{verb} {result['filePath']} ({diff_size(diff)})")
        about.details["diff"] = diff
    elif (count := lenient(file, "numLines", int)) is not None:
        path = lenient(file, "filePath", str) or "the file"
        about.summary = one_line(f"{counted(count, 'line')} of {path}")
    if agent := lenient(result, "agentId", str):
        answer = content_text(result.get("content")) or message.content
        about.summary = f"sub-agent {one_line(agent, 40)}: {one_line(answer)}"
        about.details["sub-agent"] = agent


def _assistant(line: JsonObject) -> Description:
    message, *others = lines.replies(line)
    about = describe_message(message)
    about.content = [each for one in (message, *others) for each in one.searchable()]
    if line.get("isApiErrorMessage"):
        about.actor = "system"
    elif message.tool_calls:
        about.summary = ", ".join(_call(call, about) for call in message.tool_calls)
    elif not message.content:
        thought = one_line(message.thinking or "(not recorded)")
        thinks = message.thinking or lines.blocks_in(line, "thinking")
        about.summary = f"thinking: {thought}" if thinks else "(starts to reply)"
    return about


def _call(call: ToolCall, about: Description) -> str:
    """The call in words. Its diff, if it has one, goes into `about`."""
    arguments = peek(call, "arguments")
    if path := edited_path(call.name, arguments):
        diff = requested_diff(path, arguments)
        about.details["diff"] = "\n".join(filter(None, [about.details.get("diff"), diff]))
        return one_line(f"{call.name} {path} ({diff_size(diff)})")
    if call.name == "TodoWrite":
        return f"TodoWrite: {plan_summary(lenient(arguments, 'todos', list), 'content')}"
    if call.name == "Bash" and (command := lenient(arguments, "command", str)):
        return f"Bash: {one_line(command)}"
    if call.name in ("Task", "Agent") and (task := lenient(arguments, "description", str)):
        return one_line(
            f"{call.name} ({lenient(arguments, 'subagent_type', str) or 'any'}): {task}"
        )
    return one_line(call_preview(call.name, arguments))


def _system(line: JsonObject) -> Description:
    subtype, text = lenient(line, "subtype", str), lenient(line, "content", str) or ""
    summary = plain_line(text) or in_words(subtype or "system")
    if subtype == "compact_boundary":
        facts = lenient(line, "compactMetadata", dict) or {}
        sizes = [(facts.get("preTokens"), "tokens before"), (facts.get("postTokens"), "after")]
        parts = ["compacted", lenient(facts, "trigger", str), tokens_summary(sizes)]
        summary = one_line(" · ".join(filter(None, parts)))
    elif subtype == "api_error":
        summary = text = api_error_text(line)
    elif subtype == "turn_duration" and 0 <= (lenient(line, "durationMs", float) or -1) < 1e15:
        summary = f"turn took {duration_text(line['durationMs'] / 1000)}"
    elif subtype == "stop_hook_summary":
        errors = lenient(line, "hookErrors", list)
        summary = (
            f"stop hooks failed: {one_line(content_text(errors))}" if errors else "stop hooks ran"
        )
    own = (value for key, value in line.items() if key not in _ENVELOPE_KEYS)
    return Description(summary, actor="system", content=[text, *own])


def _attachment(attachment: JsonObject) -> Description:
    name, gist = lenient(attachment, "type", str) or "attachment", _gist(attachment)
    match name:
        case "environment":
            gist = lenient(attachment.get("snapshot"), "workingDirectory", str) or gist
        case "model":
            gist = lenient(attachment.get("identity"), "modelId", str) or gist
        case "prompt_snapshot":
            parts = lenient(attachment, "systemPrompt", list) or [""]
            name, gist = "system prompt", content_text(parts[0])
    summary = ": ".join(filter(None, [in_words(name), plain_line(gist)]))
    return Description(summary or "attachment", actor="system", content=[attachment])


def _progress(line: JsonObject) -> Description:
    data = lenient(line, "data", dict) or {}
    name, gist = lenient(data, "type", str) or "progress", plain_line(_gist(data))
    if name == "hook_progress":
        command = lenient(data, "command", str) or ""
        return Description(one_line(f"{gist}: {command}"), actor="hook", content=[command])
    summary = ": ".join(filter(None, [in_words(name), gist])) or "progress"
    call_id = lenient(line, "parentToolUseID", str)
    return Description(summary, actor="system", call_id=call_id, content=[_gist(data)])


def _gist(data: JsonObject) -> str:
    return next(filter(None, (lenient(data, key, str) for key in _GIST_KEYS)), "")


def _cost(line: JsonObject) -> Description:
    summary = f"${line['totalCostUSD']:.4f} so far, sub-agents and compaction included"
    usage = lenient(line, "modelUsage", dict)
    details = {"by model": usage} if usage else {}
    return Description(summary, actor="system", details=details, only_counts=True)
