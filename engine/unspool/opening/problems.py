"""Everything found wrong while reading, from wherever it was noted."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from unspool.errors import SourceError
from unspool.model.problem import Problem
from unspool.opening.catalog import Catalog
from unspool.opening.detection import NotALog
from unspool.opening.group import Group
from unspool.replay.step import fingerprint


def gather_problems(
    refusals: Mapping[Path, SourceError], groups: Iterable[Group], catalog: Catalog
) -> list[Problem]:
    unopened = ((path, error) for path, error in refusals.items() if not isinstance(error, NotALog))
    found = [Problem(str(path), None, str(error)) for path, error in unopened]
    found += [problem for group in groups for problem in group.problems()]
    found += [problem for timeline in catalog.timelines.values() for problem in timeline.damage()]
    found += _lineage_problems(catalog)
    return sorted(found, key=lambda problem: (problem.file, problem.line or 0))


def _lineage_problems(catalog: Catalog) -> Iterator[Problem]:
    for timeline in catalog.loops():
        yield timeline.problem(0, "its parent links lead in a circle", "warning")
    for timeline in catalog.timelines.values():
        origin = timeline.origin
        source = catalog.origin_of(timeline) if origin and origin.fingerprint else None
        if origin is None or origin.step is None or source is None or source.load:
            continue
        try:
            history = source.history
            same = (
                origin.step <= history.last
                and fingerprint(history, origin.step) == origin.fingerprint
            )
        except SourceError:
            same = False
        if not same:
            text = (
                f"step {origin.step} of '{source.id}' is no longer the one that this was forked at"
            )
            yield timeline.problem(0, text, "warning")
