"""The screen that a folder or database of many runs opens on, and the hits of a search in all."""

import time
from collections.abc import Callable, Sequence

from textual import events

from unspool.analysis.query import parse_query
from unspool.analysis.runs import step_query
from unspool_tui.drawing.lines import Line
from unspool_tui.panes.runs import HitsView, RunsView
from unspool_tui.screens.dialog import Dialog, Key
from unspool_tui.screens.help import HelpDialog
from unspool_tui.screens.prompt import Prompt
from unspool_tui.session.session import Session

_SECONDS_BETWEEN_PAINTS = 0.25
# A file that is only listed can change without anything being read.
_SECONDS_BETWEEN_VISITS = 5
# Before anything is typed, these keep their usual meanings.
_KEYS_BEFORE_TYPING = "jkgGq?"
_NARROWING_HINT = "type to narrow: words, status:failed, model:, format:, since:2d"
_KEYS = (
    ("any text, /", "Narrow by title, project, status or a query"),
    ("← →", "Sort by another column"),
    ("Tab", "Reverse the order"),
    ("Enter", "Open the run; Esc comes back"),
    ("Ctrl+F", "Search the steps of every thread"),
    ("Ctrl+E", "Open another log"),
)
_SEARCH_HINT = "words · error · tool: · arg:/a > 1 · status: model: format: since:"


