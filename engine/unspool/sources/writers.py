"""Whether some program has a file open for writing. Only Linux can tell."""

import os
import signal
import sys
from pathlib import Path

if sys.platform == "linux":
    import fcntl


def is_open_for_writing(descriptor: int) -> bool:
    """Whether any process has this file, which we hold read-only, open to write. Linux only."""
    if sys.platform != "linux":
        return False
    try:
        # A lease that is broken raises a signal; this one is ignored unless handled.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def has_writer(path: Path) -> bool:
    """The same by name. Never ask this of a database itself; see `sqlite.py`."""
    try:
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0))
    except OSError:
        return False
    try:
        return is_open_for_writing(descriptor)
    finally:
        os.close(descriptor)
