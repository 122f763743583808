"""Commands that answer questions: who wrote this, how do two runs differ, what is wrong."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from unspool.errors import UnspoolError
from unspool.replay.step import read_step
from unspool.replay.timeline import Timeline
from unspool.sources.source import short_name
from unspool.storage.fork_list import source_of
from unspool.values.diff import Change
from unspool.values.pointer import lookup, parse_pointer
from unspool.values.preview import counted, one_line, preview
from unspool.values.types import MISSING, Json, JsonObject
from unspool.workspace.catalog import outdated_origin
from unspool.workspace.log import Log, open_log
from unspool_tui import wording
from unspool_tui.cli.options import ANY_PATH, FORMAT, example, open_thread, source_options
from unspool_tui.cli.output import (
    NOTHING_MATCHED,
    print_error,
    print_json,
    print_line,
    print_table,
    print_text,
    warn,
)

if TYPE_CHECKING:
    from unspool.analysis.compare import Comparison

_DIFFERENCES_SHOWN = 50


@click.command(epilog=example("blame run.jsonl /cart/total"))
@source_options
@click.argument("pointer")
def blame(
    path: str, thread: str | None, format_name: str | None, as_json: bool, pointer: str
) -> int:
    """List every step that really changed the value at POINTER."""
    from unspool.analysis.blame import changes_of

    keys = parse_pointer(pointer)
    timeline = open_thread(path, thread, format_name)[1]
    found = False
    for change in changes_of(timeline.history, keys):
        found = True
        row = _blame_row(timeline, change.step, Change(keys, change.before, change.after))
        print_json(row) if as_json else _say_blame(row)
    start = lookup(timeline.history.snapshot_at(0).state.value, keys)
    if not found and start is MISSING:
        print_error(f"{path}: there is never a value at {pointer}")
        return NOTHING_MATCHED
    if not found:
        print_error(f"{pointer} is {preview(start, 80)} from the start, and no step changes it")
    return 0


def _blame_row(timeline: Timeline, number: int, change: Change) -> JsonObject:
    from unspool.analysis.blame import cause_of

    history = timeline.history
    step, cause = read_step(history, number), cause_of(history, number)
    behind = cause and {
        "step": cause.step,
        "summary": read_step(history, cause.step).summary,
        "inferred": not cause.exact,
    }
    return {
        "step": number,
        "actor": step.actor,
        **change.sides(),
        "kind": step.kind,
        "time": step.time,
        "line": step.line,
        "cause": behind,
        "trust": history.index.trust_at(number).trust,
    }


def _say_blame(row: JsonObject) -> None:
    from unspool.values.text_diff import differing_parts

    before, after = differing_parts(row.get("before", MISSING), row.get("after", MISSING), 60)
    doubt = "" if row["trust"] == "exact" else f"  ({row['trust']})"
    print_line(f"{row['step']:>5}  {row['actor'] or row['kind']:<16} {before} → {after}{doubt}")
    cause = row["cause"]
    if cause and cause["step"] != row["step"]:
        link = "probably because of" if cause["inferred"] else "because of"
        print_line(f"{'':7}{link} step {cause['step']}: {one_line(cause['summary'], 100)}")


@click.command(epilog=example("compare run.jsonl fixed.jsonl", "compare fork.jsonl"))
@source_options
@click.argument("other", type=ANY_PATH, required=False)
@click.option("--other-thread", metavar="ID", help="The thread to take from OTHER.")
@click.option("--other-format", type=FORMAT, metavar="NAME", help="Skip detection for OTHER.")
def compare(
    path: str,
    thread: str | None,
    format_name: str | None,
    as_json: bool,
    other: str | None,
    other_thread: str | None,
    other_format: str | None,
) -> int:
    """Show where two threads diverge and how their final states differ.

    Without OTHER, compare with --other-thread in the same source, or a fork with its origin.
    Times and generated ids are no divergence.
    """
    from unspool.analysis.compare import Comparison
    from unspool.analysis.signatures import same_but_for_noise

    log, first = open_thread(path, thread, format_name)
    if other is not None:
        second = open_thread(other, other_thread, other_format)[1]
    else:
        second = log.timeline(other_thread) if other_thread else _origin_of(log, first)
    for fork, source in ((first, second), (second, first)):
        if outdated := outdated_origin(fork, source):
            warn(outdated)
    comparison = Comparison(first, second).run()
    diverged, differences = comparison.diverged_at(), comparison.differences()
    if as_json:
        print_json(
            {
                "diverged_at": diverged[0] if diverged else None,
                "differences": [{"path": each.pointer, **each.sides()} for each in differences],
                "other_diverged_at": diverged[1] if diverged else None,
                "threads": [first.id, second.id],
                **comparison.totals(),
            }
        )
    else:
        _say_comparison(comparison, differences)
    return (
        0 if not diverged and same_but_for_noise(first.history, second.history) else NOTHING_MATCHED
    )


def _origin_of(log: Log, timeline: Timeline) -> Timeline:
    if found := log.workspace.catalog.origin_of(timeline):
        return found
    source = source_of(Path(timeline.file))
    if source is None:
        raise UnspoolError(f"{timeline.file}: no origin of '{timeline.id}' is known; name OTHER")
    log, wanted = open_log(source), timeline.origin.thread if timeline.origin else None
    matches = (
        each for each in log.workspace.catalog.timelines.values() if each.source_id == wanted
    )
    return next(matches, None) or log.timeline(wanted)


def _say_comparison(comparison: "Comparison", differences: list[Change]) -> None:
    from unspool.analysis.signatures import is_volatile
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
    print_text(f"\nThe final states have {counted(len(differences), 'difference')}.")
    for change in differences[:_DIFFERENCES_SHOWN]:
        excused = "  (only a time or a generated id)" if is_volatile(change) else ""
        print_line(f"  {change_line(change)}{excused}")
    if len(differences) > _DIFFERENCES_SHOWN:
        print_text("  … --json lists them all")
    print_text()
    rows = [
        (name, *(_figure(name, value) for value in figures.values()))
        for name, figures in comparison.totals().items()
    ]
    print_table([("", *names, "difference"), *rows])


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


@click.command(epilog=example("check runs/ --json"))
@source_options
def check(path: str, thread: str | None, format_name: str | None, as_json: bool) -> int:
    """Report damage, failed patches, and findings about the agent.

    Only rows of severity `error` (damage or a failed patch) give exit status 1.
    """
    from unspool.analysis.findings import findings_as_problems

    log = open_log(path, format=format_name)
    if thread is None:
        problems, timelines = log.problems, list(log.timelines.values())
    else:
        timelines = [chosen := log.timeline(thread)]
        chosen.load()
        problems = [
            each
            for each in log.workspace.problems()
            if each.thread == chosen.id or (each.thread is None and each.file == chosen.file)
        ]
    findings = [finding for each in timelines for finding in findings_as_problems(each)]
    for problem in (*problems, *findings):
        if as_json:
            print_json(problem.to_json())
        else:
            line = "" if problem.line is None else f":{problem.line}"
            step = f" ({problem.thread}, step {problem.step})" if problem.step else ""
            print_line(f"{problem.file}{line}: {problem.severity}: {problem.message}{step}")
    errors = sum(problem.severity == "error" for problem in problems)
    if not as_json:
        totals = {"error": errors, "warning": len(problems) - errors, "finding": len(findings)}
        tally = ", ".join(counted(count, noun) for noun, count in totals.items())
        print_text(f"{counted(len(timelines), 'thread')}: {tally}")
    return NOTHING_MATCHED if errors else 0


COMMANDS = (blame, compare, check)
