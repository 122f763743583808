"""A thread's model calls, with their tokens and what they are estimated to have cost."""

from array import array
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from unspool.replay import kinds
from unspool.replay.history import History
from unspool.replay.index import Index, Spending, up_to
from unspool.replay.step import describe
from unspool.slices import Sliced, on_worker_thread
from unspool.storage.prices import Prices, Rates

_STEPS_SEARCHED_FOR_A_TIME = 50
_STEPS_SEARCHED_FOR_A_REPLY = 20
_REPORTS_PER_SLICE = 200


class ModelCall(NamedTuple):
    step: int
    # All that the model was sent, cache included: the size of its context at this call.
    prompt: int
    output: int
    # In US dollars; None where the model, or its price, is not known.
    cost: float | None


class Spent(NamedTuple):
    """Tokens and their estimated cost. Either is None where it is not known."""

    tokens: int | None = None
    cost: float | None = None
    # Something that it covers reports no tokens, so the true figures may be higher.
    partial: bool = False

    def plus(self, other: "Spent") -> "Spent":
        if self.tokens is None or other.tokens is None:
            known = other if self.tokens is None else self
            return known._replace(partial=known.tokens is not None)
        cost = None if self.cost is None or other.cost is None else round(self.cost + other.cost, 8)
        return Spent(self.tokens + other.tokens, cost, self.partial or other.partial)


class Ledger:
    """Running totals of one thread, which give what any range of its steps spent."""

    def __init__(self, history: History, prices: Prices | None) -> None:
        self._history, self._prices = history, prices
        self._begin(None)

    def _begin(self, basis: object) -> None:
        # What every figure depends on. It is another object whenever they were all thrown away.
        self.basis = basis
        # The models that have no price; None stands for one that the log does not name.
        self.unpriced: dict[str | None, None] = {}
        self._rates: dict[str | None, Callable[[int], Rates] | None] = {None: None}
        # After each report in `index.spending`: the cost so far, and the reports without one.
        self._costs, self._gaps = array("d", [0]), array("I", [0])
        self._call: Spending | None = None
        self._cost_before_call = 0.0

    def update(self) -> Sliced[None]:
        """Price the reports that are new. It stops early if the history is revised meanwhile."""
        history = self._history
        index, revision, day = history.index, history.revision, _first_day(history)
        if self.basis != (basis := (revision, day, index.models[:1])):
            self._begin(basis)
        while history.revision == revision and (done := len(self._costs) - 1) < len(index.spending):
            report = index.spending[done]
            call = report if self._call is None else _corrected(self._call, report) or report
            if (model := _model_at(index, call.step)) not in self._rates:
                self._rates[model] = yield from self._look_up(model, day)
            if call is report:
                self._cost_before_call = self._costs[-1]
            self._call, cost = call, _cost(call, self._rates[model])
            if self._rates[model] is None:
                self.unpriced[model] = None
            self._costs.append(self._cost_before_call + (cost or 0))
            self._gaps.append(self._gaps[-1] + (cost is None))
            if not (done + 1) % _REPORTS_PER_SLICE:
                yield done / len(index.spending)

    def _look_up(self, model: str | None, day: str | None) -> Sliced[Callable[[int], Rates] | None]:
        """The first look-up imports the price list, which must not hold up a key."""
        if (prices := self._prices) is None or model is None:
            return None
        return (yield from on_worker_thread(lambda: prices.rates(model, day)))

    def covers(self, step: int) -> bool:
        history = self._history
        is_current = isinstance(self.basis, tuple) and self.basis[0] == history.revision
        return is_current and up_to(history.index.spending, step) < len(self._costs)

    def spent(self, first: int, last: int) -> Spent:
        """The cost is None unless every call has a price: a part would pass for all of it."""
        totals = self._history.index.tokens
        start, end = up_to(totals, first - 1), up_to(totals, last)
        if start == end:
            return Spent()
        tokens = totals[end - 1].tokens - (totals[start - 1].tokens if start else 0)
        if not self.covers(last) or self._gaps[start] != self._gaps[end]:
            return Spent(tokens)
        return Spent(tokens, round(self._costs[end] - self._costs[start], 8))


def model_calls(history: History, prices: Prices, last: int | None = None) -> list[ModelCall]:
    """The calls up to step `last`. The prices are those of the day on which the thread began."""
    index = history.index
    spent = index.spending if last is None else index.spending[: up_to(index.spending, last)]
    day = _first_day(history)
    calls = []
    for call in _with_corrections(spent):
        model = _model_at(index, call.step)
        cost = _cost(call, None if model is None else prices.rates(model, day))
        calls.append(ModelCall(call.step, call.prompt, call.output, cost))
    return calls


def estimated_cost(calls: Iterable[ModelCall]) -> float | None:
    """None unless every call has a price: a part of the cost would pass for all of it."""
    costs = [call.cost for call in calls]
    return round(sum(filter(None, costs)), 8) if costs and None not in costs else None


def context_size(history: History, report: int) -> int | None:
    """What the model was sent at `index.spending[report]`, if that tells of exactly one call.

    Some logs report once a turn. Such a sum is known by a whole round of tool use inside it: a
    call, its result, and the model's next reply.
    """
    spending, step_kinds = history.index.spending, history.kinds
    step, prompt = spending[report][:2]
    if prompt <= 0:
        return None
    call = step_kinds.find(kinds.CALL, spending[report - 1].step + 1 if report else 0, step)
    result = step_kinds.find(kinds.RESULT, call, step) if call >= 0 else -1
    later = range(step - 1, result, -1)[:_STEPS_SEARCHED_FOR_A_REPLY] if result >= 0 else ()
    messages = (each for each in later if step_kinds[each] == kinds.MESSAGE)
    is_sum = any(describe(history, each)[1].actor == "assistant" for each in messages)
    return None if is_sum else prompt


def first_time(history: History, steps: range) -> str | None:
    times = (describe(history, step)[1].time for step in steps[:_STEPS_SEARCHED_FOR_A_TIME])
    return next(filter(None, times), None)


def _first_day(history: History) -> str | None:
    time = first_time(history, range(1, history.last + 1)) if history.index.spending else None
    return time and time[:10]


def _model_at(index: Index, step: int) -> str | None:
    """Calls before the log first names a model are taken to be that model's."""
    return index.models[max(0, up_to(index.models, step) - 1)].id if index.models else None


def _cost(call: Spending, rates: Callable[[int], Rates] | None) -> float | None:
    """None also where the log gives only the output."""
    _, prompt, read, written, output = call
    if rates is None or prompt <= 0:
        return None
    tokens = (max(0, prompt - read - written), read, written, output)
    return sum(count * rate for count, rate in zip(tokens, rates(prompt), strict=True)) / 1e6


def _corrected(call: Spending, report: Spending) -> Spending | None:
    """A report with no prompt of its own adds to the call before it."""
    if report.prompt > 0:
        return None
    return Spending(call.step, *(a + b for a, b in zip(call[1:], report[1:], strict=True)))


def _with_corrections(spent: Iterable[Spending]) -> Iterator[Spending]:
    call = None
    for each in spent:
        corrected = call and _corrected(call, each)
        if call and not corrected:
            yield call
        call = corrected or each
    if call is not None:
        yield call
