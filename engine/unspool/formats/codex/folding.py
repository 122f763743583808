"""How each line changes the conversation, the derived state and the run."""

from typing import NamedTuple

from unspool.errors import BadRecord
from unspool.formats import transcripts
from unspool.formats.codex import items, lines
from unspool.formats.codex.lines import Line
from unspool.formats.codex.patches import files_changed, files_in_patch, patch_in
from unspool.formats.transcripts import set_fact, set_status
from unspool.model.detached import evolve, peek
from unspool.model.message import Message, ToolCall
from unspool.model.usage import add_known, token_usage
from unspool.replay import kinds
from unspool.replay.doc import Doc, kind_of_message
from unspool.values.fields import lenient, optional, required
from unspool.values.preview import one_line
from unspool.values.types import Json, JsonObject


class Note(NamedTuple):
    """What the rest of the file says about a line."""

    # The handles of the lines since the step before that are no steps. A fork copies them.
    passed_over: tuple[int, ...] = ()
    # The line is another thread's, so its tokens are not counted here.
    inherited: bool = False
    # For a user item: whether a person typed it, where an event settles that.
    typed: bool | None = None
    # For an output: an event has said that its call failed.
    failed: bool = False
    # For a token count: a usage record of the same call follows, and counts instead.
    superseded: bool = False


PLAIN = Note()


def fold_header(doc: Doc, meta: JsonObject) -> None:
    transcripts.start_state(doc, "plan")
    doc.scratch.set(("prompts",), [])
    set_fact(doc, "cwd", lenient(meta, "cwd", str))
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


def fold_line(doc: Doc, record: Json, note: Note) -> int:
    line = lines.read_line(record)
    if (usage := usage_in(line)) is not None:
        _count(doc, usage, note)
        return kinds.EVENT
    if line.is_notice:
        return kinds.NOTE
    match line.type:
        case "response_item":
            return _item(doc, line, note)
        case "event_msg":
            return _event(doc, line)
        case "turn_context":
            set_fact(doc, "cwd", optional(line.payload, "cwd", str))
            transcripts.set_model(doc, optional(line.payload, "model", str))
            return kinds.EVENT
        case "compacted":
            _compact(doc, line.payload)
            return kinds.EVENT
    return kinds.UNKNOWN


def usage_in(line: Line) -> JsonObject | None:
    """The tokens of one model call. The running totals beside them restart, and are inherited."""
    if line.type == "token_usage_record":
        return required(line.payload, "usage", dict)
    if line.is_event("token_count"):
        return required(required(line.payload, "info", dict), "last_token_usage", dict)
    return None


def _count(doc: Doc, usage: JsonObject, note: Note) -> None:
    counts = (usage.get(key) for key in ("input_tokens", "output_tokens", "total_tokens"))
    checked = token_usage(
        *counts,
        cached_input_tokens=usage.get("cached_input_tokens"),
        cache_creation_input_tokens=usage.get("cache_write_input_tokens") or None,
    )
    if note.inherited or note.superseded:
        return
    doc.add_usage(checked, prompt=checked["input_tokens"])
    key = "reasoning_output_tokens"
    reasoning = add_known(lenient(doc.run.metadata, key, int), lenient(usage, key, int))
    metadata = None if reasoning is None else {key: reasoning}
    doc.update_run(iteration=doc.run.iteration + 1, metadata=metadata)


def _item(doc: Doc, line: Line, note: Note) -> int:
    if line.name == "ghost_snapshot":
        return kinds.EVENT
    message = items.message_of(line.payload, typed=note.typed)
    if message.tool_call_id is not None:
        failed = message.is_error or note.failed
        tool = transcripts.take_result(doc, message.tool_call_id, failed=failed)
        transcripts.add_result(doc, evolve(message, name=tool, is_error=failed), items.output_words)
        return kinds.RESULT
    if message.role == "user":
        _prompt(doc)
    elif message.role == "assistant":
        _reply(doc, message, line.payload.get("phase"))
    if doc.message_count and items.continues(doc.messages[-1], message):
        doc.replace_message(doc.message_count - 1, items.joined(doc.messages[-1], message))
    else:
        doc.add_message(message)
    if message.role == "custom":
        known = (*lines.OTHER_ITEMS, *lines.CONTROL_ITEMS, *lines.CALLS, *lines.OUTPUTS)
        return kinds.EVENT if line.name in known else kinds.UNKNOWN
    return kind_of_message(message)


def _prompt(doc: Doc) -> None:
    task_start = doc.scratch.get(("task",))
    if task_start is None:
        doc.begin_turn()
        transcripts.stop_waiting(doc)
    # What a rollback of this turn goes back to.
    doc.scratch.append(("prompts",), [(task_start or doc.step) - 1, doc.state.share(("plan",))])
    set_status(doc, "CallingModel")


def _reply(doc: Doc, part: Message, phase: Json) -> None:
    for call in part.tool_calls:
        _call(doc, call)
    if doc.scratch.get(("waiting",)):
        return
    # Old versions do not say when a task is complete, and a text may be followed by calls.
    may_be_last = part.content and doc.scratch.get(("task",)) is None and phase != "commentary"
    set_status(doc, "Unknown" if may_be_last else "CallingModel")


def _call(doc: Doc, call: ToolCall) -> None:
    arguments, patch = peek(call, "arguments"), patch_in(call)
    folder = lenient(arguments, "workdir", str) or doc.state.get(("cwd",))
    edits = files_in_patch(patch, folder) if patch else []
    transcripts.await_result(doc, call.id, call.name, edits)
    if call.name == "update_plan":
        set_fact(doc, "plan", lenient(arguments, "plan", list))


def _event(doc: Doc, line: Line) -> int:
    match line.name:
        case "task_started" | "turn_started":
            doc.begin_turn(optional(line.payload, "turn_id", str))
            doc.scratch.set(("task",), doc.step)
            transcripts.stop_waiting(doc)
            set_status(doc, "BuildingContext")
        case "task_complete" | "turn_complete":
            if error := lenient(line.payload.get("error"), "message", str):
                _fail(doc, error)
            _end_task(doc, "Failed" if doc.run.status == "Failed" else "Completed", "completed")
        case "turn_aborted":
            if error := lenient(line.payload.get("error"), "message", str):
                _fail(doc, error)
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
            set_fact(doc, "plan", optional(line.payload, "plan", list))
        case _ if line.name in lines.PATCH_ENDINGS and not lines.reports_failure(line):
            _take_inner_patch(doc, line.payload)
            return kinds.PATCH
        case _ if line.name in lines.CALL_ENDINGS:
            doc.mark_failed(late_failure_text(line), "tool")
            return kinds.ERROR
        case _:
            return kinds.UNKNOWN
    return kinds.EVENT


def _take_inner_patch(doc: Doc, ending: JsonObject) -> None:
    """A script has applied a patch. That stands, whatever becomes of the rest of the script."""
    for edit in files_changed(ending):
        transcripts.touch_file(doc, edit)
    for call_id, (tool, _) in list(doc.scratch.get(("waiting",)).items()):
        if tool == "exec":
            transcripts.await_result(doc, call_id, tool)


def late_failure_text(line: Line) -> str:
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
            for each in items.messages_of(replacement)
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
        set_fact(doc, "plan", plan)
        doc.mark_rewind(step)
    transcripts.stop_waiting(doc)
    set_status(doc, "Waiting")
