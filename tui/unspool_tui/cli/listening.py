"""`listen`: receive an agent's OpenTelemetry traces, and watch them come."""

import signal
import threading
from collections import Counter
from pathlib import Path

import click

from unspool.storage import platform
from unspool.values.preview import counted
from unspool_tui.cli.debugger import debug, has_terminal
from unspool_tui.cli.options import NEW_PATH, example, json_option
from unspool_tui.cli.output import flush, print_json, print_line, print_remarks, warn

_USUAL_PORT = 4318
_VARIABLE = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"
_CAUSES_KEPT = 20
_SECONDS_BETWEEN_LOOKS = 1


@click.command(epilog=example("listen --out traces.jsonl", "listen --out traces.jsonl --port 0"))
@click.option("--out", required=True, type=NEW_PATH, help="The file to append the traces to.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=_USUAL_PORT,
    metavar="N",
    help=f"The port on 127.0.0.1: {_USUAL_PORT} by default, and any free one with 0.",
)
@json_option
def listen(out: Path, port: int, as_json: bool) -> int:
    """Receive OpenTelemetry traces (OTLP over HTTP), and follow them in the debugger.

    With no terminal, or with --json, only receive, until Ctrl+C.
    """
    from unspool.recording.receiver import Receiver

    on_screen, refusals = has_terminal() and not as_json, Counter[str]()

    def keep_for_later(cause: str) -> None:
        has_room = cause in refusals or len(refusals) < _CAUSES_KEPT
        refusals[cause if has_room else "refused a request for another cause"] += 1

    with Receiver(out, port, keep_for_later if on_screen else warn) as receiver:
        setting, stop = f"{_VARIABLE}={receiver.url}", threading.Event()
        if not on_screen:
            for number in (signal.SIGINT, *platform.ending_signals()):
                signal.signal(number, lambda *_: stop.set())
        if as_json:
            print_json({"path": str(out), "url": receiver.url, "variable": _VARIABLE})
        else:
            print_line(f"Appending traces to {out}. Run your agent with {setting}")
        flush()
        status = _watch(out, setting) if on_screen else 0
        while not (on_screen or stop.wait(_SECONDS_BETWEEN_LOOKS)):
            pass
    for cause, times in refusals.items():
        warn(cause if times == 1 else f"{cause} ({times:,} times)")
    print_remarks([f"Received {counted(receiver.spans, 'span')}."])
    return status


def _watch(out: Path, setting: str) -> int:
    from unspool_tui.launch import Launch

    return debug(Launch([out], follow=True, hint=f"Set {setting}"))


COMMANDS = (listen,)
