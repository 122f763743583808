"""The tools that edit files, and their edits as unified diffs."""

from collections.abc import Iterator

from unspool.values.fields import lenient
from unspool.values.types import Json

_PATH_KEYS = {
    "Edit": "file_path",
    "MultiEdit": "file_path",
    "Write": "file_path",
    "NotebookEdit": "notebook_path",
}
# Matching is quadratic, so longer changes are shown as one removal and one addition.
_LINES_MATCHED = 600


def edited_path(tool: str, arguments: Json) -> str | None:
    return lenient(arguments, _PATH_KEYS[tool], str) if tool in _PATH_KEYS else None


def requested_diff(path: str, arguments: Json) -> str:
    """What a call asks for. It knows neither line numbers nor what a `Write` replaces."""
    rows = [f"--- {path}", f"+++ {path}"]
    for edit in lenient(arguments, "edits", list) or [arguments]:
        new = (lenient(edit, key, str) for key in ("new_string", "content", "new_source"))
        old = lenient(edit, "old_string", str) or ""
        rows += ["@@", *_compared(_rows(old), _rows(next(filter(None, new), "")))]
    return "\n".join(rows)


def applied_diff(result: Json) -> str | None:
    """What a tool's structured result says that it did."""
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
