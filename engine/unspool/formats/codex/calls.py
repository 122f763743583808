"""Tool calls and their results: how each reads, and what it did to files."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from unspool.adapter import ToolCall
from unspool.adapter.content import (
    Block,
    Checklist,
    Code,
    Command,
    FileEvent,
    Output,
    Prose,
    Ran,
    Read,
    Task,
)
from unspool.formats.codex import files, lines, patches, reads
from unspool.model.detached import peek
from unspool.values.fields import lenient
from unspool.values.types import Json, JsonObject

SHELL_TOOLS = ("shell", "shell_command", "exec_command", "local_shell", "container.exec")
_STATUSES: dict[str | None, Literal["pending", "active", "done"]] = {
    "in_progress": "active",
    "completed": "done",
}
# What stands before and after the patch in a command that does nothing but apply it.
_BEFORE_PATCH = re.compile(
    rf"""\s*(?:cd +({reads.WORD}) *&&\s*)?apply_?patch\s*(?:<<-? *['"]?\w+['"]?\s*|['"])?"""
)
_AFTER_PATCH = re.compile(r"""\s*(?:\w+|['"])?\s*""")
_CHANGES_FOLDER = re.compile(r"\b(?:cd|pushd)\b")
_RUNS_COMMANDS = re.compile(r"\b(?:exec_command|shell_command|shell|write_stdin)\s*\(")
_PATCH_APPLIED = "Success. Updated the following files:"
# Versions that wrap an output in JSON may cut it at these sizes without saying so.
_EARLY_LINE_LIMIT, _EARLY_BYTE_LIMIT = 256, 10_000


class ReadCall(NamedTuple):
    """The call of a plain read, for the result that has its output."""

    command: str
    workdir: str | None


def shell_command(call: ToolCall) -> str | None:
    return patches.command_of(peek(call, "arguments")) if call.name in SHELL_TOOLS else None


def workdir_of(arguments: Json) -> str | None:
    return lenient(arguments, "workdir", str) or lenient(arguments, "working_directory", str)


def read_call(arguments: Json) -> ReadCall | None:
    command = patches.command_of(arguments)
    # A terminal changes the line endings of what is printed to it.
    if command is None or reads.plain_read(command) is None or lenient(arguments, "tty", bool):
        return None
    return ReadCall(command, workdir_of(arguments))


def _folder_of_lone_patch(command: str) -> str | None:
    """For a command that only applies a patch, the folder that it changes to first, or `.`."""
    before, after = patches.around_patch(command)
    found = _BEFORE_PATCH.fullmatch(before) if len(before) + len(after) < 1000 else None
    return reads.unquoted(found[1] or ".") if found and _AFTER_PATCH.fullmatch(after) else None


# File events


def effect_of(call: ToolCall, patch: str | None, cwd: str | None) -> JsonObject:
    """What `events_of` will need of a call: its `patch`, that patch's `folder`, its `command`."""
    arguments, command = peek(call, "arguments"), shell_command(call)
    if call.name == "write_stdin":
        command = lenient(arguments, "chars", str)
    effect: JsonObject = {}
    if call.name == "exec":
        script = lenient(arguments, "input", str) or ""
        command = "".join(patches.around_patch(script)) if _RUNS_COMMANDS.search(script) else None
        if patch:
            exact = patches.exact_patch_in_script(script)
            effect = {"patch": exact or patch, "folder": cwd, "is_exact": exact is not None}
    elif patch:
        folder = files.resolved(cwd, workdir_of(arguments) or ".")
        inner = _folder_of_lone_patch(command) if command else "."
        if inner is not None:
            effect, command = {"patch": patch, "folder": files.resolved(folder, inner)}, None
        elif command and not _CHANGES_FOLDER.search("".join(patches.around_patch(command))):
            effect = {"patch": patch, "folder": folder, "needs_report": True}
    return {**effect, "command": command} if command else effect


def events_of(
    effect: JsonObject, result: str, changes: JsonObject | None, *, failed: bool
) -> Iterator[FileEvent]:
    """What a call did. `changes` is Codex's own report of its patch, which is more exact."""
    # Among other commands a patch has no exit code of its own.
    is_applied = _PATCH_APPLIED in result if effect.get("needs_report") else not failed
    if changes:
        yield from files.applied_events(changes)
    elif is_applied and "patch" in effect and not lines.is_running(result):
        is_exact = effect.get("is_exact", True)
        yield from files.patch_events(effect["patch"], effect["folder"], is_exact=is_exact)
    if "command" in effect:
        yield Ran(effect["command"])


def read_outcome(call: ReadCall, cwd: str | None, result: str) -> FileEvent:
    read, (code, text) = reads.plain_read(call.command), lines.exit_code_and_output(result)
    if read is None or code != 0 or _may_be_cut(result, text):
        return Ran(call.command)
    folder = files.resolved(cwd, call.workdir) if call.workdir else cwd
    return reads.read_event(read, files.resolved(folder, read.path), text) or Ran(call.command)


def _may_be_cut(result: str, text: str) -> bool:
    if not result.startswith("{"):
        return reads.tells_of_loss(result[: len(result) - len(text)])
    size = len(text.encode(errors="replace"))
    return size >= _EARLY_BYTE_LIMIT or text.count("\n") >= _EARLY_LINE_LIMIT


# Blocks


def call_blocks(call: ToolCall, patch: str | None) -> list[Block]:
    arguments, command = peek(call, "arguments"), shell_command(call)
    blocks: list[Block] = [*patches.diffs_in_patch(patch)] if patch else []
    if call.name == "update_plan" and (plan := lenient(arguments, "plan", list)):
        blocks.append(checklist(plan))
    elif call.name == "exec" and (script := lenient(arguments, "input", str)):
        blocks.append(Code(script, "javascript"))
    elif command and not (blocks and _folder_of_lone_patch(command)):
        blocks.append(Command(command))
    reason = lenient(arguments, "explanation", str) or lenient(arguments, "justification", str)
    if blocks and reason:
        blocks.insert(len(blocks) if patch else 0, Prose(reason))
    return blocks


def checklist(plan: list[Json]) -> Checklist:
    return Checklist(
        [
            Task(
                lenient(each, "step", str) or "",
                _STATUSES.get(lenient(each, "status", str), "pending"),
            )
            for each in plan
        ]
    )


def result_blocks(result: str, read: ReadCall | None, changes: JsonObject | None) -> list[Block]:
    shown = read_outcome(read, None, result) if read else None
    if isinstance(shown, Read) and shown.text:
        return [Code(shown.text, path=shown.path, first_line=shown.first_line)]
    code, output = lines.exit_code_and_output(result)
    if changes:
        return [*patches.applied_diffs(changes), Output(output, code)]
    return [] if output == result else [Output(output, code)]
