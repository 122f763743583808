"""Stepping, jumping and playing: the actions that move the cursor."""

from unspool.analysis.blame import neighbour
from unspool_tui import screens
from unspool_tui.controls.base import Control
from unspool_tui.session.rows import Level

_SCRUB_PARTS = 20
_LEVEL_WORDS = {
    "prompts": "only the start of each turn",
    "tools": "messages, tools and changes, without the bookkeeping",
    "everything": "every step",
}


class MovementControls(Control):
    def step_back(self) -> None:
        self._pause()
        self._step(-1)

    def step_forward(self) -> None:
        self._pause()
        self._step(1)

    def previous_turn(self) -> None:
        self._turn(-1)

    def next_turn(self) -> None:
        self._turn(1)

    def scrub_back(self) -> None:
        self.cursor.move(self.cursor.step - max(1, self.cursor.last // _SCRUB_PARTS))

    def scrub_forward(self) -> None:
        self.cursor.move(self.cursor.step + max(1, self.cursor.last // _SCRUB_PARTS))

    def first_step(self) -> None:
        self.session.jump(0)

    def last_step(self) -> None:
        self.session.jump(self.cursor.rows.last_shown)
        self.cursor.following = True

    def go_to(self) -> None:
        def go(text: str) -> None:
            timeline, step = self.cursor.timeline.locate(text)
            self.session.jump(step, timeline)

        hint = f"0 to {self.cursor.last} · end · patch:I · line:N · turn:ID · checkpoint:ID"
        self.show(screens.prompt.Prompt("Go to", go, hint=hint))

    def follow(self) -> None:
        if self.cursor.following:
            self.cursor.following = False
            self.session.notify("Not following. F follows again.", "dim")
        else:
            self._pause()
            self.last_step()
            self.session.notify("Following new steps.", "dim")

    def jump_back(self) -> None:
        jumps = self.session.jumps
        while jumps:
            timeline, step = jumps.pop()
            if timeline in self.session.catalog:
                self.session.select(timeline).move(step)
                if reopen := self.session.left_dialogs.pop(len(jumps), None):
                    reopen()
                return
        self.session.notify("There is nowhere to jump back to.", "dim")

    def level(self) -> None:
        session, rows = self.session, self.cursor.rows
        rows.update()
        levels: list[Level] = ["tools", "everything", "prompts"][: 3 if rows.turns else 2]  # type: ignore[assignment]
        at = levels.index(session.level) if session.level in levels else -1
        session.level = levels[(at + 1) % len(levels)]
        rows.set_level(session.level)
        session.notify(f"The timeline shows {_LEVEL_WORDS[session.level]}.", "dim")

    def open_step(self) -> None:
        """Step into the sub-agent that this step started, or else read the step in full."""
        child = self.session.child_at(self.cursor, self.cursor.step)
        if child is None or self.screen.pane != "timeline":
            self.show(screens.step.StepDialog(self.session, self._step))
            return
        self.session.jump(0, child)
        self._step(1)
        self.session.notify("In the sub-agent. Ctrl+O returns.", "dim")

    def play(self) -> None:
        if self.screen.player.playing:
            self._pause()
            return
        if self.cursor.is_at_end:
            self.session.jump(0)
        self.screen.player.playing = True
        self._start_timer()

    def slower(self) -> None:
        self._shift_speed(-1)

    def faster(self) -> None:
        self._shift_speed(1)

    def _step(self, direction: int) -> None:
        cursor = self.cursor
        if cursor.filter is None:
            cursor.move(cursor.rows.shown_after(cursor.step, direction))
        elif (step := neighbour(cursor.filter.hits, cursor.step, direction)) is not None:
            cursor.move(step)

    def _turn(self, direction: int) -> None:
        self.cursor.rows.update()
        starts = [turn.step for turn in self.cursor.rows.turns]
        self.go_or_notify(neighbour(starts, self.cursor.step, direction), "turn", direction)

    def _shift_speed(self, direction: int) -> None:
        player = self.screen.player
        player.shift(direction)
        self.session.notify(f"Play speed: {player.speed:g} steps a second", "dim")
        if player.playing:
            self._start_timer()

    def _start_timer(self) -> None:
        screen = self.screen
        if screen.play_timer is not None:
            screen.play_timer.stop()
        screen.play_timer = screen.set_interval(screen.player.interval, self._tick)

    def _pause(self) -> None:
        self.screen.player.playing = False
        if self.screen.play_timer is not None:
            self.screen.play_timer.stop()

    def _tick(self) -> None:
        if self.screen.is_active and self.session.cursor is not None:
            self.screen.attempt(self._advance)

    def _advance(self) -> None:
        cursor, breakpoints = self.cursor, self.session.breakpoints[self.cursor]
        start = cursor.step
        for _ in range(self.screen.player.stride):
            self._step(1)
        at_end, hit = cursor.step in (start, cursor.last), breakpoints.hit(start, 1)
        if hit is not None and hit[0] <= min(cursor.step, breakpoints.searched_to):
            cursor.move(hit[0])
            self._pause()
            self.session.notify(f"Breakpoint hit at step {hit[0]}: {hit[1]}", "changed")
        elif cursor.step > breakpoints.searched_to:
            # Play must not run past steps that the breakpoints have not been tried on.
            cursor.move(max(start, breakpoints.searched_to))
        elif at_end:
            self._pause()
            cursor.following = cursor.is_at_end
