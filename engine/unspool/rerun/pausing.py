"""Pausing an unmodified agent: the proxy holds its calls for as long as a debugger says."""

import asyncio
from contextlib import suppress

from unspool.recording.control import AgentLink
from unspool.rerun.run_log import RunLog
from unspool.rerun.threads import Thread

# Each link holds a file open, and a run may have thousands of threads.
_MOST_LINKS = 64
_SECONDS_FOR_A_DEBUGGER_TO_START = 20


class Gates:
    """Without `enabled`, as in a replay, nothing is ever held."""

    def __init__(self, log: RunLog, *, enabled: bool) -> None:
        self._log, self._enabled = log, enabled
        self._links: dict[Thread, AgentLink] = {}

    async def open(self, *, await_debugger: bool) -> None:
        """Take the main thread, before the agent's own recorder can."""
        link = self._link(self._log.threads.main)
        with suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_FOR_A_DEBUGGER_TO_START):
                while await_debugger and link and not link.is_being_read:
                    await asyncio.sleep(0.02)

    async def before_request(self, thread: Thread) -> None:
        if link := self._link(thread):
            await self._wait(link)

    async def after_answer(self, thread: Thread) -> None:
        # Only a breakpoint stops here, so that stepping goes a whole call at a time.
        if (link := self._links.get(thread)) and link.runs_to_a_breakpoint:
            await self._wait(link)

    def close(self) -> None:
        while self._links:
            self._links.popitem()[1].close()

    async def _wait(self, link: AgentLink) -> None:
        with suppress(OSError):
            for seconds in link.waits(self._log.size):
                await asyncio.sleep(seconds)

    def _link(self, thread: Thread) -> AgentLink | None:
        if self._enabled and thread not in self._links:
            main = self._log.threads.main
            idle = (each for each in self._links if not each.in_flight and each is not main)
            if len(self._links) >= _MOST_LINKS:
                if (oldest := next(idle, None)) is None:
                    return None
                self._links.pop(oldest).close()
            with suppress(OSError):  # The data folder cannot be written.
                self._links[thread] = AgentLink(self._log.path, thread.id, wait=False)
        return self._links.get(thread)