class RunsScreen(Dialog):
    """`view` outlives the screen, so that the table is as it was left when Esc comes back."""

    closing_keys = ()

    def __init__(self, session: Session, view: RunsView, open_another: Callable[[], None]) -> None:
        super().__init__(view, self._above_the_rows)
        self.add_class("whole")
        self._session, self._view, self._open_another = session, view, open_another
        self._typed: str | None = view.query.source if view.query else None
        self._visited_at = 0.0
        self._visited_for: object = None

    def keys(self) -> Sequence[Key]:
        view, is_typing = self._view, self._typed is not None
        return [
            Key(("enter",), "open", self._open),
            Key(("slash",), "" if is_typing else "narrow", lambda: self._type("")),
            Key(("right",), "sort", lambda: view.sort_by_next(1), "←→"),
            Key(("left",), "", lambda: view.sort_by_next(-1)),
            Key(("tab",), "reverse", self._reverse),
            Key(("ctrl+f",), "search all steps", self._ask_what_to_search),
            Key(("backspace",), "", self._rub_out),
            Key(("ctrl+u",), "", lambda: self._type(None)),
            Key(("escape",), "clear" if is_typing else "", self._clear_or_leave),
            Key(("ctrl+e",), "", self._open_another),
            Key(("ctrl+t",), "", self.app.action_toggle_dark),
            Key(("question_mark",), "", lambda: self.app.push_screen(HelpDialog(_KEYS))),
            Key(("q",), "" if is_typing else "quit", lambda: self.app.exit(0)),
        ]

    def on_mount(self) -> None:
        self.set_interval(_SECONDS_BETWEEN_PAINTS, self._tick)

    def on_screen_resume(self) -> None:
        self._view.refresh()
        self._visit()

    def redraw(self) -> None:
        self._view.refresh()
        if self._session.notice and self._session.notice.role == "error":
            self.message, self._session.notice = (self._session.notice.text, "error"), None
        super().redraw()

    def take(self, event: events.Key) -> None:
        letter = event.character if event.is_printable else None
        if letter is None or (self._typed is None and letter in f"/{_KEYS_BEFORE_TYPING}"):
            self.press(event.key)
        else:
            self._add(letter)

    def on_paste(self, event: events.Paste) -> None:
        self._add(" ".join(event.text.split()))

    def _add(self, text: str) -> None:
        self.message = None
        self.attempt(lambda: self._type((self._typed or "") + text))

    def _visit(self) -> None:
        view = self._view
        self._visited_at, self._visited_for = time.monotonic(), self._what_changes()
        if view.query or view.order != "activity":
            self._session.workspace.start_reading_databases()
        if view.needs_summaries:
            self._session.workspace.start_reading_servers()
        self._session.runs.summarise(view.rows[view.top : view.top + self.app.size.height])

    def _what_changes(self) -> object:
        session, view = self._session, self._view
        return session.catalog.changes, session.workspace.changes, view.top, view.query, view.order

    def _tick(self) -> None:
        if self.app.screen is not self:
            return
        is_stale = self._visited_for != self._what_changes()
        is_due = is_stale or time.monotonic() - self._visited_at > _SECONDS_BETWEEN_VISITS
        if is_due or self._session.runs.is_working:
            self.redraw()
        if is_due and not self._session.runs.is_working:
            self._visit()

    def _above_the_rows(self, width: int) -> list[Line]:
        typed: Line = [(_NARROWING_HINT, "dim")]
        if self._typed:
            hint = "   Enter looks in the steps of every run" if self._view.needs_steps else ""
            typed = [(self._typed, "text"), ("▏", "accent"), (hint, "dim")]
        return [[("/ ", "accent"), *typed], self._view.headings(width)]

    def _type(self, text: str | None) -> None:
        self._typed = text
        self._view.try_to_narrow(text or "")

    def _rub_out(self) -> None:
        self._type(self._typed[:-1] if self._typed else None)

    def _reverse(self) -> None:
        self._view.is_reversed = not self._view.is_reversed
        self._view.choose(None)

    def _clear_or_leave(self) -> None:
        if self._typed is not None:
            chosen = self._view.chosen
            self._type(None)
            self._view.choose(chosen)
        elif not self._session.runs.are_many:
            self._leave()

    def _leave(self) -> None:
        self._session.runs.stop()
        self.close()

    def _open(self) -> None:
        view, chosen = self._view, self._view.chosen
        if self._typed:
            parse_query(self._typed, over_threads=True)  # A half-typed query says what it lacks.
        if self._typed and (view.needs_steps or chosen is None):
            self._search(self._typed)
        elif chosen is not None:
            view.choose(chosen)
            self._leave()
            self._session.select(chosen)

    def _ask_what_to_search(self) -> None:
        typed = self._typed or ""
        self.app.push_screen(
            Prompt("Search all runs", self._search, value=typed, hint=_SEARCH_HINT, history="query")
        )

    def _search(self, text: str) -> None:
        query = parse_query(text, over_threads=True)
        if step_query(query) is None:
            self._type(text)
            return
        self._session.runs.search(query)
        hits = HitsView(self._session, query)
        self.app.call_later(self.app.push_screen, HitsScreen(self._session, hits, self._leave))


class HitsScreen(Dialog):
    """Enter goes to a hit, and Ctrl+O or Esc comes back to this list."""

    def __init__(self, session: Session, view: HitsView, leave_table: Callable[[], None]) -> None:
        super().__init__(view)
        self.add_class("whole")
        self._session, self._view, self._leave_table = session, view, leave_table

    def keys(self) -> Sequence[Key]:
        return [Key(("enter",), "go there", self._go), Key(("escape", "q"), "", self._leave)]

    def on_mount(self) -> None:
        self.set_interval(_SECONDS_BETWEEN_PAINTS, self._tick)

    def _tick(self) -> None:
        if self._view.is_searching:
            self.redraw()

    def _leave(self) -> None:
        self._session.runs.stop()
        self.close()

    def _go(self) -> None:
        if not self._view.count:
            return
        session, view, app = self._session, self._view, self.app
        hit = view.hits[view.selected]
        self._leave()
        self._leave_table()

        def reopen() -> None:
            app.push_screen(HitsScreen(session, view, lambda: None))

        hit.timeline.load()
        session.jump_from_dialog(hit.step, hit.timeline, reopen)
        session.notify("Ctrl+O returns to the hits.", "dim")
