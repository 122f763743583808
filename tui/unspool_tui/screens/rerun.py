"""The dialog that runs a recorded agent again from a step."""

import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from unspool.branching.step_edits import edited_arguments, edited_result
from unspool.errors import Refusal, UnspoolError
from unspool.model.message import Message, ToolCall
from unspool.rerun.edits import RerunEdits, plan_edits
from unspool.rerun.process import check_command
from unspool.rerun.recording import Recording
from unspool.rerun.reruns import (
    default_path,
    origin_of,
    recorded_command,
    remember_rerun,
    tools_notice,
)
from unspool.storage.safe_write import create_file
from unspool.values.preview import one_line
from unspool.values.text_diff import differing_parts
from unspool.values.types import Json
from unspool_tui.drawing.lines import clipped_start
from unspool_tui.sanitise import safe_json
from unspool_tui.screens.form import LABEL_WIDTH, Field, Form, member_fields, setting
from unspool_tui.screens.lists import Choice, confirmation_of, heading
from unspool_tui.session.cursor import Cursor
from unspool_tui.session.session import Session
from unspool_tui.wording import thread_label

# A longer command from a log would not fit the confirmation, where all of it must be seen.
_LONGEST_COMMAND_OFFERED = 600


class RerunDialog(Form):
    button = "Rerun from here"
    edits: RerunEdits = RerunEdits()

    def __init__(self, session: Session, cursor: Cursor, fork_instead: Callable[[], None]) -> None:
        timeline = cursor.timeline
        self._session, self._fork_instead = session, fork_instead
        self._recording = Recording(timeline, list(session.catalog.timelines.values()))
        self._frame = timeline.at(cursor.step)
        is_spoken = cursor.read(cursor.step).kind in ("message", "call", "result")
        self._message = self._frame.messages[-1] if is_spoken else Message("custom")
        self._command, self._folder = "", Path.cwd()
        if session.agents.command and "{}" not in session.agents.command:
            self._command = session.agents.command
        else:
            with suppress(Refusal):
                words, self._folder = recorded_command(self._recording)
                is_short = (
                    len(shlex.join(words)) + len(str(self._folder)) < _LONGEST_COMMAND_OFFERED
                )
                self._command = shlex.join(words) if is_short else ""
        super().__init__(
            session.jobs, f"Rerun {thread_label(timeline)[:40]} from step {cursor.step}"
        )

    def rebuild(self) -> None:
        self._preview = [(f"~ {text}", "warning") for text in self._differences()] or [
            ("No edits: answers are replayed until your code changes a request.", "dim")
        ]
        button = Choice([(f" {self.button} ", "tab")], self.carry_out)
        self.list.show([button, *self._step_rows(), *self._later_rows(), *self._agent_rows()])
        self.redraw()

    # Rows

    def _step_rows(self) -> Iterator[Choice]:
        message = self._message
        if message.role == "tool":
            yield heading("The tool's result, as the model is to see it")
            whole = Field("Result", self._result, self._take_result)
            yield self.field_row(whole)
            yield from self._member_rows(self._result(), self._take_result)
        elif message.role == "assistant":
            yield heading("The model's reply")
            answer = Field(
                "Answer", lambda: self.edits.answer or message.content, self._take_answer
            )
            yield self.field_row(answer, answer.text() or "text in place of the calls")
            for call in message.tool_calls:
                take = partial(self._take_arguments, call)
                label = one_line(f"{call.name}(…)", LABEL_WIDTH - 2)
                text = partial(safe_json, self._arguments(call))
                yield self.field_row(Field(label, text, take, True))
                yield from self._member_rows(self._arguments(call), take)

    def _member_rows(self, value: Json, take: Callable[[str], None]) -> Iterator[Choice]:
        for field in member_fields(value, take):
            label = f"  {clipped_start(field.label, LABEL_WIDTH - 4)}"
            yield setting(label, field.text(), partial(self._ask, field), field)

    def _later_rows(self) -> Iterator[Choice]:
        yield heading("After this step")
        edits, run = self.edits, self._frame.timeline.at(self._next_answer()).run
        words = "all from the model" if edits.live else "replayed while the requests match"
        toggled = {"live": not edits.live, "result": (), "answer": None, "arguments": ()}
        yield setting("Answers", words, lambda: self._change(**toggled))
        prompt = partial(str, edits.system_prompt or run.system_prompt or "")
        yield self.field_row(Field("System prompt", prompt, partial(self._set, "system_prompt")))
        model = partial(str, edits.model or run.model or "")
        yield self.field_row(Field("Model", model, partial(self._set, "model")))

    def _agent_rows(self) -> Iterator[Choice]:
        yield heading("Agent")
        command = Field("Command", lambda: self._command, self._take_command)
        yield self.field_row(command, self._command or "such as: python agent.py")
        yield self.field_row(Field("In the folder", lambda: str(self._folder), self._take_folder))
        yield setting("Or", "fork the log alone, and run nothing", self._fork_the_log)

    def _next_answer(self) -> int:
        own = (it.step for it in self._recording.answers if it.timeline is self._frame.timeline)
        return next((step for step in own if step > self._frame.step), self._frame.step)

    # Edits

    def _result(self) -> str:
        return edited_result(self._message.content, self.edits.result)

    def _arguments(self, call: ToolCall) -> Json:
        return edited_arguments(
            call.arguments, self.edits.arguments if self.edits.call == call.id else ()
        )

    def _take_result(self, text: str) -> None:
        self._change(result=(*self.edits.result, text), live=False)

    def _take_answer(self, text: str) -> None:
        self._change(answer=text or None, arguments=(), call=None, live=False)

    def _take_arguments(self, call: ToolCall, text: str) -> None:
        earlier = self.edits.arguments if self.edits.call == call.id else ()
        self._change(arguments=(*earlier, text), call=call.id, answer=None, live=False)

    def _set(self, name: str, text: str) -> None:
        self._change(**{name: text or None})

    def _change(self, **changes: Any) -> None:
        edits = replace(self.edits, **changes)
        plan_edits(self._recording, self._frame, edits)
        self.edits = edits
        self.rebuild()

    def _take_command(self, text: str) -> None:
        check_command(_words(text), self._folder)
        self._command = text.strip()
        self.rebuild()

    def _take_folder(self, text: str) -> None:
        if not os.path.isdir(folder := os.path.expanduser(text)):
            raise Refusal(f"{text}: no such folder")
        self._folder = Path(folder)
        self.rebuild()

    def _differences(self) -> Iterator[str]:
        edits, message = self.edits, self._message
        if edits.result:
            yield "result {} → {}".format(*differing_parts(message.content, self._result(), 60))
        if edits.answer is not None:
            yield f"answer → {one_line(edits.answer, 120)}"
        for call in (it for it in message.tool_calls if edits.arguments and it.id == edits.call):
            parts = differing_parts(safe_json(call.arguments), safe_json(self._arguments(call)), 60)
            yield "{} {} → {}".format(call.name, *parts)
        if edits.live:
            yield "the model is asked again for all that follows"
        for name, value in (("system prompt", edits.system_prompt), ("model", edits.model)):
            if value is not None:
                yield f"{name} → {one_line(value, 120)}"

    # Running

    def _fork_the_log(self) -> None:
        self.close()
        self._fork_instead()

    def carry_out(self) -> None:
        check_command(_words(self._command), self._folder)
        notice = tools_notice(self._recording)
        paragraphs = [
            f"This runs, in {self._folder}:",
            shlex.join(_words(self._command)),
            *([f"{notice[0].upper()}{notice[1:]}."] if notice else []),
            "Calls that the recording cannot answer go to the agent's own provider.",
        ]
        start = partial(self.attempt, self._start)
        self.app.push_screen(confirmation_of(self.app, "Rerun", paragraphs, "Run it", start))

    def _start(self) -> None:
        session, frame, recording = self._session, self._frame, self._recording
        out, origin = default_path(frame.step), origin_of(recording, frame)
        options = [f"--thread={frame.timeline.source_id}", f"--at={frame.step}", f"--out={out}"]
        options += [*self.edits.as_options(), "--yes"]
        rerun = [sys.executable, "-m", "unspool_tui", "rerun", str(recording.path.absolute())]
        create_file(out, b"")
        try:
            child = session.agents.start(
                [*rerun, *options, "--", *_words(self._command)], self._folder
            )
        except (UnspoolError, ValueError) as error:
            out.unlink()
            raise Refusal(str(error)) from None
        remember_rerun(out, origin, listed=True)
        self.close()
        session.show_file(out, None)
        session.notify(f"{child.name} is running again.  = compares the runs", "good")


def _words(command: str) -> list[str]:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise Refusal(f"the command cannot be split into words: {str(error).lower()}") from None
    if not words:
        raise Refusal("give the agent's command, such as: python agent.py")
    return words
