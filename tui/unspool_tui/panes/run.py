"""The run's status, model, tokens and cost as of the cursor."""

import re
from collections.abc import Iterator
from functools import reduce
from itertools import pairwise
from typing import TYPE_CHECKING

from unspool.replay.history import History
from unspool.replay.index import up_to
from unspool.replay.spending import Spent, context_size
from unspool.replay.timeline import Frame, Timeline
from unspool.values.editor import Frozen
from unspool.values.preview import counted
from unspool_tui.drawing.lines import Line, wrap_line
from unspool_tui.panes.measuring import Measurer, estimate_of, tokens_of
from unspool_tui.panes.view import Selected, ThreadPage
from unspool_tui.session.session import Session
from unspool_tui.wording import UNKNOWN, run_facts, short_count, sparkline, status_words

if TYPE_CHECKING:
    from unspool.analysis.profile import Profile

_LABEL_WIDTH = 12
# The label before the chart, and the peak after it.
_CHART_MARGIN = _LABEL_WIDTH + 8
_TURNS_WORTH_A_CHART = 3
_MESSAGES_SEARCHED = 2000
_REPORTS_SEARCHED_FOR_A_CALL = 50
# The facts that come first, in this order.
_LEADING = ("status", "model", "context", "tokens", "est. cost", "reported", "with agents")


class _RecentFrame(Frame):
    """A frame with only its latest messages: a pass over all would slow every step."""

    def __init__(self, timeline: Timeline, step: int) -> None:
        super().__init__(timeline, step)
        messages = self._snapshot.messages.value
        self.is_cut = len(messages) > _MESSAGES_SEARCHED
        self._snapshot = self._snapshot._replace(messages=Frozen(messages[-_MESSAGES_SEARCHED:]))


class RunView(ThreadPage):
    title = "Run"
    hints = (("←→", "step"), ("Enter", "open"), ("]", "tab"))

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._measurer = Measurer(session, only_spending=True)
        self._profile: Profile | None = None

    def is_blank(self) -> bool:
        return False

    def prepare(self, width: int) -> None:
        self._profile = self._measurer.current(self.cursor.timeline)
        super().prepare(width)

    def subject(self) -> object:
        return super().subject(), self._measurer.changes

    def lay_out(self, width: int) -> Iterator[Line]:
        cursor = self.cursor
        unit, counts = _tokens_by_turn(cursor.history, cursor.step, max(1, width - _CHART_MARGIN))
        for label, text in self._facts().items():
            role = "dim" if text.startswith(UNKNOWN) or text in ("none", "…") else "text"
            role = "removed" if label in ("last error", "trust") and role == "text" else role
            yield from wrap_line(
                [(f"{label:<{_LABEL_WIDTH}}", "key"), (text, role)], width, _LABEL_WIDTH
            )
            if label == "tokens" and counts:
                peak = f" ≤{short_count(max(counts))}"
                chart = sparkline(counts, width - _LABEL_WIDTH - len(peak), from_zero=True)
                yield [
                    (f"{'per ' + unit:<{_LABEL_WIDTH}}", "key"),
                    (chart, "number"),
                    (peak, "dim"),
                ]

    def selection(self) -> Selected:
        return Selected("Run state", vars(self.cursor.timeline.at(self.cursor.step).run))

    def _facts(self) -> dict[str, str]:
        cursor = self.cursor
        frame = _RecentFrame(cursor.timeline, cursor.step)
        facts, run = run_facts(frame), cursor.snapshot().run
        if frame.is_cut:
            facts["open calls"] += f"\nin the last {_MESSAGES_SEARCHED:,} messages"
            if not run.iteration:
                del facts["iteration"]  # It would be counted from the messages.
        facts["status"] = facts["status"].replace(run.status, status_words(run.status), 1)
        facts["context"] = _context_text(cursor.history, cursor.step)
        # The sum of all prompts is in the total, and is easily taken for the context.
        facts.pop("prompt", None)
        if run.total_tokens is not None:
            parts = [f"{run.total_tokens:,} over all calls", facts["tokens"]]
            facts["tokens"] = "\n".join(each for each in parts if each != UNKNOWN)
        if (reported := facts.pop("cost", UNKNOWN)) != UNKNOWN:
            facts["reported"] = f"{reported} by the log"
        for label in ("started", "updated"):
            facts[label] = re.sub(r"T([\d:]{8})(\.\d+)?", r" \1", facts[label])
        failures = cursor.history.index.failures
        if run.last_error is None and (count := up_to(failures, cursor.step)):
            facts["last error"] = f"step {failures[count - 1].step}: {failures[count - 1].message}"
        facts |= self._spending()
        return {label: facts[label] for label in _LEADING if label in facts} | facts

    def _spending(self) -> dict[str, str]:
        profile, step = self._profile, self.cursor.step
        if profile is None or not profile.ledger.covers(step):
            return {"est. cost": "…"}
        spent = profile.ledger.spent(0, step)
        facts = {"est. cost": estimate_of(spent)}
        if spent.cost is None and spent.tokens is not None:
            facts["est. cost"] += f": {self._measurer.why_no_cost(profile)}"
        # One whose call is not known counts from the thread's last model call on.
        totals = profile.history.index.tokens
        end = totals[-1].step if totals else self.cursor.last
        started = [
            child for child in profile.children if (profile.step_that_started(child) or end) <= step
        ]
        if started:
            total = reduce(Spent.plus, (each.spent(children=True) for each in started), spent)
            count = sum(1 for child in started for _ in child.family())
            cost = "" if total.cost is None else f" · {estimate_of(total)}"
            whose = f"{counted(count, 'sub-agent')}, in full"
            facts["with agents"] = f"{tokens_of(total)} tokens{cost}\n{whose}"
        return facts


def _context_text(history: History, step: int) -> str:
    """What the model was sent at its latest call."""
    index = history.index
    reports = range(up_to(index.spending, step))[::-1][:_REPORTS_SEARCHED_FOR_A_CALL]
    latest = next((each for each in reports if index.spending[each].prompt > 0), None)
    if latest is None:
        return UNKNOWN
    if (size := context_size(history, latest)) is None:
        return f"{UNKNOWN}: the log sums several calls"
    is_stale = up_to(index.compactions, index.spending[latest].step) < up_to(
        index.compactions, step
    )
    return f"{size:,} at last call" + ", compacted since" * is_stale


def _tokens_by_turn(history: History, step: int, most: int) -> tuple[str, list[int]]:
    """The tokens of the latest turns; of the latest model calls, for a run of few turns."""
    index, totals = history.index, history.index.tokens
    edges, known = up_to(index.turn_edges, step), up_to(totals, step)
    # A turn has up to two edges.
    latest = index.turn_edges[max(0, edges - 2 * most) : edges]
    starts = [edge.step for edge in latest if edge.message_count is None][-most:]
    unit, counts = "call", list(range(max(0, known - most), known + 1))
    if len(starts) >= _TURNS_WORTH_A_CHART and known:
        unit, counts = "turn", [*(up_to(totals, start - 1) for start in starts), known]
    running = (totals[count - 1].tokens if count else 0 for count in counts)
    return unit, [max(0, after - before) for before, after in pairwise(running)]
