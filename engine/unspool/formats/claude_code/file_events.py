"""What a tool's call and its result say about a file. `details` is the line's `toolUseResult`."""

import re
from typing import NamedTuple

from unspool.adapter.content import Edited, FileEvent, Read, Replacement, Wrote
from unspool.values.fields import lenient
from unspool.values.types import Json

_NUMBERED = re.compile(r" *(\d{1,9})[→\t]")
# `Read` cuts a line at this many UTF-16 units, and some versions leave no mark.
_LONGEST_LINE = 2000


class NumberedLines(NamedTuple):
    first: int
    text: str


def without_numbers(text: str) -> NumberedLines | None:
    """The lines that `Read` showed the model; None unless they are all numbered, in order."""
    if not (start := _NUMBERED.match(text)):
        return None
    first, separator = int(start[1]), start[0][-1]
    rows = []
    for expected, row in enumerate(text.split("\n"), first):
        number, found, rest = row.partition(separator)
        if not found or number.lstrip(" ") != str(expected):
            return None
        rows.append(rest)
    return NumberedLines(max(first, 1), "\n".join(rows))


def read_event(path: str, shown: str, details: Json) -> Read:
    """Its text is empty if the log has no line that can be relied on, as for an image."""
    file = lenient(details, "file", dict) or {}
    text, first = lenient(file, "content", str), lenient(file, "startLine", int)
    if text is None or first is None or first < 0:
        numbered = without_numbers(shown.partition("\n\n")[0])
        return _whole_lines(path, *numbered) if numbered else Read(path, "")
    first, count = max(first, 1), text.count("\n") + 1
    said, total = lenient(file, "numLines", int), lenient(file, "totalLines", int)
    if not text and first == 1 and total in (0, 1):
        return Read(path, "", is_whole=True)
    if said != count:
        return Read(path, "")
    if any(key.startswith("truncated") and value for key, value in file.items()):
        return _whole_lines(path, first, text[: text.rfind("\n") + 1])
    if total is not None and first + count - 1 < total:
        return _whole_lines(path, first, text + "\n")
    read = _whole_lines(path, first, text)
    return read._replace(is_whole=first == 1 and count == total and read.text == text)


def _whole_lines(path: str, first: int, text: str) -> Read:
    """The lines before the first one that may have been cut short."""
    end = 0
    for row in text.split("\n"):
        if len(row.encode("utf-16-le", "surrogatepass")) >= 2 * _LONGEST_LINE:
            return Read(path, text[:end], first)
        end += len(row) + 1
    return Read(path, text, first)


def change_event(tool: str, path: str, arguments: Json, shown: str, details: Json) -> FileEvent:
    """The result's account comes first, since the user may have changed what was asked for."""
    before = _first_text(details, "originalFile", "originalFileContents")
    if tool == "Write":
        return _write_event(path, arguments, shown, details, before)
    edits = [] if tool == "NotebookEdit" else _edits(arguments, details)
    if len(edits) == 1 and not edits[0].old:
        return Wrote(path, edits[0].new, False if before else None, before or None)
    text, made = before, []
    for edit in edits:
        if not edit.old or (text is not None and edit.old not in text):
            return Edited(path)
        if not edit.new and not edit.old.endswith("\n"):
            # Deleting the end of a line also deletes its line break.
            if text is None:
                return Edited(path)
            edit = edit._replace(old=edit.old + "\n") if edit.old + "\n" in text else edit
        made.append(edit)
        text = text and text.replace(edit.old, edit.new, -1 if edit.everywhere else 1)
    return Edited(path, made, before)


def _write_event(
    path: str, arguments: Json, shown: str, details: Json, before: str | None
) -> FileEvent:
    text = _first_text(details, "content")
    text = _first_text(arguments, "content") if text is None else text
    if text is None:
        return Edited(path, (), before)
    kind = lenient(details, "type", str)
    if kind == "create" or (kind is None and shown.startswith("File created")):
        return Wrote(path, text, True)
    return Wrote(path, text, False if kind == "update" else None, before)


def _edits(arguments: Json, details: Json) -> list[Replacement]:
    """Empty if the log does not say exactly what was replaced."""
    old, new = _first_text(details, "oldString"), _first_text(details, "newString")
    if old is not None and new is not None:
        # If the file had curly quotes for the call's straight ones, the new text got them too.
        is_as_asked = old == _first_text(arguments, "old_string")
        if not is_as_asked and any(mark in old for mark in "‘’“”") and re.search("['\"]", new):
            return []
        everywhere = lenient(details, "replaceAll", bool) or lenient(arguments, "replace_all", bool)
        return [Replacement(old, new, everywhere=bool(everywhere))]
    listed = lenient(details, "edits", list)
    if listed is None and lenient(details, "userModified", bool):
        return []
    found = []
    for edit in listed or lenient(arguments, "edits", list) or [arguments]:
        old, new = _first_text(edit, "old_string"), _first_text(edit, "new_string")
        if old is None or new is None:
            return []
        found.append(Replacement(old, new, everywhere=edit.get("replace_all") is True))
    return found


def _first_text(holder: Json, *keys: str) -> str | None:
    return next((text for key in keys if (text := lenient(holder, key, str)) is not None), None)
