"""Where in one thread a value appears, and at which step it came there."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import replace

from unspool.analysis.blame import ValueChange, writes_to
from unspool.analysis.requests import read_request, request_step
from unspool.analysis.search import candidate_steps
from unspool.analysis.why.hops import Path, Place
from unspool.analysis.why.values import Wanted, leaves_of, tokens_in
from unspool.errors import SourceError
from unspool.model.detached import peek
from unspool.model.message import Message
from unspool.replay.doc import Splice, TextAppended
from unspool.replay.effects import Effects, effects_at
from unspool.replay.history import History
from unspool.replay.index import facts_at, up_to
from unspool.replay.step import call_name, describe
from unspool.replay.timeline import Timeline
from unspool.slices import Sliced
from unspool.values.equality import equal
from unspool.values.pointer import lookup
from unspool.values.printed import opened, value_at
from unspool.values.types import MISSING

# A value that is in more places than this says nothing about any of them.
MOST_PLACES = 12
_MESSAGES_PER_SLICE = 200
_LEAVES_OF_A_STEP = 60
_LONGEST_PROSE_SPLIT = 2000


def changes_until(history: History, path: Path, step: int) -> Sliced[list[ValueChange]]:
    state, depth = history.snapshot_at(step).state.value, len(path)
    while depth and lookup(state, path[:depth]) is MISSING:
        depth -= 1
    found: list[ValueChange] = []
    for change in writes_to(history, path[:depth]):
        if change.step > step:
            break
        before, after = (value_at(side, path[depth:]) for side in change[1:])
        if not equal(before, after):
            # Every version of a long list would not fit in memory, and only numbers need theirs.
            if type(after) in (dict, list):
                found.clear()
            found.append(ValueChange(change.step, before, after))
        yield change.step / max(step, 1)
    return found


def state_place(timeline: Timeline, path: Path, step: int) -> Sliced[Place]:
    """The value at `path` after `step`, at the step that wrote it."""
    value = value_at(timeline.history.snapshot_at(step).state.value, path)
    changes = yield from changes_until(timeline.history, path, step)
    written = changes[-1].step if changes else 0
    return Place(timeline, written, "state" if written else "start", path, value)


def in_state(timeline: Timeline, wanted: Wanted, step: int) -> Sliced[list[Place]]:
    """The keys that hold the value after `step`, oldest first. Its `messages` do not count."""
    snapshot, paths = timeline.history.snapshot_at(step), list[Path]()
    state = snapshot.state.value
    if snapshot.messages.value and type(lookup(state, ["messages"])) is list:
        state = {key: value for key, value in state.items() if key != "messages"}
    for found in wanted.find(state):
        if found is None:
            yield 0.0
        elif len(paths := [*paths, found[0]]) > MOST_PLACES:
            break
    places = []
    for path in paths:
        place = yield from state_place(timeline, path, step)
        places.append(_holding(place, wanted))
    return sorted(places, key=lambda place: place.step)


def _holding(place: Place, wanted: Wanted) -> Place:
    """In prose, the place is about the wanted value and not about the whole text."""
    if wanted.is_same(place.value):
        return place
    return replace(place, value=wanted.value, within=place.within or place.value)


def parts_of(timeline: Timeline, step: int, message: Message) -> Iterator[Place]:
    """A message's text or result, and the arguments of each of its calls, each as a whole."""
    if message.role == "tool":
        name = message.name or call_name(timeline.history, message.tool_call_id or "", step) or ""
        result = opened(message.content)
        yield Place(timeline, step, "result", (), result, name, message.tool_call_id, result)
    elif text := message.content or message.thinking:
        yield Place(timeline, step, "message", (), text, message.role, within=text)
    for call in message.tool_calls:
        arguments = peek(call, "arguments")
        yield Place(timeline, step, "argument", (), arguments, call.name, call.id, arguments)


def inside(part: Place, wanted: Wanted) -> list[Place]:
    places = (
        replace(part, path=() if part.kind == "message" else (*part.path, *path), value=leaf)
        for path, leaf in wanted.found_in(part.value, keys=part.kind == "result")[:MOST_PLACES]
    )
    return [_holding(place, wanted) for place in places]


