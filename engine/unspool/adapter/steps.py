"""What the steps of a thread did, for formats that copy them one by one into a fork."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from unspool.adapter.threads import ThreadView
from unspool.replay import kinds
from unspool.replay.doc import Splice, TextAppended
from unspool.replay.effects import Effects, effects_of
from unspool.replay.fold import OWN_ACTOR
from unspool.replay.index import Failure, Label, Rewind, TrustChange, TurnEdge, facts_at
from unspool.replay.step import find_again

__all__ = [
    "OWN_ACTOR",
    "Effects",
    "Marks",
    "Splice",
    "TextAppended",
    "find_step",
    "marks_at",
    "raw_records",
    "step_effects",
    "steps_that_change_trust",
]


class Marks(NamedTuple):
    """What the fold noted about one step, apart from its edits."""

    turn_edges: Sequence[TurnEdge]
    checkpoints: Sequence[Label]
    failures: Sequence[Failure]
    rewinds: Sequence[Rewind]
    trust: Sequence[TrustChange]


def step_effects(thread: ThreadView, first: int, last: int) -> Iterator[Effects]:
    """The edits that steps `first` to `last` made, both included."""
    return effects_of(thread._history, first, last)


def marks_at(thread: ThreadView, step: int) -> Marks:
    index = thread._history.index
    return Marks(
        facts_at(index.turn_edges, step),
        facts_at(index.checkpoints, step),
        facts_at(index.failures, step),
        facts_at(index.rewinds, step),
        facts_at(index.trust, step),
    )


def raw_records(thread: ThreadView, last: int) -> Iterator[bytes | None]:
    """`thread.raw` of steps 1 to `last`, but faster. None also for a step that was not folded."""
    history = thread._history
    raw = history.store.raw
    steps = zip(history.refs[1 : last + 1], history.kinds[1 : last + 1], strict=True)
    return (raw(ref) if kind < kinds.FAILED_PATCH else None for ref, kind in steps)


def steps_that_change_trust(thread: ThreadView) -> set[int]:
    return {change.step for change in thread._history.index.trust}


def find_step(thread: ThreadView, near: int, fingerprint: str | None) -> int | None:
    """The step with this fingerprint that is nearest to `near`, whose number may have shifted."""
    return find_again(thread._history, near, fingerprint)
