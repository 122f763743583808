"""The walk itself: for each kind of place, the order in which evidence is tried."""

from dataclasses import replace
from typing import NamedTuple

from unspool.analysis.blame import call_step, linked_step
from unspool.analysis.why import relatives
from unspool.analysis.why.appearances import (
    MOST_PLACES,
    arguments_of,
    changes_until,
    first_in_history,
    in_conversation,
    in_request,
    in_state,
    inside,
    parts_of_steps,
    results_yet_to_come,
    values_in,
)
from unspool.analysis.why.computed import computed_from, from_arguments, from_change
from unspool.analysis.why.copies import by_copy, handed_down, quoted_in, same_value
from unspool.analysis.why.hops import Chain, Hop, Origin, Place, Trail, has_same_key
from unspool.analysis.why.values import Rarity, Wanted, as_number, rarity
from unspool.replay.fold import OWN_ACTOR
from unspool.replay.step import describe
from unspool.slices import Sliced
from unspool.values.diff import diff
from unspool.values.preview import preview
from unspool.values.printed import value_at
from unspool.values.types import MISSING

_MOST_HOPS = 200


class Ending(NamedTuple):
    origin: Origin | None
    text: str


Found = Hop | Ending


def trace(start: Place) -> Sliced[Chain]:
    trail, chain = Trail(), Chain([Hop(start)])
    while len(chain.hops) < _MOST_HOPS:
        found = yield from _before(trail, chain.hops[-1].place)
        if isinstance(found, Ending):
            chain.origin, chain.ending = found
            return chain
        chain.hops.append(found)
    chain.ending = f"The walk stops after {_MOST_HOPS} hops; ask again from here."
    return chain


def _before(trail: Trail, place: Place) -> Sliced[Found]:
    trail.add(place)
    if type(place.value) in (dict, list) and place.value:
        return (yield from _into_container(trail, place))
    wanted = Wanted(place.value)
    if place.kind == "start" or not place.step:
        return (yield from _before_start(trail, place, wanted))
    if place.kind == "state":
        return (yield from _before_write(trail, place, wanted))
    if place.kind == "result":
        return (yield from _before_result(trail, place, wanted))
    if place.kind == "message" and place.name != "assistant":
        return (yield from _before_input(trail, place, wanted))
    return (yield from _before_model(trail, place, wanted))


def _into_container(trail: Trail, place: Place) -> Sliced[Found]:
    parts = [place]
    if place.kind == "state":
        old = value_at(place.timeline.history.snapshot_at(place.step - 1).state.value, place.path)
        changes = zip(range(MOST_PLACES), diff(old, place.value, place.path), strict=False)
        news = (it for _, it in changes if it.after is not MISSING)
        parts = [replace(place, path=tuple(map(str, it.path)), value=it.after) for it in news]
    leaves = [leaf for part in parts for leaf in values_in(part) if leaf.path != place.path]
    yield 0.0
    if not leaves:
        return Ending("code", f"Step {place.step} put no new value in it.")
    best = max(leaves, key=lambda leaf: (rarity(leaf.value), abs(as_number(leaf.value) or 0)))
    others = [leaf for leaf in leaves if leaf is not best][:MOST_PLACES]
    return Hop(best, "recorded", "the most telling of its new values", operands=others)


def _before_start(trail: Trail, place: Place, wanted: Wanted) -> Sliced[Found]:
    for search, words in (
        (relatives.in_origin, "forked from"),
        (relatives.in_parent, "handed over by"),
    ):
        found = (yield from search(place, wanted)) if wanted.rarity or place.path else None
        is_same_key = found is not None and found.path == place.path
        if found and trail.new([found]) and (wanted.rarity or is_same_key):
            is_forks = search is relatives.in_origin and is_same_key
            return Hop(found, "recorded" if is_forks else "same-value", f"{words} this thread")
    trust = place.timeline.history.index.trust_at(0)
    if trust.trust != "exact":
        return Ending(None, f"It is there when the log begins, but {trust.reason}.")
    return Ending("start", f"It is in {place.name or 'the state'} from the start.")


