"""Commands that run an agent behind the proxy: `run`, `rerun` and `replay`."""

import os
import shlex
import sys
import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from unspool.errors import Refusal
from unspool.values.pointer import parse_pointer
from unspool.values.preview import counted, one_line
from unspool_tui.cli.options import ANY_PATH, NEW_PATH, Command, example, thread_option
from unspool_tui.cli.output import (
    BAD_USAGE,
    NOTHING_MATCHED,
    confirm,
    has_keyboard,
    print_error,
    print_remarks,
    warn,
)

if TYPE_CHECKING:
    from unspool.model.origin import Origin
    from unspool.replay.timeline import Timeline
    from unspool.rerun.recording import Recording
    from unspool.rerun.runs import Report, Setup

_MOST_TIMES = 1000
_MISSES_SHOWN = 5
_NO_CALLS = (
    "no model call was seen, so the log has nothing to replay. unspool sees Chat Completions, "
    "Responses and Anthropic Messages. Python must use httpx, requests or urllib, and must not run "
    "with -I, -E or -S; otherwise try --via env. Other programs must obey OPENAI_BASE_URL or "
    "ANTHROPIC_BASE_URL, and a base URL in their code bypasses those"
)


def _agent_options(command: Command) -> Command:
    options = [
        click.option(
            "--via",
            type=click.Choice(["hook", "env"]),
            help="How Python reaches the proxy: by a start-up hook (the default), or variables.",
        ),
        click.argument("command", nargs=-1, type=click.UNPROCESSED),
    ]
    for decorate in options:
        command = decorate(command)
    return command


def _recording_options(command: Command) -> Command:
    options = [
        click.option("--out", type=NEW_PATH, help="The new log; by default in the data folder."),
        click.option("--mask", multiple=True, metavar="KEY", help="Never store this key's values."),
        click.option(
            "--upstream",
            multiple=True,
            metavar="API=URL",
            help="The base URL of openai or anthropic, in place of the environment's.",
        ),
        click.option("--watch", is_flag=True, help="Open the debugger on the run."),
        click.option(
            "--break",
            "breakpoints",
            multiple=True,
            metavar="QUERY",
            help="With --watch: stop the agent at a step that matches.",
        ),
        click.option("--await-debugger", is_flag=True, hidden=True),
    ]
    for decorate in reversed(options):
        command = decorate(command)
    return command


@click.command(
    context_settings={"allow_interspersed_args": False},
    epilog=example(
        "run --out run.jsonl -- python agent.py",
        "run --watch --break tool:refund -- node agent.js",
    ),
)
@_recording_options
@_agent_options
def run(command: tuple[str, ...], **given: Any) -> int:
    """Record an agent, unchanged: every model call, with the request as it was sent.

    It exits with the agent's status. No header or key is stored.
    """
    from unspool.rerun import runs
    from unspool.storage import preferences
    from unspool.storage.folders import data_folder, make_private_folder

    setup = _setup(command, Path.cwd(), given)
    name = f"run-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}.jsonl"
    out = given["out"] or make_private_folder(data_folder() / "runs") / name
    if given["watch"] or given["breakpoints"]:
        return _watch(["run"], setup, out, given, [])
    report = runs.record(setup, out)
    preferences.remember_opened(out)
    _report(report, out)
    return report.status


