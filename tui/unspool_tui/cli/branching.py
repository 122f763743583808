"""Commands that go on from a step: `fork` and `restore`."""

import signal
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from unspool.adapter import Forks
from unspool.errors import BadRecord, Refusal, describe_os_error
from unspool.sources.decoding import decode_whole
from unspool.sources.source import locate, require_path
from unspool.sources.url import DatabaseUrl, is_database_url
from unspool.storage import platform
from unspool.values.codec import loads
from unspool.values.fields import without_nulls
from unspool.values.types import Json, JsonObject
from unspool.workspace.registry import format_named
from unspool_tui.cli.options import (
    FORMAT,
    NEW_PATH_OR_URL,
    Command,
    at_option,
    example,
    open_thread,
    source_options,
)
from unspool_tui.cli.output import (
    confirm,
    flush,
    has_keyboard,
    print_json,
    print_line,
    print_remarks,
    print_text,
    warn,
)

if TYPE_CHECKING:
    from unspool.branching.edits import Edits
    from unspool.branching.fork import ForkDraft, ForkPlan, PlannedFork
    from unspool.branching.restore import RestorePlan, UndoPlan

_SECONDS_FOR_AN_AGENT_TO_ANSWER = 30


def _edit_options(command: Command) -> Command:
    options: list[Callable[[Command], Command]] = [
        click.option("--set", "sets", multiple=True, metavar="POINTER=JSON", help="Set a value."),
        click.option("--edits", "edits_file", metavar="FILE", help="A file of RFC 6902 edits."),
        click.option("--message", multiple=True, metavar="TEXT", help="Add a user message."),
        click.option(
            "--edit-message",
            multiple=True,
            metavar="N=TEXT",
            help="Replace the text of message N, as `messages` numbers them.",
        ),
        click.option("--system-prompt", metavar="TEXT", help="Change the system prompt."),
        click.option("--model", metavar="NAME", help="Change the model."),
        click.option("--dry-run", is_flag=True, help="Show the preview and write nothing."),
    ]
    for decorate in reversed(options):
        command = decorate(command)
    return command


def _edits(given: dict[str, Any]) -> "Edits":
    from unspool.branching.edits import Edits, parse_assignment

    texts = {}
    for edit in given["edit_message"]:
        number, equals, text = edit.partition("=")
        if not (equals and number.removeprefix("-").isdecimal() and len(number) < 12):
            raise Refusal(f"--edit-message takes N=TEXT, as in 0=Hello, not '{edit[:60]}'")
        texts[int(number)] = text
    return Edits(
        [parse_assignment(each) for each in given["sets"]],
        () if given["edits_file"] is None else _read_ops(given["edits_file"]),
        texts,
        given["message"],
        given["system_prompt"],
        given["model"],
    )


def _tidy_up_if_terminated() -> None:
    """Turn a signal into an exception, so that the fork's temporary copy is removed."""
    for number in filter(None, (signal.SIGTERM, platform.HANG_UP)):
        signal.signal(number, lambda number, _: sys.exit(128 + number))


def _read_ops(file: str) -> list[Json]:
    try:
        ops = loads(decode_whole(require_path(file).read_bytes()))
    except OSError as error:
        raise Refusal(f"{file}: {describe_os_error(error)}") from None
    except BadRecord as error:
        raise Refusal(f"{file}: {error}") from None
    if type(ops) is not list:
        raise Refusal(f"{file}: the edits must be one array of RFC 6902 operations")
    return ops


