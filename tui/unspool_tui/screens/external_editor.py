"""Editing text in the user's own editor."""

import os
import shlex
import tempfile
from pathlib import Path

from textual.app import App, SuspendNotSupported

from unspool.branching.launch import run_in_foreground
from unspool.errors import Refusal


def edit_externally(app: App[int], text: str, suffix: str) -> str:
    try:
        command = shlex.split(os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi")
    except ValueError as error:
        raise Refusal(f"$EDITOR cannot be split into words: {error}") from None
    with tempfile.TemporaryDirectory(prefix="unspool-") as folder:
        path = Path(folder, f"edit{suffix}")
        path.write_bytes(text.encode("utf-8", "surrogatepass") + b"\n")
        arguments = [*(command or ["vi"]), str(path)]
        failure: Refusal | None = None
        try:
            with app.suspend():
                # An error must not escape from here, or the screen would never be resumed.
                try:
                    status = run_in_foreground(arguments)
                except Refusal as error:
                    failure = error
        except SuspendNotSupported:
            status = run_in_foreground(arguments)
        if failure:
            raise failure
        if status:
            raise Refusal(f"{arguments[0]} ended with status {status}, so nothing was changed")
        try:
            return path.read_bytes().decode("utf-8", "surrogatepass").removesuffix("\n")
        except (OSError, UnicodeError):
            raise Refusal("the edited file is gone, or is not UTF-8") from None
