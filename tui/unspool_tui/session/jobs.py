"""Long work, done a slice at a time between key presses."""

import time
from collections.abc import Callable, Generator, Hashable, Iterator
from dataclasses import dataclass

from unspool.errors import UnspoolError


@dataclass
class Job:
    """Sliced work, and what to do when it ends."""

    work: Iterator[object]
    done: Callable[[], None]
    # A job with a label is one that the user waits for: it shows progress, and Esc cancels it.
    label: str | None = None
    progress: Callable[[], float] | None = None


class Jobs:
    """The jobs that are running, by key."""

    def __init__(self, wake: Callable[[], None], failed: Callable[[str], None]) -> None:
        self._jobs: dict[Hashable, Job] = {}
        self._wake = wake
        self._failed = failed

    def __bool__(self) -> bool:
        return bool(self._jobs)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._jobs

    @property
    def awaited(self) -> Job | None:
        return next((job for job in self._jobs.values() if job.label), None)

    def start(self, key: Hashable, job: Job) -> None:
        """Start a job, in place of any with the same key."""
        self._jobs[key] = job
        self._wake()

    def cancel(self, key: Hashable) -> None:
        job = self._jobs.get(key)
        if job is not None and isinstance(job.work, Generator):
            job.work.close()  # It may hold a lock or a temporary file.
        self._jobs.pop(key, None)

    def cancel_awaited(self) -> bool:
        keys = [key for key, job in self._jobs.items() if job.label]
        for key in keys:
            self.cancel(key)
        return bool(keys)

    def hurry(self, key: Hashable, seconds: float) -> None:
        """Work on an awaited job right now, until it ends or the time is up."""
        deadline = time.perf_counter() + seconds
        while key in self._jobs and time.perf_counter() < deadline:
            self.work()

    def work(self) -> bool:
        """Advance one job a little. Returns whether one has just finished."""
        key = next((key for key, job in self._jobs.items() if job.label), next(iter(self._jobs)))
        # To the back, so that jobs take turns.
        job = self._jobs[key] = self._jobs.pop(key)
        try:
            if next(job.work, StopIteration) is not StopIteration:
                return False
            self._forget(key, job)
            job.done()
        except UnspoolError as error:
            self._forget(key, job)
            self._failed(str(error))
        return True

    def _forget(self, key: Hashable, job: Job) -> None:
        if self._jobs.get(key) is job:
            del self._jobs[key]
