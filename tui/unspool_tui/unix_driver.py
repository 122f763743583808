"""Textual 8's terminal driver, mended for a process that is told to continue."""

import signal

from textual.drivers.linux_driver import LinuxDriver

from unspool.storage import platform


class UnixDriver(LinuxDriver):
    def _sigcont_application(self, *_: object) -> None:
        """Ignore a SIGCONT that did not follow a stop.

        Textual takes the terminal at every SIGCONT, such as the one that `timeout` sends.

        If it had it already, it then hands it back raw, or never ends.
        """
        started_in_background = callable(signal.getsignal(signal.SIGTTOU))
        if self._must_signal_resume or started_in_background:
            super()._sigcont_application()
        elif not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._app.call_later, self._take_terminal_back)

    def _take_terminal_back(self) -> None:
        """Set the terminal up again: a shell resets it when its job is stopped from outside."""
        if platform.waits_for_whole_lines(self.fileno):
            with self._app.suspend():
                pass
