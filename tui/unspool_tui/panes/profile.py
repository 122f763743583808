from unspool_tui.panes.view import CursorView


class ProfileView(CursorView):
    title = "Profile"
