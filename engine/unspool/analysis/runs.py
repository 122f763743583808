"""Many threads at once: which of them match a query, in what order, and at which steps."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from unspool.analysis.query import THREAD_FIELDS, Query, Term
from unspool.analysis.search import Search
from unspool.model.run_state import TERMINAL_STATUSES
from unspool.replay.step import Step, description_of
from unspool.replay.timeline import Timeline
from unspool.values.equality import leaves
from unspool.values.preview import one_line
from unspool.values.times import to_unix

_BEFORE_A_MATCH = 30
_SNIPPET_LENGTH = 200


class Order(NamedTuple):
    """A way to sort threads. A thread whose value is None goes last."""

    value: Callable[[Timeline], Any]
    largest_first: bool = True


def title_of(timeline: Timeline) -> str | None:
    return timeline.title or (timeline.summary.prompt if timeline.summary else None)


def last_activity(timeline: Timeline) -> float | None:
    return to_unix((timeline.summary and timeline.summary.updated_at) or timeline.listed_time)


def _figure(name: str) -> Callable[[Timeline], Any]:
    return lambda timeline: getattr(timeline.summary, name, None)


def _cost(timeline: Timeline) -> float | None:
    summary = timeline.summary
    return summary and (summary.estimated_cost if summary.cost is None else summary.cost)


def _urgency(timeline: Timeline) -> tuple[int, str] | None:
    if timeline.summary is None:
        return None
    status = timeline.summary.status
    return {"Failed": 0, "Cancelled": 1, "Completed": 3, "Unknown": 4}.get(status, 2), status


ORDERS = {
    "status": Order(_urgency, largest_first=False),
    "title": Order(lambda it: (title_of(it) or it.id).casefold(), largest_first=False),
    "project": Order(lambda it: it.project, largest_first=False),
    "activity": Order(last_activity),
    "duration": Order(_figure("seconds")),
    "steps": Order(_figure("steps")),
    "tokens": Order(_figure("tokens")),
    "cost": Order(_cost),
    "errors": Order(_figure("errors")),
}


def in_order(timelines: Iterable[Timeline], key: str, *, reverse: bool = False) -> list[Timeline]:
    """Sorted by one of `ORDERS`; of equals, the newest is first."""
    order = ORDERS[key]
    newest = sorted(timelines, key=lambda each: -(last_activity(each) or 0))
    known = [each for each in newest if order.value(each) is not None]
    known.sort(key=order.value, reverse=order.largest_first != reverse)
    return known + [each for each in newest if order.value(each) is None]


def step_query(query: Query) -> Query | None:
    """The terms that are about steps, if there are any."""
    terms = tuple(term for term in query.terms if term.field not in THREAD_FIELDS)
    return Query(query.source, terms) if terms else None


def meets_thread_terms(timeline: Timeline, query: Query) -> bool:
    """Judged by the thread's summary. Without one, only its format and listed time are known."""
    terms = (term for term in query.terms if term.field in THREAD_FIELDS)
    return all(_holds(term, timeline) == (not term.negated) for term in terms)


def _holds(term: Term, timeline: Timeline) -> bool | None:
    summary, wanted = timeline.summary, term.text.casefold()
    if term.field == "format":
        return timeline.format.startswith(wanted)
    if term.field == "since":
        moment = term.operand if term.operator == "date" else time.time() - term.operand
        return None if (last := last_activity(timeline)) is None else bool(last >= moment)
    if summary is None:
        return None
    if term.field == "model":
        return wanted in (summary.model or "").casefold()
    is_running = summary.status not in (*TERMINAL_STATUSES, "Unknown")
    return summary.status.casefold().startswith(wanted) or (
        is_running and "running".startswith(wanted)
    )


def searches(
    visited: Iterable[Timeline | None], query: Query
) -> Iterator[tuple[Timeline, list[int]] | None]:
    """Each visited thread that matches, with its matching steps; None is a moment to pause.

    A query with only thread terms gives no steps. Read the steps at once: a thread of a large
    folder is put away when the next is visited.
    """
    for_steps = step_query(query)
    for timeline in visited:
        if timeline is None or not meets_thread_terms(timeline, query):
            yield None
        elif for_steps is None:
            yield timeline, []
        else:
            search = Search(timeline.history, for_steps)
            yield from search.update()
            yield (timeline, search.hits) if search.hits else None


def snippet(step: Step, query: Query) -> str:
    """One line that shows why the step matched: the text around a word, or else its summary."""
    words = [word.lower() for word in query.words]
    if words and words[0] not in step.summary[: 2 * _BEFORE_A_MATCH].lower():
        for text in leaves(list(description_of(step).content)):
            if type(text) is str and (at := text.lower().find(words[0])) >= 0:
                start = max(0, at - _BEFORE_A_MATCH)
                return "…" * bool(start) + one_line(text[start : start + _SNIPPET_LENGTH])
    return one_line(step.error or step.summary, _SNIPPET_LENGTH)
