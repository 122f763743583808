"""Hops that arithmetic links: where to look for operands, and running totals."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from unspool.analysis.blame import ValueChange, call_step, linked_step
from unspool.analysis.why.appearances import (
    changes_until,
    is_abandoned,
    parts_of_steps,
    state_place,
    values_in,
)
from unspool.analysis.why.arithmetic import Operation, explanations
from unspool.analysis.why.hops import Hop, Path, Place, Trail
from unspool.analysis.why.values import Rarity, Wanted, as_number, number_text, rarity
from unspool.slices import Sliced
from unspool.values.preview import counted

# Operands are sought in this step and the one before it, then in this many steps, then in these.
_RECENT_STEPS = (8, 40)
_MOST_OPERANDS = 150


def computed_from(trail: Trail, place: Place, *, near_only: bool) -> Sliced[Hop | None]:
    """With `near_only`, the operands are those of the last few steps; otherwise, older ones."""
    if (number := as_number(place.value)) is None or (
        place.within is not None and place.kind == "state"
    ):
        return None
    changes = []
    if place.kind == "state":
        changes = yield from changes_until(place.timeline.history, place.path, place.step)
    for pool in (yield from _pools(trail, place, near_only)):
        if ways := explanations(number, pool):
            own = any((it.kind, it.path) == ("state", place.path) for it in ways[0].operands)
            if own and (total := (yield from from_change(trail, place, changes, near_only))):
                return total
            return (yield from _settled(_computed_hop(number_text(number), ways)))
        yield 0.0
    return (yield from from_change(trail, place, changes, near_only))


def from_arguments(wanted: Wanted, arguments: Sequence[Place]) -> Hop | None:
    """For a tool's result, which can be computed only from what the tool was given."""
    pool = _numbers(it for part in arguments for it in values_in(part))
    if wanted.number is not None and (ways := explanations(wanted.number, pool)):
        return _computed_hop(number_text(wanted.number), ways)
    return None


def from_change(
    trail: Trail, place: Place, changes: Sequence[ValueChange], near_only: bool
) -> Sliced[Hop | None]:
    """For a running total: the change that made most of it, or else what gives this change."""
    old, new = (as_number(side) for side in changes[-1][1:]) if changes else (None, None)
    if not old or new is None or old == new:
        return None
    previous = yield from state_place(place.timeline, place.path, place.step - 1)
    step_size = float(f"{new - old:.12g}") if float in (type(old), type(new)) else new - old
    hop = yield from _explained_change(trail, place, previous, step_size, near_only)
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
    trail: Trail, place: Place, previous: Place, change: float, near_only: bool
) -> Sliced[Hop | None]:
    for tier, pool in enumerate((yield from _pools(trail, place, near_only))):
        pool = [it for it in pool if (it.kind, it.path) != ("state", place.path)]
        is_enough = rarity(change) == Rarity.TELLING or (not tier and abs(change) != 1)
        same = [it for it in pool if Wanted(abs(change)).is_same(abs(as_number(it.value) or 0))]
        if same and is_enough:
            return (
                yield from _settled(Hop(same[0], "computed", f"it changed by {_signed(change)}"))
            )
        if is_enough and (ways := explanations(abs(change), pool)):
            sign = "+" if change > 0 else "−"
            hop = _computed_hop(_signed(change), ways, "{}" if change > 0 else f"{sign}({{}})")
            return (yield from _settled(hop))
        yield 0.0
    return None


def _settled(hop: Hop) -> Sliced[Hop]:
    """An operand that was taken from the state as it stood gets the step that wrote it."""
    places = []
    for place in (hop.place, *hop.operands):
        if place.kind == "state" and place.name:
            written = yield from state_place(place.timeline, place.path, place.step)
            place = replace(written, value=place.value, within=place.within)
        places.append(place)
    return replace(hop, place=places[0], operands=places[1:])


def _pools(trail: Trail, place: Place, near_only: bool) -> Sliced[list[list[Place]]]:
    """Ever wider sets of numbers to compute from, the nearest first in each."""
    timeline, step = place.timeline, place.step
    history, linked = timeline.history, linked_step(timeline.history, place.step)
    earlier = list(range(step - 1, max(0, step - _RECENT_STEPS[-1]), -1))
    earlier = [at for at in earlier if not is_abandoned(history, at, step)]
    exchange = [linked, linked and call_step(history, linked)]
    reach = _RECENT_STEPS[0] if near_only else None
    parts = parts_of_steps(timeline, *exchange, step, *earlier[:reach])
    yield 0.0
    if place.kind != "state":
        parts = [it for it in parts if it.step < step and it.kind != "state"]
    values = trail.new(it for part in parts for it in values_in(part))
    # The step's other writes may have been computed from this one, and not the other way.
    own = [
        at for at, it in enumerate(parts_of_steps(timeline, step)) if _holds(it.path, place.path)
    ]
    later = [it.path for it in parts_of_steps(timeline, step)[own[0] + 1 :]] if own else []
    known = {as_number(it.value) for it in values if it.step < step}
    values = [
        it
        for it in values
        if it.step != step
        or as_number(it.value) in known
        or not rarity(it.value)
        or not any(_holds(path, it.path) for path in later)
    ]
    # If a = b + c has led here, then b = a − c says nothing.
    explained = {as_number(it.value) for it in trail.places.values() if it.step == step}
    number = as_number(place.value)
    values = [it for it in values if as_number(it.value) not in (None, number)]
    values = [it for it in values if it.step != step or as_number(it.value) not in explained]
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
