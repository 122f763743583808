"""The requests in a log that `unspool run` wrote."""

from collections.abc import Sequence
from dataclasses import replace

from unspool.adapter import Context, Message, Request, lenient
from unspool.dialects.requests import item_messages, read_request
from unspool.formats.unspool_log.pieces import PieceTable
from unspool.values.cache import LruCache
from unspool.values.types import Json, JsonObject

_ITEMS_CACHED = 20_000

# Where a line is: its thread's id and its step. Unlike a ref, that can be saved.
Place = Sequence[Json]


class RequestIndex:
    """The pieces of each run in a file. There are several where logs were joined end to end."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._runs: list[PieceTable[Place]] = []
        self._last_line = -1
        # By the item's id, which is safe because the entry holds the item.
        self._messages = LruCache[int, tuple[Json, Sequence[Message]]](_ITEMS_CACHED)

    def add(self, wire: JsonObject, place: Place) -> int | None:
        """Index a line. Returns its step's hint: the number of its run, or None for the first."""
        number = lenient(wire, "n", int)
        if not self._runs or (number is not None and number <= self._last_line):
            self._runs.append(PieceTable(self._line_at))
        self._last_line = self._last_line if number is None else number
        self._runs[-1].add(wire, place)
        return len(self._runs) - 1 or None

    def request(self, wire: JsonObject, run: int | None) -> Request:
        body = self._runs[run or 0].body(wire.get("request"))
        return replace(
            read_request(body, self._read_item),
            seconds=lenient(wire, "seconds", float),
            retries=lenient(wire, "retries", int) or 0,
        )

    def save(self) -> Json:
        runs = [[list(map(list, run.places.items())), run.starts] for run in self._runs]
        return {"last_line": self._last_line, "runs": runs}

    def resume(self, saved: Json) -> None:
        self._last_line = saved["last_line"]
        for places, starts in saved["runs"]:
            self._runs.append(run := PieceTable[Place](self._line_at))
            run.places, run.starts = dict(places), starts

    def _line_at(self, place: Place) -> Json:
        thread, step = place
        return self._context.threads[thread].record(step)

    def _read_item(self, item: Json) -> Sequence[Message]:
        known = self._messages.get(id(item))
        return (known or self._messages.put(id(item), (item, item_messages(item))))[1]
