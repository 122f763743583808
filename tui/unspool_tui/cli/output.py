"""Printing for people and for scripts."""

import io
import os
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TextIO

import click

from unspool.errors import Refusal, UnspoolError, describe_os_error
from unspool.replay.step import Step
from unspool.values.types import Json
from unspool_tui.sanitise import safe_json, visible, visible_lines
from unspool_tui.wording import GLYPHS

NOTHING_MATCHED = 1
BAD_USAGE = 2


# The streams whose reader has gone, as with `| head`.
_closed: list[TextIO] = []


def _write(stream: TextIO, text: str, *, flush: bool = False) -> None:
    """Write, and ignore a closed pipe, so that a command's exit status is still its verdict."""
    try:
        stream.write(text)
        if flush:
            stream.flush()
    except OSError as error:
        # Python flushes again at exit, which must not fail a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        _closed.append(stream)
        if stream is sys.stdout and not isinstance(error, BrokenPipeError):
            raise UnspoolError(f"standard output: {describe_os_error(error)}") from None


def flush() -> None:
    _write(sys.stdout, "", flush=True)


def has_reader() -> bool:
    return sys.stdout not in _closed


def print_text(text: str = "", indent: str = "") -> None:
    for line in visible_lines(text):
        _write(sys.stdout, f"{indent}{line}".rstrip() + "\n")


def print_line(text: str) -> None:
    """Exactly one line, whatever the text holds."""
    _write(sys.stdout, visible(text).rstrip() + "\n")


def print_verbatim(text: str) -> None:
    """A file's text: byte for byte into a pipe or a file, and made safe for a terminal."""
    if sys.stdout.isatty():
        print_text(text.removesuffix("\n"))
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    _write(sys.stdout, text)


def print_piece(text: str) -> None:
    """A part of a text that is still arriving."""
    _write(sys.stdout, "\n".join(map(visible, text.split("\n"))), flush=True)


def print_json(value: Json, indent: int | None = None) -> None:
    _write(sys.stdout, safe_json(value, indent) + "\n")


def print_error(text: str) -> None:
    _write(sys.stderr, f"unspool: {visible(text)}\n")


def warn(text: str) -> None:
    print_error(f"warning: {text}")


def print_remarks(lines: Iterable[str]) -> None:
    """Remarks for a person, kept out of the output that a script reads."""
    for text in lines:
        for line in visible_lines(text):
            _write(sys.stderr, line + "\n")


def has_keyboard() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())


def confirm(question: str, *, yes: bool, refusal: str = "nothing was changed") -> None:
    if yes:
        return
    if not has_keyboard():
        raise Refusal(f"{refusal}: there is no terminal to confirm on, so pass --yes")
    if not click.confirm(visible(question), err=True):
        raise Refusal(refusal)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    cells = [[visible(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (
            cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)
        )
        print_line("  ".join(padded))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    others = [each for each in text if each > "\x7f"]
    wide = sum(unicodedata.east_asian_width(character) in "WF" for character in others)
    return len(text) + wide - sum(map(bool, map(unicodedata.combining, others)))


def step_line(step: Step) -> str:
    glyph = GLYPHS["error" if step.error else step.kind]
    clock = step.time[11:19] if step.time else ""
    text = step.summary
    if step.error and step.error[:60] not in text:
        text = f"{text} — {step.error}"
    guess = " (inferred)" if step.inferred else ""
    return (
        f"{step.number:>5} {clock:8} {glyph} {step.kind:<10} {step.actor or '':<14} {text}{guess}"
    )
