"""Every call that only Unix has. Elsewhere, locks are never held and modes are not kept."""

import contextlib
import os
import signal
import sys
from pathlib import Path

if sys.platform != "win32":
    import fcntl

HAS_LOCKS = sys.platform != "win32"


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


def ending_signals() -> list[signal.Signals]:
    """The signals that ask a process to end, apart from Ctrl+C."""
    return [signal.SIGTERM] if sys.platform == "win32" else [signal.SIGTERM, signal.SIGHUP]


def signal_group(process_id: int, *, force: bool) -> None:
    """End a child that was started in a session of its own, and its children with it."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            os.kill(process_id, signal.SIGTERM)
        else:
            os.killpg(process_id, signal.SIGKILL if force else signal.SIGTERM)
