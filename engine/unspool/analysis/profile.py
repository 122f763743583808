"""Where a run's time and tokens went: by turn, by tool and by sub-agent."""

from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from heapq import heappush, heappushpop, nlargest
from typing import NamedTuple, TypeVar

from unspool.model.content import Output
from unspool.model.usage import add_known
from unspool.replay import kinds
from unspool.replay.fold import Description
from unspool.replay.index import Call, facts_at, up_to
from unspool.replay.spending import Ledger, Spent, context_size
from unspool.replay.step import describe
from unspool.replay.timeline import Timeline
from unspool.slices import Sliced, as_part
from unspool.storage.prices import Prices
from unspool.values.codec import dumps
from unspool.values.preview import one_line
from unspool.values.times import to_unix
from unspool.values.types import Json

T = TypeVar("T", bound=tuple[object, ...])
# How many of the costliest turns, the slowest calls and the largest results are kept.
RANKED = 10
_STEPS_SEARCHED = 100
_STEPS_SEARCHED_FOR_A_PROMPT = 20
_CALLS_PER_SLICE = 500
_RESULTS_PER_SLICE = 8
_REPORTS_PER_SLICE = 50
_AGENTS_WORK = (kinds.MESSAGE, kinds.CALL, kinds.RESULT, kinds.DELTA, kinds.ERROR)
_STATE_WORK = (kinds.PATCH, kinds.SNAPSHOT, kinds.CHECKPOINT, kinds.EVENT)


class TurnUse(NamedTuple):
    """A turn, up to the start of the next. Number 0 is what came before the first, if anything."""

    number: int
    id: str
    first: int
    last: int
    # The time of the turns before it, and its own. Neither has the waits for the user in it.
    began: float
    seconds: float | None
    calls: int
    spent: Spent


@dataclass
class ToolUse:
    name: str
    # Its slowest call; or its first, if none was timed.
    step: int
    calls: int = 0
    timed: int = 0
    # The sum over its timed calls, even where they ran at once.
    seconds: float | None = None
    longest: float = -1
    # Of all its results.
    characters: int | None = None

    def plus(self, other: "ToolUse") -> "ToolUse":
        return replace(
            self,
            calls=self.calls + other.calls,
            timed=self.timed + other.timed,
            seconds=add_known(self.seconds, other.seconds),
            characters=add_known(self.characters, other.characters),
        )


class Ranked(NamedTuple):
    """A tool's result, with its seconds or its characters."""

    amount: float
    step: int
    # Tells apart the results of one step, so that calls are never compared.
    order: int
    call: Call