def in_conversation(timeline: Timeline, wanted: Wanted, step: int) -> Sliced[list[Place]]:
    """The places in the conversation as it is after `step`, oldest first."""
    snapshot, places = timeline.history.snapshot_at(step), []
    for message in timeline.context:
        for part in parts_of(timeline, 0, message):
            places += [replace(it, kind="start", name="the context") for it in inside(part, wanted)]
    holders = []
    for number, message in enumerate(snapshot.messages.value):
        if any(inside(part, wanted) for part in parts_of(timeline, step, message)):
            holders.append(message)
        if number % _MESSAGES_PER_SLICE == 0:
            yield 0.0
    # The first appearances are the origin, and the last the nearest source.
    for message in (
        holders
        if len(holders) <= 2 * MOST_PLACES
        else holders[:MOST_PLACES] + holders[-MOST_PLACES:]
    ):
        came = step_of(timeline, message, wanted, step)
        places += [it for part in parts_of(timeline, came, message) for it in inside(part, wanted)]
        yield 0.0
    if prompt := _in_system_prompt(timeline, wanted, step):
        # Code that rewrites the prompt as the run goes on may only be quoting the conversation.
        is_quote = prompt.step and any(it.kind == "result" or it.name == "user" for it in places)
        places = places if is_quote else [prompt, *places]
    return sorted(places, key=lambda place: place.step)


def _in_system_prompt(timeline: Timeline, wanted: Wanted, step: int) -> Place | None:
    """The thread's first prompt counts as its start, though a later step may state it."""

    def prompt_at(at: int) -> str:
        return timeline.history.snapshot_at(at).run.system_prompt or ""

    if not (prompt := prompt_at(step)) or not wanted.found_in(prompt):
        return None
    came = bisect_left(range(step), True, key=lambda at: bool(wanted.found_in(prompt_at(at))))
    if came and prompt_at(came - 1):
        return Place(timeline, came, "message", (), wanted.value, "system", None, prompt)
    return Place(timeline, 0, "start", (), wanted.value, "the system prompt", None, prompt)


def in_request(place: Place, wanted: Wanted) -> Place | None:
    """In what the model was sent and the conversation does not show, such as a tool's enum."""
    timeline = place.timeline
    if (step := request_step(timeline.history, place.step)) is None:
        return None
    try:
        request = read_request(timeline.history, step)
    except SourceError:
        return None
    for message in request.messages:
        for part in parts_of(timeline, step, message):
            for found in inside(part, wanted):
                return replace(found, kind="message", path=(), name="rewritten", call_id=None)
    settings = {f"the definition of {name}": tool for name, tool in request.tools.items()}
    settings |= {f"the parameter {name}": value for name, value in request.parameters.items()}
    for name, setting in settings.items():
        # `max_tokens` is no source for a number, as the schema in `response_format` may be.
        for _, leaf in wanted.found_in(setting) if type(setting) is dict else ():
            return Place(timeline, 0, "start", (), wanted.value, name, None, leaf)
    return None


def step_of(timeline: Timeline, message: Message, wanted: Wanted | None, latest: int) -> int:
    """The step from which the conversation has this message, whole or up to the value."""

    def is_it(other: Message) -> bool:
        if (other.role, other.tool_call_id) != (message.role, message.tool_call_id):
            return False
        if wanted is None:
            return other.says_the_same(message)
        if len(other.tool_calls) > len(message.tool_calls):
            return False
        calls = zip(other.tool_calls, message.tool_calls, strict=False)
        is_start = message.content.startswith(other.content) and all(a.id == b.id for a, b in calls)
        return is_start and any(inside(part, wanted) for part in parts_of(timeline, latest, other))

    def has_it(step: int) -> bool:
        return any(map(is_it, reversed(timeline.history.snapshot_at(step).messages.value)))

    return bisect_left(range(latest), True, key=has_it)


