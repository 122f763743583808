"""Everything found wrong while reading, from wherever it was noted."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from unspool.errors import SourceError
from unspool.model.problem import Problem
from unspool.opening.catalog import Catalog
from unspool.opening.detection import NotALog
from unspool.opening.group import Group
from unspool.replay.step import fingerprint
from unspool.replay.timeline import Timeline
from unspool.storage.folders import real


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
        source = catalog.origin_of(timeline) if timeline.origin else None
        if source and not source.load and (text := outdated_origin(timeline, source)):
            yield timeline.problem(0, text, "warning")


def outdated_origin(fork: Timeline, source: Timeline) -> str | None:
    """Says so if `source` is where the fork came from, but has been rewritten or run again."""
    origin = fork.origin
    if not origin or not origin.fingerprint or origin.step is None:
        return None
    is_its_file = str(real(source.file)) == origin.path or source.file == fork.file
    if origin.thread != source.source_id or fork is source or not is_its_file:
        return None
    with contextlib.suppress(SourceError):
        history = source.history
        if origin.step <= history.last and fingerprint(history, origin.step) == origin.fingerprint:
            return None
    return (
        f"step {origin.step} of '{source.id}' is no longer the one that '{fork.id}' was forked at"
    )
