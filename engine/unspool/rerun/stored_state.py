"""Requests to the Responses API that point at what the provider has stored.

The provider has never seen an answer that was served from a recording: it has forgotten it, or it
remembers it unedited. A live request that points at one gets the history spelled out instead.
"""

from unspool.dialects.requests import history_of
from unspool.rerun.apis.base import objects_in
from unspool.values.fields import lenient
from unspool.values.types import Json, JsonObject


class ServedResponses:
    def __init__(self) -> None:
        # By response id: the one that it continued, and its input and output items.
        self._turns: dict[str, tuple[str | None, list[Json]]] = {}
        self._items: dict[str, JsonObject] = {}

    def add(self, request: JsonObject, response: JsonObject) -> None:
        output = objects_in(response, "output")
        self._items |= {item["id"]: item for item in output if lenient(item, "id", str)}
        if response_id := lenient(response, "id", str):
            previous = lenient(request, "previous_response_id", str)
            self._turns[response_id] = (previous, [*history_of(request), *output])

    def spelled_out(self, body: JsonObject) -> JsonObject | None:
        """The request with no pointer to a served answer; None if it has none."""
        previous, turns = lenient(body, "previous_response_id", str), list[list[Json]]()
        while previous in self._turns and len(turns) < len(self._turns):
            previous, items = self._turns[previous]
            turns.append(items)
        history = history_of(body)
        if not turns and not any(self._referred_to(item) for item in history):
            return None
        earlier = [item for items in reversed(turns) for item in items]
        items = [it for item in earlier for it in _unstored(self._referred_to(item) or item)]
        for item in history:
            referred = self._referred_to(item)
            items += _unstored(referred) if referred else [item]
        rest = {key: value for key, value in body.items() if key != "previous_response_id"}
        return rest | {"input": items} | ({"previous_response_id": previous} if previous else {})

    def _referred_to(self, item: Json) -> JsonObject | None:
        is_reference = lenient(item, "type", str) == "item_reference"
        return self._items.get(lenient(item, "id", str) or "") if is_reference else None


def _unstored(item: Json) -> list[Json]:
    """An item as a provider takes it that does not know its id."""
    kind = lenient(item, "type", str)
    if kind == "reasoning":
        # Without its encrypted content, it is nothing but a pointer.
        return [item] if item.get("encrypted_content") else []
    if kind in ("message", "function_call", "custom_tool_call"):
        return [{key: value for key, value in item.items() if key != "id"}]
    return [item]
