"""The database that a reader's `poll` is given, for built-in formats that copy rows to a fork."""

from unspool.sources.sqlite import SqliteFile

__all__ = ["SqliteFile"]