@click.command(
    epilog=example(
        """rerun run.jsonl --at 4 --result '{"total": 49.99}' -- python agent.py""",
        "rerun run.jsonl --at 3 --result /total=49.99 --times 5 -- python agent.py",
        "rerun run.jsonl -- python fixed_agent.py",
    )
)
@click.argument("path", type=ANY_PATH, metavar="LOG")
@thread_option
@click.option("--at", metavar="AT", help="The step to edit, or to go on from.")
@click.option("--result", multiple=True, metavar="TEXT", help="A tool's result, or POINTER=JSON.")
@click.option("--answer", metavar="TEXT", help="The model's reply, as text with no calls.")
@click.option(
    "--arguments", multiple=True, metavar="JSON", help="A call's arguments, or POINTER=JSON."
)
@click.option("--call", metavar="ID", help="Which of several calls: its id, or its tool.")
@click.option("--live", is_flag=True, help="Ask the model again for everything after AT.")
@click.option("--system-prompt", metavar="TEXT", help="Change the system prompt after AT.")
@click.option("--model", metavar="NAME", help="Change the model after AT.")
@click.option(
    "--times",
    type=click.IntRange(1, _MOST_TIMES),
    default=1,
    metavar="N",
    help="Run N times, and group the outcomes.",
)
@_recording_options
@click.option("--yes", is_flag=True, help="Do not ask before tools run again.")
@_agent_options
def rerun(path: str, thread: str | None, command: tuple[str, ...], **given: Any) -> int:
    """Run a recorded agent again, with an edit, and write a new log.

    Recorded answers are served while requests match, and the rest go to the model. Tools really
    run again, unless they have @unspool.tool.
    """
    from unspool.rerun import runs
    from unspool.rerun.edits import RerunEdits, plan_edits
    from unspool.rerun.reruns import default_path, origin_of, remember_rerun

    edits = RerunEdits(**{name: given[name] for name in RerunEdits.__dataclass_fields__})
    _check_edits(given)
    timeline, recording = _open_recording(path, thread)
    frame = timeline.at(given["at"] or 0)
    plan, origin = plan_edits(recording, frame, edits), origin_of(recording, frame)
    out = given["out"] or default_path(frame.step)
    outs = [out] if given["times"] == 1 else _numbered(out, given["times"])
    for each in outs:
        runs.require_new(each)
    if recording.unfit:
        warn(f"{recording.path}: {recording.unfit}; what it lacks goes to the model")
    for pointer in plan.added_pointers:
        warn(f"the result has no {pointer}, so the edit adds it")
    setup = _confirmed_setup(recording, command, given)
    if given["watch"] or given["breakpoints"]:
        named = [
            "--thread",
            timeline.source_id,
            *(["--at", str(frame.step)] if given["at"] else []),
        ]
        words = ["rerun", str(recording.path.absolute()), *named, *edits.as_options(), "--yes"]
        return _watch(words, setup, out, given, [recording.path], origin)
    statuses = []
    for each in outs:
        report = runs.record(setup, each, plan, origin)
        remember_rerun(each, origin, listed=given["out"] is None)
        _report(report, each)
        for edit in () if report.was_interrupted else report.unapplied_edits:
            print_error(f"the edit to {edit} was never applied: the run did not get there again")
        statuses.append(report.status)
        if report.unapplied_edits or report.was_interrupted:
            return report.status if report.was_interrupted else BAD_USAGE
    if len(outs) > 1:
        print_remarks(_outcome_lines(recording, outs))
    else:
        print_error(f"to compare: unspool compare {shlex.join([path, str(out)])}")
    return next(filter(None, statuses), 0)


def _check_edits(given: dict[str, Any]) -> None:
    context = click.get_current_context()
    at_a_step = [f"--{name}" for name in ("result", "arguments") if given[name]]
    at_a_step += ["--answer"] * (given["answer"] is not None)
    if len(at_a_step) + given["live"] > 1:
        raise click.UsageError("choose one of --result, --answer, --arguments and --live", context)
    if at_a_step and given["at"] is None:
        raise click.UsageError(f"{at_a_step[0]} needs --at, the step to edit", context)
    if given["times"] > 1 and (given["watch"] or given["breakpoints"]):
        raise click.UsageError("--watch shows one run, so it cannot go with --times", context)


def _numbered(out: Path, times: int) -> list[Path]:
    return [out.with_stem(f"{out.stem}-{number}") for number in range(1, times + 1)]


