"""Placing patches among messages. tirea stores two lists, with no order between them."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from unspool.formats.tirea.clues import CLEANUP_SOURCE, Clues
from unspool.formats.tirea.runtime import run_id_of, time_in_id
from unspool.values.fields import lenient
from unspool.values.types import Json

BY_TIME = "placed by its time, against the times in the messages' ids"
BY_TOOL = "placed after a result of the tool that wrote it"
BY_REPLY = "placed after the reply whose tokens it seems to count"
BY_NEIGHBOUR = "placed beside the nearest patch; nothing ties it to a message"
AT_END = "placed after all messages; nothing ties it to one"


class Place(NamedTuple):
    """A patch stands after `messages` messages. `inferred` is None if the file names the link."""

    messages: int
    inferred: str | None = None
    call_id: str | None = None


class Conversation:
    """Messages, indexed by everything that a patch can be tied to."""

    def __init__(self, messages: Sequence[Json]) -> None:
        self.messages = messages
        self.replies: list[int] = []
        self.of_run: defaultdict[str, list[int]] = defaultdict(list)
        self.calls: defaultdict[str, list[int]] = defaultdict(list)
        self.results: defaultdict[str, list[int]] = defaultdict(list)
        self.results_of_tool: defaultdict[str, list[int]] = defaultdict(list)
        self.all_results: list[int] = []
        tools: dict[str, str] = {}
        for at, message in enumerate(messages):
            if run_id := run_id_of(message):
                self.of_run[run_id].append(at)
            if lenient(message, "role", str) == "assistant":
                self.replies.append(at)
            for call in lenient(message, "tool_calls", list) or []:
                if call_id := lenient(call, "id", str):
                    self.calls[call_id].append(at)
                    tools[call_id] = lenient(call, "name", str) or ""
            if call_id := lenient(message, "tool_call_id", str):
                self.results[call_id].append(at)
                self.results_of_tool[tools.get(call_id, "")].append(at)
                self.all_results.append(at)
        self._timed, self._times = _orderly_times(messages)

    def count_by(self, time: int) -> int | None:
        """How many messages there were at `time`, if their ids tell."""
        if not self._times:
            return None
        earlier = bisect_right(self._times, time)
        return self._timed[earlier] if earlier < len(self._timed) else len(self.messages)

    def run_start(self, run_id: str, first: int) -> tuple[int, int] | None:
        """The span of the run's input messages, looking from message `first` on."""
        start = _next(self.of_run.get(run_id, ()), first)
        if start is None:
            return None
        end = start
        while end < len(self.messages) and _is_input(self.messages[end], run_id):
            end += 1
        return start, end

    def run_end(self, run_id: str, time: int | None, *, goes_on: bool) -> int | None:
        """How many messages there were when a run ended, or paused if it `goes_on` later."""
        own = self.of_run.get(run_id)
        if not own:
            return None
        by_time = self.count_by(time) if time and goes_on else None
        return own[-1] + 1 if by_time is None else min(own[-1] + 1, by_time)


def place_patches(talk: Conversation, patches: Sequence[Clues], first: int) -> list[Place]:
    """A place for each patch, in order, and none before message `first`."""
    named = _named_places(talk, patches, first)
    limits, limit = [], len(talk.messages)
    for place in reversed(named):
        limit = place.messages if place else limit
        limits.append(limit)
    limits.reverse()
    places: list[Place | None] = []
    cursor, result_taken = first, first
    for _, group in groupby(range(len(patches)), lambda at: named[at] or patches[at].source):
        indexes = list(group)
        results = _results_for(talk, patches[indexes[0]].tool, result_taken, len(indexes))
        for at, result in zip(indexes, results, strict=True):
            place = named[at] or _guess(talk, patches[at], result, cursor, limits[at])
            if place:
                cursor = max(cursor, place.messages)
                place = place._replace(messages=cursor)
            places.append(place)
        result_taken = cursor
    return _fill_gaps(places, len(talk.messages))


