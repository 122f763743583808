"""A rollout's lines as steps: how each changes the conversation, and how it is described."""

import re
from typing import NamedTuple

from unspool.adapter import BadRecord, Description, Doc, Message, ToolCall, chat, kinds
from unspool.adapter.content import Prose, Ran
from unspool.adapter.reader import Ref
from unspool.dialects import openai
from unspool.formats import transcripts
from unspool.formats.codex import calls, files, lines, reads
from unspool.formats.codex.calls import ReadCall
from unspool.formats.codex.lines import Line
from unspool.formats.codex.patches import (
    applied_changes,
    applied_diffs,
    command_of,
    diffs_in_patch,
    files_changed,
    files_in_patch,
    patch_in,
    size_of,
)
from unspool.formats.transcripts import (
    FileEdit,
    plain_line,
    plan_summary,
    readable_name,
    set_if_changed,
    tokens_summary,
)
from unspool.model.detached import evolve, peek
from unspool.model.usage import add_known, token_usage
from unspool.values.codec import parse_embedded
from unspool.values.fields import lenient, optional, required
from unspool.values.preview import call_preview, counted, one_line
from unspool.values.times import as_time, duration_text
from unspool.values.types import Json, JsonObject

_TOKEN_KEYS = ("input_tokens", "output_tokens", "total_tokens", "cached_input_tokens")
_FIRST_TAG = re.compile(r"\s*<([a-z][a-z_ ]*)>")
_USAGE_LABELS = {
    "input_tokens": "in",
    "cached_input_tokens": "of them cached",
    "output_tokens": "out",
}


class LineHint(NamedTuple):
    """What the reader has learnt about a line from the rest of the file."""

    # The lines since the step before that made no steps. A fork copies them.
    skipped: tuple[Ref, ...] = ()
    # The line is another thread's, so its tokens are not counted here.
    inherited: bool = False
    # For a user item: whether a person typed it, where an event settles that.
    typed: bool | None = None
    # For an output: an event has said that its call failed. For a plan: Codex refused it.
    failed: bool = False
    # For a token count: a usage record of the same call follows, and counts instead.
    superseded: bool = False
    # For an output: the changes that an event has reported for its patch, by path.
    changes: JsonObject | None = None
    # For an output: the plain read that it answers, even if that was left running by another call.
    read: ReadCall | None = None
    # The commands since the step before that have no call: those of a script, or of the user.
    commands: tuple[str, ...] = ()


NO_HINT = LineHint()


# Folding


def fold_header(doc: Doc, meta: JsonObject) -> None:
    transcripts.start_state(doc, "plan")
    doc.scratch.set(("prompts",), [])
    set_if_changed(doc, "cwd", lenient(meta, "cwd", str))
    texts = (
        lenient(meta.get("base_instructions"), "text", str),
        lenient(meta, "base_instructions", str),
        lenient(meta, "instructions", str),
    )
    doc.update_run(
        session_id=lenient(meta, "session_id", str) or lenient(meta, "id", str),
        provider=lenient(meta, "model_provider", str),
        system_prompt=next(filter(None, texts), None),
    )


def fold_line(doc: Doc, record: Json, hint: LineHint) -> int:
    line = lines.read_line(record)
    if hint.commands:
        _fold_inner_commands(doc, hint.commands)
    if (usage := _usage_in(line)) is not None:
        _fold_usage(doc, usage, hint)
        doc.mark_bookkeeping()
        return kinds.EVENT
    if line.is_notice:
        if line.is_routine_notice:
            doc.mark_bookkeeping()
        return kinds.NOTE
    match line.type:
        case "response_item":
            return _fold_item(doc, line, hint)
        case "event_msg":
            return _fold_event(doc, line)
        case "turn_context":
            set_if_changed(doc, "cwd", optional(line.payload, "cwd", str))
            transcripts.set_model(doc, optional(line.payload, "model", str))
            doc.mark_bookkeeping()
            return kinds.EVENT
        case "compacted":
            _compact(doc, line.payload)
            doc.mark_compaction()
            return kinds.EVENT
    return kinds.UNKNOWN


def _usage_in(line: Line) -> JsonObject | None:
    """The tokens of one model call, if the line reports them.

    The running totals beside them are not used: they restart, and forks inherit them.
    """
    if line.type == "token_usage_record":
        return required(line.payload, "usage", dict)
    if line.is_event("token_count"):
        return required(required(line.payload, "info", dict), "last_token_usage", dict)
    return None


