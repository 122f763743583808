"""OpenAI's Responses API."""

import os
from collections.abc import Iterator

from unspool.rerun.apis.base import (
    Api,
    Assembler,
    Cuts,
    deltas,
    error_text,
    named_event,
    objects_in,
)
from unspool.values.fields import lenient
from unspool.values.types import Json, JsonObject

Event = tuple[str, JsonObject]

# By type of item or of part: the field that arrives as deltas, and what its events are called.
_STREAMED = {
    "function_call": ("arguments", "function_call_arguments"),
    "custom_tool_call": ("input", "custom_tool_call_input"),
    "output_text": ("text", "output_text"),
    "refusal": ("refusal", "refusal"),
    "reasoning_text": ("text", "reasoning_text"),
    "summary_text": ("text", "reasoning_summary_text"),
}
# By an item's list of parts: what the events of a part are called, and their index.
_PARTS = {
    "summary": ("reasoning_summary_part", "summary_index"),
    "content": ("content_part", "content_index"),
}


def _name_of_text(event: JsonObject) -> str:
    indexes = (f"/{key[0]}{event[key]}" for _, key in _PARTS.values() if key in event)
    return f"{event.get('output_index')}{''.join(indexes)}"


class _ResponseAssembler(Assembler):
    def __init__(self) -> None:
        super().__init__()
        self._response: JsonObject = {}
        self._items: dict[int, JsonObject] = {}
        self._unfinished: set[int] = set()

    def take(self, event: JsonObject) -> None:
        kind = (lenient(event, "type", str) or "").removeprefix("response.")
        index = lenient(event, "output_index", int) or 0
        self._response = lenient(event, "response", dict) or self._response
        if kind == "output_item.added":
            self._items[index] = lenient(event, "item", dict) or {}
            self._unfinished.add(index)
        elif kind == "output_item.done":
            self._items[index] = lenient(event, "item", dict) or {}
            self._unfinished.discard(index)
        elif kind.endswith(".delta") and (delta := lenient(event, "delta", str)) is not None:
            self.extend(_name_of_text(event), delta)
        elif kind == "failed":
            self.error = error_text(self._response.get("error") or "the response failed")
        self.is_done |= kind in ("completed", "incomplete", "failed")

    def response(self) -> JsonObject:
        if self.is_done and self._response.get("output"):
            return self._response
        return self._response | {"output": list(map(self._item, sorted(self._items)))}

    def _item(self, index: int) -> JsonObject:
        item = self._items[index]
        if index in self._unfinished and item.get("type") == "message":
            part = {"type": "output_text", "text": self.text(f"{index}/c0"), "annotations": []}
            return item | {"content": [part]}
        if index in self._unfinished and (streamed := _STREAMED.get(str(item.get("type")))):
            return item | {streamed[0]: self.text(str(index))}
        return item


class Responses(Api):
    name = "responses"
    endpoint = "/responses"
    provider = "openai"
    history_key = "input"
    answer_key = "output"

    def is_request(self, body: Json) -> bool:
        return type(body) is dict and bool({"model", "prompt"} & body.keys())

    def assembler(self) -> Assembler:
        return _ResponseAssembler()

    def events(self, response: JsonObject, cuts: Cuts) -> Iterator[bytes]:
        for number, (kind, fields) in enumerate(_events(response, cuts)):
            yield named_event(f"response.{kind}", **fields, sequence_number=number)

    def answer_items(self, response: JsonObject) -> list[JsonObject]:
        return objects_in(response, "output")

    def with_text(self, response: JsonObject, text: str) -> JsonObject:
        kept = [each for each in objects_in(response, "output") if each.get("type") == "reasoning"]
        message = {
            "id": f"msg_{os.urandom(16).hex()}",
            "type": "message",
            "role": "assistant",
            "status": "completed",
            "content": [{"type": "output_text", "text": text, "annotations": []}],
        }
        ending = {"status": "completed", "incomplete_details": None}
        edited = response | {"output": [*kept, message], **ending}
        return edited | ({"output_text": text} if "output_text" in response else {})

    def with_result(self, item: JsonObject, call_id: str, text: str) -> JsonObject:
        return item | {"output": text}

    def with_system_prompt(self, body: JsonObject, text: str) -> JsonObject:
        opening, rest = self._without_opening(body)
        if opening and body.get("instructions") is None:
            return body | {"input": [{"role": opening[0]["role"], "content": text}, *rest]}
        return body | {"instructions": text} | ({"input": list(rest)} if opening else {})


def _events(response: JsonObject, cuts: Cuts) -> Iterator[Event]:
    start: JsonObject = response | {"status": "in_progress", "output": [], "usage": None}
    yield from ((kind, {"response": start}) for kind in ("created", "in_progress"))
    for index, item in enumerate(objects_in(response, "output")):
        where = {"output_index": index, "item_id": item.get("id")}
        empty: JsonObject = _emptied(item) | {key: [] for key in _PARTS if lenient(item, key, list)}
        empty |= {"status": "in_progress"} if item.get("status") else {}
        yield "output_item.added", {"output_index": index, "item": empty}
        yield from _text_events(item, where, cuts)
        for key, (name, index_key) in _PARTS.items():
            for at, part in enumerate(objects_in(item, key)):
                place = where | {index_key: at}
                yield f"{name}.added", place | {"part": _emptied(part)}
                yield from _text_events(part, place, cuts)
                yield f"{name}.done", place | {"part": part}
        yield "output_item.done", {"output_index": index, "item": item}
    ending = "incomplete" if response.get("status") == "incomplete" else "completed"
    yield ending, {"response": response}


def _emptied(holder: JsonObject) -> JsonObject:
    streamed = _STREAMED.get(str(holder.get("type")))
    return holder | ({streamed[0]: ""} if streamed else {})


def _text_events(holder: JsonObject, where: JsonObject, cuts: Cuts) -> Iterator[Event]:
    field, name = _STREAMED.get(str(holder.get("type")), ("", ""))
    if not field or (text := lenient(holder, field, str)) is None:
        return
    more: JsonObject = {"logprobs": []} if name == "output_text" else {}
    for delta in deltas(text, cuts, _name_of_text(where)):
        yield f"{name}.delta", where | {"delta": delta} | more
    more |= {"name": holder["name"]} if "name" in holder else {}
    yield f"{name}.done", where | {field: text} | more
