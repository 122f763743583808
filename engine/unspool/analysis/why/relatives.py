"""Following a value into a sub-agent, out to its parent, and into the origin of a fork."""

from bisect import bisect_right
from functools import lru_cache
from pathlib import Path

from unspool.analysis.why.appearances import in_conversation, in_state, inside, parts_of
from unspool.analysis.why.hops import Place
from unspool.analysis.why.values import Wanted
from unspool.errors import UnspoolError
from unspool.replay.step import describe
from unspool.replay.timeline import Timeline
from unspool.slices import Sliced
from unspool.storage.fork_list import source_of
from unspool.values.times import to_unix
from unspool.workspace.catalog import outdated_origin
from unspool.workspace.log import open_log

_STEPS_SEARCHED_FOR_A_TIME = 20


def time_near(timeline: Timeline, step: int, direction: int) -> float | None:
    """The time of this step, or of the nearest one that has a time, earlier (-1) or later (1)."""
    steps = range(step, step + direction * _STEPS_SEARCHED_FOR_A_TIME, direction)
    times = (describe(timeline.history, at)[1].time for at in steps if 0 < at <= timeline.last_step)
    return to_unix(next(filter(None, times), None))


def _is_later(place: Place, than: float | None) -> bool:
    return than is not None and (time_near(place.timeline, place.step, -1) or than) > than


def in_children(place: Place, wanted: Wanted) -> Sliced[list[Place]]:
    """For each sub-agent that had the value by then, the last place where it did."""
    now, found = time_near(place.timeline, place.step, 1), []
    for child in place.timeline.children():
        end = child.last_step
        spoken = yield from in_conversation(child, wanted, end)
        # A subgraph's messages may be its parent's as well.
        if place.call_id and any(each.call_id == place.call_id for each in spoken):
            continue
        held = yield from in_state(child, wanted, end)
        places = [it for it in (*spoken, *held) if it.step and not _is_later(it, now)]
        is_answer = place.kind == "result" and spoken and spoken[-1].kind == "message"
        if places and (is_answer or place.kind == "state" or held):
            found.append(max(places, key=lambda each: (each.kind == place.kind, each.step)))
    return found


def in_parent(place: Place, wanted: Wanted, *, same_place: bool = False) -> Sliced[Place | None]:
    """Where the parent had the value when it handed over; best, in the call that did so.

    With `same_place`, only under the same key, or in the very same call or result.
    """
    if (parent := place.timeline.parent_thread()) is None:
        return None
    then = time_near(place.timeline, max(place.step, 1), 1)
    end = parent.last_step
    if then is not None:
        end = bisect_right(range(1, end + 1), then, key=lambda at: time_near(parent, at, -1) or 0)
    spoken = yield from in_conversation(parent, wanted, end)
    held = yield from in_state(parent, wanted, end)
    if same_place:
        alike = (
            it for it in (*held, *spoken) if (it.path, it.call_id) == (place.path, place.call_id)
        )
        return next((it for it in alike if it.kind in (place.kind, "start")), None)
    calls = [each for each in spoken if each.kind == "argument"]
    if calls and place.kind == "message":
        return calls[0 if then is None else -1]
    # With no times, a later place may be the sub-agent's own output.
    places = sorted([*spoken, *held], key=lambda each: each.step)
    return (held[-1] if held and then is not None else places[0]) if places else None


def origin_thread(timeline: Timeline) -> Timeline | None:
    """The thread that this one was forked from, while that is still as it was."""
    return timeline.origin_thread() or _opened_origin(timeline)


@lru_cache(maxsize=1)  # Blame walks once for each write.
def _opened_origin(timeline: Timeline) -> Timeline | None:
    # A server is not opened from here, since the screen would have to wait for it.
    if not isinstance(source := source_of(Path(timeline.file)), Path):
        return None
    try:
        log, wanted = open_log(source), timeline.origin.thread if timeline.origin else None
        same = (each for each in log.workspace.catalog.threads() if each.source_id == wanted)
        return next(same, None) or log.timeline(wanted)
    except UnspoolError:
        return None


def differs_in_origin(place: Place, wanted: Wanted) -> bool:
    """Whether the origin had this very call or result at the cut, and without the value."""
    timeline, origin = place.timeline, place.timeline.origin
    # An unspool log says what was edited.
    source = origin_thread(timeline) if place.call_id and timeline.format != "unspool" else None
    if source is None or outdated_origin(timeline, source):
        return False
    cut = source.last_step if origin is None or origin.step is None else origin.step

    def namesakes(thread: Timeline, step: int) -> list[Place]:
        messages = thread.history.snapshot_at(min(step, thread.last_step)).messages.value
        parts = (part for message in messages for part in parts_of(thread, step, message))
        return [it for it in parts if (it.kind, it.call_id) == (place.kind, place.call_id)]

    # Some servers give every call the same id.
    count, theirs = len(namesakes(timeline, place.step)), namesakes(source, cut)
    return 0 < count <= len(theirs) and not inside(theirs[count - 1], wanted)


def in_origin(place: Place, wanted: Wanted) -> Sliced[Place | None]:
    timeline = place.timeline
    source = origin_thread(timeline) if timeline.origin else None
    if source is None or timeline.origin is None or outdated_origin(timeline, source):
        return None
    cut = source.last_step if timeline.origin.step is None else timeline.origin.step
    held = yield from in_state(source, wanted, min(cut, source.last_step))
    spoken = yield from in_conversation(source, wanted, min(cut, source.last_step))
    same = [each for each in (*held, *spoken) if each.path == place.path]
    return next(iter(same or spoken or held), None)
