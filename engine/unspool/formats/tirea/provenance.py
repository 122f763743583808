"""What unspool notes in a thread's metadata, the one place where tirea keeps unknown keys."""

from typing import NamedTuple, Self

from unspool.model.origin import Origin
from unspool.values.fields import lenient, without_nulls
from unspool.values.types import Json, JsonObject

KEY = "unspool"


class Provenance(NamedTuple):
    origin: Origin | None = None
    # How many messages at the start are a side chat's context.
    context: int = 0
    # How many further messages were already there when the base state was written.
    messages: int = 0
    # The latest restore: its `step`, that step's `fingerprint`, and the `version` it wrote.
    restored: JsonObject | None = None

    @classmethod
    def of(cls, metadata: Json) -> Self:
        noted = lenient(metadata, KEY, dict)
        return cls(
            Origin.from_json(lenient(noted, "origin", dict)),
            max(lenient(noted, "context", int) or 0, 0),
            max(lenient(noted, "messages", int) or 0, 0),
            lenient(noted, "restored", dict),
        )

    def to_json(self) -> JsonObject:
        origin = self.origin.to_json() if self.origin else None
        return without_nulls(self._asdict() | {"origin": origin, "context": self.context or None})
