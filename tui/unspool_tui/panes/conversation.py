"""The messages as of the cursor, with each result beneath its call."""

from collections.abc import Iterator, Sequence

from unspool.model.detached import peek
from unspool.model.message import Message, ToolCall
from unspool.model.request import NO_REQUESTS
from unspool.values.codec import parse_embedded
from unspool.values.preview import counted
from unspool_tui.drawing.lines import Line, at_most, wrap
from unspool_tui.drawing.markdown import markdown_lines
from unspool_tui.drawing.values import content_lines, json_lines
from unspool_tui.panes.view import CursorView, Selected
from unspool_tui.session.session import Session

# Only this many messages are laid out at a time, however long the conversation.
_WINDOW = 40
_LINES_PER_TEXT = 24
_LINES_PER_VALUE = 10
ROLE_STYLES = {"user": "added", "assistant": "accent", "tool": "number", "system": "changed"}

# A line, what it is part of, and the number of its message.
_Row = tuple[Line, Selected | None, int]


class ConversationView(CursorView):
    title = "Conversation"
    empty = "No messages yet."
    hints = (("Enter", "open"), ("s", "side chat"), ("W", "why"), ("y", "copy"), ("]", "tab"))

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._messages: Sequence[Message] = ()
        self._context = 0
        self._start = 0
        self._rows: list[_Row] = []
        self._built_for: object = None
        self._width = 0
        self._laid_out: dict[tuple[int, ...], tuple[object, list[tuple[Line, Selected]]]] = {}

    def prepare(self, width: int) -> None:
        cursor = self.cursor
        if self._built_for == (key := (cursor.position, width)):
            return
        self._built_for, context = key, cursor.timeline.context
        messages = cursor.snapshot().messages.value
        self._messages = [*context, *messages] if context else messages
        self._context, self._width = len(context), width
        self._show_from(len(self._messages) - _WINDOW)
        self.selected = max(0, self.count - 1)
        self.top = self.count - self.height

    @property
    def count(self) -> int:
        return len(self._rows)

    def line(self, row: int, width: int) -> Line:
        return self._rows[row][0]

    def note(self) -> Line:
        count = counted(len(self._messages) - self._context, "message")
        is_known = self.cursor.history.index.model_calls or not self._messages
        return [(count, "dim"), *([] if is_known else [(" · as logged, maybe not as sent", "dim")])]

    def select(self, row: int) -> None:
        at_start, at_end = self._start == 0, self._start + _WINDOW >= len(self._messages)
        if abs(row - self.selected) > 10 * self.count + 1000:
            self._show_from(0 if row < 0 else len(self._messages) - _WINDOW)
        elif (row < 1 and not at_start) or (row >= self.count - 1 and not at_end):
            number = self._rows[max(0, min(row, self.count - 1))][2]
            self._show_from(number - _WINDOW // 2)
            row = next((at for at, each in enumerate(self._rows) if each[2] >= number), 0)
        super().select(row)

    def selection(self) -> Selected | None:
        return self._rows[self.selected][1] if self._rows else None

    def selected_message(self) -> Message | None:
        """The message under the selection; on a call's result, that result."""
        return chosen.message if (chosen := self.selection()) else None

    def selected_text(self) -> str | None:
        chosen = self.selection()
        return chosen.value if chosen and type(chosen.value) is str and chosen.value else None

    def _show_from(self, start: int) -> None:
        self._start = start = max(0, min(start, len(self._messages) - _WINDOW))
        window = self._messages[start : start + _WINDOW]
        results: dict[int, dict[str, Message]] = {}
        paired: set[int] = set()
        caller: dict[str, int] = {}
        for number, message in enumerate(window, start):
            if message.tool_call_id is not None and message.tool_call_id in caller:
                results[caller.pop(message.tool_call_id)][message.tool_call_id] = message
                paired.add(number)
            for call in message.tool_calls:
                caller[call.id], results[number] = number, {}
        earlier, self._laid_out = self._laid_out, {}
        above: _Row = ([(f"↑ {counted(start, 'earlier message')}", "dim")], None, start)
        self._rows = [above] if start else list(self._opening_rows())
        for number, message in enumerate(window, start):
            if number not in paired:
                answers = results.get(number, {})
                key = (self._width, number, id(message), *map(id, answers.values()))
                # The entry holds its messages, so that their ids are not used again.
                self._laid_out[key] = earlier.get(key) or (
                    (message, answers),
                    list(self._message_rows(number, message, answers)),
                )
                self._rows += [(line, part, number) for line, part in self._laid_out[key][1]]
        if later := len(self._messages) - start - len(window):
            self._rows.append(
                ([(f"↓ {counted(later, 'later message')}", "dim")], None, start + _WINDOW)
            )

    def _opening_rows(self) -> Iterator[_Row]:
        cursor, width = self.cursor, self._width
        if self._messages and not cursor.history.index.model_calls:
            yield from ((line, None, 0) for line in wrap(NO_REQUESTS, width, "guess"))
        prompt = cursor.snapshot().run.system_prompt
        if prompt and not any(each.content == prompt for each in self._messages[:3]):
            whole = Selected("System prompt", prompt)
            yield [("system prompt", ROLE_STYLES["system"])], whole, 0
            lines = at_most(wrap(prompt, width, "text", 2), _LINES_PER_VALUE, 2)
            yield from ((line, whole, 0) for line in lines)

    def _message_rows(
        self, number: int, message: Message, answers: dict[str, Message]
    ) -> Iterator[tuple[Line, Selected]]:
        width, label = self._width, f"{message.role} message {number - self._context}"
        whole = Selected(label, message.content or message.to_json(), message=message)
        head: Line = [(message.role, ROLE_STYLES.get(message.role, "actor"))]
        head += [(f" {message.name}", "actor")] if message.name else []
        head += [(" ✗ error", "error")] if message.is_error else []
        where = " context" if number < self._context else f" #{number - self._context}"
        yield [*head, (where, "dim")], whole
        if message.thinking:
            lines = at_most(wrap(message.thinking, width, "guess", 2), _LINES_PER_VALUE, 2)
            yield from ((line, Selected("Thinking", message.thinking)) for line in lines)
        if message.content:
            text = content_lines(message.content, width, 2)
            if message.role == "assistant" and message.content.lstrip()[:1] not in "{[":
                text = ([("  ", "text"), *it] for it in markdown_lines(message.content, width - 2))
            lines = at_most(text, _LINES_PER_TEXT, 2)
            yield from ((line, whole) for line in lines)
        for call in message.tool_calls:
            yield from self._call_rows(message, call, answers.get(call.id))

    def _call_rows(
        self, reply: Message, call: ToolCall, result: Message | None
    ) -> Iterator[tuple[Line, Selected]]:
        width, arguments = self._width, peek(call, "arguments")
        asked = Selected(f"Arguments of {call.name}", arguments, message=reply)
        waiting: Line = [] if result else [("  no result yet", "warning")]
        yield [("  ▸ ", "key"), (call.name, "key"), (f" {call.id}", "dim"), *waiting], asked
        if arguments not in (None, {}):
            lines = at_most(json_lines(arguments, width, 4), _LINES_PER_VALUE, 4)
            yield from ((line, asked) for line in lines)
        if result is not None:
            answer = Selected(
                f"Result of {call.name}", parse_embedded(result.content), message=result
            )
            mark = ("  ✗ ", "error") if result.is_error else ("  ◂ ", "number")
            role = "removed" if result.is_error else "text"
            body = content_lines(answer.value if result.content else "(empty)", width - 4, 0, role)
            for at, line in enumerate(at_most(body, _LINES_PER_VALUE)):
                yield [("    ", "text") if at else mark, *line], answer
