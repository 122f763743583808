"""Long work as a generator, which pauses every millisecond or so to let the screen take a key.

It yields how much is done, from 0 to 1, or None where that is not known. Closing it cancels it.
"""

import gc
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import TypeAlias, TypeVar

T = TypeVar("T")
Work: TypeAlias = Iterator[float | None]
# Work that returns a result.
Sliced: TypeAlias = Generator[float | None, None, T]
_SECONDS_PER_SLICE = 0.002


def advance(work: Work) -> bool:
    """Do one slice. Returns whether there may be more."""
    return next(work, StopIteration) is not StopIteration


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
            yield start + (next(work) or 0) * (stop - start)
    except StopIteration as end:
        result: T = end.value
        return result
    finally:
        work.close()


def on_worker_thread(call: Callable[[], T]) -> Sliced[T]:
    """Make a call that may block, such as waiting for a lock or a server, as sliced work.

    Cancelling waits for the call, so that nothing it opens is left behind. It must time out.
    """
    from concurrent.futures import ThreadPoolExecutor, wait

    with ThreadPoolExecutor(1) as worker:
        future = worker.submit(call)
        while not wait([future], _SECONDS_PER_SLICE).done:
            yield None
    return future.result()


@contextmanager
def collector_paused() -> Iterator[None]:
    """Turn the garbage collector off: indexing makes no cycles, and each full collection would
    walk every keyframe.
    """
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
