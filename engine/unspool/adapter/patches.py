"""What steps change: summaries of patches, and the effects of a thread's steps in neutral terms.

The effects serve a format that copies the steps of any other, as the unspool log does.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from unspool.adapter.threads import ThreadView
from unspool.replay import kinds
from unspool.replay.doc import Splice, TextAppended
from unspool.replay.effects import Effects, effects_of
from unspool.replay.fold import OWN_ACTOR, Description
from unspool.replay.index import Failure, Label, Rewind, TrustChange, TurnEdge, facts_at
from unspool.replay.step import find_again
from unspool.values.preview import SUMMARY_WIDTH, clip, preview
from unspool.values.types import MISSING, Json

__all__ = [
    "OWN_ACTOR",
    "Effects",
    "Marks",
    "Splice",
    "TextAppended",
    "describe_patch",
    "find_step",
    "marks_at",
    "raw_records",
    "step_effects",
    "steps_that_change_trust",
    "write_summary",
]


def write_summary(writes: Sequence[tuple[str, str, Json]]) -> str:
    """One line for ops given as (name, pointer, value or MISSING)."""
    parts: list[str] = []
    width = SUMMARY_WIDTH if len(writes) == 1 else 40
    for name, pointer, value in writes[:8]:
        where = clip(pointer, 80) or "(all)"
        if value is MISSING:
            parts.append(f"{name} {where}")
        elif name in ("add", "replace", "set"):
            parts.append(f"{where} = {preview(value, width)}")
        else:
            parts.append(f"{name} {where} {preview(value, width)}")
    more = f", +{len(writes) - 8} more" if len(writes) > 8 else ""
    return ", ".join(parts) + more if parts else "(no ops)"


def describe_patch(ops: Json, time: str | None = None, actor: str | None = None) -> Description:
    """Describe a step of RFC 6902 ops, which need not be valid."""
    listed = [op for op in ops if type(op) is dict] if type(ops) is list else []
    writes = [(str(op.get("op")), _target(op), op.get("value", MISSING)) for op in listed]
    written = [op["value"] for op in listed if "value" in op and op.get("op") != "test"]
    summary = write_summary(writes)
    overwrites = any(
        name in ("add", "replace") and type(value) in (dict, list) and not pointer.endswith("/-")
        for name, pointer, value in writes
    )
    return Description(
        summary, time, actor, content=written, overwrite=summary if overwrites else None
    )


def _target(op: dict[str, Json]) -> str:
    path = op.get("path")
    target = path if type(path) is str else preview(path, 40)
    return f"{op['from']} → {target}" if type(op.get("from")) is str else target


# The effects of steps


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
    steps = zip(history.handles[1 : last + 1], history.kinds[1 : last + 1], strict=True)
    return (raw(ref) if kind < kinds.FAILED_PATCH else None for ref, kind in steps)


def steps_that_change_trust(thread: ThreadView) -> set[int]:
    return {change.step for change in thread._history.index.trust}


def find_step(thread: ThreadView, near: int, fingerprint: str | None) -> int | None:
    """The step with this fingerprint that is nearest to `near`, whose number may have shifted."""
    return find_again(thread._history, near, fingerprint)
