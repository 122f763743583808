"""The part of the fork and restore dialogs in which the user changes things."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from unspool.branching.edits import Edits, parse_assignment
from unspool.branching.step_edits import edited_result
from unspool.errors import Refusal, UnspoolError
from unspool.model.message import ToolCall
from unspool.replay.doc import Snapshot
from unspool.replay.timeline import Frame, Timeline, snapshot_of
from unspool.slices import Sliced, finish
from unspool.values.codec import loads
from unspool.values.diff import Change, diff, diff_ops
from unspool.values.equality import equal
from unspool.values.pointer import format_pointer, lookup
from unspool.values.preview import one_line
from unspool.values.types import MISSING, Json
from unspool_tui.drawing.lines import Line, clipped_start
from unspool_tui.drawing.values import transition, value_span
from unspool_tui.sanitise import safe_json
from unspool_tui.screens.form import LABEL_WIDTH, Field, Form, member_fields, setting
from unspool_tui.screens.lists import Choice, Picker, heading
from unspool_tui.session.jobs import Job, Jobs
from unspool_tui.session.tree import Path, text_path

_LEAVES_OF_A_NEW_VALUE = 12
_MESSAGES_OFFERED = 2000
_STEPS_WRITTEN_AT_ONCE = 2000
_PREVIEW_ROLES = {"+": "good", "-": "removed", "~": "warning"}


def require_same_step(timeline: Timeline, step: int, seen: Snapshot) -> None:
    """Refuse if a late record has renumbered the dialog's step since it was opened."""
    now = timeline.history.snapshot_at(step) if step <= timeline.last_step else None
    if now is not seen and not (
        now
        and equal(now.state.value, seen.state.value)
        and now.messages.value == seen.messages.value
    ):
        raise Refusal(f"the thread was revised, and step {step} is not what it was; choose it anew")


