"""Shell commands that only print a file, and whether their output is that file's text."""

import re
from typing import NamedTuple

from unspool.adapter.content import Read

# One word that the shell leaves as it is.
WORD = r"""(?:'[^'\n]+'|"[^"$`\\\n]+"|[\w./@+,:%][\w./@+,:%=-]*)"""
_PLAIN_READ = re.compile(
    r"""\s*(?:cat|sed -n (?P<quote>['"]?)(?P<first>[1-9]\d{0,8})(?:,(?P<last>[1-9]\d{0,8}))?p"""
    rf"(?P=quote)) +(?P<path>{WORD})\s*"
)
# How each version says that it left out a part of an output, and the mark of undecodable bytes.
_LOSSES = re.compile(
    r"\[\.\.\. (?:omitted \d|output truncated)|\d (?:tokens|chars|characters|bytes) "
    r"(?:truncated|omitted)|Total output lines: \d|Warning: truncated output|\ufffd"
)
_LOSS_WORDS = ("omitted", "truncated", "Total output", "\ufffd")
# What a login shell's start-up files complain of is mixed into the output.
_SHELL_COMPLAINT = re.compile(r"^(?:\S+: line \d+|/\S+:\d+|\S*\b(?:ba|z)?sh): ", re.MULTILINE)


def unquoted(word: str) -> str:
    return word[1:-1] if word[0] in "'\"" else word


class PlainRead(NamedTuple):
    """A command that prints one file, or a range of its lines, and does nothing else."""

    path: str
    first: int
    # None for the end of the file.
    last: int | None


def plain_read(command: str) -> PlainRead | None:
    if not (found := _PLAIN_READ.fullmatch(command)):
        return None
    path, first, last = unquoted(found["path"]), found["first"], found["last"] or found["first"]
    if path.startswith(("-", "/dev/", "/proc/")) or (first and int(last) < int(first)):
        return None
    return PlainRead(path, int(first or 1), int(last) if last else None)


def read_event(read: PlainRead, path: str, text: str) -> Read | None:
    """What a read that succeeded showed, if `text` is all that it printed and nothing else."""
    count = text.count("\n") + (text[-1:] not in ("", "\n"))
    asked = None if read.last is None else read.last - read.first + 1
    if (asked and count > asked) or tells_of_loss(text) or _SHELL_COMPLAINT.search(text):
        return None
    is_whole = read.first == 1 and (asked is None or count < asked)
    return Read(path, text, read.first if text else 1, is_whole)


def tells_of_loss(text: str) -> bool:
    return any(word in text for word in _LOSS_WORDS) and bool(_LOSSES.search(text))
