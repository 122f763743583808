"""`unspool check`: what is wrong with a log, and the rules that its runs must keep."""

import click

from unspool.values.preview import counted
from unspool.workspace.log import open_log
from unspool_tui.cli.options import example, source_options
from unspool_tui.cli.output import (
    NOTHING_MATCHED,
    print_json,
    print_line,
    print_text,
)

_SEVERITIES = ("error", "warning", "finding")


@click.command(
    epilog=example(
        "check runs/ --fail-on finding",
        "check run.jsonl --never 'tool:refund arg:/amount > 100' --expect tool:get_order",
    )
)
@source_options
@click.option(
    "--fail-on",
    type=click.Choice(_SEVERITIES),
    default="error",
    help="The least severity that gives exit status 1; error by default.",
)
@click.option("--never", multiple=True, metavar="QUERY", help="Any step that matches is an error.")
@click.option("--expect", multiple=True, metavar="QUERY", help="It is an error if no step matches.")
def check(
    path: str,
    thread: str | None,
    format_name: str | None,
    as_json: bool,
    fail_on: str,
    never: tuple[str, ...],
    expect: tuple[str, ...],
) -> int:
    """Report damage, failed patches, findings about the agent, and broken rules."""
    from unspool.analysis.findings import broken_rules, findings_as_problems
    from unspool.analysis.query import parse_query

    rules = [list(map(parse_query, queries)) for queries in (never, expect)]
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
    problems = [*problems, *broken_rules(log.name, timelines, *rules)]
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
    failing = _SEVERITIES[: _SEVERITIES.index(fail_on) + 1]
    return NOTHING_MATCHED if any(it.severity in failing for it in (*problems, *findings)) else 0


COMMANDS = (check,)