def _fold_usage(doc: Doc, usage: JsonObject, hint: LineHint) -> None:
    counts = {key: usage.get(key) for key in _TOKEN_KEYS}
    counts["cache_creation_input_tokens"] = usage.get("cache_write_input_tokens") or None
    if hint.inherited or hint.superseded:
        token_usage(**counts)  # Bad counts are damage even where they are not added.
        return
    chat.count_usage(doc, input_includes_cache=True, **counts)
    key = "reasoning_output_tokens"
    reasoning = add_known(lenient(doc.run.metadata, key, int), lenient(usage, key, int))
    metadata = None if reasoning is None else {key: reasoning}
    doc.update_run(iteration=doc.run.iteration + 1, metadata=metadata)


def _fold_item(doc: Doc, line: Line, hint: LineHint) -> int:
    if line.name == "ghost_snapshot":
        doc.mark_bookkeeping()
        return kinds.EVENT
    message = lines.message_of(line.payload, typed=hint.typed)
    if message.tool_call_id is not None:
        failed = message.is_error or hint.failed
        tool, effect = chat.close_call(doc, message.tool_call_id)
        _fold_effect(doc, effect or {}, message.content, hint, failed=failed)
        transcripts.add_result(
            doc, evolve(message, name=tool, is_error=failed), lines.output_summary
        )
        return kinds.RESULT
    if lines.is_routine(message) or line.name in lines.CONTROL_ITEMS:
        doc.mark_bookkeeping()
    if message.role == "user":
        _fold_prompt(doc)
    elif message.role == "assistant":
        _fold_reply(doc, message, line.payload.get("phase"), refused=hint.failed)
    if doc.message_count and openai.continues(doc.messages[-1], message):
        doc.replace_message(doc.message_count - 1, openai.joined(doc.messages[-1], message))
    else:
        doc.add_message(message)
    if message.role == "custom":
        known = (*lines.OTHER_ITEMS, *lines.CONTROL_ITEMS, *openai.CALLS, *openai.OUTPUTS)
        return kinds.EVENT if line.name in known else kinds.UNKNOWN
    return chat.kind_of_message(message)


def _fold_effect(
    doc: Doc, effect: JsonObject, result: str, hint: LineHint, *, failed: bool
) -> None:
    """Note what a call has done to files, now that its result is here."""
    for edit in () if failed else effect.get("edits", ()):
        transcripts.touch_file(doc, FileEdit(*edit))
    if hint.read is None:
        for event in calls.events_of(effect, result, hint.changes, failed=failed):
            doc.touch_file(event)
            if not doc.wants_files:
                break
    elif not lines.is_running(result):
        is_read = doc.wants_files and not failed
        cwd, ran = doc.state.get(("cwd",)), Ran(hint.read.command)
        doc.touch_file(calls.read_outcome(hint.read, cwd, result) if is_read else ran)


def _fold_prompt(doc: Doc) -> None:
    task_start = doc.scratch.get(("task",))
    if task_start is None:
        doc.begin_turn()
        chat.forget_open_calls(doc)
    # What a rollback of this turn goes back to.
    doc.scratch.append(("prompts",), [(task_start or doc.step) - 1, doc.state.share(("plan",))])
    chat.set_status(doc, "CallingModel")


def _fold_reply(doc: Doc, part: Message, phase: Json, *, refused: bool) -> None:
    for call in part.tool_calls:
        _open_call(doc, call)
        if call.name == "update_plan" and not refused:
            set_if_changed(doc, "plan", lenient(peek(call, "arguments"), "plan", list))
    if chat.open_calls(doc):
        return
    # Old versions do not say when a task is complete, and a text may be followed by calls.
    may_be_last = part.content and doc.scratch.get(("task",)) is None and phase != "commentary"
    chat.set_status(doc, "Unknown" if may_be_last else "CallingModel")


def _open_call(doc: Doc, call: ToolCall) -> None:
    patch, cwd = patch_in(call), doc.state.get(("cwd",))
    # The files count as changed only once the call has succeeded.
    effect = calls.effect_of(call, patch, cwd)
    if patch:
        folder = lenient(peek(call, "arguments"), "workdir", str) or cwd
        effect["edits"] = [list(edit) for edit in files_in_patch(patch, folder)]
    chat.open_call(doc, call.id, call.name, effect)


