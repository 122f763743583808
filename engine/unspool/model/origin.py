"""Where a fork, side chat or branch came from."""

from dataclasses import dataclass
from typing import Self

from unspool.values.fields import lenient, without_nulls
from unspool.values.types import Json, JsonObject


@dataclass(frozen=True)
class Origin:
    """`kind` is `fork`, `sideChat` or `branch`. `step` is None when the log does not say."""

    thread: str
    step: int | None
    kind: str = "fork"
    path: str | None = None
    # Of the record at `step`, to notice when the source's history has been revised.
    fingerprint: str | None = None
    turn: str | None = None
    selection: JsonObject | None = None

    @classmethod
    def from_json(cls, data: Json) -> Self | None:
        thread = lenient(data, "thread", str)
        if thread is None:
            return None
        step = lenient(data, "step", int)
        return cls(
            thread,
            step if step is not None and 0 <= step < 2**63 else None,
            lenient(data, "kind", str) or "fork",
            lenient(data, "path", str),
            lenient(data, "fingerprint", str),
            lenient(data, "turn", str),
            lenient(data, "selection", dict),
        )

    def brief(self) -> JsonObject:
        """The form that commands print."""
        return {"thread": self.thread, "step": self.step, "kind": self.kind}

    def to_json(self) -> JsonObject:
        return {**self.brief(), **without_nulls(vars(self))}
