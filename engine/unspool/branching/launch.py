"""Starting the user's own agent on a fork."""

import os
import shlex
import subprocess
from pathlib import Path

from unspool.errors import Refusal, describe_os_error
from unspool.storage import platform
from unspool.storage.folders import OWNER_ONLY_FILE, data_folder, key_of, make_private_folder
from unspool.values.preview import one_line

PLACEHOLDER = "{}"
_GRACE_SECONDS = 2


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


class Child:
    """A process that runs while the debugger has the terminal. What it prints goes to a file."""

    def __init__(self, arguments: list[str]) -> None:
        self.name = Path(arguments[0]).name
        try:
            folder = make_private_folder(data_folder() / "output")
            self.output = folder / f"{key_of(*arguments)}.txt"
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
            with open(os.open(self.output, flags, OWNER_ONLY_FILE), "wb") as output:
                self._process = subprocess.Popen(
                    arguments,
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
        try:
            with self.output.open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - 2000))
                return one_line(file.read().decode(errors="replace").strip().split("\n")[-1])
        except OSError:
            return ""

    def stop(self) -> None:
        for force in (False, True):
            if self._process.poll() is None:
                platform.signal_group(self._process.pid, force=force)
                try:
                    self._process.wait(_GRACE_SECONDS)
                except subprocess.TimeoutExpired:
                    continue
