"""`unspool threads`, and reading every thread of a log for the commands that need them all."""

from collections.abc import Iterator

import click

from unspool.analysis.query import parse_query
from unspool.analysis.runs import ORDERS, in_order, meets_thread_terms, searches, step_query
from unspool.replay.timeline import Timeline
from unspool.storage.prices import Prices
from unspool.values.preview import one_line
from unspool.values.types import JsonObject
from unspool.workspace.catalog import outdated_origin
from unspool.workspace.log import Log, open_log
from unspool.workspace.summaries import summary_of
from unspool_tui import wording
from unspool_tui.cli.options import example, source_options, tell_of_plain_json, warn_of
from unspool_tui.cli.output import NOTHING_MATCHED, print_error, print_json, print_table

# Longer ids go last in the table, so as not to push the figures off the screen.
_LONGEST_ID_IN_FRONT = 40
_WHERE_HELP = (
    "Only threads that match: status:, model:, format:, since:, and terms that a step meets."
)


@click.command(
    epilog=example("threads runs/", "threads runs/ --where 'status:failed since:2d' --sort cost")
)
@source_options
@click.option("--where", metavar="QUERY", help=_WHERE_HELP)
@click.option("--sort", type=click.Choice(list(ORDERS)), metavar="KEY", help=", ".join(ORDERS))
def threads(
    path: str,
    thread: str | None,
    format_name: str | None,
    as_json: bool,
    where: str | None,
    sort: str | None,
) -> int:
    """List the threads, with status, tokens and cost."""
    query = None if where is None else parse_query(where, over_threads=True)
    log = open_log(path, format=format_name)
    log.only_recent = not as_json and query is None
    chosen = None if thread is None else log.timeline(thread)
    reads_steps = query is not None and step_query(query) is not None
    visited = visit(log, chosen, only_to_summarise=not reads_steps)
    with_hits = set[Timeline]()
    if query is not None and reads_steps:
        with_hits = {found[0] for found in searches(visited, query) if found}
    for _ in visited:
        pass
    warn_of(log.workspace.problems() if chosen is None else [])
    tree = [(chosen, 0)] if chosen else log.workspace.catalog.tree()
    if query is not None:
        matching = (each for each, _ in tree if meets_thread_terms(each, query))
        tree = [(each, 0) for each in matching if each in with_hits or not reads_steps]
    if sort is not None:
        tree = [(each, 0) for each in in_order((each for each, _ in tree), sort)]
    tell_of_plain_json([timeline for timeline, _ in tree], format_name)
    rows = [(_row(log, timeline), depth) for timeline, depth in tree]
    if as_json:
        for row, _ in rows:
            print_json(row)
    elif rows:
        head = ("THREAD", "FORMAT", "STEPS", "STATUS", "TOKENS", "COST", "ERRORS", "")
        table = [head, *(_cells(row, depth) for row, depth in rows)]
        if any(len(row["id"]) > _LONGEST_ID_IN_FRONT for row, _ in rows):
            table = [(*cells[1:-1], f"{cells[0]}  {cells[-1]}") for cells in table]
        print_table(table)
        if log.workspace.has_unlisted_threads:
            print_error("older threads are left out; --thread opens any, and --json lists them all")
    return NOTHING_MATCHED if query is not None and not rows else 0


def visit(
    log: Log, chosen: Timeline | None, *, only_to_summarise: bool = False
) -> Iterator[Timeline | None]:
    """The chosen thread, or else each one, read and summarised; see `Workspace.visit`."""
    prices, workspace = Prices(), log.workspace
    if chosen is None:
        workspace.list_threads(only_recent=log.only_recent)
        yield from workspace.visit(prices, only_to_summarise=only_to_summarise)
    for timeline in [chosen] if chosen else workspace.read_servers():
        timeline.load()
        summary_of(timeline, prices)
        yield timeline


def _row(log: Log, timeline: Timeline) -> JsonObject:
    catalog, summary = log.workspace.catalog, timeline.summary
    if summary is None:  # It appeared, or its file was replaced, while the others were read.
        timeline.load()
        summary = summary_of(timeline, Prices())
    assert summary is not None
    parent, source = catalog.parent_of(timeline), catalog.origin_of(timeline)
    origin = timeline.origin.brief() if timeline.origin else None
    figures = ("status", "model", "tokens", "cost", "estimated_cost", "errors", "trust")
    return {
        "id": timeline.id,
        "format": timeline.format,
        "steps": summary.steps,
        "parent": parent.id if parent else timeline.parent,
        "origin": origin | {"thread": source.id} if origin and source else origin,
        "origin_outdated": bool(source and outdated_origin(timeline, source)),
        "title": timeline.title,
        "owner": timeline.owner,
        "file": timeline.file,
        **{name: getattr(summary, name) for name in figures},
        "project": timeline.project,
        "updated_at": summary.updated_at,
        "seconds": summary.seconds,
    }


def _cells(row: JsonObject, depth: int) -> list[str]:
    origin = row["origin"]
    step = f" at step {origin['step']}" if origin and origin["step"] is not None else ""
    kind = origin and origin["kind"].replace("sideChat", "side chat")
    earlier = "an earlier " * row["origin_outdated"]
    notes = [origin and f"{kind} of {earlier}{origin['thread']}{step}", row["title"]]
    return [
        "  " * min(depth, 12) + row["id"],
        row["format"],
        str(row["steps"]),
        row["status"],
        "" if row["tokens"] is None else wording.short_count(row["tokens"]),
        wording.cost_or_estimate(row["cost"], row["estimated_cost"]),
        str(row["errors"] or ""),
        one_line(" · ".join(filter(None, notes)), 100),
    ]


COMMANDS = (threads,)
