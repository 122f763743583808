"""Telling bad data in a log from a bug in the format that reads it."""

from unspool.errors import BadRecord, PatchError
from unspool.values.codec import TOO_DEEP

# The logger that gets each bug's traceback, at the debug level.
LOGGER = "unspool.formats"


def explain_fault(error: Exception, format_name: str = "") -> str:
    """What went wrong with one record. Only `BadRecord` and `PatchError` blame the log."""
    if isinstance(error, PatchError):
        return f"patch does not apply: {error}"
    if isinstance(error, BadRecord):
        return f"bad record: {error}"
    if isinstance(error, RecursionError):
        return f"bad record: {TOO_DEEP}"
    return report_bug(error, f"the {format_name} format")


def is_bug(error: Exception) -> bool:
    return not isinstance(error, PatchError | BadRecord | RecursionError)


def report_bug(error: BaseException, culprit: str) -> str:
    import logging  # Slow to import, and only a bug needs it.

    text = f"a bug in {culprit}, not in the log: {type(error).__name__}: {error}"
    logging.getLogger(LOGGER).debug(text, exc_info=error)
    return f"{text} (--debug shows where)"
