"""The dialog that makes a fork or a side chat."""

import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, get_args

from unspool.branching import launch
from unspool.branching.chats import rules_for
from unspool.branching.edits import PendingChoice, pending_calls
from unspool.branching.fork import (
    DEFAULT_FORMAT,
    ForkDraft,
    ForkPlan,
    ForkRequest,
    draft_fork,
    fork_targets,
    forks_of,
)
from unspool.errors import Refusal
from unspool.replay.timeline import Frame, snapshot_of
from unspool.rerun.side_chat import Provider, confirmation, find_provider
from unspool.slices import Sliced, as_part
from unspool.sources.source import require_path
from unspool.values.fields import without_nulls
from unspool_tui.drawing.lines import Line, wrap
from unspool_tui.screens.dialog import Dialog
from unspool_tui.screens.edit_form import EditForm, require_same_step
from unspool_tui.screens.form import Field, setting
from unspool_tui.screens.lists import Choice, PageDialog, TextPage, confirmation_of, heading
from unspool_tui.session import tree
from unspool_tui.session.cursor import Cursor
from unspool_tui.session.session import Session
from unspool_tui.wording import thread_label

# Beyond this the conversion is not tried for each preview, only when the fork is made.
_STEPS_CONVERTED_FOR_A_PREVIEW = 5000
_PENDING_WORDS = {
    "keep": "leave it with no result",
    "move": "move the cut to where none is waiting",
    "stand-in": "add a labelled stand-in result",
}


