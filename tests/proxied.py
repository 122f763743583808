"""Running agents under `unspool run`, `rerun` and `replay`."""

import os
import re
import sys
import textwrap
from pathlib import Path

import unspool
from support import run_cli

AGENTS = Path(__file__).parent / "rerun" / "agents"


class Bench:
    """A provider, and a folder to run agents in."""

    def __init__(self, folder, provider):
        self.folder, self.provider = folder, provider
        self.log = folder / "run.jsonl"
        self.command = [sys.executable, str(AGENTS / "plain_agent.py")]
        self._outs = 0

    def write_agent(self, code):
        """An agent with all of plain_agent.py at hand."""
        head = f"import sys; sys.path.insert(0, {str(AGENTS)!r})\nfrom plain_agent import *\n"
        (self.folder / "agent.py").write_text(head + textwrap.dedent(code))
        self.command = [sys.executable, "agent.py"]

    def environment(self, **more):
        known = os.environ | self.provider.environment | {"OPENAI_AGENTS_DISABLE_TRACING": "1"}
        return {name: value for name, value in (known | more).items() if value is not None}

    def cli(self, *words, env=None, **options):
        """The result also has `paid`: how many calls reached the provider."""
        before = len(self.provider.seen)
        result = run_cli(*words, cwd=self.folder, env=self.environment(**env or {}), **options)
        result.paid = len(self.provider.seen) - before
        found = re.search(r"(\d+) replayed, (\d+) edited, (\d+) live", result.stderr)
        result.counts = found and tuple(map(int, found.groups()))
        return result

    def run(self, *options, status=0, **more):
        result = self.cli("run", "--out", self.log, *options, "--", *self.command, **more)
        assert result.returncode == status, result.stderr
        return result

    def rerun(self, *options, log=None, status=0, **more):
        """The result also has `log`."""
        self._outs += 1
        out = self.folder / f"rerun{self._outs}.jsonl"
        words = ("rerun", log or self.log, "--out", out, *options, "--", *self.command)
        result = self.cli(*words, **more)
        assert result.returncode == status, result.stderr
        result.log = out
        return result

    def replay(self, *options, log=None, status=0, env=None):
        keys = {"OPENAI_API_KEY": None, "ANTHROPIC_API_KEY": None, **(env or {})}
        result = self.cli("replay", log or self.log, *options, "--", *self.command, env=keys)
        assert (result.returncode, result.paid) == (status, 0), result.stderr
        return result

    def steps(self, kind, thread=None):
        timeline = unspool.open(self.log).timeline(thread)
        return [step.number for step in timeline.steps() if step.kind == kind]