def _before_write(trail: Trail, place: Place, wanted: Wanted) -> Sliced[Found]:
    timeline, step = place.timeline, place.step
    history, about = timeline.history, describe(timeline.history, place.step)[1]
    if copied := (yield from by_copy(trail, place, wanted)):
        return copied
    if about.actor == OWN_ACTOR and timeline.origin and step - 1 == timeline.origin.step:
        return Ending("user", "It was set by hand, in the fork.")
    linked = linked_step(history, step)
    exchange = parts_of_steps(timeline, step, linked, linked and call_step(history, linked))
    # With no link, the step's own messages may hold it, as where the state has them too.
    spoken = [it for it in exchange if it.kind != "state"]
    spoken = [it for it in spoken if not linked or it.call_id == about.call_id]
    if timeline.parent is not None and (handed := (yield from handed_down(trail, place, wanted))):
        return handed
    found = trail.new(each for part in spoken for each in inside(part, wanted))
    same_key = [each for each in found if has_same_key(each, place)]
    if found := same_key or (found if wanted.rarity else []):
        if not linked:
            return Hop(found[0], "same-value", "in the same step")
        is_exact = about.inferred is None
        return Hop(found[0], "recorded" if is_exact else "same-value", "this call made the write")
    if not wanted.rarity:
        return (yield from _before_common(trail, place, wanted))
    # A linked call is the log's own word, and outweighs a chance likeness anywhere else.
    if spoken and (computed := (yield from computed_from(trail, place, near_only=True))):
        return computed
    if same := (yield from same_value(trail, place, wanted)):
        return same
    late = trail.new(
        it for part in results_yet_to_come(timeline, step) for it in inside(part, wanted)
    )
    if late := [it for it in late if wanted.rarity == Rarity.TELLING or has_same_key(it, place)]:
        return Hop(late[0], "same-value", "this call was under way", ties=late[1:])
    if not spoken and (computed := (yield from computed_from(trail, place, near_only=True))):
        return computed
    children = yield from relatives.in_children(place, wanted)
    if children := trail.new(children):
        return Hop(children[-1], "same-value", "a sub-agent had it", ties=children[:-1])
    if found_hop := (yield from _new_value(trail, place, wanted)):
        return found_hop
    own = [it for part in exchange if part.kind == "state" for it in inside(part, wanted)]
    if earlier := trail.new(
        own[: next((at for at, it in enumerate(own) if it.key == place.key), 0)]
    ):
        return Hop(earlier[0], "same-value", "written just before, in the same step")
    if quoted := (yield from quoted_in(trail, place)):
        return quoted
    writer = f" by {about.actor}" if about.actor else ""
    return _nowhere(place, wanted, "code", f"It is first written{writer} at step {step}")


def _before_result(trail: Trail, place: Place, wanted: Wanted) -> Sliced[Found]:
    timeline, about = place.timeline, describe(place.timeline.history, place.step)[1]
    if about.actor == OWN_ACTOR or "edited" in about.details:
        return Ending("user", "This result was edited by hand.")
    if edited := _edited_in_a_fork(place, wanted):
        return edited
    if timeline.parent is not None and (handed := (yield from handed_down(trail, place, wanted))):
        return handed
    called_at, arguments = arguments_of(place)
    found = trail.new(each for part in arguments for each in inside(part, wanted))
    if found := [each for each in found if wanted.rarity or has_same_key(each, place)]:
        return Hop(found[0], "recorded", "the call was given it")
    if wanted.rarity:
        children = yield from relatives.in_children(place, wanted)
        if children := trail.new(children):
            return Hop(children[-1], "same-value", "a sub-agent's answer", ties=children[:-1])
    if wanted.rarity == Rarity.TELLING:
        # A tool sees no conversation, but it may read the state.
        held = trail.new((yield from in_state(timeline, wanted, called_at - 1)))
        if named := [each for each in held if has_same_key(each, place)]:
            spoken = yield from in_conversation(timeline, wanted, named[-1].step)
            if not spoken:
                return Hop(named[-1], "same-value", "the state had it when the tool was called")
        if computed := from_arguments(wanted, arguments):
            return computed
    return Ending("tool", f"It comes from the result of {place.name or 'a tool'}.")


