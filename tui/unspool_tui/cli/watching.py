"""Commands that can follow a source with no screen: `log` and `record`."""

import signal
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import click

from unspool.analysis.summaries import SummaryRefiner
from unspool.errors import SourceError, ThreadChoiceError
from unspool.replay.history import shared_steps
from unspool.replay.step import read_step
from unspool.replay.timeline import Timeline
from unspool.sources.source import Location, locate, shown_path
from unspool.storage import platform
from unspool.values.preview import counted
from unspool.workspace.log import Log, open_log
from unspool.workspace.workspace import Workspace
from unspool_tui.cli.options import NEW_PATH, example, open_thread, source_options, warn_of
from unspool_tui.cli.output import (
    NOTHING_MATCHED,
    flush,
    has_reader,
    print_json,
    print_line,
    print_remarks,
    step_line,
    warn,
)

_QUERY_HELP = "Only steps that match: words, kind:, tool:, error, /a > 1, arg:/a > 1 and so on."


class _Printer:
    """Prints each step of one thread once, however many times it is asked to catch up."""

    def __init__(self, timeline: Timeline, where: str | None, as_json: bool) -> None:
        self.timeline = timeline
        self.printed = 0
        self._as_json = as_json
        self._seen = array("Q", [0])
        self._revision = timeline.history.revision
        self._refiner = SummaryRefiner(timeline.history)
        self._search = None
        if where is not None:
            from unspool.analysis.query import parse_query
            from unspool.analysis.search import Search

            self._search = Search(timeline.history, parse_query(where))

    def catch_up(self) -> None:
        history = self.timeline.history
        if self._revision != history.revision:
            self._revision, kept = history.revision, shared_steps(history, self._seen)
            if kept < len(self._seen) - 1:
                warn(f"the history of '{self.timeline.id}' was revised after step {kept}")
            del self._seen[kept + 1 :]
        first = len(self._seen)
        self._seen += history.refs[first:]
        if self._search is None:
            numbers: Iterator[int] = iter(range(first, history.last + 1))
        else:
            hits = self._search.run() if first <= history.last else ()
            numbers = (number for number in hits if number >= first)
        for number in numbers:
            self.print_step(number)
            if not has_reader():
                return

    def print_step(self, number: int) -> None:
        step = read_step(self.timeline.history, number, self.timeline.start_summary)
        self.printed += 1
        if self._as_json:
            print_json(step.to_json() | {"thread": self.timeline.id})
        else:
            print_line(step_line(self._refiner.refine(step)))


@click.command(
    "log",
    epilog=example(
        "log run.jsonl --where 'tool:search error'",
        "log run.jsonl -f --json",
        "log runs/ --all --where 'since:1d timeout'",
    ),
)
@source_options
@click.option("--where", metavar="QUERY", help=_QUERY_HELP)
@click.option("-f", "--follow", is_flag=True, help="Keep printing steps as they are written.")
@click.option("--all", "every", is_flag=True, help="Every thread, sub-agents included.")
def log_command(
    path: str,
    thread: str | None,
    format_name: str | None,
    as_json: bool,
    where: str | None,
    follow: bool,
    every: bool,
) -> int:
    """Print the timeline, a line a step."""
    if every and (follow or thread is not None):
        raise click.UsageError("--all cannot be used with --follow or --thread")
    if every:
        printed = _print_every_thread(open_log(path, format=format_name), where, as_json)
        return NOTHING_MATCHED if where is not None and not printed else 0
    if where is not None:
        from unspool.analysis.query import parse_query

        parse_query(where)
    if follow:
        printed = _follow_steps(
            locate(path), thread, format_name, lambda t: _Printer(t, where, as_json)
        )
    else:
        printer = _Printer(open_thread(path, thread, format_name)[1], where, as_json)
        printer.catch_up()
        printed = printer.printed
    return NOTHING_MATCHED if where is not None and not printed else 0


def _print_every_thread(log: Log, where: str | None, as_json: bool) -> int:
    from unspool.analysis.query import parse_query
    from unspool.analysis.runs import searches, snippet
    from unspool_tui.cli.threads import visit

    query = None if where is None else parse_query(where, over_threads=True)
    visited, printed = visit(log, None), 0
    found = searches(visited, query) if query else ((it, []) for it in visited if it)
    for timeline, hits in filter(None, found):
        for number in hits or range(1, timeline.last_step + 1):
            step = read_step(timeline.history, number)
            shown = snippet(step, query) if query else step.summary
            if as_json:
                print_json(step.to_json() | {"thread": timeline.id, "snippet": shown})
            else:
                print_line(f"{timeline.id} {step_line(replace(step, summary=shown))}")
            printed += 1
            if not has_reader():
                return printed
    warn_of(log.workspace.problems())
    return printed


