"""How each line changes the conversation, the derived state and the run."""

from typing import NamedTuple

from unspool.errors import BadRecord
from unspool.formats import transcripts
from unspool.formats.claude_code import lines, tasks
from unspool.formats.claude_code.file_edits import edited_path
from unspool.formats.claude_code.spending import Spent
from unspool.formats.transcripts import FileEdit, set_fact, set_status
from unspool.model.detached import evolve, peek
from unspool.model.message import Message, ToolCall, content_text
from unspool.replay import kinds
from unspool.replay.doc import Doc, kind_of_message
from unspool.values.fields import lenient, required
from unspool.values.preview import one_line
from unspool.values.types import Json, JsonObject

_FINAL_STOPS = ("end_turn", "stop_sequence", "max_tokens", "refusal")
_TURN_ENDINGS = ("turn_duration", "stop_hook_summary")
# The model named in replies that Claude Code wrote itself.
_NO_MODEL = "<synthetic>"


class Note(NamedTuple):
    """What the rest of the file says about a line."""

    # The file's totals after this line, where they differ from those of the step before.
    spent: Spent | None = None
    # Why the line's place comes from the order of the file and not from its parent link.
    broken_link: str | None = None
    # For a compaction: the ids of the messages that stay.
    preserved: frozenset[str] = frozenset()
    # What is wrong with the line's tokens or cost, which only the reader looks at.
    bad_figure: str | None = None
    # The line starts a reply, although the reply before it had the same id.
    reuses_id: bool = False
    # For a compaction: the messages that stay come before the summary, and not after it.
    summary_is_last: bool = False


PLAIN = Note()


def fold_line(doc: Doc, line: JsonObject, note: Note) -> int:
    if note.bad_figure is not None:
        if line.get("type") == "cost-state":
            raise BadRecord(note.bad_figure)
        doc.remark(f"the reply's tokens are not counted: {note.bad_figure}", "error")
    if note.spent is not None:
        note.spent.write_to(doc)
    if note.broken_link is not None:
        doc.remark(note.broken_link)
        doc.set_trust("partial", f"at step {doc.step}, {note.broken_link}")
    set_fact(doc, "cwd", lenient(line, "cwd", str))
    match required(line, "type", str):
        case "user":
            return _user(doc, line)
        case "assistant":
            return (
                _api_error(doc, line) if line.get("isApiErrorMessage") else _reply(doc, line, note)
            )
        case "system":
            return _system(doc, line, note)
        case "attachment":
            if prompt := lines.queued_prompt(line):
                return doc.add_message(prompt)
            return _attachment(doc, required(line, "attachment", dict))
        case "progress":
            is_hook = lenient(line.get("data"), "type", str) == "hook_progress"
            return kinds.EVENT if is_hook else kinds.DELTA
        case "cost-state":
            return kinds.EVENT
    return kinds.UNKNOWN


def _user(doc: Doc, line: JsonObject) -> int:
    messages = lines.user_messages(line)
    for message in messages:
        if message.tool_call_id is not None:
            _result(doc, message, line.get("toolUseResult"))
        elif message.name == "summary" and doc.scratch.get(("compacting",)):
            doc.scratch.delete(("compacting",))
            doc.splice_messages(0, 0, [message])
        else:
            doc.add_message(message)
        if message.role == "user":
            _begin_turn(doc, message.id)
            set_status(doc, "CallingModel")
        elif message.name == "interruption":
            _end_turn(doc, "Cancelled")
    return kind_of_message(messages[0])


def _result(doc: Doc, message: Message, details: Json) -> None:
    call_id = message.tool_call_id or ""
    change = "created" if lenient(details, "type", str) == "create" else None
    tool = transcripts.take_result(doc, call_id, failed=message.is_error, change=change)
    transcripts.add_result(doc, evolve(message, name=tool), transcripts.plain_line)
    if tool is not None and tool in tasks.TOOLS:
        if not message.is_error:
            tasks.apply_task_call(
                doc, tool, doc.scratch.get((f"task {call_id}",)), message, details
            )
        doc.scratch.delete((f"task {call_id}",))


