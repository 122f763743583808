"""Long work that stops now and then, so that a screen can show it and take keys."""

from collections.abc import Generator
from typing import TypeAlias, TypeVar

T = TypeVar("T")
# Yields how much is done, from 0 to 1, and returns the result. Closing it calls the work off.
Sliced: TypeAlias = Generator[float, None, T]


def finish(work: Sliced[T]) -> T:
    while True:
        try:
            next(work)
        except StopIteration as end:
            result: T = end.value
            return result


def as_part(work: Sliced[T], start: float, stop: float) -> Sliced[T]:
    """The same work, as the stretch of a larger one from `start` to `stop`."""
    try:
        while True:
            yield start + next(work) * (stop - start)
    except StopIteration as end:
        result: T = end.value
        return result
    finally:
        work.close()
