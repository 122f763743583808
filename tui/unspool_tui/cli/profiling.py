"""`unspool profile`: where a run's time and tokens went."""

from collections.abc import Iterator

import click

from unspool.analysis.profile import Profile
from unspool.replay.spending import Spent
from unspool.slices import finish
from unspool.storage.prices import Prices, prices_file
from unspool.values.preview import clip
from unspool.values.times import duration_text
from unspool.values.types import JsonObject
from unspool_tui.cli.options import example, open_thread, source_options
from unspool_tui.cli.output import (
    NOTHING_MATCHED,
    flush,
    print_error,
    print_json,
    print_remarks,
    print_table,
)
from unspool_tui.wording import cost_text, short_count

_HEADINGS = {
    "tool": ("TOOL", "CALLS", "TIME", "RESULT CHARS", "SLOWEST AT"),
    "turn": ("TURN", "STEP", "TOOL CALLS", "TIME", "TOKENS", "EST. COST", "PROMPT"),
    "agent": ("AGENT", "TOOL CALLS", "TIME", "TOKENS", "EST. COST", "TITLE"),
}
# A row for scripts, and the same for people.
_Row = tuple[JsonObject, list[str]]


@click.command(
    epilog=example(
        "profile run.jsonl",
        "profile run.jsonl --by turn --children",
        "profile run.jsonl --by turn --json | jq -s 'max_by(.estimated_cost)'",
    )
)
@source_options
@click.option(
    "--by", type=click.Choice(list(_HEADINGS)), default="tool", help="What a row is; default tool."
)
@click.option("--children", is_flag=True, help="Add what sub-agents did to each row.")
def profile(
    path: str, thread: str | None, format_name: str | None, as_json: bool, by: str, children: bool
) -> int:
    """Print time, tokens and estimated cost by tool, turn or agent.

    Cost is estimated offline from list prices, which a prices.json of your own overrides.
    """
    timeline = open_thread(path, thread, format_name)[1]
    measured = Profile(timeline, None if by == "tool" else Prices())
    finish(measured.update())
    rows = list({"tool": _tools, "turn": _turns, "agent": _agents}[by](measured, children))
    if not rows:
        lacked = "tool calls" if by == "tool" else "steps"
        print_error(f"{path}: thread '{clip(timeline.id)}' has no {lacked}")
        return NOTHING_MATCHED
    if as_json:
        for row, _ in rows:
            print_json(row)
        return 0
    print_table([_HEADINGS[by], *(cells for _, cells in rows)])
    flush()
    print_remarks(_remarks(measured, by, children))
    return 0


def _tools(measured: Profile, children: bool) -> Iterator[_Row]:
    for tool, where in measured.tools_used(children=children):
        partial = 0 < tool.timed < tool.calls
        row = _row(tool.name, tool.calls, tool.seconds, Spent(partial=partial), tool.step, where)
        size = "" if tool.characters is None else short_count(tool.characters)
        place = f"{tool.step}" + ("" if where is measured else f" of {where.timeline.id}")
        time = "≥" * partial + _time(tool.seconds)
        cells = [tool.name, str(tool.calls), time, size, place if tool.timed else ""]
        yield row | {"characters": tool.characters}, cells


def _turns(measured: Profile, children: bool) -> Iterator[_Row]:
    grown = measured.turns_with_children() if children else {}
    for place, own in enumerate(measured.turns):
        turn = grown.get(place, own)
        step, prompt = measured.prompt_of(turn)
        row = _row(turn.id, turn.calls, turn.seconds, turn.spent, step, measured)
        figures = _figures(turn.calls, turn.seconds, turn.spent)
        cells = [str(turn.number or "start"), str(step), *figures, clip(prompt, 50)]
        yield row | {"title": prompt or None}, cells


def _agents(measured: Profile, children: bool) -> Iterator[_Row]:
    started: dict[Profile, int | None] = {}
    for agent, depth in measured.family():
        started |= {child: agent.step_that_started(child) for child in agent.children}
        timeline = agent.timeline
        figures = (agent.calls(children=children), agent.seconds, agent.spent(children=children))
        row = _row(timeline.id, *figures, started.get(agent), agent)
        cells = ["  " * depth + timeline.id, *_figures(*figures), clip(timeline.title or "", 50)]
        yield row | {"title": timeline.title, "parent": timeline.parent}, cells


def _row(
    name: str, count: int, seconds: float | None, spent: Spent, step: int | None, where: Profile
) -> JsonObject:
    return {
        "name": name,
        "count": count,
        "seconds": None if seconds is None else round(seconds, 3),
        "tokens": spent.tokens,
        "estimated_cost": spent.cost,
        "partial": spent.partial,
        "step": step,
        "thread": where.timeline.id,
    }


def _figures(calls: int, seconds: float | None, spent: Spent) -> list[str]:
    least = "≥" * spent.partial
    tokens = "" if spent.tokens is None else least + short_count(spent.tokens)
    cost = "" if spent.cost is None else f"{least}≈{cost_text(spent.cost)}"
    return [str(calls), _time(seconds), tokens, cost]


def _time(seconds: float | None) -> str:
    return "" if seconds is None else duration_text(seconds)


def _remarks(measured: Profile, by: str, children: bool) -> Iterator[str]:
    counted = [each for each, depth in measured.family() if children or by == "agent" or not depth]
    models = {model: None for each in counted for model in each.ledger.unpriced if by != "tool"}
    if named := ", ".join(clip(model, 60) for model in models if model is not None):
        yield f"No price is known for {named}. You can give one in {prices_file()}"
    if None in models:
        yield "The log does not name its model, so its cost cannot be estimated."
    if measured.children and by != "agent" and not children:
        yield "Sub-agents are not counted; --children adds them."
    if children and by == "turn":
        for each in measured.children_outside_turns():
            yield f"The log does not say which turn started {each.timeline.id}; see --by agent."


COMMANDS = (profile,)
