"""A step as a person should read it: the blocks that its format gives, or plain ones."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from unspool.model.content import Block, Checklist, Code, Command, Diff, Output, Prose
from unspool.replay import kinds
from unspool.replay.history import History
from unspool.replay.index import Call, facts_at, up_to
from unspool.replay.step import Step, describe, description_of
from unspool.values.codec import dumps, parse_embedded
from unspool.values.preview import call_preview, one_line
from unspool.values.times import to_unix
from unspool.values.types import Json

_SPOKEN = (kinds.MESSAGE, kinds.CALL, kinds.RESULT, kinds.DELTA, kinds.NOTE)
_CALLS_SEARCHED = 1000
TASK_MARKS = {"pending": "[ ]", "active": "[>]", "done": "[x]"}


class Data(NamedTuple):
    """A JSON value. With `tool`, the arguments of a call of it."""

    value: Json
    tool: str | None = None


Piece: TypeAlias = Block | Data


def pieces_of(history: History, step: Step, *, with_call: bool = True) -> list[Piece]:
    """What the step says; nothing if its summary is all there is. A result follows its call."""
    own = _own_pieces(history, step)
    call = call_of(history, step) if with_call else None
    if call is None or (own and isinstance(own[0], Diff)):
        return own
    return [*_call_pieces(history, call), *own]


def call_of(history: History, step: Step) -> Call | None:
    """The call that a result answers, if an earlier step made it."""
    call_id = description_of(step).call_id
    if call_id is None or history.kinds[step.number] != kinds.RESULT:
        return None
    call = history.index.calls_by_id.get(call_id)
    if call is not None and call.step > step.number:
        end = up_to(history.index.calls, step.number)
        earlier = reversed(history.index.calls[max(0, end - _CALLS_SEARCHED) : end])
        call = next((each for each in earlier if each.id == call_id), None)
    return call if call is not None and call.step < step.number else None


def call_line(history: History, call: Call) -> str:
    """A call in one line: its command, its file, or its name and arguments."""
    for piece in _call_pieces(history, call):
        if isinstance(piece, Command):
            return f"$ {one_line(piece.text)}"
        if isinstance(piece, Diff | Code) and piece.path:
            return f"{call.name} {piece.path.rsplit('/', 1)[-1]}"
    return call_preview(call.name, call.arguments)


def seconds_taken(history: History, step: Step) -> float | None:
    """How long the step's work took: as the log says, or for a result, the time since its call."""
    if (stated := description_of(step).seconds) is not None:
        return stated
    call = call_of(history, step) if history.fold.times_tools else None
    start = to_unix(describe(history, call.step)[1].time) if call else None
    end = to_unix(step.time)
    return None if start is None or end is None or end < start else end - start


def as_text(pieces: Iterable[Piece]) -> str:
    """The pieces as plain text, for the clipboard."""
    return "\n".join(_text_of(piece).rstrip("\n") for piece in pieces)


def _text_of(piece: Piece) -> str:
    match piece:
        case Command(text):
            return f"$ {text}"
        case Diff(path, text):
            return f"--- {path}\n+++ {path}\n{text}"
        case Checklist(tasks):
            return "\n".join(f"{TASK_MARKS[task.status]} {task.text}" for task in tasks)
        case Data(value, tool):
            text = value if type(value) is str else dumps(value, 2)
            return text if tool is None else f"{tool} {text}"
    return piece.text


def _own_pieces(history: History, step: Step) -> list[Piece]:
    about, kind = description_of(step), history.kinds[step.number]
    calls = [part for part in about.content if _is_call(part, about.tools)]
    if about.blocks:
        shown = sum(not isinstance(block, Prose) for block in about.blocks)
        # Blocks do not say which calls they stand for, so all are listed unless each has one.
        said = {block.text for block in about.blocks if isinstance(block, Prose)}
        unsaid = [it for it in calls if not any(text in said for text in _texts_in(it[1]))]
        listed = unsaid if shown < len(unsaid) else []
        return [*about.blocks, *(Data(arguments, name) for name, arguments in listed)]
    if kind not in _SPOKEN:
        return []
    pieces: list[Piece] = []
    for part in about.content:
        if _is_call(part, about.tools):
            pieces.append(Data(part[1], part[0]))
        elif type(part) is not str:
            pieces += [] if part is None else [Data(part)]
        elif type(spelled := parse_embedded(part)) in (dict, list):
            pieces.append(Data(spelled))
        elif part:
            pieces.append(Output(part) if kind == kinds.RESULT else Prose(part))
    return pieces


def _texts_in(arguments: Json) -> list[str]:
    members = arguments.values() if type(arguments) is dict else ()
    return [each for each in members if type(each) is str]


def _is_call(part: Json, tools: Iterable[str]) -> bool:
    """A description lists a call as its name and its arguments."""
    return type(part) is list and len(part) == 2 and part[0] in tools


def _call_pieces(history: History, call: Call) -> list[Piece]:
    about = describe(history, call.step)[1]
    blocks: list[Piece] = [block for block in about.blocks if not isinstance(block, Prose)]
    if blocks and len(facts_at(history.index.calls, call.step)) == 1:
        return blocks
    return [Data(history.fold.redact(call.arguments), call.name)]
