"""The checkpoints of one group, in the order that they were saved, as one timeline for each run."""

from collections import defaultdict
from collections.abc import Hashable
from pathlib import Path
from typing import NamedTuple

from unspool.formats.reader import Context, Reader, Work
from unspool.formats.swink.checkpoint_file import SavedFile, read_saved
from unspool.formats.swink.entries import EntryPool
from unspool.formats.swink.files import INTERRUPT_ENDING, Kind, thread_id
from unspool.formats.swink.folding import take_settings
from unspool.formats.swink.notes import STATE_NOT_SAVED, Aside, Saved
from unspool.formats.swink.runs import Runs
from unspool.formats.swink.telling import Standing, Teller, opening_of, starts_with
from unspool.model.origin import Origin
from unspool.replay.timeline import Timeline
from unspool.values.equality import equal
from unspool.values.fields import lenient
from unspool.values.types import Json

_STEPS_PER_SLICE = 50


class Told(NamedTuple):
    """A checkpoint that is on a timeline, and where that left the thread."""

    saved: SavedFile
    standing: Standing


class CheckpointReader(Reader):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._pool = EntryPool()
        self._runs: Runs | None = None
        # Every checkpoint ever seen, overwritten and pruned ones too.
        self._ranks: dict[SavedFile, tuple[int, ...]] = {}
        self._in_file: dict[str, list[SavedFile]] = {}
        self._told: defaultdict[Timeline, list[Told]] = defaultdict(list)

    def version(self, data: bytes) -> Work:
        context = self.context
        found = yield from read_saved(data, context.file, context.stem, self._pool)
        earlier = self._in_file.get(context.file, [])
        for number, saved in enumerate(found):
            for trouble in saved.troubles:
                context.report(*trouble)
            if number < len(earlier) and _same(earlier[number], saved):
                found[number] = earlier[number]
            else:
                self._ranks[saved] = self._rank(saved, earlier if len(found) == 1 else [])
        for saved in earlier:
            # Seen while it was being written in place.
            if saved.damage and saved not in found:
                del self._ranks[saved]
        self._in_file[context.file] = found
        name = thread_id(Path(context.file), found[0].kind, found[0].record)
        self._runs = self._runs or Runs(context, name)

    def caught_up(self) -> Work:
        if self._runs is None:
            return
        runs = _by_run(sorted(self._ranks, key=self._ranks.__getitem__))
        timelines = self._runs.arrange(list(runs))
        for key, checkpoints in runs.items():
            yield from self._bring_up_to_date(timelines[key], checkpoints)

    def _rank(self, saved: SavedFile, overwritten: list[SavedFile]) -> tuple[int, ...]:
        """What replaces a file comes after it, even if it is shorter or bears an older time."""
        rank: tuple[int, ...] = saved.rank
        if any(rank <= self._ranks[each] for each in overwritten if not each.damage):
            rank = (*max(self._ranks.values())[:3], len(self._ranks))
        return rank

    def _bring_up_to_date(self, timeline: Timeline, checkpoints: list[SavedFile]) -> Work:
        told, history = self._told[timeline], timeline.history
        kept = 0
        while kept < min(len(told), len(checkpoints)) and told[kept].saved is checkpoints[kept]:
            kept += 1
        # Policies save in the background, so an earlier turn's file can appear after a later one.
        del told[kept:]
        history.revise(told[-1].standing.last_step if told else 0)
        if not told:
            _start(timeline, checkpoints[0])
        _label(timeline, checkpoints[-1])
        for saved in checkpoints[kept:]:
            before = told[-1] if told else None
            teller = Teller(history, saved.file, before.standing if before else Standing())
            yield from _tell(teller, saved, before.saved if before else None)
            told.append(Told(saved, teller.finish()))


def _same(first: SavedFile, second: SavedFile) -> bool:
    return (
        first.damage == second.damage
        and equal(first.record, second.record)
        and [*map(id, first.history.entries)] == [*map(id, second.history.entries)]
    )


def _by_run(checkpoints: list[SavedFile]) -> dict[Hashable, list[SavedFile]]:
    """The run that saved last comes last. A checkpoint with no messages joins its neighbour's."""
    openings = [opening_of(saved.history.entries) for saved in checkpoints]
    key = next((opening for opening in openings if opening is not None), None)
    runs: dict[Hashable, list[SavedFile]] = {}
    for saved, opening in zip(checkpoints, openings, strict=True):
        key = key if opening is None else opening
        runs[key] = runs.pop(key, [])
        runs[key].append(saved)
    return runs


def _start(timeline: Timeline, first: SavedFile) -> None:
    with timeline.history.starting() as doc:
        take_settings(doc, first.record)
        doc.update_run(status="Pending")
        doc.set_trust("exact")
        if first.kind is Kind.INTERRUPT:
            doc.set_trust("partial", "an interrupt file holds no state")
        elif first.damage or not equal(_state_of(first, {}), {}):
            doc.set_trust("partial", STATE_NOT_SAVED)


def _label(timeline: Timeline, newest: SavedFile) -> None:
    timeline.file = newest.file
    timeline.metadata = lenient(newest.record, "metadata", dict) or {}
    ours = lenient(timeline.metadata, "unspool", dict) or {}
    timeline.origin = Origin.from_json(ours.get("origin")) or timeline.origin
    name = Path(newest.file).name
    if newest.kind is Kind.INTERRUPT and name.endswith(INTERRUPT_ENDING):
        timeline.origin = Origin(name.removesuffix(INTERRUPT_ENDING), None, "branch")


def _state_of(saved: SavedFile, if_unknown: Json) -> Json:
    if saved.record.get("state") is None:
        return if_unknown if saved.damage else {}
    return saved.record["state"]


def _tell(teller: Teller, saved: SavedFile, previous: SavedFile | None) -> Work:
    own, before = saved.history, teller.standing
    # Messages that damage has cut off were not taken back.
    is_damaged = saved.damage is not None or own.is_guess
    cut_short = is_damaged and starts_with(before.entries, own.entries)
    entries = before.entries if cut_short else own.entries
    for at in range(teller.head_for(entries, _state_of(saved, before.state)), len(entries)):
        teller.say(entries[at], own.lines[at], is_repeat=at in own.repeats)
        if at % _STEPS_PER_SLICE == 0:
            yield
    shown = {entry.identity for entry, _ in previous.history.lost} if previous else set()
    for entry, line in own.lost:
        if entry.identity not in shown:
            teller.add(entry.record, line, Aside("dropped by a restore", entry.message, True))
    for name, queue in saved.queues.items():
        for entry, line in zip(queue.entries, queue.lines, strict=True):
            if entry.message is None:
                teller.say(entry, line)
            else:
                teller.add(entry.record, line, Aside(f"queued {name}", entry.message))
        for entry, line in queue.lost:
            teller.add(entry.record, line, Aside("queued, but dropped by a restore", entry.message))
    if saved.damage is None or "created_at" in saved.record:
        is_whole = not is_damaged and all(entry.message for entry in entries)
        teller.save(
            saved.record, saved.line, Saved(saved.kind, is_whole, saved.id, saved.is_joined)
        )
    if saved.damage is not None:
        teller.add_damage(saved.record, *saved.damage)
    yield
