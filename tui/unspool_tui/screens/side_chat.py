"""The small dialog that starts a side chat: a quote, and a question about it."""

from functools import partial

from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Input, TextArea

from unspool.branching.edits import Edits
from unspool.branching.fork import ForkRequest, draft_fork
from unspool.errors import Refusal
from unspool.rerun.side_chat import Provider, confirmation, find_provider
from unspool.slices import Sliced, as_part
from unspool_tui.controls.base import Control
from unspool_tui.drawing.lines import Line, wrap
from unspool_tui.panes.bars import key_hints
from unspool_tui.sanitise import visible_lines
from unspool_tui.screens.dialog import TextBar
from unspool_tui.screens.edit_form import require_same_step
from unspool_tui.screens.fork import ForkDialog, show_fork
from unspool_tui.screens.lists import confirmation_of
from unspool_tui.wording import thread_label

_LONGEST_QUOTE = 20_000
_WIDTH = 76
_NO_PROVIDER = "It is saved with no answer. For one, set OPENAI_API_KEY or ANTHROPIC_API_KEY."


class SideChatDialog(ModalScreen[None]):
    """With nothing selected in the quote, the chat is about all of it."""

    AUTO_FOCUS = "Input"
    DEFAULT_CSS = """
    SideChatDialog { align: center middle; background: $background 55%; }
    SideChatDialog > Vertical {
        width: 100%; max-width: 78; height: auto; border: round $primary; background: $background;
    }
    SideChatDialog TextArea, SideChatDialog TextArea:focus {
        border: none; height: auto; max-height: 10; padding: 0 1; background: $background;
    }
    SideChatDialog Input, SideChatDialog Input:focus {
        border: none; height: 1; padding: 0 1; background: $surface; background-tint: transparent;
    }
    """

    def __init__(self, control: Control, quote: str) -> None:
        super().__init__()
        self._control, self._session, self._cursor = control, control.session, control.cursor
        self._step, self._opened_on = self._cursor.step, self._cursor.snapshot()
        self._whole = quote[:_LONGEST_QUOTE]
        shown = "\n".join(visible_lines(self._whole))
        self._quote = TextArea(shown, read_only=True, highlight_cursor_line=False)
        self._question = Input(placeholder="Your question")
        self._quote.cursor_blink = self._question.cursor_blink = False
        self._quote.display = bool(quote)
        self._bars = [TextBar(self._above, "background"), TextBar(self._below)]
        try:
            self._provider: Provider | None = find_provider(None, self._opened_on.run.model)
        except Refusal:
            self._provider = None

    def compose(self) -> ComposeResult:
        with Vertical():
            yield from (self._bars[0], self._quote, self._question, self._bars[1])

    def on_mount(self) -> None:
        self._redraw()

    def on_text_area_selection_changed(self) -> None:
        self._redraw()

    def on_key(self, event: events.Key) -> None:
        if event.key in ("escape", "ctrl+c"):
            self.dismiss()
        elif event.key == "ctrl+o":
            self.dismiss()
            selection, question = self._selection(), self._question.value
            self._control.show(
                ForkDialog(self._session, self._cursor, None, side_chat=(selection, question))
            )
        elif self.focused is self._quote and (event.is_printable or event.key == "enter"):
            self._question.focus()
            self._question.select_on_focus = False
            self._question.insert_text_at_cursor(event.character if event.is_printable else "")  # type: ignore[arg-type]
        else:
            return
        event.stop()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if self.app.screen is not self or not event.value.strip():
            return
        start = partial(self._control.screen.attempt, partial(self._start, event.value))
        if self._provider is None:
            start()
        else:
            asked = [confirmation(self._provider)]
            self.app.push_screen(confirmation_of(self.app, "Ask", asked, "Send it", start))

    def _selection(self) -> str:
        return self._quote.selected_text.strip() or self._whole

    def _start(self, question: str) -> None:
        quote, timeline = self._selection(), self._cursor.timeline
        self.dismiss()
        require_same_step(timeline, self._step, self._opened_on)
        request = ForkRequest(
            self._step,
            side_chat=True,
            selection={"text": quote} if quote else None,
            edits=Edits(new_messages=[question]),
        )
        draft = draft_fork(timeline, request, self._session.catalog.timelines.values())

        def writing() -> Sliced[None]:
            plan = yield from as_part(draft.plan_in_slices(), 0, 0.3)
            yield from as_part(plan.save_in_slices(remember=True), 0.3, 1)
            show_fork(self._session, plan, self._provider)

        self._control.wait_for("Writing the side chat", writing(), lambda: None)

    def _redraw(self) -> None:
        for bar in self._bars:
            bar.fit_height(min(_WIDTH, self.app.size.width - 2))

    def _above(self, width: int) -> list[Line]:
        title = f" Side chat from {thread_label(self._cursor.timeline)[:40]} at step {self._step}"
        hint = "Select a part with the mouse, or with Tab and then Shift+arrows."
        if part := self._quote.selected_text.strip():
            hint = f"About “{' '.join(part.split())[:60]}”"
        return [[(title, "strong")], *([[(f" {hint}", "dim")]] if self._whole else [])]

    def _below(self, width: int) -> list[Line]:
        provider = self._provider
        answer = f"{provider.model} at {provider.host} answers." if provider else _NO_PROVIDER
        keys = [("Enter", "ask"), ("Ctrl+O", "more options"), ("Esc", "close")]
        return [*wrap(answer, width - 1, "dim", 1), key_hints(keys)]
