"""Asking why: choosing the value, and following it."""

from functools import partial
from typing import TYPE_CHECKING

from unspool.slices import Sliced
from unspool_tui import screens
from unspool_tui.controls.base import Control

if TYPE_CHECKING:
    from unspool.analysis.why.hops import Chain, Place


class WhyControls(Control):
    def why(self) -> None:
        """Of the state's selected value; in another pane, of one of the step or the message."""
        from unspool.analysis.why.starts import values_on_offer

        screen, cursor = self.screen, self.cursor
        frame, conversation = cursor.timeline.at(cursor.step), screen.conversation_view
        in_conversation = screen.box.prepared() is conversation
        offered = []
        if screen.pane != "state":
            offered = values_on_offer(
                frame, conversation.selected_message() if in_conversation else None
            )
        if not offered or (
            screen.state_view.path and not in_conversation and offered[0].kind == "state"
        ):
            self.why_in_state(self.selected_path(), cursor.step)
        elif len(offered) == 1 and offered[0].kind != "message":
            self._follow_place(offered[0])
        else:
            self.show(screens.why.value_picker(offered, self._follow_place, self._ask_for_text))

    def why_in_state(self, path: tuple[str, ...], step: int) -> None:
        from unspool.analysis.why.starts import in_the_state

        self._follow(in_the_state(self.cursor.timeline.at(step), path))

    def _ask_for_text(self) -> None:
        from unspool.analysis.why.starts import in_the_text

        def take(text: str) -> None:
            start = in_the_text(self.cursor.timeline.at(self.cursor.step), text)
            self.screen.app.call_later(self.screen.attempt, partial(self._follow, start))

        self.show(screens.prompt.Prompt("Why this text?", take, hint="words from a message"))

    def _follow_place(self, place: "Place") -> None:
        def given() -> Sliced["Place"]:
            yield 0.0
            return place

        self.screen.attempt(partial(self._follow, given()))

    def _follow(self, start: Sliced["Place"]) -> None:
        from unspool.analysis.why.tracer import trace

        found: list[Chain] = []
        progress = [0.0]

        def work() -> Sliced[None]:
            walk = trace((yield from start))
            try:
                while True:
                    progress[0] = next(walk) or progress[0]
                    yield None
            except StopIteration as end:
                found.append(end.value)

        self.wait_for(
            "Following the value", work(), lambda: self._open(found[0]), lambda: progress[0]
        )

    def _open(self, chain: "Chain", selected: int | None = None) -> None:
        def go(number: int) -> None:
            place = chain.hops[number].place
            self.session.jump_from_dialog(
                place.step, place.timeline, partial(self._open, chain, number)
            )
            if place.kind in ("state", "start") and place.path:
                self.screen.state_view.go_to(place.path)
            self.session.notify("Ctrl+O comes back to the chain.", "dim")

        self.show(screens.why.WhyDialog(chain, selected, go, self._follow_place))
