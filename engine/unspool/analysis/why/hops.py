"""The places that a value passes through, and the chain of them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from unspool.replay.timeline import Timeline
from unspool.values.pointer import format_pointer
from unspool.values.types import Json, JsonObject

Evidence = Literal["recorded", "same-value", "computed"]
Origin = Literal["tool", "user", "start", "code", "model"]
Path = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Place:
    """Where a value stands. `step` is the one that put it there."""

    timeline: Timeline
    step: int
    kind: Literal["state", "argument", "result", "message", "start"]
    # Into the state, the arguments or the result; empty in prose.
    path: Path
    value: Json
    # The tool of a call or result, or the role of a message.
    name: str = ""
    call_id: str | None = None
    # What holds it, where that is more than the value itself: a text, or the arguments or result.
    within: Json = None

    @property
    def key(self) -> tuple[object, ...]:
        return self.timeline, self.step, self.kind, self.path, self.call_id, self.name

    @property
    def label(self) -> str:
        pointer = format_pointer(self.path)
        match self.kind:
            case "state":
                return pointer or "the state"
            case "start":
                return f"{pointer or self.name or 'the state'} at the start"
            case "message":
                return f"{self.name} message"
        words = "argument" if self.kind == "argument" else "result"
        return " ".join(filter(None, (f"{self.name or 'tool'} {words}", pointer)))

    def to_json(self) -> JsonObject:
        has_pointer = self.kind != "message" and (self.kind != "start" or not self.name)
        return {
            "thread": self.timeline.id,
            "step": self.step,
            "place": self.kind,
            "pointer": format_pointer(self.path) if has_pointer else None,
            "value": self.value,
        }


def has_same_key(first: Place, second: Place) -> bool:
    """`order_id` and `orderId` are the same key, and an index in a list is none."""
    one, other = (
        next((key for key in reversed(it.path) if not key.isdigit()), "")
        .casefold()
        .replace("_", "")
        for it in (first, second)
    )
    return bool(one) and one == other


class Trail:
    """Where a walk has been, so that it never goes round in a circle."""

    def __init__(self) -> None:
        self.places: dict[tuple[object, ...], Place] = {}

    def add(self, place: Place) -> None:
        self.places[place.key] = place

    def new(self, places: Iterable[Place]) -> list[Place]:
        return [place for place in places if place.key not in self.places]


@dataclass
class Hop:
    """`evidence` and `detail` say what links it to the hop before."""

    place: Place
    evidence: Evidence | None = None
    detail: str | None = None
    # The operands that were not followed, and the places that fit as well as this one.
    operands: list[Place] = field(default_factory=list)
    ties: list[Place] = field(default_factory=list)

    @property
    def link(self) -> str:
        return ": ".join(filter(None, ((self.evidence or "").replace("-", " "), self.detail)))


@dataclass
class Chain:
    """Newest first. `origin` is None where the log gives no evidence to go on."""

    hops: list[Hop]
    origin: Origin | None = None
    ending: str = ""

    def to_json(self) -> list[JsonObject]:
        rows = [
            hop.place.to_json()
            | {
                "evidence": hop.evidence,
                "detail": hop.detail,
                "operands": [each.to_json() for each in hop.operands],
                "ties": [each.to_json() for each in hop.ties],
                "trust": hop.place.timeline.history.index.trust_at(hop.place.step).trust,
                "origin": None,
            }
            for hop in self.hops
        ]
        rows[-1] |= {"origin": self.origin, "ending": self.ending}
        return rows
