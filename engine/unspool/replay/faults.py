"""Telling bad data in a log from a bug in the format that reads it."""

from collections.abc import Iterator
from contextlib import contextmanager

from unspool.errors import BadRecord, PatchError
from unspool.values.codec import TOO_DEEP

_MOST_COLLECTED = 20
_collections: list[dict[object, str]] = []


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
    """One line that names the culprit. The traceback goes to whoever is collecting them."""
    text = f"a bug in {culprit}, not in the log: {type(error).__name__}: {error}"
    for collected in _collections:
        import traceback

        place = tuple((frame.f_code, n) for frame, n in traceback.walk_tb(error.__traceback__))
        if place not in collected and len(collected) < _MOST_COLLECTED:
            collected[place] = "".join([f"{text}\n", *traceback.format_exception(error)])
    return f"{text} (--debug shows where)"


@contextmanager
def collecting_bugs() -> Iterator[dict[object, str]]:
    """Gives a table that fills with tracebacks, one for each place that raised."""
    collected: dict[object, str] = {}
    _collections.append(collected)
    try:
        yield collected
    finally:
        _collections.pop()