@click.command(
    epilog=example(
        "fork run.jsonl --at 42 --set /cart/total=90 --out fixed.jsonl",
        "fork run.jsonl --at 7 --result /total=49.99 --to chat",
        "fork run.jsonl --at 7 --side-chat --ask --message 'Why this total?'",
        "fork threads/ --at turn:2 --message 'Try the replica' --to tirea",
        "fork run.jsonl --at 42 --exec 'python agent.py --resume {}'",
        "fork postgresql:///agents --thread order --at 14 --out postgresql:///agents --id retry",
    )
)
@source_options
@at_option
@click.option("--before", is_flag=True, help="Cut before that step or turn, not after it.")
@_edit_options
@click.option("--result", multiple=True, metavar="TEXT", help="The step's result, or POINTER=JSON.")
@click.option(
    "--arguments", multiple=True, metavar="JSON", help="The step's call's, or POINTER=JSON."
)
@click.option("--call", metavar="ID", help="Which of several calls: its id, or its tool.")
@click.option(
    "--to", type=FORMAT, metavar="FORMAT", help="unspool by default; for a database's URL, its own."
)
@click.option(
    "--out", type=NEW_PATH_OR_URL, help="A new file, a folder for one, or a database's URL."
)
@click.option("--id", "new_id", metavar="ID", help="The new thread's id.")
@click.option(
    "--pending",
    type=click.Choice(["keep", "move", "stand-in"]),
    default="keep",
    help="For a tool call that the cut leaves unanswered; keep by default.",
)
@click.option("--side-chat", is_flag=True, help="Start with no turns and the history as context.")
@click.option("--ask", is_flag=True, help="Have a model answer the side chat's --message.")
@click.option("--yes", is_flag=True, help="Do not ask. Needed when there is no terminal.")
@click.option("--selection", metavar="TEXT", help="The text that a side chat is about.")
@click.option("--selection-part", metavar="ID", help="The response part that the text is from.")
@click.option("--working-directory", multiple=True, metavar="URI", help="For a side chat.")
@click.option("--exec", "command", metavar="'COMMAND {}'", help="Start your agent on the fork.")
def fork(
    path: str, thread: str | None, format_name: str | None, as_json: bool, **given: Any
) -> int:
    """Write a new thread that goes on from a step, with your edits.

    Without --out it is kept in unspool's data folder, and listed under its origin from then on.
    """
    from unspool.branching import launch
    from unspool.branching.fork import DEFAULT_FORMAT, ForkRequest, draft_fork
    from unspool.branching.step_edits import with_step_edits

    words = launch.split_command(given["command"]) if given["command"] is not None else None
    out = given["out"]
    if isinstance(out, DatabaseUrl) and (words or given["ask"]):
        raise Refusal("--exec and --ask need a fork that is a file, and --out names a database")
    selection = {"text": given["selection"], "responsePartId": given["selection_part"]}
    request = ForkRequest(
        given["at"],
        given["before"],
        _edits(given),
        given["to"] or DEFAULT_FORMAT,
        None if isinstance(out, DatabaseUrl) else out,
        given["new_id"],
        given["pending"],
        given["side_chat"],
        without_nulls(selection) or None,
        given["working_directory"] or None,
    )
    log, timeline = open_thread(path, thread, format_name)
    if given["to"] is None and _keeps_format(path, out, request.side_chat):
        request = replace(request, to=timeline.format)
    if given["result"] or given["arguments"]:
        if request.before:
            raise Refusal("--before cuts off the step that --result or --arguments would edit")
        at_step = (timeline.at(request.at), given["result"], given["arguments"], given["call"])
        request = replace(request, edits=with_step_edits(request.edits, *at_step))
    # Not `log.timelines`, which would have a server list all its threads.
    drafted = draft_fork(timeline, request, log.workspace.catalog.timelines.values())
    if isinstance(out, DatabaseUrl):
        return _fork_to_server(drafted, out, given, as_json=as_json)
    plan = drafted.plan()
    for warning in plan.warnings:
        warn(warning)
    own = format_named(timeline.format)
    if (
        words
        and given["to"] is None
        and own.name != request.to
        and isinstance(own, Forks)
        and own.resumes
    ):
        warn(f"the command is given an unspool log; for a {own.name} agent, use --to {own.name}")
    if given["dry_run"]:
        return _report_dry_run(plan, as_json=as_json)
    if given["ask"]:
        return _save_and_ask(plan, yes=given["yes"], as_json=as_json)
    _tidy_up_if_terminated()
    plan.save()
    _report_fork(plan, as_json=as_json)
    if words is None:
        return 0
    return _run_agent(launch.arguments_for(words, plan.path), path, plan, as_json=as_json)


