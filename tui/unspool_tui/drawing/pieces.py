"""The readable pieces of a step as lines: prose, code, commands, output, diffs and plans."""

import re
from collections.abc import Iterator

from unspool.analysis.readable import Data, Piece
from unspool.model.content import Checklist, Code, Command, Diff, Output, Prose
from unspool_tui.drawing.code import code_lines, coloured, text_lines
from unspool_tui.drawing.lines import Line, clipped_start, wrap, wrap_line
from unspool_tui.drawing.markdown import markdown_lines
from unspool_tui.drawing.values import content_lines

_HUNK = re.compile(r"@@ -(\d{1,9})\S* \+(\d{1,9})")
# Colours in a program's output. Any other escape is shown as a symbol.
_COLOUR = re.compile(r"\x1b\[[\d;]{0,40}m")
_TASKS = {"pending": ("☐ ", "text"), "active": ("▸ ", "changed"), "done": ("✓ ", "dim")}


def piece_lines(piece: Piece, width: int) -> Iterator[Line]:
    match piece:
        case Prose(text, is_thinking):
            yield from markdown_lines(text, width, "guess" if is_thinking else "text")
        case Code(text, language, path, first_line):
            yield from [[(clipped_start(path, width), "accent")]] if path else ()
            yield from code_lines(coloured(text, language, path), width, first_line)
        case Command(text):
            for number, line in enumerate(coloured(text, "bash")):
                yield from wrap_line([("  " if number else "$ ", "added"), *line], width, 2)
        case Output(text, exit_status):
            yield from [[(f"exit status {exit_status}", "error")]] if exit_status else ()
            yield from [[("(no output)", "dim")]] if not text else ()
            for printed in text_lines(text):
                yield from wrap(_COLOUR.sub("", printed), width)
        case Diff(path, text):
            yield from _diff_lines(path, text, width)
        case Checklist(tasks):
            for task in tasks:
                mark, role = _TASKS[task.status]
                yield from wrap_line([(mark, "good"), (task.text, role)], width, 2)
        case Data(value, tool):
            yield from [[("▸ ", "key"), (tool, "key")]] if tool else ()
            yield from content_lines(value, width, 2 * bool(tool))


def _diff_lines(path: str, text: str, width: int) -> Iterator[Line]:
    added, removed = (f"\n{text}".count(f"\n{sign}") for sign in "+-")
    counts: Line = [(f" +{added}", "good"), (f" -{removed}", "removed")]
    yield [(clipped_start(path, max(8, width - 14)), "accent"), *counts]
    # The numbers of the next old and new lines, once a hunk has given them.
    old = new = None
    for line in text_lines(text):
        sign = line[:1]
        if sign == "@":
            hunk = _HUNK.match(line)
            old, new = (int(hunk[1]), int(hunk[2])) if hunk else (None, None)
            yield [(line, "dim")]
            continue
        number = None if sign == "\\" else old if sign == "-" else new
        if old is not None and new is not None and sign != "\\":
            old, new = old + (sign != "+"), new + (sign != "-")
        gutter = "" if number is None else f"{number:>4} "
        role = {"+": "good", "-": "removed"}.get(sign, "text")
        yield from wrap_line([(gutter, "dim"), (line, role)], width, len(gutter) + 1)
