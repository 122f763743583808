"""What looks wrong in an agent's behaviour, as opposed to damage to its log."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Literal, NamedTuple

from unspool.analysis.query import Query
from unspool.analysis.search import Search
from unspool.model.problem import Problem
from unspool.replay.history import History
from unspool.replay.index import Call, Index
from unspool.replay.step import describe
from unspool.replay.timeline import Timeline
from unspool.values.equality import equal
from unspool.values.preview import call_preview

REPEATS_THAT_MAKE_A_LOOP = 3


class Finding(NamedTuple):
    """Something suspect in the agent's behaviour at a step, such as a call that got no result."""

    step: int
    kind: Literal["tool error", "run error", "unanswered call", "repeated call"]
    message: str


def call_findings(history: History, *, running: bool = False) -> list[Finding]:
    """Unanswered and repeated calls. While `running`, the newest calls may yet be answered."""
    index = history.index
    calls = _distinct_calls(index)
    found = _repeats(calls, index)
    answered: dict[str, int] = {answer.call_id: answer.step for answer in index.answers}
    for call in calls:
        waiting = running and call.step >= calls[-1].step
        if answered.get(call.id, -1) < call.step and not waiting and not _abandoned(index, call):
            text = f"tool call {call.id}, {call_preview(call.name, call.arguments, 80)}"
            found.append(Finding(call.step, "unanswered call", f"{text}, is never answered"))
    return sorted(found)


def findings_of(history: History) -> list[Finding]:
    found = call_findings(history)
    for failure in history.index.failures:
        if failure.cause == "tool":
            # Of several results in one step, the index does not say which has failed.
            tools = " or ".join(dict.fromkeys(describe(history, failure.step)[1].tools))
            text = f"tool error{f' from {tools}' if tools else ''}: {failure.message}"
            found.append(Finding(failure.step, "tool error", text))
        elif failure.cause == "run":
            found.append(Finding(failure.step, "run error", f"run error: {failure.message}"))
    return sorted(found)


def findings_as_problems(timeline: Timeline) -> list[Problem]:
    """A thread's findings as problems, without those that a fork shares with its origin."""
    origin = timeline.origin
    shared = origin.step if origin and origin.kind == "branch" else None
    return [
        timeline.problem(finding.step, finding.message, "finding")
        for finding in findings_of(timeline.history)
        if shared is None or finding.step > shared
    ]


def broken_rules(
    name: str, timelines: Sequence[Timeline], never: Sequence[Query], expect: Sequence[Query]
) -> Iterator[Problem]:
    """Each step that a `never` query matches, and each `expect` query that no thread does."""
    for query, timeline in product(never, timelines):
        for step in Search(timeline.history, query).run():
            text = f"never {query.source}, but: {timeline.step(step).summary}"
            yield timeline.problem(step, text, "error")
    for query in expect:
        if not any(Search(each.history, query).run() for each in timelines):
            yield Problem(name, None, f"expected {query.source}, but no step matches")


def _distinct_calls(index: Index) -> list[Call]:
    """Each call once.

    The index lists a call again when its arguments grow or a restore repeats it.
    """
    calls: list[Call] = []
    open_at: dict[str, int] = {}
    restores = {rewind.step for rewind in index.rewinds}
    answers = iter(index.answers)
    answer = next(answers, None)
    for call in index.calls:
        while answer is not None and answer.step < call.step:
            open_at.pop(answer.call_id, None)
            answer = next(answers, None)
        if call.id in open_at:
            calls[open_at[call.id]] = call._replace(step=calls[open_at[call.id]].step)
        elif call.step not in restores:
            open_at[call.id] = len(calls)
            calls.append(call)
    return calls


def _repeats(calls: list[Call], index: Index) -> list[Finding]:
    found, run = [], 1
    restores = [rewind.step for rewind in index.rewinds]
    for earlier, call in zip(calls, calls[1:], strict=False):  # noqa: RUF007
        same = call.name == earlier.name and equal(call.arguments, earlier.arguments)
        restored = bisect_left(restores, earlier.step) != bisect_left(restores, call.step)
        run = run + 1 if same and not restored else 1
        if run == REPEATS_THAT_MAKE_A_LOOP:
            text = f"{call_preview(call.name, call.arguments, 80)} is repeated with the same"
            found.append(Finding(call.step, "repeated call", f"{text} arguments 3 times running"))
    return found


def _abandoned(index: Index, call: Call) -> bool:
    return any(rewind.target < call.step < rewind.step for rewind in index.rewinds)