def _keeps_format(source: str, out: Path | DatabaseUrl | None, side_chat: bool) -> bool:
    """Whether a fork with no --to is in its thread's format: one to or from a database is."""
    if isinstance(out, DatabaseUrl):
        return True
    return is_database_url(source) and not side_chat and not (out and out.suffix == ".jsonl")


def _fork_to_server(
    drafted: "ForkDraft", url: DatabaseUrl, given: dict[str, Any], *, as_json: bool
) -> int:
    from unspool.branching.server_fork import plan_server_fork

    plan = plan_server_fork(drafted, url)
    for warning in plan.warnings:
        warn(warning)
    if given["dry_run"]:
        return _report_dry_run(plan, as_json=as_json)
    if not given["yes"] and has_keyboard():
        cut = f"Fork '{plan.origin.thread}' at step {plan.origin.step}:"
        print_remarks([cut, *(f"  {line}" for line in drafted.preview())])
    question = f"Add the thread '{drafted.draft.id}' to {url}?"
    confirm(question, yes=given["yes"], refusal=f"nothing was written to {url}")
    plan.save()
    _report_fork(plan, as_json=as_json)
    return 0


def _save_and_ask(plan: "ForkPlan", *, yes: bool, as_json: bool) -> int:
    from unspool.branching.fork import DEFAULT_FORMAT
    from unspool.rerun.side_chat import confirmation, find_provider
    from unspool_tui.cli.asking import answer_side_chat

    request = plan.drafted.request
    if not (request.side_chat and request.edits.new_messages and request.to == DEFAULT_FORMAT):
        raise Refusal("--ask needs --side-chat and a question in --message, and takes no --to")
    provider = find_provider(request.edits.model, plan.drafted.draft.run.model)
    if yes or not has_keyboard():
        print_remarks([f"The question is for {provider.model} at {provider.host}."])
    confirm(confirmation(provider), yes=yes, refusal="nothing was sent")
    plan.save()
    if not as_json:
        print_remarks([f"Side chat '{plan.written.id}': {plan.path}"])
    answer = answer_side_chat(plan.path, plan.written.id, provider, as_json=as_json)
    if as_json:
        print_json(plan.to_json() | {"answer": answer})
    return 0


def _report_dry_run(plan: "PlannedFork", *, as_json: bool) -> int:
    preview = plan.drafted.preview()
    if as_json:
        print_json(plan.to_json() | {"preview": preview, "written": False})
    else:
        print_remarks([*preview, f"Nothing was written; the fork would be {plan.path}"])
    return 0


def _report_fork(plan: "PlannedFork", *, as_json: bool) -> None:
    origin = plan.origin
    if as_json:
        print_json(plan.to_json())
        return
    what = "Side chat" if origin.kind == "sideChat" else "Fork"
    print_line(
        f"{what} '{plan.written.id}' of '{origin.thread}' at step {origin.step}: {plan.path}"
    )
    for line in plan.drafted.preview():
        print_line(f"  {line}")
    print_text(plan.written.resume)


def _run_agent(arguments: list[str], source: str, plan: "ForkPlan", *, as_json: bool) -> int:
    from unspool.branching import launch
    from unspool_tui.cli.debugger import debug, has_terminal
    from unspool_tui.launch import Launch

    flush()
    if as_json or not has_terminal():
        status = launch.run_in_foreground(
            arguments, output=sys.stderr.fileno() if as_json else None
        )
        if status:
            raise Refusal(f"{arguments[0]} ended with status {status}; the fork is {plan.path}")
        return 0
    paths = [locate(source)] if is_database_url(source) or Path(source).exists() else []
    fork = (plan.path, plan.origin) if plan.is_log else None
    return debug(Launch(paths, fork=fork, command=arguments))


