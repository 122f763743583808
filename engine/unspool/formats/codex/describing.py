"""The lines of a rollout, in words."""

import re

from unspool.formats.codex import items, lines
from unspool.formats.codex.folding import Note, late_failure_text, usage_in
from unspool.formats.codex.lines import Line
from unspool.formats.codex.patches import (
    applied_changes,
    applied_diff,
    as_diff,
    command_of,
    files_in_patch,
    patch_in,
)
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
from unspool.model.message import Message, ToolCall
from unspool.replay.fold import Description
from unspool.values.codec import parse_embedded
from unspool.values.fields import lenient
from unspool.values.preview import call_preview, counted, one_line
from unspool.values.times import as_time, duration_text
from unspool.values.types import JsonObject

_FIRST_TAG = re.compile(r"\s*<([a-z][a-z_ ]*)>")
_USAGE_LABELS = {
    "input_tokens": "in",
    "cached_input_tokens": "of them cached",
    "output_tokens": "out",
}


def describe_line(record: JsonObject, note: Note) -> Description:
    about = _by_type(lines.read_line(record), note)
    about.time = as_time(record.get("timestamp"))
    about.actor = about.actor or "system"
    if note.inherited:
        about.details["inherited"] = "from the thread that this one was forked from"
    return about


def settings_of(context: JsonObject) -> str:
    """What a `turn_context` line says that is worth a step when it changes."""
    sandbox, approval = context.get("sandbox_policy"), lenient(context, "approval_policy", str)
    effort = lenient(context, "effort", str)
    parts = [
        lenient(context, "model", str),
        effort and f"{effort} effort",
        lenient(context, "cwd", str),
        lenient(sandbox, "type", str) or lenient(sandbox, "mode", str),
        approval and f"approval {approval}",
    ]
    return " · ".join(filter(None, parts))


def _by_type(line: Line, note: Note) -> Description:
    if (usage := usage_in(line)) is not None:
        tokens = tokens_summary((usage.get(key), label) for key, label in _USAGE_LABELS.items())
        aside = " (inherited)" if note.inherited else " (not counted)" if note.superseded else ""
        return Description(f"tokens: {tokens}{aside}", only_counts=True)
    match line.type:
        case "response_item":
            return _item(line, note)
        case "event_msg":
            return _event(line)
        case "turn_context":
            return Description(one_line(f"settings: {settings_of(line.payload)}"))
        case "compacted":
            return _compacted(line.payload)
    return describe_unknown(line.type, line.payload.get("payload", line.payload))


def _item(line: Line, note: Note) -> Description:
    item = line.payload
    if line.name == "ghost_snapshot":
        commit = one_line(lenient(item.get("ghost_commit"), "id", str) or "", 40)[:10]
        return Description(f"working tree saved as commit {commit}".strip())
    message = items.message_of(item, typed=note.typed)
    about = describe_message(message)
    if message.tool_calls:
        about.summary = _call(message.tool_calls[0], about)
    elif message.role == "tool":
        about.summary = _output(message.content)
    elif message.role == "system":
        tag = _FIRST_TAG.match(message.content)
        label = in_words(tag[1]) if tag else message.name
        about.summary = f"{label}: {plain_line(message.content)}"
    elif line.name == "reasoning":
        about.summary = f"thinking: {one_line(message.thinking or '(encrypted)')}"
    elif message.role == "custom" and line.name != "message":
        return _other_item(line, message)
    return about


def _call(call: ToolCall, about: Description) -> str:
    """The call in words. Its diff, if it has one, goes into `about`."""
    arguments = peek(call, "arguments")
    if patch := patch_in(call):
        about.details["diff"] = diff = as_diff(patch)
        paths = ", ".join(edit.path for edit in files_in_patch(patch))
        return f"apply_patch {one_line(paths, 160)} ({diff_size(diff)})"
    if call.name == "update_plan":
        return f"update_plan: {plan_summary(lenient(arguments, 'plan', list), 'step')}"
    command = lenient(arguments, "input", str) if call.name == "exec" else command_of(arguments)
    return one_line(f"{call.name}: {command}" if command else call_preview(call.name, arguments))


def _output(text: str) -> str:
    output = items.exit_code_and_output(text)[1]
    spawned = parse_embedded(output) if '"agent_id"' in output[:200] else None
    if agent := lenient(spawned, "agent_id", str):
        return one_line(f"started sub-agent {lenient(spawned, 'nickname', str) or ''} {agent}")
    return items.output_words(text)


def _other_item(line: Line, message: Message) -> Description:
    action = line.payload.get("action")
    if line.name == "web_search_call":
        target = lenient(action, "query", str) or lenient(action, "url", str) or ""
        summary = one_line(f"web search: {target}")
        return Description(summary, actor="assistant", tools=["web_search"], content=[action])
    if line.name == "compaction":
        return Description("summary of the earlier context (encrypted)")
    if line.name == "agent_message":
        return describe_message(message)
    return describe_unknown(message.name, line.payload)


def _event(line: Line) -> Description:
    payload = line.payload
    match line.name:
        case "task_started" | "turn_started":
            return Description("turn started")
        case "task_complete" | "turn_complete":
            took = lenient(payload, "duration_ms", float) or 0
            after = f" after {duration_text(took / 1000)}" if 0 < took < 1e15 else ""
            return Description(f"turn ended{after}")
        case "turn_aborted":
            return Description(one_line(f"turn aborted: {payload.get('reason') or 'no reason'}"))
        case "error":
            return Description(one_line(line.text) or "error", content=[line.text])
        case "thread_rolled_back":
            return Description(f"rolled back {counted(payload['num_turns'], 'turn')}")
        case "stream_error":
            return Description(one_line(line.text) or "the stream failed", content=[line.text])
        case _ if line.name in lines.PATCH_ENDINGS and not lines.reports_failure(line):
            diff, paths = applied_diff(payload), ", ".join(applied_changes(payload))
            summary = f"patched {one_line(paths, 160)} ({diff_size(diff)})"
            content = [payload.get("changes"), *applied_changes(payload)]
            return Description(
                summary, actor="apply_patch", content=content, details={"diff": diff}
            )
        case _ if line.name in lines.CALL_ENDINGS:
            return Description(late_failure_text(line), call_id=lines.call_id_of(line))
    return describe_unknown(line.name, {key: payload[key] for key in payload if key != "type"})


def _compacted(payload: JsonObject) -> Description:
    replacement = lenient(payload, "replacement_history", list)
    text = lenient(payload, "message", str) or ""
    if replacement is None:
        guess = "the new context is not in the log; it is taken to be the prompts and the summary"
        return Description(one_line(f"compacted: {text}"), content=[text], inferred=guess)
    return Description(f"compacted to {counted(len(replacement), 'item')}", content=[text])
