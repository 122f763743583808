"""The thread's marks, and the places that the user has jumped from."""

from collections.abc import Sequence
from functools import partial

from unspool.replay.step import read_step
from unspool.storage.pins import Mark
from unspool_tui.drawing.lines import Line
from unspool_tui.drawing.steps import step_spans
from unspool_tui.screens.dialog import Key
from unspool_tui.screens.lists import Choice, Picker, heading
from unspool_tui.session.cursor import Cursor
from unspool_tui.session.session import Session
from unspool_tui.wording import thread_label

_JUMPS_LISTED = 30


class MarksDialog(Picker):
    def __init__(self, session: Session, cursor: Cursor) -> None:
        super().__init__("Marks", empty="No marks yet. m marks the step under the cursor.")
        self._session, self._cursor = session, cursor
        self._list_them()

    def keys(self) -> Sequence[Key]:
        return [*super().keys(), Key(("d", "delete"), "delete the mark", self._delete)]

    def _list_them(self) -> None:
        cursor, session = self._cursor, self._session
        steps = {mark: step for step, mark in cursor.marks.items()}
        choices = []
        for mark in cursor.pins.marks:
            step = steps.get(mark)
            note: Line = [
                ("⚑ ", "accent"),
                (f"{step or mark.step} ", "dim"),
                (f"{mark.note}  ", "strong"),
            ]
            if step is None:
                gone: Line = [("its record is no longer in the log", "warning")]
                choices.append(Choice(note + gone, lambda: None, mark))
            else:
                line = note + step_spans(cursor.read(step), 0)
                choices.append(Choice(line, partial(session.jump, step), mark))
        jumps = [(each, step) for each, step in session.jumps if step <= each.last_step]
        choices += [heading("Jumped from (Ctrl+O goes back)")] if jumps else []
        for timeline, step in jumps[::-1][:_JUMPS_LISTED]:
            where = "" if timeline is cursor.timeline else f"{thread_label(timeline)} "
            spans = step_spans(read_step(timeline.history, step), 0)
            choices.append(
                Choice(
                    [(f"  {where}{step} ", "dim"), *spans], partial(session.jump, step, timeline)
                )
            )
        self.list.show(choices)

    def _delete(self) -> None:
        if (chosen := self.list.chosen) and isinstance(chosen.tag, Mark):
            notes = self._cursor.pins
            with notes.editing():
                notes.marks = [mark for mark in notes.marks if mark != chosen.tag]
            self._cursor.place_marks()
            self._list_them()
