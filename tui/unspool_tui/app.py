"""The Textual application: themes, the first screen, and leaving the terminal as it was."""

import asyncio
import os
import signal
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from textual.app import App
from textual.driver import Driver
from textual.screen import Screen

from unspool.errors import UnspoolError
from unspool.sources.source import STANDARD_INPUT
from unspool.sources.url import DatabaseUrl
from unspool.storage import platform, preferences
from unspool_tui.drawing.themes import DARK_THEME, LIGHT_THEME
from unspool_tui.launch import Launch
from unspool_tui.screens.debugger import DebuggerScreen

if TYPE_CHECKING:
    from textual.command import Provider


def _palette() -> "type[Provider]":
    from unspool_tui.palette import ActionProvider

    return ActionProvider


class UnspoolApp(App[int], inherit_bindings=False):
    TITLE = "unspool"
    COMMANDS = {_palette}  # noqa: RUF012

    def __init__(self, launch: Launch) -> None:
        super().__init__()
        self.launch = launch
        # Why the debugger could not go on, to be printed once the terminal is back.
        self.failure: str | None = None
        self.debugger: DebuggerScreen | None = None
        for theme in (DARK_THEME, LIGHT_THEME):
            self.register_theme(theme)
        self.theme = (LIGHT_THEME if preferences.prefers_light() else DARK_THEME).name
        self.animation_level = "none"

    def get_driver_class(self) -> type[Driver]:
        usual = super().get_driver_class()
        if usual.__name__ != "LinuxDriver":
            return usual
        from unspool_tui.unix_driver import UnixDriver

        return UnixDriver

    def get_default_screen(self) -> Screen[Any]:
        return (
            self._debugger_for(self.launch) if self.launch.paths or self.launch.fork else Screen()
        )

    def on_mount(self) -> None:
        if self.debugger is None:
            from unspool_tui.screens.start import StartScreen

            self.push_screen(
                StartScreen(lambda launch: self.push_screen(self._debugger_for(launch)))
            )

    def _debugger_for(self, launch: Launch) -> DebuggerScreen:
        self.debugger = DebuggerScreen(launch, self.fail)
        if launch.hint is None:
            self.set_timer(0.5, lambda: _remember(launch))
        return self.debugger

    def action_toggle_dark(self) -> None:
        light = self.current_theme.dark
        self.theme = (LIGHT_THEME if light else DARK_THEME).name
        preferences.remember_theme(light=light)

    def action_command_palette(self) -> None:
        # Its actions are the main screen's, and a dialog under it could not close.
        if self.screen is self.debugger:
            super().action_command_palette()

    def fail(self, cause: str) -> None:
        self.failure = cause
        self.exit(2)

    async def run_async(self, **options: Any) -> int | None:
        loop = asyncio.get_running_loop()
        if platform.HANG_UP is not None:
            loop.add_signal_handler(signal.SIGTERM, self.exit, 128 + signal.SIGTERM)
            signal.signal(platform.HANG_UP, self._leave_at_once)
        try:
            return await super().run_async(**options)
        finally:
            if self.debugger is not None:
                self.debugger.session.close()

    def _leave_at_once(self, number: int, _: object) -> None:
        """Exit on a hang-up.

        Textual's own exit would wait for ever to write to the lost terminal.
        """
        if self.debugger is not None:
            try:
                self.debugger.session.jobs.cancel_awaited()
            except ValueError:  # The signal came within a slice, which must end first.
                asyncio.get_running_loop().call_soon_threadsafe(self._leave_at_once, number, None)
                return
            self.debugger.session.agents.stop()
        os._exit(128 + number)

    def _fatal_error(self) -> None:
        """Report a crash without local variables, which Textual would print with raw log text in
        them.
        """
        import traceback

        from rich.text import Text

        from unspool_tui.sanitise import visible_lines

        report = "unspool: internal error; no log was changed\n" + traceback.format_exc()
        self._exit_renderables.append(Text("\n".join(visible_lines(report))))
        self._close_messages_no_wait()


def _remember(launch: Launch) -> None:
    for path in launch.paths:
        if isinstance(path, DatabaseUrl) or path.is_file() or path.is_dir():
            preferences.remember_opened(path)


def run_debugger(launch: Launch) -> int:
    if STANDARD_INPUT in launch.paths and sys.stdin.isatty():
        raise UnspoolError("standard input is the terminal; pipe a log into `unspool -`")
    if not sys.stdin.isatty():
        piped = os.dup(0)
        try:
            platform.take_keys_from_terminal()
        except OSError:
            raise UnspoolError("the debugger needs a terminal to read keys from") from None
        launch = replace(launch, standard_input=piped)
    app = UnspoolApp(launch)
    status = app.run()
    if app.failure is not None:
        raise UnspoolError(app.failure)
    return 2 if app.return_code else status or 0
