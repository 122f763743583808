"""The command that hands a range of steps over, as a report or a log."""

from pathlib import Path

import click

from unspool.errors import MissingValue, Refusal
from unspool.replay.step import find_again
from unspool.replay.timeline import Timeline
from unspool.slices import finish
from unspool.storage.pins import Pins
from unspool.storage.safe_write import create_file
from unspool.values.pointer import parse_pointer
from unspool_tui.cli.options import NEW_PATH, example, open_thread, source_options
from unspool_tui.cli.output import (
    NOTHING_MATCHED,
    print_error,
    print_json,
    print_line,
    print_piece,
    print_remarks,
)

_FORMS_BY_ENDING = {".html": "html", ".htm": "html", ".jsonl": "unspool"}


@click.command(
    epilog=example(
        "export run.jsonl --from 12 --until 20 --why /cart/total > bug.md",
        "export run.jsonl --to html --from turn:2 --out finding.html",
        "export run.jsonl --to unspool --mask email --out finding.jsonl",
    )
)
@source_options
@click.option(
    "--to",
    type=click.Choice(["markdown", "html", "unspool"]),
    help="The form. By default, as the ending of FILE says, or markdown.",
)
@click.option("--from", "start", default="0", metavar="AT", help="The first step.")
@click.option("--until", default="end", metavar="AT", help="The last step.")
@click.option("--out", type=NEW_PATH, metavar="FILE", help="A new file, not standard output.")
@click.option("--blame", multiple=True, metavar="POINTER", help="Add the changes of this value.")
@click.option("--why", multiple=True, metavar="POINTER", help="Add where this value came from.")
@click.option("--mask", multiple=True, metavar="KEY", help="Also mask the values of this key.")
@click.option("--no-mask", is_flag=True, help="Leave likely secrets and home paths as they are.")
@click.option("--all", "whole", is_flag=True, help="Keep bookkeeping steps, and cut no long text.")
def export(
    path: str,
    thread: str | None,
    format_name: str | None,
    as_json: bool,
    *,
    to: str | None,
    start: str,
    until: str,
    out: Path | None,
    blame: tuple[str, ...],
    why: tuple[str, ...],
    mask: tuple[str, ...],
    no_mask: bool,
    whole: bool,
) -> int:
    """Write steps and your marks as Markdown, an HTML page or an unspool log.

    Likely secrets and home paths are masked. That is best effort: read it before you share it.
    """
    from unspool.reports import export as exports

    out = None if out == Path("-") else out
    if as_json and out is None:
        raise Refusal("--json tells of the file that was written, so it needs --out")
    if not all(key.strip() for key in mask):
        raise Refusal("--mask needs the name of a key")
    form = to or _FORMS_BY_ENDING.get(out.suffix.lower() if out else "", "markdown")
    opened = open_thread(path, thread, format_name)[1]
    timeline, first, last = exports.steps_between(opened, start, until)
    request = exports.ExportRequest(
        form,
        first,
        last,
        _notes(timeline),
        blame=list(map(parse_pointer, blame)),
        why=list(map(parse_pointer, why)),
        masks=not no_mask,
        masked_keys=mask,
        whole=whole,
    )
    try:
        exported = finish(exports.export(timeline, request))
    except MissingValue as error:
        print_error(f"{path}: {error}")
        return NOTHING_MATCHED
    if out is None:
        print_piece(exported.text)
    else:
        create_file(out, exported.text.encode())
        row = {"path": str(out), "to": form, "from": first, "until": last}
        print_json(row | {"masking": exported.masking}) if as_json else print_line(str(out))
    print_remarks([*exported.remarks, exported.masking])
    return 0


def _notes(timeline: Timeline) -> dict[int, str]:
    pins = Pins(None if timeline.file == "-" else timeline.file, timeline.source_id)
    pins.load()
    pins.adopt(timeline.metadata)
    found = ((find_again(timeline.history, *mark[:2]), mark.note) for mark in pins.marks)
    return {step: note for step, note in found if step is not None}


COMMANDS = (export,)
