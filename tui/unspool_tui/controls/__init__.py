"""What each action in `actions.py` does: the method of the same name on one of the controls."""
