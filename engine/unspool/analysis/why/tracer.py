"""The walk itself: from each place, the evidence for the one before it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from unspool.analysis.blame import ValueChange, call_step, linked_step
from unspool.analysis.why import relatives
from unspool.analysis.why.appearances import (
    MOST_PLACES,
    changes_until,
    first_in_history,
    in_conversation,
    in_state,
    inside,
    is_abandoned,
    parts_of_step,
    state_place,
    value_at,
    values_in,
)
from unspool.analysis.why.arithmetic import Operation, explanations
from unspool.analysis.why.hops import Chain, Hop, Origin, Path, Place
from unspool.analysis.why.values import Rarity, Wanted, as_number, number_text, rarity
from unspool.replay.effects import effects_at
from unspool.replay.fold import OWN_ACTOR
from unspool.replay.index import facts_at
from unspool.replay.step import describe
from unspool.replay.timeline import Timeline
from unspool.slices import Sliced
from unspool.values.diff import diff
from unspool.values.fields import lenient
from unspool.values.pointer import parse_pointer
from unspool.values.preview import counted, preview
from unspool.values.types import MISSING

_MOST_HOPS = 200
# Operands are sought in this step and the one before it, then in this many steps, then in these.
_RECENT_STEPS = (8, 40)
_MOST_OPERANDS = 150


class Ending(NamedTuple):
    origin: Origin | None
    text: str


Found = Hop | Ending


def trace(start: Place) -> Sliced[Chain]:
    tracer, chain = _Tracer(), Chain([Hop(start)])
    while len(chain.hops) < _MOST_HOPS:
        found = yield from tracer.before(chain.hops[-1].place)
        if isinstance(found, Ending):
            chain.origin, chain.ending = found
            return chain
        chain.hops.append(found)
    chain.ending = f"The walk stops after {_MOST_HOPS} hops; ask again from here."
    return chain


class _Tracer:
    def __init__(self) -> None:
        self._visited: set[tuple[object, ...]] = set()

    def before(self, place: Place) -> Sliced[Found]:
        self._visited.add(place.key)
        if type(place.value) in (dict, list) and place.value:
            return (yield from self._into_container(place))
        wanted = Wanted(place.value)
        if place.kind == "start" or not place.step:
            return (yield from self._before_start(place, wanted))
        if place.kind == "state":
            return (yield from self._before_write(place, wanted))
        if place.kind == "result":
            return (yield from self._before_result(place, wanted))
        if place.kind == "message" and place.name != "assistant":
            return (yield from self._before_input(place, wanted))
        return (yield from self._before_model(place, wanted))

    def _new(self, places: Iterable[Place]) -> list[Place]:
        return [place for place in places if place.key not in self._visited]

    def _parts(self, timeline: Timeline, *steps: int | None) -> list[Place]:
        """What these steps said and wrote, in the order given."""
        wanted = sorted({step for step in steps if step})
        parts = {
            it.step: parts_of_step(timeline, it) for it in effects_at(timeline.history, wanted)
        }
        return [part for step in dict.fromkeys(steps) if step for part in parts[step]]

    # By kind of place

    def _into_container(self, place: Place) -> Sliced[Found]:
        parts = [place]
        if place.kind == "state":
            old = value_at(
                place.timeline.history.snapshot_at(place.step - 1).state.value, place.path
            )
            changes = zip(range(MOST_PLACES), diff(old, place.value, place.path), strict=False)
            news = (it for _, it in changes if it.after is not MISSING)
            parts = [replace(place, path=tuple(map(str, it.path)), value=it.after) for it in news]
        leaves = [leaf for part in parts for leaf in values_in(part) if leaf.path != place.path]
        yield 0.0
        if not leaves:
            return Ending("code", f"Step {place.step} only removed something from it.")
        best = max(leaves, key=lambda leaf: (rarity(leaf.value), abs(as_number(leaf.value) or 0)))
        others = [leaf for leaf in leaves if leaf is not best][:MOST_PLACES]
        return Hop(best, "recorded", "the most telling of its new values", operands=others)

    def _before_start(self, place: Place, wanted: Wanted) -> Sliced[Found]:
        for search, words in (
            (relatives.in_origin, "forked from"),
            (relatives.in_parent, "handed over by"),
        ):
            found = (yield from search(place, wanted)) if wanted.rarity or place.path else None
            is_same_key = found is not None and found.path == place.path
            if found and self._new([found]) and (wanted.rarity or is_same_key):
                is_forks = search is relatives.in_origin and is_same_key
                return Hop(found, "recorded" if is_forks else "same-value", f"{words} this thread")
        trust = place.timeline.history.index.trust_at(0)
        if trust.trust != "exact":
            return Ending(None, f"It is there when the log begins, but {trust.reason}.")
        return Ending("start", f"It is in {place.name or 'the state'} from the start.")

    def _before_write(self, place: Place, wanted: Wanted) -> Sliced[Found]:
        timeline, step = place.timeline, place.step
        history, about = timeline.history, describe(timeline.history, place.step)[1]
        if copied := (yield from self._copied(place, wanted)):
            return copied
        if about.actor == OWN_ACTOR and timeline.origin and step - 1 == timeline.origin.step:
            return Ending("user", "It was set by hand, in the fork.")
        linked = linked_step(history, step)
        exchange = self._parts(timeline, step, linked, linked and call_step(history, linked))
        # With no link, the step's own messages may hold it, as where the state has them too.
        spoken = [it for it in exchange if it.kind != "state"]
        spoken = [it for it in spoken if not linked or it.call_id == about.call_id]
        if timeline.parent is not None and (
            handed := (yield from self._handed_down(place, wanted))
        ):
            return handed
        found = self._new(each for part in spoken for each in inside(part, wanted))
        same_key = [each for each in found if _same_key(each, place)]
        if found := same_key or (found if wanted.rarity else []):
            if not linked:
                return Hop(found[0], "same-value", "in the same step")
            is_exact = about.inferred is None
            return Hop(
                found[0], "recorded" if is_exact else "same-value", "this call made the write"
            )
        if not wanted.rarity:
            return (yield from self._before_common(place, wanted))
        # A linked call is the log's own word, and outweighs a chance likeness anywhere else.
        if spoken and (computed := (yield from self._computed(place, near_only=True))):
            return computed
        if same := (yield from self._same_value(place, wanted)):
            return same
        if not spoken and (computed := (yield from self._computed(place, near_only=True))):
            return computed
        children = yield from relatives.in_children(place, wanted)
        if children := self._new(children):
            return Hop(children[-1], "same-value", "a sub-agent had it", ties=children[:-1])
        if found_hop := (yield from self._new_value(place, wanted)):
            return found_hop
        own = [it for part in exchange if part.kind == "state" for it in inside(part, wanted)]
        if earlier := self._new(
            own[: next((at for at, it in enumerate(own) if it.key == place.key), 0)]
        ):
            return Hop(earlier[0], "same-value", "written just before, in the same step")
        if quoted := (yield from self._quoted(place)):
            return quoted
        writer = f" by {about.actor}" if about.actor else ""
        return self._nowhere(place, wanted, "code", f"It is first written{writer} at step {step}")

    def _before_result(self, place: Place, wanted: Wanted) -> Sliced[Found]:
        timeline, about = place.timeline, describe(place.timeline.history, place.step)[1]
        if about.actor == OWN_ACTOR or "edited" in about.details:
            return Ending("user", "This result was edited by hand.")
        if timeline.parent is not None and (
            handed := (yield from self._handed_down(place, wanted))
        ):
            return handed
        called_at, arguments = self._arguments(place)
        found = self._new(each for part in arguments for each in inside(part, wanted))
        if found := [each for each in found if wanted.rarity or _same_key(each, place)]:
            return Hop(found[0], "recorded", "the call was given it")
        if wanted.rarity:
            children = yield from relatives.in_children(place, wanted)
            if children := self._new(children):
                return Hop(children[-1], "same-value", "a sub-agent's answer", ties=children[:-1])
        if wanted.rarity == Rarity.TELLING:
            # A tool sees no conversation, but it may read the state.
            held = self._new((yield from in_state(timeline, wanted, called_at - 1)))
            if named := [each for each in held if _same_key(each, place)]:
                spoken = yield from in_conversation(timeline, wanted, named[-1].step)
                if not spoken:
                    return Hop(named[-1], "same-value", "the state had it when the tool was called")
            pool = _numbers(it for part in arguments for it in values_in(part))
            if wanted.number is not None and (ways := explanations(wanted.number, pool)):
                return _computed_hop(number_text(wanted.number), ways)
        return Ending("tool", f"It comes from the result of {place.name or 'a tool'}.")

    def _before_input(self, place: Place, wanted: Wanted) -> Sliced[Found]:
        found = (yield from relatives.in_parent(place, wanted)) if wanted.rarity else None
        if found and self._new([found]):
            return Hop(found, "same-value", "handed over by this thread")
        if place.name == "user" and place.timeline.parent is None:
            return Ending("user", "The user said it.")
        if place.name == "system":
            return Ending("start", "It is in the system prompt.")
        # Code wrote this message: a summary, a reminder, or a sub-agent's task.
        if wanted.rarity and (same := (yield from self._same_value(place, wanted))):
            return same
        return Ending("code", f"It first appears in this {place.name} message.")

    def _before_model(self, place: Place, wanted: Wanted) -> Sliced[Found]:
        about = describe(place.timeline.history, place.step)[1]
        if about.actor == OWN_ACTOR or "an edit" in about.details.get("answer", ""):
            return Ending("user", "This reply was edited by hand.")
        if not wanted.rarity:
            return (yield from self._before_common(place, wanted))
        found = yield from self._same_value(place, wanted)
        found = found or (yield from self._computed(place, near_only=True))
        if found := found or (yield from self._new_value(place, wanted)):
            return found
        what = "call" if place.kind == "argument" else "message"
        return self._nowhere(place, wanted, "model", f"It appears nowhere before this {what}")

    def _before_common(self, place: Place, wanted: Wanted) -> Sliced[Found]:
        if wanted.number is not None and place.kind == "state":
            changes = yield from changes_until(place.timeline.history, place.path, place.step)
            if len(changes) > 1 and (
                computed := (yield from self._from_change(place, changes, True))
            ):
                return computed
        return Ending(None, f"{preview(place.value, 30)} is too common a value to follow.")

    def _nowhere(self, place: Place, wanted: Wanted, origin: Origin, words: str) -> Ending:
        trust = place.timeline.history.index.trust_at(place.step)
        if trust.trust != "exact":
            return Ending(None, f"{words}, but the log is {trust.trust}: {trust.reason}.")
        if wanted.rarity < Rarity.TELLING:
            return Ending(None, f"{preview(place.value, 30)} is too common a value to follow.")
        return Ending(
            origin,
            f"{words}: {'the model made it' if origin == 'model' else 'it comes from code'}.",
        )

    # Kinds of evidence

    def _copied(self, place: Place, wanted: Wanted) -> Sliced[Hop | None]:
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
                return (
                    Hop(written, "recorded", f"by {verb}")
                    if verb and self._new([written])
                    else None
                )
        if verb is None:
            return None
        source = yield from state_place(timeline, path, step - 1)
        if not wanted.found_in(source.value):
            return None
        return Hop(replace(source, value=place.value), "recorded", f"by {verb}")

    def _handed_down(self, place: Place, wanted: Wanted) -> Sliced[Hop | None]:
        """A subgraph starts from a copy of its parent's state and messages."""
        if relatives.time_near(place.timeline, place.step, 1) is None and not place.call_id:
            return None
        found = yield from relatives.in_parent(place, wanted, same_place=True)
        return (
            Hop(found, "same-value", "handed over by this thread")
            if found and self._new([found])
            else None
        )

    def _same_value(self, place: Place, wanted: Wanted) -> Sliced[Hop | None]:
        """The state's latest copy of it, or else the conversation's source for it."""
        timeline, before = place.timeline, place.step - 1
        held = self._new((yield from in_state(timeline, wanted, before)))
        spoken = self._new((yield from in_conversation(timeline, wanted, before)))
        sources = _sources(spoken)
        if wanted.rarity < Rarity.TELLING:
            is_alone = (
                len(sources) + bool(held and (not spoken or held[0].step < spoken[0].step)) == 1
            )
            held, sources = (
                [it for it in each if is_alone or _same_key(it, place)] for each in (held, sources)
            )
        actor = describe(timeline.history, place.step)[1].actor
        own = [each for each in spoken if each.name == actor and each.kind != "message"]
        if place.kind == "state" and own and (not held or held[-1].step < own[-1].step):
            return Hop(own[-1], "same-value", f"{actor} also made the write")
        # A model is sent the conversation, and sees the state only if code puts it in a prompt.
        is_born_in_state = bool(held) and (not sources or held[0].step < sources[0].step)
        if held and (place.kind == "state" or is_born_in_state):
            named = [each for each in held if _same_key(each, place)]
            best = (named or held)[-1]
            ties = [each for each in held if each.step == best.step and each is not best]
            return Hop(best, "same-value", _how_alike(place, best), ties=[] if named else ties)
        if not sources:
            return None
        named = [each for each in sources if _same_key(each, place) or each.kind == "message"]
        best, *ties = named or sources
        ties = [each for each in ties if (each.step, each.call_id) != (best.step, best.call_id)]
        return Hop(best, "same-value", _how_alike(place, best), ties=ties[:MOST_PLACES])

    def _new_value(self, place: Place, wanted: Wanted) -> Sliced[Hop | None]:
        """For a value that neither the state nor the conversation had at the step before."""
        if wanted.rarity == Rarity.TELLING:
            first = yield from first_in_history(place.timeline, wanted, place.step)
            if first and self._new([first]):
                return Hop(first, "same-value", "it was here earlier, and has gone since")
            if place.kind == "state" and place.timeline.parent is not None:
                handed = yield from relatives.in_parent(place, wanted)
                is_timed = relatives.time_near(place.timeline, place.step, 1) is not None
                if handed and self._new([handed]) and is_timed:
                    return Hop(handed, "same-value", "handed over by this thread")
        return (yield from self._computed(place, near_only=False))

    def _quoted(self, place: Place) -> Sliced[Hop | None]:
        """Text that code has put together leads on through a number or an id in it."""
        is_prose = type(place.value) is str and " " in place.value
        tokens = (it for it in values_in(place)[1:] if rarity(it.value) == Rarity.TELLING)
        hops: list[Hop] = []
        for token in list(tokens)[:MOST_PLACES] if is_prose else ():
            hops += filter(None, [(yield from self._same_value(token, Wanted(token.value)))])
        if not hops:
            return None
        detail = f"the text quotes {preview(hops[0].place.value, 40)}"
        return replace(hops[0], detail=detail, operands=[each.place for each in hops[1:]])

    def _arguments(self, result: Place) -> tuple[int, list[Place]]:
        calls = result.timeline.history.index.calls
        made = (it for it in reversed(calls) if it.id == result.call_id and it.step <= result.step)
        if (call := next(made, None)) is None:
            return result.step, []
        given = call.arguments
        return call.step, [
            Place(result.timeline, call.step, "argument", (), given, call.name, call.id, given)
        ]

    # Computed numbers

    def _computed(self, place: Place, *, near_only: bool) -> Sliced[Hop | None]:
        if (number := as_number(place.value)) is None or (
            place.within is not None and place.kind == "state"
        ):
            return None
        changes = []
        if place.kind == "state":
            changes = yield from changes_until(place.timeline.history, place.path, place.step)
        for pool in (yield from self._pools(place, near_only)):
            if ways := explanations(number, pool):
                own = any((it.kind, it.path) == ("state", place.path) for it in ways[0].operands)
                if own and (total := (yield from self._from_change(place, changes, near_only))):
                    return total
                return (yield from self._settled(_computed_hop(number_text(number), ways)))
            yield 0.0
        return (yield from self._from_change(place, changes, near_only))

    def _from_change(
        self, place: Place, changes: Sequence[ValueChange], near_only: bool
    ) -> Sliced[Hop | None]:
        """For a running total: the change that made most of it, or else what gives this change."""
        old, new = (as_number(side) for side in changes[-1][1:]) if changes else (None, None)
        if not old or new is None or old == new:
            return None
        previous = yield from state_place(place.timeline, place.path, place.step - 1)
        step_size = float(f"{new - old:.12g}") if float in (type(old), type(new)) else new - old
        hop = yield from self._explained_change(place, previous, step_size, near_only)
        amounts = [((as_number(it.after) or 0) - (as_number(it.before) or 0), it) for it in changes]
        amount, biggest = max(amounts, key=lambda each: abs(each[0]))
        is_total = hop is not None or abs(new - old) < abs(new) / 4
        if (
            biggest is not changes[-1]
            and abs(amount) >= abs(new) / 2
            and is_total
            and (hop or len(changes) > 2)
        ):
            later = len(changes) - 1 - next(at for at, it in enumerate(changes) if it is biggest)
            detail = (
                f"{_signed(amount)} here is most of it; {counted(later, 'smaller change')} followed"
            )
            if later == 1 and hop is not None:
                detail = f"{number_text(new)} = {number_text(old)} {_signed(step_size, ' ')}"
            earlier = Place(place.timeline, biggest.step, "state", place.path, biggest.after)
            if hop is not None or not near_only:
                return Hop(earlier, "computed", detail, operands=[hop.place] if hop else [])
        if hop is not None:
            hop.operands.append(previous)
        return hop

    def _explained_change(
        self, place: Place, previous: Place, change: float, near_only: bool
    ) -> Sliced[Hop | None]:
        for tier, pool in enumerate((yield from self._pools(place, near_only))):
            pool = [it for it in pool if (it.kind, it.path) != ("state", place.path)]
            is_enough = rarity(change) == Rarity.TELLING or (not tier and abs(change) != 1)
            same = [it for it in pool if Wanted(abs(change)).is_same(abs(as_number(it.value) or 0))]
            if same and is_enough:
                return (
                    yield from self._settled(
                        Hop(same[0], "computed", f"it changed by {_signed(change)}")
                    )
                )
            if is_enough and (ways := explanations(abs(change), pool)):
                sign = "+" if change > 0 else "−"
                hop = _computed_hop(_signed(change), ways, "{}" if change > 0 else f"{sign}({{}})")
                return (yield from self._settled(hop))
            yield 0.0
        return None

    def _settled(self, hop: Hop) -> Sliced[Hop]:
        """An operand that was taken from the state as it stood gets the step that wrote it."""
        places = []
        for place in (hop.place, *hop.operands):
            if place.kind == "state" and place.name:
                written = yield from state_place(place.timeline, place.path, place.step)
                place = replace(written, value=place.value, within=place.within)
            places.append(place)
        return replace(hop, place=places[0], operands=places[1:])

    def _pools(self, place: Place, near_only: bool) -> Sliced[list[list[Place]]]:
        """Ever wider sets of numbers to compute from, the nearest first in each."""
        timeline, step = place.timeline, place.step
        history, linked = timeline.history, linked_step(timeline.history, place.step)
        earlier = list(range(step - 1, max(0, step - _RECENT_STEPS[-1]), -1))
        earlier = [at for at in earlier if not is_abandoned(history, at, step)]
        exchange = [linked, linked and call_step(history, linked)]
        reach = _RECENT_STEPS[0] if near_only else None
        parts = self._parts(timeline, *exchange, step, *earlier[:reach])
        yield 0.0
        if place.kind != "state":
            parts = [it for it in parts if it.step < step and it.kind != "state"]
        values = self._new(it for part in parts for it in values_in(part))
        # The step's other writes may have been computed from this one, and not the other way.
        own = [
            at for at, it in enumerate(self._parts(timeline, step)) if _holds(it.path, place.path)
        ]
        later = [it.path for it in self._parts(timeline, step)[own[0] + 1 :]] if own else []
        known = {as_number(it.value) for it in values if it.step < step}
        values = [
            it
            for it in values
            if it.step != step
            or as_number(it.value) in known
            or not rarity(it.value)
            or not any(_holds(path, it.path) for path in later)
        ]
        number = as_number(place.value)
        values = [it for it in values if as_number(it.value) not in (None, number)]
        last = max((it.step for it in values if it.step < step), default=step)
        nearest = [it for it in values if it.step in (step, *(exchange if linked else [last]))]
        tiers = [nearest, [it for it in values if it.step >= step - _RECENT_STEPS[0]]]
        if not near_only:
            state = history.snapshot_at(step - 1).state.value if place.kind == "state" else {}
            whole = Place(timeline, step - 1, "state", (), state, "as it stood")
            tiers = [values, [*values, *values_in(whole, _MOST_OPERANDS)]]
        return [_numbers(each) for each in tiers]


