"""`unspool request`: what the model was sent."""

import click

from unspool.analysis.requests import read_request, request_changes, request_step
from unspool.model.request import NO_REQUESTS
from unspool_tui.cli.options import at_option, example, open_thread, source_options
from unspool_tui.cli.output import NOTHING_MATCHED, flush, print_error, print_json, print_remarks
from unspool_tui.wording import request_facts

_CHANGES_SHOWN = 20


@click.command(epilog=example("request run.jsonl --at 6", "request run.jsonl --json | jq .changes"))
@source_options
@at_option
def request(path: str, thread: str | None, format_name: str | None, as_json: bool, at: str) -> int:
    """Print the body of the latest model request at or before AT.

    What changed since the request before goes to standard error, or with --json into the row.
    """
    timeline, asked = open_thread(path, thread, format_name)[1].locate(at)
    history = timeline.history
    if (step := request_step(history, asked)) is None:
        first = "".join(f"the first is at step {it.step}" for it in history.index.model_calls[:1])
        print_error(f"{path}: no request at or before step {asked}; {first or NO_REQUESTS}")
        return NOTHING_MATCHED
    sent, changes = read_request(history, step), request_changes(history, step)
    if as_json:
        row = {"step": step, "body": sent.body, "seconds": sent.seconds, "retries": sent.retries}
        print_json(row | {"changes": [change.to_json() for change in changes]})
        return 0
    print_json(sent.body, 2)
    flush()
    changes.sort(key=lambda change: change.kind == "added")
    lines = [f"  {change.summary}" for change in changes[:_CHANGES_SHOWN]]
    more = [f"  and {len(changes) - _CHANGES_SHOWN} more"] if changes[_CHANGES_SHOWN:] else []
    print_remarks([f"The request of step {step}: {request_facts(sent)}", *lines, *more])
    return 0


COMMANDS = (request,)