class Profile:
    """The figures of one thread and of its sub-agents. `update` reads only what is new.

    With `only_spending`, it keeps just the ledgers. `read` is given each sub-agent before it is
    measured, to have it read.
    """

    def __init__(
        self,
        timeline: Timeline,
        prices: Prices | None,
        *,
        only_spending: bool = False,
        read: Callable[[Timeline], Iterable[None] | None] = Timeline.load,
    ) -> None:
        self.timeline, self.history = timeline, timeline.history_so_far
        self.ledger = Ledger(self.history, prices)
        self.children: list[Profile] = []
        self._prices, self._only_spending, self._read = prices, only_spending, read
        self._begin()

    def _begin(self) -> None:
        self._basis, self.revision = self.ledger.basis, self.history.revision
        # The last step that the turns cover.
        self.last = 0
        self.turns: list[TurnUse] = []
        self.tools: dict[str, ToolUse] = {}
        self.slowest: list[Ranked] = []
        self.largest: list[Ranked] = []
        # The size of each model call's context, and its step.
        self.context, self.context_steps = array("d"), array("I")
        # The time during which at least one tool ran.
        self.tool_seconds: float | None = None
        self._busy: list[tuple[float, float]] = []
        self._unanswered: dict[str, Call] = {}
        self._edges_read = self._calls_read = self._answers_read = self._reports_read = 0
        # The turn that no other follows yet, the step that ended it, and how many precede it.
        self._open = TurnUse(0, "start", 1, 0, 0.0, None, 0, Spent())
        self._ended_at: int | None = None
        self._closed = 0
        self._by_cost: list[tuple[float, int]] = []
        self._by_tokens: list[tuple[int, int]] = []

    # Measuring

    def update(self, above: frozenset[Timeline] = frozenset()) -> Sliced[None]:
        revision = None
        while revision != self.history.revision:
            revision = self.history.revision
            for done in self._measure():
                yield done
                if revision != self.history.revision:
                    break
        known, above = {each.timeline: each for each in self.children}, above | {self.timeline}
        children = []
        for timeline in self.timeline.children():
            # A branch of a sub-agent repeats the steps of that sub-agent.
            if timeline in above or (timeline.origin and timeline.origin.kind == "branch"):
                continue
            yield from self._read(timeline) or ()
            child = known.get(timeline) or Profile(
                timeline, self._prices, only_spending=self._only_spending, read=self._read
            )
            yield from (None for _ in child.update(above))
            children.append(child)
            yield None
        self.children = sorted(children, key=lambda child: self.step_that_started(child) or 0)

    def _measure(self) -> Sliced[None]:
        last = self.history.last
        yield from as_part(self.ledger.update(), 0, 0.05)
        if self._basis is not self.ledger.basis:
            self._begin()
        if self._only_spending:
            self.last = last
            return
        if last != self.last:
            yield from as_part(self._read_turns(last), 0.05, 0.4)
        yield from as_part(self._read_context(last), 0.4, 0.45)
        yield from as_part(self._read_results(last), 0.45, 1)

    def _read_turns(self, last: int) -> Sliced[None]:
        edges = self.history.index.turn_edges
        for edge in edges[self._edges_read : up_to(edges, last)]:
            self._edges_read += 1
            if edge.message_count is None:
                self._close_turn(edge.step, edge.id)
                yield edge.step / max(last, 1)
            elif edge.id is None and self._ended_at is None:
                self._ended_at = edge.step
        self.turns[self._closed :] = [self._open_turn_to(last)] if last else []
        self.last = last

    def _close_turn(self, step: int, next_id: str | None) -> None:
        turn = self._open_turn_to(step - 1)
        del self.turns[self._closed :]
        began = turn.began
        if turn.number or turn.calls or turn.spent.tokens:
            self.turns.append(turn)
            _rank(self._by_cost, (turn.spent.cost or 0, -self._closed))
            _rank(self._by_tokens, (turn.spent.tokens or 0, -self._closed))
            self._closed += 1
            began += turn.seconds or 0
        number = turn.number + 1
        self._open = TurnUse(number, next_id or str(number), step, step, began, None, 0, Spent())
        self._ended_at, self.last = None, step - 1

    def _open_turn_to(self, last: int) -> TurnUse:
        first, calls = self._open.first, self.history.index.calls
        return self._open._replace(
            last=last,
            seconds=self._seconds_at_work(first, min(last, self._ended_at or last)),
            calls=sum(map(self._is_made, calls[up_to(calls, first - 1) : up_to(calls, last)])),
            spent=self.ledger.spent(first, last),
        )

    def _is_made(self, call: Call) -> bool:
        """A restore may bring back the message of a call, which is not made again."""
        return self.history.kinds[call.step] != kinds.RESTORE

    def _seconds_at_work(self, first: int, last: int) -> float | None:
        """By the clock, from a turn's start to the last thing that the agent did in it.

        What is logged after that may be from when the user came back.
        """
        steps = range(first, last + 1)
        opening = next(self._timed(steps), None)
        if opening is None:
            return None
        _, start, about = opening
        start -= 0 if self.history.kinds[opening[0]] == kinds.EVENT else about.seconds or 0
        replies = self._timed(steps[::-1], _AGENTS_WORK)
        ending = next((each for each in replies if each[2].actor not in ("user", "system")), None)
        ending = ending or next(self._timed(steps[::-1], _STATE_WORK), None)
        if ending is None or ending[1] < start:
            return None
        return max(0.0, ending[1] - start - self._wait_for_fork(first, ending[0]))

    def _timed(
        self, steps: range, wanted: tuple[int, ...] = ()
    ) -> Iterator[tuple[int, float, Description]]:
        """The steps that have a time; given `wanted`, those of these kinds that are real work."""
        history = self.history
        for step in steps[:_STEPS_SEARCHED]:
            if wanted and (
                history.kinds[step] not in wanted or facts_at(history.index.bookkeeping, step)
            ):
                continue
            about = describe(history, step)[1]
            if (time := to_unix(about.time)) is not None:
                yield step, time, about

    def _wait_for_fork(self, first: int, last: int) -> float:
        """The time that the thread lay untouched, if it was forked between these steps."""
        cut = self.timeline.origin.step if self.timeline.origin else None
        if cut is None or not first <= cut < last:
            return 0.0
        before = next(self._timed(range(cut, first - 1, -1)), None)
        after = next(self._timed(range(cut + 1, last + 1)), None)
        return max(0.0, after[1] - before[1]) if before and after else 0.0

    def _read_context(self, last: int) -> Sliced[None]:
        spending = self.history.index.spending
        for report in range(self._reports_read, up_to(spending, last)):
            self._reports_read += 1
            if (size := context_size(self.history, report)) is not None:
                self.context.append(size)
                self.context_steps.append(spending[report].step)
            if not self._reports_read % _REPORTS_PER_SLICE:
                yield report / len(spending)

    def _read_results(self, last: int) -> Sliced[None]:
        answers = self.history.index.answers
        end, steps = up_to(answers, last), 0
        while self._answers_read < end:
            step = answers[self._answers_read].step
            yield from self._read_calls(step)
            together = answers[self._answers_read : up_to(answers, step)]
            about = describe(self.history, step)[1]
            for position, answer in enumerate(together):
                self._answers_read += 1
                if call := self._unanswered.pop(answer.call_id, None):
                    self._add_result(call, step, about, position, len(together))
            if not (steps := steps + 1) % _RESULTS_PER_SLICE:
                yield step / last
        yield from self._read_calls(last)

    def _read_calls(self, last: int) -> Sliced[None]:
        calls = self.history.index.calls
        while self._calls_read < len(calls) and (call := calls[self._calls_read]).step <= last:
            self._calls_read += 1
            if not self._is_made(call):
                continue
            self._unanswered[call.id] = call
            if call.name not in self.tools:
                self.tools[call.name] = ToolUse(call.name, call.step)
            self.tools[call.name].calls += 1
            if not self._calls_read % _CALLS_PER_SLICE:
                yield call.step / self.history.last

    def _add_result(
        self, call: Call, step: int, about: Description, position: int, count: int
    ) -> None:
        """It is result `position` of the `count` that its step gives."""
        tool, is_result = self.tools[call.name], self.history.kinds[step] == kinds.RESULT
        if is_result and (size := _result_size(about, position, count)) is not None:
            tool.characters = (tool.characters or 0) + size
            _rank(self.largest, Ranked(size, step, -self._answers_read, call))
        end = to_unix(about.result_times.get(call.id) or about.time)
        seconds = about.seconds if is_result and count == 1 else None
        if (
            seconds is None
            and end is not None
            and call.step < step
            and self.history.fold.times_tools
        ):
            start = to_unix(describe(self.history, call.step)[1].time)
            if start is not None and not self._wait_for_fork(call.step, step):
                seconds = end - start
        if seconds is None or not 0 <= seconds < float("inf"):
            return
        tool.timed, tool.seconds = tool.timed + 1, (tool.seconds or 0) + seconds
        if seconds > tool.longest:
            tool.longest, tool.step = seconds, call.step
        _rank(self.slowest, Ranked(seconds, step, -self._answers_read, call))
        if end is not None:
            self._add_busy(end - seconds, end)

    def _add_busy(self, start: float, end: float) -> None:
        """Join a tool's run to those that it overlaps. A log is not always in order of time."""
        busy, total = self._busy, self.tool_seconds or 0.0
        high = low = bisect_right(busy, (end, float("inf")))
        while low and busy[low - 1][1] >= start:
            low -= 1
            total -= busy[low][1] - busy[low][0]
            start, end = min(start, busy[low][0]), max(end, busy[low][1])
        busy[low:high] = [(start, end)]
        self.tool_seconds = total + end - start

    # The figures. With `children`, those of the sub-agents at any depth are added

    @property
    def seconds(self) -> float | None:
        """The time of all turns. Sub-agents run within it, and add nothing."""
        if not self.turns:
            return None
        turn = self.turns[-1]
        return turn.began + turn.seconds if turn.seconds is not None else turn.began or None

    def family(self, depth: int = 0) -> Iterator[tuple["Profile", int]]:
        """This thread and then its sub-agents, each with its depth."""
        yield self, depth
        for child in self.children:
            yield from child.family(depth + 1)

    def spent(self, *, children: bool = False) -> Spent:
        others = (each.spent(children=True) for each in self.children if children)
        return reduce(Spent.plus, others, self.ledger.spent(0, self.last))

    def calls(self, *, children: bool = False) -> int:
        own = up_to(self.history.index.calls, self.last)
        return own + sum(each.calls(children=True) for each in self.children if children)

    def step_that_started(self, child: "Profile") -> int | None:
        call = self.history.index.calls_by_id.get(child.timeline.parent_call or "")
        return call.step if call else None

    def turn_at(self, step: int) -> int | None:
        """Its place in `turns`."""
        count = bisect_right(self.turns, step, key=lambda turn: turn.first)
        return count - 1 if count else None

    def children_outside_turns(self) -> list["Profile"]:
        """The sub-agents of which the log does not say which turn started them."""
        unplaced = (each for each in self.children if self.step_that_started(each) is None)
        return list(unplaced) if len(self.turns) > 1 else []

    def turns_with_children(self) -> dict[int, TurnUse]:
        """By their place in `turns`, those that started sub-agents, with these added."""
        turns: dict[int, TurnUse] = {}
        for child in self.children:
            step = self.step_that_started(child)
            place = 0 if len(self.turns) == 1 else None if step is None else self.turn_at(step)
            if place is not None:
                turn = turns.get(place, self.turns[place])
                turns[place] = turn._replace(
                    calls=turn.calls + child.calls(children=True),
                    spent=turn.spent.plus(child.spent(children=True)),
                )
        return turns

    def costliest_turns(self, *, children: bool = False) -> list[int]:
        """Places in `turns`, the costliest first; by tokens, unless all of the cost is known."""
        by_cost = self.spent(children=children).cost is not None
        grown = self.turns_with_children() if children else {}
        ranked = (-place for _, place in (self._by_cost if by_cost else self._by_tokens))
        places = sorted({*ranked, *grown, *range(self._closed, len(self.turns))})

        def amount(place: int) -> float:
            spent = grown.get(place, self.turns[place]).spent
            return (spent.cost if by_cost else spent.tokens) or 0

        return nlargest(RANKED, filter(amount, places), key=amount)

    def tools_used(self, *, children: bool = False) -> list[tuple[ToolUse, "Profile"]]:
        """The slowest first, each with the thread that its `step` is in."""
        found: dict[str, tuple[ToolUse, Profile]] = {}
        for profile, _ in self.family() if children else [(self, 0)]:
            for name, tool in profile.tools.items():
                both = [(tool, profile), *filter(None, [found.get(name)])]
                slower, where = max(both[::-1], key=lambda each: each[0].longest)
                others = (each for each, _ in both if each is not slower)
                found[name] = reduce(ToolUse.plus, others, slower), where
        return sorted(found.values(), key=lambda each: (-(each[0].seconds or 0), -each[0].calls))

    def prompt_of(self, turn: TurnUse) -> tuple[int, str]:
        """The step of the user's message and its start; or the turn's first step, and nothing."""
        for step in range(turn.first, turn.last + 1)[:_STEPS_SEARCHED_FOR_A_PROMPT]:
            if self.history.kinds[step] == kinds.MESSAGE:
                about = describe(self.history, step)[1]
                if about.actor == "user":
                    return step, one_line(about.summary, 200)
        return turn.first, ""


def _rank(best: list[T], entry: T) -> None:
    (heappush if len(best) < RANKED else heappushpop)(best, entry)


def _result_size(about: Description, position: int, count: int) -> int | None:
    if count > 1:
        return _characters(about.content[position]) if count == len(about.content) else None
    # Content in several parts may repeat the call.
    printed = [block.text for block in about.blocks if isinstance(block, Output)]
    parts = printed if printed and sum(map(bool, about.content)) != 1 else about.content
    return sum(map(_characters, parts)) if parts else None


def _characters(content: Json) -> int:
    return len(content) if type(content) is str else 0 if content is None else len(dumps(content))
