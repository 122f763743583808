"""Appending whole lines to a log that other threads and processes may be appending to."""

import contextlib
import os
import threading
import warnings
import weakref
import zlib
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import Path

from unspool.sources.open_file import describe_os_error, identity_of
from unspool.storage import platform
from unspool.storage.folders import OWNER_ONLY_FILE
from unspool.values.limits import MEBIBYTE

_BACKLOG_BYTES = 32 * MEBIBYTE
_OPEN_FLAGS = os.O_RDWR | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)


class RecordingWarning(RuntimeWarning):
    """Something could not be recorded. The agent goes on."""


def warn(message: str) -> None:
    # Even where warnings are set to be errors, a log must not take the agent down.
    with contextlib.suppress(RecordingWarning):
        warnings.warn(f"unspool: {message}", RecordingWarning, stacklevel=2)


class LogFile:
    """Each line is one `write` in append mode, which the system never interleaves with another.

    The file is under a shared lock while it is open, which is how a restore knows to keep off.
    Lines that cannot be written wait in memory and go out ahead of the next one that can.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = threading.RLock()
        # Counts the times that waiting lines had to be dropped.
        self.losses = 0
        self._descriptor: int | None = None
        self._joined: Counter[str] = Counter()
        self._backlog: deque[bytes] = deque()
        self._backlog_bytes = 0
        self._end_of_torn_write: int | None = None
        self._torn_start = b""
        self._failing = self._deleted = False
        _OPEN_FILES.add(self)

    def start_afresh(self) -> None:
        """After a fork the lock may be a lost thread's, and waiting lines are the parent's."""
        self.lock, self._backlog, self._backlog_bytes = threading.RLock(), deque(), 0
        self._torn_start, self._end_of_torn_write = b"", None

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
        elsewhere = self._descriptor is not None and platform.join_slot(
            self._descriptor, _slot(thread)
        )
        return elsewhere or self._joined[thread] > 1

    def leave_thread(self, thread: str) -> None:
        self._joined[thread] -= 1
        if self._descriptor is not None and not self._joined[thread]:
            platform.leave_slot(self._descriptor, _slot(thread))

    @property
    def offset(self) -> int:
        """Where this writer's last line ends."""
        with contextlib.suppress(OSError):
            return 0 if self._descriptor is None else os.lseek(self._descriptor, 0, os.SEEK_CUR)
        return 0

    def write(self, line: bytes) -> None:
        with self.lock:
            self._backlog.append(line)
            self._backlog_bytes += len(line)
            self._flush()

    def close(self) -> None:
        with self.lock:
            if self._backlog:
                self._flush()
            if self._backlog:
                warn(f"{self.path}: {len(self._backlog)} records could not be written and are lost")
            if self._descriptor is not None:
                os.close(self._descriptor)
                self._descriptor = None

    def _flush(self) -> None:
        backlog = self._backlog
        try:
            descriptor = self._open() if self._descriptor is None else self._descriptor
            if self._end_of_torn_write is not None:
                self._mend_torn_write(descriptor)
            while backlog:
                # Taken off first: Ctrl+C just after the write must not leave it to be sent again.
                line = backlog.popleft()
                self._backlog_bytes -= len(line)
                try:
                    written = os.write(descriptor, line)
                except OSError:
                    self._put_back(line)
                    raise
                if written == len(line):
                    self._torn_start, self._end_of_torn_write = b"", None
                else:
                    self._torn_start += line[:written]
                    self._end_of_torn_write = self.offset
                    self._put_back(line[written:])
            self._failing = False
            if not self._deleted and not os.fstat(descriptor).st_nlink:
                self._deleted = True
                warn(f"{self.path}: it was deleted or replaced, so later records are not kept")
        except OSError as error:
            self._fail(error)

    def _put_back(self, line: bytes) -> None:
        self._backlog.appendleft(line)
        self._backlog_bytes += len(line)

    def _mend_torn_write(self, descriptor: int) -> None:
        """The rest of a line can follow its start only if nothing has come between them."""
        if os.fstat(descriptor).st_size != self._end_of_torn_write:
            self._backlog[0] = b"\n" + self._torn_start + self._backlog[0]
            self._backlog_bytes += 1 + len(self._torn_start)
            self._torn_start, self._end_of_torn_write = b"", None

    def _fail(self, error: OSError) -> None:
        if not self._failing:
            self._failing = True
            warn(f"{self.path}: cannot be written ({describe_os_error(error)}); will try again")
        if self._backlog_bytes > _BACKLOG_BYTES and len(self._backlog) > 1:
            self._backlog = deque([self._backlog[0]])
            self._backlog_bytes = len(self._backlog[0])
            self.losses += 1

    def _open(self) -> int:
        while True:
            descriptor = os.open(self.path, _OPEN_FLAGS, OWNER_ONLY_FILE)
            try:
                platform.lock(descriptor, shared=True, wait=True)
                status = os.fstat(descriptor)
                # A restore may have replaced the file while we waited for the lock.
                if identity_of(status) == identity_of(self.path.stat()):
                    if status.st_size and _last_byte(descriptor) != b"\n":
                        os.write(descriptor, b"\n")
                    self._descriptor = descriptor
                    return descriptor
            except OSError:
                os.close(descriptor)
                raise
            os.close(descriptor)


def _start_all_afresh() -> None:
    for file in _OPEN_FILES:
        file.start_afresh()


_OPEN_FILES = weakref.WeakSet[LogFile]()
platform.after_each_fork(_start_all_afresh)


def _slot(thread: str) -> int:
    return zlib.crc32(thread.encode("utf-8", "backslashreplace"))


def _last_byte(descriptor: int) -> bytes:
    os.lseek(descriptor, -1, os.SEEK_END)
    return os.read(descriptor, 1)
