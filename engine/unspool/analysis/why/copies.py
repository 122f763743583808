"""Hops to the same value: by a copy that the log records, or by a likeness."""

from collections.abc import Sequence
from dataclasses import replace

from unspool.analysis.why import relatives
from unspool.analysis.why.appearances import (
    MOST_PLACES,
    in_conversation,
    in_state,
    state_place,
    values_in,
)
from unspool.analysis.why.hops import Hop, Place, Trail, has_same_key
from unspool.analysis.why.values import Rarity, Wanted, rarity
from unspool.replay.index import facts_at
from unspool.replay.step import describe
from unspool.slices import Sliced
from unspool.values.fields import lenient
from unspool.values.pointer import parse_pointer
from unspool.values.preview import preview


def by_copy(trail: Trail, place: Place, wanted: Wanted) -> Sliced[Hop | None]:
    """Through the restore, or the `copy` and `move` operations, of the step that wrote it."""
    timeline, step = place.timeline, place.step
    history = timeline.history
    for rewind in facts_at(history.index.rewinds, step):
        old = yield from state_place(timeline, place.path, rewind.target)
        if wanted.is_same(old.value):
            return Hop(old, "recorded", f"restored from step {rewind.target}")
    record = history.store.record(history.refs[step])
    path, verb = place.path, None
    for op in reversed(history.fold.state_ops(record, history.hints.get(step)) or ()):
        target = parse_pointer(lenient(op, "path", str) or "")
        is_at = all(a in (b, "-") for a, b in zip(target, path, strict=False))
        if is_at and len(target) <= len(path) and op["op"] in ("copy", "move"):
            path, verb = (*parse_pointer(op["from"]), *path[len(target) :]), op["op"]
        elif is_at and len(target) <= len(path) and op["op"] in ("add", "replace"):
            written = Place(timeline, step, "state", path, place.value)
            return Hop(written, "recorded", f"by {verb}") if verb and trail.new([written]) else None
    if verb is None:
        return None
    source = yield from state_place(timeline, path, step - 1)
    if not wanted.found_in(source.value):
        return None
    return Hop(replace(source, value=place.value), "recorded", f"by {verb}")


def handed_down(trail: Trail, place: Place, wanted: Wanted) -> Sliced[Hop | None]:
    """A subgraph starts from a copy of its parent's state and messages."""
    if relatives.time_near(place.timeline, place.step, 1) is None and not place.call_id:
        return None
    found = yield from relatives.in_parent(place, wanted, same_place=True)
    return (
        Hop(found, "same-value", "handed over by this thread")
        if found and trail.new([found])
        else None
    )


def same_value(trail: Trail, place: Place, wanted: Wanted) -> Sliced[Hop | None]:
    """The state's latest copy of it, or else the conversation's source for it."""
    timeline, before = place.timeline, place.step - 1
    held = trail.new((yield from in_state(timeline, wanted, before)))
    spoken = trail.new((yield from in_conversation(timeline, wanted, before)))
    sources = _sources(spoken)
    if wanted.rarity < Rarity.TELLING:
        is_alone = len(sources) + bool(held and (not spoken or held[0].step < spoken[0].step)) == 1
        held, sources = (
            [it for it in each if is_alone or has_same_key(it, place)] for each in (held, sources)
        )
    actor = describe(timeline.history, place.step)[1].actor
    own = [each for each in spoken if each.name == actor and each.kind != "message"]
    if place.kind == "state" and own and (not held or held[-1].step < own[-1].step):
        return Hop(own[-1], "same-value", f"{actor} also made the write")
    # A model is sent the conversation, and sees the state only if code puts it in a prompt.
    is_born_in_state = bool(held) and (not sources or held[0].step < sources[0].step)
    if held and (place.kind == "state" or is_born_in_state):
        named = [each for each in held if has_same_key(each, place)]
        best = (named or held)[-1]
        ties = [each for each in held if each.step == best.step and each is not best]
        return Hop(best, "same-value", _how_alike(place, best), ties=[] if named else ties)
    if not sources:
        return None
    # Prose has no keys, so it wins only if it came first: later, the user may be quoting.
    first_said = sources[:1] if sources[0].kind == "message" else []
    best, *ties = [*first_said, *(it for it in sources if has_same_key(it, place))] or sources
    ties = [each for each in ties if (each.step, each.call_id) != (best.step, best.call_id)]
    return Hop(best, "same-value", _how_alike(place, best), ties=ties[:MOST_PLACES])


def quoted_in(trail: Trail, place: Place) -> Sliced[Hop | None]:
    """Text that code has put together leads on through a number or an id in it."""
    is_prose = type(place.value) is str and " " in place.value
    tokens = (it for it in values_in(place)[1:] if rarity(it.value) == Rarity.TELLING)
    hops: list[Hop] = []
    for token in list(tokens)[:MOST_PLACES] if is_prose else ():
        hops += filter(None, [(yield from same_value(trail, token, Wanted(token.value)))])
    if not hops:
        return None
    detail = f"the text quotes {preview(hops[0].place.value, 40)}"
    return replace(hops[0], detail=detail, operands=[each.place for each in hops[1:]])


def _sources(spoken: Sequence[Place]) -> list[Place]:
    """The places that bring the value in. The model repeats it, and a tool may hand it back."""
    given = {each.call_id for each in spoken if each.kind == "argument"}
    return [
        each
        for at, each in enumerate(spoken)
        if not at
        or (each.kind == "result" and each.call_id not in given)
        or (each.kind == "message" and each.name == "user")
    ]


def _how_alike(place: Place, source: Place) -> str | None:
    if type(source.value) is not type(place.value):
        return f"there as {preview(source.value, 40)}"
    return None
