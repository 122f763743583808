"""Claude Code's own tools: their effect on files and the to-do list."""

import re

from unspool.adapter import Doc, Message, ToolCall, chat
from unspool.adapter.content import Edited, Ran
from unspool.formats import transcripts
from unspool.formats.claude_code.file_events import change_event, read_event
from unspool.formats.transcripts import FileEdit, plain_line, set_if_changed
from unspool.model.detached import evolve, peek
from unspool.values.fields import lenient, without_nulls
from unspool.values.types import Json

_PATH_KEYS = {
    "Edit": "file_path",
    "MultiEdit": "file_path",
    "Write": "file_path",
    "NotebookEdit": "notebook_path",
}
SHELLS = ("Bash", "PowerShell")
AGENT_TOOLS = ("Task", "Agent")
_TASK_TOOLS = ("TaskCreate", "TaskUpdate")
# The tools whose arguments are needed when their results come.
_FOLLOWED = frozenset((*_PATH_KEYS, *SHELLS, *_TASK_TOOLS, "Read"))
# Stands for any event while only its step is noted.
_SOME_EVENT = Edited("")
_CREATED = re.compile(r"Task #(\S+) created")


def open_call(doc: Doc, call: ToolCall) -> None:
    """Await a call's result. Its effect on a file or a task counts only once it has succeeded."""
    arguments = peek(call, "arguments")
    chat.open_call(doc, call.id, call.name, arguments if call.name in _FOLLOWED else None)
    if call.name == "TodoWrite":
        set_if_changed(doc, "todos", lenient(arguments, "todos", list))


def close_call(doc: Doc, result: Message, details: Json) -> None:
    """Append a result, and apply its call's effect. `details` is the line's `toolUseResult`."""
    tool, arguments = chat.close_call(doc, result.tool_call_id or "")
    transcripts.add_result(doc, evolve(result, name=tool), plain_line)
    _note_command(doc, tool, arguments)
    if result.is_error or tool is None:
        return
    if tool in _TASK_TOOLS:
        _apply_task_call(doc, tool, arguments, result, details)
    elif tool == "Read":
        note_read(doc, lenient(arguments, "file_path", str), result.content, details)
    elif path := edited_path(tool, arguments):
        change = "created" if lenient(details, "type", str) == "create" else "updated"
        transcripts.touch_file(doc, FileEdit(path, change))
        if doc.wants_files:
            doc.touch_file(change_event(tool, path, arguments, result.content, details))
        else:
            doc.touch_file(_SOME_EVENT)


def abandon_calls(doc: Doc) -> None:
    """Stop waiting for results. A command that has none may have run all the same."""
    for tool, arguments in chat.open_calls(doc).values():
        _note_command(doc, tool, arguments)
    chat.forget_open_calls(doc)


def note_read(doc: Doc, path: str | None, shown: str, details: Json) -> None:
    if path:
        doc.touch_file(read_event(path, shown, details) if doc.wants_files else _SOME_EVENT)


def _note_command(doc: Doc, tool: str | None, arguments: Json) -> None:
    if tool in SHELLS and (command := lenient(arguments, "command", str)):
        doc.touch_file(Ran(command))


def _apply_task_call(doc: Doc, tool: str, arguments: Json, result: Message, details: Json) -> None:
    """Update the to-do list. Tasks take the shape that `TodoWrite` gives them, with an id."""
    if lenient(details, "success", bool) is False or type(arguments) is not dict:
        return
    given = {key: arguments.get(key) for key in ("status", "activeForm")}
    fields = without_nulls({"content": arguments.get("subject"), **given})
    if tool == "TaskCreate":
        in_text = _CREATED.search(result.content)
        task_id = lenient(lenient(details, "task", dict), "id", str) or (in_text and in_text[1])
        doc.state.append(("todos",), {"id": task_id, **fields, "status": "pending"})
        return
    task_id = str(arguments.get("taskId"))
    ids = [lenient(each, "id", str) for each in doc.state.get(("todos",))]
    if task_id not in ids:
        doc.set_trust("partial", f"step {doc.step} updates a task that this log did not create")
    elif fields.get("status") == "deleted":
        doc.state.delete(("todos", ids.index(task_id)))
    else:
        for key, value in fields.items():
            doc.state.set(("todos", ids.index(task_id), key), value)


def edited_path(tool: str, arguments: Json) -> str | None:
    return lenient(arguments, _PATH_KEYS[tool], str) if tool in _PATH_KEYS else None