def _holds(outer: Path, inner: Path) -> bool:
    return inner[: len(outer)] == outer


def _numbers(places: Iterable[Place]) -> list[Place]:
    """Each number once, at the first of its places."""
    found: dict[float, Place] = {}
    for place in places:
        if number := as_number(place.value):
            found.setdefault(number, place)
    return list(found.values())[:_MOST_OPERANDS]


def _computed_hop(result: str, ways: Sequence[Operation], form: str = "{}") -> Hop:
    first, *others = ways
    followed = first.operands[0]
    ties = [it.operands[0] for it in others if it.operands[0] is not followed]
    texts = " or ".join(form.format(each.text) for each in ways[:3])
    return Hop(followed, "computed", f"{result} = {texts}", list(first.operands[1:]), ties)


def _signed(number: float, gap: str = "") -> str:
    return f"{'+' if number >= 0 else '−'}{gap}{number_text(abs(float(f'{number:.12g}')))}"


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


def _same_key(first: Place, second: Place) -> bool:
    keys = [
        next((it for it in reversed(each.path) if not it.isdigit()), "") for each in (first, second)
    ]
    return bool(keys[0]) and keys[0].casefold().replace("_", "") == keys[1].casefold().replace(
        "_", ""
    )


def _how_alike(place: Place, source: Place) -> str | None:
    if type(source.value) is not type(place.value):
        return f"there as {preview(source.value, 40)}"
    return None