class EditForm(Form):
    """The base of the fork and restore dialogs: editable fields, a preview and a button."""

    edits: Edits = Edits()
    values_first = True

    def __init__(
        self, jobs: Jobs, title: str, written: Sequence[Change], selected: Path | None
    ) -> None:
        super().__init__(jobs, title)
        self._offered = list(
            dict.fromkeys([*_leaf_paths(written), *([selected] if selected else [])])
        )
        self._written = {text_path(change.path): change for change in written}
        self._state: Json = None

    @property
    def frame(self) -> Frame:
        raise NotImplementedError

    @property
    def edits_state(self) -> bool:
        """Whether what is written can have another state than the frame."""
        raise NotImplementedError

    def own_rows(self) -> Iterator[Choice]:
        return iter(())

    def previewed(self) -> tuple[Sequence[str], Sequence[str]]:
        """The differences and the warnings to show before writing."""
        raise NotImplementedError

    def write(self, label: str, work: Sliced[None]) -> None:
        """Write the result, with progress on show. After a refusal the edits are kept."""
        if self.frame.timeline.last_step <= _STEPS_WRITTEN_AT_ONCE:
            finish(work)
        else:
            self._jobs.start(self, Job(self._watched(label, work), lambda: None, label))

    def _watched(self, label: str, work: Sliced[None]) -> Iterator[None]:
        history = self.frame.timeline.history
        revision = history.revision
        try:
            with closing(work):
                for done in work:
                    self.message = (f"{label} {done:.0%}   Esc cancels", "changed")
                    yield
                    if history.revision != revision:
                        raise Refusal("the thread changed meanwhile, so nothing was written")
        except UnspoolError as error:
            self.message = (str(error), "error")

    def rebuild(self) -> None:
        self._state = snapshot_of(self.frame).state.value
        try:
            self._state = self.edits.state_from(self._state)
            changes, warnings = self.previewed()
            self._preview = [(text, _PREVIEW_ROLES.get(text[0], "dim")) for text in changes]
            self._preview = [*((f"! {text}", "warning") for text in warnings), *self._preview]
        except UnspoolError as error:
            self._preview = [(f"✗ {error}", "error")]
        button = Choice([(f" {self.button} ", "tab")], self.carry_out)
        has_values = self.edits_state or self.edits.sets or self.edits.ops
        values = list(self._value_rows()) if has_values else []
        others = [*self._message_rows(), *self.own_rows()]
        self.list.show(
            [button, *values, *others] if self.values_first else [button, *others, *values]
        )
        self.redraw()

    # Rows

    def _value_rows(self) -> Iterator[Choice]:
        yield heading("Values that the step wrote" if self._written else "Values")
        for path in self._offered:
            field = Field(
                format_pointer(path), partial(self._json_at, path), partial(self._set, path), True
            )
            yield Choice(partial(self._value_line, path), partial(self._ask, field), field)
        yield self.field_row(Field("Another value", lambda: "", self._assign), "POINTER=JSON")
        whole = Field("Whole state", lambda: safe_json(self._state, 2), self._replace_state, True)
        yield setting(whole.label, "in $EDITOR", partial(self._edit_externally, whole), whole)

    def _value_line(self, path: Path, width: int) -> Line:
        pointer = clipped_start(format_pointer(path) or "(all)", width * 2 // 3)
        old, new = lookup(snapshot_of(self.frame).state.value, path), lookup(self._state, path)
        room = width - len(pointer) - 3
        value = [value_span(new, room)] if equal(old, new) else transition(old, new, room)
        change = self._written.get(path)
        if change and change.before is not MISSING and equal(old, new) and equal(new, change.after):
            value += [("  was ", "dim"), (value_span(change.before, room)[0], "dim")]
        return [(f"  {pointer:<{LABEL_WIDTH - 2}} ", "key"), *value]

    def _message_rows(self) -> Iterator[Choice]:
        yield heading("Conversation")
        edits, run = self.edits, self.edits.run_from(snapshot_of(self.frame).run)
        added = Field("Add a message", lambda: "".join(self.edits.new_messages), self._add_message)
        yield self.field_row(added)
        if messages := snapshot_of(self.frame).messages.value:
            for label, field in self._fields_of(len(messages) - 1):
                yield self.field_row(field._replace(label=label))
            count = len(edits.message_texts) + len(edits.arguments)
            edited = f"{count} edited" if count else "choose one"
            yield setting("Other messages", edited, self._pick_message)
        for label, name in (("System prompt", "system_prompt"), ("Model", "model")):
            current = partial(str, getattr(run, name) or "")
            yield self.field_row(Field(label, current, partial(self._set_run, name)))

    def _fields_of(self, number: int) -> Iterator[tuple[str, Field]]:
        """A message's text unless it is only calls, a result's values, and calls' arguments."""
        message = snapshot_of(self.frame).messages.value[number]
        if message.content or not message.tool_calls:
            yield "Last message", (whole := self._message_field(number))
            if message.role == "tool":
                members = member_fields(whole.text(), partial(_take_member, whole))
                yield from ((clipped_start(each.label, LABEL_WIDTH - 2), each) for each in members)
        for call in message.tool_calls:
            yield one_line(f"{call.name}(…)", LABEL_WIDTH - 2), self._call_field(number, call)

    def _call_field(self, number: int, call: ToolCall) -> Field:
        def take(text: str) -> None:
            arguments = {**self.edits.arguments, (number, call.id): loads(text)}
            self._take(replace(self.edits, arguments=arguments))

        def text() -> str:
            return safe_json(self.edits.arguments.get((number, call.id), call.arguments))

        return Field(f"arguments of {call.name}", text, take, True)

    def _message_field(self, number: int) -> Field:
        message = snapshot_of(self.frame).messages.value[number]

        def take(text: str) -> None:
            self._take(
                replace(self.edits, message_texts={**self.edits.message_texts, number: text})
            )

        def text() -> str:
            return self.edits.message_texts.get(number, message.content)

        return Field(f"{message.role} message {number}", text, take)

    def _pick_message(self) -> None:
        messages = list(enumerate(snapshot_of(self.frame).messages.value))[-_MESSAGES_OFFERED:]
        picker = Picker(
            "Edit which message?",
            [
                Choice(
                    partial(_picker_line, number, message.role, label, field),
                    partial(self._ask, field),
                )
                for number, message in messages
                for label, field in self._fields_of(number)
            ],
        )
        picker.list.select(picker.list.count)
        self.app.push_screen(picker)

    # Editing

    def _take(self, edits: Edits) -> None:
        edits.state_from(snapshot_of(self.frame).state.value)
        self.edits = edits
        self.rebuild()

    def _json_at(self, path: Path) -> str:
        value = lookup(self._state, path)
        return "" if value is MISSING else safe_json(value)

    def _set(self, path: Path, text: str) -> None:
        self._set_pointer(format_pointer(path), loads(text))

    def _assign(self, text: str) -> None:
        self._set_pointer(*parse_assignment(text))

    def _set_pointer(self, pointer: str, value: Json) -> None:
        self._take(replace(self.edits, sets=[*self.edits.sets, (pointer, value)]))

    def _replace_state(self, text: str) -> None:
        ops = diff_ops(snapshot_of(self.frame).state.value, loads(text))
        self._take(replace(self.edits, ops=ops, sets=()))

    def _add_message(self, text: str) -> None:
        self._take(replace(self.edits, new_messages=[text] if text else ()))

    def _set_run(self, name: str, text: str) -> None:
        if name == "model" and not text.strip():
            raise Refusal("a model needs a name")
        self._take(replace(self.edits, **{name: text}))  # type: ignore[arg-type]


def _take_member(result: Field, assignment: str) -> None:
    result.take(edited_result(result.text(), [assignment]))


def _picker_line(number: int, role: str, label: str, field: Field, width: int) -> Line:
    text = f"{label} {field.text()}" if field.is_json else field.text()
    return [(f"{number:>4} {role:<10}", "actor"), (one_line(text) or "(no text)", "text")]


def _leaf_paths(written: Sequence[Change]) -> Iterator[Path]:
    """The paths to offer for editing: the leaves of a small new object, not the object."""
    for change in written:
        small = type(change.after) is dict and 0 < len(change.after) <= _LEAVES_OF_A_NEW_VALUE
        members = diff({}, change.after, change.path) if small else [change]
        yield from (text_path(each.path) for each in members)
