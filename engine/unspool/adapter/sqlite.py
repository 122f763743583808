"""The read-only SQLite file that a reader's `poll` is given. A fork may open one of its own."""

from unspool.sources.sqlite import SqliteFile

__all__ = ["SqliteFile"]
