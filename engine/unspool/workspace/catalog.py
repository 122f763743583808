"""The threads of a log: their ids, their family tree, and choosing one."""

import contextlib
from collections import defaultdict
from collections.abc import Container, Iterator
from pathlib import Path
from typing import NamedTuple

from unspool.errors import SourceError, ThreadChoiceError
from unspool.model.problem import Problem
from unspool.replay.step import fingerprint
from unspool.replay.timeline import Timeline
from unspool.storage.folders import identity_of
from unspool.values.preview import clip

_IDS_LISTED = 20


class Place(NamedTuple):
    """Where a file stands in what was opened.

    When ids collide, the thread from the shallowest file keeps the plain id.
    """

    depth: int
    relative_path: str


def free_name(wanted: str, taken: Container[str]) -> str:
    """`wanted`, or else `wanted-2`, `wanted-3` and so on."""
    name, number = wanted, 1
    while name in taken:
        number += 1
        name = f"{wanted}-{number}"
    return name


class Catalog:
    """Every open thread, under an id that is unique in the workspace."""

    def __init__(self) -> None:
        self.timelines: dict[str, Timeline] = {}
        # Counts additions, removals and renamings.
        self.changes = 0
        self._places: dict[Timeline, Place] = {}
        self._by_source_id: defaultdict[str, list[Timeline]] = defaultdict(list)

    def __contains__(self, timeline: Timeline) -> bool:
        return timeline in self._places

    def add(self, timeline: Timeline, place: Place) -> None:
        self._places[timeline], timeline.family = place, self
        self._by_source_id[timeline.source_id].append(timeline)
        holder = self.timelines.get(timeline.source_id)
        if holder is not None and self._places[holder] <= place:
            self._name(timeline, f"{timeline.source_id}@{place.relative_path}")
        else:
            if holder is not None:
                del self.timelines[holder.id]
                self._name(holder, f"{holder.id}@{self._places[holder].relative_path}")
            self._name(timeline, timeline.source_id)

    def remove(self, timeline: Timeline) -> Place:
        del self.timelines[timeline.id]
        self._by_source_id[timeline.source_id].remove(timeline)
        self.changes += 1
        return self._places.pop(timeline)

    def rename(self, timeline: Timeline, source_id: str) -> None:
        place = self.remove(timeline)
        timeline.source_id = source_id
        self.add(timeline, place)

    def retire(self, timeline: Timeline) -> None:
        """Free a thread's id for the run that has overwritten it."""
        place = self.remove(timeline)
        timeline.retired = True
        self._places[timeline] = place
        self._by_source_id[timeline.source_id].append(timeline)
        self._name(timeline, f"{timeline.id}~overwritten")

    def _name(self, timeline: Timeline, wanted: str) -> None:
        name = free_name(wanted, self.timelines)
        timeline.id = name
        self.timelines[name] = timeline
        self.changes += 1

    # Lineage

    def parent_of(self, timeline: Timeline) -> Timeline | None:
        return self._nearest(timeline, timeline.parent, None)

    def threads(self) -> list[Timeline]:
        return list(self.timelines.values())

    def children_of(self, timeline: Timeline) -> list[Timeline]:
        named = (each for each in self.threads() if each.parent == timeline.source_id)
        return [each for each in named if self.parent_of(each) is timeline]

    def origin_of(self, timeline: Timeline) -> Timeline | None:
        origin = timeline.origin
        return self._nearest(timeline, origin.thread, origin.path) if origin else None

    def above(self, timeline: Timeline) -> Timeline | None:
        """The thread that this one is listed under."""
        return self.origin_of(timeline) or self.parent_of(timeline)

    def successor_of(self, retired: Timeline) -> Timeline | None:
        """The thread of the new run that best continues what one was watching."""
        same_file = [
            each
            for each in self.timelines.values()
            if each.file == retired.file and not each.retired
        ]
        same_id = [each for each in same_file if each.source_id == retired.source_id]
        return next(iter(same_id or same_file), None)

    def _nearest(self, to: Timeline, source_id: str | None, path: str | None) -> Timeline | None:
        known = self._by_source_id.get(source_id, ()) if source_id is not None else ()
        candidates = [each for each in known if each is not to]
        if len(candidates) < 2:
            return candidates[0] if candidates else None

        def distance(other: Timeline) -> tuple[object, ...]:
            return (
                other.retired != to.retired,
                path is None or identity_of(other.file) != path,
                other.file != to.file,
                Path(other.file).parent != Path(to.file).parent,
                self._places[other],
            )

        return min(candidates, key=distance)

    def tree(self) -> list[tuple[Timeline, int]]:
        """Every thread with its depth, each after the one it is listed under. Loops are cut."""
        children: defaultdict[Timeline | None, list[Timeline]] = defaultdict(list)
        for timeline in self.timelines.values():
            children[self.above(timeline)].append(timeline)
        rows: list[tuple[Timeline, int]] = []
        seen: set[Timeline] = set()
        roots = sorted(children[None], key=lambda each: self._places[each].depth)
        for root in (*roots, *self.timelines.values()):
            pending = [(root, 0)]
            while pending:
                timeline, depth = pending.pop()
                if timeline not in seen:
                    seen.add(timeline)
                    rows.append((timeline, depth))
                    pending += [(child, depth + 1) for child in reversed(children[timeline])]
        return rows

    def relatives(self, timeline: Timeline) -> Iterator[Timeline]:
        """The other threads of the same file that hang from the same top-level thread."""
        family: list[Timeline] = []
        for member, depth in self.tree():
            if depth == 0:
                if timeline in family:
                    break
                family = []
            family.append(member)
        return (each for each in family if each is not timeline and each.file == timeline.file)

    def loops(self) -> Iterator[Timeline]:
        """One thread of each set whose parent or origin links lead in a circle."""
        return (each for each, depth in self.tree() if depth == 0 and self.above(each))

    def problems(self) -> Iterator[Problem]:
        """The damage in each thread's steps, and what is wrong with the links between threads."""
        for timeline in self.timelines.values():
            yield from timeline.damage()
        for timeline in self.loops():
            yield timeline.problem(0, "its parent links lead in a circle", "warning")
        for timeline in self.timelines.values():
            source = self.origin_of(timeline) if timeline.origin else None
            if source and not source.is_unread and (text := outdated_origin(timeline, source)):
                yield timeline.problem(0, text, "warning")

    # Choosing

    def choose(self, wanted: str | None) -> Timeline:
        """The thread with this id or unique prefix; with None, the only top-level one."""
        if wanted is None:
            return self._only(self.top_level(), "there are several threads")
        if wanted in self.timelines:
            return self.timelines[wanted]
        matches = [each for name, each in self.timelines.items() if name.startswith(wanted)]
        if not matches:
            have = _listed(list(self.timelines.values()))
            raise ThreadChoiceError(
                f"there is no thread '{clip(wanted, 80)}'; the threads are {have}"
            )
        # A branch's id extends its thread's, which must not make every prefix of that ambiguous.
        stem = min(matches, key=lambda each: len(each.id))
        if all(each is stem or each.id.startswith(f"{stem.id}~") for each in matches):
            return stem
        return self._only(matches, f"several threads start with '{clip(wanted, 80)}'")

    def top_level(self) -> list[Timeline]:
        threads = [each for each in self.timelines.values() if not each.retired]
        defaults = [each for each in threads if each.is_default and not self.origin_of(each)]
        # A default thread stands for the others of its own format only.
        spoken_for = {each.format for each in defaults}
        roots = (each for each in threads if each.parent is None and each.origin is None)
        return (
            [*defaults, *(each for each in roots if each.format not in spoken_for)]
            or [each for each in threads if self.above(each) is None]
            or threads
        )

    def _only(self, candidates: list[Timeline], trouble: str) -> Timeline:
        if len(candidates) == 1:
            return candidates[0]
        if not candidates:
            raise ThreadChoiceError("there are no threads")
        raise ThreadChoiceError(f"{trouble}; choose one with --thread: {_listed(candidates)}")


def _listed(timelines: list[Timeline]) -> str:
    more = len(timelines) - _IDS_LISTED
    names = ", ".join(clip(each.id, 200) for each in timelines[:_IDS_LISTED])
    return f"{names} and {more:,} more" if more > 0 else names


def outdated_origin(fork: Timeline, source: Timeline) -> str | None:
    """A warning, if `source` is where the fork came from but has been rewritten or run again."""
    origin = fork.origin
    if not origin or not origin.fingerprint or origin.step is None:
        return None
    is_its_file = identity_of(source.file) == origin.path or source.file == fork.file
    if origin.thread != source.source_id or fork is source or not is_its_file:
        return None
    with contextlib.suppress(SourceError):
        history = source.history
        if origin.step <= history.last and fingerprint(history, origin.step) == origin.fingerprint:
            return None
    return (
        f"step {origin.step} of '{source.id}' is no longer the one that '{fork.id}' was forked at"
    )