@click.command(
    epilog=example(
        "replay run.jsonl -- python agent.py",
        "replay run.jsonl --ignore /metadata --ignore '/messages/*/name' -- node agent.js",
    )
)
@click.argument("path", type=ANY_PATH, metavar="LOG")
@click.option(
    "--ignore", multiple=True, metavar="POINTER", help="A part of each request that may differ."
)
@click.option(
    "--no-edits",
    is_flag=True,
    help="For a rerun's log: the code itself must do what the edits did.",
)
@click.option("--yes", is_flag=True, help="Do not ask before tools run again.")
@_agent_options
def replay(path: str, command: tuple[str, ...], **given: Any) -> int:
    """Check that an agent repeats its recording, with no key and no model.

    The status is 1 if a request is not in the recording, a recorded call is not made, or the
    agent's own status is another.
    """
    from unspool.rerun import runs

    ignored = [parse_pointer(each) for each in given["ignore"]]
    if () in ignored:
        raise Refusal("--ignore needs a pointer to a part of the request, such as /metadata")
    recording = _open_recording(path, None)[1]
    if recording.unfit:
        raise Refusal(f"{recording.path}: cannot be replayed: {recording.unfit}")
    setup = _confirmed_setup(recording, command, given | {"mask": (), "upstream": ()}, offline=True)
    report = runs.replay(setup, recording, ignored, edits=not given["no_edits"])
    _report(report, None)
    if report.was_interrupted:
        return report.status
    differences = report.misses[:_MISSES_SHOWN]
    if report.unused_answers and not differences:
        first, count = report.unused_answers[0], len(report.unused_answers)
        never = f"{counted(count, 'recorded call')} never came"
        differences.append(f"{never}, from call {first.number} ({first.place})")
    if report.status != recording.exit_status and not report.misses:
        was = recording.exit_status
        differences.append(f"the agent ended with status {report.status}; it was {was}")
    for text in differences:
        print_error(f"not as recorded: {text}")
    return NOTHING_MATCHED if differences else 0


# Before the run


def _open_recording(path: str, thread: str | None) -> "tuple[Timeline, Recording]":
    from unspool.rerun.recording import Recording, main_thread
    from unspool.workspace.log import open_log

    log = open_log(path)
    threads = list(log.timelines.values())
    own = [each for each in threads if Path(each.file) == Path(path)]
    first = main_thread(own[0], threads) or own[0] if own and thread is None else None
    timeline = first or log.timeline(thread)
    return timeline, Recording(timeline, threads)


def _setup(command: Sequence[str], folder: Path, given: dict[str, Any]) -> "Setup":
    from unspool.recording.log_file import RecordingWarning
    from unspool.rerun.environment import parse_upstream
    from unspool.rerun.process import check_command
    from unspool.rerun.runs import Setup

    check_command(command, folder)
    shown = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *rest: Any) -> None:
        if category is RecordingWarning:
            warn(str(message).removeprefix("unspool: "))
        else:
            shown(message, category, *rest)

    warnings.showwarning = show  # type: ignore[assignment]
    upstreams = dict(map(parse_upstream, given["upstream"]))
    hook = given["via"] != "env"
    return Setup(command, folder, given["mask"], upstreams, hook, bool(given.get("await_debugger")))


def _confirmed_setup(
    recording: "Recording", command: Sequence[str], given: dict[str, Any], *, offline: bool = False
) -> "Setup":
    from unspool.rerun.reruns import recorded_command, tools_notice

    folder, question = Path.cwd(), None
    if not command:
        command, folder = recorded_command(recording)
        if not has_keyboard():
            raise Refusal(
                "a command from a log is run only once it is confirmed, and there is no terminal; "
                f"give it after --. The log's is: {shlex.join(command)}"
            )
        question = f"The log's command is: {shlex.join(command)}   Run it in {folder}?"
    setup = _setup(command, folder, given)
    if notice := tools_notice(recording, offline=offline):
        print_error(notice)
        question = question or (None if given["yes"] or not has_keyboard() else "Go on?")
    if question:
        confirm(question, yes=False, refusal="nothing was run")
    hook = setup.hook if given["via"] else recording.uses_hook
    return replace(setup, masked=[*recording.masked, *setup.masked], hook=hook)


