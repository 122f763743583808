"""The table of runs, and opening one more log."""

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from unspool.errors import UnspoolError
from unspool.replay.timeline import Timeline
from unspool.sources.source import Location, is_pipe, locate
from unspool.storage import preferences
from unspool_tui import screens
from unspool_tui.controls.base import Control
from unspool_tui.launch import Launch, check_sources

if TYPE_CHECKING:
    from unspool_tui.panes.runs import RunsView


class RunControls(Control):
    @cached_property
    def _table(self) -> "RunsView":
        from unspool_tui.panes.runs import RunsView

        return RunsView(self.session)

    def runs(self) -> None:
        self.show(screens.runs.RunsScreen(self.session, self._table, self.open_log))

    def open_log(self) -> None:
        def take(text: str) -> None:
            path = typed_source(text)
            self.screen.app.call_later(self._open, path)

        hint = "a file, a folder or a postgresql:// URL"
        self.show(screens.prompt.Prompt("Open", take, hint=hint))

    def _open(self, path: Location) -> None:
        def arrive(threads: list[Timeline]) -> None:
            preferences.remember_opened(path)
            self.session.jump(threads[0].history_so_far.last, threads[0])
            self._table.narrow("")
            if self.session.runs.are_many and sum(it.parent is None for it in threads) > 1:
                self.runs()

        if isinstance(top := self.screen.app.screen, screens.runs.RunsScreen):
            top.close()
        self.screen.attempt(lambda: read_source(self, path, None, arrive))


def typed_source(text: str) -> Location:
    """The source that a user typed. Raises if it plainly cannot be opened."""
    path = locate(os.path.expanduser(text.strip()) or ".")
    if isinstance(path, Path) and is_pipe(path):
        raise UnspoolError(f"{path}: a pipe can be opened only from the command line")
    check_sources(Launch([path]))
    return path


def read_source(
    control: Control, path: Location, thread: str | None, done: Callable[[list[Timeline]], None]
) -> None:
    """Add a source to the session, and once it is read, call `done` with its threads."""
    session = control.session
    session.workspace.add(path, thread=thread)

    def arrive() -> None:
        tree = session.catalog.tree()
        held = [each for each, _ in tree if Path(each.file).is_relative_to(path)]
        if not held:
            cause = session.workspace.why_nothing_opened(path)
            held_none = "it holds no thread that is not listed already"
            raise UnspoolError(f"{path}: {cause or held_none}")
        done(held)

    control.wait_for("Reading", iter(session.workspace.work, False), arrive)
