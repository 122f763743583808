"""The public `Checkpoint`, which any frame can give, and the custom messages that it may hold."""

import json
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, Self, TypeVar, cast

from unspool.errors import BadRecord
from unspool.model.detached import peek
from unspool.model.message import Message, custom_message
from unspool.model.run_state import RunState
from unspool.model.swink import (
    CHECKPOINT,
    MessageDefaults,
    Slot,
    checked_totals,
    open_envelope,
    plain_order,
    read_message,
    totals_of,
    write_messages,
    zero_totals,
)
from unspool.values.codec import loads
from unspool.values.equality import clone, equal
from unspool.values.fields import as_object, lenient
from unspool.values.preview import preview
from unspool.values.schema import validate
from unspool.values.types import Json, JsonObject

T = TypeVar("T")


@dataclass(frozen=True)
class CustomMessage:
    """A message that the model does not see. It can be saved if `data` is plain JSON."""

    type_name: str
    data: Any = None


class CustomMessageRegistry:
    """The application's decoders, by type name."""

    def __init__(self) -> None:
        self._decoders: dict[str, Callable[[Json], Any]] = {}

    def register(self, type_name: str, decoder: Callable[[Json], Any]) -> Self:
        """`decoder` takes a message's data and returns the message, or raises to refuse it."""
        self._decoders[type_name] = decoder
        return self

    def decode(self, envelope: Json) -> Any:
        """The message in a `{"type", "data"}` envelope. Raises an `UnspoolError` with the cause."""
        type_name, data = open_envelope(envelope)
        if type_name not in self._decoders:
            raise BadRecord(f"no decoder is registered for {preview(type_name, 60)}")
        try:
            return self._decoders[type_name](clone(data))
        except Exception as error:
            cause = f"the decoder for {preview(type_name, 60)} raised {error!r}"
            raise BadRecord(cause) from error


class _Member(Generic[T]):
    """An attribute that gives a copy of the JSON member of the same name."""

    def __init__(self, when_absent: Json = None) -> None:
        self._when_absent = when_absent

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: "Checkpoint | None", owner: type | None = None) -> T:
        if instance is None:
            return cast("T", self)
        return cast("T", clone(instance._json.get(self._name, self._when_absent)))


