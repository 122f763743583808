"""Kinds of content that a format can give a step, so that it reads as it did in the agent."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from unspool.values.fields import lenient, without_nulls
from unspool.values.types import Json, JsonObject

TaskStatus: TypeAlias = Literal["pending", "active", "done"]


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
    status: TaskStatus = "pending"


class Checklist(NamedTuple):
    tasks: Sequence[Task]


Block: TypeAlias = Prose | Code | Command | Output | Diff | Checklist
_KINDS: dict[str, Any] = {kind.__name__.lower(): kind for kind in get_args(Block)}


def block_to_json(block: Block) -> JsonObject:
    members = without_nulls(block._asdict())
    if isinstance(block, Checklist):
        members["tasks"] = [task._asdict() for task in block.tasks]
    return {"kind": type(block).__name__.lower(), **members}


def block_from_json(stored: Json) -> Block | None:
    """None for one of an unknown kind, or with a member missing or of another type."""
    kind = _KINDS.get(lenient(stored, "kind", str) or "")
    if kind is Checklist:
        listed = lenient(stored, "tasks", list) or []
        pairs: list[Any] = [[lenient(it, key, str) for key in Task._fields] for it in listed]
        tasks = [Task(*pair) for pair in pairs if pair[0] and pair[1] in get_args(TaskStatus)]
        return Checklist(tasks) if tasks else None
    if kind is None:
        return None
    members = {name: stored.get(name, kind._field_defaults.get(name)) for name in kind._fields}
    fits = all(isinstance(members[name], allowed) for name, allowed in kind.__annotations__.items())
    return kind(**members) if fits else None
