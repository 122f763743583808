from unspool_tui.panes.view import CursorView


class FilesView(CursorView):
    title = "Files"
