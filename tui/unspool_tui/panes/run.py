"""The run's status, model, tokens and cost as of the cursor."""

from collections.abc import Iterator
from itertools import pairwise

from unspool.replay.history import History
from unspool.replay.index import up_to
from unspool_tui.drawing.lines import Line, wrap_line
from unspool_tui.panes.view import Selected, ThreadPage
from unspool_tui.wording import UNKNOWN, run_facts, short_count, sparkline

_LABEL_WIDTH = 12
_TURNS_WORTH_A_CHART = 3


class RunView(ThreadPage):
    title = "Run"

    def lay_out(self, width: int) -> Iterator[Line]:
        cursor = self.cursor
        facts = run_facts(cursor.timeline.at(cursor.step))
        unit, counts = _tokens_by_turn(cursor.history, cursor.step)
        for label, text in facts.items():
            role = "dim" if text in (UNKNOWN, "none") else "text"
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


def _tokens_by_turn(history: History, step: int) -> tuple[str, list[int]]:
    """The tokens of each turn; of each model call, for a run that is one long turn."""
    index = history.index
    totals = index.tokens[: up_to(index.tokens, step)]
    edges = index.turn_edges[: up_to(index.turn_edges, step)]
    starts = [edge.step for edge in edges if edge.message_count is None]
    unit, running = "call", [each.tokens for each in totals]
    if len(starts) >= _TURNS_WORTH_A_CHART and totals:
        counts = (up_to(totals, end - 1) for end in (*starts[1:], step + 1))
        unit, running = "turn", [totals[count - 1].tokens if count else 0 for count in counts]
    return unit, [max(0, after - before) for before, after in pairwise([0, *running])]
