"""Handing a finding over: the export dialog, and the command that opens this step."""

import os
import shlex

from unspool.errors import Refusal
from unspool.replay.timeline import Timeline
from unspool.sources.url import is_database_url
from unspool_tui import screens
from unspool_tui.controls.base import Control


class ExportControls(Control):
    def export(self) -> None:
        selected = self.state_selection()
        # The state's first row is selected from the start, and is seldom what the finding is about.
        is_in_state = self.screen.box.view in (self.screen.state_view, self.screen.diff_view)
        is_meant = is_in_state or type(selected.value) not in (dict, list)
        path = (selected.path or ()) if is_meant else ()
        self.show(screens.export.ExportDialog(self.session, self.cursor, path))

    def copy_command(self) -> None:
        command = opening_command(
            self.cursor.timeline, self.cursor.step, self.session.launch.format_name
        )
        screens.lists.copy_value(self.screen.app, command)
        is_url = is_database_url(self.cursor.timeline.file)
        self.session.notify(f"Copied{', with no password' if is_url else ''}: {command}", "good")


def opening_command(timeline: Timeline, step: int, format_name: str | None = None) -> str:
    file = timeline.file  # That of a database has no password in it.
    if timeline.retired:
        raise Refusal("This run was overwritten, so no command opens it. X exports it.")
    if not is_database_url(file):
        if file == "-" or not (os.path.isfile(file) or os.path.isdir(file)):
            cause = "came from a pipe" if file == "-" else "came from a pipe, or its file is gone"
            raise Refusal(f"This run {cause}, so no command opens it. X exports it.")
        file = os.path.abspath(file)
    words = ["unspool", file, "--thread", timeline.source_id, "--at", str(step)]
    words += ["--format", format_name] if format_name else []
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    """A control character is spelled out: pasted as it is, it would be a key to the terminal."""
    if word.isprintable():
        return shlex.quote(word)
    is_bytes = not any("\ud800" <= each < "\udc80" or "\udd00" <= each <= "\udfff" for each in word)
    data = word.encode("utf-8", "surrogateescape" if is_bytes else "surrogatepass")
    plain = set(range(0x20, 0x7F)) - set(b"'\\!")
    return "$'" + "".join(chr(it) if it in plain else f"\\{it:03o}" for it in data) + "'"