def parts_of_step(timeline: Timeline, effects: Effects) -> list[Place]:
    """What a step added to the conversation, or else what it wrote to the state."""
    step, parts = effects.step, list[Place]()
    for edit in effects.messages:
        if type(edit) is Splice:
            parts += [part for each in edit.inserted for part in parts_of(timeline, step, each)]
        elif type(edit) is TextAppended:
            parts.append(
                Place(timeline, step, "message", (), edit.text, "assistant", None, edit.text)
            )
    for write in effects.state:
        path = tuple(map(str, write.path))
        if write.after is not MISSING and not (effects.messages and path[:1] == ("messages",)):
            parts.append(Place(timeline, step, "state", path, write.after))
    return parts


def parts_of_steps(timeline: Timeline, *steps: int | None) -> list[Place]:
    """What these steps said and wrote, in the order given."""
    wanted = sorted({step for step in steps if step})
    parts = {it.step: parts_of_step(timeline, it) for it in effects_at(timeline.history, wanted)}
    return [part for step in dict.fromkeys(steps) if step for part in parts[step]]


def arguments_of(result: Place) -> tuple[int, list[Place]]:
    """The step of the call that a result answers, and its arguments as one place."""
    calls = result.timeline.history.index.calls
    made = (it for it in reversed(calls) if it.id == result.call_id and it.step <= result.step)
    if (call := next(made, None)) is None:
        return result.step, []
    given = call.arguments
    return call.step, [
        Place(result.timeline, call.step, "argument", (), given, call.name, call.id, given)
    ]


def results_yet_to_come(timeline: Timeline, step: int) -> list[Place]:
    """Those of the calls that were open at a step. A proxy sees a result only with the next
    request, so it is logged after whatever its tool wrote.
    """
    index = timeline.history.index
    if not (replies := up_to(index.model_calls, step)):
        return []
    made = {call.id for call in facts_at(index.calls, index.model_calls[replies - 1].step)}
    later = index.answers[up_to(index.answers, step) :][: len(made)]
    parts = parts_of_steps(timeline, *(each.step for each in later))
    return [each for each in parts if each.kind == "result" and each.call_id in made]


def values_in(part: Place, most: int = _LEAVES_OF_A_STEP) -> list[Place]:
    """Each leaf of a part, and each number and id in its prose."""
    places = []
    for path, leaf in leaves_of(part.value, most):
        at = replace(part, path=() if part.kind == "message" else (*part.path, *path), value=leaf)
        is_prose = type(leaf) is str and " " in leaf.strip()
        places += [at] * (part.kind != "message" or not is_prose)
        for token in tokens_in(leaf[:_LONGEST_PROSE_SPLIT]) if is_prose else ():
            places.append(replace(at, value=token, within=part.within or leaf))
    return places[:most]


def is_abandoned(history: History, step: int, seen_from: int) -> bool:
    rewinds = history.index.rewinds[: up_to(history.index.rewinds, seen_from)]
    return any(each.target < step < each.step for each in rewinds)


def first_in_history(timeline: Timeline, wanted: Wanted, before: int) -> Sliced[Place | None]:
    """The first step that had the value, which the state or the conversation has since lost."""
    history = timeline.history
    start = history.snapshot_at(0).state.value
    for path, leaf in wanted.found_in(start)[:1]:
        return _holding(Place(timeline, 0, "start", path, leaf), wanted)
    # Three digits would match too many lines. The separator is a risk only in prose.
    has_prose = bool(history.index.answers or history.index.turn_edges)
    needle = wanted.needle if has_prose or wanted.number is None else b"%d" % abs(wanted.number)
    for steps, through in candidate_steps(history, needle, 1, before - 1):
        for count, step in enumerate(steps[: bisect_right(steps, before - 1)], 1):
            if wanted.found_in(list(describe(history, step)[1].content)):
                parts = parts_of_step(timeline, next(effects_at(history, [step])))
                found = [place for part in parts for place in inside(part, wanted)]
                if found and not is_abandoned(history, step, before):
                    return found[0]
            if count % _MESSAGES_PER_SLICE == 0:
                yield step / before
        yield through / before
    return None
