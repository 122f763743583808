"""Driving the debugger with real keys, and reading what is on its screen."""

import contextlib
import time
from pathlib import Path

from support import PATIENCE_SECONDS
from unspool_tui.app import UnspoolApp
from unspool_tui.launch import Launch


class User:
    def __init__(self, app, pilot):
        self.app, self.pilot = app, pilot
        self._stalled_jobs = []

    @property
    def lines(self):
        return [strip.text for strip in self.app.screen._compositor.render_strips()]

    @property
    def screen(self):
        return "\n".join(self.lines)

    @property
    def prose(self):
        """The text inside the open dialog, with its wrapped lines joined."""
        box = self.app.screen.box
        return " ".join(" ".join(box.render_line(y).text for y in range(box.size.height)).split())

    @property
    def header(self):
        return self.lines[0]

    def pane(self, name):
        box = self.app.debugger.boxes[name]
        return "\n".join(box.render_line(y).text for y in range(box.size.height))

    def selected(self, name):
        return next(line for line in self.pane(name).split("\n") if "▌" in line or "▏" in line)

    async def press(self, *keys):
        for key in keys:
            await self.pilot.press(key)
            await self.waits()

    async def answer(self, key, text):
        """Open a prompt with `key`, type `text` and press Enter."""
        await self.press(key, *text, "enter")

    async def choose(self, text):
        """Move down a dialog's list to the row with this text, and press Enter."""
        for _ in range(60):
            if self.is_on_row(text):
                return await self.press("enter")
            await self.press("down")
        raise AssertionError(f"no row has {text!r}:\n{self.screen}")

    def is_on_row(self, text):
        box = self.app.screen.box
        rows = (box.render_line(y).text for y in range(box.size.height))
        return any("▌" in row and text in row for row in rows)

    async def until(self, condition):
        """Only a finished screen counts, so a test may then assert on any other part of it."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        await self.pilot.pause(0)
        while not (self._has_caught_up() and self._is_painted() and condition()):
            assert time.monotonic() < deadline, f"the screen stayed as:\n{self.screen}"
            await self.pilot.pause(0.01)

    def _has_caught_up(self):
        if (screen := self.app.debugger) is None:
            return True
        session = screen.session
        is_ready = session.first_read_done and session.has_painted
        is_idle = is_ready and not (session.busy or screen._woken.is_set())
        return (is_idle or session.jobs.awaited in self._stalled_jobs) and not screen.paint_is_due

    def _is_painted(self):
        """Textual passes a new size along several queues, and a pane can be read in between."""
        screen = self.app.screen
        widgets = screen.walk_children(with_self=True)
        return not (
            screen._dirty_widgets
            or any(each.message_queue_size for each in (self.app, *widgets))
            or any(each._layout_required or not each.is_mounted for each in widgets)
        )

    @contextlib.contextmanager
    def on_a_slow_machine(self):
        """Long work stalls after its first slice, so a test never races it to its end."""
        jobs = self.app.debugger.session.jobs
        work = jobs.work

        def stalling():
            if jobs.awaited in self._stalled_jobs:
                return False
            if jobs.awaited:
                self._stalled_jobs.append(jobs.awaited)
            return work()

        jobs.work = stalling
        try:
            yield
        finally:
            del jobs.work
            self._stalled_jobs.clear()

    async def waits(self):
        await self.until(lambda: True)

    async def sees(self, text):
        await self.until(lambda: text in self.screen)

    async def is_at(self, step):
        await self.until(lambda: f"step {step:,}/" in self.header)


@contextlib.asynccontextmanager
async def debugger(*paths, size=(140, 40), launch=None, **options):
    app = UnspoolApp(launch or Launch([Path(path) for path in paths], **options))
    async with app.run_test(size=size) as pilot:
        user = User(app, pilot)
        await user.waits()
        yield user
