"""Blame, why, search, compare and fork as functions. docs/python.md describes them."""

import os
from collections.abc import Iterable, Mapping, Sequence

from unspool.analysis.blame import changes_of
from unspool.analysis.differences import comparison_row
from unspool.analysis.query import parse_query
from unspool.analysis.search import Search
from unspool.analysis.why.causes import blame_row
from unspool.analysis.why.starts import find_start
from unspool.analysis.why.tracer import trace
from unspool.errors import MissingValue, Refusal
from unspool.model.row import Row
from unspool.replay.timeline import Timeline
from unspool.slices import finish
from unspool.values.codec import dumps
from unspool.values.pointer import lookup, parse_pointer
from unspool.values.types import MISSING, Json


def blame(timeline: Timeline, pointer: str) -> list[Row]:
    """Each step that really changed the value. Raises if there is never a value there."""
    path, history = parse_pointer(pointer), timeline.history
    rows = [Row(blame_row(timeline, path, change)) for change in changes_of(history, path)]
    if not rows and lookup(history.snapshot_at(0).state.value, path) is MISSING:
        raise MissingValue(f"there is never a value at {pointer}")
    return rows


def why(
    timeline: Timeline,
    pointer: str | None = None,
    at: int | str = "end",
    *,
    argument: str | None = None,
    result: str | None = None,
    text: str | None = None,
    call: str | None = None,
) -> list[Row]:
    """The hops of a value, newest first, so that the last is its origin."""
    start = finish(find_start(timeline.at(at), pointer, argument, result, text, call))
    return list(map(Row, finish(trace(start)).to_json()))


def search(timeline: Timeline, query: str) -> list[Row]:
    """The steps that match a query."""
    hits = Search(timeline.history, parse_query(query)).run()
    return [Row(timeline.step(hit).to_json() | {"thread": timeline.id}) for hit in hits]


def compare(
    first: Timeline,
    second: Timeline,
    *,
    only: Iterable[str] | str | None = None,
    ignore: Iterable[str] = (),
) -> Row:
    """Where two threads diverge, and how they differ. `same` is the command's verdict."""
    from unspool.analysis.compare import Comparison
    from unspool.analysis.scope import Scope

    return Row(comparison_row(Comparison(first, second, Scope.of(only, ignore)).run()))


def fork(
    timeline: Timeline,
    at: int | str = "end",
    *,
    set: Mapping[str, Json] | None = None,
    edits: Sequence[Json] = (),
    message: str | None = None,
    edit_message: Mapping[int, str] | None = None,
    result: Json = MISSING,
    arguments: Json = MISSING,
    call: str | None = None,
    system_prompt: str | None = None,
    model: str | None = None,
    before: bool = False,
    pending: str = "keep",
    to: str = "unspool",
    out: str | os.PathLike[str] | None = None,
    id: str | None = None,
) -> Row:
    """Write a new thread that goes on from a step. The arguments are the command's flags."""
    from unspool.branching.edits import Edits
    from unspool.branching.fork import ForkRequest, plan_fork
    from unspool.branching.step_edits import with_step_edits
    from unspool.sources.source import require_path

    if pending not in ("keep", "move", "stand-in"):
        raise Refusal(f"pending is keep, move or stand-in, not {pending!r}")
    added = () if message is None else (message,)
    changes = Edits(
        list((set or {}).items()), edits, edit_message or {}, added, system_prompt, model
    )
    given = [
        [] if each is MISSING else [each if type(each) is str else dumps(each)]
        for each in (result, arguments)
    ]
    changes = with_step_edits(changes, timeline.at(at), given[0], given[1], call)
    place = None if out is None else require_path(out)
    request = ForkRequest(at, before, changes, to, place, id, pending)  # type: ignore[arg-type]
    plan = plan_fork(timeline, request, timeline.family.threads() if timeline.family else ())
    plan.save()
    return Row(plan.to_json())
