"""What patches did to files, as events."""

import ntpath
import posixpath
import re
from collections.abc import Iterator

from unspool.adapter.content import Deleted, Edited, FileEvent, Replacement, Wrote
from unspool.formats.codex.patches import sections_of
from unspool.values.fields import lenient
from unspool.values.types import JsonObject

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+\d{1,9}(?:,(\d{1,9}))? @@.*")


def resolved(folder: str | None, path: str) -> str:
    """One name for a file, whether it was given by a relative or by an absolute path."""
    if not folder:
        return path
    rules = ntpath if ntpath.splitdrive(folder)[0] else posixpath
    return str(rules.normpath(rules.join(folder, path)))


def patch_events(patch: str, folder: str | None, *, is_exact: bool = True) -> Iterator[FileEvent]:
    """The events of a patch as the model wrote it, which has no line numbers."""
    for action, name, new_name, rows in sections_of(patch):
        path, moved_to = resolved(folder, name), resolved(folder, new_name) if new_name else None
        if action == "Delete":
            yield Deleted(path)
        elif action == "Add" and is_exact:
            text = "".join(f"{row[1:]}\n" for row in rows if row.startswith("+"))
            yield Wrote(path, text, is_new=True)
        else:
            yield Edited(path, _patch_replacements(rows) if is_exact else (), moved_to=moved_to)


def _patch_replacements(rows: list[str]) -> list[Replacement]:
    hunks: list[list[str]] = [[]]
    for row in rows:
        if row.startswith("@@"):
            hunks.append([])
        elif row[:1] in " +-":
            hunks[-1].append(row)
        else:
            return []
    found = []
    for hunk in hunks:
        while hunk and not hunk[-1]:
            hunk.pop()
        old, new = ("".join(f"{row[1:]}\n" for row in hunk if row[:1] != sign) for sign in "+-")
        if old != new:
            found.append(Replacement(old, new))
    # Lines with no context go to the end of the file, which a replacement cannot say.
    return found if all(each.old for each in found) else []


def applied_events(changes: JsonObject) -> Iterator[FileEvent]:
    """The events of a patch as Codex reports it once applied."""
    for path, change in changes.items():
        kind, content = lenient(change, "type", str), lenient(change, "content", str)
        if kind == "delete":
            yield Deleted(path, content)
        elif kind == "add" and content is not None:
            yield Wrote(path, content, is_new=True)
        else:
            replacements = _diff_replacements(lenient(change, "unified_diff", str) or "")
            yield Edited(path, replacements, moved_to=lenient(change, "move_path", str))


def _diff_replacements(diff: str) -> list[Replacement]:
    """The hunks of a unified diff; none if one of them does not have the lines that it counts."""
    found = []
    for hunk in re.split(r"^(?=@@ )", diff, flags=re.MULTILINE)[1:]:
        heading, *rows = hunk.split("\n")
        if not (numbers := _HUNK.fullmatch(heading)):
            return []
        old: list[str] = []
        new: list[str] = []
        for row, following in zip(rows, [*rows[1:], ""], strict=False):
            text = row[1:] if following.startswith("\\") else f"{row[1:]}\n"
            old += [text] if row.startswith((" ", "-")) else []
            new += [text] if row.startswith((" ", "+")) else []
        if (len(old), len(new)) != (int(numbers[2] or 1), int(numbers[3] or 1)):
            return []
        # A hunk with no old lines is numbered by the line before it.
        found.append(Replacement("".join(old), "".join(new), int(numbers[1]) + (not old)))
    return found