@click.command(
    epilog=example(
        "restore run.jsonl --at checkpoint:paid --set /cart/total=90",
        "restore run.jsonl --undo --yes",
    )
)
@source_options
@click.option("--at", metavar="AT", help="The step to go back to, as any AT.")
@_edit_options
@click.option("--yes", is_flag=True, help="Do not ask. Needed when there is no terminal.")
@click.option("--undo", is_flag=True, help="Put back what the latest restore replaced.")
def restore(
    path: str, thread: str | None, format_name: str | None, as_json: bool, **given: Any
) -> None:
    """Take the thread itself back to a step, after a preview and a backup."""
    from unspool.branching.restore import plan_restore, plan_undo, plan_undo_of_file

    context = click.get_current_context()
    edits = _edits(given)
    if given["undo"]:
        if given["at"] is not None or not edits.is_empty:
            raise click.UsageError("--undo takes neither --at nor edits", context)
        if thread is None and not (is_database_url(path) or Path(path).is_dir()):
            undoing = plan_undo_of_file(Path(path))
        else:
            undoing = plan_undo(*open_thread(path, thread, format_name))
        _undo(undoing, yes=given["yes"], dry_run=given["dry_run"], as_json=as_json)
        return
    if given["at"] is None:
        raise click.UsageError("say where to go back to with --at", context)
    log, timeline = open_thread(path, thread, format_name)
    plan = plan_restore(log, timeline, given["at"], edits)
    step = plan.draft.frame.step
    changes = [f"  {line}" for line in plan.preview]
    print_remarks([f"Restore '{timeline.id}' to step {step}:", *changes, *plan.notes])
    if plan.restoration.action is not None:
        print_json(plan.restoration.action, None if as_json else 2)
    elif not given["dry_run"]:
        confirm(f"Change {plan.restoration.path}?", yes=given["yes"])
        _carry_out(plan, as_json=as_json)
    elif as_json:
        print_json(_restore_row(plan, None) | {"preview": plan.preview, "written": False})


def _restore_row(plan: "RestorePlan", backup: Path | None) -> JsonObject:
    draft = plan.draft
    row = {
        "path": str(plan.restoration.path),
        "id": draft.frame.timeline.id,
        "step": draft.frame.step,
    }
    return row | {"backup": backup and str(backup), "warnings": plan.notes}


def _carry_out(plan: "RestorePlan", *, as_json: bool) -> None:
    import shlex

    file, step = str(plan.restoration.path), plan.draft.frame.step
    _tidy_up_if_terminated()
    backup = None if _sent_to_agent(plan) else plan.commit()
    if as_json:
        print_json(_restore_row(plan, backup))
    elif backup is None:
        print_line(f"The running agent has gone back to step {step}, and its log records that.")
    else:
        print_line(f"Restored {file} to step {step}. The backup is {backup}")
        print_line(f"To undo: unspool restore {shlex.quote(file)} --undo")


def _sent_to_agent(plan: "RestorePlan") -> bool:
    from unspool.formats.unspool_log.copies import restore_line
    from unspool.recording.control import DebuggerLink

    if plan.restoration.path is None or not plan.is_being_recorded:
        return False
    link = DebuggerLink(plan.restoration.path, plan.draft.source.id)
    try:
        link.refresh()
        if link.state is None:
            return False
        if not link.in_control:
            raise Refusal("a debugger is controlling this agent; restore it from there")
        link.restore(restore_line(plan.draft))
        deadline = time.monotonic() + _SECONDS_FOR_AN_AGENT_TO_ANSWER
        while not link.restore_taken:
            if link.state == "gone" or time.monotonic() > deadline:
                raise Refusal("the agent did not call sync() to take the restore; it is withdrawn")
            time.sleep(0.02)
            link.refresh()
        return True
    finally:
        link.close()


def _undo(plan: "UndoPlan", *, yes: bool, dry_run: bool, as_json: bool) -> None:
    source = plan.backup.source
    if dry_run and as_json:
        print_json({"path": str(source), "backup": str(plan.backup.path), "written": False})
        return
    if dry_run:
        print_remarks([f"Nothing was written; {source} would be put back from {plan.backup.path}"])
        return
    confirm(f"Put back {source} as it was before the restore of {plan.backup.time}?", yes=yes)
    plan.commit()
    if as_json:
        print_json({"path": str(source), "backup": str(plan.backup.path)})
    else:
        print_line(f"Put back {source} from {plan.backup.path}")


COMMANDS = (fork, restore)