class ForkDialog(EditForm):
    def __init__(
        self,
        session: Session,
        cursor: Cursor,
        selected: tree.Path | None,
        *,
        side_chat: tuple[str, str] | None = None,
    ) -> None:
        """`side_chat` is the selected text and the question, of which either may be empty."""
        selection, question = side_chat or ("", "")
        self._session, self._source = session, cursor.timeline
        self._targets = fork_targets(self._source)
        own = [
            each.name
            for each in self._targets
            if each.name == self._source.format and forks_of(each.name).resumes
        ]
        self._request = ForkRequest(
            cursor.step,
            to=own[0] if own and not side_chat else DEFAULT_FORMAT,
            side_chat=bool(side_chat),
            selection={"text": selection} if selection else None,
        )
        self._has_session = rules_for(self._source, session.catalog.timelines.values()) is not None
        self._step = cursor.step
        self._frame = self._source.at(cursor.step)
        self._opened_on = cursor.snapshot()
        self._command = (
            "" if side_chat or "{}" not in session.agents.command else session.agents.command
        )
        self._wants_answer = bool(side_chat)
        self.button = "Start the side chat" if side_chat else "Create the fork"
        self.values_first = not side_chat
        what = "Side chat from" if side_chat else "Fork"
        title = f"{what} {thread_label(self._source)[:40]} at step {cursor.step}"
        super().__init__(session.jobs, title, cursor.changes(), selected)
        if question:
            self.edits = replace(self.edits, new_messages=[question])

    @property
    def frame(self) -> Frame:
        return self._frame

    @property
    def edits_state(self) -> bool:
        return forks_of(self._request.to).edits_state

    def own_rows(self) -> Iterator[Choice]:
        request = self._request
        yield heading("Side chat" if request.side_chat else "Fork")
        if request.side_chat:
            selection = request.selection or {}
            about, part = selection.get("text", ""), selection.get("responsePartId", "")
            yield self.field_row(Field("Selected text", lambda: about, self._take_selection))
            if self._has_session and selection:
                source = Field("From part", lambda: part, self._take_part)
                yield self.field_row(source, part or "the id of the response part, if known")
            if self._has_session:
                listed = shlex.join(request.working_directories or ())
                directories = Field("Directories", lambda: listed, self._take_directories)
                yield self.field_row(directories, listed or "all of the session's")
            yield self._answer_row()
        if self._step:
            cut = f"{'before' if request.before else 'after'} step {self._step}"
            yield setting("Cut", cut, lambda: self._change(before=not request.before))
        if not request.side_chat and pending_calls(self._frame.messages):
            choice = _after(get_args(PendingChoice), request.pending_calls)
            words = _PENDING_WORDS[request.pending_calls]
            yield setting("Unanswered call", words, lambda: self._change(pending_calls=choice))
        following = _after([each.name for each in self._targets], request.to)
        yield setting("Format", request.to, lambda: self._change(to=following))
        place = Field("Save as", lambda: str(request.out or ""), self._take_place)
        yield self.field_row(place, place.text() or "a new file in unspool's data folder")
        command = Field("Then run", lambda: self._command, self._take_command)
        yield self.field_row(command, self._command or "your agent, as COMMAND {}")

    def previewed(self) -> tuple[Sequence[str], Sequence[str]]:
        drafted = self._drafted()
        small = self._step <= _STEPS_CONVERTED_FOR_A_PREVIEW and self._request.to != DEFAULT_FORMAT
        return drafted.preview(), drafted.plan().warnings if small else drafted.warnings

    def carry_out(self) -> None:
        provider = self._provider() if self._wants_answer and self.edits.new_messages else None
        if provider is None or self._request.to != DEFAULT_FORMAT:
            self.write("Writing the fork", self._writing(None))
            return
        self._drafted()
        sending = partial(self.attempt, lambda: self.write("Writing", self._writing(provider)))
        self.app.push_screen(
            confirmation_of(self.app, "Ask", [confirmation(provider)], "Send it", sending)
        )

    def _provider(self) -> Provider | None:
        try:
            return find_provider(self.edits.model, snapshot_of(self._frame).run.model)
        except Refusal:
            return None

    def _answer_row(self) -> Choice:
        if (provider := self._provider()) is None:
            why = partial(find_provider, self.edits.model, None)
            return setting("Answer", "none: set OPENAI_API_KEY or ANTHROPIC_API_KEY", why)
        words = f"from {provider.model} at {provider.host}" if self._wants_answer else "none"
        return setting("Answer", words, self._toggle_answer)

    def _toggle_answer(self) -> None:
        self._wants_answer = not self._wants_answer
        self.rebuild()

    def _writing(self, provider: Provider | None) -> Sliced[None]:
        session = self._session
        words = launch.split_command(self._command) if self._command else None
        plan = yield from as_part(self._drafted().plan_in_slices(), 0, 0.3)
        yield from as_part(plan.save_in_slices(remember=True), 0.3, 1)
        self.close()
        show_fork(session, plan, provider)
        if words is not None:
            session.agents.command = self._command
            session.notice = session.agents.start_on_fork(launch.arguments_for(words, plan.path))
        elif self._request.to != DEFAULT_FORMAT:
            self.app.push_screen(_how_to_resume(plan))

    def _drafted(self) -> ForkDraft:
        require_same_step(self._source, self._step, self._opened_on)
        request = replace(self._request, edits=self.edits)
        return draft_fork(self._source, request, self._session.catalog.timelines.values())

    def _change(self, **changes: Any) -> None:
        self._request = replace(self._request, **changes)
        self._frame = self._source.at(self._step - self._request.before)
        self.rebuild()

    def _take_selection(self, text: str) -> None:
        self._change(selection={**(self._request.selection or {}), "text": text} if text else None)

    def _take_part(self, part: str) -> None:
        text = (self._request.selection or {})["text"]
        self._change(selection=without_nulls({"text": text, "responsePartId": part or None}))

    def _take_directories(self, text: str) -> None:
        try:
            self._change(working_directories=shlex.split(text) or None)
        except ValueError as error:
            raise Refusal(f"directories are URIs with spaces between: {error}") from None

    def _take_place(self, text: str) -> None:
        self._change(out=require_path(os.path.expanduser(text)) if text.strip() else None)

    def _take_command(self, text: str) -> None:
        if text.strip():
            launch.split_command(text)
        self._command = text.strip()
        self.rebuild()


def show_fork(session: Session, plan: ForkPlan, provider: Provider | None) -> None:
    """Go to a fork that has been saved; with `provider`, ask it the question that ends the fork."""
    if plan.is_log:
        session.note_own_write(plan.path)
        session.show_file(plan.path, plan.origin)
    session.notify(f"Saved {plan.path}  ·  = compares it with its origin", "good")
    if provider is not None:
        session.questions.ask(plan.path, plan.written.id, provider, None)
        session.notify(f"Asking {provider.model}  ·  s asks a follow-up", "good")


def _after(choices: Sequence[str], current: str) -> str:
    return choices[(choices.index(current) + 1) % len(choices)]


def _how_to_resume(plan: ForkPlan) -> Dialog:
    def lines(width: int) -> Iterator[Line]:
        yield from wrap(str(plan.path), width, "good")
        yield []
        yield from wrap(plan.written.resume, width)
        yield []
        for warning in plan.warnings:
            yield from wrap(f"! {warning}", width, "warning")

    return PageDialog(TextPage("How to go on from the fork", lines), plan.written.resume)
