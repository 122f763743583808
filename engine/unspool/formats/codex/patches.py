"""The patches that Codex's model writes, as the files that they touch and as unified diffs."""

import posixpath
import re
from collections.abc import Iterator

from unspool.adapter import ToolCall
from unspool.adapter.content import Diff
from unspool.formats.transcripts import FileEdit
from unspool.model.detached import peek
from unspool.values.codec import parse_embedded
from unspool.values.fields import lenient
from unspool.values.types import Json, JsonObject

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


def exact_patch_in_script(script: str) -> str | None:
    """The same, but only if it is the script's one patch and is written out as it will apply."""
    before, _, rest = script.partition(_BEGIN)
    body, end, rest = rest.partition(_END)
    if not end or _BEGIN in rest:
        return None
    if before.rstrip().endswith("`"):
        return None if any(sign in body for sign in ("\\", "${", "`")) else body
    text = parse_embedded(f'["{body}"]') if before.endswith('"') else None
    return text[0] if type(text) is list and len(text) == 1 else None


def around_patch(text: str) -> tuple[str, str]:
    """What a command or a script has before its first patch, and after it."""
    before, _, rest = text.partition(_BEGIN)
    return before, rest.partition(_END)[2]


def sections_of(patch: str) -> Iterator[tuple[str, str, str | None, list[str]]]:
    """For each file of a patch: the action, its path, where it moves to, and its lines."""
    parts = _FILE_HEADING.split(patch)
    for at in range(1, len(parts), 4):
        action, path, moved_to, body = parts[at : at + 4]
        rows = [row.removesuffix("\r") for row in body.rstrip("\n").split("\n")[1:]]
        yield action, path, moved_to, [row for row in rows if row != "*** End of File"]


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


def applied_diffs(changes: JsonObject) -> list[Diff]:
    diffs = []
    for path, change in changes.items():
        text = lenient(change, "unified_diff", str)
        if not text:
            content = lenient(change, "content", str)
            rows = content.removesuffix("\n").split("\n") if content else []
            sign = "+" if lenient(change, "type", str) == "add" else "-"
            text = _whole_file([sign + row for row in rows], sign)
        diffs.append(Diff(lenient(change, "move_path", str) or path, text.removesuffix("\n")))
    return diffs


def _whole_file(rows: list[str], sign: str) -> str:
    ranges = f"-0,0 +1,{len(rows)}" if sign == "+" else f"-1,{len(rows)} +0,0"
    return "\n".join([f"@@ {ranges} @@", *rows]) if rows else ""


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


def diffs_in_patch(patch: str) -> list[Diff]:
    """A patch has no line numbers, nor the text of a file that it deletes."""
    diffs = []
    for action, path, moved_to, rows in sections_of(patch):
        if action == "Delete" or moved_to:
            rows.insert(0, f"@@ moved from {path}" if moved_to else "@@ deleted")
        text = _whole_file(rows, "+") if action == "Add" else "\n".join(rows)
        diffs.append(Diff(moved_to or path, text))
    return diffs


def size_of(diffs: list[Diff]) -> str:
    added, removed = (sum(f"\n{each.text}".count(f"\n{sign}") for each in diffs) for sign in "+-")
    return f"+{added} −{removed}"
