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

    @property
    def lines(self):
        return [strip.text for strip in self.app.screen._compositor.render_strips()]

    @property
    def screen(self):
        return "\n".join(self.lines)

    @property
    def header(self):
        return self.lines[0]

    def pane(self, name):
        box = self.app.debugger.boxes[name]
        return "\n".join(box.render_line(y).text for y in range(box.size.height))

    def selected(self, name):
        return next(line for line in self.pane(name).split("\n") if "▌" in line or "▏" in line)

    async def press(self, *keys):
        await self.pilot.press(*keys)
        await self.until(lambda: not (self.app.debugger and self.app.debugger.session.jobs))

    async def answer(self, key, text):
        """Open a prompt with `key`, type `text` and press Enter."""
        await self.press(key, *text, "enter")

    async def until(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        await self.pilot.pause()
        while not condition():
            assert time.monotonic() < deadline, f"the screen stayed as:\n{self.screen}"
            await self.pilot.pause(0.01)

    @contextlib.contextmanager
    def on_a_slow_machine(self):
        """Long work stalls after its first slice, so a test never races it to its end."""
        jobs = self.app.debugger.session.jobs
        work, started = jobs.work, []

        def stalling():
            if jobs.awaited in started:
                return False
            if jobs.awaited:
                started.append(jobs.awaited)
            return work()

        jobs.work = stalling
        try:
            yield
        finally:
            del jobs.work

    async def sees(self, text):
        await self.until(lambda: text in self.screen)

    async def is_at(self, step):
        await self.until(lambda: f"step {step:,}/" in self.header)


@contextlib.asynccontextmanager
async def debugger(*paths, size=(140, 40), launch=None, **options):
    app = UnspoolApp(launch or Launch([Path(path) for path in paths], **options))
    async with app.run_test(size=size) as pilot:
        user = User(app, pilot)
        await user.until(lambda: not app.debugger or app.debugger.session.first_read_done)
        yield user
