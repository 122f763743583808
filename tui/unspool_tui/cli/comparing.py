"""`unspool compare`: how two runs differ."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from unspool.errors import UnspoolError
from unspool.replay.step import read_step
from unspool.replay.timeline import Timeline
from unspool.sources.source import short_name
from unspool.storage.fork_list import source_of
from unspool.values.preview import call_preview, counted, one_line
from unspool.values.types import Json, JsonObject
from unspool.workspace.catalog import outdated_origin
from unspool.workspace.log import Log, open_log
from unspool_tui import wording
from unspool_tui.cli.options import ANY_PATH, FORMAT, example, open_thread, source_options
from unspool_tui.cli.output import (
    NOTHING_MATCHED,
    print_json,
    print_line,
    print_table,
    print_text,
    warn,
)

if TYPE_CHECKING:
    from unspool.analysis.compare import Comparison

_DIFFERENCES_SHOWN = 50


@click.command(epilog=example("compare run.jsonl fixed.jsonl", "compare fork.jsonl"))
@source_options
@click.argument("other", type=ANY_PATH, required=False)
@click.option("--other-thread", metavar="ID", help="The thread to take from OTHER.")
@click.option("--other-format", type=FORMAT, metavar="NAME", help="Skip detection for OTHER.")
@click.option("--only", metavar="PARTS", help="Of calls, state and messages, with commas between.")
@click.option(
    "--ignore", multiple=True, metavar="POINTER", help="A part of the state; * is any key."
)
def compare(
    path: str,
    thread: str | None,
    format_name: str | None,
    as_json: bool,
    other: str | None,
    other_thread: str | None,
    other_format: str | None,
    only: str | None,
    ignore: tuple[str, ...],
) -> int:
    """Show where two threads diverge and how their final states differ.

    Without OTHER, compare with --other-thread in the same source, or a fork with its origin.
    Times and generated ids are no divergence.
    """
    from unspool.analysis.compare import Comparison
    from unspool.analysis.differences import comparison_row
    from unspool.analysis.scope import Scope

    scope = Scope.of(only, ignore)
    log, first = open_thread(path, thread, format_name)
    if other is not None:
        second = open_thread(other, other_thread, other_format)[1]
    else:
        second = log.timeline(other_thread) if other_thread else _origin_of(log, first)
    for fork, source in ((first, second), (second, first)):
        if outdated := outdated_origin(fork, source):
            warn(outdated)
    comparison = Comparison(first, second, scope).run()
    row = comparison_row(comparison)
    print_json(row) if as_json else _say_comparison(comparison, row)
    return 0 if row["same"] else NOTHING_MATCHED


def _origin_of(log: Log, timeline: Timeline) -> Timeline:
    if found := log.workspace.catalog.origin_of(timeline):
        return found
    source = source_of(Path(timeline.file))
    if source is None:
        raise UnspoolError(f"{timeline.file}: no origin of '{timeline.id}' is known; name OTHER")
    log, wanted = open_log(source), timeline.origin.thread if timeline.origin else None
    # Its forks are opened with it, and may have the same id.
    own = (each for each in log.workspace.catalog.timelines.values() if each.file == str(source))
    matches = (each for each in own if each.source_id == wanted)
    return next(matches, None) or log.timeline(wanted)


def _say_comparison(comparison: "Comparison", row: JsonObject) -> None:
    from unspool.analysis.differences import is_noise
    from unspool.branching.preview import change_line

    sides, diverged = (comparison.left, comparison.right), comparison.diverged_at()
    same_id = sides[0].id == sides[1].id
    names = [f"{each.id} in {short_name(each.file)}" if same_id else each.id for each in sides]
    print_text("The threads diverge:" if diverged else "The threads take the same steps.")
    texts = [
        "(has ended)" if number > each.last_step else read_step(each.history, number).summary
        for each, number in zip(sides, diverged or (), strict=False)
    ]
    for name, number, text in zip(names, diverged or (), texts, strict=False):
        print_line(f"  {name}, step {number}: {one_line(text, 120)}")
    if diverged and texts[0] == texts[1]:
        for line in _why_they_differ(comparison, diverged):
            print_line(f"    {line}")
    _say_what_differs(row)
    _say_sub_agents(row)
    changes = comparison.differences()
    real = [each for each in changes if not is_noise(comparison, each)]
    noise = f", and {len(changes) - len(real):,} in ids or times alone" * (real != changes)
    if "state" in comparison.scope.parts:
        print_text(f"\nThe final states have {counted(len(real), 'difference')}{noise}.")
    for change in real[:_DIFFERENCES_SHOWN]:
        print_line(f"  {change_line(change)}")
    if len(real) > _DIFFERENCES_SHOWN:
        print_text("  … --json lists them all")
    print_text()
    rows = [
        (name, *(_figure(name, value) for value in figures.values()))
        for name, figures in comparison.totals().items()
    ]
    print_table([("", *names, "difference"), *rows])


def _say_what_differs(row: JsonObject) -> None:
    from unspool.values.text_diff import differing_parts

    if row["calls"]:
        print_text("\nCalls that differ:")
    for pair in row["calls"][:_DIFFERENCES_SHOWN]:
        for sign, call in zip("-+", pair.values(), strict=True):
            if call is not None:
                made = call_preview(call["name"], call["arguments"], 140)
                print_line(f"  {sign} step {call['step']}: {made}")
    for key, words in (
        ("answer", "final answers"),
        ("system_prompt", "system prompts"),
        ("model", "models"),
    ):
        if row[key] is not None:
            print_text(f"\nThe {words} differ:")
            for sign, text in zip(
                "-+", differing_parts(row[key]["first"], row[key]["second"], 160), strict=True
            ):
                print_line(f"  {sign} {text}")


def _say_sub_agents(row: JsonObject) -> None:
    for child in row["sub_agents"][:_DIFFERENCES_SHOWN]:
        where = "" if child["diverged_at"] is None else f" from step {child['diverged_at']}"
        print_text()
        print_line("The sub-agents {} and {} differ{}.".format(*child["threads"], where))
        _say_what_differs(child)
        _say_sub_agents(child)


def _why_they_differ(comparison: "Comparison", steps: tuple[int, int]) -> list[str]:
    """Explain the difference between two steps whose summaries read alike."""
    from unspool.analysis.signatures import is_volatile
    from unspool.branching.preview import change_line

    changes = [each for each in comparison.differences(*steps) if not is_volatile(each)]
    return [change_line(each) for each in changes[:5]] or [
        "(they differ in their messages, or in which call is answered)"
    ]


def _figure(name: str, value: Json) -> str:
    if value is None:
        return wording.UNKNOWN
    return wording.cost_text(value) if name == "cost" else f"{value:,}"


COMMANDS = (compare,)
