"""The dialog that takes a thread back to a step."""

from collections.abc import Sequence

from unspool.branching.fork import forks_of
from unspool.branching.restore import RestorePlan, plan_restore
from unspool.errors import Refusal
from unspool.formats.unspool_log.copies import restore_line
from unspool.replay.timeline import Frame
from unspool.slices import Sliced
from unspool_tui.panes.view import Selected
from unspool_tui.screens.edit_form import EditForm, require_same_step
from unspool_tui.screens.lists import viewer
from unspool_tui.session.cursor import Cursor
from unspool_tui.session.session import Session
from unspool_tui.session.tree import Path
from unspool_tui.wording import thread_label

_STILL_RUNNING = "The agent is running. What it does after this preview is abandoned too."


class RestoreDialog(EditForm):
    def __init__(self, session: Session, cursor: Cursor, selected: Path | None) -> None:
        self._session, self._cursor = session, cursor
        self._frame = cursor.timeline.at(cursor.step)
        self._opened_on = cursor.snapshot()
        self._link = session.breakpoints[cursor].link
        # What the user has seen. It is refused if the file changes before they confirm.
        self._plan: RestorePlan | None = None
        self.button = "Send it to the agent" if self._link.in_control else "Restore"
        title = f"Restore {thread_label(cursor.timeline)[:40]} to step {cursor.step}"
        super().__init__(session.jobs, title, cursor.changes(), selected)

    @property
    def frame(self) -> Frame:
        return self._frame

    @property
    def edits_state(self) -> bool:
        return forks_of(self._cursor.timeline.format).edits_state

    def previewed(self) -> tuple[Sequence[str], Sequence[str]]:
        self._plan = None
        require_same_step(self._cursor.timeline, self._frame.step, self._opened_on)
        self._plan = plan_restore(
            self._session.log, self._cursor.timeline, self._frame.step, self.edits
        )
        goes_on = [_STILL_RUNNING] if self._link.state == "running" else []
        return self._plan.preview, [*goes_on, *self._plan.notes]

    def carry_out(self) -> None:
        plan, session = self._plan, self._session
        if plan is None:
            self.rebuild()
            return
        if plan.restoration.path is None:
            self.close()
            self.app.push_screen(
                viewer(Selected("Send this action to the host", plan.restoration.action))
            )
            return
        if self._link.in_control:
            if not self._link.restore_taken:
                raise Refusal("the agent has not taken the previous restore yet")
            self._link.restore(restore_line(plan.draft))
            then = "p continues" if self._link.wants_pause else "it takes that at its next sync()"
            session.notify(f"The restore is sent to the agent; {then}.", "good")
            self._show_the_end()
        else:
            self.write("Restoring", self._committing(plan))

    def _committing(self, plan: RestorePlan) -> Sliced[None]:
        try:
            backup = yield from plan.commit_in_slices()
        except Refusal:
            self.rebuild()
            raise
        assert plan.restoration.path is not None
        self._session.note_own_write(plan.restoration.path)
        self._session.notify(f"Restored. U undoes it; the backup is {backup}", "good")
        self._show_the_end()

    def _show_the_end(self) -> None:
        self._cursor.move(self._cursor.last)
        self._cursor.following = True
        self.close()
