"""Showing the bugs of formats and plug-ins: a warning each, and with `--debug` the traceback."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from unspool.errors import FormatWarning
from unspool_tui.cli.output import print_remarks, warn


@contextmanager
def warning_of_formats() -> Iterator[None]:
    """Print each `FormatWarning` as one of unspool's own. Textual drops those under its screen."""
    usual = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
        warn(str(message)) if category is FormatWarning else usual(
            message, category, *where, **more
        )

    with warnings.catch_warnings():
        warnings.simplefilter("always", FormatWarning)
        warnings.showwarning = show
        yield


@contextmanager
def _printing_tracebacks() -> Iterator[None]:
    """They are printed when the command ends, since until then the screen may hold the terminal."""
    from unspool.replay.faults import collecting_bugs

    with collecting_bugs() as tracebacks:
        try:
            yield
        finally:
            print_remarks(tracebacks.values())


def _debug(ctx: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        ctx.with_resource(_printing_tracebacks())


DEBUG_OPTION = click.Option(
    ["--debug"],
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_debug,
    help="At the end, print the traceback of each bug in a format.",
)
