"""From an AT, such as `42`, `end` or `patch:3`, to a step number."""

import re
from itertools import islice

from unspool.errors import PositionError
from unspool.replay import kinds
from unspool.replay.history import NO_RECORD, History
from unspool.replay.index import Label
from unspool.replay.turns import Turn, turns_of
from unspool.sources.store import PLACE_BITS
from unspool.values.preview import clip

FORMS = "a step number, end, patch:I, line:N, turn:ID or checkpoint:ID"
_NUMBER = re.compile(r"[-+]?[0-9]{1,18}")
_PATCH_KINDS = re.compile(b"[%b]" % re.escape(bytes([kinds.PATCH, kinds.FAILED_PATCH])))
_LISTED_IDS = 6


def resolve(history: History, at: int | str, file: str) -> int:
    """The step that `at` names. Lines are those of `file`."""
    text = str(at).strip()
    form, _, argument = text.partition(":")
    if text == "end":
        return history.last
    if _NUMBER.fullmatch(text):
        if 0 <= int(text) <= history.last:
            return int(text)
        raise PositionError(f"step {text} is out of range: the steps are 0 to {history.last}")
    if form == "patch" and _NUMBER.fullmatch(argument):
        return _patch_step(history, int(argument))
    if form == "line" and _NUMBER.fullmatch(argument):
        return _line_step(history, int(argument), file)
    if form == "turn" and argument:
        return find_turn(history, argument).last
    if form == "checkpoint" and argument:
        return _checkpoint_step(history, argument)
    raise PositionError(f"'{clip(text, 60)}' is not a position: use {FORMS}")


def _patch_step(history: History, index: int) -> int:
    codes = bytes(history.kinds)
    found = next(islice(_PATCH_KINDS.finditer(codes), index, None), None) if index >= 0 else None
    if found:
        return found.start()
    count = codes.count(kinds.PATCH) + codes.count(kinds.FAILED_PATCH)
    have = f"the patches are 0 to {count - 1}" if count else "the thread has no patches"
    raise PositionError(f"patch {index} is out of range: {have}")


def _line_step(history: History, line: int, file: str) -> int:
    store, refs = history.store, history.refs
    total = store.line_count(file)
    if not 1 <= line <= total:
        have = f"the lines are 1 to {total}" if total else "the source has no lines"
        raise PositionError(f"line {line} is out of range: {have}")
    step, own_steps_seen = history.last, False
    while step > 0:
        place, number = store.place(refs[step])
        if place == file and number is not None:
            own_steps_seen = True
            if number <= line:
                return step
            if store.first_line_stored_with(refs[step]) > line:
                block = refs[step] >> PLACE_BITS
                while refs[step - 1] != NO_RECORD and refs[step - 1] >> PLACE_BITS == block:
                    step -= 1
        elif own_steps_seen and place != file:
            return step  # Inherited from an earlier file, so before any line of this one.
        step -= 1
    return 0


def find_turn(history: History, name: str) -> Turn:
    turns = turns_of(history)
    for turn in reversed(turns):
        if turn.id == name:
            return turn
    if name.isdecimal() and _NUMBER.fullmatch(name) and 1 <= int(name) <= len(turns):
        return turns[int(name) - 1]
    raise PositionError(f"there is no turn '{clip(name, 60)}': {_have('turns', turns)}")


def _checkpoint_step(history: History, name: str) -> int:
    labels = history.index.checkpoints
    for label in reversed(labels):
        if label.id == name:
            return label.step
    raise PositionError(
        f"there is no checkpoint '{clip(name, 60)}': {_have('checkpoints', labels)}"
    )


def _have(noun: str, items: list[Turn] | list[Label]) -> str:
    ids = [clip(item.id, 60) for item in items]
    if not ids:
        return f"the thread has no {noun}"
    counted = ids == [str(number + 1) for number in range(len(ids))]
    if counted or len(ids) > _LISTED_IDS:
        return f"the {noun} are {ids[0]} to {ids[-1]}"
    return f"the {noun} are {', '.join(ids)}"