def _follow_steps(
    path: Location, thread: str | None, format_name: str | None, new: Callable[[Timeline], _Printer]
) -> int:
    printers: dict[Timeline, _Printer] = {}
    catalog_changes, warned = -1, set()
    with _following(path, format_name, thread) as workspace:
        for _ in _rounds(workspace, path):
            catalog = workspace.catalog
            for printer in printers.values():
                printer.catch_up()
            if catalog.changes != catalog_changes:
                catalog_changes = catalog.changes
                for timeline in _threads_to_print(workspace, thread, first=not printers):
                    if timeline not in printers:
                        printers[timeline] = printer = new(timeline)
                        if len(printers) > 1:
                            printer.print_step(0)
                        printer.catch_up()
            for problem in workspace.source_problems():
                if problem.severity == "error" and problem not in warned:
                    warned.add(problem)
                    warn(str(problem))
            flush()
            if not has_reader():
                break
        if not printers:
            workspace.catalog.choose(thread)
    return sum(printer.printed for printer in printers.values())


def _threads_to_print(workspace: Workspace, thread: str | None, *, first: bool) -> list[Timeline]:
    """The chosen thread, and later any new run that takes over from it."""
    catalog = workspace.catalog
    retired = [each for each in catalog.timelines.values() if each.retired]
    if thread is not None:
        runs = [each for each in retired if each.source_id.startswith(thread)]
        try:
            return [*runs, catalog.choose(thread)]
        except ThreadChoiceError:
            if any(name.startswith(thread) for name in catalog.timelines):
                raise
            return runs
    if first and not retired:
        return [catalog.choose(None)] if catalog.timelines else []
    return [each for each in retired if each.parent is None] + catalog.top_level()


@contextmanager
def _following(path: Location, format_name: str | None, thread: str | None) -> Iterator[Workspace]:
    workspace = Workspace(format_name, follow=True)
    try:
        workspace.add(path, thread=thread)
        yield workspace
    finally:
        workspace.close()


def _rounds(workspace: Workspace, path: Location, *, once: bool = False) -> Iterator[None]:
    """Yields each time the log is up to date, until its pipe ends or we are asked to stop."""
    stopping = [once]
    for number in (signal.SIGINT, *platform.ending_signals()):
        signal.signal(number, lambda *_: _ask_to_stop(stopping))
    announced = False
    while True:
        last_round = stopping[0]
        workspace.look(thorough=last_round)
        workspace.run()
        ended = workspace.has_ended
        if not workspace.catalog.timelines and (cause := workspace.why_nothing_opened(path)):
            if once or ended or not workspace.may_become_a_log(path):
                raise SourceError(f"{shown_path(path)}: {cause}")
            if not announced:
                print_remarks([f"unspool: {path}: {cause}; waiting"])
            announced = True
        yield
        if ended or last_round:
            return
        workspace.wait()


def _ask_to_stop(stopping: list[bool]) -> None:
    if stopping[0]:
        raise KeyboardInterrupt
    stopping[0] = True


@click.command(epilog=example("record threads/ --out history.jsonl"))
@source_options
@click.option("--out", required=True, type=NEW_PATH, help="The new unspool log.")
@click.option("--once", is_flag=True, help="Copy what is there now, and stop.")
def record(
    path: str, thread: str | None, format_name: str | None, as_json: bool, out: Path, once: bool
) -> None:
    """Follow a source and keep all that it shows in an unspool log, until Ctrl+C.

    History that the runtime later erases or prunes survives there.
    """
    from unspool.recording.mirror import Mirror

    with _following(locate(path), format_name, thread) as workspace:
        workspace.ignore(out)
        mirror = Mirror(workspace.catalog, out, thread)
        try:
            for _ in _rounds(workspace, locate(path), once=once):
                if thread is None:
                    workspace.read_databases()
                mirror.catch_up()
        finally:
            mirror.close()
        warn_of(workspace.problems())
        if not mirror.threads_written:
            workspace.catalog.choose(thread)
    if as_json:
        print_json(
            {"path": str(out), "threads": mirror.threads_written, "steps": mirror.steps_written}
        )
    else:
        threads = counted(mirror.threads_written, "thread")
        print_line(f"Recorded {counted(mirror.steps_written, 'step')} of {threads} in {out}")


COMMANDS = (log_command, record)
