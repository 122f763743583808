"""Where the whole run's time and tokens went. Enter goes to the step behind a row."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from unspool.analysis.readable import call_line
from unspool.values.preview import counted
from unspool.values.times import duration_text
from unspool_tui.drawing.lines import Line, padded, spread, width_of, wrap_line
from unspool_tui.panes.measuring import Measurer, estimate_of, tokens_of
from unspool_tui.panes.view import CursorView, Selected
from unspool_tui.session.session import Session
from unspool_tui.wording import UNKNOWN, cost_text, short_count

if TYPE_CHECKING:
    from unspool.analysis.profile import Profile, Ranked, ToolUse

T = TypeVar("T")
_ROWS_NEVER_FOLDED = 16
_ROWS_WHILE_FOLDED = 10
_RESULTS_SHOWN = 5
_CHART_ROWS = 3
_COMPACTIONS_SHOWN = 3
_LABEL_WIDTH = 10
# From these widths on, a row has room for all of its figures; and for a bar beside its name.
_MEDIUM, _WIDE = 44, 54
# With less room than this, a turn has its bar and not its prompt.
_ROOM_FOR_A_PROMPT = 17
_RISING = " ▁▂▃▄▅▆▇█"
_GROWING = " ▏▎▍▌▋▊▉█"


class _Row(NamedTuple):
    line: Line
    enter: Callable[[], None] | None = None


class _Section(NamedTuple):
    """Rows that are made only as they come into view."""

    name: str
    size: int
    row: Callable[[int], _Row]


class ProfileView(CursorView):
    title = "Profile"
    empty = "Measuring…"
    hints = (("Enter", "go there"), ("z", "zoom"), ("]", "tab"))
    # It shows the whole thread, so new steps change it wherever the cursor is.
    shows_the_end = True

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._measurer = Measurer(session)
        self._with_children = False
        self._unfolded: set[str] = set()
        self._sections: list[_Section] = []
        self._starts = [0]
        self._rows: dict[int, _Row] = {}
        self._laid_out_for: object = None
        self._shown: object = None
        self._width = 0

    def is_blank(self) -> bool:
        index = self.cursor.history.index
        return not (index.turn_edges or index.calls or index.tokens)

    def prepare(self, width: int) -> None:
        timeline = self.cursor.timeline
        profile = self._measurer.current(timeline)
        key = (profile, self._measurer.changes, width, self._with_children, len(self._unfolded))
        if key == self._laid_out_for:
            return
        if self._shown is not timeline:
            self._shown, self._sections, self.selected, self.top = timeline, [], 0, 0
        place = self._place(self.selected)
        self._laid_out_for, self._width, self._rows = key, width, {}
        self._sections = list(self._lay_out(profile)) if profile and profile.last else []
        self._starts = [0, *accumulate(each.size for each in self._sections)]
        # Rows come and go above the selection while a log grows.
        for section, start in zip(self._sections, self._starts, strict=False):
            if place and section.name == place[0].name:
                self.selected = start + min(place[1], section.size - 1)
        if self._sections:
            self.select(self.selected)
        self.empty = "No steps yet." if self._measurer.progress is None else "Measuring…"

    @property
    def count(self) -> int:
        return self._starts[-1]

    def line(self, row: int, width: int) -> Line:
        return self._row(row).line

    def note(self) -> Line:
        return [("whole run", "dim")] if self._measurer.progress is None else []

    def move(self, rows: int) -> None:
        super().move(rows)
        if self.count and not self._row(self.selected).line:
            super().move(1 if rows > 0 else -1)

    def activate(self) -> bool:
        if self.count and (enter := self._row(self.selected).enter):
            enter()
        return True

    def selection(self) -> Selected | None:
        if not self.count:
            return None
        words = "".join(text for text, _ in self._row(self.selected).line).split()
        return Selected("Profile", " ".join(words))

    def _place(self, row: int) -> tuple[_Section, int] | None:
        at = bisect_right(self._starts, row) - 1
        return (self._sections[at], row - self._starts[at]) if at < len(self._sections) else None

    def _row(self, row: int) -> _Row:
        if row not in self._rows:
            place = self._place(row)
            self._rows[row] = place[0].row(place[1]) if place else _Row([])
        return self._rows[row]

    def _going(self, profile: Profile, step: int) -> Callable[[], None]:
        return partial(self.session.jump, step, profile.timeline)

    def _toggle_children(self) -> None:
        self._with_children = not self._with_children

    # The sections

    def _lay_out(self, profile: Profile) -> Iterator[_Section]:
        children = self._with_children
        ranked = profile.costliest_turns(children=children)
        if (done := self._measurer.progress) is not None:
            yield _listed("progress", [_Row([(f"so far; measuring {done:.0%}", "warning")])])
        yield from self._totals(profile)
        yield from self._turns(profile, ranked)
        yield from self._tools(profile)
        yield from self._agents(profile)
        yield from self._context(profile)
        family = [each for each, depth in profile.family() if children or not depth]
        slowest = [(each, where) for where in family for each in where.slowest]
        yield from self._results("Slowest calls", "time", slowest, duration_text)
        largest = [(each, where) for where in family for each in where.largest]
        yield from self._results("Largest results", "chars", largest, _count_text)

    def _totals(self, profile: Profile) -> Iterator[_Section]:
        children = self._with_children
        spent, reported = profile.spent(children=children), profile.history.head.run.cost
        rows: list[_Row] = []

        def add(label: str, *spans: tuple[str, str]) -> None:
            line = [(f"{label:<{_LABEL_WIDTH}}", "key"), *spans]
            rows.extend(map(_Row, wrap_line(line, self._width, _LABEL_WIDTH)))

        if agents := sum(1 for _ in profile.family()) - 1:
            box = f"[{'x' if children else ' '}] "
            line = [(box, "accent"), (f"include {counted(agents, 'sub-agent')}", "text")]
            yield _listed("children", [_Row(line, self._toggle_children)])
        if (seconds := profile.seconds) is None:
            add("time", (UNKNOWN, "dim"))
        else:
            tools = profile.tool_seconds
            share = "" if tools is None else f" · {duration_text(tools)} with a tool running"
            add("time", (duration_text(seconds), "strong"), (" in turns", "dim"), (share, "dim"))
        add("tokens", (tokens_of(spent), "dim" if spent.tokens is None else "strong"))
        if spent.cost is not None:
            add("est. cost", (estimate_of(spent), "strong"))
        elif spent.tokens is not None and self._measurer.progress is None:
            why = self._measurer.why_no_cost(profile, children=children)
            add("est. cost", (why, "error" if self._measurer.price_error else "dim"))
        if reported is not None:
            add("reported", (cost_text(reported), "text"), (" by the log", "dim"))
        yield _listed("totals", rows)

    def _turns(self, profile: Profile, ranked: list[int]) -> Iterator[_Section]:
        count, width = len(profile.turns), self._width
        if not count or not profile.turns[-1].number:
            return
        grown = profile.turns_with_children() if self._with_children else {}
        kept = sorted(ranked) if ranked else range(min(count, _ROWS_WHILE_FOLDED))
        total, digits = profile.seconds, len(str(count))
        # A few turns picked from many make no waterfall, so their bars all start at the left.
        is_picked = count > _ROWS_NEVER_FOLDED and "turns" not in self._unfolded
        if is_picked:
            total = max(profile.turns[place].seconds or 0 for place in kept)
        by_cost = profile.spent(children=self._with_children).cost is not None
        top = ranked[0] if ranked and count > 1 else None
        # A narrow pane has room for the cost or for the tokens.
        columns = [
            "time",
            *["tokens"] * (width >= _MEDIUM or not by_cost),
            *["est. cost"] * by_cost,
        ]
        room = width - digits - 3 - width_of(_figures(columns, columns))
        bar = 0 if not total else room if room < _ROOM_FOR_A_PROMPT else room * 2 // 5

        def row(place: int) -> _Row:
            turn = grown.get(place) or profile.turns[place]
            step, prompt = profile.prompt_of(turn)
            role = "changed" if place == top else "text"
            line = [
                ("★" if place == top else " ", role),
                (f"{turn.number:>{digits}} ", role if place == top else "dim"),
                *padded([(prompt if turn.number else "before the first turn", role)], room - bar),
                (" ", "text"),
                (
                    _span(0 if is_picked else turn.began, turn.seconds, total or 0, bar),
                    "warning" if place == top else "key",
                ),
            ]
            values = {
                "time": _time_text(turn.seconds),
                "tokens": tokens_of(turn.spent, "?"),
                "est. cost": estimate_of(turn.spent, "?"),
            }
            figures = _figures(columns, [values[each] for each in columns], role)
            return _Row(spread(line, figures, width), self._going(profile, step))

        if top is not None:
            turn = grown.get(top) or profile.turns[top]
            step, prompt = profile.prompt_of(turn)
            label, amount = (
                ("costliest", estimate_of(turn.spent))
                if by_cost
                else ("largest", f"{tokens_of(turn.spent)} tokens")
            )
            line = [(f"{label:<{_LABEL_WIDTH}}", "key"), (f"★ turn {turn.number}", "changed")]
            line += [
                (f" · {amount}", "text"),
                (f" · {prompt}" * (width >= _MEDIUM and bool(prompt)), "dim"),
            ]
            yield _listed("costliest", [_Row(line, self._going(profile, step))])
        yield self._heading("Turns", columns)
        which = "first" if not ranked else "costliest" if by_cost else "largest"
        yield from self._folding("turns", range(count), kept, row, which)
        if self._with_children and (outside := profile.children_outside_turns()):
            text = f"{counted(len(outside), 'sub-agent')} in no known turn"
            yield _listed("outside", [_Row([(text, "dim")])])

    def _tools(self, profile: Profile) -> Iterator[_Section]:
        tools = profile.tools_used(children=self._with_children)
        if not tools:
            return
        most = tools[0][0].seconds
        columns = ["calls", "time", *["chars"] * (self._width >= _MEDIUM)]

        def row(entry: tuple[ToolUse, Profile]) -> _Row:
            tool, where = entry
            time = "≥" * (0 < tool.timed < tool.calls) + _time_text(tool.seconds)
            size = "?" if tool.characters is None else short_count(tool.characters)
            figures = _figures(columns, [f"{tool.calls:,}", time, size])
            line = self._with_bar([(tool.name, "actor")], tool.seconds, most, figures)
            return _Row(line, self._going(where, tool.step))

        yield self._heading("Tools", columns)
        yield from self._folding("tools", tools, tools[:_ROWS_WHILE_FOLDED], row, "first")

    def _agents(self, profile: Profile) -> Iterator[_Section]:
        agents = list(profile.family())[1:]
        if not agents:
            return
        by_cost = any(each.spent().cost is not None for each, _ in agents)
        columns = ["time", *["tokens"] * (self._width >= _MEDIUM or not by_cost)]
        columns += ["est. cost"] * by_cost
        most = max(each.seconds or 0 for each, _ in agents)

        def row(entry: tuple[Profile, int]) -> _Row:
            agent, depth = entry
            spent = agent.spent(children=self._with_children)
            values = {
                "time": _time_text(agent.seconds),
                "tokens": tokens_of(spent, "?"),
                "est. cost": estimate_of(spent, "?"),
            }
            name = "  " * (depth - 1) + (agent.timeline.title or agent.timeline.id)
            figures = _figures(columns, [values[each] for each in columns])
            line = self._with_bar([(name, "text")], agent.seconds, most, figures)
            return _Row(line, self._going(agent, agent.last))

        yield self._heading("Sub-agents", columns)
        yield from self._folding("sub-agents", agents, agents[:_ROWS_WHILE_FOLDED], row, "first")

    def _context(self, profile: Profile) -> Iterator[_Section]:
        sizes, steps = profile.context, profile.context_steps
        compactions = [each.step for each in profile.history.index.compactions]
        if len(sizes) < 2 and not compactions:
            return
        yield self._heading("Context size by model call", [])
        if len(sizes) > 1:
            peak = max(sizes)
            peak_step = steps[sizes.index(peak)]
            to_peak = self._going(profile, peak_step)
            cuts = [bisect_right(steps, step) for step in compactions]
            rows = [_Row(line, to_peak) for line in _chart(sizes, peak, cuts, self._width)]
            for label, size, step in (("peak", peak, peak_step), ("latest", sizes[-1], steps[-1])):
                line = self._at_step([(f"{label:<8}", "key"), (_count_text(size), "text")], step)
                rows.append(_Row(line, self._going(profile, step)))
            yield _listed("chart", rows)

        def row(step: int) -> _Row:
            after = bisect_right(steps, step)
            around = (sizes[at] if 0 <= at < len(sizes) else None for at in (after - 1, after))
            change = "→".join("?" if size is None else _count_text(size) for size in around)
            line = [("▲ compacted ", "warning"), (change, "text")]
            return _Row(self._at_step(line, step), self._going(profile, step))

        kept = compactions[-_COMPACTIONS_SHOWN:]
        yield from self._folding("compactions", compactions, kept, row, "last")

    def _results(
        self,
        title: str,
        column: str,
        results: list[tuple[Ranked, Profile]],
        text: Callable[[float], str],
    ) -> Iterator[_Section]:
        results = [each for each in results if each[0].amount]
        results = sorted(results, key=lambda each: (-each[0].amount, each[0].step))[:_RESULTS_SHOWN]
        if not results:
            return

        def row(at: int) -> _Row:
            result, where = results[at]
            inside = "↳ " * (where.timeline is not self._shown)
            name = [(inside, "dim"), (call_line(where.history, result.call), "text")]
            line = spread(name, _figures([column], [text(result.amount)]), self._width)
            return _Row(line, self._going(where, result.step))

        yield self._heading(title, [column])
        yield _Section(f"{title} rows", len(results), row)

    # Their parts

    def _heading(self, title: str, columns: list[str]) -> _Section:
        line = spread([(title, "accent")], _figures(columns, columns, "dim"), self._width)
        return _listed(title, [_Row([]), _Row(line)])

    def _folding(
        self,
        noun: str,
        items: Sequence[T],
        kept: Sequence[T],
        row: Callable[[T], _Row],
        which: str,
    ) -> Iterator[_Section]:
        """All the items; or, where they are many, those `kept` and a row that shows the rest."""
        is_long = len(items) > _ROWS_NEVER_FOLDED
        if is_long:
            is_open = noun in self._unfolded
            text = f"▸ the {which} {len(kept)} of {len(items):,}; show all"
            text = f"▾ all {len(items):,} {noun}" if is_open else text
            toggle = partial(self._unfolded.symmetric_difference_update, {noun})
            yield _listed(f"fold {noun}", [_Row([(text, "dim")], toggle)])
            items = items if is_open else kept
        if items:
            yield _Section(noun, len(items), lambda at: row(items[at]))

    def _with_bar(
        self, name: Line, amount: float | None, most: float | None, figures: Line
    ) -> Line:
        if self._width >= _WIDE and most:
            room = self._width - width_of(figures) - 1
            cells = room * 2 // 5
            name = [*padded(name, room - cells), (" " + _span(0, amount, most, cells), "key")]
        return spread(name, figures, self._width)

    def _at_step(self, line: Line, step: int) -> Line:
        place = [(f" step {step:,}", "dim")]
        return spread(line, place, self._width) if width_of(line + place) <= self._width else line


def _listed(name: str, rows: list[_Row]) -> _Section:
    return _Section(name, len(rows), rows.__getitem__)


def _figures(columns: list[str], values: Sequence[str], role: str = "text") -> Line:
    """Each value against the right edge of its column."""
    return [
        (f" {value:>{max(len(column), 6)}}", "dim" if value == "?" else role)
        for column, value in zip(columns, values, strict=False)
    ]


def _time_text(seconds: float | None) -> str:
    return "?" if seconds is None else duration_text(seconds)


def _count_text(count: float) -> str:
    return short_count(int(count))


def _span(start: float, length: float | None, total: float, cells: int) -> str:
    """A bar on a track of `cells` that stands for `total`. However short, it is visible."""
    if length is None or not total or cells <= 0:
        return ""
    lead = min(round(start / total * cells), cells - 1)
    eighths = max(1, min(round(length / total * cells * 8), (cells - lead) * 8))
    return " " * lead + "█" * (eighths // 8) + _GROWING[eighths % 8].strip()


def _chart(sizes: Sequence[float], peak: float, cuts: list[int], width: int) -> Iterator[Line]:
    """Columns that rise from zero, and under them a mark where a compaction came before a call."""
    top = _count_text(peak)
    room = max(1, width - len(top) - 2)
    cells = min(room, len(sizes) * 4)
    edges = [len(sizes) * cell // cells for cell in range(cells + 1)]
    heights = [max(sizes[low : max(high, low + 1)]) for low, high in pairwise(edges)]
    eighths = [max(1, round(each / peak * _CHART_ROWS * 8)) for each in heights]
    for level in reversed(range(_CHART_ROWS)):
        label = top if level == _CHART_ROWS - 1 else "" if level else "0"
        columns = "".join(_RISING[max(0, min(8, each - level * 8))] for each in eighths)
        yield [(f"{label:>{len(top)}} ", "dim"), ("│", "rule"), (columns, "number")]
    if cuts:
        marked = {min(cells - 1, -(-cut * cells // len(sizes))) for cut in cuts}
        marks = "".join("▲" if cell in marked else " " for cell in range(cells))
        yield [(" " * (len(top) + 2), "text"), (marks, "warning")]
