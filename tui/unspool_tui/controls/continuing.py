"""Going on from a step: forks, side chats, restores and the live agent."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from unspool.analysis.readable import as_text, pieces_of
from unspool.errors import Refusal
from unspool.recording.control import DebuggerLink
from unspool.replay.timeline import Timeline
from unspool_tui import screens
from unspool_tui.controls.base import Control


class BranchingControls(Control):
    def fork(self) -> None:
        from unspool.branching.restore import is_recorded_run

        timeline, threads = self.cursor.timeline, self.session.catalog.timelines.values()
        if is_recorded_run(timeline, threads) and Path(timeline.file).is_file():
            self.show(screens.rerun.RerunDialog(self.session, self.cursor, self._fork_the_log))
        else:
            self._fork_the_log()

    def _fork_the_log(self) -> None:
        self.show(screens.fork.ForkDialog(self.session, self.cursor, self._chosen_path()))

    def side_chat(self) -> None:
        timeline = self.cursor.timeline
        if self.cursor.step == self.cursor.last and self.session.questions.is_own(timeline):
            self._follow_up(timeline)
            return
        conversation = self.screen.conversation_view
        in_conversation = self.screen.box.prepared() is conversation
        text = conversation.selected_text() if in_conversation else None
        if text is None:
            step = self.cursor.read(self.cursor.step)
            text = as_text(pieces_of(self.cursor.history, step, with_call=False))
        self.show(screens.side_chat.SideChatDialog(self, text))

    def _follow_up(self, chat: Timeline) -> None:
        from unspool.rerun.side_chat import confirmation, find_provider

        questions, path = self.session.questions, Path(chat.file)
        confirmed = questions.confirmed.get(path)
        provider = confirmed or find_provider(None, chat.history.head.run.model)

        def send(question: str) -> None:
            questions.ask(path, chat.source_id, provider, question)
            self._follow()

        def take(question: str) -> None:
            if question.strip() and confirmed:
                send(question)
            elif question.strip():
                asking = ("Ask", confirmation(provider), "Send it", lambda: send(question))
                self.screen.app.call_later(self._offer, *asking)

        hint = f"for {provider.model} at {provider.host}"
        self.show(screens.prompt.Prompt("Follow-up question", take, hint=hint))

    def restore(self) -> None:
        from unspool.branching.edits import Edits
        from unspool.branching.restore import plan_restore

        try:
            plan_restore(self.session.log, self.cursor.timeline, self.cursor.step, Edits())
        except Refusal as refusal:
            self._offer("Restore", str(refusal), "Fork here instead", self.fork)
        else:
            self.show(screens.restore.RestoreDialog(self.session, self.cursor, self._chosen_path()))

    def undo_restore(self) -> None:
        from unspool.branching.restore import plan_undo

        plan = plan_undo(self.session.log, self.cursor.timeline)

        def undo() -> None:
            plan.commit()
            self.session.note_own_write(Path(self.cursor.timeline.file), undoes_restore=True)
            self.session.notify(
                f"{plan.backup.source.name} is as it was before the restore.", "good"
            )

        question = (
            f"Put back {plan.backup.source} as it was before the restore of {plan.backup.time}?"
        )
        self._offer("Undo the restore", question, "Put it back", undo)

    def pause_agent(self) -> None:
        link = self._link()
        if link.wants_pause:
            link.resume()
            self._follow()
        else:
            link.pause()
            timeline, catalog = self.cursor.timeline, self.session.catalog
            has_children = any(catalog.parent_of(t) is timeline for t in catalog.timelines.values())
            others = " · a sub-agent is paused from its own thread" if has_children else ""
            self.session.notify(
                f"The agent pauses at its next sync() or model call.  p continues · P steps{others}"
            )

    def step_agent(self) -> None:
        self._link().step()
        self._follow()

    def _follow(self) -> None:
        self.cursor.move(self.cursor.last)
        self.cursor.following = True

    def _link(self) -> DebuggerLink:
        link = self.session.breakpoints[self.cursor].link
        link.refresh()
        if (name := self.cursor.timeline.format) != "unspool":
            raise Refusal(f"A {name} run cannot be paused from here; f forks it.")
        if link.state in (None, "gone"):
            raise Refusal(
                "No agent is taking requests for this thread; it must call rec.sync(), "
                "or be started by `unspool run`."
            )
        if not link.in_control:
            raise Refusal("Another debugger is controlling this agent.")
        return link

    def _chosen_path(self) -> tuple[str, ...] | None:
        return self.screen.state_view.path and self.selected_path()

    def _offer(self, title: str, text: str, button: str, do: Callable[[], None]) -> None:
        confirmed = partial(self.screen.attempt, do)
        self.show(screens.lists.confirmation_of(self.screen.app, title, [text], button, confirmed))
