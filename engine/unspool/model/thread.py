"""The immutable value of a whole thread."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Self

from unspool.errors import PositionError
from unspool.model.detached import Detached, Shared, evolve, peek
from unspool.model.message import Message
from unspool.model.patch import TrackedPatch, replay_patches
from unspool.values.codec import loads
from unspool.values.equality import equal
from unspool.values.fields import as_object, optional, required, without_nulls
from unspool.values.types import Json, JsonObject

_KNOWN_KEYS = ("id", "resource_id", "parent_thread_id", "messages", "state", "patches", "metadata")


@dataclass(frozen=True, eq=False)
class Thread:
    """Messages, a base `state` and the `patches` after it. A change gives a new thread."""

    id: str
    _: KW_ONLY
    resource_id: str | None = None
    parent_thread_id: str | None = None
    messages: tuple[Message, ...] = ()
    state: Detached = Detached({})
    patches: tuple[TrackedPatch, ...] = ()
    metadata: Detached = Detached({})
    extra: Detached = Detached({})

    def __post_init__(self) -> None:
        object.__setattr__(self, "messages", tuple(map(_as_message, self.messages)))
        object.__setattr__(self, "patches", tuple(map(_as_patch, self.patches)))

    @classmethod
    def with_initial_state(cls, id: str, state: Json) -> Self:
        return cls(id, state=state)

    def with_resource_id(self, resource_id: str | None) -> Self:
        return self._with(resource_id=resource_id)

    def with_parent_thread_id(self, parent_thread_id: str | None) -> Self:
        return self._with(parent_thread_id=parent_thread_id)

    def with_message(self, message: Message | JsonObject) -> Self:
        return self.with_messages([message])

    def with_messages(self, messages: Iterable[Message | JsonObject]) -> Self:
        return self._with(messages=self.messages + tuple(map(_as_message, messages)))

    def with_patch(self, patch: TrackedPatch | JsonObject | list[JsonObject]) -> Self:
        return self.with_patches([patch])

    def with_patches(self, patches: Iterable[TrackedPatch | JsonObject | list[JsonObject]]) -> Self:
        return self._with(patches=self.patches + tuple(map(_as_patch, patches)))

    def rebuild_state(self) -> Json:
        """The state after every patch. Raises `PatchError` at the first one that fails."""
        return replay_patches(peek(self, "state"), self.patches)

    def replay_to(self, index: int) -> Json:
        """The state after patches 0 to `index`, both included."""
        if not 0 <= index < len(self.patches):
            have = f"patches 0 to {len(self.patches) - 1}" if self.patches else "no patches"
            raise PositionError(f"patch {index} is out of range: thread '{self.id}' has {have}")
        return replay_patches(peek(self, "state"), self.patches[: index + 1])

    def snapshot(self) -> Self:
        """The same thread with its patches collapsed into the base state."""
        return self._with(state=Shared(self.rebuild_state()), patches=())

    def needs_snapshot(self, threshold: int) -> bool:
        return len(self.patches) >= threshold

    def message_count(self) -> int:
        return len(self.messages)

    def patch_count(self) -> int:
        return len(self.patches)

    @classmethod
    def from_json(cls, data: JsonObject | str | bytes) -> Self:
        """Read what `to_json` gives, as an object or as text. tirea's files have this shape."""
        fields = as_object(loads(data) if isinstance(data, str | bytes) else data, "a thread")
        return cls(
            required(fields, "id", str),
            resource_id=optional(fields, "resource_id", str),
            parent_thread_id=optional(fields, "parent_thread_id", str),
            messages=tuple(optional(fields, "messages", list) or []),
            state=fields.get("state", {}),
            patches=tuple(map(TrackedPatch.from_json, optional(fields, "patches", list) or [])),
            metadata=optional(fields, "metadata", dict) or {},
            extra={key: value for key, value in fields.items() if key not in _KNOWN_KEYS},
        )

    def to_json(self) -> JsonObject:
        lineage = {"resource_id": self.resource_id, "parent_thread_id": self.parent_thread_id}
        return {
            **self.extra,
            "id": self.id,
            **without_nulls(lineage),
            "messages": [message.to_json() for message in self.messages],
            "state": self.state,
            "patches": [patch.to_json() for patch in self.patches],
            "metadata": self.metadata,
        }

    def _with(self, **changes: object) -> Self:
        changed: Self = evolve(self, **changes)
        return changed

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Thread) and equal(vars(self), vars(other))

    def __hash__(self) -> int:
        return hash(self.id)


def _as_message(message: Message | JsonObject) -> Message:
    return message if isinstance(message, Message) else Message.from_json(message)


def _as_patch(patch: TrackedPatch | JsonObject | list[JsonObject]) -> TrackedPatch:
    if isinstance(patch, TrackedPatch):
        return patch
    return TrackedPatch.from_json(patch) if isinstance(patch, dict) else TrackedPatch(patch)
