"""The patches that Codex's model writes, as the files that they touch and as unified diffs."""

import posixpath
import re

from unspool.adapter import ToolCall
from unspool.formats.transcripts import FileEdit
from unspool.model.detached import peek
from unspool.values.fields import lenient
from unspool.values.types import Json

_BEGIN, _END = "*** Begin Patch", "*** End Patch"
_FILE_HEADING = re.compile(
    r"^\*\*\* (Add|Update|Delete) File: (.+?)\r?$(?:\n\*\*\* Move to: (.+?)\r?$)?", re.MULTILINE
)
_ESCAPE = re.compile(r"\\(.)")
_CHANGES = {"Add": "created", "Update": "updated", "Delete": "deleted"}


def command_of(arguments: Json) -> str | None:
    """The command of a shell call, without the `bash -lc` that early versions put around it."""
    words = lenient(arguments, "command", list)
    if words and all(type(word) is str for word in words):
        return str(words[2]) if len(words) == 3 and words[1] in ("-c", "-lc") else " ".join(words)
    return lenient(arguments, "command", str) or lenient(arguments, "cmd", str)


def patch_in(call: ToolCall) -> str | None:
    """The patch that a call applies, whether through its own tool, the shell or a script."""
    arguments = peek(call, "arguments")
    if call.name == "apply_patch":
        text = arguments if type(arguments) is str else lenient(arguments, "input", str) or ""
    elif call.name == "exec":
        return _patch_in_script(lenient(arguments, "input", str) or "")
    else:
        text = command_of(arguments) or ""
    before, begin, body = text.partition(_BEGIN)
    is_applied = call.name == "apply_patch" or "apply_patch" in before or "applypatch" in before
    return body.partition(f"\n{_END}")[0] if begin and is_applied else None


def _patch_in_script(script: str) -> str | None:
    """The patch in a string of the JavaScript that the model writes in code mode."""
    before, begin, body = script.partition(_BEGIN)
    if not begin or "apply_patch" not in script:
        return None
    body = body.partition(_END)[0]
    if not before.rstrip().endswith("`"):
        body = _ESCAPE.sub(lambda found: {"n": "\n", "t": "\t"}.get(found[1], found[1]), body)
    return body.removesuffix("\n")


def applied_changes(ending: Json) -> dict[str, Json]:
    """The changes that a patch made, by path, as the event at its end reports them."""
    return lenient(ending, "changes", dict) or {}


def files_changed(ending: Json) -> list[FileEdit]:
    edits = []
    for path, change in applied_changes(ending).items():
        moved_to = lenient(change, "move_path", str)
        action = (lenient(change, "type", str) or "").capitalize()
        edits.append(FileEdit(path, "deleted" if moved_to else _CHANGES.get(action, "updated")))
        edits += [FileEdit(moved_to, "created")] if moved_to else []
    return edits


def applied_diff(ending: Json) -> str:
    rows = []
    for path, change in applied_changes(ending).items():
        kind, content = lenient(change, "type", str), lenient(change, "content", str) or ""
        new = "/dev/null" if kind == "delete" else lenient(change, "move_path", str) or path
        rows += [f"--- {'/dev/null' if kind == 'add' else path}", f"+++ {new}"]
        whole = [f"{'+' if kind == 'add' else '-'}{row}" for row in content.splitlines()]
        rows += (lenient(change, "unified_diff", str) or "").splitlines() or ["@@", *whole]
    return "\n".join(rows)


def files_in_patch(patch: str, folder: str | None = None) -> list[FileEdit]:
    edits = []
    for action, path, moved_to in _FILE_HEADING.findall(patch):
        edits.append(FileEdit(path, "deleted" if moved_to else _CHANGES[action]))
        if moved_to:
            edits.append(FileEdit(moved_to, "created"))
    if folder is None or not folder.startswith("/"):
        return edits
    # One file must not have two entries, by a relative and by an absolute path.
    return [
        FileEdit(posixpath.normpath(posixpath.join(folder, path)), change) for path, change in edits
    ]


def as_diff(patch: str) -> str:
    def heading(found: re.Match[str]) -> str:
        action, path, moved_to = found.groups()
        old = "/dev/null" if action == "Add" else path
        new = "/dev/null" if action == "Delete" else moved_to or path
        return f"--- {old}\n+++ {new}" + ("\n@@" if action == "Add" else "")

    return _FILE_HEADING.sub(heading, patch).replace("\n*** End of File", "").strip("\n")
