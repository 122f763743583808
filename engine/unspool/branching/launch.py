"""Starting the user's own agent on a fork."""

import os
import re
import shlex
import subprocess
from pathlib import Path

from unspool.errors import Refusal, describe_os_error
from unspool.storage import platform
from unspool.storage.folders import OWNER_ONLY_FILE, data_folder, key_of, make_private_folder
from unspool.values.preview import one_line

PLACEHOLDER = "{}"
_GRACE_SECONDS = 2
# What the proxy says after every run.
_ROUTINE = re.compile(r"unspool: (?:(\d+ replayed[^;]*)|to compare|went live)")


def split_command(command: str) -> list[str]:
    """Split as a shell would. No shell runs it."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise Refusal(f"the command cannot be split into words: {str(error).lower()}") from None
    if not any(PLACEHOLDER in word for word in words[1:]):
        raise Refusal(f"the command needs {PLACEHOLDER} where the fork's path goes")
    return words


def arguments_for(words: list[str], fork: Path) -> list[str]:
    return [words[0], *(word.replace(PLACEHOLDER, str(fork.absolute())) for word in words[1:])]


def run_in_foreground(arguments: list[str], *, output: int | None = None) -> int:
    try:
        return subprocess.run(arguments, stdout=output, check=False).returncode
    except OSError as error:
        raise Refusal(f"{arguments[0]}: cannot be started: {describe_os_error(error)}") from None


def output_of(arguments: list[str]) -> Path:
    return data_folder() / "output" / f"{key_of(*arguments)}.txt"


class Child:
    """A process that runs while the debugger has the terminal. What it prints goes to a file."""

    def __init__(self, arguments: list[str], folder: Path | None = None) -> None:
        self.is_proxy = is_proxy = arguments[1:3] == ["-m", "unspool_tui"]
        self.name = "The agent" if is_proxy else Path(arguments[0]).name
        # The proxy needs time to stop its own agent, and to end the log.
        self._grace_seconds = _GRACE_SECONDS * (3 if is_proxy else 1)
        self.output = output_of(arguments)
        try:
            make_private_folder(self.output.parent)
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
            with open(os.open(self.output, flags, OWNER_ONLY_FILE), "wb") as output:
                self._process = subprocess.Popen(
                    arguments,
                    cwd=folder,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
        except OSError as error:
            raise Refusal(
                f"{arguments[0]}: cannot be started: {describe_os_error(error)}"
            ) from None

    @property
    def exit_status(self) -> int | None:
        return self._process.poll()

    def last_line(self) -> str:
        """The last line of its output, where a failing program most often says why."""
        lines = (each for each in reversed(self._ending()) if not _ROUTINE.match(each))
        return one_line(next(lines, ""))

    def tally(self) -> str:
        """For the proxy: how many calls were replayed, edited and live."""
        return next((it[1] for it in map(_ROUTINE.match, self._ending()) if it and it[1]), "")

    def _ending(self) -> list[str]:
        try:
            with self.output.open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - 4000))
                return file.read().decode(errors="replace").strip().split("\n")
        except OSError:
            return []

    def stop(self) -> None:
        for force in (False, True):
            if self._process.poll() is None:
                platform.signal_group(self._process.pid, force=force)
                try:
                    self._process.wait(self._grace_seconds)
                except subprocess.TimeoutExpired:
                    continue
