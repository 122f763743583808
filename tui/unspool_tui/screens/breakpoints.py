"""The list of a thread's breakpoints."""

from collections.abc import Sequence
from functools import partial

from unspool.analysis.query import parse_query
from unspool.storage.pins import Breakpoint
from unspool.values.preview import counted
from unspool_tui.drawing.lines import Line, spread
from unspool_tui.screens.dialog import Key
from unspool_tui.screens.lists import Choice, Picker
from unspool_tui.screens.prompt import Prompt
from unspool_tui.session.cursor import Cursor
from unspool_tui.session.session import Session

QUERY_HINT = "words · kind: actor: tool: · error · changed:/a/* · /a/b > 1"


def add_breakpoint_prompt(session: Session, cursor: Cursor) -> Prompt:
    def add(text: str) -> None:
        query = parse_query(text).source
        with cursor.pins.editing():
            others = [each for each in cursor.pins.breakpoints if each.query != query]
            cursor.pins.breakpoints = [*others, Breakpoint(query)]
        session.breakpoints[cursor].sync()
        session.notify(
            "Breakpoint set.  . runs forward to it · , runs back · play and follow stop at it"
        )

    return Prompt("Break when", add, hint=QUERY_HINT, history="query")


class BreakpointsDialog(Picker):
    def __init__(self, session: Session, cursor: Cursor) -> None:
        super().__init__("Breakpoints", empty="None. a adds one.")
        self._session, self._cursor = session, cursor
        self._list_them()

    def keys(self) -> Sequence[Key]:
        prompt = partial(add_breakpoint_prompt, self._session, self._cursor)
        return [
            Key(("a", "B"), "add", lambda: self.app.push_screen(prompt())),
            Key(("enter", "space"), "switch on or off", lambda: self._change(delete=False)),
            Key(("d", "delete"), "delete", lambda: self._change(delete=True)),
        ]

    def redraw(self) -> None:
        self._list_them()
        super().redraw()

    def _list_them(self) -> None:
        listed = self._cursor.pins.breakpoints
        self.list.show([Choice(partial(self._line, each), lambda: None, each) for each in listed])

    def _line(self, breakpoint: Breakpoint, width: int) -> Line:
        search = self._session.breakpoints[self._cursor].searches.get(breakpoint.query)
        hits = (
            "off"
            if search is None
            else counted(len(search.hits), "hit")
            if search.complete
            else "…"
        )
        mark = ("■ ", "constant") if breakpoint.enabled else ("□ ", "dim")
        return spread([mark, (breakpoint.query, "text")], [(hits, "dim")], width)

    def _change(self, *, delete: bool) -> None:
        if chosen := self.list.chosen:
            notes = self._cursor.pins
            with notes.editing():
                notes.breakpoints = [
                    each._replace(enabled=not each.enabled) if each == chosen.tag else each
                    for each in notes.breakpoints
                    if not (delete and each == chosen.tag)
                ]
            self._session.breakpoints[self._cursor].sync()
