"""Placing patches among messages. tirea stores two lists, with no order between them."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from unspool.formats.tirea.records import CLEANUP_SOURCE, PatchInfo, run_id_of, time_in_id
from unspool.values.fields import lenient
from unspool.values.types import Json

BY_TIME = "placed by its time, against the times in the messages' ids"
BY_TOOL = "placed after a result of the tool that wrote it"
BY_REPLY = "placed after the reply whose tokens it seems to count"
BY_NEIGHBOUR = "placed beside the nearest patch; nothing ties it to a message"
AT_END = "placed after all messages; nothing ties it to one"


class Place(NamedTuple):
    """Where a patch goes: after `messages` messages. `inferred` says how, if that is a guess."""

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
        self._timed, self._times = _ascending_times(messages)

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

    def run_end(self, run_id: str, time: int | None, *, resumes: bool) -> int | None:
        """How many messages there were when a run ended, or paused if it `resumes` later."""
        own = self.of_run.get(run_id)
        if not own:
            return None
        by_time = self.count_by(time) if time and resumes else None
        return own[-1] + 1 if by_time is None else min(own[-1] + 1, by_time)


def place_patches(
    conversation: Conversation, patches: Sequence[PatchInfo], first: int
) -> list[Place]:
    """A place for each patch, in order, and none before message `first`."""
    named = _named_places(conversation, patches, first)
    limits, limit = [], len(conversation.messages)
    for place in reversed(named):
        limit = place.messages if place else limit
        limits.append(limit)
    limits.reverse()
    places: list[Place | None] = []
    cursor, result_taken = first, first
    for _, group in groupby(range(len(patches)), lambda at: named[at] or patches[at].source):
        indexes = list(group)
        results = _results_for(conversation, patches[indexes[0]].tool, result_taken, len(indexes))
        for at, result in zip(indexes, results, strict=True):
            place = named[at] or _guess(conversation, patches[at], result, cursor, limits[at])
            if place:
                cursor = max(cursor, place.messages)
                place = place._replace(messages=cursor)
            places.append(place)
        result_taken = cursor
    return _fill_gaps(places, len(conversation.messages))


def _named_places(
    conversation: Conversation, patches: Sequence[PatchInfo], first: int
) -> list[Place | None]:
    """The places of patches that name a call or a run."""
    last_mention = {info.run.id: at for at, info in enumerate(patches) if info.run}
    places: list[Place | None] = []
    cursor = first
    # Models use call ids again, so each result answers for one patch only.
    unclaimed: dict[str, int] = {}
    for at, info in enumerate(patches):
        count = None
        if info.call_id and info.tool:
            count = _after_call(
                conversation, info.call_id, unclaimed.get(info.call_id, first), cursor
            )
            unclaimed[info.call_id] = count or first
        elif info.run and info.run.outcome:
            resumes = last_mention[info.run.id] > at
            count = conversation.run_end(info.run.id, info.time, resumes=resumes)
        elif info.run and (span := conversation.run_start(info.run.id, cursor)):
            count = span[1]
        cursor = cursor if count is None else max(cursor, count)
        places.append(None if count is None else Place(cursor))
    for at in reversed(range(len(patches) - 1)):
        if patches[at].source == CLEANUP_SOURCE and (
            patches[at + 1].run or patches[at + 1].source == CLEANUP_SOURCE
        ):
            places[at] = places[at + 1]
    return places


def _after_call(
    conversation: Conversation, call_id: str, unclaimed: int, cursor: int
) -> int | None:
    """The count of messages up to the call's result, or up to the call if it has none."""
    # Parallel calls may finish out of order, so look back as far as the reply that made them.
    replies_before = bisect_left(conversation.replies, cursor)
    reply = conversation.replies[replies_before - 1] if replies_before else 0
    found = _next(conversation.results.get(call_id, ()), max(unclaimed, reply))
    if found is None:
        found = _next(conversation.calls.get(call_id, ()), max(unclaimed, reply))
    return None if found is None else found + 1


def _results_for(
    conversation: Conversation, tool: str | None, first: int, count: int
) -> list[int | None]:
    """Share `count` patches in a row among the tool's next results in a row."""
    own = conversation.results_of_tool.get(tool, []) if tool else []
    start = bisect_left(own, first)
    if start == len(own):
        return [None] * count
    among_all = bisect_left(conversation.all_results, own[start])
    pairs = zip(
        own[start : start + count],
        conversation.all_results[among_all : among_all + count],
        strict=False,
    )
    row = [mine for mine, any_tool in pairs if mine == any_tool]
    return [row[at * len(row) // count] for at in range(count)]


def _guess(
    conversation: Conversation, info: PatchInfo, result: int | None, cursor: int, limit: int
) -> Place | None:
    """A place from `cursor` to `limit`: by time, else by tool result, else by reply."""
    if info.time and (count := conversation.count_by(info.time)) is not None:
        return _by_time(conversation, info.tool, max(min(count, limit), cursor), limit)
    if result is not None and result < limit:
        return Place(result + 1, BY_TOOL, conversation.messages[result]["tool_call_id"])
    reply = _next(conversation.replies, cursor) if info.counts_tokens else None
    return Place(reply + 1, BY_REPLY) if reply is not None and reply < limit else None


def _by_time(conversation: Conversation, tool: str | None, count: int, limit: int) -> Place:
    """A place found by time, with the call of the tool's nearest result in the same turn."""
    own = conversation.results_of_tool.get(tool, []) if tool else []
    replies_before = bisect_left(conversation.replies, count)
    turn_start = conversation.replies[replies_before - 1] if replies_before else 0
    turn_end = min(limit, _next(conversation.replies, count) or limit)
    at = bisect_left(own, count)
    near = [each for each in own[max(at - 1, 0) : at + 1] if turn_start <= each < turn_end]
    return Place(count, BY_TIME, conversation.messages[near[0]]["tool_call_id"] if near else None)


def _fill_gaps(places: list[Place | None], end: int) -> list[Place]:
    """Put each patch that has no place beside its nearest placed neighbour."""
    known = next(filter(None, places), None)
    if known is None:
        return [Place(end, AT_END if end else None)] * len(places)
    filled = []
    for place in places:
        known = place or known
        filled.append(place or Place(known.messages, BY_NEIGHBOUR))
    return filled


def _ascending_times(messages: Sequence[Json]) -> tuple[list[int], list[int]]:
    """The positions and times of the longest subsequence of messages whose times ascend.

    The others are ignored, since a client may supply any id.
    """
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
