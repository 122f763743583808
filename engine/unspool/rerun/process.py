"""The agent's process: it keeps our standard streams, gets our signals, and never outlives us."""

import asyncio
import contextlib
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from unspool.errors import Refusal, describe_os_error

_IS_UNIX = sys.platform != "win32"
_GRACE_SECONDS = 3
# Reads a pipe that only we hold. If that closes with nothing in it, we were killed.
_WATCHDOG = (
    'trap "" INT TERM HUP; read -r word || '
    '{ kill -s TERM -- "$1" && sleep 2 && kill -s KILL -- "$1"; }'
)


def check_command(command: Sequence[str], folder: Path) -> None:
    if not command:
        raise Refusal("give the agent's command after --, as in: -- python agent.py")
    if any("\0" in word for word in command):
        raise Refusal("the command has a NUL character in it")
    program = str(folder / command[0]) if os.path.dirname(command[0]) else command[0]
    if shutil.which(program) is None:
        cause = "it is not executable" if os.path.isfile(program) else "no such program"
        raise Refusal(f"{command[0]}: cannot be started: {cause}")


class AgentProcess:
    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], folder: Path
    ) -> None:
        # The signal that we were sent, if any.
        self.interrupted_by: int | None = None
        # On a terminal it must stay in the foreground group, to read keys and get Ctrl+C.
        self._has_own_group = _IS_UNIX and not _is_in_foreground()
        try:
            self._process = subprocess.Popen(
                command,
                env=environment,
                cwd=folder,
                close_fds=False,
                process_group=0 if self._has_own_group else None,
            )
        except OSError as error:
            raise Refusal(f"{command[0]}: cannot be started: {describe_os_error(error)}") from None

    async def wait(self) -> int:
        """Its exit status; 128 plus the number of the signal, if one ended it."""
        with self._watched(), self._forwarding_signals():
            try:
                status = await asyncio.to_thread(self._process.wait)
            finally:
                if self._process.returncode is None or self._process.returncode < 0:
                    self._send(signal.SIGKILL if _IS_UNIX else signal.SIGTERM)
                elif self.interrupted_by is not None:
                    self._send(signal.SIGTERM)
        return 128 - status if status < 0 else status

    def _send(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if self._has_own_group:
                os.killpg(self._process.pid, number)
            else:
                self._process.send_signal(number)

    @contextlib.contextmanager
    def _forwarding_signals(self) -> Iterator[None]:
        loop = asyncio.get_running_loop()

        def forward(number: int) -> None:
            self.interrupted_by = number
            # The terminal has sent its Ctrl+C to the agent already.
            if number != signal.SIGINT or self._has_own_group:
                self._send(number)
            if number != signal.SIGINT:
                loop.call_later(_GRACE_SECONDS, self._send, signal.SIGKILL)

        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if _IS_UNIX else ()
        # One that is ignored, as under nohup, stays so.
        heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
        for number in heeded:
            loop.add_signal_handler(number, forward, number)
        try:
            yield
        finally:
            for number in heeded:
                loop.remove_signal_handler(number)

    @contextlib.contextmanager
    def _watched(self) -> Iterator[None]:
        if not _IS_UNIX:
            yield
            return
        target = -self._process.pid if self._has_own_group else self._process.pid
        if not self._has_own_group and os.getpgrp() == os.getpid():
            target = -os.getpid()  # The shell's job, which is ours, with all that the agent began.
        watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "unspool-watchdog", str(target)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            yield
        finally:
            watchdog.communicate(b"done\n")


def _is_in_foreground() -> bool:
    for descriptor in (0, 1, 2):
        with contextlib.suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False
