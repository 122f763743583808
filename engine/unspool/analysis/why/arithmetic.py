"""Finding the one simple operation that gives a number, without being fooled by chance."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from unspool.analysis.why.hops import Place
from unspool.analysis.why.values import (
    as_number,
    decimal_of,
    number_text,
    rarity,
    significant_digits,
)

_FACTORS = (100, 1000)
# Enough numbers give any result. A find is dropped if one was this likely by chance.
_MOST_CHANCE = 0.02
_NEIGHBOURHOOD = 0.25
# A product or a quotient may have been rounded, where the result still has this many digits.
_DIGITS_THAT_ALLOW_ROUNDING = 4


class Operation(NamedTuple):
    """`operands` start with the one that matters most."""

    result: float
    formula: str
    operands: Sequence[Place]
    may_round: bool = False

    @property
    def text(self) -> str:
        return self.formula.format(*(number_text(_number(each)) for each in self.operands))


def explanations(target: float, pool: Sequence[Place]) -> list[Operation]:
    """The operations on the pool that give `target`; none if chance would give it too easily."""
    unit = 10.0 ** min(0, int(decimal_of(target).normalize().as_tuple().exponent))
    rounds = significant_digits(target) >= _DIGITS_THAT_ALLOW_ROUNDING and unit <= 0.01
    reach = max(abs(target) * _NEIGHBOURHOOD, 10 * unit)
    found, near = [], 0
    for operation in _operations(pool):
        miss = abs(operation.result - target)
        tolerance = unit * 0.5001 if rounds and operation.may_round else abs(target) * 1e-11
        if miss <= tolerance:
            found.append(operation)
        elif miss <= reach:
            # Only a result with no more digits than the target could have been taken for it.
            steps = operation.result / unit
            near += tolerance > unit / 4 or abs(steps - round(steps)) < 1e-6
    return found if near * unit / (2 * reach) <= _MOST_CHANCE else []


def _number(place: Place) -> float:
    return as_number(place.value) or 0


def _operations(pool: Sequence[Place]) -> Iterator[Operation]:
    numbers = [(place, _number(place), rarity(place.value)) for place in pool]
    for place, number, telling in numbers:
        if telling:
            yield Operation(-number, "−{0}", [place])
            for factor in _FACTORS:
                yield Operation(number * factor, f"{{0}} × {factor}", [place])
                yield Operation(number / factor, f"{{0}} ÷ {factor}", [place])
    for pair in combinations(numbers, 2):
        (big, a, a_tells), (small, b, b_tells) = sorted(pair, key=lambda each: -abs(each[1]))
        if abs(b) in (0, 1) or not (a_tells or b_tells):
            continue
        yield Operation(a + b, "{0} + {1}", [big, small])
        yield Operation(a - b, "{0} − {1}", [big, small])
        yield Operation(b - a, "{1} − {0}", [big, small])
        # Of a price and a quantity it is the price, though the quantity may be larger.
        is_count = type(a) is int and a < 100 and b != int(b)
        factors = [small, big] if b_tells > a_tells or is_count else [big, small]
        yield Operation(a * b, "{1} × {0}", factors, True)
        yield Operation(a / b, "{0} ÷ {1}", [big, small], True)
