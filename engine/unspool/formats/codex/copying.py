"""The lines of a rollout up to a step, copied so that their messages can be edited."""

from collections.abc import Sequence

from unspool.errors import Refusal
from unspool.formats.codex import lines
from unspool.formats.codex.folding import Note
from unspool.formats.codex.lines import Line, read_line
from unspool.model.detached import peek
from unspool.model.message import Message, ToolCall
from unspool.model.native import with_arguments, with_text
from unspool.replay import kinds
from unspool.replay.history import History
from unspool.values.equality import clone
from unspool.values.fields import lenient
from unspool.values.times import now
from unspool.values.types import JsonObject

# How far from a message the event that repeats it is looked for.
_ECHO_REACH = 12


def enveloped(record: JsonObject, time: str) -> JsonObject:
    """A copy of a line, in today's form if it is a bare one of a very early version."""
    line = read_line(record)
    if "payload" not in record and line.type in ("session_meta", "response_item"):
        record = {"timestamp": time, "type": line.type, "payload": record}
    copied: JsonObject = clone(record)
    return copied


def message_item(role: str, text: str) -> JsonObject:
    block = {"type": "output_text" if role == "assistant" else "input_text", "text": text}
    return {"type": "message", "role": role, "content": [block]}


class Copy:
    def __init__(self, history: History, last: int, losses: list[str]) -> None:
        self._records: list[JsonObject] = []
        self._position_of_step: dict[int, int] = {}
        # New lines, by the position of the line that they go before.
        self._inserted: dict[int, JsonObject] = {}
        self._time = lenient(history.store.record(history.handles[0]), "timestamp", str) or now()
        # What a sub-agent inherits comes before its first step, and belongs to any cut.
        for step in range(1, max(last, 1) + 1):
            note = history.notes.get(step)
            for record in history.store.records(note.passed_over if type(note) is Note else ()):
                if "record_type" not in record:
                    self._records.append(enveloped(record, self._time))
            if step > last:
                break
            if history.kinds[step] == kinds.DAMAGED:
                losses.append(f"The damaged record of step {step} is left out.")
            elif history.kinds[step] != kinds.MARKER:
                self._position_of_step[step] = len(self._records)
                record = history.store.record(history.handles[step])
                self._records.append(enveloped(record, self._time))

    def records(self) -> list[JsonObject]:
        placed = ((self._inserted.get(at), each) for at, each in enumerate([*self._records, None]))
        return [record for pair in placed for record in pair if record is not None]

    def ends_with_unannounced(self, prompt: str) -> bool:
        """Whether the cut falls between a prompt and the event that marks it as typed."""
        tail = [read_line(record) for record in self._records[-_ECHO_REACH:]]
        said = [line for line in tail if line.role or line.announces_prompt]
        if not said or said[-1].role != "user":
            return False
        return not any(line.announces_prompt and line.text == prompt for line in said[-2:])

    def edit(self, messages: Sequence[Message], position: int, steps: list[int], text: str) -> None:
        """Give `messages[position]` a new text. Later messages must be edited first."""
        message, places = messages[position], [self._position_of_step[step] for step in steps]
        if message.role == "custom" or any("tools" in each for each in _items_of(message)):
            raise Refusal(f"message {position} is not text that a {lines.TOOL} fork can edit")
        first = read_line(self._records[places[0]])
        if first.type == "compacted":
            self._edit_compacted(first.payload, messages, position, text)
            return
        found = [(at, read_line(self._records[at])) for at in places]
        for at, line in found:
            if line.is_item("message", *lines.OUTPUTS):
                self._set_text(line.payload, text)
                self._edit_echoes(at, line, message.content, text)
                return
        at = next((at for at, line in found if line.is_item(*lines.CALLS)), places[-1] + 1)
        time = self._records[places[0]].get("timestamp", self._time)
        self._inserted[at] = enveloped(message_item("assistant", text), time)

    def _edit_compacted(
        self, payload: JsonObject, messages: Sequence[Message], position: int, text: str
    ) -> None:
        if messages[position].name == "summary":
            payload["message"] = text
        replacement = payload.get("replacement_history")
        if replacement is None:
            return
        start = sum(len(_items_of(each)) for each in messages[:position])
        at = start + sum(each.get("type") == "reasoning" for each in _items_of(messages[position]))
        if at < len(replacement) and replacement[at]["type"] in ("message", *lines.OUTPUTS):
            self._set_text(replacement[at], text)
        else:
            replacement.insert(at, message_item("assistant", text))

    def _set_text(self, item: JsonObject, text: str) -> None:
        item.update(with_text(item, text) or {})

    def edit_arguments(self, steps: list[int], call: ToolCall) -> None:
        for at in (self._position_of_step[step] for step in steps):
            self._records[at] = with_arguments(self._records[at], call.id, call.arguments)

    def _edit_echoes(self, at: int, item: Line, old: str, new: str) -> None:
        """Codex shows its history from these events, and gives the model the items."""
        reach = range(max(0, at - _ECHO_REACH), min(len(self._records), at + _ECHO_REACH))
        nearest_first = sorted(reach, key=lambda other: (abs(other - at), other < at))
        near = [read_line(self._records[other]) for other in nearest_first] if item.role else []
        is_prompt = item.role == "user"
        echoes = (line for line in near if line.is_event(*lines.ECHOES))
        for echo in echoes:
            if echo.announces_prompt == is_prompt and echo.text and echo.text in old:
                if "message" in echo.payload:
                    echo.payload["message"] = new
                else:
                    block = {"type": "text" if is_prompt else "Text", "text": new}
                    echo.payload["content"] = [block]
                break
        for line in () if is_prompt else near:
            if line.payload.get("last_agent_message") == old:
                line.payload["last_agent_message"] = new
                break


def _items_of(message: Message) -> list[JsonObject]:
    native = peek(message, "native")
    return native if type(native) is list else [native or {}]
