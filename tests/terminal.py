"""A real process on a real pseudo-terminal."""

import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios
import time

PATIENCE_SECONDS = 120
_ESCAPES = re.compile(rb"\x1b\[[0-9;?<>=$ ]*[A-Za-z]")


class Terminal:
    def __init__(self, command, size=(140, 40), stdin=None, **environment):
        self._master, self.device = pty.openpty()
        fcntl.ioctl(self.device, termios.TIOCSWINSZ, struct.pack("HHHH", size[1], size[0], 0, 0))
        self.mode_before = termios.tcgetattr(self.device)
        self.everything = bytearray()
        self._unread = 0
        inherited = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES")}
        self.process = subprocess.Popen(
            list(map(str, command)),
            stdin=self.device if stdin is None else stdin,
            stdout=self.device,
            stderr=self.device,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(1, termios.TIOCSCTTY, 0),
            env={**inherited, "TERM": "xterm-256color", **environment},
        )

    def send(self, keys):
        """Only what is drawn after this counts for the next `expect`."""
        self.drain(0)
        self._unread = len(self.everything)
        os.write(self._master, keys.encode())

    def expect(self, pattern):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (found := re.search(pattern, self.fresh_text())):
            alive = self.process.poll() is None
            assert self._read(0.05) or alive, f"it ended without {pattern!r}:\n{self.fresh_text()}"
            assert time.monotonic() < deadline, (
                f"{pattern!r} never came:\n{self.fresh_text()[-3000:]}"
            )
        return found

    def fresh_text(self):
        return _ESCAPES.sub(b"", self.everything[self._unread :]).decode(errors="replace")

    def drain(self, seconds):
        deadline = time.monotonic() + seconds
        while self._read(max(0, deadline - time.monotonic())):
            pass

    def wait(self):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.process.poll() is None:
            assert time.monotonic() < deadline, "the process never ended"
            self._read(0.02)
        self.drain(0)
        return self.process.returncode

    def _read(self, seconds):
        ready = select.select([self._master], [], [], seconds)[0]
        if ready:
            self.everything += os.read(self._master, 1 << 16)
        return bool(ready)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        os.close(self._master)
        os.close(self.device)
