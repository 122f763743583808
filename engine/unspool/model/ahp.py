"""A request for a new chat, in the Agent Host Protocol's terms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from unspool.errors import BadRecord, Refusal
from unspool.model.detached import Detached
from unspool.values.fields import lenient, optional, required, without_nulls
from unspool.values.types import JsonObject

FORK = "fork"
SIDE_CHAT = "sideChat"


@dataclass(frozen=True)
class ChatSource:
    """The chat and turn that a new chat starts from. `selection` is `{text, responsePartId?}`."""

    kind: str
    chat: str
    turn_id: str
    selection: Detached = Detached()

    def __post_init__(self) -> None:
        # Turns without ids are numbered, and a selection may be just its text.
        if type(self.turn_id) not in (str, int):
            raise BadRecord("a source's turn id must be a string")
        object.__setattr__(self, "turn_id", str(self.turn_id))
        if isinstance(self.selection, str):
            object.__setattr__(self, "selection", {"text": self.selection})
        if self.kind not in (FORK, SIDE_CHAT):
            raise Refusal(f"a source's kind must be {FORK} or {SIDE_CHAT}, not '{self.kind}'")
        if self.selection is not None:
            if self.kind != SIDE_CHAT:
                raise Refusal("only a side chat can have a selection")
            if not lenient(self.selection, "text", str):
                raise Refusal("a selection's text must not be empty")

    @classmethod
    def fork(cls, chat: str, turn_id: str) -> Self:
        return cls(FORK, chat, turn_id)

    @classmethod
    def side_chat(
        cls, chat: str, turn_id: str, text: str | None = None, response_part_id: str | None = None
    ) -> Self:
        """`text` is kept exactly; `response_part_id` only says where it came from."""
        selection = without_nulls({"text": text, "responsePartId": response_part_id})
        return cls(SIDE_CHAT, chat, turn_id, selection or None)

    @classmethod
    def from_json(cls, data: JsonObject) -> Self:
        names = (required(data, key, str) for key in ("kind", "chat", "turnId"))
        kind, chat, turn_id = names
        return cls(kind, chat, turn_id, optional(data, "selection", dict))

    def to_json(self) -> JsonObject:
        fields = {"kind": self.kind, "chat": self.chat, "turnId": self.turn_id}
        return without_nulls({**fields, "selection": self.selection})


@dataclass(frozen=True)
class CreateChatParams:
    """`channel` is the session, `chat` the new chat's id. `initial_message` may be plain text."""

    channel: str
    chat: str
    initial_message: Detached = Detached()
    source: ChatSource | None = None
    working_directories: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.source, dict):
            object.__setattr__(self, "source", ChatSource.from_json(self.source))
        if self.source is not None and not isinstance(self.source, ChatSource):
            raise BadRecord("a source must be a ChatSource, or its JSON")
        text = getattr(self.initial_message, "content", self.initial_message)
        if isinstance(text, str):
            object.__setattr__(self, "initial_message", {"text": text, "origin": {"kind": "user"}})
        if self.initial_message is not None:
            required(self.initial_message, "text", str)
        if self.working_directories is not None:
            directories = tuple(self.working_directories)
            is_one = isinstance(self.working_directories, str)
            if is_one or not all(isinstance(directory, str) for directory in directories):
                raise BadRecord("working directories must be a list of strings")
            object.__setattr__(self, "working_directories", directories)

    @classmethod
    def from_json(cls, data: JsonObject) -> Self:
        source = optional(data, "source", dict)
        return cls(
            required(data, "channel", str),
            required(data, "chat", str),
            optional(data, "initialMessage", dict),
            None if source is None else ChatSource.from_json(source),
            optional(data, "workingDirectories", list),
        )

    def to_json(self) -> JsonObject:
        directories = self.working_directories
        return without_nulls(
            {
                "channel": self.channel,
                "chat": self.chat,
                "initialMessage": self.initial_message,
                "source": self.source and self.source.to_json(),
                "workingDirectories": None if directories is None else list(directories),
            }
        )
