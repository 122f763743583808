"""What each pane shows, as rows that are drawn only when they are in view."""
