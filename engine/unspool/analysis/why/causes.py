"""The message or tool result behind a write, for blame. With no evidence there is none."""

from itertools import islice
from typing import NamedTuple

from unspool.analysis.blame import (
    CONVERSATION_KINDS,
    ValueChange,
    linked_step,
    result_of_the_writer,
)
from unspool.replay.fold import OWN_ACTOR
from unspool.replay.step import describe, read_step
from unspool.replay.timeline import Timeline
from unspool.slices import Sliced, finish
from unspool.values.diff import Change, diff
from unspool.values.pointer import lookup
from unspool.values.types import MISSING, JsonObject, KeyPath

# A cause is worked out for each step that is shown, so the walk is cut short after this much.
_SLICES_ALLOWED = 300
_STEPS_SINCE_A_MESSAGE = 200
_VALUES_TRIED = 3


class Cause(NamedTuple):
    """If not `exact`, the log does not link the two, and the evidence is a name or a value."""

    step: int
    exact: bool


def cause_of(timeline: Timeline, step: int, path: KeyPath = ()) -> Cause | None:
    """The cause of what the step wrote at or below `path`."""
    return finish(find_cause(timeline, step, path))


def find_cause(timeline: Timeline, step: int, path: KeyPath = ()) -> Sliced[Cause | None]:
    history = timeline.history
    if history.kinds[step] in CONVERSATION_KINDS:
        return Cause(step, True)
    if not step:
        return None
    about = describe(history, step)[1]
    if (linked := linked_step(history, step)) is not None:
        return Cause(linked, about.inferred is None)
    recent = history.kinds[max(0, step - _STEPS_SINCE_A_MESSAGE) : step]
    if about.actor == OWN_ACTOR or not any(kind in recent for kind in CONVERSATION_KINDS):
        return None
    found = result_of_the_writer(history, step) or (yield from _by_value(timeline, step, path))
    return Cause(found, False) if found else None


def blame_row(timeline: Timeline, path: KeyPath, change: ValueChange) -> JsonObject:
    history, number = timeline.history, change.step
    step, cause = read_step(history, number), cause_of(timeline, number, path)
    behind = cause and {
        "step": cause.step,
        "summary": read_step(history, cause.step).summary,
        "inferred": not cause.exact,
    }
    return {
        "step": number,
        "actor": step.actor,
        **Change(path, change.before, change.after).sides(),
        "kind": step.kind,
        "time": step.time,
        "line": step.line,
        "cause": behind,
        "trust": history.index.trust_at(number).trust,
    }


def _by_value(timeline: Timeline, step: int, path: KeyPath) -> Sliced[int | None]:
    from unspool.analysis.why.hops import Place
    from unspool.analysis.why.tracer import trace

    sides = (lookup(timeline.history.snapshot_at(at).state.value, path) for at in (step - 1, step))
    written = (each for each in diff(next(sides), next(sides), path) if each.after is not MISSING)
    for change in islice(written, _VALUES_TRIED):
        walk = trace(Place(timeline, step, "state", tuple(map(str, change.path)), change.after))
        try:
            for _ in range(_SLICES_ALLOWED):
                yield next(walk)
        except StopIteration as end:
            own = (hop.place for hop in end.value.hops if hop.place.timeline is timeline)
            if spoken := [it.step for it in own if it.kind not in ("state", "start") and it.step]:
                return int(spoken[-1])
    return None