def _fold_event(doc: Doc, line: Line) -> int:
    match line.name:
        case "task_started" | "turn_started":
            doc.begin_turn(optional(line.payload, "turn_id", str))
            doc.scratch.set(("task",), doc.step)
            chat.forget_open_calls(doc)
            chat.set_status(doc, "BuildingContext")
            doc.mark_bookkeeping()
        case "task_complete" | "turn_complete":
            if error := lenient(line.payload.get("error"), "message", str):
                _fail(doc, error)
            else:
                doc.mark_bookkeeping()
            _end_task(doc, "Failed" if doc.run.status == "Failed" else "Completed", "completed")
        case "turn_aborted":
            if error := lenient(line.payload.get("error"), "message", str):
                _fail(doc, error)
            # A command that was interrupted may get no result.
            for _, effect in chat.open_calls(doc).values():
                if "command" in effect:
                    doc.touch_file(Ran(effect["command"]))
            _end_task(doc, "Cancelled", lenient(line.payload, "reason", str) or "aborted")
        case "error":
            _fail(doc, line.text or "error")
            return kinds.ERROR
        case "thread_rolled_back":
            _roll_back(doc, required(line.payload, "num_turns", int))
            return kinds.RESTORE
        case "stream_error":
            doc.mark_failed(line.text or "the stream failed")
            return kinds.ERROR
        case "model_reroute":
            transcripts.set_model(doc, optional(line.payload, "to_model", str))
        case "plan_update":
            set_if_changed(doc, "plan", optional(line.payload, "plan", list))
        case _ if line.name in lines.PATCH_ENDINGS and not lines.reports_failure(line):
            _fold_inner_patch(doc, line.payload)
            return kinds.PATCH
        case _ if line.name in lines.CALL_ENDINGS:
            doc.mark_failed(_late_failure_text(line), "tool")
            if line.name in lines.PATCH_ENDINGS:
                _forget_guesses(doc, "patch")
            return kinds.ERROR
        case _:
            return kinds.UNKNOWN
    return kinds.EVENT


def _fold_inner_patch(doc: Doc, ending: JsonObject) -> None:
    """Count a patch that a script has applied, whatever becomes of the rest of the script."""
    for edit in files_changed(ending):
        transcripts.touch_file(doc, edit)
    for event in files.applied_events(applied_changes(ending)):
        doc.touch_file(event)
    _forget_guesses(doc, "edits", "patch")


def _fold_inner_commands(doc: Doc, commands: tuple[str, ...]) -> None:
    for command in commands:
        if reads.plain_read(command) is None:
            doc.touch_file(Ran(command))
    _forget_guesses(doc, "command")


def _forget_guesses(doc: Doc, *keys: str) -> None:
    """Drop what was guessed from a running script, once events say what it really does."""
    for call_id, (tool, effect) in list(chat.open_calls(doc).items()):
        if tool == "exec":
            kept = {key: value for key, value in effect.items() if key not in keys}
            chat.open_call(doc, call_id, tool, kept)


def _late_failure_text(line: Line) -> str:
    code = lenient(line.payload, "exit_code", int)
    return "an earlier call failed" + (f" with exit code {code}" if code else "")


def _fail(doc: Doc, message: str) -> None:
    doc.mark_failed(message)
    doc.update_run(status="Failed", last_error=one_line(message, 400))


def _end_task(doc: Doc, status: str, finish: str) -> None:
    doc.end_turn()
    doc.scratch.delete(("task",))
    doc.update_run(status=status, last_finish="error" if status == "Failed" else finish)


def _compact(doc: Doc, payload: JsonObject) -> None:
    replacement = optional(payload, "replacement_history", list)
    summary = optional(payload, "message", str)
    if replacement is None:
        # Older versions work the new context out again: the prompts so far, then the summary.
        messages = [message for message in doc.messages if message.role == "user"]
        messages.append(Message("system", summary or "", name="summary"))
    else:
        messages = [
            evolve(each, role="system", name="summary")
            if summary and each.content == summary and each.role != "assistant"
            else each
            for each in openai.joined_replies(map(lines.message_of, replacement))
        ]
    doc.splice_messages(0, doc.message_count, messages)


def _roll_back(doc: Doc, turns: int) -> None:
    if turns < 0:
        raise BadRecord(f"'num_turns' must not be negative, but is {turns}")
    messages, cut, left = doc.messages, doc.message_count, turns
    for position in reversed(range(len(messages))):
        if not left:
            break
        if messages[position].role == "user":
            cut, left = position, left - 1
    doc.splice_messages(cut, doc.message_count)
    prompts = doc.scratch.get(("prompts",))
    if dropped := min(turns, len(prompts)):
        step, plan = prompts[-dropped]
        for position in reversed(range(len(prompts) - dropped, len(prompts))):
            doc.scratch.delete(("prompts", position))
        set_if_changed(doc, "plan", plan)
        doc.mark_rewind(step)
    chat.forget_open_calls(doc)
    chat.set_status(doc, "Waiting")


# Descriptions


def describe_line(record: JsonObject, hint: LineHint) -> Description:
    description = _describe_by_type(lines.read_line(record), hint)
    description.time = as_time(record.get("timestamp"))
    description.actor = description.actor or "system"
    if hint.inherited:
        description.details["inherited"] = "from the thread that this one was forked from"
    return description


def settings_of(context: JsonObject) -> str:
    """The summary of a `turn_context` line. The line is a step only if this has changed."""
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


