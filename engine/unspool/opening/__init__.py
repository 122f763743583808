"""Joining sources to formats: what `unspool.open` does."""
