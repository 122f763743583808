"""Calls of Claude Code's own tools and their results, as summaries and as readable content."""

import re
from collections.abc import Iterator
from typing import Literal

from unspool.adapter import Description, Message, ToolCall
from unspool.adapter.content import Block, Checklist, Code, Command, Diff, Output, Prose, Task
from unspool.formats.claude_code.file_events import without_numbers
from unspool.formats.claude_code.tools import AGENT_TOOLS, SHELLS, edited_path
from unspool.formats.transcripts import plain_line, plan_summary
from unspool.model.detached import peek
from unspool.model.message import content_text
from unspool.values.fields import lenient
from unspool.values.preview import call_preview, counted, one_line
from unspool.values.types import Json

# Matching is quadratic, so longer changes are shown as one removal and one addition.
_LINES_MATCHED = 600
_EXIT_CODE = re.compile(r"Exit code (-?\d{1,10})(?:\n|\Z)")
_STATUSES: dict[str | None, Literal["pending", "active", "done"]] = {
    "in_progress": "active",
    "completed": "done",
}


def describe_calls(description: Description, message: Message) -> None:
    summaries, blocks = zip(*map(_call, message.tool_calls), strict=True)
    description.summary = ", ".join(summaries)
    if any(blocks):
        said = [Prose(message.thinking or "", is_thinking=True), Prose(message.content)]
        description.blocks = [each for each in said if each.text]
        description.blocks += [block for own in blocks for block in own]


def _call(call: ToolCall) -> tuple[str, list[Block]]:
    name, arguments = call.name, peek(call, "arguments")
    if path := edited_path(name, arguments):
        diff = _requested_diff(arguments)
        written = lenient(arguments, "content", str) if name == "Write" else None
        block = Diff(path, diff) if written is None else Code(written, path=path)
        return one_line(f"{name} {path} ({_size(diff)})"), [block]
    if name == "TodoWrite":
        todos = lenient(arguments, "todos", list)
        return f"TodoWrite: {plan_summary(todos, 'content')}", _checklist(todos, "content")
    purpose = lenient(arguments, "description", str)
    if name in SHELLS and (command := lenient(arguments, "command", str)):
        summary = f"Bash: {one_line(command)}" if name == "Bash" else _preview(call)
        return summary, [*_prose(purpose), Command(command)]
    if name in AGENT_TOOLS and purpose:
        kind = lenient(arguments, "subagent_type", str) or "any"
        blocks = _prose(purpose, lenient(arguments, "prompt", str))
        return one_line(f"{name} ({kind}): {purpose}"), blocks
    if name == "TaskCreate" and (task := _checklist([arguments], "subject")):
        return _preview(call), [*task, *_prose(purpose)]
    return _preview(call), _prose(lenient(arguments, "plan", str)) if name == "ExitPlanMode" else []


def describe_result(description: Description, message: Message, result: Json) -> None:
    """Improve a result's description with `result`, the line's `toolUseResult`."""
    description.summary = plain_line(message.content) if message.is_error else description.summary
    description.summary = description.summary or "failed"
    description.blocks = result_blocks(message, result)
    path, file = lenient(result, "filePath", str), lenient(result, "file", dict)
    is_new = lenient(result, "type", str) == "create"
    if path is not None and (diff := _applied_diff(result)):
        description.summary = one_line(
            f"{'created' if is_new else 'updated'} {path} ({_size(diff)})"
        )
        description.blocks = [Diff(path, diff), Output(message.content)]
    elif path is not None and is_new:
        count = len(_rows(lenient(result, "content", str) or ""))
        description.summary = one_line(f"created {path} (+{count} −0)")
    elif (lines := lenient(file, "numLines", int)) is not None:
        path = lenient(file, "filePath", str) or "the file"
        description.summary = one_line(f"{counted(lines, 'line')} of {path}")
    if agent := lenient(result, "agentId", str):
        answer = content_text(result.get("content")) or message.content
        description.summary = f"sub-agent {one_line(agent, 40)}: {one_line(answer)}"
        description.details["sub-agent"] = agent
        description.blocks = _prose(message.content)


def result_blocks(message: Message, result: Json) -> list[Block]:
    """A result does not name its tool, so this goes by its shape. Empty for the default."""
    text = message.content
    if message.is_error:
        if status := _EXIT_CODE.match(text):
            return [Output(text[status.end() :], int(status[1]))]
        return [Output(text.removeprefix("<tool_use_error>").removesuffix("</tool_use_error>"))]
    if lenient(result, "stdout", str) is not None:
        return [Output(text)]
    # Numbered lines are never blank, so a blank one ends them. A reminder may follow.
    shown, _, rest = text.partition("\n\n")
    if numbered := without_numbers(shown):
        path = lenient(lenient(result, "file", dict), "filePath", str)
        code = Code(numbered.text, path=path, first_line=numbered.first)
        return [code, Output(rest.strip("\n"))] if rest.strip() else [code]
    return []


def _preview(call: ToolCall) -> str:
    return one_line(call_preview(call.name, peek(call, "arguments")))


def _prose(*texts: str | None) -> list[Block]:
    return [Prose(text) for text in texts if text]


def _checklist(items: list[Json] | None, text_key: str) -> list[Block]:
    """Empty unless every item has its text."""
    tasks = [
        Task(text, _STATUSES.get(lenient(item, "status", str)) or "pending")
        for item in items or []
        if (text := lenient(item, text_key, str))
    ]
    return [Checklist(tasks)] if items and len(tasks) == len(items) else []


# Diffs


def _requested_diff(arguments: Json) -> str:
    """The diff that a call asks for. It has neither line numbers nor what a `Write` replaces."""
    rows = []
    for edit in lenient(arguments, "edits", list) or [arguments]:
        new = (lenient(edit, key, str) for key in ("new_string", "content", "new_source"))
        old = lenient(edit, "old_string", str) or ""
        rows += ["@@", *_compared(_rows(old), _rows(next(filter(None, new), "")))]
    return "\n".join(rows)


def _applied_diff(result: Json) -> str:
    """The diff that a tool's structured result reports, if any."""
    rows = []
    for hunk in lenient(result, "structuredPatch", list) or []:
        keys = ("oldStart", "oldLines", "newStart", "newLines")
        rows.append("@@ -{},{} +{},{} @@".format(*(lenient(hunk, key, int) or 0 for key in keys)))
        rows += [row for row in lenient(hunk, "lines", list) or [] if type(row) is str]
    return "\n".join(rows)


def _size(diff: str) -> str:
    added, removed = (diff.count(f"\n{sign}") for sign in "+-")
    return f"+{added} −{removed}"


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
