"""Commands that print a log's threads, or one of its frames."""

import click

from unspool.errors import MissingValue
from unspool.model.message import Message, unanswered_calls
from unspool.replay.timeline import Timeline, snapshot_of
from unspool.values.diff import diff
from unspool.values.preview import one_line
from unspool.values.types import JsonObject
from unspool.workspace.catalog import outdated_origin
from unspool.workspace.log import Log, open_log
from unspool_tui import wording
from unspool_tui.cli.options import (
    at_option,
    example,
    frame_at,
    open_thread,
    source_options,
    warn_of,
)
from unspool_tui.cli.output import (
    NOTHING_MATCHED,
    print_error,
    print_json,
    print_line,
    print_table,
    print_text,
)

# Longer ids go last in the table, so as not to push the figures off the screen.
_LONGEST_ID_IN_FRONT = 40


@click.command(epilog=example("threads runs/", "threads runs/ --json | jq .status"))
@source_options
def threads(path: str, thread: str | None, format_name: str | None, as_json: bool) -> None:
    """List the threads, with status, tokens and cost."""
    log = open_log(path, format=format_name)
    log.only_recent = not as_json
    chosen = None if thread is None else log.timeline(thread)
    warn_of(log.problems if chosen is None else [])
    tree = [(chosen, 0)] if chosen else log.workspace.catalog.tree()
    rows = [(_thread_row(log, timeline), depth) for timeline, depth in tree]
    _tell_of_plain_json([timeline for timeline, _ in tree], format_name)
    if as_json:
        for row, _ in rows:
            print_json(row)
    else:
        head = ("THREAD", "FORMAT", "STEPS", "STATUS", "TOKENS", "COST", "ERRORS", "")
        table = [head, *(_thread_cells(row, depth) for row, depth in rows)]
        if any(len(row["id"]) > _LONGEST_ID_IN_FRONT for row, _ in rows):
            table = [(*cells[1:-1], f"{cells[0]}  {cells[-1]}") for cells in table]
        print_table(table)
        if log.workspace.has_unlisted_threads:
            print_error("older threads are left out; --thread opens any, and --json lists them all")


def _tell_of_plain_json(timelines: list[Timeline], format_name: str | None) -> None:
    notices = [] if format_name else list(filter(None, map(wording.plain_json_notice, timelines)))
    if notices:
        print_error(notices[0] + (f"; so were {len(notices) - 1:,} more" if notices[1:] else ""))


def _thread_row(log: Log, timeline: Timeline) -> JsonObject:
    catalog, history = log.workspace.catalog, timeline.history
    parent, source = catalog.parent_of(timeline), catalog.origin_of(timeline)
    origin = timeline.origin.brief() if timeline.origin else None
    run = history.head.run
    return {
        "id": timeline.id,
        "format": timeline.format,
        "steps": history.last,
        "parent": parent.id if parent else timeline.parent,
        "origin": origin | {"thread": source.id} if origin and source else origin,
        "origin_outdated": bool(source and outdated_origin(timeline, source)),
        "title": timeline.title,
        "owner": timeline.owner,
        "file": timeline.file,
        "status": run.status,
        "model": run.model,
        "tokens": run.total_tokens,
        "cost": run.cost,
        "errors": len({failure.step for failure in history.index.failures}),
        "trust": history.index.trust_at(history.last).trust,
    }


def _thread_cells(row: JsonObject, depth: int) -> list[str]:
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
        "" if row["cost"] is None else wording.cost_text(row["cost"]),
        str(row["errors"] or ""),
        one_line(" · ".join(filter(None, notes)), 100),
    ]


@click.command(epilog=example("state run.jsonl", "state run.jsonl /cart/total --at patch:3"))
@source_options
@click.argument("pointer", default="")
@at_option
def state(
    path: str, thread: str | None, format_name: str | None, as_json: bool, pointer: str, at: str
) -> int:
    """Print the state, or the value at POINTER, as JSON."""
    frame = frame_at(open_thread(path, thread, format_name)[1], at)
    try:
        print_json(frame.value(pointer), None if as_json else 2)
    except MissingValue as error:
        print_error(f"{path}: {error}")
        return NOTHING_MATCHED
    return 0


@click.command(epilog=example("messages run.jsonl --at turn:2"))
@source_options
@at_option
def messages(
    path: str, thread: str | None, format_name: str | None, as_json: bool, at: str
) -> None:
    """Print the conversation."""
    frame = frame_at(open_thread(path, thread, format_name)[1], at)
    _tell_of_plain_json([frame.timeline], format_name)
    for number, message in enumerate(frame.messages):
        if as_json:
            shape = {"role": message.role, "content": "", "tool_calls": (), "tool_call_id": None}
            print_json({**shape, **message.to_json()})
        else:
            _say_message(number, message)


def _say_message(number: int, message: Message) -> None:
    labels = (message.name, message.tool_call_id, "error" if message.is_error else None)
    print_line(" ".join(filter(None, (f"[{number}]", message.role, *labels))))
    if message.thinking:
        print_text(message.thinking, "    ~ ")
    if message.content:
        print_text(message.content, "    ")
    for call in message.tool_calls:
        print_line(f"    {wording.GLYPHS['call']} {call.summary()}  {call.id}")


@click.command(epilog=example("status run.jsonl --json"))
@source_options
@at_option
def status(path: str, thread: str | None, format_name: str | None, as_json: bool, at: str) -> None:
    """Print the run's status, model, tokens and cost."""
    frame = frame_at(open_thread(path, thread, format_name)[1], at)
    if not as_json:
        facts = {"thread": frame.timeline.id, "step": str(frame.step), **wording.run_facts(frame)}
        print_table([(label, text.replace("\n", "; ")) for label, text in facts.items()])
        return
    run = frame.run
    more = {
        "prompt_tokens": run.prompt_tokens,
        "cost": run.cost,
        "open_tool_calls": [call.to_json() for call in unanswered_calls(frame.messages)],
        "step": frame.step,
        "trust": frame.trust,
    }
    print_json(run.to_json() | more)


@click.command("diff", epilog=example("diff run.jsonl --from checkpoint:paid --to end --json"))
@source_options
@click.option("--from", "start", default="0", metavar="AT", help="The base; step 0 by default.")
@click.option("--to", "end", default="end", metavar="AT", help="The other side; end by default.")
def diff_command(
    path: str, thread: str | None, format_name: str | None, as_json: bool, start: str, end: str
) -> None:
    """Print how the state differs between two steps; with --json, as one RFC 6902 patch."""
    from unspool.branching.preview import change_line

    timeline = open_thread(path, thread, format_name)[1]
    before, after = (snapshot_of(frame_at(timeline, at)).state.value for at in (start, end))
    if as_json:
        print_json([change.as_op() for change in diff(before, after)])
        return
    for change in diff(before, after):
        print_line(change_line(change, 160))


COMMANDS = (threads, state, messages, status, diff_command)
