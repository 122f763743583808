"""Every call that only Unix has. Elsewhere, locks are never held and modes are not kept."""

import contextlib
import os
import signal
import struct
import sys
from collections.abc import Callable
from pathlib import Path

if sys.platform != "win32":
    import fcntl
    import termios

HANG_UP: signal.Signals | None = getattr(signal, "SIGHUP", None)
CAN_REPLACE_OPEN_FILES = sys.platform != "win32"
_FLOCK = "hhqqi4x"
_BEYOND_ANY_FILE = 1 << 60


def lock(descriptor: int, *, shared: bool = False, wait: bool = False) -> bool:
    """Take an advisory lock, which ends with its process however that dies."""
    if sys.platform == "win32":
        return True
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        fcntl.flock(descriptor, mode if wait else mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return True  # The file system has no locks, so nobody else holds one either.
    return True


def is_locked(path: Path, *, exclusively: bool = False) -> bool:
    """Whether some process holds a lock on `path`."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return False
    try:
        return not lock(descriptor, shared=exclusively)
    finally:
        os.close(descriptor)


def join_slot(descriptor: int, slot: int) -> bool:
    """Mark a numbered slot of a file as in use. Returns whether another opener has it too.

    Only Linux ties such locks to an open file and not to a process; elsewhere nobody is seen.
    """
    if sys.platform != "linux":
        return False
    try:
        found = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, _slot_lock(fcntl.F_WRLCK, slot))
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _slot_lock(fcntl.F_RDLCK, slot))
    except OSError:
        return False
    return bool(struct.unpack(_FLOCK, found)[0] != fcntl.F_UNLCK)


def leave_slot(descriptor: int, slot: int) -> None:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _slot_lock(fcntl.F_UNLCK, slot))


def _slot_lock(kind: int, slot: int) -> bytes:
    return struct.pack(_FLOCK, kind, os.SEEK_SET, _BEYOND_ANY_FILE + slot, 1, 0)


def read_at(descriptor: int, size: int, offset: int) -> bytes:
    """Read without moving the descriptor."""
    if sys.platform != "win32":
        return os.pread(descriptor, size, offset)
    position = os.lseek(descriptor, 0, os.SEEK_CUR)
    try:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, size)
    finally:
        os.lseek(descriptor, position, os.SEEK_SET)


def is_ours_alone(status: os.stat_result) -> bool:
    if sys.platform == "win32":
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & 0o077


def copy_access(descriptor: int, source: os.stat_result) -> None:
    """Give an open file the mode of `source`, and its owner where we may."""
    if sys.platform != "win32":
        with contextlib.suppress(PermissionError):
            os.fchown(descriptor, source.st_uid, source.st_gid)
        os.fchmod(descriptor, source.st_mode & 0o7777)


def sync_folder(folder: Path) -> None:
    """Make a rename inside `folder` survive a power cut."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            with contextlib.suppress(OSError):
                os.fsync(descriptor)
        finally:
            os.close(descriptor)


def take_keys_from_terminal() -> None:
    """Point standard input at the terminal, once the pipe that was there has been duplicated."""
    terminal = os.open("CONIN$" if sys.platform == "win32" else "/dev/tty", os.O_RDONLY)
    os.dup2(terminal, 0)
    os.close(terminal)


def waits_for_whole_lines(terminal: int) -> bool:
    if sys.platform == "win32" or not os.isatty(terminal):
        return False
    local_modes = termios.tcgetattr(terminal)[3]
    return bool(local_modes & termios.ICANON)


def after_each_fork(in_child: Callable[[], None]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=in_child)


def ending_signals() -> list[signal.Signals]:
    """The signals that ask a process to end, apart from Ctrl+C."""
    return [signal.SIGTERM] if HANG_UP is None else [signal.SIGTERM, HANG_UP]


def signal_group(process_id: int, *, force: bool) -> None:
    """End a child that was started in a session of its own, and its children with it."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            os.kill(process_id, signal.SIGTERM)
        else:
            os.killpg(process_id, signal.SIGKILL if force else signal.SIGTERM)
