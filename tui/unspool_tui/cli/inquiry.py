"""Commands that answer questions: which step wrote this, where did it come from."""

import subprocess
import sys
from typing import TYPE_CHECKING

import click

from unspool.errors import MissingValue, Refusal, describe_os_error
from unspool.replay.timeline import Frame, Timeline
from unspool.slices import finish
from unspool.values.pointer import lookup, parse_pointer
from unspool.values.preview import clip, one_line, preview
from unspool.values.types import MISSING, JsonObject
from unspool_tui.cli.options import (
    at_option,
    example,
    frame_at,
    open_thread,
    source_options,
)
from unspool_tui.cli.output import (
    NOTHING_MATCHED,
    print_error,
    print_json,
    print_line,
    print_remarks,
    step_line,
    warn,
)

if TYPE_CHECKING:
    from unspool.analysis.why.hops import Chain


@click.command(epilog=example("blame run.jsonl /cart/total"))
@source_options
@click.argument("pointer")
def blame(
    path: str, thread: str | None, format_name: str | None, as_json: bool, pointer: str
) -> int:
    """List every step that really changed the value at POINTER."""
    keys = parse_pointer(pointer)
    timeline = open_thread(path, thread, format_name)[1]
    found = (_print_blame_rows if as_json else _say_blame)(timeline, keys)
    start = lookup(timeline.history.snapshot_at(0).state.value, keys)
    if not found and start is MISSING:
        print_error(f"{path}: there is never a value at {pointer}")
        return NOTHING_MATCHED
    if not found:
        print_error(f"{pointer} is {preview(start, 80)} from the start, and no step changes it")
    return 0


def _print_blame_rows(timeline: Timeline, keys: tuple[str, ...]) -> bool:
    from unspool.analysis.blame import changes_of
    from unspool.analysis.why.causes import blame_row

    found = False
    for change in changes_of(timeline.history, keys):
        found = True
        print_json(blame_row(timeline, keys, change))
    return found


def _say_blame(timeline: Timeline, keys: tuple[str, ...]) -> bool:
    """A step that edits an object or array is shown by the first part that it changed."""
    from unspool.analysis.blame import ValueChange, parts_changed
    from unspool.analysis.why.causes import blame_row

    found = False
    for step, changes in parts_changed(timeline.history, keys):
        if changes:
            found, (path, *sides), others = True, changes[0], len(changes) - 1
            row = blame_row(timeline, keys if others else path, ValueChange(step, *sides))
            part = f"{clip(changes[0].pointer, 60)}: " if len(path) > len(keys) else ""
            _say_blame_row(row, part, f", and {others} more" if others else "")
    return found


def _say_blame_row(row: JsonObject, part: str, more: str) -> None:
    from unspool.values.text_diff import differing_parts

    before, after = differing_parts(row.get("before", MISSING), row.get("after", MISSING), 60)
    doubt = "" if row["trust"] == "exact" else f"  ({row['trust']})"
    change = f"{part}{before} → {after}{more}{doubt}"
    print_line(f"{row['step']:>5}  {row['actor'] or row['kind']:<16} {change}")
    cause = row["cause"]
    if cause and cause["step"] != row["step"]:
        link = "probably because of" if cause["inferred"] else "because of"
        print_line(f"{'':7}{link} step {cause['step']}: {one_line(cause['summary'], 100)}")


@click.command(
    epilog=example(
        "why run.jsonl /cart/total",
        "why run.jsonl --at 6 --argument /amount",
        "why run.jsonl --text K-2291",
    )
)
@source_options
@click.argument("pointer", required=False)
@at_option
@click.option("--argument", metavar="POINTER", help="Start in the arguments of the call at AT.")
@click.option("--result", metavar="POINTER", help="Start in the tool's result at AT.")
@click.option("--text", metavar="TEXT", help="Start at this text, in the latest message with it.")
@click.option("--call", metavar="ID", help="Which of several calls: its id, or its tool.")
def why(
    path: str,
    thread: str | None,
    format_name: str | None,
    as_json: bool,
    at: str,
    **named: str | None,
) -> int:
    """Follow a value back to its origin, and show the evidence for each hop."""
    from unspool.analysis.why.starts import find_start
    from unspool.analysis.why.tracer import trace

    frame = frame_at(open_thread(path, thread, format_name)[1], at)
    try:
        chain = finish(trace(finish(find_start(frame, **named))))
    except MissingValue as error:
        print_error(f"{path}: {error}")
        return NOTHING_MATCHED
    for row in chain.to_json() if as_json else ():
        print_json(row)
    if not as_json:
        _say_chain(chain)
    return 0


def _say_chain(chain: "Chain") -> None:
    home = chain.hops[0].place.timeline
    for hop in chain.hops:
        place = hop.place
        if hop.evidence is not None:
            print_line(f"{'':6}↑ {hop.link}")
        for words, others in (("other operand", hop.operands), ("fits as well", hop.ties)):
            for other in others:
                value = preview(other.value, 40)
                print_line(f"{'':8}{words}: {value} in {other.label}, step {other.step}")
        thread = "" if place.timeline is home else f"  (thread {place.timeline.id})"
        print_line(f"{place.step:>5} {place.label} = {preview(place.value, 100)}{thread}")
    print_line(f"{'':6}{chain.ending}")


@click.command(epilog=example("bisect run.jsonl -- jq -e '.cart.total < 1000'"))
@source_options
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def bisect(
    path: str, thread: str | None, format_name: str | None, as_json: bool, command: tuple[str, ...]
) -> int:
    """Find the first step at which COMMAND fails.

    It gets each tried state as JSON on standard input, and status 0 means good.
    """
    from unspool.analysis.bisecting import first_bad_step
    from unspool.analysis.summaries import SummaryRefiner

    def is_good(frame: Frame, state: bytes) -> bool:
        try:
            status = subprocess.run(command, input=state, stdout=sys.stderr, check=False).returncode
        except OSError as error:
            raise Refusal(f"{command[0]}: cannot be started: {describe_os_error(error)}") from None
        if status < 0 or status in (126, 127):
            raise Refusal(f"{command[0]} gave no verdict on step {frame.step}: status {status}")
        print_remarks([f"step {frame.step}: {'bad' if status else 'good'}"])
        return not status

    timeline = open_thread(path, thread, format_name)[1]
    if (step := first_bad_step(timeline, is_good)) is None:
        print_error(f"{path}: the last state is good, so there is no first bad step")
        return NOTHING_MATCHED
    if not frame_at(timeline, str(step)).step:
        warn("every state that was tried is bad; the command may fail for another reason")
    print_json({"step": step}) if as_json else print_line(
        step_line(SummaryRefiner(timeline.history).refine(timeline.step(step)))
    )
    return 0


COMMANDS = (blame, why, bisect)