@dataclass(frozen=True, eq=False, repr=False)
class Checkpoint:
    """All that is needed to resume an agent, in the JSON form of swink's checkpoints.

    Make one with `new` or `from_json`. It never changes: each `with_` method gives a new one.
    `messages` are the model's, and `custom_messages` are `{"type", "data"}` envelopes;
    `restore_messages` interleaves the two again. `created_at` is Unix time in whole seconds.
    """

    _json: JsonObject

    id = _Member[str]()
    system_prompt = _Member[str]()
    provider = _Member[str]()
    model_id = _Member[str]()
    custom_messages = _Member[list[Json]]([])
    turn_count = _Member[int]()
    usage = _Member[JsonObject]()
    cost = _Member[JsonObject]()
    created_at = _Member[int]()
    metadata = _Member[JsonObject]({})
    state = _Member[Json]()

    @cached_property
    def messages(self) -> tuple[Message, ...]:
        return tuple(map(read_message, self._json["messages"]))

    @classmethod
    def new(
        cls,
        id: str,
        system_prompt: str,
        provider: str,
        model_id: str,
        messages: Iterable[Message | CustomMessage | JsonObject] = (),
    ) -> Self:
        """A checkpoint of `messages`, in their order.

        A custom message that JSON cannot hold is left out, with a warning.
        A dict is a message or an envelope in swink's JSON, or what `Message.to_json` gives.
        """
        kept = []
        for number, given in enumerate(messages):
            message = _from_dict(given) if isinstance(given, dict) else given
            try:
                kept.append(_savable(message))
            except (TypeError, ValueError, RecursionError) as error:
                cause = f"message {number} cannot be serialised and is left out: {error}"
                warnings.warn(f"checkpoint {id!r}: {cause}", stacklevel=2)
        data = _new_json(id, system_prompt, provider, model_id, kept)
        validate(data, CHECKPOINT)
        return cls(data)

    def with_state(self, state: Json) -> Self:
        return self._with("state", state)

    def with_turn_count(self, turn_count: int) -> Self:
        return self._with("turn_count", turn_count)

    def with_usage(self, usage: JsonObject) -> Self:
        """Takes `input`, `output`, `cache_read`, `cache_write` (0 if left out) and `total`.

        A run's `total_usage` will do too.
        """
        return self._with("usage", checked_totals("usage", usage))

    def with_cost(self, cost: JsonObject | float) -> Self:
        """Takes the keys of `with_usage`, or just the total."""
        return self._with(
            "cost", checked_totals("cost", cost if type(cost) is dict else {"total": cost})
        )

    def with_metadata(self, key: str | Mapping[str, Json], value: Json = None) -> Self:
        """Adds one key and its value, or all of a mapping, to the metadata."""
        added = {key: value} if isinstance(key, str) else dict(key)
        return self._with("metadata", self.metadata | added)

    def restore_messages(self, registry: CustomMessageRegistry | None = None) -> list[Any]:
        """The conversation as swink restores it: `Message`s, and whatever the decoders return.

        Without a registry custom messages are left out. One that does not decode gives a warning.
        """
        envelopes = self._json.get("custom_messages", ())
        restored: list[Any] = []
        for is_custom, position in self._order():
            if not is_custom:
                restored += self.messages[position : position + 1]
            elif registry is not None and position < len(envelopes):
                try:
                    restored.append(registry.decode(envelopes[position]))
                except BadRecord as error:
                    cause = f"custom message {position} is left out: {error}"
                    warnings.warn(f"checkpoint {self.id!r}: {cause}", stacklevel=2)
        return restored

    @classmethod
    def from_json(cls, data: JsonObject | str | bytes) -> Self:
        """Read a checkpoint, as an object or as text. Unknown keys, roles and blocks are kept."""
        fields = loads(data) if isinstance(data, str | bytes) else clone(data)
        validate(as_object(fields, "a checkpoint"), CHECKPOINT)
        for number, message in enumerate(fields["messages"]):
            try:
                read_message(message)
            except BadRecord as error:
                raise BadRecord(f"in message {number}, {error}") from None
        return cls(fields)

    def to_json(self) -> JsonObject:
        return as_object(clone(self._json))

    def _order(self) -> Iterable[Slot]:
        if slots := self._json.get("message_order"):
            return (Slot(slot["kind"] == "Custom", slot["index"]) for slot in slots)
        return plain_order(len(self.messages), len(self._json.get("custom_messages", ())))

    def _with(self, key: str, value: Json) -> Self:
        changed = self._json | {key: clone(value)}
        if key in CHECKPOINT:
            CHECKPOINT[key](changed, key)
        return type(self)(changed)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Checkpoint) and equal(self._json, other._json)

    def __hash__(self) -> int:
        return hash((self.id, self.created_at))

    def __repr__(self) -> str:
        return f"<Checkpoint {self.id!r} with {len(self._json['messages'])} messages>"


def checkpoint_of(id: str, state: Json, messages: Sequence[Message], run: RunState) -> Checkpoint:
    """A frame of any format as a checkpoint. What its log does not report is empty or zero."""
    prompt, conversation = split_system_prompt(messages, run.system_prompt)
    data = _new_json(id, prompt, run.provider or "", run.model or "", conversation)
    data |= totals_of(run, data["messages"])
    return Checkpoint(data | {"turn_count": max(run.iteration, 0), "state": clone(state)})


def split_system_prompt(
    messages: Sequence[Message], known: str | None
) -> tuple[str, Sequence[Message]]:
    """The system prompt and the remaining messages, since swink has no system role.

    The opening system messages become the prompt, unless a different one is `known`.
    """
    others = (at for at, message in enumerate(messages) if message.role != "system")
    count = next(others, len(messages))
    opening = "\n\n".join(message.content for message in messages[:count])
    return (known, messages) if known and known != opening else (opening, messages[count:])


def _new_json(
    id: str, system_prompt: str, provider: str, model_id: str, messages: Iterable[Message]
) -> JsonObject:
    now = int(time.time())
    return {
        "id": id,
        "system_prompt": system_prompt,
        "provider": provider,
        "model_id": model_id,
        **write_messages(messages, MessageDefaults(provider, model_id, now)),
        "turn_count": 0,
        "usage": zero_totals("usage"),
        "cost": zero_totals("cost"),
        "created_at": now,
    }


def _from_dict(data: JsonObject) -> Message | CustomMessage:
    if "role" not in data:
        return CustomMessage(*open_envelope(data))
    if lenient(data, "content", list) is None or data["role"] in ("system", "tool", "custom"):
        return Message.from_json(data)
    return read_message(clone(data))


def _savable(message: Message | CustomMessage) -> Message:
    if isinstance(message, Message):
        if message.role == "custom":
            json.dumps(peek(message, "native"), allow_nan=False)
        return message
    if not isinstance(message, CustomMessage) or type(message.type_name) is not str:
        raise TypeError("it is neither a Message nor a CustomMessage with a type name")
    return custom_message(message.type_name, loads(json.dumps(message.data, allow_nan=False)))
