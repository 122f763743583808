"""Where a walk starts: a value that the user names."""

from dataclasses import replace

from unspool.analysis.why.appearances import (
    in_conversation,
    parts_of,
    parts_of_step,
    state_place,
    step_of,
    values_in,
)
from unspool.analysis.why.hops import Path, Place
from unspool.analysis.why.values import Rarity, Wanted, as_number
from unspool.errors import MissingValue, UnspoolError
from unspool.model.message import Message
from unspool.replay.effects import effects_at
from unspool.replay.index import up_to
from unspool.replay.timeline import Frame
from unspool.slices import Sliced
from unspool.values.pointer import format_pointer, parse_pointer
from unspool.values.preview import clip
from unspool.values.printed import value_at
from unspool.values.types import MISSING


def find_start(
    frame: Frame,
    pointer: str | None,
    argument: str | None = None,
    result: str | None = None,
    text: str | None = None,
    call: str | None = None,
) -> Sliced[Place]:
    """Exactly one of the four names the value. `call` picks one of several calls in a step."""
    if sum(each is not None for each in (pointer, argument, result, text)) != 1:
        raise UnspoolError(
            "name one value: by a pointer into the state, an argument, a result or text"
        )
    if pointer is not None:
        return (yield from in_the_state(frame, parse_pointer(pointer)))
    if text is not None:
        return (yield from in_the_text(frame, text))
    kind = "argument" if result is None else "result"
    return in_the_exchange(frame, kind, parse_pointer(argument or result or ""), call)


def in_the_state(frame: Frame, path: Path) -> Sliced[Place]:
    place = yield from state_place(frame.timeline, path, frame.step)
    if place.value is MISSING:
        raise MissingValue(
            f"there is no value at {clip(format_pointer(path))} at step {frame.step}"
        )
    return place


def spoken_parts(frame: Frame) -> list[Place]:
    """The texts, arguments and results that the frame's step added to the conversation."""
    before = frame.timeline.at(frame.step - 1).messages if frame.step else []
    numbered = enumerate(frame.messages)
    new = (each for at, each in numbered if at >= len(before) or before[at] != each)
    return [part for each in new for part in parts_of(frame.timeline, frame.step, each)]


def in_the_exchange(frame: Frame, kind: str, path: Path, call: str | None = None) -> Place:
    """In the latest call's arguments, or the latest result, at or before the frame's step."""
    index = frame.timeline.history.index
    steps = [each.step for each in (index.calls if kind == "argument" else index.answers)]
    count, what = up_to([(it,) for it in steps], frame.step), "call" if kind == "argument" else kind
    if not count:
        raise MissingValue(f"there is no tool {what} at or before step {frame.step}")
    parts = [it for it in spoken_parts(frame.timeline.at(steps[count - 1])) if it.kind == kind]
    for part in (each for each in parts if call in (None, each.call_id, each.name)):
        if (value := value_at(part.value, path)) is not MISSING:
            return replace(part, path=path, value=value)
    pointer = clip(format_pointer(path))
    raise MissingValue(f"the {what} at step {steps[count - 1]} has no value at {pointer}")


def in_the_text(frame: Frame, text: str) -> Sliced[Place]:
    """In the latest message, call or result at or before the frame's step that holds the text."""
    number = as_number(text)
    wanted = Wanted(text if number is None else number)
    # The user has pointed at it, so even a common word is to be found.
    wanted.rarity = max(wanted.rarity, Rarity.MODEST)
    if places := (yield from in_conversation(frame.timeline, wanted, frame.step)):
        return places[-1]
    raise MissingValue(f"no message up to step {frame.step} holds '{clip(text, 60)}'")


def values_on_offer(frame: Frame, message: Message | None) -> list[Place]:
    """The values of one of the frame's messages, or else of its step, to choose from."""
    timeline = frame.timeline
    if message is not None:
        parts = list(parts_of(timeline, step_of(timeline, message, None, frame.step), message))
    elif not (parts := spoken_parts(frame)) and frame.step:
        parts = parts_of_step(timeline, next(effects_at(timeline.history, [frame.step])))
    whole_texts = [each for each in parts if each.kind == "message"]
    return [*(place for part in parts for place in values_in(part)), *whole_texts[:1]]