def _watch(
    words: list[str],
    setup: "Setup",
    out: Path,
    given: dict[str, Any],
    beside: list[Path],
    origin: "Origin | None" = None,
) -> int:
    """Do the same run in a process of its own, and follow its log in the debugger."""
    from unspool.branching.launch import output_of
    from unspool.rerun import runs
    from unspool.rerun.reruns import remember_rerun, status_in
    from unspool_tui.cli.debugger import debug, has_terminal
    from unspool_tui.launch import Launch

    if not has_terminal():
        raise Refusal("--watch needs a terminal; leave it out, and open the log from another")
    runs.require_new(out := out.absolute())
    options = [f"--out={out}", f"--via={'hook' if setup.hook else 'env'}", "--await-debugger"]
    options += [f"--{name}={each}" for name in ("mask", "upstream") for each in given[name]]
    command = [sys.executable, "-m", "unspool_tui", *words, *options, "--", *setup.command]
    launch = Launch(
        [*beside, out],
        follow=True,
        breakpoints=given["breakpoints"],
        first_file=out,
        command=command,
        command_folder=setup.folder,
        agent_command=shlex.join(setup.command),
    )
    status = debug(launch)
    if origin is not None and given["out"] is None:
        remember_rerun(out, origin, listed=True)
    print_error(f"the log is {out}, and what the agent printed is in {output_of(command)}")
    return status or status_in(out)


# After it


def _report(report: "Report", out: Path | None) -> None:
    counts = report.counts
    for text in report.warnings:
        warn(text)
    for edit in report.inherited_edits:
        advice = "" if out else "; --no-edits checks the agent's own"
        warn(f"the log is of a rerun, and its edit to {edit} was applied again{advice}")
    if report.other_calls:
        listed = ", ".join(f"{path} ({count})" for path, count in report.other_calls.most_common(5))
        warn(f"these calls were passed on but not recorded, so `replay` refuses them: {listed}")
    if report.unfit and out:
        warn(f"{out} cannot be replayed: {report.unfit}")
    if not (counts["replayed"] or counts["edited"] or counts["live"] or report.misses):
        warn(_NO_CALLS if out else _NO_CALLS.replace(", so the log has nothing to replay", ""))
    if report.divergence and counts["live"]:
        print_error(f"went live: {report.divergence}")
    tally = ", ".join(f"{counts[name]} {name}" for name in ("replayed", "edited", "live"))
    tally += f"; {counted(counts['tools'], 'tool result')} reused" if counts["tools"] else ""
    print_error(tally + (f"; the log is {out}" if out else ""))


def _outcome_lines(recording: "Recording", outs: list[Path]) -> list[str]:
    from unspool.rerun.outcomes import grouped, outcome_of
    from unspool.rerun.recording import read_recording

    recorded = outcome_of(recording)
    groups = grouped(outcome_of(read_recording(each)) for each in outs)
    lines = [f"{counted(len(outs), 'run')}, {counted(len(groups), 'outcome')}:"]
    for group in groups:
        first = group.outcomes[0]
        same = "; the recording's calls" if first.key == recorded.key else ""
        lines.append(f"  {len(group.outcomes)} of {len(outs)}: status {first.key[0]}{same}")
        own = [call for call in first.calls if call not in recorded.calls]
        lacking = [call for call in recorded.calls if call not in first.calls]
        lines += [f"      + {call}" for call in own[:10]] + [f"      - {it}" for it in lacking[:10]]
        for answer, count in group.answers.most_common(5):
            lines.append(f"      {count}× {one_line(answer, 120) or '(no answer)'}")
        lines.append(f"      as in {first.path}")
    return lines


COMMANDS = (run, rerun, replay)
