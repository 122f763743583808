"""Anthropic's Messages API."""

from collections.abc import Iterator

from unspool.rerun.apis.base import Api, Assembler, Cuts, deltas, named_event, objects_in
from unspool.values.codec import dumps, parse_embedded
from unspool.values.fields import lenient, without_nulls
from unspool.values.types import Json, JsonObject

_THOUGHTS = ("thinking", "redacted_thinking")
_ENDING_KEYS = ("stop_reason", "stop_sequence", "stop_details")
# By type of block: its fields that arrive as deltas, each with the type of its delta.
_STREAMED = {
    "text": {"text": "text_delta"},
    "thinking": {"thinking": "thinking_delta", "signature": "signature_delta"},
    "compaction": {"content": "compaction_delta"},
}


class _MessageAssembler(Assembler):
    def __init__(self) -> None:
        super().__init__()
        self._message: JsonObject = {}
        self._blocks: dict[int, JsonObject] = {}
        self._streamed: dict[tuple[int, str], None] = {}

    def take(self, event: JsonObject) -> None:
        index, delta = lenient(event, "index", int) or 0, lenient(event, "delta", dict) or {}
        match event.get("type"):
            case "message_start":
                self._message = lenient(event, "message", dict) or {}
                self._blocks = dict(enumerate(objects_in(self._message, "content")))
            case "content_block_start":
                self._blocks[index] = lenient(event, "content_block", dict) or {}
            case "content_block_delta" if index in self._blocks:
                self._take_delta(index, delta)
            case "message_delta":
                usage = without_nulls(lenient(event, "usage", dict) or {})
                usage = (lenient(self._message, "usage", dict) or {}) | usage
                more = {k: v for k, v in event.items() if k not in ("type", "delta", "usage")}
                self._message |= delta | more | {"usage": usage}
            case "message_stop":
                self.is_done = True

    def _take_delta(self, index: int, delta: JsonObject) -> None:
        block = self._blocks[index]
        for key, value in delta.items():
            if key == "citation":
                block["citations"] = [*(lenient(block, "citations", list) or ()), value]
            elif key != "type" and type(value) is str:
                self._streamed[index, key] = None
                self.extend(f"{index}/{key}", value)

    def response(self) -> JsonObject:
        blocks = {index: dict(block) for index, block in sorted(self._blocks.items())}
        for index, key in self._streamed:
            text = self.text(f"{index}/{key}")
            if key != "partial_json":
                blocks[index][key] = (lenient(blocks[index], key, str) or "") + text
            elif text.strip():
                # Arguments that the token limit cut short stay as text.
                blocks[index]["input"] = parse_embedded(text)
        return self._message | {"content": list(blocks.values())}


class Messages(Api):
    name = "anthropic"
    endpoint = "/messages"
    provider = "anthropic"
    answer_key = "content"

    def is_request(self, body: Json) -> bool:
        # Many services that are no model have a /messages too.
        return super().is_request(body) and "model" in body

    def assembler(self) -> Assembler:
        return _MessageAssembler()

    def events(self, response: JsonObject, cuts: Cuts) -> Iterator[bytes]:
        ending = {key: response[key] for key in _ENDING_KEYS if key in response}
        usage = lenient(response, "usage", dict) or {}
        start: JsonObject = response | dict.fromkeys(ending) | {"content": []}
        yield named_event("message_start", message=start | {"usage": usage | {"output_tokens": 0}})
        for index, block in enumerate(objects_in(response, "content")):
            empty, parts = _streamed(block, cuts, index)
            yield named_event("content_block_start", index=index, content_block=empty)
            for delta in parts:
                yield named_event("content_block_delta", index=index, delta=delta)
            yield named_event("content_block_stop", index=index)
        yield named_event("message_delta", delta=ending, usage=usage) + named_event("message_stop")

    def answer_items(self, response: JsonObject) -> list[JsonObject]:
        return [{"role": "assistant", "content": objects_in(response, "content")}]

    def with_text(self, response: JsonObject, text: str) -> JsonObject:
        kept = [each for each in objects_in(response, "content") if each.get("type") in _THOUGHTS]
        content = [*kept, {"type": "text", "text": text}]
        return response | {"content": content, "stop_reason": "end_turn", "stop_sequence": None}

    def with_result(self, item: JsonObject, call_id: str, text: str) -> JsonObject:
        def edited(block: Json) -> Json:
            if lenient(block, "tool_use_id", str) != call_id:
                return block
            return block | {"content": text} | ({"is_error": False} if "is_error" in block else {})

        return item | {"content": list(map(edited, item["content"]))}

    def with_system_prompt(self, body: JsonObject, text: str) -> JsonObject:
        return body | {"system": text}


def _streamed(block: JsonObject, cuts: Cuts, index: int) -> tuple[JsonObject, list[JsonObject]]:
    """A block as its stream starts it, and the deltas that fill it."""
    empty, parts = dict(block), list[JsonObject]()
    kind = lenient(block, "type", str) or ""
    if citations := lenient(block, "citations", list):
        empty["citations"] = []
        parts += [{"type": "citations_delta", "citation": each} for each in citations]
    for key, delta_type in _STREAMED.get(kind, {}).items():
        if (text := lenient(block, key, str)) is not None:
            empty[key] = ""
            parts += [{"type": delta_type, key: it} for it in deltas(text, cuts, f"{index}/{key}")]
    if kind.endswith("tool_use"):
        given, empty["input"] = block.get("input", {}), {}
        pieces = deltas(
            given if type(given) is str else dumps(given), cuts, f"{index}/partial_json"
        )
        parts += [{"type": "input_json_delta", "partial_json": each} for each in pieces]
    return empty, parts
