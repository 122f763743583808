"""Pairing responses with their requests. Each side counts its own ids."""

from typing import NamedTuple

from unspool.formats.ahp import wire
from unspool.formats.ahp.channel import Channel
from unspool.values.preview import preview
from unspool.values.times import to_unix
from unspool.values.types import JsonObject

_OPPOSITE = {"c2s": "s2c", "s2c": "c2s"}


class Request(NamedTuple):
    channel: Channel
    step: int
    method: str
    params: JsonObject
    time: str | None

    def latency(self, response: JsonObject) -> float | None:
        sent, answered = to_unix(self.time), to_unix(wire.time_of(response))
        return None if sent is None or answered is None else round(answered - sent, 6)


class OpenRequests:
    def __init__(self) -> None:
        self._waiting: dict[tuple[str | None, str], list[Request]] = {}

    def add(self, record: JsonObject, request: Request) -> None:
        if wire.expects_answer(record):
            self._waiting.setdefault((wire.direction_of(record), _name(record)), []).append(request)

    def take(self, response: JsonObject) -> Request | None:
        key = (_OPPOSITE.get(wire.direction_of(response) or ""), _name(response))
        waiting = self._waiting.get(key)
        if waiting is not None and len(waiting) == 1:
            del self._waiting[key]
        return waiting.pop() if waiting else None


def _name(record: JsonObject) -> str:
    return preview(record["id"]) if "id" in record else f"method {record.get('method')}"
