"""The `unspool` command. Only the debugger imports Textual, so the rest starts at once."""

import io
import os
import sys
from importlib import import_module
from typing import Any

import click

from unspool import UnspoolError, __version__
from unspool.errors import describe_os_error
from unspool.sources.url import hide_passwords
from unspool_tui.cli.format_bugs import DEBUG_OPTION, warning_of_formats
from unspool_tui.cli.output import BAD_USAGE, flush, print_error

_INTERRUPTED = 130
# Each command's module, which is imported only when the command is wanted.
_MODULES = {
    **dict.fromkeys(("open", "demo"), "debugger"),
    **dict.fromkeys(("run", "rerun", "replay"), "running"),
    "request": "requests",
    "threads": "threads",
    **dict.fromkeys(("state", "messages", "status", "diff"), "reading"),
    **dict.fromkeys(("log", "record"), "watching"),
    **dict.fromkeys(("blame", "why", "bisect"), "inquiry"),
    "files": "files",
    "profile": "profiling",
    "export": "exporting",
    "compare": "comparing",
    "check": "checking",
    **dict.fromkeys(("fork", "restore"), "branching"),
    "listen": "listening",
    "cache": "cache",
}

_EXAMPLES = """\b
Examples:
  unspool demo                              a scripted run with a bug to find
  unspool run --out run.jsonl -- python agent.py    record an agent, unchanged
  unspool rerun run.jsonl --at 3 --result TEXT      run it again from an edit
  unspool run.jsonl --at checkpoint:paid    debug a file, a folder, or - for a pipe
  unspool state run.jsonl /cart --at 42     a value at a step
  unspool blame run.jsonl /cart/total       the steps that changed it
  unspool why run.jsonl /cart/total         where it came from
  unspool fork run.jsonl --at 42 --set /cart/total=90
  ssh HOST tail -F run.jsonl | unspool -    follow a remote run

\b
AT is a step number, end, patch:I, line:N, turn:ID or checkpoint:ID.
Exit status: 0 done; 1 nothing matched, runs differ or a log is damaged; 2 an error.
"""


class _DebuggerByDefault(click.Group):
    """Arguments that name no command are the debugger's."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        commands: list[click.Command] = import_module(f"{__name__}.{_MODULES[cmd_name]}").COMMANDS
        command = next(command for command in commands if command.name == cmd_name)
        if DEBUG_OPTION not in command.params:
            command.params.append(DEBUG_OPTION)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args[:1] == ["--debug"] and args[1:2] and args[1] in _MODULES:
            args = [args[1], args[0], *args[2:]]
        own = (*_MODULES, "-h", "--help", "--version")
        if (not args or args[0] not in own) and not (ctx.resilient_parsing and not args):
            args = ["open", *args]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            status = super().invoke(ctx)
            flush()
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            raise UnspoolError(f"{where}{describe_os_error(error)}") from None
        return status


@click.group(
    cls=_DebuggerByDefault,
    epilog=_EXAMPLES,
    subcommand_metavar="[PATH]... | COMMAND [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="unspool %(version)s")
def unspool() -> None:
    """A time-travel debugger for AI agent runs.

    With paths and no command, open them in the debugger (see `unspool open --help`). With nothing,
    choose from the logs in this folder, recent ones and the demos.
    """


def run(arguments: list[str]) -> int:
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115
    if not sys.stdout:
        print_error("standard output is closed")
        return BAD_USAGE
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with warning_of_formats():
            status = unspool.main(arguments, "unspool", standalone_mode=False)
    except UnspoolError as error:
        print_error(hide_passwords(str(error), arguments))
        return BAD_USAGE
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        hint = f" (see {context.command_path} --help)" if context else ""
        print_error(hide_passwords(error.format_message(), arguments) + hint)
        return BAD_USAGE
    except (click.Abort, KeyboardInterrupt):
        return _INTERRUPTED
    except MemoryError:
        print_error("out of memory")
        return BAD_USAGE
    return status or 0
