"""Commands that open the screen: the debugger itself, and the demos."""

import os
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

import unspool_demos
from unspool.errors import SourceError, UnspoolError
from unspool.sources.source import locate
from unspool.sources.url import is_database_url
from unspool_tui.cli.options import ANY_PATH, example, format_option, json_option, thread_option
from unspool_tui.cli.output import print_json, print_line, print_table

if TYPE_CHECKING:
    from unspool_tui.launch import Launch


def has_terminal() -> bool:
    return sys.stdout.isatty()


def debug(launch: "Launch") -> int:
    from unspool.workspace.log import open_log
    from unspool_tui.launch import check_sources

    check_sources(launch)
    if not has_terminal():
        if launch.paths and not launch.follow:
            open_log(*launch.paths, format=launch.format_name)
        raise UnspoolError(
            "the debugger needs a terminal; `unspool log` and the other commands work without one"
        )
    from unspool_tui.app import run_debugger

    return run_debugger(launch)


@click.command(
    "open",
    epilog=example(
        "run.jsonl",
        "threads/ --thread checkout --at 42",
        "-f not-yet.jsonl",
        "postgresql://reader@localhost/agents",
    ),
)
@click.argument("paths", nargs=-1, type=ANY_PATH)
@click.option("--at", metavar="AT", help="Start at this step, not at the end.")
@thread_option
@format_option
@click.option("-f", "--follow", is_flag=True, help="Wait for a file that is missing or empty.")
@click.option("--break", "breakpoints", multiple=True, metavar="QUERY", help="Set a breakpoint.")
def open_command(paths: tuple[str, ...], **options: Any) -> int:
    """Open files, folders, - or a database's URL in the debugger. `open` may be left out."""
    if not paths and sys.stdin and not sys.stdin.isatty() and has_terminal():
        paths = ("-",)
    is_path = paths and paths[0] != "-" and not is_database_url(paths[0])
    if is_path and not os.path.lexists(paths[0]) and not options["follow"]:
        raise SourceError(f"{paths[0]}: no such file or folder{_advice_for_missing(paths[0])}")
    from unspool_tui.launch import Launch

    return debug(Launch([locate(each) for each in paths], **options))


def _advice_for_missing(word: str) -> str:
    from difflib import get_close_matches

    root = click.get_current_context().find_root()
    names = root.command.list_commands(root) if isinstance(root.command, click.Group) else []
    if word in names:
        return f"; the command '{word}' must come first, before any option"
    close = get_close_matches(word, names, n=1)
    return f"; did you mean the command '{close[0]}'?" if close else " (-f waits for it)"


def _complete_demo(ctx: click.Context, _: click.Parameter, start: str) -> list[str]:
    return [name for name in unspool_demos.DEMOS if name.startswith(start)]


@click.command(epilog=example("demo", "demo --live", 'blame "$(unspool demo --path)" /cart/total'))
@click.argument("name", default=unspool_demos.DEFAULT, shell_complete=_complete_demo)
@click.option("--live", is_flag=True, help="Have a second process write the run as you watch.")
@click.option("--list", "listing", is_flag=True, help="List the demos.")
@click.option(
    "--path", "only_path", is_flag=True, help="Print the demo's path, for other commands."
)
@thread_option
@json_option
def demo(
    name: str, live: bool, listing: bool, only_path: bool, thread: str | None, as_json: bool
) -> int:
    """Open a bundled run. All of them are scripted: no model was called."""
    if listing:
        _list_demos(as_json=as_json)
        return 0
    if name not in unspool_demos.DEMOS:
        raise UnspoolError(
            f"there is no demo '{name}': use one of {', '.join(unspool_demos.DEMOS)}"
        )
    if live and name != unspool_demos.DEFAULT:
        raise UnspoolError(f"only the '{unspool_demos.DEFAULT}' demo has an agent to run live")
    from unspool_tui.launch import demo_launch

    try:
        launch = demo_launch(name, live=live)
    except OSError as error:
        raise SourceError(f"the demo cannot be copied to the data folder: {error}") from None
    if only_path:
        print_line(os.fspath(launch.paths[0]))
        return 0
    return debug(replace(launch, thread=thread))


def _list_demos(*, as_json: bool) -> None:
    for each in unspool_demos.DEMOS.values() if as_json else ():
        print_json({"name": each.name, "about": each.about, "path": str(each.bundled_path)})
    if not as_json:
        print_table([(each.name, each.about) for each in unspool_demos.DEMOS.values()])


COMMANDS = (open_command, demo)
