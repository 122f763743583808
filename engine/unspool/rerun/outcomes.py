"""Grouping repeated runs by what the agent did, to tell an edit's effect from chance."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from unspool.analysis.signatures import call_signature
from unspool.model.message import ToolCall
from unspool.rerun.recording import Recording
from unspool.values.preview import call_preview


class Outcome(NamedTuple):
    """`key` is equal for runs that made the same calls and ended with the same status."""

    key: tuple[int | None, tuple[int, ...]]
    calls: list[str]
    answer: str
    path: Path


class Group(NamedTuple):
    """Runs that did the same. A model words its last answer anew each time, so those may differ."""

    outcomes: list[Outcome]
    answers: Counter[str]


def outcome_of(recording: Recording) -> Outcome:
    calls = [call for thread in recording.threads for call in thread.history.index.calls]
    # Parallel calls and threads finish in any order.
    shapes = sorted(call_signature(ToolCall(it.id, it.name, it.arguments)) for it in calls)
    replies = (it for it in reversed(recording.main.at("end").messages) if it.role == "assistant")
    return Outcome(
        (recording.exit_status, tuple(shapes)),
        [call_preview(call.name, call.arguments, 100) for call in calls],
        next((each.content for each in replies), ""),
        recording.path,
    )


def grouped(outcomes: Iterable[Outcome]) -> list[Group]:
    """The most common first."""
    groups: dict[object, Group] = {}
    for outcome in outcomes:
        group = groups.setdefault(outcome.key, Group([], Counter()))
        group.outcomes.append(outcome)
        group.answers[outcome.answer] += 1
    return sorted(groups.values(), key=lambda group: -len(group.outcomes))