def _reply(doc: Doc, line: JsonObject, note: Note) -> int:
    reply_id, position = doc.scratch.get(("reply",), (None, None))
    if reply_id is None or reply_id != lines.reply_id(line) or note.reuses_id:
        _begin_reply(doc, lenient(line, "uuid", str))
        position = None
    so_far = None if position is None else doc.messages[position]
    kind = kinds.MESSAGE
    for message in lines.replies(line, so_far):
        if message.role == "tool":
            _result(doc, message, None)
            position, kind = None, kinds.RESULT
            continue
        calls = message.tool_calls[len(so_far.tool_calls) if so_far else 0 :]
        if position is None:
            position = doc.message_count
            doc.add_message(message)
        else:
            doc.replace_message(position, message)
        for call in calls:
            _call(doc, call)
        so_far, kind = None, kinds.CALL if calls else kind
    doc.scratch.set(("reply",), [lines.reply_id(line), position])
    model = lenient(line["message"], "model", str)
    if model and model not in (_NO_MODEL, doc.run.model):
        transcripts.set_model(doc, model)
        doc.update_run(provider="anthropic" if "claude" in model else None)
    stop = lenient(line["message"], "stop_reason", str)
    if stop is not None and stop != doc.run.last_finish:
        doc.update_run(last_finish=stop)
    if message.role == "assistant" and not message.tool_calls:
        # All lines of a reply may carry its stop reason, the thinking before its text too.
        if message.content and stop in _FINAL_STOPS:
            _end_turn(doc, "Completed")
        else:
            set_status(doc, "Unknown" if message.content and stop is None else "CallingModel")
    return kind


def _begin_reply(doc: Doc, uuid: str | None) -> None:
    # A slash command, a hook or a notification can set the model going with no prompt.
    if not doc.scratch.get(("in_turn",)):
        _begin_turn(doc, uuid)
    transcripts.stop_waiting(doc)
    doc.update_run(iteration=doc.run.iteration + 1)


def _call(doc: Doc, call: ToolCall) -> None:
    arguments = peek(call, "arguments")
    path = edited_path(call.name, arguments)
    edits = [FileEdit(path, "updated")] if path else []
    transcripts.await_result(doc, call.id, call.name, edits)
    if call.name == "TodoWrite":
        set_fact(doc, "todos", lenient(arguments, "todos", list))
    elif call.name in tasks.TOOLS:
        doc.scratch.set((f"task {call.id}",), arguments)


def _api_error(doc: Doc, line: JsonObject) -> int:
    text, uuid = lines.replies(line)[0].content, lenient(line, "uuid", str)
    doc.add_message(Message("system", text, id=uuid, name="error", is_error=True))
    doc.update_run(last_error=one_line(text, 400))
    _end_turn(doc, "Failed")
    return kinds.ERROR


def _system(doc: Doc, line: JsonObject, note: Note) -> int:
    subtype = line.get("subtype")
    if subtype == "compact_boundary":
        kept = [message for message in doc.messages if message.id in note.preserved]
        doc.splice_messages(0, doc.message_count, kept)
        doc.scratch.delete(("reply",))
        doc.scratch.set(("compacting",), not note.summary_is_last)
    elif subtype == "api_error":
        doc.mark_failed(error := api_error_text(line))
        doc.update_run(last_error=error)
        return kinds.ERROR
    elif subtype in _TURN_ENDINGS and doc.run.status == "Unknown":
        _end_turn(doc, "Completed")
    return kinds.EVENT


def api_error_text(line: JsonObject) -> str:
    error = line.get("error")
    status = lenient(error, "status", int)
    # The client's error wraps the server's, a few levels deep.
    while inner := lenient(error, "error", dict):
        error = inner
    text = lenient(error, "message", str) or lenient(line, "content", str) or content_text(error)
    return one_line(f"API error {status or ''}".strip() + (f": {text}" if text else ""), 400)


def _attachment(doc: Doc, attachment: JsonObject) -> int:
    if attachment.get("type") == "prompt_snapshot":
        parts = lenient(attachment, "systemPrompt", list) or []
        prompt = "\n\n".join(part for part in parts if type(part) is str)
        if prompt and prompt != doc.run.system_prompt:
            doc.update_run(system_prompt=prompt)
    return kinds.NOTE


def _begin_turn(doc: Doc, turn_id: str | None) -> None:
    doc.begin_turn(turn_id)
    doc.scratch.set(("in_turn",), True)


def _end_turn(doc: Doc, status: str) -> None:
    doc.end_turn()
    doc.scratch.delete(("in_turn",))
    set_status(doc, status)
