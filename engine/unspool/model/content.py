"""Kinds of content that a format can give a step, so that it reads as it did in the agent."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias


class Prose(NamedTuple):
    """Markdown."""

    text: str
    is_thinking: bool = False


class Code(NamedTuple):
    """It is coloured by `language`, or else by the ending of `path`."""

    text: str
    language: str | None = None
    path: str | None = None
    # Given, its lines are numbered from here.
    first_line: int | None = None


class Command(NamedTuple):
    """A shell command, without the shell that wraps it."""

    text: str


class Output(NamedTuple):
    """What a command or a tool printed."""

    text: str
    exit_status: int | None = None


class Diff(NamedTuple):
    """The lines of a unified diff of one file, without its `---` and `+++` lines."""

    path: str
    text: str


class Task(NamedTuple):
    text: str
    status: Literal["pending", "active", "done"] = "pending"


class Checklist(NamedTuple):
    tasks: Sequence[Task]


Block: TypeAlias = Prose | Code | Command | Output | Diff | Checklist
