"""A thread's model calls, with their tokens and what they are estimated to have cost."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from unspool.replay.history import History
from unspool.replay.index import Spending, up_to
from unspool.replay.step import describe
from unspool.storage.prices import Prices

_STEPS_SEARCHED_FOR_A_TIME = 50


class ModelCall(NamedTuple):
    step: int
    # All that the model was sent, cache included: the size of its context at this call.
    prompt: int
    output: int
    # In US dollars; None where the model, or its price, is not known.
    cost: float | None


def model_calls(history: History, prices: Prices, last: int | None = None) -> list[ModelCall]:
    """The calls up to step `last`. The prices are those of the day on which the thread began."""
    index = history.index
    spent = index.spending if last is None else index.spending[: up_to(index.spending, last)]
    day = (first_time(history, range(1, history.last + 1)) or "")[:10] if spent else None
    calls = []
    for step, prompt, read, written, output in _with_corrections(spent):
        count = up_to(index.models, step) or min(1, len(index.models))
        rates = prices.rates(index.models[count - 1].id, day) if count else None
        cost = None
        if rates is not None:
            tokens = (prompt - read - written, read, written, output)
            cost = (
                sum(count * rate for count, rate in zip(tokens, rates(prompt), strict=True)) / 1e6
            )
        calls.append(ModelCall(step, prompt, output, cost))
    return calls


def estimated_cost(calls: Iterable[ModelCall]) -> float | None:
    """None unless every call has a price: a part of the cost would pass for all of it."""
    costs = [call.cost for call in calls]
    return round(sum(filter(None, costs)), 8) if costs and None not in costs else None


def first_time(history: History, steps: range) -> str | None:
    times = (describe(history, step)[1].time for step in steps[:_STEPS_SEARCHED_FOR_A_TIME])
    return next(filter(None, times), None)


def _with_corrections(spent: Iterable[Spending]) -> Iterator[Spending]:
    """A report with no prompt of its own adds to the call before it."""
    call = None
    for each in spent:
        if call is not None and each.prompt <= 0:
            call = Spending(call.step, *(a + b for a, b in zip(call[1:], each[1:], strict=True)))
            continue
        if call is not None:
            yield call
        call = each
    if call is not None:
        yield call
