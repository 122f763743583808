"""The arguments that commands share, and opening what they name."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click
from click.shell_completion import CompletionItem

from unspool.errors import SourceError, UnspoolError
from unspool.formats import FORMAT_NAMES
from unspool.model.problem import Problem
from unspool.replay.timeline import Frame, Timeline
from unspool.sources.source import require_path
from unspool.sources.url import DatabaseUrl, is_database_url
from unspool.workspace.log import Log, open_log
from unspool.workspace.registry import format_named, format_names
from unspool_tui.cli.output import print_error, warn
from unspool_tui.wording import plain_json_notice

Command = TypeVar("Command", bound=Callable[..., Any])
_PROBLEMS_SHOWN = 5


class _TypedPath(click.Path):
    """Refuses what `Path` would silently turn into something else.

    With `takes_url`, a database comes as a `DatabaseUrl`, which a command may safely print.
    """

    def __init__(self, *, takes_url: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self._takes_url = takes_url

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if self._takes_url and is_database_url(value):
            return DatabaseUrl(value)
        require_path(value)
        if str(value).endswith(os.sep) and self.type is Path and not os.path.isdir(value):
            raise SourceError(f"{value}: no such folder")
        return super().convert(value, param, ctx)


class _FormatName(click.types.StringParamType):
    """The name of a built-in format or a plug-in."""

    name = "format"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return format_named(value).name

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return [CompletionItem(each) for each in format_names() if each.startswith(incomplete)]


FORMAT = _FormatName()
ANY_PATH = _TypedPath(takes_url=True, allow_dash=True, readable=False)
NEW_PATH = _TypedPath(path_type=Path)
NEW_PATH_OR_URL = _TypedPath(takes_url=True, path_type=Path)


def _complete_thread(ctx: click.Context, _: click.Parameter, start: str) -> list[CompletionItem]:
    path = ctx.params.get("path") or next(iter(ctx.params.get("paths") or ctx.args), None)
    try:
        # A server is not asked: a key press in the shell must not wait for one.
        is_file = path and path != "-" and not is_database_url(path)
        ids = _thread_ids(path, start) if path and is_file else []
    except UnspoolError:
        return []
    return [CompletionItem(each) for each in ids if each.startswith(start) and each.isprintable()]


def _thread_ids(path: str, start: str) -> list[str]:
    """In a large database, only the branches of the thread that `start` names are looked for."""
    workspace = open_log(path).workspace
    workspace.list_databases()
    workspace.seek(start)
    return list(workspace.catalog.timelines)


thread_option = click.option(
    "--thread",
    metavar="ID",
    shell_complete=_complete_thread,
    help="The thread, by its id or a unique prefix.",
)
format_option = click.option(
    "--format",
    "format_name",
    type=FORMAT,
    metavar="NAME",
    help=f"Skip detection: {', '.join(FORMAT_NAMES)}, or a plug-in's.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, an object a line.")
at_option = click.option(
    "--at",
    default="end",
    metavar="AT",
    help="A step number, end (the default), patch:I, line:N, turn:ID or checkpoint:ID.",
)


def source_options(command: Command) -> Command:
    """PATH, --thread, --format and --json."""
    for decorate in (
        json_option,
        format_option,
        thread_option,
        click.argument("path", type=ANY_PATH),
    ):
        command = decorate(command)
    return command


def example(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  unspool {line}" for line in lines)


def open_thread(path: str, thread: str | None, format_name: str | None) -> tuple[Log, Timeline]:
    log = open_log(path, format=format_name)
    timeline = log.timeline(thread)
    timeline.load()
    own = [
        problem
        for problem in log.workspace.problems()
        if problem.thread == timeline.id or (not problem.thread and problem.file == timeline.file)
    ]
    warn_of(own)
    return log, timeline


def warn_of(problems: list[Problem]) -> None:
    errors = [problem for problem in problems if problem.severity == "error"]
    for problem in errors[:_PROBLEMS_SHOWN]:
        warn(str(problem))
    if len(errors) > _PROBLEMS_SHOWN:
        warn(f"and {len(errors) - _PROBLEMS_SHOWN:,} more problems; `unspool check` lists them")


def frame_at(timeline: Timeline, at: str) -> Frame:
    frame = timeline.at(at)
    if frame.trust != "exact":
        warn(f"the state at step {frame.step} is {frame.trust}: {frame.reason}")
    return frame


def tell_of_plain_json(timelines: list[Timeline], format_name: str | None) -> None:
    notices = [] if format_name else list(filter(None, map(plain_json_notice, timelines)))
    if notices:
        print_error(notices[0] + (f"; so were {len(notices) - 1:,} more" if notices[1:] else ""))
