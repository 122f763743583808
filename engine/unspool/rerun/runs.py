"""Running an agent behind the proxy: to record it, to rerun it with edits, or to replay it."""

import asyncio
import os
import shlex
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from unspool.adapter.files import stem_of
from unspool.errors import Refusal, describe_os_error
from unspool.model.origin import Origin
from unspool.recording import joining
from unspool.rerun.digests import Digester
from unspool.rerun.edits import Plan, stored_edit, unedited
from unspool.rerun.environment import Upstreams, agent_environment, placeholder_keys
from unspool.rerun.pausing import Gates
from unspool.rerun.player import Player
from unspool.rerun.process import AgentProcess, check_command
from unspool.rerun.proxy import Proxy
from unspool.rerun.recording import Call, Recording
from unspool.rerun.run_log import RunLog
from unspool.rerun.secrets import Secrets
from unspool.storage.folders import OWNER_ONLY_FILE
from unspool.values.fields import without_nulls
from unspool.values.preview import one_line
from unspool.values.types import JsonObject


@dataclass(frozen=True)
class Setup:
    """How to start the agent, and where its calls go."""

    command: Sequence[str]
    folder: Path = field(default_factory=Path.cwd)
    masked: Sequence[str] = ()
    # Base URLs by provider, in place of those that the environment names.
    upstreams: Mapping[str, str] = field(default_factory=dict)
    # Whether Python is redirected by the start-up hook, or like other languages by variables.
    hook: bool = True
    await_debugger: bool = False


@dataclass(frozen=True)
class Report:
    """What became of one run."""

    status: int
    was_interrupted: bool
    # As `Player.counts`.
    counts: Counter[str]
    other_calls: Counter[str]
    warnings: list[str]
    unfit: str | None
    divergence: str | None
    misses: list[str]
    unapplied_edits: list[str]
    inherited_edits: list[str]
    unused_answers: list[Call]


def require_new(path: Path) -> None:
    if os.path.lexists(path) and not (
        (path.is_file() and not path.stat().st_size) or path.is_char_device()
    ):
        raise Refusal(f"{path}: already exists, and a recording never overwrites a file")


def record(
    setup: Setup, out: Path, plan: Plan | None = None, origin: Origin | None = None
) -> Report:
    """Run the agent and write its log. With a `plan`, calls that match it are not sent on."""
    check_command(setup.command, setup.folder)
    require_new(out)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        os.close(os.open(out, os.O_WRONLY | os.O_CREAT, OWNER_ONLY_FILE))
    except OSError as error:
        raise Refusal(f"{out}: cannot be written: {describe_os_error(error)}") from None
    return asyncio.run(_run(setup, out, plan or Plan(), origin))


def replay(
    setup: Setup, recording: Recording, ignored: Sequence[Sequence[str]] = (), *, edits: bool = True
) -> Report:
    """Run the agent on recorded answers alone. With `edits`, a rerun's own are applied again."""
    check_command(setup.command, setup.folder)
    keys = placeholder_keys(recording.key_variables)
    # The agent's own recorder needs a log to join.
    with tempfile.TemporaryDirectory(prefix="unspool-") as folder:
        out, setup = Path(folder, "replay.jsonl"), replace(setup, masked=recording.masked)
        plan = unedited(recording) if edits else Plan(list(recording.calls))
        return asyncio.run(_run(setup, out, plan, None, keys, ignored))


async def _run(
    setup: Setup,
    out: Path,
    plan: Plan,
    origin: Origin | None,
    placeholders: Mapping[str, str] | None = None,
    ignored: Sequence[Sequence[str]] = (),
) -> Report:
    offline, environment = placeholders is not None, {**os.environ, **(placeholders or {})}
    secrets = Secrets(setup.masked, environment)
    digester = Digester(secrets)
    player = Player(plan, secrets, digester, offline=offline, ignored=ignored)
    log = RunLog(out.absolute(), stem_of(out), secrets, digester)
    upstreams = Upstreams(environment, setup.upstreams, setup.folder)
    gates = Gates(log, enabled=not offline)
    proxy = Proxy(log, player, secrets, upstreams, gates)
    command = secrets.command(setup.command)
    run = {
        "command": command,
        "folder": str(setup.folder.absolute()),
        "utc_offset": time.localtime().tm_gmtoff,
        "masked": sorted(secrets.mask.keys) or None,
        "edits": [stored_edit(it, secrets) for it in plan.request_edits] or None,
        "via": None if setup.hook else "env",
    }
    title = one_line(shlex.join([os.path.basename(command[0]), *command[1:]]), 80)
    log.start(without_nulls(run), origin.to_json() if origin else None, title)
    status, interrupted_by = 127, None
    try:
        async with proxy.serving() as url:
            await gates.open(await_debugger=setup.await_debugger)
            environment |= agent_environment(url, upstreams, hook=setup.hook, offline=offline)
            shared = joining.SharedRun(url, log.path, log.threads.main.id, list(setup.masked))
            environment[joining.VARIABLE] = shared.to_text()
            agent = AgentProcess(setup.command, environment, setup.folder)
            status = await agent.wait()
            interrupted_by = agent.interrupted_by
    finally:
        facts = {"key_variables": sorted(secrets.key_variables) or None}
        log.end(status, _ending(status, interrupted_by), facts)
        gates.close()
    return Report(
        status,
        interrupted_by is not None,
        player.counts,
        proxy.other_calls,
        list(proxy.warnings),
        log.unfit,
        player.divergence,
        player.misses,
        player.unapplied_edits(),
        player.inherited_edits(),
        player.unused_answers(),
    )


def _ending(status: int, interrupted_by: int | None) -> JsonObject:
    if not status:
        return {"status": "Completed"}
    if interrupted_by is not None:
        return {"status": "Cancelled", "text": signal.Signals(interrupted_by).name}
    return {"status": "Failed", "error": f"the agent ended with status {status}"}
