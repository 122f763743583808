"""Appending whole lines to a log that other threads and processes may be appending to."""

import contextlib
import os
import threading
import warnings
import weakref
import zlib
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from unspool.errors import describe_os_error
from unspool.sources.open_file import Identity, identity_of
from unspool.storage import platform
from unspool.storage.folders import OWNER_ONLY_FILE
from unspool.values.limits import MEBIBYTE

_BACKLOG_BYTES = 32 * MEBIBYTE
_OPEN_FLAGS = os.O_RDWR | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
_CHECKED_END_BYTES = 256


class RecordingWarning(RuntimeWarning):
    """Something could not be recorded. The agent goes on."""


def warn(message: str) -> None:
    # Even where warnings are set to be errors, a log must not take the agent down.
    with contextlib.suppress(RecordingWarning):
        warnings.warn(f"unspool: {message}", RecordingWarning, stacklevel=2)


@dataclass(slots=True, eq=False)
class Line:
    """A line on its way to the file. Handing the same one over again never writes it twice."""

    data: bytes
    # How many of its bytes are in the file.
    written: int = 0
    # While a write of it is under way: where the descriptor stood before.
    offset_before: int | None = None
    is_done: bool = False


class LogFile:
    """An unspool log, open for appending.

    Each line is one `write` in append mode, which the system never interleaves with another.

    The file is under a shared lock while it is open, which is how a restore knows to keep off.
    Lines that cannot be written wait in memory and go out ahead of the next one that can. Ctrl+C
    may come between any two statements here, and must neither lose a line nor repeat it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = threading.RLock()
        self.identity: Identity | None = None
        # Count the times that waiting lines had to be dropped, and that the file was cut short.
        self.losses = self.truncations = 0
        self._descriptor: int | None = None
        self._joined: Counter[str] = Counter()
        self._backlog: deque[Line] = deque()
        self._backlog_bytes = 0
        # Where this writer's last write ended, and its last bytes.
        self._end = (0, b"")
        self._failing = self._deleted = self._inherited = False
        _OPEN_FILES.add(self)

    def start_afresh(self) -> None:
        """Reset after `os.fork`: the lock may be held by a lost thread, and waiting lines are the
        parent's.
        """
        self.lock, self._backlog, self._backlog_bytes = threading.RLock(), deque(), 0
        self._inherited = self._descriptor is not None

    @contextlib.contextmanager
    def opening(self) -> Iterator[None]:
        """Open the file. Until the block ends, other recorders in its folder wait to do so."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                self.path.parent.mkdir(parents=True, exist_ok=True)
                turnstile = os.open(self.path.parent, os.O_RDONLY)
                stack.callback(os.close, turnstile)
                platform.lock(turnstile, wait=True)
            self._flush()
            yield

    def join_thread(self, thread: str) -> bool:
        """Say that we write this thread. Returns whether some other recorder does too."""
        self._joined[thread] += 1
        return self.shares_thread(thread)

    def shares_thread(self, thread: str) -> bool:
        elsewhere = self._descriptor is not None and platform.join_slot(
            self._descriptor, _slot(thread)
        )
        return elsewhere or self._joined[thread] > 1

    def leave_thread(self, thread: str) -> None:
        self._joined[thread] -= 1
        if self._descriptor is not None and not (self._joined[thread] or self._inherited):
            platform.leave_slot(self._descriptor, _slot(thread))

    @property
    def offset(self) -> int:
        """Where this writer's last line ends."""
        return self._end[0]

    def inspect(self) -> None:
        """Notice what has become of the file since the last write."""
        if self._descriptor is None:
            return
        try:
            if self._inherited:
                self._take_own_descriptor()
            status = os.fstat(self._descriptor)
            end, last_bytes = self._end
            if not (self._deleted or status.st_nlink):
                self._deleted = True
                warn(f"{self.path}: it was deleted or replaced, so later records are not kept")
            if status.st_size != end and self._bytes_before(end, len(last_bytes)) != last_bytes:
                self._note_truncation()
                self._end_last_line(self._descriptor)
        except OSError as error:
            self._fail(error)

    def write(self, line: Line) -> None:
        with self.lock:
            if not line.is_done and not (line.written or line in self._backlog):
                self._backlog.append(line)
                self._backlog_bytes += len(line.data)
            self._flush()

    def close(self) -> None:
        with self.lock:
            if self._backlog:
                self._flush()
            if self._backlog:
                warn(f"{self.path}: {len(self._backlog)} records could not be written and are lost")
            if self._descriptor is not None:
                self._descriptor = None
                self._close()

    def _flush(self) -> None:
        backlog = self._backlog
        try:
            descriptor = self._open() if self._descriptor is None else self._descriptor
            while backlog:
                line = backlog[0]
                while not line.is_done:
                    self._write_rest(descriptor, line)
                backlog.popleft()
                self._backlog_bytes -= len(line.data)
            self._failing = False
        except OSError as error:
            self._fail(error)

    def _write_rest(self, descriptor: int, line: Line) -> None:
        position = os.lseek(descriptor, 0, os.SEEK_CUR)
        if line.offset_before in (None, position):
            if line.written and os.fstat(descriptor).st_size != self.offset:
                # The rest of a line can follow its start only if nothing has come between them.
                line.data, line.written = b"\n" + line.data, 0
            line.offset_before, rest = position, line.data[line.written :]
            count = os.write(descriptor, rest)
            position = os.lseek(descriptor, 0, os.SEEK_CUR)
        else:
            # Ctrl+C came just after the write, which has moved the descriptor.
            count = len(rest := line.data[line.written :])
        if position - count < self._end[0] != position:
            self._note_truncation()
        self._end = (position, rest[max(0, count - _CHECKED_END_BYTES) : count])
        written = line.written + count
        line.written, line.offset_before, line.is_done = written, None, count == len(rest)

    def _bytes_before(self, end: int, size: int) -> bytes:
        assert self._descriptor is not None
        return platform.read_at(self._descriptor, size, end - size)

    def _note_truncation(self) -> None:
        self.truncations += 1
        self._end = (0, b"")
        warn(f"{self.path}: it was truncated, so the run goes on from a new header and snapshot")

    def _fail(self, error: OSError) -> None:
        if not self._failing:
            self._failing = True
            warn(f"{self.path}: cannot be written ({describe_os_error(error)}); will try again")
        if self._backlog_bytes > _BACKLOG_BYTES and len(self._backlog) > 1:
            self.losses += 1
            self._backlog = deque([self._backlog[0]])
            self._backlog_bytes = len(self._backlog[0].data)

    def _take_own_descriptor(self) -> None:
        """Reopen the file, so that a forked child shares no position or lock with its parent."""
        if identity_of(self.path.stat()) == self.identity:
            inherited = self._close
            descriptor = self._open()
            inherited()
            for thread in +self._joined:
                platform.join_slot(descriptor, _slot(thread))
        self._inherited = False

    def _open(self) -> int:
        while True:
            descriptor = os.open(self.path, _OPEN_FLAGS, OWNER_ONLY_FILE)
            # A recorder that is dropped without `close` must not count as a writer for ever.
            close = weakref.finalize(self, os.close, descriptor)
            close.atexit = False
            try:
                platform.lock(descriptor, shared=True, wait=True)
                identity = identity_of(os.fstat(descriptor))
                # A restore may have replaced the file while we waited for the lock.
                if identity == identity_of(self.path.stat()):
                    self._end_last_line(descriptor)
                    self._descriptor, self._close, self.identity = descriptor, close, identity
                    return descriptor
            except OSError:
                close()
                raise
            close()

    def _end_last_line(self, descriptor: int) -> None:
        size = os.fstat(descriptor).st_size
        last_bytes = platform.read_at(descriptor, min(size, 1), max(0, size - 1))
        if last_bytes not in (b"", b"\n"):
            os.write(descriptor, b"\n")
        self._end = (size, last_bytes)


def _start_all_afresh() -> None:
    for file in _OPEN_FILES:
        file.start_afresh()


_OPEN_FILES = weakref.WeakSet[LogFile]()
platform.after_each_fork(_start_all_afresh)


def _slot(thread: str) -> int:
    return zlib.crc32(thread.encode("utf-8", "backslashreplace"))