def _before_input(trail: Trail, place: Place, wanted: Wanted) -> Sliced[Found]:
    found = (yield from relatives.in_parent(place, wanted)) if wanted.rarity else None
    if found and trail.new([found]):
        return Hop(found, "same-value", "handed over by this thread")
    if place.name == "user" and place.timeline.parent is None:
        if wanted.rarity == Rarity.TELLING:
            earlier = yield from in_conversation(place.timeline, wanted, place.step - 1)
            was_told = any((it.kind, it.name) == ("message", "assistant") for it in earlier)
            if was_told and (quoted := (yield from same_value(trail, place, wanted))):
                return quoted
        return Ending("user", "The user said it.")
    # Code wrote this message: a prompt, a summary, a reminder, or a sub-agent's task.
    if wanted.rarity and (same := (yield from same_value(trail, place, wanted))):
        return same
    if place.name == "system":
        return Ending("start", "It is in the system prompt.")
    return Ending("code", f"It first appears in this {place.name} message.")


def _before_model(trail: Trail, place: Place, wanted: Wanted) -> Sliced[Found]:
    about = describe(place.timeline.history, place.step)[1]
    if about.actor == OWN_ACTOR or "an edit" in about.details.get("answer", ""):
        return Ending("user", "This reply was edited by hand.")
    if edited := _edited_in_a_fork(place, wanted):
        return edited
    if not wanted.rarity:
        return (yield from _before_common(trail, place, wanted))
    found = yield from same_value(trail, place, wanted)
    sent = None if found or wanted.rarity < Rarity.TELLING else in_request(place, wanted)
    if sent and trail.new([sent]):
        return Hop(sent, "same-value", "it was in the request")
    found = found or (yield from computed_from(trail, place, near_only=True))
    if found := found or (yield from _new_value(trail, place, wanted)):
        return found
    what = "call" if place.kind == "argument" else "message"
    return _nowhere(place, wanted, "model", f"It appears nowhere before this {what}")


def _before_common(trail: Trail, place: Place, wanted: Wanted) -> Sliced[Found]:
    if wanted.number is not None and place.kind == "state":
        changes = yield from changes_until(place.timeline.history, place.path, place.step)
        if len(changes) > 1 and (computed := (yield from from_change(trail, place, changes, True))):
            return computed
    return Ending(None, f"{preview(place.value, 30)} is too common a value to follow.")


def _new_value(trail: Trail, place: Place, wanted: Wanted) -> Sliced[Hop | None]:
    """For a value that neither the state nor the conversation had at the step before."""
    if wanted.rarity == Rarity.TELLING:
        first = yield from first_in_history(place.timeline, wanted, place.step)
        if first and trail.new([first]):
            return Hop(first, "same-value", "it was here earlier, and has gone since")
        if place.kind == "state" and place.timeline.parent is not None:
            handed = yield from relatives.in_parent(place, wanted)
            is_timed = relatives.time_near(place.timeline, place.step, 1) is not None
            if handed and trail.new([handed]) and is_timed:
                return Hop(handed, "same-value", "handed over by this thread")
    return (yield from computed_from(trail, place, near_only=False))


def _edited_in_a_fork(place: Place, wanted: Wanted) -> Ending | None:
    """A fork in a runtime's own format holds an edit as if the run had made it."""
    if not relatives.differs_in_origin(place, wanted):
        return None
    if place.timeline.origin is None or place.timeline.origin.step is None:
        return Ending(None, "The fork's origin has it otherwise: it was edited, or made again.")
    return Ending("user", "It was edited by hand, in the fork.")


def _nowhere(place: Place, wanted: Wanted, origin: Origin, words: str) -> Ending:
    trust = place.timeline.history.index.trust_at(place.step)
    if trust.trust != "exact":
        return Ending(None, f"{words}, but the log is {trust.trust}: {trust.reason}.")
    if wanted.rarity < Rarity.TELLING:
        return Ending(None, f"{preview(place.value, 30)} is too common a value to follow.")
    return Ending(
        origin,
        f"{words}: {'the model made it' if origin == 'model' else 'it comes from code'}.",
    )