def _named_places(talk: Conversation, patches: Sequence[Clues], first: int) -> list[Place | None]:
    """The places of patches that name a call or a run."""
    last_mention = {clues.run.id: at for at, clues in enumerate(patches) if clues.run}
    places: list[Place | None] = []
    cursor = first
    # Models use call ids again, so each result answers for one patch only.
    unclaimed: dict[str, int] = {}
    for at, clues in enumerate(patches):
        count = None
        if clues.call_id and clues.tool:
            count = _after_call(talk, clues.call_id, unclaimed.get(clues.call_id, first), cursor)
            unclaimed[clues.call_id] = count or first
        elif clues.run and clues.run.outcome:
            goes_on = last_mention[clues.run.id] > at
            count = talk.run_end(clues.run.id, clues.time, goes_on=goes_on)
        elif clues.run and (span := talk.run_start(clues.run.id, cursor)):
            count = span[1]
        cursor = cursor if count is None else max(cursor, count)
        places.append(None if count is None else Place(cursor))
    for at in reversed(range(len(patches) - 1)):
        if patches[at].source == CLEANUP_SOURCE and (
            patches[at + 1].run or patches[at + 1].source == CLEANUP_SOURCE
        ):
            places[at] = places[at + 1]
    return places


def _after_call(talk: Conversation, call_id: str, unclaimed: int, cursor: int) -> int | None:
    # Parallel calls may finish out of order, so look back as far as the reply that made them.
    replies_before = bisect_left(talk.replies, cursor)
    reply = talk.replies[replies_before - 1] if replies_before else 0
    found = _next(talk.results.get(call_id, ()), max(unclaimed, reply))
    if found is None:
        found = _next(talk.calls.get(call_id, ()), max(unclaimed, reply))
    return None if found is None else found + 1


def _results_for(talk: Conversation, tool: str | None, first: int, count: int) -> list[int | None]:
    """Share `count` patches in a row among the tool's next results in a row."""
    own = talk.results_of_tool.get(tool, []) if tool else []
    start = bisect_left(own, first)
    if start == len(own):
        return [None] * count
    among_all = bisect_left(talk.all_results, own[start])
    pairs = zip(
        own[start : start + count], talk.all_results[among_all : among_all + count], strict=False
    )
    row = [mine for mine, any_tool in pairs if mine == any_tool]
    return [row[at * len(row) // count] for at in range(count)]


def _guess(
    talk: Conversation, clues: Clues, result: int | None, cursor: int, limit: int
) -> Place | None:
    if clues.time and (count := talk.count_by(clues.time)) is not None:
        return _by_time(talk, clues.tool, max(min(count, limit), cursor), limit)
    if result is not None and result < limit:
        return Place(result + 1, BY_TOOL, talk.messages[result]["tool_call_id"])
    reply = _next(talk.replies, cursor) if clues.counts_tokens else None
    return Place(reply + 1, BY_REPLY) if reply is not None and reply < limit else None


def _by_time(talk: Conversation, tool: str | None, count: int, limit: int) -> Place:
    """A tool writes a little before or after its result is made; that result names its call."""
    own = talk.results_of_tool.get(tool, []) if tool else []
    replies_before = bisect_left(talk.replies, count)
    turn_start = talk.replies[replies_before - 1] if replies_before else 0
    turn_end = min(limit, _next(talk.replies, count) or limit)
    at = bisect_left(own, count)
    near = [each for each in own[max(at - 1, 0) : at + 1] if turn_start <= each < turn_end]
    return Place(count, BY_TIME, talk.messages[near[0]]["tool_call_id"] if near else None)


def _fill_gaps(places: list[Place | None], end: int) -> list[Place]:
    known = next(filter(None, places), None)
    if known is None:
        return [Place(end, AT_END if end else None)] * len(places)
    filled = []
    for place in places:
        known = place or known
        filled.append(place or Place(known.messages, BY_NEIGHBOUR))
    return filled


def _orderly_times(messages: Sequence[Json]) -> tuple[list[int], list[int]]:
    """The most messages whose times ascend, and those times: a client may supply any id."""
    times = [time_in_id(message) for message in messages]
    tails: list[int] = []
    lengths: list[tuple[int, int, int]] = []
    for at, time in enumerate(times):
        if time is not None:
            length = bisect_right(tails, time)
            tails[length : length + 1] = [time]
            lengths.append((at, time, length))
    chosen: list[tuple[int, int]] = []
    for at, time, length in reversed(lengths):
        if length == len(tails) - len(chosen) - 1:
            chosen.append((at, time))
    chosen.reverse()
    return [at for at, _ in chosen], [time for _, time in chosen]


def _is_input(message: Json, run_id: str) -> bool:
    return (
        run_id_of(message) == run_id
        and message["metadata"].get("step_index") is None
        and message.get("role") != "assistant"
    )


def _next(positions: Sequence[int], first: int) -> int | None:
    at = bisect_left(positions, first)
    return positions[at] if at < len(positions) else None
