"""`unspool files`: the files that the agent touched, one file's content, or a patch."""

from collections.abc import Iterator

import click

from unspool.analysis.files.content import Gap, Line, numbered, size_of
from unspool.analysis.files.diffs import compare_steps, count_lines, diffs_between, patch_of
from unspool.analysis.files.history import FileHistory, file_history
from unspool.analysis.files.versions import FileState, TrackedFile
from unspool.errors import MissingValue, PositionError
from unspool.slices import finish
from unspool.values.preview import counted
from unspool.values.types import JsonObject
from unspool_tui.cli.options import at_option, example, open_thread, source_options
from unspool_tui.cli.output import (
    NOTHING_MATCHED,
    print_error,
    print_json,
    print_table,
    print_verbatim,
    warn,
)


@click.command(
    epilog=example(
        "files session.jsonl",
        "files session.jsonl src/cart.py --at 41",
        "files session.jsonl --from turn:1 --patch | git apply",
    )
)
@source_options
@click.argument("name", required=False)
@at_option
@click.option("--from", "since", metavar="AT", help="Count changes from here, not from the start.")
@click.option("--patch", is_flag=True, help="Print the net diff, as `git apply` takes it.")
def files(
    path: str,
    thread: str | None,
    format_name: str | None,
    as_json: bool,
    name: str | None,
    at: str,
    since: str | None,
    patch: bool,
) -> int:
    """List the files that the agent touched, or print the one called NAME as it was at AT.

    Files are rebuilt from the log's writes, edits and reads, and are exact, partial or unknown.
    NAME is a path, or the end of just one.
    """
    if name is not None and since is not None and not patch:
        raise click.UsageError("--from with NAME needs --patch; --at picks the content's step")
    timeline, last = open_thread(path, thread, format_name)[1].locate(at)
    base, first = timeline.locate(since or 0)
    if base is not timeline:
        raise PositionError(f"{path}: --from and --at are on different branches")
    history = file_history(timeline)
    try:
        file = None if name is None else history.named(name)
    except MissingValue as error:
        raise MissingValue(f"{path}: {error}; `unspool files` with no NAME lists them") from None
    if patch:
        return _print_patch(history, file, first, last, as_json)
    if file is not None:
        return _print_file(history, file, first, last, as_json)
    rows = [_row(history, each, first, last) for each in history.touched_by(max(first, last))]
    if not rows:
        print_error(f"{path}: the log shows no file being read or changed up to step {last}")
        return NOTHING_MATCHED
    if as_json:
        for row in rows:
            print_json(row)
    else:
        print_table([("FILE", "ADDED", "REMOVED", "TRUST", "NOTE"), *map(_cells, rows)])
    return 0


def _row(history: FileHistory, file: TrackedFile, first: int, last: int) -> JsonObject:
    state = file.at(last)
    counts = count_lines(file, first, last, compare_steps(file, first, last))
    is_there = None if state.trust == "unknown" else state.content is not None
    return {
        "path": file.path,
        "name": history.name_of(file),
        "added": counts.added,
        "removed": counts.removed,
        "net": counts.is_net,
        "edits": len(file.edits_between(first, last)),
        "exists": is_there,
        "trust": state.trust,
        "reason": state.reason,
    }


def _cells(row: JsonObject) -> tuple[str, ...]:
    added, removed = (
        "?" if row[key] is None else f"{'' if row['net'] else '~'}{row[key]}"
        for key in ("added", "removed")
    )
    note = "does not exist" if row["exists"] is False else row["reason"] or ""
    return row["name"], added, removed, row["trust"], note


def _print_file(
    history: FileHistory, file: TrackedFile, first: int, last: int, as_json: bool
) -> int:
    state, name = file.at(last), history.name_of(file)
    is_shown = state.content is not None and state.trust != "unknown"
    if as_json:
        lines = list(_known_lines(state)) if is_shown else []
        print_json(_row(history, file, first, last) | {"content": state.text, "lines": lines})
    elif state.content is None:
        print_error(f"{name} does not exist at step {last}")
    elif not is_shown:
        earlier = (each.step - 1 for each in reversed(file.versions) if 0 < each.step <= last)
        known = next((step for step in earlier if file.at(step).trust != "unknown"), None)
        advice = "" if known is None else f"; --at {known} gives it as last known"
        print_error(f"{name} is unknown at step {last}: {state.reason}{advice}")
    else:
        if state.reason:
            warn(f"{name} is partial at step {last}: {state.reason}")
        rows = state.content
        print_verbatim("".join(_text_of(row, is_last=row is rows[-1]) for row in rows))
    return 0 if is_shown else NOTHING_MATCHED


def _known_lines(state: FileState) -> Iterator[JsonObject]:
    for number, row in numbered(state.content or ()):
        if isinstance(row, Line):
            timeline, step, wrote = row.author
            author = {"thread": timeline.id, "step": step, "written": wrote}
            yield {"line": number, "text": row.text, **author}


def _text_of(row: Line | Gap, *, is_last: bool) -> str:
    if isinstance(row, Line):
        return row.text if is_last else row.text.removesuffix("\n") + "\n"
    what = "whatever follows" if row.stop is None else counted(size_of(row), "line")
    return f"[not in the log: {what}]\n"


def _print_patch(
    history: FileHistory, file: TrackedFile | None, first: int, last: int, as_json: bool
) -> int:
    diffs = finish(diffs_between(history, first, last))
    diffs = [each for each in diffs if file is None or each.path == history.name_of(file)]
    for each in diffs:
        if each.left_out:
            warn(f"{each.path} is left out: {each.left_out}")
        if as_json:
            text = None if each.left_out else each.text
            row = {"name": each.path, "added": each.counts.added, "removed": each.counts.removed}
            print_json(row | {"trust": each.trust, "patch": text, "left_out": each.left_out})
    if not diffs:
        print_error(f"no file differs between steps {first} and {last}")
    if (text := patch_of(diffs)) and not as_json:
        print_verbatim(text)
    return 0 if text else NOTHING_MATCHED


COMMANDS = (files,)
