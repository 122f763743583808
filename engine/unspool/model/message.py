"""Messages and tool calls, in one shape for every format."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from unspool.errors import BadRecord
from unspool.model.detached import Detached, Shared, evolve, peek
from unspool.model.native import block_text, own_text, with_arguments, with_text
from unspool.values.codec import dumps, parse_embedded
from unspool.values.equality import clone, equal
from unspool.values.fields import as_object, lenient, optional, required, without_nulls
from unspool.values.preview import call_preview, clip, one_line, preview
from unspool.values.types import Json, JsonObject

ROLES = ("system", "user", "assistant", "tool", "custom")
_TEXT_FIELDS = ("id", "tool_call_id", "name", "thinking", "dialect")
_KNOWN_KEYS = frozenset({"role", "content", "tool_calls", "is_error", "native", *_TEXT_FIELDS})


@dataclass(frozen=True, eq=False)
class ToolCall:
    id: str
    name: str
    arguments: Detached = Detached()

    @classmethod
    def from_json(cls, data: Json) -> Self:
        call_id = required(as_object(data, "a tool call"), "id", str)
        return cls(call_id, required(data, "name", str), data.get("arguments"))

    def to_json(self) -> JsonObject:
        return {"id": self.id, "name": self.name, "arguments": self.arguments}

    def summary(self) -> str:
        return call_preview(self.name, peek(self, "arguments"))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ToolCall) and equal(vars(self), vars(other))

    def __hash__(self) -> int:
        return hash((self.id, self.name))


@dataclass(frozen=True, eq=False)
class Message:
    """One message. `content` is its text; `native` is its form in the format named by `dialect`.

    `name` is a result's tool or a custom message's type. `extra` holds unknown JSON keys.
    """

    role: str
    content: str = ""
    tool_calls: Sequence[ToolCall] = ()
    tool_call_id: str | None = None
    _: KW_ONLY
    id: str | None = None
    name: str | None = None
    is_error: bool = False
    thinking: str | None = None
    dialect: str | None = None
    native: Detached = Detached()
    extra: Detached = Detached({})

    def __post_init__(self) -> None:
        if self.role not in ROLES:
            raise BadRecord(f"a role is one of {', '.join(ROLES)}, not {preview(self.role, 40)}")
        if type(self.content) is not str:
            raise BadRecord(f"a message's content must be text, not {preview(self.content, 40)}")
        if self.tool_calls != ():
            given: Iterable[Any] = self.tool_calls or ()
            calls = (call if type(call) is ToolCall else ToolCall.from_json(call) for call in given)
            object.__setattr__(self, "tool_calls", tuple(calls))

    @classmethod
    def from_json(cls, data: Json, *, ignore: frozenset[str] = frozenset()) -> Self:
        """Read the form that `to_json` writes. An unknown role becomes a custom message's name."""
        role = required(as_object(data, "a message"), "role", str)
        texts = {key: optional(data, key, str) for key in _TEXT_FIELDS if key in data}
        native, content = data.get("native"), data.get("content")
        if role not in ROLES:
            texts["name"], role = texts.get("name") or role, "custom"
        if content is not None and type(content) is not str:
            native, content = content if native is None else native, content_text(content)
        extra = {key: data[key] for key in data if key not in _KNOWN_KEYS and key not in ignore}
        return cls(
            role,
            content or "",
            optional(data, "tool_calls", list) or [],
            is_error=bool(optional(data, "is_error", bool)),
            native=native,
            extra=extra,
            **texts,
        )

    def to_json(self) -> JsonObject:
        fields = {key: getattr(self, key) for key in _TEXT_FIELDS}
        fields["tool_calls"] = [call.to_json() for call in self.tool_calls] or None
        fields["is_error"] = self.is_error or None
        fields["native"] = self.native
        return {**self.extra, "role": self.role, "content": self.content, **without_nulls(fields)}

    def with_content(self, content: str) -> Self:
        """The same message with other text, in its native form too; the rest of that stays."""
        is_data = self.role == "custom" and self.dialect is None
        native = None if is_data else with_text(peek(self, "native"), content)
        dialect = None if native is None else self.dialect
        edited: Self = evolve(self, content=content, native=Shared(native), dialect=dialect)
        return edited

    def with_arguments(self, call_id: str, arguments: Json) -> Self:
        """The same message with other arguments for one of its calls."""
        calls = tuple(
            ToolCall(call.id, call.name, arguments) if call.id == call_id else call
            for call in self.tool_calls
        )
        native = with_arguments(peek(self, "native"), call_id, clone(arguments))
        edited: Self = evolve(self, tool_calls=calls, native=Shared(native))
        return edited

    def summary(self) -> str:
        """One line: the calls it makes, or else its text."""
        if self.tool_calls:
            return clip(", ".join(call.summary() for call in self.tool_calls[:8]))
        return one_line(self.content or self.thinking or "") or "(no text)"

    def searchable(self) -> list[Json]:
        """What a text search looks at."""
        calls = [[call.name, peek(call, "arguments")] for call in self.tool_calls]
        return [self.content, self.thinking or "", *calls]

    def says_the_same(self, other: "Message") -> bool:
        """Whether the two agree in role, text and calls, whatever their ids and native forms."""
        return self is other or (
            (self.role, self.tool_call_id, self.tool_calls)
            == (other.role, other.tool_call_id, other.tool_calls)
            and (self.content == other.content or self._own_text() == other._own_text())
        )

    def _own_text(self) -> str:
        return own_text(self.content, peek(self, "native"))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Message) and equal(vars(self), vars(other))

    def __hash__(self) -> int:
        return hash((self.role, self.content, self.id))


def custom_message(type_name: str, data: Json) -> Message:
    """An application's own message: `name` is its type and `native` its data."""
    text = data if type(data) is str else dumps(data)
    return Message("custom", text, name=type_name, native=Shared(data))


def content_text(content: Json) -> str:
    """The text of content given as a string, a list of blocks, or any other JSON."""
    if content is None or type(content) is str:
        return content or ""
    if type(content) is list and all(lenient(block, "type", str) for block in content):
        return "\n".join(map(block_text, content))
    return dumps(content)


def arguments_value(arguments: Json) -> Json:
    """Call arguments as a value, for formats that store them as JSON text."""
    return parse_embedded(arguments) if type(arguments) is str else clone(arguments)


def unanswered_calls(messages: Sequence[Message]) -> list[ToolCall]:
    """The calls that no later message answers, oldest first."""
    waiting: dict[str, ToolCall] = {}
    for message in messages:
        if message.tool_call_id is not None:
            waiting.pop(message.tool_call_id, None)
        for call in message.tool_calls:
            waiting[call.id] = call
    return list(waiting.values())


def count_replies(messages: Sequence[Message]) -> int:
    """How many model calls a conversation shows.

    One reply may be recorded in pieces: its reasoning, then its text, then each of its calls.
    """
    count, before = 0, None
    for message in messages:
        if message.role == "assistant":
            is_bare_call = message.tool_calls and not (message.content or message.thinking)
            follows_thought = before is not None and not (before.content or before.tool_calls)
            count += before is None or not (is_bare_call or follows_thought)
        if message.role != "custom":
            before = message if message.role == "assistant" else None
    return count
