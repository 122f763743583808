"""Commands that print one frame of a thread."""

import click

from unspool.errors import MissingValue
from unspool.model.message import Message, unanswered_calls
from unspool.replay.timeline import snapshot_of
from unspool_tui import wording
from unspool_tui.cli.options import (
    at_option,
    example,
    frame_at,
    open_thread,
    source_options,
    tell_of_plain_json,
)
from unspool_tui.cli.output import (
    NOTHING_MATCHED,
    print_error,
    print_json,
    print_line,
    print_table,
    print_text,
)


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
    tell_of_plain_json([frame.timeline], format_name)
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
    from unspool.replay.spending import estimated_cost, model_calls
    from unspool.storage.prices import Prices

    frame = frame_at(open_thread(path, thread, format_name)[1], at)
    estimate = estimated_cost(model_calls(frame.timeline.history, Prices(), frame.step))
    if not as_json:
        facts = {"thread": frame.timeline.id, "step": str(frame.step), **wording.run_facts(frame)}
        if estimate is not None:
            facts["estimated cost"] = wording.cost_text(estimate)
        print_table([(label, text.replace("\n", "; ")) for label, text in facts.items()])
        return
    run = frame.run
    more = {
        "prompt_tokens": run.prompt_tokens,
        "cost": run.cost,
        "estimated_cost": estimate,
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
    from unspool.values.diff import diff

    timeline = open_thread(path, thread, format_name)[1]
    before, after = (snapshot_of(frame_at(timeline, at)).state.value for at in (start, end))
    if as_json:
        print_json([change.as_op() for change in diff(before, after)])
        return
    for change in diff(before, after):
        print_line(change_line(change, 160))


COMMANDS = (state, messages, status, diff_command)
