"""What a step did to the agent's files, or learned of them. Only what succeeded is told."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias


class Wrote(NamedTuple):
    path: str
    text: str
    # Whether there was no such file before; None if the log does not say.
    is_new: bool | None = None
    # All of the file as it was, if the log has that.
    before: str | None = None


class Replacement(NamedTuple):
    """`old` became `new`. In a patch's hunk, both have its context lines."""

    old: str
    new: str
    # The line, from 1, at which `old` started before any replacement of this edit, if known.
    # Give it only where `old` and `new` are whole lines.
    line: int | None = None
    everywhere: bool = False


class Edited(NamedTuple):
    path: str
    # Empty where the log says only that the file changed.
    replacements: Sequence[Replacement] = ()
    before: str | None = None
    moved_to: str | None = None


class Read(NamedTuple):
    """`text` is exactly what the file had there: no line numbers, and no line cut short."""

    path: str
    text: str
    first_line: int = 1
    is_whole: bool = False


class Deleted(NamedTuple):
    path: str
    before: str | None = None


class Ran(NamedTuple):
    """A shell command, even one that failed. It may have changed any file that it names."""

    command: str


FileEvent: TypeAlias = Wrote | Edited | Read | Deleted | Ran