def _describe_by_type(line: Line, hint: LineHint) -> Description:
    if (usage := _usage_in(line)) is not None:
        tokens = tokens_summary((usage.get(key), label) for key, label in _USAGE_LABELS.items())
        suffix = " (inherited)" if hint.inherited else " (not counted)" if hint.superseded else ""
        return Description(f"tokens: {tokens}{suffix}", only_counts=True)
    match line.type:
        case "response_item":
            return _describe_item(line, hint)
        case "event_msg":
            return _describe_event(line)
        case "turn_context":
            return Description(one_line(f"settings: {settings_of(line.payload)}"))
        case "compacted":
            return _describe_compaction(line.payload)
    return chat.describe_unknown(line.type, line.payload.get("payload", line.payload))


def _describe_item(line: Line, hint: LineHint) -> Description:
    item = line.payload
    if line.name == "ghost_snapshot":
        commit = one_line(lenient(item.get("ghost_commit"), "id", str) or "", 40)[:10]
        return Description(f"working tree saved as commit {commit}".strip())
    message = lines.message_of(item, typed=hint.typed)
    description = chat.describe(message)
    if message.tool_calls:
        call = message.tool_calls[0]
        patch = patch_in(call)
        description.summary = _call_summary(call, patch)
        description.blocks = calls.call_blocks(call, patch)
        if folder := calls.workdir_of(peek(call, "arguments")):
            description.details["folder"] = folder
    elif message.role == "tool":
        description.summary = _result_summary(message.content)
        description.blocks = calls.result_blocks(message.content, hint.read, hint.changes)
        description.seconds = lines.stated_seconds(message.content)
        if (session := lines.session_left_running(message.content)) is not None:
            description.details["still running"] = f"as session {session}"
    elif message.role == "system":
        tag = _FIRST_TAG.match(message.content)
        label = readable_name(tag[1]) if tag else message.name
        description.summary = f"{label}: {plain_line(message.content)}"
    elif line.name == "reasoning":
        description.summary = f"thinking: {one_line(message.thinking or '(encrypted)')}"
    elif message.role == "custom" and line.name != "message":
        return _describe_other_item(line, message)
    return description


def _call_summary(call: ToolCall, patch: str | None) -> str:
    arguments = peek(call, "arguments")
    if patch:
        paths = ", ".join(edit.path for edit in files_in_patch(patch))
        return f"apply_patch {one_line(paths, 160)} ({size_of(diffs_in_patch(patch))})"
    if call.name == "update_plan":
        return f"update_plan: {plan_summary(lenient(arguments, 'plan', list), 'step')}"
    command = lenient(arguments, "input", str) if call.name == "exec" else command_of(arguments)
    return one_line(f"{call.name}: {command}" if command else call_preview(call.name, arguments))


def _result_summary(text: str) -> str:
    output = lines.exit_code_and_output(text)[1]
    spawned = parse_embedded(output) if '"agent_id"' in output[:200] else None
    if agent := lenient(spawned, "agent_id", str):
        return one_line(f"started sub-agent {lenient(spawned, 'nickname', str) or ''} {agent}")
    return lines.output_summary(text)


def _describe_other_item(line: Line, message: Message) -> Description:
    action = line.payload.get("action")
    if line.name == "web_search_call":
        target = lenient(action, "query", str) or lenient(action, "url", str) or ""
        summary = one_line(f"web search: {target}")
        return Description(summary, actor="assistant", tools=["web_search"], content=[action])
    if line.name == "compaction":
        return Description("summary of the earlier context (encrypted)")
    if line.name == "agent_message":
        return chat.describe(message)
    return chat.describe_unknown(message.name, line.payload)


def _describe_event(line: Line) -> Description:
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
            changes = applied_changes(payload)
            diffs = applied_diffs(changes)
            summary = f"patched {one_line(', '.join(changes), 160)} ({size_of(diffs)})"
            content = [payload.get("changes"), *changes]
            return Description(summary, actor="apply_patch", content=content, blocks=diffs)
        case _ if line.name in lines.CALL_ENDINGS:
            return Description(_late_failure_text(line), call_id=lines.call_id_of(line))
    rest = {key: payload[key] for key in payload if key != "type"}
    description = chat.describe_unknown(line.name, rest)
    if line.name == "plan_update" and (plan := lenient(payload, "plan", list)):
        reason = lenient(payload, "explanation", str)
        description.blocks = [*([Prose(reason)] if reason else []), calls.checklist(plan)]
    return description


def _describe_compaction(payload: JsonObject) -> Description:
    replacement = lenient(payload, "replacement_history", list)
    text = lenient(payload, "message", str) or ""
    if replacement is None:
        guess = "the new context is not in the log; it is taken to be the prompts and the summary"
        return Description(one_line(f"compacted: {text}"), content=[text], inferred=guess)
    return Description(f"compacted to {counted(len(replacement), 'item')}", content=[text])
