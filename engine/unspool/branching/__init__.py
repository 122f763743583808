"""Going on from a past step: forks, side chats and restores."""
