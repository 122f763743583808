"""Claude Code's own tools: their effect on files and the to-do list, and their summaries."""

import re
from collections.abc import Iterator

from unspool.adapter import Description, Doc, Message, ToolCall, chat
from unspool.formats import transcripts
from unspool.formats.transcripts import (
    FileEdit,
    diff_size,
    plain_line,
    plan_summary,
    set_if_changed,
)
from unspool.model.detached import evolve, peek
from unspool.model.message import content_text
from unspool.values.fields import lenient, without_nulls
from unspool.values.preview import call_preview, counted, one_line
from unspool.values.types import Json

_PATH_KEYS = {
    "Edit": "file_path",
    "MultiEdit": "file_path",
    "Write": "file_path",
    "NotebookEdit": "notebook_path",
}
# Matching is quadratic, so longer changes are shown as one removal and one addition.
_LINES_MATCHED = 600
_TASK_TOOLS = ("TaskCreate", "TaskUpdate")
_CREATED = re.compile(r"Task #(\S+) created")


def open_call(doc: Doc, call: ToolCall) -> None:
    """Await a call's result. Its effect on a file or a task counts only once it has succeeded."""
    arguments = peek(call, "arguments")
    data = arguments if call.name in _TASK_TOOLS else _edited_path(call.name, arguments)
    chat.open_call(doc, call.id, call.name, data)
    if call.name == "TodoWrite":
        set_if_changed(doc, "todos", lenient(arguments, "todos", list))


def close_call(doc: Doc, result: Message, details: Json) -> None:
    """Append a result, and apply its call's effect. `details` is the line's `toolUseResult`."""
    tool, data = chat.close_call(doc, result.tool_call_id or "")
    transcripts.add_result(doc, evolve(result, name=tool), plain_line)
    if result.is_error or tool is None:
        return
    if tool in _TASK_TOOLS:
        _apply_task_call(doc, tool, data, result, details)
    elif data:
        change = "created" if lenient(details, "type", str) == "create" else "updated"
        transcripts.touch_file(doc, FileEdit(data, change))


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


# Descriptions


def call_summary(call: ToolCall, description: Description) -> str:
    """One line for a call. Its diff, if it has one, is added to `description`."""
    arguments = peek(call, "arguments")
    if path := _edited_path(call.name, arguments):
        diff = _requested_diff(path, arguments)
        description.details["diff"] = "\n".join(
            filter(None, [description.details.get("diff"), diff])
        )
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


def describe_result(description: Description, message: Message, result: Json) -> None:
    """Improve a result's description with `result`, the line's `toolUseResult`."""
    description.summary = plain_line(message.content) if message.is_error else description.summary
    description.summary = description.summary or "failed"
    file = lenient(result, "file", dict)
    if diff := _applied_diff(result):
        verb = "created" if result.get("type") == "create" else "updated"
        description.summary = one_line(f"{verb} {result['filePath']} ({diff_size(diff)})")
        description.details["diff"] = diff
    elif (count := lenient(file, "numLines", int)) is not None:
        path = lenient(file, "filePath", str) or "the file"
        description.summary = one_line(f"{counted(count, 'line')} of {path}")
    if agent := lenient(result, "agentId", str):
        answer = content_text(result.get("content")) or message.content
        description.summary = f"sub-agent {one_line(agent, 40)}: {one_line(answer)}"
        description.details["sub-agent"] = agent


# Diffs


def _edited_path(tool: str, arguments: Json) -> str | None:
    return lenient(arguments, _PATH_KEYS[tool], str) if tool in _PATH_KEYS else None


def _requested_diff(path: str, arguments: Json) -> str:
    """The diff that a call asks for. It has neither line numbers nor what a `Write` replaces."""
    rows = [f"--- {path}", f"+++ {path}"]
    for edit in lenient(arguments, "edits", list) or [arguments]:
        new = (lenient(edit, key, str) for key in ("new_string", "content", "new_source"))
        old = lenient(edit, "old_string", str) or ""
        rows += ["@@", *_compared(_rows(old), _rows(next(filter(None, new), "")))]
    return "\n".join(rows)


def _applied_diff(result: Json) -> str | None:
    """The diff that a tool's structured result reports, if any."""
    path, hunks = lenient(result, "filePath", str), lenient(result, "structuredPatch", list)
    if path is None:
        return None
    if not hunks:
        if result.get("type") != "create":
            return None
        added = [f"+{row}" for row in _rows(lenient(result, "content", str) or "")]
        return "\n".join(["--- /dev/null", f"+++ {path}", f"@@ -0,0 +1,{len(added)} @@", *added])
    rows = [f"--- {path}", f"+++ {path}"]
    for hunk in hunks:
        keys = ("oldStart", "oldLines", "newStart", "newLines")
        rows.append("@@ -{},{} +{},{} @@".format(*(lenient(hunk, key, int) or 0 for key in keys)))
        rows += [row for row in lenient(hunk, "lines", list) or [] if type(row) is str]
    return "\n".join(rows)


def _rows(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _compared(old: list[str], new: list[str]) -> Iterator[str]:
    from difflib import SequenceMatcher

    blocks = [("replace", 0, len(old), 0, len(new))]
    if len(old) + len(new) <= _LINES_MATCHED:
        blocks = list(SequenceMatcher(None, old, new, autojunk=False).get_opcodes())
    for tag, old_start, old_end, new_start, new_end in blocks:
        yield from (f"{' ' if tag == 'equal' else '-'}{row}" for row in old[old_start:old_end])
        if tag != "equal":
            yield from (f"+{row}" for row in new[new_start:new_end])
