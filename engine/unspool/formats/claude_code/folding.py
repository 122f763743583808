"""How each line changes the conversation, the derived state and the run."""

from typing import NamedTuple

from unspool.errors import BadRecord
from unspool.formats import transcripts
from unspool.formats.claude_code import lines
from unspool.formats.claude_code.file_edits import edited_path
from unspool.formats.claude_code.spending import Spent
from unspool.formats.transcripts import FileEdit, set_fact, set_status
from unspool.model.detached import evolve, peek
from unspool.model.message import Message, ToolCall, content_text
from unspool.replay import kinds
from unspool.replay.doc import Doc, kind_of_message
from unspool.values.fields import lenient, required
from unspool.values.preview import one_line
from unspool.values.types import JsonObject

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
            return _api_error(doc, line) if line.get("isApiErrorMessage") else _reply(doc, line)
        case "system":
            return _system(doc, line, note)
        case "attachment":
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
            created = lenient(line.get("toolUseResult"), "type", str) == "create"
            change = "created" if created else None
            tool = transcripts.take_result(
                doc, message.tool_call_id, failed=message.is_error, change=change
            )
            transcripts.add_result(doc, evolve(message, name=tool), transcripts.plain_line)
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


def _reply(doc: Doc, line: JsonObject) -> int:
    reply_id, position = doc.scratch.get(("reply",), (None, 0))
    if reply_id is not None and reply_id == lines.reply_id(line):
        so_far = doc.messages[position]
        message = lines.reply(line, so_far)
        doc.replace_message(position, message)
        calls = message.tool_calls[len(so_far.tool_calls) :]
    else:
        message = lines.reply(line)
        _begin_reply(doc, message, lenient(line, "uuid", str))
        calls = message.tool_calls
    model = lenient(line["message"], "model", str)
    if model and model not in (_NO_MODEL, doc.run.model):
        transcripts.set_model(doc, model)
        doc.update_run(provider="anthropic" if "claude" in model else None)
    for call in calls:
        _call(doc, call)
    stop = lenient(line["message"], "stop_reason", str)
    if stop is not None and stop != doc.run.last_finish:
        doc.update_run(last_finish=stop)
    if not message.tool_calls:
        # All lines of a reply may carry its stop reason, the thinking before its text too.
        if message.content and stop in _FINAL_STOPS:
            _end_turn(doc, "Completed")
        else:
            set_status(doc, "Unknown" if message.content and stop is None else "CallingModel")
    return kinds.CALL if calls else kinds.MESSAGE


def _begin_reply(doc: Doc, message: Message, uuid: str | None) -> None:
    # A slash command, a hook or a notification can set the model going with no prompt.
    if not doc.scratch.get(("in_turn",)):
        _begin_turn(doc, uuid)
    transcripts.stop_waiting(doc)
    doc.scratch.set(("reply",), [message.id, doc.message_count])
    doc.update_run(iteration=doc.run.iteration + 1)
    doc.add_message(message)


def _call(doc: Doc, call: ToolCall) -> None:
    arguments = peek(call, "arguments")
    path = edited_path(call.name, arguments)
    edits = [FileEdit(path, "updated")] if path else []
    transcripts.await_result(doc, call.id, call.name, edits)
    if call.name == "TodoWrite":
        set_fact(doc, "todos", lenient(arguments, "todos", list))


def _api_error(doc: Doc, line: JsonObject) -> int:
    text, uuid = lines.reply(line).content, lenient(line, "uuid", str)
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
        doc.scratch.set(("compacting",), True)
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
