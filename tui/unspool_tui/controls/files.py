"""Opening one of the agent's files."""

from unspool_tui.controls.base import Control
from unspool_tui.panes.files import FilesView


class FileControls(Control):
    def open_file(self) -> None:
        from unspool_tui.screens.file import FileDialog

        view, cursor = self.screen.box.view, self.cursor
        if not isinstance(view, FilesView):
            return

        def show() -> None:
            if self.session.cursor is cursor and (file := view.selected_file):
                self.show(FileDialog(self.session, view.history, file))

        self.wait_for("Reading the files", view.catch_up(), show)
